"""The plot of a selector's criterion against the bandwidth."""

from typing import TYPE_CHECKING, Any

import numpy as np

from bandwise._plotting.axes import (
    LEGEND_STYLE,
    AxisAppearance,
    configure_axis,
    format_compact_number,
    resolve_axes,
)
from bandwise._records import BandwidthRecord, CriterionCurve
from bandwise._types import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LEGEND_HEIGHT = 0.23  # the fraction of the axes' height that is reserved for the legend


def plot_criterion(
    bandwidth: BandwidthRecord,
    interval: tuple[Any, Any] | None,
    level: float,
    ax: "Axes | None",
    style: dict[str, Any],
) -> "Axes":
    """Draw the criterion on a log axis, with its minima and the `interval` at `level`.

    For several variables the abscissa is the common factor on all the bandwidths.
    """
    is_multivariate = len(bandwidth.scales) > 1

    def to_abscissa(h: Any) -> Any:
        return h[..., 0] / bandwidth.scales[0] if is_multivariate and h.size else np.ravel(h)

    curve, minima = (
        CriterionCurve(to_abscissa(h), score) for h, score in (bandwidth.curve, bandwidth.minima)
    )
    selected = 1.0 if is_multivariate else float(bandwidth.scales[0])
    ends = [] if interval is None else [to_abscissa(end).item() for end in interval]

    ax = resolve_axes(ax)
    is_shared = ax.has_data()
    (line,) = ax.plot(*curve, **style)
    color = line.get_color()
    label = "chosen" if is_multivariate else f"h = {format_compact_number(selected)}"
    ax.axvline(selected, _LEGEND_HEIGHT, color=color, linewidth=1, linestyle="--", label=label)
    if ends:
        low, high = ends
        range_text = f"{format_compact_number(low)} to {format_compact_number(high)}"
        label = f"{100 * level:g}% interval: {range_text}"
        ax.axvspan(low, high, _LEGEND_HEIGHT, color=color, alpha=0.14, linewidth=0, label=label)
    if len(minima.h):
        label = "local minima" if len(minima.h) > 1 else "minimum"
        ax.plot(*minima, "o", color=color, markersize=5, label=label)

    x_limits, y_limits = _compute_limits(curve, minima, np.array([selected, *minima.h, *ends]))
    configure_axis(
        ax, "x", AxisAppearance(_format_axis_label(bandwidth), x_limits, log=True), shared=is_shared
    )
    configure_axis(
        ax, "y", AxisAppearance(f"{bandwidth.method} criterion", y_limits), shared=is_shared
    )
    if x_limits[1] < 1000 * x_limits[0]:
        _set_decimal_ticks(ax)
    ax.legend(loc="lower center", **LEGEND_STYLE)
    return ax


def _compute_limits(
    curve: CriterionCurve, minima: CriterionCurve, markers: Floats
) -> tuple[tuple[float, float], tuple[float, float]]:
    """Return axis limits around `markers`; the steep ends of the curve would flatten the rest."""
    markers = markers[(markers > 0) & np.isfinite(markers)]
    low = min(max(markers.min() / 4, curve.h.min()), markers.min() / 1.1)
    high = max(min(markers.max() * 4, curve.h.max()), markers.max() * 1.1)
    order = np.argsort(curve.h)
    log_h = np.log(np.geomspace(markers.min() / 2, markers.max() * 2, 200))
    scores = np.r_[np.interp(log_h, np.log(curve.h[order]), curve.score[order]), minima.score]
    scores = scores[np.isfinite(scores)]
    score_range = np.ptp(scores)
    return (low, high), (scores.min() - 0.55 * score_range, scores.max() + 0.4 * score_range)


def _set_decimal_ticks(ax: "Axes") -> None:
    from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

    ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    ax.xaxis.set_minor_formatter(NullFormatter())


def _format_axis_label(bandwidth: BandwidthRecord) -> str:
    subject = f" for {', '.join(bandwidth.names)}" if bandwidth.names else ""
    if len(bandwidth.scales) > 1:
        return f"multiple of the bandwidths{subject}"
    unit = "log scale" if bandwidth.support[0].log else bandwidth.units[0].name
    return f"bandwidth{subject}" + (f" ({unit})" if unit else "")
