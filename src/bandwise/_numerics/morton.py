"""Morton (Z-order) keys for rows of 2 to 4 variables, in units of a kernel's bandwidth.

A key has only 64 / p bits for each axis. So that distant clusters and heavy tails do not use up
that resolution, distances from the intervals that a sample covers are compressed logarithmically.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from bandwise._types import Floats

# Lengths are in bandwidths. The values are empirical; see benchmarks/stream_accuracy.py.
_MIN_CELL_WIDTH = 0.25
_COMPRESSION_LENGTH = 16.0  # distances much shorter than this are not compressed
_MAX_TAIL_LENGTH = 1e8  # rows farther beyond the sample share the last cell
_MAX_SAMPLE_SIZE = 4096
_MAX_COORDINATE = 1e290  # so that whitening cannot overflow
_TABLE_BITS = 11  # bits are interleaved by table look-up, this many at a time


class _AxisCompression(NamedTuple):
    """A monotone map of one axis to [0, `length`], with slope 1 on each of some intervals."""

    midpoints: Floats  # between consecutive intervals
    lows: Floats
    highs: Floats
    offsets: Floats  # the image of each of `lows`
    length: float

    @classmethod
    def from_sample(cls, sample: Floats) -> "_AxisCompression":
        values = np.sort(sample)
        gap_indices = np.flatnonzero(np.diff(values) > 2 * _COMPRESSION_LENGTH)
        lows, highs = values[np.r_[0, gap_indices + 1]], values[np.r_[gap_indices, -1]]
        half_gaps, tail = (lows[1:] - highs[:-1]) / 2, _compress_distances(_MAX_TAIL_LENGTH)
        lengths = highs - lows + np.r_[2 * _compress_distances(half_gaps), tail]
        offsets = tail + np.r_[0.0, lengths.cumsum()]
        return cls(highs[:-1] + half_gaps, lows, highs, offsets[:-1], float(offsets[-1]))

    def compress_values(self, values: Floats) -> Floats:
        indices = self.midpoints.searchsorted(values) if len(self.midpoints) else 0
        lows = self.lows[indices]
        nearest = np.clip(values, lows, self.highs[indices])
        positions = nearest - lows + self.offsets[indices]
        outside = np.flatnonzero(values != nearest)
        distances = values[outside] - nearest[outside]
        positions[outside] += np.sign(distances) * _compress_distances(np.abs(distances))
        return np.clip(positions, 0.0, self.length)


def _compress_distances(distances: Floats | float) -> Floats:
    return _COMPRESSION_LENGTH * np.log1p(distances / _COMPRESSION_LENGTH)


class MortonEncoder(NamedTuple):
    """Maps rows to 64-bit keys. Rows in one dyadic cell have a common key prefix."""

    origin: Floats
    scales: Floats
    whitener: Floats
    compressions: tuple[_AxisCompression, ...]

    @classmethod
    def from_sample(cls, sample: Floats, scales: Floats, correlation: Floats) -> "MortonEncoder":
        """Build the encoder for rows like `sample`, and a kernel of `scales` and `correlation`."""
        sample = sample[:: math.ceil(len(sample) / _MAX_SAMPLE_SIZE)]
        origin = np.sort(sample, axis=0)[len(sample) // 2]
        encoder = cls(origin, scales, np.linalg.inv(np.linalg.cholesky(correlation)), ())
        compressions = tuple(map(_AxisCompression.from_sample, encoder._whiten_rows(sample)))
        return encoder._replace(compressions=compressions)

    def encode_rows(self, values: Floats) -> np.ndarray:
        """Return the key of each row of `values`."""
        p, max_length = len(self.scales), max(each.length for each in self.compressions)
        cell_width = max(_MIN_CELL_WIDTH, max_length / (2 ** (64 // p) - 1))
        bit_count, table = int(max_length / cell_width).bit_length(), _build_spreading_table(p)
        keys = np.zeros(len(values), np.uint64)
        for axis_index, column in enumerate(self._whiten_rows(values)):
            positions = self.compressions[axis_index].compress_values(column)
            cells = (positions / cell_width).astype(np.int64)
            for bit in range(0, bit_count, _TABLE_BITS):
                digits = (cells >> bit) & (len(table) - 1)
                keys |= (table << np.uint64(bit * p + axis_index))[digits]
        return keys

    def _whiten_rows(self, values: Floats) -> Floats:
        """Return the whitened columns, of shape (p, n)."""
        with np.errstate(over="ignore"):
            columns = np.subtract(values.T, self.origin[:, None], order="C")
            columns /= self.scales[:, None]
        return self.whitener @ np.clip(columns, -_MAX_COORDINATE, _MAX_COORDINATE, out=columns)


@cache
def _build_spreading_table(p: int) -> np.ndarray:
    """Return each integer below 2^`_TABLE_BITS`, with bit k moved to bit k `p`."""
    bits = np.arange(_TABLE_BITS)
    digits = (np.arange(1 << _TABLE_BITS)[:, None] >> bits) & 1
    return (digits << (bits * p)).sum(axis=1).astype(np.uint64)
