"""Pointwise values of a model, in the data's units."""

import math
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from bandwise._errors import BandwiseError
from bandwise._models.protocol import DensityModel, MultivariateModel, UnivariateModel
from bandwise._types import Floats


def get_univariate(model: DensityModel) -> UnivariateModel | None:
    """Return `model` if it has one variable, and else None."""
    return cast(UnivariateModel, model) if model.transform.p == 1 else None


def require_univariate(model: DensityModel, member_name: str) -> UnivariateModel:
    """Return `model`, or raise an error if it has several variables."""
    if univariate := get_univariate(model):
        return univariate
    raise BandwiseError(
        f"{member_name} is offered for one variable only, but this density has "
        f"{model.transform.p}. Take a marginal or a conditional first."
    )


def require_multivariate(model: DensityModel, member_name: str) -> MultivariateModel:
    """Return `model`, or raise an error if it has one variable."""
    if model.transform.p == 1:
        raise BandwiseError(f"{member_name} needs two or more variables, but this density has 1.")
    return cast(MultivariateModel, model)


def build_kernel_only_error(member_name: str) -> BandwiseError:
    """Return the error for a member that depends on a single bandwidth."""
    return BandwiseError(
        f"{member_name} is defined for a kernel estimate only, but this density has no single "
        "bandwidth. Use bw.kde on the same data."
    )


def evaluate_on_support(
    model: DensityModel, points: Floats, compute: Callable[[Floats], Floats], fill_value: float
) -> Any:
    """Apply `compute` to the (..., p) points that lie in the support, on the model scale.

    Other points get `fill_value`, or NaN if they hold NaN. A single point gives a scalar.
    """
    flat_points = points.reshape(-1, points.shape[-1])
    transformed, mask = model.transform.transform_supported_points(flat_points)
    results = compute(transformed)
    if mask is not None:
        supported_results = results
        results = np.full((len(flat_points), *results.shape[1:]), fill_value)
        results[mask] = supported_results
        results[np.isnan(flat_points).any(axis=1)] = np.nan
    return results.reshape(points.shape[:-1] + results.shape[1:])[()]


def compute_data_pdf(model: DensityModel, transformed: Floats) -> Floats:
    """Return the density in the data's units, at points on the model scale."""
    return model.transform.convert_densities(model.compute_pdf(transformed), transformed)


def compute_data_log_pdf(model: DensityModel, transformed: Floats) -> Floats:
    """Return the log density in the data's units, at points on the model scale."""
    log_densities = model.compute_log_pdf(transformed)
    if not model.transform.log_columns:
        return log_densities
    return log_densities - model.transform.compute_log_jacobian(transformed)


def evaluate_pdf(model: DensityModel, points: Floats) -> Any:
    """Return the density at (..., p) points."""
    return evaluate_on_support(model, points, lambda t: compute_data_pdf(model, t), 0.0)


def evaluate_log_pdf(model: DensityModel, points: Floats, fill_value: float = -math.inf) -> Any:
    """Return the log density at (..., p) points, and `fill_value` outside the support."""
    return evaluate_on_support(model, points, lambda t: compute_data_log_pdf(model, t), fill_value)


def evaluate_band(model: DensityModel, points: Floats, level: float) -> tuple[Any, Any]:
    """Return the pointwise confidence limits (low, high) at (..., p) points."""

    def compute_limits(transformed: Floats) -> Floats:
        limits = model.compute_band(transformed, level)
        return np.stack([model.transform.convert_densities(v, transformed) for v in limits], axis=1)

    limits = evaluate_on_support(model, points, compute_limits, 0.0)
    return limits[..., 0][()], limits[..., 1][()]
