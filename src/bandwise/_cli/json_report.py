"""`--json`: one result as a line of strict JSON."""

import json
from contextlib import suppress
from typing import Any

import numpy as np

from bandwise._cli.formatting import to_json_value
from bandwise._cli.result import BANDWIDTH_INTERVAL_LEVEL, Comparison, Findings, Result
from bandwise._cli.terminal import render_message
from bandwise._errors import BandwiseError


def format_json(result: Result) -> str:
    """Return the result's JSON object, in which null stands for anything undefined or infinite."""
    return json.dumps(build_json_record(result, is_detailed=True), allow_nan=False)


def build_json_record(result: Result, *, is_detailed: bool) -> dict[str, Any]:
    """Return the JSON values. The interval and the estimate's notes need `is_detailed`."""
    bandwidth, interval, excess_ise = result.bandwidth, None, None
    notes = result.file_notes
    if is_detailed:
        notes += (*bandwidth.notes, *result.notes)
        with suppress(BandwiseError):
            interval = bandwidth.interval(BANDWIDTH_INTERVAL_LEVEL)
            excess_ise = bandwidth.excess_ise
    with np.errstate(over="ignore"):
        matrix = bandwidth.H
    unit_names = [
        "log" if axis.log else unit.name
        for axis, unit in zip(bandwidth.support, bandwidth.units, strict=True)
    ]
    record: dict[str, Any] = {"columns": result.columns}
    if result.group_column is not None:
        record |= {"by": result.group_column, "group": result.label or None}
    record |= {
        "n": int(bandwidth.n),
        "n_eff": to_json_value(bandwidth.n_eff),
        "estimator": result.estimator,
        **_encode_findings(result.findings),
        "method": bandwidth.method,
        "kernel": bandwidth.kernel,
        "h": to_json_value(bandwidth.h),
        "H": to_json_value(matrix),
        "unit": unit_names[0] if len(unit_names) == 1 else unit_names,
        "interval": to_json_value(interval),
        "excess_ise": to_json_value(excess_ise),
        "notes": [
            {
                "kind": note.kind,
                "message": render_message(note.message),
                "value": to_json_value(note.value),
            }
            for note in dict.fromkeys(notes)
        ],
    }
    if result.comparison is not None:
        record["comparison"] = _encode_comparison(result.comparison, result.label)
    return record


def _encode_findings(findings: Findings | None) -> dict[str, Any]:
    if findings is None:
        return dict.fromkeys(["level", "quantiles", "atoms", "modes"])
    return {
        "level": findings.level,
        "quantiles": _encode_rows(findings.quantiles),
        "atoms": _encode_rows(findings.atoms),
        "modes": _encode_rows(findings.modes),
    }


def _encode_rows(rows: list[Any] | None) -> list[dict[str, Any]] | None:
    """Convert named tuples to objects. Their field names are documented JSON keys."""
    if rows is None:
        return None
    return [dict(zip(row._fields, to_json_value(row), strict=True)) for row in rows]


def _encode_comparison(comparison: Comparison, label: str) -> dict[str, Any]:
    """Encode the comparison with signs that are positive where group `label` is the denser."""
    first_label, second_label = comparison.labels
    orientation = 1 if label == first_label else -1
    differences = [
        difference._replace(sign=orientation * difference.sign)
        for difference in comparison.differences
    ]
    return {
        "other_group": (second_label if label == first_label else first_label) or None,
        "pvalue": comparison.pvalue,
        "intervals": _encode_rows(differences),
    }
