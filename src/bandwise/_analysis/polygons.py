"""Areas and nesting of closed rings. Shells run anticlockwise, and holes clockwise."""

import numpy as np

from bandwise._types import Floats


def compute_total_area(rings: list[Floats]) -> float:
    """Return the area of the shells minus that of the holes."""
    if not rings:
        return 0.0
    areas, scales = _compute_scaled_areas(rings)
    return float(areas.sum() * scales[0] * scales[1])


def group_into_polygons(rings: list[Floats]) -> list[list[Floats]]:
    """Return one list for each shell: the shell, then the holes whose smallest shell it is."""
    if not rings:
        return []
    areas = _compute_scaled_areas(rings)[0]
    shells = [k for k in np.argsort(areas).tolist() if areas[k] > 0]
    polygons = {k: [rings[k]] for k in reversed(shells)}
    lows = np.array([rings[k].min(axis=0) for k in shells])
    highs = np.array([rings[k].max(axis=0) for k in shells])
    for hole in np.flatnonzero(areas < 0):
        vertex = rings[hole][0]
        for index in np.flatnonzero(((lows <= vertex) & (vertex <= highs)).all(axis=1)):
            if _contains_point(rings[shells[index]], vertex):
                polygons[shells[index]].append(rings[hole])
                break
    return list(polygons.values())


def _compute_scaled_areas(rings: list[Floats]) -> tuple[Floats, Floats]:
    """Return the signed shoelace areas in units that avoid overflow, and those two units."""
    offsets = [ring - ring[0] for ring in rings]
    scales = np.max([np.abs(offset).max(axis=0) for offset in offsets], axis=0)
    scales = np.maximum(scales, np.finfo(np.float64).tiny)
    columns = ((offset / scales).T for offset in offsets)
    return np.array([x[:-1] @ y[1:] - x[1:] @ y[:-1] for x, y in columns]) / 2, scales


def _contains_point(ring: Floats, point: Floats) -> bool:
    """Count the edges that a ray from `point` in the direction of the first axis crosses."""
    x, y = (ring - point).T
    edges = np.flatnonzero((y[:-1] > 0) != (y[1:] > 0))
    crossings = x[edges] + (x[edges + 1] - x[edges]) * (y[edges] / (y[edges] - y[edges + 1]))
    return bool(np.count_nonzero(crossings > 0) % 2)
