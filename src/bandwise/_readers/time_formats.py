"""Formats of dates and durations: inferred from evidence, then applied to every cell."""

import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bandwise._data.columns import Column
from bandwise._readers.arrow_arrays import encode_distinct, to_numpy
from bandwise._readers.cell_patterns import DATE, DURATION, MONTHS
from bandwise._readers.number_formats import suggest_correction, try_cast
from bandwise._readers.options import quote_text
from bandwise._readers.parquet import convert_typed_array

_ORDERS = ("dmy", "mdy", "ymd")
_MAX_YEARS_AHEAD = 10  # heuristic: the middle of a range of two-digit years is no later than this
_HOUR_ONLY_LENGTH = len("2024-01-31 18")  # Arrow accepts this form, but DATE does not
_DAY_CACHE_SIZE = 1 << 17  # every day of a century, in three orders


@dataclass(frozen=True)
class DateFormat:
    """Dates, with optional times and offsets from UTC."""

    orders: tuple[str, ...]  # the possible orders of day, month and year; parsing requires one
    last_year: int  # two-digit years are in the century that ends with this year
    # Every distinct day that `parse_cells` has seen, as evidence for the next inference.
    seen_days: set[str] = field(default_factory=set, compare=False)

    def cast_cells(self, cells: pa.ChunkedArray) -> Column | None:
        """Return the values if all `cells` are ISO 8601, with no offset or all with "Z"."""
        is_utc = pc.all(pc.ends_with(cells, "Z")).as_py()
        if _HOUR_ONLY_LENGTH + bool(is_utc) in pc.unique(pc.binary_length(cells)).to_pylist():
            return None
        instants = try_cast(cells, pa.timestamp("us", "UTC" if is_utc else None))
        return None if instants is None else Column(convert_typed_array(instants).values)

    def parse_cells(self, cells: pa.ChunkedArray) -> Column:
        """Return the values of trimmed `cells`."""
        groups = pc.extract_regex(cells, f"^(?:{DATE.pattern})$")
        days, day_indices = encode_distinct(pc.struct_field(groups, "day"))
        self.seen_days.update(filter(None, days))
        midnights = np.array(list(map(self._parse_day, days)), "M8[D]").astype("M8[us]")
        minutes = 60 * _get_numbers(groups, "offset_hours") + _get_numbers(groups, "offset_minutes")
        minutes[_match_group(groups, "sign", "-")] *= -1
        offsets = minutes.astype(np.int64).astype("m8[m]")
        instants = midnights[day_indices] + _compute_time_of_day(groups) - offsets
        if not minutes.any():
            return Column(instants)
        first_offset = int(minutes[np.flatnonzero(minutes)[0]])
        zone = "{}{:02}:{:02}".format("-+"[first_offset > 0], *divmod(abs(first_offset), 60))
        return Column(instants, zone=zone, utc_offsets=offsets)

    def _parse_day(self, text: str) -> date | None:
        if (fields := _split_day(text, self.orders[0] if len(self.orders) == 1 else "")) is None:
            return None
        year, month, day = fields
        full_year = int(year) if len(year) > 2 else _expand_year(int(year), self.last_year)
        with suppress(ValueError):
            return date(full_year, month, day)
        return None

    def describe_error(self, cell: str) -> str:
        """Return why `cell` was not parsed, and the remedy."""
        match = DATE.fullmatch(cell)
        if match and len(self.orders) > 1 and len(_find_valid_orders(match["day"])) > 1:
            flags = " or ".join(f"--date-order {order}" for order in self.orders)
            return f"In {quote_text(cell)}, the order of day and month is ambiguous. Pass {flags}."
        return f"{quote_text(cell)} is not a date like the other cells. {suggest_correction(cell)}"

    def describe_century(self) -> str | None:
        """Return the range of the years that had two digits, if there were any."""
        short_years = _collect_short_years(self.seen_days, self.orders)
        years = [_expand_year(year, self.last_year) for year in short_years]
        return f"{min(years)} to {max(years)}" if years else None


@dataclass(frozen=True)
class DurationFormat:
    """Times of day or durations: optional days, then hours:minutes or hours:minutes:seconds."""

    def cast_cells(self, cells: pa.ChunkedArray) -> None:
        """Decline: Arrow has no cast from text to durations."""

    def parse_cells(self, cells: pa.ChunkedArray) -> Column:
        """Return the values of trimmed, non-empty `cells`."""
        groups = pc.extract_regex(cells, f"^(?:{DURATION.pattern})$")
        days = _get_numbers(groups, "days").astype(np.int64).astype("m8[D]")
        durations = days + _compute_time_of_day(groups)
        durations[to_numpy(pc.is_null(groups), bool)] = np.timedelta64("NaT", "us")
        return Column(durations)

    def describe_error(self, cell: str) -> str:
        """Return why `cell` was not parsed, and the remedy."""
        return f"{quote_text(cell)} is not a time like the other cells. {suggest_correction(cell)}"


def infer_date_format(days: Collection[str], given_order: str | None) -> DateFormat:
    """Return the format with the orders that are valid for the most `days`."""
    votes = Counter(order for day in days for order in _find_valid_orders(day))
    orders = tuple(order for order in _ORDERS if votes[order] == max(votes.values(), default=0))
    orders = (given_order,) if given_order else orders
    return DateFormat(orders, _choose_last_year(_collect_short_years(days, orders)))


def _choose_last_year(short_years: list[int]) -> int:
    """Return the end of the century in which sorted `short_years` span the shortest range."""
    default_year = date.today().year + _MAX_YEARS_AHEAD
    if not short_years:
        return default_year
    gaps = np.diff(short_years, append=short_years[0] + 100)
    span = 100 - int(gaps.max())
    middle_year = _expand_year((short_years[gaps.argmax()] - span // 2) % 100, default_year)
    last_year = middle_year + span // 2
    # The default is preferred where equivalent, since a changed format requires another pass.
    return default_year if last_year <= default_year < last_year - span + 100 else last_year


def _expand_year(short_year: int, last_year: int) -> int:
    return last_year - (last_year - short_year) % 100


def _collect_short_years(days: Collection[str], orders: tuple[str, ...]) -> list[int]:
    all_fields = (_split_day(day, orders[0] if len(orders) == 1 else "") for day in days)
    return sorted({int(fields[0]) for fields in all_fields if fields and len(fields[0]) <= 2})


@lru_cache(_DAY_CACHE_SIZE)
def _split_day(text: str, order: str) -> tuple[str, int, int] | None:
    """Return the year's digits, the month and the day, or None if that requires an `order`."""
    numbers = re.findall("[0-9]+", text)
    if month_name := re.search("[a-zA-Z]{3}", text):
        return numbers[1], MONTHS.index(month_name[0].lower()) + 1, int(numbers[0])
    if numbers and len(numbers[0]) == 4:
        numbers, order = [*numbers, "1"], "ymd"
    if not (numbers and order):
        return None
    year, month, day = (numbers[order.index(letter)] for letter in "ymd")
    return year, int(month), int(day)


def _find_valid_orders(day: str) -> list[str]:
    match = re.fullmatch(r"[0-9]{1,2}([-/.])[0-9]{1,2}[-/.]([0-9]+)", day)
    if not match:
        return []
    orders = ["dmy"] if match[1] == "." else ["dmy", "mdy"]  # dotted dates start with the day
    if match[1] == "-" and len(match[2]) == 2:
        orders.append("ymd")
    valid_orders = []
    for order in orders:
        with suppress(ValueError):
            year, month, day_of_month = _split_day(day, order) or ("0", 0, 0)
            date(int(year) or 2000, month, day_of_month)
            valid_orders.append(order)
    return valid_orders


def _get_numbers(groups: pa.ChunkedArray, name: str) -> NDArray[np.float64]:
    """Return the regex group `name` as numbers, with 0 where it is absent."""
    texts = pc.replace_substring(pc.struct_field(groups, name), ",", ".")
    return to_numpy(pc.ascii_lpad(texts, 1, "0"), np.float64)


def _match_group(groups: pa.ChunkedArray, name: str, prefix: str) -> NDArray[np.bool_]:
    return to_numpy(pc.starts_with(pc.ascii_lower(pc.struct_field(groups, name)), prefix), bool)


def _compute_time_of_day(groups: pa.ChunkedArray) -> NDArray[np.timedelta64]:
    hours = _get_numbers(groups, "hours")
    is_pm = _match_group(groups, "meridiem", "p")
    hours = np.where(is_pm | _match_group(groups, "meridiem", "a"), hours % 12 + 12 * is_pm, hours)
    seconds = 3600 * hours + 60 * _get_numbers(groups, "minutes") + _get_numbers(groups, "seconds")
    return np.rint(1e6 * seconds).astype(np.int64).view("m8[us]")
