"""The distribution of this sample's ISE-optimal bandwidth, h_ISE, for one variable.

Hall and Marron give the limit distribution of h_ISE about a selector. It assumes a known density,
and convergence to it is too slow for practical use. This module instead simulates densities that
could have generated the sample, each a spectrum from the posterior plus noise with the sample's
covariance, and minimizes the ISE of each.
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from bandwise._data.dataset import EMPTY_ARRAY
from bandwise._kernels import Kernel
from bandwise._numerics.lag_sums import get_fast_fft_length
from bandwise._numerics.parabola import find_parabola_vertex
from bandwise._numerics.quadratic_criterion import QuadraticCriterion
from bandwise._records import BandwidthRatioDistribution
from bandwise._selection.univariate.posterior import SpectralPosterior
from bandwise._selection.univariate.problem import MIN_BANDWIDTH_STEPS, UnivariateProblem
from bandwise._selection.univariate.search import (
    CriterionKind,
    ScalarSelectionResult,
    minimize_smooth_criterion,
)
from bandwise._summary.binning import LinearBinCounts
from bandwise._summary.periodogram import BoundaryCondition, wrap_masses
from bandwise._summary.spectrum import Spectrum
from bandwise._types import Floats

# The discretization of the simulation (heuristic).
_DRAW_COUNT = 400
_TAIL_COUNT = _DRAW_COUNT // 20  # the distribution is matched at its 5% and 95% points
_TAIL_Z_SCORE = 1.645
_LOG_RATIOS = np.linspace(-1, 1, 41) * math.log(8)  # the values of log(h / center) that are scored
_NOISE_BANDS = 2.0 ** np.arange(-7, 4.6, 0.5)  # the values of h t at which noise is drawn
_POOLING_RATIO = 1.025  # frequencies within this ratio are summed
_GOLDEN_RATIO_CONJUGATE = 0.6180339887  # generates a low-discrepancy sequence


class IntervalParameters(NamedTuple):
    """Empirical constants, which equalize coverage over densities: benchmarks/fit_interval.py."""

    # Factors on the simulated 5% and 95% points.
    lower_factor: float = 0.8
    upper_factor: float = 0.86
    # The extension toward the CV bandwidth, added in quadrature: a factor on the distance to it,
    # and a limit on the excess over that distance. Disagreement suggests a misspecified prior.
    cv_distance_factor: float = 2.6
    max_cv_overshoot: float = 0.23
    # The widening for each factor of 10 in n above 1,000, since no candidate spectrum is exact.
    misfit_per_decade: float = 0.11
    # The extension for detail that rounding may hide, once its step reaches the bandwidth.
    rounding_extension: float = 0.3


FITTED_INTERVAL = IntervalParameters()
_MAX_MISFIT_DECADES = 1.3
_MIN_LOG_WIDTH = 0.05
# The extension for the uncertainty of the noise inflation in a series, as a factor on
# sqrt(autocorrelation time / n). Empirical: benchmarks/dependence_quality.py.
_SERIAL_EXTENSION = 2.5


class IntervalSimulation(NamedTuple):
    """The output of the simulation, before calibration. The center is the default's bandwidth."""

    low: float  # the 5% point of log(h_ISE / center)
    high: float  # the 95% point
    cv_distance: float  # log(h_CV / center)
    n: float
    relative_rounding_step: float  # over the center
    relative_serial_time: float  # the excess autocorrelation time over n; 0 for independent rows
    excess_ise: float
    center_ratio: float  # center / the selected bandwidth

    def calibrate_distribution(
        self, parameters: IntervalParameters = FITTED_INTERVAL
    ) -> BandwidthRatioDistribution:
        """Return the distribution of h_ISE / h."""
        distance = abs(self.cv_distance)
        extension = min(
            parameters.cv_distance_factor * distance, distance + parameters.max_cv_overshoot
        )
        cv_below, cv_above = (extension, 0.0) if self.cv_distance < 0 else (0.0, extension)
        decades = min(max(math.log10(self.n / 1000), 0), _MAX_MISFIT_DECADES)
        misfit = 1 + parameters.misfit_per_decade * decades
        low, high = misfit * self.low, misfit * self.high
        min_side = max(high - low, _MIN_LOG_WIDTH) / 8
        rounding = parameters.rounding_extension * min(self.relative_rounding_step, 1.0) ** 2
        serial = _SERIAL_EXTENSION * math.sqrt(self.relative_serial_time)
        lower = math.hypot(
            parameters.lower_factor * max(-low, min_side), cv_below, rounding, serial
        )
        upper = math.hypot(
            parameters.upper_factor * max(high, min_side), cv_above, rounding / 4, serial
        )
        return BandwidthRatioDistribution(
            lower / _TAIL_Z_SCORE, upper / _TAIL_Z_SCORE, self.excess_ise, self.center_ratio
        )


class _PooledSpectrum(NamedTuple):
    """Quadrature terms of a spectrum, summed over adjacent frequencies."""

    frequencies: Floats
    power: Floats
    reliable_power: Floats  # without the artifacts of rounding
    cv_cross_terms: Floats
    excess_noise: Floats  # the expected noise power that exceeds the reliable power


@dataclass(eq=False, slots=True)
class UnivariateIntervalEstimator:
    """An `IntervalEstimator` that holds only the binned sample. Lengths are in grid steps."""

    spectrum: Spectrum
    bin_counts: LinearBinCounts
    boundary: BoundaryCondition
    kernel: Kernel
    max_bandwidth: float
    h: float
    kind: CriterionKind  # of the criterion that `h` minimizes

    def __call__(self) -> BandwidthRatioDistribution:
        return self.simulate_optimal_bandwidths().calibrate_distribution()

    def simulate_optimal_bandwidths(self) -> IntervalSimulation:
        """Draw densities from the posterior, and summarize their ISE-optimal bandwidths."""
        spectrum = self.spectrum
        posterior, pooled = SpectralPosterior.from_spectrum(spectrum), _pool_spectrum(spectrum)
        t, power, reliable_power = pooled.frequencies, pooled.power, pooled.reliable_power
        knots = posterior.knot_positions * (2 * math.pi / spectrum.period)
        knot_basis = _build_linear_basis(t, knots)
        center = cv_bandwidth = self.h
        if self.kind is not CriterionKind.POSTERIOR_ISE:
            cross_terms = reliable_power * (posterior.mean_signal_fractions @ knot_basis)
            center = self._find_minimizer(QuadraticCriterion(t, power, cross_terms))
        if self.kind is not CriterionKind.CROSS_VALIDATION or len(spectrum.noise_inflation):
            cv_bandwidth = self._find_minimizer(QuadraticCriterion(t, power, pooled.cv_cross_terms))

        # The last bandwidth is the selected one.
        candidates = np.minimum(center * np.exp(_LOG_RATIOS), max(self.max_bandwidth, center))
        transform = self.kernel.compute_fourier_transform(
            np.append(candidates, self.h)[:, None] * t
        )
        squared_norms = transform**2 @ power
        knot_cross_terms = (transform * reliable_power) @ knot_basis.T
        # The mean of K^ over each band, weighted by power. A band without power has no noise.
        bands = _NOISE_BANDS / center
        min_power = 1e-6 * spectrum.self_pair_power * t[1]
        band_weights = _build_linear_basis(t, bands) * np.maximum(reliable_power, min_power)
        band_transform = transform @ band_weights.T / np.maximum(band_weights.sum(axis=1), 1e-300)
        knots_to_bands = _build_linear_basis(bands, knots).T
        noise = self._compute_noise_covariance_root(center) @ _get_standard_normal_draws()

        def simulate_ise(signal_fractions: Floats) -> Floats:
            """Return the ISE up to a constant, shaped (bandwidths, draws)."""
            band_fractions = knots_to_bands @ signal_fractions
            band_noise = np.sqrt(band_fractions) * noise
            cross_terms = knot_cross_terms @ signal_fractions + band_transform @ band_noise
            offsets = (band_fractions * band_noise).sum(axis=0)
            return squared_norms[:, None] - 2 * cross_terms + 2 * offsets

        fractions = _draw_signal_fractions(posterior, posterior.log_odds)
        ise = simulate_ise(fractions)
        minimum = _find_column_minima(ise[:-1])[1].mean()
        roughness = (knot_basis @ reliable_power) @ fractions**2
        roughness += (knot_basis @ pooled.excess_noise) @ fractions
        min_ise = self.kernel.roughness * spectrum.self_pair_power / center / 4
        optimal_ise = max(float(minimum + roughness.mean()), min_ise)
        excess_ise = max(float((ise[-1].mean() - minimum) / optimal_ise), 0.0)

        # The prior penalizes detail that is too weak to detect, but the interval must allow it.
        fractions = _draw_signal_fractions(posterior, posterior.log_odds - posterior.log_prior)
        log_ratios = np.sort(_find_column_minima(simulate_ise(fractions)[:-1])[0])
        return IntervalSimulation(
            low=log_ratios[_TAIL_COUNT],
            high=log_ratios[-_TAIL_COUNT - 1],
            cv_distance=math.log(cv_bandwidth / center),
            n=1 / spectrum.self_pair_power,
            relative_rounding_step=spectrum.rounding_step / center,
            relative_serial_time=(spectrum.noise_inflation.max(initial=1) - 1)
            * spectrum.self_pair_power,
            excess_ise=excess_ise,
            center_ratio=center / self.h,
        )

    def _find_minimizer(self, criterion: QuadraticCriterion) -> float:
        return minimize_smooth_criterion(
            criterion, self.kernel, MIN_BANDWIDTH_STEPS, self.max_bandwidth
        ).h

    def _compute_noise_covariance_root(self, h: float) -> Floats:
        """Return a square root of the covariance, between bands, of the cross term's errors.

        In each band the error is a sample mean of the band-filtered estimate, so its variance is
        the variance of that function over the data.
        """
        spectrum, bin_counts = self.spectrum, self.bin_counts
        # Wrapping the far tails has little effect. The bulk spans more bandwidths as n grows.
        period = min(spectrum.period, h * (384 if spectrum.self_pair_power > 1e-7 else 768))
        size = get_fast_fft_length(8 * period / h)
        if bin_counts.outer_masses.sum() < 0.02 * bin_counts.window.sum():  # costly and negligible
            bin_counts = bin_counts._replace(outer_nodes=EMPTY_ARRAY, outer_masses=EMPTY_ARRAY)
        nodes, masses = self.boundary.add_images(*bin_counts.get_occupied_nodes())
        histogram = wrap_masses(nodes * (size / period) + 0.5, masses / masses.sum(), size)
        transform = np.fft.rfft(histogram)
        t = np.arange(len(transform), dtype=np.float64) * (2 * math.pi / period)
        filters = _build_linear_basis(t, _NOISE_BANDS / h) * transform
        if spectrum.frequency_weights is not None:
            filters *= np.interp(t, spectrum.frequencies, spectrum.frequency_weights)
        if len(spectrum.noise_inflation):
            filters *= np.sqrt(np.interp(t, spectrum.frequencies, spectrum.noise_inflation))
        filtered = np.fft.irfft(filters, size) * (size / period)
        probabilities = np.maximum(np.fft.irfft(transform * np.exp(-((t * h) ** 2) / 8), size), 0)
        filtered -= (filtered @ probabilities / probabilities.sum())[:, None]
        covariance = (filtered * probabilities) @ filtered.T
        covariance *= spectrum.self_pair_power * spectrum.image_count
        eigenvalues, eigenvectors = np.linalg.eigh(covariance)
        return (eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))) @ eigenvectors.T


def build_interval_estimator(
    problem: UnivariateProblem, result: ScalarSelectionResult
) -> UnivariateIntervalEstimator | str:
    """Return the estimator of the interval, or the reason why it is undefined."""
    if problem.kernel.order > 2:
        return (
            f"its coverage is known for second-order kernels only, not {problem.kernel.name!r}. "
            'Use kernel="gaussian"'
        )
    return UnivariateIntervalEstimator(
        problem.spectrum,
        problem.binned.bin_counts,
        problem.binned.boundary,
        problem.kernel,
        problem.max_bandwidth,
        result.h,
        result.kind,
    )


def _pool_spectrum(spectrum: Spectrum) -> _PooledSpectrum:
    size, noise_power = len(spectrum.power), spectrum.self_pair_power
    exponents = np.arange(math.log(size) / math.log(_POOLING_RATIO))
    starts = np.unique((_POOLING_RATIO**exponents).astype(np.intp))
    starts = np.r_[0, starts[starts < size]]

    def pool_terms(values: Floats) -> Floats:
        return spectrum.apply_quadrature_weights(np.add.reduceat(values, starts))

    weights = np.maximum(spectrum.power, 1e-3 * noise_power)
    frequencies = np.sqrt(pool_terms(weights * spectrum.frequencies**2) / pool_terms(weights))
    power, factor = pool_terms(spectrum.power), spectrum.compute_cross_term_factor()
    reliable_power = power if factor is None else pool_terms(spectrum.power * factor)
    inflation = spectrum.noise_inflation if len(spectrum.noise_inflation) else np.ones(size)
    counts = pool_terms(np.ones(size))
    pooled_noise = noise_power * pool_terms(inflation) / counts
    cv_cross_terms = pool_terms(spectrum.corrected_power - spectrum.self_image_power)
    cv_cross_terms -= pooled_noise * counts
    cv_cross_terms /= 1 - pooled_noise * spectrum.image_count
    excess_noise = pooled_noise * np.maximum(counts - reliable_power, 0)
    return _PooledSpectrum(frequencies, power, reliable_power, cv_cross_terms, excess_noise)


def _draw_signal_fractions(posterior: SpectralPosterior, log_odds: np.ndarray) -> Floats:
    """Return the signal fractions, shaped (knots, draws), of quasi-random candidate spectra."""
    odds = np.exp(np.maximum(log_odds - log_odds.max(), -40)).cumsum(dtype=np.float64)
    quantiles = (np.arange(_DRAW_COUNT) + 0.5) * _GOLDEN_RATIO_CONJUGATE % 1
    return posterior.signal_fractions[:, odds.searchsorted(quantiles * odds[-1])].astype(np.float64)


def _build_linear_basis(points: Floats, knots: Floats) -> Floats:
    """Return the matrix whose row j has the weight of knot j in interpolation at `points`."""
    indices = np.arange(len(knots))
    return np.maximum(1 - np.abs(np.interp(points, knots, indices) - indices[:, None]), 0)


def _find_column_minima(curves: Floats) -> tuple[Floats, Floats]:
    """Return the position in `_LOG_RATIOS` and the value of each column's minimum."""
    rows, columns = curves.argmin(axis=0).clip(1, len(curves) - 2), np.arange(_DRAW_COUNT)
    offsets, minima = find_parabola_vertex(*(curves[rows + k, columns] for k in (-1, 0, 1)))
    return _LOG_RATIOS[rows] + offsets * (_LOG_RATIOS[1] - _LOG_RATIOS[0]), minima


@cache
def _get_standard_normal_draws() -> Floats:
    """Return fixed draws whose sample mean is exactly 0, and covariance exactly the identity."""
    draws = np.random.default_rng(0).standard_normal((_DRAW_COUNT // 2, len(_NOISE_BANDS)))
    half = np.linalg.qr(draws)[0]
    return np.hstack([half.T, -half.T]) * math.sqrt(_DRAW_COUNT / 2)
