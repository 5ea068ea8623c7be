"""Weighted EM for the mixtures of `gaussian_mixture`, whose folded axes are uncorrelated.

The sum over images then factors by axis, so its cost is linear in the number of folded axes. The
adaptive estimate needs correlated folded axes, and its EM therefore enumerates the joint images.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import uint64

from bandwise._numerics.gaussian_mixture import (
    BoundaryImageMaps,
    GaussianMixtureParameters,
    factorize_cholesky,
)
from bandwise._numerics.jit import bits_of, compile_vectorized_loop, exp, float_of
from bandwise._types import Floats, Ints

# The weight of the prior on a component's shape, in observations per axis. Empirical, see
# benchmarks/joint_quality.py.
_SHAPE_PRIOR_COUNT = 2.0
_NEGLIGIBLE_SQUARE = 30.0  # an image with this much more squared distance has under 1e-6 the mass
# These three keep intermediate results clear of slow denormals.
_MIN_LOG_RATIO = -200.0
_MIN_DENSITY = 1e-250
_MAX_SQUARE = 1300.0


class MixtureFit(NamedTuple):
    """The result of EM. `log_likelihood` omits the constant -p log(2 pi) / 2 per observation."""

    mixture: GaussianMixtureParameters
    log_likelihood: float
    responsibilities: Floats  # shape (k, n)


def run_expectation_maximization(
    coordinates: Floats,
    counts: Floats,
    images: BoundaryImageMaps,
    variance_limits: Floats,
    initial: GaussianMixtureParameters,
    step_count: int,
) -> MixtureFit:
    """Run `step_count` EM steps on points with `coordinates` of shape (p, n).

    `variance_limits` has two rows: the variance added on each axis, and the maximum variance.
    """
    p, point_count = coordinates.shape
    mixture = GaussianMixtureParameters(*(np.array(array, order="C") for array in initial))
    component_count = len(mixture.weights)
    responsibilities = np.empty((component_count, point_count))
    image_moments = np.empty((component_count, 2, p - images.unbounded_count, point_count))
    inputs = coordinates, counts, *images, variance_limits
    log_likelihood = _iterate_em(*inputs, *mixture, responsibilities, image_moments, step_count)
    return MixtureFit(mixture, log_likelihood, responsibilities)


@compile_vectorized_loop
def _iterate_em(
    coordinates: Floats,
    counts: Floats,
    unbounded_count: int,
    transforms: Floats,
    offsets: Ints,
    variance_limits: Floats,
    weights: Floats,
    means: Floats,
    covariances: Floats,
    responsibilities: Floats,
    image_moments: Floats,
    step_count: int,
) -> float:
    """Run EM in place, and return the log-likelihood.

    `image_moments` receives the first two moments of each point's images about each mean.
    """
    p, n = coordinates.shape
    component_count = len(weights)
    root, deviations, max_logs, totals = (
        np.empty((p, p)),
        np.empty((p, n)),
        np.empty(n),
        np.empty(n),
    )
    mean_shape, scales = np.empty((p, p)), np.empty(component_count)
    extents = np.empty((p, 2))
    for a in range(unbounded_count, p):
        low, high = np.inf, -np.inf
        for j in range(n):
            low, high = min(low, coordinates[a, j]), max(high, coordinates[a, j])
        extents[a, 0], extents[a, 1] = (high + low) / 2, (high - low) / 2
    for step in range(step_count + 1):
        for j in range(n):
            max_logs[j] = -np.inf
        for a in range(p):
            for b in range(p):
                mean_shape[a, b] = 0.0
        mean_log_scale = 0.0
        for c in range(component_count):
            log_volume, log_densities = (
                factorize_cholesky(covariances[c], root),
                responsibilities[c],
            )
            scales[c] = math.exp(2 * log_volume / p)
            mean_log_scale += weights[c] * 2 * log_volume / p
            log_peak = math.log(weights[c]) - log_volume
            for j in range(n):
                log_densities[j] = log_peak
            for a in range(p):
                mean, inverse_scale = means[c, a], 1 / root[a, a]
                for b in range(p):
                    mean_shape[a, b] += weights[c] * covariances[c, a, b] / scales[c]
                if a >= unbounded_count:
                    axis_transforms = transforms[
                        offsets[a - unbounded_count] : offsets[a - unbounded_count + 1]
                    ]
                    moments = (
                        image_moments[c, 0, a - unbounded_count],
                        image_moments[c, 1, a - unbounded_count],
                    )
                    _add_folded_log_density(
                        coordinates[a],
                        extents[a],
                        mean,
                        inverse_scale,
                        axis_transforms,
                        log_densities,
                        *moments,
                        totals,
                    )
                    continue
                for j in range(n):
                    totals[j] = coordinates[a, j] - mean
                for b in range(a):
                    entry = root[a, b]
                    for j in range(n):
                        totals[j] -= entry * deviations[b, j]
                for j in range(n):
                    whitened = totals[j] * inverse_scale
                    deviations[a, j] = whitened
                    log_densities[j] -= 0.5 * whitened * whitened
            for j in range(n):
                max_logs[j] = log_densities[j] if log_densities[j] > max_logs[j] else max_logs[j]
        for j in range(n):
            totals[j] = 0.0
        for c in range(component_count):
            for j in range(n):
                log_ratio = responsibilities[c, j] - max_logs[j]
                ratio = exp(log_ratio)
                ratio = ratio if log_ratio > _MIN_LOG_RATIO else 0.0
                responsibilities[c, j] = ratio
                totals[j] += ratio
        for c in range(component_count):
            for j in range(n):
                responsibilities[c, j] /= totals[j]
        if step == step_count:
            break
        total_count = 0.0
        for c in range(component_count):
            weights[c] = _update_component_moments(
                coordinates,
                counts,
                unbounded_count,
                responsibilities[c],
                image_moments[c],
                means[c],
                root,
                deviations,
                max_logs,
            )
            total_count += weights[c]
            # Shrink the shape towards the mean shape, and for very few points also the scale
            # towards the mean scale, so that a component cannot collapse onto its points.
            data_weight = (
                weights[c] / (weights[c] + _SHAPE_PRIOR_COUNT * p) if component_count > 1 else 1.0
            )
            min_scale = math.exp(mean_log_scale) / max(weights[c], 1.0) / (weights[c] + 1)
            prior_scale = (1 - data_weight) * scales[c] + min_scale
            for a in range(p):
                for b in range(a + 1):
                    entry = data_weight * root[a, b] + prior_scale * mean_shape[a, b]
                    covariances[c, a, b] = covariances[c, b, a] = entry
                variance = covariances[c, a, a] * (1 + 1e-13) + variance_limits[0, a]
                covariances[c, a, a] = min(variance, variance_limits[1, a])
        for c in range(component_count):
            weights[c] /= total_count
    log_likelihood = 0.0
    for j in range(n):
        log_likelihood += counts[j] * (max_logs[j] + math.log(totals[j]))
    return log_likelihood


@compile_vectorized_loop
def _add_folded_log_density(
    column: Floats,
    extent: Floats,
    mean: float,
    inverse_scale: float,
    transforms: Floats,
    log_densities: Floats,
    first_moments: Floats,
    second_moments: Floats,
    totals: Floats,
) -> None:
    """Add a bounded or periodic axis to `log_densities`, and compute the image moments.

    `extent` holds the midpoint and the half-width of the range of `column`.
    """
    farthest = (abs(extent[0] - mean) + extent[1]) * inverse_scale
    for j in range(len(column)):
        # If every term underflows, the moments are those of the point itself.
        deviation = column[j] - mean
        totals[j], first_moments[j], second_moments[j] = (
            _MIN_DENSITY,
            _MIN_DENSITY * deviation,
            _MIN_DENSITY * deviation * deviation,
        )
    for image in range(len(transforms)):
        sign, shift = transforms[image, 0], transforms[image, 1] - mean
        closest = max(abs(sign * extent[0] + shift) - extent[1], 0.0) * inverse_scale
        if closest * closest > farthest * farthest + _NEGLIGIBLE_SQUARE:
            continue
        for j in range(len(column)):
            deviation = sign * column[j] + shift
            term = exp(-0.5 * min((deviation * inverse_scale) ** 2, _MAX_SQUARE))
            totals[j] += term
            first_moments[j] += term * deviation
            second_moments[j] += term * deviation * deviation
    for j in range(len(column)):
        inverse_total = 1 / totals[j]
        first_moments[j] *= inverse_total
        second_moments[j] *= inverse_total
    for j in range(len(column)):
        # The C library's log does not vectorize, so extract the exponent and sum atanh's series.
        exponent = (bits_of(totals[j] * math.sqrt(2)) >> uint64(52)) - uint64(1023)
        mantissa = float_of(bits_of(totals[j]) - (exponent << uint64(52)))
        t = (mantissa - 1) / (mantissa + 1)
        s = t * t
        series = 1 + s * (1 / 3 + s * (1 / 5 + s * (1 / 7 + s * (1 / 9 + s * (1 / 11 + s / 13)))))
        log_densities[j] += 2 * t * series + math.log(2) * np.int32(exponent)


@compile_vectorized_loop
def _update_component_moments(
    coordinates: Floats,
    counts: Floats,
    unbounded_count: int,
    responsibilities: Floats,
    image_moments: Floats,
    mean: Floats,
    scatter: Floats,
    deviations: Floats,
    member_counts: Floats,
) -> float:
    """Update one component's `mean` and the lower triangle of `scatter`; return its count."""
    p, n = coordinates.shape
    count = 1e-12
    for j in range(n):
        member_counts[j] = counts[j] * responsibilities[j]
        count += member_counts[j]
    for a in range(p):
        shift, old_mean = 0.0, mean[a]
        if a < unbounded_count:
            for j in range(n):
                shift += member_counts[j] * (coordinates[a, j] - old_mean)
            new_mean = mean[a] = old_mean + shift / count
            for j in range(n):
                deviations[a, j] = coordinates[a, j] - new_mean
            for b in range(a + 1):
                product = 0.0
                for j in range(n):
                    product += member_counts[j] * deviations[a, j] * deviations[b, j]
                scatter[a, b] = product / count
        else:
            square = 0.0
            for j in range(n):
                shift += member_counts[j] * image_moments[0, a - unbounded_count, j]
                square += member_counts[j] * image_moments[1, a - unbounded_count, j]
            mean[a] = old_mean + shift / count
            for b in range(a):
                scatter[a, b] = 0.0
            scatter[a, a] = max(square / count - (shift / count) ** 2, 0.0)
    return count
