"""The robust fit of evenly spaced levels to values that may miss them by less than half a step.

The thresholds are empirical: see benchmarks/tie_quality.py and benchmarks/tie_stability.py.
"""

import math
from typing import NamedTuple

import numpy as np

from bandwise._numerics.jit import compile_unless_short, compile_with_caller
from bandwise._types import Floats

# A lattice leaves the middle of each step nearly empty. Offsets beyond 0.42 steps cover 16% of a
# step, and may hold a fifth of that fraction of the weight, which allows for 20% stray values.
_MAX_OFFSET, _MAX_MIDWAY_FRACTION = 0.42, 0.032
# A fit is abandoned if its window has this many values, and this fraction of their weight midway.
_MIN_ABANDONED_SIZE, _ABANDONED_MIDWAY_FRACTION = 24, 0.1
MAX_FIT_SIZE = 1024  # values; more are thinned
_INITIAL_RADIUS, _RADIUS_GROWTH, _MAX_GROWTH_ROUNDS = 4.0, 2.0, 22  # in steps
_MIN_WINDOW_SIZE = 2  # values on each side of the median in the first round
_POLISH_ROUNDS = 3
_ROBUST_SCALE_FACTOR = 4.0  # offsets beyond this multiple of their mean are down-weighted
_RIDGE_FACTOR = 1000  # times the residual sum of squares, so that noise cannot spoil a good guess
_NEGLIGIBLE_OFFSET = 1e-9
_MAX_INDEX, _MAX_RESOLVED_INDEX = 2.0**52, 2.0**40
_MAX_FLOAT_OFFSET, MIN_EXACT_FRACTION = 2e-3, 0.7  # in steps, and of the weight

# A full level has this count, and also the largest count over the divisor.
MIN_FULL_COUNT, FULL_COUNT_DIVISOR = 4, 8
# An inexact lattice is a coincidence if it puts full levels on one index, or skips an index.
_MAX_MISMATCH_FRACTION = 0.05  # of the gaps between full levels
_MAX_SHARED_LOG_RATIO = 1.0  # a smaller value on the same index is a stray
_MIN_COUNT_AROUND_SKIP = 12


class Lattice(NamedTuple):
    """The nearest level of each value, and the value's offset from it in steps."""

    step: float
    indices: Floats  # whole numbers, ascending
    offsets: Floats
    has_shared_levels: bool  # whether any level has several values
    is_exact: bool  # whether most of the weight has negligible offsets
    mean_offset: float


class LatticeFitter(NamedTuple):
    """Ascending values, weighted by their counts."""

    values: Floats
    counts: Floats
    count_cap: float  # the second largest count, so that one atom does not dominate a fit
    middle: int  # the index of the weighted median

    @classmethod
    def from_counts(cls, values: Floats, counts: Floats) -> "LatticeFitter":
        """Return the fitter for these `values`."""
        return cls(values, counts, *_locate_median(counts))

    def fit_lattice(self, guess: float, may_abandon: bool = True) -> Lattice | None:
        """Return the lattice whose step is near `guess`, or None if it does not fit."""
        indices, offsets = np.empty(len(self.values)), np.empty(len(self.values))
        fields = _regress_on_indices(*self, guess, may_abandon, indices, offsets)
        if not fields[0]:
            return None
        lattice = Lattice(fields[0], indices, offsets, *fields[1:])
        return lattice if lattice.is_exact or self._are_levels_consecutive(indices) else None

    def _are_levels_consecutive(self, indices: Floats) -> bool:
        counts = self.counts
        is_full = counts >= max(MIN_FULL_COUNT, self.count_cap / FULL_COUNT_DIVISOR)
        logs, full_indices = np.log(counts[is_full]), indices[is_full]
        is_comparable = np.abs(logs[1:] - logs[:-1]) < _MAX_SHARED_LOG_RATIO
        is_shared = (full_indices[1:] == full_indices[:-1]) & is_comparable
        is_skip = (indices[1:] - indices[:-1] > 1) & is_full[1:] & is_full[:-1]
        is_skip &= counts[1:] + counts[:-1] >= _MIN_COUNT_AROUND_SKIP
        mismatch_count = np.count_nonzero(is_shared) + np.count_nonzero(is_skip)
        return bool(mismatch_count <= max(_MAX_MISMATCH_FRACTION * len(logs), 1.0))


@compile_unless_short
def _locate_median(counts: Floats) -> tuple[float, int]:
    """Return the last two fields of `LatticeFitter`."""
    largest = cap = 1.0
    for count in counts:
        if count > cap:
            cap, largest = min(count, largest), max(count, largest)
    remainder = cap - largest
    for i in range(len(counts)):
        remainder += counts[i]
    middle = 0
    for count in counts[:-1]:
        if remainder <= 0:
            break
        remainder, middle = remainder - 2 * (count if count < cap else cap), middle + 1
    return cap, middle


@compile_unless_short
def _regress_on_indices(
    values: Floats,
    counts: Floats,
    cap: float,
    middle: int,
    guess: float,
    may_abandon: bool,
    indices: Floats,
    offsets: Floats,
) -> tuple[float, bool, bool, float]:
    """Fill `indices` and `offsets`, and return the other fields of `Lattice`, or a step of 0.

    Each round assigns the values in a window to levels and regresses them on the level index, with
    robust weights. The window grows from the median, so that a poor guess misassigns no value.
    """
    size, center, start, stop = len(values), values[middle], middle, middle
    nearby = (
        values[min(middle + _MIN_WINDOW_SIZE, size - 1)] - values[max(middle - _MIN_WINDOW_SIZE, 0)]
    )
    radius = max(_INITIAL_RADIUS * guess, nearby / 2)
    # The lattice is position = origin + slope * index, where position is in units of `guess`.
    origin, slope, scale, polish_rounds = np.nan, 1.0, 1.0, _POLISH_ROUNDS
    for _ in range(_MAX_GROWTH_ROUNDS + _POLISH_ROUNDS):
        while start > 0 and center - values[start - 1] <= radius:
            start -= 1
        while stop < size and values[stop] - center <= radius:
            stop += 1
        if np.isnan(origin):
            sine = cosine = 0.0
            for i in range(start, stop):
                angle = 2 * math.pi * ((values[i] - center) / guess)
                sine += min(counts[i], cap) * np.sin(angle)
                cosine += min(counts[i], cap) * np.cos(angle)
            origin = math.atan2(sine, cosine) / (2 * math.pi)
        total = index_sum = offset_sum = square_sum = product_sum = 0.0
        deviation_sum = error_sum = count_sum = midway_sum = 0.0
        for i in range(start, stop, (stop - start) // MAX_FIT_SIZE + 1):
            position = (values[i] - center) / guess - origin
            index = np.rint(position / slope)
            offset, count = position - slope * index, min(counts[i], cap)
            weight = count / (1 + (offset / scale) ** 2) ** 2
            total += weight
            index_sum += weight * index
            offset_sum += weight * offset
            square_sum += weight * index * index
            product_sum += weight * index * offset
            deviation_sum += weight * abs(offset)
            error_sum += weight * offset * offset
            count_sum += count
            midway_sum += count if abs(offset) > _MAX_OFFSET else 0.0
        is_testable = may_abandon and stop - start >= _MIN_ABANDONED_SIZE
        if is_testable and midway_sum - cap > _ABANDONED_MIDWAY_FRACTION * count_sum:
            return 0.0, False, False, 0.0
        variance = square_sum - index_sum * index_sum / total
        covariance = product_sum - index_sum * offset_sum / total
        change = 0.0
        if variance > 1e-9 * total:
            error_sum -= offset_sum * offset_sum / total + covariance * covariance / variance
            change = covariance / (variance + _RIDGE_FACTOR * max(error_sum, 0.0))
        origin, slope = origin + (offset_sum - change * index_sum) / total, slope + change
        scale = _ROBUST_SCALE_FACTOR * deviation_sum / total + _NEGLIGIBLE_OFFSET
        is_settled = scale < 2 * _NEGLIGIBLE_OFFSET
        if stop - start == size:
            polish_rounds -= 1
            if is_settled or not polish_rounds:
                break
        radius *= _RADIUS_GROWTH**2 if is_settled else _RADIUS_GROWTH
    for i in range(size):
        offsets[i] = ((values[i] - center) / guess - origin) / slope
    is_fit, has_shared_levels, is_exact, mean_offset = _split_positions(
        counts, cap, indices, offsets
    )
    return guess * slope if is_fit else 0.0, has_shared_levels, is_exact, mean_offset


@compile_with_caller
def _split_positions(
    counts: Floats, cap: float, indices: Floats, offsets: Floats
) -> tuple[bool, bool, bool, float]:
    """Split the positions in `offsets` into `indices` and `offsets`, and test the lattice."""
    total = midway_sum = max_midway = deviation_sum = exact_sum = 0.0
    has_shared_levels = False
    for i in range(len(counts)):
        position = min(max(offsets[i], -_MAX_INDEX), _MAX_INDEX)
        indices[i], weight = np.rint(position), min(counts[i], cap)
        # The offset of a very large index is lost, so it is no evidence.
        offsets[i] = 0.25 if abs(position) > _MAX_RESOLVED_INDEX else position - indices[i]
        total, deviation_sum = total + weight, deviation_sum + weight * abs(offsets[i])
        if not abs(offsets[i]) <= _MAX_OFFSET:
            midway_sum, max_midway = midway_sum + weight, max(max_midway, weight)
        exact_sum += weight if abs(offsets[i]) < _MAX_FLOAT_OFFSET else 0.0
        has_shared_levels |= i > 0 and indices[i] == indices[i - 1]
    is_exact = exact_sum > MIN_EXACT_FRACTION * total
    midway_sum -= max_midway if is_exact else 0.0  # that value may be an imputed mean
    is_fit = midway_sum < _MAX_MIDWAY_FRACTION * total
    return is_fit, has_shared_levels, is_exact, deviation_sum / total
