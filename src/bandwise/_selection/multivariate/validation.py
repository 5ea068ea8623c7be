"""Checks that a bandwidth matrix can be selected for the data."""

from collections.abc import Iterable
from typing import NoReturn

import numpy as np

from bandwise._data import Dataset
from bandwise._errors import BandwiseError, Parameter
from bandwise._kernels import GAUSSIAN, Kernel
from bandwise._numerics.weighted_points import WeightedPoints
from bandwise._selection.multivariate.standardization import Standardizer, compute_robust_deviations
from bandwise._selection.remedies import GIVE_BANDWIDTH
from bandwise._summary.statistics import SampleStatistics
from bandwise._types import Floats, Ints

MAX_SELECTION_COLUMNS = 20
MIN_LOADING = 1e-3  # a column with a smaller coefficient is not part of a linear relation
_MIN_CORRELATION_EIGENVALUE = 1e-11  # a selected matrix with a smaller one is singular
# A singular value of the unit-norm columns is zero if it is below the base tolerance plus a
# multiple of the values' relative rounding error, up to the maximum.
_BASE_TOLERANCE, _ROUNDING_TOLERANCE, _MAX_TOLERANCE = 1e-13, 8e-15, 1e-3


def validate_request(dataset: Dataset, kernel: Kernel, matrix: str | None) -> None:
    """Raise an error if there are too many columns, or `kernel` does not support `matrix`."""
    if dataset.p > MAX_SELECTION_COLUMNS:
        raise BandwiseError(
            f"Bandwidth selection supports at most {MAX_SELECTION_COLUMNS} columns; got "
            f"{dataset.p:,}. Rows are observations: transpose the data if needed, drop columns, or "
            "give a bandwidth: ",
            GIVE_BANDWIDTH,
            ".",
        )
    if kernel is not GAUSSIAN and matrix in ("full", "covariance"):
        raise BandwiseError(
            Parameter("matrix", "full"),
            " is not supported with ",
            Parameter("kernel", kernel.name),
            ", which is a product over the axes. Pass ",
            Parameter("matrix", "diagonal"),
            ", or use the gaussian kernel.",
        )


def validate_variation(dataset: Dataset, statistics: SampleStatistics) -> None:
    """Raise an error if a column is constant, or the effective sample size is 1."""
    if statistics.n_eff < 1 + 1e-9:
        raise BandwiseError(
            f"Bandwidth selection for {format_columns(dataset, range(dataset.p))} requires at "
            f"least two rows, but the effective sample size is {statistics.n_eff:.6g}. Pass more "
            "rows with positive weights, or give a bandwidth: ",
            GIVE_BANDWIDTH,
            ".",
        )
    if len(constant_columns := np.flatnonzero(statistics.low == statistics.high)):
        raise BandwiseError(
            f"Every value is the same in {format_columns(dataset, constant_columns)}, and no "
            "bandwidth can be selected for a constant column. Drop it, or give a bandwidth: ",
            GIVE_BANDWIDTH,
            ".",
        )


def find_collinear_columns(
    points: WeightedPoints, standardizer: Standardizer, candidates: Ints
) -> Ints:
    """Return the `candidates` that are in a linear relation, to within rounding error."""
    deviations = compute_robust_deviations(points.coordinates, np.ones(points.point_count))
    deviations = deviations[candidates]
    norms = np.maximum(np.linalg.norm(deviations, axis=1), 1e-300)
    magnitudes = 1 + np.abs(standardizer.centers / standardizer.scales)[candidates]
    rounding_error = _ROUNDING_TOLERANCE * np.max(magnitudes / norms, initial=0.0)
    triangle = np.zeros((len(candidates), len(candidates)))
    triangle[: points.point_count] = np.linalg.qr((deviations / norms[:, None]).T, mode="r")
    _, singular_values, directions = np.linalg.svd(triangle)
    null_space = directions[singular_values < min(_BASE_TOLERANCE + rounding_error, _MAX_TOLERANCE)]
    return candidates[(np.abs(null_space) > MIN_LOADING).any(axis=0)]


def validate_nonsingular(dataset: Dataset, correlation: Floats, row_count: int) -> None:
    """Raise an error if the selected matrix has collapsed onto a subspace."""
    eigenvalues, eigenvectors = np.linalg.eigh(correlation)
    if eigenvalues[0] < _MIN_CORRELATION_EIGENVALUE:
        columns = np.flatnonzero(abs(eigenvectors[:, 0]) > MIN_LOADING)
        raise_collinearity_error(dataset, columns, row_count)


def raise_collinearity_error(dataset: Dataset, columns: Ints, distinct_count: int) -> NoReturn:
    """Raise the error for `columns` that cannot have a full bandwidth matrix."""
    names = format_columns(dataset, columns)
    if distinct_count <= len(columns):
        cause = (
            f"{distinct_count} distinct rows are too few for a bandwidth matrix over {names}, "
            f"which requires at least {len(columns) + 1}. Pass more rows, drop columns, or pass "
        )
    else:
        cause = (
            f"The {names} are collinear: one is a linear function of the others, so they have no "
            "joint density. Drop one of them, or pass "
        )
    raise BandwiseError(cause, Parameter("matrix", "diagonal"), ".")


def format_columns(dataset: Dataset, columns: Iterable[int]) -> str:
    """Return a phrase such as "columns 0, 2 and 4"."""
    *labels, last = (dataset.describe_column(int(j)).removeprefix("column ") for j in columns)
    return f"columns {', '.join(labels)} and {last}" if labels else f"column {last}"
