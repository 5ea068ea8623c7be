"""Least-squares cross-validation: the matrix that minimizes CV(H)."""

import math

import numpy as np

from bandwise._kernels import GAUSSIAN
from bandwise._selection.multivariate.matrices import compute_normal_reference
from bandwise._selection.multivariate.optimization import minimize_matrix_criterion
from bandwise._selection.multivariate.pairwise import SubsampledPairSums, minimize_pilot_mise
from bandwise._selection.multivariate.pilot_fitting import fit_pilot
from bandwise._selection.multivariate.problem import MatrixSelectionResult, MultivariateProblem
from bandwise._selection.multivariate.spectral import minimize_spectral_cv, scan_spectral_cv
from bandwise._summary.multivariate_spectrum import MultivariateSpectrum
from bandwise._types import Floats

_SCAN_START_COUNT = 2  # local minima along the scan from which the search starts
_MAX_FULL_SCAN_COLUMNS = 3
_COARSE_MULTIPLES = (1 / 16, 1 / 4, 1 / 2, 1, 2)  # scanned with a product kernel and more columns


def count_full_matrix_rows(correlated_count: int, p: int) -> float:
    """With fewer rows, CV tends to -inf as the kernel collapses onto a plane through p rows."""
    return 4 * correlated_count * (correlated_count - 1) * 2 ** (p / 2)


def select_from_pairs(problem: MultivariateProblem) -> MatrixSelectionResult:
    """Return the lowest minimum of CV that is reached from several initial matrices.

    They are the two lowest minima along multiples of the pilot's optimal matrix, and the normal
    reference.
    """
    constraint, sums = problem.constraint, SubsampledPairSums(problem)
    pilot = fit_pilot(problem.points, problem.rounding_steps)
    H = minimize_pilot_mise(pilot, problem, 1 / sums.inverse_n)
    multiples, scores = _scan_cv(sums, H)
    padded = np.r_[math.inf, scores, math.inf]
    local_minima = np.flatnonzero((scores <= padded[:-2]) & (scores < padded[2:]))
    best_indices = local_minima[np.argsort(scores[local_minima])[:_SCAN_START_COUNT]]
    initial_matrices = [H * multiple for multiple in multiples[best_indices]]
    if len(sums.parts) == 1 and problem.kernel is GAUSSIAN:
        reference = compute_normal_reference(
            problem.compute_robust_covariance(), 1 / sums.inverse_n
        )
        initial_matrices.append(constraint.project_matrix(reference))
    has_kinks = problem.kernel.smoothness == 0
    minima = [
        minimize_matrix_criterion(
            sums.compute_cv, constraint, initial_H, sums.inverse_n, has_kinks=has_kinks
        )
        for initial_H in initial_matrices
    ]
    H, _, is_at_limit = min(minima, key=lambda minimum: (minimum.is_at_limit, minimum.score))
    return sums.rescale_result(
        MatrixSelectionResult(H, *_scan_cv(sums, H), pilot, 1.0, is_at_limit)
    )


def _scan_cv(sums: SubsampledPairSums, H: Floats) -> tuple[Floats, Floats]:
    """Return multiples of `H`, and CV at each."""
    multiples = sums.problem.constraint.get_feasible_multiples(H)
    if sums.problem.kernel is not GAUSSIAN and len(H) > _MAX_FULL_SCAN_COLUMNS:
        # Each multiple costs a pass over the close pairs, and for a wide kernel all are close.
        multiples = multiples[np.isin(multiples, _COARSE_MULTIPLES)]
    return multiples, sums.score_scaled_matrices(H, multiples)


def select_from_spectrum(
    spectrum: MultivariateSpectrum, problem: MultivariateProblem, initial_H: Floats
) -> MatrixSelectionResult:
    """Return the minimum of CV that is reached from the best multiple of `initial_H`."""
    H = problem.constraint.project_matrix(initial_H)
    multiples, scores = scan_spectral_cv(spectrum, problem, H)
    H = minimize_spectral_cv(spectrum, problem, H * multiples[np.argmin(scores)])
    return MatrixSelectionResult(H, *scan_spectral_cv(spectrum, problem, H), cv_fraction=1.0)
