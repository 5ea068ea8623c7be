"""The bandwidth at which each mode of a one-variable kernel estimate merges into another."""

import math

import numpy as np

from bandwise._models.extrema import LocalExtrema, compute_scaled_slope, find_local_extrema
from bandwise._models.kernel_mixture.mixture import MIN_BANDWIDTH
from bandwise._models.kernel_mixture.univariate import UnivariateEvaluator
from bandwise._types import Floats

# The bandwidth grows by 4% between two scans, and a merge is then located in 8 substeps. That
# gives the documented accuracy of 0.5%.
_GROWTH_FACTOR, _SUBSTEP_COUNT = 1.04, 8
# The remaining constants are heuristic.
_TRACKING_BISECTION_COUNT = 3
_BANDWIDTHS_PER_GAP = 32  # two summation radii of the Gaussian kernel, and a safety factor of 2
_SLOPE_FRACTIONS = np.linspace(0.02, 0.98, 25)  # of the way from a peak to a trough
_MIN_COARSENED_ROWS, _CELLS_PER_BANDWIDTH = 512, 64


def find_merge_bandwidths(evaluator: UnivariateEvaluator, extrema: LocalExtrema) -> Floats:
    """Widen the kernel in steps, and track each peak until it joins the basin of another.

    Of the peaks that come to share a basin, the one nearest to the new maximum survives. The last
    survivor gets infinity.
    """
    period = evaluator.mixture.axes[0].period
    merge_bandwidths = np.full(len(extrema.peaks), math.inf)
    survivors = peak_indices = np.arange(len(extrema.peaks))  # original and current indices
    while len(survivors) > 1:
        evaluator = _merge_close_rows(evaluator)
        wider = evaluator.replace_bandwidth(_choose_next_bandwidth(evaluator, extrema))
        if not evaluator.h < wider.h < 1 / MIN_BANDWIDTH:  # the density is flat from here on
            merge_bandwidths[survivors[1:]] = evaluator.h
            break
        next_extrema = find_local_extrema(wider, _TRACKING_BISECTION_COUNT)
        peaks, start = extrema.peaks[peak_indices], next_extrema.troughs[0]
        wrapped_peaks = start + (peaks - start) % period if period else peaks
        basins = next_extrema.troughs[1:-1].searchsorted(wrapped_peaks)
        displacements = next_extrema.peaks[basins] - wrapped_peaks
        order = np.lexsort((np.abs(displacements), basins))
        is_merged = np.zeros(len(survivors), bool)
        is_merged[order[1:]] = basins[order[1:]] == basins[order[:-1]]
        if is_merged.any():
            troughs = extrema.troughs[peak_indices[is_merged] + (displacements[is_merged] > 0)]
            merge_bandwidths[survivors[is_merged]] = _refine_merge_bandwidths(
                evaluator, wider.h, peaks[is_merged], troughs
            )
        evaluator, extrema = wider, next_extrema
        survivors, peak_indices = survivors[~is_merged], basins[~is_merged]
    return merge_bandwidths


def _choose_next_bandwidth(evaluator: UnivariateEvaluator, extrema: LocalExtrema) -> float:
    starts, stops = evaluator.support_intervals
    h = evaluator.h * _GROWTH_FACTOR
    if 1 < len(starts) == len(extrema.peaks) and not evaluator.mixture.axes[0].period:
        # Each interval has one peak, so no peaks merge until two intervals overlap.
        return h + float((starts[1:] - stops[:-1]).min()) / _BANDWIDTHS_PER_GAP
    return h


def _refine_merge_bandwidths(
    evaluator: UnivariateEvaluator, max_bandwidth: float, peaks: Floats, troughs: Floats
) -> Floats:
    """Return the bandwidth at which the density stops falling from each peak to its trough."""
    offsets = (troughs - peaks)[:, None]
    positions = peaks[:, None] + offsets * _SLOPE_FRACTIONS
    factor = (max_bandwidth / evaluator.h) ** (1 / _SUBSTEP_COUNT)
    bandwidths = np.full(len(peaks), evaluator.h * math.sqrt(factor))
    is_falling = np.ones(len(peaks), bool)
    for k in range(1, _SUBSTEP_COUNT + 1):
        wider = evaluator.replace_bandwidth(evaluator.h * factor**k)
        slopes = compute_scaled_slope(wider, positions.reshape(-1)).reshape(positions.shape)
        is_falling &= (np.sign(offsets) * slopes < 0).any(axis=1)
        bandwidths[is_falling] *= factor
    return bandwidths


def _merge_close_rows(evaluator: UnivariateEvaluator) -> UnivariateEvaluator:
    """Merge the rows of each small cell at their mean, if that halves the number of rows."""
    if len(evaluator.values) < _MIN_COARSENED_ROWS:
        return evaluator
    values, weights = evaluator.sorted_sample
    with np.errstate(over="ignore"):
        cells = np.floor(values / evaluator.h * _CELLS_PER_BANDWIDTH)
    starts = np.flatnonzero(np.r_[True, (cells[1:] != cells[:-1]) | np.isinf(cells[1:])])
    if 2 * len(starts) > len(evaluator.values):
        return evaluator
    masses = np.add.reduceat(weights, starts)
    offsets = values - np.repeat(values[starts], np.diff(np.r_[starts, len(values)]))
    offset_sums = np.add.reduceat(weights * offsets, starts)
    means = values[starts] + offset_sums / np.maximum(masses, np.finfo(np.float64).tiny)
    return UnivariateEvaluator(evaluator.mixture.replace_rows(means[:, None], masses))
