"""The chart of one variable: a curve for the continuous part, and a stem for each atom."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from bandwise._cli.chart.axis import ChartAxis, choose_round_numbers
from bandwise._cli.chart.distribution import MIN_VISIBLE_MASS, TabulatedDistribution
from bandwise._cli.chart.frame import draw_frame
from bandwise._cli.formatting import choose_time_unit, format_number, format_percentage
from bandwise._cli.terminal import can_encode
from bandwise._types import Floats

_LINE_COUNT = 10
_MAX_Y_TICK_COUNT = 4
# Fixed widths of the labels at the left and right, so that the charts of groups align.
_DENSITY_LABEL_WIDTH, _MASS_LABEL_WIDTH = 8, 6
# Heuristic: beside a curve, the top of the atoms' scale is at least this mass.
_MIN_TOP_ATOM_MASS = 0.25
_EDGE_INSET = 1e-9  # uniplot omits points on the upper limit


def draw_curve(distribution: TabulatedDistribution, axis: ChartAxis, width: int) -> Iterator[str]:
    """Yield the lines of the chart, at most `width` columns wide."""
    if not axis.is_drawable:
        return
    inner_width = width - _DENSITY_LABEL_WIDTH - _MASS_LABEL_WIDTH - 3
    masses = np.maximum(distribution.compute_cell_masses(axis, 2 * inner_width), 0)
    has_curve = masses.sum() > MIN_VISIBLE_MASS
    lines = _draw_heights(masses / masses.max() if has_curve else masses[:0], inner_width)
    density_labels, mass_labels, captions = {}, {}, []
    if has_curve:
        per_name, unit_fraction = _get_density_unit(axis)
        max_density = float(masses.max()) * len(masses) * unit_fraction
        density_labels = _compute_y_labels(max_density, lambda value: format_number(value, 3))
        captions += [f"Density is per {per_name}."] if per_name else []
    fractions, atom_masses = distribution.find_visible_atoms(axis)
    if len(atom_masses):
        stem = "┃" if can_encode("┃") else "#"
        column_indices = np.minimum((fractions * inner_width).astype(int), inner_width - 1)
        column_masses = np.bincount(column_indices, atom_masses)
        top_mass = max(column_masses.max(), _MIN_TOP_ATOM_MASS * has_curve)
        _draw_stems(lines, column_masses / top_mass, stem)
        mass_labels = _compute_y_labels(top_mass, format_percentage)
        captions.append(f"{stem} is an atom, on the scale at the right.")
    for index, line in enumerate(lines):
        left, right = density_labels.get(index, ""), mass_labels.get(index, "")
        yield f"{left:>{_DENSITY_LABEL_WIDTH}} {line} {right}"
    indent = " " * (_DENSITY_LABEL_WIDTH + 1)
    yield indent + axis.format_tick_line(inner_width)
    captions += axis.describe_period("the estimate")
    captions += distribution.describe_hidden_mass(axis, "the estimate")
    yield from (indent + caption for caption in captions)


def _draw_heights(heights: Floats, width: int) -> list[str]:
    """Draw a curve through heights in [0, 1] at two points a column, or an empty frame."""
    style: dict[str, Any] = {}
    if not can_encode("▞"):
        style = {"character_set": "ascii", "force_ascii_characters": ["*"]}
    if not len(heights):
        return draw_frame([-1.0], [-1.0], width, _LINE_COUNT, **style)
    centers = (np.arange(len(heights)) + 0.5) / len(heights)
    # Points dense enough to join on any slope, since uniplot's own lines take seconds to compile.
    xs = np.linspace(centers[0], centers[-1], 2 * _LINE_COUNT * (len(heights) - 1) + 1)
    ys = np.interp(xs, centers, np.clip(heights, _EDGE_INSET, 1 - _EDGE_INSET))
    return draw_frame(xs, ys, width, _LINE_COUNT, **style)


def _draw_stems(lines: list[str], heights: Floats, stem: str) -> None:
    """Overwrite each column of the frame with a stem of a height in [0, 1]."""
    for column_index in np.flatnonzero(heights):
        for line_offset in range(max(1, round(heights[column_index] * _LINE_COUNT))):
            line = lines[_LINE_COUNT - line_offset]
            lines[_LINE_COUNT - line_offset] = (
                line[: column_index + 1] + stem + line[column_index + 2 :]
            )


def _get_density_unit(axis: ChartAxis) -> tuple[str | None, float]:
    """Return the length that the density is per: its name, and its fraction of the axis."""
    if axis.is_log:
        return "factor of 10", 1 / (math.log10(axis.high) - math.log10(axis.low))
    unit_fraction = 0.5 / (axis.high / 2 - axis.low / 2)
    if axis.unit.name is None:
        return None, unit_fraction
    name, seconds = choose_time_unit((axis.high - axis.low) * axis.unit.seconds)
    return name.removesuffix("s"), unit_fraction * seconds / axis.unit.seconds


def _compute_y_labels(top: float, format_label: Callable[[float], str]) -> dict[int, str]:
    """Return labels of round values in [0, top], by the index of the line that contains each."""
    if not 0 < top < math.inf:
        return {}
    return {
        _LINE_COUNT - min(int(value / top * _LINE_COUNT), _LINE_COUNT - 1): format_label(value)
        for value in choose_round_numbers(0, top, _MAX_Y_TICK_COUNT + 1).tolist()
    }
