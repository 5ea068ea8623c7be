"""Biased cross-validation (Scott and Terrell, 1987), as in R's `bw.bcv`."""

import math

from bandwise._kernels import GAUSSIAN
from bandwise._selection.selector import FunctionSelector
from bandwise._selection.univariate.problem import MIN_BANDWIDTH_STEPS, UnivariateProblem
from bandwise._selection.univariate.search import (
    FunctionCriterion,
    ScalarSelectionResult,
    minimize_criterion,
)
from bandwise._selection.univariate.selectors.rules import compute_oversmoothed_bandwidth


def select_bandwidth(problem: UnivariateProblem) -> ScalarSelectionResult:
    """Minimize R(K) / (n h) + h^4 / 4 * (the roughness of the estimate's f'' without self-pairs).

    The score tends to 0 as h grows, so the search ends at the oversmoothed bandwidth.
    """
    n, image_count = problem.n, problem.spectrum.image_count
    kernel_factor = problem.convert_gaussian_bandwidth(1.0)

    def compute_score(bandwidth: float) -> float:
        h = bandwidth / kernel_factor
        variance = GAUSSIAN.roughness / (n * h)
        squared_bias = h**4 / 4 * problem.estimate_psi(4, math.sqrt(2) * h)
        self_pair_term = 3 / 16 * variance
        return image_count * (variance + squared_bias - self_pair_term)

    oversmoothed = kernel_factor * compute_oversmoothed_bandwidth(
        problem.standard_deviation, problem.observation_count
    )
    high = max(min(oversmoothed, problem.max_bandwidth), 2 * MIN_BANDWIDTH_STEPS)
    criterion = FunctionCriterion(compute_score)
    result = minimize_criterion(criterion, GAUSSIAN, MIN_BANDWIDTH_STEPS, high)
    if high < oversmoothed and len(result.minima.h):  # the score at a truncated end is no minimum
        return result._replace(h=float(result.minima.h[0]), active_bound=0)
    return result


SELECTOR = FunctionSelector("bcv", select_bandwidth)
