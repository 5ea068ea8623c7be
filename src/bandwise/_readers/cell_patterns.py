"""Classification of a cell's text. Each pattern means the same in Python's `re` and in RE2."""

import re
from functools import lru_cache

SPACES = " \t\r\n\xa0\u2009\u202f\u3000\ufeff"
UNICODE_MINUS = "\u2212"
_MAX_MARK_LENGTH = 12  # Fortran fills a whole field with asterisks
MISSING_MARKS = frozenset(
    [
        *("", "na", "n/a", "n.a.", "<na>", "nat", "null", "none", "nil", "missing"),
        *("nan", "+nan", "-nan", "nan(ind)", "-nan(ind)", "\u2013", "\u2014", "\u2026", "?", ":"),
        *("\\n", "#n/a", "#na", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
        *(mark * length for mark in "-*." for length in range(1, _MAX_MARK_LENGTH + 1)),
    ]
)
GROUP_SEPARATORS = " \xa0\u2009\u202f'\u2019"  # between thousands, with either decimal mark
_SYMBOL = re.compile(" ?([$€£¥₹%]) ?")


def build_number_pattern(decimal_mark: str) -> str:
    """Return the pattern of a number, with optional Western or Indian digit grouping.

    Parentheses denote a negative number, as in accounting.
    """
    other_mark = "," if decimal_mark == "." else "."
    western = rf"[1-9][0-9]{{0,2}}(?:[{other_mark}{GROUP_SEPARATORS}][0-9]{{3}})+"
    indian = r"|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}" if decimal_mark == "." else ""
    digits = rf"(?:[0-9]+|{western}{indian})(?:[{decimal_mark}][0-9]*)?|[{decimal_mark}][0-9]+"
    unsigned = rf"(?:{digits})(?:[eE][-+]?[0-9]+)?|(?i:inf|infinity)"
    return rf"[-+{UNICODE_MINUS}]?(?:{unsigned})|\((?:{digits})\)"


NUMBER_PATTERNS = {mark: re.compile(build_number_pattern(mark)) for mark in ".,"}
# Matches a number, such as 1.234, whose one mark may be a decimal mark or a group separator.
AMBIGUOUS_NUMBER = r"[^0-9.,]*[1-9][0-9]{0,2}[.,][0-9]{3}[^0-9.,]*"
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?i:{'|'.join(MONTHS)})[a-zA-Z]*"
_YEAR = r"(?:[0-9]{4}|[0-9]{2})"
_DAY = "|".join(
    [
        r"[0-9]{4}[-/.][0-9]{1,2}[-/.][0-9]{1,2}",
        rf"[0-9]{{1,2}}[-/.][0-9]{{1,2}}[-/.]{_YEAR}",
        rf"[0-9]{{1,2}}[-/. ]+{_MONTH}[-/., ]+{_YEAR}",
        rf"{_MONTH}[-/. ]+[0-9]{{1,2}}[-/., ]+{_YEAR}",
        r"[0-9]{4}[-/](?:0[1-9]|1[0-2])",
    ]
)
_CLOCK = (
    r"(?P<hours>[0-9]{1,3}):(?P<minutes>[0-5][0-9])(?::(?P<seconds>[0-5][0-9](?:[.,][0-9]+)?))?"
    "[ \u202f]?(?P<meridiem>(?i:[ap]m))?"
)
_OFFSET = r"Z|UTC|GMT|(?P<sign>[-+])(?P<offset_hours>[01][0-9]):?(?P<offset_minutes>[0-5][0-9])?"
DATE = re.compile(rf"(?P<day>{_DAY})(?:[T, ]+{_CLOCK} ?(?:{_OFFSET})?)?")
DURATION = re.compile(rf"(?:(?P<days>-?[0-9]{{1,6}}) days?(?:,? \+?|$))?(?:{_CLOCK})?")
_CACHE_SIZE = 1 << 16  # layout inference classifies the same cells many times


def is_missing(cell: str) -> bool:
    """Return whether a trimmed cell is empty or a conventional missing-value mark."""
    return cell.lower() in MISSING_MARKS


def split_symbol(cell: str) -> tuple[str, str]:
    """Return a cell without its currency or percent symbol, and that symbol."""
    match = _SYMBOL.search(cell)
    return (cell.replace(match[0], "", 1), match[1]) if match else (cell, "")


@lru_cache(_CACHE_SIZE)
def find_decimal_marks(cell: str) -> str:
    """Return the decimal marks with which a trimmed cell is a valid number."""
    number, _ = split_symbol(cell)
    return "".join(mark for mark, pattern in NUMBER_PATTERNS.items() if pattern.fullmatch(number))


def is_number(cell: str) -> bool:
    """Return whether a trimmed cell is a number with either decimal mark."""
    return bool(find_decimal_marks(cell))


def is_time(cell: str) -> bool:
    """Return whether a trimmed cell is a date, a time of day or a duration."""
    return bool(cell and (DATE.fullmatch(cell) or DURATION.fullmatch(cell)))


@lru_cache(_CACHE_SIZE)
def is_value(cell: str) -> bool:
    """Return whether a trimmed cell is a number, a date or a time."""
    return is_number(cell) or is_time(cell)


def is_text(cell: str) -> bool:
    """Return whether a trimmed cell is neither a value nor missing."""
    return not (is_missing(cell) or is_value(cell))


def format_float(value: float) -> str:
    """Return the exact text of a typed number, in a form whose decimal mark is unambiguous."""
    text = repr(value).removesuffix(".0")
    return text + "0" if text[-4:-3] == "." and re.fullmatch(AMBIGUOUS_NUMBER, text) else text
