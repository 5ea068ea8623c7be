"""Corrections to a spectrum: which frequencies are artifacts of ties, and how high the noise is.

The thresholds are empirical: see benchmarks/tie_quality.py.
"""

import math

import numpy as np

from bandwise._numerics.jit import compile_with_caller
from bandwise._summary.binning import BinGrid, LinearBinCounts, bin_points
from bandwise._summary.spectrum import Spectrum
from bandwise._summary.value_counts import ValueCounts
from bandwise._ties.diagnosis import TieDiagnosis
from bandwise._types import Floats, make_readonly_view

MIN_RESOLVED_ROUNDING_STEP = 1.9  # in grid steps; its Nyquist frequency is then in the spectrum
_MAX_POINTS_PER_INTERVAL = 64
# On a lattice, spreading multiplies the power by sinc^2, which is 0.4 at the Nyquist frequency.
_FULLY_RETAINED_POWER = 0.45
_MIN_REPEAT_Z_SCORE, _CERTAIN_REPEAT_Z_SCORE = 2.0, 3.5  # the correction fades in between these
_MAX_LOG_NOISE_ERROR = 0.4  # with fewer levels, the highest frequencies may well be signal
_MAX_HEAPED_NOISE_ERROR = 0.55  # heaps thin out the usable frequencies without lowering them
_CONSISTENT_Z_SCORE = 3.0
_NOISE_ALLOWANCE = 0.7  # standard errors added, since leftover noise would be taken for signal
_MIN_SUSPECT_FACTOR, _SIGNAL_TO_NOISE = 1.2, 2.5
_MAX_NOISE_POWER = 0.75  # keeps the effective sample size above 1


def bin_unrounding_correction(
    grid: BinGrid, value_counts: ValueCounts, diagnosis: TieDiagnosis
) -> LinearBinCounts | None:
    """Return bin counts that, added to the sample's, spread each layer over its intervals.

    Returns None if no interval is wider than the grid step.
    """
    positions, masses = [], []
    for layer in diagnosis.layers:
        indices = np.flatnonzero((layer.fractions > 0) & (layer.high - layer.low > grid.step))
        if not len(indices):
            continue
        low, widths = layer.low[indices], layer.high[indices] - layer.low[indices]
        weights = layer.fractions[indices] * value_counts.weight_sums[indices]
        sizes = (np.minimum(widths, _MAX_POINTS_PER_INTERVAL * grid.step) / grid.step).astype(
            np.intp
        ) + 1
        stops = sizes.cumsum()
        midpoints = np.arange(0.5, stops[-1]) - (stops - sizes).repeat(sizes)
        points = low.repeat(sizes) + midpoints * (widths / sizes).repeat(sizes)
        positions += [value_counts.values[indices], points]
        masses += [-weights, (weights / sizes).repeat(sizes)]
    if not positions:
        return None
    return bin_points(grid, *(make_readonly_view(np.concatenate(c)) for c in (positions, masses)))


@compile_with_caller
def compute_nyquist_weights(frequencies: Floats, step: float) -> Floats:
    """Return 1 below the frequency pi / `step` and 0 above it, where the power is an alias."""
    return np.minimum(np.maximum(0.5 + (math.pi / step - frequencies) / frequencies[1], 0.0), 1.0)


def compute_retained_power_weights(power: Floats, unrounded_power: Floats) -> Floats:
    """Return 1 where `power` survives the spreading of the intervals, and 0 where it is ripple."""
    retained, total = (np.convolve(p, [1.0, 2.0, 1.0], "same") for p in (unrounded_power, power))
    ratio = retained / np.maximum(_FULLY_RETAINED_POWER * total, 1e-300)
    ratio[0] = 1.0  # spreading preserves the total mass
    return np.square(np.minimum(np.maximum(ratio, 0.0), 1.0) ** 2)


def correct_noise_for_duplicates(
    spectrum: Spectrum, diagnosis: TieDiagnosis, roughness: float
) -> tuple[Spectrum, float]:
    """Raise the noise level of `spectrum` to the mean power in its highest usable octave.

    Returns the new spectrum and the repeat factor, which is 1 unless the increase is significant.
    """
    weights = spectrum.frequency_weights
    noise, repeat_factor, weights = estimate_duplicate_noise(
        spectrum.power,
        np.ones(len(spectrum.power)) if weights is None else weights,
        spectrum.self_pair_power,
        diagnosis.max_repeat_factor,
        diagnosis.is_rounded,
        spectrum.period * roughness,
        spectrum.image_count,
        diagnosis.is_heaped,
    )
    if spectrum.frequency_weights is not None or weights[-1] < 1:
        spectrum = spectrum._replace(frequency_weights=weights)
    return spectrum._replace(self_pair_power=noise), repeat_factor


@compile_with_caller
def estimate_duplicate_noise(
    power: Floats,
    weights: Floats,
    noise: float,
    limit: float,
    is_rounded: bool,
    correlated_count: float,
    image_count: int,
    is_heaped: bool,
) -> tuple[float, float, Floats]:
    """Return the noise power, the repeat factor of at most `limit`, and the frequency weights.

    `correlated_count` adjacent frequencies are worth one independent value of the power.
    """
    stop = int((weights > 0.5).nonzero()[0][-1]) + 1
    octave_weights, octave_power = weights[stop // 2 : stop], power[stop // 2 : stop]
    weight_sum = float(octave_weights.sum())
    log_error = math.sqrt(correlated_count / weight_sum)
    if is_rounded and log_error > (_MAX_HEAPED_NOISE_ERROR if is_heaped else _MAX_LOG_NOISE_ERROR):
        return noise, 1.0, weights
    factor = float((octave_weights * octave_power).sum()) / weight_sum / noise
    factor = max(min(factor, limit), 1.0)
    z_score = math.log(factor) / log_error
    if not is_rounded:
        if math.log(limit / factor) < _CONSISTENT_Z_SCORE * log_error:  # every tie is a duplicate
            factor, z_score = limit, math.inf
    elif z_score < _CERTAIN_REPEAT_Z_SCORE and factor > _MIN_SUSPECT_FACTOR:
        weights = weights * _taper_beyond_signal(power, stop, min(limit, 2 * factor) * noise)
    noise, factor = raise_noise_level(noise, factor, log_error, limit, image_count, z_score)
    return noise, factor, weights


@compile_with_caller
def raise_noise_level(
    noise: float, factor: float, log_error: float, limit: float, image_count: int, z_score: float
) -> tuple[float, float]:
    """Return the noise power with duplicate rows, and the repeat factor, in any dimension.

    `factor` is the mean power at frequencies without signal, over `noise`. Its logarithm has the
    standard error `log_error`. `z_score` is the evidence that the excess comes from duplicates.
    """
    is_significant = z_score >= _CERTAIN_REPEAT_Z_SCORE
    if is_significant:
        factor = min(max(factor, 1.0) * math.exp(_NOISE_ALLOWANCE * log_error), limit)
    else:
        fade = (z_score - _MIN_REPEAT_Z_SCORE) / (_CERTAIN_REPEAT_Z_SCORE - _MIN_REPEAT_Z_SCORE)
        factor **= max(fade, 0.0)
    return min(noise * factor, _MAX_NOISE_POWER / image_count), factor if is_significant else 1.0


@compile_with_caller
def _taper_beyond_signal(power: Floats, stop: int, noise: float) -> Floats:
    """Return weights that fall to 0 at 2.5 times the last frequency that stands above `noise`."""
    signal_size = (power[:stop] - _SIGNAL_TO_NOISE * noise).cumsum().argmax() + 1
    return np.minimum(np.maximum(2.5 - np.arange(len(power)) / signal_size, 0.0), 1.0)
