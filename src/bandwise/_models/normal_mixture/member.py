"""One member of the ensemble: normal components on a latent scale, folded into the support."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.polynomial import hermite_e

from bandwise._models.normal_mixture.warp import Warps, transform_points
from bandwise._numerics.gaussian_mixture import GaussianMixtureParameters
from bandwise._numerics.normal_components import (
    FactoredComponents,
    compute_log_sum,
    factor_components,
    take_components,
)
from bandwise._support import Axis
from bandwise._types import Floats, Ints

SHARED = -1  # the fold label of a component that no row was held out from
# An image further than this many standard deviations from the support has a mass below 1e-10.
_IMAGE_CUTOFF = 6.4


class LabeledComponents(NamedTuple):
    """Components, each with the cross-validation fold that was held out from its fit."""

    components: GaussianMixtureParameters
    folds: Ints

    def take_components(self, index: np.ndarray) -> "LabeledComponents":
        """Return the components that an array of indices or a mask selects."""
        return LabeledComponents(take_components(self.components, index), self.folds[index])


@dataclass(frozen=True, eq=False)
class WarpedMixture:
    """The distribution of the inverse `warps` of normal `components`; a part of the total mass."""

    warps: Warps
    components: GaussianMixtureParameters
    folds: Ints  # as in `LabeledComponents`

    def __reduce__(self) -> tuple[type, tuple]:
        return WarpedMixture, (self.warps, self.components, self.folds)

    @cached_property
    def images(self) -> LabeledComponents:
        """The components with their images. Within the support, their plain sum is the density."""
        return self._add_images(range(len(self.warps)))

    @cached_property
    def _factored_images(self) -> FactoredComponents:
        return factor_components(self.images.components)

    def compute_log_pdf(self, points: Floats, fold: int | None = None) -> Floats:
        """Return the log density at (m, p) points, of all components or of those of one `fold`."""
        factored = self._factored_images
        if fold is not None:
            factored = FactoredComponents(*(array[self.images.folds == fold] for array in factored))
        latent, log_jacobians = transform_points(self.warps, points)
        return compute_log_sum(factored, latent) + log_jacobians

    def compute_derivative(self, values: Floats, order: int) -> Floats:
        """Return the first or second derivative of the density of one variable."""
        (warp,), (log_heights, means, factors) = self.warps, self._factored_images
        latent, log_slopes = warp.transform_values(values)
        slopes, sums = np.exp(log_slopes), np.zeros((order + 1, len(values)))
        for log_height, mean, deviation in zip(log_heights, means.flat, factors.flat, strict=True):
            scores = (latent - mean) / deviation
            near = np.flatnonzero(np.abs(scores) < 2 * _IMAGE_CUTOFF)
            terms = hermite_e.hermevander(scores[near], order).T * np.exp(
                log_height - scores[near] ** 2 / 2
            )
            sums[:, near] += terms * (-deviation) ** -np.arange(order + 1.0)[:, None]
        first, second = warp.differentiate_log_slope(values)
        if order == 1:
            return slopes * (sums[1] * slopes + sums[0] * first)
        return slopes * (
            sums[2] * slopes**2 + 3 * sums[1] * slopes * first + sums[0] * (second + first**2)
        )

    def transform_normals(self, indices: Ints, normals: Floats) -> Floats:
        """Convert (m, p) standard normal values to draws from the components at `indices`."""
        latent, factors = (
            self.components.means[indices],
            np.linalg.cholesky(self.components.covariances),
        )
        for column in range(len(self.warps)):
            latent[:, column:] += factors[indices, column:, column] * normals[:, column, None]
        return self.invert_points(latent)

    def invert_points(self, latent: Floats) -> Floats:
        """Return (m, p) latent points on the model scale."""
        return np.stack([warp.invert_values(latent[:, j]) for j, warp in enumerate(self.warps)], 1)

    def scale_weights(self, factor: float) -> "WarpedMixture":
        """Return this member with its weights multiplied by `factor`."""
        return replace(
            self, components=self.components._replace(weights=self.components.weights * factor)
        )

    def select_columns(self, columns: list[int]) -> "WarpedMixture":
        """Return the marginal distribution of these columns."""
        weights, means, covariances = self.components
        components = GaussianMixtureParameters(
            weights, means[:, columns], covariances[:, columns][:, :, columns]
        )
        return WarpedMixture(tuple(self.warps[j] for j in columns), components, self.folds)

    def condition_on(self, given: dict[int, float]) -> tuple["WarpedMixture", Floats]:
        """Return the conditional components, and the log weights that must replace theirs."""
        fixed, free = list(given), [j for j in range(len(self.warps)) if j not in given]
        (weights, means, covariances), folds = self._add_images(fixed)
        latent, log_jacobian = transform_points(
            tuple(self.warps[j] for j in fixed), np.array([list(given.values())])
        )
        fixed_rows = covariances[:, fixed]
        log_heights, _, factors = factor_components(
            GaussianMixtureParameters(weights, means[:, fixed], fixed_rows[:, :, fixed])
        )
        scores = np.linalg.solve(factors, latent - means[:, fixed, None])
        loadings = np.linalg.solve(factors, fixed_rows[:, :, free])
        components = GaussianMixtureParameters(
            weights,
            means[:, free] + (loadings * scores).sum(axis=1),
            covariances[:, free][:, :, free] - loadings.transpose(0, 2, 1) @ loadings,
        )
        conditional = WarpedMixture(tuple(self.warps[j] for j in free), components, folds)
        return conditional, log_heights - (scores**2).sum(axis=(1, 2)) / 2 + log_jacobian

    def _add_images(self, columns: "range | list[int]") -> LabeledComponents:
        labeled = LabeledComponents(self.components, self.folds)
        for column in columns:
            if (axis := self.warps[column].latent_axis).has_images:
                labeled = _add_column_images(labeled, column, axis)
        return labeled


def _add_column_images(labeled: LabeledComponents, column: int, axis: Axis) -> LabeledComponents:
    """Return every reflection and shift of the components along `axis` that reaches its support."""
    means = labeled.components.means[:, column]
    radii = _IMAGE_CUTOFF * np.sqrt(labeled.components.covariances[:, column, column])
    low, high = axis.transformed_range
    if np.isfinite(period := axis.image_period):  # a conditional mean can be many periods away
        means = means - period * np.rint((means - (low + high) / 2) / period)
        signs, shifts = axis.get_image_transforms(radii.max() + period).T
    else:
        signs, shifts = axis.get_image_transforms(0.0).T
    centers = signs[:, None] * means + shifts[:, None]
    image_indices, indices = np.nonzero((centers > low - radii) & (centers < high + radii))
    images = labeled.take_components(indices)
    images.components.means[:, column] = centers[image_indices, indices]
    images.components.covariances[:, column, :] *= signs[image_indices, None]
    images.components.covariances[:, :, column] *= signs[image_indices, None]
    return images
