"""Input validation, scoring and sampling, shared by the estimators."""

from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from bandwise._data import DIMENSIONLESS_UNIT
from bandwise._data.arrays import to_array_dataset
from bandwise._data.dataset import ArrayDataset
from bandwise._errors import BandwiseError
from bandwise._types import Floats

RandomStateLike = int | np.random.RandomState | np.random.Generator | None


class BaseDensityEstimator(DensityMixin, BaseEstimator):
    """An estimator whose `fit` sets `density_` to a `bandwise.Density`."""

    density_: Any

    def score_samples(self, X: ArrayLike) -> Floats:
        """Return the log density at each row of `X`."""
        check_is_fitted(self)
        return self._compute_log_pdf(self._validate_rows(X, min_row_count=1, reset=False))

    def score(self, X: ArrayLike, y: object = None) -> float:
        """Return the log-likelihood of the rows of `X`, which is the sum of `score_samples`."""
        return float(self.score_samples(X).sum())

    def sample(self, n_samples: int = 1, random_state: RandomStateLike = None) -> Floats:
        """Return draws in shape (n_samples, n_features).

        `random_state` is a seed or a generator. None uses NumPy's global random state.
        """
        check_is_fitted(self)
        if isinstance(random_state, np.random.Generator):
            random_state = int(random_state.integers(2**32))
        return self._draw_samples(n_samples, check_random_state(random_state))

    def _compute_log_pdf(self, rows: Floats) -> Floats:
        return np.asarray(self.density_.logpdf(rows if rows.shape[1] > 1 else rows[:, 0]))

    def _draw_samples(self, count: int, random_state: np.random.RandomState) -> Floats:
        rng = np.random.default_rng(random_state.randint(2**31, size=4))
        return np.reshape(self.density_.sample(count, rng=rng), (count, self.n_features_in_))

    def _validate_rows(self, X: Any, *, min_row_count: int, reset: bool) -> Floats:
        # `check_array` dominates a small fit, and a float64 matrix does not need it.
        is_matrix = type(X) is np.ndarray and X.dtype == np.float64 and X.ndim == 2
        if is_matrix and len(X) >= min_row_count and X.size and np.isfinite(X).all():
            return validate_data(self, X, reset=reset, skip_check_array=True)
        return validate_data(
            self, X, reset=reset, dtype=np.float64, ensure_min_samples=min_row_count
        )

    def _build_dataset(self, rows: Floats, sample_weight: Any) -> ArrayDataset:
        """Wrap `rows` directly, since scikit-learn has no limit on the number of features."""
        if isinstance(sample_weight, Real):
            sample_weight = np.full(len(rows), float(sample_weight))
        weights = None
        if sample_weight is not None:
            weights = np.asarray(to_array_dataset(rows[:, 0], sample_weight).weights, np.float64)
            if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
                raise BandwiseError(
                    "sample_weight must be finite and not negative, and the weights must not all "
                    f"be zero; got values from {weights.min():g} to {weights.max():g}."
                )
        names = getattr(self, "feature_names_in_", None)
        return ArrayDataset(
            names=None if names is None else tuple(names),
            units=(DIMENSIONLESS_UNIT,) * rows.shape[1],
            values=rows,
            weights=weights,
        )
