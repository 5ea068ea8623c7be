"""Conversion of one column's cells to values.

The format is inferred from the source's sample. Cells that it cannot parse become further
evidence, and if that changes the format, the file is read again. Evidence therefore counts
wherever in the file it is.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bandwise._data.columns import Column
from bandwise._errors import BandwiseError
from bandwise._readers import cell_patterns as patterns
from bandwise._readers.arrow_arrays import from_numpy, match_fully, remove_values, to_numpy
from bandwise._readers.number_formats import (
    IntegerFormat,
    NumberFormat,
    count_decisive_marks,
    infer_number_format,
)
from bandwise._readers.options import ReadOptions, find_index, format_names, quote_text
from bandwise._readers.parquet import convert_typed_array, get_kind
from bandwise._readers.source import Source
from bandwise._readers.time_formats import DateFormat, DurationFormat, infer_date_format

ValueFormat = NumberFormat | IntegerFormat | DateFormat | DurationFormat
# Heuristics. The file's decimal mark is inferred from this many rows and columns.
_MARK_ROW_COUNT, _MARK_COLUMN_COUNT = 100, 50
_MIN_NUMBER_FRACTION = 0.9  # of the cells of a column that is used for that
_MAX_NEW_EVIDENCE_COUNT = 200  # cells of each class that one pass adds to the evidence
# Unparsed cells are sampled by class, so that a rare decisive cell is not crowded out.
_EVIDENCE_CLASSES = (patterns.AMBIGUOUS_NUMBER, r"[^a-df-zA-DF-Z]*[0-9][^a-df-zA-DF-Z]*", "(?s).*")


class ColumnParser:
    """Parses column `index` of `source`, and records the cells that it cannot parse."""

    def __init__(self, source: Source, index: int, options: ReadOptions, file_marks: str) -> None:
        self.index, self.name = index, source.names[index]
        self._source, self._options, self._file_marks = source, options, file_marks
        self._type = source.types[index] if source.types else pa.string()
        self._evidence = [
            cell
            for cell in source.samples[index]
            if not patterns.is_missing(cell) and cell not in options.na
        ]
        self._format = self._infer_format(self._evidence)
        self.start_pass()

    @property
    def kind(self) -> str | None:
        """One of "number", "boolean" and "time", or None for a column of anything else."""
        if self._type != pa.string():
            return get_kind(self._type)
        if self._format is None:
            return None
        return "number" if isinstance(self._format, NumberFormat | IntegerFormat) else "time"

    def start_pass(self) -> None:
        """Discard the errors of the previous pass over the file."""
        self._unparsed_count = 0
        self._first_unparsed = (0, "")  # its position and its text
        self._new_evidence: list[dict[str, None]] = [{} for _ in _EVIDENCE_CLASSES]

    def parse_batch(self, cells: pa.ChunkedArray, positions: range | NDArray[np.int64]) -> Column:
        """Return the values of `cells`. Those that cannot be parsed are missing."""
        if self.kind is None:
            return Column(np.full(len(cells), np.nan))
        if self._options.na:
            texts = pc.utf8_trim(cells.cast(pa.string()), patterns.SPACES)
            cells = remove_values(cells, texts, self._options.na)
        if cells.type == pa.string():
            column = self._parse_strings(cells, positions)
        else:
            column = convert_typed_array(cells)
        if self._options.na_numbers and column.kind == "number":
            is_declared = np.isin(column.values, self._options.na_numbers)
            column = column._replace(missing=is_declared | find_missing(column))
        return column

    def _parse_strings(self, cells: pa.ChunkedArray, positions: range | NDArray) -> Column:
        assert self._format is not None
        column = self._format.cast_cells(cells) if self._evidence else None
        if column is None or np.count_nonzero(find_missing(column)) > cells.null_count:
            cells = pc.utf8_trim(cells, patterns.SPACES)
            cells = remove_values(cells, pc.ascii_lower(cells), list(patterns.MISSING_MARKS))
            column = self._format.cast_cells(cells) or self._format.parse_cells(cells)
            rows = np.flatnonzero(find_missing(column) & to_numpy(pc.is_valid(cells), bool))
            if len(rows):
                if not self._unparsed_count:
                    self._first_unparsed = int(positions[rows[0]]), cells[int(rows[0])].as_py()
                self._unparsed_count += len(rows)
            # A column with an empty sample has no evidence yet, so all of its cells are new.
            self._collect_evidence(cells.take(from_numpy(rows)) if self._evidence else cells)
        return column

    def _collect_evidence(self, cells: pa.ChunkedArray) -> None:
        for pattern, evidence in zip(_EVIDENCE_CLASSES, self._new_evidence, strict=True):
            if not len(cells):
                return
            is_member = match_fully(cells, pattern)
            members = pc.unique(cells.filter(is_member))
            capacity = max(_MAX_NEW_EVIDENCE_COUNT - len(evidence), 0)
            evidence.update(dict.fromkeys(members.slice(0, capacity).to_pylist()))
            cells = cells.filter(pc.invert(is_member))

    def update_format(self) -> bool:
        """Infer the format again after a pass. Return whether another pass is required."""
        if self._type != pa.string() or self._format is None:
            return False
        new_cells = [cell for evidence in self._new_evidence for cell in evidence]
        if isinstance(self._format, DateFormat):
            new_cells += self._format.seen_days
        if not new_cells:
            return False
        self._evidence += new_cells
        # Text is no evidence for a format, unless the column holds nothing else.
        values = list(filter(patterns.is_value, self._evidence))
        new_format = self._infer_format(values or self._evidence)
        if new_format == self._format:
            return False
        self._format = new_format
        return True

    def _infer_format(self, cells: Sequence[str]) -> ValueFormat | None:
        """Return the format of the majority of `cells`, or None if the majority are text."""
        numbers = list(filter(patterns.is_number, cells))
        if 2 * len(numbers) >= len(cells):
            return infer_number_format(numbers, self._options.decimal, self._file_marks)
        days = [match["day"] for cell in cells if (match := patterns.DATE.fullmatch(cell))]
        if 2 * len(days) >= len(cells):
            return infer_date_format(set(days), self._options.date_order)
        return DurationFormat() if 2 * sum(map(patterns.is_time, cells)) >= len(cells) else None

    def describe_error(self) -> str | None:
        """Return why the column cannot be used, if it cannot."""
        if self.kind is None:
            text = next(filter(patterns.is_text, self._evidence), None)
            content = (
                f"text, such as {quote_text(text)}" if text else f"values of type {self._type}"
            )
            names = find_numeric_columns(self._source, self._options._replace(columns=()))
            remedy = f"The numeric columns are: {format_names(names)}" if names else "Convert it"
            return f"Column {self.name!r} holds {content}, not numbers or dates. {remedy}."
        if self._format is None or not self._unparsed_count:
            return None
        position, cell = self._first_unparsed
        other_count = self._unparsed_count - 1
        return (
            f"Column {self.name!r}, {self._source.position_name} {position:,}: "
            + self._format.describe_error(cell)
            + (f" The column has {other_count:,} more such cells." if other_count else "")
            + self._source.error_hint
        )

    def collect_notes(self) -> list[str]:
        """Return the assumptions made in parsing."""
        notes = []
        if isinstance(self._format, DurationFormat) and self._evidence[0].count(":") == 1:
            notes.append(f"read column {self.name!r} as hours:minutes")
        if isinstance(self._format, DateFormat) and (years := self._format.describe_century()):
            notes.append(f"read the two-digit years in column {self.name!r} as {years}")
        if cell := next((c for c in self._evidence if "(" in c and patterns.is_number(c)), None):
            notes.append(
                f"read numbers in parentheses in column {self.name!r}, such as {quote_text(cell)}, "
                "as negative"
            )
        return notes


def find_missing(column: Column) -> NDArray[np.bool_]:
    """Return whether each value is NaN, NaT or masked."""
    is_nan = np.isnan(column.values)
    return is_nan if column.missing is None else is_nan | column.missing


def create_parsers(
    source: Source, indices: Sequence[int], options: ReadOptions
) -> list[ColumnParser]:
    """Return a parser for each of the columns at `indices`."""
    marks: set[str] = set()
    for sample in source.samples[:_MARK_COLUMN_COUNT]:
        cells = [cell for cell in sample[:_MARK_ROW_COUNT] if not patterns.is_missing(cell)]
        if sum(map(patterns.is_number, cells)) >= _MIN_NUMBER_FRACTION * len(cells):
            marks.update(count_decisive_marks(cells))
    # Semicolons are used where the comma is the decimal mark, so they make 1.234 ambiguous.
    file_marks = marks.pop() if len(marks) == 1 else ".," if source.delimiter == ";" else ""
    return [ColumnParser(source, index, options, file_marks) for index in indices]


def find_numeric_columns(source: Source, options: ReadOptions) -> list[str]:
    """Return the name, or else the number, of each numeric column that has no other role."""
    used_indices = {find_index(name, source.names) for name in options.named_columns}
    indices = [index for index in range(len(source.names)) if index not in used_indices]
    name_counts = Counter(source.names)
    return [
        parser.name if name_counts[parser.name] == 1 else str(parser.index + 1)
        for parser in create_parsers(source, indices, options)
        if parser.kind == "number"
    ]


def choose_columns(source: Source, options: ReadOptions) -> list[str]:
    """Return the requested columns or, if none, every numeric column."""
    if names := list(options.columns) or find_numeric_columns(source, options):
        return names
    raise BandwiseError(
        f"No column holds numbers. The columns are: {format_names(source.names)}. Name a column of "
        "dates or, if the columns were misidentified, set --delimiter or --skip."
    )
