"""ISE and MISE for several variables, when the density is a normal mixture.

A bandwidth is the lower Cholesky factor of H. The Gaussian kernel has closed forms and
gradients. The other kernels are products, with diagonal H, and are integrated by Gauss rules.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import reduce

import numpy as np

from bandwise._errors import BandwiseError
from bandwise._kernels import GAUSSIAN, Kernel, KernelProfile
from bandwise._types import Floats
from bandwise.lab._known_density import NormalMixture

_MAX_ROWS = 100_000
_MAX_NODES = 2_000_000
_BLOCK_SIZE = 256
_MAX_START_ERROR_RATIO = 1.5  # heuristic: local minima above this times the lowest are skipped


class MultivariateError(ABC):
    """An error as a function of the bandwidth matrix."""

    def __init__(self, f: NormalMixture, kernel: Kernel) -> None:
        self.f, self.kernel = f, kernel

    def __call__(self, cholesky: Floats) -> float:
        if self.kernel is GAUSSIAN:
            return self._compute_gaussian_error(cholesky)[0]
        return self._compute_product_error(cholesky.diagonal())

    @abstractmethod
    def _compute_gaussian_error(self, cholesky: Floats) -> tuple[float, Floats]:
        """The error, and its gradient in H."""

    @abstractmethod
    def _compute_product_error(self, h: Floats) -> float:
        """The error of a product kernel."""

    def minimize_from_starts(self, starts: list[Floats], form: str, multipliers: Floats) -> Floats:
        """Minimise from each local minimum over `multipliers` of each start; return the best."""
        minimizers = []
        for start in starts:
            errors = np.r_[np.inf, [self(multiplier * start) for multiplier in multipliers], np.inf]
            is_start = (errors[1:-1] < errors[:-2]) & (errors[1:-1] <= errors[2:])
            is_start &= errors[1:-1] < _MAX_START_ERROR_RATIO * errors.min()
            minimizers += [
                self._minimize_locally(multiplier * start, form)
                for multiplier in multipliers[is_start]
            ]
        return min(minimizers, key=self)

    def _minimize_locally(self, start: Floats, form: str) -> Floats:
        """Minimise over start @ M, for lower triangular M of this `form` with a log diagonal."""
        from scipy.optimize import minimize

        p, initial_error = len(start), self(start)
        unit_matrices = np.eye(p * p).reshape(p, p, p, p)
        basis = {
            "scalar": np.eye(p)[None],
            "diagonal": unit_matrices[np.diag_indices(p)],
            "full": unit_matrices[np.tril_indices(p)],
        }[form]

        def build_step_matrix(theta: Floats) -> Floats:
            step_matrix = np.tensordot(theta, basis, 1)
            np.fill_diagonal(step_matrix, np.exp(step_matrix.diagonal()))
            return step_matrix

        def compute_objective(theta: Floats) -> float | tuple[float, Floats]:
            step_matrix = build_step_matrix(theta)
            if self.kernel is not GAUSSIAN:
                return self(start @ step_matrix) / initial_error
            value, matrix_gradient = self._compute_gaussian_error(start @ step_matrix)
            gradient = 2 * start.T @ matrix_gradient @ start @ step_matrix
            np.fill_diagonal(gradient, gradient.diagonal() * step_matrix.diagonal())
            return value / initial_error, np.tensordot(basis, gradient) / initial_error

        result = minimize(
            compute_objective,
            np.zeros(len(basis)),
            jac=self.kernel is GAUSSIAN or "3-point",
            method="L-BFGS-B",
            bounds=[(-6, 6)] * len(basis),
            options={"ftol": 1e-13, "gtol": 1e-7},
        )
        return start @ build_step_matrix(result.x)


class MultivariateMise(MultivariateError):
    """The mean error of samples of size n."""

    def __init__(self, n: float, f: NormalMixture, kernel: Kernel) -> None:
        super().__init__(f, kernel)
        self.n, self._origin = n, (np.zeros((1, f.p)), np.ones(1), f.difference_density)

    def _compute_gaussian_error(self, cholesky: Floats) -> tuple[float, Floats]:
        matrix, pair_fraction = cholesky @ cholesky.T, 1 - 1 / self.n
        variance = self._compute_variance(cholesky.diagonal())
        square_term, square_gradient = _sum_gaussian_convolution(*self._origin, 2 * matrix)
        cross_term, cross_gradient = _sum_gaussian_convolution(*self._origin, matrix)
        value = variance + pair_fraction * square_term - 2 * cross_term + self.f.roughness
        return (
            value,
            2 * pair_fraction * square_gradient
            - 2 * cross_gradient
            - variance / 2 * np.linalg.inv(matrix),
        )

    def _compute_product_error(self, h: Floats) -> float:
        square_term = _sum_product_convolution(*self._origin, self.kernel.self_convolution, h)
        cross_term = _sum_product_convolution(*self._origin, self.kernel.pdf, h)
        return (
            self._compute_variance(h)
            + (1 - 1 / self.n) * square_term
            - 2 * cross_term
            + self.f.roughness
        )

    def _compute_variance(self, h: Floats) -> float:
        return float(np.prod(self.kernel.roughness / h)) / self.n

    def find_optimal_factor(self, form: str) -> Floats:
        """The minimiser among bandwidths of this form. Each component's shape is a start."""
        f = self.f
        shapes = {
            "scalar": [np.eye(f.p) * np.linalg.eigvalsh(f.covariances).min()],
            "diagonal": [
                np.diag(1 / np.linalg.inv(covariance).diagonal()) for covariance in f.covariances
            ],
            "full": list(f.covariances),
        }[form]
        rate_factor = self.n ** (-1 / (2 * self.kernel.order + f.p))
        starts = np.linalg.cholesky(np.unique(shapes, axis=0)) * rate_factor
        ranked = sorted(starts, key=self)
        return self.minimize_from_starts(ranked[:3], form, 2.0 ** np.arange(-1, 4, 0.5))


class MultivariateIse(MultivariateError):
    """The error of one sample. Each value costs a sum over all pairs."""

    def __init__(self, x: Floats, weights: Floats | None, f: NormalMixture, kernel: Kernel) -> None:
        if len(x) > _MAX_ROWS:
            raise BandwiseError(
                f"x has {len(x):,} rows, but for several variables the exact error sums "
                f"over all pairs, and the limit is {_MAX_ROWS:,}. Use a smaller sample."
            )
        super().__init__(f, kernel)
        self.x, self.weights = x, np.full(len(x), 1 / len(x)) if weights is None else weights

    def _iterate_blocks(self) -> Iterator[tuple[slice, slice, int]]:
        """The upper triangle of pairs in blocks, and how often each block counts."""
        for i in range(0, len(self.x), _BLOCK_SIZE):
            for j in range(i, len(self.x), _BLOCK_SIZE):
                yield slice(i, i + _BLOCK_SIZE), slice(j, j + _BLOCK_SIZE), 1 if i == j else 2

    def _compute_gaussian_error(self, cholesky: Floats) -> tuple[float, Floats]:
        from scipy.spatial.distance import cdist

        p, w, whitening = self.f.p, self.weights, np.linalg.inv(cholesky)
        z = (self.x - np.median(self.x, axis=0)) @ whitening.T / 2
        weighted = np.c_[w, w[:, None] * z]
        sums = np.zeros_like(weighted)  # over j, of exp(-|z_i - z_j|^2) w_j (1, z_j)
        for rows, columns, multiplicity in self._iterate_blocks():
            pair_kernels = np.exp(-np.minimum(cdist(z[rows], z[columns], "sqeuclidean"), 100))
            sums[rows] += pair_kernels @ weighted[columns]
            if multiplicity == 2:
                sums[columns] += pair_kernels.T @ weighted[rows]
        normalizer = float(np.prod(GAUSSIAN.roughness / cholesky.diagonal()))
        total = float(w @ sums[:, 0])
        scatter = 2 * weighted[:, 1:].T @ (sums[:, :1] * z - sums[:, 1:])
        gradient = normalizer * whitening.T @ (scatter - total / 2 * np.eye(p)) @ whitening
        cross_term, cross_gradient = _sum_gaussian_convolution(
            self.x, w, self.f, cholesky @ cholesky.T
        )
        return normalizer * total - 2 * cross_term + self.f.roughness, gradient - 2 * cross_gradient

    def _compute_product_error(self, h: Floats) -> float:
        z, w, total = (self.x / h).T, self.weights, 0.0
        for rows, columns, multiplicity in self._iterate_blocks():
            factors = (self.kernel.self_convolution(axis[rows, None] - axis[columns]) for axis in z)
            total += multiplicity * float(w[rows] @ reduce(np.multiply, factors) @ w[columns])
        cross_term = _sum_product_convolution(self.x, w, self.f, self.kernel.pdf, h)
        return total / float(h.prod()) - 2 * cross_term + self.f.roughness

    def find_optimal_factor(self, form: str) -> Floats:
        """The minimiser among bandwidths of this form, starting from that of MISE."""
        start = MultivariateMise(
            1 / float(self.weights @ self.weights), self.f, self.kernel
        ).find_optimal_factor(form)
        return self.minimize_from_starts([start], form, 2.0 ** np.arange(-1, 2.1, 0.5))


def _sum_gaussian_convolution(
    x: Floats, w: Floats, f: NormalMixture, matrix: Floats
) -> tuple[float, Floats]:
    """The weighted sum over `x` of f convolved with N(0, matrix), and its gradient in `matrix`."""
    covariances = f.covariances + matrix
    precisions = np.linalg.inv(covariances)
    normalizers = f.weights * np.exp(-np.linalg.slogdet(2 * math.pi * covariances)[1] / 2)
    offsets = x - f.means[:, None]
    scaled_offsets = offsets @ precisions
    terms = (
        normalizers[:, None] * w * np.exp(-np.einsum("kni,kni->kn", offsets, scaled_offsets) / 2)
    )
    scaled_offsets = scaled_offsets.reshape(-1, f.p)
    gradient = (terms.reshape(-1, 1) * scaled_offsets).T @ scaled_offsets - np.tensordot(
        terms.sum(axis=1), precisions, 1
    )
    return float(terms.sum()), gradient / 2


def _sum_product_convolution(
    x: Floats, w: Floats, f: NormalMixture, profile: KernelProfile, h: Floats
) -> float:
    """The weighted sum over `x` of f convolved with a product kernel.

    Each normal factorises over its groups of correlated axes, and a tensor rule covers a group.
    """
    from scipy.sparse.csgraph import connected_components

    total = 0.0
    for weight, mean, covariance in zip(f.weights, f.means, f.covariances, strict=True):
        group_count, labels = connected_components(covariance != 0)
        terms = weight * w
        for group in range(group_count):
            axes = np.flatnonzero(labels == group)
            group_covariance = covariance[np.ix_(axes, axes)]
            terms = terms * _convolve_normal(
                x[:, axes] - mean[axes], group_covariance, profile, h[axes]
            )
        total += float(terms.sum())
    return total


def _convolve_normal(x: Floats, covariance: Floats, profile: KernelProfile, h: Floats) -> Floats:
    from scipy.spatial.distance import cdist
    from scipy.special import roots_legendre

    cholesky = np.linalg.cholesky(covariance)
    whitening = np.linalg.inv(cholesky)
    radius = math.sqrt(32 / profile.decay) if profile.decay else profile.radius
    max_frequency = np.hypot(h * np.linalg.norm(whitening, axis=0), math.sqrt(2 * profile.decay))
    sizes = np.ceil(6 + len(profile.coefficients) / 2 + 1.2 * radius * max_frequency)
    if np.prod(2 * sizes) > _MAX_NODES or sizes.max() > 5000:
        raise BandwiseError(
            f"A product kernel at h = {h} over {len(h)} correlated variables needs "
            f"{np.prod(2 * sizes):.3g} nodes, and the limit is {_MAX_NODES:,}. Use the "
            "Gaussian kernel."
        )
    axes, masses = [], []
    for size, scale in zip(sizes, h, strict=True):
        nodes, weights = roots_legendre(int(size))
        z = radius * np.r_[nodes - 1, nodes + 1] / 2  # a profile may have a kink at 0
        axes.append(scale * z)
        masses.append(np.tile(weights, 2) * radius / 2 * profile(z))
    shifts = np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, len(h)) @ whitening.T
    mass = reduce(np.multiply.outer, masses).ravel()
    blocks = np.array_split(x @ whitening.T, 1 + len(x) * len(mass) // _MAX_NODES)
    sums = [np.exp(-cdist(block, shifts, "sqeuclidean") / 2) @ mass for block in blocks]
    return np.concatenate(sums) / np.prod(math.sqrt(2 * math.pi) * cholesky.diagonal())
