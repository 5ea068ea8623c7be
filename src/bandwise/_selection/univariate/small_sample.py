"""The default selector for one small, regular sample, without the general pipeline's overhead.

A sample is *regular* if its axis is unbounded, its rows are independent, its ties have no layers of
intervals, and the first grid resolves its bandwidth. An irregular sample is rejected.
"""

import math
from typing import NamedTuple

import numpy as np

from bandwise._data import Chunk
from bandwise._selection.univariate.posterior import (
    compute_size_index,
)
from bandwise._selection.univariate.stages import (
    SamplePlan,
    SampleSums,
    SearchSettings,
    bin_values,
    correct_transform,
    find_bandwidth,
    get_frequency_tables,
    get_likelihood_tables,
    has_several_points,
    is_in_scope,
    plan_grid,
)
from bandwise._summary.value_counts import (
    count_unique_values,
)
from bandwise._support import Axis
from bandwise._ties import NO_TIES, TieDiagnosis, TieFindings, diagnose_ties, summarize_ties
from bandwise._types import Floats, make_readonly_view


class RegularSelection(NamedTuple):
    """The result for a regular sample."""

    h: float
    n: float
    n_eff: float
    findings: TieFindings


def select_regular_sample(
    chunk: Chunk, axis: Axis, settings: SearchSettings
) -> tuple[RegularSelection | None, TieDiagnosis | None]:
    """Run the stages on one sample, if it is regular. Also return any diagnosis of its ties."""
    if chunk.has_weights and len((chunk := chunk.drop_missing_rows()).weights):
        chunk = chunk._replace(weights=chunk.weights / chunk.weights[chunk.weights.argmax()])
    value_counts = count_unique_values(chunk)
    values, _, counts, masses, _ = value_counts
    if len(values) > 1 and math.isnan(values[-1]):
        return select_regular_sample(chunk.drop_missing_rows(), axis, settings)
    row_count = n = weight_sum = squares = float(len(chunk.values))
    if chunk.is_weighted:
        n, weight_sum, squares = (float(np.add.reduce(sums)) for sums in value_counts[2:])
    sums = SampleSums(float(len(values)), row_count, n, weight_sum, squares)
    if len(values) < 2 or not is_in_scope(sums, chunk.values, values, settings):
        return None, None
    ties = diagnose_ties(value_counts, axis)
    if ties.layers or ties.level_starts is not None:
        return None, ties
    is_tied = ties is not NO_TIES
    plan = plan_grid(
        sums, is_tied, ties.step, ties.max_repeat_factor, values, counts, masses, settings
    )
    if ties.has_exclusions:
        fractions = 1 - ties.exclusions.total
        plan = plan._replace(
            weight_sum=float(fractions @ masses),
            squared_weight_sum=float(fractions @ value_counts.squared_weight_sums),
        )
        masses = masses * fractions
    if not (plan.period and has_several_points(plan.weight_sum, plan.squared_weight_sum)):
        return None, ties
    h, repeat_factor = _solve_plan(plan, values, masses, settings)
    if math.isnan(h):
        return None, ties
    findings = summarize_ties(value_counts, ties, axis, weight_sum, repeat_factor)
    return RegularSelection(h, n, weight_sum**2 / squares, findings), ties


def _solve_plan(
    plan: SamplePlan, values: Floats, masses: Floats, settings: SearchSettings
) -> tuple[float, float]:
    """Return the result of `find_bandwidth`, and the repeat factor."""
    period = int(plan.period)
    window, squares, variance = bin_values(
        plan, make_readonly_view(values), make_readonly_view(masses)
    )
    corrections, frequencies = get_frequency_tables(period)
    power, frequency_weights, noise, repeat_factor = correct_transform(
        plan, np.fft.rfft(window, period), squares, variance, corrections, frequencies
    )
    tables = get_likelihood_tables(compute_size_index(noise))
    h = find_bandwidth(plan, power, frequency_weights, noise, frequencies, tables, settings)
    return h, repeat_factor
