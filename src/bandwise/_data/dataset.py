"""`Dataset`: rows over which a task can be folded, one chunk at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from bandwise._data.columns import Column
from bandwise._data.units import DIMENSIONLESS_UNIT, Unit
from bandwise._errors import BandwiseError, Parameter
from bandwise._parallel import map_parallel
from bandwise._support import UNBOUNDED_AXIS, Support
from bandwise._types import Floats, make_readonly_view

S = TypeVar("S")

# Chunk sizes are independent of the CPU count, so that results are too. They are heuristic: a
# chunk of 2 MiB stays in cache, and larger chunks of large arrays reduce the scheduling overhead.
CHUNK_VALUE_COUNT = 1 << 18
_MIN_CHUNK_ROW_COUNT = 1 << 16
_MAX_CHUNK_GROWTH = 3
_TARGET_CHUNK_COUNT = 16
# A chunk's key holds its first row's index in this many low bits.
_ROW_INDEX_BITS = 40

EMPTY_ARRAY = make_readonly_view(np.empty(0))


class Chunk(NamedTuple):
    """Consecutive rows, as read-only C-ordered float64 arrays.

    Attributes:
        values: Shape (row_count, p), after the support's transform. A missing row contains NaN.
            Infinite values are not yet rejected.
        weights: Positive, with shape (row_count,), or `EMPTY_ARRAY` if there are none. None would
            give each compiled loop a second signature to compile. Test `has_weights`.
        counts: As `weights`. Test `has_counts`.
        key: Unique among the chunks of a dataset.
    """

    values: Floats
    weights: Floats = EMPTY_ARRAY
    counts: Floats = EMPTY_ARRAY
    key: int = 0

    @property
    def has_weights(self) -> bool:
        """Whether the rows have sampling weights."""
        return len(self.weights) > 0

    @property
    def has_counts(self) -> bool:
        """Whether the rows have repeat counts."""
        return len(self.counts) > 0

    @property
    def is_weighted(self) -> bool:
        """Whether the rows have weights or counts."""
        return len(self.weights) > 0 or len(self.counts) > 0

    def take_rows(self, index: Any) -> "Chunk":
        """Return the rows selected by a mask, a slice or an array of indices."""
        values, weights, counts, key = self
        # `take` is several times as fast as indexing a two-dimensional array.
        is_indices = isinstance(index, np.ndarray) and index.dtype.kind == "i"
        return Chunk(
            make_readonly_view(values.take(index, axis=0) if is_indices else values[index]),
            make_readonly_view(weights[index]) if len(weights) else weights,
            make_readonly_view(counts[index]) if len(counts) else counts,
            key,
        )

    def drop_missing_rows(self) -> "Chunk":
        """Return the rows that contain no NaN."""
        is_missing = np.isnan(self.values)
        return self.take_rows(~is_missing.any(axis=1)) if is_missing.any() else self

    def compute_masses(self) -> Floats:
        """Return each row's weight times its count, or an empty array unless `is_weighted`."""
        if not len(self.weights):
            return self.counts
        return make_readonly_view(self.weights * self.counts) if len(self.counts) else self.weights


# The (task, merge) arguments of `Dataset.fold`.
FoldJob = tuple[Callable[[Chunk], Any], Callable[[Any, Any], Any]]


@dataclass(frozen=True, kw_only=True)
class Dataset(ABC):
    """Rows that can be read more than once."""

    names: tuple[str, ...] | None
    units: tuple[Unit, ...]
    support: Support | None = None  # its transforms are applied to the chunks' values
    weight_scale: float = 1.0  # the chunks' weights are divided by this

    def __post_init__(self) -> None:
        """Move the origin of periodic and logarithmic axes to zero, and shift their bounds."""
        if self.support is None or all(unit is DIMENSIONLESS_UNIT for unit in self.units):
            return
        units, support = [], []
        for unit, axis in zip(self.units, self.support, strict=True):
            units.append(unit.adapt_to_axis(periodic=axis.period is not None, log=axis.log))
            shift = unit.origin - units[-1].origin
            support.append(replace(axis, low=axis.low + shift, high=axis.high + shift))
        object.__setattr__(self, "units", tuple(units))
        object.__setattr__(self, "support", tuple(support))

    @property
    def p(self) -> int:
        """The number of variables."""
        return len(self.units)

    @property
    def axes(self) -> Support:
        """The support of each variable."""
        return self.support or (UNBOUNDED_AXIS,) * self.p

    def describe_column(self, column_index: int) -> str:
        """Return the phrase that identifies a column in a message."""
        if self.names:
            return f"column {self.names[column_index]!r}"
        return f"column {column_index}" if self.p > 1 else "the data"

    @abstractmethod
    def fold(self, task: Callable[[Chunk], S], merge: Callable[[S, S], S]) -> S:
        """Read the data once, applying `task` to each chunk and `merge` to the results.

        Both must be picklable. `task` is called at least once, possibly with no rows. `merge` must
        be associative, and must not modify its arguments. Its first argument is always for the rows
        that precede those of its second, and every read yields the same chunks.
        """

    def fold_all(self, **jobs: FoldJob) -> dict[str, Any]:
        """Run several folds in one read of the data, and return their results by name."""
        return self.fold(partial(_run_tasks, jobs), partial(_merge_results, jobs))

    def with_weight_scale(self, scale: float) -> "Dataset":
        """Return the same rows, with the weights divided by `scale`."""
        return self if scale == self.weight_scale else replace(self, weight_scale=scale)


def _run_tasks(jobs: dict[str, FoldJob], chunk: Chunk) -> dict[str, Any]:
    return {name: task(chunk) for name, (task, _) in jobs.items()}


def _merge_results(
    jobs: dict[str, FoldJob], left: dict[str, Any], right: dict[str, Any]
) -> dict[str, Any]:
    return {name: merge(left[name], right[name]) for name, (_, merge) in jobs.items()}


@dataclass(frozen=True, kw_only=True)
class ArrayDataset(Dataset):
    """Rows in arrays of any dtype and stride. The arrays are neither copied nor modified."""

    # An array of shape (row_count, p) that is already in `units`, or columns for them to convert.
    values: NDArray[Any] | tuple[Column, ...]
    weights: NDArray[Any] | None = None
    counts: NDArray[Any] | None = None
    key: int = 0  # unique among the partitions of one stream
    is_memory_mapped: bool = False  # if so, the rows may not fit in memory

    @property
    def row_count(self) -> int:
        """The number of rows, including those with missing values."""
        return len(self.values[0].values if isinstance(self.values, tuple) else self.values)

    @property
    def chunk_count(self) -> int:
        """The number of equal chunks: 1, or an even number."""
        row_count = self.row_count
        min_size = max(CHUNK_VALUE_COUNT // self.p, _MIN_CHUNK_ROW_COUNT)
        if row_count <= min_size:
            return 1
        size = min(max(row_count // _TARGET_CHUNK_COUNT, min_size), _MAX_CHUNK_GROWTH * min_size)
        return 2 * -(-row_count // (2 * size))

    def fold(self, task: Callable[[Chunk], S], merge: Callable[[S, S], S]) -> S:
        if (chunk_count := self.chunk_count) == 1:
            return task(self.read_chunk())
        size = -(-self.row_count // chunk_count)
        starts = range(0, self.row_count, size)
        results = map_parallel(lambda start: task(self.read_chunk(start, start + size)), starts)
        return reduce(merge, results)

    def copy_rows(self, start: int = 0, stop: int | None = None) -> "ArrayDataset":
        """Return the rows in [start, stop), as arrays that share no memory with the caller's."""
        rows, weights, counts = slice(start, stop), self.weights, self.counts
        dataset = object.__new__(ArrayDataset)  # `replace` would take a tenth of a small selection
        dataset.__dict__.update(
            self.__dict__,
            values=np.array(self.read_values(rows), np.float64),
            weights=None if weights is None else weights[rows].copy(),
            counts=None if counts is None else counts[rows].copy(),
        )
        return dataset

    def read_chunk(self, start: int = 0, stop: int | None = None) -> Chunk:
        """Return the rows in [start, stop). They may share memory with the caller's arrays."""
        rows = slice(start, stop)
        values = make_readonly_view(np.ascontiguousarray(self.read_values(rows), dtype=np.float64))
        chunk = Chunk(values, key=(self.key << _ROW_INDEX_BITS) + start)
        if self.weights is not None or self.counts is not None:
            chunk = self._attach_weights(chunk, rows)
        if self.support is not None:
            chunk = chunk._replace(values=self._transform_values(chunk.values))
        return chunk

    def read_values(self, rows: slice) -> NDArray[Any]:
        """Return a range of rows in `units`, untransformed and with no row dropped."""
        columns = self.values
        if not isinstance(columns, tuple):
            # 64-bit integers must be reduced modulo a period before they are rounded to floats.
            if (
                self.support is None
                or columns.dtype.kind == "f"
                or set(self.units) != {DIMENSIONLESS_UNIT}
            ):
                return columns[rows]
            columns = tuple(map(Column, columns.T))
        floats = [
            unit.convert_column(column.take_values(rows), axis.period)
            for column, unit, axis in zip(columns, self.units, self.axes, strict=True)
        ]
        return floats[0][:, None] if len(floats) == 1 else np.stack(floats, axis=1)

    def _attach_weights(self, chunk: Chunk, rows: slice) -> Chunk:
        """Add weights and counts. Drop rows where either is 0; mark those with NaN as missing."""
        if not len(chunk.values):
            return chunk
        weights, min_weight = _read_factors("weights", self.weights, rows, self.weight_scale)
        counts, min_count = _read_factors("counts", self.counts, rows)
        chunk = chunk._replace(weights=weights, counts=counts)
        if min_weight > 0 and min_count > 0:
            return chunk
        masses = chunk.compute_masses()
        is_missing = np.isnan(masses)
        if is_missing.any():
            chunk = chunk._replace(
                values=np.where(is_missing[:, None], np.nan, chunk.values),
                weights=np.where(is_missing, 1.0, weights) if chunk.has_weights else weights,
                counts=np.where(is_missing, 1.0, counts) if chunk.has_counts else counts,
            )
        return chunk.take_rows(masses != 0)

    def _transform_values(self, values: Floats) -> Floats:
        """Apply each axis's transform. Non-positive values on a log axis become -inf."""
        column_indices = [j for j, axis in enumerate(self.axes) if axis.log or axis.period]
        if not column_indices:
            return values
        if self.p == 1:
            return make_readonly_view(self.axes[0].transform_values(values))
        transformed_values = values.copy()
        for j in column_indices:
            transformed_values[:, j] = self.axes[j].transform_values(values[:, j])
        return make_readonly_view(transformed_values)


def _read_factors(
    parameter_name: str, array: NDArray[Any] | None, rows: slice, divisor: float = 1.0
) -> tuple[Floats, float]:
    """Return validated weights or counts over `divisor`, and their minimum (NaN if any is NaN)."""
    if array is None:
        return EMPTY_ARRAY, 1.0
    factors = np.ascontiguousarray(array[rows], dtype=np.float64)
    minimum = low = float(factors.min())
    high = factors.max()
    if minimum != minimum:
        low, high = np.fmin.reduce(factors), np.fmax.reduce(factors)
    if low < 0 or high == np.inf:
        raise BandwiseError(
            Parameter(parameter_name),
            f" must be finite and not negative; got {low if low < 0 else high:g}. "
            "Correct or drop those rows.",
        )
    if parameter_name == "counts" and (is_fractional := np.floor(factors) < factors).any():
        raise BandwiseError(
            Parameter("counts"),
            f" must be whole numbers; got {factors[is_fractional][0]:g}. Pass sampling weights as ",
            Parameter("weights", text="weights="),
            " instead.",
        )
    return make_readonly_view(factors if divisor == 1 else factors / divisor), minimum / divisor
