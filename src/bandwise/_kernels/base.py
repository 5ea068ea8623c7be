"""The interface of a kernel."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from numpy.polynomial import polynomial as poly
from numpy.typing import ArrayLike

from bandwise._types import Floats

# |z| is clipped to this to prevent overflow. The Gaussian factor underflows to 0 well before it.
MAX_GAUSSIAN_ARGUMENT = 100.0


class KernelProfile(NamedTuple):
    """The function polynomial(|z|) exp(-decay z^2) on |z| < radius, and 0 beyond.

    Every kernel, its self-convolution and their derivatives have this form, so one compiled
    loop evaluates all of them. An `odd` profile is multiplied by the sign of z.
    """

    coefficients: Floats  # of 1, |z|, |z|^2, ...
    decay: float
    radius: float
    odd: bool = False

    def __call__(self, z: ArrayLike) -> Floats:
        distance = np.minimum(np.abs(z), min(self.radius, MAX_GAUSSIAN_ARGUMENT))
        value = poly.polyval(distance, self.coefficients) * np.exp(
            -self.decay * distance * distance
        )
        value = np.where(distance >= self.radius, 0.0, value)
        return np.asarray(value * np.sign(z) if self.odd else value, np.float64)

    def compute_derivative(self, order: int = 1) -> "KernelProfile":
        """Return the derivative of this order, valid where it exists."""
        coefficients = self.coefficients
        for _ in range(order):
            decay_term = -2 * self.decay * poly.polymulx(coefficients)
            coefficients = poly.polyadd(poly.polyder(coefficients), decay_term)
        return KernelProfile(coefficients, self.decay, self.radius, self.odd != bool(order % 2))


class Kernel(ABC):
    """A symmetric kernel K that integrates to 1."""

    name: str
    order: int  # of its first non-zero moment
    smoothness: float  # the number of continuous derivatives: 0 if K' has a jump
    cutoff_radius: float  # |K| is below 1e-8 of its peak beyond this |z|

    @property
    @abstractmethod
    def pdf(self) -> KernelProfile:
        """The function K."""

    @property
    @abstractmethod
    def self_convolution(self) -> KernelProfile:
        """The convolution K * K."""

    @property
    @abstractmethod
    def moment(self) -> float:
        """The integral of z^order K(z)."""

    @abstractmethod
    def compute_fourier_transform(self, u: ArrayLike) -> Floats:
        """Return the integral of cos(uz) K(z)."""

    @abstractmethod
    def cdf(self, z: ArrayLike) -> Floats:
        """Return the integral of K up to z."""

    @abstractmethod
    def sample(self, rng: np.random.Generator, size: int | tuple[int, ...]) -> Floats:
        """Return random draws from K, which must be of order 2."""

    @property
    def roughness(self) -> float:
        """R(K), the integral of K^2."""
        return float(self.self_convolution.coefficients[0])

    @property
    def peak(self) -> float:
        """K(0)."""
        return float(self.pdf.coefficients[0])

    @property
    def is_compact(self) -> bool:
        """Whether K is exactly 0 beyond `cutoff_radius`."""
        return math.isfinite(self.pdf.radius)

    @property
    def pair_cutoff_radius(self) -> float:
        """As `cutoff_radius`, for K * K."""
        return self.cutoff_radius * (2 if self.is_compact else math.sqrt(2))

    def __repr__(self) -> str:
        return f"<{self.name} kernel>"
