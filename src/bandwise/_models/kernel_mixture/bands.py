"""Pointwise confidence bands for the density smoothed by the kernel."""

from dataclasses import replace
from functools import cache
from statistics import NormalDist

import numpy as np

from bandwise._kernels import GAUSSIAN, Kernel
from bandwise._models.kernel_mixture.evaluator import KernelSumEvaluator
from bandwise._models.kernel_mixture.mixture import KernelMixture
from bandwise._models.sample import FittedSample
from bandwise._types import Floats

# Keeps the dispersion positive for a flat density, relative to the kernel's roughness.
_MIN_RELATIVE_DISPERSION = 1e-9


def compute_wilson_band(
    evaluator: KernelSumEvaluator, sample: FittedSample, n_eff: float, points: Floats, level: float
) -> tuple[Floats, Floats]:
    """Return the limits (low, high) of the density on the model scale.

    The estimate f is a weighted mean of kernels, so its variance is the sum of w^2 (K - f)^2. K^2
    is approximated by a narrower kernel. Wilson's interval takes the variance as proportional to
    the mean, so it is never negative, and has a positive width where there are no rows.
    """
    mixture, build_evaluator = evaluator.mixture, type(evaluator)
    sums = squared_weight_sums = evaluator.compute_sums(points)
    squared_weight_mixture = mixture
    # Without counts, the weights of a summary are masses, and say nothing of single observations.
    if sample.rows.has_weights and (sample.rows.has_counts or not sample.is_summary):
        squared_weights = mixture.masses * sample.rows.weights
        squared_weight_mixture = mixture.replace_rows(mixture.values, squared_weights)
        squared_weight_sums = build_evaluator(squared_weight_mixture).compute_sums(points)
    width = _compute_squared_kernel_width(mixture.kernel)
    kernel = mixture.kernel if mixture.kernel.order == 2 else GAUSSIAN
    narrow_mixture = replace(squared_weight_mixture, kernel=kernel).rescale_bandwidth(width)
    roughness = _compute_folded_roughness(mixture, points)
    second_moment = (
        roughness * build_evaluator(narrow_mixture).compute_sums(points) / width**mixture.p
    )
    variance = np.maximum(second_moment - 2 * sums * squared_weight_sums + sums**2, 0.0) / n_eff
    # The dispersion is variance / mean. Near few rows it tends to its value for a flat density.
    prior = np.maximum(roughness - sums, _MIN_RELATIVE_DISPERSION * roughness) / n_eff
    dispersion = (variance + prior**2) / (sums + prior)
    offset = NormalDist().inv_cdf((1 - level) / 2) ** 2 * dispersion / 2
    high = sums + offset + np.sqrt(offset * (2 * sums + offset))
    return mixture.normalize_sums(sums**2 / high), mixture.normalize_sums(high)


@cache
def _compute_squared_kernel_width(kernel: Kernel) -> float:
    """Return the standard deviation of the density that is proportional to K^2."""
    z = np.linspace(-kernel.cutoff_radius, kernel.cutoff_radius, 1001)
    return float(np.sqrt(np.average(z * z, weights=kernel.pdf(z) ** 2)))


def _compute_folded_roughness(mixture: KernelMixture, points: Floats) -> Floats:
    """Return the integral of the squared unit kernel about each point, images included."""
    kernel, roughness = mixture.kernel, np.ones(len(points))
    for positions, axis, h in zip(points.T, mixture.axes, mixture.scales, strict=True):
        with np.errstate(over="ignore"):
            roughness *= kernel.roughness + sum(
                kernel.self_convolution((sign * positions + shift - positions) / h)
                for sign, shift in axis.get_image_transforms(kernel.pair_cutoff_radius * h)[1:]
            )
    return roughness
