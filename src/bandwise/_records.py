"""The data of a bandwidth as plain values, for the layers below `Bandwidth` to plot and save."""

from collections.abc import Callable
from dataclasses import MISSING, dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from bandwise._data import Unit
from bandwise._errors import BandwiseError
from bandwise._kernels import Kernel
from bandwise._summary.effective_size import EffectiveSampleSize
from bandwise._support import Support
from bandwise._ties import TieFindings
from bandwise._types import Floats, Note, make_readonly_view


class CriterionCurve(NamedTuple):
    """A criterion's `score` at each bandwidth `h`. For several variables, `h` has shape (k, p)."""

    h: Floats
    score: Floats


EMPTY_CURVE = CriterionCurve(make_readonly_view(np.empty(0)), make_readonly_view(np.empty(0)))


class BandwidthRatioDistribution(NamedTuple):
    """The distribution of h_ISE / h: log-normal, with a scale for each side of its median."""

    lower_scale: float
    upper_scale: float
    excess_ise: float  # the expected ISE above the optimum, as a fraction of the optimum
    median: float = 1.0
    minimum: float = 0.0  # the ratio is clipped to [minimum, maximum]
    maximum: float = np.inf

    def rescale_for_factor(self, factor: float) -> "BandwidthRatioDistribution":
        """Return the distribution for the bandwidth `factor` * h.

        The ISE changes as the asymptotic ISE does, in proportion to 4 / h + h^4.
        """
        with np.errstate(over="ignore"):
            before, after = (4 / h + h**4 for h in np.array([1, factor]) / self.median)
        return self._replace(
            excess_ise=max(float((1 + self.excess_ise) * after / before - 1), 0.0),
            median=self.median / factor,
            minimum=self.minimum / factor,
            maximum=self.maximum / factor,
        )


# Computes the distribution on first use. It must be picklable.
IntervalEstimator: TypeAlias = Callable[[], BandwidthRatioDistribution]
# The distribution, its estimator, or the reason why it is undefined.
IntervalSource: TypeAlias = BandwidthRatioDistribution | IntervalEstimator | str


class _DeferrableField:
    """A dataclass field that `BandwidthRecord.from_partial_fields` may leave to its first use."""

    def __init__(self, default: Any = MISSING) -> None:
        self._default = default

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, record: "BandwidthRecord | None", owner: type) -> Any:
        if record is None:  # `dataclass` is reading the default
            return self._default
        state = record.__dict__
        if (compute_fields := state.get("_compute_fields")) is not None:
            for name, value in compute_fields().items():
                state.setdefault(name, value)
            state.pop("_compute_fields", None)
            record.__post_init__()
        return state[self._name]


def _declare_deferrable(default: Any = MISSING) -> Any:
    return _DeferrableField(default)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BandwidthRecord:
    """The fields of a `Bandwidth`, which documents the public ones."""

    scales: Floats  # (p,) kernel standard deviations, on the transformed scale
    correlation: Floats  # (p, p)
    kernel_function: Kernel
    support: Support
    units: tuple[Unit, ...]
    names: tuple[str, ...] | None
    method: str
    n: int
    n_eff: float
    effective_size: EffectiveSampleSize
    tie_findings: tuple[TieFindings, ...] = ()  # for each variable; empty if not diagnosed
    interval_source: IntervalSource = _declare_deferrable()  # noqa: RUF009
    # It identifies the rows. Format 1 did not store it.
    sample_checksum: int | None = _declare_deferrable(None)
    notes: tuple[Note, ...] = _declare_deferrable(())
    curve: CriterionCurve = _declare_deferrable(EMPTY_CURVE)  # noqa: RUF009
    minima: CriterionCurve = _declare_deferrable(EMPTY_CURVE)  # noqa: RUF009

    @classmethod
    def from_partial_fields(
        cls, compute_fields: Callable[[], dict[str, Any]], **known_fields: Any
    ) -> Self:
        """Return a record that calls `compute_fields` when a deferrable field is first read."""
        record = cls.__new__(cls)
        record.__dict__.update(known_fields, _compute_fields=compute_fields)
        record.scales.setflags(write=False)
        return record

    def get_fields(self) -> dict[str, Any]:
        """Return every field by name."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __post_init__(self) -> None:
        for array in (self.scales, self.correlation, *self.curve, *self.minima):
            array.setflags(write=False)

    def __getstate__(self) -> dict[str, Any]:
        return self.get_fields() | self.__dict__

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self.__post_init__()

    @property
    def has_interval(self) -> bool:
        """Whether `ratio_distribution` is defined."""
        return not isinstance(self.interval_source, str)

    @cached_property
    def ratio_distribution(self) -> BandwidthRatioDistribution:
        """The distribution of h_ISE / h, which defines the interval and the excess ISE."""
        source = self.interval_source
        if isinstance(source, str):
            raise BandwiseError(f"No interval or excess ISE is defined: {source}.")
        return source() if callable(source) else source
