"""The choice of a few nodes at which a piecewise linear function follows a density."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bandwise._types import Floats, Ints

# Each round splits this fraction of the cells at most, and none whose error is below this fraction
# of the largest. That is nearly greedy, in a logarithmic number of rounds (heuristic).
_SPLIT_FRACTION, _MIN_RELATIVE_ERROR = 0.4, 0.01
_COMPENSATION_FACTORS = 1.02 ** np.array(sorted(range(-20, 21), key=abs))  # the mildest first
_NODES_PER_PEAK = 3  # a node on a peak needs one at each foot, or its chords overshoot
# Bisection stops once the nodes leave this much mass in doubt, or at the precision of a float.
_MASS_TOLERANCE, _MAX_BISECTIONS = 5e-4, 52
_MIN_FIXED_PEAK_HEIGHT = 0.05  # relative to the highest node; a lower peak's node may be moved


def select_nodes(
    positions: Floats,
    densities: Floats,
    cumulative: Floats,
    count: int,
    compute_density: Callable[[Floats], Floats],
) -> Floats:
    """Return `count` increasing nodes that resolve the heaviest peaks and preserve the mass.

    `positions` resolve the peaks that matter, and `cumulative` is the integral up to each. Half of
    the nodes greedily reduce the L1 error of linear interpolation. Each cell between those then
    gets one node, placed so that the trapezoidal rule gives the cell's mass. A tail with more
    isolated peaks than there are nodes is thus represented by its average height.
    """
    indices, half_widths = np.array([0, len(positions) - 1]), np.diff(positions) / 2
    table = _Table(positions, densities, np.diff(cumulative), half_widths)
    while True:
        cells = _CellErrors(table, indices)
        errors = np.where(cells.lengths > 1, cells.absolute_errors, -1.0)
        budget = count // 2 + 1 - len(indices)
        if budget < _NODES_PER_PEAK:  # too few for another peak, so only lower the chords
            errors[cells.signed_errors > 0] = -1.0
        split_count = min(-(-budget // _NODES_PER_PEAK), int(_SPLIT_FRACTION * len(errors)) + 1)
        worst = np.argsort(-errors, kind="stable")[:split_count]
        worst = worst[errors[worst] >= _MIN_RELATIVE_ERROR * max(errors.max(), 0.0)]
        if not len(worst):
            break
        indices = np.sort(np.concatenate([indices, cells.extreme_indices[worst]]))
    order = np.argsort(-np.abs(cells.signed_errors), kind="stable")
    balancing_nodes = cells.find_balancing_nodes(compute_density)[order[: count - len(indices)]]
    return _pad_nodes(np.union1d(positions[indices], balancing_nodes), count)


def correct_integral(positions: Floats, densities: Floats, indices: Ints, tolerance: float) -> Ints:
    """Move a few of the nodes `positions[indices]`, until their trapezoidal integral is near 1.

    Each step moves the one node, between its neighbors, that leaves the least error. The ends and
    the high peaks stay.
    """
    indices, candidates = indices.copy(), np.arange(len(positions))
    heights = densities[indices]
    is_peak = (heights >= np.roll(heights, 1)) & (heights >= np.roll(heights, -1))
    is_fixed = is_peak & (heights > _MIN_FIXED_PEAK_HEIGHT * heights.max())
    is_fixed[[0, -1]] = True

    def integrate_cells(left: Ints, right: Ints) -> Floats:
        return (positions[right] - positions[left]) * (densities[left] + densities[right]) / 2

    for _ in indices:
        masses = integrate_cells(indices[:-1], indices[1:])
        if abs(error := masses.sum() - 1) <= tolerance:
            break
        # A candidate may replace the node on either side of it.
        following = indices.searchsorted(candidates)
        moved = np.array([following, following - 1]).clip(1, len(indices) - 2)
        left, right = indices[moved - 1], indices[moved + 1]
        new_masses = integrate_cells(left, candidates) + integrate_cells(candidates, right)
        errors = np.abs(error + new_masses - masses[moved - 1] - masses[moved])
        errors[is_fixed[moved] | (candidates <= left) | (candidates >= right)] = np.inf
        side, candidate = np.unravel_index(errors.argmin(), errors.shape)
        if not errors[side, candidate] < abs(error):
            break
        indices[moved[side, candidate]] = candidate
    return indices


class _Table(NamedTuple):
    positions: Floats
    densities: Floats
    masses: Floats  # of the panel between each two positions
    half_widths: Floats


class _CellErrors:
    """The errors of linear interpolation between the nodes `positions[indices]`."""

    def __init__(self, table: _Table, indices: Ints) -> None:
        positions, densities, masses, half_widths = table
        self.positions, self.indices, starts = positions, indices, indices[:-1]
        self.nodes, self.node_densities = positions[indices], densities[indices]
        self.lengths = lengths = indices[1:] - starts
        self.widths, self.rises = np.diff(self.nodes), np.diff(self.node_densities)
        cells = np.arange(len(starts)).repeat(lengths)
        chords = np.append(self._interpolate_nodes(positions[:-1], cells), densities[-1])
        self.deviations = deviations = densities - chords
        panel_errors = masses - (chords[:-1] + chords[1:]) * half_widths
        self.absolute_errors = np.add.reduceat(np.abs(panel_errors), starts)
        self.signed_errors = np.add.reduceat(panel_errors, starts)
        # In each cell, the interior position that deviates most in the direction of the error.
        self.signs = np.where(self.signed_errors < 0, -1.0, 1.0)
        directed = deviations[:-1] * self.signs.repeat(lengths)
        directed[starts] = -np.inf
        (candidates,) = (
            directed == np.maximum.reduceat(directed, starts).repeat(lengths)
        ).nonzero()
        self.extreme_indices = candidates[candidates.searchsorted(starts)]

    def _interpolate_nodes(self, positions: Floats, cells: Ints) -> Floats:
        """Unlike `np.interp`, this forms no slope, which overflows for data of a tiny scale."""
        fractions = (positions - self.nodes[cells]) / self.widths[cells]
        return self.node_densities[cells] + self.rises[cells] * fractions

    def find_balancing_nodes(self, compute_density: Callable[[Floats], Floats]) -> Floats:
        """Return the node in each cell that best cancels its signed error."""
        # A node that deviates from the chord by d adds d * width / 2 to the integral.
        half_widths, cells = self.widths / 2, np.arange(len(self.widths))
        capacities = np.maximum(self.signs * self.deviations[self.extreme_indices], 0) * half_widths
        # Cells with spare capacity make up for those that cannot cancel their whole error.
        factors = _COMPENSATION_FACTORS[:, None] ** self.signs
        corrections = np.minimum(np.abs(self.signed_errors) * factors, capacities)
        residuals = np.abs(corrections @ self.signs - self.signed_errors.sum())
        targets = corrections[np.maximum(residuals, _MASS_TOLERANCE).argmin()] / half_widths
        # Bracket it between two adjacent positions. At the end of a cell the deviation is 0.
        inner, starts, stops = self.extreme_indices, self.indices[:-1], self.indices[1:]
        outer = np.where(inner - starts < stops - inner, stops, starts)
        while (is_wide := np.abs(outer - inner) > 1).any():
            index = (inner + outer) // 2
            is_enough = self.signs * self.deviations[index] >= targets
            inner = np.where(is_wide & is_enough, index, inner)
            outer = np.where(is_wide & ~is_enough, index, outer)
        extreme, end = self.positions[inner], self.positions[outer]
        deviations = self.deviations[inner]
        for _ in range(_MAX_BISECTIONS):
            if np.maximum(self.signs * deviations - targets, 0) @ half_widths < _MASS_TOLERANCE:
                break
            middle = extreme + (end - extreme) / 2
            trials = compute_density(middle) - self._interpolate_nodes(middle, cells)
            is_enough = self.signs * trials >= targets
            extreme, end = np.where(is_enough, middle, extreme), np.where(is_enough, end, middle)
            deviations = np.where(is_enough, trials, deviations)
        return extreme


def _pad_nodes(nodes: Floats, count: int) -> Floats:
    """Bisect the narrowest cells, which are already accurate, until there are `count` nodes."""
    while len(nodes) < count:
        midpoints = nodes[:-1] + np.diff(nodes) / 2
        is_distinct = (nodes[:-1] < midpoints) & (midpoints < nodes[1:])
        order = np.lexsort((np.diff(nodes), ~is_distinct))
        nodes = np.sort(np.r_[nodes, midpoints[order[: count - len(nodes)]]])
    return nodes
