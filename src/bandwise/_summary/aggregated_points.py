"""The leave-one-out log-likelihood of one variable, from points aggregated within cells."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from bandwise._data import Chunk
from bandwise._data.dataset import FoldJob
from bandwise._kernels import Kernel
from bandwise._numerics.jit import compile_vectorized_loop, exp
from bandwise._summary.binning import sum_by_key
from bandwise._support import UNBOUNDED_AXIS, Axis
from bandwise._types import Floats, Ints

MAX_POSITION = 1e150  # positions are clipped to this, so that their squares are finite


class AggregatedPoints(NamedTuple):
    """Groups of nearby points, ascending.

    Leaving out one point removes squared_weight_sums / masses from its group.
    """

    positions: Floats
    masses: Floats
    squared_weight_sums: Floats
    axis: Axis = UNBOUNDED_AXIS

    @staticmethod
    def build_fold_job(origin: float, step: float) -> FoldJob:
        """Return the job that aggregates rows within cells of `step`, in grid coordinates."""
        return partial(_aggregate_chunk, origin, step), _merge_points

    def merge_within_cells(self, width: float) -> "AggregatedPoints":
        """Return one group, at its center of mass, for each cell of this `width`."""
        cells = np.rint(self.positions / width)
        moments = (self.positions - cells * width) * self.masses
        cells, moments, masses, squares = sum_by_key(
            cells, moments, self.masses, self.squared_weight_sums
        )
        return AggregatedPoints(cells * width + moments / masses, masses, squares, self.axis)

    def compute_loo_negative_log_likelihood(self, kernel: Kernel, h: float) -> float:
        """Return the weighted mean of -log(each point's leave-one-out density)."""
        sources, masses, groups = self.positions, self.masses, np.arange(len(self.positions))
        if self.axis.has_images:
            images, image_groups = self.axis.compute_images(sources, kernel.cutoff_radius * h)
            sources = np.concatenate([sources, images])
            order = sources.argsort(kind="stable")
            sources, groups = sources[order], np.concatenate([groups, image_groups])[order]
            masses = masses[groups]
        row_weights = self.squared_weight_sums / self.masses
        remainders = np.where(self.masses > row_weights * (1 + 1e-9), self.masses - row_weights, 0)
        coefficients = np.asarray(kernel.pdf.coefficients[::2], np.float64).tolist()
        log_sums = _compute_log_kernel_sums(
            self.positions / h,
            remainders,
            sources / h,
            masses.copy(),  # writable in every call, so that the loop is compiled once
            groups,
            # A tuple's length is a compile-time constant, so the loop still vectorizes.
            tuple(coefficients + [0.0] * (4 - len(coefficients))),
            kernel.pdf.decay,
            kernel.cutoff_radius,
        )
        total = self.masses.sum()
        log_totals = np.log(np.maximum(total - row_weights, 1e-300))
        return float(self.masses @ (log_totals - log_sums) / total) + math.log(h)


def _aggregate_chunk(origin: float, step: float, chunk: Chunk) -> AggregatedPoints:
    chunk = chunk.drop_missing_rows()
    with np.errstate(over="ignore"):
        positions = np.clip((chunk.values[:, 0] - origin) / step, -MAX_POSITION, MAX_POSITION)
    if not chunk.is_weighted:
        ones = np.ones(len(positions))
        return AggregatedPoints(np.sort(positions), ones, ones).merge_within_cells(1.0)
    order, masses = positions.argsort(), chunk.compute_masses()
    squares = masses * chunk.weights if chunk.has_weights else masses
    return AggregatedPoints(positions[order], masses[order], squares[order]).merge_within_cells(1.0)


def _merge_points(left: AggregatedPoints, right: AggregatedPoints) -> AggregatedPoints:
    return AggregatedPoints(
        np.concatenate([left.positions, right.positions]),
        np.concatenate([left.masses, right.masses]),
        np.concatenate([left.squared_weight_sums, right.squared_weight_sums]),
    ).merge_within_cells(1.0)


@compile_vectorized_loop
def _compute_log_kernel_sums(
    targets: Floats,
    remainders: Floats,
    sources: Floats,
    masses: Floats,
    groups: Ints,
    coefficients: tuple[float, ...],
    decay: float,
    cutoff_radius: float,
) -> Floats:
    """Return log(sum of mass K(target - source)); target i's own group has mass remainders[i].

    K(z) is exp(-decay z^2) times the polynomial in z^2 with these `coefficients`.
    """
    log_sums, middle = np.empty(len(targets)), 0
    for i in range(len(targets)):
        target, remainder = targets[i], remainders[i]
        while middle < len(sources) - 1 and sources[middle] < target:
            middle += 1
        # A Gaussian sum is scaled by its nearest term, so that it cannot underflow.
        nearest = 0.0 if remainder > 0 or decay == 0 else MAX_POSITION
        for j in range(max(middle - 2, 0), min(middle + 3, len(sources))):
            if groups[j] != i:
                nearest = min(nearest, abs(sources[j] - target))
        start = stop = middle
        while start > 0 and target - sources[start - 1] <= nearest + cutoff_radius:
            start -= 1
        while stop < len(sources) and sources[stop] - target <= nearest + cutoff_radius:
            stop += 1
        near_sources, near_masses = sources[start:stop], masses[start:stop]
        near_groups, total = groups[start:stop], 0.0
        for j in range(len(near_sources)):
            square, polynomial = (near_sources[j] - target) ** 2, 0.0
            for k in range(len(coefficients) - 1, -1, -1):
                polynomial = polynomial * square + coefficients[k]
            gaussian = exp(min(decay * (nearest * nearest - square), 0.0))
            total += (remainder if near_groups[j] == i else near_masses[j]) * polynomial * gaussian
        log_sums[i] = (
            math.log(total) - decay * nearest * nearest if total > 0 else -1e300 / len(targets)
        )
    return log_sums
