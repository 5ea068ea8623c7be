"""The calls to the library that produce a `Result`."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import bandwise as bw
from bandwise._cli.chart import draw_map, tabulate_distribution
from bandwise._cli.estimate_options import EstimateOptions
from bandwise._cli.outputs import OutputOptions
from bandwise._cli.result import Atom, Comparison, Difference, Findings, Mode, Quantile, Result
from bandwise._cli.text_report import get_report_width
from bandwise._data import Dataset, Unit
from bandwise._errors import BandwiseError, Message
from bandwise._types import Note

_DEFAULT_PROBABILITIES = (0.05, 0.25, 0.5, 0.75, 0.95, 0.99)
# Heuristics. The groups of a chart are held until their shared axis is known. The findings and the
# interval cost some milliseconds a group, which is hundreds of times the cost of a bandwidth.
MAX_CHARTED_GROUPS, MAX_GROUPS_WITH_FINDINGS = 1000, 10_000


class Estimator(NamedTuple):
    """The settings that every result of one command shares."""

    options: EstimateOptions
    outputs: OutputOptions
    group_column: str | None
    file_notes: tuple[Note, ...]
    group_count: int

    @property
    def draws_charts(self) -> bool:
        """Whether the report has a chart for each result of one or two columns."""
        return not self.outputs.as_json and self.group_count <= MAX_CHARTED_GROUPS

    @property
    def reports_findings(self) -> bool:
        """Whether the report has the quantiles, atoms and modes of each single column."""
        return self.outputs.quantiles is not None or self.group_count <= MAX_GROUPS_WITH_FINDINGS

    def tabulates_groups(self, column_count: int) -> bool:
        """Return whether each group gets only one line, so that `GroupTable` applies."""
        return column_count == 1 and not self.reports_findings and self.outputs.save is None

    def describe_omissions(self, column_count: int) -> Iterator[str]:
        """Yield a note on what is left out because there are many groups."""
        limit = f"for more than {MAX_GROUPS_WITH_FINDINGS:,} groups"
        if self.group_count > MAX_CHARTED_GROUPS and not self.outputs.as_json:
            yield f"charts are omitted for more than {MAX_CHARTED_GROUPS:,} groups"
        if column_count > 1 or self.reports_findings:
            return
        is_table = self.tabulates_groups(column_count)
        omitted = "intervals, notes, " * is_table + "quantiles, atoms and modes"
        yield f"{omitted} are omitted {limit} (pass --quantiles to have them)"
        if self.outputs.grid is not None and not self.options.requests_kernel:
            yield "--grid fits each group's adaptive estimate; --method auto is much faster"

    @property
    def requires_density(self) -> bool:
        """Whether an output file or a flag needs more than each result's bandwidth."""
        options = self.options
        return (
            options.selector_name is None or options.atoms is not None or bool(self.outputs.paths)
        )

    def uses_density(self, column_count: int) -> bool:
        """Return whether any output is computed from the density."""
        return (
            self.requires_density
            or (column_count == 1 and self.reports_findings)
            or (column_count <= 2 and self.draws_charts)
        )

    def build_result(self, data: Dataset, label: str, bandwidth: Any, density: Any) -> Result:
        """Return the result without findings or a chart. `density` may be None."""
        default_estimator = "kernel" if self.options.requests_kernel else "adaptive"
        return Result(
            columns=data.names or (),
            group_column=self.group_column,
            label=label,
            file_notes=self.file_notes,
            estimator=default_estimator if density is None else density.method,
            bandwidth=bandwidth,
            notes=(bandwidth if density is None else density).notes,
            limits=self.outputs.parse_limits(data),
            density=density if self.outputs.paths else None,
        )

    def compute_result(self, data: Dataset, label: str, chart_unit: Unit | None) -> Result:
        """Estimate one group. `chart_unit` is the unit of an earlier group's chart, if any."""
        density, bandwidth = self._fit_estimate(data)
        result = self.build_result(data, label, bandwidth, density)
        if density is None:
            return result
        if data.p == 1 and self.reports_findings:
            findings = self._compute_findings(data, density)
            result = result._replace(findings=findings, notes=result.notes + findings.notes)
        if not self.draws_charts or data.p > 2:
            return result
        if data.p == 1:
            unit = chart_unit or bandwidth.units[0]
            distribution = tabulate_distribution(density, unit, result.limits[0])
            return result._replace(distribution=distribution)
        lines = draw_map(density, result.columns, result.limits, get_report_width())
        return result._replace(map_lines=tuple(lines))

    def _fit_estimate(self, data: Dataset) -> tuple[Any, Any]:
        """Return the density, or None if no output uses it, and the bandwidth."""
        options = self.options
        keywords, method = options.build_keywords(data), options.selector_name
        if self.uses_density(data.p):
            atoms = options.parse_atoms(data)
            try:
                if options.requests_kernel:
                    bandwidth = method or options.parse_bandwidth(data)
                    keywords_of_kde = {"adjust": options.adjust_factor, **options.kernel_keywords}
                    density = bw.kde(data, bandwidth, atoms=atoms, **keywords_of_kde, **keywords)
                else:
                    density = bw.fit_density(data, atoms=atoms, **keywords)
                return density, density.bandwidth
            except BandwiseError:
                # Some data have a bandwidth but no density. Otherwise `select` raises this again.
                if self.requires_density or not options.requests_kernel:
                    raise
        selected = bw.select(data, method or "auto", **options.kernel_keywords, **keywords)
        return None, selected.scale_by(options.adjust_factor)

    def _compute_findings(self, data: Dataset, density: Any) -> Findings:
        """Run the inferences for one column. If the data do not permit them, a note says why."""
        level, probabilities = self.outputs.level, self.outputs.quantiles or _DEFAULT_PROBABILITIES
        atoms = list(map(Atom, density.atoms.location, density.atoms.mass))
        findings = Findings(level, quantiles=None, atoms=atoms, modes=None, notes=())
        try:
            estimates = density.estimate_quantile(probabilities, level=level)
            findings = findings._replace(quantiles=list(map(Quantile, probabilities, *estimates)))
            if density.model.continuous_part is None:
                return findings._replace(modes=[])
            test = bw.find_modes(data, level=level, **self.options.build_keywords(data))
        except BandwiseError as error:
            omitted = "modes" if findings.quantiles else "quantiles and modes"
            note = Note("omitted", Message(f"{omitted} are omitted. ", error.message))
            return findings._replace(notes=(note,))
        modes = [Mode(at, *ends) for at, ends in zip(test.location, test.intervals, strict=True)]
        # The tests allow for weaker serial dependence than the estimate does.
        notes = tuple(
            note._replace(message=Message("for quantiles and modes, ", note.message))
            for note in test.notes
            if note.kind == "dependence" and note not in density.notes
        )
        return findings._replace(modes=modes, notes=notes)

    def compare_groups(self, data_by_label: dict[str, Dataset]) -> Comparison:
        """Test whether two groups of one column have the same distribution."""
        (first_label, first), (second_label, second) = data_by_label.items()
        level = self.outputs.level
        test = bw.compare_densities(
            first, second, level=level, **self.options.build_keywords(first)
        )
        differences = [
            Difference(low, high, int(sign))
            for (low, high), sign in zip(test.intervals, test.sign, strict=True)
        ]
        return Comparison((first_label, second_label), level, float(test.pvalue), differences)
