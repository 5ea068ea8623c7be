"""The outputs for so many groups that no result object is built or kept for each."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import bandwise as bw
from bandwise._cli.estimation import Estimator
from bandwise._cli.formatting import format_number, to_json_value
from bandwise._cli.grid_file import GridTable
from bandwise._cli.json_report import build_json_record
from bandwise._cli.plot_file import sample_overlaid_groups
from bandwise._cli.progress import ProgressBar
from bandwise._cli.result import Result, format_title
from bandwise._cli.terminal import print_line, print_lines, render_message
from bandwise._cli.text_report import describe_length_unit
from bandwise._data.dataset import ArrayDataset
from bandwise._errors import BandwiseError

_GROUPS_PER_BLOCK = 1000  # are formatted, or fitted, at a time
_MAX_LABEL_WIDTH = 40  # a longer label shifts the rest of its line
_MAX_LISTED_FAILURES = 100


class GroupTable(NamedTuple):
    """The bandwidths of one column in every group."""

    estimator: Estimator
    data: ArrayDataset
    groups: Any  # a `Groups`
    results: Any  # its `GroupResults`: kernel estimates, or only bandwidths if those suffice

    @classmethod
    def from_groups(cls, estimator: Estimator, data: ArrayDataset, groups: Any) -> "GroupTable":
        """Estimate each of `groups`, whose rows are `data`."""
        options = estimator.options
        keywords = options.kernel_keywords | options.build_keywords(data)
        if options.selector_name and estimator.outputs.grid is None and options.adjust is None:
            return cls(estimator, data, groups, groups.select(options.selector_name, **keywords))
        keywords |= {"adjust": options.adjust_factor, "atoms": options.parse_atoms(data)}
        bandwidth = options.selector_name or options.parse_bandwidth(data)
        return cls(estimator, data, groups, groups.kde(bandwidth, **keywords))

    def print_report(self) -> bool:
        """Print a line for each group. Return False if the reader has closed the pipe."""
        self._print_failures()
        if not len(self.results):
            return True
        outputs = self.estimator.outputs
        blocks = self._format_json_lines() if outputs.as_json else self._format_text_lines()
        return all(print_lines(lines, to_stderr=outputs.uses_stdout) for lines in blocks)

    def compute_plotted_results(self) -> Iterator[Result]:
        """Yield the whole results of the groups that the plot shows."""
        for index in sample_overlaid_groups(self._find_successful_indices().tolist()):
            rows, label = self.groups.get_rows(index), self.results.labels[index]
            yield self.estimator.compute_result(rows, label, None)

    def compute_grid(self) -> GridTable:
        """Return every group's estimate at the shared points of the kernel estimates."""
        estimator, labels = self.estimator, self.results.labels
        limits = estimator.outputs.parse_limits(self.data)[0]
        points, densities = self.results.grid(estimator.outputs.points, limits)
        if not estimator.options.requests_kernel:
            self._fill_adaptive_densities(points, densities)
        pairs = ((labels[index], densities[index]) for index in self._find_successful_indices())
        return GridTable(self.data.names or (), [points], pairs)

    def _fill_adaptive_densities(self, points: Any, densities: Any) -> None:
        options, start = self.estimator.options, 0
        keywords = options.build_keywords(self.data) | {"atoms": options.parse_atoms(self.data)}
        with ProgressBar("Fitting") as progress:
            progress.update_task("Fitting", lambda: start / len(densities))
            for start in range(0, len(densities), _GROUPS_PER_BLOCK):
                block = self.groups.slice_groups(start, start + _GROUPS_PER_BLOCK)
                results = block.fit_density(**keywords)
                for index, label in enumerate(results.labels, start):
                    if label in results:
                        densities[index] = results[label].pdf(points)

    def _find_successful_indices(self) -> Any:
        return np.flatnonzero(~np.isnan(self.results.h))

    def _get_bandwidth(self, index: int) -> Any:
        result = self.results[self.results.labels[index]]
        return result if isinstance(result, bw.Bandwidth) else result.bandwidth

    def _generate_blocks(self) -> Iterator[Iterator[tuple[str, float, float, float]]]:
        """Yield the label, n, n_eff and h of each group that has a result, in blocks."""
        indices, labels = self._find_successful_indices(), self.results.labels
        columns = np.array([*self.groups.count_observations(), self.results.h])
        for start in range(0, len(indices), _GROUPS_PER_BLOCK):
            block = indices[start : start + _GROUPS_PER_BLOCK]
            block_labels = [labels[index] for index in block.tolist()]
            yield zip(block_labels, *columns[:, block].tolist(), strict=True)

    def _format_text_lines(self) -> Iterator[list[str]]:
        bandwidth = self._get_bandwidth(self._find_successful_indices()[0])
        suffix, divisor = describe_length_unit(bandwidth, 0)
        heading = self.estimator.group_column or ""
        width = min(max(map(len, [heading, *self.results.labels])), _MAX_LABEL_WIDTH)
        method = "as given" if bandwidth.method == "given" else f"chosen by {bandwidth.method}"
        details = ", ".join(filter(None, [f"{bandwidth.kernel} kernel", method, suffix]))
        title = f"{bandwidth.names[0]} by {heading}"
        yield ["", title, f"  {heading:<{width}} {'n':>11}  bandwidth ({details})"]
        for block in self._generate_blocks():
            yield [
                f"  {label or '(no label)':<{width}} {n:>11,.0f}  {format_number(h / divisor, 4)}"
                for label, n, _, h in block
            ]

    def _format_json_lines(self) -> Iterator[list[str]]:
        index, estimator = self._find_successful_indices()[0], self.estimator
        result = estimator.build_result(self.data, "", self._get_bandwidth(index), None)
        record = build_json_record(result, is_detailed=False)
        for block in self._generate_blocks():
            lines = []
            for label, n, n_eff, h in block:
                record.update(group=label or None, n=int(n), n_eff=n_eff, h=h)
                record["H"] = [[to_json_value(h * h)]]
                lines.append(json.dumps(record))
            yield lines

    def _print_failures(self) -> None:
        errors: list[tuple[str, BandwiseError]] = list(self.results.errors.items())
        for label, error in errors[:_MAX_LISTED_FAILURES]:
            title = format_title(self.data.names or (), self.estimator.group_column, label)
            print_line(f"Skipped {title}: {render_message(error.message)}", to_stderr=True)
        if (count := len(errors) - _MAX_LISTED_FAILURES) > 0:
            print_line(f"Skipped {count:,} more groups that have no estimate.", to_stderr=True)
