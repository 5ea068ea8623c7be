"""Choosing the lattice on which to bin two or three variables.

The constants trade time for accuracy. They are empirical; see benchmarks/speed/several_variables.py
and the comparisons with exact pair sums in tests/test_multivariate_selection.py.
"""

import numpy as np

from bandwise._kernels import GAUSSIAN
from bandwise._selection.multivariate.matrices import compute_whitener
from bandwise._selection.multivariate.problem import MultivariateProblem
from bandwise._summary.multivariate_binning import (
    PeriodicLattice,
    RemovedGaps,
    build_covering_lattice,
)
from bandwise._types import Floats

# Keyed by the number of columns. Lengths are in bandwidths.
_CELL_WIDTHS = {2: 0.4, 3: 0.5}
_MAX_CELLS = {2: 1 << 21, 3: 1 << 22}
_MIN_HEAVY_TAIL_CELLS = {2: 1 << 18, 3: 1 << 20}
_MAX_HEAVY_TAIL_CELLS = {2: 1 << 20, 3: 1 << 22}
_NON_GAUSSIAN_WIDTH_FACTOR = 0.7  # other kernels have transforms that decay more slowly
_PADDING = 10.0  # between the data and their periodic copy
_MIN_REMOVED_GAP = 4 * _PADDING
_TAIL_FRACTION = 5e-4  # at each end of an axis; these rows may wrap around the lattice
_CORE_TAIL_FRACTION = 0.02  # at each end of an axis; the remainder is the core
_HEAVY_TAIL_RATIO = 4  # tails are heavy if the range exceeds this multiple of the core's
_CORE_MARGIN = 1.1
_COVERAGE_STRIDE = 16  # every 16th sorted value is used to estimate the wrapped fraction


def design_lattice(problem: MultivariateProblem, H: Floats) -> tuple[PeriodicLattice, float]:
    """Return a lattice for kernels near `H`, and the fraction of the rows that wrap around it."""
    points, p, whitener = problem.points, len(H), compute_whitener(H)
    cell_width = _CELL_WIDTHS[p] * (
        1.0 if problem.kernel is GAUSSIAN else _NON_GAUSSIAN_WIDTH_FACTOR
    )
    sorted_columns = np.sort(whitener @ points.coordinates, axis=1)
    removed_gaps = []
    for index, (column, axis) in enumerate(zip(sorted_columns, points.axes, strict=True)):
        if not axis.has_images and (gaps := _find_wide_gaps(index, column)) is not None:
            column -= gaps.shifts[np.searchsorted(gaps.midpoints, column)]
            removed_gaps.append(gaps)
    low, high = _get_trimmed_range(sorted_columns, _TAIL_FRACTION)
    core_low, core_high = _get_trimmed_range(sorted_columns, _CORE_TAIL_FRACTION)
    core_length, max_cells = np.max(core_high - core_low) + _PADDING, _MAX_CELLS[p]
    if np.max(high - low) > _HEAVY_TAIL_RATIO * core_length:
        # Heavy tails may wrap around a lattice that only holds the core, because a sparse
        # background does not move the criterion's minimum. Reflection doubles an axis.
        image_factor = 2 if any(axis.has_images for axis in points.axes) else 1
        core_cells = min(core_length / cell_width * (image_factor * _CORE_MARGIN), 1e6) ** p
        max_cells = np.clip(core_cells, _MIN_HEAVY_TAIL_CELLS[p], _MAX_HEAVY_TAIL_CELLS[p])
    lattice = build_covering_lattice(
        whitener, points.axes, low, high, cell_width, _PADDING, max_cells
    )
    gaps_in_cells = tuple(
        RemovedGaps(index, midpoints / cell_width - lattice.origin[index], shifts / cell_width)
        for index, midpoints, shifts in removed_gaps
    )
    coverage = min(
        _compute_max_coverage(column[::_COVERAGE_STRIDE], size * cell_width)
        for column, size in zip(sorted_columns, lattice.shape, strict=True)
    )
    return lattice._replace(removed_gaps=gaps_in_cells), 1 - coverage


def _find_wide_gaps(axis_index: int, sorted_values: Floats) -> RemovedGaps | None:
    """Find gaps that no kernel spans. Removing them stops distant clusters from overlapping."""
    indices = np.flatnonzero(np.diff(sorted_values) > _MIN_REMOVED_GAP)
    if not len(indices):
        return None
    below, above = sorted_values[indices], sorted_values[indices + 1]
    midpoints, shifts = (below + above) / 2, np.r_[0.0, np.cumsum(above - below - 2 * _PADDING)]
    median = sorted_values[len(sorted_values) // 2]
    return RemovedGaps(axis_index, midpoints, shifts - shifts[np.searchsorted(midpoints, median)])


def _get_trimmed_range(sorted_columns: Floats, tail_fraction: float) -> tuple[Floats, Floats]:
    index = int(tail_fraction * sorted_columns.shape[1])
    return sorted_columns[:, index], sorted_columns[:, -1 - index]


def _compute_max_coverage(sorted_values: Floats, length: float) -> float:
    """Return the largest fraction of the values in any interval of `length`."""
    stops = np.searchsorted(sorted_values, sorted_values + length)
    return float(np.max(stops - np.arange(len(stops))) / len(stops))
