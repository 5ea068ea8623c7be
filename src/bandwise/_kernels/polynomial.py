"""The compact kernels proportional to (1 - z^2)^power: Epanechnikov, biweight, triweight."""

import math
from functools import cached_property

import numpy as np
from numpy.polynomial import polynomial as poly
from numpy.typing import ArrayLike

from bandwise._kernels.base import Kernel, KernelProfile
from bandwise._types import Floats


class PolynomialKernel(Kernel):
    """A symmetric beta density, scaled from [-1, 1] to unit variance."""

    order = 2
    moment = 1.0

    def __init__(self, name: str, power: int) -> None:
        self.name = name
        self.power = power
        self.smoothness = power - 1
        self.cutoff_radius = math.sqrt(2 * power + 3)
        self._double_factorial = math.prod(range(1, 2 * power + 2, 2))
        self._normalization = self._double_factorial / (2 ** (power + 1) * math.factorial(power))

    def _build_scaled_profile(self, coefficients: Floats, radius: float) -> KernelProfile:
        scale_factors = self.cutoff_radius ** np.arange(1, len(coefficients) + 1)
        return KernelProfile(coefficients / scale_factors, 0.0, radius * self.cutoff_radius)

    @cached_property
    def pdf(self) -> KernelProfile:
        return self._build_scaled_profile(
            self._normalization * poly.polypow([1.0, 0.0, -1.0], self.power), 1
        )

    @cached_property
    def self_convolution(self) -> KernelProfile:
        # On the overlap put y = z - 1 + (2 - z) s. The integrand becomes
        # [(2 - z)^2 s (1 - s) (2z + (2 - z)^2 s (1 - s))]^power: a sum of beta integrals.
        total = np.zeros(1)
        for k in range(self.power + 1):
            m = self.power + k
            beta = math.factorial(m) ** 2 / math.factorial(2 * m + 1)
            term = poly.polymul(
                poly.polypow([2.0, -1.0], 2 * m + 1), poly.polypow([0.0, 2.0], self.power - k)
            )
            total = poly.polyadd(total, math.comb(self.power, k) * beta * term)
        return self._build_scaled_profile(self._normalization**2 * total, 2)

    def compute_fourier_transform(self, u: ArrayLike) -> Floats:
        # (2m + 1)!! j_m(v) / v^m, with j the spherical Bessel function. Its recurrence loses
        # precision for v < 2, where 12 terms of the power series reach machine precision.
        v = np.abs(u) * self.cutoff_radius
        large_v = np.maximum(v, 2.0)
        previous, current = np.cos(large_v), np.sin(large_v) / large_v
        for m in range(self.power):
            previous, current = current, ((2 * m + 1) * current - previous) / large_v / large_v
        term_ratios = [-1 / (2 * k * (2 * k + 2 * self.power + 1)) for k in range(1, 13)]
        series_sum = poly.polyval(np.minimum(v, 2.0) ** 2, np.cumprod([1.0, *term_ratios]))
        return np.where(v < 2, series_sum, self._double_factorial * current)

    def cdf(self, z: ArrayLike) -> Floats:
        # Integrated from the nearer end, so that the tails keep their relative accuracy.
        end_distance = np.maximum(1 - np.abs(z) / self.cutoff_radius, 0.0)
        tail_coefficients = poly.polyint(
            self._normalization * poly.polypow([0.0, 2.0, -1.0], self.power)
        )
        tail = poly.polyval(end_distance, tail_coefficients)
        return np.where(np.greater(z, 0), 1 - tail, tail)

    def sample(self, rng: np.random.Generator, size: int | tuple[int, ...]) -> Floats:
        return self.cutoff_radius * (2 * rng.beta(self.power + 1, self.power + 1, size) - 1)
