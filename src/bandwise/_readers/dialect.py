"""Inference of the delimiter."""

import re
from collections import Counter
from collections.abc import Iterable

from bandwise._errors import BandwiseError
from bandwise._readers.cell_patterns import is_number, is_text, is_time, is_value
from bandwise._readers.options import NO_DELIMITER, ReadOptions, quote_text
from bandwise._readers.records import Dialect, Record, is_comment_line, split_records

MAX_COLUMN_COUNT = 100_000
INFERENCE_RECORD_COUNT = 150  # heuristic: well above the length of a title block
_DELIMITERS = ("\t", ";", "|", ",", " ")  # in order of preference


def infer_dialect(lines: list[str], options: ReadOptions) -> Dialect:
    """Return the dialect of a file that begins with `lines`."""
    quote = '"' if options.quote is None else options.quote
    if any(line.count(mark) >= MAX_COLUMN_COUNT for line in lines for mark in "\t;|,") or any(
        len(line.split(maxsplit=MAX_COLUMN_COUNT)) > MAX_COLUMN_COUNT for line in lines
    ):
        raise BandwiseError(
            f"The file has a line of over {MAX_COLUMN_COUNT:,} fields. Put each observation on a "
            "separate line."
        )
    if options.delimiter:
        return Dialect(options.delimiter, quote)
    if lines and (match := re.fullmatch(r'"?sep=([^"\'\r\n])"?[\r\n]+', lines[0], re.IGNORECASE)):
        return Dialect(match[1], quote)
    table_lines = [line for line in lines if not line.lstrip(" ").startswith("#")]
    if not any(re.search("[0-9]", line) for line in table_lines):  # labels such as #1 are data
        table_lines = [line for line in lines if not is_comment_line(line)]
    comment_lines = lines[: lines.index(table_lines[0])] if table_lines else []
    last_comment = comment_lines[-1].lstrip("# ") if comment_lines else ""
    table_lines = table_lines[:INFERENCE_RECORD_COUNT]
    return Dialect(_infer_delimiter(table_lines, last_comment, quote, options.decimal), quote)


def _infer_delimiter(lines: list[str], last_comment: str, quote: str, decimal: str | None) -> str:
    """Return the delimiter with which a header fits and the most characters are in values."""
    records = {
        delimiter: list(split_records(lines, Dialect(delimiter, quote)))
        for delimiter in (*_DELIMITERS, NO_DELIMITER)
    }
    scores = {delimiter: _score_records(records[delimiter]) for delimiter in _DELIMITERS}
    best = max(scores, key=scores.__getitem__)
    single_values = [record for record in records[NO_DELIMITER] if is_value(record.cells[0])]
    if scores[best] == (False, 0):
        if single_values:
            return NO_DELIMITER
        return max(_DELIMITERS[:-1], key=lambda mark: sum(len(r.cells) for r in records[mark]))
    if 2 * len(single_values) < len(records[NO_DELIMITER]):
        return best
    # Most lines are valid as one value and as several, as "1,5" is. The line above decides.
    values = [record.cells[0] for record in single_values]
    headers = [record for record in records[best] if record.line < single_values[0].line]
    headers = headers or list(split_records([last_comment], Dialect(best, quote)))
    if headers:
        is_timestamp = best == " " and is_time(values[0])
        return best if len(headers[-1].cells) > 1 and not is_timestamp else NO_DELIMITER
    if all(best in value and is_number(value) for value in values) and best != decimal:
        raise BandwiseError(
            f"With no header, {quote_text(values[0])} could be one number or several. "
            f"Pass --delimiter {best!r} for several columns, or --delimiter none for one."
        )
    return NO_DELIMITER


def _score_records(records: list[Record]) -> tuple[bool, int]:
    """Return whether a header fits the rows of values, and the total length of those values."""
    # In "1, 2" the comma is the delimiter, although "1," alone is a valid number.
    value_lengths = [
        sum(len(cell) for cell in record.cells if is_value(cell) and cell[-1] != ",")
        for record in records
    ]
    rows = [record for record, length in zip(records, value_lengths, strict=True) if length]
    width = find_mode(len(row.cells) for row in rows)
    if width < 2:
        return False, 0
    rows = [row for row in rows if len(row.cells) == width]
    used_width = find_mode(row.used_width for row in rows)
    first_line = next(row.line for row in rows if row.used_width == used_width)
    has_header = any(
        max(used_width, 2) <= len(record.cells) <= width + 1
        and all(map(is_text, record.filled_cells))
        for record in records
        if record.line < first_line
    )
    lengths = zip(records, value_lengths, strict=True)
    return has_header, sum(length for record, length in lengths if len(record.cells) == width)


def find_mode(sizes: Iterable[int]) -> int:
    """Return the most frequent of `sizes`, the largest in a tie, or 0 if there are none."""
    counts = Counter(sizes)
    return max(counts, key=lambda size: (counts[size], size), default=0)
