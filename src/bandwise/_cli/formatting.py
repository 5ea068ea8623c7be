"""Numbers, positions and lengths as text for the report, and as JSON values."""

import math
from dataclasses import replace
from datetime import datetime
from typing import Any

import numpy as np

from bandwise._data import Unit
from bandwise._data.units import SECONDS_PER_DAY

_MAX_POSITIONAL_MAGNITUDE = 1e9
_MIN_DIGITS, _MAX_DIGITS = 2, 13  # the last digits of a float64 hold rounding error
_ZERO_FRACTION = 1e-3  # heuristic: a value below this fraction of the resolution is printed as 0
_MIN_MINUTE_RESOLUTION = 10  # heuristic: at this many seconds, times of day are given to the minute
_SECONDS_BY_UNIT_NAME = {"days": SECONDS_PER_DAY, "hours": 3600, "minutes": 60}
# Dates are shown in the first of these NumPy units that is no longer than the resolution.
_SECONDS_BY_TICK = {"D": SECONDS_PER_DAY, "m": 60, "s": 1, "ms": 1e-3, "us": 1e-6}


def format_number(value: float, digits: int) -> str:
    """Round to significant digits, with an exponent only where positional notation is long."""
    text = f"{value:.{digits}g}"
    is_positional = 10**digits <= abs(float(text)) < _MAX_POSITIONAL_MAGNITUDE
    return f"{float(text):.0f}" if is_positional else text


def format_percentage(fraction: float) -> str:
    """Format a probability with two significant digits, or more if it would round to 100%."""
    return f"{format_number(100 * fraction, 2 if fraction < 0.995 else 4)}%"


def choose_time_unit(seconds: float) -> tuple[str, int]:
    """Return the name and length in seconds of the longest unit that fits twice in `seconds`."""
    units = _SECONDS_BY_UNIT_NAME.items()
    return next(((name, size) for name, size in units if seconds >= 2 * size), ("seconds", 1))


def format_position(position: float, unit: Unit, period: float | None, resolution: float) -> str:
    """Format a position, given as a float in `unit`, to within about `resolution`."""
    if not math.isfinite(position):
        return "-inf" if position < 0 else "inf"
    if unit.name is None:
        if unit.origin:
            return unit.format_position(position)
        return _format_to_resolution(position, resolution)
    resolution_seconds = resolution * unit.seconds
    if unit.kind == "date" and period is None:
        return _format_date(position, unit, resolution_seconds)
    seconds = (position + unit.origin) * unit.seconds
    if weekdays := unit.get_weekday_labels(period):
        day, seconds = divmod(round(seconds / 60) * 60, SECONDS_PER_DAY)
        return f"{list(weekdays.values())[day]} {_format_clock(seconds, shows_seconds=False)}"
    if unit.describe_period_start(period) or (unit.name == "days" and unit.kind == "duration"):
        days = _format_to_resolution(
            seconds / SECONDS_PER_DAY, resolution_seconds / SECONDS_PER_DAY
        )
        return f"{days} days"
    if resolution_seconds < 1:
        return f"{_format_to_resolution(seconds, resolution_seconds)} seconds"
    # Without seconds, a duration could be read as minutes and seconds.
    return _format_clock(
        seconds, shows_seconds=period is None or resolution_seconds < _MIN_MINUTE_RESOLUTION
    )


def _format_to_resolution(value: float, resolution: float) -> str:
    if not resolution > 0 or not math.isfinite(resolution):
        return format_number(value, _MAX_DIGITS)
    if abs(value) < _ZERO_FRACTION * resolution:
        return "0"
    digits = math.floor(math.log10(abs(value))) - math.floor(math.log10(resolution)) + 1
    return format_number(value, min(max(digits, _MIN_DIGITS), _MAX_DIGITS))


def _format_clock(seconds: float, *, shows_seconds: bool) -> str:
    """Format a duration as H:MM:SS or H:MM."""
    sign = "-" if seconds < 0 else ""
    if not shows_seconds:
        hours, minutes = divmod(round(abs(seconds) / 60), 60)
        return f"{sign}{hours}:{minutes:02}"
    minutes, whole_seconds = divmod(round(abs(seconds)), 60)
    return f"{sign}{minutes // 60}:{minutes % 60:02}:{whole_seconds:02}"


def _format_date(position: float, unit: Unit, resolution_seconds: float) -> str:
    """Format a date in its zone's wall-clock time, truncated to about the resolution."""
    moment = replace(unit, zone=None).from_floats(position)
    if unit.zone is not None and (local_moment := unit.from_floats(position)) is not None:
        moment = np.datetime64(local_moment.replace(tzinfo=None))
    ticks = (tick for tick, seconds in _SECONDS_BY_TICK.items() if seconds <= resolution_seconds)
    tick = "D" if unit.name == "days" else next(ticks, "ns")
    return str(moment.astype(f"datetime64[{tick}]")).replace("T", " ")


def to_json_value(value: Any) -> Any:
    """Convert to strict JSON: ISO dates, durations in seconds, and None if not finite."""
    if isinstance(value, tuple | list | np.ndarray):
        return [to_json_value(entry) for entry in value]
    if isinstance(value, np.datetime64):
        return None if np.isnat(value) else str(np.datetime_as_string(value, unit="auto"))
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, np.timedelta64):
        value = value / np.timedelta64(1, "s")
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value
