"""Draws from a mixture of kernels of order 2."""

import numpy as np

from bandwise._models.kernel_mixture.mixture import KernelMixture
from bandwise._models.sample import find_weighted_indices
from bandwise._numerics.quasi_random import generate_kronecker_sequence
from bandwise._types import Floats

_INVERSE_CDF_NODES = 2049


def draw_from_mixture(mixture: KernelMixture, count: int, rng: np.random.Generator) -> Floats:
    """Return `count` points, each a random row plus a draw from the kernel."""
    return _perturb_rows(mixture, rng.random(count), mixture.kernel.sample(rng, (count, mixture.p)))


def draw_kronecker_sequence(mixture: KernelMixture, count: int) -> Floats:
    """Return `count` low-discrepancy points from the mixture."""
    from scipy.special import ndtri

    probabilities, uniform = generate_kronecker_sequence(count, mixture.p)
    if mixture.kernel.is_compact:
        z = np.linspace(-1, 1, _INVERSE_CDF_NODES) * mixture.kernel.cutoff_radius
        noise = np.interp(uniform, mixture.kernel.cdf(z), z)
    else:
        noise = ndtri(uniform)
    return _perturb_rows(mixture, probabilities, noise)


def _perturb_rows(mixture: KernelMixture, probabilities: Floats, noise: Floats) -> Floats:
    """Add unit-kernel `noise` to the rows at these cumulative weights, and fold the result."""
    indices = find_weighted_indices(mixture.masses, len(mixture.values), probabilities)
    points = noise * mixture.scales if mixture.p == 1 else noise @ mixture.covariance_factor.T
    points += mixture.values.take(indices, axis=0)
    return mixture.transform.fold_points(points)
