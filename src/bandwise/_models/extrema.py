"""The local maxima and minima of a one-variable density."""

from typing import NamedTuple, Protocol

import numpy as np

from bandwise._models.transform import CoordinateTransform
from bandwise._types import Floats

# A relative change per length scale below this counts as flat: twice the 1e-6 accuracy of `pdf`.
_FLAT_SLOPE = 2e-6
# A peak within this many length scales of a bound is at the bound (heuristic).
_BOUND_TOLERANCE = 1e-4
# Locates an extremum to 1e-11 of the breakpoint spacing.
_DEFAULT_BISECTION_COUNT = 36


class DifferentiableDensity(Protocol):
    """The members of `UnivariateModel` that a scan for extrema needs."""

    @property
    def transform(self) -> CoordinateTransform: ...

    @property
    def length_scale(self) -> float: ...

    def get_breakpoints(self) -> Floats: ...

    def compute_scaled_derivative(self, positions: Floats, order: int) -> Floats: ...


class LocalExtrema(NamedTuple):
    """Peak k lies between troughs k and k + 1. On a periodic axis they may exceed the period."""

    peaks: Floats
    troughs: Floats


def compute_scaled_slope(density: DifferentiableDensity, positions: Floats) -> Floats:
    """Return a positive multiple of the derivative of the density in the data's units."""
    positions = density.transform.axes[0].transform_values(positions)
    slopes = density.compute_scaled_derivative(positions, 1)
    if density.transform.log_columns:
        return slopes - density.length_scale * density.compute_scaled_derivative(positions, 0)
    return slopes


def find_local_extrema(
    density: DifferentiableDensity, bisection_count: int = _DEFAULT_BISECTION_COUNT
) -> LocalExtrema:
    """Scan the sign of the slope at the breakpoints, and bisect each change of sign."""
    breakpoints, axis = density.get_breakpoints(), density.transform.axes[0]
    period, values = axis.period, density.compute_scaled_derivative(breakpoints, 0)
    slopes = compute_scaled_slope(density, breakpoints)
    is_sloped = (np.abs(slopes) > _FLAT_SLOPE * values) & (values > 0)
    positions, is_rising = breakpoints[is_sloped], slopes[is_sloped] > 0
    if not len(positions) or (period and is_rising.min() == is_rising.max()):
        peak = breakpoints[[values.argmax()]]
        troughs = peak + np.array([-0.5, 0.5]) * period if period else breakpoints[[0, -1]]
        return LocalExtrema(peak, troughs)
    if period:  # start just after a trough, and cover one period
        first = int(np.flatnonzero(is_rising & ~np.roll(is_rising, 1))[0])
        positions = np.concatenate([positions[first:], positions[: first + 1] + period])
        is_rising = np.concatenate([is_rising[first:], is_rising[: first + 1]])
    else:  # a maximum at a bound is then a change of sign too
        positions = np.r_[breakpoints[0], positions, breakpoints[-1]]
        is_rising = np.r_[True, is_rising, False]
    changes = np.flatnonzero(is_rising[1:] != is_rising[:-1])
    low, high = positions[changes], positions[changes + 1]
    signs = np.where(is_rising[changes], 1.0, -1.0)
    for _ in range(bisection_count):
        middle = low + (high - low) / 2
        is_before_root = signs * compute_scaled_slope(density, middle) > 0
        low, high = np.where(is_before_root, middle, low), np.where(is_before_root, high, middle)
    peaks, troughs = high[::2], high[1::2]
    if period:
        return LocalExtrema(peaks, np.r_[troughs[-1] - period, troughs])
    for bound in axis.reflection_bounds:
        peaks[np.abs(peaks - bound) < _BOUND_TOLERANCE * density.length_scale] = bound
    return LocalExtrema(peaks, np.r_[breakpoints[0], troughs, breakpoints[-1]])
