"""The result of the tie diagnosis. Its arrays have one element for each unique value."""

from typing import NamedTuple

import numpy as np

from bandwise._data.dataset import EMPTY_ARRAY
from bandwise._types import Floats, Ints

_SINGLETON_ALLOWANCE = 1.1  # for sampling noise in the fraction of single rows; heuristic


def has_excess_singletons(counts: Floats, repeat_factor: float) -> bool:
    """Return whether more `counts` are 1 than duplication with this `repeat_factor` would leave.

    Geometric multiplicities leave a fraction of 2 / (1 + `repeat_factor`), and a bootstrap fewer.
    """
    return bool(
        np.count_nonzero(counts <= 1) > _SINGLETON_ALLOWANCE * 2 / (1 + repeat_factor) * len(counts)
    )


class IntervalLayer(NamedTuple):
    """The fraction `fractions` of each value's rows stands for true values in [`low`, `high`]."""

    fractions: Floats
    low: Floats
    high: Floats
    period: float = 0.0  # of heaps, on the recorded scale; 0 for the layer of rounding levels

    def compute_width_quantile(self, counts: Floats, probability: float) -> float:
        """Return the interval width that this fraction of the layer's rows do not exceed."""
        widths = self.high - self.low
        order = widths.argsort()
        cumulative = (counts * self.fractions)[order].cumsum()
        return float(widths[order[cumulative.searchsorted(probability * cumulative[-1])]])


class Exclusions(NamedTuple):
    """The fractions of each value's rows that bandwidth selection leaves out."""

    total: Floats = EMPTY_ARRAY
    at_atoms: Floats = EMPTY_ARRAY
    beyond_bounds: Floats = EMPTY_ARRAY  # the rest of `total` is in spikes that are not atoms


NO_EXCLUSIONS = Exclusions()


class TieDiagnosis(NamedTuple):
    """The causes of the ties among ascending unique values. The defaults describe untied data."""

    step: float = 0.0  # of evenly spaced levels, on the scale of the values
    # Rows that are in no layer stand for an interval of width `step` around their value.
    layers: tuple[IntervalLayer, ...] = ()
    exclusions: Exclusions = NO_EXCLUSIONS
    # An upper limit on the factor by which duplicate rows raise the noise. Only the spectrum can
    # tell them from rounding that is too fine to detect.
    max_repeat_factor: float = 1.0
    recorded_step: float = 0.0  # `step` before logarithms were taken
    is_logarithm: bool = False  # whether the ties were diagnosed before logarithms were taken
    cluster_starts: Ints | None = None  # the first index of each cluster of near-ties
    level_starts: Ints | None = None  # the first index of each level, if one has several values
    is_sampled: bool = False  # whether the values are those of a sample of the rows

    @property
    def is_rounded(self) -> bool:
        """Whether the values have rounding levels or heaps."""
        return bool(self.recorded_step or self.layers)

    @property
    def is_heaped(self) -> bool:
        """Whether any layer is one of heaps."""
        return any(layer.period for layer in self.layers)

    @property
    def has_exclusions(self) -> bool:
        """Whether bandwidth selection leaves out any rows."""
        return self.exclusions is not NO_EXCLUSIONS

    @property
    def is_plain(self) -> bool:
        """Whether `step` and `max_repeat_factor` describe the ties fully."""
        return not (self.layers or self.has_exclusions) and self.level_starts is None

    @property
    def has_duplicates_only(self) -> bool:
        """Whether the ties outside any atoms are duplicate rows."""
        return self.max_repeat_factor > 1 and not self.is_rounded

    def compute_resolution(self, counts: Floats, probability: float = 0.5) -> float:
        """Return `step`, or else this quantile of the widths of uneven levels, or else 0."""
        if self.step or not self.layers or self.layers[0].period:
            return self.step
        return self.layers[0].compute_width_quantile(counts, probability)

    def has_popular_values(self, counts: Floats, repeat_factor: float) -> bool:
        """Return whether ties that raise the noise by `repeat_factor` are not duplicate rows.

        In heaped data, such as prices, some values are popular beyond any period. Unlike
        duplication, that leaves many values with a single row.
        """
        return self.is_heaped and has_excess_singletons(counts, repeat_factor)

    def compute_base_fractions(self, size: int) -> Floats:
        """Return the fraction of each value's rows that is in no layer and is not excluded."""
        fractions = 1 - self.exclusions.total if self.has_exclusions else np.ones(size)
        for layer in self.layers:
            fractions -= layer.fractions
        return fractions.clip(0)


NO_TIES = TieDiagnosis()
