"""The user's reading options, and the matching of requested names to a file's columns."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from bandwise._errors import BandwiseError

STANDARD_INPUT = "-"
NO_DELIMITER = "\x1f"  # the delimiter of a single column: a control code that text does not contain
# Limits on the length of messages.
_MAX_LISTED_NAMES = 60
_MAX_QUOTED_LENGTH = 60


class ReadOptions(NamedTuple):
    """The command's reading flags, under the same names. None means "infer it"."""

    columns: tuple[str, ...] = ()  # empty: every numeric column
    by: str | None = None
    weights: str | None = None
    counts: str | None = None
    sheet: str | None = None
    delimiter: str | None = None
    quote: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    header: bool | None = None
    skip: int | None = None
    footer: int | None = None
    encoding: str | None = None
    na: tuple[str, ...] = ()

    @property
    def factor_columns(self) -> dict[str, str]:
        """The columns given for "weights" and "counts", by role."""
        roles = {"weights": self.weights, "counts": self.counts}
        return {role: name for role, name in roles.items() if name is not None}

    @property
    def named_columns(self) -> tuple[str, ...]:
        """Every column that the user named, in any role."""
        group_columns = () if self.by is None else (self.by,)
        return (*self.columns, *self.factor_columns.values(), *group_columns)

    @property
    def na_numbers(self) -> list[float]:
        """The entries of `na` that are numbers, so that -999 also matches -999.0."""
        return [number for number in map(parse_float, self.na) if number is not None]


def parse_float(text: str) -> float | None:
    """Return `text` as a number with either decimal mark, or None."""
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return None


def _fold_case(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()


def _fold_separators(name: str) -> str:
    return re.sub(r"[\s_.-]+", " ", _fold_case(name).removeprefix("#"))


def find_matching_columns(requested_name: str, names: Sequence[str]) -> list[int]:
    """Return the indices of exact matches or, if none, of those that ignore case and spacing."""
    for normalize in (str, _fold_case, _fold_separators):
        key = normalize(requested_name)
        if indices := [index for index, name in enumerate(names) if normalize(name) == key]:
            return indices
    return []


def find_index(requested_name: str, names: Sequence[str], noun: str = "column") -> int:
    """Return the index of the only entry with this name, or with this 1-based number."""
    indices = find_matching_columns(requested_name, names)
    if len(indices) > 1:
        numbers = " or ".join(str(index + 1) for index in indices)
        raise BandwiseError(
            f"{len(indices)} {noun}s are called {requested_name!r}. "
            f"Give the number of one: {numbers}."
        )
    if indices:
        return indices[0]
    if is_position(requested_name, len(names)):
        return int(requested_name) - 1
    raise BandwiseError(
        f"There is no {noun} {requested_name!r}. The {noun}s are: {format_names(names)}."
    )


def is_position(text: str, count: int) -> bool:
    """Return whether `text` is an integer from 1 to `count`."""
    return bool(re.fullmatch("[0-9]{1,9}", text)) and 1 <= int(text) <= count


def format_names(names: Sequence[str]) -> str:
    """Return a list of names for a message."""
    listed_names = ", ".join(map(repr, names[:_MAX_LISTED_NAMES]))
    return listed_names + format_remainder(len(names) - _MAX_LISTED_NAMES)


def format_remainder(count: int) -> str:
    """Return " and 5 more", or nothing unless `count` is positive."""
    return f" and {count:,} more" if count > 0 else ""


def quote_text(text: str) -> str:
    """Return a cell or a line for a message, truncated and quoted."""
    is_short = len(text) <= _MAX_QUOTED_LENGTH
    return repr(text if is_short else text[: _MAX_QUOTED_LENGTH - 3] + "...")


def describe_file(path: str) -> str:
    """Return the name of a file in messages."""
    return "standard input" if path == STANDARD_INPUT else path
