"""The distribution function of a one-variable density, by adaptive Simpson quadrature."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from bandwise._numerics.monotone_spline import GuideTable, MonotoneCubicSpline
from bandwise._types import Floats

# The mass error allowed in one panel. The total then stays below the documented 1e-6; see
# `benchmarks/density_quality.py accuracy`.
PANEL_TOLERANCE = 4e-8
# In length scales. A wider panel is an empty gap, or lies where floats are too coarse to halve it.
_MAX_PANEL_WIDTH = 4.0
# A panel narrower than this many float spacings has no distinct quarter points.
_MIN_PANEL_SPACINGS = 16
# A cubic is monotone if its end slopes are at most 3 times that of its chord (Fritsch-Carlson).
_MAX_RELATIVE_SLOPE = 3.0
# The mass that `get_central_range` omits at each end: that of a normal beyond 4 deviations.
OMITTED_TAIL_MASS = 3.2e-5


class CdfTable:
    """Knots, and the mass of the panel between each two.

    `knot_values` and `midpoint_values` are the density multiplied by `length_scale`, so that
    they do not overflow for any scale of the data.
    """

    def __init__(
        self, knots: Floats, knot_values: Floats, midpoint_values: Floats, length_scale: float
    ) -> None:
        self.knots, self._knot_values = knots, knot_values
        self.widths = np.minimum(np.diff(knots), _MAX_PANEL_WIDTH * length_scale) / length_scale
        self._mean_values = (knot_values[:-1] + 4 * midpoint_values + knot_values[1:]) / 6
        self.masses = self._mean_values * self.widths

    def compute_cdf(self, positions: Floats) -> Floats:
        """Return the mass at or below each position. NaN gives NaN."""
        return self._cdf_spline(positions)

    def compute_sf(self, positions: Floats) -> Floats:
        """Return the mass above each position, summed from the top to keep small values exact."""
        return self._sf_spline(-positions)

    def compute_quantiles(
        self, probabilities: Floats, endpoints: tuple[float, float] | None = None
    ) -> Floats:
        """Invert `compute_cdf`. `endpoints`, if given, are the quantiles 0 and 1."""
        quantiles = self._cdf_spline(probabilities, inverse=True)
        if endpoints is not None:
            quantiles[probabilities == 0], quantiles[probabilities == 1] = endpoints
        return quantiles

    def get_central_range(self, bounds: tuple[float, float]) -> tuple[float, float]:
        """Return a range with all but the extreme tails, extended to `bounds` that are near."""
        low, high = self.compute_quantiles(np.array([OMITTED_TAIL_MASS, 1 - OMITTED_TAIL_MASS]))
        return extend_to_near_bounds(float(low), float(high), bounds)

    def build_quadrature_rule(self) -> tuple[Floats, Floats]:
        """Return the points and weights for the expectation of a smooth function."""
        nodes, node_weights = np.polynomial.legendre.leggauss(3)
        fractions, (first, last) = (nodes[:, None] + 1) / 2, self._relative_slopes.T
        slopes = first + fractions * (6 - 4 * first - 2 * last + 3 * fractions * (first + last - 2))
        weights = node_weights[:, None] / 2 * slopes * (self.masses / self.masses.sum())
        points = self.knots[:-1] + fractions * np.diff(self.knots)
        return points[weights > 0], weights[weights > 0]

    @cached_property
    def _cdf_spline(self) -> MonotoneCubicSpline:
        return _build_spline(self.knots, self.masses, self._relative_slopes)

    @cached_property
    def _sf_spline(self) -> MonotoneCubicSpline:
        """The distribution function of the negated variable."""
        slopes = self._relative_slopes[::-1, ::-1]
        return _build_spline(-self.knots[::-1], self.masses[::-1], slopes)

    @cached_property
    def _relative_slopes(self) -> Floats:
        """The density at both ends of each panel, divided by its mean over the panel."""
        ends = np.stack([self._knot_values[:-1], self._knot_values[1:]], axis=1)
        means = self._mean_values[:, None]
        ratios = np.divide(ends, means, out=np.ones_like(ends), where=means > 0)
        return np.minimum(ratios, _MAX_RELATIVE_SLOPE)


def extend_to_near_bounds(
    low: float, high: float, bounds: tuple[float, float]
) -> tuple[float, float]:
    """Move each end of a range to its bound, if that at most doubles the range."""
    low = bounds[0] if low - bounds[0] < high - low else low
    return low, bounds[1] if bounds[1] - high < high - low else high


def build_cdf_table(
    compute_scaled_pdf: Callable[[Floats], Floats],
    knots: Floats,
    length_scale: float,
    tolerance: float = PANEL_TOLERANCE,
) -> CdfTable:
    """Halve each panel until a parabola fits its mass within `tolerance`, and then once more.

    `compute_scaled_pdf` returns the density multiplied by `length_scale`.
    """
    left, right = knots[:-1], knots[1:]
    middle = left + (right - left) / 2
    values = compute_scaled_pdf(np.concatenate([knots, middle]))
    knot_values = values[: len(knots)]
    # f0 to f4 are the values at 0, 1/4, 1/2, 3/4 and 1 of each panel.
    f0, f2, f4 = knot_values[:-1], values[len(knots) :], knot_values[1:]
    accepted = []
    while len(left):
        quarters = np.concatenate([left + (middle - left) / 2, middle + (right - middle) / 2])
        f1, f3 = compute_scaled_pdf(quarters).reshape(2, -1)
        residual = np.maximum(
            np.abs(3 * f0 + 6 * f2 - f4 - 8 * f1), np.abs(3 * f4 + 6 * f2 - f0 - 8 * f3)
        )
        width = np.minimum(right - left, _MAX_PANEL_WIDTH * length_scale) / length_scale
        can_halve = right - left > _MIN_PANEL_SPACINGS * np.spacing(np.maximum(-left, right))
        needs_halving = np.tile((residual / 8 * width > tolerance) & can_halve, 2)
        left, right = np.concatenate([left, middle]), np.concatenate([middle, right])
        f0, f2, f4 = np.concatenate([f0, f2]), np.concatenate([f1, f3]), np.concatenate([f2, f4])
        accepted.append(np.array([left, f0, f2])[:, ~needs_halving & (left < right)])
        left, middle, right, f0, f2, f4 = (
            array[needs_halving] for array in (left, quarters, right, f0, f2, f4)
        )
    panels = np.concatenate(accepted, axis=1)
    left, f0, f2 = panels[:, np.argsort(panels[0])]
    return CdfTable(np.append(left, knots[-1]), np.append(f0, knot_values[-1]), f2, length_scale)


def _build_spline(knots: Floats, masses: Floats, slopes: Floats) -> MonotoneCubicSpline:
    first, last = np.flatnonzero(masses)[[0, -1]]
    cumulative = np.concatenate([[0.0], masses[first : last + 1].cumsum()])
    return MonotoneCubicSpline(
        GuideTable.from_breakpoints(knots[first : last + 2].copy()),
        GuideTable.from_breakpoints(cumulative / cumulative[-1]),
        slopes[first : last + 1].copy(),
    )
