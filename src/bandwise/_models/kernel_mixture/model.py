"""The kernel estimate as a `DensityModel`."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bandwise._errors import BandwiseError, Parameter
from bandwise._kernels import GAUSSIAN, Kernel
from bandwise._models.averages import convert_centers
from bandwise._models.extrema import LocalExtrema
from bandwise._models.kernel_mixture.bands import compute_wilson_band
from bandwise._models.kernel_mixture.conditioning import condition_kernel, condition_sample
from bandwise._models.kernel_mixture.contour_mesh import build_tiled_mesh
from bandwise._models.kernel_mixture.evaluator import KernelSumEvaluator
from bandwise._models.kernel_mixture.holdout import compute_block_log_sums, compute_group_log_sums
from bandwise._models.kernel_mixture.joint_cdf import compute_joint_cdf
from bandwise._models.kernel_mixture.mixture import KernelMixture
from bandwise._models.kernel_mixture.mode_merging import find_merge_bandwidths
from bandwise._models.kernel_mixture.moments import compute_centers, compute_mixture_covariance
from bandwise._models.kernel_mixture.multivariate import MultivariateEvaluator
from bandwise._models.kernel_mixture.peak_table import tabulate_heavy_peaks
from bandwise._models.kernel_mixture.sampling import draw_from_mixture, draw_kronecker_sequence
from bandwise._models.kernel_mixture.ties import (
    NO_CORRECTION,
    TieCorrection,
    apply_row_factors,
    diagnose_repeats,
    split_rows,
)
from bandwise._models.kernel_mixture.univariate import UnivariateEvaluator
from bandwise._models.neighbors import find_dominant_points
from bandwise._models.protocol import (
    ContourMesh,
    DensityModel,
    ModeSeeds,
    MultivariateModel,
    UnivariateModel,
)
from bandwise._models.sample import FittedSample, find_weighted_indices
from bandwise._models.transform import CoordinateTransform
from bandwise._numerics.cdf_table import CdfTable, extend_to_near_bounds
from bandwise._numerics.direct_sum import MAX_DERIVATIVE_ORDER
from bandwise._summary.effective_size import EffectiveSampleSize
from bandwise._types import Floats, Ints

# A default grid extends this many bandwidths beyond the rows, and one more for higher-order
# kernels. If its step would exceed 2 bandwidths, it omits up to 0.2% of the mass at each end.
_GRID_MARGIN, _MAX_GRID_STEP, _OMITTED_TAIL_MASS = 4.0, 2, 0.002
_QUANTILE_SUBSAMPLE_SIZE = 8192  # holds 16 rows of each omitted tail
_MAX_DIRECT_CDF_ROWS = 256  # a sum at one point then costs little more than a look-up
_SEED_RADIUS = 1.0  # in bandwidths; only the highest row within it starts an ascent


def build_kernel_model(
    sample: FittedSample,
    kernel: Kernel,
    scales: Floats,
    correlation: Floats,
    extent: tuple[Floats, Floats] | None = None,
    correction: TieCorrection = NO_CORRECTION,
) -> "UnivariateKernelModel | MultivariateKernelModel":
    """Build the kernel estimate. `extent` is the minimum and maximum of each column, if known."""
    if len(scales) == 1:
        return UnivariateKernelModel(sample, kernel, scales, correlation, extent, correction)
    if kernel.order > 2:
        raise BandwiseError(
            "The higher-order ",
            Parameter("kernel", kernel.name),
            f" gives a density for one variable only, but the data have {len(scales)}. Use ",
            Parameter("kernel", "gaussian"),
            ".",
        )
    return MultivariateKernelModel(sample, kernel, scales, correlation, extent, correction)


@dataclass(frozen=True, eq=False)
class KernelModel(DensityModel):
    """The members that kernel estimates of every dimension share."""

    sample: FittedSample
    kernel: Kernel
    scales: Floats
    correlation: Floats
    extent: tuple[Floats, Floats] | None
    correction: TieCorrection

    def __post_init__(self) -> None:
        self.mixture  # noqa: B018 - validates the range of the values at construction

    @cached_property
    def mixture(self) -> KernelMixture:
        """The rows and the kernel on the model scale."""
        sample, scales, extent = self._kernel_centers, self.scales, self.extent
        if offset := self.correction.split_offset:
            scales, extent = scales * np.sqrt(1 - (offset / scales) ** 2), None
        return KernelMixture.from_rows(
            sample.rows, sample.support, self.kernel, scales, self.correlation, extent
        )

    @property
    def _kernel_centers(self) -> FittedSample:
        sample, offset = (
            apply_row_factors(self.sample, self.correction.row_factors),
            self.correction.split_offset,
        )
        return split_rows(sample, offset) if offset else sample

    @cached_property
    def effective_size(self) -> EffectiveSampleSize:
        size = self.sample.effective_size
        if not self.correction.needs_repeat_diagnosis or self.sample.is_summary:
            return size
        return size._replace(repeat_factor=diagnose_repeats(self.sample))

    @property
    def evaluator(self) -> KernelSumEvaluator:
        """Computes the kernel sums, and caches their tables."""
        raise NotImplementedError

    @property
    def transform(self) -> CoordinateTransform:
        return self.mixture.transform

    def compute_pdf(self, points: Floats) -> Floats:
        return self.mixture.normalize_sums(self.evaluator.compute_sums(points))

    def compute_log_pdf(self, points: Floats) -> Floats:
        return self.evaluator.compute_log_sums(points) - self.mixture.log_volume

    def compute_band(self, points: Floats, level: float) -> tuple[Floats, Floats]:
        return compute_wilson_band(
            self.evaluator, self._kernel_centers, self.effective_size.value, points, level
        )

    def compute_loo_log_pdf(self, indices: Ints) -> Floats:
        sample, evaluator = (
            apply_row_factors(self.sample, self.correction.row_factors),
            self.evaluator,
        )
        if sample.block_length > 1:
            points, row_count = self.get_sample_points(indices), len(sample.rows.values)
            log_sums = compute_block_log_sums(
                evaluator, points, indices, sample.block_length, row_count
            )
        elif self.correction.split_offset:
            return self._compute_split_loo_log_pdf(sample, indices)
        else:
            log_sums = evaluator.compute_loo_log_sums(
                indices, sample.compute_observation_weights(indices)
            )
        return log_sums - self.mixture.log_volume

    def compute_holdout_log_pdf(self, indices: Ints) -> Floats:
        repeat_factor = self.effective_size.repeat_factor
        if repeat_factor == 1 or self.sample.block_length > 1 or self.correction.split_offset:
            return self.compute_loo_log_pdf(indices)
        weights = self.sample.compute_observation_weights(indices)
        log_sums = compute_group_log_sums(self.evaluator, indices, weights, repeat_factor)
        return log_sums - self.mixture.log_volume

    def _compute_split_loo_log_pdf(self, sample: FittedSample, indices: Ints) -> Floats:
        """Subtract both halves of each row, or use unsplit rows where that would cancel digits."""
        points, mixture = self.get_sample_points(indices), self.mixture
        weights, row_count = sample.compute_observation_weights(indices), len(sample.rows.values)
        halves = (mixture.values[indices + start, 0] for start in (0, row_count))
        self_sums = sum(mixture.compute_folded_kernel(0, points[:, 0], half) for half in halves) / 2
        sums = np.exp(self.evaluator.compute_log_sums(points)) - weights * self_sums
        with np.errstate(divide="ignore", invalid="ignore"):
            log_densities = np.log(sums / (1 - weights)) - mixture.log_volume
        if (is_isolated := ~(sums > weights * self_sums)).any():
            unsplit = replace(self, correction=self.correction._replace(split_offset=0.0))
            log_densities[is_isolated] = unsplit.compute_loo_log_pdf(indices[is_isolated])
        return log_densities

    def draw_samples(self, count: int, rng: np.random.Generator) -> Floats:
        return draw_from_mixture(self.mixture, count, rng)

    def compute_mean(self) -> Floats:
        """Implement `SupportsMoments`."""
        return convert_centers(self.transform, compute_centers(self.evaluator))

    def compute_covariance(self) -> Floats:
        """Implement `SupportsMoments`."""
        return compute_mixture_covariance(self.evaluator)

    def get_grid_range(self, column: int, count: int) -> tuple[float, float]:
        mixture, axis, kernel = self.mixture, self.mixture.axes[column], self.kernel
        if axis.period:
            return axis.transformed_range
        h = float(mixture.scales[column])
        low, high = float(mixture.low[column]), float(mixture.high[column])
        if high - low > _MAX_GRID_STEP * count * h and len(mixture.values) > 1 / _OMITTED_TAIL_MASS:
            first, last = self._estimate_tail_quantiles(column)
            padding = max(count * h - (last - first), 0.0) / 2
            low, high = max(low, first - padding), min(high, last + padding)
        margin = min(kernel.cutoff_radius, _GRID_MARGIN + (kernel.order > 2)) * h
        bounds = axis.reflection_bounds
        return extend_to_near_bounds(
            max(low - margin, bounds[0]), min(high + margin, bounds[1]), bounds
        )

    def _estimate_tail_quantiles(self, column: int) -> list[float]:
        """Return the quantiles _OMITTED_TAIL_MASS and 1 - _OMITTED_TAIL_MASS of a subsample."""
        values, size = self.mixture.values[:, column], _QUANTILE_SUBSAMPLE_SIZE
        if len(self.mixture.masses):
            probabilities = (np.arange(size) + 0.5) / size
            values = values[find_weighted_indices(self.mixture.masses, len(values), probabilities)]
        else:
            values = values[:: len(values) // size | 1]
        tail_count = int(_OMITTED_TAIL_MASS * len(values))
        return np.sort(values)[[tail_count, -1 - tail_count]].tolist()


class UnivariateKernelModel(KernelModel, UnivariateModel):
    """The kernel estimate of one variable."""

    @cached_property
    def evaluator(self) -> UnivariateEvaluator:
        return UnivariateEvaluator(self.mixture)

    @property
    def length_scale(self) -> float:
        return self.evaluator.h

    @property
    def max_derivative_order(self) -> int:
        return int(min(MAX_DERIVATIVE_ORDER, self.kernel.smoothness + 1))

    @cached_property
    def cdf_table(self) -> CdfTable:
        return self.evaluator.cdf_table

    def get_breakpoints(self) -> Floats:
        return self.evaluator.get_breakpoints()

    def compute_grid_pdf(self, axes: list[Floats]) -> Floats | None:
        (positions,) = axes
        if self.mixture.axes[0].period:
            return None
        evaluator = self.evaluator.restrict_to_range(float(positions[0]), float(positions[-1]))
        return self.mixture.normalize_sums(evaluator.compute_sums(positions[:, None]))

    def compute_derivative(self, points: Floats, order: int) -> Floats:
        derivatives = self.evaluator.compute_signed_sums(points[:, 0], order)
        if self.kernel.order > 2:
            derivatives[self.evaluator.compute_sums(points) == 0] = 0.0
        for _ in range(order + 1):  # h^(order + 1) alone could overflow
            derivatives /= self.length_scale
        return derivatives

    def compute_scaled_derivative(self, positions: Floats, order: int) -> Floats:
        return self.evaluator.compute_scaled_derivative(positions, order)

    def tabulate_cdf(self, min_count: int) -> tuple[Floats, Floats]:
        return tabulate_heavy_peaks(self.evaluator, min_count)

    def compute_tail_mass(self, limit: float, *, is_upper: bool) -> float:
        mixture = self.mixture
        if self.kernel is GAUSSIAN and not mixture.axes[0].has_images:
            if len(mixture.values) <= _MAX_DIRECT_CDF_ROWS:
                return mixture.sum_gaussian_tails(limit, is_upper=is_upper)
            if moments := self.evaluator.get_moments():
                return moments.integrate_tail(limit, is_upper=is_upper)
        return super().compute_tail_mass(limit, is_upper=is_upper)

    def compute_quantiles(self, probabilities: Floats) -> Floats:
        has_infinite_tails = self.kernel.order == 2 and not self.kernel.is_compact
        endpoints = self.support_bounds if has_infinite_tails else None
        return self.cdf_table.compute_quantiles(probabilities, endpoints)

    def draw_samples(self, count: int, rng: np.random.Generator) -> Floats:
        if self.kernel.order > 2:  # the truncated sum is no mixture
            return UnivariateModel.draw_samples(self, count, rng)
        return super().draw_samples(count, rng)

    def get_tail_points(self, log_level: float) -> Floats:
        starts, stops = self.evaluator.support_intervals
        radius = self.mixture.compute_level_radius(log_level) * self.length_scale
        gap_centers = stops[:-1] + (starts[1:] - stops[:-1]) / 2
        return np.concatenate([starts - radius, stops + radius, gap_centers])

    def rescale_bandwidth(self, factor: float) -> "UnivariateKernelModel":
        """Implement `SupportsRescaling`."""
        correction = self.correction
        if factor < 1:  # the kernel may no longer be wide enough to split
            correction = correction._replace(split_offset=correction.split_offset * factor)
        return replace(self, scales=self.scales * factor, correction=correction)

    def compute_merge_bandwidths(self, extrema: LocalExtrema) -> Floats:
        """Implement `SupportsRescaling`."""
        bandwidths = find_merge_bandwidths(self.evaluator, extrema)
        return np.hypot(bandwidths, self.correction.split_offset)


class MultivariateKernelModel(KernelModel, MultivariateModel):
    """The kernel estimate of two or more variables."""

    @cached_property
    def evaluator(self) -> MultivariateEvaluator:
        return MultivariateEvaluator(self.mixture)

    @cached_property
    def resolution_factor(self) -> Floats:
        return self.mixture.covariance_factor

    @property
    def max_derivative_order(self) -> int:
        return int(min(2, self.kernel.smoothness + 1))

    def compute_grid_pdf(self, axes: list[Floats]) -> Floats | None:
        sums = self.evaluator.scatter_to_grid(axes)
        return None if sums is None else self.mixture.normalize_sums(sums)

    def compute_stencil_log_pdf(self, stencils: Floats, expected_point_count: int) -> Floats:
        log_sums = self.evaluator.compute_stencil_log_sums(stencils, expected_point_count)
        return log_sums - self.mixture.log_volume

    def compute_cdf(self, upper_limits: Floats) -> Floats:
        return compute_joint_cdf(self.mixture, upper_limits)

    def draw_quasi_random(self, count: int) -> Floats:
        return draw_kronecker_sequence(self.mixture, count)

    def build_marginal(self, columns: list[int]) -> UnivariateModel | MultivariateModel:
        correlation = self.correlation[np.ix_(columns, columns)]
        extent = self.extent and (self.extent[0][columns], self.extent[1][columns])
        sample = self.sample.select_columns(columns)
        return build_kernel_model(
            sample, self.kernel, self.scales[columns], correlation, extent, self.correction
        )

    def build_conditional(
        self, given: dict[int, float]
    ) -> UnivariateModel | MultivariateModel | None:
        scales, correlation, slopes = condition_kernel(self.scales, self.correlation, list(given))
        sample = condition_sample(
            self.mixture,
            replace(self._kernel_centers, effective_size=self.effective_size),
            given,
            slopes,
        )
        return (
            None if sample is None else build_kernel_model(sample, self.kernel, scales, correlation)
        )

    def get_mode_seeds(self) -> ModeSeeds:
        rows, factor = self.evaluator.subsample, self.resolution_factor
        log_densities = self.compute_log_pdf(rows) - self.transform.compute_log_jacobian(rows)
        seeds = rows[
            find_dominant_points(rows, log_densities, factor, self.mixture.axes, _SEED_RADIUS)
        ]
        return ModeSeeds(seeds, np.broadcast_to(factor, (len(seeds), *factor.shape)))

    def remove_log_transform(self) -> "MultivariateKernelModel":
        support = self.transform.remove_logarithms().support
        return replace(self, sample=replace(self.sample, support=support))

    def build_volume_proposal(self, log_level: float) -> "MultivariateKernelModel":
        """Widen the kernel until the draws from an isolated row reach the edge of the region."""
        mixture = self.mixture
        radius = mixture.compute_level_radius(log_level + math.log(len(mixture.values)))
        factor = 1.0 if self.kernel.is_compact else max(radius / math.sqrt(mixture.p + 2), 1.0)
        return replace(self, scales=self.scales * factor)

    def build_contour_mesh(self, log_level: float) -> ContourMesh:
        """Implement `SupportsContourMesh`."""
        return build_tiled_mesh(self.evaluator, log_level)
