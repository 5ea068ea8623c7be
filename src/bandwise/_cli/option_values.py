"""Parsers for flag values whose meaning depends on a column's unit: lengths and ranges."""

import math
import re
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from bandwise._data import Dataset, Unit
from bandwise._data.time_zones import find_zone
from bandwise._data.units import SECONDS_PER_DAY
from bandwise._errors import BandwiseError
from bandwise._readers.options import find_matching_columns, format_names

_SECONDS_BY_SUFFIX = {
    "ms": 1e-3,
    **dict.fromkeys(["s", "sec", "second"], 1),
    **dict.fromkeys(["min", "minute"], 60),
    **dict.fromkeys(["h", "hour"], 3600),
    **dict.fromkeys(["d", "day"], SECONDS_PER_DAY),
    **dict.fromkeys(["w", "week"], 7 * SECONDS_PER_DAY),
}
_OPEN_END_TEXTS = ("", "none", "inf", "-inf", "+inf")

ValueParser = Callable[[str, Unit], Any]
# A flag's (column name, text) pairs. A name of None applies the text to every column.
ColumnEntries = list[tuple[str | None, str]]


class OptionValueError(Exception):
    """A flag's value is invalid for a column. The argument describes a valid one."""


def split_column_prefix(text: str) -> tuple[str | None, str]:
    """Split [COLUMN=]VALUE."""
    name, separator, value = text.rpartition("=")
    return name if separator else None, value


def validate_column_names(flag: str, entries: ColumnEntries, column_names: Sequence[str]) -> None:
    """Raise an error if an entry names a column that is not in use."""
    for name, _ in entries:
        if name is not None and not find_matching_columns(name, column_names):
            raise BandwiseError(
                f"{flag} names {name!r}, but the columns in use are {format_names(column_names)}."
            )


def assign_to_columns(entries: ColumnEntries, data: Dataset) -> dict[int, str]:
    """Return the text for each column index. A named entry overrides one for every column."""
    return {
        j: text
        for name, text in sorted(entries, key=lambda entry: entry[0] is not None)
        for j in (range(data.p) if name is None else find_matching_columns(name, data.names or ()))
    }


def parse_by_column(
    flag: str, text_by_column: dict[int, str], data: Dataset, parse_value: ValueParser
) -> dict[int, Any]:
    """Parse a flag's text for each column index, in that column's unit."""
    values = {}
    for j, text in text_by_column.items():
        try:
            values[j] = parse_value(text, data.units[j])
        except OptionValueError as expected:
            raise BandwiseError(
                f"{flag} has {text!r}, but {data.describe_column(j)} needs {expected}.",
                _suggest_single_column(flag, text, data, parse_value),
            ) from None
    return values


def _suggest_single_column(flag: str, text: str, data: Dataset, parse_value: ValueParser) -> str:
    """Return how to restrict the flag to a column for which `text` is valid, if there is one."""
    for name, unit in zip(data.names or (), data.units, strict=False):
        with suppress(OptionValueError, BandwiseError):
            parse_value(text, unit)
            if flag == "--bandwidth":
                return " Give one for each column, with commas between."
            return f" For column {name!r} alone, write {flag} {shlex.quote(f'{name}={text}')}"
    return ""


def parse_range(text: str, unit: Unit) -> tuple[Any, Any]:
    """Parse LOW,HIGH, with None for an empty or infinite end."""
    ends = text.strip("()[] ").split("," if "," in text or unit.name else ":")
    if len(ends) != 2:
        raise OptionValueError("LOW,HIGH, such as 0,100. An open end is left empty")
    low, high = (
        None if end.lower() in _OPEN_END_TEXTS else parse_position(end, unit)
        for end in map(str.strip, ends)
    )
    return low, high


def parse_position(text: str, unit: Unit) -> Any:
    """Parse a number, a duration or an ISO date."""
    if unit.kind != "date":
        is_large_integer = unit.origin and unit.name is None and text.isdecimal()
        return int(text) if is_large_integer else parse_length(text, unit)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise OptionValueError("dates, such as 2024-01-31 or 2024-01-31T18:30") from None
    if unit.zone is None:
        return moment.replace(tzinfo=None) - (moment.utcoffset() or timedelta())
    return moment if moment.tzinfo else moment.replace(tzinfo=find_zone(unit.zone))


def parse_length(text: str, unit: Unit) -> float:
    """Parse a number, a multiple of pi or, for times, H:MM[:SS] or a number with a unit suffix."""
    text = text.strip().lower()
    try:
        if unit.name and (match := re.fullmatch(r"(\d+):(\d\d)(?::(\d\d))?", text)):
            return (3600 * int(match[1]) + 60 * int(match[2]) + int(match[3] or 0)) / unit.seconds
        if unit.name and (
            match := re.fullmatch(rf"(.*?) ?({'|'.join(_SECONDS_BY_SUFFIX)})s?", text)
        ):
            return float(match[1] or 1) * _SECONDS_BY_SUFFIX[match[2]] / unit.seconds
        if text.endswith("pi"):
            factor = text[:-2].rstrip("*")
            return float(factor + "1" if factor in ("", "-") else factor) * math.pi
        # A time needs a suffix: a bare 24 would be seconds for one column and days for another.
        if not unit.name or float(text) == 0:
            return float(text)
    except ValueError:
        pass
    raise OptionValueError(
        "a length of time, such as 30s, 90min, 24h or 7d" if unit.name else "a number"
    )
