"""Conversion between the user's points and column keys, and floats and column indices."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from bandwise._data.conversion import to_point_array
from bandwise._data.units import DIMENSIONLESS_UNIT, Unit
from bandwise._errors import BandwiseError, format_value
from bandwise._types import Floats


def validate_probability(name: str, value: object) -> float:
    """Return `value` as a float, which must lie strictly between 0 and 1."""
    if not (isinstance(value, Real) and 0 < float(value) < 1):
        raise BandwiseError(
            f"{name} is {format_value(value)}, but must be between 0 and 1, such as 0.9."
        )
    return float(value)


def parse_probabilities(q: Any) -> Floats:
    """Return `q` as an array of floats in [0, 1]. NaN is allowed."""
    probabilities = DIMENSIONLESS_UNIT.to_floats(q, "q")
    low = np.fmin.reduce(probabilities, axis=None, initial=0.5)
    high = np.fmax.reduce(probabilities, axis=None, initial=0.5)
    if low < 0 or high > 1:
        raise BandwiseError(
            f"q includes {low if low < 0 else high:g}, but must lie between 0 and 1. "
            "Write 95% as 0.95."
        )
    return probabilities


class CoordinateConverter(NamedTuple):
    """The names and units of a density's variables."""

    names: tuple[str, ...] | None
    units: tuple[Unit, ...]

    def parse_points(self, points: Any) -> Floats:
        """Return the user's points as floats of shape (..., p)."""
        if len(self.units) == 1 and not hasattr(points, "columns"):
            return self.units[0].to_floats(points)[..., None]
        return to_point_array(points, self.names, self.units)

    def export_points(self, points: Floats) -> Any:
        """Return floats of shape (..., p) as numbers or times. p = 1 drops the last axis."""
        if len(self.units) == 1:
            return self.units[0].from_floats(points[..., 0][()])
        if all(unit == DIMENSIONLESS_UNIT for unit in self.units):
            return points
        columns = [np.asarray(u.from_floats(points[..., j])) for j, u in enumerate(self.units)]
        if len({column.dtype.kind for column in columns}) == 1:
            return np.stack(columns, axis=-1)
        mixed = np.empty(points.shape, object)
        for j, column in enumerate(columns):
            # Copy by element, since a cast to objects turns nanosecond times into integers.
            mixed.reshape(-1, len(columns))[:, j] = np.fromiter(column.flat, object, column.size)
        return mixed

    def export_limit(self, point: Floats) -> Any:
        """Like `export_points` for one point, but an infinite coordinate stays a float."""
        is_infinite = np.isinf(point)
        exported = self.export_points(np.where(is_infinite, 0.0, point))
        if len(self.units) == 1:
            is_plain = is_infinite[0] or self.units[0] == DIMENSIONLESS_UNIT
            return float(point[0]) if is_plain else exported
        if exported.dtype.kind != "f" and is_infinite.any():
            exported = np.fromiter(exported, object)
        exported[is_infinite] = point[is_infinite]
        return exported

    def select_columns(self, columns: list[int]) -> "CoordinateConverter":
        """Return the converter of these columns."""
        names = self.names and tuple(self.names[j] for j in columns)
        return CoordinateConverter(names, tuple(self.units[j] for j in columns))

    def describe_column(self, column: int) -> str:
        """Return the column's name or index, for a message."""
        return f"column {self.names[column] if self.names else column!r}"

    def parse_columns(self, keys: Any) -> list[int]:
        """Return the indices of the columns that `keys` gives by index or by name."""
        keys = [keys] if isinstance(keys, str) or not np.iterable(keys) else list(keys)
        columns = [self._find_column(key) for key in keys]
        if not columns or len(set(columns)) < len(columns):
            raise BandwiseError(
                f"columns is {format_value(keys)}, but must name one or more columns, each once."
            )
        return columns

    def parse_given_values(self, given: Any) -> dict[int, float]:
        """Return the values of the variables to condition on, by column index."""
        if not isinstance(given, Mapping) or not 0 < len(given) < len(self.units):
            raise BandwiseError(
                f"given is {format_value(given)}, but must be a mapping such as {{0: 1.5}} that "
                f"fixes some of the {len(self.units)} variable(s) and leaves at least one."
            )
        values = {}
        for column, value in zip(self.parse_columns(given), given.values(), strict=True):
            floats = self.units[column].to_floats(value, "given")
            if floats.ndim or not np.isfinite(floats):
                raise BandwiseError(
                    f"given has {format_value(value)} for {self.describe_column(column)}, but "
                    "must have one finite value."
                )
            values[column] = float(floats)
        return values

    def _find_column(self, key: object) -> int:
        p = len(self.units)
        if isinstance(key, str) and self.names and key in self.names:
            return self.names.index(key)
        if isinstance(key, Integral) and not isinstance(key, bool) and -p <= int(key) < p:
            return int(key) % p
        names = f", or one of {list(self.names)}" if self.names else ""
        raise BandwiseError(
            f"There is no column {format_value(key)}. Give an index from 0 to {p - 1}{names}."
        )
