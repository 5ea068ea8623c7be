"""Parsing and validation of `bounds`, `period`, `transform` and a numeric `bandwidth`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from bandwise._data.arrays import join_reprs
from bandwise._data.columns import get_library_names
from bandwise._data.dataset import Dataset
from bandwise._data.units import Unit
from bandwise._errors import BandwiseError, Parameter, format_value, get_named_option
from bandwise._support import UNBOUNDED_AXIS, Axis, Support
from bandwise._types import Floats, make_readonly_view

_EXAMPLE_BY_PARAMETER = {"bandwidth": 0.5, "bounds": (0, None), "period": 360, "transform": "log"}
# Tolerances for a bandwidth's correlation matrix, set by float64 rounding error.
_SYMMETRY_TOLERANCE = 1e-8
_MIN_EIGENVALUE = 1e-14


def parse_support(data: Dataset, bounds: Any, period: Any, transform: Any) -> Support:
    """Return one `Axis` for each column."""
    if bounds is None and period is None and transform is None:
        return (UNBOUNDED_AXIS,) * data.p
    if isinstance(transform, str):
        transform = [transform] * data.p
    entries = zip(
        _split_by_column(data, "bounds", bounds),
        _split_by_column(data, "period", period),
        _split_by_column(data, "transform", transform),
        strict=True,
    )
    return tuple(
        _parse_axis(data.describe_column(j), data.units[j], *entry)
        for j, entry in enumerate(entries)
    )


def apply_support(data: Dataset, support: Support) -> Dataset:
    """Return the same rows, with the transforms of `support` applied as they are read."""
    if all(axis is UNBOUNDED_AXIS for axis in support):
        return data
    return replace(data, support=support)


def validate_second_argument(parameter_name: str, value: Any, expected: str) -> None:
    """Raise an error if a column of data was passed as the second argument, as in `kde(x, y)`."""
    is_sequence = isinstance(value, list | tuple | range)
    shape: Any = (len(value),) if is_sequence else getattr(value, "shape", ())
    if len(shape) == 1 and not (isinstance(shape[0], int) and shape[0] <= 1):
        raise BandwiseError(
            f"The second argument is the {parameter_name}, but has shape {shape}. Give {expected}. "
            "For the joint density of two columns, pass both as one frame or (n, 2) array, such as "
            'df[["a", "b"]] or np.column_stack([a, b]).'
        )


def _is_sequence(value: Any) -> bool:
    return isinstance(value, Sequence | np.ndarray) and not isinstance(value, str)


def _convert_pandas_argument(data: Dataset, value: Any) -> Any:
    """Convert a pandas series or frame to a mapping by column. Return other values unchanged."""
    if "pandas" not in get_library_names(value) or not hasattr(value, "items"):
        return value
    if len(value) > max(data.p, 2) and value.index.dtype.kind != "O":  # the index labels rows
        return value.to_numpy()
    entries = (value.dropna() if value.ndim == 1 else value).items()
    return {str(key) if str(key) in (data.names or ()) else key: entry for key, entry in entries}


def _split_by_column(data: Dataset, parameter_name: str, value: Any) -> list[Any]:
    """Return the entry of `value` for each column, or None where it has none."""
    if data.p == 1 and parameter_name == "bounds" and getattr(value, "shape", None) == (2,):
        return [value]
    value = _convert_pandas_argument(data, value)
    if value is None:
        return [None] * data.p
    if isinstance(value, Mapping):
        entries: list[Any] = [None] * data.p
        index_by_key = {
            key: j for keys in (range(data.p), data.names or ()) for j, key in enumerate(keys)
        }
        for key, entry in value.items():
            if key not in index_by_key:
                columns = join_reprs(data.names or range(data.p))
                raise BandwiseError(
                    Parameter(parameter_name), f" names column {key!r}. The columns are: {columns}."
                )
            entries[index_by_key[key]] = entry
        return entries
    if data.p == 1:
        return [value[0] if _is_sequence(value) and len(value) == 1 else value]
    is_single_bounds_pair = (
        parameter_name == "bounds"
        and _is_sequence(value)
        and any(entry is not None for entry in value)
        and not any(map(_is_sequence, value))
    )
    if is_single_bounds_pair or not _is_sequence(value) or len(value) != data.p:
        example = {data.names[0] if data.names else 0: _EXAMPLE_BY_PARAMETER[parameter_name]}
        raise BandwiseError(
            Parameter(parameter_name),
            f" is {format_value(value)}, but there are {data.p} variables. Give a list with one "
            f"entry (or None) for each, or a mapping by column, such as {example}.",
        )
    return list(value)


def _parse_axis(column_label: str, unit: Unit, bounds: Any, period: Any, transform: Any) -> Axis:
    is_log = transform is not None and get_named_option("transform", transform, {"log": True})
    if period is not None:
        if bounds is not None or is_log:
            raise BandwiseError(
                Parameter("period"),
                " cannot be combined with ",
                Parameter("bounds"),
                " or ",
                Parameter("transform"),
                f", as it was for {column_label}. Keep one of them.",
            )
        return Axis(period=validate_positive_length("period", period, unit))
    if bounds is None:
        return Axis(log=True) if is_log else UNBOUNDED_AXIS
    if getattr(bounds, "shape", None) == (2,):
        bounds = tuple(bounds)
    if not _is_sequence(bounds) or len(bounds) != 2 or any(map(_is_sequence, bounds)):
        raise BandwiseError(
            Parameter("bounds"),
            f" for {column_label} must be a pair (low, high), with None for an open end; got "
            f"{format_value(bounds)}.",
        )
    low, high = (
        infinity if end is None else float(unit.to_floats(end, f"the bounds of {column_label}"))
        for end, infinity in zip(bounds, (-math.inf, math.inf), strict=True)
    )
    if not low < high or (is_log and high <= 0):
        raise BandwiseError(
            Parameter("bounds"),
            f" for {column_label} must satisfy low < high"
            f"{', and high > 0 on a log axis' if is_log else ''}; "
            f"got low={bounds[0]}, high={bounds[1]}.",
        )
    return Axis(low, high, log=is_log)


def validate_positive_length(parameter_name: str, value: Any, unit: Unit) -> float:
    """Return `value` as a length in `unit`. Raise an error unless it is finite and positive."""
    try:
        length = unit.parse_length(value, parameter_name)
    except BandwiseError:
        raise
    except (TypeError, ValueError, OverflowError):
        length = math.nan
    if not 0 < length < math.inf or isinstance(value, bool | np.bool_):
        raise BandwiseError(
            Parameter(parameter_name),
            f" is {format_value(value)}, but must be a finite number above 0.",
        )
    return length


def parse_bandwidth(data: Dataset, value: Any) -> tuple[Floats, Floats]:
    """Return (scales, correlation) for one length, one for each column, or a covariance matrix."""
    if isinstance(value, float) and 0 < value < math.inf:  # the usual case, in any unit
        return np.array([value] * data.p), _get_identity_matrix(data.p)
    if data.p == 1:
        validate_second_argument("bandwidth", value, "one number for one variable")
    value = _convert_pandas_argument(data, value)
    if isinstance(value, Mapping):
        value = _split_by_column(data, "bandwidth", value)
        if omitted := [data.describe_column(j) for j, entry in enumerate(value) if entry is None]:
            raise BandwiseError(
                f"bandwidth has no entry for {', '.join(omitted)}. Give one for each variable."
            )
        # If the matrix is a data frame, each of its columns is also indexed by name.
        value = [
            _split_by_column(data, "bandwidth", entry) if hasattr(entry, "items") else entry
            for entry in value
        ]
    p, array = data.p, np.asarray(value, dtype=object) if _is_sequence(value) else None
    if array is None or array.shape in ((), (p,)):
        entries = [value] * p if array is None or not array.ndim else value
        scales = [
            validate_positive_length("bandwidth", entry, unit)
            for entry, unit in zip(entries, data.units, strict=True)
        ]
        return np.array(scales), np.eye(p)
    if array.shape != (p, p):
        raise BandwiseError(
            f"bandwidth has shape {array.shape}, but the data have {p} variable"
            f"{'s' * (p > 1)}. Give one number, one for each variable, or a {p} x {p} matrix."
        )
    return _parse_covariance_matrix(array)


@cache
def _get_identity_matrix(size: int) -> Floats:
    return make_readonly_view(np.eye(size))


def _parse_covariance_matrix(array: np.ndarray) -> tuple[Floats, Floats]:
    try:
        with np.errstate(all="raise", under="ignore"):
            matrix = array.astype(np.float64)
            scales = np.sqrt(np.diag(matrix))
            correlation = matrix / scales / scales[:, None]
            is_symmetric = np.allclose(correlation, correlation.T, rtol=0, atol=_SYMMETRY_TOLERANCE)
            is_valid = is_symmetric and np.linalg.eigvalsh(correlation)[0] > _MIN_EIGENVALUE
    except (TypeError, ValueError, FloatingPointError):
        is_valid = False
    if not is_valid:
        raise BandwiseError(
            f"The bandwidth matrix {format_value(array.tolist())} is not symmetric and positive "
            "definite. Give the kernel's covariance matrix, or one standard deviation for each "
            "variable."
        )
    correlation = (correlation + correlation.T) / 2
    np.fill_diagonal(correlation, 1.0)
    return np.asarray(scales), correlation
