"""Exact kernel sums over the rows within the kernel's radius of each point."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from bandwise._kernels import Kernel
from bandwise._numerics.jit import compile_loop, compile_vectorized_loop, exp
from bandwise._numerics.unique_rows import merge_equal_values
from bandwise._types import Floats, Ints, make_readonly_view

MAX_DERIVATIVE_ORDER = 6  # the documented limit of Density.derivative
_GAUSSIAN_RADIUS = 8.0  # the normal density is 1e-14 of its peak at this many bandwidths
_UNDERFLOW_RADIUS = 40.0  # exp(-z^2 / 2) is 0 in float64 beyond this
_MAX_SQUARED_DISTANCE = 1400.0  # exp(-z^2 / 2) is below 1e-304 beyond this
_UNROLLED_COEFFICIENTS = 6  # _sum_unrolled has this many; enough for every built-in kernel


def get_summation_radius(kernel: Kernel) -> float:
    """Return the distance, in bandwidths, beyond which rows are omitted from a sum."""
    return kernel.cutoff_radius if kernel.is_compact else _GAUSSIAN_RADIUS


class SortedSample(NamedTuple):
    """Distinct values in increasing order, with weights that sum to 1."""

    values: Floats
    normalized_weights: Floats

    @classmethod
    def from_values(cls, values: Floats, weights: Floats, total_weight: float) -> "SortedSample":
        """Sort `values` and merge equal ones. Empty `weights` mean a weight of 1 for each."""
        columns = [weights] if len(weights) else []
        values, weights = merge_equal_values(values, *columns)
        return cls(make_readonly_view(values), make_readonly_view(weights / total_weight))

    def compute_kernel_sums(
        self, points: Floats, h: float, kernel: Kernel, order: int = 0
    ) -> Floats:
        """Return the sum of weight * K((point - value) / h), or of K's derivative of `order`."""
        radius = get_summation_radius(kernel) * h
        with np.errstate(over="ignore"):
            starts = self.values.searchsorted(points - radius)
            stops = self.values.searchsorted(points + radius, side="right")
        return _sum_row_ranges(
            self.values, self.normalized_weights, points, starts, stops, h, kernel, order
        )


def compute_all_pair_sums(
    values: Floats, weights: Floats, points: Floats, h: float, kernel: Kernel, order: int = 0
) -> Floats:
    """Return the sums of `SortedSample.compute_kernel_sums` for unsorted `values`."""
    starts, stops = np.zeros(len(points), np.int64), np.full(len(points), len(values))
    return _sum_row_ranges(values, weights, points, starts, stops, h, kernel, order)


def _sum_row_ranges(
    values: Floats,
    weights: Floats,
    points: Floats,
    starts: Ints,
    stops: Ints,
    h: float,
    kernel: Kernel,
    order: int,
) -> Floats:
    coefficients, decay, radius = _get_even_profile(kernel, order)
    loop = _sum_unrolled if len(coefficients) == _UNROLLED_COEFFICIENTS else _sum_any_degree
    points, is_odd = make_readonly_view(points), order % 2 == 1
    return loop(values, weights, points, starts, stops, h, coefficients, decay, radius, is_odd)


@cache
def _get_even_profile(kernel: Kernel, order: int) -> tuple[Floats, float, float]:
    """Return the coefficients in z^2, the decay and the radius of a derivative of `kernel`.

    For an odd `order`, the polynomial is to be multiplied by z.
    """
    profile = kernel.pdf.compute_derivative(order)
    coefficients = profile.coefficients[order % 2 :: 2]
    padding = np.zeros(max(_UNROLLED_COEFFICIENTS - len(coefficients), 0))
    radius = profile.radius if math.isfinite(profile.radius) else _UNDERFLOW_RADIUS
    return np.concatenate([coefficients, padding]), float(profile.decay), float(radius)


@compile_vectorized_loop
def _sum_unrolled(
    values: Floats,
    weights: Floats,
    points: Floats,
    starts: Ints,
    stops: Ints,
    h: float,
    coefficients: Floats,
    decay: float,
    radius: float,
    is_odd: bool,
) -> Floats:
    c0, c1, c2 = coefficients[0], coefficients[1], coefficients[2]
    c3, c4, c5 = coefficients[3], coefficients[4], coefficients[5]
    sums, inverse_bandwidth = np.empty(len(points)), 1 / h
    for i in range(len(points)):
        near_values, near_weights = values[starts[i] : stops[i]], weights[starts[i] : stops[i]]
        point, total = points[i], 0.0
        for k in range(len(near_values)):
            z = (point - near_values[k]) * inverse_bandwidth
            s = z * z
            profile = (c0 + s * (c1 + s * (c2 + s * (c3 + s * (c4 + s * c5))))) * exp(-decay * s)
            term = profile * near_weights[k] * (z if is_odd else 1.0)
            total += term if abs(z) < radius else 0.0
        sums[i] = total
    return sums


@compile_vectorized_loop
def sum_gaussian_pairs(values: Floats, weights: Floats, points: Floats, scales: Floats) -> Floats:
    """Return the sum of weight * exp(-|(point - value) / scales|^2 / 2) over all (n, p) rows."""
    row_count, p = values.shape
    columns, squares, sums = np.empty((p, row_count)), np.empty(row_count), np.empty(len(points))
    for k in range(row_count):
        for j in range(p):
            columns[j, k] = values[k, j]
    for i in range(len(points)):
        squares.fill(0.0)
        for j in range(p):
            position, inverse_scale = points[i, j], 1 / scales[j]
            for k in range(row_count):
                z = min(abs(position - columns[j, k]) * inverse_scale, _UNDERFLOW_RADIUS)
                squares[k] += z * z
        total = 0.0
        for k in range(row_count):
            term = weights[k] * exp(-0.5 * squares[k])
            total += term if squares[k] < _MAX_SQUARED_DISTANCE else 0.0
        sums[i] = total
    return sums


@compile_loop
def _sum_any_degree(
    values: Floats,
    weights: Floats,
    points: Floats,
    starts: Ints,
    stops: Ints,
    h: float,
    coefficients: Floats,
    decay: float,
    radius: float,
    is_odd: bool,
) -> Floats:
    """The scalar form of `_sum_unrolled`, for any number of `coefficients`."""
    sums = np.zeros(len(points))
    for i in range(len(points)):
        for k in range(starts[i], stops[i]):
            z, polynomial = (points[i] - values[k]) / h, 0.0
            if abs(z) < radius:
                for coefficient in coefficients[::-1]:
                    polynomial = polynomial * z * z + coefficient
                sums[i] += polynomial * exp(-decay * z * z) * weights[k] * (z if is_odd else 1.0)
    return sums
