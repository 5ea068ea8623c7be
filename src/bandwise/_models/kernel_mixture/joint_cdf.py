"""The joint distribution function of several variables, as a direct sum over the rows."""

import numpy as np

from bandwise._errors import BandwiseError, Parameter
from bandwise._models.kernel_mixture.mixture import KernelMixture
from bandwise._numerics.bivariate_normal import compute_bivariate_normal_cdf
from bandwise._parallel import map_parallel
from bandwise._types import Floats

_PAIRS_PER_BATCH = 1 << 16  # of a point and a row; bounds the temporary arrays


def compute_joint_cdf(mixture: KernelMixture, upper_limits: Floats) -> Floats:
    """Return the mass at or below each of the (m, p) points."""
    if mixture.is_correlated and mixture.p > 2:
        raise BandwiseError(
            "cdf is offered for a diagonal bandwidth or two variables, but this bandwidth is a "
            f"full matrix for {mixture.p}. Use ",
            Parameter("matrix", "diagonal"),
            ", take a marginal, or count draws from sample.",
        )
    batch_size = max(_PAIRS_PER_BATCH // len(mixture.values), 1)
    weights = mixture.normalized_weights

    def sum_batch(start: int) -> Floats:
        limits = upper_limits[start : start + batch_size].T[:, :, None]
        with np.errstate(over="ignore"):
            if mixture.is_correlated:
                a, b = ((limits[j] - mixture.values[:, j]) / mixture.scales[j] for j in range(2))
                masses = compute_bivariate_normal_cdf(a, b, mixture.correlation[0, 1])
            else:
                factors = [_integrate_kernels(mixture, j, limits[j]) for j in range(mixture.p)]
                masses = np.prod(factors, axis=0)
        return (masses * weights).sum(axis=1)

    batches = map_parallel(sum_batch, range(0, len(upper_limits), batch_size))
    return np.clip(np.concatenate([np.empty(0), *batches]), 0.0, 1.0)


def _integrate_kernels(mixture: KernelMixture, column: int, limits: Floats) -> Floats:
    """Return the mass of each row's kernel on one axis, at or below each limit."""
    low, high = mixture.axes[column].transformed_range
    limits, values, h = (
        np.clip(limits, low, high),
        mixture.values[:, column],
        mixture.scales[column],
    )
    cdf = mixture.kernel.cdf
    return sum(
        sign * (cdf((sign * limits + shift - values) / h) - cdf((sign * low + shift - values) / h))
        for sign, shift in mixture.image_transforms[column]
    )  # type: ignore[return-value]
