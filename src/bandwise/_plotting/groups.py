"""The densities of several groups: overlaid, as ridges, or as violins."""

from itertools import cycle, islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bandwise._plotting.artists import add_legend, add_mass_axis, format_percentage, label_mass_axis
from bandwise._plotting.axes import AxisAppearance, configure_axis, escape_unprintable_characters
from bandwise._plotting.view import AxisView
from bandwise._types import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The constants of this module are heuristic, and were set by eye on real data.
_MAX_DISTINCT_COLORS = 10  # the length of matplotlib's default colour cycle
_HEADROOM = 1.08
_FILL_OPACITY = 0.35  # shared among the overlaid areas
_MAX_BOLD_CURVES, _FAINT_LINE = 30, {"linewidth": 0.7, "alpha": 0.6}
# A longer legend has two columns, above the curves. Its lines are this fraction of the axes high.
_MAX_SINGLE_COLUMN_ENTRIES, _LEGEND_LINE_HEIGHT = 4, 0.06
_MAX_VIOLINS_WITH_MASSES = 5  # with more, an atom's label would overlap the next violin
_BAND_OPACITY = 0.2
_MAX_COLORBAR_TICKS = 8
_MAX_FAILED_LABELS = 3
_MAX_FULL_SIZE_LABELS = 14
_RIDGE_HEIGHT, _VIOLIN_HALF_WIDTH = 1.5, 0.45  # of the highest peak, in spacings between groups
# A group whose peak exceeds the median peak by more than this ratio is scaled down to it.
_MAX_PEAK_RATIO = 3.0
_MIN_DRAWN_FRACTION = 0.004  # of its peak: a ridge or violin ends where it is lower
_MIN_STEM_FRACTION = 0.06
_MAX_LABELED_ATOMS, _MIN_LABELED_MASS = 3, 0.02
_MAX_LEVEL_LABEL_CHARACTERS = 60  # longer labels below violins are slanted
# Stems may lie on the frame. On a log axis, the extent of an empty one would break the layout.
_UNCLIPPED: dict[str, Any] = {"clip_on": False, "in_layout": False}
_LITERAL_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


class GroupCurve(NamedTuple):
    """One group's distribution. Positions are floats in the unit of the shared view."""

    label: str
    positions: Floats
    heights: Floats  # per drawn unit
    band: Floats  # the rows low and high, or no rows
    quartiles: Floats
    atom_positions: Floats  # clipped to the view
    atom_masses: Floats


def draw_overlay(
    ax: "Axes", curves: list[GroupCurve], view: AxisView, title: str, style: dict[str, Any]
) -> None:
    """Draw every curve on one axes, with a legend, or a colour bar for many groups."""
    has_legend = len(curves) <= _MAX_DISTINCT_COLORS
    top = _HEADROOM * max(curve.band.max(initial=curve.heights.max()) for curve in curves)
    # A stem's height, as a fraction of the axes, is its mass. With only atoms, they set the scale.
    stem_scale = top or 1.0
    handles = []
    for index, (curve, color) in enumerate(zip(curves, _choose_colors(curves, style), strict=True)):
        defaults = {"linewidth": 1.6} if len(curves) <= _MAX_BOLD_CURVES else _FAINT_LINE
        x = view.convert_values(curve.positions)
        options: dict[str, Any] = defaults | style | {"color": color, "label": "-"}
        handles += ax.plot(x, curve.heights, **options)
        if len(curve.band):
            ax.fill_between(x, *curve.band, color=color, alpha=_BAND_OPACITY, lw=0)
        elif has_legend:
            ax.fill_between(x, curve.heights, color=color, alpha=_FILL_OPACITY / len(curves), lw=0)
        if len(curve.atom_masses):
            x = view.convert_values(
                _dodge_positions(curve.atom_positions, view, index, len(curves))
            )
            ax.vlines(x, 0, stem_scale * curve.atom_masses, color=color, **_UNCLIPPED)
            ax.plot(x, stem_scale * curve.atom_masses, "o", color=color, ms=4, **_UNCLIPPED)
    configure_axis(ax, "x", view.build_appearance(), shared=False)
    has_atoms = any(len(curve.atom_masses) for curve in curves)
    legend_options: dict[str, Any] = {"handles": handles, "title": "-"}
    extension = 1.0
    if has_legend and len(curves) > _MAX_SINGLE_COLUMN_ENTRIES:
        legend_options |= {"ncols": 2, "loc": "upper left", "columnspacing": 1.0}
        extension = 1 / (1 - _LEGEND_LINE_HEIGHT * ((len(curves) + 1) // 2 + 1))
    if top:
        appearance = AxisAppearance(_describe_density(view), (0, top * extension))
        configure_axis(ax, "y", appearance, shared=False)
    if top and has_atoms:
        add_mass_axis(ax, lambda: top)
    elif has_atoms:
        ax.set_ylim(0, extension * _HEADROOM * max(curve.atom_masses.max() for curve in curves))
        label_mass_axis(ax.yaxis)
    if has_legend and (legend := add_legend(ax, needed=True, **legend_options)):
        # The texts are set afterwards, because matplotlib hides a label that starts with "_".
        texts = [title, *(curve.label for curve in curves)]
        for artist, text in zip([legend.get_title(), *legend.get_texts()], texts, strict=True):
            artist.set(text=escape_unprintable_characters(text), **_LITERAL_TEXT)
    if not has_legend and "color" not in style:
        _draw_colorbar(ax, curves, title)
    for handle, curve in zip(handles, curves, strict=True):
        handle.set_label(curve.label)


def draw_ridges(
    ax: "Axes", curves: list[GroupCurve], view: AxisView, title: str, style: dict[str, Any]
) -> None:
    """Draw each curve on its own baseline, from the top down, with a mark at its median."""
    colors, baselines = _choose_colors(curves, style), np.arange(len(curves))[::-1]
    for index, (curve, heights) in enumerate(zip(curves, _normalize_heights(curves), strict=True)):
        base, color = baselines[index], colors[index]
        layer: dict[str, Any] = {"zorder": 2 + index / len(curves)}
        x, tops = view.convert_values(curve.positions), base + _RIDGE_HEIGHT * heights
        ax.axhline(base, color="0.85", linewidth=0.6, zorder=1)
        ax.fill_between(x, base, tops, color=_lighten_color(color), alpha=0.9, linewidth=0, **layer)
        options: dict[str, Any] = {"linewidth": 1.1} | layer | style | {"color": color}
        ax.plot(x, tops, **options)
        median = curve.quartiles[1:2]
        median_top = np.interp(median, curve.positions, np.nan_to_num(tops, nan=base))
        ax.vlines(view.convert_values(median), base, median_top, color=color, lw=0.9, **layer)
        x, lengths = view.convert_values(curve.atom_positions), _get_stem_lengths(curve)
        ax.vlines(x, base, base + lengths, color=color, linewidth=2, **_UNCLIPPED, **layer)
        ax.plot(x, base + lengths, "o", color=color, markersize=3.5, **_UNCLIPPED, **layer)
        _label_atoms(ax, curve, list(zip(x, base + lengths, strict=True)))
    configure_axis(ax, "x", view.build_appearance(), shared=False)
    ax.set_ylim(-0.15, len(curves) - 1 + _HEADROOM * _RIDGE_HEIGHT)
    _label_groups(ax.yaxis, baselines, curves, title, verticalalignment="bottom")
    ax.tick_params(axis="y", length=0)
    ax.spines[["left", "right", "top"]].set_visible(False)


def draw_violins(
    ax: "Axes", curves: list[GroupCurve], view: AxisView, title: str, style: dict[str, Any]
) -> None:
    """Draw each curve mirrored about a vertical line, with its quartiles and median."""
    colors = _choose_colors(curves, style)
    for index, (curve, heights) in enumerate(zip(curves, _normalize_heights(curves), strict=True)):
        y, half_widths = view.convert_values(curve.positions), _VIOLIN_HALF_WIDTH * heights
        defaults = {"facecolor": _lighten_color(colors[index]), "edgecolor": colors[index]}
        options: dict[str, Any] = defaults | {"linewidth": 1.1}
        options |= {key: value for key, value in style.items() if key != "color"}
        ax.fill_betweenx(y, index - half_widths, index + half_widths, **options)
        y = view.convert_values(curve.atom_positions)
        lengths = _VIOLIN_HALF_WIDTH * _get_stem_lengths(curve)
        ax.hlines(y, index - lengths, index + lengths, color=colors[index], lw=3, **_UNCLIPPED)
        if len(curves) <= _MAX_VIOLINS_WITH_MASSES:
            _label_atoms(ax, curve, list(zip(index + lengths, y, strict=True)))
        lower, median, upper = view.convert_values(curve.quartiles)
        ax.plot([index, index], [lower, upper], color="0.2", linewidth=3, solid_capstyle="butt")
        ax.plot([index], [median], "o", color="white", markeredgecolor="0.2", markersize=5)
    configure_axis(ax, "y", view.build_appearance(), shared=False)
    ax.set_xlim(-0.6, len(curves) - 0.4)
    is_crowded = max(len(c.label) for c in curves) * len(curves) > _MAX_LEVEL_LABEL_CHARACTERS
    slant = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
    _label_groups(ax.xaxis, np.arange(len(curves)), curves, title, **slant)
    ax.spines[["right", "top"]].set_visible(False)


def draw_failure_remark(ax: "Axes", labels: list[str]) -> None:
    """Name the groups that have no estimate, above the upper right corner of the axes."""
    text = "not drawn (no estimate): " + "; ".join(labels[:_MAX_FAILED_LABELS])
    if len(labels) > _MAX_FAILED_LABELS:
        text += f" and {len(labels) - _MAX_FAILED_LABELS:,} more"
    style: dict[str, Any] = _LITERAL_TEXT | {
        "ha": "right",
        "va": "bottom",
        "fontsize": "x-small",
        "color": "0.35",
    }
    ax.text(1, 1.005, escape_unprintable_characters(text), transform=ax.transAxes, **style)


def _choose_colors(curves: list[GroupCurve], style: dict[str, Any]) -> list[Any]:
    """Return the colour cycle for few groups, and a gradient in their order for many."""
    from matplotlib import colormaps
    from matplotlib.colors import is_color_like

    if (color := style.get("color")) is not None:
        return list(islice(cycle([color] if is_color_like(color) else color), len(curves)))
    if len(curves) <= _MAX_DISTINCT_COLORS:
        return [f"C{index}" for index in range(len(curves))]
    return list(map(tuple, colormaps["viridis"](np.linspace(0, 0.85, len(curves)))))


def _draw_colorbar(ax: "Axes", curves: list[GroupCurve], title: str) -> None:
    """Identify many groups by a colour bar, with the labels of a few."""
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import ListedColormap, Normalize

    colors = ScalarMappable(
        Normalize(-0.5, len(curves) - 0.5), ListedColormap(_choose_colors(curves, {}))
    )
    indices = np.arange(0, len(curves), -(-len(curves) // _MAX_COLORBAR_TICKS))
    colorbar = ax.figure.colorbar(colors, ax=ax)
    _label_groups(colorbar.ax.yaxis, indices, [curves[index] for index in indices], title)


def _lighten_color(color: Any) -> tuple[float, ...]:
    from matplotlib.colors import to_rgb

    return tuple(0.6 + 0.4 * channel for channel in to_rgb(color))


def _normalize_heights(curves: list[GroupCurve]) -> list[Floats]:
    """Scale the curves to at most 1, by one factor except for outliers. Their far tails are NaN."""
    peaks = np.array([curve.heights.max(initial=0) for curve in curves])
    typical_peak = float(np.median(peaks[peaks > 0])) if peaks.any() else 1.0
    top = min(peaks.max(), _MAX_PEAK_RATIO * typical_peak) or 1.0
    normalized = []
    for curve, peak in zip(curves, peaks, strict=True):
        is_high = curve.heights > _MIN_DRAWN_FRACTION * peak
        is_drawn = np.maximum.accumulate(is_high) & np.maximum.accumulate(is_high[::-1])[::-1]
        is_drawn = np.convolve(is_drawn, np.ones(3), "same") > 0  # includes the foot of a cliff
        normalized.append(np.where(is_drawn, curve.heights / max(top, peak), np.nan))
    return normalized


def _dodge_positions(positions: Floats, view: AxisView, index: int, count: int) -> Floats:
    """Shift a group's stems slightly, so that the groups' stems at one value are all visible."""
    fraction = min(0.008, 0.05 / count) * (index - (count - 1) / 2)
    if view.is_log:
        return positions * (view.high / view.low) ** fraction
    return positions + fraction * (view.high - view.low)


def _get_stem_lengths(curve: GroupCurve) -> Floats:
    return np.maximum(curve.atom_masses, _MIN_STEM_FRACTION)


def _label_atoms(ax: "Axes", curve: GroupCurve, stem_ends: list[Any]) -> None:
    """Write each notable atom's mass beside its stem, unless there are many."""
    indices = np.flatnonzero(curve.atom_masses >= _MIN_LABELED_MASS)
    for index in indices if len(indices) <= _MAX_LABELED_ATOMS else ():
        text = format_percentage(curve.atom_masses[index])
        options = {"textcoords": "offset points", "fontsize": "x-small", "zorder": 4}
        ax.annotate(text, stem_ends[index], (3, 1), **options)  # type: ignore[arg-type]


def _label_groups(
    axis: Any, positions: Any, curves: list[GroupCurve], title: str, **text_style: Any
) -> None:
    labels = [escape_unprintable_characters(curve.label) for curve in curves]
    if len(labels) > _MAX_FULL_SIZE_LABELS:
        text_style["fontsize"] = "x-small"
    axis.set_ticks(positions, labels, **_LITERAL_TEXT, **text_style)
    axis.set_label_text(escape_unprintable_characters(title), **_LITERAL_TEXT)


def _describe_density(view: AxisView) -> str:
    per_unit = "factor of 10" if view.is_log else view.time_unit and view.time_unit[:-1]
    return f"density per {per_unit}" if per_unit else "density"
