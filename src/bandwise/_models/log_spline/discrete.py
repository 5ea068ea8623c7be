"""The recognition of a variable with a few distinct levels, such as counts, ratings or flags."""

import numpy as np

from bandwise._selection.univariate.summary import SampleSummary
from bandwise._summary.value_counts import ValueCounts, count_dataset_values
from bandwise._ties import Atoms
from bandwise._types import Floats, Note

# Heuristic limits on the number of levels. Above the first, evenly spaced levels are rounded
# measurements, unless they are counts up to the second. Above the second, all levels are.
_MAX_EVEN_LEVEL_COUNT = 12
_MAX_LEVEL_COUNT = 20
_MAX_EVEN_GAP_RATIO = 1.5  # of the median gap between levels to the smallest
_MIN_UNEVEN_MEAN_COUNT = 10.0  # fewer rows at each uneven level may be duplicated measurements


def find_discrete_levels(summary: SampleSummary) -> Atoms | None:
    """Return each level as an atom on the unscaled axis, or None if the variable is continuous."""
    value_counts, statistics, period = summary.value_counts, summary.statistics, summary.axis.period
    if len(value_counts.values) > _MAX_LEVEL_COUNT:
        return None
    if not summary.is_complete and value_counts.counts.sum() != statistics.n:
        value_counts = count_dataset_values(summary.dataset)  # the sample missed a rare level
    values = (value_counts.values % period if period else value_counts.values) / summary.scale
    if not _is_discrete(value_counts, summary.axis.inverse_transform_values(values)):
        return None
    order, weight_sums = values.argsort(), value_counts.weight_sums
    values, tolerance = values[order], 4 * np.spacing(period) if period else 0.0
    probabilities = weight_sums[order] / weight_sums.sum()
    return Atoms(
        values, values - tolerance, values + tolerance, np.ones(len(values)), probabilities
    )


def build_discrete_note(levels: Atoms) -> Note:
    """Return the note that each of `levels` is an atom."""
    count = len(levels.locations)
    return Note("discrete", f"there are only {count} distinct values, so each is an atom", count)


def _is_discrete(value_counts: ValueCounts, values: Floats) -> bool:
    counts, level_count = value_counts.counts, len(values)
    # Values that occur once suggest that more would occur in a larger sample.
    has_repeats = counts.sum() >= 2 * level_count >= 4 * np.count_nonzero(counts == 1)
    if not has_repeats or level_count > _MAX_LEVEL_COUNT:
        return False
    if level_count <= _MAX_EVEN_LEVEL_COUNT:
        return True
    gaps = np.diff(np.sort(values))
    is_count = np.isin(values.round(9), np.arange(_MAX_LEVEL_COUNT + 1)).all()
    is_uneven = np.median(gaps) > _MAX_EVEN_GAP_RATIO * gaps.min()
    return bool(is_count or (is_uneven and counts.mean() >= _MIN_UNEVEN_MEAN_COUNT))
