"""What the tie diagnosis found in one variable, as small immutable records.

Values and lengths are on the axis's transformed scale, as the rows of a `Chunk` are.
"""

from typing import NamedTuple

import numpy as np

from bandwise._data.dataset import EMPTY_ARRAY
from bandwise._types import Floats, Ints

# A Gaussian kernel of h steps leaves a ripple of 2 exp(-2 pi^2 h^2): 0.16% at h = 0.6.
RIPPLE_FREE_STEPS = 0.6
# Two Gaussians half a step apart cancel that ripple and leave its second harmonic. With a total
# standard deviation of h steps, that is 2 exp(-8 pi^2 (h^2 - 1/16)): 0.09% at h = 0.4.
MIN_SPLIT_KERNEL_STEPS = 0.4


def find_range_indices(low: Floats, high: Floats, values: Floats) -> Ints:
    """Return the index of the ascending range [`low`, `high`] that contains each value, or -1."""
    indices = low.searchsorted(values, "right") - 1
    if len(low):
        indices[~(values <= high[indices])] = -1
    return indices


class Atoms(NamedTuple):
    """Point masses in ascending order.

    An atom consists of the fraction `fractions` of the weight of the rows in [`low`, `high`]. That
    range is one value unless the atom is jittered, and the fraction is 1 unless the atom lies on a
    rounding level, where the rest belongs to the continuous part.
    """

    locations: Floats = EMPTY_ARRAY
    low: Floats = EMPTY_ARRAY
    high: Floats = EMPTY_ARRAY
    fractions: Floats = EMPTY_ARRAY
    probabilities: Floats = EMPTY_ARRAY  # fractions of the whole sample's weight

    def find_indices(self, values: Floats) -> Ints:
        """Return the index of the atom whose range contains each of `values`, or -1."""
        return find_range_indices(self.low, self.high, values)


NO_ATOMS = Atoms()


class BoundaryLevel(NamedTuple):
    """A rounding level whose interval extends beyond a reflecting bound.

    Only `retained_fraction` of the weight of the rows in [`low`, `high`] stands for values inside
    the bound. Reflecting all of it would make the estimate too high at the bound.
    """

    low: float
    high: float
    retained_fraction: float


class TieFindings(NamedTuple):
    """The causes of the ties in one variable. The defaults describe untied data."""

    rounding_step: float = 0.0  # 0 unless the levels are evenly spaced
    resolution: float = 0.0  # `rounding_step`, or the median interval of uneven levels
    min_bandwidth: float = 0.0  # below this, the estimate has a visible ripple
    heaping_period: float = 0.0  # the widest spacing of heaps
    atoms: Atoms = NO_ATOMS
    boundary_levels: tuple[BoundaryLevel, ...] = ()
    repeat_factor: float = 1.0  # duplicate rows multiply the estimate's variance by this

    def compute_continuous_fractions(self, values: Floats) -> Floats:
        """Return the fraction of each row's weight that belongs to the continuous part.

        The fraction removed at `boundary_levels` is not an atom: normalize the weights afterwards.
        """
        fractions = np.append(1 - self.atoms.fractions, 1.0)[self.atoms.find_indices(values)]
        for level in self.boundary_levels:
            fractions[(values >= level.low) & (values <= level.high)] *= level.retained_fraction
        return fractions

    def compute_split_offset(self, h: float) -> float:
        """Return the offset at which to split each row in two, or 0 if `h` leaves no ripple."""
        step = self.rounding_step
        return (
            step / 4
            if MIN_SPLIT_KERNEL_STEPS * step * (1 - 1e-9) <= h < RIPPLE_FREE_STEPS * step
            else 0.0
        )


NO_FINDINGS = TieFindings()


class WeightedIntervals(NamedTuple):
    """The continuous part of a sample, as weight spread uniformly over overlapping intervals.

    `low` equals `high` for a value that was recorded exactly. The part of an interval that lies
    beyond a bound belongs inside it.
    """

    low: Floats
    high: Floats
    counts: Floats
    weight_sums: Floats
    squared_weight_sums: Floats
    value_indices: Ints  # into the `ValueCounts`; a heaped value has several intervals
