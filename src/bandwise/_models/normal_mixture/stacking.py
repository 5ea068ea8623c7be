"""Fit the members of the ensemble, and weight their mixtures by held-out likelihood."""

import math
from collections.abc import Sequence

import numpy as np

from bandwise._models.normal_mixture.design import build_point_images
from bandwise._models.normal_mixture.growth import LatentSample, Level, grow_mixtures
from bandwise._models.normal_mixture.member import WarpedMixture
from bandwise._models.normal_mixture.tails import compute_max_deviations
from bandwise._models.normal_mixture.training import FOLD_COUNT, TrainingPoints
from bandwise._models.normal_mixture.warp import Warps, transform_points
from bandwise._numerics.normal_components import concatenate_components, take_components
from bandwise._types import Floats

# Empirical; see `tune` in benchmarks/adaptive_joint_quality.py.
LEVEL_PENALTY = 1.5  # the log-likelihood that each further level must gain
# Heuristic.
_MIN_BARRIER, _BARRIER_REDUCTION, _MAX_WEIGHT_REDUCTION = 0.02, 2.0, 0.9
_MIN_LEVEL_WEIGHT = 0.01
_MIN_COMPONENT_COUNT = 1.5  # of rows; a lighter component is a spike on one outlier
_BACKGROUND_DEGREES, _BACKGROUND_SCALE = 3, 2.0  # of the Student density that absorbs outliers
_MIN_DENSITY = 1e-280


def fit_members(
    training: TrainingPoints,
    warp_sets: Sequence[Warps],
    bandwidth_factor: Floats,
    min_deviations: Floats,
    log_columns: Sequence[int],
) -> list[WarpedMixture]:
    """Return one member, at most, for each of `warp_sets`. Their weights sum to 1.

    Args:
        training: Points whose weights sum to the effective number of observations.
        bandwidth_factor: A square root of the selected bandwidth matrix.
        min_deviations: The smallest standard deviation of a component in each column.
    """
    level_sets, log_densities = [], []
    for warps in warp_sets:
        latent, log_jacobians = transform_points(warps, training.points)
        sample = _build_latent_sample(
            training, latent, warps, bandwidth_factor, min_deviations, log_columns
        )
        level_sets.append(levels := grow_mixtures(sample))
        log_densities += [
            np.log(level.held_out_densities + sample.background) + log_jacobians for level in levels
        ]
    penalties = LEVEL_PENALTY * np.concatenate([np.arange(len(levels)) for levels in level_sets])
    weights = compute_stacking_weights(np.array(log_densities), training.weights, penalties)
    weight_sets = np.split(weights, np.cumsum([len(levels) for levels in level_sets])[:-1])
    size = max(training.weights.sum(), len(training.weights))
    members = [
        _build_member(warps, levels, level_weights, size)
        for warps, levels, level_weights in zip(warp_sets, level_sets, weight_sets, strict=True)
        if level_weights.any()
    ]
    total_weight = sum(member.components.weights.sum() for member in members)
    return [member.scale_weights(1 / total_weight) for member in members]


def compute_stacking_weights(log_densities: Floats, counts: Floats, penalties: Floats) -> Floats:
    """Maximize the log-likelihood of the weighted mean of the densities, less weights @ penalties.

    The candidates are nearly equal, so EM would need thousands of steps. This is Newton's method
    with a logarithmic barrier that shrinks to a negligible size.
    """
    densities = np.exp(log_densities - log_densities.max(axis=0))
    weights, barrier = np.full(len(densities), 1 / len(densities)), counts.sum() / len(densities)
    while barrier > _MIN_BARRIER:
        # In these variables, a step is relative to each weight. einsum starts no BLAS threads.
        fractions = weights[:, None] * densities / np.einsum("k,km->m", weights, densities)
        weighted = fractions * counts
        gradient = weighted.sum(axis=1) - weights * penalties + barrier
        hessian = np.einsum("km,lm->kl", weighted, fractions) + barrier * np.eye(len(weights))
        free, correction = np.linalg.solve(hessian, np.stack([gradient, weights], axis=1)).T
        step = free - correction * (weights @ free) / (weights @ correction)
        damping = max(-step.min() / _MAX_WEIGHT_REDUCTION, 1.0)
        weights = weights * (1 + step / damping)
        barrier /= 1 + _BARRIER_REDUCTION / damping
    weights[weights < _MIN_LEVEL_WEIGHT] = 0.0
    return weights / weights.sum()


def _build_latent_sample(
    training: TrainingPoints,
    latent: Floats,
    warps: Warps,
    bandwidth_factor: Floats,
    min_deviations: Floats,
    log_columns: Sequence[int],
) -> LatentSample:
    p, quantiles = len(warps), np.quantile(training.points, [0.5, 0.1, 0.9], axis=0)
    slopes = np.exp([warp.transform_values(quantiles[:, j])[1] for j, warp in enumerate(warps)])
    root = slopes[:, :1] * bandwidth_factor
    degrees, scores = (
        _BACKGROUND_DEGREES,
        (latent - np.median(latent, axis=1)[:, None]) / _BACKGROUND_SCALE,
    )
    log_height = math.lgamma((degrees + p) / 2) - math.lgamma(degrees / 2)
    log_height -= p / 2 * math.log(degrees * math.pi * _BACKGROUND_SCALE**2)
    student = np.exp(log_height - (degrees + p) / 2 * np.log1p((scores**2).sum(axis=0) / degrees))
    max_deviations = compute_max_deviations(warps, log_columns)
    return LatentSample(
        build_point_images(latent, warps),
        training.weights,
        training.folds,
        student / training.weights.sum() + _MIN_DENSITY,
        root @ root.T,
        np.minimum(slopes.min(axis=1) * min_deviations, max_deviations) ** 2,
        max_deviations**2,
    )


def _build_member(
    warps: Warps, levels: list[Level], level_weights: Floats, size: float
) -> WarpedMixture:
    mixtures, folds = [], []
    for level, level_weight in zip(levels, level_weights, strict=True):
        for fold, mixture in enumerate(level.mixtures if level_weight else ()):
            retained = take_components(mixture, mixture.weights * size > _MIN_COMPONENT_COUNT)
            mixtures.append(retained._replace(weights=retained.weights * level_weight / FOLD_COUNT))
            folds += [fold] * len(retained.weights)
    return WarpedMixture(warps, concatenate_components(mixtures), np.array(folds))
