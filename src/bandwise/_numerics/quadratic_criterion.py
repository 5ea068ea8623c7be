"""Criteria that are quadratic in the kernel's Fourier transform, such as CV, ISE and MISE."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from numba import uint64

from bandwise._kernels import Kernel
from bandwise._numerics.jit import compile_loop, compile_vectorized_loop, compile_with_caller
from bandwise._numerics.parabola import STEP_REDUCTION, find_scalar_vertex, minimize_parabolic
from bandwise._types import Floats

_KNOTS_PER_UNIT = 64  # the table's error is then below 1e-8
# In log h. It is heuristic; tests/test_select.py checks that the scan finds the global minimum.
_SMOOTH_SCAN_STEP = 0.2
MIN_SCAN_STEP_COUNT = 4


class QuadraticCriterion(NamedTuple):
    """score(h) = sum of square_terms K^(ht)^2 - 2 cross_terms K^(ht), over ascending t >= 0.

    The terms include the quadrature weights. The first sum is the integral of the squared
    estimate, self-pairs included, so the frequencies t must extend to about 4 / h.
    """

    frequencies: Floats
    square_terms: Floats
    cross_terms: Floats

    def compute_scores(self, kernel: Kernel, h: Floats) -> Floats:
        """Return the score at each bandwidth."""
        return _compute_scores(np.array(h, np.float64), *self, build_transform_table(kernel))

    def refine_minimum(self, kernel: Kernel, h: float, step: float) -> tuple[float, float]:
        """Return (h, score) at the local minimum within about a factor exp(step) of `h`."""
        arguments = *self, build_transform_table(kernel)
        return minimize_parabolic(_compute_score, float(h), step, arguments)


class SmoothScan(NamedTuple):
    """The global minimum of a criterion. `curve` and `minima` have two rows: h and the score."""

    h: float
    score: float
    active_bound: int  # -1 or 1 if `h` is the lower or upper end of the range
    curve: Floats
    minima: Floats  # by increasing h


@compile_with_caller
def scan_smooth_criterion(
    criterion: QuadraticCriterion, table: Floats, low: float, high: float
) -> SmoothScan:
    """Minimize a criterion without narrow local minima. `table` is the kernel's transform."""
    size = max(math.ceil(math.log(high / low) / _SMOOTH_SCAN_STEP), MIN_SCAN_STEP_COUNT) + 1
    curve, minima = np.empty((2, size)), np.empty((2, size))
    t, square_terms, cross_terms = criterion
    h, score, active_bound, minimum_count = _scan_and_refine(
        t, square_terms, cross_terms, table, low, high, curve, minima
    )
    return SmoothScan(h, score, active_bound, curve, minima[:, :minimum_count])


@cache
def build_transform_table(kernel: Kernel) -> Floats:
    """Return cubic pieces of K^, four coefficients a knot, up to where K^ is negligible."""
    coarse = np.arange(0, 200, 0.25)
    tolerance = 2e-5 if kernel.smoothness == 0 else 2e-7 if kernel.is_compact else 1e-9
    end = coarse[np.abs(kernel.compute_fourier_transform(coarse)) > tolerance][-1] + 0.25
    u = np.arange(-1, end * _KNOTS_PER_UNIT + 2) / _KNOTS_PER_UNIT
    values = kernel.compute_fourier_transform(u)
    if kernel.is_compact:  # taper the slowly decaying tail, so that the score is continuous in h
        values *= np.clip(5 * (1 - u / end), 0, 1)
    to_coefficients = np.linalg.inv(np.vander([-1.0, 0.0, 1.0, 2.0], increasing=True))
    return (np.lib.stride_tricks.sliding_window_view(values, 4) @ to_coefficients.T).ravel()


@compile_vectorized_loop
def _compute_score(
    h: float, t: Floats, square_terms: Floats, cross_terms: Floats, table: Floats
) -> float:
    knots_per_frequency = h * _KNOTS_PER_UNIT
    max_frequency = (len(table) // 4 - 1) / knots_per_frequency
    count, upper = 0, len(t)
    while count < upper:  # bisect for the number of frequencies within the table
        middle = (count + upper) // 2
        if t[middle] < max_frequency:
            count = middle + 1
        else:
            upper = middle
    total = 0.0
    for k in range(count):
        position = t[k] * knots_per_frequency
        knot = int(position)
        fraction, index = position - knot, uint64(4 * knot)
        high_order = table[index + uint64(2)] + fraction * table[index + uint64(3)]
        transform = table[index] + fraction * (table[index + uint64(1)] + fraction * high_order)
        total += transform * (square_terms[k] * transform - 2 * cross_terms[k])
    return total


@compile_loop
def _compute_scores(
    h: Floats, t: Floats, square_terms: Floats, cross_terms: Floats, table: Floats
) -> Floats:
    """Overwrite each bandwidth in `h` with its score, and return `h`."""
    for k in range(len(h)):
        h[k] = _compute_score(h[k], t, square_terms, cross_terms, table)
    return h


@compile_loop
def _scan_and_refine(
    t: Floats,
    square_terms: Floats,
    cross_terms: Floats,
    table: Floats,
    low: float,
    high: float,
    curve: Floats,
    minima: Floats,
) -> tuple[float, float, int, int]:
    """Fill `curve` and `minima`. Return h, its score, the active bound and the minimum count."""
    arguments, last = (t, square_terms, cross_terms, table), curve.shape[1] - 1
    step = math.log(high / low) / last
    for k in range(last + 1):
        curve[0, k] = low * math.exp(step * k)
        curve[1, k] = _compute_score(curve[0, k], *arguments)
    end, active_bound = (0, -1) if curve[1, 0] < curve[1, last] else (last, 1)
    best_h, best_score, count = curve[0, end], curve[1, end], 0
    for k in range(1, last + 1):
        center = curve[1, k]
        if not center < curve[1, k - 1] or (k < last and center > curve[1, k + 1]):
            continue
        offset, stencil = -0.5, step / 2  # the scan brackets no minimum within its last step
        if k < last:
            offset = find_scalar_vertex(curve[1, k - 1], center, curve[1, k + 1])[0]
            stencil = step / STEP_REDUCTION
        start = curve[0, k] * math.exp(step * offset)
        h, score = minimize_parabolic(_compute_score, start, stencil, arguments)
        if k < last or (curve[0, k - 1] < h < high and score < center - 1e-9 * abs(center)):
            minima[0, count], minima[1, count], count = h, score, count + 1
            if score <= best_score:
                best_h, best_score, active_bound = h, score, 0
    return best_h, best_score, active_bound, count
