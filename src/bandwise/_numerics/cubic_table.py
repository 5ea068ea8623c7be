"""A univariate kernel sum as one cubic per grid cell, with an error bound for each cell.

One pass computes four moments of the rows in each cell. Between two cells the kernel is
approximated by a bicubic in the two offsets, so a convolution maps the moments to cubics. The
bicubics' maximum residuals, convolved with the cell weights, bound the error. The convolution is
direct because an FFT would lose relative accuracy in the tails.
"""

import math
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from numba import uint64

from bandwise._kernels import Kernel
from bandwise._numerics.cell_moments import compute_cell_moments
from bandwise._numerics.direct_sum import SortedSample, get_summation_radius
from bandwise._numerics.jit import compile_loop, compile_vectorized_loop
from bandwise._parallel import map_parallel, split_range
from bandwise._types import Floats, Ints, make_readonly_view

EMPTY_ARRAY = make_readonly_view(np.empty(0))
# Heuristic: a table is faster than a direct sum above this many rows within the kernel's radius.
_MIN_DENSE_ROWS = 192
_SEGMENT_ROW_MARGIN = 1.1  # in stencil radii; the excess allows for rounding to whole cells
_MIN_PARALLEL_POINTS = 1 << 18  # heuristic: fewer do not amortize a thread handoff
# Cells per bandwidth. They are empirical, and affect only speed: a point whose error bound is
# too large gets an exact sum.
_CELLS_WITH_KINK, _CELLS_WITH_CURVATURE_JUMP = 52, 36
_CELLS_SMOOTH, _CELLS_HIGHER_ORDER, _EXTRA_CELLS = 12, 18, 4
_STENCIL_ALIGNMENT = 16  # radii are multiples of this, so vectorized sums have no remainder
_BLOCK_CELLS = 8  # a range of cells is widened to multiples of this, for the same reason
_FIT_NODE_COUNT = 24  # Gauss-Legendre nodes per cell for the fit; heuristic
_RELATIVE_ROUNDING_ERROR = 1e-13  # of a convolution: float64 epsilon times its length


class Stencil(NamedTuple):
    """The linear map from the moments of 2 * `radius` cells to the middle cell's cubic."""

    cells_per_bandwidth: int
    radius: int  # in cells
    taps: Floats  # (4, 8 * radius): from four moments per cell to four coefficients
    error_bounds: Floats  # (2 * radius,): the maximum error per unit weight in each cell
    truncation_error: float  # bounds the kernel beyond the last cell
    is_nonnegative: bool


def _choose_cells_per_bandwidth(kernel: Kernel, order: int) -> int:
    continuous_derivatives = kernel.smoothness - order
    if continuous_derivatives < 1:
        return _CELLS_WITH_KINK
    if continuous_derivatives < 2:
        return _CELLS_WITH_CURVATURE_JUMP
    cell_count = _CELLS_SMOOTH if kernel.order == 2 else _CELLS_HIGHER_ORDER
    return cell_count + _EXTRA_CELLS * (order > 0 or kernel.is_compact)


@cache
def build_stencil(kernel: Kernel, order: int) -> Stencil:
    """Fit bicubics to the derivative of `order` of `kernel`.

    Least squares preserves the integral, and its errors cancel over a smooth sample.
    """
    cells_per_bandwidth = _choose_cells_per_bandwidth(kernel, order)
    min_radius = get_summation_radius(kernel) * cells_per_bandwidth + kernel.is_compact
    radius = _STENCIL_ALIGNMENT * math.ceil(min_radius / _STENCIL_ALIGNMENT)
    profile = kernel.pdf.compute_derivative(order)
    nodes, node_weights = np.polynomial.legendre.leggauss(_FIT_NODE_COUNT)
    # The cell's endpoints have no weight in the fit, but count in the residual.
    nodes = np.concatenate([[-0.5], nodes / 2, [0.5]])
    root_weights = np.sqrt(np.pad(node_weights, 1))
    powers = nodes[:, None] ** np.arange(4)
    projection = np.linalg.pinv(powers * root_weights[:, None]) * root_weights
    lags = np.arange(radius, -radius, -1)[:, None, None]
    exact = profile((lags + nodes[:, None] - nodes) / cells_per_bandwidth)
    bicubics = projection @ exact @ projection.T
    residuals = np.abs(powers @ bicubics @ powers.T - exact)
    return Stencil(
        cells_per_bandwidth=cells_per_bandwidth,
        radius=radius,
        taps=np.ascontiguousarray(bicubics.transpose(1, 0, 2).reshape(4, -1)),
        error_bounds=(residuals + _RELATIVE_ROUNDING_ERROR * np.abs(exact)).max(axis=(1, 2)),
        truncation_error=abs(float(profile((radius - 1) / cells_per_bandwidth))),
        is_nonnegative=kernel.order == 2 and not order,
    )


class PiecewiseCubicTable(NamedTuple):
    """Cubics over disjoint segments of the real line."""

    segment_starts: Floats  # in increasing order
    segment_offsets: Ints  # each segment's first row of `cubics`, then the row count
    cells_per_unit: float
    cubics: Floats  # (cells, 5): four coefficients and an error bound
    extent: tuple[float, float]  # the sum is 0 outside this interval
    stencil: Stencil
    peak: float  # a lower bound on the maximum of |sum|

    @classmethod
    def from_dense_segments(
        cls, sample: SortedSample, extent: tuple[float, float], h: float, stencil: Stencil
    ) -> "PiecewiseCubicTable":
        """Tabulate only where that is faster than direct sums, using a few cells per row."""
        radius = stencil.radius / stencil.cells_per_bandwidth * h
        quantiles = sample.values[:: _MIN_DENSE_ROWS // 4]
        dense = np.flatnonzero(quantiles[4:] - quantiles[:-4] < 2 * radius)
        lows, highs = quantiles[dense + 4] - 2 * radius, quantiles[dense] + 2 * radius
        gaps = np.flatnonzero(lows[1:] > highs[:-1])
        starts = np.concatenate([lows[:1], lows[gaps + 1]])
        stops = np.concatenate([highs[gaps], highs[-1:]])
        margin = _SEGMENT_ROW_MARGIN * radius
        row_ranges = sample.values.searchsorted([starts - margin, stops + margin])
        segments = [
            SegmentMoments(
                start, stop, sample.values[a:b], sample.normalized_weights[a:b], 1.0, h, stencil
            ).compute_cubics()
            for start, stop, a, b in zip(starts, stops, *row_ranges, strict=True)
        ]
        if not segments:
            starts, segments = np.zeros(1), [np.empty((0, 5))]
        cubics, offsets = np.concatenate(segments), np.array([0, *map(len, segments)]).cumsum()
        peak = float(np.abs(cubics[:, 0]).max(initial=0.0))
        return cls(starts, offsets, stencil.cells_per_bandwidth / h, cubics, extent, stencil, peak)

    def evaluate_sums(
        self,
        points: Floats,
        image_transforms: Floats,
        absolute_tolerance: float,
        relative_tolerance: float,
        excluded_terms: Floats = EMPTY_ARRAY,
    ) -> tuple[Floats, bool]:
        """Return the sum over each point's images minus `excluded_terms`, and whether any is NaN.

        Rows of `image_transforms` are (sign, shift, factor on the value). A result is NaN if its
        error bound exceeds `absolute_tolerance` + `relative_tolerance` * |result|.
        """
        sums, points = np.empty(len(points)), make_readonly_view(points)
        absolute_tolerance -= self.stencil.truncation_error * len(image_transforms)

        def evaluate_range(index_range: tuple[int, int]) -> int:
            indices = slice(*index_range)
            return _evaluate_cubics(
                points[indices],
                excluded_terms[indices],
                image_transforms,
                self.segment_starts,
                self.segment_offsets,
                self.cells_per_unit,
                self.cubics,
                self.extent,
                absolute_tolerance,
                relative_tolerance,
                self.stencil.is_nonnegative,
                sums[indices],
            )

        if len(points) < _MIN_PARALLEL_POINTS:
            return sums, evaluate_range((0, len(points))) > 0
        index_ranges = split_range(len(points), _MIN_PARALLEL_POINTS // 2)
        return sums, sum(map_parallel(evaluate_range, index_ranges)) > 0


class SegmentMoments:
    """Cell moments of the rows near the segment [start, stop]. `values` need not be sorted."""

    def __init__(
        self,
        start: float,
        stop: float,
        values: Floats,
        weights: Floats,
        total_weight: float,
        h: float,
        stencil: Stencil,
    ) -> None:
        self.start, self.total_weight, self.stencil = start, total_weight, stencil
        self.cells_per_unit = stencil.cells_per_bandwidth / h
        self.cell_count = int((stop - start) * self.cells_per_unit) + 1
        self.moments = compute_cell_moments(
            values, weights, start, self.cells_per_unit, stencil.radius, self.cell_count
        )
        self._complete_table: PiecewiseCubicTable | None = None

    def compute_cubics(self, cells: Ints | None = None) -> Floats:
        """Return the cubics of `cells` (by default, all). Other rows are uninitialized."""
        cells = np.arange(self.cell_count) if cells is None else cells
        return _convolve_moments(
            self.moments, self.stencil.taps, self.stencil.error_bounds, self.total_weight, cells
        )

    def build_table(
        self, points: Floats, image_transforms: Floats, extent: tuple[float, float]
    ) -> PiecewiseCubicTable:
        """Return a table valid at `points`. For few points, only their cells are computed."""
        if self._complete_table is not None:
            return self._complete_table
        stencil, cells = self.stencil, None
        if stencil.is_nonnegative and len(points) * len(image_transforms) < self.cell_count:
            points = make_readonly_view(points)
            cells = _find_cells(
                points, image_transforms, self.start, self.cells_per_unit, self.cell_count
            )
            cells[-1] = self._peak_cell
        cubics = self.compute_cubics(cells)
        peak = cubics[self._peak_cell, 0] if stencil.is_nonnegative else np.abs(cubics[:, 0]).max()
        starts, offsets = np.array([self.start]), np.array([0, self.cell_count])
        table = PiecewiseCubicTable(
            starts, offsets, self.cells_per_unit, cubics, extent, stencil, float(peak)
        )
        if cells is None:
            self._complete_table = table
        return table

    def integrate_tail(self, limit: float, *, is_upper: bool) -> float:
        """Return the fraction of the sum's integral above `limit` if `is_upper`, else below it."""
        if limit != limit:
            return limit
        cubics, below, above = self._cell_integrals
        u = min(max((limit - self.start) * self.cells_per_unit, 0.0), self.cell_count)
        cell = min(int(u), self.cell_count - 1)
        (c0, c1, c2, c3, _), f = cubics[cell].tolist(), u - cell - 0.5

        def integrate_to(f: float) -> float:
            return f * (c0 + f * (c1 / 2 + f * (c2 / 3 + f * c3 / 4)))

        if is_upper:
            mass = (above[cell + 1] + (integrate_to(0.5) - integrate_to(f))) / above[0]
        else:
            mass = (below[cell] + (integrate_to(f) - integrate_to(-0.5))) / below[-1]
        return min(max(float(mass), 0.0), 1.0)

    @cached_property
    def _cell_integrals(self) -> tuple[Floats, Floats, Floats]:
        """The cubics, and their integrals below and above each cell boundary, in cell widths."""
        cubics, (below, above) = self.compute_cubics(), np.zeros((2, self.cell_count + 1))
        masses = cubics[:, 0] + cubics[:, 2] / 12
        masses.cumsum(out=below[1:])
        masses[::-1].cumsum(out=above[-2::-1])
        return cubics, below, above

    @cached_property
    def _peak_cell(self) -> int:
        """The middle cell of the bandwidth-wide block with the greatest weight."""
        width = self.stencil.cells_per_bandwidth
        weights = self.moments[4 * self.stencil.radius :: 4][: self.cell_count // width * width]
        return int(weights.reshape(-1, width).sum(axis=1).argmax()) * width + width // 2


@compile_loop
def _find_cells(
    points: Floats, image_transforms: Floats, start: float, cells_per_unit: float, cell_count: int
) -> Ints:
    """Return the cell of each image of each point (0 if out of range), plus one unset entry."""
    image_count = len(image_transforms)
    cells = np.empty(len(points) * image_count + 1, np.int64)
    for i in range(len(points)):
        for image in range(image_count):
            position = image_transforms[image, 0] * points[i] + image_transforms[image, 1]
            u = (position - start) * cells_per_unit
            cells[i * image_count + image] = int(u) if 0 <= u < cell_count else 0
    return cells


@compile_vectorized_loop
def _convolve_moments(
    moments: Floats, taps: Floats, error_bounds: Floats, total_weight: float, cells: Ints
) -> Floats:
    width, factor = taps.shape[1], 1 / total_weight
    cubics, weights = np.empty(((len(moments) - width) // 4 + 1, 5)), np.empty(len(moments) // 4)
    first, last = len(weights), 0  # the occupied cells; the others add nothing
    for cell in range(len(weights)):
        weights[cell] = moments[4 * cell]
        first, last = (min(first, cell), cell) if weights[cell] else (first, last)
    for i in range(0, len(cells), 2):  # two cells per iteration halve the loads of `taps`
        a, b = cells[i], cells[min(i + 1, len(cells) - 1)]
        a0 = a1 = a2 = a3 = a_error = b0 = b1 = b2 = b3 = b_error = 0.0
        start = max(first - max(a, b), 0) // _BLOCK_CELLS * _BLOCK_CELLS
        stop = min(
            max(last - min(a, b), 0) // _BLOCK_CELLS * _BLOCK_CELLS + _BLOCK_CELLS, width // 4
        )
        for k in range(uint64(4 * start), uint64(4 * stop)):
            t0, t1, t2, t3 = taps[0, k], taps[1, k], taps[2, k], taps[3, k]
            u, v = moments[uint64(4 * a) + k], moments[uint64(4 * b) + k]
            a0, a1, a2, a3 = a0 + t0 * u, a1 + t1 * u, a2 + t2 * u, a3 + t3 * u
            b0, b1, b2, b3 = b0 + t0 * v, b1 + t1 * v, b2 + t2 * v, b3 + t3 * v
        for k in range(len(error_bounds)):
            a_error += error_bounds[k] * weights[uint64(a + k)]
            b_error += error_bounds[k] * weights[uint64(b + k)]
        for cell, sums in ((a, (a0, a1, a2, a3, a_error)), (b, (b0, b1, b2, b3, b_error))):
            for j in range(5):
                cubics[cell, j] = sums[j] * factor
    return cubics


@compile_loop
def _evaluate_cubics(
    points: Floats,
    excluded_terms: Floats,
    image_transforms: Floats,
    segment_starts: Floats,
    segment_offsets: Ints,
    cells_per_unit: float,
    cubics: Floats,
    extent: tuple[float, float],
    absolute_tolerance: float,
    relative_tolerance: float,
    is_nonnegative: bool,
    sums: Floats,
) -> int:
    """Fill `sums`, and return the number set to NaN for exceeding the tolerance."""
    inexact_count = 0
    for i in range(len(points)):
        total, error = -excluded_terms[i] if len(excluded_terms) else 0.0, 0.0
        for image in range(len(image_transforms)):
            position = image_transforms[image, 0] * points[i] + image_transforms[image, 1]
            segment, remaining = uint64(0), uint64(len(segment_starts))
            while remaining > uint64(1):  # branchless binary search
                half = remaining >> uint64(1)
                segment += half if segment_starts[segment + half] <= position else uint64(0)
                remaining -= half
            u = (position - segment_starts[segment]) * cells_per_unit
            if not 0 <= u < segment_offsets[segment + uint64(1)] - segment_offsets[segment]:
                total += np.nan if extent[0] <= position <= extent[1] else 0.0
                continue
            floor_u = np.floor(u)
            cell, f = uint64(segment_offsets[segment] + int(floor_u)), u - floor_u - 0.5
            upper_terms = cubics[cell, 2] + f * cubics[cell, 3]
            value = cubics[cell, 0] + f * (cubics[cell, 1] + f * upper_terms)
            total += image_transforms[image, 2] * value
            error += cubics[cell, 4]
        if is_nonnegative and abs(total) <= error:
            total, error = 0.0, error + abs(total)  # exactly 0 outside a compact kernel's support
        is_accurate = error <= absolute_tolerance + relative_tolerance * abs(total)
        sums[i] = total if is_accurate else np.nan
        inexact_count += not is_accurate
    return inexact_count
