"""The bounds of a column that were not declared: natural limits, and hard edges."""

import math

from bandwise._data import Unit
from bandwise._models.log_spline.estimator import fit_log_density
from bandwise._models.log_spline.sample import ContinuousSample
from bandwise._models.normal_mixture.design import ColumnProfile
from bandwise._support import UNBOUNDED_AXIS, Axis
from bandwise._ties import Atoms
from bandwise._types import Floats

# An end may be a hard edge if the 2 sqrt(n) values next to it are spread over at most 1.6 times the
# range of the following ones, and a third as many over at most 2.2 times. The ratio is about 1 at
# an edge, 2.4 where the density rises linearly, and over 3 in a normal tail. Heuristic.
_EDGE_TESTS = ((2.0, 1.6), (2 / 3, 2.2))
_MIN_EDGE_ROWS = 50


def add_natural_limits(
    axis: Axis, unit: Unit, is_log: bool, extremes: tuple[float, float], atoms: Atoms
) -> Axis:
    """Bound `axis` at an outermost atom, and at 0 if the values have one sign and a true zero."""
    if axis.period:
        return axis
    (low, high), (minimum, maximum) = axis.reflection_bounds, extremes
    if not (is_log or unit.kind == "date" or unit.origin):
        low = 0.0 if low == -math.inf and minimum >= 0 else low
        high = 0.0 if high == math.inf and maximum <= 0 else high
    low = minimum if minimum in atoms.locations else low
    return Axis(low, maximum if maximum in atoms.locations else high)


def add_hard_edges(axis: Axis, profile: ColumnProfile) -> Axis:
    """Bound `axis` just beyond each extreme value at which the density does not taper."""
    values, row_count = profile.values, profile.row_count
    if axis.period or len(values) < _MIN_EDGE_ROWS:
        return axis
    low = _propose_lower_edge(values, profile.low, axis.low, row_count)
    high = -_propose_lower_edge(-values[::-1], -profile.high, -axis.high, row_count)
    if Axis(low, high) == axis:
        return axis
    # The one-variable fit decides. Between 2 and 3 it meets no natural limit, whatever the units.
    sample = ContinuousSample.from_values(2 + (values - values[0]) / (values[-1] - values[0]))
    curve = fit_log_density(sample, UNBOUNDED_AXIS)
    has_low, has_high = (False, False) if curve is None else curve.is_closed
    return Axis(low if has_low else axis.low, high if has_high else axis.high)


def _propose_lower_edge(values: Floats, minimum: float, bound: float, row_count: float) -> float:
    for root_multiple, max_ratio in _EDGE_TESTS:
        rank = round(root_multiple * math.sqrt(len(values)))
        outer_range = float(values[rank]) - minimum
        if not 0 < outer_range <= max_ratio * (values[2 * rank] - values[rank]):
            return bound
    if minimum - bound <= outer_range:
        return bound
    return minimum - outer_range / rank * len(values) / row_count
