"""Probabilities, quantiles and draws of a model, atoms included, in the data's units."""

import math
from numbers import Integral
from typing import Any

import numpy as np

from bandwise._analysis.evaluation import get_univariate, require_multivariate
from bandwise._errors import BandwiseError, format_value
from bandwise._models.atoms import NO_ATOMS, PointMasses
from bandwise._models.protocol import DensityModel, UnivariateModel
from bandwise._types import Floats

MAX_SAMPLE_VALUES = 1 << 28  # 2 GB


def get_atoms(model: DensityModel) -> PointMasses:
    """Return the point masses. A model of several variables has none."""
    univariate = get_univariate(model)
    return NO_ATOMS if univariate is None else univariate.atoms


def get_support_limits(model: DensityModel) -> Floats:
    """Return the (2, p) lower and upper ends of the support, atoms included."""
    transform, univariate = model.transform, get_univariate(model)
    if univariate is None:
        bounds = np.array([axis.transformed_range for axis in transform.axes]).T
    else:
        bounds = np.array(univariate.support_bounds)[:, None]
    limits = transform.invert_points(bounds)
    for j, axis in enumerate(transform.support):  # exp(log(bound)) may differ from the bound
        is_declared = bounds[:, j] == transform.axes[j].transformed_range
        if axis.log:
            limits[is_declared, j] = np.array([max(axis.low, 0.0), axis.high])[is_declared]
    if len(locations := get_atoms(model).location):
        if univariate is not None and univariate.continuous_part is None:
            return locations[[0, -1], None]
        limits[:, 0] = min(limits[0, 0], locations[0]), max(limits[1, 0], locations[-1])
    return limits


def evaluate_cdf(model: DensityModel, points: Floats) -> Any:
    """Return the mass at or below each of the (..., p) points."""
    transform = model.transform
    if univariate := get_univariate(model):
        probabilities = _compute_tail_masses(univariate, points.ravel(), is_upper=False)
    else:
        columns = points.reshape(-1, transform.p).T
        limits = [transform.transform_limits(j, column) for j, column in enumerate(columns)]
        probabilities = require_multivariate(model, "cdf").compute_cdf(np.stack(limits, axis=1))
    return probabilities.reshape(points.shape[:-1])[()]


def evaluate_sf(model: DensityModel, points: Floats) -> Any:
    """Return 1 - cdf; for one variable without cancellation."""
    if univariate := get_univariate(model):
        probabilities = _compute_tail_masses(univariate, points.ravel(), is_upper=True)
        return probabilities.reshape(points.shape[:-1])[()]
    return 1 - evaluate_cdf(model, points)


def compute_quantiles(model: UnivariateModel, probabilities: Floats) -> Floats:
    """Return the least value whose cdf is at least each of the flat `probabilities`."""
    (locations, masses), continuous = model.atoms, model.continuous_part
    if not len(masses):
        return model.transform.invert_column(0, model.compute_quantiles(probabilities))
    # Atom k covers the probabilities up to cumulative[k].
    cumulative = _compute_tail_masses(model, locations, is_upper=False)
    indices = cumulative.searchsorted(probabilities)
    next_atoms = np.append(locations, math.inf)[indices]
    if continuous is None:
        return np.where(np.isnan(probabilities), np.nan, next_atoms)
    atom_masses_below = np.append(0.0, masses.cumsum())[indices]
    fractions = np.clip((probabilities - atom_masses_below) / model.atoms.continuous_mass, 0, 1)
    fractions[probabilities == 1] = 1.0
    quantiles = compute_quantiles(continuous, fractions)
    is_atom = probabilities > np.append(cumulative - masses, math.inf)[indices]
    previous_atoms = np.append(-math.inf, locations)[indices]
    return np.where(is_atom, next_atoms, np.clip(quantiles, previous_atoms, next_atoms))


def draw_points(model: DensityModel, size: Any, rng: Any) -> Floats:
    """Return independent draws of shape (*size, p)."""
    p, univariate = model.transform.p, get_univariate(model)
    shape, generator = _parse_size(size, p), _parse_generator(rng)
    count = math.prod(shape)
    if univariate is None or not len(univariate.atoms.mass):
        points = model.transform.invert_points(model.draw_samples(count, generator))
        return points.reshape(*shape, p)
    (locations, masses), continuous = univariate.atoms, univariate.continuous_part
    indices = masses.cumsum().searchsorted(generator.random(count), side="right")
    draws = locations[np.minimum(indices, len(masses) - 1)]
    if continuous is not None:
        is_continuous = indices == len(masses)
        draws[is_continuous] = draw_points(continuous, is_continuous.sum(), generator)[:, 0]
    return draws.reshape(*shape, 1)


def _compute_tail_masses(model: UnivariateModel, values: Floats, *, is_upper: bool) -> Floats:
    """Return P(X > value) if `is_upper`, and else P(X <= value)."""
    (locations, masses), continuous = model.atoms, model.continuous_part
    if continuous is None:
        tail_masses = np.where(np.isnan(values), np.nan, 0.0)
    else:
        limits = continuous.transform.transform_limits(0, values)
        # With atoms, `ppf` must invert `cdf` exactly, so both use the table.
        if len(limits) == 1 and not len(masses):
            return np.array([continuous.compute_tail_mass(float(limits[0]), is_upper=is_upper)])
        tail_masses = continuous.compute_tail_masses(limits, is_upper=is_upper)
    if not len(masses):
        return tail_masses
    # Atoms are compared in the data's units, where no transform has rounded them.
    cumulative = np.append(0.0, (masses[::-1] if is_upper else masses).cumsum())
    continuous_mass = 0.0 if continuous is None else model.atoms.continuous_mass
    cumulative[-1] = 1 - continuous_mass  # so that the total is exactly 1
    indices = locations.searchsorted(values, side="right")
    return continuous_mass * tail_masses + (cumulative[::-1] if is_upper else cumulative)[indices]


def _parse_size(size: Any, p: int) -> tuple[int, ...]:
    shape = () if size is None else tuple(size) if isinstance(size, tuple | list) else (size,)
    if not all(isinstance(count, Integral) and int(count) >= 0 for count in shape):
        raise BandwiseError(
            f"size is {format_value(size)}, but must be a count, or a tuple of counts."
        )
    if (value_count := math.prod(map(int, shape)) * p) > MAX_SAMPLE_VALUES:
        raise BandwiseError(
            f"size={size} asks for {value_count:,} values, and the limit is "
            f"{MAX_SAMPLE_VALUES:,}. Draw in batches, passing one numpy Generator as rng."
        )
    return shape


def _parse_generator(rng: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        raise BandwiseError(
            f"rng is {format_value(rng)}, but must be a seed of 0 or more, a numpy Generator, or "
            "None."
        ) from error
