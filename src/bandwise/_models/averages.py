"""Means and deviations of weighted points, on linear, logarithmic and periodic axes."""

import math

import numpy as np

from bandwise._models.transform import CoordinateTransform
from bandwise._types import Floats

# A smaller ratio of the mean sine to the mean cosine is rounding error. Treating it as 0 keeps a
# circular mean of 0 from becoming almost one period.
_ZERO_SINE_RATIO = 1e-14


def compute_deviations(
    transform: CoordinateTransform, column: int, positions: Floats, center: float
) -> Floats:
    """Return signed distances from `center` in the data's units; on a circle, the shorter ones.

    `center` is relative to the origin of the transform, except on a log axis.
    """
    is_log, period = transform.support[column].log, transform.axes[column].period
    deviations = (transform.invert_column(column, positions) if is_log else positions) - center
    return deviations - period * np.rint(deviations / period) if period else deviations


def compute_center(
    transform: CoordinateTransform, column: int, positions: Floats, weights: Floats
) -> float:
    """Return the weighted mean, or circular mean, as a `center` for `compute_deviations`."""
    if period := transform.axes[column].period:
        return compute_circular_mean(positions, weights, period)
    return float(weights @ compute_deviations(transform, column, positions, 0.0))


def compute_circular_mean(positions: Floats, weights: Floats, period: float) -> float:
    """Return the direction of the weighted resultant, in [0, period)."""
    frequency = 2 * math.pi / period
    sine, cosine = weights @ np.sin(frequency * positions), weights @ np.cos(frequency * positions)
    if abs(sine) <= _ZERO_SINE_RATIO * abs(cosine):
        return period / 2 if cosine < 0 else 0.0
    return math.atan2(sine, cosine) / frequency % period % period  # the first can round to period


def convert_centers(transform: CoordinateTransform, centers: Floats) -> Floats:
    """Return one center for each column in the data's units."""
    return centers + np.where([axis.log for axis in transform.support], 0.0, transform.origin)
