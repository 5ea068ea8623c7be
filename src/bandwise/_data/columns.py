"""Conversion of any container's values to an array of numbers, dates or durations."""

import sys
from collections.abc import Mapping
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from functools import lru_cache
from numbers import Complex, Integral, Real
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from bandwise._data.time_zones import compute_utc_offsets, get_zone_key, get_zone_name
from bandwise._errors import BandwiseError

_KIND_BY_DTYPE_CODE = {**dict.fromkeys("biuf", "number"), "M": "date", "m": "duration"}
_FRAME_LIBRARIES = {"pandas", "polars", "pyarrow", "narwhals", "duckdb", "_duckdb", "modin", "cudf"}
_MISSING_TYPE_NAMES = ("NoneType", "NAType", "NaTType", "MaskedConstant")
_MAX_QUOTED_LENGTH = 40


class Column(NamedTuple):
    """Values of one kind.

    Attributes:
        values: Numbers, `datetime64` or `timedelta64`. NaN and NaT are missing.
        missing: A mask of further missing values.
        zone: The name of the time zone. If there is one, `values` are in UTC.
        utc_offsets: Each date's offset from UTC, as `timedelta64`, if the offset varies and the
            zone has no IANA name. `zone` is then the offset of the first date.
    """

    values: NDArray[Any]
    missing: NDArray[np.bool_] | None = None
    zone: str | None = None
    utc_offsets: NDArray[Any] | None = None

    @property
    def kind(self) -> str:
        """One of "number", "date" and "duration"."""
        return _KIND_BY_DTYPE_CODE[self.values.dtype.kind]

    def take_values(self, index: Any) -> "Column":
        """Return the values at a NumPy index."""
        missing = None if self.missing is None else self.missing[index]
        utc_offsets = None if self.utc_offsets is None else self.utc_offsets[index]
        return Column(self.values[index], missing, self.zone, utc_offsets)


def get_library_names(container: Any) -> frozenset[str]:
    """Return the top-level packages that define the container's class and its bases."""
    return _find_class_libraries(container.__class__)


@lru_cache(64)
def _find_class_libraries(container_type: type) -> frozenset[str]:
    return frozenset(cls.__module__.partition(".")[0] for cls in container_type.__mro__)


def get_frame_columns(data: Any) -> dict[Any, Any] | None:
    """Return the columns of a frame, mapping or structured array by name, and otherwise None."""
    if isinstance(data, np.ndarray):
        return {name: data[name] for name in data.dtype.names} if data.dtype.names else None
    if isinstance(data, Mapping):
        return dict(data)
    if hasattr(type(data), "dtype") or not get_library_names(data) & _FRAME_LIBRARIES:
        return None
    # narwhals would take longer than a small selection to wrap a pandas or polars frame.
    polars_type: Any = getattr(sys.modules.get("polars"), "DataFrame", ())
    if isinstance(data, polars_type):
        return dict(data.to_dict())
    frame_type: Any = getattr(sys.modules.get("pandas"), "DataFrame", ())
    if isinstance(data, frame_type):
        columns = dict(data.items())
        if len(columns) == data.shape[1]:
            return columns
    import narwhals as nw

    if "pyarrow" in get_library_names(data) and hasattr(data, "column_names"):
        data = sys.modules["pyarrow"].table(data)  # narwhals does not read record batches
    try:
        frame = nw.from_native(data, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise BandwiseError(f"Two columns have the same name. Rename one. ({error})") from None
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    if not isinstance(frame, nw.DataFrame):
        return None
    return {name: frame.get_column(name).to_native() for name in frame.columns}


def read_column(values: Any, description: str) -> Column:
    """Convert `values` to a `Column` of the same shape, without a copy where possible.

    `description` identifies the values in error messages.
    """
    dtype = getattr(values, "dtype", None)
    if "polars" in get_library_names(values) and dtype is not None and dtype.is_float():
        values = values.to_numpy()  # nulls become NaN
    elif not isinstance(dtype, np.dtype):
        series = _to_series(values)
        if series is not None:
            return _read_series(series, description)
    elif "pandas" in get_library_names(values):
        values = values.to_numpy()  # NumPy's own conversion first probes for absent attributes
    array = to_array(values, description)
    missing = None
    if type(array) is not np.ndarray:
        missing = np.ma.getmaskarray(array) if np.ma.is_masked(array) else None
        array = np.asarray(array)
    if array.dtype.kind in _KIND_BY_DTYPE_CODE:
        return Column(array, missing)
    if array.dtype.kind != "O" and array.size:
        _raise_type_error(array.flat[0], description)
    if missing is not None:
        array = np.where(missing, np.array(None), array)
    return _read_objects(array, description)


def to_array(values: Any, description: str) -> NDArray[Any]:
    """Convert `values` to a plain or masked array, without coercing any element to another kind."""
    is_sequence = isinstance(values, list | tuple)
    if is_sequence and any(cls.__name__.startswith("Masked") for cls in set(map(type, values))):
        # NumPy would drop the masks; `tolist` returns None for a masked element.
        values = [np.ma.asarray(item).tolist() for item in values]
    try:
        array = np.asanyarray(values)
    except ValueError:
        raise BandwiseError(
            f"The rows of {description} differ in length. Give every row the same number of "
            "values, with NaN or None for a missing one."
        ) from None
    # In a mixed sequence, NumPy coerces numbers to durations or to text.
    if array.dtype.kind in "mMSU" and is_sequence and not isinstance(values[0], np.ndarray):
        return np.array(values, dtype=object)
    return array


def _to_series(values: Any) -> Any:
    """Return a narwhals series if `values` is a data frame library's column, and otherwise None."""
    libraries = get_library_names(values)
    if not libraries & _FRAME_LIBRARIES:
        return None
    import narwhals as nw

    # narwhals reads series and chunked arrays, but not indexes, extension arrays or Arrow arrays.
    if "pandas" in libraries and hasattr(values, "dtype"):
        values = sys.modules["pandas"].Series(values, copy=False)
    elif "pyarrow" in libraries and isinstance(values, sys.modules["pyarrow"].Array):
        values = sys.modules["pyarrow"].chunked_array([values])
    series = nw.from_native(values, allow_series=True, pass_through=True)
    return series if isinstance(series, nw.Series) else None


def _read_series(series: Any, description: str) -> Column:
    import narwhals as nw

    dtype, native = series.dtype, series.to_native()
    # narwhals does not recognize pandas dtypes whose zone is from dateutil.
    if (zone := getattr(getattr(native, "dtype", None), "tz", None)) is not None:
        return _build_aware_column(native.dt.tz_convert(None).to_numpy(), series, zone)
    if dtype == nw.Datetime:
        numpy_dtype = f"M8[{dtype.time_unit}]"
        if dtype.time_zone is None:
            return Column(np.asarray(series.to_numpy(), numpy_dtype))
        utc_series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        return _build_aware_column(np.asarray(utc_series.to_numpy(), numpy_dtype), series, None)
    if dtype == nw.Date:
        return Column(np.asarray(series.cast(nw.Datetime("ms")).to_numpy(), "M8[D]"))
    if dtype == nw.Duration:
        return Column(np.asarray(series.to_numpy(), f"m8[{dtype.time_unit}]"))
    if dtype in (nw.Int64, nw.UInt64):  # converting nulls to NaN would round the other values
        missing = None
        if series.null_count():
            missing, series = np.asarray(series.is_null().to_numpy(), bool), series.fill_null(0)
        return Column(np.asarray(series.to_numpy()), missing)
    if dtype.is_numeric() or dtype == nw.Boolean:
        floats = series if dtype == nw.Float64 else series.cast(nw.Float64)  # a cast is a query
        return Column(np.asarray(floats.to_numpy(), np.float64))
    if dtype == nw.String and (first_values := series.drop_nulls().head(1).to_list()):
        _raise_type_error(first_values[0], description)
    return _read_objects(np.fromiter(series.to_list(), object, len(series)), description)


def _build_aware_column(instants: NDArray[Any], series: Any, zone: tzinfo | None) -> Column:
    """Attach the time zone of `series` to its values in UTC."""
    # Libraries format a zone's name differently, so read the zone from a value if there is one.
    examples = series.head(1).drop_nulls().to_list() or series.drop_nulls().head(1).to_list()
    if not examples and zone is None:
        return Column(instants, None, series.dtype.time_zone)
    example = examples[0] if examples else datetime(2000, 1, 1, tzinfo=zone)
    utc_offsets = None
    if _has_unnamed_varying_zone(example):
        utc_offsets = compute_utc_offsets(instants, example.tzinfo or UTC)
    return Column(instants, None, get_zone_name(example), utc_offsets)


def _has_unnamed_varying_zone(moment: Any) -> bool:
    # By the `tzinfo` protocol, `utcoffset(None)` is None unless the offset is fixed.
    return not get_zone_key(moment.tzinfo) and moment.tzinfo.utcoffset(None) is None


def _read_objects(objects: NDArray[Any], description: str) -> Column:
    cells = objects.reshape(-1).tolist()
    kind_by_type = {cls: _get_kind(cls) for cls in set(map(type, cells))}
    if "unsupported" in kind_by_type.values():
        cell = next(cell for cell in cells if kind_by_type[type(cell)] == "unsupported")
        _raise_type_error(cell, description)
    missing = np.array(
        [kind_by_type[type(cell)] == "missing" or _is_nan(cell) for cell in cells], bool
    ).reshape(objects.shape)
    present_cells = objects[~missing].tolist()
    kinds = {kind_by_type[cls] for cls in set(map(type, present_cells))}
    if len(kinds) > 1:
        raise BandwiseError(
            f"Found {' and '.join(f'{kind}s' for kind in sorted(kinds))} mixed in {description}. "
            "Convert them all to one kind."
        )
    if kinds == {"date"}:
        zone, utc_offsets = _read_time_zone(present_cells, description)
        values = _insert_missing(np.array(list(map(_to_datetime64, present_cells))), missing)
        if utc_offsets is not None:
            utc_offsets = _insert_missing(utc_offsets, missing)
        return Column(values, missing, zone, utc_offsets)
    if kinds == {"duration"}:
        values = np.array(list(map(_to_timedelta64, present_cells)))
    else:
        values = _to_number_array(present_cells, description)
    return Column(_insert_missing(values, missing), missing)


def _insert_missing(present_values: NDArray[Any], missing: NDArray[np.bool_]) -> NDArray[Any]:
    values = np.zeros(missing.shape, present_values.dtype)
    values[~missing] = present_values
    return values


def _get_kind(cls: type) -> str:
    """Return the `Column.kind` of a Python type, or "missing" or "unsupported"."""
    if cls.__name__ in _MISSING_TYPE_NAMES:
        return "missing"
    if issubclass(cls, date | np.datetime64):
        return "date"
    if issubclass(cls, timedelta | time | np.timedelta64):
        return "duration"
    return "number" if issubclass(cls, Real | Decimal | np.bool_) else "unsupported"


def _is_nan(cell: Any) -> bool:
    return cell.is_nan() if isinstance(cell, Decimal) else bool(cell != cell)


def _to_number_array(cells: list[Any], description: str) -> NDArray[Any]:
    are_integers = all(issubclass(cls, Integral) for cls in set(map(type, cells)))
    for dtype in (np.int64, np.uint64, np.float64) if are_integers else (np.float64,):
        try:
            return np.array(list(map(int, cells)) if are_integers else cells, dtype)
        except OverflowError:
            continue
    raise BandwiseError(
        f"Found a number above 1e308 in {description}. Rescale it, or take logarithms."
    )


def _read_time_zone(cells: list[Any], description: str) -> tuple[str | None, NDArray[Any] | None]:
    """Return the `zone` and `utc_offsets` of a `Column` of these dates."""
    offsets = [cell.utcoffset() if isinstance(cell, datetime) else None for cell in cells]
    distinct_offsets = set(offsets)
    if distinct_offsets == {None}:
        return None, None
    if None in distinct_offsets:
        raise BandwiseError(
            f"Found dates with and without a time zone in {description}. Give all of them a time "
            "zone, or none."
        )
    has_mixed_offsets = len(distinct_offsets) > 1 and not get_zone_key(cells[0].tzinfo)
    is_varying = has_mixed_offsets or _has_unnamed_varying_zone(cells[0])
    return get_zone_name(cells[0]), np.array(offsets, "m8[s]") if is_varying else None


def _to_datetime64(cell: Any) -> np.datetime64:
    if hasattr(cell, "to_datetime64"):  # a pandas Timestamp, which has nanoseconds
        return cell.to_datetime64()
    if isinstance(cell, datetime) and cell.utcoffset() is not None:
        cell = cell.astimezone(UTC).replace(tzinfo=None)
    return np.datetime64(cell)


def _to_timedelta64(cell: Any) -> np.timedelta64:
    if isinstance(cell, time):
        cell = datetime.combine(date.min, cell, tzinfo=None) - datetime.min
    return cell.to_timedelta64() if hasattr(cell, "to_timedelta64") else np.timedelta64(cell)


def _raise_type_error(cell: Any, description: str) -> NoReturn:
    cell = cell.item() if isinstance(cell, np.generic) else cell
    if isinstance(cell, str | bytes):
        received = f"text ({cell[:_MAX_QUOTED_LENGTH]!r})"
        remedy = "Convert it to numbers or dates first, or omit it"
    elif isinstance(cell, Complex):
        received = f"a complex number ({cell})"
        remedy = "Pass the real and imaginary parts as two columns, or only one of them"
    else:
        received = f"an object of type {type(cell).__name__}"
        remedy = "Pass a list, array, series or data frame with one such value in each cell"
    raise BandwiseError(
        f"Found {received} in {description}, where numbers or dates are required. {remedy}."
    )
