"""The exact distribution function of an ensemble member with two variables."""

import numpy as np

from bandwise._models.normal_mixture.member import WarpedMixture
from bandwise._numerics.bivariate_normal import compute_bivariate_normal_cdf
from bandwise._types import Floats

_TERMS_PER_BATCH = 1 << 16  # of a point and a component; bounds the temporary arrays


def compute_bivariate_cdf(member: WarpedMixture, upper_limits: Floats) -> Floats:
    """Return the member's mass at or below each of the (m, 2) points."""
    weights, means, covariances = member.images.components
    deviations = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2))
    correlations = covariances[:, 0, 1] / deviations.prod(axis=1)

    def list_corner_scores(column: int, limits: Floats) -> list[tuple[int, Floats]]:
        """Return the sign and the standard scores of each finite end of the integration range."""
        warp = member.warps[column]
        (low, high), (latent_low, latent_high) = (
            warp.axis.transformed_range,
            warp.latent_axis.transformed_range,
        )
        ends = np.where(limits >= high, latent_high, warp.transform_values(limits)[0])
        ends = np.where(limits <= low, latent_low, ends)[:, None]
        signed_ends = (
            [(1, ends)] if np.isinf(latent_low) else [(1, ends), (-1, np.array(latent_low))]
        )
        return [
            (sign, (end - means[:, column]) / deviations[:, column]) for sign, end in signed_ends
        ]

    masses = np.zeros(len(upper_limits))
    batch_size = max(_TERMS_PER_BATCH // len(weights), 1)
    for start in range(0, len(upper_limits), batch_size):
        batch = slice(start, start + batch_size)
        for sign_a, a in list_corner_scores(0, upper_limits[batch, 0]):
            for sign_b, b in list_corner_scores(1, upper_limits[batch, 1]):
                masses[batch] += (
                    sign_a * sign_b * compute_bivariate_normal_cdf(a, b, correlations) @ weights
                )
    return masses
