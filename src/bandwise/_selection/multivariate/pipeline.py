"""Selection for several variables: summarize, build the problem, select, assemble the result."""

import math
from functools import partial

import numpy as np

from bandwise._data import Dataset
from bandwise._errors import BandwiseError, Message, Parameter
from bandwise._kernels import GAUSSIAN, Kernel
from bandwise._records import EMPTY_CURVE, CriterionCurve, IntervalSource
from bandwise._selection.multivariate.criterion_selector import INITIAL_SUBSAMPLE_SIZE
from bandwise._selection.multivariate.hyperplanes import find_hyperplane
from bandwise._selection.multivariate.interval import MultivariateIntervalEstimator
from bandwise._selection.multivariate.matrices import compute_normal_reference, divide_by_volume
from bandwise._selection.multivariate.pilot_fitting import fit_pilot
from bandwise._selection.multivariate.problem import (
    MatrixSelectionResult,
    MultivariateProblem,
    build_problem,
    exclude_hyperplane,
)
from bandwise._selection.multivariate.registry import MATRIX_SELECTORS, MatrixSelector
from bandwise._selection.multivariate.selectors import auto
from bandwise._selection.multivariate.serial import measure_serial_noise, select_for_series
from bandwise._selection.multivariate.summary import MultivariateSummary, summarize_sample
from bandwise._selection.multivariate.validation import validate_nonsingular, validate_request
from bandwise._selection.result import Bandwidth, Selection, build_bandwidth
from bandwise._selection.selector import validate_kernel
from bandwise._summary.coreset import MIN_REUSED_CORESET_ADJUSTMENT, build_coreset
from bandwise._summary.dependence import DependenceMode
from bandwise._summary.effective_size import EffectiveSampleSize
from bandwise._summary.subsampling import Coreset
from bandwise._types import Floats, Note

_FLAT_VARIANCE_FRACTION = 0.98  # of an axis's maximum variance; above it, the limit is active


def select_multivariate(
    dataset: Dataset,
    method: str,
    kernel: Kernel,
    matrix: str | None,
    dependence: DependenceMode = "independent",
) -> Selection[MultivariateSummary]:
    """Select a bandwidth matrix of the form `matrix`. A stream is read at most three times."""
    if (selector := MATRIX_SELECTORS.get(method)) is None:
        raise BandwiseError(
            Parameter("method", method),
            f" is for one variable only, but the data have {dataset.p} columns. "
            f"Choose one of: {', '.join(MATRIX_SELECTORS)}.",
        )
    validate_request(dataset, kernel, matrix)
    validate_kernel(selector, kernel)
    summary = summarize_sample(dataset, kernel, selector.requirements, dependence)
    problem = build_problem(summary, selector.requirements, kernel, matrix)
    problem, result = _select_without_hyperplanes(selector, problem)
    bandwidth = _assemble_bandwidth(problem, result, method, kernel)
    return Selection(bandwidth, partial(_build_coreset, summary, result, bandwidth), summary)


def _select_without_hyperplanes(
    selector: MatrixSelector, problem: MultivariateProblem
) -> tuple[MultivariateProblem, MatrixSelectionResult]:
    """Select a matrix; while it flattens onto a hyperplane, exclude those rows and repeat."""
    result = _select_matrix(selector, problem)
    while len(result.scores) and problem.constraint.pattern is None:
        hyperplane = find_hyperplane(problem.points, result.H)
        if hyperplane is None:
            break
        problem = exclude_hyperplane(problem, hyperplane)
        result = _select_matrix(selector, problem)
    return problem, result


def _select_matrix(selector: MatrixSelector, problem: MultivariateProblem) -> MatrixSelectionResult:
    if problem.degeneracy is not None:
        return _select_marginal_bandwidths(problem)
    if (blocks := problem.summary.dependence.blocks) is None:
        return selector.select_bandwidth(problem)
    if selector.requirements.adapts_to_dependence:
        return select_for_series(selector.select_bandwidth, problem, blocks)
    result = selector.select_bandwidth(problem)
    if not len(result.scores):
        return result
    # The method keeps its definition, so the interval is centered on the optimum for the series.
    gaussian_problem = problem._replace(kernel=GAUSSIAN)
    pilot = select_for_series(auto.select_from_pairs, gaussian_problem, blocks).pilot
    return result._replace(pilot=pilot, cv_fraction=0.0, is_biased=True)


def _select_marginal_bandwidths(problem: MultivariateProblem) -> MatrixSelectionResult:
    """Return the diagonal normal reference, for a problem with no joint criterion."""
    variances = np.diag(np.diag(problem.compute_robust_covariance()))
    H = problem.constraint.project_matrix(compute_normal_reference(variances, problem.n_eff))
    message = f"{problem.degeneracy}, so each column has its normal-reference bandwidth"
    return MatrixSelectionResult(H, notes=(Note("matrix", message),))


def _build_coreset(
    summary: MultivariateSummary, result: MatrixSelectionResult, bandwidth: Bandwidth, adjust: float
) -> Coreset:
    """Return a coreset for `adjust` times `bandwidth`: from the last pass, if it is fine enough."""
    if result.build_coreset is not None and adjust >= MIN_REUSED_CORESET_ADJUSTMENT:
        return result.build_coreset()
    scales = bandwidth.scales * adjust
    return build_coreset(summary.dataset, summary.statistics, scales, bandwidth.correlation)


def _assemble_bandwidth(
    problem: MultivariateProblem, result: MatrixSelectionResult, method: str, kernel: Kernel
) -> Bandwidth:
    """Convert `result` to the requested `kernel` and to the data's units."""
    summary, p = problem.summary, len(result.H)
    dataset, statistics = summary.dataset, summary.statistics
    kernel_factor = (kernel.roughness / problem.kernel.roughness) ** (2 * p / (p + 4))
    scales, correlation = problem.standardizer.unstandardize_matrix(result.H * kernel_factor)
    if problem.matrix == "scalar":
        scales = np.full(p, scales[0])  # equal exactly, not only to within rounding
    effective_size = summary.dependence.update_effective_size(
        EffectiveSampleSize(statistics.n_eff, summary.repeat_factor), scales, correlation
    )
    notes = problem.notes + summary.dependence.notes + result.notes
    curve = minima = EMPTY_CURVE
    if len(result.scores):
        if problem.constraint.pattern is None:
            validate_nonsingular(dataset, correlation, statistics.row_count)
        notes += _build_limit_notes(problem, result, scales)
        curve, minima = _build_curves(result, scales, problem.standardizer.scales)
    return build_bandwidth(
        dataset,
        statistics,
        scales,
        correlation,
        kernel,
        method,
        notes=notes,
        curve=curve,
        minima=minima,
        interval_source=_build_interval_source(problem, result, kernel, effective_size),
        effective_size=effective_size,
        tie_findings=summary.ties.columns,
    )


def _build_limit_notes(
    problem: MultivariateProblem, result: MatrixSelectionResult, scales: Floats
) -> tuple[Note, ...]:
    notes = []
    if result.is_at_limit:
        message = "the criterion keeps falling as the kernel narrows, so the search stopped"
        notes.append(Note("limit", f"{message} at its limit"))
    flat_variances = _FLAT_VARIANCE_FRACTION * problem.constraint.max_variances
    for index in np.flatnonzero(np.diag(result.H) > flat_variances):
        column = problem.summary.dataset.describe_column(int(index))
        message = f"{column} looks flat, so its bandwidth stops at the limit"
        notes.append(Note("limit", message, float(scales[index])))
    return tuple(notes)


def _build_curves(
    result: MatrixSelectionResult, scales: Floats, column_scales: Floats
) -> tuple[CriterionCurve, CriterionCurve]:
    """Return the criterion along multiples of H, and its local minima, in the data's units."""
    padded = np.r_[-math.inf, result.scores, -math.inf]
    is_minimum = (result.scores < padded[:-2]) & (result.scores < padded[2:])
    indices = np.flatnonzero(is_minimum | (result.multiples == 1))
    indices = indices[np.argsort(result.scores[indices], kind="stable")]
    scores = divide_by_volume(result.scores, column_scales)
    with np.errstate(over="ignore"):
        h = np.sqrt(result.multiples)[:, None] * scales
    return CriterionCurve(h, scores), CriterionCurve(h[indices], scores[indices])


def _build_interval_source(
    problem: MultivariateProblem,
    result: MatrixSelectionResult,
    kernel: Kernel,
    effective_size: EffectiveSampleSize,
) -> IntervalSource:
    if problem.degeneracy is not None:
        return f"{problem.degeneracy}. Select a bandwidth for each column separately"
    if not len(result.scores):
        reason = "a rule of thumb does not estimate this sample's optimum. Use "
        return Message(reason, Parameter("method", "auto"))
    if kernel.order > 2:
        return f"the {kernel.name} kernel is of higher order. Use one of order 2"
    pilot = result.pilot or fit_pilot(
        problem.points.take_strided_subset(INITIAL_SUBSAMPLE_SIZE), problem.rounding_steps
    )
    # `problem.n_eff` already allows for duplicates, which the serial factor includes.
    serial_factor = effective_size.inflation / effective_size.repeat_factor
    return MultivariateIntervalEstimator(
        pilot,
        result.H,
        max(problem.n_eff / serial_factor, 1 + 1e-6),
        result.cv_fraction,
        result.is_biased,
        result.misfit_error,
        result.cv_log_ratio,
        measure_serial_noise(problem, pilot, effective_size.inflation),
    ).estimate_ratio_distribution
