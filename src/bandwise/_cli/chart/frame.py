"""The framed character grid that both charts draw on."""

from typing import Any

from bandwise._cli.terminal import can_encode

_ASCII_FRAME = str.maketrans("┌┐└┘─│", "++++-|")


def draw_frame(xs: Any, ys: Any, width: int, height: int, **style: Any) -> list[str]:
    """Plot points of the unit square in `height` lines of `width` columns, inside a border."""
    from uniplot import plot_to_string

    limits = {"x_min": 0, "x_max": 1, "y_min": 0, "y_max": 1, "width": width, "height": height}
    # uniplot's labels do not support dates, periods or a shared range, so callers add their own.
    no_labels = {"x_labels": False, "y_labels": False, "x_gridlines": [], "y_gridlines": []}
    text = plot_to_string(ys, xs, color=False, **limits, **no_labels, **style)
    text = text if can_encode("┌█") else text.translate(_ASCII_FRAME)
    return [line.rstrip() for line in text.splitlines()[: height + 2]]
