"""Binning of two or three variables on a periodic lattice.

Points are distributed by cubic B-splines, whose aliasing is negligible even for rounded data.
Counts are additive, so chunks and threads are binned independently. A point outside the lattice
wraps around it, which samples the same spectrum at a lower frequency resolution.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import uint64

from bandwise._numerics.b_splines import compute_cubic_weights
from bandwise._numerics.jit import compile_vectorized_loop, compile_with_caller
from bandwise._support import Axis, Support
from bandwise._types import Floats, Ints

SPLINE_ORDER = 4
_PADDING_CELLS = SPLINE_ORDER - 1  # at the end of each axis, so that no stencil wraps
_MIN_AXIS_CELLS = 2 * SPLINE_ORDER
_MAX_CELL_INDEX = 1e15  # exactly representable both as a float and as an integer
_AXIS_SHRINK_FACTOR = 0.9  # the step of the search for the longest axes that fit `max_cells`


class RemovedGaps(NamedTuple):
    """Empty intervals that are removed from one axis. Lengths are in cells."""

    axis_index: int
    midpoints: Floats
    shifts: Floats  # subtracted from a position, indexed by the number of midpoints below it


class PeriodicLattice(NamedTuple):
    """Maps a point z to the cell position `cell_transform` @ z - `origin`, modulo `shape`."""

    cell_transform: Floats
    origin: Floats
    shape: Ints
    reflected_axes: tuple[int, ...]  # the axes with a reflecting bound at cell 0
    removed_gaps: tuple[RemovedGaps, ...] = ()

    def allocate_counts(self) -> Floats:
        """Return zero counts for `bin_points`. Entry k of an axis holds node k - 1."""
        return np.zeros(self.shape + _PADDING_CELLS)

    def bin_points(
        self, coordinates: Floats, masses: Floats, counts: Floats | None = None
    ) -> Floats:
        """Add points with `coordinates` of shape (p, n) to `counts`, and return `counts`."""
        positions = self.cell_transform @ coordinates
        positions -= self.origin[:, None]
        for axis_index, midpoints, shifts in self.removed_gaps:
            positions[axis_index] -= shifts[np.searchsorted(midpoints, positions[axis_index])]
        counts = self.allocate_counts() if counts is None else counts
        # A read-only array would compile a second specialization.
        masses = np.require(masses, requirements="W")
        _scatter_masses(positions, masses, self.shape, counts.reshape(-1))
        return counts

    def wrap_counts(self, counts: Floats) -> Floats:
        """Fold the padding into an array of `shape`, and symmetrize it on `reflected_axes`."""
        for axis_index, size in enumerate(self.shape):
            counts = np.moveaxis(counts, axis_index, 0)
            wrapped = counts[1 : size + 1].copy()
            wrapped[-1] += counts[0]
            wrapped[:2] += counts[size + 1 :]
            if axis_index in self.reflected_axes:
                wrapped = (wrapped + np.roll(wrapped[::-1], 1, axis=0)) / 2
            counts = np.moveaxis(wrapped, 0, axis_index)
        return counts

    def compute_min_kernel_width(self, H: Floats) -> float:
        """Return the least standard deviation of a kernel of covariance `H`, in cells."""
        variances = np.linalg.eigvalsh(self.cell_transform @ H @ self.cell_transform.T)
        return math.sqrt(max(variances[0], 1e-12))


def build_covering_lattice(
    whitener: Floats,
    axes: Support,
    low: Floats,
    high: Floats,
    cell_width: float,
    padding: float,
    max_cells: float,
) -> PeriodicLattice:
    """Build a lattice over the box from `low` to `high`, with `padding` between its copies.

    All lengths are in the coordinates `whitener` @ z. If the box needs more than `max_cells`
    cells, the longest axes are shortened, and points wrap around them.
    """
    from scipy.fft import next_fast_len

    axis_scales = np.diag(whitener)
    extents = [
        _compute_axis_extent(*arguments, padding)
        for arguments in zip(axes, axis_scales, low, high, strict=True)
    ]
    origin, required_lengths, periods = np.array(extents).T
    max_length = required_lengths.max()
    while np.prod(np.minimum(required_lengths, max_length) / cell_width) > max_cells:
        max_length = min(max_length * _AXIS_SHRINK_FACTOR, max_cells * cell_width)
    lengths = np.minimum(required_lengths, max_length)
    is_closed = np.isfinite(periods)
    lengths[is_closed] = periods[is_closed] / np.ceil(periods[is_closed] / lengths[is_closed])
    sizes = (max(math.ceil(size), _MIN_AXIS_CELLS) for size in lengths / cell_width)
    shape = np.array([next_fast_len(size, real=True) for size in sizes], np.int64)
    cells_per_unit = np.where(is_closed, shape / lengths, 1 / cell_width)
    reflected_axes = tuple(
        index
        for index, axis in enumerate(axes)
        if origin[index] in axis_scales[index] * np.array(axis.reflection_bounds)
    )
    return PeriodicLattice(
        whitener * cells_per_unit[:, None], origin * cells_per_unit, shape, reflected_axes
    )


def _compute_axis_extent(
    axis: Axis, scale: float, low: float, high: float, padding: float
) -> tuple[float, float, float]:
    """Return an axis's origin, its length, and the period that the length must divide (or inf)."""
    scaled_bounds = (bound * scale for bound in axis.reflection_bounds)
    bounds = [bound for bound in scaled_bounds if low - padding < bound < high + padding]
    period = axis.image_period * scale
    if len(bounds) == 2 or (axis.period and high - low + padding > period):
        return bounds[0] if bounds else low, period, period
    if bounds:
        return bounds[0], 2 * max(high - bounds[0], bounds[0] - low) + padding, math.inf
    return low, high - low + padding, math.inf


@compile_vectorized_loop
def _scatter_masses(positions: Floats, masses: Floats, shape: Ints, counts: Floats) -> None:
    """Add each mass to its 4^p nodes in the flattened `counts`."""
    p = len(positions)
    # Unsigned indices need no check for negative values.
    row_stride = uint64(shape[p - 1] + _PADDING_CELLS)
    plane_stride = row_stride * uint64(shape[p - 2] + _PADDING_CELLS)
    for i in range(len(masses)):
        row, row_weights = _locate_stencil(positions[p - 2, i], shape[p - 2])
        column, (w0, w1, w2, w3) = _locate_stencil(positions[p - 1, i], shape[p - 1])
        plane, plane_weights = uint64(0), (1.0, 0.0, 0.0, 0.0)
        if p == 3:
            plane, plane_weights = _locate_stencil(positions[0, i], shape[0])
        for plane_weight in plane_weights:
            index = plane * plane_stride + row * row_stride + column
            for row_weight in row_weights:
                mass = masses[i] * plane_weight * row_weight
                counts[index] += mass * w0
                counts[index + uint64(1)] += mass * w1
                counts[index + uint64(2)] += mass * w2
                counts[index + uint64(3)] += mass * w3
                index += row_stride
            if p == 2:
                break
            plane += uint64(1)


@compile_with_caller
def _locate_stencil(
    position: float, size: int
) -> tuple[np.uint64, tuple[float, float, float, float]]:
    """Return the index of the first node for `position` on an axis of `size`, and the weights."""
    position = min(max(position, -_MAX_CELL_INDEX), _MAX_CELL_INDEX)
    cell = math.floor(position)
    weights = compute_cubic_weights(position - cell)
    if cell < 0 or cell >= size:
        cell %= size
    return uint64(cell), weights
