"""Kernel sums, their derivatives and their integral, for one variable."""

import math
from functools import cached_property

import numpy as np

from bandwise._errors import BandwiseError, Parameter
from bandwise._models.kernel_mixture.evaluator import (
    APPROXIMATION_TOLERANCE,
    UNDERFLOW_THRESHOLD,
    KernelSumEvaluator,
)
from bandwise._models.kernel_mixture.mixture import KernelMixture
from bandwise._numerics.cdf_table import PANEL_TOLERANCE, CdfTable, build_cdf_table
from bandwise._numerics.cubic_table import PiecewiseCubicTable, SegmentMoments, build_stencil
from bandwise._numerics.direct_sum import SortedSample, compute_all_pair_sums, get_summation_radius
from bandwise._types import Floats, Ints, make_readonly_view

MAX_KNOTS = 1 << 23  # 64 MB for each array over the knots

# Errors allowed to a table, relative to its peak. They are 80% of the documented accuracy.
_SMOOTH_TOLERANCE, _KINKED_TOLERANCE, _DERIVATIVE_TOLERANCE = 8e-7, 8e-5, 1e-5
# The errors of all panels together, for a compact kernel: they add up instead of cancelling.
_COMPACT_CDF_TOLERANCE = 4e-6

# Crossovers between algorithms (heuristic). They affect speed, not accuracy.
_MAX_DIRECT_PAIRS = 1 << 15  # summing all pairs is as fast as building a table
_MAX_UNSORTED_POINTS = 7  # a pass over the rows for each point is faster than a sort
_MIN_AFFORDABLE_CELLS, _ROWS_PER_AFFORDABLE_CELL = 1 << 13, 4  # binning is faster than a sort
_MAX_GAPLESS_BANDWIDTHS = 256  # a shorter extent is not searched for gaps
_MAX_FINE_TABLE_BANDWIDTHS = 512  # a longer support starts from one knot per bandwidth
_KNOTS_PER_BANDWIDTH = 8

# Precision limits: a float of magnitude 2^k bandwidths resolves 2^(k - 52) of a bandwidth.
_MAX_GAPLESS_MAGNITUDE, _MAX_BINNED_MAGNITUDE, _MAX_INTEGRATED_MAGNITUDE = 2**30, 2**40, 2**44
_MAX_KNOT_INDEX = 2**50
_CANCELLATION_THRESHOLD = 1e-9  # a smaller difference, relative to the minuend, has few digits

_MAX_NEWTON_STEPS, _NEWTON_MASS_TOLERANCE = 30, 1e-7
_IDENTITY_IMAGE = np.array([[1.0, 0.0, 1.0]])


class UnivariateEvaluator(KernelSumEvaluator):
    """Sums all pairs for a small job; else uses a table, and direct sums where that is inexact.

    The algorithm depends on the arguments alone, never on what is cached, so calls repeat exactly.
    """

    def __init__(self, mixture: KernelMixture) -> None:
        super().__init__(mixture)
        self.values, self.kernel = mixture.values[:, 0], mixture.kernel
        self.transform = mixture.transform
        self.h = self.length_scale = float(mixture.scales[0])
        self.radius = get_summation_radius(self.kernel) * self.h
        self.extent = float(mixture.low[0]) - self.radius, float(mixture.high[0]) + self.radius
        self._tables: dict[int, SegmentMoments | PiecewiseCubicTable] = {}  # by derivative order

    def replace_bandwidth(self, h: float) -> "UnivariateEvaluator":
        """Return an evaluator for the same rows with the bandwidth `h`."""
        return UnivariateEvaluator(self.mixture.rescale_bandwidth(h / self.h))

    def restrict_to_range(self, low: float, high: float) -> "UnivariateEvaluator":
        """Return an evaluator for points in [low, high], which avoids sorting a long tail."""
        if self.kernel.order > 2 or self._can_bin(*self.extent, 0):
            return self
        moments = self._build_moments(low - self.radius, high + self.radius, 0)
        if moments is None:
            return self
        evaluator = UnivariateEvaluator(self.mixture)
        evaluator._tables[0] = moments
        return evaluator

    @cached_property
    def sorted_sample(self) -> SortedSample:
        """The rows in increasing order, with ties merged."""
        return SortedSample.from_values(self.values, self.mixture.masses, self.mixture.total_mass)

    def compute_sums(self, points: Floats) -> Floats:
        sums = self.compute_signed_sums(points[:, 0])
        if self.kernel.order > 2:
            sums -= self.truncation_level
        return np.maximum(sums, 0.0, out=sums)

    def compute_scaled_derivative(self, positions: Floats, order: int) -> Floats:
        """Return h^(order + 1) times the derivative of the density."""
        if order == 0:
            return self.compute_sums(positions[:, None])
        return self.compute_signed_sums(positions, order)

    def compute_signed_sums(self, positions: Floats, order: int = 0) -> Floats:
        """Return the untruncated kernel sums, or their derivative per bandwidth."""
        if self._is_small_job(positions):
            return self._sum_directly(positions, order, all_pairs=True)
        table = self._get_table(order, positions)
        if order:
            tolerance = _DERIVATIVE_TOLERANCE * max(table.peak, 0.0)
        else:
            tolerance = _KINKED_TOLERANCE if self.kernel.smoothness == 0 else _SMOOTH_TOLERANCE
            tolerance *= max(table.peak, self.h / self.mixture.axes[0].image_period)
        sums, needs_exact_sum = table.evaluate_sums(
            positions, self._get_images(order), tolerance, 0.0
        )
        if needs_exact_sum:
            inexact = np.flatnonzero(np.isnan(sums))
            sums[inexact] = self._sum_directly(positions[inexact], order)
        return sums

    def compute_log_sums(self, points: Floats) -> Floats:
        if self.kernel.order == 2:
            return super().compute_log_sums(points)
        return self._compute_truncated_log_sums(points[:, 0], np.zeros(len(points)), np.ones(1))

    def compute_loo_log_sums(self, indices: Ints, removed_weights: Floats) -> Floats:
        if self.kernel.order == 2:
            return super().compute_loo_log_sums(indices, removed_weights)
        self_terms = removed_weights * self._compute_self_sums(self.mixture.values[indices])
        totals = np.maximum(1 - removed_weights, _CANCELLATION_THRESHOLD)
        return self._compute_truncated_log_sums(self.values[indices], self_terms, totals)

    def get_moments(self) -> SegmentMoments | None:
        """Return the binned rows, or None if binning them would cost more than sorting them."""
        if 0 not in self._tables and (moments := self._build_moments(*self.extent, 0)):
            self._tables[0] = moments
        return table if isinstance(table := self._tables.get(0), SegmentMoments) else None

    @cached_property
    def truncation_level(self) -> float:
        """The c for which max(sum - c, 0) integrates to 1 (Glad, Hjort and Ushakov).

        That is the nearest density to the sum in L2, so it is no farther from any other density.
        The mass is convex in c, so Newton's method converges from below.
        """
        level = 0.0
        for _ in range(_MAX_NEWTON_STEPS):
            table = self._integrate_sums(level)
            excess_mass = table.masses.sum() - 1
            step = excess_mass / table.widths[table.masses > 0].sum()
            if level + step < 0 or (excess_mass < _CANCELLATION_THRESHOLD and not level):
                break
            level += step
            if abs(excess_mass) < _NEWTON_MASS_TOLERANCE:
                break
        return level

    @cached_property
    def cdf_table(self) -> CdfTable:
        """The distribution function."""
        return self._integrate_sums(self.truncation_level if self.kernel.order > 2 else 0.0)

    @cached_property
    def support_intervals(self) -> tuple[Floats, Floats]:
        """The starts and stops of the disjoint intervals that the kernels cover."""
        axis, (start, stop) = self.mixture.axes[0], self.extent
        low, high = axis.transformed_range
        is_short = stop - start < _MAX_GAPLESS_BANDWIDTHS * self.h
        if is_short and self.radius > stop / _MAX_GAPLESS_MAGNITUDE:
            minima, maxima = self.mixture.low, self.mixture.high
        else:
            values = self.sorted_sample.values
            gaps = np.flatnonzero(np.nextafter(values[1:], -np.inf) - values[:-1] > 2 * self.radius)
            minima, maxima = values[np.r_[0, gaps + 1]], values[np.r_[gaps, -1]]
        starts = np.minimum(minima - self.radius, np.nextafter(minima, -np.inf))
        stops = np.maximum(maxima + self.radius, np.nextafter(maxima, np.inf))
        if axis.period:  # add the parts of kernels that wrap around
            wrapped_stop, wrapped_start = stops[-1] - axis.period, starts[0] + axis.period
            starts, stops = np.r_[low, starts, wrapped_start], np.r_[wrapped_stop, stops, high]
        starts, stops = np.maximum(starts, low), np.minimum(stops, high)
        return starts[starts < stops], stops[starts < stops]

    def get_breakpoints(self, knots_per_bandwidth: float = _KNOTS_PER_BANDWIDTH) -> Floats:
        """Return increasing points over `support_intervals`, at least this many per bandwidth."""
        starts, stops = self.support_intervals
        # A power of 2, so that halving a panel is exact.
        step = 2.0 ** math.floor(math.log2(self.h / knots_per_bandwidth))
        is_coarse = np.maximum(-starts, stops) > _MAX_KNOT_INDEX * step
        first_indices = np.ceil(starts[~is_coarse] / step)
        counts = (np.floor(stops[~is_coarse] / step) - first_indices + 1).astype(np.int64)
        if counts.sum() > MAX_KNOTS:
            raise BandwiseError(
                f"With a bandwidth of {self.h:.3g}, the rows are so far apart that this needs "
                f"{counts.sum():,} knots, and the limit is {MAX_KNOTS:,}. Use a larger bandwidth, "
                "or ",
                Parameter("transform", "log"),
                " for a long tail.",
            )
        offsets = np.repeat(first_indices - (counts.cumsum() - counts), counts)
        parts = [(offsets + np.arange(counts.sum())) * step, starts, stops]
        if is_coarse.any():
            values = self.sorted_sample.values
            distant = values[np.abs(values) > _MAX_KNOT_INDEX / 2 * step]
            parts += [distant, np.nextafter(distant, -np.inf), np.nextafter(distant, np.inf)]
        return np.unique(np.clip(np.concatenate(parts), *self.mixture.axes[0].transformed_range))

    def _is_small_job(self, positions: Floats) -> bool:
        pair_count = len(positions) * len(self.values)
        return (
            pair_count <= _MAX_DIRECT_PAIRS
            and pair_count * len(self.mixture.image_transforms[0]) <= _MAX_DIRECT_PAIRS
        )

    def _get_images(self, order: int) -> Floats:
        """Return rows (sign, shift, sign^order) of the image transforms."""
        if not self.transform.axes[0].has_images:
            return _IDENTITY_IMAGE
        images = self.mixture.image_transforms[0]
        return np.concatenate([images, images[:, :1] ** order], axis=1)

    def _sum_directly(self, positions: Floats, order: int, *, all_pairs: bool = False) -> Floats:
        images = self.mixture.image_transforms[0]
        if len(images) > 1:
            with np.errstate(over="ignore"):
                positions = (images[:, :1] * positions + images[:, 1:]).reshape(-1)
        if all_pairs or (
            len(positions) <= _MAX_UNSORTED_POINTS and self._can_bin(*self.extent, order)
        ):
            weights = self.mixture.normalized_weights
            sums = compute_all_pair_sums(
                self.values, weights, positions, self.h, self.kernel, order
            )
        else:
            sums = self.sorted_sample.compute_kernel_sums(positions, self.h, self.kernel, order)
        return sums if len(images) == 1 else images[:, 0] ** order @ sums.reshape(len(images), -1)

    def _get_table(self, order: int, positions: Floats) -> PiecewiseCubicTable:
        if order not in self._tables:
            moments = self._build_moments(*self.extent, order)
            self._tables[order] = moments or PiecewiseCubicTable.from_dense_segments(
                self.sorted_sample, self.extent, self.h, build_stencil(self.kernel, order)
            )
        source = self._tables[order]
        if isinstance(source, PiecewiseCubicTable):
            return source
        return source.build_table(positions, self._get_images(order), self.extent)

    def _build_moments(self, start: float, stop: float, order: int) -> SegmentMoments | None:
        """Bin the rows over [start, stop], unless that would cost more than sorting them."""
        if not self._can_bin(start, stop, order):
            return None
        mixture, stencil = self.mixture, build_stencil(self.kernel, order)
        return SegmentMoments(
            start, stop, self.values, mixture.masses, mixture.total_mass, self.h, stencil
        )

    def _can_bin(self, start: float, stop: float, order: int) -> bool:
        cell_count = (stop - start) / self.h * build_stencil(self.kernel, order).cells_per_bandwidth
        max_cells = max(_MIN_AFFORDABLE_CELLS, len(self.values) / _ROWS_PER_AFFORDABLE_CELL)
        return cell_count <= max_cells and max(-start, stop) < _MAX_BINNED_MAGNITUDE * self.h

    def _approximate_sums(self, points: Floats, subtrahends: Floats) -> Floats:
        positions = points[:, 0]
        if self._is_small_job(positions):
            full_sums = self._sum_directly(positions, 0, all_pairs=True)
            sums = full_sums - subtrahends if len(subtrahends) else full_sums
            threshold = UNDERFLOW_THRESHOLD + _CANCELLATION_THRESHOLD * full_sums
            inexact = np.flatnonzero(sums < threshold)
        else:
            sums = self._interpolate_sums(positions, subtrahends)
            inexact = np.flatnonzero(~(sums > 0))
        if self.kernel.is_compact and not len(subtrahends):
            sums[inexact] = np.maximum(self._sum_directly(positions[inexact], 0), 0.0)
        else:
            sums[inexact] = np.nan
        return sums

    def _interpolate_sums(self, positions: Floats, subtrahends: Floats) -> Floats:
        table, subtrahends = self._get_table(0, positions), make_readonly_view(subtrahends)
        return table.evaluate_sums(
            positions, self._get_images(0), 0.0, APPROXIMATION_TOLERANCE, subtrahends
        )[0]

    def _compute_truncated_log_sums(
        self, positions: Floats, self_terms: Floats, totals: Floats
    ) -> Floats:
        """Return log((sums - self_terms) / totals - truncation_level), exact near its zeros."""
        floors, is_small = (
            self.truncation_level * totals + self_terms,
            self._is_small_job(positions),
        )
        if is_small:
            excess = np.full(len(positions), np.nan)
        else:
            excess = self._interpolate_sums(positions, floors)
        inexact = np.flatnonzero(~(np.abs(excess) > 0))
        exact_sums = self._sum_directly(positions[inexact], 0, all_pairs=is_small)
        excess[inexact] = exact_sums - floors[inexact]
        with np.errstate(divide="ignore"):
            return np.log(np.maximum(excess, 0.0) / totals)

    def _integrate_sums(self, truncation_level: float) -> CdfTable:
        starts, stops = self.support_intervals
        lengths = np.minimum(stops - starts, _MAX_FINE_TABLE_BANDWIDTHS * self.h) / self.h
        is_short = lengths.sum() < _MAX_FINE_TABLE_BANDWIDTHS
        knots = self.get_breakpoints(_KNOTS_PER_BANDWIDTH if is_short else 1)
        tolerance = PANEL_TOLERANCE
        if self.kernel.is_compact:
            tolerance = min(tolerance, _COMPACT_CDF_TOLERANCE / len(knots))
        table = build_cdf_table(
            lambda positions: np.maximum(self.compute_signed_sums(positions) - truncation_level, 0),
            knots,
            self.h,
            tolerance,
        )
        # Where floats are too coarse to resolve a kernel, give each interval the mass of its rows.
        for k in np.flatnonzero(np.maximum(-starts, stops) > _MAX_INTEGRATED_MAGNITUDE * self.h):
            masses = table.masses[slice(*table.knots.searchsorted((starts[k], stops[k])))]
            values, weights = self.sorted_sample.values, self.sorted_sample.normalized_weights
            rows = slice(values.searchsorted(starts[k]), values.searchsorted(stops[k], "right"))
            if masses.any():
                masses *= weights[rows].sum() / masses.sum()
        return table
