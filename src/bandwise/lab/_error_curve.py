"""ISE and MISE for one variable, as functions of the bandwidth.

The sample and the true density are binned on one lattice with quintic B-splines. Their Fourier
transforms then give every term of the error, for any kernel. The lattice covers only the segments
within the kernel's cutoff radius of the sample, so heavy tails add few cells.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bandwise._errors import BandwiseError
from bandwise._kernels import Kernel
from bandwise._numerics.b_splines import build_piece_matrix, compute_spline_transform
from bandwise._numerics.quadratic_criterion import QuadraticCriterion
from bandwise._selection.univariate.search import minimize_criterion
from bandwise._types import Floats, Ints
from bandwise.lab._known_density import KnownDensity
from bandwise.theory._quadrature import build_gauss_rule

_SPLINE_ORDER = 6
_BLOCK_SIZE = 1 << 14
# Cell limits: for refinement beyond the basic accuracy, and for any lattice (memory).
_MAX_REFINED_CELLS = 1 << 20
_MAX_CELLS = 1 << 24
# The limit on high / low. Only a sample far from the density reaches it.
_MAX_RANGE_RATIO = 1000
_MAX_RANGE_EXPANSIONS = 200
# Lattice steps per bandwidth, (basic, exact), for the tolerances in tests/test_lab_errors.py.
_GAUSSIAN_STEPS = (2.5, 16)
_SMOOTH_COMPACT_STEPS = (4, 96)
_KINKED_COMPACT_STEPS = (12, 512)
# Row j: a point's weight on the node j steps back, as a polynomial of its position in the cell.
_SPLINE_COEFFICIENTS = build_piece_matrix(_SPLINE_ORDER)


class _Lattice:
    """Cells of width `step` that cover disjoint segments of the line, stored consecutively."""

    def __init__(self, starts: Floats, ends: Floats, padding: float, step: float) -> None:
        from scipy.fft import next_fast_len

        self.step, self._padding = step, padding
        self._starts, self._cell_counts = self.merge_segments(starts, ends, padding, step)
        self.cell_count = int(self._cell_counts.sum())
        self.size = next_fast_len(self.cell_count + _SPLINE_ORDER, real=True)
        self._offsets = np.cumsum(self._cell_counts) - self._cell_counts
        frequencies = np.arange(self.size // 2 + 1)
        self.t = frequencies * (2 * math.pi / self.size) / step
        self.weights = np.where(frequencies, 2.0, 1.0) / self.size / step
        self._spline_transform = compute_spline_transform(frequencies / self.size, _SPLINE_ORDER)

    @staticmethod
    def merge_segments(
        starts: Floats, ends: Floats, padding: float, step: float
    ) -> tuple[Floats, Floats]:
        """Merge intervals whose padding overlaps. Return each segment's start and cell count."""
        with np.errstate(over="ignore"):
            gaps = np.flatnonzero(starts[1:] - ends[:-1] > 2 * (padding + step))
            starts, ends = starts[np.r_[0, gaps + 1]], ends[np.r_[gaps, -1]]
            return starts, np.ceil((ends - starts + 2 * padding) / step)

    def transform_sample(self, x: Floats, weights: Floats) -> np.ndarray:
        """Return the Fourier transform of `weights` at the sorted points `x`."""
        masses = np.zeros(self.size + _SPLINE_ORDER)
        for block_start in range(0, len(x), _BLOCK_SIZE):
            block = x[block_start : block_start + _BLOCK_SIZE]
            segment = self._starts.searchsorted(block, "right") - 1 if len(self._starts) > 1 else 0
            position = (block - self._starts[segment] + self._padding) / self.step
            cell = np.floor(position)
            cells = (cell + self._offsets[segment]).astype(np.int64)
            _bin_points(
                masses, cells, position - cell, weights[block_start : block_start + _BLOCK_SIZE]
            )
        return self._compute_transform(masses)

    def transform_density(self, f: KnownDensity) -> np.ndarray:
        """Return the Fourier transform of `f` restricted to the segments."""
        counts, step = self._cell_counts.astype(np.int64), self.step
        local_indices = np.arange(self.cell_count) - np.repeat(self._offsets, counts)
        left_edges = np.repeat(self._starts, counts) + (local_indices * step - self._padding)
        # A cell that holds an edge of f's panels is integrated piece by piece.
        edges = f.quadrature.edges[f.quadrature.edges > left_edges[0]]
        cells = left_edges.searchsorted(edges, "right") - 1
        inside = edges < left_edges[cells] + step
        starts = np.unique(np.r_[edges[inside], left_edges[cells[inside]]])
        cells = left_edges.searchsorted(starts, "right") - 1
        ends = np.minimum(np.r_[starts[1:], np.inf], left_edges[cells] + step)
        nodes, weights = (a.T.ravel() for a in build_gauss_rule(starts, ends - starts))
        masses, node_cells = np.zeros(self.size + _SPLINE_ORDER), np.repeat(cells, 5)
        if len(cells):
            _bin_points(
                masses, node_cells, (nodes - left_edges[node_cells]) / step, weights * f.pdf(nodes)
            )

        positions, weights = build_gauss_rule(np.zeros(1), np.ones(1))
        to_nodes = (
            _SPLINE_COEFFICIENTS
            @ (np.vander(positions[:, 0], _SPLINE_ORDER, increasing=True) * weights).T
            * step
        )
        is_undivided = np.ones(self.cell_count, dtype=bool)
        is_undivided[cells] = False
        for block_start in range(0, self.cell_count, _BLOCK_SIZE):
            block = slice(block_start, block_start + _BLOCK_SIZE)
            values = np.where(is_undivided[block], f.pdf(left_edges[block] + positions * step), 0.0)
            _add_spline_weights(masses, block_start, to_nodes @ values)
        return self._compute_transform(masses)

    def _compute_transform(self, masses: Floats) -> np.ndarray:
        from scipy.fft import rfft

        return rfft(masses[: self.size]) / self._spline_transform


def _bin_points(masses: Floats, cells: Ints, positions: Floats, weights: Floats) -> None:
    """Add point masses, given in order of cell."""
    local_cells, moments = cells - cells[0], []
    for _ in range(_SPLINE_ORDER):
        moments.append(np.bincount(local_cells, weights))
        weights = weights * positions
    _add_spline_weights(masses, int(cells[0]), _SPLINE_COEFFICIENTS @ np.array(moments))


def _add_spline_weights(masses: Floats, first_cell: int, pieces: Floats) -> None:
    for lag, piece in enumerate(pieces):
        start = first_cell + _SPLINE_ORDER - 1 - lag
        masses[start : start + len(piece)] += piece


@dataclass(frozen=True)
class ErrorCurve:
    """The error as `quadratic` + `squared_weight_sum` R(K) / h + `constant`."""

    quadratic: QuadraticCriterion
    squared_weight_sum: float
    constant: float

    def __call__(self, kernel: Kernel, h: float) -> float:
        return max(self._compute_variable_part(kernel, h) + self._constant_part, 0.0)

    @cached_property
    def _constant_part(self) -> float:
        return self.constant + float(
            (self.quadratic.square_terms - 2 * self.quadratic.cross_terms).sum()
        )

    def _compute_variable_part(self, kernel: Kernel, h: float) -> float:
        # Using 1 - (kernel transform) avoids cancellation between nearby bandwidths.
        t, square_terms, cross_terms = self.quadratic
        attenuation = 1 - kernel.compute_fourier_transform(h * t)
        return (
            float(attenuation @ (square_terms * attenuation - 2 * (square_terms - cross_terms)))
            + self.squared_weight_sum * kernel.roughness / h
        )

    def compute_scores(self, kernel: Kernel, h: Floats) -> Floats:
        """The error at many bandwidths, from a table of the kernel's transform."""
        return (
            self.quadratic.compute_scores(kernel, h)
            + self.squared_weight_sum * kernel.roughness / h
            + self.constant
        )

    def refine_minimum(self, kernel: Kernel, h: float, step: float) -> tuple[float, float]:
        """(h, error) at the minimum within a factor exp(step) of `h`."""
        from scipy.optimize import minimize_scalar

        result = minimize_scalar(
            lambda s: self._compute_variable_part(kernel, h * math.exp(s)) / self.constant,
            bounds=(-step, step),
            options={"xatol": 1e-7},
        )
        return h * math.exp(result.x), float(result.fun * self.constant + self._constant_part)


def _build_lattice(
    starts: Floats, ends: Floats, kernel: Kernel, low: float, high: float, exact: bool, capped: bool
) -> _Lattice:
    """A lattice for bandwidths from `low` to `high`. If `capped`, it may be coarser than `low`."""
    padding = high * kernel.cutoff_radius * (1.0 if kernel.is_compact else 1.25)
    compact_steps = _SMOOTH_COMPACT_STEPS if kernel.smoothness else _KINKED_COMPACT_STEPS
    basic_steps, exact_steps = compact_steps if kernel.is_compact else _GAUSSIAN_STEPS
    step = low / basic_steps
    if not (step > 1e-300 and padding < 1e300):
        raise BandwiseError(f"h={low:g} overflows float64 in the error. Rescale x.")
    length = float(_Lattice.merge_segments(starts, ends, padding, step)[1].sum()) * step
    if exact:
        step = min(step, max(low / exact_steps, length / _MAX_REFINED_CELLS))
    if capped:
        step = max(step, length / (4 * _MAX_REFINED_CELLS))
    elif length / step > _MAX_CELLS:
        raise BandwiseError(
            f"h={low:g} is too small for the sample's range: the error needs "
            f"{length / step:.3g} cells, and the limit is {_MAX_CELLS:,}. Use a larger bandwidth "
            "or a smaller sample."
        )
    return _Lattice(starts, ends, max(padding, step), step)


def build_ise_curve(
    x: Floats,
    weights: Floats,
    f: KnownDensity,
    kernel: Kernel,
    low: float,
    high: float,
    exact: bool,
) -> ErrorCurve:
    """ISE from `low` to `high`, for distinct sorted points `x`. Unless `exact`, to about 1e-4."""
    lattice = _build_lattice(x, x, kernel, low, high, exact, capped=False)
    sample, density_transform = lattice.transform_sample(x, weights), lattice.transform_density(f)
    squared_weight_sum = float(weights @ weights)
    square_terms = lattice.weights * (sample.real**2 + sample.imag**2 - squared_weight_sum)
    cross_terms = lattice.weights * (sample * density_transform.conj()).real
    return ErrorCurve(
        QuadraticCriterion(lattice.t, square_terms, cross_terms), squared_weight_sum, f.roughness
    )


def build_mise_curve(
    n: float, f: KnownDensity, kernel: Kernel, low: float, high: float, exact: bool
) -> ErrorCurve:
    """MISE from `low` to `high`."""
    # Cutting f off at height c adds about c^2 h, beside a variance of about 1 / (n h).
    density_cutoff = (1e-5 if exact else 3e-3) * min(1 / (high * math.sqrt(n)), f.roughness)
    quadrature = f.quadrature
    panel_indices = np.flatnonzero(
        quadrature.max_densities > max(density_cutoff, 1e-7 * f.roughness)
    )
    starts, ends = quadrature.edges[panel_indices], quadrature.edges[panel_indices + 1]
    lattice = _build_lattice(starts, ends, kernel, low, high, exact, capped=True)
    power = lattice.weights * np.abs(lattice.transform_density(f)) ** 2
    quadratic = QuadraticCriterion(lattice.t, power * (1 - 1 / n), power)
    return ErrorCurve(quadratic, 1 / n, float(quadrature.panel_roughness[panel_indices].sum()))


@dataclass(frozen=True)
class BracketedMinimum:
    """An error's global minimum, and its curve from `low` to `high`."""

    h: float
    error: float
    error_curve: ErrorCurve
    low: float
    high: float


def bracket_global_minimum(
    build_curve: Callable[[float, float], ErrorCurve],
    kernel: Kernel,
    low: float,
    high: float,
    ratio: float,
) -> BracketedMinimum:
    """Widen [low, high] until the error at both ends is `ratio` times the minimum.

    The error is a decreasing variance plus an increasing squared bias. Once it has doubled at an
    end, the term that grows beyond that end alone exceeds the minimum.
    """
    for _ in range(_MAX_RANGE_EXPANSIONS):
        curve = build_curve(low, high)
        minimum = minimize_criterion(curve, kernel, low, high)
        # No error rises above R(f) as h grows, so a small sample's may never double.
        required_score = min(
            ratio * minimum.score, minimum.score + 0.6 * (curve.constant - minimum.score)
        )
        if minimum.active_bound > 0:
            low, high = high / 4, high * 8
        elif minimum.active_bound < 0:
            low, high = low / 8, low * 4
        elif minimum.curve.score[0] < ratio * minimum.score and high < _MAX_RANGE_RATIO * low:
            low /= 2
        elif minimum.curve.score[-1] < required_score:
            high *= 2
        else:
            return BracketedMinimum(minimum.h, minimum.score, curve, low, high)
    raise BandwiseError(
        f"The error has no minimum for h from {low:g} to {high:g}. Check that x is a sample of f."
    )
