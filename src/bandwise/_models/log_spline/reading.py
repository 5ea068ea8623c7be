"""From the diagnosed summary of one variable to a `ContinuousSample`.

A rounded or heaped value is spread over the interval that it stands for. If the summary has every
distinct value, the bins are counted from those. Otherwise one more pass counts the rows, and the
tied values, whose totals are exact, are then moved from their bins to their intervals.
"""

import math
import operator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bandwise._data import Chunk
from bandwise._models.log_spline.quantization import compute_cluster_spacings
from bandwise._models.log_spline.sample import (
    ContinuousSample,
    Rounding,
    compute_plotting_positions,
    sum_intervals,
    sum_sorted_points,
)
from bandwise._models.log_spline.support import ANGLE_LIMITS, PROPORTION_LIMITS
from bandwise._numerics.inner_product import sum_products
from bandwise._numerics.monotone_spline import GuideTable
from bandwise._selection.result import Bandwidth
from bandwise._selection.univariate.summary import SampleSummary
from bandwise._summary.value_counts import count_dataset_values, count_unique_values
from bandwise._support import Axis
from bandwise._ties import NO_ATOMS, NO_TIES, Atoms, spread_value_counts
from bandwise._types import Floats

# Up to this many untied rows are sorted. That makes the result independent of their order.
_MAX_SORTED_ROWS = 1 << 17
_BLOCK_ROW_COUNT = 1 << 15  # the interval indices of one block stay in the L2 cache
# Data are rounded if at least this share of their weight is in intervals around single values.
_MIN_ROUNDED_SHARE = 0.9
# With atoms=False, an atom is spread uniformly, with the variance of the selected kernel.
_ATOM_WIDTH_PER_BANDWIDTH = math.sqrt(12)
# In selected bandwidths. Bins as wide as a longer period would hide true features. Heuristic.
_MAX_HEAPING_PERIOD = 3.0
_MIN_ORIGIN_COUNT = 2  # a single extreme value is not known to be exact


class _Records(NamedTuple):
    """Recorded values, the interval of each, and its weight and squared weight."""

    values: Floats
    low: Floats
    high: Floats
    sums: Floats  # two rows

    def take_rows(self, index: NDArray[Any]) -> "_Records":
        return _Records(self.values[index], self.low[index], self.high[index], self.sums[:, index])

    def sort_rows(self) -> "_Records":
        """Order the records by value, and those of one value by width."""
        return self.take_rows(np.lexsort((self.high - self.low, self.values)))


def read_continuous_sample(
    summary: SampleSummary, bandwidth: Bandwidth, atoms: Atoms
) -> tuple[ContinuousSample, Axis] | None:
    """Return the sample without `atoms`, and its support. None if it has fewer than two values.

    Both are on the scale of `summary`. The support includes a natural limit that cuts the interval
    of a rounded value. `atoms` are those of the diagnosis, or empty to spread those out.
    """
    statistics, findings, scale = summary.statistics, bandwidth.tie_findings[0], summary.scale
    is_small = statistics.row_count <= _MAX_SORTED_ROWS
    if is_small and not summary.is_complete and summary.ties is NO_TIES:
        value_counts = count_dataset_values(summary.dataset)
        summary = summary._replace(value_counts=value_counts, is_complete=True)
    spreads_atoms = len(atoms.locations) < len(findings.atoms.locations)
    atoms = findings.atoms if spreads_atoms else atoms
    if scale != 1:
        atoms = Atoms._make([*(ends * scale for ends in atoms[:3]), *atoms[3:]])
    atom_width = _ATOM_WIDTH_PER_BANDWIDTH * bandwidth.h * scale if spreads_atoms else 0.0
    records = _list_records(summary, atoms, atom_width)
    if not len(records.values) or records.values[0] == records.values[-1]:
        return None
    rounding = _find_rounding(records, summary.ties.step)
    if (summary.ties.is_rounded or findings.repeat_factor > 1) and not summary.axis.period:
        records = _spread_clusters(records, summary, findings.atoms.locations * scale)
    axis = _add_natural_limits(summary, records, NO_ATOMS if spreads_atoms else atoms)
    if not axis.period:
        records = _clip_to_support(records, axis, summary.axis, rounding)

    if summary.is_complete:
        values, masses = records.values, records.sums[0]
        weight_sum, squared_weight_sum = records.sums.sum(axis=1).tolist()
        extremes, row_count = (records.low.min(), records.high.max()), math.inf
        compute_masses = partial(_sum_records, records, axis.period)
    else:
        sampled = count_unique_values(statistics.sample)
        fractions = _compute_retained_fractions(
            NO_ATOMS if spreads_atoms else atoms, sampled.values
        )
        values, masses = (
            sampled.values[fractions > 0],
            (sampled.weight_sums * fractions)[fractions > 0],
        )
        source = statistics if spreads_atoms else summary
        weight_sum, squared_weight_sum = source.weight_sum, source.squared_weight_sum
        extremes = _find_stream_extremes(summary, records, axis)
        row_count = sum_products(sampled.row_counts, fractions)
        compute_masses = partial(_sum_stream, summary, atoms, records)

    size = weight_sum**2 / squared_weight_sum / bandwidth.effective_size.inflation
    sample = ContinuousSample(
        *_tabulate_distribution(values, masses, extremes, axis.period),
        size=size,
        quantile_size=size if statistics.sample.has_counts else min(size, row_count),
        compute_masses=compute_masses,
        is_weighted=statistics.sample.has_weights,
        rounding=rounding,
        heaping_period=_choose_heaping_period(summary, bandwidth),
    )
    return sample, axis


def _choose_heaping_period(summary: SampleSummary, bandwidth: Bandwidth) -> float:
    """Return the longest period of heaps that bins may span without hiding true features, or 0."""
    if bandwidth.support[0].log:
        return 0.0
    counts, limit = summary.value_counts.counts, _MAX_HEAPING_PERIOD * bandwidth.h * summary.scale
    periods = (
        each.compute_width_quantile(counts, 0.5) for each in summary.ties.layers if each.period
    )
    return max((period for period in periods if period <= limit), default=0.0)


def _compute_retained_fractions(atoms: Atoms, values: Floats) -> Floats:
    return np.append(1 - atoms.fractions, 1.0)[atoms.find_indices(values)]


def _list_recorded_values(summary: SampleSummary) -> _Records:
    """Return the distinct values as exact records, in the order of `summary.value_counts`."""
    value_counts, period = summary.value_counts, summary.axis.period
    values = value_counts.values % period if period else value_counts.values
    sums = np.array([value_counts.weight_sums, value_counts.squared_weight_sums])
    return _Records(values, values, values, sums)


def _list_records(summary: SampleSummary, atoms: Atoms, atom_width: float) -> _Records:
    """Return the continuous part, with `atoms` spread over `atom_width` if that is positive."""
    recorded = _list_recorded_values(summary)
    if summary.ties is NO_TIES:
        return recorded.sort_rows() if summary.axis.period else recorded
    intervals = spread_value_counts(summary.value_counts, summary.ties)
    values = recorded.values[intervals.value_indices]
    shifts = summary.value_counts.values[intervals.value_indices] - values  # 0, or one period
    sums = np.array([intervals.weight_sums, intervals.squared_weight_sums])
    records = _Records(values, intervals.low - shifts, intervals.high - shifts, sums)
    if not atom_width:  # an atom at an extreme takes all of its level
        return records.take_rows(_compute_retained_fractions(atoms, values) > 0).sort_rows()
    fractions = 1 - _compute_retained_fractions(atoms, recorded.values)
    values, radius = recorded.values, atom_width / 2
    spread = _Records(values, values - radius, values + radius, recorded.sums * fractions)
    pairs = zip(records, spread.take_rows(fractions > 0), strict=True)
    return _Records(*(np.concatenate(pair, axis=-1) for pair in pairs)).sort_rows()


def _spread_clusters(records: _Records, summary: SampleSummary, atom_locations: Floats) -> _Records:
    """Widen the intervals of the values that are quantized beside an atom or a tied extreme."""
    recorded, origins = summary.value_counts, atom_locations.tolist()
    origins += [
        recorded.values[end] for end in (0, -1) if recorded.counts[end] >= _MIN_ORIGIN_COUNT
    ]
    if not origins:
        return records
    values, low, high, sums = records
    radii = compute_cluster_spacings(values, sums[0], origins) / 2
    return _Records(values, np.minimum(low, values - radii), np.maximum(high, values + radii), sums)


def _find_rounding(records: _Records, step: float) -> Rounding | None:
    """Return the narrowest interval of each value, if the data as a whole are rounded."""
    is_spread = records.high > records.low
    if sum_products(records.sums[0], is_spread) < _MIN_ROUNDED_SHARE * records.sums[0].sum():
        return None
    values, low, high, _ = records
    is_first = np.concatenate([[True], values[1:] > values[:-1]])
    values, low, high = values[is_first], low[is_first], high[is_first]
    if step:
        return Rounding(values - step / 2, values + step / 2, step)
    # A heap's interval overlaps those of its neighbors. The bins then separate the values.
    midpoints = (values[1:] + values[:-1]) / 2
    is_shared = high[:-1] >= low[1:] - 1e-9 * (values[1:] - values[:-1])
    is_abutting = high[:-1] <= low[1:] + 1e-9 * (values[1:] - values[:-1])
    boundaries = np.where(is_abutting, low[1:], midpoints)
    low[1:][is_shared] = high[:-1][is_shared] = boundaries[is_shared]
    return Rounding(low, high)


def _add_natural_limits(summary: SampleSummary, records: _Records, atoms: Atoms) -> Axis:
    """Bound the data at an extreme atom, and at a natural limit if only intervals exceed that."""
    axis = summary.axis
    if axis.period:
        return axis
    low, high = axis.reflection_bounds
    if len(atoms.locations):
        low = float(atoms.locations[0]) if atoms.low[0] <= summary.low else low
        high = float(atoms.locations[-1]) if atoms.high[-1] >= summary.high else high
    if not axis.log and summary.low >= 0:
        low = max(low, 0.0) if records.low.min() < 0 else low
        for limit in (*PROPORTION_LIMITS, *ANGLE_LIMITS):
            if summary.high <= limit * summary.scale < records.high.max():
                high = min(high, limit * summary.scale)
    return Axis(low, high)


def _clip_to_support(
    records: _Records, axis: Axis, declared_axis: Axis, rounding: Rounding | None
) -> _Records:
    """Cut the intervals at the bounds.

    A level at a natural limit may hold a whole step, as a count of 0 does, or only the part inside
    the limit, as a rounded duration does. Weight that would make its density exceed that of the
    next level is dropped, up to the share of its interval that is outside. At a declared bound,
    the tie diagnosis has done this.
    """
    values, low, high, sums = records
    bounds = axis.reflection_bounds
    if low.min() >= bounds[0] and high.max() <= bounds[1]:
        return records
    if rounding:
        sums, widths = sums.copy(), rounding.high - rounding.low
        inside_widths = rounding.high.clip(*bounds) - rounding.low.clip(*bounds)
        for end, neighbor in ((0, 1), (-1, -2)):
            inside_share = inside_widths[end] / widths[end] if widths[end] else 1.0
            is_natural = bounds[end] != declared_axis.reflection_bounds[end]
            if is_natural and inside_share < 1 and widths[neighbor]:
                cell = np.array(
                    [-math.inf, rounding.low[neighbor], rounding.high[neighbor], math.inf]
                )
                neighbor_mass = _sum_records(records, None, cell)[0, 1]
                expected = neighbor_mass * inside_widths[end] / widths[neighbor]
                is_at_end = values == values[end]
                sums[:, is_at_end] *= min(max(expected / sums[0, is_at_end].sum(), inside_share), 1)
    return _Records(values, low.clip(*bounds), high.clip(*bounds), sums)


def _find_stream_extremes(
    summary: SampleSummary, records: _Records, axis: Axis
) -> tuple[float, float]:
    """Return the range of the true values. The extreme rows may not be among `records`."""
    extremes = np.array([summary.low, summary.high])
    widened = (extremes + np.array([-0.5, 0.5]) * summary.ties.step).clip(*axis.reflection_bounds)
    low, high = widened.tolist()
    return min(low, float(records.low.min())), max(high, float(records.high.max()))


def _tabulate_distribution(
    values: Floats, masses: Floats, extremes: tuple[float, float], period: float | None
) -> tuple[Floats, Floats]:
    """Return the positions and probabilities of a piecewise linear distribution function."""
    low, high = (0.0, period) if period else extremes
    if low < values[0]:
        values, masses = np.append(low, values), np.append(0.0, masses)
    if high > values[-1]:
        values, masses = np.append(values, high), np.append(masses, 0.0)
    return values, compute_plotting_positions(masses)


def _sum_records(records: _Records, period: float | None, edges: Floats) -> Floats:
    """Return the weight and the squared weight in each bin."""
    if records.low is records.high:
        return sum_sorted_points(records.values, records.sums, edges)
    is_spread = records.high > records.low
    exact, (_, low, high, sums) = records.take_rows(~is_spread), records.take_rows(is_spread)
    totals = sum_sorted_points(exact.values, exact.sums, edges)
    if period is None:
        return totals + sum_intervals(low, high, sums, edges)
    unrolled_edges = np.concatenate([edges[:-1] - period, edges[:-1], edges + period])
    return totals + sum_intervals(low, high, sums, unrolled_edges).reshape(2, 3, -1).sum(axis=1)


def _sum_stream(summary: SampleSummary, atoms: Atoms, records: _Records, edges: Floats) -> Floats:
    has_missing_rows = summary.statistics.missing_count > 0
    task = partial(_sum_chunk, GuideTable.from_breakpoints(edges), atoms, has_missing_rows)
    totals: Floats = summary.dataset.fold(task, operator.add)
    if summary.ties is NO_TIES:
        return totals
    values, _, _, sums = _list_recorded_values(summary).sort_rows()
    totals -= sum_sorted_points(values, sums * _compute_retained_fractions(atoms, values), edges)
    return np.maximum(totals + _sum_records(records, summary.axis.period, edges), 0.0)


def _sum_chunk(table: GuideTable, atoms: Atoms, has_missing_rows: bool, chunk: Chunk) -> Floats:
    bin_count = len(table.breakpoints) - 1
    totals = np.zeros((2, bin_count))
    if not (has_missing_rows or chunk.is_weighted or len(atoms.locations)):
        return totals + table.count_by_interval(chunk.values[:, 0])
    for start in range(0, len(chunk.values), _BLOCK_ROW_COUNT):
        block = chunk.take_rows(slice(start, start + _BLOCK_ROW_COUNT))
        block = block.drop_missing_rows() if has_missing_rows else block
        values = block.values[:, 0]
        if not (block.is_weighted or len(atoms.locations)):
            totals += table.count_by_interval(values)
            continue
        masses = block.compute_masses() if block.is_weighted else np.ones(len(values))
        if len(atoms.locations):
            masses = masses * _compute_retained_fractions(atoms, values)
        bins = table.find_intervals(values)
        totals[0] += np.bincount(bins, masses, bin_count)
        totals[1] += np.bincount(
            bins, masses * block.weights if block.has_weights else masses, bin_count
        )
    return totals
