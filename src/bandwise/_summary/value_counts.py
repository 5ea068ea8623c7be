"""The unique values of one variable, with the count and weight of each."""

from typing import NamedTuple

import numpy as np
from numba import uint16, uint64

from bandwise._data import Chunk, Dataset
from bandwise._numerics.jit import (
    bits_of,
    compile_loop,
    compile_vectorized_loop,
    compile_with_caller,
)
from bandwise._numerics.unique_rows import merge_equal_values
from bandwise._types import Floats, Ints, make_readonly_view

# Empty hash slots point to this many NaN entries in turn, so that the increments for consecutive
# unmatched rows do not depend on one another.
_SENTINEL_COUNT = 16
_SLOTS_PER_VALUE = 16  # at least; a load factor this low makes a second probe rare
_MIN_SLOT_COUNT = 1024
_MAX_SPACING_ORDER = 8  # heuristic: the density is estimated from runs of this many gaps


class ValueCounts(NamedTuple):
    """Unique values in ascending order, with four sums over the rows that have each value."""

    values: Floats
    row_counts: Floats
    counts: Floats  # observations: each row times its count
    weight_sums: Floats
    squared_weight_sums: Floats

    def merge_runs(self, starts: Ints) -> "ValueCounts":
        """Merge each run of values that begins at an index in `starts` into its first value."""
        sums = (np.add.reduceat(column, starts) for column in self[1:])
        return ValueCounts(self.values[starts], *sums)


def count_unique_values(chunk: Chunk) -> ValueCounts:
    """Return the value counts of a one-column `chunk` that has no missing values."""
    values, masses = chunk.values[:, 0], chunk.compute_masses()
    if not len(masses):
        values, counts = merge_equal_values(values)
        return ValueCounts(values, counts, counts, counts, counts)
    ones = np.ones(len(values))
    counts = chunk.counts if len(chunk.counts) else ones
    squared_weights = masses * chunk.weights if len(chunk.weights) else masses
    return ValueCounts(*merge_equal_values(values, ones, counts, masses, squared_weights))


@compile_loop
def sum_sorted_rows(
    values: Floats, weights: Floats, counts: Floats, value_counts: Floats, masses: Floats
) -> tuple[int, float, float, float]:
    """Move the unique sorted `values` to the front, and fill their `value_counts` and `masses`.

    `weights` and `counts` may be empty. Returns the number of unique values, and the sums of the
    counts, of the weights and of their squares, in units of the largest weight.
    """
    max_weight = n = weight_sum = square_sum = 0.0
    for i in range(len(weights)):
        max_weight = weights[i] if weights[i] > max_weight else max_weight
    last = -1
    for i in range(len(values)):
        if last < 0 or values[i] != values[last]:
            last += 1
            values[last], value_counts[last], masses[last] = values[i], 0.0, 0.0
        weight = weights[i] / max_weight if len(weights) else 1.0
        count = counts[i] if len(counts) else 1.0
        value_counts[last] += count
        masses[last] += weight * count
        n, weight_sum = n + count, weight_sum + weight * count
        square_sum += weight * count * weight
    return last + 1, n, weight_sum, square_sum


def count_dataset_values(dataset: Dataset) -> ValueCounts:
    """Return the value counts of one variable, in one pass. Missing values are skipped."""
    return dataset.fold(_count_chunk_values, _merge_value_counts)


def _count_chunk_values(chunk: Chunk) -> ValueCounts:
    return count_unique_values(chunk.drop_missing_rows())


def _merge_value_counts(first: ValueCounts, second: ValueCounts) -> ValueCounts:
    return ValueCounts(*merge_equal_values(*map(np.concatenate, zip(first, second, strict=True))))


@compile_with_caller
def estimate_spacing(
    values: Floats, counts: Floats, masses: Floats, are_tied: bool
) -> tuple[float, float]:
    """Return the minimum gap of two or more `values`, and an estimate of the integral of f^2.

    Unlike a standard deviation, that integral is dominated by the densest region, as is the
    optimal bandwidth.
    """
    if are_tied:  # clip each count to its larger neighbor, so that atoms do not dominate
        neighbor_counts = np.concatenate(
            (counts[1:2], np.maximum(counts[:-2], counts[2:]), counts[-2:-1])
        )
        masses = masses * np.minimum(neighbor_counts / counts, 1.0)
    min_gap, roughness = measure_spacing(values, masses)
    return min_gap, max(roughness, 0.25 / float(values[-1] - values[0]))


@compile_vectorized_loop
def measure_spacing(values: Floats, masses: Floats) -> tuple[float, float]:
    """Return the smallest gap between ascending `values`, and an estimate of the integral of f^2.

    The estimate is the mean of mass / width over all runs of `order` consecutive gaps.
    """
    order, gap_count = min(max(len(values) // 4, 1), _MAX_SPACING_ORDER), len(values) - 1
    min_gap, total_mass, run_probability, density_sum = np.inf, masses[0], 0.0, 0.0
    for i in range(gap_count):
        gap = values[i + 1] - values[i]
        min_gap = gap if gap < min_gap else min_gap
        total_mass += masses[i + 1]
    for i in range(1, gap_count + 1):
        run_probability += masses[i] / total_mass
        if i >= order:
            width = max(values[i] - values[i - order], 1e-290)
            density_sum += run_probability * run_probability / width
            run_probability -= masses[i - order + 1] / total_mass
    return min_gap, density_sum * max(order - 1, 0.5) / order / order


class ValueHashTable(NamedTuple):
    """An open-addressing hash table that counts given values exactly, without sorting the rows."""

    values: Floats  # the keys, followed by _SENTINEL_COUNT NaNs
    slots: np.ndarray  # uint16 indices into `values`

    @classmethod
    def from_values(cls, values: Floats) -> "ValueHashTable":
        """Build a table for at most 65,000 unique `values`."""
        slot_count = max(_SLOTS_PER_VALUE << len(values).bit_length(), _MIN_SLOT_COUNT)
        sentinels = np.uint16(len(values)) + np.arange(_SENTINEL_COUNT, dtype=np.uint16)
        slots = np.tile(sentinels, slot_count // _SENTINEL_COUNT)
        values = np.concatenate([values, np.full(_SENTINEL_COUNT, np.nan)])
        _insert_keys(values, slots)
        return cls(values, slots)

    def count_matches(self, chunk: Chunk) -> Floats:
        """Return a row for each key with the four sums of `ValueCounts` over `chunk`.

        Without weights and counts the four are equal, and there is one column.
        """
        is_weighted = len(chunk.weights) or len(chunk.counts)
        sums = np.zeros((len(self.values), 4 if is_weighted else 1))
        keys, slots = make_readonly_view(self.values), make_readonly_view(self.slots)
        _sum_matches(keys, slots, chunk.values.reshape(-1), chunk.weights, chunk.counts, sums)
        return sums[:-_SENTINEL_COUNT]


@compile_loop
def _hash_value(value: float) -> int:
    bits = bits_of(value + 0.0)  # adding 0.0 maps -0.0 to 0.0
    bits = (bits ^ (bits >> uint64(32))) * uint64(0x9E3779B97F4A7C15)
    return (bits ^ (bits >> uint64(29))) * uint64(0xBF58476D1CE4E5B9) >> uint64(40)


@compile_loop
def _insert_keys(keys: Floats, slots: np.ndarray) -> None:
    slot_mask, key_count = uint64(len(slots) - 1), len(keys) - _SENTINEL_COUNT
    for index in range(key_count):
        slot = _hash_value(keys[index]) & slot_mask
        while slots[slot] < key_count:
            slot = (slot + uint64(1)) & slot_mask
        slots[slot] = index


@compile_loop
def _sum_matches(
    keys: Floats, slots: np.ndarray, values: Floats, weights: Floats, counts: Floats, sums: Floats
) -> None:
    slot_mask = uint64(len(slots) - 1)
    for row in range(len(values)):
        value = values[row]
        slot = _hash_value(value) & slot_mask
        # The condition is false for a match and for a NaN sentinel, so the branch is predictable.
        while abs(keys[slots[slot]] - value) > 0:
            slot = (slot + uint64(1)) & slot_mask
        index = slots[slot] if value == value else uint16(len(keys) - 1)
        sums[index, 0] += 1
        if sums.shape[1] > 1:
            count = counts[row] if len(counts) else 1.0
            weight = weights[row] if len(weights) else 1.0
            sums[index, 1] += count
            sums[index, 2] += count * weight
            sums[index, 3] += count * weight * weight
