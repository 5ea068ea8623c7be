"""The levels of a variable that was computed from rounded inputs, beside an exact value.

A ratio or a function of a difference, such as relative humidity, has one exact value where its
inputs are equal. Inputs that differ by 1, 2, ... steps give evenly spaced clusters beside it. They
widen with distance until they merge, so the variable as a whole is on no coarse lattice.
"""

import math

import numpy as np

from bandwise._types import Floats

# Heuristics. The first cluster ends at this multiple of the distance from the origin to it.
_FIRST_CLUSTER_RATIO = 1.7
# The coherence of a cluster is the mean resultant length of its phases, which is near 0 for a
# smooth density. The first two clusters need the first value, and further ones the second.
_MIN_COHERENCE, _MIN_FURTHER_COHERENCE = 0.6, 0.25
_MIN_CLUSTER_VALUES = 5


def compute_cluster_spacings(values: Floats, masses: Floats, origins: list[float]) -> Floats:
    """Return for each of `values` the spacing of the clusters that it belongs to, or else 0.

    The clusters start at one of `origins`. Beyond the last distinct cluster the ripple fades, and
    so does the result.
    """
    spacings = np.zeros(len(values))
    for location in origins:
        for distances in (values - location, location - values):
            spacing, extent = _measure_clusters(distances[distances > 0], masses[distances > 0])
            if spacing:
                shares = np.where(distances >= 0, (2 - distances / extent).clip(0, 1), 0.0)
                spacings = np.maximum(spacings, spacing * shares)
    return spacings


def _measure_clusters(distances: Floats, masses: Floats) -> tuple[float, float]:
    """Return the spacing of clusters at positive `distances` and their extent, or two zeros."""
    if not len(distances):
        return 0.0, 0.0
    is_first = distances < _FIRST_CLUSTER_RATIO * distances.min()
    spacing = float(np.average(distances[is_first], weights=masses[is_first]))
    phases, count = distances / spacing, 0
    while np.count_nonzero(is_member := np.rint(phases) == count + 1) >= _MIN_CLUSTER_VALUES:
        resultant = np.average(np.exp(2j * math.pi * phases[is_member]), weights=masses[is_member])
        # The spacing may drift, but the cluster must still be nearer to its multiple than a trough.
        min_coherence = _MIN_COHERENCE if count < 2 else _MIN_FURTHER_COHERENCE
        if abs(resultant) < min_coherence or resultant.real < 0:
            break
        count += 1
    return (spacing, (count + 1.5) * spacing) if count >= 2 else (0.0, 0.0)
