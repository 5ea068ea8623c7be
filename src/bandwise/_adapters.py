"""`bw_method`: bandwidth selection for scipy, seaborn, pandas and matplotlib."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bandwise._api import select
from bandwise._data import DIMENSIONLESS_UNIT, to_dataset
from bandwise._data.validation import validate_positive_length
from bandwise._errors import BandwiseError, get_named_option
from bandwise._kernels import GAUSSIAN
from bandwise._selection.result import Bandwidth
from bandwise._selection.univariate.selectors import SELECTORS
from bandwise._types import Floats

# Tolerances for float64 rounding error.
_EQUAL_WEIGHT_TOLERANCE = 1e-11
_SINGULAR_EIGENVALUE = 1e-9
# Heuristic: the raw-moment variance is used only if cancellation costs few digits.
_MIN_RELATIVE_VARIANCE = 1e-5
_MIN_VARIANCE_DIVISOR = 0.1


def bw_method(
    method: str | float = "auto", *, adjust: float = 1.0, **unsupported: Any
) -> "BandwidthFactor":
    """A `bw_method` for `scipy.stats.gaussian_kde`, and so for seaborn, pandas and matplotlib.

    It chooses a bandwidth for each set of data that it is called on, with their weights, at the
    cost of one `select`. For several variables scipy takes only multiples of the data's
    covariance matrix, so the choice is among those. These libraries draw Gaussian kernels on the
    whole line: for bounds, periods or another kernel, use `kde(...).plot()`.

    Args:
        method: A method's name, as in `select`; or, for one variable, a bandwidth in the data's
            units.
        adjust: A factor on the bandwidth.
        **unsupported: Raise an error that gives the reason.

    Examples:
        >>> import bandwise as bw
        >>> from scipy.stats import gaussian_kde
        >>> estimate = gaussian_kde([1.0, 2, 4, 7, 11], bw_method=bw.bw_method("lscv"))
        >>> round(float(estimate.covariance[0, 0]) ** 0.5, 2)
        5.25
    """
    if unsupported:
        raise BandwiseError(
            f"bw_method does not take {', '.join(unsupported)}: scipy, seaborn, pandas and "
            "matplotlib draw only Gaussian kernels, with no bounds or period, and pass their own "
            "weights. For the rest, use bw.kde(...).plot()."
        )
    if isinstance(method, str):
        get_named_option("method", method, SELECTORS)
        method = method.lower()
    elif isinstance(method, Bandwidth) or hasattr(method, "dataset"):
        raise BandwiseError(
            f"bw_method got a {type(method).__name__}, but takes a method's name or a number, such "
            "as b.h. Call it before passing it on: bw_method=bw.bw_method()."
        )
    else:
        method = validate_positive_length("bandwidth", method, DIMENSIONLESS_UNIT)
    return BandwidthFactor(method, validate_positive_length("adjust", adjust, DIMENSIONLESS_UNIT))


@dataclass(frozen=True)
class BandwidthFactor:
    """Maps a `gaussian_kde` to the bandwidth over the standard deviation of its data."""

    method: str | float
    adjust: float

    def __call__(self, kde: Any) -> float:
        rows = np.asarray(kde.dataset, np.float64).T
        weights = getattr(kde, "weights", None)  # matplotlib's class has none
        # scipy fills in equal weights, which sum to 1; leaving them out takes the faster path.
        # BLAS is fastest, but its busy-waiting threads would slow a multivariate search.
        dot = np.dot if rows.shape[1] == 1 else partial(np.einsum, "i,i")
        squared_weight_sum = 1 / len(rows) if weights is None else float(dot(weights, weights))
        if len(rows) * squared_weight_sum < 1 + _EQUAL_WEIGHT_TOLERANCE:
            weights = None
        try:
            if rows.shape[1] > 1:
                return self.adjust * self._compute_multivariate_factor(
                    rows, weights, squared_weight_sum
                )
            return self.adjust * self._compute_univariate_factor(rows, weights, squared_weight_sum)
        except BandwiseError as error:
            if _is_singular(rows if weights is None else rows[weights > 0]):
                # scipy's own error for such data, on which seaborn skips the one group.
                raise np.linalg.LinAlgError(str(error)) from error
            raise

    def _compute_univariate_factor(
        self, rows: Floats, weights: Floats | None, squared_weight_sum: float
    ) -> float:
        x, h = rows[:, 0], self.method
        if isinstance(h, str):
            h = select(x, h, weights=weights).h
        variance = _compute_variance(x, weights, squared_weight_sum)
        if not 0 < variance < math.inf:
            raise BandwiseError(
                f"The variance of the data is {variance:g}, and scipy's bandwidth is a multiple of "
                "its square root. Drop any missing values, rescale the data, or use bw.kde."
            )
        return float(h) / math.sqrt(variance)

    def _compute_multivariate_factor(
        self, rows: Floats, weights: Floats | None, squared_weight_sum: float
    ) -> float:
        from bandwise._selection.multivariate.pipeline import select_multivariate  # slow to import

        if not isinstance(self.method, str):
            raise BandwiseError(
                f"The bandwidth {self.method} cannot be given for {rows.shape[1]} variables, where "
                "scipy takes only multiples of their covariance. Name a method, or use bw.kde."
            )
        dataset = to_dataset(rows, weights)
        bandwidth = select_multivariate(
            dataset, self.method, GAUSSIAN, "covariance", "auto"
        ).bandwidth
        column = rows[:, 0] - np.average(rows[:, 0], weights=weights)
        variance = np.average(column * column, weights=weights) / (1 - squared_weight_sum)
        return float(bandwidth.scales[0]) / math.sqrt(variance)


def _is_singular(rows: Floats) -> bool:
    """Return whether a column is constant, or a linear combination of the others."""
    if not np.isfinite(rows).all():
        return False
    if (rows == rows[0]).all(axis=0).any():
        return True
    correlation = np.corrcoef((rows / np.abs(rows).max(axis=0)).T)
    return bool(np.linalg.eigvalsh(np.atleast_2d(correlation))[0] < _SINGULAR_EIGENVALUE)


def _compute_variance(x: Floats, weights: Floats | None, squared_weight_sum: float) -> float:
    """Return the variance as scipy defines it, for weights that sum to 1."""
    # Raw moments are faster than `np.cov`, which costs a large fraction of a `select`.
    if weights is None:
        mean, mean_square = float(np.einsum("i->", x)) / len(x), float(x @ x) / len(x)
    else:
        mean, mean_square = float(weights @ x), float(np.einsum("i,i,i", weights, x, x))
    if (
        mean_square - mean * mean > _MIN_RELATIVE_VARIANCE * mean_square
        and (1 - squared_weight_sum) > _MIN_VARIANCE_DIVISOR
    ):
        return (mean_square - mean * mean) / (1 - squared_weight_sum)
    return float(np.cov(x, aweights=weights))
