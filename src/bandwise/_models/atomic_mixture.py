"""A mixture of point masses and a continuous model of one variable."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bandwise._models.atoms import PointMasses
from bandwise._models.protocol import UnivariateModel
from bandwise._models.sample import FittedSample
from bandwise._models.transform import CoordinateTransform
from bandwise._numerics.cdf_table import CdfTable
from bandwise._types import Floats, Ints

# With only atoms, a default grid extends beyond them by this fraction of their range.
_GRID_PADDING = 0.05


@dataclass(frozen=True, eq=False)
class AtomicMixture(UnivariateModel):
    """Point masses, plus `continuous_model` with the remaining probability.

    The densities are those of `continuous_model`, scaled to that probability. `_analysis` combines
    `atoms` and `continuous_part` for everything else.
    """

    continuous_model: UnivariateModel | None
    point_masses: PointMasses
    sample: FittedSample  # all rows, including those at atoms

    def __post_init__(self) -> None:
        for array in self.point_masses:
            array.setflags(write=False)

    @cached_property
    def transform(self) -> CoordinateTransform:
        if self.continuous_model is None:
            return CoordinateTransform.from_support(self.sample.support)
        return self.continuous_model.transform

    @property
    def atoms(self) -> PointMasses:
        return self.point_masses

    @property
    def continuous_part(self) -> UnivariateModel | None:
        return self.continuous_model

    @property
    def support_bounds(self) -> tuple[float, float]:
        model = self.continuous_model
        return super().support_bounds if model is None else model.support_bounds

    @property
    def max_derivative_order(self) -> int:
        model = self.continuous_model
        return super().max_derivative_order if model is None else model.max_derivative_order

    def compute_pdf(self, points: Floats) -> Floats:
        if self.continuous_model is None:
            return np.zeros(len(points))
        return self.continuous_model.compute_pdf(points) * self.atoms.continuous_mass

    def compute_log_pdf(self, points: Floats) -> Floats:
        if self.continuous_model is None:
            return np.full(len(points), -math.inf)
        return self.continuous_model.compute_log_pdf(points) + math.log(self.atoms.continuous_mass)

    def compute_grid_pdf(self, axes: list[Floats]) -> Floats | None:
        model = self.continuous_model
        densities = None if model is None else model.compute_grid_pdf(axes)
        return None if densities is None else densities * self.atoms.continuous_mass

    def compute_derivative(self, points: Floats, order: int) -> Floats:
        if self.continuous_model is None:
            return np.zeros(len(points))
        return self.continuous_model.compute_derivative(points, order) * self.atoms.continuous_mass

    def compute_band(self, points: Floats, level: float) -> tuple[Floats, Floats]:
        """Add the binomial variance of the continuous mass to the band, on the log scale."""
        from statistics import NormalDist

        if self.continuous_model is None:
            return np.zeros(len(points)), np.zeros(len(points))
        mass, densities = self.atoms.continuous_mass, self.continuous_model.compute_pdf(points)
        low, high = self.continuous_model.compute_band(points, level)
        log_margin = NormalDist().inv_cdf((1 + level) / 2) * math.sqrt(
            (1 - mass) / mass / self.sample.n_eff
        )
        widened = (densities > 0) & (low > 0) & (low <= densities) & (densities <= high)
        for limit, sign in ((low, -1), (high, 1)):
            log_ratios = np.log(limit[widened] / densities[widened])
            limit[widened] = densities[widened] * np.exp(sign * np.hypot(log_ratios, log_margin))
        return low * mass, high * mass

    def get_grid_range(self, column: int, count: int) -> tuple[float, float]:
        if self.continuous_model is not None:
            return self.continuous_model.get_grid_range(column, count)
        positions = self.transform.transform_limits(0, self.atoms.location)
        positions = positions[np.isfinite(positions)]
        low, high = positions[[0, -1]].tolist() if len(positions) else (0.0, 0.0)
        padding = _GRID_PADDING * (high - low or max(abs(low), 1.0))
        return max(low - padding, self.support_bounds[0]), min(
            high + padding, self.support_bounds[1]
        )

    # These describe the continuous part with a mass of 1, so they need one.

    @property
    def length_scale(self) -> float:
        return self._require_continuous_model().length_scale

    @cached_property
    def cdf_table(self) -> CdfTable:
        return self._require_continuous_model().cdf_table

    def get_breakpoints(self) -> Floats:
        return self._require_continuous_model().get_breakpoints()

    def compute_loo_log_pdf(self, indices: Ints) -> Floats:
        raise TypeError("Rows are scored by `continuous_part`, which has its own sample.")

    def _require_continuous_model(self) -> UnivariateModel:
        if self.continuous_model is None:
            raise TypeError("This mixture has only atoms. Check `continuous_part` first.")
        return self.continuous_model
