"""Expectation-maximization for one normal mixture with a prior on its covariance matrices."""

import math
from typing import NamedTuple

import numpy as np

from bandwise._numerics.gaussian_mixture import GaussianMixtureParameters, factorize_cholesky
from bandwise._numerics.jit import compile_loop, compile_vectorized_loop, exp
from bandwise._numerics.normal_components import (
    BLOCK_SIZE,
    compute_squared_distances,
)
from bandwise._types import Floats

# A component ignores the points whose squared Mahalanobis distance exceeds this plus 2 p.
_MAX_SQUARED_DISTANCE = 30.0
_DIAGONAL_INFLATION = 1 + 1e-12  # keeps each matrix positive definite despite rounding
_MIN_LOOKAHEAD_RATIO = 0.7  # the look-ahead narrows a component by at most this factor
_MIN_COUNT = 1e-9  # keeps the weight and the moments of an empty component finite


class CovariancePrior(NamedTuple):
    """Pseudo-observations and limits for the covariance matrix of each component."""

    scatter: Floats  # (p, p), added to the component's sum of squared deviations
    shape_count: float  # of the mean shape of all components, at this component's volume
    inflation: float  # the last step multiplies the covariance of n rows by 1 + this / (n + 2)
    min_variances: Floats  # (p,)
    max_variances: Floats


def run_em(
    images: Floats,
    counts: Floats,
    background: Floats,
    prior: CovariancePrior,
    start: GaussianMixtureParameters,
    step_count: int,
    momentum: float,
) -> tuple[GaussianMixtureParameters, Floats]:
    """Return the mixture after `step_count` steps, and its density at each point.

    Args:
        images: (images, p, m): the points, then their reflections and periodic shifts.
        counts: The number of observations at each point. With 0, a point is only scored.
        background: A fixed, positive density at each point, which absorbs outliers.
        momentum: Nesterov's: each E-step looks ahead by this multiple of the last change.
    """
    fitted = GaussianMixtureParameters(*(np.array(array, order="C") for array in start))
    densities = np.empty_like(background)
    _iterate_em(images, counts, background, step_count, momentum, *prior, *fitted, densities)
    return fitted, np.maximum(densities - background, 0.0)


@compile_loop
def _iterate_em(
    images: Floats,
    counts: Floats,
    background: Floats,
    step_count: int,
    momentum: float,
    prior_scatter: Floats,
    shape_count: float,
    inflation: float,
    min_variances: Floats,
    max_variances: Floats,
    weights: Floats,
    means: Floats,
    covariances: Floats,
    densities: Floats,
) -> None:
    """Update `weights`, `means` and `covariances` in place, and fill `densities`."""
    k, p = means.shape
    mean_shape, factor, sizes = np.empty((p, p)), np.empty((p, p)), np.empty(k)
    log_heights, centers, factors = np.empty(k), np.empty((k, p)), np.empty((k, p, p))
    previous_weights, previous_means = np.empty(k), np.empty((k, p))
    previous_factors, moments = np.empty((k, p, p)), np.empty((k, p + 1, p + 1))
    for step in range(step_count + 1):
        # The first changes are the response to a split, and the last step must be a plain one.
        lookahead = momentum if 1 < step < step_count else 0.0
        mean_shape.fill(0.0)
        for c in range(k):
            sizes[c] = math.exp(2 * factorize_cholesky(covariances[c], factor) / p)
            log_heights[c] = math.log(weights[c]) - p / 2 * math.log(2 * math.pi)
            if lookahead:
                log_heights[c] += lookahead * math.log(weights[c] / previous_weights[c])
            previous_weights[c] = weights[c]
            for a in range(p):
                change = means[c, a] - previous_means[c, a] if lookahead else 0.0
                centers[c, a], previous_means[c, a] = means[c, a] + lookahead * change, means[c, a]
                for b in range(a + 1):
                    mean_shape[a, b] += weights[c] * covariances[c, a, b] / sizes[c]
                    change = factor[a, b] - previous_factors[c, a, b] if lookahead else 0.0
                    factors[c, a, b] = factor[a, b] + lookahead * change
                    previous_factors[c, a, b] = factor[a, b]
                factors[c, a, a] = max(factors[c, a, a], _MIN_LOOKAHEAD_RATIO * factor[a, a])
                log_heights[c] -= math.log(factors[c, a, a])
        for j in range(len(densities)):
            densities[j] = background[j]
        moments.fill(0.0)
        _accumulate_moments(images, counts, log_heights, centers, factors, densities, moments)
        if step == step_count:
            break
        shape_size = math.exp(2 * factorize_cholesky(mean_shape, factor) / p)
        total_count = 0.0
        for c in range(k):
            count = _update_component(moments[c], factors[c], centers[c], covariances[c])
            weights[c] = count
            total_count += count
            multiplier = 1 + inflation / (count + 2) if step == step_count - 1 else 1.0
            multiplier /= count + shape_count
            for a in range(p):
                means[c, a] = centers[c, a]
                for b in range(a + 1):
                    scatter = covariances[c, a, b] + prior_scatter[a, b]
                    scatter += shape_count * sizes[c] / shape_size * mean_shape[a, b]
                    covariances[c, a, b] = covariances[c, b, a] = scatter * multiplier
            _limit_variances(covariances[c], min_variances, max_variances)
        for c in range(k):
            weights[c] /= total_count


@compile_loop
def _limit_variances(covariance: Floats, min_variances: Floats, max_variances: Floats) -> None:
    for a in range(len(covariance)):
        if covariance[a, a] > max_variances[a]:
            factor = math.sqrt(max_variances[a] / covariance[a, a])
            for b in range(len(covariance)):
                covariance[a, b] *= factor
                covariance[b, a] *= factor
        covariance[a, a] = max(covariance[a, a] * _DIAGONAL_INFLATION, min_variances[a])


@compile_loop
def _update_component(moments: Floats, factor: Floats, mean: Floats, scatter: Floats) -> float:
    """Update `mean` and the lower triangle of `scatter` from whitened moments; return the count."""
    p = len(mean)
    count = moments[p, p] + _MIN_COUNT
    for a in range(p):
        for b in range(a + 1):
            mean[a] += factor[a, b] * moments[p, b] / count
            moments[a, b] -= moments[p, a] * moments[p, b] / count
            moments[b, a] = moments[a, b]
    row = np.empty(p)
    for a in range(p):
        for b in range(p):
            row[b] = 0.0
            for c in range(a + 1):
                row[b] += factor[a, c] * moments[c, b]
        for b in range(a + 1):
            scatter[a, b] = 0.0
            for c in range(b + 1):
                scatter[a, b] += row[c] * factor[b, c]
    return count


@compile_vectorized_loop
def _accumulate_moments(
    images: Floats,
    counts: Floats,
    log_heights: Floats,
    means: Floats,
    factors: Floats,
    densities: Floats,
    moments: Floats,
) -> None:
    """Run the E-step of EM, for points whose image is a latent variable like their component.

    Args:
        images: (images, p, m): the points, then their reflections and periodic shifts.
        counts: The number of observations at each point. With 0, a point is only scored.
        log_heights: As in `FactoredComponents`; so are `means` and `factors`.
        densities: On entry, a positive background density at each point. The components are added.
        moments: (k, p + 1, p + 1) zeros. The lower triangle receives the sum of
            responsibility * count * v v', where v is the whitened point followed by 1.
    """
    image_count, p, point_count = images.shape
    pair_count = image_count * len(log_heights)
    whitened = np.empty((pair_count, p, BLOCK_SIZE))
    terms = np.empty((pair_count, BLOCK_SIZE))
    owners = np.empty(pair_count, np.int64)
    scales, products = np.empty(BLOCK_SIZE), np.empty(BLOCK_SIZE)
    cutoff = _MAX_SQUARED_DISTANCE + 2 * p
    for start in range(0, point_count, BLOCK_SIZE):
        size = min(BLOCK_SIZE, point_count - start)
        totals, block_counts = densities[start : start + size], counts[start : start + size]
        active_count = 0
        for pair in range(pair_count):
            c, row = pair // image_count, terms[active_count]
            image, log_height = images[pair % image_count], log_heights[c]
            compute_squared_distances(
                image, start, size, means[c], factors[c], whitened[active_count], row
            )
            near_count = 0
            for j in range(size):
                near_count += row[j] < cutoff
            if near_count:
                for j in range(size):
                    term = exp(log_height - 0.5 * row[j])
                    row[j] = term if row[j] < cutoff else 0.0
                    totals[j] += row[j]
                owners[active_count] = c
                active_count += 1
        for j in range(size):
            scales[j] = block_counts[j] / totals[j]
        for pair in range(active_count):
            row, sums, vectors = terms[pair], moments[owners[pair]], whitened[pair]
            total = 0.0
            for j in range(size):
                row[j] *= scales[j]
                total += row[j]
            sums[p, p] += total
            for a in range(p):
                first, second, vector = 0.0, 0.0, vectors[a]
                for j in range(size):
                    products[j] = row[j] * vector[j]
                    first += products[j]
                    second += products[j] * vector[j]
                sums[p, a] += first
                sums[a, a] += second
                for b in range(a):
                    total, other = 0.0, vectors[b]
                    for j in range(size):
                        total += products[j] * other[j]
                    sums[a, b] += total
