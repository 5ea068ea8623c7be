"""The distribution of the ISE-optimal multiple of H: Hall and Marron's limit laws at finite n.

Let D = ISE - MISE and delta = CV - ISE. The ISE minimizer differs from the MISE minimizer by
D' / MISE'', and the CV minimizer differs from the ISE minimizer by delta' / MISE''. Derivatives are
in log h along the matrices h^2 H. Under the pilot density, their variances have closed forms.
"""

import math
from typing import NamedTuple

import numpy as np

from bandwise._numerics.parabola import find_parabola_vertex
from bandwise._records import BandwidthRatioDistribution
from bandwise._selection.multivariate.matrices import (
    compute_integrated_variance,
    compute_log_volume,
    compute_whitener,
)
from bandwise._selection.multivariate.pilot import PilotDensity
from bandwise._types import Floats

# These three account for the selectors' sampling noise. Empirical, for a coverage of 90%; see
# `benchmarks/joint_quality.py coverage`.
_OPTIMUM_ERROR_FACTOR = 1.15
_PILOT_ERROR_FACTOR = 1.4
_CV_ERROR_FACTOR = 1.05
# A series that misjudges the mass of a peak misleads the pilot. The error in log h is this factor
# times the relative error of R(f), over p + 4. Empirical; see benchmarks/joint_chains.py.
_ROUGHNESS_ERROR_FACTOR = 5.5
# Edges and kinks put weak signal at the frequencies that the selector omits. The lower side is
# extended by this multiple of the distance to plain CV, in quadrature, as for one variable.
_CV_DISTANCE_FACTOR = 1.6
_MAX_LOG_DEVIATION = 1.0  # the linearization behind the limit laws fails beyond this

_LOG_STEP = 0.02  # in log h, for finite differences
_DRAW_COUNT = 600  # for Monte Carlo variances under the pilot
_SEARCH_RATIO = math.sqrt(2)
_SEARCH_MULTIPLES = _SEARCH_RATIO ** np.arange(-3, 4, dtype=np.float64)
_MAX_SEARCH_STEPS = 20
# With images, the MISE of a flat density decreases without limit, so the search is confined.
_BOUNDED_SEARCH_RANGE = (0.1, 2.0)


class SerialNoise(NamedTuple):
    """The noise that serial dependence adds. The defaults describe independent rows."""

    inflation: float = 1.0  # of the variance, which the estimator's `n_eff` includes
    autocorrelation_time: float = 1.0
    roughness_error: float = 0.0  # the relative standard error of R(f)


class MultivariateIntervalEstimator(NamedTuple):
    """Computes the interval on demand. It holds the pilot density, and none of the rows."""

    pilot: PilotDensity
    H: Floats
    n_eff: float
    cv_fraction: float  # the fraction of the sampling noise of CV that affects `H`
    is_biased: bool  # whether to center on the pilot's optimal multiple of `H` instead of on `H`
    misfit_error: float = 0.0  # in log h, from the pilot's lack of fit
    cv_log_ratio: float = 0.0  # log(h of plain CV / h)
    serial: SerialNoise = SerialNoise()

    def estimate_ratio_distribution(self) -> BandwidthRatioDistribution:
        """Return the distribution of the ISE-optimal common factor on all the bandwidths."""
        pilot, inverse_n, p = self.pilot, 1 / self.n_eff, len(self.H)
        # The limit laws hold at the MISE minimizer, which the selected matrix need not be.
        optimal_multiple = self._find_optimal_multiple()
        H = self.H * optimal_multiple
        stencil = np.exp(2 * _LOG_STEP * np.array([-1.0, 0.0, 1.0]))
        lower, minimum, upper = pilot.score_scaled_matrices(H, stencil, inverse_n)
        variance = compute_integrated_variance(H, inverse_n)
        curvature = max((lower - 2 * minimum + upper) / _LOG_STEP**2, p * variance)
        roughness = pilot.compute_kernel_means(H, np.zeros(1))[0]
        mise = max(minimum + roughness, variance / 4)
        optimum_error, cv_error = (
            math.sqrt(derivative_variance) / curvature
            for derivative_variance in self._compute_derivative_variances(H, stencil[::2])
        )
        # A low-variance selector is negatively correlated with the optimum, so the errors add.
        sample_size = pilot.fitted_size if self.is_biased else self.n_eff
        pilot_error = _PILOT_ERROR_FACTOR / math.sqrt(sample_size * p**3)
        deviation = _OPTIMUM_ERROR_FACTOR * optimum_error + pilot_error
        deviation += self.cv_fraction * max(_CV_ERROR_FACTOR * cv_error - deviation, 0.0)
        serial = self.serial
        deviation += _ROUGHNESS_ERROR_FACTOR * serial.roughness_error / (p + 4)
        # The inflation itself is uncertain in a series of few autocorrelation times.
        serial_error = math.sqrt((serial.autocorrelation_time - 1) / serial.inflation * inverse_n)
        deviation = min(math.hypot(deviation, self.misfit_error, serial_error), _MAX_LOG_DEVIATION)
        median, bias = 1.0, 0.0
        if self.is_biased:
            median = math.sqrt(optimal_multiple)
            bias = max(pilot.compute_mise(self.H, inverse_n)[0] - minimum, 0.0)
        extension = _CV_DISTANCE_FACTOR * min(self.cv_log_ratio, 0.0)
        lower_deviation = min(math.hypot(deviation, extension), _MAX_LOG_DEVIATION)
        excess_ise = float((curvature * (lower_deviation**2 + deviation**2) / 4 + bias) / mise)
        return BandwidthRatioDistribution(lower_deviation, deviation, excess_ise, median)

    def _find_optimal_multiple(self) -> float:
        """Return the c that minimizes the pilot's MISE at c `H`."""
        multiple, (low, high) = 1.0, _BOUNDED_SEARCH_RANGE
        for _ in range(_MAX_SEARCH_STEPS):
            scores = self.pilot.score_scaled_matrices(
                self.H * multiple, _SEARCH_MULTIPLES, 1 / self.n_eff
            )
            best_index = int(np.argmin(scores))
            multiple *= _SEARCH_MULTIPLES[best_index]
            if 0 < best_index < len(scores) - 1:
                offset, _ = find_parabola_vertex(*scores[best_index - 1 : best_index + 2])
                return multiple * _SEARCH_RATIO**offset
            if self.pilot.has_images and not low < multiple < high:
                break
        return multiple

    def _compute_derivative_variances(self, H: Floats, stencil: Floats) -> tuple[float, float]:
        """Return the variances of D' and delta', by central differences at `stencil` times `H`."""
        pilot, inverse_n = self.pilot, 1 / self.n_eff
        coefficients = np.array([-1.0, 1.0]) / (2 * _LOG_STEP)
        densities = _compute_smoothed_densities(pilot, H, np.r_[2 * stencil, stencil])
        # The Hoeffding projections of the derivatives of CV's two U-statistics.
        square_projection = (1 - inverse_n) * coefficients @ densities[:2]
        cross_projection = coefficients @ densities[2:]

        def compute_degenerate_variance(multiples: Floats, projection: Floats) -> float:
            products = pilot.compute_kernel_product_means(H, *np.meshgrid(multiples, multiples))
            mean_square = coefficients @ products @ coefficients
            variance = mean_square - 2 * projection.var() - projection.mean() ** 2
            return max(variance, mean_square / 4)  # Monte Carlo error could make it negative

        # The projections are smooth, so dependence inflates them more than the kernel estimate.
        time_ratio = self.serial.autocorrelation_time / self.serial.inflation
        linear_factor = 4 * inverse_n * max(time_ratio, 1.0)
        return (
            linear_factor * float((square_projection - cross_projection).var())
            + 2 * inverse_n**2 * compute_degenerate_variance(2 * stencil, square_projection),
            linear_factor * float(cross_projection.var())
            + 8 * inverse_n**2 * compute_degenerate_variance(stencil, cross_projection),
        )


def _compute_smoothed_densities(pilot: PilotDensity, H: Floats, multiples: Floats) -> Floats:
    """Evaluate the pilot convolved with phi_cH at fixed draws from it; one row for each c."""
    weights, means, covariances = pilot.mixture
    H = H[np.ix_(pilot.axis_order, pilot.axis_order)]
    whitener = compute_whitener(H)
    eigenvalues, eigenvectors = np.linalg.eigh(whitener @ covariances @ whitener.T)
    eigenvalues, means = np.maximum(eigenvalues, 1e-12), means @ whitener.T
    probabilities = (np.arange(_DRAW_COUNT) + 0.5) / _DRAW_COUNT
    components = np.searchsorted(np.cumsum(weights)[:-1], probabilities)
    offsets = np.random.default_rng(0).standard_normal((_DRAW_COUNT, len(H)))
    offsets *= np.sqrt(eigenvalues[components])
    draws = means[components] + np.einsum("nab,nb->na", eigenvectors[components], offsets)
    squares = ((draws - means[:, None]) @ eigenvectors) ** 2
    variances = eigenvalues[:, :, None] + multiples
    deviances = squares @ (1 / variances) + np.log(2 * math.pi * variances).sum(axis=1)[:, None]
    return np.tensordot(weights, np.exp(-deviances / 2 - compute_log_volume(H)), 1).T
