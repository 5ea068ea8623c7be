"""A compact table of one variable's distribution.

A table replaces the `Density` while groups wait for their shared axis, so that the rows of every
group are not in memory at once.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bandwise._cli.chart.axis import ChartAxis
from bandwise._cli.formatting import format_percentage
from bandwise._data import Unit
from bandwise._types import Floats

if TYPE_CHECKING:
    from bandwise import Density

_QUANTILE_PROBABILITIES = np.clip(np.linspace(0, 1, 1001), 1e-5, 1 - 1e-5)
_FINE_CELL_COUNT = 1600  # at least eight to a cell of the widest chart
_MIN_UNREPORTED_MASS = 0.985
MIN_VISIBLE_MASS = 1e-6  # the accuracy of `Density.cdf`

# (low, high) in the data's own type; None leaves an end at its default.
Limits = tuple[Any, Any]


class TabulatedDistribution(NamedTuple):
    """The distribution function of the continuous part, the atoms, and the default axis."""

    positions: Floats
    cumulative_masses: Floats
    atom_positions: Floats
    atom_masses: Floats
    axis: ChartAxis

    def compute_cell_masses(self, axis: ChartAxis, cell_count: int) -> Floats:
        """Return the continuous mass in each cell. Unlike point values, these miss no peak."""
        fractions = np.maximum(axis.to_fractions(self.positions), -1e300)
        edges = np.linspace(0, 1, cell_count + 1)
        return np.diff(np.interp(edges, np.minimum(fractions, 1e300), self.cumulative_masses))

    def find_visible_atoms(self, axis: ChartAxis) -> tuple[Floats, Floats]:
        """Return the fraction of the axis's length, and the mass, of each atom in its range."""
        fractions = axis.to_fractions(self.atom_positions)
        is_visible = (fractions >= 0) & (fractions <= 1)
        return fractions[is_visible], self.atom_masses[is_visible]

    def describe_hidden_mass(self, axis: ChartAxis, name: str) -> Iterator[str]:
        """Yield a caption if a notable fraction of the mass is outside the axis's range."""
        mass = self.compute_cell_masses(axis, 1)[0] + self.find_visible_atoms(axis)[1].sum()
        if mass < _MIN_UNREPORTED_MASS:
            yield f"The chart holds {format_percentage(mass)} of {name}; the rest lies beyond."


def choose_axis(density: "Density", unit: Unit, limits: Limits | None) -> ChartAxis:
    """Return the axis that `density.plot` would show, as floats in `unit`, within `limits`."""
    from bandwise._analysis.plots import PlotBuilder  # imports numba

    builder = PlotBuilder(density.model, density.bandwidth, (), density.method == "adaptive")
    view = builder.build_view(0, None, None)
    ends = [view.low, view.high]
    if unit != view.unit:  # the origins differ
        ends = unit.to_floats(view.unit.from_floats(np.array(ends))).tolist()
    given_low, given_high = limits or (None, None)
    low = ends[0] if given_low is None else float(unit.to_floats(given_low))
    high = ends[1] if given_high is None else float(unit.to_floats(given_high))
    if low >= high:  # one limit lies beyond the other end's default, so keep the default width
        width = ends[1] - ends[0]
        low, high = (high - width, high) if given_low is None else (low, low + width)
    log_low = low
    if low <= 0 and given_low is None:  # the estimate of positive data may extend below 0
        log_low = float(density.model.sample.rows.values.min()) / 2
    return ChartAxis(low, high, view.is_log and low > 0, view.period, unit, log_low)


def tabulate_distribution(
    density: "Density", unit: Unit, limits: Limits | None
) -> TabulatedDistribution:
    """Evaluate the cdf of one variable along its own axis, and at quantiles that reach beyond."""
    axis = choose_axis(density, unit, limits)
    quantiles = unit.to_floats(density.ppf(_QUANTILE_PROBABILITIES))
    positions = np.union1d(quantiles, axis.compute_cell_edges(_FINE_CELL_COUNT))
    points = unit.from_floats(positions[np.isfinite(positions)])
    positions = unit.to_floats(points)  # times and large integers have been rounded
    atom_positions, atom_masses = unit.to_floats(density.atoms.location), density.atoms.mass
    atoms_below = np.r_[0, atom_masses.cumsum()][atom_positions.searchsorted(positions, "right")]
    cumulative_masses = density.cdf(points) - atoms_below
    return TabulatedDistribution(positions, cumulative_masses, atom_positions, atom_masses, axis)
