"""One grid for the densities of several groups."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bandwise._analysis.grids import (
    Grid,
    evaluate_product_grid,
    parse_grid_sizes,
    resolve_limits,
    split_limits,
)
from bandwise._data import DIMENSIONLESS_UNIT, Unit
from bandwise._density import Density
from bandwise._errors import BandwiseError, Parameter
from bandwise._numerics.grouped_sum import compute_group_densities
from bandwise._types import Floats, Ints

MAX_TOTAL_CELLS = 1 << 28  # 2 GiB of values
_MASS_TOLERANCE = 0.009  # below the documented 1%
_MARGIN = 4.0  # in bandwidths beyond the extreme rows, as in the grid of a single estimate
_MAX_FOLLOWED_GROUPS = 32  # heuristic: an uneven grid follows the default grids of this many
_MAX_REFINED_CELLS = 1 << 23  # a default size is doubled, if that is needed, only up to this total
_TAIL_STEP_MULTIPLES = 2.0 ** np.arange(53)  # up to the precision of a float64


class PlainGroups(NamedTuple):
    """The arguments of `compute_group_densities`. Other groups have a bandwidth of NaN."""

    values: Floats
    masses: Floats
    offsets: Ints
    bandwidths: Floats


def compute_group_grid(
    get_density: Callable[[int], Density],
    is_successful: NDArray[np.bool_],
    plain_groups: PlainGroups | None,
    size: Any,
    limits: Any,
) -> Grid:
    """Return shared points, and each group's density at them. A failed group's is NaN."""
    units = get_density(int(is_successful.argmax())).bandwidth.units
    sizes, limit_pairs = parse_grid_sizes(size, len(units)), split_limits(limits, len(units))
    validate_grid_cell_count(sizes, len(is_successful))
    evaluator = _GroupEvaluator(get_density, is_successful, plain_groups, sizes)
    axes = [evaluator.build_even_axis(j, sizes[j], limit_pairs[j]) for j in range(len(units))]
    densities = evaluator.evaluate_groups(axes)
    if all(pair is None for pair in limit_pairs):
        axes, densities = _refine_grid(evaluator, axes, densities, may_grow=size is None)
    points = tuple(map(Unit.from_floats, units, axes))
    return Grid(points[0] if len(units) == 1 else points, densities)


def validate_grid_cell_count(sizes: list[int], group_count: int) -> None:
    """Raise an error if a grid of these `sizes` for every group would be too large."""
    if (cell_count := math.prod(sizes) * group_count) > MAX_TOTAL_CELLS:
        raise BandwiseError(
            f"A grid of size {' x '.join(map(str, sizes))} for {group_count:,} groups has "
            f"{cell_count:,} cells, and the limit is {MAX_TOTAL_CELLS:,}. Reduce ",
            Parameter("points", text="size"),
            ".",
        )


class _GroupEvaluator:
    """Evaluates plain kernel sums of small groups together, and other densities one by one."""

    def __init__(
        self,
        get_density: Callable[[int], Density],
        is_successful: NDArray[np.bool_],
        plain_groups: PlainGroups | None,
        sizes: list[int],
    ) -> None:
        self.get_density, self.successful_indices = get_density, np.flatnonzero(is_successful)
        self._plain_groups = plain_groups
        is_other = is_successful & (plain_groups is None or np.isnan(plain_groups.bandwidths))
        # Their densities are not held, since each may have tables far larger than its rows.
        self._other_indices: list[int] = np.flatnonzero(is_other).tolist()
        self._first = get_density(int(self.successful_indices[0]))
        self.units = self._first.bandwidth.units
        self._expected_masses = np.ones(len(is_successful))
        self._default_ends = np.full((len(sizes), len(is_successful), 2), np.nan)
        for index in self._other_indices:
            density = get_density(index)
            self._expected_masses[index] -= density.atoms.mass.sum()
            for j, unit in enumerate(density.bandwidth.units):
                ends = np.array(resolve_limits(density.model, j, unit, None, sizes[j]))
                self._default_ends[j, index] = _convert_positions(ends, unit, self.units[j])

    def build_even_axis(self, column: int, size: int, limits: Any) -> Floats:
        """Return even points within `limits`, whose missing ends cover every group."""
        unit, ends = self.units[column], [self._default_ends[column].ravel()]
        if (plain := self._plain_groups) is not None:
            values = np.where(plain.masses > 0, plain.values, np.nan)
            starts, margins = plain.offsets[:-1], _MARGIN * plain.bandwidths
            ends.append(np.fmin.reduceat(values, starts) - margins)
            ends.append(np.fmax.reduceat(values, starts) + margins)
        all_ends = np.concatenate(ends)
        low, high = np.nanmin(all_ends), np.nanmax(all_ends)
        if limits is not None:
            is_pair = hasattr(limits, "__len__") and len(limits) == 2
            if is_pair and any(end is None for end in limits):
                defaults = unit.from_floats(np.array([low, high]))
                limits = [
                    d if end is None else end for d, end in zip(defaults, limits, strict=True)
                ]
            low, high = resolve_limits(self._first.model, column, unit, limits, size)
        is_log = self._first.bandwidth.support[column].log
        positions = (np.geomspace if is_log else np.linspace)(low, high, size)
        return _round_positions(positions, unit)

    def evaluate_groups(self, axes: list[Floats]) -> Floats:
        """Return every group's density on the product of `axes`."""
        if self._plain_groups is not None:
            values = compute_group_densities(*self._plain_groups, axes[0])
        else:
            values = np.full((len(self._expected_masses), *map(len, axes)), np.nan)
        for index in self._other_indices:
            density = self.get_density(index)
            converted_axes = list(
                map(_convert_positions, axes, self.units, density.bandwidth.units)
            )
            values[index] = evaluate_product_grid(density.model, converted_axes)
        return values

    def compute_mass_errors(self, axes: list[Floats], densities: Floats) -> Floats:
        """Return each group's absolute error in the trapezoidal integral; 0 if it failed."""
        integrals = densities
        for axis in reversed(axes):
            half_steps = np.diff(axis) / 2
            integrals = integrals @ (np.r_[half_steps, 0] + np.r_[0, half_steps])
        return np.nan_to_num(np.abs(integrals - self._expected_masses))


def _refine_grid(
    evaluator: _GroupEvaluator, even_axes: list[Floats], densities: Floats, *, may_grow: bool
) -> tuple[list[Floats], Floats]:
    """Return the even grid if it preserves every mass, and else the best uneven one found."""
    errors = evaluator.compute_mass_errors(even_axes, densities)
    best_axes, best_densities, best_error = even_axes, densities, errors.sum()
    if errors.max() <= _MASS_TOLERANCE:
        return best_axes, best_densities
    sizes, units = [len(axis) for axis in even_axes], evaluator.units
    indices = evaluator.successful_indices
    if len(indices) > _MAX_FOLLOWED_GROUPS:  # follow the worst groups, and a sample of the others
        ranked, half = indices[np.argsort(-errors[indices])], _MAX_FOLLOWED_GROUPS // 2
        indices = np.r_[ranked[:half], _thin_array(ranked[half:], half)]
    grids = [evaluator.get_density(index).grid(sizes) for index in indices.tolist()]
    merged_axes = [
        _merge_points([unit.to_floats(g.points[j] if len(units) > 1 else g.points) for g in grids])
        for j, unit in enumerate(units)
    ]
    while True:
        thinned_axes = map(_thin_array, merged_axes, sizes)
        axes = list(map(_round_positions, thinned_axes, units))
        densities = evaluator.evaluate_groups(axes)
        errors = evaluator.compute_mass_errors(axes, densities)
        has_size = may_grow or list(map(len, axes)) == sizes
        if has_size and errors.sum() < best_error:
            best_axes, best_densities, best_error = axes, densities, errors.sum()
        is_complete = all(len(axis) <= n for axis, n in zip(merged_axes, sizes, strict=True))
        sizes = [2 * size for size in sizes]
        can_grow = may_grow and math.prod(sizes) * len(errors) <= _MAX_REFINED_CELLS
        if errors.max() <= _MASS_TOLERANCE or is_complete or not can_grow:
            return best_axes, best_densities


def _merge_points(axes: Sequence[Floats]) -> Floats:
    """Return the union of `axes`, with points that follow each one's tails across any gap."""
    low, high = min(axis[0] for axis in axes), max(axis[-1] for axis in axes)
    with np.errstate(over="ignore"):
        tails = [
            axis[end] + (axis[end] - axis[neighbor]) * _TAIL_STEP_MULTIPLES
            for axis in axes
            for end, neighbor in ((0, 1), (-1, -2))
        ]
    return np.unique(np.concatenate([*axes, *tails]).clip(low, high))


def _thin_array(array: Any, size: int) -> Any:
    """Return at most `size` evenly spaced elements, including the first and the last."""
    return array[np.linspace(0, len(array) - 1, min(size, len(array))).round().astype(int)]


def _round_positions(positions: Floats, unit: Unit) -> Floats:
    """Round as `Unit.from_floats` will, so that the densities are those at the returned points."""
    if unit == DIMENSIONLESS_UNIT or unit.periodic:
        return positions
    return unit.to_floats(unit.from_floats(positions))


def _convert_positions(positions: Floats, source: Unit, target: Unit) -> Floats:
    """Convert between the units of two groups, which may differ in origin."""
    return positions + float(source.origin - target.origin)
