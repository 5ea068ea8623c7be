"""Densities drawn in characters: a curve for one variable, and a shaded map for two."""

from bandwise._cli.chart.axis import ChartAxis, merge_axes
from bandwise._cli.chart.curve import draw_curve
from bandwise._cli.chart.distribution import (
    TabulatedDistribution,
    choose_axis,
    tabulate_distribution,
)
from bandwise._cli.chart.shaded_map import draw_map

__all__ = [
    "ChartAxis",
    "TabulatedDistribution",
    "choose_axis",
    "draw_curve",
    "draw_map",
    "merge_axes",
    "tabulate_distribution",
]
