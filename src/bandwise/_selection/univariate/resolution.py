"""The grid step and maximum lag that a univariate selection needs.

The constants are heuristic. They affect run time and discretization error only, and
tests/test_select.py and tests/test_methods.py bound that error against direct sums.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from bandwise._kernels import Kernel
from bandwise._numerics.jit import compile_with_caller
from bandwise._numerics.lag_sums import get_fast_fft_length
from bandwise._selection.refinement import refine_until_resolved
from bandwise._selection.selector import SelectorRequirements
from bandwise._selection.univariate.binned_sample import BinnedSample, bin_sample
from bandwise._selection.univariate.coreset import plan_coreset
from bandwise._selection.univariate.problem import (
    MAX_LAG_IN_BANDWIDTHS,
    MIN_BANDWIDTH_STEPS,
    UnivariateProblem,
    build_problem,
)
from bandwise._selection.univariate.search import CriterionKind, ScalarSelectionResult
from bandwise._selection.univariate.selectors import UnivariateSelector
from bandwise._selection.univariate.summary import SampleSummary

_MIN_LAG_STEPS = 64.0
_MAX_LAG_STEPS = 1 << 20
_MAX_LAG_IN_DATA_RANGES = 64
_MAX_ATTEMPTS = 60
# Initial grid steps in 1 / R(f), which is 3.5 standard deviations for a normal density. An exact
# minimum of cross-validation may lie far below the expected bandwidth.
STEPS_PER_WIDTH, _EXACT_STEPS_PER_WIDTH = 200, 400
_SMALL_BANDWIDTH_FACTOR = 0.075  # h R(f) n^(1/5) is rarely smaller; it is 0.3 for a normal density
_BANDWIDTH_MARGIN = 1.5  # the ratio required between `max_bandwidth` and the selected bandwidth
_MIN_REFINEMENT = 1.3  # a smaller reduction of the step does not justify a pass


class _RefinementPolicy(NamedTuple):
    max_extra_passes: int
    blind_step_factor: float  # applied to the step if there is no estimate of the bandwidth
    extrapolation_margin: float  # divides a step that is extrapolated from the criterion's slope


_IN_MEMORY_POLICY = _RefinementPolicy(_MAX_ATTEMPTS, 1 / 32, 1.4)
_STREAM_POLICY = _RefinementPolicy(1, 1 / 1024, 3.0)


class Solution(NamedTuple):
    """A selector's result, with the problem whose grid steps it is measured in."""

    problem: UnivariateProblem
    result: ScalarSelectionResult


class _Resolution(NamedTuple):
    binned: BinnedSample
    max_lag: float  # on the scale of the values
    remaining_passes: int
    is_lag_reduced: bool = False  # whether `max_lag` was cut to fit a finer grid
    # Resolved solutions on coarser grids, which were refined only to search below them.
    alternatives: tuple[Solution, ...] = ()


class _Settings(NamedTuple):
    summary: SampleSummary
    selector: UnivariateSelector
    kernel: Kernel
    policy: _RefinementPolicy


def choose_initial_step(
    requirements: SelectorRequirements, kernel: Kernel, summary: SampleSummary
) -> float:
    """Return a grid step that resolves the bandwidth of nearly every sample."""
    n = summary.statistics.n_eff
    required_steps = compute_required_steps(requirements, kernel, n)
    step_count = _EXACT_STEPS_PER_WIDTH if requirements.needs_exact_minimum else STEPS_PER_WIDTH
    return compute_initial_step(n, summary.roughness, summary.min_gap, required_steps, step_count)


@compile_with_caller
def compute_initial_step(
    n: float, roughness: float, min_gap: float, required_steps: float, steps_per_width: int
) -> float:
    """Implement `choose_initial_step`."""
    relative_step = min(1 / steps_per_width, _SMALL_BANDWIDTH_FACTOR * n**-0.2 / required_steps)
    return max(1 / roughness * relative_step, min_gap / 4 / required_steps, 1e-300)


@compile_with_caller
def compute_initial_lag(n: float, roughness: float, kernel_order: int) -> float:
    """Return a maximum lag, on the scale of the values, that suffices for nearly every sample."""
    return 1 / roughness * 2 * kernel_order * max(1.0, 2.5 * n**-0.2)


@compile_with_caller
def count_lag_steps(max_lag: float, step: float) -> int:
    """Return a number of grid steps that covers `max_lag`."""
    return get_fast_fft_length(max(max_lag / step, _MIN_LAG_STEPS))


@compile_with_caller
def is_near_lag_limit(width: float, max_bandwidth: float) -> bool:
    """Return whether a kernel of this `width` needs a longer lag."""
    return width > max_bandwidth / _BANDWIDTH_MARGIN


@compile_with_caller
def may_have_minimum_above_range(
    score: float, last_score: float, kernel_peak: float, n: float, max_bandwidth: float
) -> bool:
    """Return whether an ISE estimate could be below `score` beyond `max_bandwidth`.

    Apart from its leave-one-out term, which is at most 2 K(0) / (n h), it increases with h.
    """
    return last_score - 2 * kernel_peak / ((n - 1) * max_bandwidth) < score


def select_with_grid_refinement(
    summary: SampleSummary,
    binned: BinnedSample,
    selector: UnivariateSelector,
    kernel: Kernel,
    is_streamed: bool,
) -> Solution:
    """Run `selector` on finer grids or longer lags, until neither limits its result.

    Each new grid costs a pass over the data, so a stream gets at most one.
    """
    policy = _STREAM_POLICY if is_streamed and not summary.is_complete else _IN_MEMORY_POLICY
    settings = _Settings(summary, selector, kernel, policy)
    max_lag = compute_initial_lag(summary.statistics.n_eff, summary.roughness, kernel.order)
    solutions = refine_until_resolved(
        _Resolution(binned, max_lag, policy.max_extra_passes),
        partial(_solve_at_resolution, settings),
        partial(_propose_resolution, settings),
        _MAX_ATTEMPTS,
    )
    if len(solutions) == 1:
        return solutions[0]
    return min(solutions, key=lambda solution: solution.result.score / solution.problem.step)


def _solve_at_resolution(settings: _Settings, resolution: _Resolution) -> tuple[Solution, ...]:
    """Return the solution at `resolution`, followed by the alternatives."""
    max_lag = count_lag_steps(resolution.max_lag, resolution.binned.bin_counts.grid.step)
    problem = build_problem(settings.summary, resolution.binned, settings.kernel, max_lag)
    return Solution(problem, settings.selector.select_bandwidth(problem)), *resolution.alternatives


def _propose_resolution(
    settings: _Settings, resolution: _Resolution, solutions: tuple[Solution, ...]
) -> _Resolution | None:
    """Return a resolution with a finer grid or a longer lag, or None if neither is needed."""
    summary, requirements = settings.summary, settings.selector.requirements
    problem, result = solution = solutions[0]
    step = problem.step
    required_steps = compute_required_steps(requirements, problem.kernel, summary.statistics.n_eff)
    if (
        (result.h < required_steps or result.may_have_lower_minimum)
        and resolution.remaining_passes
        and step > _MIN_REFINEMENT * (min_step := _compute_min_step(summary))
    ):
        step = max(step * _compute_step_factor(solution, required_steps, settings.policy), min_step)
        lag_limit = _MAX_LAG_STEPS / 4 * step
        resolution = resolution._replace(
            max_lag=min(resolution.max_lag, lag_limit),
            is_lag_reduced=resolution.max_lag > lag_limit,
            alternatives=resolution.alternatives + (solution,) * int(result.h >= required_steps),
        )
    elif (max_lag := _propose_longer_lag(resolution, solution)) is not None:
        resolution = resolution._replace(max_lag=max_lag)
    else:
        return None

    if not resolution.remaining_passes:
        return resolution._replace(max_lag=min(resolution.max_lag, _MAX_LAG_STEPS * step))
    step = max(step, resolution.max_lag / _MAX_LAG_STEPS)
    if step == problem.step:
        return resolution
    step *= 1.5 if step > problem.step else 1  # a coarser grid leaves a margin for longer lags
    # A stream is read at most three times, so its last pass also accumulates the coreset.
    coreset_job = plan_coreset(summary, step) if resolution.remaining_passes == 1 else None
    binned = bin_sample(summary, step, requirements.needs_points, coreset_job)
    return resolution._replace(binned=binned, remaining_passes=resolution.remaining_passes - 1)


def _compute_step_factor(
    solution: Solution, required_steps: float, policy: _RefinementPolicy
) -> float:
    """Return the factor on the grid step that is expected to resolve the bandwidth."""
    problem, result = solution
    if result.active_bound < 0 and result.estimates_ise:
        h, scores = result.curve
        if scores[1] - scores[0] < 2e-3 * abs(scores[0]):  # nearly level, so the minimum is near
            # Extrapolate with a bias term proportional to h, as for a discontinuous density.
            variance = problem.kernel.roughness / (problem.observation_count * h[0])
            slope = (scores[1] - scores[0]) / math.log(h[1] / h[0])
            expected_h = float(h[0] * math.sqrt(variance / (variance + slope)))
            return expected_h / required_steps / policy.extrapolation_margin
    if MIN_BANDWIDTH_STEPS < result.h < required_steps:
        return result.h / required_steps / 2
    return policy.blind_step_factor


def _propose_longer_lag(resolution: _Resolution, solution: Solution) -> float | None:
    """Return a longer maximum lag if the current one may have limited the result, else None."""
    (problem, result), max_lag = solution, resolution.max_lag
    if (
        problem.is_closed
        or resolution.is_lag_reduced
        or max_lag > _MAX_LAG_IN_DATA_RANGES * (problem.summary.high - problem.summary.low)
        or result.kind is CriterionKind.NEGATIVE_LOG_LIKELIHOOD  # it does not use the spectrum
        or (not resolution.remaining_passes and max_lag >= _MAX_LAG_STEPS * problem.step)
    ):
        return None
    width = max(result.h, result.pilot_bandwidth / _BANDWIDTH_MARGIN)
    if is_near_lag_limit(width, problem.max_bandwidth):
        if result.pilot_bandwidth:  # a pilot wider than the lag allows makes `h` unreliable
            width = min(width, 2 * result.pilot_bandwidth)
        return max(2 * max_lag, 4 * MAX_LAG_IN_BANDWIDTHS * width * problem.step)
    needs_wider_range = result.estimates_ise and may_have_minimum_above_range(
        result.score,
        result.curve.score[-1],
        problem.kernel.peak,
        problem.observation_count,
        problem.max_bandwidth,
    )
    return 4 * max_lag if needs_wider_range else None


def compute_required_steps(requirements: SelectorRequirements, kernel: Kernel, n: float) -> float:
    """Return the minimum number of grid steps in a bandwidth.

    For an exact minimum, binning then changes the bandwidth by under 0.1%. Binning errors average
    out as n grows.
    """
    if not requirements.needs_exact_minimum:
        return 8.0 if kernel.is_compact else 5.0
    if n < 64:  # few pair terms, each of which is visible in the criterion
        return 128 if kernel.smoothness < 2 else 64
    if kernel.smoothness == 0 and 500 < n < 20_000:
        return 20
    steps = 32 if kernel.smoothness == 0 else 14 if kernel.smoothness == 1 else 10
    return steps if n < 20_000 else steps / 2


def _compute_min_step(summary: SampleSummary) -> float:
    """Return the limit of refinement, which would not terminate for a density with a pole."""
    values = summary.value_counts.values
    typical_range = float(np.median(np.diff(values))) * len(values) if len(values) > 1 else 0.0
    # On a finer grid nearly every row would occupy its own nodes, and memory would grow with n.
    fraction = 2.0**-40 if summary.statistics.row_count <= 1 << 20 else 2.0**-19
    return max(typical_range * fraction, 1e-300)
