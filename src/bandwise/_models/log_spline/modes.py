"""The removal of local maxima that hold almost no observations."""

import math

import numpy as np

from bandwise._types import Floats

# A mode needs this many expected observations above its higher trough. Empirical, see
# benchmarks/adaptive_tuning.py: lower values leave a mode at each isolated outlier.
MIN_EXCESS_COUNT = 1.8
# It also needs this many standard errors of the count under it, or flat tops have several modes.
MIN_EXCESS_STANDARD_ERRORS = 0.5
# Neither applies to a mode with this many observations and a trough this low, relative to its peak.
_MIN_DISTINCT_COUNT, _MAX_DISTINCT_TROUGH = 6.0, 0.8
# In any case, filling its valley must take this many observations. Less is the undershoot of a
# spline beside a sharp peak. Empirical, as above.
MIN_DEFICIT_COUNT = 3.0
# The relative decrease away from the peak, per unit of probability. On an exact plateau, no level
# would give a highest-density region the requested probability.
_PLATEAU_SLOPE = 1e-3
_CORNER_SHARE = 0.3  # the smoothing radius at the ends of a plateau, relative to its length
_MAX_CORNER_CHI_SQUARE = 0.1


def remove_negligible_modes(densities: Floats, exposures: Floats, is_periodic: bool) -> Floats:
    """Return `densities`, with each negligible mode leveled into the slope that it lies on.

    `densities * exposures` are the expected counts of the bins, and their sum is nearly preserved.
    """
    if is_periodic:
        shift = int(densities.argmin())
        rolled = np.roll(densities, -shift), np.roll(exposures, -shift)
        return np.roll(remove_negligible_modes(*rolled, is_periodic=False), shift)
    padded = np.concatenate([[-1.0], densities, [-1.0]])
    peaks = np.flatnonzero((densities > padded[:-2]) & (densities >= padded[2:])).tolist()
    if len(peaks) == 1:
        return densities
    kept = [peak for peak in peaks if _has_excess(densities, exposures, peak)]
    if len(kept) == len(peaks):
        return densities

    # Project onto the sequences that are monotone between the kept peaks and their troughs.
    leveled, start = densities.copy(), 0
    cumulative = (densities * exposures).cumsum() / (densities @ exposures)
    for peak, next_peak in zip(kept, [*kept[1:], None], strict=True):
        stop = (
            len(densities) if next_peak is None else peak + int(densities[peak:next_peak].argmin())
        )
        rising, falling = slice(start, peak + 1), slice(peak + 1, stop)
        leveled[rising] = _fit_increasing(densities[rising], exposures[rising])
        leveled[falling] = _fit_increasing(densities[falling][::-1], exposures[falling][::-1])[::-1]
        ranks = cumulative[start:stop]
        leveled[start:stop] *= 1 - _PLATEAU_SLOPE * np.abs(ranks - cumulative[peak])
        start = stop
    return leveled


def _has_excess(densities: Floats, exposures: Floats, peak: int) -> bool:
    """Return whether enough mass lies above the highest level that joins `peak` to a higher one."""
    is_higher = densities > densities[peak]
    is_higher[:peak] |= densities[:peak] == densities[peak]
    higher = np.flatnonzero(is_higher)
    if not len(higher):
        return True
    position = higher.searchsorted(peak)
    left, right, level, valleys = 0, len(densities), 0.0, []
    if position > 0:
        left = higher[position - 1] + densities[higher[position - 1] : peak + 1].argmin()
        level = densities[left]
        valleys.append(slice(higher[position - 1] + 1, peak))
    if position < len(higher):
        right = peak + int(densities[peak : higher[position]].argmin())
        level = max(level, densities[right])
        valleys.append(slice(peak, higher[position]))
    if (
        min((densities[peak] - densities[each]) @ exposures[each] for each in valleys)
        < MIN_DEFICIT_COUNT
    ):
        return False
    heights = densities[left:right]
    exposures = exposures[left:right] * (heights > level)
    count, excess = float(heights @ exposures), float((heights - level) @ exposures)
    if count >= _MIN_DISTINCT_COUNT and level < _MAX_DISTINCT_TROUGH * densities[peak]:
        return True
    return excess >= max(MIN_EXCESS_COUNT, MIN_EXCESS_STANDARD_ERRORS * math.sqrt(count))


def _fit_increasing(values: Floats, weights: Floats) -> Floats:
    """Return the weighted isotonic regression, with its corners rounded.

    SciPy's pooling of adjacent violators would add the import of scipy.optimize to the command's
    start-up time.
    """
    if (values[1:] >= values[:-1]).all():
        return values
    blocks: list[tuple[float, float, int]] = []
    for value, weight in zip(values.tolist(), weights.tolist(), strict=True):
        mean, total, length = value, weight, 1
        while blocks and blocks[-1][0] > mean:
            previous_mean, previous_total, previous_length = blocks.pop()
            mean = (mean * total + previous_mean * previous_total) / (total + previous_total)
            total, length = total + previous_total, length + previous_length
        blocks.append((mean, total, length))
    means, _, lengths = zip(*blocks, strict=True)
    fitted, stop = np.repeat(means, lengths), 0
    for length in lengths:
        start, stop = stop, stop + length
        _round_corners(fitted, weights, start, stop)
    return fitted


def _round_corners(values: Floats, exposures: Floats, start: int, stop: int) -> None:
    """Smooth the log slopes around the plateau [start, stop) in place. `values` stay increasing.

    The radius is halved until the change is statistically negligible, so a jump stays sharp.
    """
    radius = int((stop - start) * _CORNER_SHARE)
    while radius:
        window = slice(max(start - radius - 1, 0), stop + radius + 1)
        original, width = values[window], 2 * radius + 1
        slopes = np.pad(np.diff(np.log(original)), radius, "symmetric")
        slopes = np.convolve(slopes, np.ones(width) / width, "valid")
        rounded = np.exp(np.append(np.log(original[0]), slopes).cumsum())
        if ((rounded - original) ** 2 / original) @ exposures[window] < _MAX_CORNER_CHI_SQUARE:
            values[window] = rounded
            return
        radius //= 2
