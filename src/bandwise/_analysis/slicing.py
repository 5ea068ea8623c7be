"""Marginals and conditionals of a model, each with the matching part of its bandwidth."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bandwise._analysis.evaluation import require_multivariate
from bandwise._data.coordinates import CoordinateConverter
from bandwise._errors import BandwiseError
from bandwise._models.kernel_mixture.conditioning import condition_kernel
from bandwise._models.protocol import DensityModel
from bandwise._records import EMPTY_CURVE
from bandwise._selection.result import Bandwidth
from bandwise._types import Note

_FEW_ROWS_THRESHOLD = 30  # the conventional minimum for a normal approximation
# The other notes describe the joint selection, or columns that a slice may not have.
_INHERITED_NOTE_KINDS = ("missing", "few_rows")


class ModelSlice(NamedTuple):
    """A marginal or conditional model, and its bandwidth."""

    model: DensityModel
    bandwidth: Bandwidth


def build_marginal(model: DensityModel, bandwidth: Bandwidth, columns: list[int]) -> ModelSlice:
    """Integrate out all but these columns."""
    if model.transform.p > 1:
        model = require_multivariate(model, "marginal").build_marginal(columns)
    return ModelSlice(model, _select_bandwidth_columns(bandwidth, columns))


def build_conditional(
    model: DensityModel, bandwidth: Bandwidth, given: dict[int, float]
) -> ModelSlice:
    """Fix the columns in `given` at their values, which are in the data's units."""
    fixed, conditional = list(given), None
    transform = model.transform.select_columns(fixed)
    points, _ = transform.transform_supported_points(np.array([list(given.values())]))
    if len(points):
        positions = dict(zip(fixed, points[0].tolist(), strict=True))
        conditional = require_multivariate(model, "conditional").build_conditional(positions)
    if conditional is None:
        converter = CoordinateConverter(bandwidth.names, bandwidth.units)
        conditions = " and ".join(
            f"{converter.describe_column(j)} is {bandwidth.units[j].format_position(value)}"
            for j, value in given.items()
        )
        raise BandwiseError(
            f"The density is 0 wherever {conditions}, so there is no conditional. Give values on "
            "the support and nearer to the data."
        )
    scales, correlation, _ = condition_kernel(bandwidth.scales, bandwidth.correlation, fixed)
    free = [j for j in range(model.transform.p) if j not in given]
    bandwidth, size = _select_bandwidth_columns(bandwidth, free), conditional.sample.effective_size
    notes = [note for note in bandwidth.notes if note.kind != "few_rows"]
    if size.value < _FEW_ROWS_THRESHOLD:
        message = f"the conditional rests on few rows: n_eff is {size.value:.1f}"
        notes.append(Note("few_rows", message, size.value))
    bandwidth = replace(
        bandwidth,
        scales=scales,
        correlation=correlation,
        n_eff=size.weighted,
        effective_size=size,
        notes=tuple(notes),
    )
    return ModelSlice(conditional, bandwidth)


def _select_bandwidth_columns(bandwidth: Bandwidth, columns: list[int]) -> Bandwidth:
    names, units = CoordinateConverter(bandwidth.names, bandwidth.units).select_columns(columns)
    return replace(
        bandwidth,
        scales=bandwidth.scales[columns],
        correlation=bandwidth.correlation[np.ix_(columns, columns)],
        support=tuple(bandwidth.support[j] for j in columns),
        units=units,
        names=names,
        notes=tuple(note for note in bandwidth.notes if note.kind in _INHERITED_NOTE_KINDS),
        tie_findings=(),
        curve=EMPTY_CURVE,
        minima=EMPTY_CURVE,
        interval_source="this bandwidth is part of a joint one. Call bw.select on these columns",
    )
