"""Inference of a delimited table's header, first row and columns of values."""

import re
from itertools import pairwise
from typing import NamedTuple

from bandwise._errors import BandwiseError
from bandwise._readers.cell_patterns import is_number, is_text, is_time, is_value
from bandwise._readers.dialect import INFERENCE_RECORD_COUNT, find_mode
from bandwise._readers.options import (
    ReadOptions,
    find_matching_columns,
    format_remainder,
    is_position,
)
from bandwise._readers.records import Dialect, Record, split_records

_UNIT_OR_TYPO = re.compile(r"^[(\[<>~]|^(\w+ )?[-+]?\d[\d\W]*$")
_RDB_FIELD_FORMAT = re.compile(r"[0-9]*[sdn]")  # the second line of a USGS RDB table
# Heuristics.
_MIN_YEAR = 1900  # consecutive integers from here are years
_MIN_HEADER_YEAR_COUNT = 3  # this many consecutive years are a header; fewer are ambiguous
_MIN_TABLE_ROW_COUNT = 3  # a shorter section is a title block
_MIN_BLANK_COUNT = 3  # with this many blank lines, they do not separate tables
_MAX_SINGLE_ROW_WIDTH = 50  # a wider table of one row is a transposed column


class Layout(NamedTuple):
    """The structure of a delimited table."""

    dialect: Dialect
    names: list[str]
    header_cells: list[str]  # as in the file; empty if there is no header
    value_columns: list[int]  # the indices of the columns of numbers, dates or times
    usual_width: int  # the most frequent number of fields in a row
    first_line: int  # the data start at this line
    sample: list[Record]  # the first rows
    notes: list[str]

    @property
    def has_blank_lines(self) -> bool:
        """Whether blank lines are frequent among the rows."""
        return sum(record.follows_blank for record in self.sample) >= _MIN_BLANK_COUNT

    def has_values(self, record: Record) -> bool:
        """Return whether `record` has a value in one of `value_columns`."""
        return any(map(is_value, record.get_cells(self.value_columns)))

    def is_comment_or_header(self, record: Record) -> bool:
        """Return whether a record among the rows is a comment or a repetition of the header."""
        if not record.has_hash_prefix:
            return record.cells == self.header_cells
        is_labeled_row = 0 not in self.value_columns and self.has_values(record)
        is_comment = record.is_comment or record.cells[0].startswith("# ")
        return is_comment or not is_labeled_row or len(record.cells) < self.usual_width


def is_heading(record: Record) -> bool:
    """Return whether `record` consists of several cells of text."""
    cells = record.filled_cells
    return len(cells) > 1 and not record.has_hash_prefix and all(map(is_text, cells))


def infer_layout(all_records: list[Record], dialect: Dialect, options: ReadOptions) -> Layout:
    """Return the layout of a file that begins with `all_records`."""
    records = [record for record in all_records if not record.has_hash_prefix]
    if not any(any(map(is_value, record.cells)) for record in records):
        records = [record for record in all_records if not record.is_comment]
    if not records:
        raise BandwiseError("The file is empty. It needs at least one column of numbers.")
    records = _add_row_name_column(_remove_later_tables(records, options))
    head = records[:INFERENCE_RECORD_COUNT]
    rows = [record for record in head if any(map(is_value, record.cells))] or head[-1:]
    width = find_mode(len(row.cells) for row in rows)
    full_rows = [r for r in head if r.line >= rows[0].line and len(r.cells) == width]
    value_columns = [j for j in range(width) if _is_value_column([r.cells[j] for r in full_rows])]
    comments = [r for r in all_records if r.has_hash_prefix and r.line < rows[0].line]
    commented_header = _find_commented_header(comments, dialect, width, options)
    header, first_line = _find_header(records, commented_header, value_columns, width, options)

    sample = [record for record in records if record.line >= first_line]
    skipped = [r for r in all_records if r.line < (header.line if header else first_line)]
    notes = []
    if skipped:
        notes.append(f"skipped {skipped[0]}{format_remainder(len(skipped) - 1)} above the table")
    if len(sample) == 1 and width > _MAX_SINGLE_ROW_WIDTH and not (header and header.cells[1:]):
        raise BandwiseError(
            f"The file has one row of {width:,} fields. Put each observation on a separate line."
        )
    if header is None:
        if options.header is None:
            notes.append(f"found no header, so read {sample[0]} as data (else pass --header)")
        names = [""] * width
    else:
        names = _get_names(header, sample, dialect, find_mode(row.used_width for row in rows))
        if sample and options.header is None and _is_unit_row(sample[0], value_columns):
            unit_row = sample.pop(0)
            skipped = [r for r in all_records if first_line <= r.line < unit_row.line]
            notes.append(
                f"skipped {unit_row}{format_remainder(len(skipped))} below the header, as a line "
                "of units or formats"
            )
            first_line = _get_next_line(unit_row)
    return Layout(
        dialect=dialect,
        names=[name or f"column{index + 1}" for index, name in enumerate(names)],
        header_cells=header.cells if header else [],
        value_columns=[index for index in value_columns if index < len(names)],
        usual_width=min(width, len(names)),
        first_line=first_line,
        sample=sample,
        notes=notes,
    )


def _get_next_line(record: Record) -> int:
    return record.line + record.text.count("\n")


def _has_requested_names(record: Record, options: ReadOptions, width: int) -> bool:
    """Return whether columns were requested by name, and `record` has all of those names."""
    names = [name for name in options.named_columns if not is_position(name, width)]
    return bool(names) and all(find_matching_columns(name, record.cells) for name in names)


def _remove_later_tables(records: list[Record], options: ReadOptions) -> list[Record]:
    """Truncate `records` at a second heading, if the records above it are a complete table."""
    for index, record in enumerate(records):
        if index > _MIN_TABLE_ROW_COUNT and record.follows_blank and is_heading(record):
            width = len(records[index - 1].cells)
            # Without requested names, two columns may be a block of keys and values.
            if any(
                _has_requested_names(header, options, width)
                or (not options.named_columns and width > 2 and header.used_width == width)
                for header in filter(is_heading, records[: index - _MIN_TABLE_ROW_COUNT])
            ):
                return records[:index]
    return records


def _find_commented_header(
    comments: list[Record], dialect: Dialect, width: int, options: ReadOptions
) -> Record | None:
    """Return a comment with one name per column, such as numpy.savetxt writes."""
    comments = [comment for comment in comments if re.search(r"\w", comment.text)]
    for comment in reversed(comments):
        line = re.sub("^ *# +", "", comment.text)
        fields = next(split_records(["_" + line], dialect)).cells  # the prefix prevents a comment
        header = comment._replace(cells=[fields[0][1:].strip(dialect.quote), *fields[1:]])
        is_candidate = comment is comments[-1] or _has_requested_names(header, options, width)
        if is_candidate and len(header.cells) == width and any(map(is_text, header.cells)):
            return header
    return None


def _find_header(
    records: list[Record],
    commented_header: Record | None,
    value_columns: list[int],
    width: int,
    options: ReadOptions,
) -> tuple[Record | None, int]:
    """Return the header, if there is one, and the number of the line at which the data start."""
    if options.header is False:
        return None, records[0].line
    head = records[:INFERENCE_RECORD_COUNT]
    number_columns = [index for index in value_columns if _is_number_column(head, index)]
    usual_filled_count = find_mode(len(record.filled_cells) for record in records)

    def has_names(record: Record, indices: list[int] | range) -> bool:
        """Above numbers, a date or a time is also a name."""
        return any(map(is_text, record.get_cells(indices))) or any(
            map(is_time, record.get_cells(number_columns))
        )

    def is_data_row(record: Record) -> bool:
        return (
            2 * len(record.filled_cells) > usual_filled_count
            and len(record.cells) > max(value_columns, default=0)
            and any(map(is_value, record.get_cells(value_columns)))
            and not has_names(record, value_columns)
        )

    if not value_columns or (options.header and not commented_header):
        return records[0], _get_next_line(records[0])
    first_index = next((i for i, r in enumerate(records) if is_data_row(r)), len(records) - 1)
    # A single cell above several columns is a title.
    candidates = [r for r in records[: first_index + 1] if len(r.cells) > 1 or width == 1]
    candidates += [commented_header] if commented_header else []
    for record in candidates:
        if _has_requested_names(record, options, width):
            return record, _get_next_line(record)
    if not commented_header and (
        header := _find_numeric_header(records[: first_index + 2], value_columns)
    ):
        return header, _get_next_line(header)
    candidates = [
        record
        for record in candidates
        if record.line < records[first_index].line and has_names(record, range(len(record.cells)))
    ]
    if not candidates:
        sparse_rows = [record for record in records[:first_index] if len(record.cells) == width]
        return None, (sparse_rows or records[first_index:])[0].line
    if any(r.used_width == width and r is not commented_header for r in candidates):
        candidates = [r for r in candidates if r is not commented_header]
    if width == 1:  # every line has one cell, so only the position is informative
        header = ([r for r in candidates if not _UNIT_OR_TYPO.search(r.cells[0])] or candidates)[-1]
    else:
        # Of equally good candidates, the first one below the last blank line is preferred.
        last_break = max((r.line for r in candidates if r.follows_blank), default=0)
        header = max(
            candidates,
            key=lambda r: (-abs(width - r.used_width), len(r.filled_cells), r.line >= last_break),
        )
    return header, _get_next_line(header)


def _find_numeric_header(records: list[Record], value_columns: list[int]) -> Record | None:
    """Return a header of years among all but the last of `records`. Raise if it is ambiguous."""

    def get_sequence(record: Record) -> list[int]:
        """Return the values if they are consecutive years, or 0, 1, 2 and so on."""
        cells = [cell for cell in record.get_cells(value_columns) if cell]
        if not all(re.fullmatch("[0-9]{1,4}", cell) for cell in cells):
            return []
        numbers = list(map(int, cells))
        steps = {b - a for a, b in pairwise(numbers)}
        are_years = steps in ({1}, {-1}) and min(numbers) >= _MIN_YEAR
        are_indices = record.cells == ["", "0"] or (steps == {1} and numbers[0] == 0)
        return numbers if are_years or are_indices else []

    index = next((i for i, record in enumerate(records[:-1]) if get_sequence(record)), None)
    if index is None or get_sequence(records[index + 1]):
        return None
    if any(len(r.filled_cells) >= len(records[index].filled_cells) for r in records[:index]):
        return None  # a record above is a better header
    numbers = get_sequence(records[index])
    if len(numbers) >= _MIN_HEADER_YEAR_COUNT and numbers[0] >= _MIN_YEAR:
        return records[index]
    raise BandwiseError(
        f"It is unclear whether {records[index]} holds names or data. Pass --header or --no-header"
        + (f", with --skip {records[index].line - 1}." if index else ".")
    )


def _get_names(header: Record, rows: list[Record], dialect: Dialect, used_width: int) -> list[str]:
    if len(header.cells) >= used_width or not rows:
        return header.cells
    # The extra field may instead come from a decimal comma in each row.
    has_split_numbers = dialect.delimiter == "," and all(
        any(is_number(f"{a},{b}") for a, b in pairwise(row.cells))
        for row in rows
        if row.used_width == used_width
    )
    if len(header.cells) == used_width - 1 and _has_row_names(rows) and not has_split_numbers:
        return ["", *header.cells]
    raise BandwiseError(
        f"The header, {header}, has {len(header.cells)} names, but the rows have {used_width} "
        f"fields. If that line is a title, pass --skip {header.line}; if the first column has no "
        "name, give it one; otherwise set --delimiter, or quote the values that contain it."
    )


def _has_row_names(rows: list[Record]) -> bool:
    """R's write.table omits the name of its first column, whose labels are unique."""
    return len({row.cells[0] for row in rows}) == len(rows)


def _add_row_name_column(records: list[Record]) -> list[Record]:
    """Prepend an empty name to a header that is one cell short above quoted row names."""
    header, *rows = records
    is_short = rows and all(len(row.cells) == len(header.cells) + 1 for row in rows)
    if is_short and all(record.text[0] == '"' for record in records) and _has_row_names(rows):
        return [header._replace(cells=["", *header.cells]), *rows]
    return records


def _is_unit_row(record: Record, value_columns: list[int]) -> bool:
    if all(map(_RDB_FIELD_FORMAT.fullmatch, record.cells)) and len(record.cells) > 1:
        return True
    cells = record.get_cells(value_columns)
    has_units = any(map(is_text, cells)) or set(cells) - {""} == {"-"}
    return has_units and not any(re.search(r"(?<![\w^-])-?\d", cell) for cell in cells)


def _is_value_column(cells: list[str]) -> bool:
    return sum(map(is_value, cells)) >= max(1, sum(map(is_text, cells)))


def _is_number_column(records: list[Record], index: int) -> bool:
    cells = [record.cells[index] for record in records if index < len(record.cells)]
    return sum(map(is_number, cells)) > sum(map(is_time, cells))
