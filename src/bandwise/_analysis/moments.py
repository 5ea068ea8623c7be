"""The mean and covariance of a model, atoms included, in the data's units."""

from collections.abc import Callable

import numpy as np

from bandwise._analysis.evaluation import get_univariate, require_multivariate
from bandwise._errors import BandwiseError
from bandwise._models.averages import compute_center, compute_deviations, convert_centers
from bandwise._models.protocol import DensityModel, SupportsMoments, UnivariateModel
from bandwise._models.transform import CoordinateTransform
from bandwise._types import Floats

_CORRELATION_DRAW_COUNT = 1 << 18  # gives a standard error of 0.002 or less


def compute_mean(model: DensityModel) -> Floats:
    """Return the (p,) mean; on a periodic axis, the circular mean."""
    return _compute_finite("mean", lambda: _compute_mean(model))


def compute_covariance(model: DensityModel) -> Floats:
    """Return the (p, p) covariance matrix."""
    return _compute_finite("covariance", lambda: _compute_covariance(model))


def _compute_finite(name: str, compute: Callable[[], Floats]) -> Floats:
    with np.errstate(over="ignore", invalid="ignore"):
        moment = compute()
    if not np.isfinite(moment).all():
        raise BandwiseError(f"The {name} is outside the range of floating point. Rescale the data.")
    return moment


def _compute_mean(model: DensityModel) -> Floats:
    if isinstance(model, SupportsMoments):
        return model.compute_mean()
    if (univariate := get_univariate(model)) is None:
        return np.concatenate([_compute_mean(marginal) for marginal in _build_marginals(model)])
    transform, nodes, weights = _build_quadrature_rule(univariate)
    return convert_centers(transform, np.array([compute_center(transform, 0, nodes, weights)]))


def _compute_covariance(model: DensityModel) -> Floats:
    if isinstance(model, SupportsMoments):
        return model.compute_covariance()
    if univariate := get_univariate(model):
        transform, nodes, weights = _build_quadrature_rule(univariate)
        center = compute_center(transform, 0, nodes, weights)
        return np.array([[weights @ compute_deviations(transform, 0, nodes, center) ** 2]])
    # The variances come from quadrature, and only the correlations from draws.
    variances = [_compute_covariance(marginal)[0, 0] for marginal in _build_marginals(model)]
    transform, draws = model.transform, model.draw_quasi_random(_CORRELATION_DRAW_COUNT)
    weights, scales = np.full(len(draws), 1 / len(draws)), np.sqrt(variances)
    deviations = [
        compute_deviations(transform, j, column, compute_center(transform, j, column, weights))
        for j, column in enumerate(draws.T)
    ]
    return np.corrcoef(deviations / scales[:, None]) * np.outer(scales, scales)


def _build_marginals(model: DensityModel) -> list[DensityModel]:
    multivariate = require_multivariate(model, "marginal")
    return [multivariate.build_marginal([j]) for j in range(model.transform.p)]


def _build_quadrature_rule(model: UnivariateModel) -> tuple[CoordinateTransform, Floats, Floats]:
    """Return the nodes and weights of the whole distribution, and the scale of the nodes."""
    atoms, continuous = model.atoms, model.continuous_part
    if not len(atoms.mass):
        return model.transform, *model.cdf_table.build_quadrature_rule()
    nodes, weights = atoms
    if continuous is not None:
        transform, continuous_nodes, continuous_weights = _build_quadrature_rule(continuous)
        nodes = np.r_[nodes, transform.invert_column(0, continuous_nodes)]
        weights = np.r_[weights, continuous_weights * atoms.continuous_mass]
    return CoordinateTransform.from_support(model.transform.axes), nodes, weights
