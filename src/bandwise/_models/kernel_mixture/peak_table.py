"""An approximate cdf of one variable that skips the light peaks of a long tail."""

import numpy as np

from bandwise._models.kernel_mixture.univariate import UnivariateEvaluator
from bandwise._numerics.cdf_table import OMITTED_TAIL_MASS, extend_to_near_bounds
from bandwise._types import Floats

_MIN_QUANTILE_COUNT = 1024  # a peak with more than the reciprocal of this mass is resolved
# In bandwidths. At this step, the trapezoidal rule is within 0.4% for every kernel.
_MAX_STEP = 0.25
_MAX_PEAK_RADIUS = 4.5
_UNDERFLOW_RADIUS = 40.0  # a knot this far from a peak has a density of 0, however wide the gap


def tabulate_heavy_peaks(evaluator: UnivariateEvaluator, min_count: int) -> tuple[Floats, Floats]:
    """Implement `UnivariateModel.tabulate_cdf`, in a time that is independent of the range.

    Knots cover the kernels of the rows at evenly spaced quantiles, where the trapezoidal rule gives
    the mass. The mass of a gap between them is that of its rows.
    """
    (values, weights), h = evaluator.sorted_sample, evaluator.h
    axis, row_masses = evaluator.mixture.axes[0], np.append(0.0, weights.cumsum())
    count, bounds = max(min_count, _MIN_QUANTILE_COUNT), axis.transformed_range
    levels = np.r_[OMITTED_TAIL_MASS, (np.arange(count) + 0.5) / count, 1 - OMITTED_TAIL_MASS]
    centers = values[row_masses[1:-1].searchsorted(np.sort(levels))]
    if axis.period:  # kernels wrap around
        centers = np.r_[bounds[0], centers, bounds[1]]
    radius = min(evaluator.kernel.cutoff_radius, _MAX_PEAK_RADIUS) * h
    gaps = np.flatnonzero(centers[1:] - centers[:-1] > 2 * radius)
    starts = np.maximum(centers[np.r_[0, gaps + 1]] - radius, bounds[0])
    stops = np.minimum(centers[np.r_[gaps, -1]] + radius, bounds[1])
    step = min(_MAX_STEP * h, float((stops - starts).sum()) / min_count) or h
    runs = np.arange(len(starts)).repeat(np.ceil((stops - starts) / step).astype(np.int64))
    knots = starts[runs] + (np.arange(len(runs)) - runs.searchsorted(runs)) * step
    low, high = extend_to_near_bounds(float(starts[0]), float(stops[-1]), bounds)
    with np.errstate(over="ignore"):
        feet = np.r_[starts - _UNDERFLOW_RADIUS * h, stops + _UNDERFLOW_RADIUS * h]
    knots = np.unique(np.r_[low, knots, stops, high, feet].clip(low, high))
    sums, widths = evaluator.compute_sums(knots[:, None]), np.diff(knots)
    is_gap, row_masses = widths > 2 * step, row_masses[values.searchsorted(knots, "right")]
    masses = (sums[:-1] + sums[1:]) / 2 * (np.where(is_gap, 0.0, widths) / h)
    cumulative = np.append(0.0, np.where(is_gap, np.diff(row_masses), masses).cumsum())
    return knots, cumulative / (cumulative[-1] or 1.0)
