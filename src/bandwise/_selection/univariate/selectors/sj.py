"""The solve-the-equation bandwidth of Sheather and Jones (1991), as in R's `bw.SJ`."""

import math

from bandwise._kernels import GAUSSIAN
from bandwise._selection.selector import FunctionSelector
from bandwise._selection.univariate.problem import UnivariateProblem
from bandwise._selection.univariate.search import ScalarSelectionResult, find_fixed_point
from bandwise._selection.univariate.selectors.rules import compute_oversmoothed_bandwidth


def select_bandwidth(problem: UnivariateProblem) -> ScalarSelectionResult:
    """Solve h = (R(K) / (n psi_4(g(h))))^(1/5), with the pilot g proportional to h^(5/7)."""
    n, observation_count = problem.n, problem.observation_count
    scale = problem.estimate_robust_scale()
    pilot_4 = 1.24 * scale * observation_count ** (-1 / 7)
    pilot_6 = 1.23 * scale * observation_count ** (-1 / 9)
    psi_ratio = problem.estimate_psi(4, pilot_4) / problem.estimate_psi(6, pilot_6)
    pilot_factor = 1.357 * psi_ratio ** (1 / 7)
    max_bandwidth = problem.max_bandwidth if problem.is_closed else math.inf

    def compute_optimal_bandwidth(h: float) -> float:
        psi = problem.estimate_psi(4, pilot_factor * h ** (5 / 7)) * n / (n - 1)
        return min((GAUSSIAN.roughness / (n * psi)) ** 0.2, 2 * max_bandwidth)

    start = compute_oversmoothed_bandwidth(scale, observation_count)
    h = find_fixed_point(compute_optimal_bandwidth, start)
    return problem.clip_to_domain(problem.convert_gaussian_bandwidth(h), pilot_6)


SELECTOR = FunctionSelector("sj", select_bandwidth)
