"""The parameters of a normal mixture, and its pair integrals in closed form.

On a bounded or periodic axis a component is reflected or wrapped, like a kernel, and is
uncorrelated with the other axes. Those axes come last in every array of this module.
"""

import math
from typing import NamedTuple

import numpy as np

from bandwise._numerics.jit import compile_loop
from bandwise._types import Floats, Ints


class GaussianMixtureParameters(NamedTuple):
    """A mixture of k normal components in p dimensions."""

    weights: Floats  # shape (k,)
    means: Floats  # shape (k, p)
    covariances: Floats  # shape (k, p, p)


class BoundaryImageMaps(NamedTuple):
    """The image transforms of the trailing axes, as `pack_image_transforms` returns them."""

    unbounded_count: int  # the number of leading axes, which have no images
    image_transforms: Floats
    offsets: Ints


@compile_loop
def factorize_cholesky(matrix: Floats, root: Floats) -> float:
    """Write the lower Cholesky factor to `root`, and return the log of its determinant."""
    log_volume = 0.0
    for a in range(len(matrix)):
        for b in range(a + 1):
            residual = matrix[a, b]
            for c in range(b):
                residual -= root[a, c] * root[b, c]
            if b < a:
                root[a, b] = residual / root[b, b]
            else:
                root[a, a] = math.sqrt(max(residual, 1e-14 * matrix[a, a], 1e-100))
        log_volume += math.log(root[a, a])
    return log_volume


@compile_loop
def compute_overlap_integrals(
    weights: Floats,
    means: Floats,
    covariances: Floats,
    unbounded_count: int,
    transforms: Floats,
    offsets: Ints,
    kernel_covariances: Floats,
    gradients: Floats,
) -> Floats:
    """Return E phi_S(X - Y) for each S in `kernel_covariances`, with images.

    X and Y are independent draws from the mixture. The gradients with respect to the first
    len(`gradients`) matrices are added to `gradients`.
    """
    component_count, p = means.shape
    values = np.zeros(len(kernel_covariances))
    covariance, root, inverse = np.empty((p, p)), np.empty((p, p)), np.zeros((p, p))
    whitened, score = np.empty(p), np.empty(p)
    for s in range(len(kernel_covariances)):
        for c in range(component_count):
            for d in range(c + 1):
                for a in range(p):
                    for b in range(a + 1):
                        covariance[a, b] = (
                            covariances[c, a, b]
                            + covariances[d, a, b]
                            + kernel_covariances[s, a, b]
                        )
                exponent = -factorize_cholesky(covariance, root) - p / 2 * math.log(2 * math.pi)
                for a in range(unbounded_count):
                    residual = means[c, a] - means[d, a]
                    for b in range(a):
                        residual -= root[a, b] * whitened[b]
                    whitened[a] = residual / root[a, a]
                    exponent -= 0.5 * whitened[a] * whitened[a]
                term = (1 if c == d else 2) * weights[c] * weights[d] * math.exp(exponent)
                for a in range(unbounded_count, p):
                    factor, square = 1e-300, 0.0
                    for image in range(
                        offsets[a - unbounded_count], offsets[a - unbounded_count + 1]
                    ):
                        image_mean = transforms[image, 0] * means[d, a] + transforms[image, 1]
                        u = (means[c, a] - image_mean) / root[a, a]
                        gaussian = math.exp(-0.5 * u * u)
                        factor += gaussian
                        square += gaussian * u * u
                    term *= factor
                    score[a] = (square / factor - 1) / covariance[a, a]
                values[s] += term
                if s >= len(gradients) or term == 0:
                    continue
                for a in range(unbounded_count):
                    for b in range(a + 1):
                        residual = 1.0 if a == b else 0.0
                        for m in range(b, a):
                            residual -= root[a, m] * inverse[m, b]
                        inverse[a, b] = residual / root[a, a]
                for a in range(unbounded_count):
                    score[a] = 0.0
                    for m in range(a, unbounded_count):
                        score[a] += inverse[m, a] * whitened[m]
                for a in range(unbounded_count):
                    for b in range(unbounded_count):
                        residual = score[a] * score[b]
                        for m in range(max(a, b), unbounded_count):
                            residual -= inverse[m, a] * inverse[m, b]
                        gradients[s, a, b] += 0.5 * term * residual
                for a in range(unbounded_count, p):
                    gradients[s, a, a] += 0.5 * term * score[a]
    return values
