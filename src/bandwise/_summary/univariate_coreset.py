"""The coreset of one variable: the two-point Gauss rule of the rows in each cell of a grid.

The rule has the cell's moments of orders 0 to 3, so the error of a kernel sum is of fourth order in
the cell width. Its points lie within the range of the cell's rows, so bounds hold, and a cell with
one or two distinct values keeps them.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from bandwise._data import Chunk
from bandwise._data.dataset import EMPTY_ARRAY
from bandwise._numerics.cell_moments import compute_cell_moments
from bandwise._numerics.unique_rows import merge_equal_values
from bandwise._summary.binning import compute_window_limit, sum_by_key
from bandwise._summary.statistics import SampleStatistics
from bandwise._summary.subsampling import Coreset, CoresetJob, build_weighted_rows
from bandwise._types import Floats, Ints, make_readonly_view

# With k cells a bandwidth, a Gaussian kernel changes by at most 1 / (500 k^4) of its peak, and an
# Epanechnikov kernel by about 1 / (150 k^2). A finer grid only adds points.
CELLS_PER_BANDWIDTH, MIN_CELLS_PER_BANDWIDTH = 12, 8
# Quantiles need cells that are small beside their standard error, however wide the kernel is. The
# interquartile range gets this multiple of sqrt(n) cells, within these limits (heuristic).
_QUARTILE_CELL_FACTOR, _MAX_QUARTILE_CELLS, _MAX_REFINEMENT = 0.25, 1024, 32
_MIN_CELL_WIDTH = 1e-300
_MAX_CELL_INDEX = 2.0**51  # beyond it, the center of a cell is no float, and a row is its own cell
_MIN_VARIANCE = 1e-9  # in squared cell widths; a smaller one is the rounding error of equal rows


class ValueRanges(NamedTuple):
    """Ranges of values, whose rows each become one point at `locations`."""

    locations: Floats
    find_indices: Callable[[Floats], Ints]  # the range of each value, or -1


class _CellSums(NamedTuple):
    """The sums of mass * offset^k for k < 4, then of squared weights if the rows have weights."""

    centers: Floats  # of the occupied cells, ascending
    cell_sums: tuple[Floats, ...]  # offsets are from the center, in cell widths
    range_sums: Floats  # (2, ranges): the masses and the squared weights

    def merge_sums(self, other: "_CellSums") -> "_CellSums":
        columns = zip(
            (self.centers, *self.cell_sums), (other.centers, *other.cell_sums), strict=True
        )
        centers, *sums = sum_by_key(*map(np.concatenate, columns))
        return _CellSums(centers, tuple(sums), self.range_sums + other.range_sums)


class _CellGrid(NamedTuple):
    """Cells between the multiples of `width`. Those from `start` to `stop` need no sorting."""

    width: float  # a power of 2, so that the centers are exact
    start: float
    stop: float
    low: float  # the range of the rows
    high: float
    has_weights: bool
    ranges: ValueRanges | None

    def sum_chunk(self, chunk: Chunk) -> _CellSums:
        values, masses, ranges = chunk.values[:, 0], chunk.compute_masses(), self.ranges
        squares = make_readonly_view(masses * chunk.weights) if chunk.has_weights else masses
        range_sums = np.zeros((2, len(ranges.locations) if ranges else 0))
        if ranges:
            groups = ranges.find_indices(values) + 1
            for row, column in zip(range_sums, (masses, squares), strict=True):
                row += np.bincount(groups, column if len(column) else None, len(row) + 1)[1:]
            values = make_readonly_view(np.where(groups, np.nan, values))
        sums = _CellSums(*self._sum_window(values, masses, squares), range_sums)
        if self.start <= self.low and self.high < self.stop - self.width:
            return sums
        with np.errstate(over="ignore"):  # as `compute_cell_moments` rounds them
            offsets = values - self.start
        outer = np.flatnonzero((offsets < 0) | (offsets >= self.stop - self.start))
        factors = (c[outer] if len(c) else np.ones(len(outer)) for c in (masses, squares))
        outer_sums = self._sum_by_sorting(values[outer], *factors)
        return sums.merge_sums(_CellSums(*outer_sums, np.zeros_like(range_sums)))

    def _sum_window(
        self, values: Floats, masses: Floats, squares: Floats
    ) -> tuple[Floats, tuple[Floats, ...]]:
        window = self.start, 1 / self.width, 0, round((self.stop - self.start) / self.width) + 1
        moments = compute_cell_moments(values, masses, *window).reshape(-1, 4)
        cells = np.flatnonzero(moments[:, 0])
        sums = tuple(moments[cells].T)
        if self.has_weights:
            sums += (compute_cell_moments(values, squares, *window)[4 * cells],)
        return self.start + (cells + 0.5) * self.width, sums

    def _sum_by_sorting(
        self, values: Floats, masses: Floats, squares: Floats
    ) -> tuple[Floats, tuple[Floats, ...]]:
        with np.errstate(over="ignore"):
            indices = np.floor(values / self.width)
            centers = np.where(abs(indices) < _MAX_CELL_INDEX, (indices + 0.5) * self.width, values)
        offsets, columns = (values - centers) / self.width, [masses]
        for _ in range(3):
            columns.append(columns[-1] * offsets)
        centers, *sums = merge_equal_values(centers, *columns, *[squares] * self.has_weights)
        return centers, tuple(sums)

    def build_coreset(self, scale: float, sums: _CellSums) -> Coreset:
        masses, *moments = sums.cell_sums[:4]
        mean, second, third = (moment / masses for moment in moments)
        variance = second - mean**2
        is_split = variance > _MIN_VARIANCE
        # The points are the roots of the quadratic that is orthogonal to 1 and to the offset.
        shift = ((third - 3 * mean * second + 2 * mean**3)[is_split] / variance[is_split]) / 2
        radius = np.sqrt(shift**2 + variance[is_split])
        cells = np.r_[np.flatnonzero(~is_split), np.tile(np.flatnonzero(is_split), 2)]
        unsplit = np.zeros(len(masses) - len(shift))
        offsets = mean[cells] + np.r_[unsplit, shift - radius, shift + radius]
        fractions = np.r_[unsplit + 1, (1 + shift / radius) / 2, (1 - shift / radius) / 2]
        points = sums.centers[cells] + offsets.clip(-0.5, 0.5) * self.width
        locations = self.ranges.locations if self.ranges else EMPTY_ARRAY
        points = np.r_[points.clip(self.low, self.high), locations] / scale
        masses = np.r_[masses[cells] * fractions, sums.range_sums[0]]
        squares = np.r_[sums.cell_sums[-1][cells] * fractions, sums.range_sums[1]]
        order = points.argsort(kind="stable")
        order = order[masses[order] > 0]
        squared_weights = squares[order] if self.has_weights else None
        return Coreset(build_weighted_rows(points[order, None], masses[order], squared_weights))


def plan_univariate_coreset(
    statistics: SampleStatistics, max_width: float, ranges: ValueRanges | None, scale: float = 1.0
) -> CoresetJob:
    """Return the job for cells of at most `max_width`. Its points are divided by `scale`."""
    low, high = float(statistics.low[0]), float(statistics.high[0])
    values, start, stop = np.sort(statistics.sample.values[:, 0]), 0.0, 0.0
    lower, median, upper = values[np.arange(1, 4) * len(values) // 4].tolist()
    cell_count = min(_QUARTILE_CELL_FACTOR * math.sqrt(statistics.row_count), _MAX_QUARTILE_CELLS)
    width = min(max((upper - lower) / cell_count, max_width / _MAX_REFINEMENT), max_width)
    width = 2.0 ** math.floor(math.log2(max(width, _MIN_CELL_WIDTH)))
    if abs(median) < _MAX_CELL_INDEX / 2 * width:
        length = compute_window_limit(statistics.row_count) * width
        first = max(low, min(median - length / 2, high - length))
        start = math.floor(first / width) * width
        stop = (math.floor(min(high, first + length) / width) + 2) * width
    grid = _CellGrid(width, start, stop, low, high, statistics.sample.has_weights, ranges)
    return CoresetJob((grid.sum_chunk, _CellSums.merge_sums), partial(grid.build_coreset, scale))
