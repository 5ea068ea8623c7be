"""Exact errors of a kernel estimate of a known density, and the bandwidths that minimise them."""

from collections.abc import Callable
from numbers import Real
from typing import Any, cast

import numpy as np

from bandwise._api import cv
from bandwise._errors import BandwiseError
from bandwise._kernels import get_kernel
from bandwise._selection.result import Bandwidth
from bandwise._types import BandwidthLike, DataLike, Floats, WeightsLike
from bandwise.lab._arguments import (
    get_bandwidth_factor,
    get_univariate_bandwidths,
    prepare_sample,
    resolve_kernel,
    validate_matrix_form,
)
from bandwise.lab._catalog import DensityLike, density
from bandwise.lab._error_curve import build_mise_curve
from bandwise.lab._known_density import NormalMixture
from bandwise.lab._multivariate import MultivariateIse, MultivariateMise
from bandwise.lab._univariate import UnivariateIse, find_mise_bandwidth


def ise(
    x: DataLike,
    h: BandwidthLike | Bandwidth,
    f: DensityLike,
    *,
    kernel: str | None = None,
    weights: WeightsLike | None = None,
) -> Any:
    """The integrated square error of the estimate from `x` at bandwidth `h`: the paper's Delta.

    The estimate is the paper's: a kernel of higher order may make it negative. For one variable
    the cost is a sort and two FFTs; for several it is a sum over all pairs of rows.

    Args:
        x: The sample, one observation a row.
        h: A number or a `Bandwidth`. For one variable, also an array of numbers, which gives an
            array of errors. For several, also one value an axis, or a matrix H.
        f: A known density, the name of one, or a frozen scipy distribution.
        kernel: The kernel's name. By default a `Bandwidth`'s own, or else "gaussian".
        weights: Sampling weights, of any scale.

    Examples:
        >>> round(ise([-1.3, -0.4, 0.1, 0.5, 1.7], 0.5, "gaussian"), 8)
        0.00885428
    """
    f, kernel_function = density(f), resolve_kernel(h, kernel)
    values, normalized_weights = prepare_sample(x, weights, f)
    if f.p == 1:
        return _map_bandwidths(
            UnivariateIse(values, normalized_weights, f, kernel_function).compute_ise, h
        )
    return MultivariateIse(values, normalized_weights, cast(NormalMixture, f), kernel_function)(
        get_bandwidth_factor(h, f.p, kernel_function)
    )


def mise(
    n: float, h: BandwidthLike | Bandwidth, f: DensityLike, *, kernel: str | None = None
) -> Any:
    """The mean of `ise` over samples of size `n`: the paper's M. The other arguments are as there.

    The cost is one FFT for one variable, and for several a closed form or a Gauss rule.

    Examples:
        >>> round(mise(100, 0.5, "gaussian"), 8)
        0.00560377
    """
    n, f, kernel_function = _validate_sample_size(n), density(f), resolve_kernel(h, kernel)
    if f.p == 1:
        return _map_bandwidths(
            lambda bandwidth: build_mise_curve(n, f, kernel_function, bandwidth, bandwidth, True)(
                kernel_function, bandwidth
            ),
            h,
        )
    return MultivariateMise(n, cast(NormalMixture, f), kernel_function)(
        get_bandwidth_factor(h, f.p, kernel_function)
    )


def h_ise(
    x: DataLike,
    f: DensityLike,
    *,
    kernel: str = "gaussian",
    weights: WeightsLike | None = None,
    matrix: str = "scalar",
) -> Any:
    """The bandwidth that minimises `ise` for this sample: the paper's benchmark.

    For one variable the minimum is global, and costs about two calls of `ise`. For several it is
    the best found by descent from multiples of `h_mise`, and costs about thirty.

    Args:
        x: The sample, one observation a row.
        f: A known density, the name of one, or a frozen scipy distribution.
        kernel: The kernel's name.
        weights: Sampling weights, of any scale.
        matrix: For several variables, "scalar" gives the paper's single window as a float,
            "diagonal" one value an axis, and "full" the matrix H.

    Examples:
        >>> round(h_ise([-1.3, -0.4, 0.1, 0.5, 1.7], "gaussian"), 5)
        0.54442
    """
    f, kernel_function = density(f), get_kernel(kernel)
    form, (values, normalized_weights) = (
        validate_matrix_form(matrix, f.p, kernel_function),
        prepare_sample(x, weights, f),
    )
    if f.p == 1:
        return UnivariateIse(
            values, normalized_weights, f, kernel_function
        ).find_optimal_bandwidth()
    return _convert_factor_to_bandwidth(
        MultivariateIse(
            values, normalized_weights, cast(NormalMixture, f), kernel_function
        ).find_optimal_factor(form),
        form,
    )


def h_mise(n: float, f: DensityLike, *, kernel: str = "gaussian", matrix: str = "scalar") -> Any:
    """The bandwidth that minimises `mise`: the paper's h0. The arguments are as in `h_ise`.

    The cost is that of a few calls of `mise` for one variable, and of about a hundred for several.

    Examples:
        >>> round(h_mise(1000, "bimodal"), 5)
        0.22085
    """
    n, f, kernel_function = _validate_sample_size(n), density(f), get_kernel(kernel)
    form = validate_matrix_form(matrix, f.p, kernel_function)
    if f.p == 1:
        return find_mise_bandwidth(n, f, kernel_function)
    return _convert_factor_to_bandwidth(
        MultivariateMise(n, cast(NormalMixture, f), kernel_function).find_optimal_factor(form), form
    )


def D(
    x: DataLike, h: BandwidthLike | Bandwidth, f: DensityLike, *, kernel: str | None = None
) -> Any:
    """ISE - MISE: the deviation of this sample's error. Its derivative separates h_ISE and h0.

    The arguments are as in `ise`, and the cost is that of `ise` and `mise`.

    Examples:
        >>> round(D([-1.3, -0.4, 0.1, 0.5, 1.7], 0.5, "gaussian"), 5)
        -0.05601
    """
    f = density(f)
    values = prepare_sample(x, None, f)[0]
    return ise(values, h, f, kernel=kernel) - mise(len(values), h, f, kernel=kernel)


def delta(
    x: DataLike, h: BandwidthLike | Bandwidth, f: DensityLike, *, kernel: str | None = None
) -> Any:
    """CV - ISE + the integral of f^2: the noise in CV. Its derivative separates h_cv and h_ISE.

    The arguments are as in `ise`, and the cost is that of `ise` and `bandwise.cv`.

    Examples:
        >>> round(delta([-1.3, -0.4, 0.1, 0.5, 1.7], 0.5, "gaussian"), 5)
        0.23354
    """
    f, kernel_function = density(f), resolve_kernel(h, kernel)
    values = prepare_sample(x, None, f)[0]
    error = ise(values, h, f, kernel=kernel)
    if f.p == 1:
        return (
            _map_bandwidths(lambda bandwidth: cv(values, bandwidth, kernel=kernel_function.name), h)
            - error
            + f.roughness
        )
    return cv(values, h, kernel=kernel_function.name) - error + f.roughness


def _convert_factor_to_bandwidth(factor: Floats, form: str) -> Any:
    """Convert a Cholesky factor to a float, a vector or a matrix H, according to `form`."""
    if form == "full":
        return factor @ factor.T
    return float(factor[0, 0]) if form == "scalar" else factor.diagonal().copy()


def _map_bandwidths(function: Callable[[float], float], h: Any) -> Any:
    bandwidths = get_univariate_bandwidths(h)
    if not bandwidths.ndim:
        return function(float(bandwidths))
    return np.array([function(bandwidth) for bandwidth in bandwidths.tolist()])


def _validate_sample_size(n: Any) -> float:
    if not (isinstance(n, Real) and 1 <= float(n) <= 1e15):
        raise BandwiseError(f"n must be a sample size from 1 to 1e15; got {n!r}.")
    return float(n)
