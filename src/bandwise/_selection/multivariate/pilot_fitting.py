"""Fitting the pilot density, by greedy splitting of normal components.

The constants are empirical: they were tuned for regret, see benchmarks/joint_quality.py.
"""

import math
from typing import NamedTuple

import numpy as np

from bandwise._numerics.folded_mixture_em import MixtureFit, run_expectation_maximization
from bandwise._numerics.gaussian_mixture import (
    BoundaryImageMaps,
    GaussianMixtureParameters,
)
from bandwise._numerics.weighted_points import WeightedPoints
from bandwise._selection.multivariate.matrices import compute_symmetric_root
from bandwise._selection.multivariate.pilot import PilotDensity
from bandwise._support import order_unbounded_first, pack_image_transforms
from bandwise._types import Floats, Ints

_MAX_COMPONENTS = 16
_MAX_SPLITS_WITHOUT_IMPROVEMENT = 2
_PARAMETER_PENALTY = 1.5  # log-likelihood per parameter; between AIC's 1 and BIC's log(n) / 2
_SOFTMAX_TEMPERATURE = 3.0  # in units of penalized log-likelihood
_MIN_MODEL_ODDS = 0.02  # subtracted from the odds, so that dropping a model is continuous

_FIT_STEPS = 20  # EM steps for a whole mixture
_SPLIT_STEPS = 8  # EM steps for a candidate split
_FOLDED_STEP_FACTOR = 2  # EM converges more slowly for reflected or wrapped components

_MIN_SPLIT_RESPONSIBILITY = 0.02  # points below this are excluded from a component's split
_MIN_SPLIT_POINTS = 3
_SPLIT_OFFSET = 0.85  # of the two new means, in standard deviations
_CORE_AND_TAIL_FACTORS = np.array([0.25, 1.5])  # on the covariance, for a concentric split
_MIN_SKEWNESS = 1e-6  # a shorter skewness vector has no reliable direction
_MAX_WHITENED_COORDINATE = 1e6

_INITIAL_VARIANCE = 2.0  # of a normal column that is scaled by its median absolute deviation
_MIN_VARIANCE_STEPS = 0.2  # in squared rounding steps; a narrower component would fit one level
_MIN_VARIANCE = 1e-26
_MAX_DEVIATION_PERIODS = 0.6  # a wider folded component is flat
_IMAGE_RADIUS_RANGES = 2.2  # images are included up to this multiple of the data's range
_MAX_GAP = 1e3  # in standardized units; a more distant outlier makes every covariance singular


class _ComponentSplit(NamedTuple):
    """Two components that replace one, and the resulting increase in log-likelihood."""

    gain: float
    components: GaussianMixtureParameters


class _FittingProblem(NamedTuple):
    """The inputs of EM, with the unbounded axes first."""

    coordinates: Floats
    counts: Floats
    images: BoundaryImageMaps
    variance_limits: Floats

    @property
    def has_images(self) -> bool:
        return self.images.unbounded_count < len(self.coordinates)

    def fit_mixture(self, initial: GaussianMixtureParameters, step_count: int) -> MixtureFit:
        step_count *= _FOLDED_STEP_FACTOR if self.has_images else 1
        return run_expectation_maximization(*self, initial, step_count)


def fit_pilot(points: WeightedPoints, rounding_steps: Floats) -> PilotDensity:
    """Fit mixtures of increasing size to standardized `points`, and average them by likelihood."""
    axis_order, unbounded_count = order_unbounded_first(points.axes)
    problem = _build_fitting_problem(points, rounding_steps, axis_order, unbounded_count)
    max_components = min(_MAX_COMPONENTS, points.n_eff / (len(axis_order) + 2))
    mixtures, scores = _fit_mixture_sequence(problem, max_components)
    odds = np.exp((np.array(scores) - max(scores)) / _SOFTMAX_TEMPERATURE)
    odds = np.maximum(odds - _MIN_MODEL_ODDS, 0.0)
    weighted_mixtures = [
        mixture._replace(weights=mixture.weights * model_odds / odds.sum())
        for mixture, model_odds in zip(mixtures, odds, strict=True)
        if model_odds
    ]
    average = GaussianMixtureParameters(*map(np.concatenate, zip(*weighted_mixtures, strict=True)))
    mean_component_count = float(odds @ np.arange(1, len(odds) + 1) / odds.sum())
    return PilotDensity(average, problem.images, axis_order, points.n_eff, mean_component_count)


def _build_fitting_problem(
    points: WeightedPoints, rounding_steps: Floats, axis_order: Ints, unbounded_count: int
) -> _FittingProblem:
    coordinates = points.coordinates[axis_order]
    for column in coordinates:
        _compress_outlier_gaps(column)
    transforms = []
    for column, index in zip(
        coordinates[unbounded_count:], axis_order[unbounded_count:], strict=True
    ):
        low, high = column.min(), column.max()
        radius = _IMAGE_RADIUS_RANGES * (high - low)
        transforms.append(points.axes[index].get_image_transforms(radius, (low, high)))
    periods = np.array([axis.image_period for axis in points.axes])
    min_variances = _MIN_VARIANCE_STEPS * rounding_steps**2 + _MIN_VARIANCE
    variance_limits = np.array([min_variances, (_MAX_DEVIATION_PERIODS * periods) ** 2])
    return _FittingProblem(
        coordinates,
        points.masses * points.n_eff,
        BoundaryImageMaps(unbounded_count, *pack_image_transforms(transforms)),
        np.ascontiguousarray(variance_limits[:, axis_order]),
    )


def _compress_outlier_gaps(column: Floats) -> None:
    """Limit the gaps between consecutive values to `_MAX_GAP`, in place."""
    if np.abs(column).max() > _MAX_GAP:
        for sign in (1.0, -1.0):
            indices = np.flatnonzero(sign * column > 0)
            indices = indices[np.argsort(sign * column[indices])]
            gaps = np.diff(sign * column[indices], prepend=0)
            column[indices] = sign * np.cumsum(np.minimum(gaps, _MAX_GAP))


def _fit_mixture_sequence(
    problem: _FittingProblem, max_components: float
) -> tuple[list[GaussianMixtureParameters], list[float]]:
    """Return mixtures of 1, 2, ... components, and their penalized log-likelihoods."""
    p, unbounded_count = len(problem.coordinates), problem.images.unbounded_count
    covariance_entries = unbounded_count * (unbounded_count + 1) // 2 + (p - unbounded_count)
    component_penalty = _PARAMETER_PENALTY * (1 + p + covariance_entries)
    initial = GaussianMixtureParameters(
        np.ones(1), np.zeros((1, p)), np.eye(p)[None] * _INITIAL_VARIANCE
    )
    # Without images, one step gives the exact fit of a single component.
    fit = problem.fit_mixture(initial, _FIT_STEPS if problem.has_images else 1)
    mixtures, scores = [fit.mixture], [fit.log_likelihood]
    cached_splits: list[_ComponentSplit | None] = [None]
    while (
        len(mixtures) < max_components
        and len(scores) - np.argmax(scores) <= _MAX_SPLITS_WITHOUT_IMPROVEMENT
    ):
        splits = [
            split or _split_component(problem, fit, index)
            for index, split in enumerate(cached_splits)
        ]
        best_index = int(np.argmax([split.gain for split in splits]))
        best_split = splits.pop(best_index)
        if best_split.gain == -math.inf:
            break
        initial = _replace_component(fit.mixture, best_index, best_split.components)
        fit = problem.fit_mixture(initial, _FIT_STEPS)
        scores.append(fit.log_likelihood - component_penalty * len(mixtures))
        mixtures.append(fit.mixture)
        # Cached splits become stale as the fit changes, so recompute them if the score fell.
        has_improved = scores[-1] == max(scores)
        cached_splits = [*splits, None, None] if has_improved else [None] * len(mixtures)
    return mixtures, scores


def _replace_component(
    mixture: GaussianMixtureParameters, index: int, replacement: GaussianMixtureParameters
) -> GaussianMixtureParameters:
    """Remove component `index`, and append `replacement` with that component's weight."""
    replacement = replacement._replace(weights=replacement.weights * mixture.weights[index])
    arrays = (
        np.concatenate([old[:index], old[index + 1 :], new])
        for old, new in zip(mixture, replacement, strict=True)
    )
    return GaussianMixtureParameters(*arrays)


def _split_component(problem: _FittingProblem, fit: MixtureFit, index: int) -> _ComponentSplit:
    """Return the best candidate split of component `index`, fitted to that component's points."""
    responsibilities, (_, means, covariances) = fit.responsibilities[index], fit.mixture
    component = GaussianMixtureParameters(np.ones(1), means[index, None], covariances[index, None])
    members = np.flatnonzero(responsibilities > _MIN_SPLIT_RESPONSIBILITY)
    if len(members) < _MIN_SPLIT_POINTS:
        return _ComponentSplit(-math.inf, component)
    subproblem = problem._replace(
        coordinates=np.ascontiguousarray(problem.coordinates[:, members]),
        counts=problem.counts[members] * responsibilities[members],
    )
    fits = [
        subproblem.fit_mixture(initial, _SPLIT_STEPS)
        for initial in _propose_splits(subproblem, means[index], covariances[index])
    ]
    best_fit = max(fits, key=lambda candidate: candidate.log_likelihood)
    gain = best_fit.log_likelihood - subproblem.fit_mixture(component, 0).log_likelihood
    return _ComponentSplit(gain, best_fit.mixture)


def _propose_splits(
    problem: _FittingProblem, mean: Floats, covariance: Floats
) -> list[GaussianMixtureParameters]:
    """Return a concentric split, and splits along the longest, flattest and most skewed axes."""
    root = compute_symmetric_root(covariance)
    whitened = np.linalg.inv(root) @ (problem.coordinates - mean[:, None])
    whitened = np.clip(whitened, -_MAX_WHITENED_COORDINATE, _MAX_WHITENED_COORDINATE)
    masses = problem.counts / problem.counts.sum()
    third_moments = whitened * (masses * (whitened * whitened).sum(axis=0))
    kurtosis_matrix, skewness = third_moments @ whitened.T, third_moments.sum(axis=1)
    directions = list(np.linalg.eigh([-root.T @ root, kurtosis_matrix])[1][:, :, 0])
    if (skewness_norm := math.sqrt(skewness @ skewness)) > _MIN_SKEWNESS:
        directions.append(skewness / skewness_norm)
    weights, unbounded_count = np.full(2, 0.5), problem.images.unbounded_count
    concentric_covariances = _CORE_AND_TAIL_FACTORS[:, None, None] * covariance
    proposals = [GaussianMixtureParameters(weights, np.array([mean] * 2), concentric_covariances)]
    for direction in directions:
        offset = _SPLIT_OFFSET * root @ direction
        narrowed = covariance - np.outer(offset, offset)
        if problem.has_images:
            narrowed[unbounded_count:] = narrowed[:, unbounded_count:] = 0.0
            np.fill_diagonal(narrowed, np.diag(covariance) - offset**2)
        means = np.array([mean - offset, mean + offset])
        proposals.append(GaussianMixtureParameters(weights, means, np.array([narrowed] * 2)))
    return proposals
