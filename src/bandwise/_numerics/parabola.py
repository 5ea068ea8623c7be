"""Parabolic interpolation of a minimum from three equally spaced values."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from bandwise._numerics.jit import compile_with_caller
from bandwise._types import Floats

Value = TypeVar("Value", float, Floats)

_TINY = 5e-324  # prevents 0 / 0 for three equal values
_MAX_ITERATIONS = 10
_STEP_TOLERANCE = 0.005  # in log h; the vertex is then accurate to about the square of this
_MIN_RELATIVE_CURVATURE = 1e-14  # a smaller second difference is rounding error
STEP_REDUCTION = 7  # factor by which the stencil shrinks once it brackets the minimum


def find_parabola_vertex(before: Value, center: Value, after: Value) -> tuple[Value, Value]:
    """Return the offset and value of the minimum of the parabola through three values.

    The values, scalars or arrays, are at the offsets -1, 0 and 1. The offset is clipped to that
    range, and is 0 for scalars that are not finite.
    """
    if not isinstance(center, np.ndarray):
        return find_scalar_vertex(before, center, after)
    difference, second_difference = before - after, before + after - 2 * center
    offset = difference / np.maximum(2 * second_difference, abs(difference) + _TINY)
    return offset, center - difference * offset / 4


@compile_with_caller
def find_scalar_vertex(before: float, center: float, after: float) -> tuple[float, float]:
    """Implement `find_parabola_vertex` for scalars."""
    difference, second_difference = before - after, before + after - 2 * center
    if not abs(second_difference) < math.inf:
        return 0.0, center
    divisor = abs(difference) + _TINY
    offset = difference / (2 * second_difference if 2 * second_difference > divisor else divisor)
    return offset, center - difference * offset / 4


@compile_with_caller
def minimize_parabolic(
    compute_score: Callable[..., float], h: float, step: float, arguments: tuple[Any, ...]
) -> tuple[float, float]:
    """Return (h, score) at a local minimum of `compute_score(h, *arguments)`.

    The method is successive parabolic interpolation in log h.
    """
    center = compute_score(h, *arguments)
    for _ in range(_MAX_ITERATIONS):
        before = compute_score(h * math.exp(-step), *arguments)
        after = compute_score(h * math.exp(step), *arguments)
        if not _MIN_RELATIVE_CURVATURE * abs(center) < before + after - 2 * center < math.inf:
            break
        offset, minimum = find_scalar_vertex(before, center, after)
        h *= math.exp(offset * step)
        if abs(offset) < 1:
            if step < _STEP_TOLERANCE:
                return h, minimum
            step /= STEP_REDUCTION
        center = compute_score(h, *arguments)
    return h, center
