"""The integrals of a kernel that enter the limit laws."""

from functools import cache
from numbers import Integral
from typing import NamedTuple

import numpy as np

from bandwise._errors import BandwiseError
from bandwise._kernels import KernelProfile, get_kernel

_MAX_RADIUS = 14.0  # beyond this, a product of two Gaussian profiles is below rounding error
_NODE_COUNT = 64


class KernelConstants(NamedTuple):
    """Integrals of K and of W = K - L, where L(z) = -z . grad K(z) / p and * is convolution.

    Attributes:
        roughness: The integral of K^2, the paper's c1.
        cv: The integral of W^2, which equals that of L^2.
        cross: The integral of W (K * W).
        ise: The integral of (K * W)^2.
    """

    roughness: float
    cv: float
    cross: float
    ise: float


@cache
def kernel_constants(kernel: str = "gaussian", p: int = 1) -> KernelConstants:
    """The constants of a kernel, or of the product of `p` copies of it.

    The cost is one Gauss rule, exact to rounding error, and the result is cached.

    Examples:
        >>> round(kernel_constants("gaussian").cv, 6)
        0.211571
    """
    if not isinstance(p, Integral) or p < 1:
        raise BandwiseError(f"p, the number of variables, must be an integer >= 1; got {p!r}.")
    kernel_function = get_kernel(kernel)
    profile, convolved_profile = kernel_function.pdf, kernel_function.self_convolution
    profile_pairs = {
        2: (profile, profile),
        3: (profile, convolved_profile),
        4: (convolved_profile, convolved_profile),
    }
    constants = []
    for factor_count, (a, b) in profile_pairs.items():
        product_integral, derivative_integral = _integrate_products(a, b)
        derivative_integral /= 2 ** (
            factor_count - 2
        )  # K * W is half the derivative of z (K * K)(z)
        # W is the mean of p terms, each differentiated on one axis. For two different
        # terms, integration by parts gives product_integral / factor_count on both axes.
        constants.append(
            product_integral ** (p - 1)
            * (derivative_integral + (p - 1) * product_integral / factor_count**2)
            / p
        )
    return KernelConstants(kernel_function.roughness**p, *constants)


def _integrate_products(a: KernelProfile, b: KernelProfile) -> tuple[float, float]:
    """The integrals of a b and of (z a)' (z b)'."""
    radius = min(a.radius, b.radius, _MAX_RADIUS)
    nodes, weights = np.polynomial.legendre.leggauss(_NODE_COUNT)
    z, weights = radius * (nodes + 1) / 2, radius * weights
    derivative_a, derivative_b = (g(z) + z * g.compute_derivative()(z) for g in (a, b))
    return float(weights @ (a(z) * b(z))), float(weights @ (derivative_a * derivative_b))
