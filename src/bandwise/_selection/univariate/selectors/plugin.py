"""The two-stage direct plug-in of Wand and Jones (1995), as in R's `KernSmooth::dpik`."""

import math

from bandwise._selection.selector import FunctionSelector, SelectorRequirements
from bandwise._selection.univariate.problem import UnivariateProblem
from bandwise._selection.univariate.search import ScalarSelectionResult


def compute_normal_psi(order: int, standard_deviation: float) -> float:
    """Return the integral of (f^(order / 2))^2 for a normal density f."""
    coefficient = math.factorial(order) / math.factorial(order // 2)
    return coefficient / math.sqrt(math.pi) * (2 * standard_deviation) ** -(order + 1)


def compute_pilot_bandwidth(order: int, next_psi: float, n: float) -> float:
    """Return the optimal Gaussian bandwidth for psi of `order`, given psi of `order` + 2."""
    derivative_at_zero = math.prod(range(1, order, 2)) / math.sqrt(2 * math.pi)
    return (2 * derivative_at_zero / (next_psi * n)) ** (1 / (order + 3))


def estimate_psi_in_two_stages(
    problem: UnivariateProblem, order: int, scale: float
) -> tuple[float, float]:
    """Return psi of `order` and the first pilot bandwidth, from a normal reference of `scale`."""
    # The reference is evaluated at unit scale, since a high power of `scale` could overflow.
    reference_psi = compute_normal_psi(order + 4, 1.0) / problem.spectrum.image_count
    first_pilot = scale * compute_pilot_bandwidth(order + 2, reference_psi, problem.n)
    next_psi = problem.estimate_psi(order + 2, first_pilot)
    second_pilot = compute_pilot_bandwidth(order, next_psi, problem.n)
    return problem.estimate_psi(order, second_pilot), first_pilot


def select_bandwidth(problem: UnivariateProblem) -> ScalarSelectionResult:
    """Substitute an estimate of the roughness of f into the asymptotically optimal bandwidth."""
    kernel, order = problem.kernel, 2 * problem.kernel.order
    psi, pilot = estimate_psi_in_two_stages(problem, order, problem.estimate_robust_scale())
    squared_bias = (kernel.moment / math.factorial(kernel.order)) ** 2 * psi
    h = (kernel.roughness / (order * squared_bias * problem.n)) ** (1 / (order + 1))
    return problem.clip_to_domain(h, pilot)


SELECTOR = FunctionSelector(
    "plugin", select_bandwidth, SelectorRequirements(supports_higher_order_kernels=True)
)
