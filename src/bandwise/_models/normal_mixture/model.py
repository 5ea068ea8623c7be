"""`DensityModel` for an ensemble of warped normal mixtures, and for its marginals."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bandwise._data import Chunk
from bandwise._models.normal_mixture.joint_cdf import compute_bivariate_cdf
from bandwise._models.normal_mixture.member import SHARED, WarpedMixture
from bandwise._models.normal_mixture.warp import transform_points
from bandwise._models.protocol import DensityModel, ModeSeeds, MultivariateModel, UnivariateModel
from bandwise._models.sample import FittedSample, find_weighted_indices
from bandwise._models.transform import CoordinateTransform
from bandwise._numerics.normal_components import compute_log_sum, factor_components, take_components
from bandwise._numerics.quasi_random import generate_kronecker_sequence
from bandwise._summary.effective_size import EffectiveSampleSize
from bandwise._types import Floats, Ints, make_readonly_view

NO_ROW_FOLDS = np.empty(0, np.int8)
NEGLIGIBLE_MASS = 1e-12
_MIN_CONDITIONAL_LOG_WEIGHT = -60.0  # relative to the largest; lighter components are dropped
_CDF_DRAW_COUNT = 1 << 18  # gives the cdf of three or more variables to about 3e-4
_CONDITIONAL_DRAW_COUNT = 1 << 14  # the draws that calibrate a conditional's regions
_MAX_MODE_SEEDS = 512
_BREAKPOINT_SCORES = np.linspace(-7.5, 7.5, 61)  # in standard deviations of each component


@dataclass(frozen=True, eq=False)
class MixtureEnsemble(DensityModel):
    """The sum of `members`: the mean of one model for each cross-validation fold."""

    transform: CoordinateTransform
    sample: FittedSample
    members: tuple[WarpedMixture, ...]
    row_folds: np.ndarray  # the fold of each row of `sample`; empty if those are not the data

    @cached_property
    def _weights(self) -> Floats:
        return np.concatenate([member.components.weights for member in self.members])

    @cached_property
    def _folds(self) -> Ints:
        return np.concatenate([member.folds for member in self.members])

    @cached_property
    def _fold_count(self) -> int:
        return int(max(self._folds.max(), self.row_folds.max(initial=0))) + 1

    def compute_log_pdf(self, points: Floats) -> Floats:
        return self._sum_members(points, None)

    def compute_loo_log_pdf(self, indices: Ints) -> Floats:
        points = self.get_sample_points(indices)
        if not len(self.row_folds):
            return self.compute_log_pdf(points)
        log_densities, folds = np.empty(len(points)), self.row_folds[indices]
        for fold in range(self._fold_count):
            log_densities[folds == fold] = self._compute_fold_log_pdf(points[folds == fold], fold)
        return log_densities

    def compute_band(self, points: Floats, level: float) -> tuple[Floats, Floats]:
        """Apply the jackknife over the folds to the square root, which stabilizes the variance."""
        from scipy.special import stdtrit

        degrees = max(self._fold_count - 1, 1)
        fold_logs = [self._compute_fold_log_pdf(points, fold) for fold in range(self._fold_count)]
        errors = math.sqrt(degrees) * np.exp(np.array(fold_logs) / 2).std(axis=0)
        margins = stdtrit(degrees, 0.5 + level / 2) * errors
        roots = np.exp(self.compute_log_pdf(points) / 2)
        return np.maximum(roots - margins, 0.0) ** 2, (roots + margins) ** 2

    def draw_samples(self, count: int, rng: np.random.Generator) -> Floats:
        return self._transform_draws(
            rng.random(count), rng.standard_normal((count, self.transform.p))
        )

    def draw_quasi_random(self, count: int) -> Floats:
        from scipy.special import ndtri

        probabilities, uniforms = generate_kronecker_sequence(count, self.transform.p)
        return self._transform_draws(probabilities, ndtri(uniforms))

    def _transform_draws(self, uniforms: Floats, normals: Floats) -> Floats:
        indices = find_weighted_indices(self._weights, len(self._weights), uniforms)
        draws, start = np.empty_like(normals), 0
        for member in self.members:
            rows = np.flatnonzero((indices >= start) & (indices < start + len(member.folds)))
            draws[rows] = member.transform_normals(indices[rows] - start, normals[rows])
            start += len(member.folds)
        return self.transform.fold_points(draws)

    def _sum_members(self, points: Floats, fold: int | None) -> Floats:
        return np.logaddexp.reduce(
            [member.compute_log_pdf(points, fold) for member in self.members]
        )

    def _compute_fold_log_pdf(self, points: Floats, fold: int) -> Floats:
        """Return the log density of the model that was fitted without the rows of `fold`."""
        factor = self._fold_count
        mass = (
            factor * self._weights[self._folds == fold].sum()
            + self._weights[self._folds == SHARED].sum()
        )
        if not mass:
            return np.full(len(points), -np.inf)
        fold_terms = self._sum_members(points, fold) + math.log(factor)
        return np.logaddexp(fold_terms, self._sum_members(points, SHARED)) - math.log(mass)


class UnivariateEnsemble(MixtureEnsemble, UnivariateModel):
    """A marginal or conditional of one variable."""

    @cached_property
    def support_bounds(self) -> tuple[float, float]:
        ranges = [member.warps[0].axis.transformed_range for member in self._list_heavy_members()]
        return min(low for low, _ in ranges), max(high for _, high in ranges)

    @cached_property
    def length_scale(self) -> float:
        return float(
            min(_build_mode_seeds(member)[1].min() for member in self._list_heavy_members())
        )

    def get_breakpoints(self) -> Floats:
        parts = []
        for member in self._list_heavy_members():
            weights, means, variances = member.components
            mask, deviations = np.flatnonzero(weights > NEGLIGIBLE_MASS), np.sqrt(variances[:, 0])
            # Rounding to a power of two near each component's spacing merges their points.
            steps = 2.0 ** np.floor(np.log2(deviations[mask] * np.diff(_BREAKPOINT_SCORES)[0]))
            latent = np.rint((means[mask] + deviations[mask] * _BREAKPOINT_SCORES) / steps) * steps
            bounds = np.array(member.warps[0].axis.transformed_range)
            parts += [member.warps[0].invert_values(np.unique(latent)), bounds]
        breakpoints = np.unique(np.concatenate(parts))
        return breakpoints[np.isfinite(breakpoints)]

    def compute_derivative(self, points: Floats, order: int) -> Floats:
        return np.sum(
            [member.compute_derivative(points[:, 0], order) for member in self.members], 0
        )

    def _list_heavy_members(self) -> list[WarpedMixture]:
        return [
            member for member in self.members if member.components.weights.max() > NEGLIGIBLE_MASS
        ]


class MultivariateEnsemble(MixtureEnsemble, MultivariateModel):
    """The estimate of two or more variables."""

    def compute_cdf(self, upper_limits: Floats) -> Floats:
        is_missing = np.isnan(upper_limits).any(axis=1)
        limits = np.where(np.isnan(upper_limits), 0.0, upper_limits)
        if self.transform.p == 2:
            masses = np.sum([compute_bivariate_cdf(member, limits) for member in self.members], 0)
        else:
            masses = np.array(
                [(self._cdf_draws <= row[:, None]).all(axis=0).mean() for row in limits]
            )
        return np.where(is_missing, np.nan, np.clip(masses, 0.0, 1.0))

    @cached_property
    def _cdf_draws(self) -> Floats:
        return np.ascontiguousarray(self.draw_quasi_random(_CDF_DRAW_COUNT).T)

    def build_marginal(self, columns: list[int]) -> "UnivariateEnsemble | MultivariateEnsemble":
        members = tuple(member.select_columns(columns) for member in self.members)
        transform, sample = (
            self.transform.select_columns(columns),
            self.sample.select_columns(columns),
        )
        return build_ensemble(transform, sample, members, self.row_folds)

    def build_conditional(
        self, given: dict[int, float]
    ) -> "UnivariateEnsemble | MultivariateEnsemble | None":
        parts = [member.condition_on(given) for member in self.members]
        log_total = np.logaddexp.reduce(np.concatenate([log_weights for _, log_weights in parts]))
        if not np.isfinite(log_total):
            return None
        members = []
        for member, log_weights in parts:
            if (mask := log_weights - log_total > _MIN_CONDITIONAL_LOG_WEIGHT).any():
                components = member.components._replace(weights=np.exp(log_weights - log_total))
                members.append(
                    WarpedMixture(
                        member.warps, take_components(components, mask), member.folds[mask]
                    )
                )
        free = [j for j in range(self.transform.p) if j not in given]
        transform = self.transform.select_columns(free)
        model = build_ensemble(transform, self.sample, tuple(members), NO_ROW_FOLDS)
        draws = model.draw_quasi_random(_CONDITIONAL_DRAW_COUNT) + transform.origin
        size = EffectiveSampleSize(self._count_supporting_rows(given))
        sample = FittedSample(
            Chunk(make_readonly_view(draws)), transform.support, size, is_summary=True
        )
        return replace(model, sample=sample)

    def _count_supporting_rows(self, given: dict[int, float]) -> float:
        """Return the effective number of rows that resemble `given`, at the components' widths."""
        point, count = np.array([list(given.values())]), 0.0
        for member in self.members:
            marginal = member.select_columns(list(given))
            latent, log_jacobian = transform_points(marginal.warps, point)
            images = marginal.images.take_components(marginal.images.folds != SHARED).components
            # With its height in place of its weight, a component counts its rows at its mean.
            with np.errstate(divide="ignore"):
                factored = factor_components(images)._replace(log_heights=np.log(images.weights))
            count += float(np.exp(compute_log_sum(factored, latent)[0])) * (
                log_jacobian[0] > -np.inf
            )
        return max(min(count, 1.0) * self.sample.n_eff, 1.0)

    def get_mode_seeds(self) -> ModeSeeds:
        points, factors = map(
            np.concatenate, zip(*map(_build_mode_seeds, self.members), strict=True)
        )
        order = np.argsort(-self._weights, kind="stable")[:_MAX_MODE_SEEDS]
        # A component that holds less than one row is no mode.
        order = order[
            self._weights[order] * self._fold_count * self.sample.n_eff
            >= min(1, self._weights.max())
        ]
        return ModeSeeds(points[order], factors[order])


def build_ensemble(
    transform: CoordinateTransform,
    sample: FittedSample,
    members: tuple[WarpedMixture, ...],
    row_folds: np.ndarray,
) -> UnivariateEnsemble | MultivariateEnsemble:
    """Return the model of the type that suits the number of variables."""
    model_type = UnivariateEnsemble if transform.p == 1 else MultivariateEnsemble
    return model_type(transform, sample, members, row_folds)


def _build_mode_seeds(member: WarpedMixture) -> ModeSeeds:
    """Return each component's mean and Cholesky factor on the model scale, to first order."""
    points = member.invert_points(member.components.means)
    log_slopes = np.stack(
        [warp.transform_values(points[:, j])[1] for j, warp in enumerate(member.warps)], 1
    )
    return ModeSeeds(
        points, np.linalg.cholesky(member.components.covariances) * np.exp(-log_slopes)[:, :, None]
    )
