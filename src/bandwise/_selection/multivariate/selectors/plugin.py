"""The two-stage plug-in matrix, with pilot kernels that are spherical for the sphered data.

All functionals derive from Q(S), the sum over all pairs of w_i w_j phi_S(X_i - X_j). By the heat
equation, its k-th derivative along a matrix H is the sum of (tr H grad grad')^k phi_S / 2^k.
"""

import math
from collections.abc import Callable

import numpy as np

from bandwise._selection.multivariate.matrices import (
    compute_integrated_variance,
    compute_log_volume,
    compute_normal_reference,
)
from bandwise._selection.multivariate.optimization import Objective, minimize_matrix_criterion
from bandwise._selection.multivariate.pairwise import SubsampledPairSums
from bandwise._selection.multivariate.problem import MatrixSelectionResult, MultivariateProblem
from bandwise._summary.multivariate_spectrum import MultivariateSpectrum
from bandwise._types import Floats

# In squared rounding steps; damps the lattice's first harmonic below 1e-4.
_ROUNDING_BLUR_VARIANCE = 0.5
# Finite-difference steps, relative to the pilot covariance. The maximum keeps it positive definite.
_BIAS_STEP, _MAX_BIAS_STEP, _PILOT_STEP = 0.01, 0.5, 0.02
# Lower limits for estimates that vanish on a flat density, relative to their reference values.
_MIN_RELATIVE_BIAS, _MIN_RELATIVE_FUNCTIONAL = 1e-9, 1e-3


def select_from_pairs(problem: MultivariateProblem) -> MatrixSelectionResult:
    """Return the plug-in matrix from exact pair sums."""
    sums = SubsampledPairSums(problem)
    return sums.rescale_result(_minimize_amise(sums.compute_sum, problem, 1 / sums.inverse_n))


def select_from_spectrum(
    spectrum: MultivariateSpectrum, problem: MultivariateProblem, _initial_H: Floats
) -> MatrixSelectionResult:
    """Return the plug-in matrix from the binned spectrum."""
    return _minimize_amise(spectrum.compute_sum, problem, 1 / spectrum.self_pair_power)


def _minimize_amise(
    compute_sum: Callable[[Floats, float, float], tuple[float, Floats]],
    problem: MultivariateProblem,
    n: float,
) -> MatrixSelectionResult:
    """Minimize R(K) / (n |H|^(1/2)) + R(tr H grad grad' f) / 4, with f from a pilot estimate."""

    def compute_overlap(S: Floats) -> tuple[float, Floats]:
        value, gradient = compute_sum(S / 2, 1.0, 0.0)  # K * K has twice the covariance of K
        return value, gradient / 2

    constraint, covariance = problem.constraint, problem.compute_robust_covariance()
    blur = np.diag(_ROUNDING_BLUR_VARIANCE * problem.rounding_steps**2)
    pilot_covariance = _estimate_pilot_covariance(compute_overlap, covariance, n, blur)
    center, precision = compute_overlap(pilot_covariance)[0], np.linalg.inv(pilot_covariance)
    reference = constraint.project_matrix(compute_normal_reference(covariance, n))
    default_step = _BIAS_STEP / float(np.sum(precision * reference))

    def compute_squared_bias(H: Floats) -> tuple[float, Floats]:
        step = min(default_step, _MAX_BIAS_STEP / float(np.sum(precision * H)))
        upper, upper_gradient = compute_overlap(pilot_covariance + step * H)
        lower, lower_gradient = compute_overlap(pilot_covariance - step * H)
        return (upper - 2 * center + lower) / step**2, (upper_gradient - lower_gradient) / step

    def compute_amise(H: Floats) -> tuple[float, Floats]:
        squared_bias, gradient = compute_squared_bias(H)
        variance = compute_integrated_variance(H, 1 / n)
        return variance + squared_bias, gradient - variance / 2 * np.linalg.inv(H)

    # At the optimal multiple of a matrix, the variance is 4 / p times the squared bias.
    p, squared_bias = len(reference), compute_squared_bias(reference)[0]
    squared_bias = max(squared_bias, _MIN_RELATIVE_BIAS * center)
    ratio = p * compute_integrated_variance(reference, 1 / n) / (4 * squared_bias)
    initial_H = constraint.project_matrix(reference * ratio ** (2 / (p + 4)))
    H, _, is_at_limit = minimize_matrix_criterion(compute_amise, constraint, initial_H, 1 / n)
    multiples = constraint.get_feasible_multiples(H)
    variances = compute_integrated_variance(H, 1 / n) * multiples ** (-p / 2)
    scores = variances + compute_squared_bias(H)[0] * multiples**2
    return MatrixSelectionResult(H, multiples, scores, is_at_limit=is_at_limit, is_biased=True)


def _estimate_pilot_covariance(
    compute_overlap: Objective, covariance: Floats, n: float, blur: Floats
) -> Floats:
    """Return the covariance of the kernel that estimates fourth derivatives with the least bias."""
    p, volume = len(covariance), math.exp(compute_log_volume(covariance))

    def compute_laplacian_peak(k: int, variance: float) -> float:
        """Return |Laplacian^k phi(0)| for a spherical normal density."""
        return math.prod(range(p, p + 2 * k, 2)) / variance**k / (2 * math.pi * variance) ** (p / 2)

    def compute_pilot_variance(k: int, next_functional: float) -> float:
        """Return the variance at which the self-pair term cancels the smoothing bias."""
        return (2 * compute_laplacian_peak(k, 1.0) / (n * next_functional)) ** (2 / (p + 2 * k + 2))

    variance = compute_pilot_variance(3, compute_laplacian_peak(4, 2.0))
    step = _PILOT_STEP * variance
    lower, center, upper = (
        float(np.sum(compute_overlap((variance + offset) * covariance + blur)[1] * covariance))
        for offset in (-step, 0.0, step)
    )
    sixth_functional = max(
        -8 * (lower - 2 * center + upper) / step**2 * volume,
        _MIN_RELATIVE_FUNCTIONAL * compute_laplacian_peak(3, 2.0),
    )
    return compute_pilot_variance(2, sixth_functional) * covariance + blur
