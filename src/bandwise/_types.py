"""Type aliases and small values that every layer shares."""

from collections.abc import Callable, Mapping, Sequence
from datetime import date, time, timedelta
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]


class DataFrameLike(Protocol):
    """An eager or lazy table with named columns, as in pandas, polars, Arrow, DuckDB and Dask."""

    @property
    def columns(self) -> Any: ...


class SupportsFold(Protocol):
    """Rows that are already validated and chunked: a `Dataset`."""

    def fold(self, task: Callable[[Any], Any], merge: Callable[[Any, Any], Any]) -> Any: ...


# A column's name or zero-based index.
ColumnKey: TypeAlias = str | int
# A distance along one variable, and a coordinate on it.
Length: TypeAlias = float | np.number[Any] | timedelta | np.timedelta64
Position: TypeAlias = Length | date | time | np.datetime64
# (low, high), with None for an open end.
Limits: TypeAlias = tuple[Position | None, Position | None] | Sequence[Position | None] | ArrayLike

# The parameters of the public functions. `Mapping` keys are `ColumnKey`s; they are typed as `Any`
# because a mapping is invariant in its key type.
PointsLike: TypeAlias = Position | ArrayLike | Sequence[Any] | Mapping[Any, Any] | DataFrameLike
DataLike: TypeAlias = ArrayLike | Sequence[Any] | Mapping[Any, Any] | DataFrameLike | SupportsFold
WeightsLike: TypeAlias = ArrayLike | Sequence[float | None] | str
BoundsLike: TypeAlias = Limits | Sequence[Limits | None] | Mapping[Any, Limits | None]
PeriodLike: TypeAlias = Length | ArrayLike | Sequence[Length | None] | Mapping[Any, Length | None]
TransformLike: TypeAlias = str | Sequence[str | None] | Mapping[Any, str | None]
# A numeric bandwidth: one length, one for each variable, or a covariance matrix.
BandwidthLike: TypeAlias = Length | ArrayLike | Sequence[Length] | Mapping[Any, Length]
AtomsLike: TypeAlias = Literal["auto", False] | Sequence[Position] | ArrayLike


class Note(NamedTuple):
    """A finding about the data that was handled: its kind, a message and the associated value."""

    kind: str
    message: str
    value: Any = None  # a number, or a position in the type of the data, such as a date

    def __str__(self) -> str:
        return self.message


def make_readonly_view(array: NDArray[Any]) -> NDArray[Any]:
    """Return a read-only view of `array`."""
    view = array.view()
    view.setflags(write=False)
    return view
