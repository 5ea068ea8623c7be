"""Smoothed cross-validation with the pilot of Jones, Marron and Park (1991), as in `ks::hscv`."""

import math

from bandwise._kernels import GAUSSIAN
from bandwise._selection.selector import FunctionSelector
from bandwise._selection.univariate.problem import MIN_BANDWIDTH_STEPS, UnivariateProblem
from bandwise._selection.univariate.search import (
    FunctionCriterion,
    ScalarSelectionResult,
    minimize_criterion,
)
from bandwise._selection.univariate.selectors.plugin import estimate_psi_in_two_stages


def select_bandwidth(problem: UnivariateProblem) -> ScalarSelectionResult:
    """Minimize R(K) / (n h) + the exact squared bias of a pilot estimate of bandwidth C / h^2."""
    n, image_count = problem.n, problem.spectrum.image_count
    kernel_factor = problem.convert_gaussian_bandwidth(1.0)
    # ks uses the standard deviation, which a few outliers can inflate without bound.
    scale = min(problem.standard_deviation, 4 * problem.estimate_robust_scale())
    psi_4, _ = estimate_psi_in_two_stages(problem, 4, scale)
    psi_8, widest_pilot = estimate_psi_in_two_stages(problem, 8, scale)
    constant = (441 / (64 * math.pi)) ** (1 / 18) * (4 * math.pi) ** -0.2 * n ** (-23 / 45)
    constant *= psi_4**-0.4 * psi_8 ** (-1 / 9)

    def compute_score(bandwidth: float) -> float:
        h = bandwidth / kernel_factor
        # At `max_bandwidth` the pilot's bias is already negligible, so clipping has no effect.
        g = min(constant / (h * h), problem.max_bandwidth)
        terms = [problem.estimate_psi(0, math.sqrt(k * h * h + 2 * g * g)) for k in range(3)]
        squared_bias = max(terms[2] - 2 * terms[1] + terms[0], 0)
        return image_count * (GAUSSIAN.roughness / (n * h) + squared_bias)

    plugin_bandwidth = kernel_factor * (GAUSSIAN.roughness / (n * psi_4)) ** 0.2
    high = max(min(2.5 * plugin_bandwidth, problem.max_bandwidth), 2 * MIN_BANDWIDTH_STEPS)
    low = max(high / 6, MIN_BANDWIDTH_STEPS)
    result = minimize_criterion(FunctionCriterion(compute_score), GAUSSIAN, low, high)
    return result._replace(pilot_bandwidth=widest_pilot)


SELECTOR = FunctionSelector("scv", select_bandwidth)
