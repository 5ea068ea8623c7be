"""The distribution function of a sample's continuous part, without the effects of ties."""

from typing import NamedTuple

import numpy as np

from bandwise._summary.cumulative_sums import VARIANCE, WEIGHT, CumulativeSums
from bandwise._ties import TieFindings
from bandwise._types import Floats

_CUT_WINDOW_MASS = 0.05  # a circle is cut in the middle of the widest arc with this probability


class ContinuousCdf(NamedTuple):
    """A piecewise linear distribution function, and the cumulative variance of its increments."""

    positions: Floats
    probabilities: Floats
    variances: Floats
    mass: float  # the fraction of the sample's weight that is not in atoms

    @property
    def effective_size(self) -> float:
        """The number of equally weighted rows with the same variance."""
        return 1 / float(self.variances[-1])

    def compute_quantiles(self, probabilities: Floats) -> Floats:
        """Return the positions at which the function reaches `probabilities`."""
        return np.interp(probabilities, self.probabilities, self.positions)


def build_continuous_cdf(
    sums: CumulativeSums, ties: TieFindings, period: float | None
) -> ContinuousCdf | None:
    """Remove the atoms, and spread rounded values. Return None if nothing remains.

    Heaped data are convolved with a uniform density as wide as the heaps' spacing. That removes
    any pattern with this period, and cannot add a mode to a unimodal density.
    """
    thresholds = sums.thresholds
    # Alternating cells: a threshold, then the open interval up to the next.
    cumulative = np.stack([sums.below[:2], sums.through[:2]], axis=2).reshape(2, -1)
    cells, edges = np.diff(cumulative), thresholds.repeat(2)
    low, high = edges[:-1], edges[1:]
    if len(ties.atoms.locations):
        atoms_only = ties._replace(boundary_levels=())
        cells = cells * atoms_only.compute_continuous_fractions(low / 2 + high / 2)
    mass = float(cells[WEIGHT].sum())
    if mass < 1e-12:
        return None
    cells /= [[mass], [mass * mass]]
    if period:
        shifts = np.where(low < find_circle_cut(low, cells[WEIGHT], period), period, 0.0)
        order = np.roll(np.arange(len(low)), -np.count_nonzero(shifts))
        low, high, cells = (low + shifts)[order], (high + shifts)[order], cells[:, order]

    step, spacing = ties.rounding_step, ties.heaping_period
    if step or spacing:
        # An open interval contains only the levels strictly between its two thresholds.
        widths = np.hypot(
            np.maximum(high - low - step, step),
            np.sqrt(max(spacing - step, 0.0)) * np.sqrt(spacing + step),
        )
        positions, cumulative = _sum_uniform_cells(low / 2 + high / 2, widths, cells)
    else:
        # Uneven levels reach halfway to their neighbors. An exact value is the middle of its jump.
        is_knot = (low < high) if ties.resolution else (low == high)
        is_knot[[0, -1]] = True
        positions = (low / 2 + high / 2)[is_knot]
        cumulative = (cells.cumsum(axis=1) - cells / 2)[:, is_knot]
        if ties.resolution and len(positions) > 2:
            positions[[0, -1]] = 2 * positions[[0, -1]] - positions[[1, -2]]
            cumulative[:, 0], cumulative[:, -1] = 0, cells.sum(axis=1)
    cumulative -= cumulative[:, :1]
    if not cumulative[:, -1].min() > 0:
        return None
    cumulative /= cumulative[:, -1:]
    # Drop the thresholds, such as an atom's, that lie outside the continuous part.
    first = cumulative[WEIGHT].searchsorted(1e-15, "right") - 1
    inside = slice(first, cumulative[WEIGHT].searchsorted(1 - 1e-15) + 1)
    variances = cumulative[VARIANCE, inside] * cells[VARIANCE].sum()
    return ContinuousCdf(positions[inside], cumulative[WEIGHT, inside], variances, mass)


def find_circle_cut(positions: Floats, masses: Floats, period: float) -> float:
    """Return the position that follows the largest gap in the sparsest arc of the circle."""
    positions, masses = positions[masses > 0], masses[masses > 0]
    unrolled = np.r_[positions, positions + period]
    cumulative = np.tile(masses, 2).cumsum()
    ends = cumulative.searchsorted(cumulative[: len(masses)] + _CUT_WINDOW_MASS * masses.sum())
    start = int((unrolled[ends] - positions).argmax())
    index = start + 1 + int(np.diff(unrolled[start : ends[start] + 1]).argmax())
    return float(positions[index % len(positions)])


def _sum_uniform_cells(centers: Floats, widths: Floats, cells: Floats) -> tuple[Floats, Floats]:
    """Return the knots and cumulative sums of overlapping uniform densities."""
    is_occupied = cells[WEIGHT] > 0
    centers, widths, cells = centers[is_occupied], widths[is_occupied], cells[:, is_occupied]
    positions = np.r_[centers - widths / 2, centers + widths / 2]
    order = positions.argsort(kind="stable")
    positions, unit = positions[order], widths.min()
    heights = cells * (unit / widths)
    densities = np.c_[heights, -heights][:, order].cumsum(axis=1)[:, :-1]
    # In a gap the density is exactly 0, whatever rounding error the sum has accumulated.
    is_covered = np.where(order < len(centers), 1, -1).cumsum()[:-1] > 0
    increments = np.maximum(densities, 0) * (np.diff(positions) * is_covered / unit)
    return positions, np.c_[np.zeros(2), increments.cumsum(axis=1)]
