"""`read_files`: any number of files as datasets, whose chunks are in file order."""

import glob
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, reduce
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from bandwise._data import DIMENSIONLESS_UNIT, Chunk, Dataset, Unit
from bandwise._data.arrays import validate_shape
from bandwise._data.columns import Column
from bandwise._data.dataset import ArrayDataset
from bandwise._errors import BandwiseError
from bandwise._readers.backends import ExecutionBackend, ProgressReporter, open_backend
from bandwise._readers.options import STANDARD_INPUT, ReadOptions, describe_file, format_remainder
from bandwise._readers.partition import (
    MAX_SPLIT_GROUP_COUNT,
    Batch,
    FieldSummary,
    FileSummary,
    Partition,
    validate_group_count,
)
from bandwise._readers.screening import ValueRange
from bandwise._readers.spool import load_column
from bandwise._types import Ints

S = TypeVar("S")

MAX_IN_MEMORY_ROW_COUNT = 1 << 21  # more are streamed, and the estimate keeps a summary of them
_KEYS_PER_FILE = 1 << 12  # enough for a billion rows
_SAMPLE_ROWS_PER_BATCH = 64  # `Unit.from_column` uses a few dozen values


def expand_patterns(patterns: Sequence[str]) -> list[str]:
    """Return the files that match `patterns`, each once. An existing name is not a pattern."""
    paths: dict[str, str] = {}
    for pattern in patterns:
        if pattern == STANDARD_INPUT or Path(pattern).exists():
            matches = [pattern]
        else:
            matches = sorted(glob.glob(pattern, recursive=True))  # noqa: PTH207
            matches = [path for path in matches if not Path(path).is_dir()]
        if not matches:
            cause = "No file matches" if glob.has_magic(pattern) else "There is no file"
            remedy = "Download it first" if re.match(r"\w+://", pattern) else "Check the path"
            raise BandwiseError(f"{cause} {pattern!r}. {remedy}.")
        if Path(matches[0]).is_dir():
            example = str(Path(pattern, "*.csv"))
            raise BandwiseError(f"{pattern!r} is a directory. Name files in it: {example!r}.")
        paths |= {str(Path(path).absolute()): path for path in matches}
    return list(paths.values())


@contextmanager
def read_files(
    paths: list[str],
    options: ReadOptions,
    scheduler: str | None = None,
    report_progress: ProgressReporter = lambda description, get_fraction: None,
) -> Iterator["FileSet"]:
    """Parse `paths`, here or on the Dask cluster at `scheduler`. Exit frees the parsed values."""
    with open_backend(scheduler) as backend:
        yield FileSet(backend, backend.read_partitions(paths, options, report_progress), options)


class _FieldType(NamedTuple):
    """The representation of a field that suits every file."""

    field_index: int
    dtype: np.dtype
    zone: str | None
    has_utc_offsets: bool
    missing_codes: list[float]

    def load_field(self, partition: Partition, batch: Batch) -> Column:
        values, missing, _, utc_offsets = load_column(batch[self.field_index])
        if partition.summary.fields[self.field_index].dtype is None:
            values, missing = np.zeros(len(values), self.dtype), np.ones(len(values), bool)
        if self.missing_codes:
            missing = np.isin(values, self.missing_codes) | (False if missing is None else missing)
        if self.has_utc_offsets and utc_offsets is None:
            utc_offsets = np.zeros(len(values), "m8[m]")
        return Column(values.astype(self.dtype, copy=False), missing, self.zone, utc_offsets)


class _ColumnSelection(NamedTuple):
    """The fields and the group of rows that form a dataset."""

    label: str
    field_types: list[_FieldType]  # the variables, then one for each of `factor_roles`
    factor_roles: list[str]

    def load_batch(self, partition: Partition, batch: Batch) -> list[Column]:
        return [field_type.load_field(partition, batch) for field_type in self.field_types]

    def load_all_rows(self, partition: Partition, partition_index: int) -> list[list[Column]]:
        return [self.load_batch(partition, batch) for batch in partition.batches[self.label]]

    def load_labelled_rows(
        self, code_by_label: dict[str, int], partition: Partition, partition_index: int
    ) -> list[list[Column]]:
        """Return the batches of every group, each followed by a column of its rows' codes."""
        codes = np.array([code_by_label.get(label, -1) for label in partition.labels], np.int64)
        loaded_batches = []
        for label, batches in partition.batches.items():
            for batch in batches:
                columns = self.load_batch(partition, batch)
                if label is None:
                    row_codes = codes[load_column(batch[-1]).values]
                else:
                    row_codes = np.full(len(columns[0].values), code_by_label[label])
                loaded_batches.append([*columns, Column(row_codes)])
        return loaded_batches

    def sample_rows(self, partition: Partition, partition_index: int) -> list[list[Column]]:
        """Return evenly spaced rows of the first and the middle batch."""
        batches, samples = partition.batches[self.label], []
        for batch in batches[:: len(batches) // 2 + 1]:
            columns = self.load_batch(partition, batch)
            size = len(columns[0].values)
            rows = np.arange(0, size, size // _SAMPLE_ROWS_PER_BATCH + 1)
            samples.append([column.take_values(rows) for column in columns])
        return samples

    def build_array_dataset(self, columns: list[Column], **attributes: Any) -> ArrayDataset:
        p = len(columns) - len(self.factor_roles)
        factors = map(DIMENSIONLESS_UNIT.convert_column, columns[p:])
        attributes |= zip(self.factor_roles, factors, strict=True)
        return ArrayDataset(values=tuple(columns[:p]), **attributes)

    def fold_partition(
        self,
        attributes: dict[str, Any],
        task: Callable[[Chunk], S],
        merge: Callable[[S, S], S],
        partition: Partition,
        partition_index: int,
    ) -> S:
        datasets = (
            self.build_array_dataset(self.load_batch(partition, batch), key=key, **attributes)
            for key, batch in enumerate(
                partition.batches[self.label], partition_index * _KEYS_PER_FILE
            )
        )
        return reduce(merge, (dataset.fold(task, merge) for dataset in datasets))


@dataclass(frozen=True, kw_only=True)
class _StreamedDataset(Dataset):
    """Rows that remain in their partitions, and are loaded one batch at a time."""

    selection: _ColumnSelection
    backend: ExecutionBackend
    partition_indices: list[int]

    def fold(self, task: Callable[[Chunk], S], merge: Callable[[S, S], S]) -> S:
        attributes = {
            "names": self.names,
            "units": self.units,
            "support": self.support,
            "weight_scale": self.weight_scale,
        }
        fold_partition = partial(self.selection.fold_partition, attributes, task, merge)
        return self.backend.fold_partitions(fold_partition, merge, self.partition_indices)


def _concatenate_columns(columns: Sequence[Column]) -> Column:
    masks = [np.zeros(len(c.values), bool) if c.missing is None else c.missing for c in columns]
    missing = np.concatenate(masks)
    offsets = [column.utc_offsets for column in columns if column.utc_offsets is not None]
    return Column(
        values=np.concatenate([column.values for column in columns]),
        missing=missing if missing.any() else None,
        zone=columns[0].zone,
        utc_offsets=np.concatenate(offsets) if offsets else None,
    )


class FileSet:
    """Parsed files. A field is a variable, indexed as in `names`, or the weights or counts."""

    def __init__(
        self, backend: ExecutionBackend, summaries: list[FileSummary], options: ReadOptions
    ) -> None:
        self._backend, self._summaries, self._options = backend, summaries, options
        first = summaries[0]
        self.names = [field.name for field in first.fields[: len(first.requested_columns)]]
        self.unread_columns = first.unread_columns
        self.unread_time_columns = first.unread_time_columns
        self.row_counts: Counter[str] = Counter()  # by group label
        for summary in summaries:
            self.row_counts.update(summary.row_counts)
        validate_group_count(options.by, len(self.row_counts))
        # Whether `build_dataset` can return a group. Otherwise use `load_labelled_rows`.
        self.is_split_by_group = all(summary.is_split_by_group for summary in summaries) and (
            len(self.row_counts) <= MAX_SPLIT_GROUP_COUNT
        )
        if not self.row_counts:
            subject = describe_file(first.path) if len(summaries) == 1 else "Each file"
            raise BandwiseError(f"{subject} is empty below its header. It needs rows of numbers.")

    def collect_notes(self) -> Iterator[str]:
        """Yield each distinct note on how the files were read."""
        paths_by_note = defaultdict(list)
        for summary in self._summaries:
            for note in summary.notes:
                paths_by_note[note].append(summary.path)
        for note, (path, *other_paths) in paths_by_note.items():
            prefix = f"{path}{format_remainder(len(other_paths))}: "
            yield prefix + note if len(self._summaries) > 1 else note
        for index, name in enumerate(self.names):
            for code, count in self._find_missing_codes(index).items():
                cells = f"{code:.10g} in column {name!r} ({count:,} cell{'s' * (count > 1)})"
                yield (
                    f"read {cells} as data, though it looks like a missing-value code (if it is "
                    f"one, add --na {code:.10g})"
                    if self._options.na
                    else f"read {cells} as a missing-value code, since it is far outside the other "
                    "values (to keep it, pass --na '')"
                )

    def is_empty(self, field_index: int) -> bool:
        """Return whether every cell of a field is missing, in every file."""
        fields = self._get_fields(field_index)
        return all(field.dtype is None and not field.error_message for field in fields)

    def validate_fields(self, variables: Sequence[int]) -> None:
        """Raise the first error in these fields, or in the weights and counts."""
        validate_shape((0, len(variables)))
        self._select_columns(variables, "")

    def load_labelled_rows(
        self, variables: Sequence[int], labels: Sequence[str]
    ) -> tuple[ArrayDataset, Ints]:
        """Return these fields of all rows in memory, and the index in `labels` of each row's."""
        selection = self._select_columns(variables, "")
        code_by_label = {label: code for code, label in enumerate(labels)}
        load_rows = partial(selection.load_labelled_rows, code_by_label)
        batches = self._backend.fold_partitions(
            load_rows, list.__add__, range(len(self._summaries))
        )
        *columns, codes = (_concatenate_columns(parts) for parts in zip(*batches, strict=True))
        names = tuple(self.names[index] for index in variables)
        units = tuple(map(Unit.from_column, columns[: len(variables)]))
        return selection.build_array_dataset(columns, names=names, units=units), codes.values

    def build_dataset(self, variables: Sequence[int], label: str) -> Dataset:
        """Return these fields of the rows whose group has `label`."""
        selection = self._select_columns(variables, label)
        indices = [i for i, summary in enumerate(self._summaries) if label in summary.row_counts]
        fits_in_memory = self.row_counts[label] <= MAX_IN_MEMORY_ROW_COUNT
        load_rows = selection.load_all_rows if fits_in_memory else selection.sample_rows
        batches = self._backend.fold_partitions(load_rows, list.__add__, indices)
        columns = [_concatenate_columns(parts) for parts in zip(*batches, strict=True)]
        names = tuple(self.names[index] for index in variables)
        units = tuple(map(Unit.from_column, columns[: len(variables)]))
        if fits_in_memory:
            return selection.build_array_dataset(columns, names=names, units=units)
        return _StreamedDataset(
            names=names,
            units=units,
            selection=selection,
            backend=self._backend,
            partition_indices=indices,
        )

    def _get_fields(self, field_index: int) -> list[FieldSummary]:
        return [summary.fields[field_index] for summary in self._summaries]

    def _find_missing_codes(self, field_index: int) -> dict[float, int]:
        value_ranges = (field.value_range for field in self._get_fields(field_index))
        return reduce(ValueRange.merge_range, value_ranges).find_missing_codes()

    def _select_columns(self, variables: Sequence[int], label: str) -> _ColumnSelection:
        indices = [*variables, *range(len(self.names), len(self._summaries[0].fields))]
        field_types = list(map(self._unify_field_type, indices))
        return _ColumnSelection(label, field_types, list(self._options.factor_columns))

    def _unify_field_type(self, field_index: int) -> _FieldType:
        fields, is_variable = self._get_fields(field_index), field_index < len(self.names)
        paths_by_dtype = {}
        for summary, field in zip(self._summaries, fields, strict=True):
            if field.error_message:
                raise BandwiseError(f"{describe_file(summary.path)}: {field.error_message}")
            if field.dtype is not None:
                paths_by_dtype[field.dtype] = summary.path
        kinds = {Column(np.empty(0, dtype)).kind: path for dtype, path in paths_by_dtype.items()}
        if len(kinds) > 1:
            contents = " and ".join(f"{kind}s in {path}" for kind, path in kinds.items())
            raise BandwiseError(
                f"Column {fields[0].name!r} holds {contents}. Make the files agree."
            )
        if not is_variable and set(kinds) - {"number"}:
            raise BandwiseError(
                f"Column {fields[0].name!r} holds times, but weights and counts must be plain "
                "numbers. Name another column."
            )
        removes_codes = is_variable and not self._options.na
        return _FieldType(
            field_index=field_index,
            dtype=np.result_type(*paths_by_dtype or [np.float64]),
            zone=next((field.zone for field in fields if field.zone), None),
            has_utc_offsets=any(field.has_utc_offsets for field in fields),
            missing_codes=list(self._find_missing_codes(field_index)) if removes_codes else [],
        )
