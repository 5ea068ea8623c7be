"""Formats of numbers: inferred from evidence, then applied to every cell.

A format parses only the cells that are unambiguous under it, and leaves the others missing.
"""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bandwise._data.columns import Column
from bandwise._readers.arrow_arrays import (
    count_character,
    from_numpy,
    keep_where,
    match_fully,
    to_numpy,
)
from bandwise._readers.cell_patterns import (
    GROUP_SEPARATORS,
    UNICODE_MINUS,
    build_number_pattern,
    find_decimal_marks,
    is_number,
    split_symbol,
)
from bandwise._readers.options import quote_text

_MAX_EXACT_FLOAT = 2**53
_INTEGER = "[-+]?[0-9]{1,20}"
_PROBE_LENGTH = 256  # a failing cast is slow, so it is tried on this many cells first


def try_cast(cells: pa.ChunkedArray, data_type: pa.DataType) -> pa.ChunkedArray | None:
    """Return `cells` cast to `data_type`, or None if any is invalid."""
    try:
        cells.slice(0, _PROBE_LENGTH).cast(data_type)
        return cells.cast(data_type)
    except pa.ArrowInvalid:
        return None


def suggest_correction(cell: str) -> str:
    """Return the remedy for a cell that cannot be parsed."""
    return f"Correct it or, if it denotes a missing value, pass --na {quote_text(cell)}."


@dataclass(frozen=True)
class NumberFormat:
    """Floating-point numbers."""

    decimal_mark: str | None  # None if undetermined: cells with "." or "," are then not parsed
    symbol: str = ""  # such as "$", which a cell may omit, or "%", which it may not
    # All evidence is like 1.234. That is a decimal only if no cell is a whole number like 960.
    is_presumed: bool = False

    def cast_cells(self, cells: pa.ChunkedArray) -> Column | None:
        """Return the values if all `cells` are plain numbers, as `parse_cells` would."""
        if self.symbol == "%":
            return None
        if self.decimal_mark != "." or self.is_presumed:
            expected_point_count = len(cells) - cells.null_count if self.is_presumed else 0
            if count_character(cells, ".") != expected_point_count:
                return None
        if self.decimal_mark == ",":
            cells = pc.replace_substring(cells, ",", ".")
        values = try_cast(cells, pa.float64())
        return None if values is None else Column(to_numpy(values, np.float64, np.nan))

    def parse_cells(self, cells: pa.ChunkedArray) -> Column:
        """Return the values of trimmed `cells`."""
        if self.symbol == "%":
            cells = keep_where(cells, match_fully(cells, ".*%.*|[-0.,]+"))
        if self.symbol:
            cells = pc.replace_substring_regex(
                cells, f" ?[{self.symbol}] ?", "", max_replacements=1
            )
        if self.decimal_mark is None:
            cells = keep_where(cells, match_fully(cells, "[^.,]*"))
        elif self.is_presumed:
            cells = keep_where(cells, match_fully(cells, r".*\..*|[^1-9]*"))
        mark = self.decimal_mark or "."
        cells = keep_where(cells, match_fully(cells, build_number_pattern(mark)))
        other_mark = "," if mark == "." else "."
        cells = pc.replace_substring_regex(cells, f"[{GROUP_SEPARATORS}{other_mark})]", "")
        for old, new in ((",", "."), (UNICODE_MINUS, "-"), ("(", "-")):
            cells = pc.replace_substring(cells, old, new)
        return Column(to_numpy(cells, np.float64, np.nan))

    def describe_error(self, cell: str) -> str:
        """Return why `cell` was not parsed, and the remedy."""
        number, symbol = split_symbol(cell)
        text = quote_text(cell)
        if not is_number(cell):
            return f"{text} is not a number. {suggest_correction(cell)}"
        if symbol and symbol != self.symbol:
            return f"{text} has a symbol, {symbol!r}, that the other cells lack. Use one notation."
        if symbol != self.symbol == "%":
            return f"{text} lacks the symbol '%' of the other cells. Use one notation."
        if self.decimal_mark is None or self.is_presumed:
            return (
                f"In {text}, the {',' if ',' in number else '.'!r} could mark decimals or "
                "thousands. Specify the decimal mark: --decimal point or --decimal comma."
            )
        return (
            f"{text} does not have the decimal mark {self.decimal_mark!r} of the other cells. "
            "Correct it, or set the mark with --decimal."
        )


@dataclass(frozen=True)
class IntegerFormat:
    """Integers that floats cannot represent exactly, such as times in nanoseconds."""

    dtype: str  # "int64" or "uint64"

    def cast_cells(self, cells: pa.ChunkedArray) -> None:
        """Decline: Arrow's cast also accepts hexadecimal."""

    def parse_cells(self, cells: pa.ChunkedArray) -> Column:
        """Return the values of trimmed `cells`."""
        cells = pc.ascii_ltrim(keep_where(cells, match_fully(cells, _INTEGER)), "+")
        if (integers := try_cast(cells, pa.type_for_alias(self.dtype))) is None:
            limits = np.iinfo(self.dtype)
            is_valid = [limits.min <= int(cell or 0) <= limits.max for cell in cells.to_pylist()]
            integers = keep_where(cells, from_numpy(np.array(is_valid, np.uint8)).cast(pa.bool_()))
        return Column(to_numpy(integers, self.dtype), to_numpy(pc.is_null(integers), bool))

    def describe_error(self, cell: str) -> str:
        """Return why `cell` was not parsed, and the remedy."""
        return NumberFormat(".").describe_error(cell)


def count_decisive_marks(cells: Collection[str]) -> Counter[str]:
    """Count, for each decimal mark, the cells that are valid numbers only with that mark."""
    return Counter(marks for marks in map(find_decimal_marks, cells) if len(marks) == 1)


def infer_number_format(
    numbers: list[str], given_mark: str | None, file_marks: str
) -> NumberFormat | IntegerFormat:
    """Return the format of `numbers`. `file_marks` are those that the rest of the file allows."""
    if numbers and all(re.fullmatch(_INTEGER, cell) for cell in numbers):
        low, high = min(map(int, numbers)), max(map(int, numbers))
        for dtype in ("int64", "uint64") if max(-low, high) > _MAX_EXACT_FLOAT else ():
            if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max:
                return IntegerFormat(dtype)
    nonzero_numbers = [cell for cell in numbers if re.search("[1-9]", cell)]
    symbols = Counter(split_symbol(cell)[1] for cell in nonzero_numbers or numbers)
    symbol = max(symbols, key=symbols.__getitem__, default="")
    decisive_marks = count_decisive_marks(numbers)
    marks = given_mark or max(decisive_marks, key=decisive_marks.__getitem__, default=file_marks)
    if marks:
        return NumberFormat(marks if len(marks) == 1 else None, symbol)
    # With no other evidence, 1.234 is a decimal, as most programs write it; 1,234 is ambiguous.
    is_presumed = bool(nonzero_numbers) and all("." in cell for cell in nonzero_numbers)
    return NumberFormat("." if is_presumed else None, symbol, is_presumed)
