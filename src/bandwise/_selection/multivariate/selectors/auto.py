"""The default selector: the exact MISE of a fitted normal mixture, checked by cross-validation.

The constants are empirical: they were tuned for regret, see benchmarks/joint_quality.py.
"""

import math
from dataclasses import replace

import numpy as np

from bandwise._kernels import GAUSSIAN
from bandwise._selection.multivariate.matrices import (
    compute_integrated_variance,
    compute_variance_ratios,
)
from bandwise._selection.multivariate.optimization import minimize_matrix_criterion
from bandwise._selection.multivariate.pairwise import SubsampledPairSums, minimize_pilot_mise
from bandwise._selection.multivariate.pilot import PilotDensity
from bandwise._selection.multivariate.pilot_fitting import fit_pilot
from bandwise._selection.multivariate.problem import MatrixSelectionResult, MultivariateProblem
from bandwise._selection.multivariate.selectors import lscv
from bandwise._selection.multivariate.spectral import (
    MIN_KERNEL_WIDTH,
    minimize_spectral_cv,
    scan_spectral_cv,
)
from bandwise._summary.multivariate_spectrum import MultivariateSpectrum
from bandwise._types import Floats

_CV_ZSCORE_THRESHOLD = 3.0  # CV has no influence until it contradicts the pilot by this much
_MAX_SUBSAMPLES = 2
# Uncorrected CV is unreliable below this multiple of the least feasible matrix (0.75 steps).
_MIN_ROUNDING_MULTIPLE = 2.8
_MAX_TESTED_MULTIPLE = 2  # for wider kernels, the pilot's error exceeds the noise of CV
# These four are tuned for the interval's coverage.
_MISFIT_ERROR, _MISFIT_COMPONENT_RANGE = 0.05, (3, 9)
_TRUNCATION_VARIANCE, _TRUNCATION_SIZE = 0.07, 200
_SHAPE_ROWS_FACTOR = 8  # CV determines the shape of H from 8 p^2 2^(p/2) rows

_MAX_ITERATIONS = 6  # of reweighting the spectrum and minimizing
_SHAPE_TOLERANCE = 1.005  # on the condition number of the change in H
_LOG_SCALE_TOLERANCE = 0.05
_SPECTRAL_CV_FRACTION = 0.4  # of the noise of CV, which passes the frequency weights
# Frequencies are grouped in shells of log2(t' H t).
_SHELLS_PER_OCTAVE, _UNIT_SHELL, _SHELL_COUNT = 8, 48, 112
_MIN_SIGNAL_TO_NOISE = 2.2  # a shell with a lower mean ratio is evidence of noise
_MAX_SIGNAL_TO_NOISE = 1e3  # limits the evidence from one frequency
_CUTOFF_OFFSET_SHELLS = 7  # the weight is 1/2 this far above the cutoff, to spare the signal
_CUTOFF_SLOPE = 0.75  # in bits of odds per shell
_PEAK_SIGNAL_TO_NOISE, _PEAK_EXPONENT = 12, 6  # a stronger peak is kept at any frequency


def count_full_matrix_rows(correlated_count: int, _p: int) -> float:
    """Return the entries of a covariance matrix plus two for each column."""
    return correlated_count * (correlated_count + 5) / 2


def select_from_pairs(problem: MultivariateProblem) -> MatrixSelectionResult:
    """Minimize (1 - s) MISE(H) + s CV(H), where MISE is exact for the pilot density.

    Let z be the largest z-score by which CV falls below the pilot's prediction, along multiples of
    the pilot's optimal matrix. Then s = max(1 - (3 / z)^2, 0).
    """
    if problem.kernel is not GAUSSIAN:
        return lscv.select_from_pairs(problem)
    constraint, sums = problem.constraint, SubsampledPairSums(problem, _MAX_SUBSAMPLES)
    pilot = fit_pilot(problem.pilot_points or problem.points, problem.rounding_steps)
    inverse_n = sums.inverse_n
    H = minimize_pilot_mise(pilot, problem, 1 / inverse_n)
    min_multiple = _MIN_ROUNDING_MULTIPLE * constraint.compute_multiple_range(H)[0]
    multiples = constraint.get_feasible_multiples(H, min_multiple)
    multiples = multiples[multiples <= _MAX_TESTED_MULTIPLE]
    if pilot.has_images:  # with many images, each multiple costs a pass over the pairs
        multiples = multiples[np.log2(multiples) % 1 == 0]
    predicted = pilot.score_scaled_matrices(H, multiples, inverse_n)
    observed = sums.score_uncorrected_matrices(H, multiples)
    zscore = 0.0
    if min_multiple < 1:
        zscore = _compute_cv_discrepancy_zscore(pilot, H, multiples, predicted - observed, sums)
    if zscore > _CV_ZSCORE_THRESHOLD:
        cv_fraction = 1 - (_CV_ZSCORE_THRESHOLD / zscore) ** 2
        best_multiple = multiples[np.argmin(predicted + cv_fraction * (observed - predicted))]
        return _minimize_blended_criterion(pilot, sums, cv_fraction, H, best_multiple)
    if sums.is_subsampled:
        H = minimize_pilot_mise(pilot, problem, problem.n_eff)
    multiples = constraint.get_feasible_multiples(H)
    scores = pilot.score_scaled_matrices(H, multiples, 1 / problem.n_eff)
    misfit_error = _estimate_misfit_error(pilot)
    return MatrixSelectionResult(H, multiples, scores, pilot, misfit_error=misfit_error)


def _estimate_misfit_error(pilot: PilotDensity) -> float:
    """Return an error in log h that grows with the components, which edges and ridges require."""
    excess_count = np.clip(pilot.mean_component_count, *_MISFIT_COMPONENT_RANGE)
    excess_count -= _MISFIT_COMPONENT_RANGE[0]
    # A small sample supports few components, so any excess suggests that more are missing.
    size_factor = min(_TRUNCATION_SIZE / pilot.fitted_size, 1.0) ** 2
    truncation_variance = _TRUNCATION_VARIANCE * size_factor * min(excess_count, 1.0)
    return math.sqrt(_MISFIT_ERROR**2 * excess_count + truncation_variance) / len(pilot.axis_order)


def _compute_cv_discrepancy_zscore(
    pilot: PilotDensity, H: Floats, multiples: Floats, residuals: Floats, sums: SubsampledPairSums
) -> float:
    """Return the largest z-score by which CV(cH) - CV(H) is below the pilot's prediction."""
    deficits = np.maximum(residuals - residuals[multiples == 1], 0.0)
    # A pair contributes G_c - G_1 to that difference, where G_c = phi_2cH - 2 phi_cH.
    ones = np.ones(len(multiples))
    term_multiples = np.array([2 * multiples, multiples, 2 * ones, ones])
    coefficients = np.array([1.0, -2.0, -1.0, 2.0])
    a, b = np.triu_indices(4)
    products = pilot.compute_kernel_product_means(H, term_multiples[a], term_multiples[b])
    mean_squares = (np.where(a == b, 1, 2) * coefficients[a] * coefficients[b]) @ products
    variances = 2 * sums.inverse_n**2 * np.maximum(mean_squares, 0.0) / len(sums.parts)
    # A narrow kernel covers few pairs, so the tail is Poisson-like: use Bernstein's bound.
    max_mass = max(part.points.masses.max() for part in sums.parts)
    peaks = compute_integrated_variance(H, 1.0) * (np.minimum(multiples, 1.0) / 2) ** (-len(H) / 2)
    max_terms = 4 * max_mass**2 * peaks
    return float(np.max(deficits / np.sqrt(variances + 2 * max_terms * deficits / 3 + 1e-300)))


def _minimize_blended_criterion(
    pilot: PilotDensity,
    sums: SubsampledPairSums,
    cv_fraction: float,
    pilot_H: Floats,
    initial_multiple: float,
) -> MatrixSelectionResult:
    constraint, inverse_n, p = sums.problem.constraint, sums.inverse_n, len(pilot_H)

    def compute_criterion(H: Floats) -> tuple[float, Floats]:
        mise, mise_gradient = pilot.compute_mise(H, inverse_n)
        cv, cv_gradient = sums.compute_cv(H)
        gradient = mise_gradient + cv_fraction * (cv_gradient - mise_gradient)
        return mise + cv_fraction * (cv - mise), gradient

    min_shape_rows = _SHAPE_ROWS_FACTOR * p**2 * 2 ** (p / 2)
    if sums.problem.points.n_eff < min_shape_rows and constraint.pattern is None:
        constraint = constraint._replace(pattern=pilot_H)
    H, _, is_at_limit = minimize_matrix_criterion(
        compute_criterion, constraint, pilot_H * initial_multiple, inverse_n
    )
    multiples = constraint.get_feasible_multiples(H)
    scores = (1 - cv_fraction) * pilot.score_scaled_matrices(H, multiples, inverse_n)
    scores += cv_fraction * sums.score_scaled_matrices(H, multiples)
    result = MatrixSelectionResult(H, multiples, scores, pilot, cv_fraction, is_at_limit)
    return sums.rescale_result(result._replace(misfit_error=_estimate_misfit_error(pilot)))


def select_from_spectrum(
    spectrum: MultivariateSpectrum, problem: MultivariateProblem, initial_H: Floats
) -> MatrixSelectionResult:
    """Minimize CV without the frequencies at which the spectrum is only noise."""
    H = problem.constraint.project_matrix(initial_H)
    for _ in range(_MAX_ITERATIONS):
        roughness = spectrum.compute_sum(H, 1.0, 0.0, problem.kernel)[0]
        weights = spectrum.frequency_weights * _compute_signal_weights(spectrum, H, roughness)
        stabilized = replace(spectrum, frequency_weights=weights)
        previous_H, H = H, minimize_spectral_cv(stabilized, problem, H)
        ratios = compute_variance_ratios(H, previous_H)
        has_converged = (
            ratios.max() / ratios.min() < _SHAPE_TOLERANCE
            and abs(math.log(ratios[0])) < _LOG_SCALE_TOLERANCE
        )
        if has_converged or spectrum.grid.lattice.compute_min_kernel_width(H) < MIN_KERNEL_WIDTH:
            break
    multiples, scores = scan_spectral_cv(stabilized, problem, H)
    return MatrixSelectionResult(
        H,
        multiples,
        scores,
        cv_fraction=_SPECTRAL_CV_FRACTION,
        cv_log_ratio=_estimate_cv_log_ratio(spectrum, stabilized, problem, H),
    )


def _estimate_cv_log_ratio(
    spectrum: MultivariateSpectrum,
    stabilized: MultivariateSpectrum,
    problem: MultivariateProblem,
    H: Floats,
) -> float:
    """Return the change in log h if the frequencies that `stabilized` omits were restored.

    It is one Newton step. The curvature of MISE in log h is p (p + 4) times the variance term.
    """
    weights = spectrum.frequency_weights - stabilized.frequency_weights
    omitted = replace(spectrum, frequency_weights=weights)
    gradient = omitted.compute_sum(H, 0.0, -2.0, problem.kernel)[1]
    curvature = len(H) * (len(H) + 4) * compute_integrated_variance(H, spectrum.self_pair_power)
    return -2 * float(np.sum(gradient * H)) / curvature


def _compute_signal_weights(spectrum: MultivariateSpectrum, H: Floats, roughness: float) -> Floats:
    """Return a weight in [0, 1] for each frequency t of `spectrum`.

    The weight is near 1 if t' H t is below a cutoff, or if the power is well above 12 times the
    noise level. As in Chiu's stabilized selector, the cutoff maximizes the cumulative sum of
    power / noise - 2.2. Competing maxima are averaged, so the weights are continuous in the data.
    """
    grid = spectrum.grid
    signal_to_noise = spectrum.power / spectrum.self_pair_power * spectrum.frequency_weights
    signal_to_noise = np.minimum(signal_to_noise, _MAX_SIGNAL_TO_NOISE)
    octaves = np.log2(grid.compute_quadratic_form(H) + 1e-9)
    positions = np.clip(_SHELLS_PER_OCTAVE * octaves + _UNIT_SHELL, 0, _SHELL_COUNT - 1.5)
    # One independent value of the power occupies a volume of about 2 R(f).
    evidence = (signal_to_noise - _MIN_SIGNAL_TO_NOISE) * grid.quadrature_weights / (2 * roughness)
    cumulative_evidence = np.cumsum(np.bincount(positions.astype(np.intp), evidence, _SHELL_COUNT))
    cutoff_odds = np.exp(0.5 * (cumulative_evidence - cumulative_evidence.max()))
    shells = np.arange(_SHELL_COUNT)
    distances = shells[:, None] - shells - _CUTOFF_OFFSET_SHELLS
    shell_weights = 1 / (1 + 2.0 ** (_CUTOFF_SLOPE * distances)) @ (cutoff_odds / cutoff_odds.sum())
    peak_odds = (signal_to_noise / _PEAK_SIGNAL_TO_NOISE) ** _PEAK_EXPONENT
    return 1 - (1 - np.interp(positions, shells, shell_weights)) / (1 + peak_odds)
