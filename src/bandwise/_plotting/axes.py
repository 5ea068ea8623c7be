"""Matplotlib axes: their labels, scales and the range in view."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bandwise._errors import import_extra
from bandwise._types import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LEGEND_STYLE: dict[str, Any] = {"fontsize": "small", "title_fontsize": "small", "edgecolor": "none"}

# The choice of the range in view (heuristic, set by eye on heavy-tailed samples). Doubling the
# width must add 4% of the mass, or 10% once the curve fills under 1/20 of the axes.
_MIN_VISIBLE_MASS = 0.7
_DOUBLING_COST, _EXTRA_DOUBLING_COST, _MIN_FILLED_FRACTION = 0.04, 0.06, 1 / 20
_WHOLE_TAIL_HALF_WIDTHS, _PADDING_HALF_WIDTHS = 1.5, 0.2
_MIN_DATE_TICKS, _MAX_DATE_TICKS = 3, 7  # matplotlib's 11 overlap on a small panel


class AxisAppearance(NamedTuple):
    """The label, range and scale of one axis."""

    label: str
    limits: Any
    log: bool = False
    ticks: dict[float, str] | None = None  # labels by position, in place of matplotlib's


def format_compact_number(value: float) -> str:
    """Return three significant digits, with an exponent only where that is shorter."""
    return f"{float(f'{value:.3g}'):g}"


def escape_unprintable_characters(text: str) -> str:
    """Return `text` with each control character replaced by its escape sequence."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def resolve_axes(ax: "Axes | None") -> "Axes":
    """Return `ax`, or else pyplot's current axes."""
    return import_extra("matplotlib.pyplot", "plot").gca() if ax is None else ax


def configure_axis(ax: "Axes", side: str, appearance: AxisAppearance, *, shared: bool) -> None:
    """Set up the "x" or "y" axis. If it is `shared` with earlier plots, they stay in view."""
    from matplotlib import dates

    axis = getattr(ax, f"{side}axis")
    if appearance.log:
        getattr(ax, f"set_{side}scale")("log")
    low, high = axis.convert_units(appearance.limits)
    if shared and not getattr(ax, f"get_autoscale{side}_on")():
        previous = axis.get_view_interval()
        low, high = min(low, *previous), max(high, *previous)
    elif shared and side == "y":
        previous = axis.get_data_interval()
        low, high = min(low, *previous), max(high, *previous)
    if appearance.ticks:
        axis.set_ticks(list(appearance.ticks), list(appearance.ticks.values()))
    if low < high:
        getattr(ax, f"set_{side}lim")(low, high)
    if isinstance(locator := axis.get_major_locator(), dates.AutoDateLocator):
        locator = dates.AutoDateLocator(locator.tz, _MIN_DATE_TICKS, _MAX_DATE_TICKS)
        axis.set_major_locator(locator)
        axis.set_major_formatter(dates.ConciseDateFormatter(locator, tz=locator.tz))
    if appearance.label:
        label = escape_unprintable_characters(appearance.label)
        axis.set_label_text(label, parse_math=False, usetex=False)


def choose_view_range(quantiles: Floats, peak: float) -> tuple[float, float]:
    """Return the range of a density to show, from its peak and evenly spaced quantiles.

    The range maximizes the visible mass minus a cost for each doubling of its width.
    """
    step_count = len(quantiles) - 1
    starts, stops = np.triu_indices(step_count + 1, round(_MIN_VISIBLE_MASS * step_count))
    half_widths = quantiles[stops] / 2 - quantiles[starts] / 2
    with np.errstate(divide="ignore"):
        doublings = np.log2(half_widths) + np.log2(peak) + np.log2(2 * _MIN_FILLED_FRACTION)
    costs = _DOUBLING_COST * doublings + _EXTRA_DOUBLING_COST * np.maximum(doublings, 0)
    best = np.argmax((stops - starts) / step_count - costs)
    low, high = quantiles[starts[best]], quantiles[stops[best]]
    reach, padding = half_widths[best] * np.array([_WHOLE_TAIL_HALF_WIDTHS, _PADDING_HALF_WIDTHS])
    low = quantiles[0] if low - reach < quantiles[0] else low - padding
    high = quantiles[-1] if high + reach > quantiles[-1] else high + padding
    return float(low), float(high)
