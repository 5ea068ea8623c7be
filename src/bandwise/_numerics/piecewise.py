"""Piecewise cubic polynomials on unevenly spaced knots."""

from typing import NamedTuple

import numpy as np
from numba import uint64

from bandwise._numerics.jit import compile_loop
from bandwise._numerics.monotone_spline import GuideTable
from bandwise._parallel import map_parallel
from bandwise._types import Floats, Ints, make_readonly_view

_BLOCK_SIZE = 1 << 15  # the work arrays of a block stay in the L2 cache
_MAX_FRACTION = 1e300  # an infinite fraction would give NaN in a linear piece


class PiecewiseCubic(NamedTuple):
    """Sum of coefficients[i, k] u^k at fraction u of interval i. The outer pieces are unbounded."""

    table: GuideTable
    coefficients: Floats

    @classmethod
    def from_knots(cls, knots: Floats, coefficients: Floats) -> "PiecewiseCubic":
        """Index at least two increasing `knots`."""
        return cls(GuideTable.from_breakpoints(knots.copy()), make_readonly_view(coefficients))

    def compute_values(self, points: Floats) -> Floats:
        """Return the value at each of `points`, which must not be NaN."""
        points, values = make_readonly_view(np.ascontiguousarray(points)), np.empty(len(points))

        def evaluate_block(start: int) -> None:
            block = slice(start, start + _BLOCK_SIZE)
            intervals, knots = self.table.find_intervals(points[block]), self.table.breakpoints
            _evaluate_cubics(knots, self.coefficients, intervals, points[block], values[block])

        list(map_parallel(evaluate_block, range(0, len(points), _BLOCK_SIZE)))
        return values


@compile_loop
def _evaluate_cubics(
    knots: Floats, coefficients: Floats, intervals: Ints, points: Floats, values: Floats
) -> None:
    for row in range(len(points)):
        i = uint64(intervals[row])
        u = (points[row] - knots[i]) / (knots[i + uint64(1)] - knots[i])
        u = u if u < _MAX_FRACTION else _MAX_FRACTION
        u = u if u > -_MAX_FRACTION else -_MAX_FRACTION
        higher_terms = coefficients[i, 2] + u * coefficients[i, 3]
        values[row] = coefficients[i, 0] + u * (coefficients[i, 1] + u * higher_terms)


def interpolate_cubics(knots: Floats, values: Floats) -> Floats:
    """Return the coefficients of a C1 interpolant that is monotone wherever `values` are.

    A knot's slope is that of the parabola through its neighbors, limited to three times the
    smaller adjacent secant (Fritsch and Carlson's sufficient condition).
    """
    widths, rises = knots[1:] - knots[:-1], values[1:] - values[:-1]
    # Slopes at interior knots, per width of the interval on their right.
    ratios = widths[1:] / widths[:-1]
    left, right = rises[:-1] * ratios, rises[1:]
    limits = 3 * np.minimum(np.abs(left), np.abs(right))
    slopes = np.minimum(np.maximum((left * ratios + right) / (1 + ratios), -limits), limits)
    start = np.concatenate([rises[:1], slopes])
    end = np.concatenate([slopes / ratios, rises[-1:]])
    cubic = start + end - 2 * rises
    return np.array([values[:-1], start, rises - start - cubic, cubic]).T.copy()
