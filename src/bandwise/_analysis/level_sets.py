"""The density levels of regions, and the intervals or volume above a level.

Each level is a log density in the data's units, of a model without atoms.
"""

import math

import numpy as np

from bandwise._analysis.evaluation import compute_data_log_pdf, get_univariate
from bandwise._analysis.leave_one_out import compute_row_scores
from bandwise._models.extrema import find_local_extrema
from bandwise._models.protocol import DensityModel, MultivariateModel, UnivariateModel
from bandwise._models.sample import find_weighted_indices
from bandwise._types import Floats

# Sample sizes. Each keeps the standard error of a region's probability below 0.004.
_MAX_CALIBRATION_ROWS, _BIVARIATE_DRAW_COUNT, _DRAW_COUNT = 20_000, 1 << 17, 1 << 15
# Each refinement divides a crossing's bracket by 16, so 10 of them locate it to 1e-12 of a panel.
_SUBDIVISIONS, _LEVEL_REFINEMENTS, _CROSSING_REFINEMENTS = 16, 8, 10
_MIN_REFINED_LOG_CHANGE = 1e-10
# With more knots than this, the tip of one peak holds too little mass to matter (heuristic).
_MAX_KNOTS_WITH_EXTREMA, _EXTREMUM_BISECTION_COUNT = 1 << 20, 20
# A plateau is 1% of the mass or more within the accuracy of `pdf`.
_PLATEAU_TOLERANCE, _MIN_PLATEAU_MASS = 1e-6, 0.01


def compute_hdr_level(model: DensityModel, probability: float) -> float:
    """Return the quantile 1 - `probability` of the log density at a draw from the model."""
    if (univariate := get_univariate(model)) is None:
        count = _BIVARIATE_DRAW_COUNT if model.transform.p == 2 else _DRAW_COUNT
        log_densities = compute_data_log_pdf(model, model.draw_quasi_random(count))
        return _find_level(log_densities, np.ones(count), probability)
    knots = _get_monotone_knots(univariate, math.inf)
    log_densities = compute_data_log_pdf(model, knots[:, None])
    for _ in range(_LEVEL_REFINEMENTS):
        masses = np.diff(univariate.cdf_table.compute_cdf(knots))
        log_level = _find_level(log_densities[:-1] / 2 + log_densities[1:] / 2, masses, probability)
        knots, log_densities = _refine_crossings(model, knots, log_densities, log_level)
    return log_level


def compute_prediction_level(model: DensityModel, probability: float) -> float:
    """Return the level above which a new observation falls with `probability`.

    A new observation is equally likely to take any rank among the leave-one-out densities.
    """
    sample, count = model.sample, _MAX_CALIBRATION_ROWS
    row_count = len(sample.rows.values)
    if row_count > count:
        # Random offsets within the strata, since an even stride could alias with the row order.
        fractions = (np.arange(count) + np.random.default_rng(0).random(count)) / count
        indices = find_weighted_indices(sample.rows.compute_masses(), row_count, fractions)
        weights = np.ones(count)
    else:
        indices, weights = np.arange(row_count), sample.compute_normalized_weights()
    log_densities = compute_row_scores(model, model.compute_holdout_log_pdf, indices, "region")
    return _find_level(
        log_densities, weights, min(probability * (1 + 1 / model.effective_size.value), 1.0)
    )


def find_intervals_above(model: UnivariateModel, log_level: float) -> Floats:
    """Return the (k, 2) intervals in the data's units where the density is at least the level."""
    if log_level == -math.inf:
        return model.transform.invert_column(
            0, np.array([model.transform.axes[0].transformed_range])
        )
    knots = _get_monotone_knots(model, log_level)
    log_densities = compute_data_log_pdf(model, knots[:, None])
    for _ in range(_CROSSING_REFINEMENTS):
        knots, log_densities = _refine_crossings(model, knots, log_densities, log_level)
    edges = np.flatnonzero(np.diff(np.r_[False, log_densities >= log_level, False]))
    return model.transform.invert_column(0, knots[np.stack([edges[::2], edges[1::2] - 1], axis=1)])


def estimate_volume_above(model: MultivariateModel, log_level: float) -> float:
    """Return the volume where the density is at least the level, by importance sampling."""
    proposal = model.build_volume_proposal(log_level)
    draws = proposal.draw_quasi_random(_DRAW_COUNT)
    inside = draws[compute_data_log_pdf(model, draws) >= log_level]
    return float(np.exp(-compute_data_log_pdf(proposal, inside) - math.log(len(draws))).sum())


def _find_level(log_densities: Floats, masses: Floats, probability: float) -> float:
    """Return the highest of `log_densities` at or above which lies `probability` of the mass."""
    order = np.argsort(-log_densities)
    cumulative = masses[order].cumsum()
    index = cumulative.searchsorted(probability * cumulative[-1] * (1 - 1e-12))
    level = float(log_densities[order[index]])
    # Only rounding error would divide a plateau, so the region includes all of it.
    low, high = level - _PLATEAU_TOLERANCE, level + _PLATEAU_TOLERANCE
    plateau_mass = masses[(log_densities > low) & (log_densities < high)].sum()
    is_plateau = plateau_mass > _MIN_PLATEAU_MASS * cumulative[-1]
    return level - 2 * _PLATEAU_TOLERANCE if is_plateau else level


def _get_monotone_knots(model: UnivariateModel, log_level: float) -> Floats:
    """Return points between which the density crosses the level at most once."""
    parts, axis = [model.cdf_table.knots], model.transform.axes[0]
    if len(parts[0]) < _MAX_KNOTS_WITH_EXTREMA:
        parts += find_local_extrema(model, _EXTREMUM_BISECTION_COUNT)
    if log_level < math.inf:
        parts.append(model.get_tail_points(log_level))
    knots = np.clip(axis.transform_values(np.concatenate(parts)), *axis.transformed_range)
    return np.unique(np.r_[knots[np.isfinite(knots)], [0.0, axis.period] if axis.period else []])


def _refine_crossings(
    model: DensityModel, knots: Floats, log_densities: Floats, log_level: float
) -> tuple[Floats, Floats]:
    """Subdivide each interval between knots in which the density crosses the level."""
    is_above = log_densities >= log_level
    starts = np.flatnonzero(is_above[1:] != is_above[:-1])
    changes = np.abs(log_densities[starts + 1] - log_densities[starts])
    starts = starts[changes > _MIN_REFINED_LOG_CHANGE]
    fractions = np.arange(1, _SUBDIVISIONS) / _SUBDIVISIONS
    widths = knots[starts + 1] - knots[starts]
    new_knots = (knots[starts, None] + widths[:, None] * fractions).reshape(-1)
    indices = np.repeat(starts + 1, len(fractions))
    new_log_densities = compute_data_log_pdf(model, new_knots[:, None])
    return np.insert(knots, indices, new_knots), np.insert(
        log_densities, indices, new_log_densities
    )
