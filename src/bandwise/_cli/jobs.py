"""The estimates that a command line asks for, and notes on the columns and groups."""

import re
from collections import defaultdict
from collections.abc import Iterator
from unicodedata import normalize

from bandwise._errors import BandwiseError
from bandwise._readers.file_set import FileSet
from bandwise._readers.options import ReadOptions, format_names


def list_field_sets(file_set: FileSet, read_options: ReadOptions) -> list[tuple[int, ...]]:
    """Return the field indices of each estimate: the named columns, or each numeric one alone."""
    fields = range(len(file_set.names))
    if read_options.columns:
        file_set.validate_fields(fields)
        return [tuple(fields)]
    field_sets: list[tuple[int, ...]] = [(k,) for k in fields if not file_set.is_empty(k)]
    if not field_sets:
        unread = file_set.unread_columns
        raise BandwiseError(
            "No column holds numbers: each is empty or text.",
            f" These hold something else: {format_names(unread)}." if unread else "",
        )
    if len(field_sets) > 1 and file_set.row_counts.total() == 1:
        raise BandwiseError(
            f"Found one row of {len(field_sets):,} numbers. Put each observation on its own line."
        )
    return field_sets


def list_group_labels(file_set: FileSet) -> list[str]:
    """Return numeric labels by value, then text labels, then the empty label."""
    return sorted(file_set.row_counts, key=_get_label_sort_key)


def _get_label_sort_key(label: str) -> tuple[int, float, str]:
    if re.fullmatch(r"-?[0-9]+(\.[0-9]*)?", label):
        return 0, float(label), label
    return 1 if label else 2, 0.0, label.casefold()


def describe_skipped_columns(file_set: FileSet) -> Iterator[str]:
    """Yield notes on the columns that are not estimated unless they are named."""
    time_columns = file_set.unread_time_columns
    if text_columns := [name for name in file_set.unread_columns if name not in time_columns]:
        yield f"skipped {format_names(text_columns)}: not numbers"
    if time_columns:
        yield f"skipped {format_names(time_columns)}: to estimate dates or times, name the column"


def describe_similar_labels(file_set: FileSet) -> Iterator[str]:
    """Yield notes on near-identical labels. They are not merged: Aa and AA may be genotypes."""
    labels_by_key = defaultdict(list)
    for label in sorted(file_set.row_counts):
        key = " ".join(normalize("NFKC", label).casefold().rstrip(".").split())
        labels_by_key[key].append(label)
    for labels in labels_by_key.values():
        if len(labels) > 1:
            names = format_names(labels)
            yield f"kept {names} as separate groups: they differ only in case or form"
