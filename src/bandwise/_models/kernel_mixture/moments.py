"""The mean and covariance of a kernel mixture, in the data's units."""

import math

import numpy as np

from bandwise._kernels import Kernel
from bandwise._models.averages import compute_center, compute_circular_mean, compute_deviations
from bandwise._models.kernel_mixture.evaluator import KernelSumEvaluator
from bandwise._models.kernel_mixture.mixture import KernelMixture
from bandwise._models.kernel_mixture.univariate import UnivariateEvaluator
from bandwise._numerics.direct_sum import get_summation_radius
from bandwise._types import Floats

_LEGENDRE_NODES = 64
# The mean of a folded kernel is integrated at some rows and some even positions, by the midpoint
# rule up to 6 bandwidths, and then interpolated. The sizes are heuristic.
_INTERPOLATED_ROWS, _INTERPOLATED_POSITIONS = 512, 256
_MIDPOINT_NODES, _MAX_MIDPOINT_RADIUS = 4096, 6.0


def compute_centers(evaluator: KernelSumEvaluator) -> Floats:
    """Return the mean of each column, as a center for `compute_deviations`."""
    return np.array([_compute_column_center(evaluator, j) for j in range(evaluator.mixture.p)])


def compute_mixture_covariance(evaluator: KernelSumEvaluator) -> Floats:
    """Return the covariance between the kernels' means, plus that within the kernels."""
    mixture, weights = evaluator.mixture, evaluator.mixture.normalized_weights
    centers, covariance = compute_centers(evaluator), np.zeros((mixture.p, mixture.p))
    if mixture.p > 1 or not _needs_quadrature(mixture, 0):
        deviations = np.array(
            [_compute_kernel_means(mixture, *pair) for pair in enumerate(centers)]
        )
        deviations -= (deviations @ weights)[:, None]
        between = (deviations * weights) @ deviations.T
        within = _compute_within_covariance(mixture, centers, between)
        covariance = (between + between.T) / 2 + within
    for j, center in enumerate(centers):
        if _needs_quadrature(mixture, j):
            nodes, node_weights = _build_quadrature_rule(evaluator, j)
            squares = compute_deviations(mixture.transform, j, nodes, center) ** 2
            covariance[j, j] = node_weights @ squares
    return covariance


def _compute_within_covariance(mixture: KernelMixture, centers: Floats, between: Floats) -> Floats:
    within = mixture.correlation * np.outer(mixture.scales, mixture.scales)
    columns, kernel = mixture.transform.log_columns, mixture.kernel
    log_block = np.ix_(columns, columns)
    relative = np.expm1(within[log_block])  # as for a lognormal distribution
    for k, h in enumerate(mixture.scales[columns]):
        relative[k, k] = np.expm1(_compute_log_mgf(kernel, 2 * h) - 2 * _compute_log_mgf(kernel, h))
    within[columns] *= centers[columns, None]
    within[:, columns] *= centers[columns]
    within[log_block] = relative * (between + np.outer(centers, centers))[log_block]
    return within


def _needs_quadrature(mixture: KernelMixture, column: int) -> bool:
    return mixture.axes[column].has_images or mixture.kernel.order > 2


def _build_quadrature_rule(evaluator: KernelSumEvaluator, column: int) -> tuple[Floats, Floats]:
    if not isinstance(evaluator, UnivariateEvaluator):
        evaluator = UnivariateEvaluator(evaluator.mixture.select_column(column))
    return evaluator.cdf_table.build_quadrature_rule()


def _compute_log_mgf(kernel: Kernel, h: float) -> float:
    """Return log E exp(h Z), where Z is drawn from the kernel."""
    if not kernel.is_compact:
        return h * h / 2
    nodes, weights = np.polynomial.legendre.leggauss(_LEGENDRE_NODES)
    z = nodes * kernel.cutoff_radius
    return float(np.log1p(np.average(2 * np.sinh(h * z / 2) ** 2, weights=weights * kernel.pdf(z))))


def _compute_column_center(evaluator: KernelSumEvaluator, column: int) -> float:
    mixture, period = evaluator.mixture, evaluator.mixture.axes[column].period
    weights = mixture.normalized_weights
    if period and mixture.kernel.order == 2:
        # Smoothing multiplies the resultant by the kernel's transform, which can be negative.
        frequency = 2 * math.pi / period * float(mixture.scales[column])
        sign = math.copysign(1, mixture.kernel.compute_fourier_transform(frequency))
        return compute_circular_mean(mixture.values[:, column], sign * weights, period)
    if _needs_quadrature(mixture, column):
        return compute_center(mixture.transform, column, *_build_quadrature_rule(evaluator, column))
    return float(weights @ _compute_kernel_means(mixture, column, 0.0))


def _compute_kernel_means(mixture: KernelMixture, column: int, center: float) -> Floats:
    """Return the mean deviation from `center` under each row's kernel."""
    values, axis, h = mixture.values[:, column], mixture.axes[column], mixture.scales[column]
    kernel, transform = mixture.kernel, mixture.transform
    if not axis.has_images:
        if column in transform.log_columns:
            values = values + _compute_log_mgf(kernel, h)
        return compute_deviations(transform, column, values, center)
    # Only the covariances between columns need this case.
    even_positions = np.linspace(values.min(), values.max(), _INTERPOLATED_POSITIONS)
    nodes = np.unique(np.r_[values[:: len(values) // _INTERPOLATED_ROWS + 1], even_positions])
    radius = min(get_summation_radius(kernel), _MAX_MIDPOINT_RADIUS)
    z = ((2 * np.arange(_MIDPOINT_NODES) + 1) / _MIDPOINT_NODES - 1) * radius
    positions = axis.fold_into_support(nodes[:, None] + h * z)
    deviations = compute_deviations(transform, column, positions, center)
    return np.interp(values, nodes, deviations @ kernel.pdf(z) / kernel.pdf(z).sum())
