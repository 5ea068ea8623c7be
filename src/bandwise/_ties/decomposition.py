"""Split the counts on a set of levels into a base, layers of heaps, and spikes.

The thresholds are empirical: see benchmarks/tie_quality.py.
"""

import math
from typing import NamedTuple

import numpy as np

from bandwise._data.dataset import EMPTY_ARRAY
from bandwise._numerics.inner_product import sum_products
from bandwise._ties.atoms import MIN_LEVEL_COUNT, MIN_SPIKE_Z_SCORE, find_spikes
from bandwise._ties.contrast import Contrast, Levels, compute_contrast
from bandwise._ties.heaping import Heaps, find_comb_heaps, find_heaps
from bandwise._types import Floats, Ints

# The minimum ratio of a spike to its neighbors. Heaps are so far apart that a mode can fall on one.
LATTICE_SPIKE_RATIO, _HEAP_SPIKE_RATIO = 1.25, 2.25
_MAX_HEAP_DEPTH = 3
_MIN_RETRY_FACTOR = 4  # with more unexplained ties, a second period is looked for
_MIN_BASE_FRACTION = 0.1  # with less in the base, the heaps show whether rows are duplicated
# A dispersion above the first is taken for duplicate rows. The second allows for its noise.
_MIN_REPEAT_DISPERSION, _DISPERSION_ALLOWANCE = 1.4, 1.5
# Over k levels with this mean count or more, the dispersion has a standard error near 2 / sqrt(k).
_MIN_INFORMATIVE_COUNT, _MIN_DISPERSION_Z_SCORE = 2.0, 3.0


class HeapLayer(NamedTuple):
    """The count at each level that was rounded to a multiple of `period`."""

    counts: Floats
    period: float


class Decomposition(NamedTuple):
    """Counts at each level."""

    heap_layers: tuple[HeapLayer, ...]
    spike_counts: Floats | None  # as returned by `find_spikes`
    max_repeat_factor: float

    def add_part(self, part: "Decomposition", indices: Ints, size: int) -> "Decomposition":
        """Add the `part` for the levels at `indices` out of `size`, and take its repeat factor."""
        layers, spike_counts = list(self.heap_layers), self.spike_counts
        for counts, period in part.heap_layers:
            layers.append(HeapLayer(np.zeros(size), period))
            layers[-1].counts[indices] = counts
        if part.spike_counts is not None:
            spike_counts = np.zeros((2, size)) if spike_counts is None else spike_counts.copy()
            spike_counts[:, indices] += part.spike_counts
        layers.sort(key=lambda layer: layer.period)
        return Decomposition(tuple(layers), spike_counts, part.max_repeat_factor)


def decompose_counts(
    levels: Levels,
    contrast: Contrast,
    min_power: float,
    min_spike_ratio: float,
    max_heap_depth: int = _MAX_HEAP_DEPTH,
    background: Floats = EMPTY_ARRAY,
) -> Decomposition:
    """Remove heaps and then spikes from `levels`, and test what remains for duplicate rows.

    The heaps are rounded data with a larger step, so they are decomposed in the same way.
    `min_power`, `min_spike_ratio` and `background` are passed to `find_spikes`.
    """
    size = len(levels.counts)
    is_flat = levels.step > 0 and contrast.max_z_score < MIN_SPIKE_Z_SCORE / 2
    if not len(background) and (is_flat or size < MIN_LEVEL_COUNT):
        return Decomposition((), None, limit_repeat_factor(contrast))
    find_periodic = find_comb_heaps if len(background) else find_heaps  # heaps recur by definition
    if not (max_heap_depth and (heaps := find_periodic(levels, contrast))):
        return _remove_spikes(
            levels, contrast, min_power, min_spike_ratio, max_heap_depth, background
        )

    base_counts = levels.counts.copy()
    base_counts[heaps.indices] -= heaps.excess_counts
    base, indices = _drop_empty_levels(levels, base_counts)
    heap_part = _decompose_heaps(levels, heaps, base, min_power, max_heap_depth - 1)
    result = Decomposition((), None, 1.0).add_part(heap_part, heaps.indices, size)
    has_base = base.counts.sum() >= _MIN_BASE_FRACTION * levels.counts.sum()
    base_background = background[indices] if len(background) else background
    base_part = _remove_spikes(
        base,
        compute_contrast(base),
        min_power,
        min_spike_ratio,
        max_heap_depth if has_base else 0,
        base_background,
        True,
    )
    result = result.add_part(base_part, indices, size)
    return result if has_base else result._replace(max_repeat_factor=heap_part.max_repeat_factor)


def _decompose_heaps(
    levels: Levels, heaps: Heaps, base: Levels, min_power: float, max_heap_depth: int
) -> Decomposition:
    """Return the decomposition of the excess counts, whose first layer has the heaps' period."""
    positions, period = levels.positions[heaps.indices], heaps.period
    heap_levels = Levels(positions, heaps.excess_counts, period, levels.min_count_for_empty)
    # The second term allows for levels that were not sampled.
    background = base.sum_counts_around(positions, period) + base.min_count_for_empty
    contrast = compute_contrast(heap_levels)
    layers, spike_counts, repeat_factor = decompose_counts(
        heap_levels, contrast, min_power, _HEAP_SPIKE_RATIO, max_heap_depth, background
    )
    counts = heaps.excess_counts - sum(layer.counts for layer in layers)
    if spike_counts is not None:
        counts -= spike_counts[0]
    layer = HeapLayer(np.maximum(counts, 0.0), period)
    return Decomposition((layer, *layers), spike_counts, repeat_factor)


def _remove_spikes(
    levels: Levels,
    contrast: Contrast,
    min_power: float,
    min_spike_ratio: float,
    max_heap_depth: int,
    background: Floats,
    is_reduced: bool = False,
) -> Decomposition:
    """Decompose `levels` that show no heaps, or whose heaps were removed if `is_reduced`."""
    size, indices = len(levels.counts), None
    spike_counts = find_spikes(levels, contrast, min_spike_ratio, min_power, background)
    if spike_counts is not None:
        if not levels.step:  # with no neighbors, all ties that remain count as duplicate rows
            counts = levels.counts - spike_counts[0]
            return Decomposition(
                (), spike_counts, sum_products(counts, counts) / max(float(counts.sum()), 1)
            )
        levels, indices = _drop_empty_levels(levels, levels.counts - spike_counts[0])
        contrast = compute_contrast(levels)
        # The count left under a spike is estimated, so it raises the dispersion of few levels.
        if not _is_dispersion_significant(contrast):
            return Decomposition((), spike_counts, 1.0)
    result = Decomposition((), spike_counts, limit_repeat_factor(contrast))
    if (
        (is_reduced or indices is not None)
        and max_heap_depth == _MAX_HEAP_DEPTH
        and levels.step
        and result.max_repeat_factor > _MIN_RETRY_FACTOR
    ):
        # What was removed may have hidden heaps with another period, as in prices plus tax.
        rest = decompose_counts(levels, contrast, min_power, min_spike_ratio, max_heap_depth - 1)
        return result.add_part(rest, np.arange(size) if indices is None else indices, size)
    return result


def _drop_empty_levels(levels: Levels, counts: Floats) -> tuple[Levels, Ints]:
    """Return the levels at which the new `counts` are positive, and their indices."""
    indices = (counts > 0).nonzero()[0]
    if not len(indices):  # keep one empty level, so that no array is empty
        indices = np.arange(1)
    return Levels(levels.positions[indices], counts[indices], *levels[2:]), indices


def _is_dispersion_significant(contrast: Contrast) -> bool:
    level_count = np.count_nonzero(contrast.left + contrast.right >= 2 * _MIN_INFORMATIVE_COUNT)
    return contrast.dispersion > 1 + _MIN_DISPERSION_Z_SCORE * 2 / math.sqrt(level_count or 1)


def limit_repeat_factor(contrast: Contrast) -> float:
    """Return the largest factor by which duplicate rows can have raised the noise."""
    if contrast.dispersion < _MIN_REPEAT_DISPERSION:
        return 1.0
    return min(1 + contrast.tie_rate, _DISPERSION_ALLOWANCE * contrast.dispersion)
