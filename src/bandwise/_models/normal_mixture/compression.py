"""A few thousand weighted points that carry nearly all the information in any number of rows.

A binary tree divides the space into small cells. One pass sums each fold's weight in each cell, and
draws one of its rows there. In few dimensions that row is paired with its mirror image through the
centroid, which makes the first moments exact and keeps the second ones unbiased.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from bandwise._data import Chunk, Dataset
from bandwise._models.normal_mixture.training import FOLD_COUNT, RowSplitter, TrainingPoints
from bandwise._numerics.jit import compile_loop
from bandwise._types import Floats, Ints

_MAX_MIRRORED_COLUMNS = (
    3  # beyond this, cells are too large for the density to be symmetric in them
)
_MAX_STANDARD_SCORE = 1e150


class CellTree(NamedTuple):
    """A complete binary tree. Node i has children 2i and 2i + 1, and the root is node 1."""

    centers: Floats  # cells are defined on the scale asinh((x - center) / scale)
    scales: Floats
    split_columns: Ints
    thresholds: Floats  # on the scale of x

    def compress_points(self, points: Floats) -> Floats:
        """Return `points` on the scale of the cells."""
        with np.errstate(over="ignore"):
            scores = (points - self.centers) / self.scales
        return np.arcsinh(np.clip(scores, -_MAX_STANDARD_SCORE, _MAX_STANDARD_SCORE))

    def expand_points(self, compressed: Floats) -> Floats:
        """Invert `compress_points`."""
        return self.centers + self.scales * np.sinh(compressed)


class _CellSummary(NamedTuple):
    """Arrays with one row for each pair of a cell and a fold."""

    weights: Floats
    sums: Floats  # of weight times the compressed point
    keys: Floats  # of the representative: the least exponential variable over weight
    representatives: Floats  # compressed


def build_cell_tree(points: Floats, centers: Floats, scales: Floats, depth: int) -> CellTree:
    """Split each cell at the mean of its most variable column, `depth` times over."""
    tree = CellTree(centers, scales, np.zeros(1 << depth, np.int64), np.zeros(1 << depth))
    columns, cells = tree.compress_points(points).T.copy(), np.zeros(len(points), np.int64)
    for size in 1 << np.arange(depth):
        counts = np.maximum(np.bincount(cells, minlength=size), 1)
        means = np.array([np.bincount(cells, column, size) for column in columns]) / counts
        squares = np.array([np.bincount(cells, column**2, size) for column in columns]) / counts
        widest = (squares - means**2).round(12).argmax(axis=0)
        thresholds = means[widest, np.arange(size)] + 1e-9  # a lone point stays on one side
        tree.split_columns[size : 2 * size] = widest
        tree.thresholds[size : 2 * size] = centers[widest] + scales[widest] * np.sinh(thresholds)
        cells = 2 * cells + (columns[widest[cells], np.arange(len(points))] > thresholds[cells])
    return tree


def compress_dataset(dataset: Dataset, splitter: RowSplitter, tree: CellTree) -> TrainingPoints:
    """Summarize `dataset` in one pass. Mirror images may lie outside the support."""
    summary = dataset.fold(partial(_summarize_chunk, splitter, tree), _merge_summaries)
    return _extract_points(summary, tree)


def compress_points(training: TrainingPoints, tree: CellTree) -> TrainingPoints:
    """Summarize points that are in memory, as `compress_dataset` does."""
    return _extract_points(_summarize_points(training, tree, 0), tree)


def _extract_points(summary: _CellSummary, tree: CellTree) -> TrainingPoints:
    occupied = np.flatnonzero(summary.weights)
    weights, sums, _, points = (array[occupied] for array in summary)
    if points.shape[1] <= _MAX_MIRRORED_COLUMNS:
        mirrored = 2 * sums / weights[:, None] - points
        points = np.stack([points, mirrored], axis=1).reshape(-1, points.shape[1])
        weights, occupied = weights.repeat(2) / 2, occupied.repeat(2)
    return TrainingPoints(tree.expand_points(points), weights, occupied % FOLD_COUNT)


def _summarize_chunk(splitter: RowSplitter, tree: CellTree, chunk: Chunk) -> _CellSummary:
    rows, _ = splitter.split_counts(chunk.drop_missing_rows())
    return _summarize_points(splitter.build_points(rows), tree, chunk.key)


def _summarize_points(training: TrainingPoints, tree: CellTree, seed: int) -> _CellSummary:
    (point_count, p), size = training.points.shape, len(tree.thresholds) * FOLD_COUNT
    summary = _CellSummary(
        np.zeros(size), np.zeros((size, p)), np.full(size, np.inf), np.zeros((size, p))
    )
    exponentials = np.random.default_rng([1, seed]).standard_exponential((point_count,))
    _accumulate_cells(
        training.points,
        tree.compress_points(training.points),
        np.array(training.weights),
        training.folds,
        exponentials,
        tree.split_columns.copy(),
        tree.thresholds.copy(),
        *summary,
    )
    return summary


def _merge_summaries(a: _CellSummary, b: _CellSummary) -> _CellSummary:
    representatives = np.where((a.keys <= b.keys)[:, None], a.representatives, b.representatives)
    return _CellSummary(
        a.weights + b.weights, a.sums + b.sums, np.minimum(a.keys, b.keys), representatives
    )


@compile_loop
def _accumulate_cells(
    points: Floats,
    compressed: Floats,
    weights: Floats,
    folds: np.ndarray,
    exponentials: Floats,
    split_columns: Ints,
    thresholds: Floats,
    weight_sums: Floats,
    sums: Floats,
    keys: Floats,
    representatives: Floats,
) -> None:
    cell_count, batch_size = len(thresholds), 64
    nodes = np.empty(batch_size, np.uint64)
    for start in range(0, len(points), batch_size):
        # The descents of a batch are interleaved, so that their memory latencies overlap.
        size = min(batch_size, len(points) - start)
        nodes.fill(1)
        while nodes[0] < cell_count:
            for j in range(size):
                node = nodes[j]
                is_above = (
                    points[np.uint64(start + j), np.uint64(split_columns[node])] > thresholds[node]
                )
                nodes[j] = node + node + np.uint64(is_above)
        for j in range(size):
            row = start + j
            entry = (np.int64(nodes[j]) - cell_count) * FOLD_COUNT + folds[row]
            weight_sums[entry] += weights[row]
            for column in range(points.shape[1]):
                sums[entry, column] += weights[row] * compressed[row, column]
            if exponentials[row] < keys[entry] * weights[row]:
                keys[entry] = exponentials[row] / weights[row]
                for column in range(points.shape[1]):
                    representatives[entry, column] = compressed[row, column]
