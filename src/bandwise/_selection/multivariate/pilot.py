"""The pilot density: a normal mixture, with the exact MISE of a kernel estimate under it."""

from typing import NamedTuple

import numpy as np

from bandwise._numerics.gaussian_mixture import (
    BoundaryImageMaps,
    GaussianMixtureParameters,
    compute_overlap_integrals,
)
from bandwise._selection.multivariate.matrices import (
    compute_integrated_variance,
    compute_symmetric_root,
)
from bandwise._types import Floats, Ints


class PilotDensity(NamedTuple):
    """A mixture that substitutes for the unknown density. X and Y are independent draws from it."""

    mixture: GaussianMixtureParameters  # with the axes permuted by `axis_order`
    images: BoundaryImageMaps
    axis_order: Ints
    fitted_size: float  # the effective size of the sample that it was fitted to
    mean_component_count: float  # of the mixtures that it averages

    @property
    def has_images(self) -> bool:
        """Whether any axis is bounded or periodic."""
        return self.images.unbounded_count < len(self.axis_order)

    @property
    def typical_covariance(self) -> Floats:
        """The mean covariance of the components, weighted by their contribution to the bias."""
        weights, _, covariances = self.mixture
        exponent = 0.5 + 3 / len(self.axis_order)
        log_factors = 2 * np.log(weights) - np.linalg.slogdet(covariances)[1] * exponent
        factors = np.exp(log_factors - log_factors.max())
        inverse_order = np.argsort(self.axis_order)
        covariance = np.tensordot(factors / factors.sum(), covariances, 1)
        return covariance[np.ix_(inverse_order, inverse_order)]

    def compute_unfolded_pdf(self, coordinates: Floats) -> Floats:
        """Return the density without images at `coordinates`, of shape (p, n), up to a factor."""
        columns, densities = coordinates[self.axis_order], np.zeros(coordinates.shape[1])
        log_peaks = (
            np.log(self.mixture.weights) - np.linalg.slogdet(self.mixture.covariances)[1] / 2
        )
        for log_peak, mean, covariance in zip(
            log_peaks - log_peaks.max(), *self.mixture[1:], strict=True
        ):
            whitened = np.linalg.solve(compute_symmetric_root(covariance), columns - mean[:, None])
            densities += np.exp(log_peak - np.einsum("ij,ij->j", whitened, whitened) / 2)
        return densities

    def compute_mise(self, H: Floats, inverse_n: float) -> tuple[float, Floats]:
        """Return MISE(H) - R(f), which is the expectation of CV(H), and its gradient."""
        (square_term, cross_term), gradients = self._compute_overlaps(np.array([2 * H, H]), 2)
        image_factor, log_factor_gradient = self._compute_self_image_factor(H)
        variance = compute_integrated_variance(H, inverse_n) * image_factor
        gradient = (
            variance * (log_factor_gradient - np.linalg.inv(H) / 2)
            + 2 * (1 - inverse_n) * gradients[0]
            - 2 * gradients[1]
        )
        return variance + (1 - inverse_n) * square_term - 2 * cross_term, gradient

    def score_scaled_matrices(self, H: Floats, multiples: Floats, inverse_n: float) -> Floats:
        """Return the value of `compute_mise` at c `H` for each c in `multiples`."""
        square_terms, cross_terms = self.compute_kernel_means(
            H, np.array([2 * multiples, multiples])
        )
        variances = compute_integrated_variance(H, inverse_n) * multiples ** (-len(H) / 2)
        if self.has_images:
            variances *= [self._compute_self_image_factor(c * H)[0] for c in multiples]
        return variances + (1 - inverse_n) * square_terms - 2 * cross_terms

    def compute_kernel_means(self, H: Floats, multiples: Floats) -> Floats:
        """Return E phi_cH(X - Y) for each c in `multiples`, an array of any shape."""
        return self._compute_overlaps(multiples.reshape(-1, 1, 1) * H)[0].reshape(multiples.shape)

    def compute_kernel_product_means(self, H: Floats, a: Floats, b: Floats) -> Floats:
        """Return E phi_aH(X - Y) phi_bH(X - Y), elementwise in the multiples `a` and `b`."""
        peaks = compute_integrated_variance(H, 1.0) * ((a + b) / 2) ** (-len(H) / 2)
        multiples, indices = np.unique(a * b / (a + b), return_inverse=True)  # many are equal
        return peaks * self.compute_kernel_means(H, multiples)[indices].reshape(peaks.shape)

    def _compute_overlaps(
        self, covariances: Floats, gradient_count: int = 0
    ) -> tuple[Floats, Floats]:
        """Return E phi_S(X - Y) for each S in `covariances`, and the leading gradients."""
        order, inverse_order = self.axis_order, np.argsort(self.axis_order)
        gradients = np.zeros((gradient_count, *covariances.shape[1:]))
        permuted = np.ascontiguousarray(covariances[:, order][:, :, order])
        values = compute_overlap_integrals(*self.mixture, *self.images, permuted, gradients)
        return values, gradients[:, inverse_order][:, :, inverse_order]

    def _compute_self_image_factor(self, H: Floats) -> tuple[float, Floats]:
        """Return the variance inflation from a point's images, and the gradient of its log."""
        gradient = np.zeros_like(H)
        if not self.has_images:
            return 1.0, gradient
        weights, means, covariances = self.mixture
        unbounded_count, transforms, offsets = self.images
        factors, log_derivatives = [], []
        for index, k in enumerate(range(unbounded_count, len(H))):
            signs, shifts = transforms[offsets[index] : offsets[index + 1]].T
            kernel_variance = H[self.axis_order[k], self.axis_order[k]]
            variances = 2 * kernel_variance + (1 - signs) ** 2 * covariances[:, k, k, None]
            squares = ((1 - signs) * means[:, k, None] - shifts) ** 2 / variances
            terms = np.sqrt(2 * kernel_variance / variances) * np.exp(-squares / 2)
            derivatives = terms * (0.5 / kernel_variance + (squares - 1) / variances)
            factors.append(terms.sum(axis=1))
            log_derivatives.append(derivatives.sum(axis=1) / factors[-1])
        component_factors = weights * np.prod(factors, axis=0)
        factor, bounded_axes = component_factors.sum(), self.axis_order[unbounded_count:]
        gradient[bounded_axes, bounded_axes] = (
            np.array(log_derivatives) @ component_factors / factor
        )
        return float(factor), gradient
