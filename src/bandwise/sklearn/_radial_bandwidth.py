"""Bandwidth selection for scikit-learn's radial kernels, K(x) proportional to k(||x|| / h).

The canonical bandwidth of a kernel in p dimensions is (R(K) / mu_2(K)^2)^(1 / (p + 4)), where R(K)
is the integral of K^2 and mu_2(K) the variance of one coordinate. Asymptotically optimal bandwidths
are proportional to it, so the Gaussian's scalar bandwidth converts to that of any kernel and norm.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from bandwise._api import select
from bandwise._data.dataset import ArrayDataset
from bandwise._errors import BandwiseError
from bandwise._types import Floats
from bandwise.sklearn._fallback import compute_rule_scales, is_degenerate

# The order q of each L_q norm. None means that `metric_params["p"]` gives it.
_NORM_ORDER_BY_METRIC = {
    **dict.fromkeys(["euclidean", "l2"], 2.0),
    **dict.fromkeys(["manhattan", "cityblock", "l1"], 1.0),
    **dict.fromkeys(["chebyshev", "infinity"], math.inf),
    **dict.fromkeys(["minkowski", "p"], None),
}
# k(r) on [0, 1] for the compact kernels.
_COMPACT_PROFILES: dict[str, Callable[[Floats], Floats]] = {
    "tophat": np.ones_like,
    "epanechnikov": lambda r: 1 - r * r,
    "linear": lambda r: 1 - r,
    "cosine": lambda r: np.cos(np.pi / 2 * r),
}
# k(r) = exp(-r^a / a) for the others.
_EXPONENT_BY_KERNEL = {"gaussian": 2, "exponential": 1}
RADIAL_KERNELS = (*_EXPONENT_BY_KERNEL, *_COMPACT_PROFILES)
_QUADRATURE_NODE_COUNT = 16  # exact for polynomials of degree 31, which matches the cosine's series


def get_norm_order(metric: Any, metric_params: dict[str, Any] | None) -> float | None:
    """Return q if the metric is an unweighted L_q distance, and otherwise None."""
    if not isinstance(metric, str) or metric not in _NORM_ORDER_BY_METRIC:
        return None
    parameters, order = dict(metric_params or {}), _NORM_ORDER_BY_METRIC[metric]
    if order is None:
        order = parameters.pop("p", 2.0)
    return None if parameters or not order >= 1 else float(order)


def select_radial_bandwidth(
    data: ArrayDataset, method: str, kernel: str, metric: Any, metric_params: dict[str, Any] | None
) -> float:
    """Select a scalar Gaussian bandwidth by `method`, and convert it to this kernel and metric."""
    norm_order = get_norm_order(metric, metric_params)
    if metric == "haversine":
        if data.p != 2:
            raise BandwiseError(f'metric="haversine" requires 2 features; X has {data.p}.')
        data, norm_order = replace(data, values=_project_from_sphere(np.asarray(data.values))), 2.0
    if norm_order is None:
        raise BandwiseError(
            f"bandwidth={method!r} cannot be selected for metric={metric!r} with "
            f"metric_params={metric_params!r}, which is neither an unweighted Minkowski distance "
            'nor "haversine". Give bandwidth as a number.'
        )
    if method == "auto" and data.p > 1 and is_degenerate(data):
        gaussian_bandwidth = math.exp(np.log(compute_rule_scales(data, "scott")).mean())
    else:
        gaussian_bandwidth = float(select(data, method, matrix="scalar").scales[0])
    return gaussian_bandwidth * compute_canonical_ratio(kernel, norm_order, data.p)


def compute_canonical_ratio(kernel: str, norm_order: float, p: int) -> float:
    """Return the canonical bandwidth of `kernel` in the L_q norm over the Euclidean Gaussian's."""
    log_mass, log_squared_mass, log_second_moment = (
        _compute_log_radial_moment(kernel, power, degree)
        for power, degree in ((1, p - 1), (2, p - 1), (1, p + 1))
    )
    # The unit ball's volume, and the variance of one coordinate of a uniform point in it.
    s = 1 / norm_order
    log_volume = p * (math.log(2) + math.lgamma(1 + s)) - math.lgamma(1 + p * s)
    log_ball_variance = (
        math.lgamma(1 + 3 * s)
        - math.lgamma(1 + s)
        + math.lgamma(1 + p * s)
        - math.lgamma(1 + (p + 2) * s)
        - math.log(3)
    )
    log_roughness = log_squared_mass - 2 * log_mass - math.log(p) - log_volume
    log_variance = log_second_moment - log_mass + log_ball_variance + math.log((p + 2) / p)
    log_gaussian_roughness = -p / 2 * math.log(4 * math.pi)
    return math.exp((log_roughness - 2 * log_variance - log_gaussian_roughness) / (p + 4))


def _compute_log_radial_moment(kernel: str, power: int, degree: int) -> float:
    """Return the logarithm of the integral of k(r)^power r^degree over r > 0."""
    if kernel in _EXPONENT_BY_KERNEL:
        exponent = _EXPONENT_BY_KERNEL[kernel]
        shape = (degree + 1) / exponent
        return math.lgamma(shape) + shape * math.log(exponent / power) - math.log(exponent)
    # A Gauss-Legendre rule with enough further nodes for the factor r^degree.
    nodes, weights = np.polynomial.legendre.leggauss(_QUADRATURE_NODE_COUNT + degree // 2)
    radii = (nodes + 1) / 2
    return math.log(weights / 2 @ (_COMPACT_PROFILES[kernel](radii) ** power * radii**degree))


def _project_from_sphere(coordinates: Floats) -> Floats:
    """Apply Lambert's azimuthal equal-area projection to (latitude, longitude) in radians."""
    latitude, longitude = coordinates.T
    radius = np.cos(latitude)
    vectors = np.column_stack(
        [radius * np.cos(longitude), radius * np.sin(longitude), np.sin(latitude)]
    )
    # The first right singular vector of the sum is the mean direction, up to sign.
    total = vectors.sum(axis=0, keepdims=True)
    basis = np.linalg.svd(total)[2]
    rotated = vectors @ (basis if total[0] @ basis[0] >= 0 else -basis).T
    polar_angle = np.arctan2(np.hypot(rotated[:, 1], rotated[:, 2]), rotated[:, 0])
    azimuth = np.arctan2(rotated[:, 2], rotated[:, 1])
    return (2 * np.sin(polar_angle / 2) * np.array([np.cos(azimuth), np.sin(azimuth)])).T
