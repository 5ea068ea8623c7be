"""Kernel sums: by a fast approximation where its error bound allows, and else by a k-d tree."""

import math
from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from bandwise._data.dataset import EMPTY_ARRAY
from bandwise._models.kernel_mixture.mixture import KernelMixture
from bandwise._numerics.kd_tree import KdTree, ProductKernelParameters
from bandwise._types import Floats, Ints, make_readonly_view

# Relative errors allowed to an approximation and to the tree. Each is below the documented 1e-3
# of `logpdf`.
APPROXIMATION_TOLERANCE, _TREE_TOLERANCE = 5e-4, 4e-4
UNDERFLOW_THRESHOLD = 1e-280  # a smaller direct sum may have lost terms to underflow
# Up to these sizes, building a balanced tree costs more than it saves (heuristic).
_MAX_FLAT_POINTS, _MAX_FLAT_ROWS = 48, 128
# More rows than this are summed in batches, to bound the memory of a single-leaf tree.
_MAX_LEAF_ROWS = 1 << 18

# For each point: the index of a row, and the weight that replaces that row's weight.
ExcludedRows = tuple[Ints, Floats]


class KernelSumEvaluator(ABC):
    """Evaluates the kernel sums of a mixture at (m, p) points inside its support."""

    def __init__(self, mixture: KernelMixture) -> None:
        self.mixture = mixture

    @abstractmethod
    def compute_sums(self, points: Floats) -> Floats:
        """Return non-negative kernel sums, with an error that is small relative to their peak."""

    @abstractmethod
    def _approximate_sums(self, points: Floats, subtrahends: Floats) -> Floats:
        """Return kernel sums minus `subtrahends`, which may be empty.

        A result is NaN if its relative error may exceed APPROXIMATION_TOLERANCE.
        """

    def _decorrelate_points(self, points: Floats) -> tuple[Floats, Floats]:
        """Return the points in coordinates where the kernel is a product, and its scales there."""
        return points, self.mixture.scales

    def compute_log_sums(self, points: Floats) -> Floats:
        """Return the logarithms of the kernel sums, accurate however small they are."""
        return self._complete_log_sums(points, self._approximate_sums(points, EMPTY_ARRAY), None)

    def compute_loo_log_sums(self, indices: Ints, removed_weights: Floats) -> Floats:
        """Return the log kernel sum at each of these rows, with its weight reduced."""
        points, weights = self.mixture.values[indices], self.mixture.normalized_weights
        remaining_weights = np.maximum(weights[indices] - removed_weights, 0.0)
        # Subtracting a row's kernel cancels digits if the row is isolated. The error bound detects
        # that, and the tree then sums over the other rows.
        self_terms = make_readonly_view(removed_weights * self._compute_self_sums(points))
        sums = self._approximate_sums(points, self_terms)
        log_sums = self._complete_log_sums(points, sums, (indices, remaining_weights))
        totals = 1 - removed_weights
        for k in np.flatnonzero(removed_weights > 0.5):  # 1 - weight would cancel digits
            totals[k] = np.delete(weights, indices[k]).sum() + remaining_weights[k]
        return log_sums - np.log(totals)

    def compute_tree_log_sums(
        self,
        points: Floats,
        tolerance: float,
        excluded_rows: ExcludedRows | None = None,
        *,
        expects_more_calls: bool = False,
        log_floor: float = -math.inf,
    ) -> Floats:
        """Return log kernel sums from the k-d tree, within `tolerance` * sum + exp(`log_floor`)."""
        row_count, points = len(self.mixture.values), self._decorrelate_points(points)[0]

        def sum_tree(tree: KdTree, excluded: ExcludedRows | None) -> Floats:
            return tree.compute_log_sums(
                points, self._kernel_parameters, tolerance, log_floor, excluded
            )

        def sum_batch(start: int) -> Floats:
            if excluded_rows is None:
                return sum_tree(self._build_leaf(start), None)
            indices, weights = excluded_rows
            in_batch = (indices >= start) & (indices < start + _MAX_LEAF_ROWS)
            local_indices = np.where(in_batch, indices - start, -1)
            return sum_tree(self._build_leaf(start), (local_indices, weights))

        if row_count > _MAX_FLAT_ROWS and (expects_more_calls or len(points) > _MAX_FLAT_POINTS):
            return sum_tree(self._balanced_tree, excluded_rows)
        if row_count <= _MAX_LEAF_ROWS:
            return sum_tree(self._single_leaf, excluded_rows)
        return np.logaddexp.reduce([sum_batch(k) for k in range(0, row_count, _MAX_LEAF_ROWS)])

    def _compute_self_sums(self, points: Floats) -> Floats:
        """Return the unit kernel about each point, plus its images, at that point."""
        mixture, sums = self.mixture, np.ones(len(points))
        for j, axis in enumerate(mixture.axes):
            if axis.has_images:
                sums *= mixture.compute_folded_kernel(j, points[:, j], points[:, j])
            else:
                sums *= mixture.kernel.peak
        return sums

    def _complete_log_sums(
        self, points: Floats, sums: Floats, excluded_rows: ExcludedRows | None
    ) -> Floats:
        """Return log(sums), with each NaN replaced by the result of the tree."""
        inexact = np.flatnonzero(np.isnan(sums))
        with np.errstate(divide="ignore"):
            log_sums = np.log(sums)
        if len(inexact):
            excluded = excluded_rows and (excluded_rows[0][inexact], excluded_rows[1][inexact])
            log_sums[inexact] = self.compute_tree_log_sums(
                points[inexact], _TREE_TOLERANCE, excluded
            )
        return log_sums

    @cached_property
    def _balanced_tree(self) -> KdTree:
        return self._build_kd_tree(self.mixture.values, self.mixture.normalized_weights)

    @cached_property
    def _single_leaf(self) -> KdTree:
        return self._build_leaf(0)

    def _build_leaf(self, start: int) -> KdTree:
        batch = slice(start, start + _MAX_LEAF_ROWS)
        values = self._decorrelate_points(self.mixture.values[batch])[0]
        return KdTree.build_single_leaf(values, self.mixture.normalized_weights[batch])

    def _build_kd_tree(self, values: Floats, weights: Floats) -> KdTree:
        values, scales = self._decorrelate_points(values)
        return KdTree.build_balanced(values, weights, scales)

    @cached_property
    def _kernel_parameters(self) -> ProductKernelParameters:
        mixture = self.mixture
        periods = np.array([axis.period or math.inf for axis in mixture.axes])
        scales = self._decorrelate_points(mixture.values[:0])[1]
        return ProductKernelParameters.from_kernel(
            mixture.kernel, scales, periods, mixture.image_transforms
        )
