"""Coresets: bounded sets of weighted points that represent the rows of a stream.

| variables | representation beyond `get_max_row_count` |
|-----------|-------------------------------------------|
| 1         | two points in each cell of a fine grid    |
| 2 to 4    | the cubature of a `CellSummary`           |
| 5 or more | a random subsample                        |
"""

from functools import partial

from bandwise._data import Dataset
from bandwise._numerics.morton import MortonEncoder
from bandwise._summary.cell_summary import CellSummary
from bandwise._summary.statistics import SampleStatistics
from bandwise._summary.subsampling import Coreset, CoresetJob, build_weighted_rows, plan_subsample
from bandwise._summary.univariate_coreset import (
    CELLS_PER_BANDWIDTH,
    ValueRanges,
    plan_univariate_coreset,
)
from bandwise._support import Support
from bandwise._types import Floats

MAX_POINTS = 1 << 22  # the size of the largest cubature
_MAX_CELL_COLUMNS = 4  # with more, cells would be many bandwidths wide
# A coreset from selection serves kernels down to this multiple of the selected bandwidth.
MIN_REUSED_CORESET_ADJUSTMENT = 0.75


def build_coreset(
    data: Dataset,
    statistics: SampleStatistics,
    scales: Floats,
    correlation: Floats,
    ranges: ValueRanges | None = None,
) -> Coreset:
    """Build a coreset for a kernel with the given `scales` and `correlation`, in one pass."""
    if statistics.sampling_rate == 1:
        return Coreset(statistics.sample, is_verbatim=True)
    if data.p == 1:
        max_width = float(scales[0]) / CELLS_PER_BANDWIDTH
        return plan_univariate_coreset(statistics, max_width, ranges).run_on(data)
    return plan_multivariate_coreset(data.axes, statistics, scales, correlation).run_on(data)


def get_max_row_count(p: int) -> int:
    """Return the number of rows of `p` >= 2 variables that a coreset retains verbatim.

    Cells meet the accuracy of the rows only for two variables. For three or four, the rows are
    retained for as long as that takes no more memory than building the cells.
    """
    if p > _MAX_CELL_COLUMNS:
        return 4 * MAX_POINTS // p
    return MAX_POINTS if p == 2 else 12 * MAX_POINTS // p


def plan_multivariate_coreset(
    axes: Support, statistics: SampleStatistics, scales: Floats, correlation: Floats
) -> CoresetJob:
    """Return the job that builds the coreset of two or more variables."""
    max_row_count = get_max_row_count(len(axes))
    if len(axes) > _MAX_CELL_COLUMNS or statistics.row_count <= max_row_count:
        return plan_subsample(statistics, max_row_count)
    encoder = MortonEncoder.from_sample(statistics.sample.values, scales, correlation)
    fold_job = partial(CellSummary.from_chunk, encoder), CellSummary.merge_summaries
    return CoresetJob(fold_job, partial(_convert_cells_to_coreset, axes))


def _convert_cells_to_coreset(axes: Support, summary: CellSummary) -> Coreset:
    points, masses, squared_weights = summary.compute_cubature_points()
    for index, axis in enumerate(axes):
        if axis.has_images:  # a point and its image have the same kernel sum
            points[:, index] = axis.fold_into_support(points[:, index])
    return Coreset(build_weighted_rows(points, masses, squared_weights))
