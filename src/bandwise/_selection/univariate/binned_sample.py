"""The passes over one variable, which end with its bin counts.

The first pass computes the statistics and draws a sample of the rows. If the data are small, or
tied and of moderate size, all distinct values are then counted and no further pass is needed.
Otherwise a second pass bins the rows, and also counts the sample's tied values exactly.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from bandwise._data import Dataset
from bandwise._data.dataset import FoldJob
from bandwise._errors import BandwiseError, Parameter
from bandwise._numerics.inner_product import sum_products
from bandwise._selection.remedies import GIVE_BANDWIDTH
from bandwise._selection.univariate.summary import (
    SampleSummary,
    exclude_weight,
    get_tie_sampling,
    profile_sample,
    unwrap_at_largest_gap,
)
from bandwise._summary.aggregated_points import AggregatedPoints
from bandwise._summary.binning import BinGrid, LinearBinCounts, bin_chunk, bin_points
from bandwise._summary.dependence import (
    INDEPENDENT,
    DependenceMode,
    diagnose_dependence,
)
from bandwise._summary.periodogram import BoundaryCondition, build_bin_grid
from bandwise._summary.statistics import SampleStatistics, compute_sample_statistics
from bandwise._summary.subsampling import Coreset, CoresetJob
from bandwise._summary.value_counts import (
    ValueCounts,
)
from bandwise._ties import (
    NO_TIES,
    TieDiagnosis,
    diagnose_ties,
    summarize_ties,
)
from bandwise._ties.exact_counts import TieCounter
from bandwise._types import Floats, make_readonly_view

_MAX_WINDOW_MARGIN = 64  # grid steps; heuristic
# Heuristic: this much of each long tail costs less to sort than to cover with the window.
_MAX_TAIL_ROWS, _MAX_TAIL_FRACTION = 100, 0.01
_DEFAULT_STEPS_PER_WIDTH = 400  # the finest initial grid that a selector requests


class BinnedSample(NamedTuple):
    """The continuous part of a sample on one grid."""

    bin_counts: LinearBinCounts
    boundary: BoundaryCondition
    # The sum of squared masses of the binned points. One point may represent many equal rows.
    self_pair_sum: float
    # In grid steps, atoms included. Present if requested and the value counts are not complete.
    points: AggregatedPoints | None = None
    build_coreset: Callable[[], Coreset] | None = None  # if the pass also accumulated a coreset


def _choose_default_step(summary: SampleSummary) -> float:
    return 1 / summary.roughness / _DEFAULT_STEPS_PER_WIDTH


def summarize_sample(
    dataset: Dataset,
    choose_step: Callable[[SampleSummary], float] = _choose_default_step,
    needs_points: bool = False,
    dependence: DependenceMode = "auto",
    detects_jitter: bool = True,
    statistics: SampleStatistics | None = None,
    ties: TieDiagnosis | None = None,
) -> tuple[SampleSummary, BinnedSample]:
    """Summarize, diagnose and bin one variable, in two passes, and one more for a series.

    Args:
        dataset: The rows.
        choose_step: Returns the maximum grid step, from a summary with estimated tie counts.
        needs_points: Whether to compute `BinnedSample.points`.
        dependence: How the order of the rows is interpreted.
        detects_jitter: Whether to diagnose data that have no exact ties.
        statistics: The result of the first pass, if it has already run.
        ties: The diagnosis of all rows, if they are few and it is already known.
    """
    if statistics is None:
        dataset, statistics = compute_sample_statistics(dataset, get_tie_sampling(dataset))
    summary, sampled = profile_sample(dataset, statistics, detects_jitter, ties)
    if summary.is_complete or summary.ties is NO_TIES:
        _validate_weights(summary)
        binned = bin_sample(summary, choose_step(summary), needs_points)
    else:
        summary, binned = _bin_and_count_ties(summary, sampled, choose_step(summary), needs_points)
        _validate_weights(summary)
    return _add_dependence(summary, dependence), binned


def bin_sample(
    summary: SampleSummary,
    step: float,
    needs_points: bool = False,
    coreset_job: CoresetJob | None = None,
) -> BinnedSample:
    """Bin the continuous part with at most this `step`: one pass, unless `is_complete`."""
    grid, boundary = _build_grid(summary, step)
    if summary.is_complete:
        masses = make_readonly_view(summary.compute_continuous_masses())
        values = make_readonly_view(summary.value_counts.values)
        bin_counts = bin_points(grid, values, masses, masses)
        return BinnedSample(bin_counts, boundary, sum_products(masses, masses))
    jobs = _build_binning_jobs(grid, needs_points)
    if coreset_job:
        jobs["coreset"] = coreset_job.fold_job
    results = summary.dataset.fold_all(**jobs)
    return BinnedSample(
        summary.subtract_rows(results["bin_counts"], summary.ties.exclusions.total),
        boundary,
        summary.squared_weight_sum,
        results.get("points"),
        partial(coreset_job.finish_coreset, results["coreset"]) if coreset_job else None,
    )


def _add_dependence(summary: SampleSummary, mode: DependenceMode) -> SampleSummary:
    dependence = diagnose_dependence(summary.dataset, summary.statistics, mode)
    if dependence is INDEPENDENT:
        return summary
    if (blocks := dependence.blocks) is not None:
        values = blocks.values[:, 0] / summary.scale
        fractions = summary.build_tie_findings().compute_continuous_fractions(values)
        dependence = dependence._replace(blocks=blocks.scale_masses(fractions))
    return summary._replace(dependence=dependence)


def _validate_weights(summary: SampleSummary) -> None:
    if not summary.weight_sum**2 > summary.squared_weight_sum * (1 + 1e-9) > 0:
        raise BandwiseError(
            Parameter("weights"),
            " leave only one effective point outside the point masses, but bandwidth selection "
            "requires more than 1. Check the weights, or give a bandwidth: ",
            GIVE_BANDWIDTH,
            ".",
        )


def _bin_and_count_ties(
    summary: SampleSummary, sampled: ValueCounts, step: float, needs_points: bool
) -> tuple[SampleSummary, BinnedSample]:
    """Bin the rows and count the `sampled` tied values exactly, in one pass."""
    grid, boundary = _build_grid(summary, step)
    axis, ties, rate = summary.axis, summary.ties, summary.statistics.sampling_rate
    atoms = summarize_ties(summary.value_counts, ties, axis, summary.weight_sum).atoms
    counter = TieCounter.from_sample(sampled, rate, atoms, ties.has_duplicates_only)
    jobs = _build_binning_jobs(grid, needs_points) | counter.build_jobs()
    results = summary.dataset.fold_all(**jobs)
    value_counts = unwrap_at_largest_gap(counter.build_value_counts(results), axis)
    if counter.is_dense:
        ties = diagnose_ties(value_counts, axis, rate)
    if len(counter.probe_indices) and ties.has_duplicates_only:
        ties = ties._replace(max_repeat_factor=counter.compute_repeat_factor(results, atoms))
    summary = exclude_weight(summary._replace(value_counts=value_counts, ties=ties))
    bin_counts = summary.subtract_rows(results["bin_counts"], summary.ties.exclusions.total)
    binned = BinnedSample(bin_counts, boundary, summary.squared_weight_sum, results.get("points"))
    return summary, binned


def _build_grid(summary: SampleSummary, step: float) -> tuple[BinGrid, BoundaryCondition]:
    """Return a grid whose dense window is centered on the median distinct value."""
    values, axis = summary.value_counts.values, summary.axis
    center = float(values[len(values) // 2])
    if axis.period and not summary.is_complete:
        center %= axis.period
    row_count, rounding_step = summary.statistics.row_count, summary.ties.step
    grid, boundary = build_bin_grid(
        axis, summary.low, summary.high, center, row_count, step, rounding_step
    )
    if not axis.period and summary.high - summary.low > grid.window_size * grid.step:
        tail_size = int(len(values) * min(_MAX_TAIL_ROWS / row_count, _MAX_TAIL_FRACTION))
        return _shrink_window(grid, values[tail_size : len(values) - tail_size]), boundary
    if layers := summary.ties.layers:  # leave room to spread the extreme values over intervals
        width = max(float(layer.high[i] - layer.low[i]) for layer in layers for i in (0, -1))
        margin = int(min(width / 2 / grid.step + 1, _MAX_WINDOW_MARGIN))
        grid = BinGrid(*grid[:2], grid.window_start - margin, grid.window_size + 2 * margin)
    return grid, boundary


def _shrink_window(grid: BinGrid, values: Floats) -> BinGrid:
    """Limit the window of `grid` to twice the range of the `values` that lie in it."""
    start, stop = grid.window_start, grid.window_start + grid.window_size
    ends = values.searchsorted([grid.origin + node * grid.step for node in (start, stop)]).tolist()
    if ends[0] == ends[1]:
        return grid
    low, high = ((float(values[i]) - grid.origin) / grid.step for i in (ends[0], ends[1] - 1))
    margin = (high - low) / 2 + 2
    start, stop = max(start, (low - margin) // 1), min(stop, high + margin)
    return BinGrid(grid.origin, grid.step, start, int(stop - start)) if stop > start + 1 else grid


def _build_binning_jobs(grid: BinGrid, needs_points: bool) -> dict[str, FoldJob]:
    jobs: dict[str, FoldJob] = {
        "bin_counts": (partial(bin_chunk, grid), LinearBinCounts.merge_counts)
    }
    if needs_points:
        jobs["points"] = AggregatedPoints.build_fold_job(grid.origin, grid.step)
    return jobs
