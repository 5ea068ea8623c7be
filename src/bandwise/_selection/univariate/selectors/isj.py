"""The improved Sheather-Jones bandwidth of Botev, Grotowski and Kroese (2010)."""

import math

from bandwise._kernels import GAUSSIAN
from bandwise._selection.selector import FunctionSelector
from bandwise._selection.univariate.problem import MIN_BANDWIDTH_STEPS, UnivariateProblem
from bandwise._selection.univariate.search import ScalarSelectionResult, find_fixed_point

_INITIAL_DERIVATIVE = 7
# For each s, (1 + 2^-(s + 1/2)) / 3 * (2s - 1)!! / sqrt(pi / 2): equation (29) of the paper.
_STAGE_CONSTANTS = {
    s: (1 + 0.5 ** (s + 0.5)) / 3 * math.prod(range(1, 2 * s, 2)) / math.sqrt(math.pi / 2)
    for s in range(_INITIAL_DERIVATIVE - 1, 1, -1)
}


def select_bandwidth(problem: UnivariateProblem) -> ScalarSelectionResult:
    """Return the smallest fixed point of five plug-in stages that start from h itself."""
    n = problem.n
    max_bandwidth = problem.max_bandwidth if problem.is_closed else problem.standard_deviation
    pilot_bandwidth = 0.0

    def apply_plugin_stages(h: float) -> float:
        nonlocal pilot_bandwidth
        psi = problem.estimate_psi(2 * _INITIAL_DERIVATIVE, math.sqrt(2) * h)
        for s, constant in _STAGE_CONSTANTS.items():
            pilot_bandwidth = math.sqrt(2) * (constant / (n * psi)) ** (1 / (3 + 2 * s))
            psi = problem.estimate_psi(2 * s, pilot_bandwidth)
        return min((GAUSSIAN.roughness / (n * psi)) ** 0.2, max_bandwidth)

    h = find_fixed_point(apply_plugin_stages, MIN_BANDWIDTH_STEPS)
    if h > 0.999 * max_bandwidth:  # a small sample may have no fixed point
        h = problem.convert_gaussian_bandwidth(max_bandwidth)
        return ScalarSelectionResult(h, active_bound=1)
    # The earlier stages have wider pilots than the last one.
    h = problem.convert_gaussian_bandwidth(h)
    return ScalarSelectionResult(h, pilot_bandwidth=1.5 * pilot_bandwidth)


SELECTOR = FunctionSelector("isj", select_bandwidth)
