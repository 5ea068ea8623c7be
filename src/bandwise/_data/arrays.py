"""Conversion of in-memory data to an `ArrayDataset`."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bandwise._data.columns import Column, get_frame_columns, read_column, to_array
from bandwise._data.dataset import ArrayDataset
from bandwise._data.units import DIMENSIONLESS_UNIT, Unit
from bandwise._errors import BandwiseError, Parameter

# The documented limit on variables. More usually indicates transposed data.
MAX_COLUMNS = 20
ColumnNames = tuple[str, ...] | None


def to_array_dataset(data: Any, weights: Any = None, counts: Any = None) -> ArrayDataset:
    """Implement `to_dataset` for data in memory."""
    factors = {"weights": weights, "counts": counts}
    frame = get_frame_columns(data)
    factor_names = {role: name for role, name in factors.items() if isinstance(name, str)}
    for role, name in factor_names.items():
        if frame is None or name not in frame:
            available = (
                f"The columns are {join_reprs(frame)}"
                if frame
                else "The data have no named columns"
            )
            raise BandwiseError(
                Parameter(role, name),
                f" names no column. {available}. Name a column of a data frame, or pass one "
                "number for each row.",
            )
        factors[role] = frame[name]
    values: NDArray[Any] | tuple[Column, ...]
    if frame is None:
        series_name = getattr(data, "name", None)
        names = (series_name,) if isinstance(series_name, str) and series_name else None
        values = _read_array(data, f"column {series_name!r}" if names else "the data")
    else:
        variables = {key: frame[key] for key in frame if key not in factor_names.values()}
        values = _read_frame(variables)
    if isinstance(values, tuple):
        units, row_count = tuple(map(Unit.from_column, values)), len(values[0].values)
    else:
        units, row_count = (DIMENSIONLESS_UNIT,) * values.shape[1], len(values)
    sources = (data, *(frame or {}).values())
    return ArrayDataset(
        names=names if frame is None else get_column_names(variables),
        units=units,
        values=values,
        weights=_read_factor_array("weights", factors["weights"], row_count),
        counts=_read_factor_array("counts", factors["counts"], row_count),
        is_memory_mapped=any(isinstance(source, np.memmap) for source in sources),
    )


def _read_array(data: Any, description: str) -> NDArray[Any] | tuple[Column, ...]:
    if isinstance(data, list | tuple | np.ndarray):
        data = to_array(data, description)
        if data.dtype.kind == "O" and data.ndim == 2:  # the columns may differ in kind
            validate_shape(data.shape)
            return tuple(read_column(data[:, j], f"column {j}") for j in range(data.shape[1]))
    matrix = read_column(data, description)
    validate_shape(matrix.values.shape)
    if matrix.values.ndim == 1:
        matrix = matrix.take_values((..., None))
    columns = tuple(matrix.take_values((..., j)) for j in range(matrix.values.shape[1]))
    needs_no_conversion = _is_castable(matrix) and all(
        Unit.from_column(column) is DIMENSIONLESS_UNIT for column in columns
    )
    return matrix.values if needs_no_conversion else columns


def _is_castable(column: Column) -> bool:
    """Return whether a plain cast converts the column to floats."""
    return column.missing is None and np.can_cast(column.values.dtype, np.float64)


def _read_frame(frame: dict[Any, Any]) -> tuple[Column, ...]:
    columns = {name: read_column(values, f"column {name!r}") for name, values in frame.items()}
    for name, column in columns.items():
        if column.values.ndim != 1:
            raise BandwiseError(
                f"Column {name!r} has shape {column.values.shape}, but must be a flat list of "
                "values, one for each row."
            )
    lengths = {name: len(column.values) for name, column in columns.items()}
    if len(set(lengths.values())) > 1:
        raise BandwiseError(
            f"The columns differ in length: {lengths}. Give each one value for each row, with NaN "
            "or None for a missing one."
        )
    validate_shape((max(lengths.values(), default=0), len(columns)))
    return tuple(columns.values())


def _read_factor_array(parameter_name: str, values: Any, row_count: int) -> NDArray[Any] | None:
    """Convert the argument `weights` or `counts` to a numeric array."""
    if values is None:
        return None
    column = read_column(values, parameter_name)
    if column.kind != "number":
        raise BandwiseError(Parameter(parameter_name), f" must be numbers; got {column.kind}s.")
    if column.values.shape != (row_count,):
        raise build_factor_shape_error(parameter_name, column.values.shape, row_count)
    return column.values if _is_castable(column) else DIMENSIONLESS_UNIT.convert_column(column)


def build_factor_shape_error(
    parameter_name: str, shape: tuple[float, ...], row_count: float
) -> BandwiseError:
    """Return the error for `weights` or `counts` whose shape does not match the data."""
    return BandwiseError(
        Parameter(parameter_name),
        f" has shape {shape}, but the data have {row_count:,} rows. Pass a flat array of the same "
        "length, with one number for each row.",
    )


def get_column_names(frame: dict[Any, Any]) -> ColumnNames:
    """Return the column names, or None if they are 0, 1, 2, ..., as pandas assigns by default."""
    return None if list(frame) == list(range(len(frame))) else tuple(map(str, frame))


def join_reprs(values: Iterable[Any]) -> str:
    """Format values as a comma-separated list, for a message."""
    return ", ".join(map(repr, values))


def validate_shape(shape: tuple[int, ...]) -> None:
    """Raise an error unless `shape` is (n,), or (n, p) with 1 <= p <= `MAX_COLUMNS`."""
    if len(shape) not in (1, 2):
        received = f"have shape {shape}" if shape else "are a single value"
        raise BandwiseError(
            f"The data {received}, but must have shape (n,) for one variable or (n, p) for "
            "several. ",
            "Reshape them, with one row for each observation." if shape else "Pass a list.",
        )
    if shape[1:] == (0,):
        raise BandwiseError("The data have no columns, so they are empty. Pass at least one.")
    if len(shape) == 2 and shape[1] > MAX_COLUMNS:
        raise BandwiseError(
            f"The data have shape {shape}, which is {shape[1]:,} variables; the maximum is "
            f"{MAX_COLUMNS}. Rows are observations: transpose the data if yours are columns, or "
            "select fewer variables."
        )
