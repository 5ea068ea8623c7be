"""Gaussian sums of 2 or 3 variables on a lattice, in time linear in rows and points.

Rows are binned by quintic B-splines, the lattice is convolved along each axis, and points are
interpolated by the same splines. The filter is the Gaussian deconvolved by both splines. The
lattice is in whitened coordinates, in which the kernel is the standard normal density.
"""

import math
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from numba import uint64

from bandwise._numerics.b_splines import compute_quintic_weights, compute_spline_transform
from bandwise._numerics.jit import compile_loop
from bandwise._parallel import map_parallel, split_range
from bandwise._types import Floats, Ints, make_readonly_view

LATTICE_STEP = 0.4  # in bandwidths; it determines _ERROR_HEIGHT
_FILTER_RADIUS = 16  # in nodes: 6.4 bandwidths
LATTICE_TRUNCATION_ERROR = 1e-9  # bounds the kernel beyond _FILTER_RADIUS
LATTICE_MARGIN = (_FILTER_RADIUS + 5) * LATTICE_STEP  # a quintic spline spans 5 more nodes
MAX_LATTICE_NODES = 1 << 23  # 64 MB of float64
# Empirical: along one axis, one kernel's error is below a Gaussian of this height and width.
_ERROR_HEIGHT, _ERROR_WIDTH = 4e-6, 2.0
_FILTER_FFT_LENGTH = 128  # 8 filter radii, which makes wraparound negligible
_STRIP_WIDTH = 128  # the rows under the filter then fit in the L1 cache
# Minimum sizes of parallel tasks; heuristics. Each binning task allocates a lattice.
_MIN_TASK_ROWS, _MAX_NODES_PER_TASK_ROW, _MIN_TASK_POINTS = 1 << 15, 8, 1 << 14


@cache
def _build_kernel_filter() -> Floats:
    frequencies = np.asarray(np.fft.rfftfreq(_FILTER_FFT_LENGTH), np.float64)
    gaussian = np.exp(-0.5 * (2 * np.pi * frequencies / LATTICE_STEP) ** 2) / LATTICE_STEP
    # Binning and interpolation each apply a quintic B-spline, whose order is 6.
    taps = np.fft.irfft(gaussian / compute_spline_transform(frequencies, 6) ** 2)
    return np.roll(taps, _FILTER_RADIUS)[: 2 * _FILTER_RADIUS + 1]


def _build_error_filter() -> Floats:
    lags = np.arange(-_FILTER_RADIUS, _FILTER_RADIUS + 1)
    return np.exp(-0.5 * (lags * LATTICE_STEP / _ERROR_WIDTH) ** 2)


class WhitenedBox(NamedTuple):
    """The points x for which `whitener @ (x - anchor)` is between `low` and `high`."""

    anchor: Floats
    whitener: Floats
    low: Floats
    high: Floats

    @property
    def shape(self) -> Floats:
        """The node count along each axis, as floats because it may overflow an integer."""
        return np.ceil((self.high - self.low + 2 * LATTICE_MARGIN) / LATTICE_STEP)


class GaussianLattice:
    """The kernel sum of the rows inside `box`. Their entries of `weights` are set to 0."""

    def __init__(self, box: WhitenedBox, values: Floats, weights: Floats) -> None:
        self.shape = box.shape.astype(np.int64)
        p, node_count = len(self.shape), math.prod(self.shape)
        # One row per axis: the anchor, a row of the whitener, and the first node's coordinate.
        self._transform = np.zeros((3, 5))
        self._transform[-p:, 0] = box.anchor
        self._transform[-p:, 4 - p : 4] = box.whitener / LATTICE_STEP
        self._transform[-p:, 4] = (box.low - LATTICE_MARGIN) / LATTICE_STEP

        def bin_range(row_range: tuple[int, int]) -> Floats:
            rows, field = slice(*row_range), np.zeros(node_count)
            points = make_readonly_view(values[rows])
            _bin_or_interpolate(points, weights[rows], self._transform, self.shape, field, True)
            return field

        min_task_rows = max(node_count // _MAX_NODES_PER_TASK_ROW, _MIN_TASK_ROWS)
        first, *others = map_parallel(bin_range, split_range(len(values), min_task_rows))
        self._binned_weights = sum(others, first).reshape(self.shape)
        self._sum_field = self._convolve_axes(_build_kernel_filter())

    @cached_property
    def _error_field(self) -> Floats:
        p = len(self.shape)
        factor = p * _ERROR_HEIGHT * (2 * math.pi) ** ((1 - p) / 2)
        return self._convolve_axes(_build_error_filter()) * factor

    def _convolve_axes(self, taps: Floats) -> Floats:
        field = self._binned_weights
        for _ in self.shape:  # convolve along the first axis, then move it to the end
            rows = np.ascontiguousarray(field).reshape(len(field), -1)
            field = np.moveaxis(_convolve_rows(rows, taps).reshape(field.shape), 0, -1)
        return np.ascontiguousarray(field).reshape(-1)

    def compute_kernel_sums(self, points: Floats, *, errors: bool = False) -> Floats:
        """Return the sums at `points` or, with `errors`, bounds on their errors.

        The bounds exclude LATTICE_TRUNCATION_ERROR.
        """
        sums, points = np.zeros(len(points)), make_readonly_view(np.ascontiguousarray(points))
        field = self._error_field if errors else self._sum_field

        def interpolate_range(index_range: tuple[int, int]) -> None:
            rows = slice(*index_range)
            _bin_or_interpolate(points[rows], sums[rows], self._transform, self.shape, field, False)

        list(map_parallel(interpolate_range, split_range(len(points), _MIN_TASK_POINTS)))
        return sums


@compile_loop
def _convolve_rows(rows: Floats, taps: Floats) -> Floats:
    result = np.zeros(rows.shape)
    for start in range(0, rows.shape[1], _STRIP_WIDTH):
        for i in range(len(rows)):
            target = result[i, start : start + _STRIP_WIDTH]
            for j in range(max(i - _FILTER_RADIUS, 0), min(i + _FILTER_RADIUS + 1, len(rows))):
                tap, source = taps[j - i + _FILTER_RADIUS], rows[j, start : start + _STRIP_WIDTH]
                for k in range(len(target)):
                    target[k] += tap * source[k]
    return result


@compile_loop
def _bin_or_interpolate(
    points: Floats,
    point_values: Floats,
    transform: Floats,
    shape: Ints,
    field: Floats,
    is_binning: bool,
) -> None:
    """Move `point_values` into `field`, or interpolate them from it. Outside points are skipped."""
    p = len(shape)
    row_stride, plane_stride = uint64(shape[p - 1]), uint64(shape[p - 1] * shape[p - 2])
    margin = _FILTER_RADIUS + 3 if is_binning else 2  # a row's whole kernel must fit
    for i in range(len(points)):
        x = points[i, 0] - transform[0, 0] if p == 3 else 0.0
        y, z = points[i, p - 2] - transform[1, 0], points[i, p - 1] - transform[2, 0]
        u = transform[0, 1] * x - transform[0, 4] if p == 3 else 2.0  # the whitener is triangular
        v = transform[1, 1] * x + transform[1, 2] * y - transform[1, 4]
        w = transform[2, 1] * x + transform[2, 2] * y + transform[2, 3] * z - transform[2, 4]
        if not (
            margin <= v < shape[p - 2] - 1 - margin and margin <= w < shape[p - 1] - 1 - margin
        ):
            continue
        if p == 3 and not margin <= u < shape[0] - 1 - margin:
            continue
        corner = (
            uint64(int(u) - 2) * plane_stride + uint64(int(v) - 2) * row_stride + uint64(int(w) - 2)
        )
        u_weights = (
            compute_quintic_weights(u - np.floor(u)) if p == 3 else (1.0, 0.0, 0.0, 0.0, 0.0, 0.0)
        )
        v_weights = compute_quintic_weights(v - np.floor(v))
        w_weights = compute_quintic_weights(w - np.floor(w))
        point_value, total = point_values[i], 0.0
        for a in range(6 if p == 3 else 1):
            u_weight = u_weights[a]
            for b in range(6):
                offset = corner + uint64(a) * plane_stride + uint64(b) * row_stride
                weight = u_weight * v_weights[b]
                if is_binning:
                    weight *= point_value
                    for c in range(6):
                        field[offset + uint64(c)] += weight * w_weights[c]
                else:
                    row_sum = 0.0
                    for c in range(6):
                        row_sum += field[offset + uint64(c)] * w_weights[c]
                    total += weight * row_sum
        point_values[i] = total
