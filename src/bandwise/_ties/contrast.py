"""Each level's count beside those of its neighbors: the evidence for heaps, atoms and repeats.

The thresholds are empirical: see benchmarks/tie_quality.py.
"""

import math
from typing import NamedTuple

import numpy as np

from bandwise._numerics.jit import compile_unless_short, compile_with_caller
from bandwise._types import Floats

POSITION_TOLERANCE = 2e-3  # relative to a step or period; it covers float32 error
# A narrow mode also raises its neighbors above theirs. A heap or an atom does so by at most this
# fraction of its own excess.
MAX_SHOULDER_RATIO = 0.3
_MIN_ISOLATED_COUNT = 3
OUTLIER_RATIO = 2.5  # a neighbor this much larger than the other, plus 2, is taken for an atom
_MIN_VARIANCE = 0.3
_LISTING_VARIANCE = 1.2  # only values that occur are listed, which lowers the variance by this
_MIN_INFORMATIVE_MEAN = 2.0  # levels with smaller mean counts say little about dispersion
_MIN_INFORMATIVE_LEVELS = 12
_MAX_SQUARED_Z_SCORE, _CLIPPED_MEAN = 4.0, 0.92  # E min(Z^2, 4) for a standard normal Z
_LOW_COUNT_ALLOWANCE = 1.4  # for the noise in the dispersion of half of the levels
_CONVERGED_RATIO = 1.01
_MIN_DENSE_FRACTION, _MIN_DENSE_COUNT = 0.8, 5.0


class Levels(NamedTuple):
    """Counts at ascending positions. Levels that are `step` apart are neighbors."""

    positions: Floats
    counts: Floats
    step: float  # 0 if no level has a neighbor
    # If the levels come from a sample of the rows, a missing neighbor is known to be empty only
    # beside a count this large.
    min_count_for_empty: float = 0.0

    def sum_counts_around(self, positions: Floats, width: float) -> Floats:
        """Return the total count in an interval of this `width` around each of `positions`."""
        cumulative = np.concatenate([[0.0], self.counts.cumsum()])
        starts = self.positions.searchsorted(positions - width / 2)
        return cumulative[self.positions.searchsorted(positions + width / 2)] - cumulative[starts]


class Contrast(NamedTuple):
    """The counts of each level's two neighbors, and statistics of the differences from them."""

    left: Floats
    right: Floats
    variances: Floats  # of a count less the mean of its neighbors, were the counts Poisson
    z_scores: Floats
    max_z_score: float
    isolated_count: int  # of levels that have several rows and no neighbor
    tie_rate: float  # the mean number of other rows at a row's level
    # The variance of the counts relative to Poisson, or infinity if most levels are nearly empty.
    dispersion: float


def compute_contrast(levels: Levels) -> Contrast:
    """Compare each count with the counts one step away."""
    return Contrast(*_compare_with_neighbors(*levels))


@compile_with_caller
def find_level(positions: Floats, step: float, index: int, step_count: int) -> int:
    """Return the index of the level that is `step_count` steps from that at `index`, or -1."""
    direction, distance = 1 if step_count > 0 else -1, abs(step_count) * step
    other = index + direction
    while 0 <= other < len(positions):
        error = abs(positions[other] - positions[index]) - distance
        if error > -POSITION_TOLERANCE * step:
            return other if error < POSITION_TOLERANCE * step else -1
        other += direction
    return -1


@compile_unless_short
def _compare_with_neighbors(
    positions: Floats, counts: Floats, step: float, min_count_for_empty: float
) -> tuple[Floats, Floats, Floats, Floats, float, int, float, float]:
    size, tolerance = len(counts), POSITION_TOLERANCE * step
    left, right, means = np.empty(size), np.empty(size), np.empty(size)
    variances, z_scores = np.empty(size), np.empty(size)
    total = pair_sum = 0.0
    for i in range(size):
        left[i] = right[i] = z_scores[i] = 0.0
        total, pair_sum = total + counts[i], pair_sum + counts[i] * max(counts[i] - 1, 0.0)
    first = 0
    for i in range(size if step else 0):
        while first < size and positions[first] - positions[i] < step - tolerance:
            first += 1
        j = first
        while j < size and positions[j] - positions[i] < step + tolerance:
            right[i] += counts[j]
            left[j] += counts[i]
            j += 1
    left[0], right[-1] = right[0], left[-1]

    max_z_score, isolated_count = 0.0, 0
    for i in range(size):
        count = counts[i]
        is_unknown = count < min_count_for_empty and not (left[i] and right[i])
        if is_unknown:
            left[i], right[i] = left[i] or count, right[i] or count
        smaller, larger = min(left[i], right[i]), max(left[i], right[i])
        is_beside_atom = larger > OUTLIER_RATIO * (max(count, smaller) + 2)
        mean = smaller if is_beside_atom else (smaller + larger) / 2
        means[i] = np.nan if is_unknown else mean  # NaN is left out of the dispersion
        variances[i] = max(count / 2 + mean - _LISTING_VARIANCE, _MIN_VARIANCE)
        # Below this count, part of the level or of its neighbors may be unsampled.
        if count >= 2 * min_count_for_empty:
            listed_mean = mean / -math.expm1(-mean) if mean else 1.0  # of a positive Poisson count
            z_scores[i] = (count - listed_mean) / np.sqrt(max(count / 2 + mean, 1.0))
            max_z_score = max(max_z_score, z_scores[i])
        isolated_count += (larger == 0) & (count >= _MIN_ISOLATED_COUNT)
    dispersion = _estimate_dispersion(counts, left, right, means, variances) if step else np.inf
    return (
        left,
        right,
        variances,
        z_scores,
        max_z_score,
        isolated_count,
        pair_sum / total,
        dispersion,
    )


@compile_with_caller
def _estimate_dispersion(
    counts: Floats, left: Floats, right: Floats, means: Floats, variances: Floats
) -> float:
    """Return a clipped mean of the squared z-scores, or infinity unless the levels are dense.

    Fine detail in the density raises the z-scores too, but mostly where the counts are large. So
    the levels with the smaller counts set an upper limit.
    """
    total = dense_sum = neighbor_sum = log_sum = 0.0
    informative_count = 0
    for i in range(len(counts)):
        neighbor_count = max(left[i], right[i])
        count = min(counts[i], 4 * neighbor_count + _MIN_DENSE_COUNT)  # clip an atom
        total += count
        dense_sum += count if min(left[i], right[i]) else 0.0
        neighbor_sum += count * neighbor_count
        mean = (counts[i] + 2 * means[i]) / 3
        if mean >= _MIN_INFORMATIVE_MEAN and 0 < i < len(counts) - 1:
            log_sum, informative_count = log_sum + math.log(mean), informative_count + 1
    if dense_sum < _MIN_DENSE_FRACTION * total or neighbor_sum < _MIN_DENSE_COUNT * total:
        return np.inf
    if informative_count < _MIN_INFORMATIVE_LEVELS:
        return 1.0
    typical_mean, dispersion = math.exp(log_sum / informative_count), 1.0
    for _ in range(8):
        square_sum, low_sum, low_count = 0.0, 0.0, 0
        for i in range(1, len(counts) - 1):  # at an end, a slope would look like noise
            mean = (counts[i] + 2 * means[i]) / 3
            if mean >= _MIN_INFORMATIVE_MEAN:
                square = (counts[i] - means[i]) ** 2 / variances[i]
                square = min(square, _MAX_SQUARED_Z_SCORE * dispersion) / _CLIPPED_MEAN
                square_sum += square
                if mean <= typical_mean * (1 + 1e-9):
                    low_sum, low_count = low_sum + square, low_count + 1
        low_limit = _LOW_COUNT_ALLOWANCE * low_sum / low_count
        previous, dispersion = dispersion, max(min(square_sum / informative_count, low_limit), 1.0)
        if dispersion < _CONVERGED_RATIO * previous:
            break
    return dispersion
