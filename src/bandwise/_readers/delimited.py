"""The rows of CSV and similar text. Every line is a row, is blank, or is counted in a note.

Files of every size take the same path. The text is divided into blocks. `blocks` tokenizes the
regular ones; any other is subdivided, and its irregular parts are tokenized by `records`. All
decisions about which records are rows are made here, on those records.
"""

from collections import Counter, deque
from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bandwise._errors import BandwiseError
from bandwise._readers.arrow_arrays import build_strings
from bandwise._readers.blocks import BlockTokenizer
from bandwise._readers.cell_patterns import is_text
from bandwise._readers.dialect import infer_dialect
from bandwise._readers.footer import (
    EXPLICIT_TOTAL,
    FOOTER_SEARCH_ROW_COUNT,
    POSSIBLE_TOTAL,
    count_footer_records,
    describe_ambiguous_summary_rows,
)
from bandwise._readers.layout import infer_layout, is_heading
from bandwise._readers.options import ReadOptions, find_matching_columns, format_remainder
from bandwise._readers.records import Record, is_comment_line, split_records
from bandwise._readers.screening import TOTAL_NOTE
from bandwise._readers.source import (
    BATCH_ROW_COUNT,
    SAMPLE_ROW_COUNT,
    CellBatch,
    Source,
    TotalCandidate,
)
from bandwise._readers.text import TextFile, decode_text

# Heuristics; they affect only speed and memory.
MAX_BLOCK_BYTES = 8 << 20
MIN_BLOCK_BYTES = 16 << 10
_SUBDIVISION_FACTOR = 16
_MAX_FIELD_LINE_COUNT = 100
# Limits on the sample of a wide table, and on the comments above a table.
_MAX_SAMPLE_BYTES, _MIN_SAMPLE_LINE_COUNT, _MAX_HEAD_LINE_COUNT = 1 << 18, 8, 100_000

_COMMENT_NOTE = "skipped {}: a comment or a repeated header"
_SHORT_ROW_NOTE = "read the last fields of {} as missing: there are fewer fields than names"


class _Position(NamedTuple):
    offset: int
    line: int


class _Segment(NamedTuple):
    """The records in [start, stop), in the form of the tokenizer that read them."""

    start: _Position
    stop: _Position
    content: CellBatch | list[Record]

    @property
    def record_count(self) -> int:
        return len(self.content if isinstance(self.content, list) else self.content.positions)


class DelimitedSource(Source):
    """A table in delimited text."""

    position_name = "line"

    def __init__(self, text: TextFile, options: ReadOptions, notes: list[str]) -> None:
        self._text, self._options = text, options
        skip_count = options.skip or 0
        lines = text.read_lines(text.start)
        offset = text.start + sum(map(len, islice(lines, skip_count)))
        head = _read_head(lines)
        decoded_head = list(map(decode_text, head))
        dialect = infer_dialect(decoded_head, options)
        records = list(split_records(decoded_head, dialect, skip_count + 1))
        self._layout = layout = infer_layout(records, dialect, options)
        offset += sum(map(len, head[: layout.first_line - skip_count - 1]))
        self._start = _Position(offset, layout.first_line)
        self.notes = self._layout_notes = [*notes, *layout.notes]

        self.names, self.delimiter = layout.names, dialect.delimiter
        indices = range(len(self.names))
        rows = [row for row in layout.sample if not layout.is_comment_or_header(row)]
        self.samples = [[row.cells[j] for row in rows if j < len(row.cells)] for j in indices]
        # A total is labeled in the first column or in the first column of text.
        text_columns = (j for j in indices if any(map(is_text, self.samples[j][:1])))
        label_columns = {0, next(text_columns, 0)}
        label_columns -= set(find_matching_columns(options.by or "", self.names))
        has_totals = options.footer is None and len(self.names) > 1
        self._label_columns = sorted(label_columns) if has_totals else []

    def read_batches(self, column_indices: list[int]) -> Iterator[CellBatch]:
        self._first_records: dict[str, Record] = {}  # by note template
        self._record_counts: Counter[str] = Counter()
        self._end_notes: list[str] = []
        self._row_count, self._has_full_row = 0, False
        self.total_candidates = [] if self._options.footer is None else None

        tokenizer = BlockTokenizer(self._layout, column_indices, self._label_columns)
        batches: list[CellBatch] = []
        for content in self._remove_footer(self._read_segments(tokenizer)):
            if isinstance(content, list):
                content = self._build_batch(content, column_indices)
            else:
                self._row_count += len(content.positions)
                self._has_full_row = True
            batches.append(content)
            if sum(len(batch.positions) for batch in batches) >= BATCH_ROW_COUNT:
                yield _concatenate_batches(batches)
                batches = []
        if batches:
            yield _concatenate_batches(batches)
        if self.delimiter == " " and self._row_count and not self._has_full_row:
            raise BandwiseError(
                f"The header has {len(self.names)} names, but no row has that many fields. If a "
                "name contains a space, quote it; otherwise set --delimiter or --skip."
            )
        counted_notes = [
            template.format(f"{record}{format_remainder(self._record_counts[template] - 1)}")
            for template, record in sorted(self._first_records.items())
        ]
        self.notes = [*self._layout_notes, *counted_notes, *self._end_notes]

    def _read_segments(self, tokenizer: BlockTokenizer) -> Iterator[_Segment]:
        position, size = self._start, self._text.size
        irregular_stops: list[tuple[int, int]] = []  # a stack of (stop offset, block size)
        while position.offset < size:
            while irregular_stops and irregular_stops[-1][0] <= position.offset:
                irregular_stops.pop()
            # Blocks shrink toward the end, where the footer requires the slower tokenizer.
            block_size = irregular_stops[-1][1] if irregular_stops else MAX_BLOCK_BYTES
            block_size = max(min(block_size, (size - position.offset) // 2), MIN_BLOCK_BYTES)
            data = self._read_block(position.offset, block_size)
            stop = position.offset + len(data)
            result = tokenizer.tokenize_block(data, position.line) if stop < size else None
            if result is not None:
                batch, line_count = result
                segment = _Segment(position, _Position(stop, position.line + line_count), batch)
            elif block_size > MIN_BLOCK_BYTES:
                irregular_stops.append((stop, block_size // _SUBDIVISION_FACTOR))
                continue
            else:
                segment = self._read_records(position, stop)
            yield segment
            position = segment.stop
            self.progress = position.offset / size

    def _read_block(self, start: int, min_size: int) -> bytes:
        """Return whole lines from offset `start`, ending outside a quoted field if possible."""
        lines = self._text.read_lines(start + min_size)
        data = self._text.read_range(start, start + min_size + len(next(lines, b"")))
        quote, extension = self._layout.dialect.quote.encode(), b""
        if (
            quote
            and quote in data
            and np.count_nonzero(np.frombuffer(data, np.uint8) == ord(quote)) % 2
        ):
            for line in islice(lines, _MAX_FIELD_LINE_COUNT):
                extension += line
                if extension.count(quote) % 2:
                    return data + extension
        return data

    def _read_records(self, start: _Position, min_stop: int) -> _Segment:
        """Tokenize from `start` through the first record that ends at or after `min_stop`."""
        offset, line_number = start

        def read_lines() -> Iterator[str]:
            nonlocal offset, line_number
            for line in self._text.read_lines(start.offset):
                offset, line_number = offset + len(line), line_number + 1
                yield decode_text(line)

        lines, records = read_lines(), list[Record]()
        is_after_heading = False
        for record in split_records(lines, self._layout.dialect, start.line, strict=True):
            if is_after_heading and self._is_second_table(records[-1], record):
                heading = records.pop()
                deque(lines, maxlen=0)
                self._end_notes.append(
                    f"skipped {heading}{format_remainder(line_number - heading.line - 1)} as a "
                    f"second table (to read that one, pass --skip {heading.line - 1})"
                )
                break
            records.append(record)
            is_after_heading = record.follows_blank and is_heading(record)
            if any(r.follows_blank for r in records[-2:]) and is_heading(record):
                self.error_hint = self.error_hint or (
                    f" If line {record.line:,} is the header of another table, select one table "
                    "with --skip or --footer."
                )
            is_title = record.follows_blank and not any(r.follows_blank for r in records[-2:-1])
            if offset >= min_stop and not (is_after_heading or is_title):
                break
        return _Segment(start, _Position(offset, line_number), records)

    def _is_second_table(self, heading: Record, first_row: Record) -> bool:
        layout = self._layout
        if (
            self._options.footer is not None
            or layout.has_blank_lines
            or heading.cells == layout.header_cells
            or len(first_row.cells) != len(heading.cells)
            or first_row.used_width > heading.used_width
        ):
            return False
        # With the same width, it could instead be a row with text in place of its values.
        return (
            heading.used_width != len(layout.names)
            or len(heading.get_cells(layout.value_columns)) > 1
        )

    def _remove_footer(self, segments: Iterator[_Segment]) -> Iterator[CellBatch | list[Record]]:
        """Yield the segments' contents, delaying the last ones until the footer is known."""
        footer_size = self._options.footer
        tail_size = FOOTER_SEARCH_ROW_COUNT if footer_size is None else footer_size
        delayed_segments: deque[_Segment] = deque()
        delayed_count = 0
        for segment in segments:
            delayed_segments.append(segment)
            delayed_count += segment.record_count
            while delayed_segments and (
                delayed_count - delayed_segments[0].record_count >= tail_size
            ):
                delayed_count -= delayed_segments[0].record_count
                yield delayed_segments.popleft().content
        records = list(chain.from_iterable(map(self._get_records, delayed_segments)))
        if footer_size is None:
            tail = records[-tail_size:]
            footer_size = count_footer_records(tail, self._layout)
            last_rows = tail[: len(tail) - footer_size]
            for record in tail[len(last_rows) :]:
                if record.is_comment:
                    self._count_record(_COMMENT_NOTE, record)
                else:
                    self._end_notes.append(
                        f"skipped {record} below the table (to keep it, pass --footer 0)"
                    )
            self.is_last_row_unlabeled = any(
                not any(row.get_cells([index])) and all(self.samples[index][:-1][:tail_size])
                for row in last_rows[-1:]
                for index in self._label_columns
            )
            self._end_notes += describe_ambiguous_summary_rows(last_rows, footer_size, self._layout)
        yield records[: max(len(records) - footer_size, 0)]

    def _get_records(self, segment: _Segment) -> list[Record]:
        if isinstance(segment.content, list):
            return segment.content
        data = self._text.read_range(segment.start.offset, segment.stop.offset)
        lines = map(decode_text, data.splitlines())
        return list(split_records(lines, self._layout.dialect, segment.start.line))

    def _build_batch(self, records: list[Record], column_indices: list[int]) -> CellBatch:
        layout, width = self._layout, len(self.names)
        rows = []
        for record in records:
            if layout.is_comment_or_header(record):
                self._count_record(_COMMENT_NOTE, record)
                continue
            if len(record.cells) != width or record.text.count("\n") > 1:
                self._validate_quoting(record)
                self._validate_width(record)
            self._has_full_row |= len(record.cells) >= width
            if self._screen_total(record):
                continue
            rows.append(record)
            self._row_count += 1
        columns = [
            build_strings([row.cells[j] if j < len(row.cells) else "" for row in rows])
            for j in column_indices
        ]
        return CellBatch(columns, np.array([row.line for row in rows], np.int64))

    def _screen_total(self, record: Record) -> bool:
        """Register a possible total. Return True if it is certainly one, and must be skipped."""
        for index, label in zip(
            self._label_columns, record.get_cells(self._label_columns), strict=False
        ):
            if POSSIBLE_TOTAL.fullmatch(label) and self.total_candidates is not None:
                is_explicit = bool(EXPLICIT_TOTAL.fullmatch(label))
                if is_explicit and index in self._layout.value_columns:
                    self._count_record(TOTAL_NOTE, record)
                    return True
                candidate = TotalCandidate(self._row_count, str(record), is_explicit)
                self.total_candidates.append(candidate)
                break
        return False

    def _validate_quoting(self, record: Record) -> None:
        """Reject fields or rows that a pair of stray quotation marks has merged."""
        dialect = self._layout.dialect
        if self._options.quote is not None or dialect.quote not in record.text:
            return
        rows = [
            row
            for row in split_records(record.text.split("\n"), dialect._replace(quote=""))
            if len(row.cells) == len(self.names)
            and not any(map(is_text, row.get_cells(self._layout.value_columns)))
        ]
        if len(rows) > 1 or (
            rows and len(record.cells) < len(self.names) and dialect.quote in rows[0].cells
        ):
            raise BandwiseError(
                f"Line {record.line:,} has a quotation mark that joins several rows or fields into "
                "one. Pass --quote '' if quotation marks are ordinary text in this file, such as "
                "ditto marks, or --quote '\"' if they enclose fields."
            )

    def _validate_width(self, record: Record) -> None:
        layout, width, field_count = self._layout, len(self.names), len(record.cells)
        is_valid = record.used_width <= width
        if self.delimiter == " " and field_count < layout.usual_width:
            # An empty field is invisible between spaces, so only trailing text may be absent.
            last_values = record.cells[max(layout.value_columns, default=width) :][:1]
            is_valid = bool(last_values) and not is_text(last_values[0])
        if not is_valid:
            raise BandwiseError(
                f"The table has {width} column{'s' * (width > 1)}, but {record} has "
                f"{record.used_width} field{'s' * (record.used_width > 1)}. Correct that line, or "
                "set --delimiter, --skip or --footer."
            )
        if field_count < width:
            self._count_record(_SHORT_ROW_NOTE, record)

    def _count_record(self, note_template: str, record: Record) -> None:
        first_record = self._first_records.get(note_template, record)
        self._first_records[note_template] = min(first_record, record)
        self._record_counts[note_template] += 1


def _read_head(lines: Iterator[bytes]) -> list[bytes]:
    """Return the first lines, up to a sample's worth that are neither blank nor comments."""
    head = []
    line_count = byte_count = 0
    for line in islice(lines, _MAX_HEAD_LINE_COUNT):
        head.append(line)
        if line.strip() and not is_comment_line(decode_text(line)):
            line_count, byte_count = line_count + 1, byte_count + len(line)
        is_large = byte_count > _MAX_SAMPLE_BYTES and line_count >= _MIN_SAMPLE_LINE_COUNT
        if line_count == SAMPLE_ROW_COUNT or is_large:
            break
    return head


def _concatenate_batches(batches: list[CellBatch]) -> CellBatch:
    if len(batches) == 1:
        return batches[0]
    columns = [
        pa.chunked_array([chunk for column in parts for chunk in column.chunks], pa.string())
        for parts in zip(*(batch.columns for batch in batches), strict=True)
    ]
    positions = [
        np.arange(positions.start, positions.stop) if isinstance(positions, range) else positions
        for _, positions in batches
    ]
    return CellBatch(columns, np.concatenate(positions))
