"""The interface between `Density` and the models behind it.

A model is a frozen dataclass that subclasses `UnivariateModel` or `MultivariateModel`. It has the
attributes `transform` and `sample`, and implements the abstract methods. The other methods have
defaults, which a model overrides only where it has a faster or more exact algorithm.

Every method works on the model scale that `transform` defines. Points are finite (m, p) arrays
inside the support, also for p = 1, and densities are per unit of that scale. `_analysis` handles
NaN, points outside the support and the Jacobian of a log axis.
"""

from abc import abstractmethod
from dataclasses import fields, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from bandwise._models.atoms import NO_ATOMS, PointMasses
from bandwise._models.extrema import LocalExtrema
from bandwise._models.sample import FittedSample
from bandwise._models.transform import CoordinateTransform
from bandwise._numerics.cdf_table import CdfTable, build_cdf_table
from bandwise._summary.effective_size import EffectiveSampleSize
from bandwise._types import Floats, Ints


class DensityModel(Protocol):
    """The members that models of every dimension share."""

    if TYPE_CHECKING:  # read-only attributes, which may be dataclass fields or properties

        @property
        def transform(self) -> CoordinateTransform:
            """The map between the data's units and the model scale."""

        @property
        def sample(self) -> FittedSample:
            """The rows that the model was fitted to, or their weighted summary."""

    @abstractmethod
    def compute_log_pdf(self, points: Floats) -> Floats:
        """Return the log density at each point."""

    @abstractmethod
    def compute_band(self, points: Floats, level: float) -> tuple[Floats, Floats]:
        """Return the pointwise confidence limits (low, high) of the density at each point."""

    @abstractmethod
    def compute_loo_log_pdf(self, indices: Ints) -> Floats:
        """Return the log density at these rows of `sample`, each as if it had been left out.

        `get_sample_points` gives the rows, and `sample.compute_observation_weights` the weight to
        leave out. If `sample.block_length` is above 1, the row's whole block is left out.
        """

    @abstractmethod
    def draw_samples(self, count: int, rng: np.random.Generator) -> Floats:
        """Return `count` independent draws, as a (count, p) array."""

    @property
    def max_derivative_order(self) -> int:
        """The highest order of derivative that the model offers; at most 2 for p > 1."""
        return 2

    @cached_property
    def effective_size(self) -> EffectiveSampleSize:
        """The sample size that bands and regions assume."""
        return self.sample.effective_size

    def compute_holdout_log_pdf(self, indices: Ints) -> Floats:
        """Like `compute_loo_log_pdf`, but leave out each row's duplicates too, for `region`."""
        return self.compute_loo_log_pdf(indices)

    def compute_pdf(self, points: Floats) -> Floats:
        """Return the density at each point, in an array that the caller may modify."""
        return np.exp(self.compute_log_pdf(points))

    def compute_grid_pdf(self, axes: list[Floats]) -> Floats | None:
        """Return the density on a product of increasing axes, or None if there is no fast path."""
        return None

    def draw_quasi_random(self, count: int) -> Floats:
        """Return `count` draws that are the same in every call, for numerical integration."""
        return self.draw_samples(count, np.random.default_rng(0))

    @abstractmethod
    def get_grid_range(self, column: int, count: int) -> tuple[float, float]:
        """Return the finite range that `count` evenly spaced points of a column should cover."""

    def get_sample_points(self, indices: Ints | slice = slice(None)) -> Floats:
        """Return these rows of `sample` on the model scale."""
        return self.transform.convert_rows(self.sample.rows.values[indices], self.sample.support)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the dataclass fields only, without cached tables."""
        arguments = {field.name: getattr(self, field.name) for field in fields(self)}  # type: ignore[arg-type]
        return partial(type(self), **arguments), ()


class UnivariateModel(DensityModel, Protocol):
    """A model of one variable. Only `atoms` describes point masses; the methods omit them."""

    @property
    @abstractmethod
    def length_scale(self) -> float:
        """The width of the narrowest feature: a bandwidth, or the smallest knot spacing."""

    @abstractmethod
    def get_breakpoints(self) -> Floats:
        """Return increasing points, about 8 per feature, that span all but 1e-12 of the mass.

        The slope changes sign at most once between two neighbours. Points where the density is
        discontinuous, and finite ends of the support, are included.
        """

    @abstractmethod
    def compute_derivative(self, points: Floats, order: int) -> Floats:
        """Return the derivative of the density, for 1 <= order <= `max_derivative_order`."""

    @property
    def support_bounds(self) -> tuple[float, float]:
        """The declared or detected ends of the support; infinite where it is open."""
        return self.transform.axes[0].transformed_range

    @property
    def atoms(self) -> PointMasses:
        """The point masses, in the data's units."""
        return NO_ATOMS

    @property
    def continuous_part(self) -> "UnivariateModel | None":
        """The model without its atoms, with a mass of 1. None if there are only atoms."""
        return self

    @cached_property
    def cdf_table(self) -> CdfTable:
        """The distribution function of the continuous part, by adaptive quadrature."""
        breakpoints = self.get_breakpoints()
        extent = float(breakpoints[-1] - breakpoints[0])
        return build_cdf_table(lambda t: self.compute_pdf(t[:, None]) * extent, breakpoints, extent)

    def tabulate_cdf(self, min_count: int) -> tuple[Floats, Floats]:
        """Return `min_count` or more knots that resolve the peaks, and the cdf there to 1e-3."""
        (low, high), knots = self.get_grid_range(0, min_count), self.cdf_table.knots
        knots = np.r_[low, knots[(knots > low) & (knots < high)], high]
        subdivisions = -(-min_count // (len(knots) - 1))
        fractions = np.arange(subdivisions) / subdivisions
        knots = np.append(knots[:-1, None] + np.diff(knots)[:, None] * fractions, high)
        return knots, self.cdf_table.compute_cdf(knots)

    def compute_tail_masses(self, limits: Floats, *, is_upper: bool) -> Floats:
        """Return the continuous part's mass above each limit if `is_upper`, and else below it."""
        table = self.cdf_table
        return table.compute_sf(limits) if is_upper else table.compute_cdf(limits)

    def compute_tail_mass(self, limit: float, *, is_upper: bool) -> float:
        """Like `compute_tail_masses` for one limit, which may not repay building a table."""
        return float(self.compute_tail_masses(np.array([limit]), is_upper=is_upper)[0])

    def compute_quantiles(self, probabilities: Floats) -> Floats:
        """Return the quantiles of the continuous part. NaN gives NaN."""
        return self.cdf_table.compute_quantiles(probabilities, self.support_bounds)

    def draw_samples(self, count: int, rng: np.random.Generator) -> Floats:
        return self.cdf_table.compute_quantiles(rng.random(count))[:, None]

    def compute_scaled_derivative(self, positions: Floats, order: int) -> Floats:
        """Return length_scale^(order + 1) times the derivative, for order 0 or 1 and flat input."""
        points, scale = positions[:, None], self.length_scale
        if order == 0:
            return self.compute_pdf(points) * scale
        return self.compute_derivative(points, 1) * scale * scale

    def get_tail_points(self, log_level: float) -> Floats:
        """Return points that bracket each crossing of `log_level` outside the breakpoints' range.

        `log_level` is a log density in the data's units.
        """
        low, high = self.cdf_table.knots[[0, -1]]
        with np.errstate(over="ignore"):
            distances = (high - low) * 2.0 ** np.arange(-4, 60)
        return np.r_[low - distances, high + distances]

    def get_grid_range(self, column: int, count: int) -> tuple[float, float]:
        if self.transform.axes[0].period:
            return self.support_bounds
        return self.cdf_table.get_central_range(self.support_bounds)


class ModeSeeds(NamedTuple):
    """Starting points for gradient ascent, each with the shape of the density around it."""

    points: Floats  # (k, p)
    cholesky_factors: Floats  # (k, p, p), of a covariance matrix for each point


class MultivariateModel(DensityModel, Protocol):
    """A model of two or more variables."""

    @abstractmethod
    def compute_cdf(self, upper_limits: Floats) -> Floats:
        """Return the mass at or below each point. A limit may be NaN, infinite or out of bounds."""

    @abstractmethod
    def build_marginal(self, columns: list[int]) -> "UnivariateModel | MultivariateModel":
        """Return the model of these columns. See `FittedSample.select_columns`."""

    @abstractmethod
    def build_conditional(
        self, given: dict[int, float]
    ) -> "UnivariateModel | MultivariateModel | None":
        """Return the model of the other columns, or None if the density is 0 at `given`.

        `given` maps column indices to values on the model scale, inside the support.
        """

    @abstractmethod
    def get_mode_seeds(self) -> ModeSeeds:
        """Return a point in the basin of each mode, such as the means of a mixture."""

    @cached_property
    def resolution_factor(self) -> Floats:
        """The lower Cholesky factor of the covariance matrix of the narrowest feature."""
        factors = self.get_mode_seeds().cholesky_factors
        return factors[np.log(np.diagonal(factors, axis1=1, axis2=2)).sum(axis=1).argmin()]

    def compute_stencil_log_pdf(self, stencils: Floats, expected_point_count: int) -> Floats:
        """Return log densities at (m, k, p) points, smooth enough to difference within each k.

        `expected_point_count` is the size of the whole job, for a model that builds an index.
        """
        return self.compute_log_pdf(stencils.reshape(-1, stencils.shape[2])).reshape(
            stencils.shape[:2]
        )

    def get_grid_range(self, column: int, count: int) -> tuple[float, float]:
        return self.build_marginal([column]).get_grid_range(0, count)

    def remove_log_transform(self) -> "MultivariateModel":
        """Return the model of the logarithms on each log axis, as a plot shows them."""
        transform = self.transform.remove_logarithms()
        rows = self.sample.rows._replace(values=self.get_sample_points() + transform.origin)
        sample = replace(self.sample, rows=rows, support=transform.support)
        return replace(self, transform=transform, sample=sample)  # type: ignore[type-var]

    def build_volume_proposal(self, log_level: float) -> "MultivariateModel":
        """Return the importance distribution for the volume of the region above `log_level`."""
        return self


class ContourMesh(NamedTuple):
    """Square tiles of an integer lattice, and the position of each lattice node."""

    nodes: NDArray[np.complex128]  # (tiles, k, k); the indices (i, j) as i + 1j * j
    points: Floats  # (nodes.size, 2), on the model scale
    outside_mask: NDArray[np.bool_]  # nodes that are outside the region, whatever their density


@runtime_checkable
class SupportsContourMesh(Protocol):
    """A two-variable model with its own mesh. Others get one that follows their draws."""

    def build_contour_mesh(self, log_level: float) -> ContourMesh:
        """Return a mesh that covers the region above `log_level`, in the data's units."""


@runtime_checkable
class SupportsMoments(Protocol):
    """A model with its own moments. Those of others are integrated numerically."""

    def compute_mean(self) -> Floats:
        """Return the (p,) mean in the data's units; on a periodic axis, the circular mean."""

    def compute_covariance(self) -> Floats:
        """Return the (p, p) covariance matrix in the data's units."""


@runtime_checkable
class SupportsRescaling(Protocol):
    """A one-variable model with a single bandwidth: the kernel estimate."""

    def rescale_bandwidth(self, factor: float) -> UnivariateModel:
        """Return the model of the same sample, with the bandwidth multiplied by `factor`."""

    def compute_merge_bandwidths(self, extrema: LocalExtrema) -> Floats:
        """Return the bandwidth at which each of `extrema.peaks` merges into another peak."""
