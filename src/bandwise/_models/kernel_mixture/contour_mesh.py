"""A mesh for the level set of a two-variable kernel estimate: square tiles near the rows.

Tiles cover only the area where the density can reach the level, so distant clusters and long tails
cost little, and no window clips the contour. They are squares in whitened coordinates. A pair of
integer indices is stored as one complex number, which numpy can sort and search.
"""

import math

import numpy as np
from numpy.typing import NDArray

from bandwise._errors import BandwiseError
from bandwise._models.kernel_mixture.multivariate import MultivariateEvaluator
from bandwise._models.protocol import ContourMesh
from bandwise._numerics.unique_rows import sum_by_group
from bandwise._types import Floats

IndexPairs = NDArray[np.complex128]

MAX_TILES = 1 << 18
# Resolution against cost (heuristic). A tile is at least 2 bandwidths wide, with 6 to 64 cells a
# side, and a row affects the tiles within 3 of its own.
_TARGET_NODE_COUNT = 1 << 18
_MIN_TILE_WIDTH, _MIN_CELLS_PER_SIDE, _MAX_CELLS_PER_SIDE = 2.0, 6, 64
_NEIGHBOR_RADIUS = 3
_MAX_TILE_INDEX = 2**44  # beyond this, floats are too coarse to resolve a kernel
_MAX_LOG_DECAY = 300  # keeps the upper bound from underflowing to 0 at a very low level
_TILE_CORNERS = (0, 1, 1 + 1j, 1j)


def build_tiled_mesh(evaluator: MultivariateEvaluator, log_level: float) -> ContourMesh:
    """Return a mesh that covers the region above `log_level`, in the data's units."""
    mixture = evaluator.mixture
    width = max(_MIN_TILE_WIDTH, (mixture.compute_level_radius(log_level) + 1) / _NEIGHBOR_RADIUS)
    periods = (axis.image_period / h for axis, h in zip(mixture.axes, mixture.scales, strict=True))
    width = min(width, max(periods))
    tiles = _select_tiles(evaluator, width, log_level)
    if len(tiles) > MAX_TILES:
        raise BandwiseError(
            f"The region is scattered over {len(tiles):,} tiles, and the limit for its polygons is "
            f"{MAX_TILES:,}. Use a larger bandwidth or a smaller q, or only contains(t)."
        )
    cell_count = math.sqrt(_TARGET_NODE_COUNT / max(len(tiles), 1))
    cell_count = int(np.clip(cell_count, _MIN_CELLS_PER_SIDE, _MAX_CELLS_PER_SIDE))
    offsets = np.arange(cell_count + 1)
    nodes = tiles[:, None, None] * cell_count + (offsets[:, None] + 1j * offsets)
    return ContourMesh(nodes, *_locate_nodes(evaluator, nodes.reshape(-1), width / cell_count))


def _locate_nodes(
    evaluator: MultivariateEvaluator, nodes: IndexPairs, step: float
) -> tuple[Floats, NDArray[np.bool_]]:
    """Return the nodes' positions, and the mask of those that are outside the support.

    Nodes beyond a bound or the end of a period are clipped to it. The first such node keeps its
    density and the next is masked, so the contour follows the bound exactly.
    """
    basis = evaluator.mixture.covariance_factor * step
    points = evaluator.center + nodes.view(np.float64).reshape(-1, 2) @ basis.T
    outside_mask = np.zeros(len(points), bool)
    for j, axis in enumerate(evaluator.mixture.axes):
        if axis.has_images:
            clipped = np.clip(points[:, j], *axis.transformed_range)
            outside_mask |= np.abs(points[:, j] - clipped) > basis[j, j] * (1 + 1e-6)
            points[:, j] = clipped
    return points, outside_mask


def _select_tiles(evaluator: MultivariateEvaluator, width: float, log_level: float) -> IndexPairs:
    """Return the tiles where an upper bound, from the mass of their neighbours, meets the level."""
    mixture = evaluator.mixture
    occupied_tiles, masses = _bin_rows(evaluator, width)
    offsets = np.arange(-_NEIGHBOR_RADIUS, _NEIGHBOR_RADIUS + 1)
    gaps = np.maximum(np.abs(offsets) - 1, 0) * width
    log_decays = (gaps[:, None] ** 2 + gaps**2).reshape(-1) / 2
    if mixture.kernel.is_compact:
        log_decays = np.where(log_decays < mixture.kernel.cutoff_radius**2, 0.0, np.inf)
    neighbors = occupied_tiles[:, None] + (offsets[:, None] + 1j * offsets).reshape(-1)
    tiles, tile_indices = np.unique(neighbors.reshape(-1), return_inverse=True)
    contributions = np.outer(masses, np.exp(-np.minimum(log_decays, _MAX_LOG_DECAY)))
    bounds = np.bincount(tile_indices, contributions.reshape(-1))
    corners = (_locate_nodes(evaluator, tiles + corner, width)[0] for corner in _TILE_CORNERS)
    log_jacobians = np.array([mixture.transform.compute_log_jacobian(c) for c in corners]).min(
        axis=0
    )
    with np.errstate(divide="ignore"):
        log_bounds = np.log(2 * bounds) + mixture.log_max_kernel_sum - mixture.log_volume
    # A tile whose center is a whole width beyond a bound has no part in the contour.
    is_outside = _locate_nodes(evaluator, tiles + 0.5 + 0.5j, width)[1]
    return tiles[(log_bounds - log_jacobians >= log_level) & ~is_outside]


def _bin_rows(evaluator: MultivariateEvaluator, width: float) -> tuple[IndexPairs, Floats]:
    """Return the tiles that hold rows or their periodic images, and the weight in each."""
    mixture = evaluator.mixture
    values, weights = mixture.values, mixture.normalized_weights
    for j, axis in enumerate(mixture.axes):
        if axis.period:
            radius = min(_NEIGHBOR_RADIUS * width * mixture.scales[j], axis.period)
            positions, indices = axis.compute_images(values[:, j], radius)
            images = values[indices]
            images[:, j] = positions
            values, weights = np.concatenate([values, images]), np.r_[weights, weights[indices]]
    cells = np.floor(evaluator.whiten_points(values, evaluator.center) / width)
    is_resolved = np.maximum(*np.abs(cells).T) < _MAX_TILE_INDEX
    tiles, indices = np.unique(cells[is_resolved].view(np.complex128)[:, 0], return_inverse=True)
    return tiles, sum_by_group(indices, weights[is_resolved])
