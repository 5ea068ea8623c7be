"""`Grid`: the density on a product of axes."""

import math
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from bandwise._analysis.distribution import get_atoms
from bandwise._analysis.evaluation import evaluate_pdf
from bandwise._analysis.grid_spacing import (
    JOINT_MASS_TOLERANCE,
    MIN_UNEVEN_COUNT,
    choose_axis,
    compute_mass_error,
    is_even_spacing_safe,
    is_grid_adequate,
    rebalance_axis,
)
from bandwise._data import Unit
from bandwise._errors import BandwiseError, Parameter, format_value
from bandwise._models.protocol import DensityModel
from bandwise._models.transform import MIN_POSITIVE_FLOAT
from bandwise._types import Floats

MAX_GRID_CELLS = 1 << 25  # 256 MB of values
_DEFAULT_SIZES = {1: 1024, 2: 256, 3: 64}  # by the number of variables
_MAX_BALANCING_ROUNDS = 2
_MAX_LOG_AXIS_VALUE = 1e308  # np.geomspace overflows at the largest float


class Grid(NamedTuple):
    """The `density` at `points`. For several variables, `points` holds one array an axis."""

    points: Any
    density: Floats


def build_grid(model: DensityModel, units: tuple[Unit, ...], size: Any, limits: Any) -> Grid:
    """Evaluate the density on `size` points an axis, within `limits` or over the whole mass."""
    p, axes, coarse_columns = len(units), [], []
    sizes, limits = parse_grid_sizes(size, p), split_limits(limits, p)
    for j, unit in enumerate(units):
        low, high = resolve_limits(model, j, unit, limits[j], sizes[j])
        space_points = np.geomspace if model.transform.support[j].log else _space_evenly
        positions = space_points(low, high, sizes[j])
        if limits[j] is None and not is_even_spacing_safe(model, j, positions):
            coarse_columns.append(j)
        axes.append(_round_to_ticks(positions, unit))
    densities = evaluate_product_grid(model, axes)
    covers_mass = all(ends is None for ends in limits)
    if coarse_columns and not (
        covers_mass and is_grid_adequate(axes, densities, get_atoms(model).continuous_mass)
    ):
        for j in coarse_columns:
            axes[j] = _round_to_ticks(choose_axis(model, j, axes[j]), units[j])
        densities = evaluate_product_grid(model, axes)
    if p > 1 and covers_mass and min(sizes) >= MIN_UNEVEN_COUNT:
        axes, densities = _restore_joint_mass(model, units, axes, densities)
    if p == 1:
        return Grid(units[0].from_floats(axes[0]), densities)
    return Grid(
        tuple(unit.from_floats(axis) for unit, axis in zip(units, axes, strict=True)), densities
    )


def _restore_joint_mass(
    model: DensityModel, units: tuple[Unit, ...], axes: list[Floats], densities: Floats
) -> tuple[list[Floats], Floats]:
    """Rebalance one axis after another, until the grid integrates to 1 within tolerance."""
    evaluate_grid = partial(evaluate_product_grid, model)
    error = compute_mass_error(axes, densities)
    for j in [*reversed(range(len(axes)))] * _MAX_BALANCING_ROUNDS:
        if not error > JOINT_MASS_TOLERANCE:
            break
        positions = _round_to_ticks(rebalance_axis(model, axes, j, error, evaluate_grid), units[j])
        trial_axes = [*axes[:j], positions, *axes[j + 1 :]]
        trial_densities = evaluate_grid(trial_axes)
        if (trial_error := compute_mass_error(trial_axes, trial_densities)) < error:
            axes, densities, error = trial_axes, trial_densities, trial_error
    return axes, densities


def _round_to_ticks(positions: Floats, unit: Unit) -> Floats:
    """Round times as they will be returned, so that the densities are those at the points."""
    return (
        unit.to_floats(unit.from_floats(positions))
        if unit.name and not unit.periodic
        else positions
    )


def evaluate_product_grid(model: DensityModel, axes: list[Floats]) -> Floats:
    """Return the density on the product of increasing axes in the data's units."""
    transform, transformed = model.transform, []
    for j, positions in enumerate(axes):
        low, high = transform.axes[j].transformed_range
        positions = transform.transform_limits(j, positions)
        if low <= positions[0] and positions[-1] <= high:
            transformed.append(positions)
    densities = model.compute_grid_pdf(transformed) if len(transformed) == len(axes) else None
    if densities is None:
        return evaluate_pdf(model, _build_mesh(axes))
    if not transform.log_columns:
        return densities
    points = _build_mesh(transformed).reshape(-1, len(axes))
    return transform.convert_densities(densities.reshape(-1), points).reshape(densities.shape)


def split_limits(limits: Any, p: int) -> list[Any]:
    """Return the user's `limits` as one entry, which may be None, for each axis."""
    if limits is None or p == 1:
        return [limits] * p
    if not hasattr(limits, "__len__") or len(limits) != p:
        raise BandwiseError(
            Parameter("limits"),
            f" is {format_value(limits)}, but must hold {p} pairs (or None), one an axis.",
        )
    return list(limits)


def resolve_limits(
    model: DensityModel, column: int, unit: Unit, limits: Any, point_count: int
) -> tuple[float, float]:
    """Return one axis's `limits` as floats. A missing end is that of the model's default range."""
    if limits is None:
        return _get_default_range(model, column, point_count)
    if not hasattr(limits, "__len__") or len(limits) != 2:
        raise BandwiseError(
            Parameter("limits"), f" is {format_value(limits)}, but must be a pair (low, high)."
        )
    low, high = (
        _get_default_range(model, column, point_count)[k]
        if end is None
        else float(unit.to_floats(end, "limits"))
        for k, end in enumerate(limits)
    )
    is_log = model.transform.support[column].log
    if not (low < high and math.isfinite(high - low)) or (is_log and low <= 0):
        raise BandwiseError(
            Parameter("limits"),
            f" is {format_value(limits)}, but must be finite and increasing, and positive on a "
            "log axis.",
        )
    return low, high


def _get_default_range(model: DensityModel, column: int, point_count: int) -> tuple[float, float]:
    transformed = np.array(model.get_grid_range(column, point_count))
    low, high = model.transform.invert_column(column, transformed).tolist()
    if model.transform.support[column].log:
        return max(low, MIN_POSITIVE_FLOAT), min(high, _MAX_LOG_AXIS_VALUE)
    return low, high


def _build_mesh(axes: list[Floats]) -> Floats:
    if len(axes) == 1:
        return axes[0][:, None]
    return np.stack(np.meshgrid(*axes, indexing="ij", copy=False), axis=-1)


def _space_evenly(low: float, high: float, count: int) -> Floats:
    """Like `np.linspace`, whose argument handling takes a tenth of the time of a small estimate."""
    points = np.arange(float(count))
    points *= (high - low) / (count - 1)
    points += low
    points[-1] = high
    return points if points[-2] <= high else np.minimum(points, high)


def parse_grid_sizes(size: Any, p: int) -> list[int]:
    """Return the user's `size` as one validated point count for each axis."""
    size = _DEFAULT_SIZES[min(p, 3)] if size is None else size
    if type(size) is int and p == 1 and 2 <= size <= MAX_GRID_CELLS:  # the usual case
        return [size]
    sizes = list(size) if isinstance(size, list | tuple | np.ndarray) else [size] * p
    if len(sizes) != p or not all(isinstance(s, int | Integral) and int(s) >= 2 for s in sizes):
        raise BandwiseError(
            f"size is {format_value(size)}, but must be a whole number of at least 2, or one for "
            f"each of the {p} axes. For other points, call pdf."
        )
    cell_count = math.prod(map(int, sizes))
    if p > 3 or cell_count > MAX_GRID_CELLS:
        raise BandwiseError(
            f"A grid of size {' x '.join(map(str, sizes))} has {cell_count:,} cells, and the "
            f"limits are {MAX_GRID_CELLS:,} cells and 3 variables. Use a smaller size, take a "
            "marginal, or call pdf at the points you need."
        )
    return sizes
