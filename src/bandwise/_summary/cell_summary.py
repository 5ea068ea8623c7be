"""A mergeable summary of 2 to 4 variables: the mass, mean and covariance of adaptive cells.

Rows are ordered along a Morton curve, on which a common key prefix is a dyadic cell. Beyond
`MAX_CELLS` cells, those that cost least are merged, so cells stay small where the mass is
concentrated. Merging is deterministic and conserves the first two moments, so the error of a
kernel sum is of third order in the cell width.
"""

import math
from itertools import product
from typing import NamedTuple

import numpy as np

from bandwise._data import Chunk
from bandwise._numerics.jit import compile_loop
from bandwise._numerics.morton import MortonEncoder
from bandwise._numerics.unique_rows import sum_by_group
from bandwise._types import Floats, Ints

MAX_CELLS = 1 << 19  # each becomes at most 8 points
MAX_BUFFERED_ROWS = 1 << 20  # rows are merged into the cells in batches, to amortize the cost
# Merging a cell costs its mass times its width to this power, by number of variables. A high power
# favors the tails, and a low one the peak. Empirical; see benchmarks/stream_accuracy.py.
_COST_EXPONENTS = {2: 3.0, 3: 1.5, 4: 1.0}
_MIN_RELATIVE_PIVOT = 1e-10  # a smaller Cholesky pivot, relative to the variance, is rounding error
# A two-level factorial design, whose last column is the product of the others. In the first 2^r
# rows, the first r columns are orthogonal and have no odd moments.
_CUBATURE_SIGNS = np.array([(a, b, c, a * b * c) for c, b, a in product((1, -1), repeat=3)])


class Cells(NamedTuple):
    """Cells in the order of their keys. A row is a cell with no covariance entries."""

    keys: np.ndarray
    masses: Floats
    means: Floats  # shape (n, p)
    covariances: Floats  # lower triangles in units of the bandwidth: (n, p (p + 1) / 2) or (n, 0)
    squared_weights: Floats  # their sum in each cell; empty if the rows have no weights


class CellSummary(NamedTuple):
    """The state of a fold: batches of cells and rows that are yet to be merged."""

    scales: Floats
    batches: tuple[Cells, ...]

    @classmethod
    def from_chunk(cls, encoder: MortonEncoder, chunk: Chunk) -> "CellSummary":
        """Return the summary of the complete rows of `chunk`."""
        chunk = chunk.drop_missing_rows()
        keys = encoder.encode_rows(chunk.values)
        order = keys.argsort()
        masses = chunk.compute_masses()[order] if chunk.is_weighted else np.ones(len(keys))
        squared_weights = masses * chunk.weights[order] if chunk.has_weights else np.empty(0)
        no_covariances = np.empty((len(keys), 0))
        rows = Cells(
            keys[order], masses, chunk.values.take(order, 0), no_covariances, squared_weights
        )
        return cls(encoder.scales, (rows,))

    def merge_summaries(self, other: "CellSummary") -> "CellSummary":
        """Return the summary of both sets of rows."""
        batches = self.batches + other.batches
        if sum(len(batch.keys) for batch in batches) > MAX_CELLS + MAX_BUFFERED_ROWS:
            batches = (_merge_batches(batches, self.scales),)
        return CellSummary(self.scales, batches)

    def compute_cubature_points(self) -> tuple[Floats, Floats, Floats | None]:
        """Return points, masses and squared weights that have the moments of every cell.

        A cell with a covariance of rank r becomes min(2^r, 8) points: its mean, plus or minus each
        column of the Cholesky factor. For a uniform cell this is the two-point Gauss rule.
        """
        p = len(self.scales)
        _, masses, means, covariances, squared_weights = _merge_batches(self.batches, self.scales)
        factors = _factorize_covariances(covariances, p)
        direction_sets = factors.any(axis=2) @ (1 << np.arange(p))
        points, sources = [], []
        for direction_set in np.unique(direction_sets):
            indices = np.flatnonzero(direction_sets == direction_set)
            directions = np.flatnonzero(direction_set >> np.arange(p) & 1)
            signs = _CUBATURE_SIGNS[: 2 ** len(directions), : len(directions)]
            offsets = signs @ factors[np.ix_(indices, directions)] * self.scales
            points.append((means[indices, None] + offsets).reshape(-1, p))
            sources.append(np.repeat(indices, len(signs)))
        cell_indices = np.concatenate(sources)
        fractions = 1 / np.bincount(cell_indices)[cell_indices]
        return (
            np.concatenate(points),
            masses[cell_indices] * fractions,
            squared_weights[cell_indices] * fractions if len(squared_weights) else None,
        )


def _merge_batches(batches: tuple[Cells, ...], scales: Floats) -> Cells:
    """Merge `batches` into at most `MAX_CELLS` cells."""
    p = len(scales)
    keys = np.concatenate([batch.keys for batch in batches])
    order = keys.argsort(kind="stable")  # merges the sorted runs
    keys, masses = keys[order], np.concatenate([batch.masses for batch in batches])[order]
    costs = _compute_merge_costs(keys, masses, _COST_EXPONENTS[p] / p)
    threshold = np.partition(costs, -MAX_CELLS)[-MAX_CELLS] if len(costs) >= MAX_CELLS else -1.0
    starts_cell = np.r_[True, (costs > threshold) & (keys[1:] != keys[:-1])]
    cell_indices = np.empty(len(keys), np.int64)
    cell_indices[order] = starts_cell.cumsum() - 1
    count = int(starts_cell.sum())
    squared_weights = np.concatenate([batch.squared_weights for batch in batches])
    cells = Cells(
        keys[starts_cell],
        np.zeros(count),
        np.zeros((count, p)),
        np.zeros((count, p * (p + 1) // 2)),
        sum_by_group(cell_indices, squared_weights) if len(squared_weights) else squared_weights,
    )
    start = 0
    for batch in batches:
        stop = start + len(batch.keys)
        _accumulate_moments(cell_indices[start:stop], *batch[1:4], *cells[1:4], scales)
        start = stop
    return cells


def _factorize_covariances(covariances: Floats, p: int) -> Floats:
    """Return the Cholesky columns, of shape (n, p, p); those beyond a matrix's rank are 0."""
    rows, columns = np.tril_indices(p)
    matrices = np.zeros((p, p, len(covariances)))
    # A covariance overflows only if it spans 1e154 bandwidths. The cell then becomes its mean.
    matrices[rows, columns] = np.where(np.isfinite(covariances).all(axis=1), covariances.T, 0.0)
    factors = np.zeros_like(matrices)
    for k in range(p):
        residuals = matrices[k:, k] - (factors[:k, k:] * factors[:k, k, None]).sum(axis=0)
        has_pivot = residuals[0] > _MIN_RELATIVE_PIVOT * matrices[k, k]
        factors[k, k:] = residuals / np.sqrt(np.where(has_pivot, residuals[0], np.inf))
    return factors.transpose(2, 0, 1)


@compile_loop
def _compute_merge_costs(keys: np.ndarray, masses: Floats, volume_exponent: float) -> Floats:
    """Return the cost of the smallest dyadic cell that contains each pair of adjacent `keys`.

    That cell extends on each side to the first pair that differs in a higher bit. Its cost is its
    mass times its volume to `volume_exponent`, so a cell never costs less than its subcells.
    """
    count = len(keys) - 1
    costs, levels = np.empty(count), np.empty(count + 1, np.int64)
    for i in range(count):
        levels[i] = math.frexp(float(keys[i] ^ keys[i + 1]))[1]
    levels[count] = 66  # closes every cell
    factors = np.empty(66)
    for level in range(66):
        factors[level] = 2.0 ** (level * volume_exponent)
    open_pairs, depth = np.empty(count + 1, np.int64), 0
    for i in range(count + 1):
        mass = masses[i]
        while depth and levels[open_pairs[depth - 1]] <= levels[i]:
            depth -= 1
            pair = open_pairs[depth]
            mass += costs[pair]  # until a cell is closed, this holds the mass below the pair
            costs[pair] = mass * factors[levels[pair]]
        if i < count:
            costs[i], open_pairs[depth] = mass, i
            depth += 1
    return costs


@compile_loop
def _accumulate_moments(
    cell_indices: Ints,
    masses: Floats,
    means: Floats,
    covariances: Floats,
    cell_masses: Floats,
    cell_means: Floats,
    cell_covariances: Floats,
    scales: Floats,
) -> None:
    """Add each item to its cell, by the pairwise update of Chan, Golub and LeVeque."""
    p = len(scales)
    differences = np.empty(p)
    for i in range(len(masses)):
        cell = cell_indices[i]
        is_empty = cell_masses[cell] == 0
        cell_masses[cell] += masses[i]
        fraction = 1.0 if is_empty else masses[i] / cell_masses[cell]
        entry = 0
        for a in range(p):
            difference = means[i, a] - cell_means[cell, a]
            cell_means[cell, a] += fraction * difference
            differences[a] = 0.0 if is_empty else difference / scales[a]
            for b in range(a + 1):
                within = covariances[i, entry] if covariances.shape[1] else 0.0
                between = (1 - fraction) * differences[a] * differences[b]
                old = cell_covariances[cell, entry]
                cell_covariances[cell, entry] = old + fraction * (within + between - old)
                entry += 1
