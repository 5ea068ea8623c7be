"""The results of `find_modes` and `compare_densities`."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from bandwise._data import Unit
from bandwise._density import Density
from bandwise._inference.mode_test import NO_MODES, ModeEstimates, ModePositions
from bandwise._inference.plots import plot_comparison, plot_modes
from bandwise._inference.two_sample_test import DifferenceEstimates
from bandwise._models.atoms import PointMasses
from bandwise._support import Axis
from bandwise._types import Floats, Ints, Limits, Note, make_readonly_view

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_PRINTED_ITEMS = 6


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _TestResult:
    level: float
    notes: tuple[Note, ...]
    _unit: Unit
    _axis: Axis

    def __getstate__(self) -> dict[str, Any]:
        return {item.name: getattr(self, item.name) for item in fields(self)}

    def _export_positions(self, transformed: Floats) -> Any:
        return make_readonly_view(self._unit.from_floats(self._invert_positions(transformed)))

    def _invert_positions(self, transformed: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return self._axis.inverse_transform_values(transformed)

    def _format_position(self, position: float) -> str:
        is_plain = not (self._unit.name or self._unit.origin)
        return f"{position:.6g}" if is_plain else self._unit.format_position(position)


def _join_items(items: list[str]) -> str:
    return ", ".join(items[:_MAX_PRINTED_ITEMS] + ["..."] * (len(items) > _MAX_PRINTED_ITEMS))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ModeTestResult(_TestResult):
    """The modes that the data support. `bandwise.find_modes` returns one.

    Attributes:
        level: The confidence that the density has at least `count` modes.
        n: The number of observations used.
        notes: What was found in the data and handled.
    """

    n: int
    _estimates: ModeEstimates | None
    _atoms: PointMasses  # floats in the data's units
    _continuous_fraction: float  # of the weight, that the test was run on
    _fit_density: Callable[[], Density]

    @property
    def count(self) -> int:
        """The lower confidence bound on the number of modes. It is 0 if there are only atoms."""
        return len(self._estimates.troughs) + 1 if self._estimates else 0

    @property
    def _positions(self) -> ModePositions:
        return self._estimates.positions if self._estimates else NO_MODES

    @property
    def location(self) -> Any:
        """The location of each mode, in ascending order."""
        return self._export_positions(self._positions.locations)

    @property
    def intervals(self) -> Any:
        """A (low, high) that contains each mode, in shape (count, 2).

        On a circle it lies about its location, and so may extend below 0 or beyond the period.
        """
        return self._export_positions(self._positions.brackets)

    @property
    def mass(self) -> Floats:
        """The fraction of the data between the valleys on each side of each mode."""
        return make_readonly_view(self._positions.masses * self._continuous_fraction)

    @property
    def atoms(self) -> PointMasses:
        """The point masses, as arrays `location` and `mass`. They are not counted as modes."""
        locations, masses = self._atoms
        return PointMasses(
            make_readonly_view(self._unit.from_floats(locations)), make_readonly_view(masses)
        )

    @cached_property
    def _density(self) -> Density:
        return self._fit_density()

    def plot(
        self, ax: "Axes | None" = None, *, limits: Limits | None = None, **style: Any
    ) -> "Axes":
        """Mark the modes on the density, above a map of its significant slopes.

        The map takes the lower part of the area of `ax`, which is returned.
        `limits` is the range to show, and
        `style` goes to the density's line.
        """
        return plot_modes(ax, self._density, self._estimates, limits, style)

    def __repr__(self) -> str:
        locations = _join_items(
            [*map(self._format_position, self._invert_positions(self._positions.locations))]
        )
        atoms = _join_items([*map(self._format_position, self._atoms.location)])
        return (
            f"ModeTestResult(count={self.count}, location=[{locations}], "
            + (f"atoms=[{atoms}], " if atoms else "")
            + f"level={self.level:g})"
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DensityComparison(_TestResult):
    """Whether and where two distributions differ. `bandwise.compare_densities` returns one.

    Attributes:
        level: The confidence that every one of `intervals` has the stated sign.
        n: The numbers of observations used, of x and of y.
        notes: What was found in the data and handled. Each message starts with "x: " or "y: ".
    """

    n: tuple[int, int]
    _estimates: DifferenceEstimates
    _fit_densities: tuple[Callable[[], Density], Callable[[], Density]]

    @property
    def pvalue(self) -> float:
        """The p-value of the hypothesis that x and y have the same distribution."""
        return self._estimates.pvalue

    @property
    def intervals(self) -> Any:
        """The disjoint, closed intervals whose probabilities differ, in shape (count, 2).

        There are none unless `pvalue` is at most 1 - `level`. On a circle, an interval that
        crosses the origin ends beyond the period.
        """
        return self._export_positions(self._estimates.intervals)

    @property
    def sign(self) -> Ints:
        """For each interval, 1 if it is more probable under x, and -1 if under y."""
        return make_readonly_view(self._estimates.signs)

    @property
    def probabilities(self) -> Floats:
        """The fractions of x and of y in each interval, in shape (count, 2)."""
        return make_readonly_view(self._estimates.probabilities)

    @cached_property
    def _densities(self) -> list[Density]:
        return [fit_density() for fit_density in self._fit_densities]

    def plot(
        self,
        ax: "Axes | None" = None,
        *,
        labels: tuple[str, str] = ("x", "y"),
        limits: Limits | None = None,
    ) -> "Axes":
        """Draw both densities, above their smoothed difference and its simultaneous band.

        The difference takes the lower part of the area of `ax`, which is returned.
        `limits` is the range to show.
        """
        return plot_comparison(
            ax, self._densities, self._estimates, self._axis, self.level, labels, limits
        )

    def __repr__(self) -> str:
        intervals = _join_items(
            [
                f"{self._format_position(low)} to {self._format_position(high)}: "
                + ("x > y" if sign > 0 else "x < y")
                for (low, high), sign in zip(
                    self._invert_positions(self._estimates.intervals), self.sign, strict=True
                )
            ]
        )
        return (
            f"DensityComparison(pvalue={self.pvalue:.3g}, intervals=[{intervals}], "
            f"level={self.level:g})"
        )
