"""`--plot`: a matplotlib figure of the results."""

import math
import warnings
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from bandwise._cli.chart import choose_axis, merge_axes
from bandwise._cli.result import Result
from bandwise._cli.terminal import escape_control_characters
from bandwise._plotting.artists import add_legend
from bandwise._serialization.archive import open_atomic_writer

T = TypeVar("T")

IMAGE_FORMATS = ("png", "svg", "pdf", "jpg", "jpeg", "webp", "eps", "tif", "tiff")
MAX_PANELS = 100
_MAX_LEGEND_GROUPS = 10  # the length of matplotlib's default colour cycle
_MAX_OVERLAID_GROUPS = 200  # heuristic: more curves hide one another
_LITERAL_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
# The figure's size in inches is the margin plus a panel for each column and row.
_MARGIN_SIZE, _PANEL_SIZE = (2.4, 1.2), (4, 3)
_DOTS_PER_INCH = 150


def get_image_format(path: str | Path) -> str:
    """Return the format that the suffix of `path` names."""
    return Path(path).suffix[1:].lower()


def shares_panel(group_count: int, column_count: int) -> bool:
    """Return whether the groups are overlaid. Between a few and very many, each has a panel."""
    return column_count == 1 and (1 < group_count <= _MAX_LEGEND_GROUPS or group_count > MAX_PANELS)


def sample_overlaid_groups(groups: list[T]) -> list[T]:
    """Return evenly spaced elements of `groups`, as many as an overlay shows."""
    count = min(len(groups), _MAX_OVERLAID_GROUPS)
    return [groups[index * len(groups) // count] for index in range(count)]


def write_plot(path: str, results: list[Result], group_count: int) -> None:
    """Draw a panel for each result, or for each column if its `group_count` groups share one."""
    from matplotlib.figure import Figure

    labels = list(dict.fromkeys(result.label for result in results))
    has_many_groups = group_count > MAX_PANELS
    is_overlaid = shares_panel(
        group_count if has_many_groups else len(labels), len(results[0].columns)
    )
    panels: dict[Any, list[Result]] = {}
    for result in results:
        panels.setdefault(result.columns if is_overlaid else result.title, []).append(result)
    column_count = math.ceil(math.sqrt(len(panels)))
    row_count = math.ceil(len(panels) / column_count)
    width = _MARGIN_SIZE[0] + _PANEL_SIZE[0] * column_count
    height = _MARGIN_SIZE[1] + _PANEL_SIZE[1] * row_count
    figure = Figure(figsize=(width, height), layout="constrained")
    view_keywords = {
        columns: _choose_shared_view(list(groups))
        for columns, groups in groupby(results, key=attrgetter("columns"))
        if not has_many_groups
    }
    for panel_number, members in enumerate(panels.values(), 1):
        ax = figure.add_subplot(row_count, column_count, panel_number)
        if has_many_groups:
            _overlay_many_groups(ax, sample_overlaid_groups(members), group_count)
            continue
        view = view_keywords[members[0].columns]
        if is_overlaid:
            _overlay_groups(
                ax, members, [f"C{labels.index(result.label)}" for result in members], view
            )
            continue
        for result in members:
            result.density.plot(ax=ax, **view)
            if result.group_column is not None:
                title = f"{result.group_column} = {result.group_name}"
                ax.set_title(escape_control_characters(title), **_LITERAL_TEXT)
    _save_figure(figure, path)


def _choose_shared_view(groups: list[Result]) -> dict[str, Any]:
    """Return the keywords of `Density.plot` that give the groups of one column the same axis."""
    first = groups[0]
    if len(first.columns) > 1 or (len(groups) == 1 and first.plot_limits is None):
        return {"limits": first.plot_limits}
    unit = first.bandwidth.units[0]
    axis = merge_axes([choose_axis(result.density, unit, first.plot_limits) for result in groups])
    return {"limits": unit.from_floats(np.array([axis.low, axis.high])), "log": axis.is_log}


def write_corner_plot(path: Path, result: Result) -> None:
    """Draw the marginals and pairs of three or more columns."""
    from matplotlib.figure import Figure

    _save_figure(result.density.plot_corner(Figure(), limits=result.plot_limits), path)


def _save_figure(figure: Any, path: str | Path) -> None:
    with open_atomic_writer(path) as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # a box is drawn instead
        figure.savefig(file, format=get_image_format(path), dpi=_DOTS_PER_INCH)


def _overlay_many_groups(ax: Any, results: list[Result], group_count: int) -> None:
    from bandwise._groups.plots import plot_groups  # imports numba

    densities = {result.group_name: result.density for result in results}
    title, limits = results[0].group_column or "", results[0].plot_limits
    plot_groups(ax, densities, [], title, "overlay", limits, None, False, {})
    if len(results) < group_count:
        ax.set_title(f"{len(results):,} of {group_count:,} groups")


def _overlay_groups(
    ax: Any, results: list[Result], colors: list[str], view: dict[str, Any]
) -> None:
    from matplotlib.lines import Line2D

    for result, color in zip(results, colors, strict=True):
        result.density.plot(ax=ax, color=color, **view)
    # The texts are set afterwards, because matplotlib hides a label that starts with "_".
    group_handles = [Line2D([], [], color=color, label="-") for color in colors]
    other_handles, _ = ax.get_legend_handles_labels()
    legend: Any = add_legend(ax, needed=True, handles=group_handles + other_handles, title="-")
    texts = [results[0].group_column or "", *(result.group_name for result in results)]
    for artist, text in zip([legend.get_title(), *legend.get_texts()], texts, strict=False):
        artist.set(text=escape_control_characters(text), **_LITERAL_TEXT)
