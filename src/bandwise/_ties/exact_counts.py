"""The tie diagnosis of data that are too large to sort: a sample, then exact counts of its ties."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bandwise._data import Chunk
from bandwise._data.dataset import FoldJob
from bandwise._summary.value_counts import ValueCounts, ValueHashTable
from bandwise._ties.findings import NO_ATOMS, Atoms
from bandwise._types import Floats, Ints

_MAX_SINGLETON_FRACTION = 1 / 8  # of the sampled rows; heuristic
_MAX_PROBE_COUNT = 4096  # the repeat factor then has a standard error near 1%
_MIN_SPARSE_COUNT = 3  # among mostly distinct values, a pair is neither a heap nor an atom


class TieCounter(NamedTuple):
    """Replaces the sums of a sample's tied values by their sums over all rows, in one pass."""

    sampled: ValueCounts
    sampling_rate: float
    is_dense: bool  # whether the sample has nearly every value, so that all of them are counted
    indices: Ints  # of the values that are counted
    clusters: Atoms  # jittered atoms, whose rows are counted by range
    probe_indices: Ints  # of evenly ranked values that are counted for the repeat factor, or empty

    @classmethod
    def from_sample(
        cls, sampled: ValueCounts, sampling_rate: float, atoms: Atoms, has_duplicates: bool
    ) -> "TieCounter":
        """Return the counter for the `sampled` values, whose diagnosis found `atoms`."""
        singleton_count = np.count_nonzero(sampled.row_counts == 1)
        if singleton_count <= _MAX_SINGLETON_FRACTION * sampled.row_counts.sum():
            indices, is_dense = np.arange(len(sampled.values)), True
        else:
            indices, is_dense = np.flatnonzero(sampled.counts >= _MIN_SPARSE_COUNT), False
        atom_indices = atoms.find_indices(sampled.values)
        is_cluster = np.bincount(atom_indices + 1, minlength=len(atoms.low) + 1)[1:] > 1
        clusters = (
            Atoms(*(column[is_cluster] for column in atoms)) if is_cluster.any() else NO_ATOMS
        )
        is_dense, size = is_dense and clusters is NO_ATOMS, len(sampled.values) * has_duplicates
        probe_indices = np.arange(0, size, size // _MAX_PROBE_COUNT + 1)
        return cls(sampled, sampling_rate, is_dense, indices, clusters, probe_indices)

    @property
    def key_indices(self) -> Ints:
        """The indices of all the values that are counted, ascending."""
        is_key = np.zeros(len(self.sampled.values), bool)
        is_key[self.indices] = is_key[self.probe_indices] = True
        return is_key.nonzero()[0]

    def build_jobs(self) -> dict[str, FoldJob]:
        """Return the jobs for `Dataset.fold_all`."""
        jobs: dict[str, FoldJob] = {}
        if len(keys := self.sampled.values[self.key_indices]):
            table = ValueHashTable.from_values(keys)
            jobs["value_sums"] = table.count_matches, np.add
        if self.clusters is not NO_ATOMS:
            jobs["cluster_sums"] = partial(_sum_cluster_rows, self.clusters), np.add
        return jobs

    def build_value_counts(self, results: dict[str, Any]) -> ValueCounts:
        """Return the sampled values with their sums over all rows: exact, or else estimated."""
        sums = np.array(self.sampled[1:]) / self.sampling_rate
        if len(self.indices):
            rows = self.key_indices.searchsorted(self.indices)
            sums[:, self.indices] = results["value_sums"][rows].T
        if self.clusters is not NO_ATOMS:
            clusters = self.clusters.find_indices(self.sampled.values)
            members = np.flatnonzero(clusters >= 0)
            for column, totals in zip(sums, results["cluster_sums"], strict=True):
                estimates = np.bincount(clusters[members], column[members])
                column[members] *= (totals / estimates)[clusters[members]]
        return ValueCounts(self.sampled.values, *sums)

    def compute_repeat_factor(self, results: dict[str, Any], atoms: Atoms) -> float:
        """Return the mean number of copies of a sampled observation that is not at an atom."""
        sums = results["value_sums"][self.key_indices.searchsorted(self.probe_indices)]
        exact_counts = sums[:, min(sums.shape[1] - 1, 1)]
        values, counts = (
            self.sampled.values[self.probe_indices],
            self.sampled.counts[self.probe_indices],
        )
        weights = counts * (atoms.find_indices(values) < 0)
        return float(weights @ exact_counts / weights.sum())


def _sum_cluster_rows(clusters: Atoms, chunk: Chunk) -> Floats:
    """Return the four sums of `ValueCounts`, with a column for each cluster."""
    groups = clusters.find_indices(chunk.values[:, 0]) + 1
    counts = chunk.counts if chunk.has_counts else np.ones(len(groups))
    weights = chunk.weights if chunk.has_weights else 1.0
    columns = None, counts, counts * weights, counts * weights**2
    return np.array(
        [np.bincount(groups, c, len(clusters.low) + 1)[1:] for c in columns], np.float64
    )
