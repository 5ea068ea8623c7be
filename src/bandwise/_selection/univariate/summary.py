"""The summary of one variable: its statistics, distinct values and tie diagnosis."""

from typing import NamedTuple

import numpy as np

from bandwise._data import Dataset
from bandwise._data.dataset import ArrayDataset
from bandwise._data.rescaled import RescaledDataset, compute_safe_scale
from bandwise._errors import BandwiseError
from bandwise._numerics.inner_product import sum_products
from bandwise._numerics.unique_rows import sum_runs
from bandwise._selection.remedies import GIVE_BANDWIDTH
from bandwise._summary.binning import LinearBinCounts, bin_points
from bandwise._summary.dependence import (
    INDEPENDENT,
    DependenceDiagnosis,
)
from bandwise._summary.statistics import SampleStatistics, SamplingPolicy
from bandwise._summary.value_counts import (
    ValueCounts,
    count_dataset_values,
    count_unique_values,
    estimate_spacing,
)
from bandwise._support import Axis
from bandwise._ties import (
    NO_FINDINGS,
    NO_TIES,
    TieDiagnosis,
    TieFindings,
    diagnose_ties,
    summarize_ties,
)
from bandwise._types import Floats, make_readonly_view

# Ties affect selection from about one tied pair for every two rows. A sample of 16 sqrt(n) rows
# then contains over 60 tied pairs, so a sample without ties shows that ties are negligible.
MAX_UNSAMPLED_ROWS = 2048
_SAMPLING = SamplingPolicy(sqrt_factor=16, min_size=MAX_UNSAMPLED_ROWS, max_size=1 << 15)
# Each partition of a stream returns its own sample, whose size must not grow with the partition.
_STREAM_SAMPLING = _SAMPLING._replace(min_size=_SAMPLING.max_size)
# Heuristic limits on the rows that are sorted to count distinct values: all, or those off an atom.
_ALWAYS_SORTED_ROWS = 1 << 15
_MAX_SORTED_ROWS = 1 << 18


class SampleSummary(NamedTuple):
    """One variable, diagnosed. Values are on the transformed scale, multiplied by `scale`.

    The *continuous part* is the sample without the rows that the tie diagnosis excludes.
    """

    dataset: Dataset
    statistics: SampleStatistics
    scale: float  # a power of two that keeps differences within float range; usually 1
    value_counts: ValueCounts  # a periodic axis is unwrapped at the largest gap
    is_complete: bool  # whether `value_counts` covers all rows, and not only a sample
    low: float
    high: float
    min_gap: float  # between the levels of `value_counts`
    roughness: float  # a preliminary estimate of the integral of f^2
    ties: TieDiagnosis
    weight_sum: float  # of the continuous part
    squared_weight_sum: float  # of the continuous part
    dependence: DependenceDiagnosis = INDEPENDENT  # its blocks have only the continuous part

    @property
    def axis(self) -> Axis:
        """The support, on the scale of the values."""
        return self.dataset.axes[0]

    def build_tie_findings(self, repeat_factor: float = 1.0) -> TieFindings:
        """Return the atoms, rounding and heaping, on the transformed scale without `scale`."""
        if self.ties is NO_TIES:
            return NO_FINDINGS
        weight_sum = self.statistics.weight_sum
        return summarize_ties(
            self.value_counts, self.ties, self.axis, weight_sum, repeat_factor, self.scale
        )

    def compute_continuous_fractions(self) -> Floats:
        """Return the fraction of each distinct value's rows that is in the continuous part."""
        if not self.ties.has_exclusions:
            return np.ones(len(self.value_counts.values))
        return 1 - self.ties.exclusions.total

    def compute_continuous_masses(self) -> Floats:
        """Return the weight of the continuous part at each distinct value."""
        masses = self.value_counts.weight_sums
        return masses * self.compute_continuous_fractions() if self.ties.has_exclusions else masses

    def subtract_rows(self, bin_counts: LinearBinCounts, fractions: Floats) -> LinearBinCounts:
        """Return `bin_counts` without these `fractions` of the rows at each distinct value."""
        indices = fractions.nonzero()[0]
        if not len(indices):
            return bin_counts
        values, _, _, masses, squared_weights = (column[indices] for column in self.value_counts)
        points = values, -masses * fractions[indices], squared_weights / masses
        return bin_counts.merge_counts(
            bin_points(bin_counts.grid, *map(make_readonly_view, points))
        )


def build_constant_data_error(dataset: Dataset, transformed_value: float) -> BandwiseError:
    """Return the error for a variable that has a single distinct value."""
    value = float(dataset.axes[0].inverse_transform_values(np.array(transformed_value)))
    return BandwiseError(
        f"Only one distinct value ({dataset.units[0].format_position(value)}) has positive weight "
        f"in {dataset.describe_column(0)}, and no bandwidth can be selected for a constant. "
        "Pass more data, or give a bandwidth: ",
        GIVE_BANDWIDTH,
        ".",
    )


def get_tie_sampling(dataset: Dataset) -> SamplingPolicy:
    """Return the policy of a sample that shows any ties that matter."""
    return _SAMPLING if isinstance(dataset, ArrayDataset) else _STREAM_SAMPLING


def profile_sample(
    dataset: Dataset, statistics: SampleStatistics, detects_jitter: bool, ties: TieDiagnosis | None
) -> tuple[SampleSummary, ValueCounts]:
    """Diagnose the ties. Also return the value counts before unwrapping."""
    low, high = float(statistics.low[0]), float(statistics.high[0])
    if (scale := compute_safe_scale(low, high, dataset.axes[0])) != 1:
        dataset = RescaledDataset.from_dataset(dataset, scale)
        statistics, low, high = statistics.scale_values(scale), low * scale, high * scale
    if low == high:
        raise build_constant_data_error(dataset, low)

    counted, value_counts, ties, is_complete = _count_and_diagnose(
        dataset, statistics, detects_jitter, ties
    )
    if is_complete:
        if len(value_counts.values) < 2:
            raise build_constant_data_error(dataset, low)
        low, high = float(value_counts.values[0]), float(value_counts.values[-1])
    min_gap, roughness = _estimate_spacing(value_counts, ties, high - low)
    summary = SampleSummary(
        dataset,
        statistics,
        scale,
        value_counts,
        is_complete,
        low,
        high,
        min_gap,
        roughness,
        ties,
        statistics.weight_sum,
        statistics.squared_weight_sum,
    )
    return exclude_weight(summary) if is_complete else summary, counted


def _count_and_diagnose(
    dataset: Dataset, statistics: SampleStatistics, detects_jitter: bool, ties: TieDiagnosis | None
) -> tuple[ValueCounts, ValueCounts, TieDiagnosis, bool]:
    """Return the value counts before and after unwrapping, their diagnosis, and `is_complete`."""
    axis, rate = dataset.axes[0], statistics.sampling_rate
    counted = count_unique_values(statistics.sample)
    if ties is not None:
        return counted, counted, ties, True
    has_exact_ties = (
        len(counted.values) < len(statistics.sample.values) or statistics.sample.has_counts
    )
    if not (has_exact_ties or detects_jitter):
        return counted, unwrap_at_largest_gap(counted, axis), NO_TIES, rate == 1
    if rate == 1 or not has_exact_ties or statistics.row_count > _ALWAYS_SORTED_ROWS:
        unwrapped = unwrap_at_largest_gap(counted, axis)
        ties = diagnose_ties(unwrapped, axis, rate, has_exact_counts=False)
        if rate == 1 or ties is NO_TIES or not _is_sorting_justified(statistics, counted):
            return counted, unwrapped, ties, rate == 1
    counted = count_dataset_values(dataset)
    unwrapped = unwrap_at_largest_gap(counted, axis)
    return counted, unwrapped, diagnose_ties(unwrapped, axis), True


def exclude_weight(summary: SampleSummary) -> SampleSummary:
    """Return `summary` with the weight sums of the continuous part."""
    if not summary.ties.has_exclusions:
        return summary
    columns = summary.value_counts.weight_sums, summary.value_counts.squared_weight_sums
    if summary.is_complete:  # sum directly, since subtraction could cancel every digit
        fractions = summary.compute_continuous_fractions()
        weight_sum, squared_weight_sum = (sum_products(fractions, column) for column in columns)
    else:
        weight, squared_weight = (
            sum_products(summary.ties.exclusions.total, sums) for sums in columns
        )
        weight_sum = summary.statistics.weight_sum - weight
        squared_weight_sum = summary.statistics.squared_weight_sum - squared_weight
    return summary._replace(weight_sum=weight_sum, squared_weight_sum=squared_weight_sum)


def unwrap_at_largest_gap(value_counts: ValueCounts, axis: Axis) -> ValueCounts:
    """Rotate periodic values to start after their largest gap, so the origin has no effect."""
    values, period = value_counts.values, axis.period
    if not period or len(values) < 2:
        return value_counts
    start = int(np.diff(values, prepend=values[-1] - period).argmax())
    values = np.concatenate([values[start:], values[:start] + period])
    columns = (np.concatenate([column[start:], column[:start]]) for column in value_counts[1:])
    return ValueCounts(*sum_runs(values, *columns))  # adding the period can make values equal


def _estimate_spacing(
    value_counts: ValueCounts, ties: TieDiagnosis, data_range: float
) -> tuple[float, float]:
    """Apply `estimate_spacing` to the levels of `value_counts`."""
    if ties.level_starts is not None:
        value_counts = value_counts.merge_runs(ties.level_starts)
    values, _, counts, masses, _ = value_counts
    if len(values) < 2:
        return 0.0, 1 / data_range
    return estimate_spacing(values, counts, masses, ties is not NO_TIES)


def _is_sorting_justified(statistics: SampleStatistics, sampled: ValueCounts) -> bool:
    """Return whether to count every distinct value of tied data, not only the sampled ones."""
    row_count, sample_size = statistics.row_count, len(statistics.sample.values)
    # If one value has nearly every row, sorting is fast and the sample misses the other values.
    # The 3 is the 95% upper bound on a Poisson mean after a count of 0.
    other_row_count = (sample_size - sampled.row_counts.max() + 3) / statistics.sampling_rate
    max_other_count = min(row_count / 16, _MAX_SORTED_ROWS)
    return bool(row_count <= _ALWAYS_SORTED_ROWS or other_row_count <= max_other_count)
