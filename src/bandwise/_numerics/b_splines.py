"""Cardinal B-splines, for binning points on a lattice.

A spline of order k distributes a point's mass over k consecutive nodes, with weights that depend
on the point's fractional position in its cell. That multiplies the Fourier transform by
`compute_spline_transform`, which the caller divides out. A higher order has less aliasing.
"""

import math

import numpy as np

from bandwise._numerics.jit import compile_loop
from bandwise._types import Floats


def compute_spline_transform(cycles_per_cell: Floats, order: int) -> Floats:
    """Return the Fourier transform of the spline of `order` at the given frequencies."""
    sinc = np.sinc(cycles_per_cell)
    transform = sinc.copy()
    for _ in range(order - 1):  # several times faster than the power function
        transform *= sinc
    return transform


def build_piece_matrix(order: int) -> Floats:
    """Return the node weights as polynomials in the fractional position.

    Row j holds the coefficients, in ascending powers, for node `order` - 1 - j.
    """
    from numpy.polynomial.polynomial import polypow

    pieces = np.zeros((order, order))
    for j in range(order):
        for k in range(j + 1):
            pieces[j] += (-1) ** k * math.comb(order, k) * polypow([j - k, 1.0], order - 1)
    return pieces / math.factorial(order - 1)


@compile_loop
def compute_cubic_weights(fraction: float) -> tuple[float, float, float, float]:
    """Return the weights of 4 nodes, for a point `fraction` of a cell above the second."""
    f, g = fraction, 1 - fraction
    return (
        g * g * g / 6,
        2 / 3 - f * f * (1 - f / 2),
        2 / 3 - g * g * (1 - g / 2),
        f * f * f / 6,
    )


@compile_loop
def compute_quintic_weights(fraction: float) -> tuple[float, float, float, float, float, float]:
    """Return the weights of 6 nodes, for a point `fraction` of a cell above the third."""
    f, g = fraction, 1 - fraction
    f5, g5 = f * f * f * f * f * (1 / 120), g * g * g * g * g * (1 / 120)
    return (
        g5,
        1 / 120 + g * (1 / 24 + g * (1 / 12 + g * (1 / 12 + g * (1 / 24)))) - 5 * g5,
        11 / 20 + f * f * (f * f * (1 / 4) - 1 / 2) - 10 * f5,
        11 / 20 + g * g * (g * g * (1 / 4) - 1 / 2) - 10 * g5,
        1 / 120 + f * (1 / 24 + f * (1 / 12 + f * (1 / 12 + f * (1 / 24)))) - 5 * f5,
        f5,
    )
