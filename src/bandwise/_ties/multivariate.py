"""Ties in several columns: the diagnosis of each column, and duplicates of whole rows.

The thresholds are empirical: see benchmarks/joint_quality.py and benchmarks/tie_stability.py.
"""

import math
from typing import NamedTuple

import numpy as np

from bandwise._data import Chunk, Dataset
from bandwise._errors import Message
from bandwise._numerics.unique_rows import find_unique_rows, sum_by_group
from bandwise._summary.value_counts import ValueCounts, count_unique_values
from bandwise._support import Axis
from bandwise._ties.detection import diagnose_ties
from bandwise._ties.diagnosis import IntervalLayer, TieDiagnosis, has_excess_singletons
from bandwise._ties.findings import NO_FINDINGS, TieFindings, find_range_indices
from bandwise._ties.intervals import find_atom_ranges, summarize_ties
from bandwise._ties.near_ties import find_cluster_starts, has_clustered_gaps
from bandwise._ties.notes import build_tie_notes
from bandwise._types import Floats, Note, make_readonly_view

_MAX_UNSCALED_MAGNITUDE, _OVERFLOW_SCALE = 1e300, 0.25  # keeps differences of values finite
# A row is an atom, not a duplicate, if it has this count and this multiple of the count of the row
# at this rank.
_MIN_ATOM_ROW_COUNT, _ATOM_ROW_RATIO, _ATOM_ROW_RANK = 5, 4, 6
_MIN_EQUAL_PAIR_RATE = 2e-3  # per row
_MIN_TESTABLE_ROWS = 30  # fewer distinct rows are categories, whose counts are arbitrary
_ADJACENT_PAIR_RATIO, _MIN_DUPLICATE_Z_SCORE = 2, 6
# Heaps are removed from the weights, or else treated as a rounding step. The first changes the
# result continuously with their size, but needs exact counts and enough other rows.
_MAX_REMOVED_HEAP_FRACTION = 0.6
_MIN_SAMPLED_HEAP_FRACTION = 0.03  # smaller heaps in a sample are ignored
_COARSE_PERIOD_PER_IQR = 0.25  # a step this large would flatten the density
_MIN_RIPPLE_DISPLACEMENT, _DISPLACED_STEP_RATIO = 0.04, 1.5  # in steps
_MIN_GROUP_SIZE = 3  # of rows that share a value in one column only
_GROUP_STEP_PER_IQR = 0.6  # times (number of groups)^(-1/5), as in the normal reference rule
_MAX_SCANNED_RANGES = 8  # up to this many, a comparison with each is faster than a binary search


class ColumnWeights(NamedTuple):
    """Factors on the weights of the rows whose value in `column` is in ascending ranges."""

    column: int
    low: Floats
    high: Floats
    factors: Floats

    def compute_factors(self, values: Floats) -> Floats:
        """Return the factor for each value of the column."""
        if len(self.factors) > _MAX_SCANNED_RANGES:
            return np.append(self.factors, 1.0)[find_range_indices(self.low, self.high, values)]
        values, factors = np.ascontiguousarray(values), np.ones(len(values))
        for low, high, factor in zip(self.low, self.high, self.factors, strict=True):
            factors -= ((low <= values) & (values <= high)) * (1 - factor)
        return factors


class MultivariateTieDiagnosis(NamedTuple):
    """What a selector for several variables must allow for."""

    steps: Floats  # for each column, the spacing below which its values show no real detail
    columns: tuple[TieFindings, ...] = ()
    # These remove atoms, heaps and the parts of rounding levels that lie beyond a bound.
    column_weights: tuple[ColumnWeights, ...] = ()
    has_duplicate_rows: bool = False  # whether equal rows are copies of one observation
    notes: tuple[Note, ...] = ()
    # Whether those rows are instead popular combinations of heaped values. Like copies they must
    # not be resolved, but they do not reduce the sample size.
    has_popular_rows: bool = False


def diagnose_multivariate_ties(
    dataset: Dataset, rows: Chunk, sampling_rate: float, detects_jitter: bool
) -> tuple[MultivariateTieDiagnosis, Chunk]:
    """Diagnose a sample of `rows`. Also return those rows with their near-ties made equal."""
    steps = np.zeros(dataset.p)
    ordered = np.sort(rows.values.T * _OVERFLOW_SCALE, axis=1)
    has_ties = rows.has_counts or (ordered[:, 1:] == ordered[:, :-1]).any()
    if not has_ties and not (
        detects_jitter and any(has_clustered_gaps(column, False) for column in ordered)
    ):
        return MultivariateTieDiagnosis(steps, (NO_FINDINGS,) * dataset.p), rows
    merged_values = np.stack([_merge_near_ties(column) for column in rows.values.T], axis=1)
    counts, has_duplicate_rows = _count_observations(rows, merged_values)
    observed = rows._replace(counts=counts).take_rows(counts > 0)
    columns, column_weights, notes = [], [], []
    for column in range(dataset.p):
        steps[column], findings, weights, column_notes = _diagnose_column(
            dataset, rows, observed, column, sampling_rate
        )
        columns.append(findings)
        column_weights += [weights] if len(weights.factors) else []
        notes += column_notes
    is_popular = has_duplicate_rows and _are_rows_popular(rows, merged_values, columns)
    diagnosis = MultivariateTieDiagnosis(
        steps, tuple(columns), tuple(column_weights), has_duplicate_rows, tuple(notes), is_popular
    )
    return diagnosis, rows._replace(values=make_readonly_view(merged_values))


def compute_row_factors(values: Floats, column_weights: tuple[ColumnWeights, ...]) -> Floats:
    """Return the product of `column_weights` for each row of `values`."""
    factors = np.ones(len(values))
    for weights in column_weights:
        factors *= weights.compute_factors(values[:, weights.column])
    return factors


def reweight_rows(rows: Chunk, column_weights: tuple[ColumnWeights, ...]) -> Chunk:
    """Return `rows` with their weights multiplied by `column_weights`. Some may then be 0."""
    if not column_weights:
        return rows
    factors = compute_row_factors(rows.values, column_weights)
    return rows._replace(weights=rows.weights * factors if rows.has_weights else factors)


def build_independent_quantile_rows(
    rows: Chunk, column_weights: tuple[ColumnWeights, ...]
) -> Chunk:
    """Return rows that consist of each column's quantiles without its atoms."""
    probabilities = (np.arange(len(rows.values)) + 0.5) / len(rows.values)
    columns = list(rows.values.T)
    for weights in column_weights:
        values = columns[weights.column]
        columns[weights.column] = values[weights.compute_factors(values) > 0]
    return Chunk(np.transpose([np.quantile(column, probabilities) for column in columns]))


def _merge_near_ties(column: Floats) -> Floats:
    """Return `column` with each cluster of near-ties replaced by its smallest value."""
    values = np.unique(column)
    scaled = values * _OVERFLOW_SCALE
    are_tied = len(values) < len(column)
    starts = find_cluster_starts(scaled, are_tied) if has_clustered_gaps(scaled, are_tied) else None
    if starts is None:
        return column
    return values[starts][values[starts].searchsorted(column, "right") - 1]


def _count_observations(rows: Chunk, merged_values: Floats) -> tuple[Floats, bool]:
    """Return the observations that each row stands for, and whether equal rows are copies.

    If they are, the first of the copies counts once and the others not at all.
    """
    counts = rows.counts if rows.has_counts else np.ones(len(merged_values))
    first_indices, groups = find_unique_rows(merged_values)
    group_counts = sum_by_group(groups, counts)
    reference_count = np.sort(group_counts)[-min(_ATOM_ROW_RANK, len(group_counts))]
    is_atom = group_counts >= max(_MIN_ATOM_ROW_COUNT, _ATOM_ROW_RATIO * reference_count)
    first_indices = first_indices[~is_atom]
    if not _are_copies(merged_values[first_indices], group_counts[~is_atom]):
        return counts, False
    counts = np.where(is_atom[groups], counts, 0.0)
    counts[first_indices] = 1.0
    return counts, True


def _are_copies(values: Floats, counts: Floats) -> bool:
    """Return whether equal rows are too many to be coincidences of rounded rows.

    By chance, about as many pairs of rows are equal as are one level apart in one column.
    """
    equal_pair_count = float(counts @ (counts - 1))
    if equal_pair_count < max(2, _MIN_EQUAL_PAIR_RATE * counts.sum()):
        return False
    ranks = np.transpose([np.unique(column, return_inverse=True)[1] for column in values.T])
    adjacent_pair_count = 0.0
    for shift in np.eye(values.shape[1]):
        groups = find_unique_rows(np.concatenate([ranks + 0.0, ranks + shift]))[1].reshape(2, -1)
        group_counts = np.bincount(groups[0], counts, groups.size)
        adjacent_pair_count = max(adjacent_pair_count, float(group_counts[groups[1]] @ counts))
    if adjacent_pair_count and len(counts) < _MIN_TESTABLE_ROWS:
        return False
    noise = _MIN_DUPLICATE_Z_SCORE * math.sqrt(adjacent_pair_count)
    return equal_pair_count > _ADJACENT_PAIR_RATIO * adjacent_pair_count + noise


def _are_rows_popular(rows: Chunk, merged_values: Floats, columns: list[TieFindings]) -> bool:
    """Return whether heaping explains the equal rows, as in `TieDiagnosis.has_popular_values`."""
    if not all(column.resolution or column.heaping_period for column in columns):
        return False
    if not any(column.heaping_period for column in columns):
        return False
    counts = rows.counts if rows.has_counts else np.ones(len(merged_values))
    counts = sum_by_group(find_unique_rows(merged_values)[1], counts)
    return has_excess_singletons(counts, float(counts @ counts / counts.sum()))


def _diagnose_column(
    dataset: Dataset, all_rows: Chunk, rows: Chunk, column: int, sampling_rate: float
) -> tuple[float, TieFindings, ColumnWeights, list[Note]]:
    """Return the step, the findings, the weight factors and the notes of one column.

    `rows` is `all_rows` without duplicates.
    """
    axis, values = dataset.axes[column], rows.values[:, column, None]
    scale = 1.0
    if np.abs(values).max() > _MAX_UNSCALED_MAGNITUDE:
        scale = _OVERFLOW_SCALE
    value_counts = count_unique_values(rows._replace(values=values * scale))
    scaled_axis = axis
    if scale != 1:
        scaled_axis = Axis(axis.low * scale, axis.high * scale, axis.period and axis.period * scale)
    diagnosis = TieDiagnosis()  # a column may vary only in rows that were not sampled
    if len(value_counts.values) > 1:
        diagnosis = diagnose_ties(value_counts, scaled_axis, sampling_rate, has_exact_counts=False)
    weight_sum = float(value_counts.weight_sums.sum())
    findings = summarize_ties(value_counts, diagnosis, axis, weight_sum, scale=scale)
    if len((atoms := findings.atoms).locations):  # an atom's share includes its duplicate rows
        masses = all_rows.compute_masses() if all_rows.is_weighted else None
        groups = atoms.find_indices(all_rows.values[:, column]) + 1
        sums = np.bincount(groups, masses, len(atoms.locations) + 1)
        probabilities = atoms.fractions * sums[1:] / sums.sum()
        findings = findings._replace(atoms=atoms._replace(probabilities=probabilities))
    notes = build_tie_notes(
        diagnosis, findings, value_counts.counts, axis, dataset.units[column], scale
    )
    step, factors = _resolve_layers(value_counts, diagnosis)
    if not step and (group_size := _measure_group_size(value_counts, factors)) > _MIN_GROUP_SIZE:
        step = _estimate_group_step(value_counts, factors, group_size)
        message = f"each value is shared by about {group_size:.0f} different rows"
        notes.append(Note("repeats", message, group_size))
    for index, note in enumerate(notes):
        is_estimate = sampling_rate < 1 and note.kind in ("point_mass", "heaping")
        label = f"{dataset.describe_column(column)}: {'about ' * is_estimate}"
        notes[index] = note._replace(message=Message(label, note.message))
    weights = _build_column_weights(column, value_counts.values / scale, diagnosis, factors)
    return step / scale, findings, weights, notes


def _resolve_layers(value_counts: ValueCounts, diagnosis: TieDiagnosis) -> tuple[float, Floats]:
    """Return a column's effective rounding step, and the factor on the weight of each value."""
    values, counts = value_counts.values, value_counts.counts
    factors = 1 - diagnosis.exclusions.total if diagnosis.has_exclusions else np.ones(len(values))
    step, continuous_count = diagnosis.step, float(factors @ counts)
    removed_fraction = 0.0
    for layer in reversed(diagnosis.layers):
        if not layer.period:
            step = max(step, _measure_level_width(value_counts, layer, diagnosis.step))
            continue
        period = layer.compute_width_quantile(counts, 0.5)
        fraction = float(layer.fractions @ counts) / continuous_count
        is_removable = not diagnosis.is_sampled or (
            period > _COARSE_PERIOD_PER_IQR * _compute_iqr(values, counts)
        )
        if is_removable and removed_fraction + fraction < _MAX_REMOVED_HEAP_FRACTION:
            factors, removed_fraction = factors - layer.fractions, removed_fraction + fraction
        elif fraction > _MIN_SAMPLED_HEAP_FRACTION:
            step = max(step, period)
    return step, np.where(factors > 1e-9, factors, 0.0)


def _measure_level_width(value_counts: ValueCounts, layer: IntervalLayer, step: float) -> float:
    """Return the step that hides the ripple of displaced or uneven levels."""
    counts = value_counts.counts * layer.fractions
    if step:
        displacements = np.abs(layer.low + step / 2 - value_counts.values)
        is_far = displacements @ counts > _MIN_RIPPLE_DISPLACEMENT * step * counts.sum()
        return _DISPLACED_STEP_RATIO * step if is_far else step
    widths = np.maximum(layer.high - layer.low, np.spacing(np.abs(layer.high)))
    return math.exp(np.average(np.log(widths), weights=(counts * (counts - 1)).clip(0) + 1e-9))


def _measure_group_size(value_counts: ValueCounts, factors: Floats) -> float:
    counts = value_counts.counts * factors
    return float(counts @ counts / counts.sum()) if len(counts) > 1 else 1.0


def _estimate_group_step(value_counts: ValueCounts, factors: Floats, group_size: float) -> float:
    """Return a step for a column that is constant within groups of rows."""
    group_count = float(factors @ value_counts.counts) / group_size
    return _GROUP_STEP_PER_IQR * _compute_iqr(value_counts.values, factors) * group_count**-0.2


def _compute_iqr(values: Floats, weights: Floats) -> float:
    ranks = weights.cumsum()
    low, high = values[ranks.searchsorted(ranks[-1] * np.array([0.25, 0.75]))].tolist()
    return high - low


def _build_column_weights(
    column: int, values: Floats, diagnosis: TieDiagnosis, factors: Floats
) -> ColumnWeights:
    low, high, is_listed = values.copy(), values.copy(), factors < 1
    if diagnosis.has_exclusions:  # list each atom once, with its whole range
        firsts, _, atom_low, atom_high = find_atom_ranges(values, diagnosis)
        low[firsts], high[firsts] = atom_low, atom_high
        is_listed &= diagnosis.exclusions.at_atoms == 0
        is_listed[firsts] = True
    return ColumnWeights(column, low[is_listed], high[is_listed], factors[is_listed])
