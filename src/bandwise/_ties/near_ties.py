"""Clusters of values that differ only by floating-point error or by negligible jitter.

The thresholds are empirical: see benchmarks/tie_quality.py and benchmarks/tie_stability.py.
"""

import math

import numpy as np

from bandwise._numerics.jit import (
    bits_of,
    compile_loop,
    compile_vectorized_loop,
    compile_with_caller,
)
from bandwise._types import Floats, Ints

_MIN_GAP_RATIO = 200  # of the mean gap beside a cluster to the mean gap inside it
_OUTER_GAP_COUNT = 3  # the gaps on each side that are averaged
_MAX_RELATIVE_WIDTH = 1e-3  # of the interquartile range of the values outside the cluster
_MIN_OUTSIDE_COUNT = 10  # fewer values do not define that range
_MIN_OUTSIDE_FRACTION = 0.05  # of the cluster's size; fewer values are outliers
_FLOAT32_TOLERANCE = 2.5e-7  # relative: two units in the last place
_FLOAT64_TOLERANCE = 1e-14
_MAX_FLOAT_VARIANTS = 4
# By chance, about 1 / _MIN_GAP_RATIO of continuous values pair up. More merges are significant,
# and so is one large cluster.
_MIN_MERGED_FRACTION, _MIN_TINY_GAP_FRACTION = 0.02, 0.012
_MAX_CHANCE_PAIRS = 3  # in a small sample without exact ties
_SIGNIFICANT_CLUSTER_SIZE = 5
_MIN_CLUSTER_POWER = (
    0.2  # of the large clusters, relative to the noise; less cannot affect selection
)
_MIN_INNER_WIDTH = 0.02  # of a large cluster's width, for its middle half; a pole has less

_MAX_BLOCK_COUNT, _MIN_BLOCK_SIZE = 24, 24  # the density is taken as constant within a block
_TAIL_DIVISOR = 256  # this fraction of the values at each end is in no block
# The entropy deficit of continuous data: about 0.05 from the variation of a smooth density within
# blocks, plus 2.5 standard errors of sqrt(pi^2 / 6 - 1) / sqrt(n).
_MAX_SMOOTH_DEFICIT, _DEFICIT_NOISE = 0.05, 2.0
_LOG_PER_BIT_PATTERN = math.log(2) / 2**32  # converts (bits >> 20) to an approximate logarithm
_EULER_GAMMA = float(np.euler_gamma)


@compile_vectorized_loop
def has_clustered_gaps(values: Floats, are_tied: bool) -> bool:
    """Return whether ascending unique `values` may contain near-ties or jittered levels.

    The evidence is a run of tiny gaps, many tiny gaps, or a large entropy deficit, log(mean gap) -
    mean(log gap). That is Euler's constant for continuous data, and larger for clusters.
    """
    size = len(values)
    if size < _MIN_OUTSIDE_COUNT:
        return are_tied
    typical_gap = (values[size - 1 - size // 4] - values[size // 4]) / (size // 2)
    tight_run_count = 0
    for i in range(size - _SIGNIFICANT_CLUSTER_SIZE):
        run_width = values[i + _SIGNIFICANT_CLUSTER_SIZE] - values[i]
        tight_run_count += run_width * _MIN_GAP_RATIO < _SIGNIFICANT_CLUSTER_SIZE * typical_gap
    first = size // _TAIL_DIVISOR
    gap_count = size - 1 - 2 * first
    block_count = max(min(gap_count // _MIN_BLOCK_SIZE, _MAX_BLOCK_COUNT), 1)
    block_size, deficit, tiny_gap_count = gap_count // block_count, 0, 0
    for block in range(block_count):
        block_values = values[first + block * block_size :]
        mean_gap = (block_values[block_size] - block_values[0]) / block_size
        deficit += block_size * int(bits_of(mean_gap) >> np.uint64(20))
        for i in range(block_size):
            gap = block_values[i + 1] - block_values[i]
            deficit -= int(bits_of(gap) >> np.uint64(20))
            tiny_gap_count += gap * _MIN_GAP_RATIO < mean_gap
    mean_deficit = deficit * _LOG_PER_BIT_PATTERN / (block_count * block_size)
    return (
        tight_run_count > 0
        or (are_tied and tiny_gap_count > _MIN_TINY_GAP_FRACTION * size)
        or mean_deficit > _EULER_GAMMA + _MAX_SMOOTH_DEFICIT + _DEFICIT_NOISE / math.sqrt(size)
    )


def find_cluster_starts(values: Floats, are_tied: bool) -> Ints | None:
    """Return the first index of each cluster of ascending `values`, or None if none merge.

    A cluster is much denser than its surroundings and negligibly narrow beside the other values.
    """
    gaps = values[1:] - values[:-1]
    if len(gaps) < 2 or gaps[gaps.argmin()] * _MIN_GAP_RATIO > gaps[gaps.argmax()]:
        return None
    is_start = _mark_cluster_starts(values, gaps, _MAX_RELATIVE_WIDTH)
    if np.count_nonzero(is_start) < _MIN_OUTSIDE_COUNT:  # a few distant groups, not levels
        is_start = _mark_cluster_starts(values, gaps, 0.0)
    bounds = is_start.nonzero()[0]
    starts, sizes = bounds[:-1], bounds[1:] - bounds[:-1]
    large_sizes = sizes[sizes >= _SIGNIFICANT_CLUSTER_SIZE]
    chance_count = max(_MIN_MERGED_FRACTION * len(starts), 0 if are_tied else _MAX_CHANCE_PAIRS)
    if np.count_nonzero(sizes > 1) - len(large_sizes) > chance_count:
        return starts
    if large_sizes @ large_sizes <= _MIN_CLUSTER_POWER * len(values):
        return None
    is_start[:-1] |= (sizes < _SIGNIFICANT_CLUSTER_SIZE).repeat(sizes)
    return is_start[:-1].nonzero()[0]


@compile_loop
def _mark_cluster_starts(values: Floats, gaps: Floats, max_relative_width: float) -> np.ndarray:
    """Test each single-linkage cluster: the values between the nearest larger gaps of a gap.

    The result has one more element than `values`, which marks the end of the last cluster.
    """
    size = len(values)
    is_start, stack, depth = np.empty(size + 1, np.bool_), np.empty(size, np.int64), 0
    is_start[size] = True
    for last in range(size):
        is_start[last] = True
        while depth and (last == size - 1 or gaps[stack[depth - 1]] <= gaps[last]):
            depth -= 1
            first = stack[depth - 1] + 1 if depth else 0
            if _is_tight_cluster(values, first, last, max_relative_width):
                for index in range(first + 1, last + 1):
                    is_start[index] = False
        stack[depth] = last
        depth += 1
    return is_start


@compile_with_caller
def _is_tight_cluster(values: Floats, first: int, last: int, max_relative_width: float) -> bool:
    size, width = last - first + 1, values[last] - values[first]
    outside_count = len(values) - size
    left_count = min(first, _OUTER_GAP_COUNT)
    right_count = min(len(values) - 1 - last, _OUTER_GAP_COUNT)
    left, right = values[first - left_count], values[last + right_count]
    min_outer_gap = _MIN_GAP_RATIO * width / (size - 1)
    if (
        values[first] - left < left_count * min_outer_gap
        or right - values[last] < right_count * min_outer_gap
        or not outside_count
    ):
        return False
    # An error around 0 is relative to the operands, which the neighboring values stand for.
    tolerance = max(_FLOAT32_TOLERANCE * abs(values[first]), _FLOAT64_TOLERANCE * (right - left))
    if size <= _MAX_FLOAT_VARIANTS and width < tolerance:
        return True
    inner_width = values[last - size // 4] - values[first + size // 4]
    if size >= _SIGNIFICANT_CLUSTER_SIZE and inner_width < _MIN_INNER_WIDTH * width:
        return False
    lower, upper = outside_count // 4, outside_count - 1 - outside_count // 4
    spread = values[upper + size * (upper >= first)] - values[lower + size * (lower >= first)]
    min_outside_count = max(_MIN_OUTSIDE_COUNT, _MIN_OUTSIDE_FRACTION * size)
    return outside_count >= min_outside_count and width < max_relative_width * spread
