"""The factor by which serial dependence raises the variance of the weight in a window."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bandwise._summary.dependence import DependenceDiagnosis
from bandwise._summary.serial_blocks import SerialBlocks
from bandwise._types import Floats

# Empirical; see benchmarks/inference_quality.py. A series of n rows underestimates its
# autocorrelation time by a multiple of time / n, and blocks their variance by one of time / length.
_SHORT_SERIES_BIAS, _BLOCK_BIAS, _MAX_BIAS_CORRECTION = 15, 0.75, 2.0
_TIMES_PER_INDEPENDENT_BLOCK, _MIN_DEGREES_OF_FREEDOM = 3, 2
_QUANTILE_COUNT = 128
_CONTRAST_CELL_COUNTS = np.array([1, 2, 4, 8, 16, 32, 48])


class BlockVariance(NamedTuple):
    """Estimates variances from the differences between contiguous blocks of rows."""

    blocks: SerialBlocks
    bias_correction: float  # for the correlation between adjacent blocks
    degrees_of_freedom: float  # of one variance estimate

    @classmethod
    def from_diagnosis(cls, diagnosis: DependenceDiagnosis) -> "BlockVariance | None":
        """Return the estimator, or None for independent rows."""
        if (blocks := diagnosis.blocks) is None:
            return None
        block_length = len(blocks.values) * blocks.stride / blocks.block_count
        time = diagnosis.autocorrelation_time
        time *= 1 + _SHORT_SERIES_BIAS * time / (len(blocks.values) * blocks.stride)
        correction = 1 + _BLOCK_BIAS * (time - 1) / block_length
        # In a short series, blocks are too short to be independent.
        independent_count = (
            blocks.block_count * block_length / (_TIMES_PER_INDEPENDENT_BLOCK * time)
        )
        degrees = min(blocks.block_count - 1, max(independent_count, _MIN_DEGREES_OF_FREEDOM))
        return cls(blocks, min(correction, _MAX_BIAS_CORRECTION), degrees)

    @property
    def excess_time(self) -> float:
        """The autocorrelation time less 1, and at least a small positive number."""
        return max((self.blocks.autocorrelation_time - 1) * self.blocks.stride, 0.1)

    def compute_cumulative_weights(self, thresholds: Floats, side: str) -> Floats:
        """Return each block's normalized weight below ("left") or through ("right") thresholds."""
        blocks = self.blocks
        cells = thresholds.searchsorted(blocks.values[:, 0], "right" if side == "left" else "left")
        edges = np.arange(blocks.block_count + 1) * len(cells) // blocks.block_count
        weights = [
            np.bincount(cells[start:stop], blocks.masses[start:stop], len(thresholds) + 1)
            for start, stop in pairwise(edges)
        ]
        return np.cumsum(weights, axis=1)[:, :-1] / blocks.masses.sum()

    def compute_variances(self, block_sums: Floats) -> Floats:
        """Return the variance of each column's total, in units of 1 / (Kish's sample size).

        `block_sums` has one row for each block, of sums of weights times a function of the value.
        """
        blocks, total = self.blocks, self.blocks.masses.sum()
        fractions = self.compute_cumulative_weights(np.array([np.inf]), "right")
        deviations = block_sums - fractions * block_sums.sum(axis=0)
        variances = (deviations**2).sum(axis=0) / max(1 - (fractions**2).sum(), 0.1)
        return variances * total * total / (blocks.masses @ blocks.weights)

    def compute_inflation(self, variances: Floats, independent_variances: Floats) -> Floats:
        """Return the factor on the variance of the whole series. It is at least 1."""
        ratios = variances / np.maximum(independent_variances, 1e-300)
        return 1 + np.maximum(ratios - 1, 0) * self.blocks.stride * self.bias_correction

    def compute_contrast_inflation(self, masses: Floats) -> Floats:
        """Return the mean inflation of the difference between two windows of each of `masses`."""
        levels = np.linspace(0, 1, _QUANTILE_COUNT + 1)
        thresholds = np.quantile(self.blocks.values[:, 0], levels)
        cumulative = self.compute_cumulative_weights(thresholds, "right")
        inflations = []
        for size in _CONTRAST_CELL_COUNTS:
            windows = cumulative[:, size:] - cumulative[:, :-size]
            offset = size + size // 3
            first, second = windows[:, :-offset], windows[:, offset:]
            variance = self.compute_variances(first - second).sum()
            inflations.append(self.compute_inflation(variance, (first + second).sum()))
        log_masses = np.log(_CONTRAST_CELL_COUNTS / _QUANTILE_COUNT)
        return np.interp(np.log(masses), log_masses, np.maximum.accumulate(inflations))


def convert_t_to_z(t_scores: Floats, degrees_of_freedom: Floats | float) -> Floats:
    """Return normal deviates with about the same tail probabilities as Student's `t_scores`."""
    squares = (degrees_of_freedom - 0.5) * np.log1p(t_scores**2 / degrees_of_freedom)
    return np.copysign(np.sqrt(squares), t_scores)


def convert_z_to_t(z_score: float, degrees_of_freedom: float) -> float:
    """Invert `convert_t_to_z`."""
    square = degrees_of_freedom * math.expm1(z_score**2 / (degrees_of_freedom - 0.5))
    return math.copysign(math.sqrt(square), z_score)
