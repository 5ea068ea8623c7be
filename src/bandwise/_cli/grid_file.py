"""`--grid`: densities on a grid, as CSV."""

import csv
import io
import re
import sys
from collections.abc import Iterable, Iterator
from itertools import groupby, product
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from bandwise._cli.result import Result
from bandwise._cli.terminal import discard_output, escape_control_characters
from bandwise._serialization.archive import open_atomic_writer
from bandwise._types import Floats


class GridTable(NamedTuple):
    """The densities of the groups of some columns, on one grid."""

    columns: tuple[str, ...]
    axes: list[Any]
    grid_by_label: Iterable[tuple[str, Floats]]


def compute_result_grids(results: list[Result], point_count: int | None) -> Iterator[GridTable]:
    """Yield a table for each run of `results` that have the same columns."""
    from bandwise._groups.grids import compute_group_grid  # imports numba

    for columns, column_results in groupby(results, key=attrgetter("columns")):
        groups = list(column_results)
        densities, limits = [result.density for result in groups], groups[0].plot_limits
        if len(densities) == 1:
            points, values = densities[0].grid(point_count, limits)
            values = values[None]
        else:
            is_successful = np.ones(len(densities), bool)
            points, values = compute_group_grid(
                densities.__getitem__, is_successful, None, point_count, limits
            )
        axes = [points] if len(columns) == 1 else list(points)
        yield GridTable(columns, axes, zip([each.label for each in groups], values, strict=True))


def write_grid(
    path: str, tables: Iterable[GridTable], group_column: str | None, *, is_stacked: bool
) -> None:
    """Write one long-format table to `path`, or to standard output if it is "-".

    If `is_stacked`, the tables are of different columns, and a field names each row's column.
    """
    blocks = _encode_tables(tables, group_column, is_stacked)
    if path != "-":
        with open_atomic_writer(path) as file:
            file.writelines(blocks)
        return
    try:
        sys.stdout.buffer.writelines(blocks)
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        discard_output(sys.stdout)


def _encode_tables(
    tables: Iterable[GridTable], group_column: str | None, is_stacked: bool
) -> Iterator[bytes]:
    for index, (columns, axes, grid_by_label) in enumerate(tables):
        if not index:
            header = [] if group_column is None else [group_column]
            header += ["column", "value"] if is_stacked else columns
            header.append("estimated_density" if "density" in header else "density")
            yield f"{_format_text_fields(header)[:-1]}\n".encode()
        points = [",".join(map(str, point)) for point in product(*map(_format_axis, axes))]
        for label, grid in grid_by_label:
            keys = _format_text_fields(
                [label] * (group_column is not None) + [*columns] * is_stacked
            )
            pairs = zip(points, grid.ravel().tolist(), strict=True)
            yield "".join([f"{keys}{point},{value!r}\n" for point, value in pairs]).encode()


def _format_text_fields(texts: list[str]) -> str:
    """Return `texts` as CSV fields, each followed by a comma."""
    buffer = io.StringIO()
    csv.writer(buffer).writerow([*map(escape_spreadsheet_formula, texts), "0"])
    return buffer.getvalue().removesuffix("0\r\n")


def escape_spreadsheet_formula(text: str) -> str:
    """Prefix an apostrophe if a spreadsheet would evaluate `text` as a formula."""
    text = escape_control_characters(text)
    is_formula = re.match(r"\s*[-=+@]", text) and not re.fullmatch(r"-[0-9]+\.?[0-9]*", text)
    return f"'{text}" if is_formula else text


def _format_axis(axis: Any) -> list[Any]:
    """Return the cells for an axis: dates in ISO format, and durations in seconds."""
    if axis.dtype.kind == "M":
        return np.datetime_as_string(axis, unit="auto").tolist()
    if axis.dtype.kind == "O":  # dates with a time zone
        return [moment.isoformat() for moment in axis]
    return (axis / np.timedelta64(1, "s") if axis.dtype.kind == "m" else axis).tolist()
