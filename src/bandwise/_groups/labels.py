"""Conversion of group labels to integer codes."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bandwise._data.columns import get_library_names
from bandwise._errors import BandwiseError, format_value
from bandwise._types import Ints

_MISSING_TYPE_NAMES = ("NoneType", "NAType", "NaTType", "MaskedConstant")
_MIN_ROWS_PER_INTEGER = 16  # heuristic: integer labels this dense are offsets, and need no hashing


class LabelCodes(NamedTuple):
    """The distinct labels in order, and for each row the index of its label."""

    labels: list[Any]
    codes: Ints


def encode_labels(columns: Sequence[Any]) -> LabelCodes:
    """Encode one column of labels, or several as tuples. A missing label is None, and is last."""
    encoded = [_encode_column(column) for column in columns]
    if len(encoded) == 1:
        return encoded[0]
    if len(lengths := {len(each.codes) for each in encoded}) > 1:
        raise BandwiseError(f"The columns of by differ in length: {sorted(lengths)}.")
    codes = encoded[0].codes
    for each in encoded[1:]:
        _, first_rows, codes = np.unique(
            codes * len(each.labels) + each.codes, return_index=True, return_inverse=True
        )
    parts = ([each.labels[code] for code in each.codes[first_rows].tolist()] for each in encoded)
    return LabelCodes(list(zip(*parts, strict=True)), codes)


def _encode_column(values: Any) -> LabelCodes:
    if isinstance(values, str | bytes) or not hasattr(values, "__len__"):
        raise BandwiseError(f"by must have one label for each row; got {format_value(values)}.")
    if getattr(values, "ndim", 1) != 1:
        raise BandwiseError(
            f"by has shape {values.shape}, but must be flat. For several columns of labels, pass a "
            "data frame or a list of column names."
        )
    candidates, indices = _find_distinct_values(values)
    is_used = np.bincount(indices, minlength=len(candidates)) > 0
    candidates = [
        None if not used or _is_missing(label) else label
        for label, used in zip(candidates, is_used.tolist(), strict=True)
    ]
    labels = [label for label in dict.fromkeys(candidates) if label is not None]
    dtype = getattr(values, "dtype", None)
    if type(dtype).__name__ not in ("CategoricalDtype", "Enum"):  # these declare their order
        try:
            labels.sort()
        except TypeError:
            labels.sort(key=lambda label: (type(label).__name__, str(label)))
    code_by_label = {label: code for code, label in enumerate(labels)}
    code_by_index = np.array([code_by_label.get(c, len(labels)) for c in candidates], np.int64)
    if (code_by_index[is_used] == len(labels)).any():
        labels.append(None)
    return LabelCodes(labels, code_by_index[indices])


def _find_distinct_values(values: Any) -> tuple[list[Any], Ints]:
    """Return values that include every label, and the index of each row's among them."""
    if type(values) is np.ndarray and values.dtype.kind == "i" and len(values):
        low, high = int(values.min()), int(values.max())
        if high - low <= len(values) // _MIN_ROWS_PER_INTEGER:
            return list(range(low, high + 1)), values.astype(np.int64, copy=False) - low
    import pyarrow as pa

    try:
        if "polars" in get_library_names(values) and type(values.dtype).__name__ != "Object":
            array = values.to_arrow()
        elif isinstance(values, pa.Array | pa.ChunkedArray):
            array = values
        else:
            array = pa.array(values, from_pandas=True)
        array = array.dictionary_encode()
        if isinstance(array, pa.ChunkedArray):
            array = array.unify_dictionaries().combine_chunks()
    except (pa.ArrowException, TypeError, OverflowError):  # mixed types, tuples or other objects
        return _find_distinct_objects(values)
    candidates = [*array.dictionary.to_pylist(), None]
    return candidates, array.indices.cast(pa.int64()).fill_null(len(candidates) - 1).to_numpy()


def _find_distinct_objects(values: Any) -> tuple[list[Any], Ints]:
    index_by_label: dict[Hashable, int] = {}
    try:
        indices = [index_by_label.setdefault(label, len(index_by_label)) for label in values]
    except TypeError as error:
        raise BandwiseError(
            f"by must hold hashable labels, such as text, numbers or tuples ({error})."
        ) from None
    return list(index_by_label), np.array(indices, np.int64)


def _is_missing(label: Any) -> bool:
    return type(label).__name__ in _MISSING_TYPE_NAMES or bool(label != label)
