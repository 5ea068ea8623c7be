"""Artists that several plots share: remarks, legends and rugs."""

import textwrap
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from bandwise._plotting.axes import LEGEND_STYLE, escape_unprintable_characters

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.legend import Legend
    from matplotlib.lines import Line2D

MIN_REPORTED_FRACTION = 0.001  # a smaller one would print as 0.0%
_REMARK_ID = "remark"
_MAX_REMARK_WIDTH = 40  # in characters, which fit a small panel
_RUG_HEIGHT = 0.025  # as a fraction of the axes


def format_percentage(fraction: float) -> str:
    """Return a fraction as a percentage with about two significant digits."""
    if fraction < MIN_REPORTED_FRACTION or 0.995 <= fraction < 1:
        return f"{100 * fraction:.{1 if fraction < 0.5 else 6}g}%"
    return f"{fraction:.1%}" if fraction < 0.095 else f"{fraction:.0%}"


def draw_rug(ax: "Axes", positions: Any, color: Any) -> Any:
    """Draw a tick at each position along the x-axis, fainter the more there are."""
    opacity = float(np.clip(6 / np.sqrt(len(positions) + 1), 0.1, 0.7))
    transform = ax.get_xaxis_transform()
    return ax.vlines(
        positions, 0, _RUG_HEIGHT, transform=transform, color=color, linewidth=0.7, alpha=opacity
    )


def add_mass_axis(ax: "Axes", get_full_height: Callable[[], float]) -> Any:
    """Add and return the scale of the atoms' stems. A mass of 1 has `get_full_height()`."""
    functions = (lambda y: y / get_full_height(), lambda mass: mass * get_full_height())
    axis = ax.secondary_yaxis("right", functions).yaxis
    axis.set_ticks(np.linspace(0, 1, 6))
    label_mass_axis(axis)
    return axis


def label_mass_axis(axis: Any) -> None:
    """Label `axis` as that of the atoms' masses."""
    axis.set_label_text("share of values at an atom")
    axis.set_major_formatter(lambda mass, _: f"{100 * mass:.6g}%")


def add_remark(ax: "Axes", text: str, color: Any, marker: str = "") -> "Line2D":
    """Add a legend entry, as an empty line. In the legend, remarks cannot overlap one another."""
    lines = textwrap.wrap(escape_unprintable_characters(text), _MAX_REMARK_WIDTH)
    label = "\n".join(lines).replace("$", r"\$")
    style = {"linestyle": "", "marker": marker, "markersize": 5, "color": color}
    return ax.plot([], [], label=label, gid=_REMARK_ID, **style)[0]


def add_legend(ax: "Axes", *, needed: bool, **options: Any) -> "Legend | None":
    """Add a transparent legend, if it is `needed` or the axes have remarks."""
    if not (needed or any(line.get_gid() == _REMARK_ID for line in ax.lines)):
        return None
    legend = ax.legend(frameon=False, alignment="left", **LEGEND_STYLE, **options)
    legend.set_in_layout(False)  # a long legend would shrink the axes
    return legend
