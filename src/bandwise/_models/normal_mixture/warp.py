"""The monotone map from one column to the latent scale, on which components are normal."""

import math
from typing import NamedTuple

import numpy as np

from bandwise._support import UNBOUNDED_AXIS, Axis
from bandwise._types import Floats

_MAX_LATENT_VALUE = 1e100  # its square is finite


class ColumnWarp(NamedTuple):
    """z = (g(x) - center) / scale, where g is the identity unless one of two lengths is positive.

    With `asinh_width`, g compresses the tails logarithmically beyond that distance from `pivot`.
    It is linear again beyond `asinh_reach`, where there are no rows, or the moments would explode.
    With `softness`, g maps `axis` onto the whole line, and is linear beyond that distance from a
    bound. Without it, the latent density is folded at the bounds, or wrapped around the period.
    """

    axis: Axis
    center: float = 0.0
    scale: float = 1.0
    pivot: float = 0.0
    asinh_width: float = 0.0
    asinh_reach: float = 0.0
    softness: float = 0.0
    bound_inset: float = 0.0  # with `softness`, a point on a bound is evaluated this far inside

    @property
    def latent_axis(self) -> Axis:
        """The bounds or period at which the latent density is folded."""
        if self.softness or not self.axis.has_images:
            return UNBOUNDED_AXIS
        if self.axis.period:
            return Axis(period=self.axis.period / self.scale)
        latent_bounds = self.transform_values(np.array(self.axis.reflection_bounds))[0]
        low, high = np.where(
            np.abs(latent_bounds) < _MAX_LATENT_VALUE, latent_bounds, [-math.inf, math.inf]
        )
        return Axis(float(low), float(high))

    def transform_values(self, values: Floats) -> tuple[Floats, Floats]:
        """Return z and log(dz/dx). Outside the support, z is clipped and the log slope is -inf."""
        low, high = self.axis.transformed_range
        log_slopes = np.full(values.shape, -math.log(self.scale))
        if self.axis.has_images:
            log_slopes[(values < low) | (values > high)] = -math.inf
            values = np.clip(values, low, high)
        with np.errstate(over="ignore", invalid="ignore"):
            if self.softness:
                values = self._move_off_bounds(values)
                below, above = self._compute_wall_terms(values)
                log_slopes += np.log1p(below + above)
                values = values + self.softness * (np.log1p(above) - np.log1p(below))
            elif self.asinh_width:
                offsets = np.clip(values - self.pivot, -self.asinh_reach, self.asinh_reach)
                stretches = np.hypot(1.0, offsets / self.asinh_width)
                log_slopes -= np.log(stretches)
                excess = (values - self.pivot - offsets) / stretches
                values = self.asinh_width * np.arcsinh(offsets / self.asinh_width) + excess
            latent = (values - self.center) / self.scale
        return np.clip(latent, -_MAX_LATENT_VALUE, _MAX_LATENT_VALUE), log_slopes

    def invert_values(self, latent: Floats) -> Floats:
        """Return the value of the column for each latent value, which is folded first."""
        low, high = self.axis.transformed_range
        values = self.latent_axis.fold_into_support(latent) * self.scale + self.center
        with np.errstate(over="ignore"):
            if self.softness:
                below, above = (
                    np.log1p(np.exp(-np.abs(values - bound) / self.softness))
                    for bound in (low, high)
                )
                values = np.clip(values, low, high) + self.softness * (below - above)
            elif self.asinh_width:
                limit = math.asinh(self.asinh_reach / self.asinh_width)
                angles = np.clip(values / self.asinh_width, -limit, limit)
                excess = (values - self.asinh_width * angles) * math.cosh(limit)
                excess[np.abs(angles) < limit] = 0.0
                values = self.pivot + self.asinh_width * np.sinh(angles) + excess
        return np.clip(values, low, high)

    def differentiate_log_slope(self, values: Floats) -> tuple[Floats, Floats]:
        """Return the first and second derivatives of log(dz/dx), at values in the support."""
        if self.softness:
            a, b = self._compute_wall_terms(self._move_off_bounds(values))
            first = (b * (1 + b) - a * (1 + a)) / (1 + a + b)
            second = (a * (1 + a) * (1 + 2 * a) + b * (1 + b) * (1 + 2 * b)) / (1 + a + b)
            return first / self.softness, (second - first**2) / self.softness**2
        if self.asinh_width:
            distances = np.hypot(values - self.pivot, self.asinh_width)
            cosines = (values - self.pivot) / distances
            is_curved = np.abs(values - self.pivot) < self.asinh_reach
            return -cosines / distances * is_curved, (2 * cosines**2 - 1) / distances**2 * is_curved
        return np.zeros_like(values), np.zeros_like(values)

    def _move_off_bounds(self, values: Floats) -> Floats:
        low, high = self.axis.reflection_bounds
        values = np.where(values <= low, low + self.bound_inset, values)
        return np.where(values >= high, high - self.bound_inset, values)

    def _compute_wall_terms(self, values: Floats) -> tuple[Floats, Floats]:
        """Return the contribution of each bound to dg/dx, which is 1 plus both."""
        low, high = self.axis.reflection_bounds
        with np.errstate(over="ignore", divide="ignore"):
            below, above = 1 / np.expm1(np.array([values - low, high - values]) / self.softness)
        return np.minimum(below, _MAX_LATENT_VALUE), np.minimum(above, _MAX_LATENT_VALUE)


Warps = tuple[ColumnWarp, ...]


def transform_points(warps: Warps, points: Floats) -> tuple[Floats, Floats]:
    """Return (m, p) points as (p, m) latent coordinates, and the log Jacobian of each."""
    latent, log_jacobians = np.empty(points.shape[::-1]), np.zeros(len(points))
    for column, warp in enumerate(warps):
        latent[column], log_slopes = warp.transform_values(points[:, column])
        log_jacobians += log_slopes
    return latent, log_jacobians
