"""Rows that satisfy an exact linear relation which the other rows do not.

Such rows are a point mass in a linear combination of the columns, as when one column often copies
another. Every criterion then decreases without limit as the kernel flattens onto their hyperplane,
so they are excluded from selection like any other point mass. The constants are heuristic.
"""

from typing import NamedTuple

import numpy as np

from bandwise._numerics.weighted_points import WeightedPoints
from bandwise._types import Floats

_MAX_CORRELATION_EIGENVALUE = 1e-2  # a kernel with a smaller one may have flattened
_TOLERANCE = 1e-5  # in bandwidths; admits the rounding error of float32
_SLAB_HALF_WIDTH = 2.0  # in standard deviations of the kernel along the normal
_CONCENTRATION_STEPS = 4
# The hyperplane must hold this multiple of the other mass within two slab half-widths, or within
# this many tolerances. Otherwise it is only one level of a rounded or thin distribution.
_MIN_MASS_RATIO, _MIN_NEIGHBORHOOD_TOLERANCES = 3.0, 100.0


class Hyperplane(NamedTuple):
    """A linear relation among standardized columns."""

    scales: Floats  # each column's bandwidth, which is the unit of the other two fields
    center: Floats
    normal: Floats  # a unit vector

    def compute_distances(self, coordinates: Floats) -> Floats:
        """Return the distance, in bandwidths, of each point of `coordinates` (shape (p, n))."""
        return np.abs((coordinates.T / self.scales - self.center) @ self.normal)

    def contains_points(self, coordinates: Floats) -> np.ndarray:
        """Return whether each point satisfies the relation."""
        return self.compute_distances(coordinates) < _TOLERANCE


def find_hyperplane(points: WeightedPoints, H: Floats) -> Hyperplane | None:
    """Return the hyperplane onto which a kernel of covariance `H` has flattened, if any."""
    p, scales = len(H), np.sqrt(np.diag(H))
    eigenvalues, eigenvectors = np.linalg.eigh(H / np.outer(scales, scales))
    if eigenvalues[0] > _MAX_CORRELATION_EIGENVALUE:
        return None
    rows = points.coordinates.T / scales
    half_width = max(_SLAB_HALF_WIDTH * np.sqrt(max(eigenvalues[0], 0.0)), _TOLERANCE)
    indices = _find_fullest_slab(rows @ eigenvectors[:, 0], 2 * half_width)
    min_count = 2 * (p + 1)
    if len(indices) < min_count:
        return None
    # Least trimmed squares: refit to the closest half, which discards the rows that are only near.
    for _ in range(_CONCENTRATION_STEPS):
        center = rows[indices].mean(axis=0)
        normal = np.linalg.svd(rows[indices] - center, full_matrices=False)[2][-1]
        hyperplane = Hyperplane(scales, center, normal)
        distances = hyperplane.compute_distances(points.coordinates)
        indices = indices[np.argsort(distances[indices])[: max(len(indices) // 2, min_count)]]
    member_mask = distances < _TOLERANCE
    radius = max(2 * half_width, _MIN_NEIGHBORHOOD_TOLERANCES * _TOLERANCE)
    neighbor_mass = points.masses[~member_mask & (distances < radius)].sum()
    is_isolated = points.masses[member_mask].sum() > _MIN_MASS_RATIO * neighbor_mass
    is_proper_subset = min_count <= member_mask.sum() < points.point_count
    return hyperplane if is_isolated and is_proper_subset else None


def _find_fullest_slab(projections: Floats, width: float) -> np.ndarray:
    """Return the indices of the most `projections` that fit in an interval of `width`."""
    order = np.argsort(projections)
    stops = np.searchsorted(projections[order], projections[order] + width)
    start = int(np.argmax(stops - np.arange(len(stops))))
    return order[start : stops[start]]
