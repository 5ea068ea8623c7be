"""Parquet files, and the conversion of typed Arrow arrays to columns."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bandwise._data.columns import Column
from bandwise._readers.arrow_arrays import from_numpy, keep_where, to_numpy
from bandwise._readers.cell_patterns import SPACES
from bandwise._readers.source import BATCH_ROW_COUNT, SAMPLE_ROW_COUNT, CellBatch, Source

_NAT = np.iinfo(np.int64).min
# Parquet's INTERVAL is three unsigned integers: months (taken as 30 days), days and milliseconds.
_INTERVAL_MILLISECONDS = np.array([30 * 86_400_000, 86_400_000, 1])


class ParquetSource(Source):
    """A Parquet file. Its columns of strings are parsed like the cells of a CSV file."""

    types: list[pa.DataType]

    def __init__(self, path: Path) -> None:
        from pyarrow import parquet

        self._file = parquet.ParquetFile(pa.OSFile(os.fsencode(path)), pre_buffer=False)
        schema = self._file.schema_arrow
        self.names = schema.names
        interval_names = {c.path for c in self._file.schema if c.converted_type == "INTERVAL"}
        self.types = [
            pa.duration("ms") if field.name in interval_names else _normalize_type(field.type)
            for field in schema
        ]
        self.samples = [[] for _ in self.names]
        indices = [j for j, data_type in enumerate(self.types) if data_type == pa.string()]
        if indices and (batch := next(self.read_batches(indices, SAMPLE_ROW_COUNT), None)):
            for index, column in zip(indices, batch.columns, strict=True):
                self.samples[index] = [(cell or "").strip(SPACES) for cell in column.to_pylist()]

    def read_batches(
        self, column_indices: list[int], batch_size: int = 2 * BATCH_ROW_COUNT
    ) -> Iterator[CellBatch]:
        names = [self.names[index] for index in column_indices]
        row_count = 0
        for batch in self._file.iter_batches(batch_size, columns=list(dict.fromkeys(names))):
            columns = []
            for index, name in zip(column_indices, names, strict=True):
                occurrence = self.names[:index].count(name)
                array = batch.column(batch.schema.get_all_field_indices(name)[occurrence])
                columns.append(pa.chunked_array([_cast_array(array, self.types[index])]))
            yield CellBatch(columns, range(row_count + 1, row_count + 1 + len(batch)))
            row_count += len(batch)
            self.progress = row_count / max(self._file.metadata.num_rows, 1)


def _normalize_type(data_type: pa.DataType) -> pa.DataType:
    data_type = data_type.value_type if pa.types.is_dictionary(data_type) else data_type
    return pa.string() if data_type in (pa.large_string(), pa.string_view()) else data_type


def _cast_array(array: pa.Array, data_type: pa.DataType) -> pa.Array:
    if not (pa.types.is_fixed_size_binary(array.type) and pa.types.is_duration(data_type)):
        return array.cast(data_type)
    parts = np.frombuffer(array.buffers()[1], "<u4", 3 * len(array), 12 * array.offset)
    durations = from_numpy(parts.reshape(-1, 3) @ _INTERVAL_MILLISECONDS).cast(data_type)
    return keep_where(durations, pc.is_valid(array))


def get_kind(data_type: pa.DataType) -> str | None:
    """Return "number", "boolean" or "time", or None for a type that cannot be estimated."""
    types = pa.types
    if types.is_temporal(data_type) and not types.is_interval(data_type):
        return "time"
    is_number = (types.is_integer, types.is_floating, types.is_decimal, types.is_null)
    if any(predicate(data_type) for predicate in is_number):
        return "number"
    return "boolean" if types.is_boolean(data_type) else None


def convert_typed_array(array: pa.ChunkedArray) -> Column:
    """Return the column that the library would make of the same array from Python."""
    data_type, types = array.type, pa.types
    if data_type in (pa.int64(), pa.uint64()):  # floats would lose digits
        missing = to_numpy(pc.is_null(array), bool) if array.null_count else None
        return Column(to_numpy(array, str(data_type)), missing)
    if types.is_date(data_type):
        days = array.cast(pa.date32()).cast(pa.int32())
        return Column(to_numpy(days, np.int64, _NAT).view("M8[D]"))
    if types.is_timestamp(data_type):
        instants = to_numpy(array, np.int64, _NAT).view(f"M8[{data_type.unit}]")
        return Column(instants, zone=data_type.tz)
    if types.is_temporal(data_type):
        ticks = array.cast(pa.int32()) if types.is_time32(data_type) else array
        return Column(to_numpy(ticks, np.int64, _NAT).view(f"m8[{data_type.unit}]"))
    if types.is_decimal(data_type):
        array = array.cast(pa.string())  # the direct cast to float64 is not correctly rounded
    return Column(to_numpy(array, np.float64, np.nan))
