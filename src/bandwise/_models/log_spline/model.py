"""`LogSplineModel`: the fitted curve as a density model."""

import math
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import Any

import numpy as np

from bandwise._models.log_spline.curve import LogDensityCurve
from bandwise._models.protocol import UnivariateModel
from bandwise._models.sample import FittedSample
from bandwise._models.transform import CoordinateTransform
from bandwise._numerics.piecewise import PiecewiseCubic
from bandwise._types import Floats, Ints

# Beyond a detected end of the support, `compute_log_pdf` is this far below its value at the end,
# and decreases by 1 for each interquartile range of distance. Heuristic.
_OUTSIDE_LOG_DROP = 10.0
# The share of its density that a row keeps when it is left out, at least. The first-order
# approximation 1 - leverage tends to 0 for an isolated row. Heuristic.
_MIN_LEAVE_ONE_OUT_SHARE = 1e-3
_BINS_PER_FEATURE = 4.0


@dataclass(frozen=True, eq=False)
class LogSplineModel(UnivariateModel):
    """A density whose logarithm is a piecewise cubic."""

    curve: LogDensityCurve
    transform: CoordinateTransform
    sample: FittedSample

    @cached_property
    def _log_density(self) -> PiecewiseCubic:
        return PiecewiseCubic.from_knots(self.curve.knots, self.curve.coefficients)

    @property
    def support_bounds(self) -> tuple[float, float]:
        (low, high), is_closed = self.transform.axes[0].transformed_range, self.curve.is_closed
        first, last = self.curve.knots[[0, -1]].tolist()
        return max(first, low) if is_closed[0] else low, min(last, high) if is_closed[1] else high

    @cached_property
    def _cumulative_masses(self) -> Floats:
        """The approximate distribution function at the right end of each interval."""
        log_masses = self.curve.coefficients @ 0.5 ** np.arange(4) + np.log(
            np.diff(self.curve.knots)
        )
        masses: Floats = np.exp(log_masses - log_masses.max()).cumsum()
        return masses / masses[-1]

    @cached_property
    def length_scale(self) -> float:
        """A few times the lower decile of the bin widths, where the data are."""
        widths, masses = np.diff(self.curve.knots), np.diff(self._cumulative_masses, prepend=0.0)
        order = widths.argsort()
        return _BINS_PER_FEATURE * float(widths[order[masses[order].cumsum().searchsorted(0.1)]])

    def get_breakpoints(self) -> Floats:
        return self.curve.knots

    def compute_log_pdf(self, points: Floats) -> Floats:
        """Return the log density, but a finite anomaly score beyond a detected end."""
        positions = points[:, 0]
        values = self._log_density.compute_values(positions)
        for end, is_outside in self._find_outside_points(positions):
            first, last = self._cumulative_masses.searchsorted([0.25, 0.75])
            spread = self.curve.knots[last + 1] - self.curve.knots[first]
            at_end = self._log_density.compute_values(np.array([end]))
            start = min(at_end[0], -math.log(spread)) - _OUTSIDE_LOG_DROP
            with np.errstate(over="ignore"):
                values[is_outside] = start - np.abs(positions[is_outside] - end) / spread
        return values

    def compute_pdf(self, points: Floats) -> Floats:
        positions = points[:, 0]
        values = self._log_density.compute_values(positions)
        for _, is_outside in self._find_outside_points(positions):
            values[is_outside] = -math.inf
        return np.exp(values, out=values)

    def _find_outside_points(self, positions: Floats) -> list[tuple[float, Any]]:
        """Return each closed end that some of `positions` lie beyond, with a mask of those."""
        (first, last), is_closed = self.curve.knots[[0, -1]].tolist(), self.curve.is_closed
        ends = []
        if is_closed[0] and positions.min(initial=first) < first:
            ends.append((first, positions < first))
        if is_closed[1] and positions.max(initial=last) > last:
            ends.append((last, positions > last))
        return ends

    def compute_derivative(self, points: Floats, order: int) -> Floats:
        knots, positions = self.curve.knots, points[:, 0]
        intervals = self._log_density.table.find_intervals(np.ascontiguousarray(positions))
        widths = np.diff(knots)[intervals]
        fractions = (positions.clip(knots[0], knots[-1]) - knots[intervals]) / widths
        _, linear, quadratic, cubic = self.curve.coefficients[intervals].T
        factors = linear + fractions * (2 * quadratic + 3 * fractions * cubic)
        if order == 2:
            factors = (factors * factors + 2 * quadratic + 6 * fractions * cubic) / widths
        derivatives: Floats = self.compute_pdf(points) * (factors / widths)
        return derivatives

    def compute_band(self, points: Floats, level: float) -> tuple[Floats, Floats]:
        """Return a band for the true density, from the variance of the log density."""
        densities = self.compute_pdf(points)
        deviations = NormalDist().inv_cdf((1 + level) / 2) * np.sqrt(
            self._compute_variances(points)
        )
        # The upper limit is that of a Poisson mean on the square root scale. It agrees with
        # exp(deviations) to first order, and does not explode where there are no data.
        upper_factors = (deviations / 2 + np.sqrt(1 + deviations**2 / 4)) ** 2
        return densities * np.exp(-deviations), densities * upper_factors

    def compute_loo_log_pdf(self, indices: Ints) -> Floats:
        """Return the log density times 1 - leverage, which is exact for a histogram.

        The variance is that of `sample.n_eff` observations, so under serial dependence a row is
        left out together with the rows that it is correlated with.
        """
        points, sample = self.get_sample_points(indices), self.sample
        relative_weights = (
            sample.compute_observation_weights(indices) * sample.effective_size.weighted
        )
        # Normalization cancels the part of the variance that is due to the total count.
        leverages = np.maximum(self._compute_variances(points) - 1 / sample.n_eff, 0)
        shares = 1 - relative_weights * leverages
        return self.compute_log_pdf(points) + np.log(np.maximum(shares, _MIN_LEAVE_ONE_OUT_SHARE))

    def _compute_variances(self, points: Floats) -> Floats:
        return np.interp(points[:, 0], self.curve.knots, self.curve.variances)


def encode_log_spline(model: LogSplineModel) -> dict[str, Any]:
    """Return the entries of `model` in a saved file."""
    curve = model.curve
    return {
        "knots": curve.knots,
        "coefficients": curve.coefficients,
        "variances": curve.variances,
        "is_closed": list(curve.is_closed),
    }


def decode_log_spline(
    parameters: dict[str, Any], transform: CoordinateTransform, sample: FittedSample
) -> LogSplineModel:
    """Invert `encode_log_spline`. Raise ValueError if the arrays are inconsistent."""
    knots, coefficients, variances = (
        np.ascontiguousarray(parameters[key], np.float64)
        for key in ("knots", "coefficients", "variances")
    )
    is_low_closed, is_high_closed = map(bool, parameters["is_closed"])
    count = len(knots)
    if not (
        count > 1
        and (knots.shape, coefficients.shape, variances.shape)
        == ((count,), (count - 1, 4), (count,))
        and all(np.isfinite(array).all() for array in (knots, coefficients, variances))
        and (knots[1:] > knots[:-1]).all()
    ):
        raise ValueError("the log-spline's knots, coefficients and variances are inconsistent")
    curve = LogDensityCurve(knots, coefficients, variances, (is_low_closed, is_high_closed))
    return LogSplineModel(curve, transform, sample)
