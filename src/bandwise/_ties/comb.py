"""The search for evenly spaced positions at which the counts are higher than their neighbors'.

The thresholds are empirical: see benchmarks/tie_quality.py and benchmarks/tie_stability.py.
"""

from typing import NamedTuple

import numpy as np

from bandwise._numerics.jit import compile_unless_short, compile_with_caller
from bandwise._ties.contrast import POSITION_TOLERANCE, Contrast, Levels
from bandwise._types import Floats, Ints

_MIN_Z_SCORE_LIMIT = 4.0
# A candidate period is the distance from an anchor, one of the highest levels, to a partner.
_MIN_ANCHOR_Z_SCORE, _ANCHOR_COUNT, _MAX_ANCHOR_COUNT = 2.0, 3, 8
MIN_PARTNER_Z_SCORE, _PARTNER_Z_RATIO, _PARTNERS_PER_SIDE = 0.9, 0.4, 24
_WINDOW_RADIUS = 512  # levels on each side of the anchor that score a period
# In standard errors. Heaps at one period make a coarser one likely, so it needs less evidence.
_MIN_PERIOD_SCORE, _MIN_NESTED_PERIOD_SCORE = 3.7, 3.3
_SELECTION_SLOPE, _MAX_SHORT_WINDOW = 1.5, 60
MIN_HEAP_COUNT = 3
_MIN_CHANCE_MULTIPLE = 6  # of the values that a comb would meet off a lattice
MAX_PHASE_COUNT = round(0.5 / POSITION_TOLERANCE)


class Comb(NamedTuple):
    """The positions anchor + k * period, for whole k. They are its *teeth*."""

    anchor: float
    period: float
    variance: float  # of the sum of the z-scores at one phase of the period
    z_score_limit: float  # clipping to it keeps one or two atoms from making a period significant


def search_comb(levels: Levels, contrast: Contrast) -> Comb | None:
    """Return the comb with the highest significant sum of z-scores, or None."""
    if contrast.max_z_score < _MIN_ANCHOR_Z_SCORE:
        return None
    positions, z_scores = levels.positions, contrast.z_scores
    if not levels.step or len(positions) > 2 * _WINDOW_RADIUS:
        indices = (np.abs(z_scores) > MIN_PARTNER_Z_SCORE).nonzero()[0]
        positions, z_scores = positions[indices], z_scores[indices]
    if len(positions) < MIN_HEAP_COUNT:
        return None
    clipped = z_scores.copy()
    clipped.sort()
    # Equal z-scores are all anchors, so that the result does not depend on the sign of the data.
    anchors = (z_scores >= clipped[-_ANCHOR_COUNT]).nonzero()[0]
    if len(anchors) > _MAX_ANCHOR_COUNT:
        anchors = anchors[z_scores[anchors].argsort(kind="stable")[-_MAX_ANCHOR_COUNT:]]
    limit = max(_MIN_Z_SCORE_LIMIT, float(clipped[-_ANCHOR_COUNT]))
    anchor, period, variance = _search_periods(
        positions, z_scores, anchors, levels.step, limit, clipped
    )
    return Comb(anchor, period, variance, limit) if period else None


@compile_unless_short
def _search_periods(
    positions: Floats, z_scores: Floats, anchors: Ints, step: float, limit: float, clipped: Floats
) -> tuple[float, float, float]:
    """Return the first three fields of the best `Comb`, or a period of 0. This fills `clipped`."""
    for i in range(len(clipped)):
        clipped[i] = min(max(z_scores[i], -limit), limit)
    min_score = _MIN_PERIOD_SCORE if step == 0 or step == 1 else _MIN_NESTED_PERIOD_SCORE
    best_height = best_anchor = best_period = best_variance = 0.0
    for anchor in anchors:
        min_z_score = max(
            MIN_PARTNER_Z_SCORE, _PARTNER_Z_RATIO * min(clipped[anchor], 2 * _MIN_Z_SCORE_LIMIT)
        )
        start, stop = max(anchor - _WINDOW_RADIUS, 0), min(anchor + _WINDOW_RADIUS, len(positions))
        min_tooth_count = float(MIN_HEAP_COUNT)
        if not step:
            min_tooth_count += max(_MIN_CHANCE_MULTIPLE * (stop - start) / MAX_PHASE_COUNT - 1, 0.0)
        max_period = (positions[stop - 1] - positions[start]) / (min_tooth_count - 1)
        for direction in range(-1, 2, 2):
            partner, tried_count = anchor + direction, 0
            while start <= partner < stop and tried_count < _PARTNERS_PER_SIDE:
                period = abs(positions[partner] - positions[anchor])
                if period > max_period:
                    break
                if clipped[partner] > min_z_score and period > 1.5 * step:
                    tried_count += 1
                    score, variance, height, raised_count = _score_comb(
                        positions, clipped, anchors, anchor, start, stop, period, step
                    )
                    is_significant = score > min_score and raised_count >= min_tooth_count
                    if is_significant and height > best_height:
                        best_height, best_variance = height, variance
                        best_anchor, best_period = positions[anchor], period
                partner += direction
    return best_anchor, best_period, best_variance


@compile_with_caller
def _score_comb(
    positions: Floats,
    z_scores: Floats,
    anchors: Ints,
    anchor: int,
    start: int,
    stop: int,
    period: float,
    step: float,
) -> tuple[float, float, float, float]:
    """Score the comb through `anchor` on the levels from `start` to `stop`.

    Returns the standardized sum of the z-scores on its teeth, the variance of that sum, the sum
    standardized as if the counts were Poisson, and the number of raised teeth. The variance comes
    from the positive z-scores at the other phases, since heaps cause the negative ones beside them.
    """
    phase_count = period / step if step else float(MAX_PHASE_COUNT)
    tolerance = POSITION_TOLERANCE / phase_count if step else POSITION_TOLERANCE
    origin, frequency, rival_z_score = positions[anchor], 1 / period, z_scores[anchor] / 3
    total = comb_sum = other_square_sum = 0.0
    tooth_count = informative_count = raised_count = rival_count = 0.0
    window, window_z_scores = positions[start:stop], z_scores[start:stop]
    previous = np.inf
    for i in range(len(window)):
        z_score, cycles = window_z_scores[i], (window[i] - origin) * frequency
        # A tooth is one value, although a long period would put a dense region on one tooth.
        is_tooth = (abs(cycles - np.rint(cycles)) < tolerance) & (
            abs(cycles - previous) > 2 * tolerance
        )
        total, previous = total + z_score, cycles
        comb_sum += z_score if is_tooth else 0.0
        tooth_count += 1.0 if is_tooth else 0.0
        informative_count += 1.0 if is_tooth & (z_score != 0) else 0.0
        raised_count += 1.0 if is_tooth & (z_score > MIN_PARTNER_Z_SCORE) else 0.0
        other = 0.0 if is_tooth else z_score
        rival_count += 1.0 if other > rival_z_score else 0.0
        other_square_sum += 2 * other * other if other > 0 else 0.0
    max_other = 0.0  # it may be an atom
    for other_anchor in anchors:
        cycles = (positions[other_anchor] - origin) * frequency
        if start <= other_anchor < stop and abs(cycles - np.rint(cycles)) >= tolerance:
            max_other = max(max_other, z_scores[other_anchor])
    other_square_sum = max(other_square_sum - 2 * max_other * max_other, 0.0)
    # Adjacent z-scores are correlated, which raises the variance for periods of a few steps.
    variance = max(
        other_square_sum / (phase_count - 1), informative_count * (1 + 6 / phase_count**2)
    )
    # The anchor and its partner were selected for their z-scores, which this term offsets. It grows
    # with the number of candidates, as their maximum does. Without a step, only the values
    # comparable to the anchor could have made a comb by chance.
    other_count = len(window) - tooth_count if step else rival_count + 3
    selection_factor = 2 + _SELECTION_SLOPE * np.log(max(other_count / _MAX_SHORT_WINDOW, 1.0))
    variance += selection_factor * max(other_square_sum / max(other_count, 1.0), 1.0)
    score = (comb_sum - total / phase_count) / np.sqrt(variance)
    return score, variance, comb_sum / np.sqrt(tooth_count + 2), raised_count
