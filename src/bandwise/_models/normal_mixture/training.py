"""The points that the mixtures are fitted to: dequantized rows, each in a cross-validation fold."""

import math
from typing import NamedTuple

import numpy as np

from bandwise._data import Chunk
from bandwise._models.normal_mixture.dequantization import ColumnDequantizer
from bandwise._numerics.unique_rows import hash_rows
from bandwise._support import Support
from bandwise._types import Floats

FOLD_COUNT = 6  # empirical, see benchmarks/adaptive_joint_quality.py; 3 to 10 do about as well
# Up to this many observations, independent rows are sorted, so that their order has no effect,
# and a row with a count is replaced by that many copies.
MAX_SORTED_COUNT = 1 << 16
_GOLDEN_RATIO_FRACTION = np.uint64(0x9E3779B97F4A7C15)  # in units of 2^-64
_MAX_BLOCKS_PER_FOLD = 4


class TrainingPoints(NamedTuple):
    """Weighted points in the support."""

    points: Floats  # (m, p)
    weights: Floats
    folds: np.ndarray


class RowSplitter(NamedTuple):
    """Converts any chunk of one dataset to training points, the same way in every pass."""

    dequantizers: tuple[ColumnDequantizer, ...]
    support: Support  # displaced values are folded into it
    block_length: int  # consecutive rows that share a fold
    has_duplicate_rows: bool  # whether equal rows must share a fold
    is_sorted: bool  # whether the only chunk has all the rows, with equal ones adjacent
    copies_per_count: float

    def assign_folds(self, chunk: Chunk) -> np.ndarray:
        """Return the fold of each row, such that rows in different folds are independent."""
        indices = np.arange(chunk.key, chunk.key + len(chunk.values))
        if self.block_length > 1:
            return (indices // self.block_length % FOLD_COUNT).astype(np.int8)
        if self.has_duplicate_rows and not self.is_sorted:
            return (hash_rows(chunk.values) % np.uint64(FOLD_COUNT)).astype(np.int8)
        if self.has_duplicate_rows:
            indices = np.cumsum(np.diff(chunk.values, axis=0, prepend=np.nan).any(axis=1))
        # This sequence fills the folds evenly, and is in step with no period of the rows.
        phases = indices.view(np.uint64) * _GOLDEN_RATIO_FRACTION >> np.uint64(32)
        return (phases * np.uint64(FOLD_COUNT) >> np.uint64(32)).astype(np.int8)

    def split_counts(self, chunk: Chunk) -> tuple[Chunk, np.ndarray]:
        """Replace each count by weighted copies. Also return the first copy of each row."""
        if not chunk.has_counts:
            return chunk, np.arange(len(chunk.values))
        copies = np.ceil(chunk.counts * self.copies_per_count).astype(np.int64)
        weights = (chunk.compute_masses() / copies).repeat(copies)
        return Chunk(
            chunk.values.repeat(copies, axis=0), weights, key=chunk.key
        ), copies.cumsum() - copies

    def build_points(self, chunk: Chunk) -> TrainingPoints:
        """Dequantize the rows of a `chunk` that has no counts and no missing value."""
        rng, points = np.random.default_rng(chunk.key), np.empty(chunk.values.shape)
        weights = chunk.weights if chunk.has_weights else np.ones(len(points))
        for column, (dequantizer, axis) in enumerate(
            zip(self.dequantizers, self.support, strict=True)
        ):
            values = chunk.values[:, column]
            displaced = dequantizer.displace_values(values, rng)
            points[:, column] = values if displaced is values else axis.fold_into_support(displaced)
            weights = weights * dequantizer.compute_retained_fractions(values)
        return TrainingPoints(points, weights, self.assign_folds(chunk))


def choose_block_length(row_count: int, independent_lag: int) -> int:
    """Return a block length that gives each fold the same number of blocks of serial rows."""
    if independent_lag <= 1:
        return 1
    blocks_per_fold = min(max(row_count // (FOLD_COUNT * independent_lag), 1), _MAX_BLOCKS_PER_FOLD)
    return math.ceil(row_count / (FOLD_COUNT * blocks_per_fold))
