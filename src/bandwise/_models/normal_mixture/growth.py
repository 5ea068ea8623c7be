"""Mixtures of more and more components, each fitted once for every cross-validation fold."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from bandwise._models.normal_mixture.em import CovariancePrior, run_em
from bandwise._models.normal_mixture.training import FOLD_COUNT
from bandwise._numerics.gaussian_mixture import GaussianMixtureParameters
from bandwise._numerics.normal_components import concatenate_components, take_components
from bandwise._parallel import map_parallel
from bandwise._types import Floats

# These constants are empirical; see `tune` in benchmarks/adaptive_joint_quality.py.
GROWTH_FACTOR = 1.7  # of the number of components, from one level to the next
STEP_COUNT = 7  # of EM at each level. Stopping early smooths, and loses no accuracy
MOMENTUM = 0.7
# Above this many observations, the error of stopping early would exceed the sampling error.
LARGE_SIZE, LARGE_STEP_COUNT, LARGE_MOMENTUM = 200_000, 14, 0.85
BANDWIDTH_PRIOR_COUNT = 4.0  # pseudo-observations of the selected bandwidth matrix
SHAPE_PRIOR_COUNT = 0.25  # pseudo-observations of the mean shape, for each variable
PREDICTIVE_INFLATION = 3.0  # a covariance of n observations is multiplied by 1 + this / (n + 2)
SPLIT_WIDTH_POWER = 1.5  # a component is split with probability proportional to weight * width^this
# These are heuristic.
_MAX_COMPONENT_COUNT = 64
_MAX_LEVELS_WITHOUT_IMPROVEMENT = 2
_RESTART_COMPONENT_COUNT = 24
_FIRST_LEVEL_STEP_COUNT = 12
_SPLIT_OFFSET = 0.75  # in standard deviations
_SCALE_SPLIT_FRACTION, _SCALE_SPLIT_OFFSET, _SCALE_SPLIT_RATIO = 0.3, 0.25, 2.0
_MIN_UNEXPLAINED_COUNT = 2.5  # observations left to the background, before they get a component
_MAX_SEED_DEVIATION = 1e4  # keeps a component at a far outlier well conditioned


class LatentSample(NamedTuple):
    """The training points on the latent scale of one member."""

    images: Floats  # (images, p, m), as `run_em` takes them
    counts: Floats  # sum to the effective number of observations
    folds: np.ndarray
    background: Floats  # a heavy-tailed density with the mass of one observation
    bandwidth: Floats  # (p, p)
    min_variances: Floats
    max_variances: Floats


class Level(NamedTuple):
    """The mixtures of one size."""

    mixtures: list[GaussianMixtureParameters]  # one for each held-out fold
    densities: Floats  # (folds, m): each mixture's density at every point
    held_out_densities: Floats
    score: float  # the held-out log-likelihood


def grow_mixtures(sample: LatentSample) -> list[Level]:
    """Split components until the held-out likelihood has stopped rising."""
    p = sample.images.shape[1]
    start, prior = _fit_single_normal(sample)
    rngs = [np.random.default_rng(fold) for fold in range(FOLD_COUNT)]
    levels = [_fit_level(sample, prior, [start] * FOLD_COUNT)]
    max_size = min(
        _MAX_COMPONENT_COUNT, int(min(sample.counts.sum(), len(sample.counts)) / (p + 2))
    )
    size, restart_size = 1, min(_RESTART_COMPONENT_COUNT, max_size)
    while size < max_size:
        stalled_count = len(levels) - 1 - int(np.argmax([level.score for level in levels]))
        if stalled_count < _MAX_LEVELS_WITHOUT_IMPROVEMENT:
            size = min(max(round(size * GROWTH_FACTOR), size + 1), max_size)
            starts = [
                _add_components(sample, prior, levels[-1], fold, size, rng)
                for fold, rng in enumerate(rngs)
            ]
        elif size * GROWTH_FACTOR < restart_size:
            # Many small clusters can look like one until there are enough components for them.
            size = restart_size
            starts = [
                _seed_components(sample, prior, sample.counts * (sample.folds != fold), size, rng)
                for fold, rng in enumerate(rngs)
            ]
        else:
            break
        levels.append(_fit_level(sample, prior, starts))
    return levels


def _fit_single_normal(sample: LatentSample) -> tuple[GaussianMixtureParameters, CovariancePrior]:
    """Return one normal for all the points, and the prior for the components of any mixture."""
    p, size = sample.images.shape[1], sample.counts.sum()
    start = GaussianMixtureParameters(
        np.ones(1), np.median(sample.images[0], axis=1)[None], 2 * np.eye(p)[None]
    )
    limits = sample.min_variances, sample.max_variances
    weak_prior = CovariancePrior(sample.bandwidth / size, 1 / size, 0.0, *limits)
    normal, _ = run_em(
        sample.images,
        sample.counts,
        sample.background,
        weak_prior,
        start,
        _FIRST_LEVEL_STEP_COUNT,
        0.0,
    )
    # A diagonal bandwidth can be far wider than a ridge. Limit it to the normal reference.
    factor = np.linalg.cholesky(normal.covariances[0])
    whitened = np.linalg.solve(factor, np.linalg.solve(factor, sample.bandwidth).T)
    variances, directions = np.linalg.eigh(whitened)
    root = factor @ directions * np.sqrt(np.clip(variances, 1e-12, size ** (-2 / (p + 4))))
    return normal, CovariancePrior(
        BANDWIDTH_PRIOR_COUNT * root @ root.T, SHAPE_PRIOR_COUNT * p, PREDICTIVE_INFLATION, *limits
    )


def _fit_level(
    sample: LatentSample, prior: CovariancePrior, starts: list[GaussianMixtureParameters]
) -> Level:
    fits = map_parallel(partial(_fit_fold, sample, prior), enumerate(starts))
    mixtures, fold_densities = zip(*fits, strict=True)
    densities = np.array(fold_densities)
    held_out = densities[sample.folds, np.arange(len(sample.folds))]
    score = float((sample.counts * np.log(held_out + sample.background)).sum())
    return Level(list(mixtures), densities, held_out, score)


def _fit_fold(
    sample: LatentSample, prior: CovariancePrior, task: tuple[int, GaussianMixtureParameters]
) -> tuple[GaussianMixtureParameters, Floats]:
    fold, start = task
    counts = sample.counts * (sample.folds != fold)
    is_large = sample.counts.sum() > LARGE_SIZE
    schedule = (LARGE_STEP_COUNT, LARGE_MOMENTUM) if is_large else (STEP_COUNT, MOMENTUM)
    return run_em(sample.images, counts, sample.background, prior, start, *schedule)


def _add_components(
    sample: LatentSample,
    prior: CovariancePrior,
    level: Level,
    fold: int,
    size: int,
    rng: np.random.Generator,
) -> GaussianMixtureParameters:
    """Enlarge a fold's mixture to `size`: with components at unexplained points, then by splits."""
    mixture = level.mixtures[fold]
    new_count = size - len(mixture.weights)
    background_fractions = sample.background / (sample.background + level.densities[fold])
    unexplained = sample.counts * (sample.folds != fold) * (background_fractions > 0.9)
    seed_count = min(math.ceil(new_count / 2), int(unexplained.sum() / _MIN_UNEXPLAINED_COUNT))
    mixture = _split_components(mixture, new_count - seed_count, rng)
    if not seed_count:
        return mixture
    seeds = _seed_components(sample, prior, unexplained, seed_count, rng)
    weights = seeds.weights * unexplained.sum() / sample.counts.sum()
    return concatenate_components([mixture, seeds._replace(weights=weights)])


def _seed_components(
    sample: LatentSample,
    prior: CovariancePrior,
    counts: Floats,
    size: int,
    rng: np.random.Generator,
) -> GaussianMixtureParameters:
    """Return spherical components at random points, each as wide as its share of the points."""
    points = sample.images[0]
    p, candidates = len(points), np.flatnonzero(counts)
    if len(candidates) < 2:
        candidates, counts = np.arange(len(counts)), counts + sample.counts * 1e-9
    keys = rng.standard_exponential(len(candidates)) / counts[candidates]
    neighbor_count = 4
    drawn = points[:, candidates[keys.argsort()[: neighbor_count * size]]].T
    means = drawn[np.arange(size) % len(drawn)]
    distances = np.sort(((means[:, None] - drawn) ** 2).sum(axis=2), axis=1)
    variances = np.minimum(
        distances[:, min(neighbor_count, len(drawn)) // 2] / p, _MAX_SEED_DEVIATION**2
    )
    covariances = variances[:, None, None] * np.eye(p) + prior.scatter / BANDWIDTH_PRIOR_COUNT
    return GaussianMixtureParameters(np.full(size, 1 / size), means, covariances)


def _split_components(
    mixture: GaussianMixtureParameters, count: int, rng: np.random.Generator
) -> GaussianMixtureParameters:
    """Replace `count` random components by two each: side by side, or one inside the other."""
    factors = np.linalg.cholesky(mixture.covariances)
    log_widths = np.log(np.diagonal(factors, axis1=1, axis2=2)).mean(axis=1)
    priorities = np.log(mixture.weights / rng.standard_exponential(len(factors)))
    order = np.argsort(-priorities - SPLIT_WIDTH_POWER * log_widths)
    (weights, means, covariances), factors = (
        take_components(mixture, order[:count]),
        factors[order[:count]],
    )
    # Directions are random, with a preference for each component's long axes.
    directions = np.einsum("kba,kb->ka", factors, rng.standard_normal(means.shape))
    is_nested = rng.random(len(means)) < _SCALE_SPLIT_FRACTION
    lengths = np.where(is_nested, _SCALE_SPLIT_OFFSET, _SPLIT_OFFSET) / np.linalg.norm(
        directions, axis=1
    )
    offsets = np.einsum("kab,kb->ka", factors, directions * lengths[:, None])
    covariances = covariances - offsets[:, :, None] * offsets[:, None]
    ratios = np.where(is_nested, _SCALE_SPLIT_RATIO, 1.0)[:, None, None]
    return concatenate_components(
        [
            take_components(mixture, order[count:]),
            GaussianMixtureParameters(weights / 2, means - offsets, covariances * ratios),
            GaussianMixtureParameters(weights / 2, means + offsets, covariances / ratios),
        ]
    )
