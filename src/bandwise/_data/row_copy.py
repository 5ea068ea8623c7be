"""The private copy of the rows that an estimate of in-memory data keeps."""

from typing import TypeGuard

import numpy as np
from numpy.typing import NDArray

from bandwise._data.dataset import ArrayDataset, Chunk, Dataset
from bandwise._parallel import map_parallel, split_range
from bandwise._types import Floats, make_readonly_view

_MIN_ROWS_PER_THREAD = 1 << 18  # heuristic: smaller copies do not repay the thread overhead


def is_in_memory(data: Dataset) -> TypeGuard[ArrayDataset]:
    """Return whether the rows are known to fit in memory. Those of a memory map may not."""
    return isinstance(data, ArrayDataset) and not data.is_memory_mapped


def copy_valid_rows(
    data: ArrayDataset, valid_row_count: int
) -> tuple[Chunk, NDArray[np.bool_] | None]:
    """Return the valid rows, sharing no memory with the input, and their mask unless all are."""
    chunk, retained_mask = data.read_chunk(), None
    if valid_row_count < data.row_count:
        chunk = chunk.drop_missing_rows()
        retained_mask = np.asarray(~np.isnan(data.read_values(slice(None))).any(axis=1))
        if data.weights is not None:
            retained_mask &= np.asarray(data.weights, np.float64) / data.weight_scale > 0
        if data.counts is not None:
            retained_mask &= data.counts > 0
    # Several columns are stacked into a new array, so only a single one can share memory.
    input_values = data.values[0].values if isinstance(data.values, tuple) else data.values
    copied_chunk = Chunk(
        _copy_if_shared(chunk.values, input_values),
        _copy_if_shared(chunk.weights, data.weights),
        _copy_if_shared(chunk.counts, data.counts),
    )
    return copied_chunk, retained_mask


def _copy_if_shared(array: Floats, source: np.ndarray | None) -> Floats:
    if source is None or not np.may_share_memory(array, source):
        return array
    if len(array) < 2 * _MIN_ROWS_PER_THREAD:
        return make_readonly_view(array.copy())
    # Page faults dominate a large copy, and threads can take them concurrently.
    copy = np.empty_like(array)
    slices = [slice(*pair) for pair in split_range(len(array), _MIN_ROWS_PER_THREAD)]
    list(map_parallel(lambda rows: np.copyto(copy[rows], array[rows]), slices))
    return make_readonly_view(copy)
