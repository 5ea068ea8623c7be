"""Counts that are too large at regular intervals.

One test covers heaping on round numbers, mixed precision, partly rounded data, favored price
endings and rounding with group offsets. The thresholds are empirical: see
benchmarks/tie_quality.py and benchmarks/tie_stability.py.
"""

from typing import NamedTuple

import numpy as np

from bandwise._numerics.jit import compile_unless_short, compile_with_caller
from bandwise._ties.comb import MAX_PHASE_COUNT, MIN_HEAP_COUNT, MIN_PARTNER_Z_SCORE, search_comb
from bandwise._ties.contrast import (
    OUTLIER_RATIO,
    Contrast,
    Levels,
    find_level,
)
from bandwise._ties.recurrence import MIN_RECURRENCE_FRACTION, find_recurrence_period
from bandwise._types import Floats, Ints

_MIN_PHASE_SCORE = 3.0  # in standard errors
_MIN_ALTERNATING_COUNT = 9  # at every second level, where a few modes would show no shoulders
_MIN_EXCESS_RATIO = 0.35  # of the count at the other heaps, if one heap dominates
_MIN_CHANCE_MULTIPLE = 6  # of the values that a comb would meet off a lattice
_MIN_RAISED_FRACTION = 0.6  # of the teeth, weighted by the roots of their counts
_MIN_COUNT_FOR_DIPS = 30
_MIN_RAISED_RATIO = 1.05  # of the count of a raised tooth to its smaller neighbor
# Heaps grow with the rows around them, and atoms do not. The slope of log(excess) on log(rows
# around) is tested if those rows are this many, this variable, and the heaps this large.
_MIN_HEAP_SLOPE = 0.3
_MAX_DIGIT_PERIOD = 10  # in steps; a period this short is a preference for digits, so is not tested
_MIN_BACKGROUND_FRACTION, _MIN_LOG_BACKGROUND_VARIANCE, _MIN_TESTABLE_EXCESS = 0.2, 0.1, 15


class Heaps(NamedTuple):
    """The levels that have an excess count, and the period over which it was rounded."""

    indices: Ints
    excess_counts: Floats
    period: float


def find_heaps(
    levels: Levels, contrast: Contrast, min_recurrence: float = MIN_RECURRENCE_FRACTION
) -> Heaps | None:
    """Return the heaps with the most significant period, or None if chance explains them.

    If a shift maps more than `min_recurrence` of the values onto others, all rows are heaps.
    """
    heaps = find_comb_heaps(levels, contrast)
    if not (heaps and levels.step) and (
        period := find_recurrence_period(levels, contrast, min_recurrence)
    ):
        return Heaps(np.arange(len(levels.counts)), levels.counts, period)
    return heaps


def find_comb_heaps(levels: Levels, contrast: Contrast) -> Heaps | None:
    """Return the heaps that stand above their neighbors on the best comb, or None."""
    positions, counts, step, _ = levels
    left, right, _, z_scores = contrast[:4]
    if not (comb := search_comb(levels, contrast)):
        return None
    excess_counts, phases = np.zeros(len(counts)), np.empty(len(counts), np.int64)
    if not _measure_heaps(
        positions, counts, step, left, right, z_scores, *comb, phases, excess_counts
    ):
        return None
    indices = (excess_counts > 0).nonzero()[0]
    heaps = Heaps(indices, excess_counts[indices], comb.period)
    if comb.period <= _MAX_DIGIT_PERIOD * step:
        return heaps
    background = levels._replace(counts=counts - excess_counts)
    return heaps if _grows_with_background(background, heaps, phases[indices] == 0) else None


@compile_unless_short
def _measure_heaps(
    positions: Floats,
    counts: Floats,
    step: float,
    lefts: Floats,
    rights: Floats,
    z_scores: Floats,
    anchor: float,
    period: float,
    variance: float,
    z_score_limit: float,
    phases: Ints,
    excess_counts: Floats,
) -> bool:
    """Fill each level's phase in the period and its excess count. Return whether they are heaps.

    They are if most of the levels at phase 0 stand out, and not only one atom or a few.
    """
    phase_count = min(round(period), MAX_PHASE_COUNT) if step == 1 else MAX_PHASE_COUNT
    sums, sizes = np.zeros(phase_count), np.zeros(phase_count)
    total = weight_sum = raised_weight_sum = 0.0
    significant_count = 0
    for i in range(len(counts)):
        cycles = (positions[i] - anchor) / period
        cycles = cycles - np.floor(cycles) if abs(cycles) < np.inf else 0.5
        phase = phases[i] = int(cycles * phase_count + 0.5) % phase_count
        z_score = min(max(z_scores[i], -z_score_limit), z_score_limit)
        total, sums[phase], sizes[phase] = (
            total + z_score,
            sums[phase] + z_score,
            sizes[phase] + (z_score != 0),
        )
        if phase == 0:
            weight_sum += np.sqrt(counts[i])
            if z_score >= 0 and _is_raised(positions, counts, step, i, lefts[i], rights[i]):
                raised_weight_sum += np.sqrt(counts[i])
                significant_count += z_score > MIN_PARTNER_Z_SCORE
    min_count = _MIN_ALTERNATING_COUNT if step == 1 and period == 2 else MIN_HEAP_COUNT
    if raised_weight_sum < _MIN_RAISED_FRACTION * weight_sum or significant_count < min_count:
        return False

    for phase in range(phase_count):  # `sums` becomes positive at the phases that have heaps
        sums[phase] -= total / phase_count + _MIN_PHASE_SCORE * np.sqrt(max(sizes[phase], variance))
    sums[0] = 1.0
    excess_sum = count_sum = max_excess = count_at_max = 0.0
    for i in range(len(counts)):
        if sums[phases[i]] > 0 and (step or counts[i] > 1):  # single rows meet teeth by chance
            below, above = find_level(positions, step, i, -1), find_level(positions, step, i, 1)
            left, right = lefts[i], rights[i]  # a neighbor that is a heap is replaced by the other
            is_left_heap, is_right_heap = (
                below >= 0 and sums[phases[below]] > 0,
                above >= 0 and sums[phases[above]] > 0,
            )
            left = left if not is_left_heap else 0.0 if is_right_heap else right
            right = left if is_right_heap else right
            is_beside_atom = max(left, right) > OUTLIER_RATIO * (min(left, right) + 2)
            excess = counts[i] - (min(left, right) if is_beside_atom else (left + right) / 2)
            if excess > 0:
                excess_counts[i], excess_sum, count_sum = (
                    excess,
                    excess_sum + excess,
                    count_sum + counts[i],
                )
            if excess > max_excess:
                max_excess, count_at_max = excess, counts[i]
    other_excess = excess_sum - max_excess
    return max_excess > 0 and other_excess >= min(
        max_excess, _MIN_EXCESS_RATIO * (count_sum - count_at_max)
    )


@compile_with_caller
def _is_raised(
    positions: Floats, counts: Floats, step: float, index: int, left: float, right: float
) -> bool:
    """Return whether the level at `index` stands above its neighbors `left` and `right`."""
    count, smaller = counts[index], min(left, right)
    if count <= _MIN_RAISED_RATIO * smaller:
        return False
    if smaller < _MIN_COUNT_FOR_DIPS or max(left, right) > OUTLIER_RATIO * count:
        return True
    # Curvature also raises a full level above its neighbors, but then they are not dips in turn.
    below, above = find_level(positions, step, index, -2), find_level(positions, step, index, 2)
    return min(below, above) >= 0 and left * right < count * np.sqrt(counts[below] * counts[above])


def _grows_with_background(background: Levels, heaps: Heaps, is_tested: np.ndarray) -> bool:
    """Return False if the excess counts are unrelated to the rows around them, as atoms are."""
    excess = heaps.excess_counts[is_tested]
    if np.count_nonzero(excess >= _MIN_TESTABLE_EXCESS) < MIN_HEAP_COUNT:
        return True
    nearby = background.sum_counts_around(
        background.positions[heaps.indices[is_tested]], heaps.period
    )
    if nearby.sum() < _MIN_BACKGROUND_FRACTION * excess.sum():
        return True
    weights = (excess - 1).clip(0, _MIN_TESTABLE_EXCESS)
    weights[excess.argmax()] = 0  # it may include an atom
    weights /= weights.sum()
    deviations = np.log1p(nearby)
    deviations -= weights @ deviations
    variance, covariance = weights @ deviations**2, weights @ (deviations * np.log1p(excess))
    return bool(variance < _MIN_LOG_BACKGROUND_VARIANCE or covariance > _MIN_HEAP_SLOPE * variance)
