"""The caller's containers: label columns on the way in, and a data frame on the way out."""

from importlib import import_module
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any, NamedTuple

from bandwise._data.arrays import join_reprs, to_array_dataset
from bandwise._data.columns import get_frame_columns, get_library_names
from bandwise._errors import BandwiseError

# The library of the output frame for each library of the input.
_OUTPUT_LIBRARIES = {"pandas": "pandas", "polars": "polars", "pyarrow": "pyarrow"}
_DEFAULT_LABEL_NAME = "group"


class GroupInput(NamedTuple):
    """The arguments of `group_by`, separated into variables and labels."""

    variables: Any
    label_columns: dict[str, Any]
    library: str | None


def collect_dask_collections(*values: Any) -> tuple[Any, ...]:
    """Compute any Dask collections together, so that their rows stay aligned."""
    indices = [i for i, value in enumerate(values) if hasattr(value, "__dask_graph__")]
    if not indices:
        return values
    computed = import_module("dask").compute(*(values[i] for i in indices))
    computed_by_index = dict(zip(indices, computed, strict=True))
    return tuple(computed_by_index.get(i, value) for i, value in enumerate(values))


def separate_labels(x: Any, by: Any) -> GroupInput:
    """Resolve `by`, which is labels, a frame of labels, or the names of columns of `x`."""
    if hasattr(x, "__dask_graph__") and hasattr(x, "columns"):
        _validate_dask_columns(x, by)
    x, by = collect_dask_collections(x, by)
    libraries = [name for value in (x, by) for name in sorted(get_library_names(value))]
    library = next((_OUTPUT_LIBRARIES[n] for n in libraries if n in _OUTPUT_LIBRARIES), None)
    frame = get_frame_columns(x)
    if (names := _get_column_names(by, frame)) is None:
        name = getattr(by, "name", None)
        default_name = name if isinstance(name, str) and name else _DEFAULT_LABEL_NAME
        label_columns = get_frame_columns(by) or {default_name: by}
        if frame is not None and name in frame and len(frame) > 1:  # as in df.groupby(df["g"])
            del frame[name]
        variables = x if frame is None else frame
        return GroupInput(variables, {str(k): v for k, v in label_columns.items()}, library)
    if unknown_names := [name for name in names if name not in (frame or {})]:
        available = f"The columns are {join_reprs(frame)}" if frame else "x has no named columns"
        raise BandwiseError(
            f"by names no column {join_reprs(unknown_names)}. {available}. Name columns of a data "
            "frame, or pass one label for each row."
        )
    assert frame is not None
    label_columns = {str(name): frame.pop(name) for name in dict.fromkeys(names)}
    return GroupInput(frame, label_columns, library)


def _validate_dask_columns(frame: Any, by: Any) -> None:
    """Raise the errors that follow from the columns' names and types, before any row is loaded."""
    empty_frame = import_module("dask.dataframe.utils").make_meta(frame)
    # Labels for each row cannot be checked here. Only their name matters.
    is_names = _get_column_names(by, get_frame_columns(empty_frame)) is not None
    labels = by if is_names else SimpleNamespace(name=getattr(by, "name", None))
    variables = separate_labels(empty_frame, labels).variables
    if text_names := [name for name in empty_frame.select_dtypes("string") if name in variables]:
        raise BandwiseError(
            f"Every column of x that by does not name is a variable, but {join_reprs(text_names)} "
            "must then hold numbers, not text. Select the columns to estimate and to group by."
        )
    to_array_dataset(variables)


def _get_column_names(by: Any, frame: dict[Any, Any] | None) -> list[Any] | None:
    """Return `by` as a list of column names, or None if it holds labels."""
    if isinstance(by, str) or (frame and isinstance(by, int)):
        return [by]
    if not (frame and isinstance(by, list | tuple) and 0 < len(by) < len(frame)):
        return None
    if not all(isinstance(name, str | int) for name in by):
        return None
    has_row_length = len(by) == len(next(iter(frame.values())))
    return None if has_row_length and not set(by) <= set(frame) else list(by)


def build_frame(columns: dict[str, Any], library: str | None) -> Any:
    """Return a frame of `library`. Without one, use pandas if it is installed, or else Arrow."""
    library = library or ("pandas" if find_spec("pandas") else "pyarrow")
    module = import_module(library)
    if library == "pandas":
        return module.DataFrame(columns)
    if library == "polars":
        return module.DataFrame(columns, strict=False, nan_to_null=True)
    return module.table({name: module.array(v, from_pandas=True) for name, v in columns.items()})
