"""The public functions. They validate their arguments and connect the layers."""

from functools import partial
from os import PathLike
from typing import Any

from bandwise._data import DIMENSIONLESS_UNIT, Dataset, to_dataset
from bandwise._data.validation import (
    apply_support,
    parse_support,
    validate_positive_length,
    validate_second_argument,
)
from bandwise._density import Density, load_result
from bandwise._errors import BandwiseError, Parameter
from bandwise._estimation.adaptive_multivariate import estimate_adaptive_multivariate
from bandwise._estimation.adaptive_univariate import estimate_adaptive_univariate
from bandwise._estimation.kernel import (
    estimate_with_given_bandwidth,
    estimate_with_known_atoms,
    estimate_with_method,
)
from bandwise._kernels import GAUSSIAN, get_kernel
from bandwise._models.known_atoms import (
    DETECT_ATOMS,
    NO_ATOM_REQUEST,
    parse_atoms,
    run_without_known_atoms,
)
from bandwise._selection.cv_score import compute_cv_score
from bandwise._selection.given import parse_given_bandwidth
from bandwise._selection.pipeline import select_without_summary
from bandwise._selection.result import Bandwidth
from bandwise._summary.dependence import DependenceMode
from bandwise._types import (
    AtomsLike,
    BandwidthLike,
    BoundsLike,
    DataLike,
    PeriodLike,
    TransformLike,
    WeightsLike,
)


def select(
    x: DataLike,
    method: str = "auto",
    *,
    kernel: str = "gaussian",
    weights: WeightsLike | None = None,
    counts: WeightsLike | None = None,
    matrix: str | None = None,
    bounds: BoundsLike | None = None,
    period: PeriodLike | None = None,
    transform: TransformLike | None = None,
    dependence: DependenceMode = "auto",
) -> Bandwidth:
    """Select a bandwidth for the data.

    One variable costs two passes over the rows, and rarely a third. Rounding and other
    ties are detected and corrected for, and rows with a missing value are dropped; see `notes`.

    Args:
        x: The observations, one a row: an array, a list, a series, a data frame or a Dask
            collection. A flat array is one variable.
        method: "auto", "lscv", "plugin", "scott" or "silverman"; for one variable also "sj",
            "isj", "bcv", "scv" or "mlcv".
        kernel: "gaussian", "epanechnikov", "biweight", "triweight", "gaussian4" or "gaussian6".
        weights: Sampling weights, of any scale. A zero weight equals an absent row.
        counts: How many times each row is repeated.
        matrix: For several variables, "full", "diagonal" or "scalar". By default, the most general
            form that the sample size supports.
        bounds: `(low, high)`, with None for an open end. The estimate is reflected there.
        period: The length of the circle that the data lie on, such as 360 or 24.
        transform: "log" smooths the logarithms, so the bandwidth is on that scale. For several
            variables, this and the two before take a list with one entry (or None) an axis, or
            a mapping by column. A lone "log" applies to every column.
        dependence: "serial" treats the rows as a series or a chain, which has less information
            than independent rows. "independent" ignores their order. "auto" detects which holds.

    Examples:
        >>> import bandwise as bw
        >>> round(bw.select([1.0, 2, 4, 7, 11], method="lscv").h, 3)
        5.247
    """
    if not isinstance(method, str):
        validate_second_argument("method", method, 'a name, such as "lscv"')
    dataset = read_dataset(x, weights, counts, bounds, period, transform)
    bandwidth, zeros = run_without_known_atoms(
        dataset,
        DETECT_ATOMS if isinstance(method, str) and method.lower() == "auto" else NO_ATOM_REQUEST,
        lambda rows: select_without_summary(rows, method, get_kernel(kernel), matrix, dependence),
    )
    return bandwidth if zeros is None else zeros.extend_bandwidth(bandwidth)


def cv(
    x: DataLike,
    h: BandwidthLike | str | Bandwidth,
    *,
    kernel: str | None = None,
    weights: WeightsLike | None = None,
    counts: WeightsLike | None = None,
    bounds: BoundsLike | None = None,
    period: PeriodLike | None = None,
    transform: TransformLike | None = None,
) -> float:
    """Compute the least-squares cross-validation score of Hall and Marron.

    CV(h) is the integral of the squared estimate, less 2 / (n (n - 1)) times the sum of
    K_h(X_i - X_j) over pairs i != j. Ties get no correction. With weights that sum to 1, a pair
    counts w_i w_j / (1 - sum of w^2). Up to 2,000 rows every pair is summed; more are binned.

    Args:
        x: The observations, as in `select`.
        h: A number or a `Bandwidth`; for several variables also one number an axis, or the
            kernel's covariance matrix.
        kernel: As in `select`; by default the `Bandwidth`'s, or else "gaussian".
        weights: As in `select`.
        counts: As in `select`.
        bounds: As in `select`.
        period: As in `select`.
        transform: As in `select`. The score is on the log scale.

    Examples:
        >>> import bandwise as bw
        >>> round(bw.cv([-1.3, -0.4, 0.1, 0.5, 1.7], 1.0), 6)
        -0.169397
    """
    dataset = read_dataset(x, weights, counts, bounds, period, transform)
    dataset, given = parse_given_bandwidth(dataset, h, kernel)
    return compute_cv_score(dataset, given.scales, given.correlation, given.kernel)


def kde(
    x: DataLike,
    bandwidth: BandwidthLike | str | Bandwidth = "auto",
    *,
    adjust: float = 1.0,
    kernel: str | None = None,
    weights: WeightsLike | None = None,
    counts: WeightsLike | None = None,
    matrix: str | None = None,
    bounds: BoundsLike | None = None,
    period: PeriodLike | None = None,
    transform: TransformLike | None = None,
    atoms: AtomsLike = "auto",
    dependence: DependenceMode = "auto",
) -> Density:
    """Estimate the density of the data with one bandwidth.

    The result keeps its own copy of the rows, or a summary of rows that are not in memory.

    Args:
        x: The observations, as in `select`.
        bandwidth: A method's name; a number; for several variables one number an axis (as a
            list, or a mapping or pandas series by column), or the kernel's covariance matrix; or
            a `Bandwidth`, which brings its kernel and support. For dates, a timedelta.
        adjust: A factor on the bandwidth.
        kernel: As in `select`; by default the `Bandwidth`'s, or else "gaussian".
        weights: As in `select`.
        counts: As in `select`.
        matrix: As in `select`, when the bandwidth is to be selected.
        bounds: As in `select`.
        period: As in `select`.
        transform: As in `select`. The density is still in the data's units.
        atoms: For one variable, the values to keep as point masses: a list, or "auto" for those
            that are detected if the bandwidth's method is "auto". False gives the plain sum of
            kernels.
        dependence: As in `select`. It also widens bands and regions, for any bandwidth.

    Examples:
        >>> import bandwise as bw
        >>> round(float(bw.kde([0.0, 10.0], bandwidth=0.5).pdf(0)), 6)
        0.398942
    """
    dataset = read_dataset(x, weights, counts, bounds, period, transform)
    if not (isinstance(adjust, float) and adjust == 1):
        adjust = validate_positive_length("adjust", adjust, DIMENSIONLESS_UNIT)
    if isinstance(bandwidth, str) and not bandwidth.lstrip(" .")[:1].isdigit():  # "1D" is a length
        method = bandwidth.lower()
        estimate = partial(
            estimate_with_method,
            method=bandwidth,
            kernel=GAUSSIAN if kernel is None else get_kernel(kernel),
            matrix=matrix,
            dependence=dependence,
        )
    else:
        if matrix is not None:
            raise BandwiseError(
                Parameter("matrix", matrix),
                " constrains a bandwidth that is to be selected, but ",
                Parameter("bandwidth"),
                " was given. Omit one of them.",
            )
        dataset, given = parse_given_bandwidth(dataset, bandwidth, kernel)
        method = "given" if given.source is None else given.source.method
        estimate = partial(estimate_with_given_bandwidth, given=given, dependence=dependence)
    request = parse_atoms(atoms, dataset, is_automatic=method == "auto")
    corrects_ties = method == "auto" and atoms is not False
    estimate = partial(estimate, adjust=adjust, request=request, corrects_ties=corrects_ties)
    return estimate_with_known_atoms(dataset, request, estimate)


def fit_density(
    x: DataLike,
    *,
    weights: WeightsLike | None = None,
    counts: WeightsLike | None = None,
    bounds: BoundsLike | None = None,
    period: PeriodLike | None = None,
    transform: TransformLike | None = None,
    atoms: AtomsLike = "auto",
    dependence: DependenceMode = "auto",
) -> Density:
    """Estimate the density of the data, with smoothing that adapts to position.

    This is not a fixed-bandwidth estimate. For one variable it is an average of penalized splines
    for the log density, which finds hard edges, keeps atoms, and treats rounded values as
    intervals. A variable with a few distinct levels gives only atoms. A tiny sample gives the
    result of `kde`, with a note. The cost is that of `select`, one more pass, and a few
    milliseconds. For several variables it is a cross-validated average of normal mixtures, whose
    bounds hold with correlation.

    Args:
        x: The observations, as in `select`.
        weights: As in `select`.
        counts: As in `select`.
        bounds: `(low, high)`, with None for an open end. Other edges are detected.
        period: As in `select`.
        transform: "log" models the logarithms. Skewed positive data do not need it.
        atoms: As in `kde`.
        dependence: As in `select`.

    Examples:
        >>> import bandwise as bw
        >>> import numpy as np
        >>> d = bw.fit_density(np.random.default_rng(0).exponential(size=5000))
        >>> d.support, d.pdf([-0.1, 0, 1]).round(1)
        ((0.0, inf), array([0. , 1. , 0.4]))
    """
    dataset = read_dataset(x, weights, counts, bounds, period, transform)
    request = parse_atoms(atoms, dataset)
    if dataset.p > 1:
        return estimate_adaptive_multivariate(dataset, request, dependence)
    estimate = partial(estimate_adaptive_univariate, request=request, dependence=dependence)
    return estimate_with_known_atoms(dataset, request, estimate)


def load(path: str | PathLike[str]) -> Any:
    """Read a `Density` or `Bandwidth` that its `save` method wrote. No code in the file is run."""
    return load_result(path)


def read_dataset(
    x: DataLike,
    weights: WeightsLike | None,
    counts: WeightsLike | None,
    bounds: BoundsLike | None,
    period: PeriodLike | None,
    transform: TransformLike | None,
) -> Dataset:
    """Return the data arguments of a public function as a dataset on its support."""
    dataset = to_dataset(x, weights, counts)
    if bounds is None and period is None and transform is None:
        return dataset
    return apply_support(dataset, parse_support(dataset, bounds, period, transform))
