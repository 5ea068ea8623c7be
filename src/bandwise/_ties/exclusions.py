"""The rows that bandwidth selection leaves out: atoms, other spikes, and rows beyond a bound.

The thresholds are empirical: see benchmarks/tie_quality.py.
"""

import math

import numpy as np

from bandwise._numerics.unique_rows import find_run_starts
from bandwise._support import Axis
from bandwise._ties.assignment import (
    LevelAssignment,
    expand_runs,
)
from bandwise._ties.atoms import find_spikes
from bandwise._ties.contrast import Levels, compute_contrast
from bandwise._ties.decomposition import (
    Decomposition,
)
from bandwise._ties.diagnosis import NO_EXCLUSIONS, Exclusions
from bandwise._ties.lattice import Lattice
from bandwise._types import Floats

_MIN_STRAY_OFFSET = 0.01  # in steps, from the value nearest to the level
_MIN_ATOM_COVERAGE = 0.8  # of a spike's excess that one value must hold to be an atom
_MIN_CONTINUOUS_VALUES = 3
_MIN_OUTSIDE_FRACTION = 0.05  # of a level's interval, beyond a bound
_MAX_EXTRAPOLATION_RATIO = 1.5
_MIN_BOUNDARY_Z_SCORE, _MIN_TREND_Z_SCORE = 0.7, 2.5
_MAX_FULL_Z_SCORE = 2.5  # a boundary level with a smaller deficit is compatible with a full one
# Beside a bound, this many levels are averaged if their variance over their mean is below this.
_MAX_POOLED_LEVELS, _MAX_FLAT_DISPERSION = 6, 2.0


def find_stray_atoms(counts: Floats, lattice: Lattice | None, min_power: float) -> Floats | None:
    """Return the counts of the atoms that lie between levels, such as an imputed mean, or None."""
    if lattice is None or not lattice.has_shared_levels:
        return None
    starts, distances = find_run_starts(lattice.indices), np.abs(lattice.offsets)
    nearest = expand_runs(np.minimum.reduceat(distances, starts), starts, len(counts))
    indices = np.flatnonzero(distances > nearest + _MIN_STRAY_OFFSET)
    if not len(indices) or counts[indices].max() < 2:
        return None
    # Single rows are appended as a reference, since the atom may be the only stray value.
    stray_counts = np.append(counts[indices], np.ones(len(starts) // 2))
    strays = Levels(np.arange(float(len(stray_counts))), stray_counts, 0.0)
    if (spike_counts := find_spikes(strays, compute_contrast(strays), 1.0, min_power)) is None:
        return None
    return np.asarray(np.bincount(indices, spike_counts[0, : len(indices)], len(counts)), float)


def _measure_boundary_excess(
    values: Floats, assignment: LevelAssignment, parts: Decomposition, axis: Axis
) -> Floats | None:
    """Return the count at each level that stands for values beyond a bound, or None.

    Ages of 18 and over fill the whole interval around 18, but rounded distances fill only the
    upper half of the interval around 0. The next levels tell which is the case.
    """
    lattice, (positions, counts, *_) = assignment.lattice, assignment.levels
    if lattice is None or len(counts) < 3 or not axis.has_images:
        return None
    excess_counts = np.zeros(len(counts))
    for end, inward, bound in zip((0, -1), (1, -1), axis.reflection_bounds, strict=True):
        outside = 0.5 - inward * ((values[end] - bound) / lattice.step - lattice.offsets[end])
        is_spike = parts.spike_counts is not None and parts.spike_counts[0, end]
        is_contiguous = abs(positions[end + 2 * inward] - positions[end]) == 2
        if _MIN_OUTSIDE_FRACTION < outside < 1 and is_contiguous and not is_spike:
            count, full_count = float(counts[end]), _predict_end_count(counts[::inward])
            inside = (1 - outside) * full_count
            if count - inside > _MIN_BOUNDARY_Z_SCORE * math.sqrt(count + inside):
                is_full = count > min(
                    math.sqrt(inside * full_count),  # nearer to `full_count` than to `inside`
                    full_count - _MAX_FULL_Z_SCORE * math.sqrt(full_count),
                )
                excess_counts[end] = (
                    outside * count if is_full else min(count - inside, outside * count)
                )
    return excess_counts if excess_counts.any() else None


def _predict_end_count(counts: Floats) -> float:
    """Return the count expected at a full level 0, from the levels that follow it."""
    following = counts[1 : 1 + _MAX_POOLED_LEVELS]
    if following.var() < _MAX_FLAT_DISPERSION * following.mean():
        return float(following.mean())
    second, third = following[:2].tolist()
    if abs(second - third) > _MIN_TREND_Z_SCORE * math.sqrt(second + third):
        return second * min(max(second / max(third, 1), 1), _MAX_EXTRAPOLATION_RATIO)
    return (second + third) / 2


def build_exclusions(
    values: Floats,
    counts: Floats,
    assignment: LevelAssignment,
    parts: Decomposition,
    stray_atoms: Floats | None,
    axis: Axis,
) -> Exclusions:
    """Distribute the excluded counts of the levels over their values."""
    boundary_counts = _measure_boundary_excess(values, assignment, parts, axis)
    if parts.spike_counts is None and stray_atoms is None and boundary_counts is None:
        return NO_EXCLUSIONS
    level_counts, starts = assignment.levels.counts, assignment.starts
    total, at_atoms, beyond_bounds = np.zeros((3, len(counts)))
    if stray_atoms is not None:
        total[:] = at_atoms[:] = stray_atoms / counts
    spike_counts = (
        np.zeros((2, len(level_counts))) if parts.spike_counts is None else parts.spike_counts
    )
    is_reduced = spike_counts[0] > 0
    if boundary_counts is not None:
        is_reduced |= boundary_counts > 0
    for level in is_reduced.nonzero()[0].tolist():
        is_last = level == len(level_counts) - 1
        members = slice(level, level + 1)
        if starts is not None:
            members = slice(starts[level], None if is_last else starts[level + 1])
        spike_count, atom_count = spike_counts[:, level].tolist()
        remaining = counts[members] * (1 - at_atoms[members])
        if (
            atom_count
            and remaining[offset := remaining.argmax()] >= _MIN_ATOM_COVERAGE * spike_count
        ):
            # No continuous part is left at an extreme value, where it would spill past it.
            is_extreme, index = (level == 0 or is_last) and not axis.period, members.start + offset
            at_atoms[index] = 1 if is_extreme else min(spike_count / counts[index], 1)
            spike_count = 0
        shares = (1 - at_atoms[members]) / level_counts[level]
        if boundary_counts is not None:
            beyond_bounds[members] = shares * boundary_counts[level]
        excluded = at_atoms[members] + beyond_bounds[members] + shares * spike_count
        total[members] = np.minimum(excluded, 1.0)
    if np.count_nonzero(total < 1) < _MIN_CONTINUOUS_VALUES:
        return NO_EXCLUSIONS
    return Exclusions(total, at_atoms, beyond_bounds)
