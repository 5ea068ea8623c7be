"""Weighted normal components with full covariance matrices, and their sum.

The loops take points as (p, m) arrays and work on blocks of them, so that each inner loop runs
over contiguous values in the first-level cache.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import uint64

from bandwise._numerics.gaussian_mixture import GaussianMixtureParameters
from bandwise._numerics.jit import compile_vectorized_loop, exp
from bandwise._parallel import map_parallel, split_range
from bandwise._types import Floats

BLOCK_SIZE = 128
_MIN_TERMS_PER_THREAD = 1 << 18  # about a millisecond, which pays for the hand-over
# A term this far below a point's largest, in logarithm, is under the rounding error of the sum.
_NEGLIGIBLE_LOG_RATIO = -40.0


class FactoredComponents(NamedTuple):
    """Normal components in the form that `compute_log_sum` needs."""

    log_heights: Floats  # (k,): the logarithm of each weighted density at its mean
    means: Floats  # (k, p)
    factors: Floats  # (k, p, p): lower Cholesky factors


def take_components(
    components: GaussianMixtureParameters, index: np.ndarray
) -> GaussianMixtureParameters:
    """Return the components that an array of indices or a mask selects."""
    return GaussianMixtureParameters(*(array[index] for array in components))


def concatenate_components(parts: list[GaussianMixtureParameters]) -> GaussianMixtureParameters:
    """Join several sets of components, with their weights unchanged."""
    return GaussianMixtureParameters(*map(np.concatenate, zip(*parts, strict=True)))


def factor_components(components: GaussianMixtureParameters) -> FactoredComponents:
    """Factor the covariance matrices."""
    factors = np.asarray(np.linalg.cholesky(components.covariances), np.float64)
    log_volumes = np.log(np.diagonal(factors, axis1=1, axis2=2) * math.sqrt(2 * math.pi)).sum(1)
    with np.errstate(divide="ignore"):
        log_heights = np.log(components.weights) - log_volumes
    return FactoredComponents(log_heights, np.array(components.means, order="C"), factors)


def compute_log_sum(components: FactoredComponents, points: Floats) -> Floats:
    """Return the logarithm of the sum of the components at each column of (p, m) `points`."""
    point_count, component_count = points.shape[1], len(components.log_heights)
    if not component_count:
        return np.full(point_count, -np.inf)

    def sum_range(bounds: tuple[int, int]) -> Floats:
        block = np.array(points[:, bounds[0] : bounds[1]], order="C")
        largest, total = np.empty((2, block.shape[1]))
        _sum_components(block, *components, largest, total)
        with np.errstate(divide="ignore"):
            return largest + np.log(total)

    ranges = split_range(point_count, _MIN_TERMS_PER_THREAD // component_count)
    return np.concatenate(list(map_parallel(sum_range, ranges)))


@compile_vectorized_loop
def compute_squared_distances(
    points: Floats,
    start: int,
    size: int,
    mean: Floats,
    factor: Floats,
    whitened: Floats,
    distances: Floats,
) -> None:
    """Fill `whitened` and the squared Mahalanobis `distances` for `size` points from `start`."""
    offset, count = uint64(start), uint64(size)
    for j in range(count):
        distances[j] = 0.0
    for a in range(len(mean)):
        center, inverse, row, source = mean[a], 1 / factor[a, a], whitened[a], points[a]
        for j in range(count):
            row[j] = (source[offset + j] - center) * inverse
        for b in range(a):
            coefficient, previous = factor[a, b] * inverse, whitened[b]
            for j in range(count):
                row[j] -= coefficient * previous[j]
        for j in range(count):
            distances[j] += row[j] * row[j]


@compile_vectorized_loop
def _sum_components(
    points: Floats,
    log_heights: Floats,
    means: Floats,
    factors: Floats,
    largest: Floats,
    total: Floats,
) -> None:
    """Fill each point's `largest` log term, and the `total` of its terms relative to that."""
    p, point_count = points.shape
    whitened = np.empty((p, BLOCK_SIZE))
    log_terms = np.empty((len(log_heights), BLOCK_SIZE))
    for start in range(0, point_count, BLOCK_SIZE):
        size = min(BLOCK_SIZE, point_count - start)
        top, sums = largest[start : start + size], total[start : start + size]
        for j in range(size):
            top[j], sums[j] = -1e308, 0.0
        for c in range(len(log_heights)):
            terms, log_height = log_terms[c], log_heights[c]
            compute_squared_distances(points, start, size, means[c], factors[c], whitened, terms)
            for j in range(size):
                terms[j] = log_height - 0.5 * terms[j]
                top[j] = terms[j] if terms[j] > top[j] else top[j]
        for c in range(len(log_heights)):
            terms = log_terms[c]
            for j in range(size):
                log_ratio = terms[j] - top[j]
                term = exp(log_ratio)
                sums[j] += term if log_ratio > _NEGLIGIBLE_LOG_RATIO else 0.0
