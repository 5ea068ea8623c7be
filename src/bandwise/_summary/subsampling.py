"""Subsamples of a dataset, each drawn in one pass."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bandwise._data import Chunk, Dataset
from bandwise._data.dataset import FoldJob
from bandwise._numerics.unique_rows import hash_rows
from bandwise._summary.statistics import SampleStatistics
from bandwise._types import Floats, make_readonly_view

# Arbitrary, so that the stream differs from that of a user's generator seeded with a small integer.
_SUBSAMPLE_SEED = 0x5AB5A3B1
_MIN_SQUARED_WEIGHT = 1e-290  # a smaller one is spoilt by underflow
_POSITION_LEVELS = 2.0**32  # the resolution of a value's relative position in its column's range
_POSITION_OFFSET = 1 / math.pi  # irrational, so that rounded values avoid the level boundaries
# A column whose range exceeds this multiple of its central 90% has too few distinct positions.
_MAX_RANGE_RATIO = 1e6


class Coreset(NamedTuple):
    """Weighted points that represent the rows of a dataset.

    Unless `is_verbatim`, weights without counts are the points' masses. With counts, mass times
    weight is the sum of the squared weights that a point represents, as it is for a row; such
    counts need not be integers.
    """

    rows: Chunk
    subsample_factor: float = 1.0  # by which random sampling raises the variance of an estimate
    is_verbatim: bool = False  # whether `rows` are all the complete rows, in their order


def build_weighted_rows(points: Floats, masses: Floats, squared_weights: Floats | None) -> Chunk:
    """Return `Coreset.rows` for `points` with these sums of weights and of squared weights."""
    weights = masses / masses.max()
    if squared_weights is None:
        return Chunk(make_readonly_view(points), make_readonly_view(weights))
    is_resolved = squared_weights > _MIN_SQUARED_WEIGHT
    counts = np.divide(masses**2, squared_weights, out=np.ones(len(masses)), where=is_resolved)
    points, weights, counts = map(make_readonly_view, (points, weights / counts, counts))
    return Chunk(points, weights, counts)


class _SampledChunk(NamedTuple):
    rows: Chunk
    added_variance: float  # of the total mass, from sampling


class CoresetJob(NamedTuple):
    """A fold that can share a pass with others, and the conversion of its result."""

    fold_job: FoldJob
    finish_coreset: Callable[[Any], Coreset]

    def run_on(self, dataset: Dataset) -> Coreset:
        """Build the coreset in a pass of its own."""
        return self.finish_coreset(dataset.fold(*self.fold_job))


def plan_subsample(statistics: SampleStatistics, max_rows: int) -> CoresetJob:
    """Return the job that retains all the rows if there are at most `max_rows`, else about as many.

    A row is sampled with a probability proportional to its mass, up to 1, and is weighted by the
    inverse of that probability, so sums are unbiased. The rows keep their order.
    """
    if statistics.row_count <= max_rows:
        return CoresetJob((_list_complete_rows, operator.add), _join_all_rows)
    task = partial(_sample_chunk, statistics.weight_sum / max_rows)
    return CoresetJob((task, operator.add), partial(_join_samples, statistics.squared_weight_sum))


def _list_complete_rows(chunk: Chunk) -> list[Chunk]:
    return [chunk.drop_missing_rows()]


def _join_all_rows(chunks: list[Chunk]) -> Coreset:
    return Coreset(concatenate_chunks(*chunks), is_verbatim=True)


def _sample_chunk(min_mass: float, chunk: Chunk) -> list[_SampledChunk]:
    """Retain a row with probability mass / `min_mass`, and raise its mass to `min_mass`."""
    chunk = chunk.drop_missing_rows()
    masses = chunk.compute_masses() if chunk.is_weighted else np.ones(len(chunk.values))
    deficits = np.maximum(min_mass - masses, 0.0)
    rng = np.random.default_rng([chunk.key, _SUBSAMPLE_SEED])
    indices = np.flatnonzero(rng.random(len(masses)) * min_mass < masses)
    # The variance per unit of mass is the observation's weight plus the deficit.
    weights = deficits[indices] + (chunk.weights[indices] if chunk.has_weights else 1.0)
    rows = Chunk(chunk.values[indices], weights, np.maximum(masses[indices], min_mass) / weights)
    return [_SampledChunk(rows, float(masses @ deficits))]


def _join_samples(squared_weight_sum: float, samples: list[_SampledChunk]) -> Coreset:
    chunks, variances = zip(*samples, strict=True)
    return Coreset(concatenate_chunks(*chunks), 1 + sum(variances) / squared_weight_sum)


def sample_rows_by_hash(data: Dataset, statistics: SampleStatistics, size: int) -> Chunk:
    """Return about `size` rows, selected and ordered by a hash of their values.

    The selection is invariant to the order and chunking of the rows, and to the order, shift and
    scale of the columns. Equal rows are selected together.
    """
    with np.errstate(over="ignore"):
        ranges = statistics.high - statistics.low
        low, high = np.quantile(statistics.sample.values / 2, [0.05, 0.95], axis=0)
        uses_position = np.isfinite(ranges) & (ranges < _MAX_RANGE_RATIO * (high - low))
    compute_keys = partial(_hash_positions, statistics.low, np.where(uses_position, ranges, 0.0))
    max_key = min(size / statistics.row_count, 1.0) * 2.0**64
    rows = data.fold(partial(_take_low_keys, compute_keys, max_key), concatenate_chunks)
    return rows.take_rows(np.argsort(compute_keys(rows.values), kind="stable"))


def _hash_positions(minima: Floats, ranges: Floats, values: Floats) -> np.ndarray:
    """Hash each row's relative positions; a column with a range of 0 is hashed by value."""
    keys = np.zeros(len(values), np.uint64)
    for column, minimum, value_range in zip(values.T, minima, ranges, strict=True):
        if value_range:
            positions = (column - minimum) / value_range
            column = np.floor(positions * _POSITION_LEVELS + _POSITION_OFFSET) + 1.0
        keys += hash_rows(column[:, None])
    # The shift makes every bit pattern a finite float.
    return hash_rows((keys >> np.uint64(2)).view(np.float64)[:, None])


def _take_low_keys(compute_keys: partial, max_key: float, chunk: Chunk) -> Chunk:
    chunk = chunk.drop_missing_rows()
    return chunk.take_rows(compute_keys(chunk.values) <= max_key)


def concatenate_chunks(*chunks: Chunk) -> Chunk:
    """Return a copy of the rows of all the `chunks`."""
    return Chunk(
        make_readonly_view(np.concatenate([chunk.values for chunk in chunks])),
        make_readonly_view(np.concatenate([chunk.weights for chunk in chunks])),
        make_readonly_view(np.concatenate([chunk.counts for chunk in chunks])),
    )
