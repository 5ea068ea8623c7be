"""Merging of equal values and of equal rows."""

import numpy as np

from bandwise._types import Floats, Ints

_GOLDEN_RATIO_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2^64 / phi: Fibonacci hashing


def find_run_starts(keys: np.ndarray) -> Ints:
    """Return the index at which each run of equal `keys` starts."""
    is_start = np.empty(len(keys), bool)
    is_start[:1] = True
    np.not_equal(keys[1:], keys[:-1], out=is_start[1:])
    return is_start.nonzero()[0]


def sum_runs(keys: Floats, *columns: Floats) -> tuple[Floats, ...]:
    """Return the key of each run of equal `keys`, followed by each column's sum over the runs."""
    starts = find_run_starts(keys)
    if len(starts) == len(keys):
        return keys, *columns
    return keys[starts], *(np.add.reduceat(column, starts) for column in columns)


def merge_equal_values(values: Floats, *columns: Floats) -> tuple[Floats, ...]:
    """Return the unique `values` in ascending order, followed by each column's sum for each.

    Without `columns`, the one sum returned is the number of occurrences.
    """
    if columns:
        order = values.argsort()
        return sum_runs(values[order], *(column[order] for column in columns))
    values = values.copy()
    values.sort()
    if not np.count_nonzero(values[1:] == values[:-1]):
        counts = np.empty(len(values))
        counts.fill(1.0)  # np.ones takes twice as long on a small array
        return values, counts
    starts = find_run_starts(values)
    counts = np.empty(len(starts))
    counts[:-1], counts[-1] = starts[1:] - starts[:-1], len(values) - starts[-1]
    return values[starts], counts


def hash_rows(values: Floats) -> np.ndarray:
    """Return a 64-bit hash of each row of `values` that depends only on the row's values."""
    hashes = np.zeros(len(values), np.uint64)
    for column in values.T:
        hashes ^= (column + 0.0).view(np.uint64)  # adding 0.0 maps -0.0 to 0.0
        for _ in range(2):
            hashes ^= hashes >> np.uint64(32)
            hashes *= _GOLDEN_RATIO_MULTIPLIER
    return hashes


def find_unique_rows(values: Floats) -> tuple[Ints, Ints]:
    """Return the first index of each unique row, in hash order, and each row's group index."""
    _, first_indices, groups = np.unique(hash_rows(values), return_index=True, return_inverse=True)
    return first_indices, groups


def sum_by_group(groups: Ints, values: Floats) -> Floats:
    """Return the sum of `values` for each group index in `groups`."""
    return np.asarray(np.bincount(groups, values), np.float64)
