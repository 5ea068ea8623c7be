"""The plots of the mode test and the two-sample test, as records for `_plotting`."""

import math
from dataclasses import replace
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np

from bandwise._analysis.evaluation import require_univariate
from bandwise._analysis.plots import PlotBuilder
from bandwise._density import Density
from bandwise._inference.mode_test import ModeEstimates, SlopeMap
from bandwise._inference.two_sample_test import DifferenceEstimates, SampleCounts
from bandwise._inference.valleys import TROUGH_STEPS
from bandwise._plotting.artists import add_legend
from bandwise._plotting.axes import resolve_axes
from bandwise._plotting.curve import draw_curve_plot
from bandwise._plotting.inference import (
    DifferenceCurve,
    SlopeImage,
    draw_difference_panel,
    draw_mode_markers,
    draw_slope_panel,
    escape_legend_label,
    shade_intervals,
)
from bandwise._plotting.view import AxisView
from bandwise._summary.cumulative_sums import WEIGHT
from bandwise._support import Axis
from bandwise._types import Floats, Limits

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_POINT_COUNT = 400
_POINTWISE_Z = 2.5  # about the 5% point of the largest of a trough's five flank comparisons
_LOG_VIEW_BANDWIDTHS = 50  # heuristic: the width of a log axis that the test did not use
_MIN_BANDWIDTH_STEPS = 3  # of the plotted points, so that the difference curve is resolved


def plot_modes(
    ax: "Axes | None",
    density: Density,
    estimates: ModeEstimates | None,
    limits: Limits | None,
    style: dict[str, Any],
) -> "Axes":
    """Implement `ModeTestResult.plot`."""
    if estimates is None:
        return density.plot(ax, limits=limits, **style)
    builder, axis, level = _get_builder(density), estimates.axis, estimates.level
    view = builder.build_view(0, limits, axis.log)
    locations, brackets = map(axis.inverse_transform_values, estimates.positions[:2])
    if limits is None:  # a small, distant mode must be in view
        low = brackets[0, 0] if locations[0] < view.low else view.low
        view = replace(
            view, low=low, high=brackets[-1, 1] if locations[-1] > view.high else view.high
        )
    curve = builder.build_curve_plot(view, rug=False, band=False, interval=False)
    draw_curve_plot(ax := resolve_axes(ax), curve, style)
    if curve.compute_curve is None:
        return ax
    drawn = curve.compute_curve(view)
    heights = np.interp(locations, drawn.positions, drawn.densities)
    draw_mode_markers(
        ax, view, locations, heights, brackets, f"modes at {100 * level:g}% confidence"
    )
    draw_slope_panel(ax, view, _build_slope_image(estimates.slopes, view, axis))
    return ax


def plot_comparison(
    ax: "Axes | None",
    densities: list[Density],
    estimates: DifferenceEstimates,
    axis: Axis,
    level: float,
    labels: tuple[str, str],
    limits: Limits | None,
) -> "Axes":
    """Implement `DensityComparison.plot`."""
    builders = [_get_builder(density) for density in densities]
    # Unlike a mode, the sign of a difference is the same on any scale.
    is_log = axis.log or (
        any(_get_builder(each, True).build_view(0, limits, None).is_log for each in densities)
        and all(each.model.sample.rows.values.min() > 0 for each in densities)
    )
    views = [builder.build_view(0, limits, is_log) for builder in builders]
    low, high = min(view.low for view in views), max(view.high for view in views)
    name = views[0].name if views[0].name == views[1].name else ""
    view = replace(views[0], low=low, high=high, name=name).choose_time_unit()
    ax = resolve_axes(ax)
    for builder, label, color in zip(builders, labels, ("C0", "C1"), strict=True):
        curve = builder.build_curve_plot(view, rug=False, band=False, interval=False)
        draw_curve_plot(ax, curve, {"color": color, "label": escape_legend_label(label)})
    add_legend(ax, needed=True)
    bandwidth = math.prod(math.sqrt(density.bandwidth.h) for density in densities)
    models = [require_univariate(density.model, "plot") for density in densities]
    if all(model.continuous_part is None for model in models):
        levels = np.union1d(*(model.atoms.location for model in models))
        difference = _compute_mass_difference(estimates.counts, levels, axis, level)
    else:
        difference = _compute_difference(estimates.counts, view, axis, bandwidth, level)
    panel = draw_difference_panel(ax, view, difference, labels, estimates.pvalue)
    intervals = axis.inverse_transform_values(estimates.intervals)
    shade_intervals(
        panel, view, intervals, ["C0" if sign > 0 else "C1" for sign in estimates.signs]
    )
    return ax


def _get_builder(density: Density, chooses_log_axes: bool = False) -> PlotBuilder:
    return PlotBuilder(density.model, density.bandwidth, density.notes, chooses_log_axes)


def _get_view_points(view: AxisView, axis: Axis) -> tuple[Floats, Floats]:
    """Return even points over the view, in the data's units and on the transformed scale."""
    points = (np.geomspace if view.is_log else np.linspace)(view.low, view.high, _POINT_COUNT)
    return points, axis.transform_values(points) if axis.log else points


def _build_slope_image(slopes: SlopeMap, view: AxisView, axis: Axis) -> SlopeImage:
    points, transformed = _get_view_points(view, axis)
    lattices, positions = slopes.quantiles.lattices, slopes.quantiles.positions
    if axis.period:
        transformed = (transformed - positions[0]) % axis.period + positions[0]
    scores = (slopes.z_scores > _POINTWISE_Z) + 1.0 * (slopes.z_scores > slopes.critical_z_scores)
    # A fall is drawn where its trough starts, and a rise where it ends. The stronger one wins.
    falls, rises = np.zeros((2, len(positions)))
    falls[lattices.trough_starts] = scores[0]
    rises[lattices.trough_starts + TROUGH_STEPS] = scores[1]
    categories = np.where(rises > falls, rises, np.where(falls > rises, -falls, 0.0))
    masses, rows = [], []
    for first, last in np.unique([lattices.first_indices, lattices.last_indices], axis=1).T:
        if lattices.probabilities[last] - lattices.probabilities[first] < 1:
            break  # the finest lattices cover only the tails
        nearest = np.interp(transformed, positions[first : last + 1], range(first, last + 1))
        rows.append(categories[np.rint(nearest).astype(np.intp)])
        masses.append(TROUGH_STEPS * lattices.steps[first])
    return SlopeImage(points, np.array(masses), np.array(rows))


def _compute_difference(
    counts: tuple[SampleCounts, SampleCounts], view: AxisView, axis: Axis, h: float, level: float
) -> DifferenceCurve:
    """Smooth both samples with one Gaussian kernel, and bound the difference simultaneously."""
    thresholds = counts[0].sums.thresholds
    if view.is_log and not axis.log:
        axis, thresholds = Axis(log=True), np.log(np.maximum(thresholds, np.finfo(float).tiny))
        h = math.log(view.high / view.low) / _LOG_VIEW_BANDWIDTHS
    points, transformed = _get_view_points(view, axis)
    if axis.log:
        transformed = np.maximum(transformed, thresholds[0] - 10 * h)
    h = max(h, _MIN_BANDWIDTH_STEPS * float(np.median(np.diff(transformed))))
    kernels = np.zeros((len(points), len(thresholds)))
    for sign, shift in axis.get_image_transforms(6 * h + (axis.period or 0.0)):
        distances = ((transformed[:, None] - (sign * thresholds + shift)) / h).clip(-30, 30)
        kernels += np.exp(-0.5 * distances**2) / math.sqrt(2 * math.pi)
    low, high = axis.reflection_bounds
    kernels[(transformed < low) | (transformed > high)] = 0
    differences, errors = _subtract_kernel_means(counts, kernels)
    # Rice's formula for the upcrossings of a Gaussian process, along the view.
    length = (transformed[-1] - transformed[0]) / h / math.sqrt(2)
    z = math.sqrt(2 * math.log((1 + length / math.pi) / (1 - level)))
    divisor = h * points if axis.log else h
    label = f"{100 * level:g}% simultaneous band"
    return DifferenceCurve(points, differences / divisor, z * errors / divisor, label)


def _compute_mass_difference(
    counts: tuple[SampleCounts, SampleCounts], locations: Floats, axis: Axis, level: float
) -> DifferenceCurve:
    """Return the difference in mass at each of `locations`, with Bonferroni's intervals."""
    thresholds = axis.inverse_transform_values(counts[0].sums.thresholds)
    nearest = ((locations[1:] + locations[:-1]) / 2).searchsorted(thresholds)
    differences, errors = _subtract_kernel_means(counts, np.eye(len(locations))[:, nearest])
    z = -NormalDist().inv_cdf((1 - level) / 2 / len(locations))
    label = f"{100 * level:g}% simultaneous intervals"
    return DifferenceCurve(locations, differences, z * errors, label, is_discrete=True)


def _subtract_kernel_means(
    counts: tuple[SampleCounts, SampleCounts], kernels: Floats
) -> tuple[Floats, Floats]:
    """Return the difference of the samples' means of each row of `kernels`, and its error."""
    estimates, variance = [], np.zeros(len(kernels))
    cells = [np.diff(sample.sums.through[:2], prepend=0) for sample in counts]
    pooled = (cells[0][WEIGHT] + cells[1][WEIGHT]) / 2
    for sample, (masses, cell_variances) in zip(counts, cells, strict=True):
        estimates.append(kernels @ masses)
        squares = (kernels - estimates[-1][:, None]) ** 2
        # Where this sample has no rows, the pooled sample shows how many it could have had.
        independent = np.maximum(squares @ cell_variances, squares @ pooled / sample.effective_size)
        variance += independent * sample.compute_inflation(kernels.T, squares @ masses)
    return estimates[0] - estimates[1], np.sqrt(variance)
