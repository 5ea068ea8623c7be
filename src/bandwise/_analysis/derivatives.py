"""Derivatives of the density, in the data's units."""

import itertools
from numbers import Integral
from typing import Any

import numpy as np
from numpy.polynomial import polynomial

from bandwise._analysis.evaluation import (
    evaluate_on_support,
    evaluate_pdf,
    get_univariate,
    require_multivariate,
)
from bandwise._errors import BandwiseError, format_value
from bandwise._models.protocol import DensityModel, MultivariateModel, UnivariateModel
from bandwise._types import Floats

# Steps of central differences, in widths of the narrowest feature. They balance truncation and
# rounding error at about 1e-4 of the derivative's maximum, or better (heuristic).
_GRADIENT_STEP, _HESSIAN_STEP = 2e-4, 1e-3


def evaluate_derivative(model: DensityModel, points: Floats, order: int) -> Any:
    """Return the derivative at (..., p) points; for p > 1, the gradient or the Hessian."""
    if not (isinstance(order, Integral) and 0 <= order <= model.max_derivative_order):
        raise BandwiseError(
            f"order is {format_value(order)}, but this density has derivatives of whole orders "
            f"from 0 to {model.max_derivative_order}. A kernel estimate of one variable with the "
            "Gaussian kernel has the most."
        )
    if order == 0:
        return evaluate_pdf(model, points)

    def compute_finite_derivatives(transformed: Floats) -> Floats:
        with np.errstate(all="ignore"):
            if univariate := get_univariate(model):
                derivatives = _differentiate_univariate(univariate, transformed, order)
            else:
                multivariate = require_multivariate(model, "derivative")
                derivatives = _differentiate_multivariate(multivariate, transformed, order)
        if not np.isfinite(derivatives).all():
            raise BandwiseError(
                f"The derivative with order={order} is outside the range of floating point, "
                "because the estimate is so narrow. Rescale the data."
            )
        return derivatives

    return evaluate_on_support(model, points, compute_finite_derivatives, 0.0)


def compute_feature_widths(cholesky_factor: Floats) -> Floats:
    """Return the standard deviation along each axis, with the other coordinates fixed."""
    scales = np.abs(cholesky_factor).max(axis=1)  # scaled first, so that no square overflows
    return scales / np.linalg.norm(np.linalg.inv(cholesky_factor / scales[:, None]), axis=0)


def compute_difference_steps(cholesky_factor: Floats, relative_size: float) -> Floats:
    """Return a step for each axis: a power of 2 near `relative_size` feature widths."""
    return 2.0 ** np.floor(np.log2(relative_size * compute_feature_widths(cholesky_factor)))


def compute_shifted_log_pdf(
    model: MultivariateModel, points: Floats, shifts: Floats, expected_point_count: int = 0
) -> Floats:
    """Return the (m, k) log densities in the data's units, at each point plus each shift."""
    transform, shape = model.transform, (len(points), len(shifts))
    shifted = (points[:, None] + shifts).reshape(-1, transform.p)
    stencils = transform.fold_points(shifted.copy()).reshape(*shape, transform.p)
    log_densities = model.compute_stencil_log_pdf(stencils, expected_point_count).reshape(-1)
    return (log_densities - transform.compute_log_jacobian(shifted)).reshape(shape)


def _differentiate_univariate(model: UnivariateModel, points: Floats, order: int) -> Floats:
    transform = model.transform
    if not transform.log_columns:
        return model.compute_derivative(points, order)
    # With y = log x and D = d/dy, derivative k of g(y) / x is (D - 1)...(D - k) g / x^(k + 1).
    coefficients = polynomial.polyfromroots(np.arange(1, order + 1))
    derivatives = coefficients[0] * model.compute_pdf(points)
    for k in range(1, order + 1):
        derivatives += coefficients[k] * model.compute_derivative(points, k)
    values = transform.invert_column(0, points[:, 0])
    for _ in range(order + 1):
        derivatives /= values
    return derivatives


def _differentiate_multivariate(model: MultivariateModel, points: Floats, order: int) -> Floats:
    transform, p = model.transform, model.transform.p
    relative_step = _GRADIENT_STEP if order == 1 else _HESSIAN_STEP
    steps = compute_difference_steps(model.resolution_factor, relative_step)
    shifts, data_steps = np.diag(steps), np.tile(steps, (len(points), 1))
    for j in transform.log_columns:
        data_steps[:, j] *= transform.invert_column(j, points[:, j])
    point_count = len(points) if order == 1 else 0  # second differences need exact values
    values = np.exp(compute_shifted_log_pdf(model, points, np.r_[shifts, -shifts], point_count))
    differences = (values[:, :p] - values[:, p:]) / 2
    if order == 1:
        return differences / data_steps
    second_differences = np.empty((len(points), p, p))
    for j, k in itertools.combinations_with_replacement(range(p), 2):
        a, b = shifts[j] / 2, shifts[k] / 2
        corners = compute_shifted_log_pdf(model, points, np.array([a + b, -a - b, a - b, b - a]))
        second_differences[:, j, k] = second_differences[:, k, j] = np.exp(corners) @ [1, 1, -1, -1]
    for j in transform.log_columns:
        second_differences[:, j, j] -= differences[:, j] * steps[j]
    return second_differences / data_steps[:, :, None] / data_steps[:, None, :]
