"""The map between the data's units and the scale on which a model is defined."""

import math
import sys
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bandwise._errors import BandwiseError
from bandwise._support import UNBOUNDED_AXIS, Axis, Support
from bandwise._types import Floats

MAX_FLOAT = sys.float_info.max
MIN_POSITIVE_FLOAT = math.ulp(0.0)


class SupportedPoints(NamedTuple):
    """The points that lie in the support, on the model scale."""

    points: Floats
    mask: NDArray[np.bool_] | None  # selects them from the input; None if all were kept


@dataclass(frozen=True)
class CoordinateTransform:
    """The model scale of an axis is its value, or its logarithm on a log axis, minus `origin`.

    A nonzero origin preserves precision for data that are far from 0 relative to their spread.
    """

    support: Support  # in the data's units
    origin: tuple[float, ...]
    axes: Support  # the bounds and periods on the model scale
    log_columns: list[int]

    @classmethod
    def from_support(
        cls, support: Support, origin: tuple[float, ...] | None = None
    ) -> "CoordinateTransform":
        """Build the transform for `support`. The origin of a periodic axis must be 0."""
        origin = origin or (0.0,) * len(support)
        axes, log_columns = list(support), []
        for column, (axis, offset) in enumerate(zip(support, origin, strict=True)):
            if axis.log:
                log_columns.append(column)
            if axis.log or offset:
                low, high = axis.reflection_bounds
                axes[column] = Axis(low - offset, high - offset)
        return cls(support, origin, tuple(axes), log_columns)

    @property
    def p(self) -> int:
        """The number of variables."""
        return len(self.axes)

    def select_columns(self, columns: list[int]) -> "CoordinateTransform":
        """Return the transform of these columns."""
        return self.from_support(
            tuple(self.support[j] for j in columns), tuple(self.origin[j] for j in columns)
        )

    def remove_logarithms(self) -> "CoordinateTransform":
        """Return the transform with the same model scale, for data that are already logarithms."""
        support = (Axis(*axis.reflection_bounds) if axis.log else axis for axis in self.support)
        return self.from_support(tuple(support), self.origin)

    def transform_supported_points(self, points: Floats) -> SupportedPoints:
        """Transform the (m, p) points that lie in the support, and drop the others."""
        mask = None
        if (
            self.support == (UNBOUNDED_AXIS,) * len(self.axes)
            and not any(self.origin)
            and np.isfinite(points).all()
        ):
            return SupportedPoints(np.ascontiguousarray(points), None)
        for values, axis in zip(points.T, self.support, strict=True):
            low = max(axis.low, MIN_POSITIVE_FLOAT if axis.log else -MAX_FLOAT)
            high = min(axis.high, MAX_FLOAT)
            if len(values) and not (values.min() >= low and values.max() <= high):
                in_range = (values >= low) & (values <= high)
                mask = in_range if mask is None else mask & in_range
        points = points if mask is None else points[mask]
        if self.log_columns or any(self.origin) or any(axis.period for axis in self.axes):
            columns = [self.transform_column(j, points[:, j]) for j in range(self.p)]
            points = np.stack(columns, axis=1)
        return SupportedPoints(np.ascontiguousarray(points), mask)

    def transform_column(self, column: int, values: Floats) -> Floats:
        """Transform values of one column that lie in the support. Angles are wrapped."""
        with np.errstate(over="ignore"):
            transformed = self.support[column].transform_values(values) - self.origin[column]
        low, high = self.axes[column].transformed_range
        return np.clip(transformed, max(low, -MAX_FLOAT), min(high, MAX_FLOAT))

    def transform_limits(self, column: int, values: Floats) -> Floats:
        """Transform integration limits, which are neither wrapped nor clipped."""
        is_log, origin = self.support[column].log, self.origin[column]
        if not (is_log or origin):
            return values
        with np.errstate(divide="ignore", over="ignore"):
            return (np.log(np.maximum(values, 0.0)) if is_log else values) - origin

    def convert_rows(self, values: Floats, row_support: Support) -> Floats:
        """Return (m, p) rows on the model scale, given on the working scale of `row_support`."""
        mismatched = [j for j, axis in enumerate(row_support) if axis.log != self.support[j].log]
        if not (mismatched or any(self.origin)):
            return values
        values = values.copy()
        for j in mismatched:
            data_values = row_support[j].inverse_transform_values(values[:, j])
            values[:, j] = self.support[j].transform_values(data_values)
        return values - self.origin

    def invert_column(self, column: int, transformed: Floats) -> Floats:
        """Return positions on the model scale of one column in the data's units."""
        axis, origin = self.support[column], self.origin[column]
        if not (axis.log or origin):
            return transformed
        with np.errstate(over="ignore"):
            return np.clip(axis.inverse_transform_values(transformed + origin), axis.low, axis.high)

    def invert_points(self, points: Floats) -> Floats:
        """Return points of shape (..., p) on the model scale in the data's units."""
        if not (self.log_columns or any(self.origin)):
            return points
        return np.stack([self.invert_column(j, points[..., j]) for j in range(self.p)], axis=-1)

    def fold_points(self, points: Floats) -> Floats:
        """Reflect or wrap (m, p) points on the model scale into the support, in place."""
        for j, axis in enumerate(self.axes):
            if axis.has_images:
                points[:, j] = axis.fold_into_support(points[:, j])
        return points

    def compute_log_jacobian(self, points: Floats) -> Floats | float:
        """Return log |d(data units) / d(model scale)| at (m, p) points on the model scale."""
        return sum((points[:, j] + self.origin[j] for j in self.log_columns), 0.0)

    def convert_densities(self, densities: Floats, points: Floats) -> Floats:
        """Convert densities at `points` from the model scale to the data's units."""
        if not self.log_columns:
            return densities
        return divide_by_exponential(densities, self.compute_log_jacobian(points))


def divide_by_exponential(densities: Floats, log_divisor: Floats | float) -> Floats:
    """Return densities / exp(log_divisor), even if the divisor alone would overflow."""
    with np.errstate(divide="ignore", over="ignore"):
        result = np.sign(densities) * np.exp(np.log(np.abs(densities)) - log_divisor)
    if np.isinf(result).any():
        raise BandwiseError(
            f"The density exceeds the largest float, {MAX_FLOAT:.3g}, because the estimate is so "
            "narrow. Use logpdf, or rescale the data."
        )
    return result
