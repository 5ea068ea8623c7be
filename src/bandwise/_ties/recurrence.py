"""A shift that maps many values onto others, as when groups were rounded with different offsets.

The thresholds are empirical: see benchmarks/tie_quality.py.
"""

import math

import numpy as np

from bandwise._numerics.jit import compile_unless_short, compile_with_caller
from bandwise._ties.contrast import Contrast, Levels
from bandwise._types import Floats, Ints

_ANCHOR_COUNT = 3  # candidate shifts are distances from the fullest levels
_RECURRENCE_RADIUS, _MIN_RECURRENCE_SIZE = 80, 12  # values on each side of the median; in all
_RECURRENCE_TOLERANCE = 0.01  # of the smaller gap beside a value
MIN_RECURRENCE_FRACTION = 0.4  # of the values
# On a lattice, values recur by chance. So there the levels must be this full, and the period must
# match this much larger a fraction of the values than one step does.
_MIN_LATTICE_TIE_RATE, _MIN_RECURRENCE_GAIN = 8, 0.2
_SCREENED_VALUES = 4  # a shift is scored only if it matches one of this many beside its anchor


def find_recurrence_period(levels: Levels, contrast: Contrast, min_fraction: float) -> float:
    """Return the shift that maps the most central values onto others, or 0 below `min_fraction`."""
    counts, min_tie_rate = levels.counts, _MIN_LATTICE_TIE_RATE if levels.step else 0
    if contrast.dispersion < math.inf or contrast.tie_rate <= min_tie_rate:
        return 0.0
    if np.count_nonzero(counts > 1) < _ANCHOR_COUNT:  # the only ties are one or two atoms
        return 0.0
    start = max(_find_middle(counts) - _RECURRENCE_RADIUS, 0)
    positions = levels.positions[start : start + 2 * _RECURRENCE_RADIUS]
    if len(positions) < _MIN_RECURRENCE_SIZE:
        return 0.0
    anchors = counts[start : start + len(positions) // 2].argsort()[-_ANCHOR_COUNT:]
    return _search_shifts(positions, anchors, levels.step, min_fraction)


def _find_middle(counts: Floats) -> int:
    """Return the median level, with each weighted by the root of its count."""
    stride = len(counts) // (4 * _RECURRENCE_RADIUS) + 1
    ranks = np.sqrt(counts[::stride]).cumsum()
    return stride * int(ranks.searchsorted(ranks[-1] / 2))


@compile_unless_short
def _search_shifts(positions: Floats, anchors: Ints, step: float, min_fraction: float) -> float:
    size, period = len(positions), 0.0
    if step:
        step_fraction = max(
            _count_matches(positions, 0, size, step) / size, MIN_RECURRENCE_FRACTION
        )
        min_fraction = max(min_fraction, step_fraction + _MIN_RECURRENCE_GAIN)
    for anchor in anchors:
        for partner in range(anchor + 1, min(anchor + size // 3, size)):
            shift = positions[partner] - positions[anchor]
            if _count_matches(positions, anchor + 1, anchor + 1 + _SCREENED_VALUES, shift):
                fraction = _count_matches(positions, 0, size, shift) / size
                if fraction > min_fraction:
                    period, min_fraction = shift, fraction
    return period


@compile_with_caller
def _count_matches(positions: Floats, start: int, stop: int, shift: float) -> int:
    """Count the `positions` from `start` to `stop` that have another one `shift` above them."""
    match_count, other, last = 0, start, len(positions) - 1
    for i in range(start, min(stop, last)):
        gap = positions[i + 1] - positions[i]
        tolerance = _RECURRENCE_TOLERANCE * (
            min(gap, positions[i] - positions[i - 1]) if i else gap
        )
        while other < last and positions[other] < positions[i] + shift - tolerance:
            other += 1
        match_count += other != i and abs(positions[other] - positions[i] - shift) < tolerance
    return match_count
