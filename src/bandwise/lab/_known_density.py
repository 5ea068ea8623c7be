"""Densities whose true form is known, so that an estimate's error can be measured."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bandwise._errors import BandwiseError
from bandwise._types import Floats, make_readonly_view
from bandwise.lab._validation import convert_to_floats, validate_integer
from bandwise.theory import Functionals
from bandwise.theory._normal_mixture import compute_normal_mixture_functionals
from bandwise.theory._quadrature import (
    AdaptiveQuadrature,
    ContinuousDistribution,
    ScipyDistribution,
)


class KnownDensity(ABC):
    """A density that can be evaluated and sampled exactly.

    Attributes:
        name: The label in tables and messages.
        p: The number of variables.
    """

    name: str
    p: int = 1

    @abstractmethod
    def _compute_pdf(self, x: Floats) -> Floats: ...

    @abstractmethod
    def _draw_samples(self, n: int, rng: np.random.Generator) -> Floats: ...

    @abstractmethod
    def _get_breakpoints(self) -> Floats:
        """For p = 1, return initial quadrature edges that span and resolve the density."""

    def pdf(self, x: ArrayLike) -> Any:
        """The density at `x`. For several variables, the last axis of `x` has length p."""
        x = convert_to_floats("x", x)
        if self.p > 1 and x.shape[-1:] != (self.p,):
            raise BandwiseError(
                f"x has shape {x.shape}, but {self.name} has {self.p} variables. "
                f"Pass one point a row, in an array of shape (n, {self.p})."
            )
        return self._compute_pdf(x)[()]

    def sample(self, n: int, rng: int | np.random.Generator | None = None) -> Floats:
        """`n` draws, of shape (n,) or (n, p). `rng` is a seed or a NumPy generator."""
        return self._draw_samples(validate_integer("n", n, 0), np.random.default_rng(rng))

    @cached_property
    def quadrature(self) -> AdaptiveQuadrature:
        """For p = 1: a quadrature fitted to the density."""
        return AdaptiveQuadrature(self._compute_pdf, self._get_breakpoints(), self.name)

    @property
    def roughness(self) -> float:
        """The integral of the squared density."""
        return self.quadrature.roughness

    def functionals(self, order: int) -> Functionals:
        """The integrals that `theory.limits` needs for a kernel of this order."""
        return self.quadrature.compute_functionals(order)

    def __repr__(self) -> str:
        return f"<known density {self.name}>"


class NormalMixture(KnownDensity):
    """A mixture of k normal distributions in p dimensions.

    Args:
        weights: The k mixing weights, of any scale.
        means: Shape (k,) for one variable, or (k, p).
        covariances: Shape (k, p, p). Variances alone may have shape (k,) or (k, p).
        name: The label in tables and messages.

    Examples:
        >>> f = NormalMixture([0.5, 0.5], means=[-1, 1], covariances=[0.25, 0.25])
        >>> round(float(f.pdf(1)), 4), f.sample(100, rng=0).shape
        (0.3991, (100,))
    """

    def __init__(
        self,
        weights: ArrayLike,
        means: ArrayLike,
        covariances: ArrayLike,
        name: str = "normal mixture",
    ) -> None:
        self.name, self.weights = name, _normalize_weights(weights)
        k, centers = len(self.weights), convert_to_floats("means", means)
        if centers.ndim not in (1, 2) or len(centers) != k or not centers.size:
            raise BandwiseError(
                f"means has shape {centers.shape}, but there are {k} weights. "
                f"Give it shape ({k},) for one variable, or ({k}, p)."
            )
        self.means = make_readonly_view(centers.reshape(k, -1).copy())
        self.p = p = self.means.shape[1]
        matrices = convert_to_floats("covariances", covariances)
        if not (np.isfinite(centers).all() and np.isfinite(matrices).all()):
            raise BandwiseError(
                f"means and covariances must be finite; got {means!r} and {covariances!r}."
            )
        if matrices.shape in ((k,), (k, p)):
            matrices = matrices.reshape(k, -1, 1) * np.eye(p)
        if matrices.shape != (k, p, p):
            raise BandwiseError(
                f"covariances has shape {matrices.shape}, but means requires ({k}, {p}, {p})."
            )
        self.covariances = make_readonly_view(matrices.copy())
        self._cholesky_factors = np.array(
            [compute_cholesky_factor("An entry of covariances", item) for item in matrices]
        )

    def _compute_pdf(self, x: Floats) -> Floats:
        total = np.zeros(x.shape if self.p == 1 else x.shape[:-1])
        for weight, mean, factor in zip(
            self.weights, self.means, self._cholesky_factors, strict=True
        ):
            with np.errstate(over="ignore"):
                if self.p == 1:
                    squared_distance = ((x - mean[0]) / factor[0, 0]) ** 2
                else:
                    squared_distance = (((x - mean) @ np.linalg.inv(factor).T) ** 2).sum(axis=-1)
            peak_density = weight / np.prod(math.sqrt(2 * math.pi) * factor.diagonal())
            total += peak_density * np.exp(-0.5 * squared_distance)
        return total

    def _draw_samples(self, n: int, rng: np.random.Generator) -> Floats:
        component_indices = rng.choice(len(self.weights), n, p=self.weights)
        draws = rng.standard_normal((n, self.p))
        if self.p == 1:
            return (
                self.means[component_indices, 0]
                + self._cholesky_factors[component_indices, 0, 0] * draws[:, 0]
            )
        for k, (mean, factor) in enumerate(zip(self.means, self._cholesky_factors, strict=True)):
            draws[component_indices == k] = mean + draws[component_indices == k] @ factor.T
        return draws

    def _get_breakpoints(self) -> Floats:
        return (self.means + self._cholesky_factors[:, 0] * np.arange(-8, 9, 2)).ravel()

    @cached_property
    def difference_density(self) -> "NormalMixture":
        """The distribution of X - Y, for independent X and Y with this density."""
        first, second = np.indices((len(self.weights),) * 2).reshape(2, -1)
        return NormalMixture(
            self.weights[first] * self.weights[second],
            self.means[first] - self.means[second],
            self.covariances[first] + self.covariances[second],
        )

    @cached_property
    def roughness(self) -> float:
        """The integral of the squared density."""
        return self.difference_density._compute_pdf(np.zeros(self.p)).item()

    def functionals(self, order: int) -> Functionals:
        """The integrals that `theory.limits` needs for a kernel of this order."""
        return compute_normal_mixture_functionals(self.weights, self.means, self.covariances, order)


class Mixture(KnownDensity):
    """A mixture of scipy distributions of one variable. They may jump, or have heavy tails.

    Args:
        weights: The mixing weights, of any scale.
        components: One frozen continuous scipy distribution for each weight.
        name: The label in tables and messages.

    Examples:
        >>> from scipy import stats
        >>> f = Mixture([3, 1], [stats.uniform(0, 1), stats.uniform(1, 1)])
        >>> f.pdf([0.5, 1.5]), round(f.roughness, 9)
        (array([0.75, 0.25]), 0.625)
    """

    def __init__(
        self,
        weights: ArrayLike,
        components: Iterable[ContinuousDistribution],
        name: str | None = None,
    ) -> None:
        self.weights = _normalize_weights(weights)
        self._components = [ScipyDistribution(item) for item in components]
        if len(self._components) != len(self.weights):
            raise BandwiseError(
                f"There are {len(self.weights)} weights and {len(self._components)} components. "
                "Give one weight for each component."
            )
        self.name = name or " + ".join(component.name for component in self._components)

    def _compute_pdf(self, x: Floats) -> Floats:
        terms = (
            w * component.pdf(x)
            for w, component in zip(self.weights, self._components, strict=True)
            if w
        )
        return sum(terms, np.zeros(x.shape))

    def _draw_samples(self, n: int, rng: np.random.Generator) -> Floats:
        component_indices, draws = rng.choice(len(self.weights), n, p=self.weights), np.empty(n)
        for k, component in enumerate(self._components):
            draws[component_indices == k] = component.sample(
                int((component_indices == k).sum()), rng
            )
        return draws

    def _get_breakpoints(self) -> Floats:
        return np.concatenate([component.get_breakpoints() for component in self._components])


def _normalize_weights(weights: ArrayLike) -> Floats:
    values = convert_to_floats("weights", weights)
    if values.ndim != 1 or not (np.isfinite(values).all() and (values >= 0).all() and values.any()):
        raise BandwiseError(
            f"weights is {weights!r}, but must be a list of finite numbers, none negative and "
            "not all 0: one for each component."
        )
    values = values / values.max()
    return make_readonly_view(values / values.sum())


def compute_cholesky_factor(name: str, matrix: Floats) -> Floats:
    """Return the lower Cholesky factor of `matrix`, or raise an error that names it."""
    scales = np.sqrt(np.abs(matrix.diagonal()))
    try:
        if (np.abs(matrix - matrix.T) <= 1e-8 * np.outer(scales, scales)).all():
            return np.linalg.cholesky(matrix).astype(np.float64)
    except np.linalg.LinAlgError:
        pass
    raise BandwiseError(
        f"{name} is {matrix.tolist()}, but must be symmetric and positive definite."
    )
