"""The report for a terminal: the chart, then the findings, then the bandwidth."""

import shutil
import textwrap
from collections.abc import Callable, Iterable, Iterator
from itertools import combinations
from typing import Any

import numpy as np

from bandwise._cli.chart import ChartAxis, draw_curve
from bandwise._cli.formatting import (
    choose_time_unit,
    format_number,
    format_percentage,
    format_position,
)
from bandwise._cli.result import BANDWIDTH_INTERVAL_LEVEL, Comparison, Findings, Result
from bandwise._cli.terminal import escape_control_characters, render_message
from bandwise._errors import BandwiseError

_MIN_WIDTH, _MAX_WIDTH = 40, 100
_INDENT = "  "
_HEADING_WIDTH = 12
_MAX_LISTED_CORRELATIONS = 6
_MAX_LISTED_ATOMS = 12
_MAX_LISTED_DIFFERENCES = 3  # of each sign
# Heuristic: a position is printed to this fraction of its distance from its interval's ends.
_RESOLUTION_FRACTION = 0.3
_MIN_REPORTED_EXCESS_ISE = 0.005
_MAX_REPORTED_SIZE_RATIO = 0.995  # the effective size is reported if it is below this fraction of n
_MIN_REPORTED_PVALUE = 1e-4

# A heading, and the text beside it.
_Entry = tuple[str, str]


def get_report_width() -> int:
    """Return the number of columns available inside the report's indentation."""
    return max(_MIN_WIDTH, min(shutil.get_terminal_size().columns, _MAX_WIDTH)) - len(_INDENT)


def format_result(result: Result, axis: ChartAxis | None) -> Iterator[str]:
    """Yield the lines below a result's title. `axis` is that of its curve, if it has one."""
    chart_lines: Iterable[str] = result.map_lines
    if result.distribution is not None and axis is not None:
        chart_lines = draw_curve(result.distribution, axis, get_report_width())
    yield from (f"{_INDENT}{line}".rstrip() for line in chart_lines)
    if result.findings is not None:
        yield from _format_entries(_describe_findings(result, result.findings, axis))
    yield from _format_entries(_describe_bandwidth(result))
    yield from _format_entries(_describe_sample(result))


def format_comparison(result: Result, comparison: Comparison) -> Iterator[str]:
    """Yield the lines below the title of a comparison. `result` is one of its groups."""
    pvalue = comparison.pvalue
    is_significant = pvalue <= 1 - comparison.level
    verdict = "the distributions differ" if is_significant else "no significant difference"
    pvalue_text = (
        f"= {pvalue:.2g}" if pvalue >= _MIN_REPORTED_PVALUE else f"< {_MIN_REPORTED_PVALUE}"
    )
    entries = [("test", f"{verdict} (p {pvalue_text})")]
    for label, sign in zip(comparison.labels, (1, -1), strict=True):
        differences = [each for each in comparison.differences if each.sign == sign]
        widest = sorted(differences, key=lambda each: each.low - each.high)[
            :_MAX_LISTED_DIFFERENCES
        ]
        ranges = [
            _format_range(_build_formatter(result, low, high), low, high)
            for low, high, _ in sorted(widest)
        ]
        if len(differences) > len(widest):
            ranges.append(f"and {len(differences) - len(widest)} narrower ranges that --json lists")
        if ranges:
            confidence = f"{format_percentage(comparison.level)} confidence"
            text = f"{label or '(no label)'} has more at {', '.join(ranges)} ({confidence})"
            entries.append(("difference", text))
    return _format_entries(entries)


def _format_entries(entries: Iterable[_Entry]) -> Iterator[str]:
    for heading, text in entries:
        yield from textwrap.wrap(
            escape_control_characters(text),
            get_report_width() + len(_INDENT),
            initial_indent=f"{_INDENT}{heading:<{_HEADING_WIDTH - 1}} ",
            subsequent_indent=_INDENT + " " * _HEADING_WIDTH,
            break_on_hyphens=False,
        )


def _build_formatter(result: Result, *interval: Any) -> Callable[[Any], str]:
    """Return a function that formats positions to the precision that `interval` justifies."""
    unit, period = result.bandwidth.units[0], result.bandwidth.support[0].period
    ends = np.array([unit.to_floats(end) for end in interval])
    gaps = np.diff(np.unique(ends[np.isfinite(ends)]))
    resolution = _RESOLUTION_FRACTION * float(gaps.mean()) if len(gaps) else 0.0

    def format_value(value: Any) -> str:
        position = float(unit.to_floats(value))
        if not np.isfinite(position):
            return "unbounded"
        return format_position(position, unit, period, resolution)

    return format_value


def _format_range(format_value: Callable[[Any], str], low: Any, high: Any) -> str:
    low_text, high_text = format_value(low), format_value(high)
    return low_text if low_text == high_text != "unbounded" else f"{low_text} to {high_text}"


def _describe_findings(
    result: Result, findings: Findings, axis: ChartAxis | None
) -> Iterator[_Entry]:
    confidence = format_percentage(findings.level)
    quantiles = sorted(findings.quantiles or [], key=lambda quantile: quantile.probability != 0.5)
    for probability, value, low, high in quantiles:
        format_value = _build_formatter(result, value, low, high)
        heading = "median" if probability == 0.5 else f"p{100 * probability:.10g}"
        interval = _format_range(format_value, low, high)
        yield heading, f"{format_value(value)} ({confidence} interval: {interval})"
    if atoms := findings.atoms:
        listed_atoms = sorted(sorted(atoms, key=lambda atom: -atom.mass)[:_MAX_LISTED_ATOMS])
        format_value = _build_formatter(result)
        texts = [f"{format_percentage(mass)} at {format_value(at)}" for at, mass in listed_atoms]
        if len(atoms) > len(listed_atoms):
            texts.append(f"and {len(atoms) - len(listed_atoms):,} smaller ones (see --json)")
        yield "atoms", ", ".join(texts)
    if modes := findings.modes:
        texts = []
        for location, low, high in modes:
            format_value = _build_formatter(result, location, low, high)
            texts.append(f"{format_value(location)} ({_format_range(format_value, low, high)})")
        if len(modes) == 1:
            text = f"one at {texts[0]}; no second is significant at {confidence} confidence"
        else:
            text = f"at least {len(modes)} at {confidence} confidence: {', '.join(texts)}"
        if axis is not None and axis.is_log and not result.bandwidth.support[0].log:
            text += ". This is on the linear scale; --log tests the peaks of the chart"
        yield "modes", text


def _describe_bandwidth(result: Result) -> Iterator[_Entry]:
    bandwidth = result.bandwidth
    details = f"{bandwidth.kernel} kernel, "
    details += "as given" if bandwidth.method == "given" else f"chosen by {bandwidth.method}"
    if result.estimator == "adaptive":
        details += "; for reference, since the estimate is adaptive"
    yield "bandwidth", f"{_format_lengths(result, bandwidth.h)} ({details})"
    correlation = bandwidth.correlation
    if pairs := [pair for pair in combinations(range(len(correlation)), 2) if correlation[pair]]:
        pairs.sort(key=lambda pair: -abs(correlation[pair]))
        texts = [
            f"{correlation[i, j]:.2f} between {result.columns[i]} and {result.columns[j]}"
            for i, j in pairs[:_MAX_LISTED_CORRELATIONS]
        ]
        texts += ["--json has them all"] * (len(pairs) > _MAX_LISTED_CORRELATIONS)
        yield "correlation", f"in the kernel, {'; '.join(texts)}"
    try:
        ends, excess_ise = bandwidth.interval(BANDWIDTH_INTERVAL_LEVEL), bandwidth.excess_ise
    except BandwiseError as error:
        if bandwidth.method != "given":
            yield "interval", render_message(error.message)
        return
    meaning = f"{BANDWIDTH_INTERVAL_LEVEL:.0%} sure to hold the best bandwidth for these data"
    yield "interval", f"{_format_lengths(result, *ends)}: {meaning}"
    amount = "under 1%" if excess_ise < _MIN_REPORTED_EXCESS_ISE else f"about {excess_ise:.0%}"
    yield "excess ISE", f"expect {amount} more integrated square error than with that best one"


def _describe_sample(result: Result) -> Iterator[_Entry]:
    n, n_eff = result.bandwidth.n, result.bandwidth.n_eff
    is_reduced = n_eff < _MAX_REPORTED_SIZE_RATIO * n
    yield "n", f"{n:,} (effective size {n_eff:,.0f})" if is_reduced else f"{n:,}"
    lists_atoms = result.findings is not None and bool(result.findings.atoms)
    for note in result.notes:
        if not (lists_atoms and note.kind == "point_mass"):
            yield "note", render_message(note.message)


def describe_length_unit(bandwidth: Any, column: int) -> tuple[str | None, int]:
    """Return the words after a length in this column, if any, and the divisor of that length."""
    if bandwidth.support[column].log:
        return "on the log scale", 1
    name = bandwidth.units[column].name
    return choose_time_unit(bandwidth.scales[column]) if name == "seconds" else (name, 1)


def _format_lengths(result: Result, *values: Any) -> str:
    """Format a bandwidth, or the two ends of an interval, for each column."""
    bandwidth, digits = result.bandwidth, 4 if len(values) == 1 else 3
    texts = []
    for j, name in enumerate(result.columns):
        suffix, divisor = describe_length_unit(bandwidth, j)
        numbers = (format_number(np.atleast_1d(value)[j] / divisor, digits) for value in values)
        column_suffix = f"for {name}" if len(result.columns) > 1 else None
        texts.append(" ".join(filter(None, [" to ".join(numbers), suffix, column_suffix])))
    return ", ".join(texts)
