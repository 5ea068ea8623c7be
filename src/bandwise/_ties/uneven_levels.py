"""Unevenly spaced rounding levels: significant digits, transformed integers, frequency tables.

Such levels have similar gaps on both sides, whereas duplicated rows lie at random positions. The
thresholds are empirical: see benchmarks/tie_quality.py.
"""

import math
from typing import NamedTuple

import numpy as np

from bandwise._numerics.jit import compile_unless_short
from bandwise._types import Floats, Ints

# The ratio of the smaller to the larger of two independent exponential gaps has this mean and about
# this standard deviation. Levels must exceed the mean by a margin, and by some standard errors.
_RANDOM_GAP_RATIO, _GAP_RATIO_DEVIATION = 2 * math.log(2) - 1, 0.3
_MIN_RATIO_MARGIN, _MIN_RATIO_Z_SCORE = 0.2, 3.2
_SMOOTH_GAP_RATIO = 0.92  # above this, neighboring levels have comparable counts
_MIN_TESTABLE_LEVELS = 8  # fewer values are levels if their counts are large and unequal
_MIN_MEAN_COUNT, _MIN_COUNT_VARIATION = 5, 0.1
_MIN_ISOLATION_STEPS = 3.5  # on a finer lattice, a level has no value this near
# Levels must hold this fraction of the ties, unless their mean gap ratio is this high.
_MIN_ISOLATED_FRACTION, _MIN_PARTIAL_GAP_RATIO = 0.6, 0.75
_MAX_STRAY_FRACTION = 0.1  # of the rows
_MIN_COUNT_AROUND_STRAY = 6  # a single row between two levels this full is not a level
_MAX_SMOOTH_SQUARED_Z_SCORE = 0.6  # a median; that of a standard normal is 0.455
_MAX_GAP_GROWTH = 2  # a gap over this multiple of both adjacent gaps contains empty levels


class UnevenLevels(NamedTuple):
    """The level of each value, and the distances from each level to its neighbors."""

    indices: Ints
    positions: Floats
    gaps_below: Floats
    gaps_above: Floats
    is_smooth: bool  # whether the gaps change slowly
    # Whether the levels are the midpoints of irregular bins. Otherwise values were rounded to the
    # nearest level, and its interval ends halfway to each neighbor.
    are_bin_midpoints: bool


def find_uneven_levels(values: Floats, counts: Floats, step: float) -> UnevenLevels | None:
    """Return the levels of ascending `values`, or None if the ties look like duplicate rows.

    If the values lie on a lattice with this `step`, only isolated ties are evidence.
    """
    levels, level_counts = values, counts
    is_stray = np.zeros(len(counts), bool)
    stray_count = _mark_strays(counts, is_stray)
    if stray_count and stray_count < _MAX_STRAY_FRACTION * counts.sum():
        levels, level_counts = values[~is_stray], counts[~is_stray]
    if len(levels) < _MIN_TESTABLE_LEVELS:
        mean_ratio, mean_count = 0.0, level_counts.mean()
        if mean_count < _MIN_MEAN_COUNT or level_counts.std() < _MIN_COUNT_VARIATION * mean_count:
            return None
    elif not (mean_ratio := _measure_regularity(levels, level_counts, _MIN_ISOLATION_STEPS * step)):
        return None
    gaps = levels[1:] - levels[:-1]
    indices = (levels[:-1] + gaps / 2).searchsorted(values)
    is_smooth = mean_ratio > _SMOOTH_GAP_RATIO
    padded = np.concatenate([gaps[1:2], gaps, gaps[-2:-1]]) if len(gaps) > 1 else gaps.repeat(3)
    gaps = np.minimum(gaps, _MAX_GAP_GROWTH * np.maximum(padded[:-2], padded[2:]))
    below, above = np.append(gaps[0], gaps), np.append(gaps, gaps[-1])
    are_bin_midpoints = not is_smooth and _is_density_ragged(level_counts, below + above)
    return UnevenLevels(indices, levels, below, above, is_smooth, are_bin_midpoints)


def _is_density_ragged(counts: Floats, widths: Floats) -> bool:
    """Return whether count / width varies more than Poisson noise does, at the fuller levels."""
    if len(counts) < _MIN_TESTABLE_LEVELS:
        return False
    variances = 1 / counts[:-2] + 4 / counts[1:-1] + 1 / counts[2:]
    squared_z_scores = np.diff(np.log(counts) - np.log(widths), 2) ** 2 / variances
    is_full = counts[1:-1] >= np.median(counts[1:-1])
    return bool(np.median(squared_z_scores[is_full]) > _MAX_SMOOTH_SQUARED_Z_SCORE)


@compile_unless_short
def _mark_strays(counts: Floats, is_stray: np.ndarray) -> int:
    """Mark each run of single rows between two full levels, and return the number of rows."""
    stray_count = 0
    for start in range(len(counts)):
        if counts[start] >= _MIN_COUNT_AROUND_STRAY:
            stop = start + 1
            while stop < len(counts) and counts[stop] <= 1:
                stop += 1
            if stop < len(counts) and counts[stop] >= _MIN_COUNT_AROUND_STRAY:
                for index in range(start + 1, stop):
                    is_stray[index], stray_count = True, stray_count + 1
    return stray_count


@compile_unless_short
def _measure_regularity(levels: Floats, counts: Floats, min_gap: float) -> float:
    """Return the mean ratio of the gaps beside tied `levels`, or 0 if chance explains it.

    Each gap is reduced by `min_gap`, and a level with a smaller gap is not isolated.
    """
    all_weight_sum = weight_sum = square_sum = ratio_sum = 0.0
    for i in range(len(levels) - 2):
        below, above = levels[i + 1] - levels[i] - min_gap, levels[i + 2] - levels[i + 1] - min_gap
        smaller, larger = (below, above) if below < above else (above, below)
        weight = np.sqrt(counts[i + 1] - 1)
        all_weight_sum += weight
        weight, ratio = (weight, smaller / larger) if smaller > 0 else (0.0, 0.0)
        weight_sum, square_sum = weight_sum + weight, square_sum + weight * weight
        ratio_sum += weight * ratio
    if not weight_sum:
        return 0.0
    mean_ratio = ratio_sum / weight_sum
    if mean_ratio < _MIN_PARTIAL_GAP_RATIO and weight_sum < _MIN_ISOLATED_FRACTION * all_weight_sum:
        return 0.0
    error = _GAP_RATIO_DEVIATION * np.sqrt(square_sum) / weight_sum
    margin = max(_MIN_RATIO_MARGIN, _MIN_RATIO_Z_SCORE * error)
    return mean_ratio if mean_ratio > _RANDOM_GAP_RATIO + margin else 0.0
