"""`bandwise.fit_density` as a scikit-learn estimator."""

from typing import Any, Self

from numpy.typing import ArrayLike

from bandwise._api import fit_density
from bandwise._errors import BandwiseError
from bandwise._types import BoundsLike, PeriodLike, TransformLike
from bandwise.sklearn._base import BaseDensityEstimator
from bandwise.sklearn._fallback import fit_with_fallback, is_degenerate


class AdaptiveDensity(BaseDensityEstimator):
    """The adaptive density estimate of one or more features, with no bandwidth to tune.

    The estimate has no atoms, so `score_samples` is a log density at every row. Constant or
    collinear features, or more than 20, get the kernel estimate of `KernelDensity` instead.

    Args:
        bounds: As in `bandwise.fit_density`.
        period: As in `bandwise.fit_density`.
        axis_transform: `transform` in `bandwise.fit_density`; scikit-learn reserves that name.
        dependence: As in `bandwise.fit_density`.

    Attributes:
        density_: The `bandwise.Density`. Its `method` is "adaptive" or "kernel".

    Examples:
        >>> import numpy as np
        >>> from bandwise.sklearn import AdaptiveDensity
        >>> X = np.random.default_rng(0).normal(size=(500, 2))
        >>> scores = AdaptiveDensity().fit(X).score_samples([[0, 0], [4, 4]])
        >>> bool(scores[0] > scores[1])
        True
    """

    def __init__(
        self,
        *,
        bounds: BoundsLike | None = None,
        period: PeriodLike | None = None,
        axis_transform: TransformLike | None = None,
        dependence: str = "auto",
    ) -> None:
        self.bounds = bounds
        self.period = period
        self.axis_transform = axis_transform
        self.dependence = dependence

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Estimate the density of the rows of `X`, with sampling weights. `y` is ignored."""
        rows = self._validate_rows(X, min_row_count=2, reset=True)
        data = self._build_dataset(rows, sample_weight)
        keywords: dict[str, Any] = {
            "bounds": self.bounds,
            "period": self.period,
            "transform": self.axis_transform,
            "dependence": self.dependence,
            "atoms": False,
        }
        if data.p == 1 or not is_degenerate(data):
            try:
                self.density_ = fit_density(data, **keywords)
                return self
            except BandwiseError:  # for collinear features; the fallback raises any other again
                if data.p == 1:
                    raise
        self.density_ = fit_with_fallback(data, "auto", **keywords)
        return self
