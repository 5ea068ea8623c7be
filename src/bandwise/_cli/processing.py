"""The work after reading: estimate each column or group, print the reports and write the files."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any

import bandwise as bw
from bandwise._cli.chart import merge_axes
from bandwise._cli.estimate_options import EstimateOptions
from bandwise._cli.estimation import Estimator
from bandwise._cli.grid_file import compute_result_grids, write_grid
from bandwise._cli.jobs import (
    describe_similar_labels,
    describe_skipped_columns,
    list_field_sets,
    list_group_labels,
)
from bandwise._cli.json_report import format_json
from bandwise._cli.many_groups import GroupTable
from bandwise._cli.outputs import OutputOptions
from bandwise._cli.progress import ProgressBar
from bandwise._cli.result import Result, format_title
from bandwise._cli.terminal import print_line, render_message
from bandwise._cli.text_report import format_comparison, format_result
from bandwise._data.dataset import ArrayDataset
from bandwise._errors import BandwiseError
from bandwise._readers.file_set import FileSet
from bandwise._readers.options import ReadOptions
from bandwise._types import Note


def process_files(
    file_set: FileSet,
    paths: Sequence[str],
    read_options: ReadOptions,
    estimate_options: EstimateOptions,
    outputs: OutputOptions,
) -> None:
    """Run every estimate. If one of several fails, report it and continue."""
    estimate_options.validate_flags(file_set.names)
    outputs.validate_limit_columns(file_set.names)
    messages = [*file_set.collect_notes(), *describe_similar_labels(file_set)]
    file_notes = tuple(Note("file", message) for message in messages)
    field_sets, labels = list_field_sets(file_set, read_options), list_group_labels(file_set)
    job_count = len(field_sets) * len(labels)
    column_count = len(field_sets[0])
    estimator = Estimator(estimate_options, outputs, read_options.by, file_notes, len(labels))
    is_tabulated = estimator.tabulates_groups(column_count)
    outputs.validate_result_count(len(field_sets), len(labels), column_count, is_tabulated)
    for omission in estimator.describe_omissions(column_count):
        print_line(f"Note: {omission}", to_stderr=outputs.uses_stdout or outputs.as_json)
    if not read_options.columns:
        messages += describe_skipped_columns(file_set)
    for message in [] if outputs.as_json else messages:
        print_line(f"Note: {render_message(message)}", to_stderr=outputs.uses_stdout)
    retained_results: list[Result] = []
    tables: list[GroupTable] = []
    success_count = 0
    for fields in field_sets:
        if is_tabulated:
            with ProgressBar(f"Estimating {file_set.names[fields[0]]}"):
                table = GroupTable.from_groups(estimator, *_load_groups(file_set, fields, labels))
            if not table.print_report() and not outputs.paths:
                return
            success_count += len(table.results)
            if outputs.paths and len(table.results):
                tables.append(table)
            continue
        results: Iterable[Result] = _estimate_groups(
            estimator, file_set, fields, labels, skips_failures=job_count > 1
        )
        # With charts or a comparison, the groups are printed together. Otherwise they stream.
        if file_set.is_split_by_group:
            blocks: Iterable[list[Result]] = [
                _compare_two_groups(estimator, file_set, fields, list(results))
            ]
        else:
            blocks = ([result] for result in results)
        for block in blocks:
            is_pipe_open = _print_results(block, outputs, bool(success_count or messages))
            success_count += len(block)
            if outputs.paths:
                retained_results += block
            elif not is_pipe_open:
                return
    if not success_count:
        raise BandwiseError(f"None of the {job_count:,} estimates could be made.")
    is_stacked = job_count > 1 and not read_options.columns
    grids = compute_result_grids(retained_results, outputs.points)
    if is_tabulated:
        grids = map(GroupTable.compute_grid, tables)
        for table in tables if outputs.plot else ():
            retained_results += table.compute_plotted_results()
    if retained_results:
        with ProgressBar("Writing"):
            outputs.write_files(
                retained_results, paths, len(labels), is_per_column=not read_options.columns
            )
    if outputs.grid is not None:
        write_grid(outputs.grid, grids, read_options.by, is_stacked=is_stacked)


def _load_groups(
    file_set: FileSet, fields: tuple[int, ...], labels: list[str]
) -> tuple[ArrayDataset, Any]:
    """Return these fields of all rows, and their `Groups`."""
    data, codes = file_set.load_labelled_rows(fields, labels)
    return data, bw.Groups.from_codes(data, codes, labels)


def _estimate_groups(
    estimator: Estimator,
    file_set: FileSet,
    fields: tuple[int, ...],
    labels: list[str],
    *,
    skips_failures: bool,
) -> Iterator[Result]:
    """Yield the estimate of these fields for each group that has one."""
    columns, chart_unit, groups = tuple(file_set.names[k] for k in fields), None, None
    if not file_set.is_split_by_group:
        with ProgressBar(f"Grouping {', '.join(columns)}"):
            _, groups = _load_groups(file_set, fields, labels)
    for index, label in enumerate(labels):
        title = format_title(columns, estimator.group_column, label)
        try:
            # A bar would only flicker between streamed reports.
            with ProgressBar(f"Estimating {title}") if groups is None else nullcontext():
                rows = (
                    file_set.build_dataset(fields, label)
                    if groups is None
                    else groups.get_rows(index)
                )
                result = estimator.compute_result(rows, label, chart_unit)
        except BandwiseError as error:
            if not skips_failures:
                raise
            print_line(f"Skipped {title}: {render_message(error.message)}", to_stderr=True)
            continue
        chart_unit = chart_unit or result.bandwidth.units[0]
        yield result


def _compare_two_groups(
    estimator: Estimator, file_set: FileSet, fields: tuple[int, ...], results: list[Result]
) -> list[Result]:
    """Return `results`, with a comparison if exactly two labels of one column have one."""
    # The rows with no label take part only if there is a single other group.
    pair = [result.label for result in results if result.label or len(results) == 2]
    if len(fields) > 1 or len(pair) != 2:
        return results
    try:
        with ProgressBar("Comparing"):
            datasets = {label: file_set.build_dataset(fields, label) for label in pair}
            comparison = estimator.compare_groups(datasets)
    except BandwiseError as error:
        print_line(f"Skipped the comparison: {render_message(error.message)}", to_stderr=True)
        return results
    return [
        result._replace(comparison=comparison) if result.label in pair else result
        for result in results
    ]


def _print_results(results: list[Result], outputs: OutputOptions, needs_gap: bool) -> bool:
    """Print the reports of one column's groups. Return False if the reader has closed the pipe."""
    to_stderr = outputs.uses_stdout
    if outputs.as_json:
        return all(print_line(format_json(result), to_stderr=to_stderr) for result in results)
    for index, (title, lines) in enumerate(_generate_sections(results)):
        is_pipe_open = (
            (not (needs_gap or index) or print_line(to_stderr=to_stderr))
            and print_line(title, bold=True, to_stderr=to_stderr)
            and all(print_line(line, to_stderr=to_stderr) for line in lines)
        )
        if not is_pipe_open:
            return False
    return True


def _generate_sections(results: list[Result]) -> Iterator[tuple[str, Iterable[str]]]:
    """Yield the title and lines of each group, on a shared axis, and then of their comparison."""
    axes = [result.distribution.axis for result in results if result.distribution is not None]
    shared_axis = merge_axes(axes) if axes else None
    for result in results:
        yield result.title, format_result(result, shared_axis)
    for result in results:
        if (comparison := result.comparison) is not None:
            first, second = (label or "(no label)" for label in comparison.labels)
            title = f"{result.columns[0]}: {first} compared with {second}"
            yield title, format_comparison(result, comparison)
            return
