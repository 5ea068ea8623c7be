"""The assignment of values to rounding levels, and the intervals that they then stand for."""

from typing import NamedTuple

import numpy as np

from bandwise._numerics.inner_product import sum_products
from bandwise._numerics.unique_rows import find_run_starts
from bandwise._ties.contrast import Levels
from bandwise._ties.decomposition import (
    Decomposition,
)
from bandwise._ties.diagnosis import NO_EXCLUSIONS, Exclusions, IntervalLayer
from bandwise._ties.lattice import Lattice
from bandwise._ties.uneven_levels import UnevenLevels
from bandwise._types import Floats, Ints

_MIN_DISPLACEMENT = 0.002  # mean squared offset per row, times its ties, that causes a ripple


class LevelAssignment(NamedTuple):
    """The levels, the first value of each, and the interval of each value's level."""

    levels: Levels
    starts: Ints | None  # None if every value is a level
    lattice: Lattice | None = None
    uneven: UnevenLevels | None = None

    def expand_to_values(self, level_column: Floats, size: int) -> Floats:
        """Return the element of `level_column` for each of the `size` values."""
        return expand_runs(level_column, self.starts, size)


def expand_runs(column: Floats, starts: Ints | None, size: int) -> Floats:
    """Repeat each element of `column` over its run, for runs that cover `size` elements."""
    return column if starts is None else column.repeat(np.diff(starts, append=size))


def assign_levels(
    values: Floats, counts: Floats, lattice: Lattice | None, min_count_for_empty: float
) -> LevelAssignment:
    """Merge the values at each level of `lattice`. Without one, every value is a level."""
    if lattice is None:
        return LevelAssignment(Levels(values, counts, 0.0), None)
    positions, starts = lattice.indices, None
    if lattice.has_shared_levels:
        starts = find_run_starts(positions)
        positions, counts = positions[starts], np.add.reduceat(counts, starts)
    return LevelAssignment(Levels(positions, counts, 1.0, min_count_for_empty), starts, lattice)


def assign_uneven_levels(counts: Floats, uneven: UnevenLevels) -> LevelAssignment:
    """Merge the values at each uneven level, and number the levels consecutively."""
    starts = find_run_starts(uneven.indices)
    levels = Levels(np.arange(float(len(starts))), np.add.reduceat(counts, starts), 1.0)
    return LevelAssignment(levels, starts, uneven=uneven)


def build_layers(
    values: Floats,
    counts: Floats,
    assignment: LevelAssignment,
    parts: Decomposition,
    exclusions: Exclusions,
) -> tuple[IntervalLayer, ...]:
    """Return the layers of heaps, after one for the levels if they are uneven or displaced."""
    lattice, uneven = assignment.lattice, assignment.uneven
    is_displaced = bool(
        lattice
        and not lattice.is_exact
        and sum_products(counts * lattice.offsets, (counts - 1) * lattice.offsets)
        > _MIN_DISPLACEMENT * counts.sum()
    )
    if not (parts.heap_layers or uneven or is_displaced):
        return ()
    size = len(values)
    available = np.ones(size) if exclusions is NO_EXCLUSIONS else 1 - exclusions.total
    if uneven:
        return _build_uneven_layers(uneven, available)
    step = lattice.step if lattice else 1.0
    centers = values - lattice.offsets * step if lattice else values
    level_counts, layers = np.maximum(assignment.levels.counts, 1e-300), []
    for heap_counts, period in parts.heap_layers:
        fractions = np.minimum(
            assignment.expand_to_values(heap_counts / level_counts, size), available
        )
        available = available - fractions
        if fractions.any():
            width = period * step
            layers.append(IntervalLayer(fractions, centers - width / 2, centers + width / 2, width))
    if is_displaced:
        layers.insert(0, IntervalLayer(available, centers - step / 2, centers + step / 2))
    return tuple(layers)


def _build_uneven_layers(uneven: UnevenLevels, fractions: Floats) -> tuple[IntervalLayer, ...]:
    positions, below, above = (column[uneven.indices] for column in uneven[1:4])
    if not uneven.are_bin_midpoints:
        return (IntervalLayer(fractions, positions - below / 2, positions + above / 2),)
    # The edges are unknown, but half of each bin lies on either side of its midpoint.
    return (
        IntervalLayer(fractions / 2, positions - below, positions),
        IntervalLayer(fractions / 2, positions, positions + above),
    )
