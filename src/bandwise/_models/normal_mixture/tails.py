"""Light, wide components that give the estimate polynomial tails far from every row."""

from collections.abc import Sequence

import numpy as np

from bandwise._models.normal_mixture.member import SHARED, WarpedMixture
from bandwise._models.normal_mixture.warp import Warps
from bandwise._numerics.gaussian_mixture import GaussianMixtureParameters
from bandwise._types import Floats

# Each component is 4 times as wide as the one before, with 1/64 of its weight. The tail then falls
# as that of Student's density with 3 degrees of freedom, out to 1e7 standard deviations.
_DEVIATIONS = 2 * 4.0 ** np.arange(12)
_WEIGHTS = 64.0 ** -np.arange(12)
_EXTENT_SCORE, _MAX_OUTER_SCALE = 4.0, 1e50  # heuristic; the limit keeps variances finite
# Any wider than this fraction of an interval or a period, a folded component only gains images.
_MAX_RANGE_FRACTION = 0.5
# These keep the mass beside a softened bound, and the moments of a log axis, negligible.
_SOFT_BOUND_SCORE, _MAX_LOG_DEVIATION = 5.0, 1.1


def compute_max_deviations(warps: Warps, log_columns: Sequence[int]) -> Floats:
    """Return the widest useful standard deviation on each latent axis."""
    ranges = np.array([warp.latent_axis.transformed_range for warp in warps])
    limits = _MAX_RANGE_FRACTION * (ranges[:, 1] - ranges[:, 0])
    limits[list(log_columns)] = np.minimum(limits[list(log_columns)], _MAX_LOG_DEVIATION)
    return limits


def build_tail_member(
    warps: Warps, extents: Floats, log_columns: Sequence[int], mass: float
) -> WarpedMixture:
    """Return concentric components of total weight `mass`, on standardized linear `warps`.

    Half of the mass starts from the robust scale, and half from `extents`, the distance from the
    median to the furthest row. Those differ for heavy-tailed data.
    """
    limits, weights = compute_max_deviations(warps, log_columns), np.tile(_WEIGHTS, 2)
    for column, warp in enumerate(warps):
        if warp.softness:
            distance = min(abs(bound - warp.center) for bound in warp.axis.reflection_bounds)
            limits[column] = min(
                limits[column], max(distance / warp.scale / _SOFT_BOUND_SCORE, 1.0)
            )
    outer_scales = np.clip(
        extents / [warp.scale for warp in warps] / _EXTENT_SCORE, 1.0, _MAX_OUTER_SCALE
    )
    deviations = np.r_[
        np.outer(_DEVIATIONS, np.ones(len(warps))), np.outer(_DEVIATIONS, outer_scales)
    ]
    variances = np.minimum(deviations, limits) ** 2
    components = GaussianMixtureParameters(
        mass * weights / weights.sum(),
        np.zeros_like(variances),
        variances[:, :, None] * np.eye(len(warps)),
    )
    return WarpedMixture(warps, components, np.full(len(weights), SHARED))
