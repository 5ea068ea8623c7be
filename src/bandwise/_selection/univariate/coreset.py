"""Coresets of one variable, from what selection has found."""

from functools import partial

import numpy as np

from bandwise._data import Chunk
from bandwise._selection.univariate.binned_sample import BinnedSample
from bandwise._selection.univariate.summary import SampleSummary
from bandwise._summary.binning import LinearBinCounts
from bandwise._summary.subsampling import Coreset, CoresetJob, build_weighted_rows
from bandwise._summary.univariate_coreset import (
    CELLS_PER_BANDWIDTH,
    MIN_CELLS_PER_BANDWIDTH,
    ValueRanges,
    plan_univariate_coreset,
)
from bandwise._ties.findings import TieFindings, find_range_indices
from bandwise._types import Floats

_MIN_NODE_PROBABILITY = 1e-15  # a lighter node is rounding error from subtracted masses


def get_exact_ranges(findings: TieFindings, scale: float = 1.0) -> ValueRanges | None:
    """Return the atoms and boundary levels, times `scale`, which a coreset must keep apart."""
    atoms = findings.atoms
    by_low = {level.low: (level.high, level.low) for level in findings.boundary_levels}
    by_low |= zip(atoms.low, zip(atoms.high, atoms.locations, strict=True), strict=True)
    if not by_low:
        return None
    low, high, locations = np.array([(key, *by_low[key]) for key in sorted(by_low)]).T * scale
    return ValueRanges(locations, partial(find_range_indices, low, high))


def plan_coreset(summary: SampleSummary, max_width: float) -> CoresetJob:
    """Return the job that summarizes the rows in cells of at most `max_width`."""
    ranges = get_exact_ranges(summary.build_tie_findings(), summary.scale)
    return plan_univariate_coreset(summary.statistics, max_width, ranges, summary.scale)


def build_kernel_coreset(
    summary: SampleSummary, binned: BinnedSample, h: float, adjust: float
) -> Coreset:
    """Return a coreset for `adjust` times `h`, on the scale of the values. It may take a pass."""
    if summary.is_complete:
        return _pack_value_counts(summary)
    width = binned.bin_counts.grid.step
    if binned.build_coreset is not None and width * MIN_CELLS_PER_BANDWIDTH <= h * adjust:
        return binned.build_coreset()
    return plan_coreset(summary, h * adjust / CELLS_PER_BANDWIDTH).run_on(summary.dataset)


def convert_bins_to_rows(summary: SampleSummary, bin_counts: LinearBinCounts) -> Chunk:
    """Return the nodes and the atoms as weighted rows. They are coarser, but take no pass."""
    if summary.is_complete:
        return _pack_value_counts(summary).rows
    # A value with excluded rows becomes one point with all its rows, so that it can be found.
    value_counts, excluded = summary.value_counts, summary.ties.exclusions.total
    bin_counts = summary.subtract_rows(bin_counts, np.where(excluded > 0, 1 - excluded, 0.0))
    (nodes, masses), indices = bin_counts.get_occupied_nodes(), excluded.nonzero()[0]
    mask = masses > _MIN_NODE_PROBABILITY * summary.statistics.weight_sum
    values = bin_counts.grid.origin + bin_counts.grid.step * nodes[mask]
    values = np.append(values, value_counts.values[indices])
    return _pack_rows(summary, values, np.append(masses[mask], value_counts.weight_sums[indices]))


def _pack_value_counts(summary: SampleSummary) -> Coreset:
    values, _, _, masses, squared_weights = summary.value_counts
    has_weights = summary.statistics.sample.has_weights
    return Coreset(_pack_rows(summary, values, masses, squared_weights if has_weights else None))


def _pack_rows(
    summary: SampleSummary, values: Floats, masses: Floats, squared_weights: Floats | None = None
) -> Chunk:
    points = summary.axis.fold_into_support(values)[:, None] / summary.scale
    return build_weighted_rows(points, masses, squared_weights)
