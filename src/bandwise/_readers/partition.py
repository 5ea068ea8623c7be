"""One file's requested columns, parsed and stored by group."""

import tempfile
import unicodedata
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from bandwise._data.columns import Column
from bandwise._errors import BandwiseError
from bandwise._readers.arrow_arrays import encode_distinct
from bandwise._readers.cell_patterns import SPACES
from bandwise._readers.column_parser import (
    ColumnParser,
    choose_columns,
    create_parsers,
    find_missing,
)
from bandwise._readers.formats import open_source
from bandwise._readers.options import ReadOptions, describe_file, find_index, parse_float
from bandwise._readers.screening import ValueRange, find_total_rows
from bandwise._readers.source import CellBatch, Source
from bandwise._readers.spool import Spool, StoredColumn, load_column

MAX_GROUP_COUNT = 1_000_000
# Up to this many groups are stored apart, so that each can be streamed. Heuristic: more would make
# the stored pieces too small.
MAX_SPLIT_GROUP_COUNT = 1000
_MAX_PASS_COUNT = 5  # consistent evidence determines a format in at most three
Batch = list[StoredColumn]  # one column for each field
ProgressGetter = Callable[[], float]


class FieldSummary(NamedTuple):
    """What one file holds in a field: a variable, the weights or the counts."""

    name: str
    error_message: str | None
    dtype: np.dtype | None = None  # None if every value is missing
    zone: str | None = None
    has_utc_offsets: bool = False
    value_range: ValueRange = ValueRange(Counter())  # of numbers


class FileSummary(NamedTuple):
    """What one file holds."""

    path: str
    requested_columns: tuple[str, ...]  # the variables, as they are to be requested of other files
    fields: list[FieldSummary]  # the variables, then any weights and counts
    row_counts: Counter[str]  # by group label, which is "" for rows without one
    is_split_by_group: bool
    notes: list[str]
    unread_columns: list[str]
    unread_time_columns: list[str]  # those that hold dates or times, if no column was named


class Partition(NamedTuple):
    """One file's summary, and its rows in file order for each group label.

    With more than `MAX_SPLIT_GROUP_COUNT` groups, all batches are under the key None, and each ends
    with a column of indices into `labels`.
    """

    summary: FileSummary
    batches: dict[str | None, list[Batch]]
    labels: list[str]


def read_partition(
    path: str,
    options: ReadOptions,
    spool: Spool | None = None,
    report_progress: Callable[[ProgressGetter], None] | None = None,
) -> Partition:
    """Parse a file. `report_progress` receives a function that returns the fraction done."""
    spool = spool or Spool(None)
    with _translate_errors(path), tempfile.TemporaryDirectory(prefix="bandwise-") as directory:
        source = open_source(path, options, Path(directory))
        if report_progress:
            report_progress(lambda: source.progress)
        try:
            requested_columns = choose_columns(source, options)
            names = [*requested_columns, *options.factor_columns.values()]
            parsers = create_parsers(source, [find_index(n, source.names) for n in names], options)
            labels = _LabelEncoder(source, options)
        except BandwiseError as error:
            # A note on the sheet or on the skipped lines may explain why a column is absent.
            raise BandwiseError(error.message, *(f" Note: {n}." for n in source.notes)) from None
        for pass_index in range(_MAX_PASS_COUNT):
            batches, row_count = _parse_source(source, parsers, labels, spool)
            if pass_index + 1 == _MAX_PASS_COUNT or not sum(p.update_format() for p in parsers):
                break
            for batch in batches:
                _release_batch(batch, spool)
        total_rows, total_notes = _find_totals(source, parsers, batches, row_count)
        groups, row_counts = _split_batches(batches, total_rows, labels, spool)
        fields = [
            _summarize_field(parser, [b[k] for group in groups.values() for b in group], source)
            for k, parser in enumerate(parsers)
        ]
        used_indices = {labels.column_index, *(parser.index for parser in parsers)}
        unread_indices = [j for j in range(len(source.names)) if j not in used_indices]
        unread_parsers = create_parsers(source, [] if options.columns else unread_indices, options)
        summary = FileSummary(
            path=path,
            requested_columns=tuple(requested_columns),
            fields=fields,
            row_counts=row_counts,
            is_split_by_group=None not in groups,
            notes=[*source.notes, *total_notes, *(n for p in parsers for n in p.collect_notes())],
            unread_columns=[source.names[index] for index in unread_indices],
            unread_time_columns=[p.name for p in unread_parsers if p.kind == "time"],
        )
        return Partition(summary, groups, list(labels.codes))


@contextmanager
def _translate_errors(path: str) -> Iterator[None]:
    """Convert every failure to read a file into a BandwiseError that names it."""
    try:
        yield
    except BandwiseError as error:
        raise BandwiseError(f"{describe_file(path)}: ", error.message) from None
    except (
        OSError,
        EOFError,
        NotImplementedError,  # an unsupported zip version
        UnicodeError,
        zlib.error,
        zipfile.BadZipFile,
        pa.ArrowException,
    ) as error:
        cause = getattr(error, "strerror", None) or str(error).strip().partition("\n")[0]
        raise BandwiseError(
            f"{describe_file(path)}: The file cannot be read: {cause.rstrip('. ')}. Repair it, or "
            "omit it."
        ) from None


class _LabelEncoder:
    """Assigns consecutive codes to the normalized labels in the column `options.by`."""

    def __init__(self, source: Source, options: ReadOptions) -> None:
        self._options = options
        self.column_index = None if options.by is None else find_index(options.by, source.names)
        self.codes: dict[str, int] = {}

    def encode_labels(self, cells: pa.ChunkedArray) -> Column:
        texts, indices = encode_distinct(cells.cast(pa.string()))
        codes = []
        for label in map(self._normalize_label, texts):
            codes.append(self.codes.setdefault(label, len(self.codes)))
        validate_group_count(self._options.by, len(self.codes))
        return Column(np.array(codes, np.int32)[indices])

    def _normalize_label(self, text: str) -> str:
        # Conventional missing marks remain labels: NA is also North America, and None an answer.
        label = unicodedata.normalize("NFC", text.strip(SPACES).replace("\r\n", "\n"))
        is_missing = label in self._options.na or parse_float(label) in self._options.na_numbers
        return "" if is_missing else label


def validate_group_count(column_name: str | None, group_count: int) -> None:
    """Raise an error if `group_count` exceeds `MAX_GROUP_COUNT`."""
    if group_count > MAX_GROUP_COUNT:
        raise BandwiseError(
            f"Column {column_name!r} has over {MAX_GROUP_COUNT:,} distinct values, which is too "
            "many for --by. Group by a coarser column."
        )


def _parse_source(
    source: Source, parsers: list[ColumnParser], labels: _LabelEncoder, spool: Spool
) -> tuple[list[Batch], int]:
    """Return the batches of one pass, each followed by any label codes, and the row count."""
    indices = [parser.index for parser in parsers]
    indices += [] if labels.column_index is None else [labels.column_index]
    for parser in parsers:
        parser.start_pass()
    batches, row_count = [], 0
    for cells, positions in _prefetch_batches(source.read_batches(indices)):
        if len(positions):
            columns = [parser.parse_batch(cells[k], positions) for k, parser in enumerate(parsers)]
            columns += map(labels.encode_labels, cells[len(parsers) :])
            batches.append(list(map(spool.store_column, columns)))
            row_count += len(positions)
    return batches, row_count


def _prefetch_batches(batches: Iterator[CellBatch]) -> Iterator[CellBatch]:
    """Yield `batches`, reading each on another thread while the previous one is converted."""
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(next, batches, None)
        while (batch := future.result()) is not None:
            future = executor.submit(next, batches, None)
            yield batch


def _release_batch(batch: Batch, spool: Spool) -> list[Column]:
    """Empty `batch`, and return its columns."""
    columns = list(map(load_column, batch))
    while batch:
        spool.release_column(batch.pop())
    return columns


def _find_totals(
    source: Source, parsers: list[ColumnParser], batches: list[Batch], row_count: int
) -> tuple[list[int], list[str]]:
    def read_field(field_index: int, batch_range: slice) -> Iterator[NDArray[np.float64]]:
        for batch in batches[batch_range]:
            column = load_column(batch[field_index])
            values = column.values.astype(np.float64, copy=False)
            yield values if column.missing is None else np.where(column.missing, np.nan, values)

    if source.total_candidates is None:
        return [], []
    readers = {p.name: partial(read_field, k) for k, p in enumerate(parsers) if p.kind == "number"}
    return find_total_rows(dict(readers), source, row_count)


def _split_batches(
    batches: list[Batch], excluded_rows: list[int], labels: _LabelEncoder, spool: Spool
) -> tuple[dict[str | None, list[Batch]], Counter[str]]:
    """Remove `excluded_rows`, and return `Partition.batches` and the row count of each label."""
    groups: dict[str | None, list[Batch]] = {}
    label_names = [""] if labels.column_index is None else list(labels.codes)
    excluded_indices, counts = np.array(excluded_rows, np.int64), np.zeros(len(label_names), int)
    for batch in batches:
        size = len(load_column(batch[-1]).values)
        positions = excluded_indices[(excluded_indices >= 0) & (excluded_indices < size)]
        excluded_indices -= size
        if labels.column_index is None and not len(positions):
            groups.setdefault("", []).append(batch)
            counts += size
            continue
        columns, rows = _release_batch(batch, spool), np.delete(np.arange(size), positions)
        codes = (
            np.zeros(len(rows), int) if labels.column_index is None else columns[-1].values[rows]
        )
        batch_counts = np.bincount(codes, minlength=len(counts))
        counts += batch_counts
        rows_by_label: dict[str | None, NDArray[np.int64]] = {None: rows}
        if len(label_names) <= MAX_SPLIT_GROUP_COUNT:
            columns = columns if labels.column_index is None else columns[:-1]
            parts = np.split(rows[np.argsort(codes, kind="stable")], batch_counts.cumsum())
            rows_by_label = dict(zip(label_names, parts, strict=False))
        for label, rows in rows_by_label.items():
            if len(rows):
                stored_columns = [spool.store_column(c.take_values(rows)) for c in columns]
                groups.setdefault(label, []).append(stored_columns)
    return groups, +Counter(dict(zip(label_names, counts.tolist(), strict=True)))


def _summarize_field(
    parser: ColumnParser, stored_columns: list[StoredColumn], source: Source
) -> FieldSummary:
    summary = FieldSummary(parser.name, parser.describe_error())
    is_text = source.types is None or source.types[parser.index] == pa.string()
    for column in map(load_column, stored_columns):
        is_missing = find_missing(column)
        values = column.values[~is_missing] if is_missing.any() else column.values
        if not len(values):
            continue
        dtype = values.dtype
        if column.kind == "number":
            value_range = ValueRange.from_values(values)
            summary = summary._replace(value_range=summary.value_range.merge_range(value_range))
        elif column.kind == "date" and is_text and not column.zone:
            dtype = np.dtype("M8[D]") if (values == values.astype("M8[D]")).all() else dtype
        summary = summary._replace(
            dtype=dtype if summary.dtype is None else np.result_type(summary.dtype, dtype),
            zone=summary.zone or column.zone,
            has_utc_offsets=summary.has_utc_offsets or column.utc_offsets is not None,
        )
    return summary
