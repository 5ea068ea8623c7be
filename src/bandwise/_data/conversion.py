"""Conversion of user input to a `Dataset`, or to points at which to evaluate a density."""

from typing import Any

import numpy as np

from bandwise._data.arrays import (
    MAX_COLUMNS,
    ColumnNames,
    get_column_names,
    join_reprs,
    to_array_dataset,
    validate_shape,
)
from bandwise._data.columns import get_frame_columns, get_library_names, to_array
from bandwise._data.dataset import ArrayDataset, Dataset
from bandwise._data.units import DIMENSIONLESS_UNIT, Unit
from bandwise._errors import BandwiseError
from bandwise._types import Floats

__all__ = ["MAX_COLUMNS", "to_array_dataset", "to_dataset", "to_point_array", "validate_shape"]


def to_dataset(data: Any, weights: Any = None, counts: Any = None) -> Dataset:
    """Wrap `data`, whose rows are observations, as a `Dataset`. A flat array is one variable.

    Arrays are not copied; they are converted one chunk at a time. `weights` and `counts` have one
    number for each row, or name a column of `data`, which is then not a variable.
    """
    if type(data) is np.ndarray and data.dtype.char == "d" and 1 <= data.ndim <= 2:
        if weights is None and counts is None:
            values = data[:, None] if data.ndim == 1 else data
            if data.ndim == 2:
                validate_shape(data.shape)
            units = (DIMENSIONLESS_UNIT,) * values.shape[1]
            return ArrayDataset(names=None, units=units, values=values)
    elif isinstance(data, Dataset):
        return data
    elif get_library_names(data) & {"dask", "dask_expr"}:
        from bandwise._data.dask import to_dask_dataset  # imports Dask, which is optional

        return to_dask_dataset(data, weights, counts)
    return to_array_dataset(data, weights, counts)


def to_point_array(points: Any, names: ColumnNames, units: tuple[Unit, ...]) -> Floats:
    """Convert points in several variables to floats of shape (..., p).

    The columns of a frame or mapping, and the labels of a pandas row, are matched by name if both
    the points and the data have names. Other columns are ignored.
    """
    is_float_array = type(points) is np.ndarray and points.dtype == np.float64
    if (
        is_float_array
        and points.shape[-1:] == (len(units),)
        and units == (DIMENSIONLESS_UNIT,) * len(units)
    ):
        return points
    frame = get_frame_columns(points)
    labels = getattr(points, "index", None) if "pandas" in get_library_names(points) else None
    if frame is None and names and labels is not None and set(names) <= set(labels):
        frame = dict(points.items())
    if frame is None:
        array = to_array(points, "the points")
        if array.shape[-1:] != (len(units),):
            raise BandwiseError(
                f"The points have shape {array.shape}, but the data have {len(units)} variables. "
                f"Pass one row for each point, in shape (..., {len(units)}); transpose if needed."
            )
        if all(unit == DIMENSIONLESS_UNIT for unit in units):
            return DIMENSIONLESS_UNIT.to_floats(array)
        frame = {j: array[..., j] for j in range(len(units))}
    point_names = get_column_names(frame)
    if names and point_names:
        if missing_names := [name for name in names if name not in point_names]:
            raise BandwiseError(
                f"The points have no column {join_reprs(missing_names)}; their columns are "
                f"{join_reprs(point_names)}. Name them {join_reprs(names)}, or pass an array."
            )
        frame = {name: list(frame.values())[point_names.index(name)] for name in names}
    if len(frame) != len(units):
        raise BandwiseError(
            f"The points have {len(frame)} columns, but the data have {len(units)} variables. "
            "Pass one column for each."
        )
    columns = [
        unit.to_floats(values, f"column {name!r} of the points")
        for unit, (name, values) in zip(units, frame.items(), strict=True)
    ]
    try:
        return np.stack(np.broadcast_arrays(*columns), axis=-1)
    except ValueError:
        raise BandwiseError(
            f"The columns of the points have shapes {join_reprs(c.shape for c in columns)}, "
            "which do not broadcast. Give them the same shape."
        ) from None
