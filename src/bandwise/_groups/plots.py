"""The shared view and the curves that `_plotting.groups` draws."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from bandwise._analysis.plots import PlotBuilder
from bandwise._density import Density
from bandwise._errors import BandwiseError, get_named_option
from bandwise._plotting.axes import resolve_axes
from bandwise._plotting.groups import (
    GroupCurve,
    draw_failure_remark,
    draw_overlay,
    draw_ridges,
    draw_violins,
)
from bandwise._plotting.view import AxisView
from bandwise._types import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Each kind, and the number of groups beyond which it is illegible (heuristic).
_KINDS = {
    "overlay": (draw_overlay, 1000),
    "ridge": (draw_ridges, 100),
    "violin": (draw_violins, 100),
}
_QUARTILES = (0.25, 0.5, 0.75)
_MAX_MARGIN = 0.15  # heuristic: beyond the data, as a fraction of their range on the axis


def plot_groups(
    ax: "Axes | None",
    densities: Mapping[Any, Any],
    failed_labels: list[Any],
    title: str,
    kind: str,
    limits: Any,
    log: bool | None,
    band: bool | float,
    style: dict[str, Any],
) -> "Axes":
    """Implement `GroupResults.plot`. `title` names the column of labels."""
    draw_curves, max_group_count = get_named_option("kind", kind, _KINDS)
    if len(densities) > max_group_count:
        raise BandwiseError(
            f"kind={kind!r} draws up to {max_group_count:,} groups; got {len(densities):,}. Group "
            "fewer rows, or draw the array from grid() as an image."
        )
    if band and kind != "overlay":
        raise BandwiseError(f'band is drawn for kind="overlay" only; got kind={kind!r}.')
    density_by_label = dict(densities)
    if (p := len(next(iter(density_by_label.values())).bandwidth.units)) > 1:
        raise BandwiseError(
            f"plot draws groups of one variable, but these have {p}. Plot each result instead."
        )
    view = _choose_shared_view(list(density_by_label.values()), limits, log)
    curves = [
        _compute_curve(label, density, view, band) for label, density in density_by_label.items()
    ]
    draw_curves(ax := resolve_axes(ax), curves, view, title, style)
    if failed_labels:
        draw_failure_remark(ax, [*map(_format_label, failed_labels)])
    return ax


def _format_label(label: Any) -> str:
    parts = label if isinstance(label, tuple) else (label,)
    return ", ".join("(no label)" if part is None else str(part) for part in parts)


def _choose_shared_view(densities: list[Density], limits: Any, log: bool | None) -> AxisView:
    """Return a view that covers each density's own. One log axis prevails if the data allow it."""
    builders = [PlotBuilder(d.model, d.bandwidth, (), d.method == "adaptive") for d in densities]
    views = [builder.build_view(0, limits, log) for builder in builders]
    is_log = any(view.is_log for view in views)
    if is_log and not all(view.is_log for view in views):
        is_log = limits is None and all(np.asarray(d.ppf(0.5)) > 0 for d in densities)
        views = [builder.build_view(0, limits, is_log) for builder in builders]
    ends = [
        end + (view.unit.origin - views[0].unit.origin)
        for view in views
        for end in (view.low, view.high)
    ]
    low, high = min(ends), max(ends)
    extremes = np.concatenate(
        [
            _compute_row_quantiles(density, (0, 1)) + (view.unit.origin - views[0].unit.origin)
            for density, view in zip(densities, views, strict=True)
        ]
    )
    minimum, maximum = extremes.min(), extremes.max()
    # The estimate of a small group can extend far beyond all the data.
    if limits is None and minimum < maximum and not views[0].period:
        if not is_log:
            margin = _MAX_MARGIN * (maximum - minimum)
            low, high = max(low, minimum - margin), min(high, maximum + margin)
        elif minimum > 0:
            factor = (maximum / minimum) ** _MAX_MARGIN
            low, high = max(low, minimum / factor), min(high, maximum * factor)
    return replace(views[0], low=low, high=high, is_log=is_log).choose_time_unit()


def _compute_row_quantiles(density: Density, probabilities: Any) -> Floats:
    """Return weighted quantiles of the density's rows, as floats in its unit."""
    sample = density.model.sample
    values = sample.support[0].inverse_transform_values(sample.rows.values[:, 0])
    weights = sample.compute_normalized_weights()
    return np.quantile(values, probabilities, weights=weights, method="inverted_cdf")


def _compute_curve(label: Any, density: Density, view: AxisView, band: bool | float) -> GroupCurve:
    unit = density.bandwidth.units[0]
    shift = float(unit.origin - view.unit.origin)
    group_view = replace(view, unit=unit, low=view.low - shift, high=view.high - shift)
    builder = PlotBuilder(density.model, density.bandwidth, (), chooses_log_axes=False)
    plot = builder.build_curve_plot(group_view, rug=False, band=band, interval=False)
    positions, rows = np.array([view.low, view.high]), np.zeros((1, 2))
    if plot.compute_curve is not None:
        curve = plot.compute_curve(group_view)
        positions = curve.positions + shift
        rows = np.array([curve.densities, *(curve.band or ())[:2]])
    # On a log axis, the density per factor of 10 keeps area equal to mass.
    rows *= positions * math.log(10) if view.is_log else view.time_unit_length
    atom_positions = unit.to_floats(density.atoms.location) + shift
    return GroupCurve(
        label=_format_label(label),
        positions=positions,
        heights=rows[0],
        band=rows[1:],
        quartiles=np.clip(_compute_row_quantiles(density, _QUARTILES) + shift, view.low, view.high),
        atom_positions=np.clip(atom_positions, view.low, view.high),
        atom_masses=density.atoms.mass,
    )
