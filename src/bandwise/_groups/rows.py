"""`GroupedRows`: a copy of the rows, sorted by group."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bandwise._data import Unit
from bandwise._data.arrays import join_reprs, to_array_dataset, validate_shape
from bandwise._data.columns import Column
from bandwise._data.dataset import ArrayDataset
from bandwise._errors import BandwiseError, Parameter
from bandwise._selection.batch import slice_rows
from bandwise._types import Floats, Ints

_MAX_EXACT_INTEGER = 2**52  # beyond it, a column of integers may need a `Unit.origin`


class GroupedRows(NamedTuple):
    """Group i has the rows offsets[i]:offsets[i + 1] of `dataset`, in their original order."""

    dataset: ArrayDataset
    offsets: Ints
    input_indices: Ints  # the index of each row in the input
    has_plain_units: bool  # whether every group's columns are numbers that need no origin

    @classmethod
    def from_codes(cls, dataset: ArrayDataset, codes: Ints, group_count: int) -> "GroupedRows":
        """Sort the rows by `codes`, which are in range(group_count)."""
        if len(codes) != dataset.row_count:
            raise BandwiseError(
                f"by has {len(codes):,} labels, but the data have {dataset.row_count:,} rows. Pass "
                "one label for each row, or the names of columns of a data frame."
            )
        # NumPy's stable sort of 16-bit integers is a radix sort.
        keys = codes.astype(np.uint16) if group_count <= 1 << 16 else codes
        is_sorted = bool((keys[1:] >= keys[:-1]).all())
        order = np.arange(len(keys)) if is_sorted else np.argsort(keys, kind="stable")
        offsets = np.r_[0, np.bincount(codes, minlength=group_count).cumsum()]
        columns = tuple(column.take_values(order) for column in _get_columns(dataset))
        dataset = replace(
            dataset,
            values=columns if isinstance(dataset.values, tuple) else dataset.values.take(order, 0),
            weights=None if dataset.weights is None else dataset.weights[order],
            counts=None if dataset.counts is None else dataset.counts[order],
            is_memory_mapped=False,
        )
        return cls(dataset, offsets, order, all(map(_is_plain_column, columns)))

    def attach_factors(self, weights: Any, counts: Any) -> "GroupedRows":
        """Add `weights` and `counts`: each a column's name, or one number for each input row."""
        dataset, factors = self.dataset, {"weights": weights, "counts": counts}
        if weights is None and counts is None:
            return self
        names, columns = dataset.names or (), _get_columns(dataset)
        arrays: dict[str, Any] = {}
        for role, value in factors.items():
            if isinstance(value, str):
                if value not in names:
                    raise BandwiseError(
                        Parameter(role, value),
                        f" names no column. The columns are: {join_reprs(names) or 'unnamed'}.",
                    )
                arrays[role] = _read_factors(role, _to_masked(columns[names.index(value)]), dataset)
            elif value is not None:
                arrays[role] = _read_factors(role, value, dataset)[self.input_indices]
        used_names = [value for value in factors.values() if isinstance(value, str)]
        if used_names:
            indices = [j for j, name in enumerate(names) if name not in used_names]
            validate_shape((dataset.row_count, len(indices)))
            arrays |= {
                "names": tuple(names[j] for j in indices),
                "units": tuple(dataset.units[j] for j in indices),
                "values": tuple(columns[j] for j in indices),
            }
        return self._replace(dataset=replace(dataset, **arrays))

    def get_group(self, index: int) -> ArrayDataset:
        """Return one group's rows, with the units that a call on them alone would infer."""
        dataset = slice_rows(self.dataset, *self.offsets[index : index + 2].tolist())
        if self.has_plain_units:
            return dataset
        columns = _get_columns(dataset)
        return replace(dataset, values=columns, units=tuple(map(Unit.from_column, columns)))

    def slice_groups(self, start: int, stop: int) -> "GroupedRows":
        """Return a view of the groups in [start, stop), as if their rows were the whole input."""
        offsets = self.offsets[start : stop + 1]
        dataset = slice_rows(self.dataset, int(offsets[0]), int(offsets[-1]))
        indices = np.arange(dataset.row_count)
        return GroupedRows(dataset, offsets - offsets[0], indices, self.has_plain_units)

    def count_observations(self) -> tuple[Floats, Floats]:
        """Return each group's number of complete observations, and Kish's effective size."""
        (counts, masses), starts = self.compute_masses(), self.offsets[:-1]
        with np.errstate(invalid="ignore"):
            squares = np.add.reduceat(np.where(counts > 0, masses * masses / counts, 0), starts)
            return np.add.reduceat(counts, starts), np.add.reduceat(masses, starts) ** 2 / squares

    def compute_masses(self) -> tuple[Floats, Floats]:
        """Return each row's count, and its weight times its count. Both are 0 if it is dropped."""
        dataset = self.dataset
        counts, weights = (
            np.ones(dataset.row_count) if factors is None else factors.astype(np.float64)
            for factors in (dataset.counts, dataset.weights)
        )
        is_used = (counts > 0) & (weights > 0) & ~np.isnan(dataset.read_values(slice(None))).any(1)
        counts[~is_used] = weights[~is_used] = 0
        with np.errstate(invalid="ignore"):  # a group with an infinite weight has failed already
            if dataset.weights is not None:  # so that no sum overflows
                maxima = np.maximum.reduceat(weights, self.offsets[:-1])
                weights[is_used] /= maxima.repeat(np.diff(self.offsets))[is_used]
            return counts, weights * counts


def _get_columns(dataset: ArrayDataset) -> tuple[Column, ...]:
    values = dataset.values
    return values if isinstance(values, tuple) else tuple(map(Column, values.T))


def _is_plain_column(column: Column) -> bool:
    if column.values.dtype.kind not in "iu":
        return column.kind == "number"
    return max(-int(column.values.min()), int(column.values.max())) <= _MAX_EXACT_INTEGER


def _to_masked(column: Column) -> NDArray[Any]:
    return (
        column.values if column.missing is None else np.ma.array(column.values, mask=column.missing)
    )


def _read_factors(role: str, values: Any, dataset: ArrayDataset) -> NDArray[Any]:
    """Validate the type and length of weights or counts, as a single call does."""
    placeholder = np.broadcast_to(0.0, dataset.row_count)
    return getattr(to_array_dataset(placeholder, **{role: values}), role)
