"""The chart of two variables: a map shaded by density."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from bandwise._cli.chart.distribution import Limits, tabulate_distribution
from bandwise._cli.chart.frame import draw_frame
from bandwise._cli.terminal import can_encode

if TYPE_CHECKING:
    from bandwise import Density

_LINE_COUNT = 18
_MIN_WIDTH = 20
_MAX_Y_TICK_COUNT = 6
_SHADE_THRESHOLDS = (0.03, 0.15, 0.4, 0.7)  # heuristic: fractions of the highest density


def draw_map(
    density: "Density", names: Sequence[str], limits: Sequence[Limits | None], width: int
) -> Iterator[str]:
    """Yield the lines of the chart, at most `width` columns wide."""
    marginals = [
        tabulate_distribution(density.marginal([j]), unit, limits[j])
        for j, unit in enumerate(density.bandwidth.units)
    ]
    x_axis, y_axis = (marginal.axis for marginal in marginals)
    if not (x_axis.is_drawable and y_axis.is_drawable):
        return
    y_labels = {
        _LINE_COUNT - min(int(fraction * _LINE_COUNT), _LINE_COUNT - 1): label
        for fraction, label in y_axis.compute_ticks(_MAX_Y_TICK_COUNT)
    }
    inner_width = max(_MIN_WIDTH, width - 3 - max(map(len, y_labels.values()), default=0))
    x_centers = x_axis.compute_cell_edges(2 * inner_width)[1::2][None, :]
    y_centers = y_axis.compute_cell_edges(2 * _LINE_COUNT)[1::2][:, None]
    points = {0: x_axis.unit.from_floats(x_centers), 1: y_axis.unit.from_floats(y_centers)}
    heights = density.pdf(points)
    for axis, centers in ((x_axis, x_centers), (y_axis, y_centers)):
        if axis.is_log:  # the Jacobian, up to a constant factor
            heights = heights * (centers / axis.high)
    cells = [np.nonzero(heights > threshold * heights.max()) for threshold in _SHADE_THRESHOLDS]
    lines = draw_frame(
        [(column_indices + 0.5) / inner_width for _, column_indices in cells],
        [(line_indices + 0.5) / _LINE_COUNT for line_indices, _ in cells],
        inner_width,
        _LINE_COUNT,
        character_set="ascii",
        force_ascii_characters=list("░▒▓█" if can_encode("░▒▓█") else ".:+#"),
    )
    for index, line in enumerate(lines):
        yield f"{line} {y_labels.get(index, '')}"
    yield x_axis.format_tick_line(inner_width)
    yield f"Across: {names[0]}. Up: {names[1]}."
    for marginal, name in zip(marginals, names, strict=True):
        yield from marginal.axis.describe_period(name)
        yield from marginal.describe_hidden_mass(marginal.axis, name)
