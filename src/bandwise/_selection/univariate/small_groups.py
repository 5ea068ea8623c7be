"""The functions of `stages`, as compiled loops over a matrix with one group in each row."""

import threading
from collections.abc import Iterator

import numpy as np

from bandwise._data import Chunk
from bandwise._numerics.jit import compile_loop
from bandwise._selection.univariate.posterior import LikelihoodTables, compute_size_index
from bandwise._selection.univariate.stages import (
    SamplePlan,
    SampleSums,
    SearchSettings,
    bin_values,
    correct_transform,
    find_bandwidth,
    get_frequency_tables,
    get_likelihood_tables,
    is_in_scope,
    plan_grid,
)
from bandwise._summary.value_counts import ValueCounts, sum_sorted_rows
from bandwise._support import Axis
from bandwise._ties import NO_TIES, diagnose_ties
from bandwise._ties.near_ties import has_clustered_gaps
from bandwise._types import Floats, Ints, make_readonly_view

_FFT_BATCH_VALUES = 1 << 15  # heuristic: the bin counts and their transforms then stay in cache
# A record of one of these types has the attributes of the corresponding named tuple.
_SUMS_DTYPE = np.dtype([(name, np.float64) for name in SampleSums._fields])
_PLAN_DTYPE = np.dtype([(name, np.float64) for name in SamplePlan._fields])


def select_regular_groups(
    rows: Chunk,
    starts: Ints,
    sizes: Ints,
    axis: Axis,
    settings: SearchSettings,
    diagnosis_lock: threading.Lock,
) -> tuple[Floats, ...]:
    """Return h, n, n_eff, the rounding step and the repeat factor of each group.

    A group has `sizes` complete rows from `starts`, and at least 2. Its h is NaN unless it is
    regular and its ties are plain. The time and the memory are those for groups that all have the
    largest size. `diagnosis_lock` is held during the one loop in Python, since threads that compete
    for the GIL are slower than one.
    """
    group_count = len(starts)
    values, weights, counts = _sort_groups(rows, starts, sizes)
    value_counts, masses = np.empty((2, *values.shape))
    sum_matrix = np.zeros((group_count, len(SampleSums._fields)))
    may_be_tied = np.zeros(group_count, bool)
    _count_groups(
        rows.values,
        starts,
        sizes,
        values,
        weights,
        counts,
        value_counts,
        masses,
        settings,
        sum_matrix,
        may_be_tied,
    )
    ties = np.tile([0.0, 0.0, 1.0], (group_count, 1))  # the arguments of `plan_grid`
    with diagnosis_lock:
        for i in may_be_tied.nonzero()[0].tolist():
            size = int(sum_matrix[i, 0])
            tied_counts = value_counts[i, :size]  # the diagnosis reads no other sums
            diagnosis = diagnose_ties(ValueCounts(values[i, :size], *[tied_counts] * 4), axis)
            ties[i] = diagnosis is not NO_TIES, diagnosis.step, diagnosis.max_repeat_factor
            if not diagnosis.is_plain:
                sum_matrix[i] = 0
    plan_matrix = np.zeros((group_count, len(SamplePlan._fields)))
    records = sum_matrix.view(_SUMS_DTYPE)[:, 0]
    _plan_groups(records, ties, values, value_counts, masses, settings, plan_matrix)
    plans = plan_matrix.view(_PLAN_DTYPE)[:, 0]
    h, repeat_factors = np.full(group_count, np.nan), np.ones(group_count)
    points = make_readonly_view(values), make_readonly_view(masses)
    for period, groups in _partition_indices(plans["period"]):
        if period:
            h[groups], repeat_factors[groups] = _solve_groups(
                plans[groups], groups, *points, period, settings
            )
    with np.errstate(invalid="ignore"):  # 0 / 0 for a rejected group
        n_eff = plans["weight_sum"] ** 2 / plans["squared_weight_sum"]
    return h, records["n"], n_eff, plans["rounding_step"], repeat_factors


def _sort_groups(rows: Chunk, starts: Ints, sizes: Ints) -> tuple[Floats, Floats, Floats]:
    """Return matrices of the sorted values, padded with infinity, and their weights and counts."""
    columns = np.arange(sizes.max())
    values = rows.values.reshape(-1).take(starts[:, None] + columns, mode="clip")
    values[columns >= sizes[:, None]] = np.inf
    indices = starts[:, None] + values.argsort() if rows.is_weighted else starts[:, None]
    values.sort()
    weights, counts = (
        make_readonly_view(
            factors.take(indices, mode="clip") if len(factors) else np.empty((len(starts), 0))
        )
        for factors in (rows.weights, rows.counts)
    )
    return values, weights, counts


def _partition_indices(keys: np.ndarray) -> Iterator[tuple[int, Ints]]:
    """Yield each distinct whole number in `keys`, and the indices at which it occurs."""
    for key in set(keys.tolist()):
        yield int(key), np.flatnonzero(keys == key)


def _solve_groups(
    plans: np.ndarray,
    groups: Ints,
    values: Floats,
    masses: Floats,
    period: int,
    settings: SearchSettings,
) -> tuple[Floats, Floats]:
    """Return h and the repeat factor of the rows `groups`, whose `plans` have this `period`."""
    count, (corrections, frequencies) = len(plans), get_frequency_tables(period)
    spectra, noise_levels = np.empty((count, 2, len(frequencies))), np.empty((count, 3))
    batch_size = max(_FFT_BATCH_VALUES // period, 1)
    for start in range(0, count, batch_size):
        batch = slice(start, start + batch_size)
        windows, sums = np.zeros((len(plans[batch]), period)), np.empty((batch_size, 2))
        _bin_groups(plans[batch], groups[batch], values, masses, windows, sums)
        outputs = spectra[batch], noise_levels[batch]
        _correct_groups(
            plans[batch], np.fft.rfft(windows), sums, corrections, frequencies, *outputs
        )
    (noise, repeat_factors, size_indices), h = noise_levels.T.copy(), np.empty(count)
    for size_index, indices in _partition_indices(size_indices):
        tables = get_likelihood_tables(size_index)
        _search_groups(plans, indices, spectra, noise, frequencies, tables, settings, h)
    return h, repeat_factors


@compile_loop
def _count_groups(
    rows: Floats,
    starts: Ints,
    sizes: Ints,
    values: Floats,
    weights: Floats,
    counts: Floats,
    value_counts: Floats,
    masses: Floats,
    settings: SearchSettings,
    sum_matrix: Floats,
    may_be_tied: np.ndarray,
) -> None:
    """Merge the equal `values` of each group, and fill its outputs if it is in scope."""
    for i in range(len(starts)):
        size, start = sizes[i], starts[i]
        value_count, n, weight_sum, squares = sum_sorted_rows(
            values[i][:size], weights[i][:size], counts[i][:size], value_counts[i], masses[i]
        )
        sums = SampleSums(float(value_count), float(size), n, weight_sum, squares)
        unique_values = values[i][:value_count]
        if is_in_scope(sums, rows[start : start + size], unique_values, settings):
            may_be_tied[i] = n > value_count or has_clustered_gaps(unique_values, n > value_count)
            for field_index in range(len(sums)):
                sum_matrix[i, field_index] = sums[field_index]


@compile_loop
def _plan_groups(
    sums: np.ndarray,
    ties: Floats,
    values: Floats,
    value_counts: Floats,
    masses: Floats,
    settings: SearchSettings,
    plan_matrix: Floats,
) -> None:
    for i in range(len(sums)):
        if sums[i].value_count:
            is_tied, step, limit = ties[i, 0] > 0, ties[i, 1], ties[i, 2]
            plan = plan_grid(
                sums[i], is_tied, step, limit, values[i], value_counts[i], masses[i], settings
            )
            for field_index in range(len(plan)):
                plan_matrix[i, field_index] = plan[field_index]


@compile_loop
def _bin_groups(
    plans: np.ndarray, groups: Ints, values: Floats, masses: Floats, windows: Floats, sums: Floats
) -> None:
    for i in range(len(plans)):
        window, sums[i, 0], sums[i, 1] = bin_values(plans[i], values[groups[i]], masses[groups[i]])
        for node in range(len(window)):
            windows[i, node] = window[node]


@compile_loop
def _correct_groups(
    plans: np.ndarray,
    transforms: np.ndarray,
    bin_sums: Floats,
    corrections: tuple[Floats, Floats],
    frequencies: Floats,
    spectra: Floats,
    noise_levels: Floats,
) -> None:
    for i in range(len(plans)):
        power, weights, noise, repeat_factor = correct_transform(
            plans[i], transforms[i], bin_sums[i, 0], bin_sums[i, 1], corrections, frequencies
        )
        for k in range(len(power)):
            spectra[i, 0, k] = power[k]
        for k in range(len(weights)):
            spectra[i, 1, k] = weights[k]
        noise_levels[i, 0], noise_levels[i, 1] = noise, repeat_factor
        noise_levels[i, 2] = compute_size_index(noise)


@compile_loop
def _search_groups(
    plans: np.ndarray,
    indices: Ints,
    spectra: Floats,
    noise: Floats,
    frequencies: Floats,
    tables: LikelihoodTables,
    settings: SearchSettings,
    h: Floats,
) -> None:
    for i in indices:
        power, weights = spectra[i, 0], spectra[i, 1]
        h[i] = find_bandwidth(plans[i], power, weights, noise[i], frequencies, tables, settings)
