"""The plot of a one-variable distribution: a curve with its band, a rug, and stems or bars."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bandwise._plotting.artists import (
    MIN_REPORTED_FRACTION,
    add_legend,
    add_mass_axis,
    add_remark,
    draw_rug,
    format_percentage,
)
from bandwise._plotting.axes import AxisAppearance, configure_axis
from bandwise._plotting.view import AxisView
from bandwise._types import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

_HEADROOM = 1.08  # the top of the y-axis, relative to the highest curve
_LEGEND_ENTRY_HEADROOM, _MAX_HEADROOM_ENTRIES = 0.09, 4
_MIN_STEM_HEIGHT, _MAX_STEM_HEIGHT = 0.02, 1.0  # as fractions of the axes
_ATOM_MARKERS = "osD^v"  # one for each atom with its own legend entry
_BAR_WIDTH = 0.8  # relative to the smallest spacing
# A pole is cut at this many times the height below which lies 80% of the mass (heuristic).
_MAX_POLE_RATIO, _POLE_MASS, _MAX_MASS_BEYOND_POLE = 4, 0.2, 0.01
_MIN_LABELED_BAR_WIDTH = 0.04  # as a fraction of the axes; narrower bars' labels would overlap
_LAYER_ATTRIBUTE = "_bandwise_layer"


class Curve(NamedTuple):
    """A density over the visible range, per unit of the data."""

    positions: Floats
    densities: Floats
    band: tuple[Floats, Floats, str] | None  # low, high and a label
    alternatives: list[tuple[Floats, str]]  # other densities, each with a label
    fraction_below: float  # of the continuous mass, outside the visible range
    fraction_above: float


class CurvePlot(NamedTuple):
    """What to draw for one variable. Positions are floats in the data's units."""

    view: AxisView
    compute_curve: Callable[[AxisView], Curve] | None  # None if there are only atoms
    rug: Floats | None
    atom_locations: Floats
    atom_masses: Floats
    remarks: list[str]
    fills_area: bool = True


class _BarLayer(NamedTuple):
    """Drawn bars, as they would be alone. Their container holds it."""

    centers: Floats
    widths: Floats
    texts: list[Any]


@dataclass
class _CurveLayer:
    """A drawn curve. Its line holds it, so that a later plot on the same axis can extend it."""

    plot: CurvePlot
    ax: "Axes"
    line: "Line2D"
    shows_legend: bool
    drawn_view: AxisView | None = None
    artists: list[Any] = field(default_factory=list)  # those that depend on the visible range

    def redraw_curve(self, is_shared: bool) -> None:
        """Draw the curve, and what depends on it, over the visible range."""
        ax = self.ax
        view = self.plot.view.match_axis(ax.xaxis)
        if view == self.drawn_view or self.plot.compute_curve is None:
            return
        for artist in self.artists:
            if artist.axes is not None:  # unless the user has removed it
                artist.remove()
        curve, color = self.plot.compute_curve(view), self.line.get_color()
        # On a log axis, the density per factor of 10 keeps area equal to mass.
        factor = curve.positions * math.log(10) if view.is_log else view.time_unit_length
        x, heights = view.convert_values(curve.positions), curve.densities * factor
        self.line.set_data(x, heights)
        low, high, label = curve.band or (0.0, curve.densities, None)
        opacity = 0.2 if curve.band else 0.1 if self.plot.fills_area else 0.0
        area = ax.fill_between(x, low * factor, high * factor, color=color, alpha=opacity, lw=0)
        area.set_label(label)
        self.drawn_view, self.artists, top = (
            view,
            [area],
            max(_find_top(curve, high * factor), _find_top(curve, heights)),
        )
        for (densities, label), dashes in zip(curve.alternatives, (":", "--"), strict=False):
            heights = densities * factor
            self.artists += ax.plot(x, heights, dashes, color=color, linewidth=0.9, label=label)
            top = max(top, _find_top(curve, heights))
        if (rug := self.plot.rug) is not None:
            visible = view.convert_values(rug[view.select_visible(rug)])
            self.artists.append(draw_rug(ax, visible, color))
        self.artists += _draw_stems(ax, self.plot._replace(view=view), color)
        for fraction, side, marker in (
            (curve.fraction_below, "left", "<"),
            (curve.fraction_above, "right", ">"),
        ):
            if fraction >= MIN_REPORTED_FRACTION:
                text = f"{format_percentage(fraction)} lie beyond the {side} edge"
                self.artists.append(add_remark(ax, text, color, marker))
        per_unit = "factor of 10" if view.is_log else view.time_unit and view.time_unit[:-1]
        y_label = f"density per {per_unit}" if per_unit else "density"
        self.shows_legend |= bool(curve.band or curve.alternatives)
        # A legend needs room above a peak that is not at the side.
        peak_fraction = heights.argmax() / len(heights)
        entry_count = len(ax.get_legend_handles_labels()[0]) if 0.25 < peak_fraction < 0.75 else 0
        top *= _HEADROOM + _LEGEND_ENTRY_HEADROOM * min(entry_count, _MAX_HEADROOM_ENTRIES)
        configure_axis(ax, "y", AxisAppearance(y_label, (0, top)), shared=is_shared)


def draw_curve_plot(ax: "Axes", plot: CurvePlot, style: dict[str, Any]) -> None:
    """Draw `plot`, and extend the curves that share its x-axis to the resulting range."""
    layers = _find_layers(ax)
    if layers and plot.view.time_unit and layers[0].plot.view.time_unit:
        plot = plot._replace(view=replace(plot.view, time_unit=layers[0].plot.view.time_unit))
    is_shared = ax.has_data()
    if plot.compute_curve is None:
        color = _draw_bars(ax, plot, style)
    else:
        ends = plot.view.convert_values(np.array([plot.view.low, plot.view.high]))
        (line,) = ax.plot(ends, [0.0, 0.0], **style)
        color, layers = line.get_color(), [*layers, _CurveLayer(plot, ax, line, shows_legend=False)]
        setattr(line, _LAYER_ATTRIBUTE, layers[-1])
    configure_axis(ax, "x", plot.view.build_appearance(), shared=is_shared or len(layers) > 1)
    for layer in layers:
        layer.redraw_curve(is_shared or layer.ax is not ax)
    if plot.compute_curve is not None and len(plot.atom_masses) and not ax.child_axes:
        # The legend explains the stems, and a label would overlap a neighboring subplot.
        mass_axis = add_mass_axis(ax, lambda: ax.get_ylim()[1])
        mass_axis.set_label_text("")
        mass_axis.set_tick_params(labelsize="x-small", length=2, pad=1, labelcolor="0.35")
    for remark in plot.remarks:
        add_remark(ax, remark, color)
    for axes in dict.fromkeys([ax, *(layer.ax for layer in layers)]):
        is_needed = any(layer.shows_legend for layer in layers if layer.ax is axes)
        if add_legend(axes, needed=is_needed) is None and axes.get_legend():
            _remove_stale_legend(axes)


def get_shared_log_scale(ax: "Axes | None") -> bool | None:
    """Return whether the curves on the x-axis of `ax` use a log scale, or None if it has none."""
    layers = [] if ax is None else _find_layers(ax)
    return layers[0].plot.view.is_log if layers else None


def _find_top(curve: Curve, heights: Floats) -> float:
    """Return the greatest of `heights`, unless a pole at an end would flatten the rest."""
    order, widths = np.argsort(-heights), np.diff(curve.positions)
    masses = np.append(np.minimum(curve.densities[:-1], curve.densities[1:]) * widths, 0.0)
    top, total = float(heights[order[0]]), masses.sum()
    outer_mass = min(masses[: order[0]].sum(), masses[order[0] :].sum())
    if not outer_mass < _MAX_MASS_BEYOND_POLE * total:
        return top
    bulk_top = heights[order[masses[order].cumsum().searchsorted(_POLE_MASS * total)]]
    return min(top, _MAX_POLE_RATIO * float(bulk_top))


def _find_layers(ax: "Axes") -> list[_CurveLayer]:
    lines = (line for axes in ax.get_shared_x_axes().get_siblings(ax) for line in axes.lines)
    return [getattr(line, _LAYER_ATTRIBUTE) for line in lines if hasattr(line, _LAYER_ATTRIBUTE)]


def _remove_stale_legend(ax: "Axes") -> None:
    """Rebuild a legend whose remarks are gone, from the labels that remain."""
    legend = ax.get_legend()
    if legend is not None and not legend.get_in_layout():  # `add_legend` made it
        legend.remove()
        add_legend(ax, needed=bool(ax.get_legend_handles_labels()[0]))


def _draw_stems(ax: "Axes", plot: CurvePlot, color: Any) -> list[Any]:
    """Draw each atom as a stem whose height, as a fraction of the axes, is its mass.

    An atom outside the visible range is drawn at the nearer edge, with an arrowhead.
    """
    view, locations, masses = plot.view, plot.atom_locations, plot.atom_masses
    if not len(masses):
        return []
    x = view.convert_values(np.clip(locations, view.low, view.high))
    heights, transform = (
        np.clip(masses, _MIN_STEM_HEIGHT, _MAX_STEM_HEIGHT),
        ax.get_xaxis_transform(),
    )
    order = np.argsort(-masses, kind="stable")
    labeled_count = len(order) if len(order) <= len(_ATOM_MARKERS) else len(_ATOM_MARKERS) - 1
    entries = []
    for index, marker in zip(order[:labeled_count], _ATOM_MARKERS, strict=False):
        location = locations[index]
        marker = "<" if location < view.low else ">" if location > view.high else marker
        entries.append(([index], f"are exactly {view.unit.format_position(location)}", marker))
    if len(others := order[labeled_count:]):
        visible = others[view.select_visible(locations[others])].tolist()
        entries.append((visible, f"are at {len(others)} other atoms", "."))
    artists: list[Any] = []
    for (indices, text, marker), mass in zip(
        entries, [*masses[order[:labeled_count]], masses[others].sum()], strict=False
    ):
        heads = add_remark(ax, f"{format_percentage(mass)} of values {text}", color, marker)
        heads.set(data=(x[indices], heights[indices]), transform=transform, clip_on=False)
        stems = ax.vlines(x[indices], 0, heights[indices], transform=transform, color=color)
        stems.set_clip_on(False)
        artists += [heads, stems]
    return artists


def _draw_bars(ax: "Axes", plot: CurvePlot, style: dict[str, Any]) -> Any:
    """Draw the atoms as bars on an axis of probability, and return their color."""
    from matplotlib.ticker import MaxNLocator

    view, is_shared = plot.view, ax.has_data()
    is_visible = view.select_visible(plot.atom_locations)
    locations, masses = plot.atom_locations[is_visible], plot.atom_masses[is_visible]
    x = view.convert_values(locations)
    ax.xaxis.update_units(x)
    ends = ax.convert_xunits(view.convert_values(np.array([view.low, view.high])))
    centers = np.asarray(ax.convert_xunits(x), np.float64)
    if view.is_log:
        spacing = np.diff(np.log(centers)).min(initial=np.log(ends[1] / ends[0]) / 2)
        widths = centers * np.expm1(spacing / 2) * 2 * _BAR_WIDTH / np.exp(spacing / 2)
    else:
        widths = np.diff(centers).min(initial=(ends[1] - ends[0]) / 2) * _BAR_WIDTH
    color = style.pop("color", style.pop("c", None)) or ax.plot([], [])[0].get_color()
    # The edge keeps a bar visible when it is narrower than a pixel.
    defaults: dict[str, Any] = {"color": color, "edgecolor": color, "linewidth": 0.5, "alpha": 0.6}
    bars = ax.bar(centers, masses, widths, **(defaults | style))
    texts = []
    if (
        np.min(widths, initial=np.inf) > _MIN_LABELED_BAR_WIDTH * (ends[1] - ends[0])
        and not is_shared
    ):
        texts = ax.bar_label(bars, list(map(format_percentage, masses)), fontsize="x-small")
    setattr(bars, _LAYER_ATTRIBUTE, _BarLayer(centers, np.broadcast_to(widths, len(x)), texts))
    _dodge_bars(ax)
    if not (view.is_log or view.is_date_axis) and (centers == np.rint(centers)).all():
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    top = _HEADROOM * masses.max(initial=MIN_REPORTED_FRACTION)
    configure_axis(ax, "y", AxisAppearance("share of values", (0, top)), shared=is_shared)
    ax.yaxis.set_major_formatter(lambda share, _: f"{100 * share:.6g}%")
    if (hidden := plot.atom_masses[~is_visible].sum()) >= MIN_REPORTED_FRACTION:
        add_remark(ax, f"{format_percentage(hidden)} lie beyond the edges", color)
    return color


def _dodge_bars(ax: "Axes") -> None:
    """Divide each bar's width between the distributions on `ax`, so that none hides another."""
    containers = [each for each in ax.containers if hasattr(each, _LAYER_ATTRIBUTE)]
    for index, bars in enumerate(containers if len(containers) > 1 else ()):
        centers, widths, texts = getattr(bars, _LAYER_ATTRIBUTE)
        for bar, center, width in zip(bars, centers, widths, strict=True):
            bar.set(
                x=center + width * (index / len(containers) - 0.5), width=width / len(containers)
            )
        for text in texts:
            text.set_visible(False)
