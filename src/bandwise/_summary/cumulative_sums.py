"""The weight of a sample of one variable below given values: its empirical distribution."""

from typing import NamedTuple

import numpy as np

from bandwise._data import Chunk
from bandwise._types import Floats, Ints

# Rows of the arrays of sums. The variance is that of the weight, as a Poisson sum.
WEIGHT, VARIANCE, ROW_COUNT = range(3)

# Thresholds for a large sample: evenly spaced ranks, and geometrically spaced ranks in each tail.
_EVEN_RANK_COUNT = 1536
_TAIL_RANK_COUNT = 256
_MAX_EXACT_ROWS = 4096
_NEIGHBOR_ROWS = 40  # empirical: enough to estimate the typical weight if weights are lognormal


class CumulativeSums(NamedTuple):
    """Sums over the rows below, and at or below, each of the ascending `thresholds`.

    `below` and `through` have shape (3, thresholds). The last threshold is at least the maximum.
    """

    thresholds: Floats
    below: Floats
    through: Floats

    def merge_sums(self, other: "CumulativeSums") -> "CumulativeSums":
        """Return the sums over the rows of both."""
        return self._replace(below=self.below + other.below, through=self.through + other.through)

    def normalize_weights(self, variance_factor: float = 1.0) -> "CumulativeSums":
        """Return the sums for a total weight of 1, with the variance multiplied by a factor."""
        total = self.through[WEIGHT, -1]
        factors = np.array([[1 / total], [variance_factor / total / total], [1.0]])
        return self._replace(below=self.below * factors, through=self.through * factors)

    def compute_unit_variances(self, first: Ints, last: Ints, probabilities: Floats) -> Floats:
        """Return 1 / n for the binomial size n that matches the variance of each window's weight.

        The windows run from threshold `first` to `last`, and have these `probabilities`.
        """
        total = self.through[VARIANCE, -1]
        if np.abs(self.through[VARIANCE] - total * self.through[WEIGHT]).max() < 1e-9 * total:
            return np.full(len(first), total)  # equal weights
        start, end = np.zeros_like(first), np.full_like(last, len(self.thresholds) - 1)
        outer_weights = (
            self._compute_local_weights(start, first),
            self._compute_local_weights(last, end),
        )
        outer_masses = np.array([self.below[WEIGHT, first], 1 - self.through[WEIGHT, last]]).clip(
            1e-12
        )
        outside = (outer_masses * outer_weights).sum(axis=0) / outer_masses.sum(axis=0)
        return (1 - probabilities) * self._compute_local_weights(
            first, last
        ) + probabilities * outside

    def _compute_local_weights(self, first: Ints, last: Ints) -> Floats:
        """Return variance over weight in the windows from threshold `first` to `last`.

        That is the typical weight of an observation. A window with few rows may by chance lack
        the heavy ones, so the result is at least that of the window widened on both sides.
        """
        inside = self.through[:, last] - self.below[:, first]
        row_counts = self.through[ROW_COUNT]
        start = row_counts.searchsorted(self.below[ROW_COUNT, first] - _NEIGHBOR_ROWS, "right")
        end = row_counts.searchsorted(row_counts[last] + _NEIGHBOR_ROWS)
        widened = self.through[:, end.clip(max=len(row_counts) - 1)] - self.below[:, start]
        with np.errstate(all="ignore"):
            ratios = [sums[VARIANCE] / sums[WEIGHT] for sums in (inside, widened)]
        # In an empty window, the difference of the sums is rounding error.
        ratios[0][inside[WEIGHT] < 1e-12] = 0
        return np.fmin(np.fmax(*ratios), 1.0)


class SortedRows(NamedTuple):
    """The values of some rows in ascending order, and cumulative sums that start at 0."""

    values: Floats
    sums: Floats | None = None  # shape (3, rows + 1); None if every row has weight 1

    @classmethod
    def from_chunk(cls, chunk: Chunk, is_repeat: "np.ndarray | bool" = False) -> "SortedRows":
        """Sort a chunk without missing values.

        Where `is_repeat` holds, rows with equal values are copies of one observation, and so
        their variance is that of a single heavier row.
        """
        values, masses = chunk.values[:, 0], chunk.compute_masses()
        if not chunk.is_weighted and not np.any(is_repeat):
            return cls(np.sort(values))
        order = values.argsort()
        values = values[order]
        masses = masses[order] if chunk.is_weighted else np.ones(len(values))
        variances = masses * chunk.weights[order] if chunk.has_weights else masses
        row_counts = chunk.counts[order] if chunk.has_counts else np.ones(len(values))
        if np.any(is_repeat):
            starts = np.flatnonzero(np.r_[True, values[1:] != values[:-1]])
            is_repeat = np.broadcast_to(is_repeat, values.shape)[order[starts]]
            values = values[starts]
            masses, variances, row_counts = np.add.reduceat(
                [masses, variances, row_counts], starts, 1
            )
            variances = np.where(is_repeat, masses * masses, variances)
            row_counts = np.where(is_repeat, 1.0, row_counts)
        sums = np.zeros((3, len(values) + 1))
        np.cumsum([masses, variances, row_counts], axis=1, out=sums[:, 1:])
        return cls(values, sums)

    def compute_sums(self, thresholds: Floats) -> CumulativeSums:
        """Return the sums at the ascending `thresholds`."""
        ranks = self.values.searchsorted(thresholds), self.values.searchsorted(thresholds, "right")
        if self.sums is None:
            return CumulativeSums(thresholds, *(rank * np.ones((3, 1)) for rank in ranks))
        return CumulativeSums(thresholds, *(self.sums[:, rank] for rank in ranks))

    def choose_thresholds(self) -> Floats:
        """Return values that resolve the distribution: all of them, if they are few."""
        count = len(self.values)
        if count <= _MAX_EXACT_ROWS:
            return self.values
        tail = ((count / 32) ** (np.arange(_TAIL_RANK_COUNT) / _TAIL_RANK_COUNT)).astype(
            np.intp
        ) - 1
        even = np.arange(_EVEN_RANK_COUNT) * count // _EVEN_RANK_COUNT
        return self.values[np.concatenate([tail, even, count - 1 - tail])]
