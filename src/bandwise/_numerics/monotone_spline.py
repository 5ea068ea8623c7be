"""A monotone piecewise cubic, such as a distribution function, and its inverse."""

from typing import NamedTuple

import numpy as np
from numba import uint64

from bandwise._numerics.jit import compile_loop
from bandwise._parallel import map_parallel, split_range
from bandwise._types import Floats, Ints, make_readonly_view

_BATCH_SIZE = 256  # the work arrays of a batch fit in the L1 cache
_MIN_TASK_POINTS = 1 << 16  # heuristic: fewer do not amortize a thread handoff
_BUCKETS_PER_BREAKPOINT, _MAX_BUCKETS = 8, 1 << 20  # heuristics
# The buckets span about this multiple of the range of the central half of the breakpoints, at most.
# Long tails would otherwise leave most breakpoints in a few buckets. Heuristic.
_MAX_EXTENT_RATIO = 8.0
_NEWTON_STEPS = 3  # convergence is quadratic, and most pieces are nearly linear
_NEWTON_TOLERANCE = 1e-12  # a larger residual is solved by bisection
_BISECTION_STEPS = 48  # resolves 4e-15 of a piece


class GuideTable(NamedTuple):
    """Increasing breakpoints, with equal-width buckets for lookup in expected constant time."""

    breakpoints: Floats
    bucket_starts: Ints  # the first candidate interval of each bucket
    margin: int = 0  # this many breakpoints at each end share the outer bucket

    @classmethod
    def from_breakpoints(cls, breakpoints: Floats) -> "GuideTable":
        """Index two or more `breakpoints`."""
        bucket_count = min(_BUCKETS_PER_BREAKPOINT * len(breakpoints), _MAX_BUCKETS)
        quarter = len(breakpoints) // 4
        extents = breakpoints[: -quarter - 2 : -1] - breakpoints[: quarter + 1]
        is_too_long = extents[: quarter // 2] / _MAX_EXTENT_RATIO > extents[-1]
        margin = int(np.count_nonzero(is_too_long)) if extents[-1] > 0 else 0
        extent = extents[margin]
        offsets = (breakpoints - breakpoints[margin]).clip(0, extent)
        buckets = (offsets / extent * bucket_count).astype(np.int64)
        counts_below = np.bincount(buckets + 1, minlength=bucket_count + 2).cumsum()
        return cls(breakpoints, np.clip(counts_below - 1, 0, len(breakpoints) - 2), margin)

    def find_intervals(self, values: Floats) -> Ints:
        """Return the index of the interval containing each value, clipped to the valid range."""
        indices = np.empty(len(values), np.int64)
        _find_intervals(make_readonly_view(values), *self, indices)
        return indices

    def count_by_interval(self, values: Floats) -> Floats:
        """Return the number of `values` in each interval, as `find_intervals` assigns them."""
        counts = np.zeros(len(self.breakpoints) - 1)
        _count_intervals(make_readonly_view(values), *self, np.empty(_BATCH_SIZE, np.int64), counts)
        return counts


class MonotoneCubicSpline(NamedTuple):
    """A cubic Hermite spline through the breakpoints of `x` and `y`."""

    x: GuideTable
    y: GuideTable
    # (pieces, 2): end slopes divided by the secant slope. Values in [0, 3] ensure monotonicity.
    slopes: Floats

    def __call__(self, values: Floats, *, inverse: bool = False) -> Floats:
        """Return y at each x, or x at each y. It is constant beyond the ends; NaN gives NaN."""
        results, values = np.empty(len(values)), make_readonly_view(values)
        source, target = (self.y, self.x) if inverse else (self.x, self.y)

        def evaluate_range(index_range: tuple[int, int]) -> None:
            indices = slice(*index_range)
            _evaluate_spline(
                values[indices],
                *source,
                target.breakpoints,
                self.slopes,
                inverse,
                results[indices],
            )

        list(map_parallel(evaluate_range, split_range(len(values), _MIN_TASK_POINTS)))
        return results


@compile_loop
def _find_intervals(
    values: Floats, breakpoints: Floats, bucket_starts: Ints, margin: int, indices: Ints
) -> None:
    bucket_count, origin = len(bucket_starts) - 2.0, breakpoints[margin]
    extent, one = breakpoints[-1 - margin] - origin, uint64(1)
    for i in range(len(values)):  # a separate loop, so that it vectorizes
        u = (values[i] - origin) / extent * bucket_count
        u = u if u > 0 else 0.0
        indices[i] = np.int32(u if u < bucket_count else bucket_count)
    for i in range(len(values)):
        value, bucket = values[i], uint64(indices[i])
        low, high = uint64(bucket_starts[bucket]), uint64(bucket_starts[bucket + one])
        while high - low > one:
            middle = (low + high + one) >> one
            low, high = (middle, high) if breakpoints[middle] <= value else (low, middle - one)
        # A bit mask, because a branch here is mispredicted half the time on unsorted values.
        indices[i] = low + ((high - low) & (uint64(0) - uint64(breakpoints[high] <= value)))


@compile_loop
def _count_intervals(
    values: Floats,
    breakpoints: Floats,
    bucket_starts: Ints,
    margin: int,
    indices: Ints,
    counts: Floats,
) -> None:
    for start in range(0, len(values), len(indices)):
        batch = values[start : start + len(indices)]
        _find_intervals(batch, breakpoints, bucket_starts, margin, indices)
        for i in range(len(batch)):
            counts[uint64(indices[i])] += 1.0


@compile_loop
def _evaluate_spline(
    values: Floats,
    breakpoints: Floats,
    bucket_starts: Ints,
    margin: int,
    targets: Floats,
    slopes: Floats,
    inverse: bool,
    results: Floats,
) -> None:
    # Batching separates the arithmetic from the searches, so that it vectorizes.
    pieces, work = np.empty(_BATCH_SIZE, np.int64), np.empty((5, _BATCH_SIZE))
    inputs, left_slopes, right_slopes, outputs, widths = work[0], work[1], work[2], work[3], work[4]
    for start in range(0, len(values), _BATCH_SIZE):
        batch = values[start : start + _BATCH_SIZE]
        _find_intervals(batch, breakpoints, bucket_starts, margin, pieces)
        for k in range(len(batch)):
            piece = uint64(pieces[k])
            inputs[k] = batch[k] - breakpoints[piece]
            widths[k] = breakpoints[piece + uint64(1)] - breakpoints[piece]
            left_slopes[k], right_slopes[k] = slopes[piece, 0], slopes[piece, 1]
        for k in range(len(batch)):
            u = inputs[k] / widths[k] if inputs[k] > 0 else 0.0
            inputs[k] = u if u < 1 else 1.0
        if inverse:
            _invert_cubics(inputs, left_slopes, right_slopes, outputs, widths, len(batch))
        else:
            for k in range(len(batch)):
                outputs[k] = _evaluate_cubic(inputs[k], left_slopes[k], right_slopes[k])
        for k in range(len(batch)):
            low, high = targets[uint64(pieces[k])], targets[uint64(pieces[k] + 1)]
            result = min(low + (high - low) * outputs[k], high) if inputs[k] < 1 else high
            results[uint64(start + k)] = result if batch[k] == batch[k] else np.nan


@compile_loop
def _evaluate_cubic(u: float, a: float, b: float) -> float:
    """Return the cubic through (0, 0) and (1, 1) whose slopes there are `a` and `b`."""
    return u * (a + u * (3 - 2 * a - b + u * (a + b - 2)))


@compile_loop
def _invert_cubics(
    targets: Floats,
    left_slopes: Floats,
    right_slopes: Floats,
    roots: Floats,
    residuals: Floats,
    size: int,
) -> None:
    """Fill `roots` by Newton's method, or by bisection where that does not converge."""
    for k in range(size):
        u, a, b = targets[k], left_slopes[k], right_slopes[k]
        for _ in range(_NEWTON_STEPS):
            slope = a + u * (6 - 4 * a - 2 * b + 3 * u * (a + b - 2))
            u -= (_evaluate_cubic(u, a, b) - targets[k]) / slope
        roots[k], residuals[k] = u, _evaluate_cubic(u, a, b) - targets[k]
    for k in range(size):
        if not (abs(residuals[k]) < _NEWTON_TOLERANCE and 0 <= roots[k] <= 1):
            u, step, a, b = 0.0, 0.5, left_slopes[k], right_slopes[k]
            for _ in range(_BISECTION_STEPS):
                u += step if _evaluate_cubic(u + step, a, b) < targets[k] else 0.0
                step /= 2
            roots[k] = u
