"""The Gaussian kernel and its higher-order versions (Hall and Marron 1987, Remark 2.2)."""

import math
from functools import cached_property

import numpy as np
from numpy.polynomial import polynomial as poly
from numpy.typing import ArrayLike

from bandwise._kernels.base import MAX_GAUSSIAN_ARGUMENT, Kernel, KernelProfile
from bandwise._types import Floats


def _invert_fourier_transform(coefficients: Floats, variance: float) -> KernelProfile:
    """Return the function whose transform is polynomial(u^2) exp(-variance u^2 / 2)."""
    normal = KernelProfile(np.array([(2 * math.pi * variance) ** -0.5]), 0.5 / variance, math.inf)
    total = np.zeros(1)
    for k, coefficient in enumerate(coefficients):
        total = poly.polyadd(
            total, (-1) ** k * coefficient * normal.compute_derivative(2 * k).coefficients
        )
    return normal._replace(coefficients=total)


class GaussianKernel(Kernel):
    """The kernel whose transform is exp(-u^2/2) times the first order/2 terms of exp(u^2/2)."""

    smoothness = math.inf

    def __init__(self, name: str, order: int) -> None:
        self.name = name
        self.order = order
        self.cutoff_radius = (
            5.7 + order / 5
        )  # a linear bound on where |K| < 1e-8 K(0), orders 2 to 6
        self._series = np.array([1 / (2**k * math.factorial(k)) for k in range(order // 2)])

    @cached_property
    def pdf(self) -> KernelProfile:
        return _invert_fourier_transform(self._series, 1.0)

    @cached_property
    def self_convolution(self) -> KernelProfile:
        return _invert_fourier_transform(poly.polymul(self._series, self._series), 2.0)

    @property
    def moment(self) -> float:
        return -((-1.0) ** (self.order // 2)) * math.prod(range(1, self.order, 2))

    def compute_fourier_transform(self, u: ArrayLike) -> Floats:
        square = np.minimum(np.abs(u), MAX_GAUSSIAN_ARGUMENT) ** 2
        return poly.polyval(square, self._series) * np.exp(-square / 2)

    def cdf(self, z: ArrayLike) -> Floats:
        from scipy.special import ndtr

        if self.order == 2:
            return ndtr(z)
        # K is the normal density minus the second derivative of this function.
        return ndtr(z) - _invert_fourier_transform(self._series[1:], 1.0).compute_derivative()(z)

    def sample(self, rng: np.random.Generator, size: int | tuple[int, ...]) -> Floats:
        return rng.standard_normal(size)
