"""JSON Lines, or a JSON array of objects. Strings are parsed like the cells of a CSV file."""

import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa

from bandwise._errors import BandwiseError
from bandwise._readers.arrow_arrays import build_strings, from_numpy
from bandwise._readers.cell_patterns import SPACES, format_float
from bandwise._readers.options import ReadOptions, find_index, find_matching_columns
from bandwise._readers.source import SAMPLE_ROW_COUNT, CellBatch, Source
from bandwise._readers.text import TextFile

BLOCK_LENGTH = 4 << 20  # in characters; heuristic
_MAX_RECORD_LENGTH = 16 << 20
_REMEDY = (
    'Write one object for each row, as in [{"x": 1.5}, {"x": 2}], which pandas does with '
    'to_json(orient="records"); or export it as CSV.'
)
_SCALAR = r'\s*(-?[0-9][0-9.eE+-]*|null|NaN|"[^"]*")\s*'
_SCALAR_ARRAY_START = re.compile(rf"\s*\[(\s*\[{_SCALAR}|{_SCALAR},{_SCALAR})[,\]]")
_OBJECT_START = re.compile(r'\s*(\[\s*)?\{\s*["}]')
_COMMENT_LINE = re.compile(r"\n(?://|#|```).*")
_RECORD_SEPARATOR = re.compile(r"[\s,\ufeff]*([\s,\[\]\ufeff]*)")


def is_json(head: str, options: ReadOptions) -> bool:
    """Return whether a file that begins with `head` holds JSON objects."""
    head = _COMMENT_LINE.sub("", "\n" + head)
    if _SCALAR_ARRAY_START.match(head) and not options.delimiter:
        raise BandwiseError(f"The file is a JSON array of bare values, with no names. {_REMEDY}")
    return bool(_OBJECT_START.match(head))


class JsonSource(Source):
    """A table with one column for each key of the objects."""

    def __init__(self, text: TextFile, options: ReadOptions) -> None:
        self._text = text
        records = list(islice(self._read_records(), SAMPLE_ROW_COUNT))
        self.names = list(dict.fromkeys(chain.from_iterable(records)))
        if not all(find_matching_columns(name, self.names) for name in options.named_columns):
            self.names = list(dict.fromkeys(chain.from_iterable(self._read_records())))
        if not self.names:
            raise BandwiseError("The records are empty. They need at least one key with numbers.")
        columns = {name: [record.get(name) for record in records] for name in self.names}
        flat_names = [name for name in self.names if not isinstance(columns[name][0], dict | list)]
        requested_names = options.columns or self.names
        if (
            len(records) == 1
            and flat_names != self.names
            and not all(find_matching_columns(name, flat_names) for name in requested_names)
        ):
            raise BandwiseError(
                f"The file is one JSON object that contains whole columns or tables. {_REMEDY}"
            )
        self.samples = [list(map(_format_value, column)) for column in columns.values()]
        self._arrow_types = [_choose_arrow_type(column) for column in columns.values()]
        if options.by is not None:  # labels are text, and Arrow would format floats differently
            self._arrow_types[find_index(options.by, self.names)] = pa.string()

    def read_batches(self, column_indices: list[int]) -> Iterator[CellBatch]:
        names = [self.names[index] for index in column_indices]
        schema = pa.schema({self.names[j]: self._arrow_types[j] for j in column_indices})
        row_count = 0
        for block in self._read_blocks(schema):
            if isinstance(block, pa.Table):
                columns = [block[name] for name in names]
            else:
                columns = [
                    _build_column([record.get(name) for record in block], schema.field(name).type)
                    for name in names
                ]
            yield CellBatch(columns, range(row_count + 1, row_count + 1 + len(block)))
            row_count += len(block)

    def _read_records(self) -> Iterator[dict[str, Any]]:
        return chain.from_iterable(self._read_blocks(None))

    def _read_blocks(self, schema: pa.Schema | None) -> Iterator[pa.Table | list[dict[str, Any]]]:
        """Yield consecutive records: as a table where the lines fit `schema`, else as objects."""
        remainder, open_array_count, comment_count = "\n", 0, 0
        with self._text.path.open(encoding="utf-8-sig", errors="backslashreplace") as file:
            length, read_length = BLOCK_LENGTH >> 6, 0  # the first block need only cover the sample
            while block := file.read(length) + file.readline(length):
                length, read_length = BLOCK_LENGTH, read_length + len(block)
                self.progress = read_length / self._text.size
                if remainder == "\n" and (table := _parse_lines(block, schema)) is not None:
                    yield table
                    continue
                block, count = _COMMENT_LINE.subn("\n", remainder + block)
                records, remainder, depth_change = _decode_records(block)
                open_array_count += depth_change
                comment_count += count
                yield records
        if remainder.strip():
            _raise_syntax_error(remainder)
        if open_array_count:
            raise BandwiseError("The JSON array is not closed, so the file may be truncated.")
        self.notes = [f"skipped {comment_count:,} comment line(s)"] if comment_count else []


def _parse_lines(block: str, schema: pa.Schema | None) -> pa.Table | None:
    """Return `block` as a table if each of its lines is an object that fits `schema`."""
    if schema is None or not block.endswith("}\n"):
        return None
    from pyarrow import json as arrow_json

    options = arrow_json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore")
    try:
        table = arrow_json.read_json(pa.BufferReader(block.encode()), parse_options=options)
    except pa.ArrowInvalid:
        return None
    is_complete = block[0] == "{" and table.num_rows == block.count("\n") == block.count("\n{") + 1
    return table if is_complete else None


def _decode_records(block: str) -> tuple[list[dict[str, Any]], str, int]:
    """Return the complete objects, the remaining text, and the change in array nesting depth."""
    decoder, records = json.JSONDecoder(), list[dict[str, Any]]()
    position = depth_change = 0
    while match := _RECORD_SEPARATOR.match(block, position):
        position = match.end()
        if match[1]:
            depth_change += match[1].count("[") - match[1].count("]")
        if position == len(block):
            return records, "\n" if block.endswith("\n") else "", depth_change
        try:
            record, position = decoder.raw_decode(block, position)
        except (ValueError, RecursionError):
            break  # the object may continue in the next block
        if not isinstance(record, dict):
            raise BandwiseError(f"The JSON value {record!r:.60} is not an object. {_REMEDY}")
        records.append(record)
    if len(block) - position > _MAX_RECORD_LENGTH:
        _raise_syntax_error(block[position:])
    return records, block[position:], depth_change


def _raise_syntax_error(text: str) -> None:
    cause = "an object is too long"
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        cause = f"{error.msg}, after {text[: error.pos][-40:]!r}"
    except (ValueError, RecursionError):
        cause = "a value is too long or too deeply nested"
    raise BandwiseError(
        f"The file cannot be read as JSON objects of up to {_MAX_RECORD_LENGTH >> 20} MB: {cause}. "
        "Correct it, or export the table as CSV."
    )


def _build_column(values: list[Any], data_type: pa.DataType) -> pa.ChunkedArray:
    if data_type == pa.float64() and set(map(type, values)) == {float}:
        return pa.chunked_array([from_numpy(np.array(values))])
    return build_strings(list(map(_format_value, values)))


def _format_value(value: object) -> str:
    if isinstance(value, float):
        return format_float(value)
    if isinstance(value, str):
        return value.strip(SPACES)
    return "" if value is None else str(value) if type(value) is int else json.dumps(value)


def _choose_arrow_type(sample: list[Any]) -> pa.DataType:
    types = {type(value) for value in sample if value is not None}
    return pa.int64() if types == {int} else pa.float64() if float in types else pa.string()
