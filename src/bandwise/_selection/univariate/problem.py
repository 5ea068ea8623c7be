"""The input of a univariate selector: one variable on one grid, with lengths in grid steps."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bandwise._kernels import GAUSSIAN, Kernel
from bandwise._numerics.quadratic_criterion import QuadraticCriterion
from bandwise._selection.univariate.binned_sample import BinnedSample
from bandwise._selection.univariate.search import (
    CriterionKind,
    ScalarSelectionResult,
    minimize_criterion,
    minimize_smooth_criterion,
)
from bandwise._selection.univariate.summary import SampleSummary
from bandwise._summary.aggregated_points import MAX_POSITION
from bandwise._summary.binning import bin_points
from bandwise._summary.periodogram import (
    compute_periodogram,
    compute_self_image_term,
    compute_spectrum,
)
from bandwise._summary.spectrum import Spectrum, compute_gaussian_moment
from bandwise._ties import NO_TIES
from bandwise._ties.corrections import (
    MIN_RESOLVED_ROUNDING_STEP,
    bin_unrounding_correction,
    compute_nyquist_weights,
    compute_retained_power_weights,
    correct_noise_for_duplicates,
)
from bandwise._types import Floats, make_readonly_view

MIN_BANDWIDTH_STEPS = 3.0  # a narrower kernel passes frequencies that binning has aliased
MAX_LAG_IN_BANDWIDTHS = 8  # pair distances are retained up to this many bandwidths
NORMAL_IQR = 1.349  # the interquartile range of the standard normal distribution


class _WeightedPositions(NamedTuple):
    positions: Floats
    normalized_weights: Floats
    observation_weights: Floats  # the normalized weight of one observation at each position


@dataclass(frozen=True, eq=False)
class UnivariateProblem:
    """A spectrum that is valid for bandwidths from `MIN_BANDWIDTH_STEPS` to `max_bandwidth`."""

    summary: SampleSummary
    binned: BinnedSample
    kernel: Kernel
    spectrum: Spectrum  # of the continuous part, corrected for ties
    max_bandwidth: float
    is_closed: bool  # whether the spectrum covers a whole circle or interval
    repeat_factor: float  # the factor by which duplicate rows raise the noise

    @property
    def step(self) -> float:
        """The grid step, on the scale of the summary's values."""
        return self.binned.bin_counts.grid.step

    @property
    def n(self) -> float:
        """The effective number of points in the spectrum, mirror images included."""
        return 1 / self.spectrum.self_pair_power

    @property
    def observation_count(self) -> float:
        """The effective number of observations, mirror images excluded."""
        return self.n / self.spectrum.image_count

    def minimize_ise(
        self,
        criterion: QuadraticCriterion,
        kind: CriterionKind = CriterionKind.ISE_ESTIMATE,
        uniform_margin: float = 0.0,
    ) -> ScalarSelectionResult:
        """Return the bandwidth that minimizes an estimate of ISE.

        On a circle or an interval, the uniform density is selected unless its score exceeds the
        minimum by more than `uniform_margin`.
        """
        is_smooth = kind is CriterionKind.POSTERIOR_ISE
        minimize = minimize_smooth_criterion if is_smooth else minimize_criterion
        result = minimize(
            criterion, self.kernel, MIN_BANDWIDTH_STEPS, self.max_bandwidth, kind=kind
        )
        if self.is_closed and result.curve.score[-1] * (1 + 1e-7) <= result.score + uniform_margin:
            return result._replace(h=self.max_bandwidth, active_bound=1)
        return result

    def estimate_psi(self, order: int, pilot_bandwidth: float) -> float:
        """Estimate the integral of (f^(order / 2))^2 with a Gaussian of `pilot_bandwidth`, g.

        It is the absolute mean of K_g^(order)(X_i - X_j) over all pairs, self-pairs included.
        """
        period = float(self.spectrum.period)
        moment = compute_gaussian_moment(self._quadrature_terms, period, order, pilot_bandwidth)
        return max(moment, 1e-200)  # on a circle it underflows for a wide pilot

    def clip_to_domain(self, h: float, pilot_bandwidth: float = 0.0) -> ScalarSelectionResult:
        """Return the result for `h`, limited to `max_bandwidth` on a circle or an interval."""
        if self.is_closed and h > self.max_bandwidth:
            return ScalarSelectionResult(self.max_bandwidth, active_bound=1)
        return ScalarSelectionResult(h, pilot_bandwidth=pilot_bandwidth)

    def convert_gaussian_bandwidth(self, h: float) -> float:
        """Return the bandwidth of the second-order `kernel` equivalent to a Gaussian's `h`."""
        return h * (self.kernel.roughness / GAUSSIAN.roughness) ** 0.2

    @cached_property
    def standard_deviation(self) -> float:
        """The sample standard deviation, with the n - 1 divisor."""
        positions, weights, _ = self._weighted_positions
        deviations = positions - weights @ positions
        divisor = max(1 - self.spectrum.image_count / self.n, 1e-9)
        return math.sqrt(max(float(weights @ (deviations * deviations)) / divisor, 1e-6))

    def estimate_robust_scale(self, normal_iqr: float = NORMAL_IQR) -> float:
        """Return min(standard deviation, IQR / `normal_iqr`), ignoring an IQR of 0."""
        positions, weights, observation_weights = self._weighted_positions
        cumulative = weights.cumsum()
        # Each observation is ranked at the midpoint of its weight, so the result is symmetric.
        half = np.minimum(observation_weights, weights) / 2
        ranks = np.stack([cumulative - weights + half, cumulative - half], 1).ravel()
        quarter = (ranks[-1] - ranks[0]) / 4
        low, high = np.interp([ranks[0] + quarter, ranks[-1] - quarter], ranks, positions.repeat(2))
        return min(self.standard_deviation, float(high - low) / normal_iqr or math.inf)

    def compute_value_positions(self) -> Floats:
        """Return the summary's distinct values in grid coordinates."""
        grid = self.binned.bin_counts.grid
        with np.errstate(over="ignore"):
            positions = (self.summary.value_counts.values - grid.origin) / grid.step
        return np.clip(positions, -MAX_POSITION, MAX_POSITION)

    @cached_property
    def _quadrature_terms(self) -> Floats:
        return self.spectrum.apply_quadrature_weights(self.spectrum.corrected_power)

    @cached_property
    def _weighted_positions(self) -> _WeightedPositions:
        summary, value_counts = self.summary, self.summary.value_counts
        if summary.is_complete:
            weights = summary.compute_continuous_masses() / summary.weight_sum
            row_weights = value_counts.weight_sums / value_counts.counts / summary.weight_sum
            mask, positions = weights > 0, self.compute_value_positions()
            return _WeightedPositions(positions[mask], weights[mask], row_weights[mask])
        positions, masses = self.binned.bin_counts.get_occupied_nodes()
        if summary.axis.period:
            positions, masses = self.binned.boundary.add_images(positions + 1, masses)
        mask = masses > 1e-13 * summary.statistics.weight_sum  # above a subtracted atom's residue
        weights = masses[mask] / summary.weight_sum
        positions = np.clip(positions[mask], -MAX_POSITION, MAX_POSITION)
        return _WeightedPositions(positions, weights, weights)


def build_problem(
    summary: SampleSummary, binned: BinnedSample, kernel: Kernel, max_lag: int
) -> UnivariateProblem:
    """Return the problem for `binned`, with pair distances up to `max_lag` grid steps."""
    boundary = binned.boundary
    spectrum = compute_spectrum(
        binned.bin_counts,
        boundary,
        max_lag,
        summary.weight_sum,
        summary.squared_weight_sum,
        binned.self_pair_sum,
    )
    if boundary.is_reflecting and summary.is_complete and len(summary.statistics.sample.weights):
        spectrum = _reweight_self_images(spectrum, summary, binned)
    repeat_factor, independent_noise = 1.0, spectrum.self_pair_power
    if summary.ties is not NO_TIES:
        spectrum, repeat_factor = _correct_for_ties(spectrum, summary, binned, max_lag)
    if (blocks := summary.dependence.blocks) is not None:
        step = binned.bin_counts.grid.step
        noise = independent_noise * blocks.compute_frequency_inflation(spectrum.frequencies, step)
        # The blocks already include consecutive duplicates, so the larger noise level applies.
        inflation = np.maximum(noise / spectrum.self_pair_power, 1.0)
        spectrum = spectrum._replace(noise_inflation=inflation)
    is_closed = spectrum.period == boundary.cycle
    max_bandwidth = boundary.cycle / 2 if is_closed else max_lag / MAX_LAG_IN_BANDWIDTHS
    return UnivariateProblem(
        summary, binned, kernel, spectrum, max_bandwidth, is_closed, repeat_factor
    )


def _reweight_self_images(
    spectrum: Spectrum, summary: SampleSummary, binned: BinnedSample
) -> Spectrum:
    """Weight each point's pair with its own image by w^2, where the default approximates by w."""
    value_counts = summary.value_counts
    squared_weights = value_counts.squared_weight_sums * summary.compute_continuous_fractions()
    points = make_readonly_view(value_counts.values), make_readonly_view(squared_weights)
    bin_counts = bin_points(binned.bin_counts.grid, *points)
    term = compute_self_image_term(bin_counts, binned.boundary, int(spectrum.period))
    factor = spectrum.self_pair_power / summary.squared_weight_sum
    return spectrum._replace(self_image_power=factor * term)


def _correct_for_ties(
    spectrum: Spectrum, summary: SampleSummary, binned: BinnedSample, max_lag: int
) -> tuple[Spectrum, float]:
    """Return the spectrum without the artifacts of rounding, and the repeat factor."""
    ties, grid = summary.ties, binned.bin_counts.grid
    if ties.step > MIN_RESOLVED_ROUNDING_STEP * grid.step:
        rounding_step = ties.step / grid.step
        weights = compute_nyquist_weights(spectrum.frequencies, rounding_step)
        spectrum = spectrum._replace(frequency_weights=weights, rounding_step=rounding_step)
    if correction := bin_unrounding_correction(grid, summary.value_counts, ties):
        bin_counts = binned.bin_counts.merge_counts(correction)
        bin_counts = bin_counts._replace(squared_weight_sum=0.0, binning_variance=0.0)
        _, power = compute_periodogram(bin_counts, binned.boundary, max_lag, int(spectrum.period))
        unrounded_power = power / summary.weight_sum**2
        weights = compute_retained_power_weights(spectrum.power, unrounded_power)
        if spectrum.frequency_weights is not None:
            weights = weights * spectrum.frequency_weights
        spectrum = spectrum._replace(frequency_weights=weights)
    if ties.max_repeat_factor > 1:
        spectrum, factor = correct_noise_for_duplicates(
            spectrum, ties, summary.roughness * grid.step
        )
        # Popular values must not be resolved either, but they do not reduce the sample size.
        return spectrum, 1.0 if ties.has_popular_values(
            summary.value_counts.counts, factor
        ) else factor
    return spectrum, 1.0
