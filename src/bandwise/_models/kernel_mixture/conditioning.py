"""The conditional of a kernel mixture, which is again a mixture of kernels at weighted rows."""

from typing import NamedTuple

import numpy as np

from bandwise._data import Chunk
from bandwise._models.kernel_mixture.mixture import KernelMixture
from bandwise._models.sample import FittedSample
from bandwise._types import Floats, make_readonly_view

_MIN_RELATIVE_WEIGHT = 1e-300  # rows below this are dropped, before their weight underflows
_MAX_STANDARDIZED_OFFSET = 1e200  # keeps the products with the whitening matrix finite


class ConditionalKernel(NamedTuple):
    """The shape of a kernel in the free columns, when the other columns are fixed."""

    scales: Floats
    correlation: Floats
    slopes: Floats  # (fixed, free): the regression between the standardized columns


def condition_kernel(scales: Floats, correlation: Floats, fixed: list[int]) -> ConditionalKernel:
    """Return the Schur complement of the `fixed` columns in the bandwidth matrix."""
    free = [j for j in range(len(scales)) if j not in fixed]
    slopes = np.linalg.solve(correlation[np.ix_(fixed, fixed)], correlation[np.ix_(fixed, free)])
    residual = correlation[np.ix_(free, free)] - correlation[np.ix_(free, fixed)] @ slopes
    shrinkage = np.sqrt(residual.diagonal())
    free_correlation = (residual + residual.T) / 2 / np.outer(shrinkage, shrinkage)
    np.fill_diagonal(free_correlation, 1.0)
    return ConditionalKernel(
        scales[free] * shrinkage, free_correlation, np.asarray(slopes, np.float64)
    )


def condition_sample(
    mixture: KernelMixture, sample: FittedSample, given: dict[int, float], slopes: Floats
) -> FittedSample | None:
    """Weight each row by its kernel at `given`, and shift it along the regression `slopes`.

    Returns None if every weight is 0.
    """
    rows, free = sample.rows, [j for j in range(mixture.p) if j not in given]
    log_kernels, offsets = _compute_log_kernels(mixture, given)
    log_weights = log_kernels + np.log(rows.weights) if len(rows.weights) else log_kernels
    if not log_weights.max() > -np.inf:
        return None
    weights = np.exp(log_weights - log_weights.max())
    row_mask = weights > _MIN_RELATIVE_WEIGHT
    values = rows.values.take(free, axis=1)[row_mask]
    if slopes.any():
        values += offsets[row_mask] @ slopes * mixture.scales[free]
    counts = make_readonly_view(rows.counts[row_mask]) if len(rows.counts) else rows.counts
    weighted_rows = Chunk(make_readonly_view(values), make_readonly_view(weights[row_mask]), counts)
    if sample.is_summary:  # each point stands for many observations
        kernels, row_weights = np.exp(log_kernels - log_kernels.max()), mixture.normalized_weights
        fraction = (row_weights @ kernels) ** 2 / (row_weights @ kernels**2)
        kish_size = max(sample.effective_size.weighted * fraction, 1.0)
    else:
        masses = weighted_rows.compute_masses()
        kish_size = masses.sum() ** 2 / (masses @ weighted_rows.weights)
    return FittedSample(
        weighted_rows,
        tuple(sample.support[j] for j in free),
        sample.effective_size._replace(weighted=float(kish_size)),
        sample.narrow_retained_mask(row_mask),
        sample.is_summary,
        sample.is_streamed,
    )


def _compute_log_kernels(mixture: KernelMixture, given: dict[int, float]) -> tuple[Floats, Floats]:
    """Return each row's log kernel at `given`, up to a constant, and its offsets in bandwidths."""
    fixed, row_count = list(given), len(mixture.values)
    log_kernels, offsets = np.zeros(row_count), np.zeros((row_count, len(given)))
    with np.errstate(divide="ignore", over="ignore"):
        for k, (j, position) in enumerate(given.items()):
            values, h = mixture.values[:, j], mixture.scales[j]
            if mixture.kernel.is_compact:
                log_kernels += np.log(mixture.compute_folded_kernel(j, np.array(position), values))
            elif mixture.axes[j].has_images:
                log_kernels += np.logaddexp.reduce(
                    [
                        ((sign * position + shift - values) / h) ** 2 / -2
                        for sign, shift in mixture.image_transforms[j]
                    ]
                )
            else:
                limit = _MAX_STANDARDIZED_OFFSET
                offsets[:, k] = np.clip((position - values) / h, -limit, limit)
        factor = np.linalg.cholesky(mixture.correlation[np.ix_(fixed, fixed)])
        whitened = offsets @ np.linalg.inv(factor).T
        return log_kernels - np.einsum("ij,ij->i", whitened, whitened) / 2, offsets
