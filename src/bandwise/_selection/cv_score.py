"""The cross-validation score of Hall and Marron, with no correction for ties or dependence."""

from functools import partial

import numpy as np

from bandwise._data import Dataset
from bandwise._kernels import Kernel
from bandwise._numerics.lag_sums import get_fast_fft_length
from bandwise._selection.multivariate.cv_score import compute_multivariate_cv_score
from bandwise._selection.univariate.selectors.lscv import build_cv_criterion
from bandwise._summary.binning import LinearBinCounts, bin_dataset, bin_squared_weights
from bandwise._summary.periodogram import build_bin_grid, compute_self_image_term, compute_spectrum
from bandwise._summary.statistics import SampleStatistics, SamplingPolicy, compute_sample_statistics
from bandwise._types import Floats

_MAX_EXACT_ROWS = 2000
_STEPS_PER_BANDWIDTH = 1024  # binning then changes each pair's term by under 5e-7 of the peak
# The periodogram is exact up to half its maximum lag, so that lag is over twice the cutoff radius.
_MAX_LAG_IN_CUTOFF_RADII = 2.3


def compute_cv_score(
    dataset: Dataset, scales: Floats, correlation: Floats, kernel: Kernel
) -> float:
    """Return CV at one bandwidth: binned for many rows of one variable, else by exact pairs."""
    if dataset.p == 1:
        sampling = SamplingPolicy(0, _MAX_EXACT_ROWS, _MAX_EXACT_ROWS)
        scaled_dataset, statistics = compute_sample_statistics(dataset, sampling)
        period = dataset.axes[0].image_period
        h = min(float(scales[0]), 1e9 * period)  # the estimate is uniform from there on
        magnitude = max(-statistics.low[0], statistics.high[0])
        is_in_float_range = min(h, period) > 1e-290 and h < 1e290 and magnitude < 1e300
        if statistics.sampling_rate < 1 and statistics.n_eff > 2 and is_in_float_range:
            return _compute_binned_cv_score(scaled_dataset, statistics, h, kernel)
    return compute_multivariate_cv_score(dataset, scales, correlation, kernel)


def _compute_binned_cv_score(
    dataset: Dataset, statistics: SampleStatistics, h: float, kernel: Kernel
) -> float:
    axis, center = dataset.axes[0], float(np.median(statistics.sample.values))
    low, high = float(statistics.low[0]), float(statistics.high[0])
    step = min(h, axis.image_period) / _STEPS_PER_BANDWIDTH
    grid, boundary = build_bin_grid(axis, low, high, center, statistics.row_count, step)
    h_steps = h / grid.step
    cutoff_radius = kernel.pair_cutoff_radius * min(h_steps, boundary.cycle)
    max_lag = get_fast_fft_length(_MAX_LAG_IN_CUTOFF_RADII * cutoff_radius)
    squares = statistics.squared_weight_sum
    spectrum = compute_spectrum(
        bin_dataset(dataset, grid), boundary, max_lag, statistics.weight_sum, squares, squares
    )
    if boundary.is_reflecting and statistics.sample.has_weights:
        # The pair of a point and its own image has weight w^2.
        counts = dataset.fold(partial(bin_squared_weights, grid), LinearBinCounts.merge_counts)
        term = compute_self_image_term(counts, boundary, int(spectrum.period))
        spectrum = spectrum._replace(self_image_power=spectrum.self_pair_power / squares * term)
    frequencies, square_terms, cross_terms = build_cv_criterion(spectrum)
    transform = kernel.compute_fourier_transform(h_steps * frequencies)
    return float(transform @ (square_terms * transform - 2 * cross_terms)) / grid.step
