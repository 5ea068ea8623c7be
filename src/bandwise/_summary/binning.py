"""Linear binning of one variable, mergeable over chunks and for any range of values.

A dense window of consecutive nodes covers the bulk of the data. Rows outside it are sorted and
stored sparsely, so heavy tails and distant clusters need at most two nodes for each row.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from numba import uint64

from bandwise._data import Chunk, Dataset
from bandwise._data.dataset import EMPTY_ARRAY
from bandwise._numerics.cell_moments import add_pair
from bandwise._numerics.jit import compile_vectorized_loop, compile_with_caller
from bandwise._numerics.unique_rows import sum_runs
from bandwise._types import Floats, make_readonly_view

# Heuristic limits on the window, which keep it in cache and in proportion to the row count.
_MAX_WINDOW_SIZE = 1 << 16
_DOUBLE_WINDOW_ROWS = 1 << 22
_MIN_WINDOW_LIMIT, _WINDOW_NODES_PER_ROW = 4096, 16
# A second window is tried if the rows outside the first exceed this count and this fraction.
_SECOND_WINDOW_ROWS, _SECOND_WINDOW_FRACTION = 2048, 1 / 16
_MAX_EXACT_INDEX = 2**52
_BATCH_SIZE = 256


class BinGrid(NamedTuple):
    """Node k is at origin + k step. The window has the `window_size` cells from `window_start`."""

    origin: float
    step: float
    window_start: float
    window_size: int

    @classmethod
    def from_range(
        cls, origin: float, step: float, low: float, high: float, center: float, row_count: int
    ) -> "BinGrid":
        """Return a grid whose window covers [low, high], or a part of it around `center`."""
        size_limit = compute_window_limit(row_count)
        start, stop = (low - origin) / step, (high - origin) / step
        if not stop - start <= size_limit:
            half = size_limit / 2
            middle = min(max((center - origin) / step, start + half), stop - half)
            start, stop = middle - half, middle + half
        return cls(origin, step, *fit_window(start, stop, size_limit))


@compile_with_caller
def compute_window_limit(row_count: int) -> int:
    """Return the longest range, in grid steps, that a window covers."""
    size_limit = _MAX_WINDOW_SIZE * (1 if row_count < _DOUBLE_WINDOW_ROWS else 2)
    return min(size_limit, _MIN_WINDOW_LIMIT + _WINDOW_NODES_PER_ROW * row_count)


@compile_with_caller
def fit_window(start: float, stop: float, size_limit: int) -> tuple[float, int]:
    """Return `window_start` and `window_size` for the positions from `start` to `stop`."""
    window_start = float(math.floor(start) - 1) if abs(start) < _MAX_EXACT_INDEX else 0.0
    return window_start, int(stop - start if stop - start < size_limit else size_limit) + 4


class LinearBinCounts(NamedTuple):
    """The weight of each point, split linearly between its two adjacent nodes."""

    grid: BinGrid
    window: Floats
    outer_nodes: Floats  # the occupied nodes outside the window, ascending
    outer_masses: Floats
    squared_weight_sum: float  # over the binned points
    binning_variance: float  # the sum of w^2 f (1 - f), with f the fractional position in a cell

    def merge_counts(self, other: "LinearBinCounts") -> "LinearBinCounts":
        """Return the counts of both sets of points, which must be on the same grid."""
        nodes, masses = self.outer_nodes, self.outer_masses
        if len(other.outer_nodes):
            nodes, masses = sum_by_key(
                np.concatenate([nodes, other.outer_nodes]),
                np.concatenate([masses, other.outer_masses]),
            )
        return LinearBinCounts(
            self.grid,
            self.window + other.window,
            nodes,
            masses,
            self.squared_weight_sum + other.squared_weight_sum,
            self.binning_variance + other.binning_variance,
        )

    def get_occupied_nodes(self) -> tuple[Floats, Floats]:
        """Return the nodes with nonzero mass, ascending, and their masses."""
        indices = (self.window != 0).nonzero()[0]
        nodes = np.asarray(indices + self.grid.window_start, np.float64)
        masses = self.window[indices]
        if len(self.outer_nodes):
            pairs = (nodes, self.outer_nodes), (masses, self.outer_masses)
            nodes, masses = sum_by_key(*map(np.concatenate, pairs))
        return nodes, masses


def sum_by_key(keys: Floats, *columns: Floats) -> tuple[Floats, ...]:
    """Return the unique `keys`, ascending, and each column's sum for each.

    Unlike `merge_equal_values`, this takes linear time on a concatenation of sorted arrays.
    """
    order = keys.argsort(kind="stable")
    return sum_runs(keys[order], *(column[order] for column in columns))


def bin_dataset(dataset: Dataset, grid: BinGrid) -> LinearBinCounts:
    """Bin `dataset` in one pass."""
    return dataset.fold(partial(bin_chunk, grid), LinearBinCounts.merge_counts)


def bin_chunk(grid: BinGrid, chunk: Chunk) -> LinearBinCounts:
    """Bin the rows of `chunk`, skipping missing values."""
    return bin_points(grid, chunk.values.reshape(-1), chunk.compute_masses(), chunk.weights)


def bin_squared_weights(grid: BinGrid, chunk: Chunk) -> LinearBinCounts:
    """Bin the squared weight of each observation in `chunk`."""
    return bin_chunk(grid, chunk._replace(weights=make_readonly_view(chunk.weights**2)))


def bin_points(
    grid: BinGrid, values: Floats, masses: Floats = EMPTY_ARRAY, weights: Floats = EMPTY_ARRAY
) -> LinearBinCounts:
    """Bin read-only arrays. A point represents mass / weight observations; both default to 1."""
    window, squares, variance, outer_indices = bin_into_window(values, masses, weights, *grid)
    if not len(outer_indices):
        return LinearBinCounts(grid, window, EMPTY_ARRAY, EMPTY_ARRAY, squares, variance)
    is_costly = len(outer_indices) > max(len(values) * _SECOND_WINDOW_FRACTION, _SECOND_WINDOW_ROWS)
    values, masses, weights = (
        make_readonly_view(array[outer_indices]) if len(array) else array
        for array in (values, masses, weights)
    )
    if is_costly and (second_grid := _find_second_window(grid, values)):
        outer = bin_points(second_grid, values, masses, weights)
        nodes, node_masses = outer.get_occupied_nodes()
        outer_squares, outer_variance = outer.squared_weight_sum, outer.binning_variance
    else:
        nodes, node_masses, outer_squares, outer_variance = _bin_by_sorting(
            grid, values, masses, weights
        )
    return LinearBinCounts(
        grid, window, nodes, node_masses, squares + outer_squares, variance + outer_variance
    )


def _bin_by_sorting(
    grid: BinGrid, values: Floats, masses: Floats, weights: Floats
) -> tuple[Floats, Floats, float, float]:
    """Return the occupied nodes, their masses, the squared weight sum and the binning variance."""
    with np.errstate(over="ignore"):
        positions = (values - grid.origin) * (1 / grid.step)
    if len(masses):
        order = positions.argsort()
        positions, masses = positions[order], masses[order]
        squares = masses * weights[order] if len(weights) else masses
    else:
        positions.sort()
        masses = squares = np.ones(len(positions))
    # A point whose position overflows has no neighbors, so it contributes to no pair sum.
    finite = slice(*positions.searchsorted([-1e300, 1e300]))
    positions, masses, squares = positions[finite], masses[finite], squares[finite]
    nodes = np.floor(positions)
    fractions = positions - nodes
    variance = (squares * fractions * (1 - fractions)).sum()
    nodes, lower, upper = sum_runs(nodes, masses * (1 - fractions), masses * fractions)
    nodes, masses = sum_by_key(np.concatenate([nodes, nodes + 1]), np.concatenate([lower, upper]))
    return nodes, masses, float(squares.sum()), float(variance)


def _find_second_window(grid: BinGrid, values: Floats) -> BinGrid | None:
    """Return a window on a cluster with a quarter of `values`, or None if there is none."""
    with np.errstate(over="ignore"):
        positions = np.sort((values[:: len(values) // 32] - grid.origin) / grid.step)
    positions = positions[np.abs(positions) < _MAX_EXACT_INDEX]
    spans = positions[8:] - positions[:-8]
    if not len(spans) or spans.min() > grid.window_size / 4:
        return None
    center = math.floor(positions[spans.argmin() + 4])
    return grid._replace(window_start=float(center - grid.window_size // 2))


@compile_with_caller
def bin_into_window(
    values: Floats,
    masses: Floats,
    weights: Floats,
    origin: float,
    step: float,
    window_start: float,
    size: int,
) -> tuple[Floats, float, float, np.ndarray]:
    """Return the window, its squared weight sum and binning variance, and the outer rows."""
    window, outer_indices = np.empty(size + 1), np.empty(len(values), np.int32)
    moments = np.zeros(2 * size + 2)  # (mass, mass * fraction) for each cell and an overflow cell
    offsets, fractions = np.empty(_BATCH_SIZE, np.uint32), np.empty(_BATCH_SIZE)
    square_sum, variance, outer_count = _fill_window(
        values,
        masses,
        weights,
        origin,
        step,
        window_start,
        window,
        outer_indices,
        moments,
        offsets,
        fractions,
    )
    return window, square_sum, variance, outer_indices[:outer_count]


@compile_vectorized_loop
def _fill_window(
    values: Floats,
    masses: Floats,
    weights: Floats,
    origin: float,
    step: float,
    window_start: float,
    window: Floats,
    outer_indices: np.ndarray,
    moments: Floats,
    offsets: np.ndarray,
    fractions: Floats,
) -> tuple[float, float, int]:
    """Process the rows in batches, so that their positions are computed by vector operations."""
    size, inverse_step, outer_count = len(window) - 1, 1 / step, 0
    square_sum = variance = 0.0
    for start in range(0, len(values), _BATCH_SIZE):
        batch, batch_outer_count, batch_variance = values[start : start + _BATCH_SIZE], 0, 0.0
        for k in range(len(batch)):
            position = (batch[k] - origin) * inverse_step - window_start
            is_inside = (position >= 0) & (position < size)
            batch_outer_count += (not is_inside) & (position == position)
            position = position if is_inside else float(size)
            fraction = position - np.floor(position)
            offsets[k], fractions[k] = 2 * np.int32(position), fraction
            batch_variance += fraction * (1 - fraction)
        if len(masses):
            for k in range(len(batch)):
                row, fraction = uint64(start + k), fractions[k]
                add_pair(moments, offsets[k], masses[row], masses[row] * fraction)  # type: ignore[call-arg]
                square = masses[row] * (weights[row] if len(weights) else 1.0)
                square_sum += square if offsets[k] < 2 * size else 0.0
                variance += square * fraction * (1 - fraction)
        else:
            for k in range(len(batch)):
                add_pair(moments, offsets[k], 1.0, fractions[k])  # type: ignore[call-arg]
            square_sum, variance = start + len(batch) - moments[2 * size], variance + batch_variance
        for k in range(len(batch) if batch_outer_count else 0):
            outer_indices[outer_count] = start + k
            outer_count += (offsets[k] == 2 * size) & (batch[k] == batch[k])
    window[0] = 0.0
    for cell in range(size):
        window[cell + 1] = moments[2 * cell + 1]
    for cell in range(size):
        window[cell] += moments[2 * cell] - moments[2 * cell + 1]
    return square_sum, variance, outer_count
