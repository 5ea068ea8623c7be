"""The notes that describe a tie diagnosis."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from bandwise._data import Unit
from bandwise._numerics.inner_product import sum_products
from bandwise._support import Axis
from bandwise._ties.diagnosis import TieDiagnosis
from bandwise._ties.findings import Atoms, TieFindings
from bandwise._types import Floats, Note

_MAX_ATOM_NOTES = 12  # further atoms share one note
_MIN_NOTED_EXCESS = 0.1  # the fraction of a boundary level that is removed


def build_tie_notes(
    diagnosis: TieDiagnosis,
    findings: TieFindings,
    counts: Floats,
    axis: Axis,
    unit: Unit,
    scale: float = 1.0,
) -> list[Note]:
    """Return the notes on rounding, heaping, atoms and bounds.

    `counts` belongs to the diagnosed values, which were multiplied by `scale`.
    """
    notes = []
    format_length = partial(_format_length, axis, unit)
    if step := diagnosis.recorded_step / scale:
        message = f"rounded to {format_length(step, diagnosis.is_logarithm)}"
        notes.append(Note("rounding", message, float(f"{step:.10g}")))
    elif findings.resolution:
        fine, coarse = (
            float(f"{diagnosis.compute_resolution(counts, probability) / scale:.2g}")
            for probability in (0.1, 0.9)
        )
        steps = " to ".join(dict.fromkeys(format_length(width, False) for width in (fine, coarse)))
        notes.append(Note("rounding", f"rounded unevenly, in steps of about {steps}", coarse))
    if heaps := [layer for layer in diagnosis.layers if layer.period]:
        periods = [layer.period / scale for layer in heaps]
        steps = ", ".join(dict.fromkeys(format_length(p, diagnosis.is_logarithm) for p in periods))
        fraction = sum(sum_products(layer.fractions, counts) for layer in heaps) / counts.sum()
        percent = _format_percent(fraction)
        message = f"{percent} of values are heaped, or less precise, at steps of {steps}"
        notes.append(Note("heaping", message, float(f"{periods[-1]:.10g}")))
    if diagnosis.has_exclusions:
        notes += _describe_atoms(findings.atoms, axis, unit)
        for level in findings.boundary_levels:
            if level.retained_fraction < 1 - _MIN_NOTED_EXCESS:
                value, text = _convert_position(level.low, axis, unit)
                half_step = format_length(step / 2, diagnosis.is_logarithm)
                message = (
                    f"the bound cuts through the step about {text}, so that value counts only "
                    f"for the part inside: a bound {half_step} "
                    "past it would keep it whole"
                )
                notes.append(Note("bounds", message, value))
    return notes


def build_repeats_note(factor: float, n_eff: float) -> Note:
    """Return the note that duplicate rows reduce the effective sample size by `factor`."""
    return Note(
        "repeats",
        f"values are repeated more than rounding explains: they count as about {n_eff:,.0f} rows",
        factor,
    )


def _describe_atoms(atoms: Atoms, axis: Axis, unit: Unit) -> Iterator[Note]:
    """Yield a note for each of the largest atoms, with the fraction of all rows at its value."""
    fractions = atoms.probabilities / atoms.fractions
    order = np.argsort(-atoms.probabilities, kind="stable")
    for index in order[:_MAX_ATOM_NOTES].tolist():
        value, text = _convert_position(atoms.locations[index], axis, unit)
        is_exact = atoms.high[index] - atoms.low[index] <= 1e-6 * abs(atoms.locations[index])
        relation = "exactly" if is_exact or axis.period else "almost exactly"
        message = f"{_format_percent(fractions[index])} of values are {relation} {text}"
        yield Note("point_mass", message, value)
    if len(rest := order[_MAX_ATOM_NOTES:]):
        percent = _format_percent(fractions[rest].sum())
        yield Note("point_mass", f"{percent} of values are at {len(rest):,} smaller point masses")


def _convert_position(transformed: float, axis: Axis, unit: Unit) -> tuple[Any, str]:
    """Return a position as a value of the data's own type, and as text."""
    position = float(axis.inverse_transform_values(np.array(transformed)))
    value = unit.from_floats(np.array(position))
    return value.item() if unit.name is None else value, unit.format_position(position)


def _format_length(axis: Axis, unit: Unit, length: float, is_before_logarithm: bool) -> str:
    number = f"{length:.4g}"
    if "e" in number and 1e-6 <= length < 1e9:
        number = np.format_float_positional(float(number), trim="-")
    if axis.log != is_before_logarithm:
        return number + (" on the log scale" if axis.log else " before logarithms were taken")
    name = unit.name and (unit.name.removesuffix("s") if number == "1" else unit.name)
    return f"{number} {name}" if name else number


def _format_percent(fraction: float) -> str:
    if 0.01 <= fraction <= 0.99:
        return f"{fraction:.0%}"
    return f"{100 * fraction:.{2 if fraction < 0.5 else 6}g}%"
