"""The autocorrelation of sparse binned masses, up to a maximum lag."""

import math

import numpy as np
from numba import uint64

from bandwise._numerics.jit import compile_loop, compile_with_caller
from bandwise._types import Floats, Ints

# A node is dense above this many times sqrt(max_lag) neighbors, where an FFT is faster (heuristic).
_DENSE_NEIGHBOR_FACTOR = 6
_FFT_BATCH_SIZE = 8


@compile_with_caller
def get_fast_fft_length(min_length: float) -> int:
    """Return the smallest of 1, 1.25 or 1.5 times a power of two that is at least `min_length`."""
    fraction, exponent = math.frexp(max(min_length, 16.0))
    eighths = 4 if fraction == 0.5 else 5 if fraction <= 0.625 else 6 if fraction <= 0.75 else 8
    return eighths << (exponent - 3)


def compute_lag_sums(
    nodes: Floats, masses: Floats, max_lag: int, period: float = math.inf
) -> Floats:
    """Return, for each k < `max_lag`, the sum of mass products over the pairs of nodes k apart.

    `nodes` are ascending integers. With a finite `period`, which must be at least 2 `max_lag`,
    they lie on a circle and must span less than one period.
    """
    wrap_count = nodes.searchsorted(nodes[-1] - period + max_lag) if len(nodes) else 0
    if wrap_count:  # repeat the first nodes one period later, and subtract their duplicated pairs
        duplicated_sums = compute_lag_sums(nodes[:wrap_count], masses[:wrap_count], max_lag)
        nodes = np.concatenate([nodes, nodes[:wrap_count] + period])
        masses = np.concatenate([masses, masses[:wrap_count]])
        return compute_lag_sums(nodes, masses, max_lag) - duplicated_sums

    sums, is_dense = np.zeros(max_lag), np.empty(len(nodes), np.bool_)
    max_neighbors = _DENSE_NEIGHBOR_FACTOR * math.isqrt(max_lag)
    _add_sparse_pairs(_clip_gaps(nodes, max_lag), masses, max_neighbors, is_dense, sums)
    if is_dense.any():
        sums += _sum_dense_pairs(_clip_gaps(nodes[is_dense], max_lag), masses[is_dense], max_lag)
    return sums


def _clip_gaps(nodes: Floats, max_lag: int) -> Ints:
    """Return positions with each gap clipped to `max_lag`, which preserves all shorter lags."""
    positions = np.zeros(len(nodes), np.int64)
    np.cumsum(np.minimum(nodes[1:] - nodes[:-1], max_lag).astype(np.int64), out=positions[1:])
    return positions


def _sum_dense_pairs(positions: Ints, masses: Floats, max_lag: int) -> Floats:
    """Correlate segments of `max_lag` nodes, by FFT, with themselves and their successors."""
    segments = np.zeros((positions[-1] // max_lag + 1, max_lag))
    segments.reshape(-1)[positions] = masses
    within, across = np.zeros((2, max_lag + 1), complex)
    for start in range(0, len(segments), _FFT_BATCH_SIZE):
        transforms = np.fft.rfft(segments[max(start - 1, 0) : start + _FFT_BATCH_SIZE], 2 * max_lag)
        conjugates, new_rows = transforms.conj(), slice(min(start, 1), None)
        within += (conjugates[new_rows] * transforms[new_rows]).sum(axis=0)
        across += (conjugates[:-1] * transforms[1:]).sum(axis=0)
    across[1::2] *= -1  # the next segment is shifted by half the padded length
    return np.fft.irfft(within + across)[:max_lag]


@compile_loop
def _add_sparse_pairs(
    positions: Ints, masses: Floats, max_neighbors: int, is_dense: np.ndarray, sums: Floats
) -> None:
    """Fill `is_dense`, and add to `sums` each pair with at least one node that is not dense."""
    start = stop = 0
    for i in range(len(positions)):
        position, mass = positions[i], masses[i]
        while position - positions[start] >= len(sums):
            start += 1
        while stop < len(positions) and positions[stop] - position < len(sums):
            stop += 1
        is_dense[i] = stop - start > max_neighbors
        if not is_dense[i]:
            for j in range(start, i):
                if is_dense[j]:
                    sums[uint64(position - positions[j])] += mass * masses[j]
            for j in range(uint64(i), uint64(stop)):
                sums[uint64(positions[j] - position)] += mass * masses[j]
