"""Univariate selection: summarize and diagnose, build the problem, select, build the result."""

import math
from functools import partial

import numpy as np

from bandwise._data import Dataset
from bandwise._data.dataset import ArrayDataset
from bandwise._kernels import Kernel
from bandwise._records import CriterionCurve
from bandwise._selection.result import Selection, build_bandwidth
from bandwise._selection.selector import validate_kernel
from bandwise._selection.univariate.binned_sample import summarize_sample
from bandwise._selection.univariate.coreset import build_kernel_coreset
from bandwise._selection.univariate.interval import build_interval_estimator
from bandwise._selection.univariate.notes import build_limit_note, build_sample_notes
from bandwise._selection.univariate.problem import UnivariateProblem
from bandwise._selection.univariate.resolution import (
    choose_initial_step,
    select_with_grid_refinement,
)
from bandwise._selection.univariate.search import CriterionKind, ScalarSelectionResult
from bandwise._selection.univariate.selectors import UnivariateSelector
from bandwise._summary.dependence import DependenceMode
from bandwise._summary.effective_size import EffectiveSampleSize
from bandwise._ties import TieDiagnosis
from bandwise._ties.findings import MIN_SPLIT_KERNEL_STEPS, TieFindings
from bandwise._types import make_readonly_view

UNIT_CORRELATION = make_readonly_view(np.ones((1, 1)))
_MIN_BANDWIDTH, _MAX_BANDWIDTH = 5e-324, 1.7e308  # the range of positive floats


def select_univariate(
    dataset: Dataset,
    selector: UnivariateSelector,
    kernel: Kernel,
    dependence: DependenceMode,
    ties: TieDiagnosis | None = None,
) -> Selection:
    """Select the bandwidth of one variable. `ties` is as for `summarize_sample`."""
    validate_kernel(selector, kernel)
    choose_step = partial(choose_initial_step, selector.requirements, kernel)
    summary, binned = summarize_sample(
        dataset,
        choose_step,
        selector.requirements.needs_points,
        dependence,
        selector.requirements.adapts_to_jitter,
        ties=ties,
    )
    is_streamed = not isinstance(dataset, ArrayDataset)
    problem, result = select_with_grid_refinement(summary, binned, selector, kernel, is_streamed)
    findings = summary.build_tie_findings(problem.repeat_factor)
    result = _apply_rounding_limit(problem, result, findings)

    statistics, scale = summary.statistics, summary.scale
    h = min(max(result.h * problem.step / scale, _MIN_BANDWIDTH), _MAX_BANDWIDTH)
    limit_notes = (build_limit_note(result.active_bound, h),) if result.active_bound else ()
    effective_size = summary.dependence.update_effective_size(
        EffectiveSampleSize(statistics.n_eff, problem.repeat_factor),
        np.array([result.h * problem.step]),
        UNIT_CORRELATION,
    )
    bandwidth = build_bandwidth(
        dataset,
        statistics,
        np.array([h]),
        UNIT_CORRELATION,
        kernel,
        selector.name,
        notes=build_sample_notes(dataset, problem, findings, limit_notes),
        curve=_convert_curve(result.curve, result.kind, problem.step, scale),
        minima=_convert_curve(result.minima, result.kind, problem.step, scale),
        interval_source=build_interval_estimator(problem, result),
        effective_size=effective_size,
        tie_findings=(findings,),
    )
    build_coreset = partial(build_kernel_coreset, summary, problem.binned, result.h * problem.step)
    return Selection(bandwidth, build_coreset, summary, problem.binned.bin_counts)


def _apply_rounding_limit(
    problem: UnivariateProblem, result: ScalarSelectionResult, findings: TieFindings
) -> ScalarSelectionResult:
    """Raise a bandwidth at which each rounding level would be a separate mode.

    An ISE estimate includes the error from those modes. It is limited only to the bandwidths at
    which `kde` can cancel their ripple.
    """
    if not findings.resolution:
        return result
    scale = problem.summary.scale
    if result.estimates_ise:
        min_bandwidth = MIN_SPLIT_KERNEL_STEPS * findings.rounding_step * scale / problem.step
        return result._replace(h=max(result.h, min_bandwidth))
    min_bandwidth = findings.min_bandwidth * scale / problem.step
    return result._replace(h=min_bandwidth, active_bound=-1) if result.h < min_bandwidth else result


def _convert_curve(
    curve: CriterionCurve, kind: CriterionKind, step: float, scale: float
) -> CriterionCurve:
    """Convert `curve` from grid steps to the data's units."""
    if scale == 1 and 1e-100 < step < 1e100:
        return _scale_curve(curve, kind, step)
    with np.errstate(over="ignore", under="ignore"):  # step / scale itself may underflow
        return _scale_curve(_scale_curve(curve, kind, step), kind, 1 / scale)


def _scale_curve(curve: CriterionCurve, kind: CriterionKind, factor: float) -> CriterionCurve:
    if kind is CriterionKind.NEGATIVE_LOG_LIKELIHOOD:
        return CriterionCurve(curve.h * factor, curve.score + math.log(factor))
    return CriterionCurve(curve.h * factor, curve.score / factor)
