"""A replacement for scikit-learn's `KernelDensity` that selects its own bandwidth."""

from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import neighbors

from bandwise._api import kde
from bandwise._data import DIMENSIONLESS_UNIT
from bandwise._data.dataset import ArrayDataset
from bandwise._data.validation import validate_positive_length
from bandwise._errors import BandwiseError, format_value, get_named_option
from bandwise._kernels import KERNELS
from bandwise._types import BandwidthLike, BoundsLike, Floats, PeriodLike
from bandwise.sklearn._base import BaseDensityEstimator
from bandwise.sklearn._fallback import fit_with_fallback
from bandwise.sklearn._radial_bandwidth import (
    RADIAL_KERNELS,
    get_norm_order,
    select_radial_bandwidth,
)

_KERNEL_NAMES = {name: name for name in (*KERNELS, *RADIAL_KERNELS)}
_SKLEARN_RULES = ("scott", "silverman")
_BANDWISE_PARAMETERS = ("matrix", "bounds", "period")


class KernelDensity(BaseDensityEstimator):
    """Replaces `sklearn.neighbors.KernelDensity`, with all of its kernels and metrics.

    `bandwise.kde` computes the Gaussian kernel with the Euclidean metric, and its own kernels for
    one feature. Every other combination is delegated to scikit-learn.

    Args:
        bandwidth: A method's name, as in `bandwise.select`, or a number with scikit-learn's
            meaning: the standard deviation of a Gaussian kernel, and the radius of a compact
            one. Unless delegated, also one number a feature, or the kernel's covariance matrix.
            If delegated, "scott" and "silverman" are scikit-learn's, which ignore the data's scale.
        kernel: A kernel of scikit-learn or of `bandwise.select`.
        matrix: The form of a selected bandwidth, as in `bandwise.select`. By default, the richest
            that the data support. With a constant feature, or more than 20, "auto" is Scott's
            rule on each feature's standard deviation.
        bounds: As in `bandwise.select`.
        period: As in `bandwise.select`.
        metric: As in scikit-learn. Selecting a bandwidth requires a Minkowski or haversine metric.
        metric_params: As in scikit-learn.
        algorithm: As in scikit-learn. This, `atol`, `rtol`, `breadth_first` and `leaf_size` have
            an effect only if delegated.

    Attributes:
        bandwidth_: The bandwidth used, in the form that `bandwidth` takes: a number if one serves
            every feature, and otherwise the kernel's covariance matrix.
        density_: The `bandwise.Density`, or None if delegated.

    Examples:
        >>> from bandwise.sklearn import KernelDensity
        >>> model = KernelDensity(bandwidth="lscv").fit([[1], [2], [4], [7], [11]])
        >>> round(model.bandwidth_, 2), model.score_samples([[4]]).round(2)
        (5.25, array([-2.79]))
    """

    def __init__(
        self,
        *,
        bandwidth: str | BandwidthLike = "auto",
        kernel: str = "gaussian",
        matrix: str | None = None,
        bounds: BoundsLike | None = None,
        period: PeriodLike | None = None,
        metric: str = "euclidean",
        metric_params: dict[str, Any] | None = None,
        algorithm: str = "auto",
        atol: float = 0,
        rtol: float = 0,
        breadth_first: bool = True,
        leaf_size: int = 40,
    ) -> None:
        self.bandwidth = bandwidth
        self.kernel = kernel
        self.matrix = matrix
        self.bounds = bounds
        self.period = period
        self.metric = metric
        self.metric_params = metric_params
        self.algorithm = algorithm
        self.atol = atol
        self.rtol = rtol
        self.breadth_first = breadth_first
        self.leaf_size = leaf_size

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Estimate the density of the rows of `X`, with sampling weights. `y` is ignored."""
        kernel_name = get_named_option("kernel", self.kernel, _KERNEL_NAMES)
        min_row_count = 2 if isinstance(self.bandwidth, str) else 1
        rows = self._validate_rows(X, min_row_count=min_row_count, reset=True)
        data = self._build_dataset(rows, sample_weight)
        self._delegate: neighbors.KernelDensity | None = None
        if self._is_native(kernel_name, data.p):
            self._fit_native(data, kernel_name)
        else:
            self._fit_delegate(data, kernel_name)
        return self

    @property
    def tree_(self) -> Any:
        """The tree that scikit-learn builds on the training rows."""
        return self._get_delegate().tree_

    def _is_native(self, kernel_name: str, feature_count: int) -> bool:
        """Return whether `kde` computes this kernel and metric."""
        norm_order = get_norm_order(self.metric, self.metric_params)
        if kernel_name not in KERNELS or norm_order is None:
            return False
        # For one feature, all norms are equal, and so are radial and product kernels.
        return feature_count == 1 or (norm_order == 2 and not KERNELS[kernel_name].is_compact)

    def _fit_native(self, data: ArrayDataset, kernel_name: str) -> None:
        kernel = KERNELS[kernel_name]
        radius = kernel.pdf.radius if kernel.is_compact else 1.0  # in standard deviations
        keywords: dict[str, Any] = {
            "kernel": kernel_name,
            "bounds": self.bounds,
            "period": self.period,
            "atoms": False,
        }
        bandwidth: Any = self.bandwidth
        if isinstance(bandwidth, Real):
            bandwidth = (
                validate_positive_length("bandwidth", bandwidth, DIMENSIONLESS_UNIT) / radius
            )
        if not isinstance(bandwidth, str):
            self.density_ = kde(data, bandwidth, **keywords)
        elif self.matrix is None and data.p > 1:
            self.density_ = fit_with_fallback(data, bandwidth, **keywords)
        else:
            self.density_ = kde(data, bandwidth, matrix=self.matrix, **keywords)
        scales, correlation = self.density_.bandwidth.scales, self.density_.bandwidth.correlation
        is_scalar = (scales == scales[0]).all() and np.count_nonzero(correlation) == data.p
        self.bandwidth_ = float(scales[0] * radius) if is_scalar else self.density_.bandwidth.H

    def _fit_delegate(self, data: ArrayDataset, kernel_name: str) -> None:
        combination = f"kernel={self.kernel!r} with metric={self.metric!r} and {data.p} feature(s)"
        if kernel_name not in RADIAL_KERNELS:
            raise BandwiseError(
                f"{combination} is not supported. Use one of scikit-learn's radial kernels "
                f"({', '.join(RADIAL_KERNELS)}), or bandwise.kde for a product kernel."
            )
        for name in _BANDWISE_PARAMETERS:
            if (value := getattr(self, name)) is not None and (name, value) != ("matrix", "scalar"):
                raise BandwiseError(
                    f"{name}={format_value(value)} is not supported for {combination}, which "
                    'scikit-learn computes. Omit it, or use kernel="gaussian", metric="euclidean".'
                )
        bandwidth = self.bandwidth
        if isinstance(bandwidth, str) and bandwidth not in _SKLEARN_RULES:
            bandwidth = select_radial_bandwidth(
                data, bandwidth, kernel_name, self.metric, self.metric_params
            )
        self._delegate = self._build_delegate(bandwidth, data.values, data.weights)
        self.density_, self.bandwidth_ = None, self._delegate.bandwidth_

    def _build_delegate(self, bandwidth: Any, rows: Any, weights: Any) -> neighbors.KernelDensity:
        parameters = self.get_params() | {"bandwidth": bandwidth, "kernel": self.kernel.lower()}
        for name in _BANDWISE_PARAMETERS:
            del parameters[name]
        return neighbors.KernelDensity(**parameters).fit(rows, sample_weight=weights)

    def _has_sklearn_equivalent(self) -> bool:
        """Return whether scikit-learn can represent the fitted estimate."""
        is_unbounded = self.bounds is None and self.period is None
        return is_unbounded and np.ndim(self.bandwidth_) == 0 and self.kernel in RADIAL_KERNELS

    def _get_delegate(self) -> neighbors.KernelDensity:
        """Return the equivalent scikit-learn estimator, fitting it on first use."""
        if self._delegate is None:
            if not self._has_sklearn_equivalent():
                raise AttributeError("tree_ requires a scalar bandwidth, and no bounds or period.")
            rows = self.density_.model.sample.rows  # a copy, which the caller cannot have modified
            weights = rows.weights if rows.has_weights else None
            self._delegate = self._build_delegate(self.bandwidth_, rows.values, weights)
        return self._delegate

    def _compute_log_pdf(self, rows: Floats) -> Floats:
        if self.density_ is None:
            return self._get_delegate().score_samples(rows)
        return super()._compute_log_pdf(rows)

    def _draw_samples(self, count: int, random_state: np.random.RandomState) -> Floats:
        # Where scikit-learn can sample, a seed gives the same draws as it does there.
        if self.density_ is None or (self.kernel == "gaussian" and self._has_sklearn_equivalent()):
            return self._get_delegate().sample(count, random_state)
        return super()._draw_samples(count, random_state)
