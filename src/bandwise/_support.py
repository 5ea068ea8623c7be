"""The support of a variable: an interval, a circle, or the positive axis on a log scale.

Smoothing is applied to *transformed values*: logarithms on a log axis, angles in [0, period) on a
periodic axis, and otherwise the values themselves. A bound reflects each kernel and a period wraps
it, so both are equivalent to adding *images* of every point, at sign * value + shift.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bandwise._types import Floats, Ints

# A standardized bound or period beyond this has no effect, and would overflow when squared.
_MAX_STANDARDIZED_LENGTH = 1e100


@dataclass(frozen=True)
class Axis:
    """The support of one variable. `low` and `high` are in the data's units."""

    low: float = -math.inf
    high: float = math.inf
    period: float | None = None
    log: bool = False

    @cached_property
    def reflection_bounds(self) -> tuple[float, float]:
        """The transformed bounds; infinite at an open end."""
        if self.log:
            return math.log(self.low) if self.low > 0 else -math.inf, math.log(self.high)
        return self.low, self.high

    @cached_property
    def image_period(self) -> float:
        """The shift after which the images repeat; infinite if they do not repeat."""
        low, high = self.reflection_bounds
        return self.period or 2 * (high - low)

    @cached_property
    def has_images(self) -> bool:
        """Whether the axis is bounded or periodic."""
        return self.period is not None or self.reflection_bounds != (-math.inf, math.inf)

    @cached_property
    def transformed_range(self) -> tuple[float, float]:
        """The range of the transformed values: the reflection bounds, or (0, period)."""
        return self.reflection_bounds if self.period is None else (0.0, self.period)

    def transform_values(self, values: Floats) -> Floats:
        """Return the transformed values. Values at or below 0 on a log axis become -inf."""
        if self.period is None and not self.log:
            return values
        with np.errstate(all="ignore"):
            if self.period is None:
                logs = np.log(values)
                return logs if np.min(logs, initial=0) <= 0 else np.where(values < 0, -np.inf, logs)
            wrapped = np.asarray(values * (1 / self.period))
            np.floor(wrapped, out=wrapped)
            wrapped *= -self.period
            wrapped += values
            if not (wrapped.min(initial=0) == 0 and wrapped.max(initial=0) < self.period):
                # The exact remainder is ten times slower, so it is used only for the values that
                # rounding, overflow or NaN left out of range.
                invalid_mask = ~((wrapped >= 0) & (wrapped < self.period))
                originals = np.asarray(values)[invalid_mask]
                remainders = originals % self.period % self.period
                wrapped[invalid_mask] = np.where(np.isinf(originals), originals, remainders)
        return wrapped

    def inverse_transform_values(self, transformed_values: Floats) -> Floats:
        """Return the values in the data's units."""
        return np.exp(transformed_values) if self.log else transformed_values

    def standardize_support(self, center: float, scale: float) -> "Axis":
        """Return the support of (transformed value - `center`) / `scale`."""
        limit = _MAX_STANDARDIZED_LENGTH
        if self.period:
            return Axis(period=min(self.period / float(scale), limit))
        # Halving keeps the difference finite but rounds denormals, so a small center is not halved.
        divisor = 2 if abs(center) > 1 else 1
        low, high = (
            divisor * ((float(bound) / divisor - float(center) / divisor) / float(scale))
            for bound in self.reflection_bounds
        )
        return Axis(low if low > -limit else -math.inf, high if high < limit else math.inf)

    def get_image_transforms(
        self, radius: float, data_range: tuple[float, float] | None = None
    ) -> Floats:
        """Return a row (sign, shift) for each image of a point, starting with the identity.

        The rows include every transform that maps a point of the support to within `radius` of
        the support, and the nearest transforms whatever their distance. With `data_range`, only
        those that map that interval to within `radius` of itself are returned.
        """
        if not self.has_images:
            return np.array([[1.0, 0.0]])
        period = self.image_period
        period_count = int(radius / period + 0.5) + 1 if period < math.inf else 0
        shifts = [index * period for index in range(1, period_count + 1)]
        transforms = [(1.0, 0.0), *((1.0, side * shift) for shift in shifts for side in (-1, 1))]
        for side, bound in zip((-1, 1), self.reflection_bounds, strict=True):
            if math.isfinite(2 * bound):
                transforms += [(-1.0, 2 * bound + side * shift) for shift in (0.0, *shifts[:-1])]
        if data_range is not None:
            low, high = data_range
            transforms = [
                (sign, shift)
                for sign, shift in transforms
                if abs(shift if sign > 0 else shift - low - high) <= high - low + radius
            ]
        return np.array(transforms)

    def compute_images(self, transformed_values: Floats, radius: float) -> tuple[Floats, Ints]:
        """Return the images within `radius` of the support, and the index of each one's source.

        The points themselves are excluded. The image count grows as `radius` / `image_period`.
        """
        low, high = self.transformed_range
        signs, shifts = self.get_image_transforms(radius)[1:].T
        images = signs[:, None] * transformed_values + shifts[:, None]
        retained_mask = (images >= low - radius) & (images <= high + radius)
        return images[retained_mask], retained_mask.nonzero()[1]

    def fold_into_support(self, transformed_values: Floats) -> Floats:
        """Map arbitrary transformed values into the support, by reflecting or wrapping."""
        if self.period is not None:
            return self.transform_values(transformed_values)
        low, high = self.reflection_bounds
        folded = transformed_values.copy()
        outside_mask = (folded < low) | (folded > high)
        outside = folded[outside_mask]
        bounds = np.where(outside < low, low, high)
        depths = np.abs(outside - bounds) % self.image_period
        depths = np.minimum(depths, self.image_period - depths)
        folded[outside_mask] = bounds + np.sign(bounds - outside) * depths
        return np.clip(folded, low, high)


Support = tuple[Axis, ...]
UNBOUNDED_AXIS = Axis()


def pack_image_transforms(transforms_by_axis: list[Floats]) -> tuple[Floats, Ints]:
    """Concatenate several axes' transforms for a compiled loop; also return each axis's offset."""
    offsets = np.cumsum([0, *map(len, transforms_by_axis)], dtype=np.int64)
    return np.concatenate([np.empty((0, 2)), *transforms_by_axis]), offsets


def order_unbounded_first(axes: Support) -> tuple[Ints, int]:
    """Return a permutation that puts the axes without images first, and their count."""
    has_images = np.array([axis.has_images for axis in axes])
    return np.argsort(has_images, kind="stable"), int((~has_images).sum())
