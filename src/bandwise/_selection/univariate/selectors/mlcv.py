"""Likelihood cross-validation (Habbema, Hermans and van den Broek, 1974; Duin, 1976).

It minimizes the mean negative log of each point's leave-one-out density. One distant outlier can
therefore force a large bandwidth.
"""

from functools import partial

import numpy as np

from bandwise._kernels import GAUSSIAN
from bandwise._selection.selector import FunctionSelector, SelectorRequirements
from bandwise._selection.univariate.problem import (
    MIN_BANDWIDTH_STEPS,
    UnivariateProblem,
)
from bandwise._selection.univariate.search import (
    CriterionKind,
    FunctionCriterion,
    ScalarSelectionResult,
    minimize_criterion,
)
from bandwise._summary.aggregated_points import MAX_POSITION, AggregatedPoints
from bandwise._support import Axis

# Heuristic resolutions; tests/test_methods.py bounds their error against direct sums.
_SCAN_STEP = 0.35  # in log h
_SCAN_CELLS_PER_BANDWIDTH = 4
_GAUSSIAN_CELLS_PER_BANDWIDTH, _COMPACT_CELLS_PER_BANDWIDTH = 24, 64
_REFINEMENT_RANGE = 1.6  # the factor on each side of the scan's minimum
# Below this fraction of the rounding step, the ties make the likelihood increase without bound.
_MIN_ROUNDING_STEPS = 0.75
_MIN_LAYER_FRACTION = 0.03  # of the rows; smaller heaps do not limit the bandwidth
_WIDTH_QUANTILE = 0.9  # of uneven intervals, which serves as their step


def select_bandwidth(problem: UnivariateProblem) -> ScalarSelectionResult:
    """Scan the likelihood of coarsely aggregated points, then refine it on a finer aggregation."""
    summary, kernel, ties = problem.summary, problem.kernel, problem.summary.ties
    points = _build_points(problem)
    counts = summary.value_counts.counts
    layers = (
        each for each in ties.layers if each.fractions @ counts > _MIN_LAYER_FRACTION * counts.sum()
    )
    widths = (layer.compute_width_quantile(counts, _WIDTH_QUANTILE) for layer in layers)
    rounding_step = max([ties.step, *widths])
    low = max(MIN_BANDWIDTH_STEPS, _MIN_ROUNDING_STEPS * rounding_step / problem.step)
    data_range = min((summary.high - summary.low) / problem.step, MAX_POSITION)
    high = max(problem.max_bandwidth if problem.is_closed else data_range, 4 * low)

    def compute_coarse_score(h: float) -> float:
        coarse_points = points.merge_within_cells(h / _SCAN_CELLS_PER_BANDWIDTH)
        return coarse_points.compute_loo_negative_log_likelihood(kernel, h)

    criterion, kind = FunctionCriterion(compute_coarse_score), CriterionKind.NEGATIVE_LOG_LIKELIHOOD
    result = minimize_criterion(criterion, GAUSSIAN, low, high, _SCAN_STEP, kind)
    if not len(result.minima.h) or (result.active_bound < 0 and not rounding_step):
        return result

    start = float(result.minima.h[0])
    cell_count = (
        _COMPACT_CELLS_PER_BANDWIDTH if kernel.is_compact else _GAUSSIAN_CELLS_PER_BANDWIDTH
    )
    fine_points = points.merge_within_cells(start / cell_count)
    criterion = FunctionCriterion(partial(fine_points.compute_loo_negative_log_likelihood, kernel))
    low, high = max(start / _REFINEMENT_RANGE, low), start * _REFINEMENT_RANGE
    refined = minimize_criterion(criterion, kernel, low, high)
    return result._replace(h=refined.h, score=refined.score, active_bound=0)


def _build_points(problem: UnivariateProblem) -> AggregatedPoints:
    """Return the continuous part in grid steps. Duplicates of a row are left out with that row."""
    summary, points = problem.summary, problem.binned.points
    value_counts = summary.value_counts
    if points is None:
        fractions = summary.compute_continuous_fractions()
        positions, masses = problem.compute_value_positions(), value_counts.weight_sums * fractions
        has_repeats = problem.repeat_factor > 1
        squares = value_counts.weight_sums**2 if has_repeats else value_counts.squared_weight_sums
        squares = squares * fractions
    else:
        atom_positions = problem.compute_value_positions()[
            summary.compute_continuous_fractions() < 0.5
        ]
        is_atom = np.isin(np.rint(points.positions), np.rint(atom_positions))
        positions, masses = points.positions, np.where(is_atom, 0.0, points.masses)
        squares = np.minimum(points.squared_weight_sums * problem.repeat_factor, points.masses**2)
    grid, mask = problem.binned.bin_counts.grid, masses > 0
    low, high = ((bound - grid.origin) / grid.step for bound in summary.axis.reflection_bounds)
    axis = Axis(low, high, summary.axis.period and summary.axis.period / grid.step)
    points = AggregatedPoints(
        axis.transform_values(positions[mask]), masses[mask], squares[mask], axis
    )
    return points.merge_within_cells(0.25)


SELECTOR = FunctionSelector("mlcv", select_bandwidth, SelectorRequirements(needs_points=True))
