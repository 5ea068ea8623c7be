"""Unevenly spaced axes, for a default grid whose even spacing would miss mass or peaks."""

import math
from collections.abc import Callable

import numpy as np

from bandwise._analysis.derivatives import compute_feature_widths
from bandwise._analysis.distribution import evaluate_cdf
from bandwise._analysis.evaluation import (
    compute_data_pdf,
    evaluate_pdf,
    get_univariate,
    require_multivariate,
    require_univariate,
)
from bandwise._models.protocol import DensityModel, UnivariateModel
from bandwise._numerics.node_selection import correct_integral, select_nodes
from bandwise._types import Floats

# A step of at most this many feature widths needs no check. The trapezoidal rule is then within
# 0.8% for a single Epanechnikov kernel, and exact for a Gaussian one.
_MAX_UNCHECKED_STEP = 0.4
# Both are below the documented 1%.
_AXIS_MASS_TOLERANCE, JOINT_MASS_TOLERANCE = 0.006, 0.008
# A point is a spike if its neighbors average under 75% of it, as for a Gaussian peak at a step
# above 0.8 standard deviations. Spikes with up to 0.2% of the mass are tolerated (heuristic).
_MIN_NEIGHBOR_RATIO, _MAX_SPIKE_MASS = 0.75, 0.002
_OMITTED_TAIL_MASSES = (0.0, *(0.001 * 1.4 ** np.arange(9)))  # at each end; the first that suffices
MIN_UNEVEN_COUNT = 16  # fewer points resolve no density, however they are spaced
_MAX_CHORD_MASS = 1e300  # on a log axis, a larger one may overflow
_MAX_PROFILE_RATIO = 4  # heuristic
# Up to this error in the joint mass, a few nodes are moved, and beyond it all (heuristic).
_MAX_CORRECTED_ERROR = 0.05
_MAX_BALANCING_EVALUATIONS = 1 << 21
_MIN_CANDIDATES_PER_NODE, _MAX_CANDIDATES_PER_NODE = 4, 32


def is_even_spacing_safe(model: DensityModel, column: int, positions: Floats) -> bool:
    """Return whether the even `positions` are adequate without a check, or too few to improve."""
    if univariate := get_univariate(model):
        if univariate.continuous_part is None:
            return True
        width = univariate.length_scale
    else:
        width = compute_feature_widths(require_multivariate(model, "grid").resolution_factor)[
            column
        ]
    step = float(positions[-1]) - float(positions[0])
    if model.transform.support[column].log:
        step, width = math.log(positions[-1]) - math.log(positions[0]), min(width, 0.25)
    return (
        step <= _MAX_UNCHECKED_STEP * width * (len(positions) - 1)
        or len(positions) < MIN_UNEVEN_COUNT
    )


def is_grid_adequate(
    axes: list[Floats], densities: Floats, mass: float, tolerance: float = _AXIS_MASS_TOLERANCE
) -> bool:
    """Return whether an even grid integrates to `mass`, and resolves each marginal's peaks.

    A peak that is too narrow for the grid is either missed, which loses its mass, or hit, which
    makes a spike.
    """
    for column, positions in enumerate(axes):
        profile = _integrate_other_axes(densities, axes, column) / mass
        masses = profile * _compute_trapezoid_weights(positions)
        neighbors = np.concatenate([profile[1:2], profile, profile[-2:-1]])
        is_spike = (neighbors[:-2] + neighbors[2:]) / 2 < _MIN_NEIGHBOR_RATIO * profile
        if not abs(masses.sum() - 1) <= tolerance or (masses[is_spike] > _MAX_SPIKE_MASS).any():
            return False
    return True


def choose_axis(model: DensityModel, column: int, even_positions: Floats) -> Floats:
    """Return `even_positions` if they resolve the column's marginal, and else as many that do."""
    marginal, count = _get_continuous_marginal(model, column), len(even_positions)

    def compute_density(values: Floats) -> Floats:
        return evaluate_pdf(marginal, values[:, None])

    tolerance = JOINT_MASS_TOLERANCE / model.transform.p  # the errors of the axes add up
    if model.transform.p > 1 and is_grid_adequate(
        [even_positions], compute_density(even_positions), 1, tolerance
    ):
        return even_positions
    nodes, table = even_positions, np.array(_tabulate_marginal(marginal, count))
    if not float(table[1].max()) * (float(table[0, -1]) - float(table[0, 0])) < _MAX_CHORD_MASS:
        return even_positions
    # Chords overshoot a convex density, such as one over many decades, wherever the nodes are.
    for omitted_mass in _OMITTED_TAIL_MASSES:
        is_central = np.abs(table[2] - 0.5) <= 0.5 - omitted_mass
        if is_central.sum() < count:  # floats are too coarse for more distinct points
            break
        positions, densities, cumulative = table[:, is_central]
        nodes = select_nodes(positions, densities, cumulative, count, compute_density)
        if compute_density(nodes) @ _compute_trapezoid_weights(nodes) < 1 + tolerance:
            break
    return nodes


def compute_mass_error(axes: list[Floats], densities: Floats) -> float:
    """Return the distance from 1 of the trapezoidal integral of a grid."""
    profile = _integrate_other_axes(densities, axes, 0)
    return abs(float(profile @ _compute_trapezoid_weights(axes[0])) - 1)


def rebalance_axis(
    model: DensityModel,
    axes: list[Floats],
    column: int,
    error: float,
    evaluate_grid: Callable[[list[Floats]], Floats],
) -> Floats:
    """Return new points for one axis, which follow the integral over the other axes.

    Axes that each preserve a marginal's mass need not preserve the joint mass, if isolated peaks or
    a thin ridge fall between the points. `error` is the grid's `compute_mass_error`.
    """
    count, cell_count = len(axes[column]), math.prod(map(len, axes))
    max_count = _MIN_CANDIDATES_PER_NODE * count
    if error > _MAX_CORRECTED_ERROR:
        affordable_count = min(_MAX_BALANCING_EVALUATIONS // cell_count, _MAX_CANDIDATES_PER_NODE)
        max_count = max(max_count, affordable_count * count)
    marginal = _get_continuous_marginal(model, column)
    low, high = marginal.get_grid_range(0, count)
    factor = require_multivariate(model, "grid").resolution_factor
    ridge_count = (high - low) / compute_feature_widths(factor)[column]
    positions = _tabulate_marginal(marginal, int(min(max(ridge_count, count), max_count / 2)))[0]
    positions = np.union1d(positions[:: len(positions) // max_count + 1], positions[-1])
    if len(positions) < count:
        return axes[column]

    def compute_profile(values: Floats) -> Floats:
        nodes, inverse = np.unique(values, return_inverse=True)
        densities = evaluate_grid([*axes[:column], nodes, *axes[column + 1 :]])
        return _integrate_other_axes(densities, axes, column)[inverse]

    profile, nodes = compute_profile(positions), axes[column]
    node_profile = compute_profile(nodes)
    if error > _MAX_CORRECTED_ERROR:
        # A point on an isolated peak that the other axes overweight would outweigh its whole cell.
        is_eligible = profile <= _MAX_PROFILE_RATIO * evaluate_pdf(marginal, positions[:, None])
        eligible = is_eligible if is_eligible.sum() >= count else slice(None)
        cumulative = evaluate_cdf(marginal, positions[eligible, None])
        trial = select_nodes(
            positions[eligible], profile[eligible], cumulative, count, compute_profile
        )
        if compute_mass_error([trial], trial_profile := compute_profile(trial)) < error:
            nodes, node_profile = trial, trial_profile
    positions, sources = np.unique(np.r_[nodes, positions], return_index=True)
    profile, indices = np.r_[node_profile, profile][sources], positions.searchsorted(nodes)
    return positions[correct_integral(positions, profile, indices, JOINT_MASS_TOLERANCE / 2)]


def _integrate_other_axes(densities: Floats, axes: list[Floats], column: int) -> Floats:
    for positions in axes[:column:-1]:
        densities = densities @ _compute_trapezoid_weights(positions)
    for positions in axes[:column]:
        densities = np.tensordot(_compute_trapezoid_weights(positions), densities, 1)
    return densities


def _compute_trapezoid_weights(positions: Floats) -> Floats:
    padded = np.concatenate([positions[:1], positions, positions[-1:]])
    return padded[2:] / 2 - padded[:-2] / 2


def _get_continuous_marginal(model: DensityModel, column: int) -> UnivariateModel:
    if model.transform.p > 1:
        model = require_multivariate(model, "grid").build_marginal([column])
    univariate = require_univariate(model, "grid")
    return univariate.continuous_part or univariate


def _tabulate_marginal(model: UnivariateModel, count: int) -> tuple[Floats, Floats, Floats]:
    """Return at least 2 * `count` resolving positions in the data's units, their pdf and cdf."""
    transform, (knots, cumulative) = model.transform, model.tabulate_cdf(2 * count)
    positions, indices = np.unique(transform.invert_column(0, knots), return_index=True)
    mask = np.isfinite(positions) & ((positions > 0) | (not transform.log_columns))
    points = np.clip(transform.transform_limits(0, positions[mask]), knots[0], knots[-1])
    return positions[mask], compute_data_pdf(model, points[:, None]), cumulative[indices[mask]]
