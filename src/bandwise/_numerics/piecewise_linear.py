"""Compiled loops for functions of frequency that are linear between knots."""

import math

import numpy as np
from numba import uint64

from bandwise._numerics.jit import compile_vectorized_loop, compile_with_caller, exp
from bandwise._types import Floats

# Power above this multiple of the noise counts as evidence of signal (heuristic).
_SIGNAL_THRESHOLD = 2.5
_MAX_THRESHOLD_MARGIN = 0.25  # the power is at most 1, which matters in very small samples
_MIN_ODDS = 1e-5  # smaller odds are dropped


@compile_vectorized_loop
def sum_power_at_knots(
    power: Floats, noise_power: float, inflation: Floats, knots: Floats, totals: Floats
) -> tuple[float, int]:
    """Split each frequency k >= 1 linearly between the two adjacent `knots`, in units of R(f).

    Row j of `totals` receives knot j's number of frequencies, and their power over `noise_power`.
    `inflation` is empty, or has a factor on the noise at each frequency. Returns the number of
    frequencies in a unit, and the number of knots used.
    """
    # R(f) is the signal power summed up to the frequency at which the evidence of signal peaks.
    evidence = max_evidence = signal = peak_signal = 0.0
    for k in range(1, len(power)):
        noise = noise_power * inflation[k] if len(inflation) else noise_power
        threshold, limit = _SIGNAL_THRESHOLD * noise, noise + _MAX_THRESHOLD_MARGIN
        evidence += power[k] - (threshold if threshold < limit else limit)
        signal += power[k] - noise
        if evidence > max_evidence:
            max_evidence, peak_signal = evidence, signal
    unit = power[0] + 2 * peak_signal / (1 - noise_power)

    start, j = 1, 0
    while j < len(knots) - 1 and start < len(power):
        stop = _find_stop(knots[j + 1] * unit, start, len(power))
        slope = 1 / (unit * (knots[j + 1] - knots[j]))
        offset = knots[j] / (knots[j + 1] - knots[j])
        upper_count = total = upper_total = 0.0
        for k in range(uint64(start), uint64(stop)):
            upper_weight = k * slope - offset
            upper_count += upper_weight
            total += power[k]
            upper_total += power[k] * upper_weight
        totals[j, 0] += stop - start - upper_count
        totals[j, 1] += (total - upper_total) / noise_power if total > upper_total else 0.0
        totals[j + 1, 0] = upper_count
        totals[j + 1, 1] = upper_total / noise_power if upper_total > 0 else 0.0
        start, j = stop, j + 1
    return unit, j + 1


@compile_vectorized_loop
def average_by_likelihood(
    totals: Floats,
    factor: float,
    coefficients: np.ndarray,
    values: np.ndarray,
    log_odds: np.ndarray,
    odds: np.ndarray,
    mean: Floats,
) -> None:
    """Update `log_odds` by the likelihood, and average each row of `values` by the odds.

    The log likelihood is `factor` * totals.ravel() @ `coefficients`. `odds` is a work array, and
    `mean` receives the averages. This is not left to BLAS, whose rounding would differ between one
    sample and a matrix of samples. The arrays with an element for each candidate are float32.
    """
    for j in range(len(totals)):
        first, second = np.float32(factor * totals[j, 0]), np.float32(factor * totals[j, 1])
        for i in range(len(log_odds)):
            log_odds[i] += first * coefficients[2 * j, i] + second * coefficients[2 * j + 1, i]
    maximum, total = log_odds[0], 0.0
    for i in range(len(log_odds)):
        maximum = log_odds[i] if log_odds[i] > maximum else maximum
    for i in range(len(log_odds)):
        excess = exp(np.float64(log_odds[i] - maximum)) - _MIN_ODDS  # continuous at the cutoff
        excess = excess if excess > 0 else 0.0
        odds[i], total = excess, total + excess
    for j in range(len(mean)):
        weighted_sum = np.float32(0)
        for i in range(len(odds)):
            weighted_sum += odds[i] * values[j, i]
        mean[j] = weighted_sum / total


@compile_with_caller
def multiply_by_piecewise_linear(terms: Floats, knots: Floats, values: Floats) -> Floats:
    """Return terms[k] times the interpolant of (`knots`, `values`) at k; 0 past the last knot."""
    product = np.zeros(len(terms))
    _fill_product(terms, knots, values, product)
    return product


@compile_vectorized_loop
def _fill_product(terms: Floats, knots: Floats, values: Floats, product: Floats) -> None:
    start = 0
    for j in range(len(values) - 1):
        stop = _find_stop(knots[j + 1], start, len(terms))
        slope = (values[j + 1] - values[j]) / (knots[j + 1] - knots[j])
        intercept = values[j] - slope * knots[j]
        for k in range(uint64(start), uint64(stop)):
            product[k] = terms[k] * (intercept + slope * k)
        start = stop


@compile_with_caller
def _find_stop(position: float, start: int, size: int) -> int:
    """Return the first index at or after `position`, clipped to [`start`, `size`]."""
    return size if position > size else math.ceil(position) if position > start else start
