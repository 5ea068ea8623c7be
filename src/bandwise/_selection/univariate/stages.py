"""The default selector for a regular sample, as four stages around one FFT.

They apply the same functions as `pipeline.select_univariate`, but to plain numbers and arrays. Each
runs as Python for `small_sample`, and as compiled code in the loops of `small_groups`.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from bandwise._kernels import Kernel
from bandwise._numerics.jit import compile_with_caller
from bandwise._numerics.piecewise_linear import multiply_by_piecewise_linear, sum_power_at_knots
from bandwise._numerics.quadratic_criterion import (
    QuadraticCriterion,
    build_transform_table,
    scan_smooth_criterion,
)
from bandwise._selection.univariate.posterior import (
    FITTED_PRIOR,
    KNOTS,
    SHORT_KNOT_COUNT,
    LikelihoodTables,
    compute_posterior,
    get_independent_tables,
)
from bandwise._selection.univariate.problem import MAX_LAG_IN_BANDWIDTHS, MIN_BANDWIDTH_STEPS
from bandwise._selection.univariate.resolution import (
    STEPS_PER_WIDTH,
    compute_initial_lag,
    compute_initial_step,
    compute_required_steps,
    count_lag_steps,
    is_near_lag_limit,
    may_have_minimum_above_range,
)
from bandwise._selection.univariate.selectors.auto import SELECTOR
from bandwise._summary.binning import bin_into_window, compute_window_limit, fit_window
from bandwise._summary.periodogram import (
    align_step,
    build_binning_corrections,
    choose_fft_period,
    compute_squared_modulus,
    remove_binning_effects,
)
from bandwise._summary.row_order import are_rows_correlated
from bandwise._summary.spectrum import (
    apply_quadrature_weights,
    build_frequencies,
    compute_rounding_gain,
    replace_artifacts,
)
from bandwise._summary.value_counts import (
    estimate_spacing,
)
from bandwise._ties.corrections import (
    MIN_RESOLVED_ROUNDING_STEP,
    compute_nyquist_weights,
    estimate_duplicate_noise,
)
from bandwise._ties.findings import MIN_SPLIT_KERNEL_STEPS
from bandwise._types import Floats

_MIN_RANGE, _MAX_MAGNITUDE = 1e-100, 1e100  # values within these limits need no rescaling
_MIN_EFFECTIVE_SIZE = 1.01


class SearchSettings(NamedTuple):
    """What the stages need to know of the options and of the posterior."""

    checks_order: bool  # whether to reject rows that may be serially dependent
    kernel_order: int
    kernel_peak: float
    required_steps: float
    transform_table: Floats
    knots: Floats
    likelihood_exponent: float


class SampleSums(NamedTuple):
    """A sample's size. All are floats, so that the results stack into a matrix."""

    value_count: float = 0.0  # of unique values; 0 if the sample is rejected
    row_count: float = 0.0
    n: float = 0.0
    weight_sum: float = 0.0
    squared_weight_sum: float = 0.0


class SamplePlan(NamedTuple):
    """The result of the first stage: a sample's size, ties and grid, also as floats."""

    period: float = 0.0  # of the FFT; 0 if the sample is rejected
    value_count: float = 0.0
    weight_sum: float = 0.0
    squared_weight_sum: float = 0.0
    roughness: float = 0.0
    rounding_step: float = 0.0
    max_repeat_factor: float = 0.0
    origin: float = 0.0
    step: float = 0.0
    window_start: float = 0.0
    window_size: float = 0.0
    max_lag: float = 0.0


_REJECTED_PLAN = SamplePlan()


@cache
def get_search_settings(kernel: Kernel, dependence: str) -> SearchSettings:
    """Return the settings for these options."""
    return SearchSettings(
        dependence == "auto",
        kernel.order,
        float(kernel.peak),
        compute_required_steps(SELECTOR.requirements, kernel, math.inf),
        build_transform_table(kernel),
        KNOTS,
        FITTED_PRIOR.likelihood_exponent,
    )


def get_likelihood_tables(size_index: int) -> LikelihoodTables:
    """Return the tables that `find_bandwidth` needs."""
    return get_independent_tables(size_index, SHORT_KNOT_COUNT, FITTED_PRIOR)


def get_frequency_tables(period: int) -> tuple[tuple[Floats, Floats], Floats]:
    """Return the binning corrections and the frequencies for an FFT of this `period`."""
    return build_binning_corrections(period), build_frequencies(period // 4 + 1, period)


@compile_with_caller
def is_in_scope(sums: SampleSums, rows: Floats, values: Floats, settings: SearchSettings) -> bool:
    """Check the range of the unique `values`, the weights and the order of the complete `rows`."""
    low, high = float(values[0]), float(values[-1])
    return (
        low > -_MAX_MAGNITUDE
        and high < _MAX_MAGNITUDE
        and high - low > _MIN_RANGE
        and has_several_points(sums.weight_sum, sums.squared_weight_sum)
        and not (settings.checks_order and are_rows_correlated(rows))
    )


@compile_with_caller
def has_several_points(weight_sum: float, squared_weight_sum: float) -> bool:
    """Return whether the effective sample size is clearly above 1."""
    return weight_sum**2 > _MIN_EFFECTIVE_SIZE * squared_weight_sum


@compile_with_caller
def plan_grid(
    sums: SampleSums,
    is_tied: bool,
    rounding_step: float,
    max_repeat_factor: float,
    values: Floats,
    value_counts: Floats,
    masses: Floats,
    settings: SearchSettings,
) -> SamplePlan:
    """Stage 1: choose the grid and the period of the FFT."""
    size, weight_sum, squares = int(sums.value_count), sums.weight_sum, sums.squared_weight_sum
    values, value_counts, masses = values[:size], value_counts[:size], masses[:size]
    low, high, n_eff = float(values[0]), float(values[-1]), weight_sum**2 / squares
    min_gap, roughness = estimate_spacing(values, value_counts, masses, is_tied)
    step = compute_initial_step(n_eff, roughness, min_gap, settings.required_steps, STEPS_PER_WIDTH)
    step, shift, _ = align_step(step, high - low, rounding_step, False)
    origin, size_limit = low - shift, compute_window_limit(int(sums.row_count))
    start, stop = (low - origin) / step, (high - origin) / step
    if stop - start > size_limit:
        return _REJECTED_PLAN
    window_start, window_size = fit_window(start, stop, size_limit)
    max_lag = count_lag_steps(compute_initial_lag(n_eff, roughness, settings.kernel_order), step)
    return SamplePlan(
        float(choose_fft_period(window_size + 1, max_lag)),
        float(size),
        weight_sum,
        squares,
        roughness,
        rounding_step,
        max_repeat_factor,
        origin,
        step,
        window_start,
        float(window_size),
        float(max_lag),
    )


@compile_with_caller
def bin_values(plan: SamplePlan, values: Floats, masses: Floats) -> tuple[Floats, float, float]:
    """Stage 2: return the bin counts, the sum of squared masses and the binning variance."""
    size = int(plan.value_count)
    values, masses = values[:size], masses[:size]
    window, squares, variance, _ = bin_into_window(
        values, masses, masses, plan.origin, plan.step, plan.window_start, int(plan.window_size)
    )
    return window, squares, variance


@compile_with_caller
def correct_transform(
    plan: SamplePlan,
    transform: np.ndarray,
    squares: float,
    variance: float,
    corrections: tuple[Floats, Floats],
    frequencies: Floats,
) -> tuple[Floats, Floats, float, float]:
    """Stage 3: return the power, its frequency weights, the noise power and the repeat factor.

    The weights are empty unless the values are tied.
    """
    power = compute_squared_modulus(transform, int(plan.period))
    remove_binning_effects(power, corrections, squares, variance)
    power += squares
    power *= 1 / plan.weight_sum / plan.weight_sum
    noise = plan.squared_weight_sum / plan.weight_sum / plan.weight_sum
    if not plan.rounding_step and plan.max_repeat_factor <= 1:
        return power, power[:0], noise, 1.0
    if _resolves_rounding(plan):
        weights = compute_nyquist_weights(frequencies, plan.rounding_step / plan.step)
    else:
        weights = np.ones(len(power))
    repeat_factor, limit = 1.0, plan.max_repeat_factor
    if limit > 1:
        correlated_count = plan.period * (plan.roughness * plan.step)
        noise, repeat_factor, weights = estimate_duplicate_noise(
            power, weights, noise, limit, plan.rounding_step > 0, correlated_count, 1, False
        )
    return power, weights, noise, repeat_factor


@compile_with_caller
def find_bandwidth(
    plan: SamplePlan,
    power: Floats,
    frequency_weights: Floats,
    noise: float,
    frequencies: Floats,
    tables: LikelihoodTables,
    settings: SearchSettings,
) -> float:
    """Stage 4: return the minimizer of the posterior ISE, or NaN if it needs another grid."""
    is_rounded, knots = plan.rounding_step > 0, settings.knots
    signal = replace_artifacts(power, frequency_weights, noise) if is_rounded else power
    totals = np.zeros((len(knots), 2))
    unit, knot_count = sum_power_at_knots(signal, noise, power[:0], knots, totals)
    if knot_count > SHORT_KNOT_COUNT:
        return math.nan
    factor = -settings.likelihood_exponent / unit
    fractions, _ = compute_posterior(totals[:knot_count], factor, tables, knot_count)
    square_terms = apply_quadrature_weights(power, plan.period)
    cross_terms = multiply_by_piecewise_linear(square_terms, unit * knots, fractions)
    if is_rounded:
        if _resolves_rounding(plan):
            gain = compute_rounding_gain(frequencies, plan.rounding_step / plan.step)
            frequency_weights = frequency_weights * gain
        cross_terms *= frequency_weights

    max_bandwidth = plan.max_lag / MAX_LAG_IN_BANDWIDTHS
    criterion = QuadraticCriterion(frequencies, square_terms, cross_terms)
    h, score, _, curve, _ = scan_smooth_criterion(
        criterion, settings.transform_table, MIN_BANDWIDTH_STEPS, max_bandwidth
    )
    last_score, peak = float(curve[1, -1]), settings.kernel_peak
    if (
        h < settings.required_steps
        or is_near_lag_limit(h, max_bandwidth)
        or may_have_minimum_above_range(score, last_score, peak, 1 / noise, max_bandwidth)
    ):
        return math.nan
    return max(h, MIN_SPLIT_KERNEL_STEPS * plan.rounding_step / plan.step) * plan.step


@compile_with_caller
def _resolves_rounding(plan: SamplePlan) -> bool:
    return plan.rounding_step > MIN_RESOLVED_ROUNDING_STEP * plan.step
