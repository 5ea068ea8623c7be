"""The first stage of selection: statistics, a sample of the rows, and the tie diagnosis."""

from typing import NamedTuple

import numpy as np

from bandwise._data import Chunk, Dataset
from bandwise._data.row_copy import is_in_memory
from bandwise._kernels import GAUSSIAN, Kernel
from bandwise._numerics.unique_rows import find_unique_rows
from bandwise._numerics.weighted_points import WeightedPoints
from bandwise._selection.multivariate.validation import validate_variation
from bandwise._selection.selector import SelectorRequirements
from bandwise._summary.dependence import DependenceDiagnosis, DependenceMode, diagnose_dependence
from bandwise._summary.statistics import SampleStatistics, SamplingPolicy, compute_sample_statistics
from bandwise._summary.subsampling import sample_rows_by_hash
from bandwise._ties.multivariate import (
    MultivariateTieDiagnosis,
    build_independent_quantile_rows,
    compute_row_factors,
    diagnose_multivariate_ties,
    reweight_rows,
)
from bandwise._ties.notes import build_repeats_note
from bandwise._types import Note

MAX_BINNED_COLUMNS = 3
# Empirical break-even points against binning; see benchmarks/speed/several_variables.py. The limit
# is halved where binning is relatively cheaper.
MAX_EXACT_PAIR_ROWS = 5000
_HASH_SAMPLE_SIZE = 8000  # represents more than MAX_EXACT_PAIR_ROWS rows that cannot be binned
# Duplicate rows are detectable in a sample of a multiple of sqrt(n) rows. A stream has a larger
# sample, because the lattice is sized from the sample alone. Heuristic.
_IN_MEMORY_SQRT_FACTOR = 15
_STREAM_SQRT_FACTOR = 100
_MAX_SAMPLE_SIZE = 200_000
# Hashing selects equal rows together, so it is not used if one row has more copies in the sample
# than this count plus this fraction. Heuristic.
_MAX_COPY_COUNT, _MAX_COPY_FRACTION = 5, 1e-3


class MultivariateSummary(NamedTuple):
    """What is known about the rows before a bandwidth is selected."""

    dataset: Dataset
    statistics: SampleStatistics
    ties: MultivariateTieDiagnosis
    dependence: DependenceDiagnosis
    points: WeightedPoints  # the sampled rows that have no column at an atom
    continuous_size: float  # the effective size of all such rows, corrected for duplicates
    repeat_factor: float  # the variance inflation from duplicate rows
    is_complete: bool  # whether the sample has every row, and is small enough for exact pair sums
    is_marginal: bool  # whether too few rows avoid the atoms, so `points` has only marginals
    notes: tuple[Note, ...]

    @property
    def is_binned(self) -> bool:
        """Whether a criterion is computed from the binned rows instead of from pair sums."""
        return not self.is_complete and self.dataset.p <= MAX_BINNED_COLUMNS


def summarize_sample(
    dataset: Dataset, kernel: Kernel, requirements: SelectorRequirements, dependence: DependenceMode
) -> MultivariateSummary:
    """Compute statistics, sample the rows and diagnose ties, in at most two passes."""
    policy = _get_sampling_policy(dataset, kernel)
    dataset, statistics = compute_sample_statistics(dataset, policy)
    validate_variation(dataset, statistics)
    is_complete = statistics.sampling_rate == 1 and statistics.row_count <= policy.min_size
    rows, ties = statistics.sample, MultivariateTieDiagnosis(np.zeros(dataset.p))
    is_hashed = False
    if requirements.needs_tie_diagnosis:
        if not is_complete and dataset.p > MAX_BINNED_COLUMNS and not _has_frequent_row(rows):
            rows, is_hashed = sample_rows_by_hash(dataset, statistics, _HASH_SAMPLE_SIZE), True
        ties, rows = diagnose_multivariate_ties(
            dataset, rows, statistics.sampling_rate, requirements.adapts_to_jitter
        )
    points = all_points = WeightedPoints.from_rows(rows, dataset.axes)
    is_marginal = False
    if ties.column_weights:
        continuous_rows = reweight_rows(rows, ties.column_weights)
        continuous_rows = continuous_rows.take_rows(continuous_rows.weights > 0)
        if is_marginal := not _can_span_columns(continuous_rows):
            continuous_rows = build_independent_quantile_rows(rows, ties.column_weights)
        points = WeightedPoints.from_rows(continuous_rows, dataset.axes)
    size, repeat_factor, notes = statistics.n_eff * points.n_eff / all_points.n_eff, 1.0, ties.notes
    if ties.has_popular_rows:
        points = points._replace(squared_weights=points.masses**2)
    elif ties.has_duplicate_rows:
        # Independent sampling retains a pair of copies less often than it retains a row.
        are_copies_separate = not is_hashed and not rows.has_counts
        retention = statistics.sampling_rate if are_copies_separate else 1.0
        repeat_factor = 1 + (float(points.masses @ points.masses) * points.n_eff - 1) / retention
        points = points._replace(squared_weights=points.masses**2)
        size = max(size / repeat_factor, 1 + 1e-6)
        notes = (*notes, build_repeats_note(repeat_factor, size))
    return MultivariateSummary(
        dataset,
        statistics,
        ties,
        _exclude_from_blocks(diagnose_dependence(dataset, statistics, dependence), ties),
        points,
        size,
        repeat_factor,
        is_complete,
        is_marginal,
        notes,
    )


def _exclude_from_blocks(
    dependence: DependenceDiagnosis, ties: MultivariateTieDiagnosis
) -> DependenceDiagnosis:
    """Remove the rows at atoms from the blocks of a series."""
    if dependence.blocks is None or not ties.column_weights:
        return dependence
    factors = compute_row_factors(dependence.blocks.values, ties.column_weights)
    return (
        dependence._replace(blocks=dependence.blocks.scale_masses(factors))
        if factors.any()
        else dependence
    )


def _get_sampling_policy(dataset: Dataset, kernel: Kernel) -> SamplingPolicy:
    """Return a policy whose `min_size` is the largest row count for exact pair sums."""
    if dataset.p > MAX_BINNED_COLUMNS:
        return SamplingPolicy(0, MAX_EXACT_PAIR_ROWS, MAX_EXACT_PAIR_ROWS)
    has_fast_pairs = kernel is GAUSSIAN and not any(axis.has_images for axis in dataset.axes)
    prefers_pairs = dataset.p == MAX_BINNED_COLUMNS and has_fast_pairs
    sqrt_factor = _IN_MEMORY_SQRT_FACTOR if is_in_memory(dataset) else _STREAM_SQRT_FACTOR
    min_size = MAX_EXACT_PAIR_ROWS if prefers_pairs else MAX_EXACT_PAIR_ROWS // 2
    return SamplingPolicy(sqrt_factor, min_size, _MAX_SAMPLE_SIZE)


def _has_frequent_row(rows: Chunk) -> bool:
    max_count = np.bincount(find_unique_rows(rows.values)[1]).max()
    return bool(max_count > _MAX_COPY_COUNT + _MAX_COPY_FRACTION * len(rows.values))


def _can_span_columns(rows: Chunk) -> bool:
    """Return whether `rows` are enough to estimate a covariance, and vary in every column."""
    row_count, p = rows.values.shape
    return row_count >= 2 * (p + 1) and bool(np.ptp(rows.values / 4, axis=0).all())
