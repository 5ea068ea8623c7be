"""`Unit`: the mapping between one column's values and floats."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bandwise._data.columns import Column, read_column
from bandwise._data.time_zones import find_zone, to_aware_datetimes, to_local_time
from bandwise._errors import BandwiseError, Parameter, format_value
from bandwise._types import Floats

SECONDS_PER_DAY = 86_400
# The length in seconds of each `Unit.name`, and of each NumPy time unit.
_SECONDS_PER_UNIT: dict[str, Any] = {
    **{"days": SECONDS_PER_DAY, "seconds": 1},
    **{"Y": 31_556_952, "M": 2_629_746, "W": 7 * SECONDS_PER_DAY, "D": SECONDS_PER_DAY},
    **{"h": 3600, "m": 60, "s": 1},
    **{
        tick: Fraction(1, 1000**k) for k, tick in enumerate(["ms", "us", "ns", "ps", "fs", "as"], 1)
    },
}
_OUTPUT_TICKS = ("ns", "us", "s")
_WEEKDAYS_FROM_EPOCH = ("Thu", "Fri", "Sat", "Sun", "Mon", "Tue", "Wed", "Thu")
_EXAMPLE_BY_KIND = {
    "date": "a datetime, such as datetime.datetime(2024, 3, 1) or pandas.Timestamp('2024-03-01')",
    "duration": "a timedelta, such as datetime.timedelta(hours=24) or pandas.Timedelta('24h')",
}

# Heuristic: an origin is subtracted if |median| / IQR exceeds this, which saves at least 10 bits.
_MAX_OFFSET_TO_IQR_RATIO = 1024
# Heuristic: times whose IQR is below this many seconds are returned in nanoseconds.
_MAX_NANOSECOND_IQR = 60
# The approximate number of values from which the median and IQR are estimated.
_PROBE_SIZE = 32
# Magnitudes that are safely below 2^63 and 2^62.
_MAX_INT64 = 9e18
_MAX_SECONDS = 4e18

# The key in a saved file for each field of `Unit`. These keys must never change.
_FIELD_BY_SAVED_KEY = {
    "name": "name",
    "origin": "origin",
    "kind": "kind",
    "zone": "zone",
    "tick": "tick",
    "periodic": "periodic",
    "varying_offset": "has_varying_offset",  # written only if true; never in format 1
}


@dataclass(frozen=True)
class Unit:
    """The unit and origin in which a column's values are expressed as floats.

    Attributes:
        name: "days" or "seconds"; None for numbers.
        origin: The value that maps to 0.0, in `name`s from zero or from 1970-01-01. It is 0 unless
            the spread of the values is so small relative to their size that floats lose precision.
        kind: "number", "date" or "duration".
        zone: The name of the dates' time zone.
        tick: The NumPy resolution in which dates and durations are returned.
        periodic: Whether dates are read as wall-clock times, for a period.
        has_varying_offset: Whether the zone has no IANA name and a varying offset from UTC. Each
            date's wall-clock time is then taken from its own offset.
    """

    name: str | None = None
    origin: int = 0
    kind: str = "number"
    zone: str | None = None
    tick: str = "us"
    periodic: bool = False
    has_varying_offset: bool = False

    @classmethod
    def from_column(cls, column: Column) -> "Unit":
        """Infer the unit from a few dozen values of a flat column, which may be empty."""
        dtype = column.values.dtype
        if column.kind == "number":
            if dtype.kind not in "iu" or dtype.itemsize < 8:
                return DIMENSIONLESS_UNIT
            median, iqr = estimate_median_and_iqr(column)
            if abs(median) <= max(2**52, _MAX_OFFSET_TO_IQR_RATIO * iqr):
                return DIMENSIONLESS_UNIT
            # The origin is representable as a float, so that float points shift exactly.
            return cls(origin=int(float(median)))
        tick_seconds = _get_tick_seconds(dtype) if np.datetime_data(dtype)[0] != "generic" else 1
        if tick_seconds >= SECONDS_PER_DAY:
            return cls("days", kind=column.kind)
        median, iqr = estimate_median_and_iqr(column)
        needs_origin = abs(median) > _MAX_OFFSET_TO_IQR_RATIO * iqr
        needs_nanoseconds = tick_seconds < _SECONDS_PER_UNIT["us"] or (
            column.values.size > 0 and iqr * tick_seconds < _MAX_NANOSECOND_IQR
        )
        return cls(
            name="seconds",
            origin=math.floor(median * tick_seconds) if needs_origin else 0,
            kind=column.kind,
            zone=column.zone,
            tick="ns" if needs_nanoseconds else "us",
            has_varying_offset=column.utc_offsets is not None,
        )

    @property
    def seconds(self) -> int:
        """The length of the unit in seconds; 1 for numbers."""
        return _SECONDS_PER_UNIT[self.name or "seconds"]

    def adapt_to_axis(self, *, periodic: bool, log: bool) -> "Unit":
        """Return the unit for an axis. A period or a log transform requires an origin of zero.

        A period starts at 0, or at midnight on 1970-01-01 in wall-clock time. With a period of one
        day, positions are therefore times of day, also across daylight saving transitions.
        """
        if log and self.kind == "date":
            raise BandwiseError(
                Parameter("transform", "log"),
                " does not apply to dates, which have no zero. Omit it, or subtract a start date "
                "to obtain durations.",
            )
        if not (periodic or log) or (self.kind == "number" and not self.origin):
            return self
        return replace(self, origin=0, periodic=periodic and self.kind == "date")

    def to_floats(self, values: Any, description: str = "the points") -> Floats:
        """Convert user-supplied positions (points or bounds) to floats of the same shape.

        On an axis of durations, a number is a count of `name`s.
        """
        if self is DIMENSIONLESS_UNIT and (
            isinstance(values, float) or (type(values) is np.ndarray and values.dtype.char in "df")
        ):
            return np.asarray(values, np.float64)
        if self.name and isinstance(values, str):
            raise BandwiseError(
                f"Found text ({format_value(values)}) in {description}, but the data are "
                f"{self.kind}s. Pass {_EXAMPLE_BY_KIND[self.kind]}."
            )
        column = read_column(values, description)
        dtype_code = column.values.dtype.char
        if self == DIMENSIONLESS_UNIT and dtype_code in "dl" and column.missing is None:
            return np.asarray(column.values, np.float64)
        floats = self.convert_column(column.take_values((..., None)))[..., 0]
        # NaN and infinity are valid for every kind, as a missing value and an open end.
        if column.kind != "number" or np.isfinite(floats).any():
            self.validate_column(column, description)
        return floats

    def validate_column(self, column: Column, description: str) -> None:
        """Raise an error if the column's kind or time zone is incompatible with this unit."""
        alternative_kinds = {"duration": "number", "date": "duration" if self.periodic else None}
        if column.kind not in (self.kind, alternative_kinds.get(self.kind)):
            raise BandwiseError(
                f"Found {column.kind}s in {description}, but the data are {self.kind}s. "
                f"Pass {self.kind}s."
            )
        if column.kind != "date" or (column.zone is None) == (self.zone is None):
            return
        if self.zone is None:
            raise BandwiseError(
                f"Found dates with a time zone in {description}, but the data have none. Remove it."
            )
        if self.zone != "UTC" and not self.periodic and not np.isnat(column.values).all():
            raise BandwiseError(
                f"Found dates without a time zone in {description}, but the data are in "
                f"{self.zone}. Give them a time zone."
            )

    def convert_column(self, column: Column, period: float | None = None) -> Floats:
        """Convert a column to floats. Integers are first reduced modulo `period`, if exact."""
        values, ticks_per_unit = column.values, Fraction(1)
        if column.kind != "number":
            if self.periodic and self.zone and column.zone:
                if not self.has_varying_offset:
                    values = to_local_time(values, self.zone)
                elif column.utc_offsets is None:
                    values = to_local_time(values, column.zone)
                else:
                    values = values + column.utc_offsets
            if values.dtype.kind == "M" and np.datetime_data(values.dtype)[0] in ("Y", "M"):
                values = values.astype("M8[D]")  # months differ in length
            is_nat = np.isnat(values)
            if is_nat.all():
                return np.full(values.shape, np.nan)
            ticks_per_unit = Fraction(self.seconds) / _get_tick_seconds(values.dtype)
            values = _view_as_ticks(values)
        if values.dtype.kind in "iu" and period is not None:
            period_ticks = Fraction(repr(float(period))) * ticks_per_unit
            if period_ticks.denominator == 1 and period_ticks <= np.iinfo(values.dtype).max:
                values = values % int(period_ticks)
        origin_ticks, origin_fraction = divmod(self.origin * ticks_per_unit, 1)
        floats = _subtract_origin(values, origin_ticks)
        if ticks_per_unit != 1:
            numerator, denominator = map(float, ticks_per_unit.as_integer_ratio())
            floats = (floats - float(origin_fraction)) * denominator / numerator
        if column.kind != "number":
            floats[is_nat] = np.nan
        return floats if column.missing is None else np.where(column.missing, np.nan, floats)

    def from_floats(self, floats: Any) -> Any:
        """Convert floats to positions in the data's own type, keeping their shape.

        Dates are `datetime64`, or `datetime` objects if they have a time zone. Durations are
        `timedelta64`. NaN and infinities become NaT, or None in an object array.
        """
        if self.name is None:
            return self._to_integers(floats) if self.origin else floats
        times = self._to_times(floats)
        if self.zone is None:
            return times[()]
        return to_aware_datetimes(times, self.zone, is_local=self.periodic)[()]

    def _to_integers(self, floats: Any) -> Any:
        """Add the origin in int64, which is more precise than float64 above 2^52, if it fits."""
        sums = floats + float(self.origin)
        fits_int64 = (np.maximum(np.abs(floats), np.abs(sums)) < _MAX_INT64).all()
        if not fits_int64 or abs(self.origin) > _MAX_INT64:
            return sums
        return np.rint(floats).astype(np.int64) + self.origin

    def _to_times(self, floats: Any) -> NDArray[Any]:
        """Convert to `datetime64` or `timedelta64`, in `tick` unless that overflows."""
        is_valid = np.abs(floats) < _MAX_SECONDS / self.seconds
        valid_floats = np.where(is_valid, floats, 0.0)
        max_seconds = (np.abs(valid_floats).max(initial=0) + abs(self.origin) + 1) * self.seconds
        candidates = _OUTPUT_TICKS[_OUTPUT_TICKS.index(self.tick) :]
        tick = next((t for t in candidates if max_seconds < _MAX_INT64 * _SECONDS_PER_UNIT[t]), "s")
        ticks_per_unit = int(self.seconds / _SECONDS_PER_UNIT[tick])
        whole_units = np.floor(valid_floats)
        ticks = (whole_units.astype(np.int64) + self.origin) * ticks_per_unit
        ticks = ticks + np.rint((valid_floats - whole_units) * ticks_per_unit).astype(np.int64)
        ticks = np.where(is_valid, ticks, np.iinfo(np.int64).min)  # NaT
        return ticks.view(f"{'M' if self.kind == 'date' else 'm'}8[{tick}]")

    def parse_length(self, value: Any, description: str = "a bandwidth or period") -> float:
        """Convert a user-supplied distance, a duration or a number of `name`s, to a float."""
        if isinstance(value, float):
            return float(value)
        column = None if isinstance(value, str) else read_column(value, description)
        valid_kinds = ("number", "duration") if self.name else ("number",)
        if column is None or column.values.ndim or column.kind not in valid_kinds:
            expected = "one number"
            if self.name:
                example = _EXAMPLE_BY_KIND["duration"]
                expected = f"a duration. Pass {example}, or a number of {self.name}"
            raise BandwiseError(
                f"Found {'the text ' * (column is None)}{format_value(value)} as {description}, "
                f"which must be {expected}."
            )
        return float(Unit(self.name).convert_column(column.take_values(None))[0])

    def format_position(self, position: float) -> str:
        """Format a position for a message."""
        if self.kind == "number" and self.origin and abs(position) < 2**53:
            return str(self.origin + round(position))
        if self.kind == "number" or not math.isfinite(position):
            return f"{position + self.origin:.12g}"
        if self.kind == "duration":
            return f"{position + self.origin:.12g} {self.name}"
        if self.zone is not None:
            return str(self.from_floats(position))
        return str(np.datetime_as_string(self.from_floats(position), unit="auto")).replace("T", " ")

    def get_weekday_labels(self, period: float | None) -> dict[float, str]:
        """Return the weekday names by start position, or {} unless dates have a one-week period."""
        day_length = SECONDS_PER_DAY / self.seconds
        if self.kind != "date" or period != 7 * day_length:
            return {}
        return {k * day_length: name for k, name in enumerate(_WEEKDAYS_FROM_EPOCH)}

    def describe_period_start(self, period: float | None) -> str | None:
        """Return the start date of a period of dates, unless times of day or weekdays label it."""
        if self.kind != "date" or not period or self.get_weekday_labels(period):
            return None
        return "Thursday 1970-01-01" if period * self.seconds > SECONDS_PER_DAY else None

    def to_json(self) -> dict[str, Any]:
        """Return the unit's record in a saved file."""
        record = {key: getattr(self, field) for key, field in _FIELD_BY_SAVED_KEY.items()}
        if not self.has_varying_offset:
            del record["varying_offset"]
        return record

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "Unit":
        """Invert `to_json`. Raise an error for a record that it cannot have written."""
        if not set(record) <= set(_FIELD_BY_SAVED_KEY):
            raise BandwiseError(f"{record!r} is not a unit.")
        unit = cls(**{_FIELD_BY_SAVED_KEY[key]: record[key] for key in record})
        valid_names = (None,) if unit.kind == "number" else ("days", "seconds")
        if not (
            unit.kind in ("number", "date", "duration")
            and unit.name in valid_names
            and type(unit.origin) is int
            and abs(unit.origin) <= (2**64 if unit.name is None else 2**62)
            and unit.tick in _OUTPUT_TICKS
            and (unit.zone is None or (unit.kind == "date" and find_zone(unit.zone)))
        ):
            raise BandwiseError(f"{record!r} is not a unit.")
        return DIMENSIONLESS_UNIT if unit == DIMENSIONLESS_UNIT else unit


DIMENSIONLESS_UNIT = Unit()


def _get_tick_seconds(dtype: np.dtype[Any]) -> Any:
    """Return the resolution of a `datetime64` or `timedelta64` dtype, in seconds."""
    tick, multiple = np.datetime_data(dtype)
    if tick == "generic":
        raise BandwiseError(
            "Found a timedelta64 with no unit. Give it one, as in 'timedelta64[s]'."
        )
    return multiple * _SECONDS_PER_UNIT[tick]


def _view_as_ticks(times: NDArray[Any]) -> NDArray[np.int64]:
    return times.view(np.dtype(np.int64).newbyteorder(times.dtype.byteorder))


def estimate_median_and_iqr(column: Column) -> tuple[int, int]:
    """Return the median and interquartile range, in ticks, of an evenly strided subsample."""
    for stride in (len(column.values) // _PROBE_SIZE + 1, 1):
        subsample = column.take_values(slice(None, None, stride))
        values = subsample.values
        if subsample.missing is not None:
            values = values[~subsample.missing]
        if column.kind != "number":
            values = _view_as_ticks(values[~np.isnat(values)])
        if len(values) >= 4:  # enough for quartiles
            break
    ordered = sorted(values[:: len(values) // (_PROBE_SIZE + 1) + 1].tolist()) or [0]
    quartile_index = len(ordered) // 4
    return ordered[len(ordered) // 2], ordered[-1 - quartile_index] - ordered[quartile_index]


def _subtract_origin(values: NDArray[Any], origin: int) -> Floats:
    """Return values - origin, rounded to float64 only after the subtraction."""
    if values.dtype == np.float64 and not origin:
        return values
    with np.errstate(over="ignore"):  # a long double above 1e308 is rejected later, as infinite
        rounded = values.astype(np.float64)
    if not origin:
        return rounded
    rounded -= float(origin)
    if values.dtype.kind not in "iu":
        return rounded
    exact = (values.astype(np.uint64) - np.uint64(origin % 2**64)).view(np.int64)
    return np.where(np.abs(rounded) < 2.0**62, exact, rounded)
