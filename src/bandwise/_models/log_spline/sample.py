"""`ContinuousSample`: what a fit reads of one variable, in memory or streamed."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from bandwise._types import Floats


class Rounding(NamedTuple):
    """The intervals that rounded values stand for. No bin edge may lie inside one.

    Otherwise the fit would resolve the levels of a large sample as a staircase.
    """

    low: Floats  # increasing
    high: Floats
    step: float = 0.0  # if positive, the intervals repeat with this period, observed or not

    def snap_edges(self, edges: Floats) -> Floats:
        """Move each edge that lies inside an interval to the nearer end of that interval."""
        index = np.maximum(self.low.searchsorted(edges, "right") - 1, 0)
        low, high = self.low[index], self.high[index]
        if self.step:
            # Snap to the ends that the observed levels have, to the last bit.
            snapped = low + np.rint((edges - low) / self.step) * self.step
            following = self.low[np.minimum(index + 1, len(self.low) - 1)]
            return np.where(np.abs(snapped - following) < self.step / 2, following, snapped)
        is_inside = (edges > low) & (edges < high)
        return np.where(is_inside, np.where(edges - low < high - edges, low, high), edges)


class ContinuousSample(NamedTuple):
    """One variable without its atoms.

    Attributes:
        positions: Nondecreasing points, from the lowest possible true value to the highest.
        probabilities: The empirical distribution function at `positions`, from 0 to 1. It may come
            from a subsample, because it determines only the bins and the candidate edges.
        size: The effective number of independent observations.
        quantile_size: The lesser of `size` and the number of rows behind `probabilities`.
        compute_masses: Maps increasing edges to two rows: the total weight in each bin, and the
            total squared weight.
        is_weighted: Whether the weights are unequal.
        rounding: None for exact values.
        heaping_period: If positive, the bin widths are multiples of it, so that they hide the
            ripple that remains after heaps are spread.
    """

    positions: Floats
    probabilities: Floats
    size: float
    quantile_size: float
    compute_masses: Callable[[Floats], Floats]
    is_weighted: bool = False
    rounding: Rounding | None = None
    heaping_period: float = 0.0

    @classmethod
    def from_values(cls, values: Floats, weights: Floats | None = None) -> "ContinuousSample":
        """Return the sample of independent, exactly recorded `values`, not all equal."""
        order = values.argsort()
        values, masses = values[order], np.ones(len(values)) if weights is None else weights[order]
        sums = np.stack([masses, masses * masses])
        size = float(masses.sum() ** 2 / sums[1].sum())
        compute_masses = partial(sum_sorted_points, values, sums)
        probabilities = compute_plotting_positions(masses)
        return cls(values, probabilities, size, size, compute_masses, weights is not None)

    def compute_quantiles(self, probabilities: Floats) -> Floats:
        """Return the empirical quantiles."""
        return np.interp(probabilities, self.probabilities, self.positions)


def compute_plotting_positions(masses: Floats) -> Floats:
    """Return the mass below the middle of each of `masses`, rescaled to run from 0 to 1."""
    midpoints = masses.cumsum() - masses / 2
    probabilities: Floats = (midpoints - midpoints[0]) / (midpoints[-1] - midpoints[0])
    return probabilities


def sum_sorted_points(values: Floats, sums: Floats, edges: Floats) -> Floats:
    """Return each row of `sums` totaled by bin. The outer bins include the values beyond them."""
    starts = np.concatenate([[0], values.searchsorted(edges[1:-1]), [len(values)]])
    totals = np.zeros((len(sums), len(edges) - 1))
    is_occupied = starts[1:] > starts[:-1]
    if len(values):
        totals[:, is_occupied] = np.add.reduceat(sums, starts[:-1][is_occupied], axis=1)
    return totals


def sum_intervals(low: Floats, high: Floats, sums: Floats, edges: Floats) -> Floats:
    """Return each row of `sums` totaled by bin, with column k spread over [low[k], high[k]]."""
    inner_edges = edges[1:-1]
    first, last = inner_edges.searchsorted(low, "right"), inner_edges.searchsorted(high)
    piece_counts = np.maximum(last - first, 0) + 1
    intervals = np.arange(len(low)).repeat(piece_counts)
    offsets = piece_counts.cumsum() - piece_counts
    bins = np.arange(len(intervals)) + (first - offsets)[intervals]
    limits = np.concatenate([[-np.inf], inner_edges, [np.inf]])
    low, high = low[intervals], high[intervals]
    shares = (np.minimum(high, limits[bins + 1]) - np.maximum(low, limits[bins])) / (high - low)
    return np.array([np.bincount(bins, row[intervals] * shares, len(edges) - 1) for row in sums])
