"""Fast tokenization, by Arrow, of blocks of lines that contain only regular rows.

A block is accepted only if `records.split_records` would give the same cells and `delimited` would
keep every record, and only if Arrow's row count equals an independent count of the lines.
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv

from bandwise._readers.arrow_arrays import from_numpy, match_fully, slice_strings
from bandwise._readers.cell_patterns import SPACES
from bandwise._readers.footer import POSSIBLE_TOTAL
from bandwise._readers.layout import Layout
from bandwise._readers.source import CellBatch

_LF, _CR, _SPACE = b"\n\r "


class BlockTokenizer:
    """Tokenizes `column_indices` of one table. Totals may be labeled in `label_columns`."""

    def __init__(self, layout: Layout, column_indices: list[int], label_columns: list[int]) -> None:
        self._delimiter, self._quote = (text.encode() for text in layout.dialect)
        self._allows_blank_lines = layout.has_blank_lines
        self._names = [str(index) for index in range(len(layout.names))]
        self._requested_names = [str(index) for index in column_indices]
        self._label_names = [str(j) for j in label_columns if j not in layout.value_columns]
        names = list(dict.fromkeys(self._requested_names + self._label_names))
        self._convert_options = csv.ConvertOptions(
            include_columns=names,
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
        )
        self._padding = f"[{SPACES}{re.escape(''.join(layout.dialect))}]*"
        # The start of a blank line, a comment, a total in a column of values, or the header.
        starts = ["$", "#", "(?i:(?:grand|sub)?[ -]?total|sum\\b|all\\b)"]
        header_cells = [cell for cell in layout.header_cells if cell][:2]
        if header_cells:
            # Escaped quotation marks and white space may be written differently in the file.
            starts.append(".*".join(re.sub(r"\W", ".*", cell[:20]) for cell in header_cells))
        self._irregular_start = f"(?s)^{self._padding}(?:{'|'.join(starts)})"
        self._is_number_start = np.zeros(256, bool)
        self._is_number_start[list(b"0123456789+-.")] = True
        self._is_number_start[list("".join(header_cells).encode()[:1])] = False

    def tokenize_block(self, data: bytes, first_line: int) -> tuple[CellBatch, int] | None:
        """Return the rows and the line count of `data`, or None if it is irregular.

        `data` starts at a record boundary and ends with a line end.
        """
        if len(self._delimiter) > 1:
            return None
        if b"\r" in data and _has_bare_cr(data):
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if self._delimiter == b" ":
            original_data, data = data, _collapse_spaces(data)
            if self._quote and self._quote in data and data != original_data:
                return None  # the spaces may have been inside a field
        codes = np.frombuffer(data, np.uint8)
        ends = np.flatnonzero(codes == _LF)
        offsets = np.concatenate([[0], ends + 1])
        first_codes = codes[offsets[:-1]]
        is_row = self._find_record_starts(data, ends)
        if is_row is None:
            return None
        has_multiline_fields = not is_row.all()
        if self._allows_blank_lines:
            is_row &= (first_codes != _LF) & (first_codes != _CR)
        unusual_lines = np.flatnonzero(is_row & ~self._is_number_start.take(first_codes))
        if len(unusual_lines):
            lines = slice_strings(data, offsets).take(from_numpy(unusual_lines))
            if pc.any(pc.match_substring_regex(lines, self._irregular_start)).as_py():
                return None
        if len(self._names) == 1 and is_row.all() and self._is_single_field(data):
            # The lines are the cells, and trimming them is five times as fast as the CSV parser.
            cells = pc.ascii_rtrim(slice_strings(data, offsets), "\r\n")
            table = pa.Table.from_arrays([cells], self._names)
        else:
            table = self._parse_csv(data, has_multiline_fields)
        if table is None or table.num_rows != np.count_nonzero(is_row) or self._has_total(table):
            return None
        is_contiguous = table.num_rows == len(ends)
        line_range = range(first_line, first_line + len(ends))
        positions = line_range if is_contiguous else first_line + np.flatnonzero(is_row)
        return CellBatch([table[name] for name in self._requested_names], positions), len(ends)

    def _find_record_starts(self, data: bytes, ends: NDArray[np.int64]) -> NDArray[np.bool_] | None:
        """Return whether each line starts a record, or None if the quoting is irregular."""
        if not self._quote or self._quote not in data:
            return np.ones(len(ends), bool)
        codes = np.frombuffer(data, np.uint8)
        quotes = np.flatnonzero(codes == ord(self._quote))
        is_boundary = np.zeros(256, bool)
        is_boundary[list(self._delimiter + self._quote + b"\r\n")] = True
        # RFC 4180: quotation marks enclose whole fields, and are doubled inside them.
        neighbors = np.concatenate([quotes[::2] - 1, quotes[1::2] + 1])
        if len(quotes) % 2 or not is_boundary[codes[neighbors]].all():
            return None
        is_start = np.concatenate([[True], quotes.searchsorted(ends[:-1]) % 2 == 0])
        if not is_start.all():
            # Two full-width lines in one record may be rows joined by stray quotation marks.
            delimiters = np.flatnonzero(codes == ord(self._delimiter))
            is_full = np.diff(delimiters.searchsorted(ends), prepend=0) >= len(self._names) - 1
            if np.add.reduceat(is_full.astype(int), np.flatnonzero(is_start)).max() > 1:
                return None
        return is_start

    def _is_single_field(self, data: bytes) -> bool:
        marks = filter(None, (self._delimiter, self._quote))
        return data.isascii() and not any(mark in data for mark in marks)

    def _parse_csv(self, data: bytes, has_multiline_fields: bool) -> pa.Table | None:
        parse_options = csv.ParseOptions(
            delimiter=self._delimiter.decode(),
            quote_char=self._quote.decode() or False,
            newlines_in_values=has_multiline_fields,
        )
        read_options = csv.ReadOptions(column_names=self._names)
        try:
            return csv.read_csv(
                pa.BufferReader(data), read_options, parse_options, self._convert_options
            )
        except pa.ArrowInvalid:  # a row of another width, or invalid UTF-8
            return None

    def _has_total(self, table: pa.Table) -> bool:
        pattern = f"{self._padding}{POSSIBLE_TOTAL.pattern}{self._padding}"
        return any(
            pc.any(match_fully(pc.unique(table[name]), pattern)).as_py()
            for name in self._label_names
        )


def _collapse_spaces(data: bytes) -> bytes:
    """Replace runs of spaces and tabs by one space, and remove those at either end of a line."""
    codes = np.frombuffer(data.replace(b"\t", b" "), np.uint8)
    for shift in (1, -1):  # compare with the previous byte, then with the next
        neighbors = np.roll(codes, shift)
        is_separator = (neighbors == _SPACE) | (neighbors == _LF) | (neighbors == _CR)
        is_redundant = (codes == _SPACE) & is_separator
        codes = codes[~is_redundant] if is_redundant.any() else codes
    return codes.tobytes()


def _has_bare_cr(data: bytes) -> bool:
    codes = np.frombuffer(data, np.uint8)
    return codes[-1] == _CR or bool(np.any((codes[:-1] == _CR) & (codes[1:] != _LF)))
