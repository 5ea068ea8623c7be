"""Markers and lower panels for the plots of the mode test and the two-sample test."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bandwise._plotting.artists import add_legend
from bandwise._plotting.axes import LEGEND_STYLE, escape_unprintable_characters
from bandwise._plotting.view import AxisView
from bandwise._types import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# For the categories -2 to 2: falls (joint, pointwise), no slope, rises (pointwise, joint).
_SLOPE_COLORS = ("#b2182b", "#f6cdb9", "#f4f4f4", "#c3dcec", "#2166ac")
_PANEL_HEIGHT, _PANEL_GAP = 0.36, 0.07  # as fractions of the area of the original axes


class SlopeImage(NamedTuple):
    """Slope categories from -2 to 2, with one row for each window mass."""

    positions: Floats
    window_masses: Floats
    categories: Floats


class DifferenceCurve(NamedTuple):
    """The difference of two densities and the half-width of its band, per unit of the data."""

    positions: Floats
    differences: Floats
    half_widths: Floats
    band_label: str
    is_discrete: bool = False  # whether the differences are those of the atoms' masses


def draw_mode_markers(
    ax: "Axes", view: AxisView, locations: Floats, densities: Floats, brackets: Floats, label: str
) -> None:
    """Mark each mode on the curve, and shade its bracket."""
    heights = densities * _get_density_factors(view, locations)
    ax.plot(
        view.convert_values(locations),
        heights,
        "o",
        color="black",
        markersize=5,
        label=label,
        scalex=False,
        scaley=False,
    )
    # Two shades, because consecutive brackets may touch.
    shades = [("0.4", "0.65")[index % 2] for index in range(len(brackets))]
    shade_intervals(ax, view, brackets, shades)
    add_legend(ax, needed=True)


def shade_intervals(ax: "Axes", view: AxisView, intervals: Floats, colors: list[str]) -> None:
    """Shade the visible part of each interval. One of zero width becomes a line."""
    shifts = (-view.period, 0.0, view.period) if view.period else (0.0,)
    for interval, color in zip(intervals, colors, strict=True):
        for low, high in (interval + shift for shift in shifts):
            if low <= view.high and high >= view.low:
                ends = view.convert_values(np.clip([low, high], view.low, view.high))
                ax.axvspan(
                    *ends, color=color, alpha=0.13 if low < high else 0.6, lw=2 * (low == high)
                )


def draw_slope_panel(ax: "Axes", view: AxisView, image: SlopeImage) -> None:
    """Draw the map of slopes below `ax`."""
    from matplotlib.colors import ListedColormap
    from matplotlib.patches import Patch

    panel = _add_lower_panel(ax)
    x, rows = view.convert_values(image.positions), np.arange(len(image.window_masses))
    colors = ListedColormap(_SLOPE_COLORS)
    panel.pcolormesh(x, rows, image.categories, cmap=colors, vmin=-2.5, vmax=2.5, shading="nearest")
    ticks = rows[:: max(len(rows) // 3, 1)]
    panel.set_yticks(ticks, [f"{100 * mass:.2g}%" for mass in image.window_masses[ticks]])
    panel.set(ylabel="rows in window", ylim=(len(rows) - 0.5, -0.5), xlim=x[[0, -1]])
    handles = [
        Patch(color=_SLOPE_COLORS[i], label=text) for i, text in ((4, "rises"), (0, "falls"))
    ]
    _add_panel_legend(panel, handles)


def draw_difference_panel(
    ax: "Axes", view: AxisView, curve: DifferenceCurve, labels: tuple[str, str], pvalue: float
) -> "Axes":
    """Draw the difference and its band below `ax`, and return that panel."""
    panel = _add_lower_panel(ax)
    x = view.convert_values(curve.positions)
    factors = 1.0 if curve.is_discrete else _get_density_factors(view, curve.positions)
    centers, half_widths = curve.differences * factors, curve.half_widths * factors
    low, high = centers - half_widths, centers + half_widths
    if curve.is_discrete:
        band: Any = panel.vlines(x, low, high, color="0.3", alpha=0.4, linewidth=4)
        panel.plot(x, centers, "o", color="black", markersize=3.5)
        panel.yaxis.set_major_formatter(lambda share, _: f"{100 * share:.6g}%")
    else:
        band = panel.fill_between(x, low, high, color="0.3", alpha=0.25, lw=0)
        panel.plot(x, centers, color="black", linewidth=1.2)
    panel.axhline(0, color="0.4", linewidth=0.7)
    panel.set_xlim(view.convert_values(np.array([view.low, view.high])))
    label = escape_unprintable_characters(" - ".join(labels))
    panel.set_ylabel(label, parse_math=False, usetex=False)
    band.set_label(curve.band_label)
    _add_panel_legend(panel, [band])
    text = f"p = {pvalue:.2g}" if pvalue else "p < 1e-300"
    panel.annotate(text, (0, 1), (0, 3), "axes fraction", "offset points", fontsize="small")
    return panel


def escape_legend_label(label: str) -> str:
    """Return a user's label so that a legend shows it literally, and does not hide it."""
    escaped = escape_unprintable_characters(label).replace("$", r"\$")
    return " " + escaped if escaped.startswith("_") else escaped


def _get_density_factors(view: AxisView, positions: Floats) -> Any:
    """Return the factors from a density per unit of the data to the plotted density."""
    return positions * math.log(10) if view.is_log else view.time_unit_length


def _add_panel_legend(panel: "Axes", handles: list[Any]) -> None:
    """Add a one-line legend above the panel, where it hides no data."""
    options: dict[str, Any] = LEGEND_STYLE | {
        "frameon": False,
        "borderaxespad": 0,
        "borderpad": 0.2,
    }
    options |= {"loc": "lower right", "bbox_to_anchor": (1, 1), "ncols": len(handles)}
    panel.legend(handles=handles, **options)


def _add_lower_panel(ax: "Axes") -> "Axes":
    """Shrink `ax` to the top of its area, and return new axes below it that share its x-axis."""
    from matplotlib.gridspec import GridSpecFromSubplotSpec

    if (cell := ax.get_subplotspec()) is not None:
        ratios = (1 - _PANEL_HEIGHT, _PANEL_HEIGHT)
        grid = GridSpecFromSubplotSpec(2, 1, cell, hspace=2 * _PANEL_GAP, height_ratios=ratios)
        ax.set_subplotspec(grid[0])
        panel = ax.figure.add_subplot(grid[1], sharex=ax)
    else:
        left, bottom, width, height = ax.get_position().bounds
        offset = height * (_PANEL_HEIGHT + _PANEL_GAP)
        ax.set_position((left, bottom + offset, width, height - offset))
        panel = ax.figure.add_axes((left, bottom, width, height * _PANEL_HEIGHT), sharex=ax)
    panel.set_xlabel(ax.get_xlabel(), parse_math=False, usetex=False)
    ax.set_xlabel("")
    ax.tick_params(which="both", bottom=False, labelbottom=False)
    ax.xaxis.get_offset_text().set_visible(False)
    ax.figure.sca(ax)
    return panel
