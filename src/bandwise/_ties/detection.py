"""The tie diagnosis of one variable: near-ties, then levels, then heaps, atoms and duplicates.

The thresholds are empirical: see benchmarks/tie_quality.py and benchmarks/tie_stability.py.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from bandwise._data.dataset import EMPTY_ARRAY
from bandwise._numerics.inner_product import sum_products
from bandwise._summary.value_counts import ValueCounts
from bandwise._support import Axis
from bandwise._ties.assignment import (
    assign_levels,
    assign_uneven_levels,
    build_layers,
    expand_runs,
)
from bandwise._ties.atoms import MIN_LEVEL_COUNT
from bandwise._ties.contrast import Contrast, Levels, compute_contrast
from bandwise._ties.decomposition import (
    LATTICE_SPIKE_RATIO,
    Decomposition,
    decompose_counts,
    limit_repeat_factor,
)
from bandwise._ties.diagnosis import NO_EXCLUSIONS, NO_TIES, Exclusions, IntervalLayer, TieDiagnosis
from bandwise._ties.exclusions import build_exclusions, find_stray_atoms
from bandwise._ties.heaping import find_heaps
from bandwise._ties.near_ties import find_cluster_starts, has_clustered_gaps
from bandwise._ties.recorded_scale import convert_to_log_scale, find_log_factor
from bandwise._ties.rounding import find_lattice
from bandwise._ties.uneven_levels import UnevenLevels, find_uneven_levels
from bandwise._types import Floats, Ints

_MIN_TIE_RATE = 0.01  # tied pairs per row; fewer raise the noise by under 1%
_MIN_TIED_FRACTION = 0.2  # of the values; with fewer, a few close pairs may be chance
_MIN_SAMPLED_COUNT = 6  # a sample misses a level with this expected count 0.25% of the time
_MIN_SAMPLED_TIES = 8  # with fewer tied values in a sample, duplicate rows are negligible
_MIN_ISOLATED_LEVELS = 2  # a lattice with more is tested for uneven levels
# A shift by log 2 maps half of the logarithms of integers onto others, so a period that overrides
# uneven levels must do better.
_MIN_RIVAL_RECURRENCE = 0.7
_UNEVEN_SPIKE_RATIO = 4.0  # beyond the ratio of the distances to the neighbors
_WIDTH_VARIANCE = 0.4  # the squared coefficient of variation allowed for irregular widths


def diagnose_ties(
    value_counts: ValueCounts, axis: Axis, sampling_rate: float = 1.0, has_exact_counts: bool = True
) -> TieDiagnosis:
    """Return the causes of the ties in `value_counts`, or `NO_TIES`.

    Args:
        value_counts: Unique values on the transformed scale, unwrapped if the axis is periodic.
        axis: Their support.
        sampling_rate: The fraction of the rows from which the values were collected.
        has_exact_counts: Whether the counts are nevertheless those of all rows.
    """
    values, counts = value_counts.values, value_counts.counts
    if len(values) < 2:  # an atom so large that no other value was sampled
        return TieDiagnosis(exclusions=Exclusions(np.ones(1), np.ones(1), np.zeros(1)))
    are_tied = counts[counts.argmax()] > 1
    is_clustered = has_clustered_gaps(values, are_tied)
    if not (are_tied or is_clustered):
        return NO_TIES
    cluster_starts = None
    if is_clustered:
        has_levels = np.count_nonzero(counts > 1) >= _MIN_TIED_FRACTION * len(counts)
        cluster_starts = find_cluster_starts(values, bool(has_levels))
    if cluster_starts is not None:
        values, counts = _merge_clusters(values, counts, cluster_starts)
        is_clustered = has_clustered_gaps(values, True)
    sampling = _Sampling(sampling_rate, has_exact_counts)
    if log_factor := find_log_factor(values, counts, axis):
        with np.errstate(over="ignore"):
            low, high = np.exp(np.multiply(axis.reflection_bounds, log_factor)).tolist()
        recorded, recorded_axis = np.exp(values * log_factor), Axis(low or -math.inf, high)
        diagnosis = _diagnose_values(recorded, counts, recorded_axis, sampling, is_clustered)
        diagnosis = convert_to_log_scale(diagnosis, recorded, log_factor)
    else:
        diagnosis = _diagnose_values(values, counts, axis, sampling, is_clustered)
    if cluster_starts is not None:
        diagnosis = _expand_clusters(diagnosis, cluster_starts, len(value_counts.values))
    if sampling_rate < 1 and diagnosis is not NO_TIES:
        diagnosis = diagnosis._replace(is_sampled=True)
    return diagnosis


class _Sampling(NamedTuple):
    rate: float
    has_exact_counts: bool

    @property
    def count_rate(self) -> float:
        """The fraction of the rows that the counts include."""
        return 1.0 if self.has_exact_counts else self.rate

    @property
    def min_count_for_empty(self) -> float:
        """See `Levels.min_count_for_empty`."""
        return _MIN_SAMPLED_COUNT / self.rate if self.has_exact_counts and self.rate < 1 else 0.0


def _merge_clusters(values: Floats, counts: Floats, starts: Ints) -> tuple[Floats, Floats]:
    """Return the middle value and the total count of each cluster."""
    middles = (starts + np.append(starts[1:], len(values))) // 2
    return values[middles], np.add.reduceat(counts, starts)


def _expand_clusters(diagnosis: TieDiagnosis, starts: Ints, size: int) -> TieDiagnosis:
    """Convert a diagnosis of clusters to one of their `size` member values."""
    expand = partial(expand_runs, starts=starts, size=size)
    layers = tuple(
        IntervalLayer(expand(fractions), expand(low), expand(high), period)
        for fractions, low, high, period in diagnosis.layers
    )
    exclusions = diagnosis.exclusions
    if diagnosis.has_exclusions:
        exclusions = Exclusions(*map(expand, exclusions))
    level_starts = starts if diagnosis.level_starts is None else starts[diagnosis.level_starts]
    return diagnosis._replace(
        layers=layers, exclusions=exclusions, cluster_starts=starts, level_starts=level_starts
    )


def _diagnose_values(
    values: Floats, counts: Floats, axis: Axis, sampling: _Sampling, is_clustered: bool
) -> TieDiagnosis:
    """Diagnose values that are on their recorded scale and have no near-ties."""
    row_count = float(np.add.reduce(counts))
    min_power = row_count * sampling.count_rate
    lattice = find_lattice(values, counts, row_count > len(values), is_clustered)
    step = lattice.step if lattice else 0.0
    is_jittered = lattice is not None and lattice.has_shared_levels and not lattice.is_exact
    if sum_products(counts, counts) - row_count < _MIN_TIE_RATE * min_power and not is_jittered:
        return TieDiagnosis(step, recorded_step=step) if step else NO_TIES

    stray_atoms = find_stray_atoms(counts, lattice, min_power)
    remaining = counts if stray_atoms is None else counts - stray_atoms
    assignment = assign_levels(values, remaining, lattice, sampling.min_count_for_empty)
    contrast = compute_contrast(assignment.levels)
    if not is_jittered and contrast.isolated_count > (_MIN_ISOLATED_LEVELS if lattice else 0):
        uneven = find_uneven_levels(values, counts, step)
        if uneven and not _are_heaps_likelier(assignment.levels, contrast, uneven):
            stray_atoms, remaining, step = None, counts, 0.0
            assignment = assign_uneven_levels(counts, uneven)
            contrast = compute_contrast(assignment.levels)
    if assignment.uneven:
        parts = _decompose_uneven_levels(assignment.levels, contrast, assignment.uneven, min_power)
    else:
        parts = decompose_counts(assignment.levels, contrast, min_power, LATTICE_SPIKE_RATIO)

    exclusions = build_exclusions(values, counts, assignment, parts, stray_atoms, axis)
    layers = build_layers(values, counts, assignment, parts, exclusions)
    if (
        step
        and exclusions is not NO_EXCLUSIONS
        and not is_jittered
        and (counts * (1 - exclusions.total)).max() <= 1
    ):
        step = 0.0  # the only ties are the atoms
    max_repeat_factor = parts.max_repeat_factor
    if sampling.count_rate < 1:  # a sample shows few duplicates, so the spectrum must decide
        max_repeat_factor = math.inf if np.count_nonzero(counts > 1) > _MIN_SAMPLED_TIES else 1.0
    return TieDiagnosis(
        step, layers, exclusions, max_repeat_factor, step, level_starts=assignment.starts
    )


def _are_heaps_likelier(levels: Levels, contrast: Contrast, uneven: UnevenLevels) -> bool:
    """Return whether heaps explain the ties. To override smooth levels, they need neighbors."""
    if uneven.is_smooth and not levels.step:
        return False
    heaps = find_heaps(levels, contrast, _MIN_RIVAL_RECURRENCE)
    if heaps is None or not uneven.is_smooth:
        return heaps is not None
    has_neighbors = np.minimum(contrast.left, contrast.right)[heaps.indices] > 0
    return bool(heaps.excess_counts @ has_neighbors > heaps.excess_counts.sum() / 2)


def _decompose_uneven_levels(
    levels: Levels, contrast: Contrast, uneven: UnevenLevels, min_power: float
) -> Decomposition:
    """Find the spikes and duplicates of levels whose counts also vary with their widths."""
    widths = uneven.gaps_below + uneven.gaps_above
    background = EMPTY_ARRAY
    if len(widths) >= MIN_LEVEL_COUNT:
        background = widths / np.median(widths) * levels.counts.sum()
    parts = decompose_counts(levels, contrast, min_power, _UNEVEN_SPIKE_RATIO, 0, background)
    dispersion = contrast.dispersion if contrast.dispersion < math.inf else 1.0
    dispersion -= 0 if uneven.is_smooth else _WIDTH_VARIANCE * contrast.tie_rate
    return parts._replace(
        max_repeat_factor=limit_repeat_factor(contrast._replace(dispersion=dispersion))
    )
