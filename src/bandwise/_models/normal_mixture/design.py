"""The warps on which the mixtures are fitted, and the images of the points under them."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bandwise._models.normal_mixture.warp import ColumnWarp, Warps
from bandwise._support import Axis, Support
from bandwise._types import Floats

# Each folded axis multiplies the cost of a fit by 2, or by 3 if it has two ends or a period. Past
# this product, the remaining bounded axes are mapped onto the whole line instead.
MAX_IMAGE_COUNT = 27
# The other constants are heuristic. Lengths are in robust standard deviations of the column.
_NEAR_BOUND_DISTANCE = 1.0  # a bound further than this from every row has no effect on the fit
_WARP_WIDTHS = (4.0, 2.0, 1.0, 0.5, 0.25, 0.1, 0.03, 0.003)  # candidates for `asinh_width`
_SOFTNESS_FRACTION = 0.25  # of the distance to the bound, or of one standard deviation
_MIN_WARP_GAIN, _MIN_WARP_GAIN_ROWS = 0.02, 3.0  # in log-likelihood: for each row, and in total
_MAX_SCORED_VALUES = 2000


class ColumnProfile(NamedTuple):
    """The dequantized values of one column."""

    values: Floats  # a sample, in increasing order
    low: float  # the extremes of all rows
    high: float
    row_count: float
    min_deviation: float  # as in `ColumnDequantizer`

    @property
    def center(self) -> float:
        """The median."""
        return float(self.values[len(self.values) // 2])

    @property
    def scale(self) -> float:
        """A robust standard deviation."""
        return _compute_robust_deviation(self.values)


def count_images(axes: Sequence[Axis]) -> int:
    """Return the number of images of each point that a fit on these folded axes can need."""
    return math.prod(1 + axis.has_images + math.isfinite(axis.image_period) for axis in axes)


def build_linear_warps(support: Support, profiles: Sequence[ColumnProfile]) -> Warps:
    """Standardize each column. Fold those nearest to their bounds, and soften the others."""
    gaps = [
        -1.0
        if axis.period
        else min(profile.center - axis.low, axis.high - profile.center) / profile.scale
        for axis, profile in zip(support, profiles, strict=True)
    ]
    warps, folded_axes = {}, list[Axis]()
    for column in np.argsort(np.round(gaps, 6), kind="stable").tolist():
        axis, profile = support[column], profiles[column]
        warp = ColumnWarp(axis)
        if count_images([*folded_axes, axis]) <= MAX_IMAGE_COUNT:
            folded_axes.append(axis)
        else:
            distance = min(profile.low - axis.low, axis.high - profile.high)
            inset = max(distance, profile.min_deviation, _compute_min_inset(axis, profile))
            softness = _SOFTNESS_FRACTION * max(distance, profile.scale)
            warp = warp._replace(softness=softness, bound_inset=inset)
        warps[column] = _standardize_warp(warp, profile.values)
    return tuple(warps[column] for column in range(len(support)))


def _compute_min_inset(axis: Axis, profile: ColumnProfile) -> float:
    """Return the least distance from a bound of a sampled value that is not on one."""
    distances = np.minimum(profile.values - axis.low, axis.high - profile.values)
    return float(distances.min(where=distances > 0, initial=profile.scale))


def build_normalizing_warps(
    linear_warps: Warps, profiles: Sequence[ColumnProfile], log_columns: Sequence[int]
) -> Warps:
    """Compress the tails of each column that this makes clearly more normal."""
    return tuple(
        warp
        if warp.axis.period or j in log_columns
        else _select_normalizing_warp(warp, profiles[j])
        for j, warp in enumerate(linear_warps)
    )


def _select_normalizing_warp(linear: ColumnWarp, profile: ColumnProfile) -> ColumnWarp:
    values = profile.values[:: -(-len(profile.values) // _MAX_SCORED_VALUES)]
    widths, identity = (
        profile.scale * np.array(_WARP_WIDTHS),
        linear._replace(center=0.0, scale=1.0),
    )
    if linear.softness:
        candidates = [
            identity._replace(softness=factor * profile.scale) for factor in (1.0, 4.0, 16.0)
        ]
    else:
        # A pivot on a folded bound keeps the density smooth there.
        near_bounds = _list_near_bounds(linear.axis, profile)
        pivot = min(
            near_bounds, key=lambda bound: abs(bound - profile.center), default=profile.center
        )
        reach = max(profile.high - pivot, pivot - profile.low)
        candidates = [
            identity._replace(pivot=pivot, asinh_width=width, asinh_reach=reach)
            for width in widths.tolist()
        ]
    scores = [_score_normality(warp, values, profile) for warp in candidates]
    margin = _MIN_WARP_GAIN + _MIN_WARP_GAIN_ROWS / len(values)
    if not max(scores) > _score_normality(identity, values, profile) + margin:
        return linear
    return _standardize_warp(candidates[int(np.argmax(scores))], profile.values)


def _score_normality(warp: ColumnWarp, values: Floats, profile: ColumnProfile) -> float:
    """Return the mean log-likelihood of the best normal or half-normal on the latent scale."""
    latent, log_slopes = warp._replace(scale=profile.scale).transform_values(values)
    score = -math.log(latent.std())
    for bound in warp._replace(scale=profile.scale).latent_axis.reflection_bounds:
        if math.isfinite(bound):
            score = max(score, math.log(2) - math.log(np.mean((latent - bound) ** 2)) / 2)
    return score + float(log_slopes.mean())


def _standardize_warp(warp: ColumnWarp, values: Floats) -> ColumnWarp:
    scale = _compute_robust_deviation(values)
    if warp.axis.period:
        return warp._replace(scale=scale)
    latent = warp._replace(center=float(values[0]) * (not warp.asinh_width), scale=scale)
    scores = np.sort(latent.transform_values(values)[0])
    center = latent.center + scale * float(scores[len(scores) // 2])
    return warp._replace(center=center, scale=scale * _compute_robust_deviation(scores))


def _compute_robust_deviation(values: Floats) -> float:
    """Return half the range of the central 68% of increasing `values`, or else of all of them."""
    rank = round(0.16 * (len(values) - 1))
    return float(values[-1 - rank] / 2 - values[rank] / 2 or values[-1] / 2 - values[0] / 2)


def _list_near_bounds(axis: Axis, profile: ColumnProfile) -> list[float]:
    return [
        bound
        for bound, extreme in zip(axis.reflection_bounds, (profile.low, profile.high), strict=True)
        if abs(bound - extreme) < _NEAR_BOUND_DISTANCE * profile.scale
    ]


def build_point_images(latent: Floats, warps: Warps) -> Floats:
    """Return (p, m) `latent` points, then their nearest images, as an (images, p, m) array."""
    column_images = []
    for values, warp in zip(latent, warps, strict=True):
        axis, images = warp.latent_axis, [values]
        if axis.period:
            images += [values - axis.period, values + axis.period]
        for bound in axis.reflection_bounds:
            if np.abs(values - bound).min() < _NEAR_BOUND_DISTANCE:
                images.append(2 * bound - values)
        column_images.append(images)
    return np.array(list(itertools.product(*column_images)))
