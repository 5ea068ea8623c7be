"""The contour of a level set in two variables, by marching squares."""

import numpy as np
from numpy.typing import NDArray

from bandwise._analysis.evaluation import compute_data_log_pdf
from bandwise._models.protocol import ContourMesh, MultivariateModel, SupportsContourMesh
from bandwise._types import Floats

# The corners of a cell, anticlockwise. Side k runs from corner k to the next.
_CELL_CORNERS = np.array([0, 1, 1 + 1j, 1j])
_MIN_LOG_EXCESS = -1e3  # replaces minus infinity, so that interpolation is defined

# The mesh of a model without its own (heuristic). Each axis has evenly spaced nodes, and nodes at
# the quantiles of draws, which resolve narrow clusters.
_EVEN_NODE_COUNT, _QUANTILE_NODE_COUNT, _MESH_DRAW_COUNT = 320, 192, 1 << 14
_MAX_RIDGE_WIDTH = 0.1  # relative to its length; the mesh is sheared along a thinner ridge
_INITIAL_PADDING, _MAX_PADDING_DOUBLINGS = 0.1, 20


def trace_contour(model: MultivariateModel, log_level: float) -> list[Floats]:
    """Return closed (k, 2) rings in the data's units, with the region on their left."""
    if isinstance(model, SupportsContourMesh):
        nodes, points, outside_mask = model.build_contour_mesh(log_level)
    else:
        nodes, points, outside_mask = _build_quantile_mesh(model, log_level)
    excess = np.full(len(points), -1.0)
    log_densities = compute_data_log_pdf(model, points[~outside_mask])
    excess[~outside_mask] = np.maximum(log_densities - log_level, _MIN_LOG_EXCESS)

    # The indices of the four corners of each cell that the contour crosses.
    row_length = nodes.shape[2]
    cell_origins = np.arange(nodes.size).reshape(nodes.shape)[:, :-1, :-1].reshape(-1)
    offsets = np.array([0, row_length, row_length + 1, 1])
    inside_counts = sum((excess >= 0)[cell_origins + offset].astype(np.int8) for offset in offsets)
    corners = cell_origins[(inside_counts > 0) & (inside_counts < 4), None] + offsets
    is_inside = excess[corners] >= 0

    # A segment starts on a side that leaves the region, and ends on the last side that entered it.
    cells, start_sides = np.nonzero(is_inside & ~np.roll(is_inside, -1, axis=1))
    end_sides = (start_sides - 1) % 4
    for _ in range(2):
        end_sides = np.where(is_inside[cells, end_sides], (end_sides - 1) % 4, end_sides)
    inner, outer = corners[cells, start_sides], corners[cells, (start_sides + 1) % 4]
    fractions = (excess[inner] / (excess[inner] - excess[outer]))[:, None]
    vertices = points[inner] + fractions * (points[outer] - points[inner])
    vertices = model.transform.invert_points(vertices)

    # Twice the lattice position of a side's midpoint identifies the side across tiles.
    doubled_origins = 2 * nodes.reshape(-1)[corners[cells, 0]]
    midpoints = _CELL_CORNERS + np.roll(_CELL_CORNERS, -1)
    cycles = _link_segments(
        doubled_origins + midpoints[start_sides], doubled_origins + midpoints[end_sides]
    )
    rings = (vertices[cycle] for cycle in cycles)
    rings = (ring[np.r_[True, (ring[1:] != ring[:-1]).any(axis=1)]] for ring in rings)
    return [ring for ring in rings if len(ring) > 3]


def _link_segments(starts: NDArray[np.complex128], ends: NDArray[np.complex128]) -> list[list[int]]:
    """Link each segment to the one that starts at its end. A cycle repeats its first index."""
    order = np.argsort(starts)
    successors = order[np.minimum(starts[order].searchsorted(ends), len(order) - 1)].tolist()
    cycles, is_visited = [], [False] * len(successors)
    for first in range(len(successors)):
        cycle, index = [], first
        while not is_visited[index]:
            is_visited[index] = True
            cycle.append(index)
            index = successors[index]
        if cycle:
            cycles.append([*cycle, first])
    return cycles


def _build_quantile_mesh(model: MultivariateModel, log_level: float) -> ContourMesh:
    """Return one unevenly spaced tile, padded until its open sides are below the level."""
    axes = model.transform.axes
    draws = np.r_[model.draw_quasi_random(_MESH_DRAW_COUNT), model.get_mode_seeds().points]
    log_densities = compute_data_log_pdf(model, draws)
    # At least 1% of the draws, so that a very small region still gets a mesh of positive size.
    draws = draws[log_densities >= min(log_level, np.quantile(log_densities, 0.99))]
    # A bound or the end of a period must stay parallel to the mesh.
    shear = 0.0 if axes[1].has_images or axes[0].period else _estimate_ridge_slope(draws)
    origin = draws[0, 0]
    columns = draws[:, 0], draws[:, 1] - shear * (draws[:, 0] - origin)
    for padding in _INITIAL_PADDING * 2.0 ** np.arange(_MAX_PADDING_DOUBLINGS):
        u, v = (
            _space_nodes(c, padding, a.transformed_range)
            for c, a in zip(columns, axes, strict=True)
        )
        points = np.stack(np.broadcast_arrays(u[:, None], v + shear * (u[:, None] - origin)), -1)
        sides = [points[k] for k in (0, -1) if u[k] not in axes[0].transformed_range]
        sides += [points[:, k] for k in (0, -1) if v[k] not in axes[1].transformed_range]
        if all(compute_data_log_pdf(model, side.copy()).max() < log_level for side in sides):
            break
    outside_mask = np.pad(np.zeros((len(u) - 2, len(v) - 2), bool), 1, constant_values=True)
    nodes = np.arange(len(u))[:, None] + 1j * np.arange(len(v))
    return ContourMesh(nodes[None], points.reshape(-1, 2), outside_mask.reshape(-1))


def _estimate_ridge_slope(points: Floats) -> float:
    """Return the regression slope if the bulk of the points lies on a thin ridge, and else 0."""
    scales = np.ptp(points, axis=0)
    x, y = ((points - points.mean(axis=0)) / scales).T
    slope = x @ y / (x @ x)
    quartiles = np.quantile([y - slope * x, y], [0.25, 0.75], axis=1)
    residual_spread, spread = quartiles[1] - quartiles[0]
    return slope * scales[1] / scales[0] if residual_spread < _MAX_RIDGE_WIDTH * spread else 0.0


def _space_nodes(values: Floats, padding: float, bounds: tuple[float, float]) -> Floats:
    """Return increasing nodes over the padded range of `values`, with both end nodes repeated."""
    margin = padding * np.ptp(values)
    low, high = max(values.min() - margin, bounds[0]), min(values.max() + margin, bounds[1])
    quantiles = np.quantile(values, np.linspace(0, 1, _QUANTILE_NODE_COUNT))
    nodes = np.union1d(np.linspace(low, high, _EVEN_NODE_COUNT), quantiles)
    return np.r_[low, _grade_nodes(nodes), high]


def _grade_nodes(nodes: Floats) -> Floats:
    """Add nodes beside each run of narrow cells, so that widths grow gradually away from it."""
    widths = np.diff(nodes)
    # The mean width of the 4 cells before and after each cell, padded at the ends.
    mean_widths = np.convolve(
        np.pad(widths, 4, constant_values=widths.max()), np.ones(4) / 4, "valid"
    )
    growth = 1.5 ** np.arange(1, 40)
    parts = [nodes]
    for anchors, sign, neighbors in (
        (nodes[:-1], 1, mean_widths[:-5]),
        (nodes[1:], -1, mean_widths[5:]),
    ):
        distances = neighbors[:, None] * growth
        parts.append((anchors[:, None] + sign * distances)[2 * distances < widths[:, None]])
    return np.unique(np.concatenate(parts))
