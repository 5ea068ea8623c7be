"""Non-maximum suppression among points, in the metric of a covariance matrix."""

import numpy as np

from bandwise._support import Support
from bandwise._types import Floats, Ints

_MAX_STANDARDIZED_COORDINATE = 1e150  # its square is finite


def find_dominant_points(
    points: Floats, scores: Floats, cholesky_factor: Floats, axes: Support, radius: float
) -> Ints:
    """Return the indices of the points with no higher score within a Mahalanobis `radius`.

    The highest score comes first. Correlations with a periodic axis are ignored.
    """
    from scipy.spatial import KDTree

    order = np.argsort(-scores, kind="stable")
    scales, limit = np.abs(cholesky_factor).max(axis=1), _MAX_STANDARDIZED_COORDINATE
    periods = np.array([axis.period or 0.0 for axis in axes]) / scales
    is_periodic, median = periods > 0, np.sort(points, axis=0)[len(points) // 2]
    with np.errstate(over="ignore"):
        coordinates = np.clip((points[order] - median) / scales, -limit, limit)
    linear_rows = (cholesky_factor / scales[:, None])[~is_periodic]
    whitening_matrix = np.linalg.inv(np.linalg.cholesky(linear_rows @ linear_rows.T))
    coordinates[:, ~is_periodic] = coordinates[:, ~is_periodic] @ whitening_matrix.T
    for _ in range(2):  # the first remainder can round up to the period
        coordinates[:, is_periodic] %= periods[is_periodic]
    pairs = KDTree(coordinates, boxsize=periods).query_pairs(radius, output_type="ndarray")
    return np.delete(order, pairs.max(axis=1))
