"""`Modes`: the local maxima of a density."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bandwise._analysis.derivatives import compute_difference_steps, compute_shifted_log_pdf
from bandwise._analysis.evaluation import (
    build_kernel_only_error,
    compute_data_pdf,
    get_univariate,
    require_multivariate,
)
from bandwise._data.coordinates import CoordinateConverter
from bandwise._errors import BandwiseError
from bandwise._models.extrema import LocalExtrema, find_local_extrema
from bandwise._models.neighbors import find_dominant_points
from bandwise._models.protocol import (
    DensityModel,
    MultivariateModel,
    SupportsRescaling,
    UnivariateModel,
)
from bandwise._types import Floats, Ints, make_readonly_view

# Gradient ascent, with lengths in widths of the local feature. All are heuristic.
_MAX_ASCENT_STEPS, _MIN_MOVE, _MAX_MOVE = 300, 1e-6, 1.0
_SEED_OFFSET, _GRADIENT_STEP, _MERGE_RADIUS = 0.02, 1e-4, 0.1
_MAX_STEP_SIZE, _BACKTRACKING_DIVISOR = 1e3, 4
_MIN_LOG_DENSITY = -1e6  # replaces minus infinity, so that differences stay finite
# The relative depth, from peak to trough, of the ripple that `RIPPLE_FREE_STEPS` permits.
_MAX_RIPPLE_DEPTH = 0.0035


class _UnivariateDetails(NamedTuple):
    masses: Floats
    model: UnivariateModel | None
    extrema: LocalExtrema
    order: Ints  # sorts `extrema.peaks` by decreasing density


@dataclass(frozen=True, eq=False, repr=False)
class Modes:
    """The local maxima of a density's continuous part, highest first.

    Attributes:
        location: Their positions: shape (k,), or (k, p) for several variables.
        density: The density at each.
    """

    location: Any
    density: Floats
    _details: _UnivariateDetails | None = None

    @property
    def mass(self) -> Floats:
        """For one variable, the continuous mass between the troughs on each side of each mode."""
        return self._require_details("mass").masses

    @cached_property
    def vanishes_at(self) -> Floats:
        """For a kernel estimate of one variable, the bandwidth at which each mode merges away.

        The last mode to remain gets infinity.
        """
        _, model, extrema, order = self._require_details("vanishes_at")
        if not isinstance(model, SupportsRescaling):
            raise build_kernel_only_error("vanishes_at")
        return make_readonly_view(model.compute_merge_bandwidths(extrema)[order])

    def _require_details(self, member_name: str) -> _UnivariateDetails:
        if self._details is None:
            raise BandwiseError(
                f"{member_name} is offered for one variable only, but these modes have "
                f"{self.location.shape[1]}. Take a marginal or a conditional first."
            )
        return self._details

    def __len__(self) -> int:
        return len(self.density)

    def __repr__(self) -> str:
        arrays = {"location": self.location, "density": self.density}
        if self._details:
            arrays["mass"] = self.mass
        items = (
            f"{name}={np.array2string(array, precision=4, threshold=12, separator=', ')}"
            for name, array in arrays.items()
        )
        return f"Modes({', '.join(items)})"


def locate_modes(model: DensityModel, converter: CoordinateConverter, has_ripple: bool) -> Modes:
    """Find the modes by a scan for one variable, and by gradient ascent for several.

    `has_ripple` says that the data are rounded to a step above the bandwidth.
    """
    univariate = get_univariate(model)
    if univariate is None:
        points = _find_modes_by_gradient_ascent(require_multivariate(model, "modes"))
    else:
        extrema, masses = _find_modes_by_scan(univariate, has_ripple)
        points = model.transform.fold_points(extrema.peaks[:, None].copy())
    densities = compute_data_pdf(model, points)
    order, details = np.argsort(-densities, kind="stable"), None
    if univariate is not None:
        masses = make_readonly_view(masses[order])
        details = _UnivariateDetails(masses, univariate.continuous_part, extrema, order)
    locations = converter.export_points(model.transform.invert_points(points[order]))
    return Modes(make_readonly_view(locations), make_readonly_view(densities[order]), details)


def _find_modes_by_scan(model: UnivariateModel, has_ripple: bool) -> tuple[LocalExtrema, Floats]:
    """Return the extrema, and the mass between each two troughs."""
    if (continuous := model.continuous_part) is None:
        return LocalExtrema(np.empty(0), np.empty(0)), np.empty(0)
    extrema, period = find_local_extrema(continuous), continuous.transform.axes[0].period
    if has_ripple:
        extrema = _merge_ripple_peaks(continuous, extrema)
    period_counts, troughs = np.divmod(extrema.troughs, period) if period else (0, extrema.troughs)
    masses = np.diff(period_counts + continuous.cdf_table.compute_cdf(troughs))
    return extrema, masses * model.atoms.continuous_mass


def _merge_ripple_peaks(model: UnivariateModel, extrema: LocalExtrema) -> LocalExtrema:
    """Merge each peak into a higher one if the trough between them is within the ripple's depth."""

    def compute_heights(positions: Floats) -> Floats:
        return compute_data_pdf(model, model.transform.fold_points(positions[:, None].copy()))

    peaks, troughs = extrema
    if period := model.transform.axes[0].period:  # the outer trough remains, so use the lowest
        first = int(compute_heights(troughs[:-1]).argmin())
        peaks = np.r_[peaks[first:], peaks[:first] + period]
        troughs = np.r_[troughs[first:-1], troughs[: first + 1] + period]
    while len(peaks) > 1:
        heights, trough_heights = compute_heights(peaks), compute_heights(troughs[1:-1])
        ratios = trough_heights / np.minimum(heights[:-1], heights[1:])
        # Only local maxima of the ratio merge in one iteration, so no two of them share a peak.
        padded = np.r_[0.0, ratios, 0.0]
        is_shallowest = (ratios > padded[:-2]) & (ratios >= padded[2:])
        indices = np.flatnonzero(is_shallowest & (ratios > 1 - _MAX_RIPPLE_DEPTH))
        if not len(indices):
            break
        peaks = np.delete(peaks, indices + (heights[indices] >= heights[indices + 1]))
        troughs = np.delete(troughs, indices + 1)
    return LocalExtrema(peaks, troughs)


def _find_modes_by_gradient_ascent(model: MultivariateModel) -> Floats:
    """Ascend the log density from each seed, in coordinates whitened by the seed's factor.

    The first step is that of the mean shift, and the later ones are Barzilai and Borwein's.
    """
    transform, p, factor = model.transform, model.transform.p, model.resolution_factor
    seeds, seed_factors = model.get_mode_seeds()
    steps = compute_difference_steps(factor, _GRADIENT_STEP)
    shifts, row_count = np.r_[np.diag(steps), -np.diag(steps)], len(model.sample.rows.values)

    def compute_gradients(points: Floats, factors: Floats) -> tuple[Floats, Floats]:
        values = compute_shifted_log_pdf(model, points, shifts, row_count)
        values = np.maximum(values, _MIN_LOG_DENSITY)
        differences = (values[:, :p] - values[:, p:]) / 2
        return values.mean(axis=1), np.einsum("ki,kij->kj", differences, factors / steps[:, None])

    # A seed may lie exactly on a saddle point or a bound, where the gradient is 0.
    offset = compute_difference_steps(factor, _SEED_OFFSET) * np.sqrt(np.arange(2, p + 2))
    points = transform.fold_points(seeds + offset)
    log_densities, gradients = compute_gradients(points, seed_factors)
    step_sizes, active = np.ones(len(points)), np.arange(len(points))
    for _ in range(_MAX_ASCENT_STEPS):
        moves = step_sizes[active, None] * gradients[active]
        lengths = np.linalg.norm(moves, axis=1)
        moves /= np.maximum(lengths / _MAX_MOVE, 1)[:, None]
        active, moves = active[lengths > _MIN_MOVE], moves[lengths > _MIN_MOVE]
        if not len(active):
            break
        factors = seed_factors[active]
        trials = transform.fold_points(points[active] + np.einsum("kij,kj->ki", factors, moves))
        trial_log_densities, trial_gradients = compute_gradients(trials, factors)
        is_better, squares = trial_log_densities >= log_densities[active], (moves**2).sum(axis=1)
        curvatures = (moves * (gradients[active] - trial_gradients)).sum(axis=1)
        secant_sizes = squares / np.maximum(curvatures, squares / _MAX_STEP_SIZE)
        reduced_sizes = step_sizes[active] / _BACKTRACKING_DIVISOR
        step_sizes[active] = np.where(is_better, secant_sizes, reduced_sizes)
        accepted = active[is_better]
        points[accepted], gradients[accepted] = trials[is_better], trial_gradients[is_better]
        log_densities[accepted] = trial_log_densities[is_better]
    return points[
        find_dominant_points(points, log_densities, factor, transform.axes, _MERGE_RADIUS)
    ]
