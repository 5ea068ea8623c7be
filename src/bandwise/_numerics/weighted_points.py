"""Distinct weighted points in several dimensions."""

import math
from typing import NamedTuple

import numpy as np

from bandwise._data import Chunk
from bandwise._numerics.unique_rows import find_unique_rows, sum_by_group
from bandwise._support import Support
from bandwise._types import Floats

_MIN_SQUARED_WEIGHT = 1e-290  # below this, mass^2 / squared weight is spoilt by underflow
# Thinning that selects fewer distinct points than this fraction of `max_count` has found only a
# few heavily repeated rows. Heuristic.
_MIN_DISTINCT_FRACTION = 1 / 8


class WeightedPoints(NamedTuple):
    """Distinct rows, each of which represents one or more equal observations."""

    coordinates: Floats  # shape (p, n)
    masses: Floats  # the sum of each point's normalized observation weights; the total is 1
    squared_weights: Floats  # the sum of their squares
    axes: Support  # in the units of `coordinates`

    @classmethod
    def from_rows(cls, rows: Chunk, axes: Support) -> "WeightedPoints":
        """Normalize the weights of `rows`, and merge equal rows."""
        row_count = len(rows.values)
        masses = rows.compute_masses() if rows.is_weighted else np.ones(row_count)
        total_mass = masses.sum()
        masses = masses / total_mass
        squared_weights = masses * ((rows.weights if rows.has_weights else 1.0) / total_mass)
        first_indices, groups = find_unique_rows(rows.values)
        if len(first_indices) == row_count:
            return cls(np.array(rows.values.T, order="C"), masses, squared_weights, axes)
        coordinates = np.array(rows.values[first_indices].T, order="C")
        return cls(
            coordinates, sum_by_group(groups, masses), sum_by_group(groups, squared_weights), axes
        )

    @property
    def point_count(self) -> int:
        """The number of distinct points."""
        return len(self.masses)

    @property
    def n_eff(self) -> float:
        """Kish's effective sample size."""
        return 1 / float(self.squared_weights.sum())

    def take_subset(self, indices: np.ndarray) -> "WeightedPoints":
        """Return the points at `indices`, renormalized to a total mass of 1."""
        masses = self.masses[indices]
        total_mass = masses.sum()
        return WeightedPoints(
            np.ascontiguousarray(self.coordinates[:, indices]),
            masses / total_mass,
            self.squared_weights[indices] / total_mass / total_mass,
            self.axes,
        )

    def take_strided_subset(self, max_count: int) -> "WeightedPoints":
        """Return at most `max_count` evenly spaced points."""
        stride = math.ceil(self.point_count / max_count)
        return self.take_subset(np.arange(0, self.point_count, stride))

    def thin_observations(self, max_count: int) -> "WeightedPoints":
        """Return at most `max_count` evenly spaced observations; a point may supply several."""
        with np.errstate(all="ignore"):
            counts = np.round(self.masses**2 / self.squared_weights)
            counts = np.where(self.squared_weights > _MIN_SQUARED_WEIGHT, counts, 1.0).clip(1)
        cumulative_counts = np.cumsum(counts)
        observation_count = cumulative_counts[-1]
        observation_indices = np.arange(
            0, observation_count, math.ceil(observation_count / max_count)
        )
        indices, retained_counts = np.unique(
            np.searchsorted(cumulative_counts, observation_indices, "right"), return_counts=True
        )
        if len(indices) < min(self.point_count, int(max_count * _MIN_DISTINCT_FRACTION)):
            return self.take_strided_subset(max_count)
        retained_fractions = np.zeros(self.point_count)
        retained_fractions[indices] = retained_counts / counts[indices]
        return self._replace(
            masses=self.masses * retained_fractions,
            squared_weights=self.squared_weights * retained_fractions,
        ).take_subset(indices)
