"""Kernel sums for several variables."""

import itertools
import math
from functools import cached_property

import numpy as np

from bandwise._data.dataset import EMPTY_ARRAY
from bandwise._kernels import GAUSSIAN
from bandwise._models.kernel_mixture.evaluator import (
    APPROXIMATION_TOLERANCE,
    UNDERFLOW_THRESHOLD,
    KernelSumEvaluator,
)
from bandwise._numerics.direct_sum import sum_gaussian_pairs
from bandwise._numerics.grid_scatter import get_scatter_radius, scatter_kernels_to_grid
from bandwise._numerics.kd_tree import KdTree
from bandwise._numerics.lattice_sum import (
    LATTICE_MARGIN,
    LATTICE_STEP,
    LATTICE_TRUNCATION_ERROR,
    MAX_LATTICE_NODES,
    GaussianLattice,
    WhitenedBox,
)
from bandwise._types import Floats, Ints, make_readonly_view

# Relative errors of the tree: for a small job, for a large one (below the documented 1e-4), for
# rows outside every lattice, and for finite differences.
_SMALL_JOB_TOLERANCE, _LARGE_JOB_TOLERANCE = 1e-10, 2e-5
_REMAINDER_TOLERANCE, _STENCIL_TOLERANCE = 1e-6, 1e-13
_LOG_NEGLIGIBLE_KERNEL = -35.0  # a unit Gaussian of 3 variables, just beyond 8 bandwidths
_MAX_WHITENED_COORDINATE = 1e150  # its square is finite

# Crossovers between algorithms (heuristic). They affect speed, not accuracy.
_MAX_DIRECT_PAIRS = 1 << 17
_MAX_SMALL_JOB_PAIRS = 1 << 22
_MIN_LATTICE_PAIRS, _MIN_LATTICE_POINTS = 1 << 18, 16
_PAIRS_PER_NODE = 40  # the cost of a lattice node, in pairs of the tree
_MAX_SCATTER_COST = {2: 1 << 19, 3: 1 << 28}  # by dimension, in additions of one short vector
_SCATTER_VECTOR_LENGTH, _COST_SAMPLE_SIZE = 16, 64

# The search for clusters of rows that each fit one lattice (heuristic).
_SUBSAMPLE_SIZE = 2048
_MAX_BOXES, _CANDIDATE_CENTERS = 8, 16
_MIN_CLUSTER_FRACTION = 1 / 32
_BOX_PADDING = 0.4  # of the subsample's extent, for the rows that it omits
_MIN_NODE_BUDGET = {2: 1 << 16, 3: 1 << 22}  # by dimension
_NODES_PER_ROW = {2: 8, 3: 64}
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


class MultivariateEvaluator(KernelSumEvaluator):
    """Uses lattices over dense clusters, for a Gaussian kernel and p <= 3; else the k-d tree."""

    @cached_property
    def whitening_matrix(self) -> Floats:
        """The lower triangular matrix that maps the kernel's covariance to the identity."""
        return np.tril(np.linalg.inv(self.mixture.correlation_factor)) / self.mixture.scales

    @cached_property
    def subsample(self) -> Floats:
        """Up to _SUBSAMPLE_SIZE rows, at low-discrepancy indices."""
        values = self.mixture.values
        if len(values) <= _SUBSAMPLE_SIZE:
            return values
        return values[(np.arange(_SUBSAMPLE_SIZE) * _GOLDEN_RATIO % 1 * len(values)).astype(int)]

    @cached_property
    def center(self) -> Floats:
        """The median of the subsample: an origin from which whitening loses no precision."""
        return _compute_upper_median(self.subsample)

    def whiten_points(self, points: Floats, origin: Floats) -> Floats:
        """Return coordinates about `origin` in which the kernel's covariance is the identity."""
        scales, limit = self.mixture.scales, _MAX_WHITENED_COORDINATE
        with np.errstate(over="ignore"):
            standardized = np.clip((points - origin) / scales, -limit, limit)
        return standardized @ (self.whitening_matrix * scales).T

    def compute_sums(self, points: Floats) -> Floats:
        if self._should_sum_all_pairs(len(points)):
            return self._sum_all_pairs(points)
        if self._should_use_lattices(len(points)):
            return np.maximum(self._sum_lattices(points), 0.0)
        row_count = len(self.mixture.values)
        if len(points) * row_count < _MAX_SMALL_JOB_PAIRS:
            return np.exp(self.compute_tree_log_sums(points, _SMALL_JOB_TOLERANCE))
        # In more dimensions, a typical point is many bandwidths from every row.
        log_floor = _LOG_NEGLIGIBLE_KERNEL - math.log(row_count) if self.mixture.p <= 3 else -np.inf
        return np.exp(self.compute_tree_log_sums(points, _LARGE_JOB_TOLERANCE, log_floor=log_floor))

    def scatter_to_grid(self, axes: list[Floats]) -> Floats | None:
        """Return kernel sums on a grid, if adding each row's kernel to it is fastest."""
        mixture, radius = self.mixture, get_scatter_radius(self.mixture.kernel)
        if mixture.is_correlated or min(map(len, axes)) < 2:
            return None
        if not mixture.kernel.is_compact:
            rows = self.subsample[:: len(self.subsample) // _COST_SAMPLE_SIZE + 1]
            costs = np.ones(len(rows))
            for j, (positions, h) in enumerate(zip(axes, mixture.scales, strict=True)):
                widths = positions.searchsorted(rows[:, j] + radius * h)
                widths -= positions.searchsorted(rows[:, j] - radius * h)
                costs *= widths if j < mixture.p - 1 else 1 + widths / _SCATTER_VECTOR_LENGTH
            is_costly = costs.mean() * len(mixture.values) > _MAX_SCATTER_COST[mixture.p]
            if is_costly and self._should_use_lattices(math.prod(map(len, axes))):
                return None
        parameters = self._kernel_parameters
        sums = scatter_kernels_to_grid(mixture.values, mixture.masses, axes, parameters, radius)
        sums *= math.exp(parameters.log_peak) / mixture.total_mass
        return sums

    def compute_stencil_log_sums(self, stencils: Floats, expected_point_count: int) -> Floats:
        """Return log kernel sums at (m, k, p) points, by one algorithm for each group of k."""
        log_sums, p = np.full(stencils.shape[:2], np.nan), self.mixture.p
        if self._should_use_lattices(expected_point_count):
            sums = self._sum_lattices_within_tolerance(stencils.reshape(-1, p), EMPTY_ARRAY)
            log_sums = np.log(sums).reshape(log_sums.shape)
        is_inexact = np.isnan(log_sums).any(axis=1)
        if is_inexact.any():
            log_sums[is_inexact] = self.compute_tree_log_sums(
                stencils[is_inexact].reshape(-1, p),
                _STENCIL_TOLERANCE,
                expects_more_calls=expected_point_count > log_sums.size,
            ).reshape(is_inexact.sum(), -1)
        return log_sums

    @cached_property
    def _correlated_columns(self) -> Ints:
        return np.flatnonzero(np.count_nonzero(self.mixture.correlation, axis=0) > 1)

    def _decorrelate_points(self, points: Floats) -> tuple[Floats, Floats]:
        columns = self._correlated_columns
        if not len(columns):
            return points, self.mixture.scales
        points, scales = points.copy(), self.mixture.scales.copy()
        points[:, columns] = self.whiten_points(points, self.center)[:, columns]
        scales[columns] = 1.0
        return points, scales

    def _approximate_sums(self, points: Floats, subtrahends: Floats) -> Floats:
        if self._should_sum_all_pairs(len(points)) and not len(subtrahends):
            sums = self._sum_all_pairs(points)
            sums[sums < UNDERFLOW_THRESHOLD] = np.nan
            return sums
        if not self._should_use_lattices(len(points)):
            return np.full(len(points), np.nan)
        return self._sum_lattices_within_tolerance(points, subtrahends)

    def _should_sum_all_pairs(self, point_count: int) -> bool:
        mixture = self.mixture
        if point_count * len(mixture.values) > _MAX_DIRECT_PAIRS or mixture.kernel is not GAUSSIAN:
            return False
        return not any(axis.has_images for axis in mixture.axes)

    def _sum_all_pairs(self, points: Floats) -> Floats:
        mixture, values, scales = self.mixture, self.mixture.values, self.mixture.scales
        if mixture.is_correlated:
            values = make_readonly_view(self._decorrelate_points(values)[0])
            points, scales = self._decorrelate_points(points)
        points = make_readonly_view(np.ascontiguousarray(points))
        sums = sum_gaussian_pairs(values, mixture.normalized_weights, points, scales)
        sums *= (2 * math.pi) ** (-mixture.p / 2)
        return sums

    def _should_use_lattices(self, point_count: int) -> bool:
        mixture = self.mixture
        pair_count = point_count * len(mixture.values)
        if mixture.kernel.is_compact or mixture.p > 3:
            return False
        if pair_count < _MIN_LATTICE_PAIRS or point_count < _MIN_LATTICE_POINTS:
            return False
        node_count = sum(box.shape.prod() for box in self._boxes)
        return bool(0 < node_count * _PAIRS_PER_NODE < pair_count)

    def _sum_lattices_within_tolerance(self, points: Floats, subtrahends: Floats) -> Floats:
        sums, errors = self._sum_lattices(points), self._sum_lattices(points, errors=True)
        errors = errors + _REMAINDER_TOLERANCE * sums + LATTICE_TRUNCATION_ERROR
        sums = sums - subtrahends if len(subtrahends) else sums
        return np.where(errors <= APPROXIMATION_TOLERANCE * sums, sums, np.nan)

    def _sum_lattices(self, points: Floats, *, errors: bool = False) -> Floats:
        """Return the kernel sums, or with `errors` the lattices' bounds on their error."""
        lattices, remainder = self._lattices
        sums = np.zeros(len(points))
        for indices, images in self._find_near_images(points):
            for lattice in lattices:
                sums[indices] += lattice.compute_kernel_sums(images, errors=errors)
        if remainder is not None and not errors:
            points = self._decorrelate_points(points)[0]
            log_floor = math.log(LATTICE_TRUNCATION_ERROR / 1000)  # smaller sums are negligible
            sums += np.exp(
                remainder.compute_log_sums(
                    points, self._kernel_parameters, _REMAINDER_TOLERANCE, log_floor
                )
            )
        return sums

    def _find_near_images(self, points: Floats) -> list[tuple[Ints | slice, Floats]]:
        """Return the points, then their images near the rows, each with the points' indices."""
        mixture = self.mixture
        groups: list[tuple[Ints | slice, Floats]] = [(slice(None), points)]
        for j, transforms in enumerate(mixture.image_transforms):
            margin = LATTICE_MARGIN * mixture.scales[j]
            for (indices, sources), (sign, shift) in itertools.product(groups[:], transforms[1:]):
                column = sign * sources[:, j] + shift
                is_near = (column > mixture.low[j] - margin) & (column < mixture.high[j] + margin)
                if is_near.any():
                    images = sources[is_near]
                    images[:, j] = column[is_near]
                    groups.append((np.arange(len(points))[indices][is_near], images))
        return groups

    @cached_property
    def _lattices(self) -> tuple[list[GaussianLattice], KdTree | None]:
        """A lattice for each box, and a tree of the rows that lie in no box."""
        mixture = self.mixture
        values, lattices = mixture.values, []
        if len(mixture.masses):
            weights = mixture.normalized_weights.copy()
        else:
            weights = np.full(len(values), 1 / mixture.total_mass)
        for box in self._boxes:
            lattices.append(GaussianLattice(box, values, weights))  # zeroes the weights it takes
            if not weights.any():
                return lattices, None
            remaining = np.flatnonzero(weights)
            values, weights = values[remaining], weights[remaining]
        return lattices, self._build_kd_tree(values, weights)

    @cached_property
    def _boxes(self) -> list[WhitenedBox]:
        """Boxes around the largest clusters of rows, each small enough for a lattice."""
        (row_count, p), remaining = self.mixture.values.shape, self.subsample
        min_cluster_size = _MIN_CLUSTER_FRACTION * len(self.subsample)
        boxes: list[WhitenedBox] = []
        while len(remaining) > min_cluster_size and len(boxes) < _MAX_BOXES:
            remaining_row_count = row_count * len(remaining) / len(self.subsample)
            node_budget = max(_MIN_NODE_BUDGET[p], _NODES_PER_ROW[p] * remaining_row_count)
            node_budget = min(node_budget, MAX_LATTICE_NODES)
            box = self._build_box(remaining, remaining[0], _MAX_WHITENED_COORDINATE)
            in_box = np.ones(len(remaining), bool)
            if np.log(box.shape).sum() > math.log(node_budget):
                half_width = (node_budget ** (1 / p) - 1) * LATTICE_STEP / 2 - LATTICE_MARGIN
                origin, in_box = self._find_largest_cluster(remaining, half_width)
                if in_box.sum() <= min_cluster_size:
                    break
                box = self._build_box(remaining[in_box], origin, half_width)
            boxes.append(box)
            remaining = remaining[~in_box]
        return boxes

    def _find_largest_cluster(self, rows: Floats, half_width: float) -> tuple[Floats, np.ndarray]:
        """Return the center of a whitened cube that holds many `rows`, and the mask of those."""

        def select_near(origin: Floats) -> np.ndarray:
            return np.asarray((np.abs(self.whiten_points(rows, origin)) < half_width).all(axis=1))

        candidates = rows[:: len(rows) // _CANDIDATE_CENTERS + 1]
        center = _compute_upper_median(
            rows[max(map(select_near, candidates), key=np.count_nonzero)]
        )
        return center, select_near(center)

    def _build_box(self, rows: Floats, origin: Floats, half_width: float) -> WhitenedBox:
        """Return a padded box around `rows`, within the extent of the data and `half_width`."""
        mixture = self.mixture
        corners = np.array(list(itertools.product(*zip(mixture.low, mixture.high, strict=True))))
        columns = self.whiten_points(rows, origin).T.copy()
        limits = self.whiten_points(corners, origin)
        low, high = columns.min(axis=1), columns.max(axis=1)
        is_subsampled = len(self.subsample) < len(mixture.values)
        padding = (high - low) * (_BOX_PADDING if is_subsampled else 0.0)
        low = np.maximum(np.maximum(low - padding, limits.min(axis=0)), -half_width)
        high = np.minimum(np.minimum(high + padding, limits.max(axis=0)), half_width)
        return WhitenedBox(origin, self.whitening_matrix, low, high)


def _compute_upper_median(rows: Floats) -> Floats:
    """Unlike `np.median`, this never adds two values, so it cannot overflow."""
    return np.sort(rows, axis=0)[len(rows) // 2]
