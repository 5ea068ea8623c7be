"""`Region`: the set where a density is at least some level, together with its atoms."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bandwise._analysis.contours import trace_contour
from bandwise._analysis.distribution import get_atoms, get_support_limits
from bandwise._analysis.evaluation import (
    evaluate_log_pdf,
    get_univariate,
    require_multivariate,
    require_univariate,
)
from bandwise._analysis.level_sets import (
    compute_hdr_level,
    compute_prediction_level,
    estimate_volume_above,
    find_intervals_above,
)
from bandwise._analysis.polygons import compute_total_area, group_into_polygons
from bandwise._data.coordinates import CoordinateConverter
from bandwise._errors import BandwiseError
from bandwise._models.protocol import DensityModel
from bandwise._types import Floats, PointsLike, make_readonly_view


@dataclass(frozen=True, eq=False, repr=False)
class Region:
    """The atoms, and the points where `pdf` is at least `level`. Its shape is computed lazily."""

    _model: DensityModel
    _converter: CoordinateConverter
    _log_level: float
    _atom_locations: Floats

    @property
    def level(self) -> float:
        """The density on the region's boundary; infinite if the atoms alone hold enough mass."""
        with np.errstate(over="ignore"):
            return float(np.exp(self._log_level))

    @property
    def has_boundary(self) -> bool:
        """False if the region is the whole support, which a compact kernel can require."""
        return self._log_level > -math.inf

    def contains(self, t: PointsLike, /) -> Any:
        """Return whether each point is in the region. NaN is not."""
        points = self._converter.parse_points(t)
        is_inside = evaluate_log_pdf(self._model, points, math.nan) >= self._log_level
        if not len(self._atom_locations):
            return is_inside
        values, axis = points[..., 0], self._model.transform.support[0]
        values = axis.transform_values(values) if axis.period else values
        return is_inside | np.isin(values, self._atom_locations)[()]

    @cached_property
    def volume(self) -> float:
        """Its length, area or volume, in the data's units."""
        p = self._model.transform.p
        with np.errstate(over="ignore"):
            if p == 1:
                return float(np.diff(self._intervals).sum())
            if not self.has_boundary:
                return float(np.diff(get_support_limits(self._model), axis=0).prod())
            if p == 2:
                return compute_total_area(self._rings)
            multivariate = require_multivariate(self._model, "volume")
            return estimate_volume_above(multivariate, self._log_level)

    @property
    def intervals(self) -> Any:
        """For one variable, a (k, 2) array of ends, in increasing order.

        An isolated atom has two equal ends. An interval across the end of a period is split.
        """
        self._validate_dimension("intervals", 1)
        return make_readonly_view(self._converter.export_points(self._intervals[..., None]))

    @property
    def polygons(self) -> list[Any]:
        """For two variables, closed (k, 2) rings: anticlockwise outlines, and clockwise holes."""
        self._validate_dimension("polygons", 2)
        return [make_readonly_view(self._converter.export_points(ring)) for ring in self._rings]

    @property
    def __geo_interface__(self) -> dict[str, Any]:
        """For two variables, the region as a GeoJSON MultiPolygon.

        Dates and durations are numbers of `bandwidth.unit`, dates from 1970-01-01.
        """
        if self._model.transform.p != 2:  # so that hasattr, which detects the protocol, is False
            raise _MissingGeometryError(
                "__geo_interface__ is offered for 2 variables, but this region has "
                f"{self._model.transform.p}. Use contains(t), or a marginal."
            )
        origin = np.array([float(unit.origin) for unit in self._converter.units])
        coordinates = [
            [(ring + origin).tolist() for ring in polygon]
            for polygon in group_into_polygons(self._rings)
        ]
        return {"type": "MultiPolygon", "coordinates": coordinates}

    def _validate_dimension(self, member_name: str, p: int) -> None:
        if self._model.transform.p != p:
            raise BandwiseError(
                f"{member_name} are offered for {p} variable(s), but this region has "
                f"{self._model.transform.p}. Use contains(t), or a marginal."
            )

    @cached_property
    def _intervals(self) -> Floats:
        model, intervals = require_univariate(self._model, "intervals"), np.empty((0, 2))
        if model.continuous_part is not None and self._log_level < math.inf:
            log_level = self._log_level - math.log(model.atoms.continuous_mass)
            intervals = find_intervals_above(model.continuous_part, log_level)
        locations = self._atom_locations[:, None]
        is_covered = ((intervals[:, 0] <= locations) & (locations <= intervals[:, 1])).any(axis=1)
        intervals = np.r_[intervals, locations[~is_covered].repeat(2, axis=1)]
        return intervals[np.argsort(intervals[:, 0], kind="stable")]

    @cached_property
    def _rings(self) -> list[Floats]:
        if not self.has_boundary:
            raise BandwiseError(
                "The region is the whole support, so it has no polygons: too many rows lie outside "
                'the kernel of every other row. Use kernel="gaussian", or a smaller q.'
            )
        return trace_contour(require_multivariate(self._model, "polygons"), self._log_level)

    def __repr__(self) -> str:
        return f"Region(level={self.level:.4g}, volume={self.volume:.4g})"


class _MissingGeometryError(BandwiseError, AttributeError):
    """A region of one, or of more than two, variables has no `__geo_interface__`."""


def compute_highest_density_region(
    model: DensityModel, converter: CoordinateConverter, probability: float
) -> Region:
    """Return the smallest region that holds `probability` of the model."""
    return _build_region(model, converter, probability, compute_hdr_level)


def compute_prediction_region(
    model: DensityModel, converter: CoordinateConverter, probability: float
) -> Region:
    """Return the region that holds a new observation with `probability`."""
    return _build_region(model, converter, probability, compute_prediction_level)


def _build_region(
    model: DensityModel,
    converter: CoordinateConverter,
    probability: float,
    compute_level: Callable[[DensityModel, float], float],
) -> Region:
    """Include the atoms, which have no volume, and take the rest from the continuous part."""
    atoms, univariate = get_atoms(model), get_univariate(model)
    if univariate is None or not len(atoms.mass):
        return Region(model, converter, compute_level(model, probability), atoms.location)
    if univariate.continuous_part is None:  # the fewest atoms that suffice, with any ties
        masses = np.sort(atoms.mass)[::-1]
        index = min(int(masses.cumsum().searchsorted(probability * (1 - 1e-12))), len(masses) - 1)
        return Region(model, converter, math.inf, atoms.location[atoms.mass >= masses[index]])
    fraction, log_level = 1 - (1 - probability) / atoms.continuous_mass, math.inf
    if fraction > 0:
        log_level = compute_level(univariate.continuous_part, fraction)
        log_level += math.log(atoms.continuous_mass)
    return Region(model, converter, log_level, atoms.location)
