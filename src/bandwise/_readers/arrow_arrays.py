"""Conversions between Arrow arrays, NumPy arrays and lists of strings.

`pyarrow.array`, `pyarrow.scalar` and `Array.to_numpy` import pandas if it is installed, which
takes about as long as parsing ten million rows. These functions use the buffers directly.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike, NDArray


def build_strings(texts: Sequence[str]) -> pa.ChunkedArray:
    """Return `texts` as an Arrow string array."""
    encoded_texts = [text.encode(errors="backslashreplace") for text in texts]
    return slice_strings(b"".join(encoded_texts), np.cumsum([0, *map(len, encoded_texts)]))


def slice_strings(data: bytes, offsets: NDArray[np.int64]) -> pa.ChunkedArray:
    """Return the strings between consecutive `offsets` of `data`, without copying `data`."""
    buffers = [None, pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(data)]
    return pa.chunked_array([pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers)])


def from_numpy(values: NDArray[Any]) -> pa.Array:
    """Return a flat array of numbers as an Arrow array."""
    buffers = [None, pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def to_numpy(array: pa.ChunkedArray, dtype: DTypeLike, fill_value: float = 0) -> NDArray[Any]:
    """Return a writable copy of `array`, cast to `dtype`, with `fill_value` for nulls."""
    storage_dtype = np.dtype(np.uint8 if dtype is bool else dtype)
    array = array.cast(pa.from_numpy_dtype(storage_dtype))
    if array.null_count:
        array = pc.fill_null(array, from_numpy(np.array([fill_value], storage_dtype))[0])
    views = [np.from_dlpack(chunk) for chunk in array.chunks if len(chunk)]
    return np.concatenate([np.empty(0, storage_dtype), *views]).view(dtype)


def count_character(strings: pa.ChunkedArray, character: str) -> int:
    """Count an ASCII `character` in all non-null `strings`."""
    count = 0
    for chunk in strings.drop_null().chunks:
        if len(chunk):
            _, offset_buffer, data_buffer = chunk.buffers()
            offsets = np.frombuffer(offset_buffer, np.int32, len(chunk) + 1, 4 * chunk.offset)
            data = np.frombuffer(data_buffer, np.uint8)[offsets[0] : offsets[-1]]
            count += int(np.count_nonzero(data == ord(character)))
    return count


def match_fully(strings: pa.ChunkedArray, pattern: str) -> pa.ChunkedArray:
    """Return whether each whole string matches the RE2 `pattern`."""
    return pc.match_substring_regex(strings, f"^(?:{pattern})$")


def keep_where(array: pa.ChunkedArray, mask: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return `array` with nulls where `mask` is not true."""
    return pc.if_else(mask, array, pa.nulls(1, array.type)[0])


def remove_values(strings: pa.ChunkedArray, keys: pa.ChunkedArray, texts: Sequence[str]) -> Any:
    """Return `strings` with nulls where the corresponding entry of `keys` is one of `texts`."""
    return keep_where(strings, pc.invert(pc.is_in(keys, build_strings(texts))))


def encode_distinct(strings: pa.ChunkedArray) -> tuple[list[str], NDArray[np.int32]]:
    """Return the distinct strings, with "" for null, and each row's index into them."""
    distinct_strings = pc.unique(strings)
    indices = to_numpy(pc.index_in(strings, distinct_strings), np.int32)
    return [text or "" for text in distinct_strings.to_pylist()], indices
