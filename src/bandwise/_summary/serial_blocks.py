"""The variance that serial dependence adds to an estimate, measured between blocks of rows.

The rows are split into contiguous blocks, each several autocorrelation times long. The variance
between the blocks' characteristic functions, over that for independent rows, is the *inflation*
at each frequency. It is about the autocorrelation time at low frequencies, and falls toward 1.

The constants are empirical. benchmarks/dependence_quality.py measures their effect.
"""

import math
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bandwise._types import Floats

MIN_BLOCK_COUNT, MAX_BLOCK_COUNT = 6, 32
TIMES_PER_BLOCK = 3  # the target block length, in autocorrelation times
# The bandwidth depends on high frequencies, which decorrelate sooner. More blocks estimate their
# inflation with less noise.
_TIMES_PER_SHORT_BLOCK = 1
_FREQUENCY_COUNT = 96
# Standard deviations of the windows that pool the variances, and that smooth their log ratio.
_POOLING_OCTAVES, _SMOOTHING_OCTAVES = 0.3, 0.7
_MAX_BATCH_VALUES = 1 << 16


class SerialBlocks(NamedTuple):
    """Rows in their original order, to be split into contiguous blocks."""

    values: Floats  # (rows, p)
    masses: Floats
    weights: Floats  # of one observation in each row
    autocorrelation_time: float  # in these rows
    periods: tuple[float | None, ...]  # of each column
    stride: int  # the rows are one in this many

    @property
    def block_count(self) -> int:
        """The number of blocks that are nearly independent."""
        return self._count_blocks(TIMES_PER_BLOCK)

    def _count_blocks(self, times_per_block: float) -> int:
        count = int(len(self.masses) / (times_per_block * self.autocorrelation_time))
        return min(max(count, MIN_BLOCK_COUNT), MAX_BLOCK_COUNT)

    @property
    def coverage_factor(self) -> float:
        """The factor on an estimated variance with which a 95% interval covers as intended.

        It corrects to first order for the correlation between adjacent blocks, and for Student's
        t with two degrees of freedom a block (a real and an imaginary part).
        """
        correlation = min(self.autocorrelation_time * self.block_count / len(self.masses) / 2, 0.5)
        return (1 + correlation) * (1 + 1.21 / (2 * self.block_count - 2)) ** 2

    def scale_masses(self, fractions: Floats) -> "SerialBlocks":
        """Return the blocks with this fraction of each row's observations."""
        return self._replace(masses=self.masses * fractions)

    def compute_frequency_inflation(self, frequencies: Floats, unit_length: float) -> Floats:
        """Return the inflation of one variable at ascending `frequencies`, which start at 0.

        The frequencies are in radians per `unit_length`.
        """
        octaves = np.linspace(
            math.log2(frequencies[1]), math.log2(frequencies[-1]), _FREQUENCY_COUNT
        )
        block_count = self._count_blocks(_TIMES_PER_SHORT_BLOCK)
        variances = self._compute_variances(
            np.array([unit_length]), 2 ** octaves[:, None], block_count
        )
        distances = (octaves[:, None] - octaves) ** 2 / 2
        inflation = self._compute_inflation(np.exp(-distances / _POOLING_OCTAVES**2), *variances)
        # Most smoothing is of the logarithm, which is nearly linear where the inflation is steep.
        window = np.exp(-distances / _SMOOTHING_OCTAVES**2)
        inflation = np.exp(window @ np.log(inflation) / window.sum(axis=1))
        return np.interp(frequencies, 2**octaves, inflation)

    def compute_kernel_inflation(self, scales: Floats, correlation: Floats) -> tuple[float, float]:
        """Return the inflation of an estimate's integrated variance, at this kernel and twice it.

        It is the mean over frequencies t, weighted by a Gaussian kernel's exp(-t' H t).
        """
        radii, directions = _build_radial_frequencies(len(scales))
        frequencies = np.linalg.solve(np.linalg.cholesky(correlation).T, directions * radii).T
        weights = radii ** len(scales) * np.exp(-np.outer([1, 4], radii**2))
        variances = self._compute_variances(scales, frequencies, self.block_count)
        inflation = self._compute_inflation(weights, *variances)
        return float(inflation[0]), float(inflation[1])

    def _compute_inflation(self, weights: Floats, observed: Floats, independent: Floats) -> Floats:
        """Return the ratio of weighted mean variances. Thinning divides its excess by `stride`."""
        ratio = weights @ observed / np.maximum(weights @ independent, 1e-300)
        return np.maximum(1 + (ratio - 1) * self.stride, 1.0)

    def _compute_variances(
        self, scales: Floats, frequencies: Floats, block_count: int
    ) -> tuple[Floats, Floats]:
        """Return the variance of the characteristic function: by blocks, and if independent.

        `frequencies` has shape (count, p), in radians per `scales`.
        """
        total = self.masses.sum()
        if not total > 0:
            return np.zeros(len(frequencies)), np.zeros(len(frequencies))
        values = np.column_stack(list(map(center_angles, self.values.T, self.periods)))
        with np.errstate(over="ignore"):
            positions = (values - np.quantile(values, 0.5, axis=0, method="lower")) / scales
        positions, masses = np.clip(positions, -1e15, 1e15), self.masses / total
        edges = np.arange(block_count + 1) * len(masses) // block_count
        sums = np.array(
            [
                _sum_phases(positions[start:stop], masses[start:stop], frequencies)
                for start, stop in pairwise(edges)
            ]
        )
        block_masses, mean = np.add.reduceat(masses, edges[:-1]), sums.sum(axis=0)
        observed = (np.abs(sums - block_masses[:, None] * mean) ** 2).sum(axis=0)
        observed /= max(1 - block_masses @ block_masses, 1 / MIN_BLOCK_COUNT)
        # The squared modulus of the mean exceeds that of the true function by its own variance.
        row_variance = np.maximum(1 - np.abs(mean) ** 2 + observed, 0)
        return observed, float(masses @ self.weights / total) * row_variance


def center_angles(values: Floats, period: float | None) -> Floats:
    """Return periodic values relative to their circular mean, so the origin has no effect."""
    if period is None:
        return values
    mean = np.angle(np.exp(2j * np.pi * (values / period)).sum()) / (2 * np.pi)
    return (values / period - mean + 0.5) % 1 * period


def _sum_phases(positions: Floats, masses: Floats, frequencies: Floats) -> np.ndarray:
    """Return the sum of mass exp(i t'x) over the rows x, for each frequency t."""
    sums, batch_size = np.zeros(len(frequencies), complex), _MAX_BATCH_VALUES // len(frequencies)
    for start in range(0, len(masses), batch_size):
        cycles = positions[start : start + batch_size] @ (frequencies.T / (2 * np.pi))
        # After range reduction single precision is sufficient, and numpy vectorizes its sine.
        phases = (cycles - np.rint(cycles)).astype(np.float32) * np.float32(2 * np.pi)
        batch_masses = masses[start : start + batch_size]
        sums += batch_masses @ np.cos(phases) + 1j * (batch_masses @ np.sin(phases))
    return sums


@cache
def _build_radial_frequencies(p: int) -> tuple[Floats, Floats]:
    """Return log-spaced radii that cover r^p exp(-r^2), and fixed unit directions (p, count)."""
    radii = np.geomspace(0.003 ** (1 / p), math.sqrt(p / 2) + 2, _FREQUENCY_COUNT)
    directions = np.random.default_rng(0).standard_normal((p, _FREQUENCY_COUNT))
    return radii, directions / np.linalg.norm(directions, axis=0)
