"""Single levels whose counts are far above those of their neighbors.

Such a *spike* is left out of bandwidth selection. It is also an *atom* of the distribution if it is
too high to be a narrow mode. The thresholds are empirical: see benchmarks/tie_quality.py.
"""

import numpy as np

from bandwise._data.dataset import EMPTY_ARRAY
from bandwise._numerics.jit import compile_unless_short, compile_with_caller
from bandwise._ties.contrast import MAX_SHOULDER_RATIO, Contrast, Levels, find_level
from bandwise._types import Floats

MIN_LEVEL_COUNT = 4  # fewer levels are categories
MIN_SPIKE_Z_SCORE = 4.0
_MIN_LATTICE_Z_SCORE = 2.8  # in `Contrast`, which a spike of six or more rows exceeds
# The ratio of an atom's count to every count within two steps. Closely spaced modes fail this.
_MIN_ATOM_RATIO = 1.8
_SUFFICIENT_ATOM_RATIO = 4.0  # to the adjacent counts alone, since atoms may be two steps apart
# Duplicate rows with a mean multiplicity of m rarely reach a count of 10 m - 5.
_TAIL_MULTIPLE, _TAIL_OFFSET = 10, 5
_CHANCE_MULTIPLICITY = 0.5  # added to m where rounding causes ties too
_MIN_COUNT_JUMP = 2  # between consecutive sorted counts, above which they are outliers
_LOCAL_RADIUS, _LOCAL_TAIL_MULTIPLE = 8, 16  # the same for the median of this many on each side
_MAX_ATOM_FRACTION = 1 / 3  # of the distinct values; more are duplicate rows
_MIN_POWER_RATIO = 0.25  # of the spikes' joint power to the noise; less does not affect selection
_MIN_CONTINUOUS_COUNT = 1.5  # below this neighboring count, all rows of a spike are excess
_MAX_CURVATURE_RATIO = 1.15  # of the continuous count under a spike to its larger neighbor
_MAX_BACKGROUND_RATIO = 4.0


def find_spikes(
    levels: Levels,
    contrast: Contrast,
    min_ratio: float,
    min_power: float,
    background: Floats = EMPTY_ARRAY,
) -> Floats | None:
    """Return two rows, each level's excess count if it is a spike and if it is an atom; or None.

    Args:
        levels: The counts.
        contrast: Their contrast with their neighbors.
        min_ratio: The minimum ratio of a spike's count to the larger of its neighbors' counts.
        min_power: The sum of squared excess counts that equals the noise of independent rows.
        background: If the levels are heaps, the count of other rows around each. A heap is expected
            to be in proportion to that.
    """
    positions, counts, step, _ = levels
    if len(background):
        is_testable = len(counts) > 1
    else:
        min_z_score = _MIN_LATTICE_Z_SCORE if step else MIN_SPIKE_Z_SCORE / 2
        is_testable = len(counts) >= MIN_LEVEL_COUNT and contrast.max_z_score > min_z_score
        background = counts[:0]
    if not is_testable:
        return None
    sorted_counts, spike_counts = counts.copy(), np.zeros((2, len(counts)))
    sorted_counts.sort()
    multiplicity, dispersion = _estimate_count_noise(
        sorted_counts, counts, contrast.left, contrast.right, contrast.dispersion
    )
    power = _measure_spikes(
        positions,
        counts,
        step,
        *contrast[:4],
        background,
        min_ratio,
        multiplicity,
        dispersion,
        spike_counts,
    )
    return (
        spike_counts if power and power >= _MIN_POWER_RATIO * min_power * dispersion**0.5 else None
    )


@compile_unless_short
def _estimate_count_noise(
    sorted_counts: Floats, counts: Floats, left: Floats, right: Floats, dispersion: float
) -> tuple[float, float]:
    """Return the mean multiplicity of duplicate rows and the dispersion, both without outliers.

    The counts are scanned in ascending order, and outliers start at the first that is improbable
    given those below it. So atoms do not mask one another, however many there are.
    """
    first = max(int((1 - _MAX_ATOM_FRACTION) * len(counts)), 1)
    total = square_sum = 0.0
    for i in range(first):
        total, square_sum = total + sorted_counts[i], square_sum + sorted_counts[i] ** 2
    max_count = sorted_counts[first - 1]
    for count in sorted_counts[first:]:
        if count > max_count:
            limit = _TAIL_MULTIPLE * max(square_sum / total, 1.0) - _TAIL_OFFSET
            if count >= min(limit, _MIN_COUNT_JUMP * max_count + 3):
                break
        total, square_sum, max_count = total + count, square_sum + count * count, count
    if dispersion == np.inf:
        chance_sum = 0.0
        for i in range(len(counts)):
            mean = min((left[i] + right[i]) / 2, 2 * counts[i] + 2)
            chance_sum += counts[i] * mean if counts[i] <= max_count else 0.0
        dispersion = max((square_sum - chance_sum) / total, 1.0)
    return min(max(square_sum / total, 1.0), dispersion + _CHANCE_MULTIPLICITY), dispersion


@compile_unless_short
def _measure_spikes(
    positions: Floats,
    counts: Floats,
    step: float,
    lefts: Floats,
    rights: Floats,
    variances: Floats,
    z_scores: Floats,
    background: Floats,
    min_ratio: float,
    multiplicity: float,
    dispersion: float,
    spike_counts: Floats,
) -> float:
    """Fill `spike_counts` with the result of `find_spikes`, and return the spikes' joint power."""
    power, min_excess = 0.0, _TAIL_MULTIPLE * multiplicity - _TAIL_OFFSET
    for i in range(len(counts)):
        count = counts[i]
        if count < min_excess or not (len(background) or z_scores[i] > MIN_SPIKE_Z_SCORE / 2):
            continue
        left = _predict_count(positions, counts, step, background, i, -1) or lefts[i]
        right = _predict_count(positions, counts, step, background, i, 1) or rights[i]
        larger = max(left, right)
        excess, noise = count - larger, np.sqrt(dispersion * variances[i])
        if count <= min_ratio * larger or excess < max(min_excess, MIN_SPIKE_Z_SCORE * noise):
            continue
        far_left = _predict_count(positions, counts, step, background, i, -2)
        far_right = _predict_count(positions, counts, step, background, i, 2)
        shoulder = (left + right - far_left - far_right) / 2
        if shoulder >= MAX_SHOULDER_RATIO * excess + np.sqrt(larger):
            continue
        if not step and multiplicity > 1 and _is_among_duplicates(counts, i):
            continue
        cubic = (4 * (left + right) - far_left - far_right) / 6
        continuous = min(max(cubic, min(left, right)), _MAX_CURVATURE_RATIO * larger)
        spike_counts[0, i] = count - (0.0 if larger < _MIN_CONTINUOUS_COUNT else continuous)
        nearby_max = max(larger, max(far_left, far_right))
        if count > min(_MIN_ATOM_RATIO * nearby_max, _SUFFICIENT_ATOM_RATIO * larger):
            spike_counts[1, i] = spike_counts[0, i]
        power += excess * excess
    return power


@compile_with_caller
def _predict_count(
    positions: Floats, counts: Floats, step: float, background: Floats, index: int, step_count: int
) -> float:
    """Return the count `step_count` steps from `index`. Beyond an end, use the other side."""
    position = positions[index] + step_count * step
    is_inside = positions[0] - step / 2 <= position <= positions[-1] + step / 2
    other = find_level(positions, step, index, step_count if is_inside else -step_count)
    if other < 0:
        return 0.0
    ratio = (background[index] + 2) / (background[other] + 2) if len(background) else 1.0
    return counts[other] * min(ratio, _MAX_BACKGROUND_RATIO)


@compile_with_caller
def _is_among_duplicates(counts: Floats, index: int) -> bool:
    """Return whether the nearby counts explain this one. In a chain, they vary with position."""
    comparable_count = 0
    for other in range(index - _LOCAL_RADIUS, index + _LOCAL_RADIUS + 1):
        count = counts[min(max(other, 0), len(counts) - 1)]
        is_self = min(max(other, 0), len(counts) - 1) == index
        comparable_count += not is_self and _LOCAL_TAIL_MULTIPLE * (count - 1) > counts[index]
    return comparable_count > _LOCAL_RADIUS
