"""Product-kernel sums on a product of 2 or 3 increasing axes, by adding each row's kernel."""

import math

import numpy as np
from numba import uint64

from bandwise._kernels import Kernel
from bandwise._numerics.jit import compile_loop, compile_with_caller, exp
from bandwise._numerics.kd_tree import (
    MAX_UNROLLED_POWER,
    ProductKernelParameters,
    compute_unrolled_power,
)
from bandwise._parallel import map_parallel, split_range
from bandwise._types import Floats, Ints, make_readonly_view

_GAUSSIAN_RADIUS = 5.0  # the normal density is 4e-6 of its peak at this many bandwidths
# Each task allocates a grid, so it needs enough rows to amortize that. Both are heuristics.
_MIN_TASK_ROWS = 1 << 12
_MAX_NODES_PER_TASK_ROW = 64
_MAX_STEP_VARIATION = 1e-9  # relative; it admits the rounding error of evenly spaced nodes


def get_scatter_radius(kernel: Kernel) -> float:
    """Return the distance, in bandwidths, over which a row contributes to the grid."""
    return kernel.cutoff_radius if kernel.is_compact else _GAUSSIAN_RADIUS


def scatter_kernels_to_grid(
    values: Floats,
    weights: Floats,
    grid_axes: list[Floats],
    kernel: ProductKernelParameters,
    radius: float,
) -> Floats:
    """Return the sum of weight * K / K(0) at each node. Empty `weights` mean 1 for each row."""
    sizes = np.array([1] * (3 - len(grid_axes)) + [len(axis) for axis in grid_axes])
    padded_axes = np.zeros((len(grid_axes), sizes.max()))
    for padded_axis, axis in zip(padded_axes, grid_axes, strict=True):
        padded_axis[: len(axis)] = axis
    inverse_steps = np.array([_compute_inverse_step(axis) for axis in grid_axes])

    def scatter_range(row_range: tuple[int, int]) -> Floats:
        rows = slice(*row_range)
        return _scatter_rows(
            make_readonly_view(values[rows]),
            make_readonly_view(weights[rows]),
            padded_axes,
            sizes,
            inverse_steps,
            kernel.inverse_bandwidths,
            kernel.image_transforms,
            kernel.image_offsets,
            kernel.power,
            radius,
        )

    min_task_rows = max(math.prod(sizes) // _MAX_NODES_PER_TASK_ROW, _MIN_TASK_ROWS)
    first, *others = map_parallel(scatter_range, split_range(len(values), min_task_rows))
    return sum(others, first).reshape(sizes[-len(grid_axes) :])


def _compute_inverse_step(positions: Floats) -> float:
    """Return 1 / step for evenly spaced `positions`, and else 0."""
    step = float(positions[-1] - positions[0]) / (len(positions) - 1)
    return 1 / step if np.ptp(np.diff(positions)) < _MAX_STEP_VARIATION * step else 0.0


@compile_with_caller
def _count_nodes_below(
    grid_axes: Floats, j: int, size: np.uint64, inverse_step: float, position: float
) -> np.uint64:
    """Search the first `size` nodes of axis `j`, whose `inverse_step` is 0 if it is uneven."""
    if inverse_step:
        return uint64(
            int(np.ceil(min(max((position - grid_axes[j, 0]) * inverse_step, 0.0), size)))
        )
    index = uint64(0)
    while size > uint64(1):  # branchless binary search
        half = size >> uint64(1)
        index += half if grid_axes[j, index + half] < position else uint64(0)
        size -= half
    return index + uint64(grid_axes[j, index] < position)


@compile_loop
def _scatter_rows(
    values: Floats,
    weights: Floats,
    grid_axes: Floats,
    sizes: Ints,
    inverse_steps: Floats,
    inverse_bandwidths: Floats,
    image_transforms: Floats,
    image_offsets: Ints,
    power: int,
    radius: float,
) -> Floats:
    p, inverse_radius = len(grid_axes), 1 / radius
    grid, factors = np.zeros(sizes[0] * sizes[1] * sizes[2]), np.zeros((3, grid_axes.shape[1]))
    node_ranges = np.zeros((3, 2), np.uint64)
    factors[0, 0], node_ranges[0, 1] = 3 - p, 3 - p  # for p = 2, axis 0 has one node of factor 1
    for i in range(len(values)):
        for j in range(p):
            axis, scale = 3 - p + j, inverse_bandwidths[j]
            for k in range(node_ranges[axis, 0], node_ranges[axis, 1]):
                factors[axis, k] = 0.0
            start, stop = uint64(sizes[axis]), uint64(0)
            half_width, size = radius / scale, uint64(sizes[axis])
            for image in range(image_offsets[j], image_offsets[j + 1]):
                # The transforms are closed under inversion, so they apply to rows as to points.
                center = image_transforms[image, 0] * values[i, j] + image_transforms[image, 1]
                low = _count_nodes_below(grid_axes, j, size, inverse_steps[j], center - half_width)
                high = _count_nodes_below(grid_axes, j, size, inverse_steps[j], center + half_width)
                high += uint64(high < size and grid_axes[j, high] == center)  # if floats are coarse
                if low >= high:
                    continue
                start, stop = min(start, low), max(stop, high)
                if power > MAX_UNROLLED_POWER:
                    for k in range(low, high):
                        z = (grid_axes[j, k] - center) * scale * inverse_radius
                        factors[axis, k] += max(1 - z * z, 0.0) ** power
                    continue
                for k in range(low, high):
                    z = (grid_axes[j, k] - center) * scale
                    if power:
                        base = max(1 - z * z * inverse_radius * inverse_radius, 0.0)
                        factor = compute_unrolled_power(base, power)
                    else:
                        factor = exp(-0.5 * z * z)
                    factors[axis, k] += factor
            node_ranges[axis, 0], node_ranges[axis, 1] = start, stop
        row_weight = weights[i] if len(weights) else 1.0
        low, high = node_ranges[2, 0], node_ranges[2, 1]
        for a in range(node_ranges[0, 0], node_ranges[0, 1]):
            for b in range(node_ranges[1, 0], node_ranges[1, 1]):
                weight = row_weight * factors[0, a] * factors[1, b]
                offset = (a * uint64(sizes[1]) + b) * uint64(sizes[2])
                for c in range(low, high):
                    grid[offset + c] += weight * factors[2, c]
    return grid
