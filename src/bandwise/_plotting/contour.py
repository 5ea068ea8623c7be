"""The plot of nested two-variable regions, and the corner plot that arranges them."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bandwise._errors import BandwiseError, import_extra
from bandwise._plotting.artists import add_legend, add_remark
from bandwise._plotting.axes import LEGEND_STYLE, configure_axis
from bandwise._plotting.curve import CurvePlot, draw_curve_plot
from bandwise._plotting.view import AxisView
from bandwise._types import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# The opacity of the outermost region, and its increase towards the innermost, for each `fill`.
_FILL_OPACITIES = {None: (0.08, 0.2), True: (0.3, 0.55), False: (0.0, 0.0)}
_MAX_LARGE_DOTS = 500
_PANEL_INCHES, _MAX_FIGURE_INCHES, _MARGIN_INCHES = 2.0, 24.0, 1.0
_MAX_PANEL_TICKS = 4


class ContourPlot(NamedTuple):
    """What to draw for two variables. Positions are floats in the data's units."""

    views: tuple[AxisView, AxisView]
    regions: dict[str, list[Floats]]  # closed (k, 2) rings by label, widest region first
    legend_title: str
    dots: Floats | None
    remarks: list[str]


def draw_contour_plot(
    ax: "Axes", plot: ContourPlot, fill: bool | None, style: dict[str, Any]
) -> None:
    """Draw the regions over the dots. A hole's ring runs opposite to the ring around it."""
    from matplotlib.colors import to_rgba
    from matplotlib.patches import PathPatch
    from matplotlib.path import Path

    def convert_points(points: Floats) -> Floats:
        columns = []
        for axis, view, values in zip((ax.xaxis, ax.yaxis), plot.views, points.T, strict=True):
            axis.update_units(converted := view.convert_values(values))
            columns.append(axis.convert_units(converted))
        return np.stack(columns, axis=1)

    style, is_shared = dict(style), ax.has_data()
    label, color = style.pop("label", None), style.pop("color", style.pop("c", None))
    dots = np.empty((0, 2)) if plot.dots is None else convert_points(plot.dots)
    (line,) = ax.plot(*dots.T, ".", color=color, markeredgewidth=0, zorder=0.9)
    is_sparse, color = len(dots) < _MAX_LARGE_DOTS, line.get_color()
    line.set(markersize=5 if is_sparse else 3, alpha=0.6 if is_sparse else 0.35)
    base_opacity, opacity_range = _FILL_OPACITIES[fill]
    for index, (region_label, rings) in enumerate(plot.regions.items()):
        paths = [Path(convert_points(ring), closed=True) for ring in rings]
        depth = index / len(plot.regions)
        defaults = {
            "facecolor": to_rgba(color, base_opacity + opacity_range * depth),
            "edgecolor": color,
            "linewidth": 0.6 if fill else 0.7 + 0.9 * depth,
            "linestyle": ("-", "--", ":")[0 if fill else min(len(plot.regions) - 1 - index, 2)],
            "label": region_label if label is None else f"{label}, {region_label}",
        }
        ax.add_patch(PathPatch(Path.make_compound_path(*paths), **(defaults | style)))
    for side, view in zip("xy", plot.views, strict=True):
        configure_axis(ax, side, view.build_appearance(), shared=is_shared)
    for remark in plot.remarks:
        add_remark(ax, remark, color, "_")
    add_legend(ax, needed=bool(plot.regions), title=plot.legend_title if plot.regions else None)


def draw_corner_plot(
    figure: "Figure | None",
    curves: list[CurvePlot],
    build_contour_plot: Callable[[int, int], ContourPlot],
    fill: bool | None,
    style: dict[str, Any],
) -> "Figure":
    """Draw the curves on the diagonal, and the plot of columns (x, y) in row y and column x."""
    from matplotlib.ticker import AutoLocator, MaxNLocator

    p = len(curves)
    if figure is None:
        inches = min(_MARGIN_INCHES + _PANEL_INCHES * p, _MAX_FIGURE_INCHES)
        pyplot = import_extra("matplotlib.pyplot", "plot")
        figure = pyplot.figure(figsize=(inches, inches), layout="constrained")
    panels, style = _get_panels(figure, p), dict(style)
    label = style.pop("label", None)
    if "color" not in style and "c" not in style:
        style["color"] = panels[0, 0].plot([], [])[0].get_color()
    for (row, column), ax in panels.items():
        if row == column:
            draw_curve_plot(ax, curves[row], style)
            ax.set(ylabel="", yticks=[])
        else:
            plot = build_contour_plot(column, row)
            draw_contour_plot(ax, plot, fill, style | {"label": label})
        for axis in (ax.xaxis, ax.yaxis):
            if isinstance(axis.get_major_locator(), AutoLocator):
                axis.set_major_locator(MaxNLocator(_MAX_PANEL_TICKS, steps=[1, 2, 2.5, 5, 10]))
        ax.label_outer()
    for ax in panels.values():  # one legend replaces those of the panels
        if legend := ax.get_legend():
            legend.remove()
    figure.legends.clear()
    handles = panels[1, 0].patches
    figure.legend(
        handles=list(handles),
        title=plot.legend_title,
        frameon=False,
        loc="upper right",
        **LEGEND_STYLE,
    )
    return figure


def _get_panels(figure: "Figure", p: int) -> dict[tuple[int, int], "Axes"]:
    """Return the axes of the lower triangle by (row, column), creating them on an empty figure."""
    cells = [(row, column) for row in range(p) for column in range(row + 1)]
    if figure.axes:
        if len(figure.axes) != len(cells):
            raise BandwiseError(
                f"figure has {len(figure.axes)} axes, but a corner plot of {p} variables has "
                f"{len(cells)}. Pass an empty figure, or a corner plot of the same variables."
            )
        return dict(zip(cells, figure.axes, strict=True))
    grid, panels = figure.add_gridspec(p, p), {}
    for row, column in cells:
        panels[row, column] = figure.add_subplot(grid[row, column])
    return panels
