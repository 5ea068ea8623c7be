"""The fitted log density as one piecewise cubic, with its tails."""

import math
from typing import NamedTuple

import numpy as np

from bandwise._models.log_spline.support import Edge, EdgePair
from bandwise._numerics.piecewise import interpolate_cubics
from bandwise._types import Floats

# Heuristic lengths of the exponential tails, as decreases of the log density.
_OPEN_TAIL_START = 12.0  # below the value at the extreme observation
_OPEN_TAIL_DROPS = np.arange(4.0, 33.0, 4.0)  # the mass beyond the last is negligible
_EDGE_TAIL_DROPS = np.array([2.5, 5.0])  # an estimated edge is further with probability e^-5
_REFLECTION_SIGNS = np.array([[-1.0], [1.0], [1.0]])
_QUADRATURE_NODES, _QUADRATURE_WEIGHTS = np.polynomial.legendre.leggauss(12)
_QUADRATURE_POWERS = ((_QUADRATURE_NODES + 1) / 2) ** np.arange(4)[:, None]


class LogDensityCurve(NamedTuple):
    """The log density, and the variance of its estimate.

    Attributes:
        knots: Increasing points. At a closed end, the outer knot is the end of the support.
        coefficients: For each interval, the cubic in the fraction of the interval. At an open end
            the outer piece is linear, and continues to infinity.
        variances: The variance of the log density at each knot.
        is_closed: Whether the support ends at the first knot, and at the last.
    """

    knots: Floats
    coefficients: Floats
    variances: Floats
    is_closed: tuple[bool, bool]


class BinEstimates(NamedTuple):
    """The estimated log density at increasing positions, and its variance."""

    positions: Floats
    log_densities: Floats
    variances: Floats


def build_line_curve(
    estimates: BinEstimates,
    extremes: tuple[float, float],
    ends: EdgePair,
    size: float,
    min_upper_rate: float = 0.0,
) -> LogDensityCurve:
    """Extend `estimates` to both `ends` of the support, or to infinity, and interpolate them.

    Above the data, the log density of a tail decreases with a slope of at least `min_upper_rate`.
    """
    (lower, upper), points = ends, np.array(estimates)
    reflected_lower = lower and Edge(-lower.position, *lower[1:])
    points, lower_tail = _extend_right(_reflect_points(points), -extremes[0], reflected_lower, size)
    points, upper_tail = _extend_right(
        _reflect_points(points), extremes[1], upper, size, min_upper_rate
    )
    is_distinct = points[0, 1:] > points[0, :-1]
    if not is_distinct.all():  # a tail is narrower than the spacing of floats
        points, lower_tail, upper_tail = points[:, np.append(is_distinct, True)], 0, 0
    knots, values, variances = points
    # A tail is exactly exponential, and does not bend the piece next to it.
    coefficients = np.zeros((len(knots) - 1, 4))
    coefficients[:, 0], coefficients[:, 1] = values[:-1], values[1:] - values[:-1]
    body = slice(lower_tail, len(knots) - upper_tail)
    coefficients[lower_tail : body.stop - 1] = interpolate_cubics(knots[body], values[body])
    is_closed = bool(lower), bool(upper)
    return _normalize_mass(LogDensityCurve(knots.copy(), coefficients, variances.copy(), is_closed))


def build_periodic_curve(estimates: BinEstimates, period: float) -> LogDensityCurve:
    """Interpolate `estimates` around the circle, and cut the curve at 0 and `period`."""
    positions, values, variances = (np.r_[each[-2:], each, each[:2]] for each in estimates)
    positions[:2] -= period
    positions[-2:] += period
    coefficients = interpolate_cubics(positions, values)[1:-1]
    # The first and the last piece are the same one, which contains the seam.
    seam = positions[1] / (positions[1] - positions[2])
    c0, c1, c2, c3 = coefficients[0].tolist()
    at_seam = [
        c0 + seam * (c1 + seam * (c2 + seam * c3)),
        c1 + seam * (2 * c2 + 3 * seam * c3),
        c2 + 3 * seam * c3,
        c3,
    ]
    coefficients[0] = at_seam * (1 - seam) ** np.arange(4)
    coefficients[-1] *= seam ** np.arange(4)
    knots, variances = np.r_[0.0, positions[2:-2], period], variances[1:-1]
    variances[[0, -1]] = variances[0] + seam * (variances[1] - variances[0])
    return _normalize_mass(LogDensityCurve(knots, coefficients, variances, (True, True)))


def _reflect_points(points: Floats) -> Floats:
    """Return the points for -x. The rows of `points` are the fields of `BinEstimates`."""
    return points[:, ::-1] * _REFLECTION_SIGNS


def _append_points(points: Floats, positions: Floats, log_densities: Floats) -> Floats:
    """Return `points` with more on the right, which have the last variance."""
    additions = np.empty((3, len(positions)))
    additions[0], additions[1], additions[2] = positions, log_densities, points[2, -1]
    return np.concatenate([points, additions], axis=1)


def _extend_right(
    points: Floats, maximum: float, end: Edge | None, size: float, min_rate: float = 0.0
) -> tuple[Floats, int]:
    """Return `points` continued to the right end, and the number in an exponential tail."""
    positions, values = points[0], points[1]
    if end is None:
        # Beyond the data, the density can only decrease.
        last = max(int(positions.searchsorted(maximum)) - 1, 0)
        min_drops = min_rate and min_rate * np.maximum(positions[last:] - maximum, 0)
        values[last:] = tail = np.minimum.accumulate(values[last:] + min_drops) - min_drops
        points = points[:, : max(last + 1 + np.count_nonzero(tail > tail[0] - _OPEN_TAIL_START), 2)]
        position, value = points[0, -1], points[1, -1]
        # The tail continues the last slope, but holds at most about one observation.
        slope = (points[1, -2] - value) / (position - points[0, -2])
        rate = max(slope, min_rate, size * math.exp(value), 1 / (position - positions[0]))
        points = _append_points(
            points, position + _OPEN_TAIL_DROPS / rate, value - _OPEN_TAIL_DROPS
        )
        return points, len(_OPEN_TAIL_DROPS)

    stop = maximum if end.uncertainty else end.position
    points = points[:, : max(int(positions.searchsorted(stop)), 2)]
    # Extrapolate by one bin at most: the rest of the distance to a limit may be much longer.
    fraction = min((stop - points[0, -1]) / (points[0, -1] - points[0, -2]), 1.0)
    value = points[1, -1] + fraction * (points[1, -1] - points[1, -2])
    if fraction > 0:
        points = _append_points(points, np.array([stop]), np.array([value]))
    if not end.uncertainty:
        return points, 0
    # The posterior distance from the extreme observation to the edge is exponential.
    mean_distance = end.uncertainty / max(min_rate * end.uncertainty, 1.0)
    tail_positions = points[0, -1] + _EDGE_TAIL_DROPS * mean_distance
    return _append_points(points, tail_positions, value - _EDGE_TAIL_DROPS), len(_EDGE_TAIL_DROPS)


def _normalize_mass(curve: LogDensityCurve) -> LogDensityCurve:
    log_widths = np.log(curve.knots[1:] - curve.knots[:-1])
    log_masses = curve.coefficients @ _QUADRATURE_POWERS + log_widths[:, None]
    curve.coefficients[:, 0] -= np.log((np.exp(log_masses) @ _QUADRATURE_WEIGHTS).sum() / 2)
    return curve
