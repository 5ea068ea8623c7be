"""What the first pass records about the order of the rows, and samples that preserve it."""

import math
from functools import partial
from itertools import accumulate
from typing import NamedTuple, TypeAlias

import numpy as np
from numba import uint64

from bandwise._data import Chunk
from bandwise._data.dataset import FoldJob
from bandwise._numerics.jit import compile_loop, compile_with_caller
from bandwise._types import Floats, Ints

# The screen compares each row's successor with a row 16 to 47 positions later, at up to this many
# rows of a chunk. The standard error of its fractions is then about 0.016 (heuristic).
_MAX_COMPARISONS = 1024
_MAX_CONFIRMING_COMPARISONS = 16384  # used if the first comparisons show a correlation
_MAX_UNCONFIRMED_ROWS = 2048
_MIN_FAR_LAG, _FAR_LAG_COUNT = 16, 32
_MAX_COMPACTED_ROWS = 8192  # of a chunk with missing values
# Heuristic thresholds of the screen. A false positive costs time only.
_MIN_NEARER_FRACTION = 0.54
_MIN_Z_SCORE = 2.5
# Rows are sorted, perhaps within groups, if this fraction of the nonzero steps has one sign.
_SORTED_FRACTION = 0.85

# An ordered sample has this many segments of this many rows, so its size is bounded.
SEGMENT_COUNT, _SEGMENT_LENGTH = 32, 1024
_STRIDE_RATIO = 8
_HASH_MULTIPLIER = 0x9E3779B97F4A7C15  # 2^64 over the golden ratio


SampledParts: TypeAlias = dict[int, list[Chunk]]  # for each stride, the rows from each chunk


class RowOrder(NamedTuple):
    """The sizes of the chunks, and a screen for serial dependence that needs no sorting."""

    chunk_sizes: tuple[tuple[int, int], ...]  # (key, row count) in order, missing rows included
    # For each column, how often the next row is nearer than a later row, farther, above, below.
    comparison_counts: Ints

    @classmethod
    def from_chunk(cls, chunk: Chunk, has_missing: bool) -> "RowOrder":
        """Return the record of one chunk, in constant time."""
        values = chunk.values
        if has_missing:
            start = max(len(values) - _MAX_COMPACTED_ROWS, 0) // 2
            window = chunk.take_rows(slice(start, start + _MAX_COMPACTED_ROWS))
            values = window.drop_missing_rows().values
        counts = []
        for column in range(values.shape[1]):
            counts.append(_compare_neighbors(values, column, _MAX_COMPARISONS))
            if len(values) > _MAX_UNCONFIRMED_ROWS and _show_correlation(*counts[-1]):
                counts[-1] = _compare_neighbors(values, column, _MAX_CONFIRMING_COMPARISONS)
        return cls(((chunk.key, len(chunk.values)),), np.array(counts))

    def append_rows(self, later: "RowOrder") -> "RowOrder":
        """Return the record of these rows followed by `later`."""
        counts = self.comparison_counts + later.comparison_counts
        return RowOrder(self.chunk_sizes + later.chunk_sizes, counts)

    def compute_chunk_offsets(self) -> tuple[dict[int, int], int]:
        """Return the index of each chunk's first row by chunk key, and the total row count."""
        keys, sizes = zip(*self.chunk_sizes, strict=True)
        *offsets, total = accumulate(sizes, initial=0)
        return dict(zip(keys, offsets, strict=True)), total

    def find_correlated_columns(self) -> list[int]:
        """Return the unsorted columns in which adjacent rows are unusually close."""
        rows = self.comparison_counts.tolist()
        return [column for column, counts in enumerate(rows) if _show_correlation(*counts)]


@compile_with_caller
def are_rows_correlated(values: Floats) -> bool:
    """Apply the screen of `RowOrder` to at most 2,048 complete rows of one column."""
    nearer, farther, above, below = _compare_neighbors(values, 0, _MAX_COMPARISONS)
    return _show_correlation(nearer, farther, above, below)


@compile_with_caller
def _show_correlation(nearer: int, farther: int, above: int, below: int) -> bool:
    return (
        nearer > _MIN_NEARER_FRACTION * (nearer + farther)
        and nearer - farther > _MIN_Z_SCORE * math.sqrt(nearer + farther)
        and max(above, below) < _SORTED_FRACTION * (above + below)
    )


class OrderedSample(NamedTuple):
    """Complete rows in their original order: evenly spaced segments of one row in `stride`."""

    rows: Chunk
    stride: int


def build_ordered_sampling_job(row_order: RowOrder) -> FoldJob:
    """Return the job whose result `collect_ordered_samples` takes.

    It draws samples of increasing stride, of which the last spans the whole dataset. A short stride
    resolves short-range dependence, and a long one long-range dependence. The rows depend on their
    indices only, not on the chunking. Below 65,536 rows, the one sample has them all.
    """
    offsets, row_count = row_order.compute_chunk_offsets()
    max_stride = max(row_count // (SEGMENT_COUNT * _SEGMENT_LENGTH), 1)
    strides = [_STRIDE_RATIO**k for k in range(max_stride.bit_length())]
    strides = [*(stride for stride in strides if stride < max_stride), max_stride]
    return partial(_sample_chunk, offsets, row_count, strides), _concatenate_parts


def collect_ordered_samples(parts: SampledParts) -> list[OrderedSample]:
    """Return the samples in the result of `build_ordered_sampling_job`, by increasing stride."""
    return [OrderedSample(_concatenate_chunks(chunks), stride) for stride, chunks in parts.items()]


def _sample_chunk(
    offsets: dict[int, int], row_count: int, strides: list[int], chunk: Chunk
) -> SampledParts:
    start = offsets.get(chunk.key, row_count)
    stop, parts = start + len(chunk.values), {}
    for stride in strides:
        if stride == strides[-1]:
            cells = np.arange(start // stride, stop // stride + 1)
        else:
            first_cells = np.arange(SEGMENT_COUNT) * (row_count // stride // SEGMENT_COUNT)
            first_cells += (row_count // stride // SEGMENT_COUNT - _SEGMENT_LENGTH) // 2
            overlaps = (first_cells + _SEGMENT_LENGTH > start // stride) & (
                first_cells <= stop // stride
            )
            cells = (first_cells[overlaps, None] + np.arange(_SEGMENT_LENGTH)).ravel()
        indices = cells * stride + _compute_jitter(cells, stride)
        indices = indices[(indices >= start) & (indices < stop)]
        parts[stride] = [chunk.take_rows(indices - start).drop_missing_rows()]
    return parts


def _compute_jitter(cells: Ints, stride: int) -> Ints:
    """Return a pseudo-random offset below `stride` for each cell, so that every lag is sampled."""
    bits = cells.astype(np.uint64) * np.uint64(_HASH_MULTIPLIER)
    bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(_HASH_MULTIPLIER)
    return (bits >> np.uint64(33)).astype(np.int64) % stride


def _concatenate_parts(left: SampledParts, right: SampledParts) -> SampledParts:
    return {stride: left[stride] + right[stride] for stride in left}


def _concatenate_chunks(chunks: list[Chunk]) -> Chunk:
    return Chunk(
        np.concatenate([chunk.values for chunk in chunks]),
        np.concatenate([chunk.weights for chunk in chunks]),
        np.concatenate([chunk.counts for chunk in chunks]),
    )


@compile_loop
def _compare_neighbors(values: Floats, column: int, max_count: int) -> tuple[int, int, int, int]:
    """Return a row of `RowOrder.comparison_counts`. Runs of equal values count as one row."""
    row_count = len(values)
    if row_count < _MIN_FAR_LAG + _FAR_LAG_COUNT:
        return 0, 0, 0, 0
    stride = (row_count + max_count - 1) // max_count
    nearer = farther = above = below = 0
    for start in range(0, row_count - stride, stride):
        bits = uint64(start) * uint64(_HASH_MULTIPLIER)
        row = start + int((bits >> uint64(32)) * uint64(stride) >> uint64(32))
        far_row = row + _MIN_FAR_LAG + int((bits >> uint64(20)) % uint64(_FAR_LAG_COUNT))
        far_row -= row_count if far_row >= row_count else 0
        step = values[row + 1, column] - values[row, column]
        near, far = abs(step), abs(values[far_row, column] - values[row, column])
        nearer += (near > 0) & (near < far)
        farther += (far > 0) & (far < near)
        above += step > 0
        below += step < 0
    return nearer, farther, above, below
