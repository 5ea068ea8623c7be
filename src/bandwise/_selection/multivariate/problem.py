"""The input and the output of a selector for several variables."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bandwise._errors import BandwiseError, Parameter
from bandwise._kernels import GAUSSIAN, Kernel
from bandwise._numerics.weighted_points import WeightedPoints
from bandwise._selection.multivariate.constraint import MatrixConstraint
from bandwise._selection.multivariate.hyperplanes import Hyperplane
from bandwise._selection.multivariate.pilot import PilotDensity
from bandwise._selection.multivariate.standardization import (
    Standardizer,
    compute_robust_deviations,
    compute_sample_covariance,
)
from bandwise._selection.multivariate.summary import MultivariateSummary
from bandwise._selection.multivariate.validation import (
    MIN_LOADING,
    find_collinear_columns,
    format_columns,
    raise_collinearity_error,
)
from bandwise._selection.selector import SelectorRequirements
from bandwise._summary.subsampling import Coreset
from bandwise._types import Floats, Note

SUBSAMPLE_SIZE = 2000  # the rows in each subsample whose pairs are summed; limits the time
_MIN_SCALAR_VOLUME = 1e-130  # with a smaller product of scale ratios, determinants underflow


class MultivariateProblem(NamedTuple):
    """The rows, or a sample of them, in standardized coordinates."""

    summary: MultivariateSummary
    standardizer: Standardizer
    points: WeightedPoints
    n_eff: float  # the effective sample size to select for, which may exceed that of `points`
    matrix: str  # "full", "diagonal", "scalar" or "covariance"
    constraint: MatrixConstraint
    rounding_steps: Floats  # 0 for a column that is not rounded
    kernel: Kernel  # the kernel of the criterion, which may substitute for the requested one
    is_binned: bool  # whether the criterion comes from all the rows, binned, or from `points`
    degeneracy: str | None  # why no joint criterion is defined, if it is not
    notes: tuple[Note, ...]
    excluded_hyperplanes: tuple[Hyperplane, ...] = ()  # their rows are not in `points`
    pilot_points: WeightedPoints | None = None  # a denser sample, if `points` are a thinned series

    def compute_robust_covariance(self) -> Floats:
        """Return the covariance with outliers downweighted; diagonal on axes with images."""
        points = self.points
        deviations = compute_robust_deviations(points.coordinates, points.masses)
        covariance = deviations @ deviations.T / max(1 - float(points.squared_weights.sum()), 0.5)
        is_unbounded = np.array([not axis.has_images for axis in points.axes])
        masked = covariance * np.outer(is_unbounded, is_unbounded)
        np.fill_diagonal(masked, np.diag(covariance) * (1 + 1e-12) + 1e-24)  # positive definite
        return masked

    def rescale_matrix(self, H: Floats, sample_size: float) -> Floats:
        """Convert `H` from `sample_size` rows to `n_eff` rows, at the asymptotic rate."""
        return H * (sample_size / self.n_eff) ** (2 / (len(H) + 2 * self.kernel.order))


class MatrixSelectionResult(NamedTuple):
    """A matrix in standardized coordinates, and the criterion along its multiples."""

    H: Floats
    multiples: Floats = np.empty(0)
    scores: Floats = np.empty(0)  # empty if no criterion was minimized
    pilot: PilotDensity | None = None
    cv_fraction: float = 0.0  # the fraction of the sampling noise of CV that affects `H`
    is_at_limit: bool = False  # whether the criterion still decreased at the narrowest kernel
    is_biased: bool = False  # whether the method can be systematically far from the optimum
    misfit_error: float = 0.0  # in log h, from a pilot that only approximates the density
    cv_log_ratio: float = 0.0  # log(h of plain CV / h), if `H` ignores part of the spectrum
    notes: tuple[Note, ...] = ()
    build_coreset: Callable[[], Coreset] | None = None  # if the last pass accumulated a coreset


def build_problem(
    summary: MultivariateSummary,
    requirements: SelectorRequirements,
    kernel: Kernel,
    matrix: str | None,
) -> MultivariateProblem:
    """Standardize the sample, and determine the feasible matrices and the criterion's kernel."""
    dataset, notes = summary.dataset, summary.notes
    standardizer = Standardizer.from_points(summary.points, summary.statistics)
    points = standardizer.standardize_points(summary.points)
    # A column that varies only in unsampled rows is treated as having two levels.
    is_constant = np.ptp(points.coordinates, axis=1) == 0
    rounding_steps = np.where(is_constant, 1.0, summary.ties.steps / standardizer.scales)
    degeneracy = None
    is_linear = ~is_constant & [not axis.period for axis in dataset.axes]
    if summary.is_marginal:
        degeneracy = "too few rows are clear of the point masses"
    elif len(collinear := find_collinear_columns(points, standardizer, np.flatnonzero(is_linear))):
        if matrix not in ("diagonal", "scalar"):
            raise_collinearity_error(dataset, collinear, points.point_count)
        if requirements.needs_full_rank:
            degeneracy = "the rows span too few dimensions for a joint density"
    is_correlated = np.array([kernel is GAUSSIAN and not axis.has_images for axis in dataset.axes])
    if matrix is None and degeneracy:
        matrix = "diagonal"
    elif matrix is None:
        matrix, message = _choose_matrix_form(
            summary, requirements, kernel, int(is_correlated.sum())
        )
        notes = (*notes, Note("matrix", f"the bandwidth matrix is {matrix}{message}"))
    free_mask = np.eye(dataset.p, dtype=bool)
    if matrix in ("full", "covariance"):
        free_mask |= np.outer(is_correlated, is_correlated)
    pattern = None
    if matrix == "covariance":
        n_eff = summary.statistics.n_eff
        pattern = compute_sample_covariance(dataset, standardizer, n_eff) * free_mask
    elif matrix == "scalar":
        pattern = _build_scalar_pattern(standardizer.scales)
    return MultivariateProblem(
        summary,
        standardizer,
        points,
        summary.continuous_size,
        matrix,
        MatrixConstraint.from_rounding_steps(free_mask, pattern, rounding_steps, points.axes),
        rounding_steps,
        _choose_criterion_kernel(kernel, requirements, rounding_steps),
        summary.is_binned,
        degeneracy,
        notes,
    )


def exclude_hyperplane(problem: MultivariateProblem, hyperplane: Hyperplane) -> MultivariateProblem:
    """Return `problem` for the points that are not on `hyperplane`."""
    points, dataset = problem.points, problem.summary.dataset
    member_mask = hyperplane.contains_points(points.coordinates)
    remaining_indices = np.flatnonzero(~member_mask)
    fraction = float(points.masses[member_mask].sum())
    columns = format_columns(dataset, np.flatnonzero(abs(hyperplane.normal) > MIN_LOADING))
    message = f"{fraction:.0%} of the rows satisfy an exact linear relation among {columns}"
    problem = problem._replace(
        notes=(*problem.notes, Note("collinear", message, fraction)),
        excluded_hyperplanes=(*problem.excluded_hyperplanes, hyperplane),
    )
    if len(remaining_indices) < 2 * (dataset.p + 1):
        return problem._replace(degeneracy="too few rows are clear of the linear relation")
    remaining = points.take_subset(remaining_indices)
    n_eff = max(problem.n_eff * remaining.n_eff / points.n_eff, 1 + 1e-6)
    return problem._replace(points=remaining, n_eff=n_eff, is_binned=False)


def _choose_matrix_form(
    summary: MultivariateSummary,
    requirements: SelectorRequirements,
    kernel: Kernel,
    correlated_count: int,
) -> tuple[str, str]:
    """Return the most general form that the data support, and a clause that explains it."""
    p, size = summary.dataset.p, summary.continuous_size
    if not (summary.is_complete or summary.is_binned):
        size = min(size, SUBSAMPLE_SIZE)
    if kernel is not GAUSSIAN:
        return "diagonal", f": the {kernel.name} kernel is a product over the axes"
    if correlated_count < 2:
        return "diagonal", ": a bounded or periodic axis is uncorrelated with the others"
    count_rows = requirements.count_full_matrix_rows
    if count_rows is not None and size < (min_size := count_rows(correlated_count, p)):
        return "diagonal", f": a full one takes about {math.ceil(min_size):,} rows"
    return "full", ", except on the bounded or periodic axes" if correlated_count < p else ""


def _build_scalar_pattern(scales: Floats) -> Floats:
    """Return a multiple of the identity in the original units, in standardized coordinates."""
    ratios = scales.min() / scales
    if np.prod(ratios) < _MIN_SCALAR_VOLUME:
        raise BandwiseError(
            Parameter("matrix", "scalar"),
            " gives every column the same bandwidth, but their scales range from "
            f"{scales.min():.3g} to {scales.max():.3g}. Pass ",
            Parameter("matrix", "diagonal"),
            ".",
        )
    return np.diag(ratios**2)


def _choose_criterion_kernel(
    kernel: Kernel, requirements: SelectorRequirements, rounding_steps: Floats
) -> Kernel:
    """Substitute the Gaussian for a second-order kernel; the asymptotic regret is the same."""
    needs_exact_criterion = requirements.needs_exact_minimum and not rounding_steps.any()
    if kernel.order > 2 or needs_exact_criterion or requirements.is_kernel_independent:
        return kernel
    return GAUSSIAN
