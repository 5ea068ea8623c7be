"""The ends of the support: declared bounds, natural limits and detected edges."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bandwise._models.log_spline.candidates import Candidate, Histogram, fit_candidates
from bandwise._models.log_spline.sample import ContinuousSample
from bandwise._numerics.state_space import LANE_COUNT

# The bins of an open end extend this share of the data's range beyond the data. Heuristic.
OPEN_EXTENSION = 0.5
# An end is judged by the mean spacing of its outermost observations, in groups of these sizes.
_SPACING_COUNTS = np.array([8.0, 64.0, 256.0])
_MAX_SPACING_SHARES = np.array([1 / 4, 1 / 2, 1 / 2])  # of the sample
# A natural limit within this many spacings replaces an estimated edge. A true edge is further with
# a probability of about e^-6.
_MAX_LIMIT_SPACINGS = 6.0
# An end tapers, and has no edge, if the first spacing exceeds the second by this ratio. At a true
# edge, that has a probability below 1%.
_MAX_TAPER_RATIO = 2.2
# Otherwise it is certainly an edge if the second and third agree within this ratio, which is 2 for
# a linear taper, and the sample is large enough to tell. An open spline can imitate such an edge,
# so a comparison of fits would miss it. Heuristic.
_MAX_FLAT_RATIO = 1.45
_MIN_FLAT_SIZE = 400
_NATURAL_LOWER_LIMITS = (1.0, 0.0)
PROPORTION_LIMITS, ANGLE_LIMITS = (1.0, 100.0), (math.tau, 360.0)
_NATURAL_UPPER_LIMITS = tuple(sorted((0.0, *PROPORTION_LIMITS, *ANGLE_LIMITS)))
# Nonnegative data are proportions if their maximum is this share of the limit, and they taper no
# faster than a parabola, whose ratio of spacings is 4. A thinner tail reaches a limit by chance.
_MIN_PROPORTION_SHARE, _MAX_PROPORTION_TAPER_RATIO = 0.85, 4.0
# The log-likelihood that an edge must gain. Empirical, see benchmarks/adaptive_tuning.py.
_NATURAL_EDGE_COST = 1.0
_ESTIMATED_EDGE_COST = 6.5
_DEGREE_COST = 1.5
_EDGE_CANDIDATES = [Candidate("linear", order=3, window=1.0, threshold=1.1)] * LANE_COUNT
_EDGE_UPDATE_COUNT = 14


class Edge(NamedTuple):
    """A position at which the density may drop to 0."""

    position: float
    cost: float  # the log-likelihood that it must gain; -inf if it is certain
    uncertainty: float = 0.0  # the mean distance from the data to the edge, if that is estimated


EdgePair = tuple[Edge | None, Edge | None]  # None for an open end


def find_lower_limit(sample: ContinuousSample, bound: float, has_natural_limits: bool) -> float:
    """Return the declared `bound`, or 0 if the data are nonnegative and near it."""
    minimum, maximum = sample.positions[[0, -1]].tolist()
    if has_natural_limits and bound < 0 <= minimum < OPEN_EXTENSION * (maximum - minimum):
        return 0.0
    return bound


def propose_edges(
    sample: ContinuousSample, limits: tuple[float, float], has_natural_limits: bool
) -> EdgePair:
    """Return a possible edge at each end, or None where the data reach one of `limits`."""
    levels = np.minimum(_SPACING_COUNTS / sample.quantile_size, _MAX_SPACING_SHARES)
    extremes = sample.positions[:: len(sample.positions) - 1]
    distances = np.abs(sample.compute_quantiles(np.array([levels, 1 - levels])) - extremes[:, None])
    edges: list[Edge | None] = []
    for direction, extreme, (outer, middle, inner), limit, natural_limits in zip(
        (-1, 1),
        extremes.tolist(),
        (distances / (levels * sample.size)).tolist(),
        limits,
        (_NATURAL_LOWER_LIMITS, _NATURAL_UPPER_LIMITS),
        strict=True,
    ):
        uncertainty = 0.0 if sample.rounding else outer
        max_distance = _MAX_LIMIT_SPACINGS * max(outer, middle)
        edge = None
        if outer < _MAX_TAPER_RATIO * middle:
            is_flat = max(middle, inner) < _MAX_FLAT_RATIO * min(middle, inner)
            is_certain = is_flat and sample.quantile_size >= _MIN_FLAT_SIZE
            cost = -math.inf if is_certain else _ESTIMATED_EDGE_COST
            edge = Edge(extreme + direction * uncertainty, cost, uncertainty)
        for natural in natural_limits if has_natural_limits else ():
            if 0 <= direction * (natural - extreme) <= max_distance:
                if natural in ANGLE_LIMITS and limits[0] != 0:
                    continue
                is_proportion = (
                    natural in PROPORTION_LIMITS
                    and limits[0] == 0
                    and _MIN_PROPORTION_SHARE * natural <= extreme <= natural
                    and outer < _MAX_PROPORTION_TAPER_RATIO * middle
                )
                if is_proportion and direction > 0:
                    edge = Edge(natural, -math.inf)
                elif edge:
                    edge = Edge(natural, min(edge.cost, _NATURAL_EDGE_COST))
                break
        edges.append(None if direction * (limit - extreme) <= max_distance else edge)
    return edges[0], edges[1]


def select_edges(histograms: Sequence[Histogram], proposals: Sequence[EdgePair]) -> list[EdgePair]:
    """Return the proposed edges that each histogram supports. They must be edges of its bins."""
    options = [
        [(low, high) for low in _list_options(lower) for high in _list_options(upper)]
        for lower, upper in proposals
    ]
    selected = [pairs[0] for pairs in options]
    if not (undecided := [index for index, pairs in enumerate(options) if len(pairs) > 1]):
        return selected
    masks, costs = [], np.full((len(undecided), LANE_COUNT), math.inf)
    for row, index in enumerate(undecided):
        edges = histograms[index].edges
        masks.append(mask := np.ones((len(edges) - 1, LANE_COUNT), dtype=bool))
        for column, (low, high) in enumerate(options[index]):
            if low:
                mask[: edges.searchsorted(low.position), column] = False
            if high:
                mask[edges.searchsorted(high.position) :, column] = False
            costs[row, column] = sum(max(edge.cost, 0) for edge in (low, high) if edge)
    tested = [histograms[index] for index in undecided]
    fits = fit_candidates(tested, _EDGE_CANDIDATES, _EDGE_UPDATE_COUNT, np.concatenate(masks))
    scores = fits.log_likelihoods - _DEGREE_COST * fits.degrees_of_freedom - costs
    for index, column in zip(undecided, scores.argmax(axis=1).tolist(), strict=True):
        selected[index] = options[index][column]
    return selected


def _list_options(edge: Edge | None) -> list[Edge | None]:
    if edge is None:
        return [None]
    return [edge] if edge.cost == -math.inf else [None, edge]
