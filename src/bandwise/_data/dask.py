"""Dask collections. Each block is folded on its worker, and only the results are transferred."""

import math
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np

from bandwise._data.arrays import build_factor_shape_error, to_array_dataset, validate_shape
from bandwise._data.columns import get_library_names, read_column
from bandwise._data.dataset import ArrayDataset, Chunk, Dataset, S
from bandwise._data.units import DIMENSIONLESS_UNIT, estimate_median_and_iqr
from bandwise._errors import BandwiseError
from bandwise._types import Floats

_MERGE_FAN_IN = 8  # heuristic: the number of results that one task merges
_OBJECT_META = np.empty(0, object)  # declares to Dask that a block is an arbitrary object
# Heuristic: the central range of an integer column must contain this many distinct floats.
_MIN_REPRESENTABLE_VALUES = 10_000
# Relative. It admits the rounding error from rows that arrive in another order, as after a shuffle.
_FINGERPRINT_TOLERANCE = 1e-9


class _BlockResult(NamedTuple):
    """A task's result, and median -/+ IQR of each integer or time column, in its own ticks."""

    result: Any
    low: Floats
    high: Floats
    fingerprint: Floats  # see `_compute_fingerprint`


@dataclass(frozen=True, kw_only=True)
class DaskDataset(Dataset):
    """Rows in the blocks of a Dask collection. Each fold computes every block once."""

    # One-dimensional Dask arrays with equal block counts. Each block is a mapping that holds some
    # of the arguments of `to_array_dataset`.
    sources: tuple[Any, ...]
    factor_names: dict[str, str]  # the columns that hold "weights" and "counts"
    # The fingerprint of the first fold. Copies that `replace` makes share this list.
    first_fingerprint: list[Floats] = field(default_factory=list, compare=False)

    def fold(self, task: Callable[[Chunk], S], merge: Callable[[S, S], S]) -> S:
        # As a blockwise operation, the fold is fused with the tasks that produce each block.
        results = da.map_blocks(
            partial(_fold_block, replace(self, sources=()), task, merge),
            *self.sources,
            meta=_OBJECT_META,
            chunks=((1,) * self.sources[0].numblocks[0],),
            name=f"bandwise-fold-{uuid.uuid4().hex}",
        )
        merge_blocks = partial(_merge_block_results, merge)
        merged = merge_as_tree(list(results.to_delayed()), merge_blocks).compute()
        self._validate_precision(merged.low, merged.high)
        self._validate_unchanged(merged.fingerprint)
        return merged.result

    def _validate_unchanged(self, fingerprint: Floats) -> None:
        """Reject a source that gives different rows from those of the first fold."""
        if not self.first_fingerprint:
            self.first_fingerprint.append(fingerprint)
        elif not np.allclose(fingerprint, self.first_fingerprint[0], _FINGERPRINT_TOLERANCE, 0):
            raise BandwiseError(
                "The data changed between two reads of the Dask collection, which is read up to "
                "three times. Call persist() on it first, or make its source deterministic."
            )

    def _validate_precision(self, low: Floats, high: Floats) -> None:
        """Reject a column that requires a `Unit.origin`. Inferring one would cost another read."""
        for j in np.flatnonzero(low < high):
            spacing = math.ulp(max(abs(low[j]), abs(high[j])))
            is_too_narrow = high[j] - low[j] < _MIN_REPRESENTABLE_VALUES * spacing
            if spacing > 1 and is_too_narrow and not self.axes[j].period:
                raise BandwiseError(
                    f"The values in {self.describe_column(int(j))} are so close together, relative "
                    f"to their size ({high[j]:.3g}), that float64 cannot resolve them. Subtract a "
                    "typical value, such as the first."
                )


def merge_as_tree(results: Sequence[Any], merge: Callable[[Any, Any], Any]) -> Any:
    """Merge delayed results in a fixed tree, so that the result does not depend on timing."""
    merge_group = dask.delayed(
        partial(_merge_sequence, merge), name=f"bandwise-merge-{uuid.uuid4().hex}"
    )
    while len(results) > 1:
        starts = range(0, len(results), _MERGE_FAN_IN)
        results = [merge_group(*results[start : start + _MERGE_FAN_IN]) for start in starts]
    return results[0]


def _merge_sequence(merge: Callable[[Any, Any], Any], *results: Any) -> Any:
    return reduce(merge, results)


def _merge_block_results(
    merge: Callable[[Any, Any], Any], left: _BlockResult, right: _BlockResult
) -> _BlockResult:
    result = merge(left.result, right.result)
    low, high = np.fmin(left.low, right.low), np.fmax(left.high, right.high)
    with np.errstate(over="ignore"):
        return _BlockResult(result, low, high, left.fingerprint + right.fingerprint)


def _fold_block(
    dataset: DaskDataset,
    task: Callable[[Chunk], S],
    merge: Callable[[S, S], S],
    *source_blocks: dict[str, Any],
    block_id: tuple[int] = (0,),
) -> _BlockResult:
    arguments = {role: value for block in source_blocks for role, value in block.items()}
    block = to_array_dataset(**dataset.factor_names, **arguments)
    low, high = np.full((2, dataset.p), np.nan)
    for j, column in enumerate(block.values if isinstance(block.values, tuple) else ()):
        if not len(column.values) or (column.missing is not None and column.missing.all()):
            continue
        dataset.units[j].validate_column(column, dataset.describe_column(j))
        if column.values.dtype.kind in "iumM":
            median, iqr = estimate_median_and_iqr(column)
            if median:
                low[j], high[j] = median - iqr, median + iqr
                high[j] = np.nextafter(high[j], np.inf) if iqr else high[j]
    block = replace(
        block,
        units=dataset.units,
        support=dataset.support,
        weight_scale=dataset.weight_scale,
        key=block_id[0],
    )
    return _BlockResult(block.fold(task, merge), low, high, _compute_fingerprint(block))


def _compute_fingerprint(block: ArrayDataset) -> Floats:
    """Return the count and the sum of squares of each column, the weights and the counts.

    The sums are over the values that are present, and are additive over blocks in any order.
    """
    if isinstance(block.values, tuple):
        columns = [c.values if c.missing is None else c.values[~c.missing] for c in block.values]
    else:
        columns = list(block.values.T)
    columns += [
        np.empty(0) if factors is None else factors for factors in (block.weights, block.counts)
    ]
    return np.array([_sum_squares(column) for column in columns], np.float64)


def _sum_squares(values: np.ndarray) -> tuple[int, float]:
    """Return the number of `values` that are not NaN, and the sum of their squares."""
    if values.dtype.kind in "mM":
        values = values.view(np.int64)
    total = float(np.einsum("i,i", values, values, dtype=np.float64, casting="unsafe"))
    return _sum_squares(values[~np.isnan(values)]) if math.isnan(total) else (len(values), total)


def to_dask_dataset(data: Any, weights: Any, counts: Any) -> DaskDataset:
    """Wrap a Dask array, series or frame as a dataset, without computing it."""
    arguments = {"data": data, "weights": weights, "counts": counts}
    factor_names = {role: value for role, value in arguments.items() if isinstance(value, str)}
    collections = {
        role: value
        for role, value in arguments.items()
        if value is not None and role not in factor_names
    }
    schema = _infer_schema(data, factor_names)
    frames = {role: v for role, v in collections.items() if hasattr(v, "map_partitions")}
    arrays = {role: v for role, v in collections.items() if role not in frames}
    if "data" in arrays:
        # Each block must contain whole rows.
        data = arrays["data"] = data.rechunk({1: -1}) if data.numblocks[1:] > (1,) else data
    for role in sorted(arrays.keys() - {"data"}):
        arrays[role] = _align_factors(data, role, arrays[role])
    # Dask's tuning step fuses the partitions of a Parquet source, which would misalign it with any
    # other source.
    with dask.config.set({"optimization.tune.active": False} if len(collections) > 1 else {}):
        sources = _build_sources(arrays, frames)
    return DaskDataset(
        names=schema.names, units=schema.units, sources=sources, factor_names=factor_names
    )


def _build_sources(arrays: dict[str, Any], frames: dict[str, Any]) -> tuple[Any, ...]:
    """Return `DaskDataset.sources` for collections that are keyed by their role."""
    if len(arrays) + len(frames) > 1:
        block_counts = {role: array.numblocks[0] for role, array in arrays.items()}
        block_counts |= {role: frame.optimize().npartitions for role, frame in frames.items()}
        if len(set(block_counts.values())) > 1:
            raise BandwiseError(
                f"The numbers of blocks differ: {block_counts}. Partition weights and counts like "
                "the data, or make them columns of the data frame and pass their names."
            )
    sources = [
        da.blockwise(
            partial(_label_blocks, (role,)),
            "i",
            array,
            "ij"[: array.ndim],
            concatenate=True,
            meta=_OBJECT_META,
        )
        for role, array in arrays.items()
    ]
    if frames:  # in one operation, so that a shared upstream source is read once
        first, *others = frames.values()
        label_blocks = partial(_label_blocks, tuple(frames))
        sources.append(
            first.map_partitions(label_blocks, *others, meta=_OBJECT_META, enforce_metadata=False)
        )
    return tuple(sources)


def _label_blocks(roles: tuple[str, ...], *blocks: Any) -> dict[str, Any]:
    return dict(zip(roles, blocks, strict=True))


def _infer_schema(data: Any, factor_names: dict[str, str]) -> ArrayDataset:
    """Return an empty dataset with the names and units of `data`, from its metadata."""
    if hasattr(data, "map_partitions") and hasattr(data, "_meta"):
        return to_array_dataset(data._meta, **factor_names)
    if not isinstance(data, da.Array):
        raise BandwiseError(
            f"The data are a Dask {type(data).__name__}. Pass a Dask array, series or data frame."
        )
    if data.ndim == 2 and math.isnan(data.shape[1]):
        raise BandwiseError("The number of columns is unknown. Call compute_chunk_sizes() first.")
    validate_shape(data.shape)
    return to_array_dataset(np.empty((0, *data.shape[1:]), data.dtype), **factor_names)


def _align_factors(data: Any, parameter_name: str, factors: Any) -> Any:
    """Return `weights` or `counts` as a Dask array, chunked like `data` if the sizes are known."""
    row_count = data.shape[0] if isinstance(data, da.Array) else math.nan
    if "dask" not in get_library_names(factors):
        if math.isnan(row_count):
            raise BandwiseError(
                f"The {parameter_name} are in memory, but the lengths of the data's partitions are "
                "unknown. Pass them as a Dask series or array, or as the name of a column."
            )
        column = read_column(factors, parameter_name)
        has_mask = column.missing is not None
        values = DIMENSIONLESS_UNIT.convert_column(column) if has_mask else column.values
        factors = da.from_array(values, name=False)
    has_known_sizes = factors.ndim == 1 and not math.isnan(row_count + factors.shape[0])
    if factors.ndim != 1 or (has_known_sizes and factors.shape[0] != row_count):
        raise build_factor_shape_error(parameter_name, factors.shape, row_count)
    return factors.rechunk(data.chunks[:1]) if has_known_sizes else factors
