"""Log kernel sums at the rows, each without the rows that depend on it."""

from itertools import pairwise

import numpy as np

from bandwise._models.kernel_mixture.evaluator import KernelSumEvaluator
from bandwise._numerics.unique_rows import find_unique_rows, sum_by_group
from bandwise._types import Floats, Ints

# Serial rows are scored in this many contiguous segments, each with one evaluator (heuristic).
_SEGMENT_COUNT = 16
# The rows excluded on each side of a segment are at most this fraction of all rows.
_MAX_MARGIN_FRACTION = 1 / 4
# A group of equal rows larger than this many times the mean repetition is a rounding level or an
# atom, of which only a part is left out (heuristic).
_MAX_GROUP_REPETITIONS = 4


def compute_block_log_sums(
    evaluator: KernelSumEvaluator, points: Floats, indices: Ints, block_length: int, row_count: int
) -> Floats:
    """Return the log sum at each point, without the rows within `block_length` of its row.

    `indices` are the points' rows among `row_count`. The mixture may hold several copies of them.
    """
    mixture, log_sums = evaluator.mixture, np.empty(len(indices))
    margin = min(block_length - 1, int(_MAX_MARGIN_FRACTION * row_count))
    edges = np.unique(np.linspace(0, row_count, _SEGMENT_COUNT + 1).astype(np.int64))
    positions = np.arange(len(mixture.values)) % row_count
    for start, stop in pairwise(edges):
        in_segment = (indices >= start) & (indices < stop)
        is_distant = (positions < start - margin) | (positions >= stop + margin)
        masses = mixture.masses[is_distant] if len(mixture.masses) else mixture.masses
        distant = type(evaluator)(mixture.replace_rows(mixture.values[is_distant], masses))
        log_sums[in_segment] = distant.compute_log_sums(points[in_segment])
    return log_sums


def compute_group_log_sums(
    evaluator: KernelSumEvaluator, indices: Ints, observation_weights: Floats, repeat_factor: float
) -> Floats:
    """Return the log sum at each of these rows, without the row and its duplicates."""
    mixture = evaluator.mixture
    first_indices, groups = find_unique_rows(mixture.values)
    weights = sum_by_group(groups, mixture.normalized_weights)
    merged = type(evaluator)(mixture.replace_rows(mixture.values[first_indices], weights))
    max_weights = _MAX_GROUP_REPETITIONS * repeat_factor * observation_weights
    return merged.compute_loo_log_sums(
        groups[indices], np.minimum(weights[groups[indices]], max_weights)
    )
