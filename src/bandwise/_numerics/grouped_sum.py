"""Gaussian kernel estimates of many small groups of rows, at shared points."""

import math

import numpy as np
from numba import uint64

from bandwise._numerics.jit import compile_vectorized_loop, exp
from bandwise._parallel import map_parallel, split_range
from bandwise._types import Floats, Ints, make_readonly_view

_RADIUS = 5.7  # the normal density is below 1e-7 of its peak beyond this many bandwidths
_MIN_GROUPS_PER_TASK = 64  # heuristic: fewer do not repay the thread overhead
_INVERSE_SQRT_2PI = 1 / math.sqrt(2 * math.pi)


def compute_group_densities(
    values: Floats, masses: Floats, group_offsets: Ints, bandwidths: Floats, points: Floats
) -> Floats:
    """Return each group's estimate at the increasing `points`, in shape (groups, len(points)).

    Group i has the rows group_offsets[i]:group_offsets[i + 1]. A row whose mass is 0 is ignored.
    A group whose bandwidth is NaN gets NaN.
    """
    densities = np.empty((len(bandwidths), len(points)))
    values, masses, bandwidths = map(make_readonly_view, (values, masses, bandwidths))
    group_offsets = make_readonly_view(group_offsets)
    points = make_readonly_view(np.ascontiguousarray(points, np.float64))

    def fill_range(group_range: tuple[int, int]) -> None:
        _add_kernels(values, masses, group_offsets, bandwidths, points, *group_range, densities)

    list(map_parallel(fill_range, split_range(len(bandwidths), _MIN_GROUPS_PER_TASK)))
    return densities


@compile_vectorized_loop
def _add_kernels(
    values: Floats,
    masses: Floats,
    group_offsets: Ints,
    bandwidths: Floats,
    points: Floats,
    first_group: int,
    stop_group: int,
    densities: Floats,
) -> None:
    point_count = len(points)
    index_scale = (point_count - 1) / (points[point_count - 1] - points[0])
    for group in range(first_group, stop_group):
        h, sums, total_mass = bandwidths[group], densities[group], 0.0
        for k in range(point_count):
            sums[k] = h * 0.0
        if not h > 0:
            continue
        inverse_h = 1 / h
        for row in range(group_offsets[group], group_offsets[group + 1]):
            value, mass = values[row], masses[row]
            if not mass > 0:
                continue
            total_mass += mass
            # Start from the window that even spacing would give, and widen it if needed.
            low, high = value - _RADIUS * h, value + _RADIUS * h
            start = int(min(max((low - points[0]) * index_scale, 0.0), point_count))
            stop = int(min(max((high - points[0]) * index_scale + 1, 0.0), point_count))
            while start > 0 and points[start - 1] > low:
                start -= 1
            while stop < point_count and points[stop] < high:
                stop += 1
            for k in range(start, stop):
                z = (points[uint64(k)] - value) * inverse_h
                sums[uint64(k)] += mass * exp(-0.5 * z * z)
        factor = _INVERSE_SQRT_2PI * inverse_h / total_mass
        for k in range(point_count):
            sums[k] *= factor
