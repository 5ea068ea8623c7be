"""`Bandwidth`, and its assembly from the output of a selector."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from numbers import Real
from os import PathLike
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import numpy as np

from bandwise._data import Dataset, Unit
from bandwise._errors import BandwiseError, Parameter, format_value
from bandwise._kernels import Kernel
from bandwise._plotting.criterion import plot_criterion
from bandwise._records import (
    EMPTY_CURVE,
    BandwidthRatioDistribution,
    BandwidthRecord,
    CriterionCurve,
    IntervalSource,
)
from bandwise._serialization.bandwidth import save_bandwidth
from bandwise._summary.binning import LinearBinCounts
from bandwise._summary.effective_size import EffectiveSampleSize
from bandwise._summary.statistics import SampleStatistics
from bandwise._summary.subsampling import Coreset
from bandwise._support import Axis, Support
from bandwise._ties import TieFindings
from bandwise._types import Floats, Note

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Summary = TypeVar("Summary")

_GIVEN_BANDWIDTH_REASON = (
    "this bandwidth was given, not selected from the data. Call bw.select(x) for an interval"
)


class Bandwidth(BandwidthRecord):
    """A bandwidth: the kernel's standard deviation, in the data's units.

    Attributes:
        method: The name of the selector, or "given".
        n: The number of observations used.
        n_eff: Kish's effective sample size, (sum of weights)^2 / (sum of squared weights).
        effective_size: Its `value` is `n_eff` reduced for repeated rows and serial dependence.
        notes: What was found in the data and handled, as `Note(kind, message, value)`.
        curve: The criterion that was minimized, as arrays `h` and `score`. It is empty for a
            method without a criterion.
        minima: The criterion's local minima, lowest first, as arrays `h` and `score`.
        names: The column names, or None.
    """

    @classmethod
    def from_record(cls, record: BandwidthRecord) -> "Bandwidth":
        """Return the bandwidth with the fields of `record`."""
        return cls(**record.get_fields())

    @property
    def h(self) -> Any:
        """A float for one variable; otherwise the (p,) array sqrt(diag(H))."""
        return _unwrap_scalar(self.scales)

    @property
    def H(self) -> Floats:
        """The kernel's (p, p) covariance matrix. It overflows to infinity once h passes 1e154."""
        with np.errstate(over="ignore"):
            products = np.outer(self.scales, self.scales)
        return self.correlation * np.where(self.correlation == 0, 0.0, products)

    @property
    def kernel(self) -> str:
        """The kernel's name."""
        return self.kernel_function.name

    @property
    def unit(self) -> Any:
        """The time unit of `h` for dates and durations, else None. A tuple for several columns."""
        names = tuple(unit.name for unit in self.units)
        return names[0] if len(names) == 1 else names

    def interval(self, level: float = 0.9) -> tuple[Any, Any]:
        """Return an interval for the bandwidth that minimizes this sample's ISE.

        The result is (low, high), each shaped like `h`. Over repeated samples, it contains that
        bandwidth with probability `level`.
        """
        from statistics import NormalDist  # imports fractions and decimal

        if not (isinstance(level, Real) and 0 < level < 1):
            raise BandwiseError(
                f"level must be between 0 and 1, such as 0.9; got {format_value(level)}."
            )
        z, ratio = -NormalDist().inv_cdf((1 - level) / 2), self.ratio_distribution
        quantiles = ratio.median * np.exp([-z * ratio.lower_scale, z * ratio.upper_scale])
        with np.errstate(over="ignore"):
            ends = np.outer(np.clip(quantiles, ratio.minimum, ratio.maximum), self.scales)
        low, high = np.minimum(ends, np.finfo(np.float64).max)
        return _unwrap_scalar(low), _unwrap_scalar(high)

    @property
    def excess_ise(self) -> float:
        """The expected integrated square error above this sample's optimum, as a fraction of it."""
        return self.ratio_distribution.excess_ise

    def plot(self, ax: "Axes | None" = None, *, level: float = 0.9, **style: Any) -> "Axes":
        """Draw the criterion, its minima and the interval at `level`, and return the axes.

        Other keywords are passed to matplotlib's `plot` for the criterion's line.
        """
        if not len(self.curve.h):
            raise BandwiseError(
                "This bandwidth, from ",
                Parameter("method", self.method),
                ", minimizes no criterion, so there is no curve to plot. Plot the density instead.",
            )
        interval = self.interval(level) if self.has_interval else None
        return plot_criterion(self, interval, level, ax, style)

    def save(self, path: str | PathLike[str]) -> None:
        """Write this bandwidth to a file that `bandwise.load` reads."""
        save_bandwidth(self, path)

    def scale_by(self, factor: float) -> "Bandwidth":
        """Return this bandwidth times `factor`, with the same interval."""
        if factor == 1:
            return self
        with np.errstate(over="ignore"):
            scales = self.scales * factor
        if not ((scales > 0) & (scales < np.inf)).all():
            raise BandwiseError(
                Parameter("adjust", factor),
                f" makes the bandwidth {self.h} overflow or underflow. Use a factor nearer to 1.",
            )
        note = Note("adjust", f"the bandwidth is multiplied by {factor:g}", factor)
        source = self.interval_source
        if self.has_interval:
            source = partial(_rescale_ratio_distribution, self, factor)
        return replace(
            self,
            scales=scales,
            notes=(*self.notes, note),
            interval_source=source,
            effective_size=self.effective_size.rescale_for_factor(factor),
        )

    def convert_support(self, dataset: Dataset) -> Support:
        """Return the support in the units of `dataset`, which must be compatible with it."""
        if [unit.name for unit in dataset.units] != [unit.name for unit in self.units]:
            raise BandwiseError(
                f"The bandwidth is for {len(self.units)} variable(s) in units {self.unit!r}, which "
                f"does not fit data with {dataset.p} variable(s) in units "
                f"{tuple(unit.name for unit in dataset.units)!r}. Select a bandwidth for these "
                "data, or pass the number b.h."
            )
        if self.names != dataset.names and set(self.names or ()) == set(dataset.names or ()):
            raise BandwiseError(
                f"The bandwidth is for the columns {self.names}, but the data have "
                f"{dataset.names}. Put the columns in the same order."
            )
        support = tuple(map(_convert_bounds, self.support, self.units, dataset.units))
        if dataset.support is not None and dataset.support != support:
            raise BandwiseError(
                f"bounds, period or transform gives the support {dataset.support}, which conflicts "
                f"with the bandwidth's, {self.support}. Omit them, or pass the number b.h."
            )
        return support

    def __float__(self) -> float:
        if len(self.scales) > 1:
            raise TypeError(
                f"A bandwidth for {len(self.scales)} variables is not a float. Use .h or .H."
            )
        return self.h

    def __format__(self, spec: str) -> str:
        return format(float(self), spec) if spec else repr(self)

    def __repr__(self) -> str:
        lengths = [
            f"{scale:.4g}" + (f" {unit.name}" if unit.name else "")
            for scale, unit in zip(self.scales, self.units, strict=True)
        ]
        h = lengths[0] if len(lengths) == 1 else f"[{', '.join(lengths)}]"
        notes = f", notes={[note.message for note in self.notes]}" if self.notes else ""
        return (
            f"Bandwidth(h={h}, method={self.method!r}, kernel={self.kernel!r}, n={self.n}{notes})"
        )


class Selection(NamedTuple, Generic[Summary]):
    """A selected bandwidth, with the summaries from which a density is built without a pass."""

    bandwidth: Bandwidth
    build_coreset: Callable[[float], Coreset]  # for a kernel of this multiple of the bandwidth
    summary: Summary  # a `SampleSummary` for one variable, else a `MultivariateSummary`
    bin_counts: LinearBinCounts | None = None  # of one variable's continuous part


def build_bandwidth(
    dataset: Dataset,
    statistics: SampleStatistics,
    scales: Floats,
    correlation: Floats,
    kernel: Kernel,
    method: str = "given",
    *,
    notes: tuple[Note, ...] = (),
    curve: CriterionCurve = EMPTY_CURVE,
    minima: CriterionCurve = EMPTY_CURVE,
    interval_source: IntervalSource = _GIVEN_BANDWIDTH_REASON,
    effective_size: EffectiveSampleSize | None = None,
    tie_findings: tuple[TieFindings, ...] = (),
) -> Bandwidth:
    """Return the `Bandwidth` for `dataset`. The notes of `statistics` precede `notes`."""
    n_eff = statistics.n_eff
    return Bandwidth(
        scales=scales,
        correlation=correlation,
        kernel_function=kernel,
        support=dataset.axes,
        units=dataset.units,
        names=dataset.names,
        method=method,
        n=int(statistics.n),
        n_eff=n_eff,
        effective_size=effective_size or EffectiveSampleSize(n_eff),
        interval_source=interval_source,
        tie_findings=tie_findings,
        sample_checksum=statistics.checksum,
        notes=statistics.notes + notes,
        curve=curve,
        minima=minima,
    )


def _unwrap_scalar(scales: Floats) -> Any:
    return float(scales[0]) if len(scales) == 1 else scales


def _rescale_ratio_distribution(bandwidth: Bandwidth, factor: float) -> BandwidthRatioDistribution:
    return bandwidth.ratio_distribution.rescale_for_factor(factor)


def _convert_bounds(axis: Axis, old_unit: Unit, new_unit: Unit) -> Axis:
    """Return `axis` with its finite bounds measured from the origin of `new_unit`."""
    if old_unit == new_unit:
        return axis
    low, high = (
        float(new_unit.to_floats(old_unit.from_floats(np.array(end)))) if np.isfinite(end) else end
        for end in (axis.low, axis.high)
    )
    return replace(axis, low=low, high=high)
