"""Fit the adaptive estimate: bin, find the support, fit the candidates, average and interpolate."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bandwise._models.log_spline.bins import build_bin_edges
from bandwise._models.log_spline.candidates import (
    CANDIDATES,
    CandidateFits,
    Histogram,
    average_candidates,
    compute_weights,
    fit_candidates,
)
from bandwise._models.log_spline.curve import (
    BinEstimates,
    LogDensityCurve,
    build_line_curve,
    build_periodic_curve,
)
from bandwise._models.log_spline.histogram import bin_on_line, build_histogram, crop_to_support
from bandwise._models.log_spline.modes import remove_negligible_modes
from bandwise._models.log_spline.sample import ContinuousSample
from bandwise._support import Axis
from bandwise._types import Floats

# The largest correction of a log density from the mean over a bin to the value at its center.
_MAX_MIDPOINT_CORRECTION = 0.25
# Floats must resolve the bins, and represent the density.
_MIN_RANGE_IN_ULPS = 2048.0
_MAX_LOG_DENSITY = 700.0
# An exponential tail of log(x) with rate r is a power law of x, whose variance is finite only for
# r > 2. With r = 3, the tail's root mean square is 1.7 times the sample's maximum.
_MIN_LOG_SCALE_TAIL_RATE = 3.0


class FitRequest(NamedTuple):
    """A sample to fit, on the transformed scale of `axis`."""

    sample: ContinuousSample
    axis: Axis
    unit: float = 1.0  # the values of `sample` and `axis` are those of the result times this
    is_log: bool = False  # whether the values are logarithms, which have no natural limits


def fit_log_density(sample: ContinuousSample, axis: Axis) -> LogDensityCurve | None:
    """Return the estimate on the transformed scale of `axis`, or None if the fit fails."""
    return fit_log_densities([FitRequest(sample, axis, is_log=axis.log)])[0]


def fit_log_densities(requests: Sequence[FitRequest]) -> list[LogDensityCurve | None]:
    """Return the estimate for each request, or None where the fit fails. They are independent."""
    curves: list[LogDensityCurve | None] = [None] * len(requests)
    on_line = {}
    with np.errstate(all="ignore"):  # a candidate that overflows is dropped
        for index, request in enumerate(requests):
            sample, period = request.sample, request.axis.period
            low, high = float(sample.positions[0]), float(sample.positions[-1])
            if high - low < _MIN_RANGE_IN_ULPS * math.ulp(max(-low, high)):
                continue
            if period:
                curves[index] = _fit_on_circle(sample, period)
            else:
                on_line[index] = request
        for index, curve in zip(on_line, _fit_on_line(list(on_line.values())), strict=False):
            curves[index] = curve
        return [
            curve and _rescale_valid_curve(curve, request.unit)
            for curve, request in zip(curves, requests, strict=True)
        ]


def _rescale_valid_curve(curve: LogDensityCurve, unit: float) -> LogDensityCurve | None:
    """Divide the knots by `unit`. Return None if floats cannot represent the result."""
    if unit != 1:
        coefficients = curve.coefficients + np.array([math.log(unit), 0, 0, 0])
        curve = curve._replace(knots=curve.knots / unit, coefficients=coefficients)
    knots, coefficients, variances, _ = curve
    is_valid = (
        np.isfinite(np.concatenate([knots, coefficients.ravel(), variances])).all()
        and coefficients[:, 0].max() <= _MAX_LOG_DENSITY
        and (knots[1:] > knots[:-1]).all()
    )
    return curve if is_valid else None


def _fit_on_line(requests: Sequence[FitRequest]) -> Iterator[LogDensityCurve | None]:
    binned = crop_to_support(
        [
            bin_on_line(each.sample, each.axis.reflection_bounds, not each.is_log)
            for each in requests
        ]
    )
    fits = fit_candidates([each.histogram for each in binned], CANDIDATES)
    weights = compute_weights(fits, CANDIDATES, np.array([each.sample.size for each in requests]))
    probabilities, variances = average_candidates(fits, weights)
    for index, (sample, _, unit, is_log) in enumerate(requests):
        if math.isnan(weights[index, 0]):
            yield None
            continue
        (histogram, ends, _), bins = binned[index], slice(*fits.offsets[index : index + 2])
        estimates = _estimate_centers(sample, histogram, probabilities[bins], variances[bins])
        extremes = float(sample.positions[0]), float(sample.positions[-1])
        min_upper_rate = _MIN_LOG_SCALE_TAIL_RATE / unit if is_log else 0.0
        yield build_line_curve(estimates, extremes, ends, sample.size, min_upper_rate)


def _fit_on_circle(sample: ContinuousSample, period: float) -> LogDensityCurve | None:
    """Fit three consecutive periods on the line, and blend the copies of each bin."""
    histogram = build_histogram(sample, build_bin_edges(sample, 0.0, period, None))
    edges, bin_count = histogram.edges, len(histogram.counts)
    edges = np.concatenate([edges[:-1] - period, edges[:-1], edges + period])
    unrolled = Histogram(edges, np.tile(histogram.counts, 3), np.tile(histogram.precisions, 3))
    fits = fit_candidates([unrolled], CANDIDATES)
    if not np.isfinite(fits.log_likelihoods).any():
        return None
    # The weight of a copy decreases linearly with its distance from the middle. The blend is then
    # continuous across the seam, and the half period at each end has no part in it.
    centers = (edges[1:] + edges[:-1]) / (2 * period)
    copy_weights = np.maximum(1 - np.abs(centers - 0.5), 0)[:, None]
    log_probabilities, variances = (
        (each * copy_weights).reshape(3, bin_count, -1).sum(axis=0) for each in fits[:2]
    )
    log_probabilities -= np.log(np.exp(log_probabilities).sum(axis=0))
    likelihoods, degrees, complexities = (total / 3 for total in fits[2:5])
    fits = CandidateFits(
        log_probabilities, variances, likelihoods, degrees, complexities, fits.offsets // 3
    )
    averages = average_candidates(fits, compute_weights(fits, CANDIDATES, np.array([sample.size])))
    return build_periodic_curve(_estimate_centers(sample, histogram, *averages, True), period)


def _estimate_centers(
    sample: ContinuousSample,
    histogram: Histogram,
    probabilities: Floats,
    variances: Floats,
    is_periodic: bool = False,
) -> BinEstimates:
    """Convert the probabilities of the bins to log densities at their centers."""
    edges = histogram.edges
    widths = edges[1:] - edges[:-1]
    min_width = widths.min()
    relative_widths = widths / min_width
    densities = probabilities / relative_widths
    if sample.rounding and len(widths) > 2:
        # Rounding can make the bins wide, and a bin's mean is f + width^2 f'' / 24 at its center.
        steps = (relative_widths[1:] + relative_widths[:-1]) / 2
        slopes = (densities[1:] - densities[:-1]) / steps
        curvatures = (slopes[1:] - slopes[:-1]) * 2 / (steps[1:] + steps[:-1])
        corrections = relative_widths[1:-1] ** 2 * curvatures / (24 * densities[1:-1])
        densities[1:-1] *= 1 - corrections.clip(-_MAX_MIDPOINT_CORRECTION, _MAX_MIDPOINT_CORRECTION)
    densities = remove_negligible_modes(densities, relative_widths * sample.size, is_periodic)
    log_densities = np.log(densities) - np.log(min_width)
    return BinEstimates(edges[:-1] + widths / 2, log_densities, variances)
