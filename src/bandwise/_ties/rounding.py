"""The search for evenly spaced rounding levels.

One fit covers exact rounding, printing to too few digits, conversion of units and jitter. They
differ only in how the step is first guessed. The thresholds are empirical: see
benchmarks/tie_quality.py and benchmarks/tie_stability.py.
"""

import math
from collections.abc import Iterator

import numpy as np

from bandwise._numerics.inner_product import sum_products
from bandwise._numerics.jit import compile_unless_short
from bandwise._numerics.lag_sums import get_fast_fft_length
from bandwise._numerics.parabola import find_parabola_vertex
from bandwise._numerics.unique_rows import find_run_starts
from bandwise._ties.lattice import (
    FULL_COUNT_DIVISOR,
    MAX_FIT_SIZE,
    MIN_EXACT_FRACTION,
    MIN_FULL_COUNT,
    Lattice,
    LatticeFitter,
)
from bandwise._types import Floats

_MAX_EXACT_MEAN_OFFSET = 0.08  # in steps; unrelated values have 0.25
_MIN_EXACT_LOG_ODDS = 5.0  # against so small a mean offset arising by chance

_FULL_COUNT_DIVISORS = (FULL_COUNT_DIVISOR, 3)  # the second is not misled by frequent stray values
_MIN_FULL_GAPS = 6
_OFFSET_ALLOWANCE = 0.3  # of the way from the expected mean offset to that of unrelated values
_MAX_STRAY_FRACTION = 0.2  # of the rows that would share a level if the finer lattice were full
_MIN_COUNT_FOR_STRAYS = 16  # with smaller counts, stray values leave most of the gaps empty
_GAP_SIZE_TOLERANCE = 0.01
_MIN_COARSER_RATIO = 1.15  # of a second step to the exact one

_MAX_JITTER_BINS, _BINS_PER_JITTERED_LEVEL = 4095, 4
_JITTER_TAIL_DIVISOR = 50  # this fraction of the values at each end is left out of the periodogram
_MIN_JITTER_SIZE, _MIN_REROUNDED_SIZE = 24, 60  # distinct values, off and on an exact lattice
_MIN_JITTER_LEVELS = 11  # fewer clusters are taken to be modes of the density
_MIN_EFFECTIVE_LEVELS = 3.0  # as an inverse Simpson index
_MIN_JITTER_POWER = 14.0  # times the noise; the maximum over frequencies of pure noise is about 8
_MIN_JITTER_RATIO = 8  # of a jittered step to the exact one
_MAX_JITTER_OCCUPANCY = 0.85  # of the exact levels, since jitter leaves the middle of a step empty
_JITTER_GUESS_COUNT = 3


def find_lattice(
    values: Floats, counts: Floats, are_tied: bool, is_clustered: bool
) -> Lattice | None:
    """Return the coarsest lattice that fits ascending `values`, or None."""
    lattice = None
    if are_tied:
        fitter = LatticeFitter.from_counts(values, counts)
        lattice = find_exact_lattice(fitter)
        if coarser := _find_earlier_lattice(fitter, lattice):
            return coarser
    if len(values) < (_MIN_REROUNDED_SIZE if lattice else _MIN_JITTER_SIZE):
        return lattice
    # Jitter leaves most values distinct, unless they were rounded again afterwards.
    if lattice or (is_clustered and 2 * np.count_nonzero(counts > 1) < len(counts)):
        return _find_jittered_lattice(values, lattice.step if lattice else 0.0) or lattice
    return None


def find_exact_lattice(fitter: LatticeFitter) -> Lattice | None:
    """Return a lattice whose step is one of the gaps and whose offsets are small, or None."""
    values = fitter.values
    by_chance = 0.25 * math.exp(-_MIN_EXACT_LOG_ODDS / max(len(values) - 2, 1))
    stride = len(values) // MAX_FIT_SIZE + 1
    gaps, previous = values[1::stride] - values[:-1:stride], math.inf
    gaps.sort()
    for rank in (len(gaps) // 2, len(gaps) // 8, 0):
        if (guess := float(gaps[rank])) * _MIN_COARSER_RATIO < previous:
            lattice, previous = fitter.fit_lattice(guess), guess
            if lattice and lattice.mean_offset < min(by_chance, _MAX_EXACT_MEAN_OFFSET):
                return lattice
    return None


def _find_earlier_lattice(fitter: LatticeFitter, exact: Lattice | None) -> Lattice | None:
    """Return the levels of a rounding that preceded a conversion of units, or None."""
    values, counts, count_cap, _ = fitter
    min_step, tail = _MIN_COARSER_RATIO * exact.step if exact else 0.0, len(values) // 8
    central_width = values[-1 - tail] - values[tail]
    if count_cap < _MIN_COUNT_FOR_STRAYS and central_width < min_step * (
        len(values) - 1 - 2 * tail
    ):
        return None  # the values are closer than such levels would be
    previous_count = 0.0
    for divisor in _FULL_COUNT_DIVISORS:
        if (min_count := max(count_cap / divisor, MIN_FULL_COUNT)) == previous_count:
            break
        guess, previous_count = _average_gaps(values[counts >= min_count]), min_count
        coarser = fitter.fit_lattice(guess) if guess > min_step else None
        if coarser and (
            coarser.is_exact
            or (
                _is_earlier_rounding(coarser, exact.step, counts)
                if exact
                else _has_two_gap_sizes(values, counts)
            )
        ):
            return coarser
    return None


@compile_unless_short
def _average_gaps(values: Floats) -> float:
    """Return the mean gap, without gaps of about twice the mean or more; or 0 if few remain."""
    mean_gap = np.inf
    for _ in range(3):
        total, gap_count = 0.0, 0
        for i in range(len(values) - 1):
            gap = values[i + 1] - values[i]
            total += gap if gap < 1.6 * mean_gap else 0.0
            gap_count += gap < 1.6 * mean_gap
        if gap_count < _MIN_FULL_GAPS:
            return 0.0
        mean_gap = total / gap_count
    return mean_gap


def _is_earlier_rounding(coarser: Lattice, step: float, counts: Floats) -> bool:
    """Return whether values on a lattice with this `step` were first rounded to `coarser`.

    They are then within half a `step` of its levels, and rarely share one. A mere multiple of
    `step`, such as 4/3 or 3/2, also leaves the middle of its steps empty.
    """
    expected_ratio = step / coarser.step  # of the mean offset to that of unrelated values, 0.25
    max_offset = 0.25 * (expected_ratio + _OFFSET_ALLOWANCE * (1 - expected_ratio))
    if not coarser.mean_offset < max_offset:
        return False
    is_shared = coarser.indices[1:] == coarser.indices[:-1]
    shared_count = sum_products(np.minimum(counts[1:], counts[:-1]), is_shared)
    return bool(shared_count < _MAX_STRAY_FRACTION * (1 - expected_ratio) * counts.sum())


def _has_two_gap_sizes(values: Floats, counts: Floats) -> bool:
    """Return whether most gaps have one of two sizes, as they do after rounding twice."""
    gaps = np.diff(values[counts >= MIN_FULL_COUNT])
    sizes = np.rint(gaps / np.median(gaps) / _GAP_SIZE_TOLERANCE)
    frequencies = np.sort(np.unique(sizes, return_counts=True)[1])
    return bool(frequencies[-2:].sum() > MIN_EXACT_FRACTION * len(gaps))


def _find_jittered_lattice(values: Floats, exact_step: float) -> Lattice | None:
    """Return a lattice whose step is a period of `values`, or None. `exact_step` may be 0."""
    for guess in _find_periodogram_peaks(values, exact_step):
        fitter = LatticeFitter.from_counts(values, np.ones(len(values)))
        if lattice := fitter.fit_lattice(guess, may_abandon=False):
            return lattice if _has_many_levels(lattice) else None  # and skip its harmonics
    return None


def _has_many_levels(lattice: Lattice) -> bool:
    """Return False for a few clusters, and for one dense region with a tail of single values."""
    sizes = np.diff(find_run_starts(lattice.indices), append=len(lattice.indices))
    effective_count = len(lattice.indices) ** 2 / (sizes @ sizes)
    return bool(len(sizes) >= _MIN_JITTER_LEVELS and effective_count >= _MIN_EFFECTIVE_LEVELS)


def _find_periodogram_peaks(values: Floats, exact_step: float) -> Iterator[float]:
    """Yield the periods of the highest significant peaks beyond the main lobe."""
    tail = len(values) // _JITTER_TAIL_DIVISOR
    core = values[tail : len(values) - tail]
    width = float(core[-1] - core[0])
    if len(core) * exact_step > _MAX_JITTER_OCCUPANCY * width:
        return
    bin_width = exact_step or width / (2 * _BINS_PER_JITTERED_LEVEL * len(core))
    bin_width = max(bin_width, width / _MAX_JITTER_BINS)
    size = get_fast_fft_length(2 * width / bin_width + 2)
    # Element k of the transform has the period size * bin_width / k.
    min_period = max(_BINS_PER_JITTERED_LEVEL * bin_width, _MIN_JITTER_RATIO * exact_step)
    start = math.ceil((_MIN_JITTER_LEVELS + 1) * size * bin_width / width / 2)
    stop = int(size * bin_width / min_period)
    if stop <= start:
        return
    histogram = np.bincount(((core - core[0]) / bin_width + 0.5).astype(np.intp))
    if np.count_nonzero(histogram) < _MIN_JITTER_LEVELS - 2:  # the tails may hold the others
        return
    amplitudes = np.abs(np.fft.rfft(histogram, size)[: stop + 1])
    power = amplitudes[:stop] ** 2
    for _ in range(_JITTER_GUESS_COUNT):
        power[:start] = 0
        if (max_power := power[power.argmax()]) < _MIN_JITTER_POWER * len(core):
            return
        # Narrow jitter makes the harmonics as high as the fundamental, so take the first.
        peak = int((power > max_power / 2).argmax())
        peak += int(power[peak : peak + 3].argmax())
        offset, _ = find_parabola_vertex(*(-amplitudes[peak - 1 : peak + 2]).tolist())
        yield size * bin_width / (peak + offset)
        start = peak + peak // 4
