"""The steps from one variable to its adaptive `Density`: diagnosis, atoms, the fit and notes."""

import math
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from bandwise._data import DIMENSIONLESS_UNIT, Chunk, Dataset
from bandwise._data.row_copy import is_in_memory
from bandwise._density import Density
from bandwise._estimation.kernel import build_row_sample, estimate_with_selected_bandwidth
from bandwise._kernels import GAUSSIAN
from bandwise._models.atomic_mixture import AtomicMixture
from bandwise._models.detected_atoms import (
    convert_to_point_masses,
    exclude_atoms,
)
from bandwise._models.known_atoms import AtomRequest
from bandwise._models.log_spline.curve import LogDensityCurve
from bandwise._models.log_spline.discrete import build_discrete_note, find_discrete_levels
from bandwise._models.log_spline.estimator import FitRequest, fit_log_densities
from bandwise._models.log_spline.model import LogSplineModel
from bandwise._models.log_spline.reading import read_continuous_sample
from bandwise._models.protocol import UnivariateModel
from bandwise._models.sample import FittedSample
from bandwise._models.transform import CoordinateTransform
from bandwise._selection.pipeline import select_bandwidth
from bandwise._selection.result import Bandwidth, Selection
from bandwise._selection.univariate.coreset import convert_bins_to_rows
from bandwise._selection.univariate.summary import SampleSummary
from bandwise._summary.binning import LinearBinCounts
from bandwise._summary.dependence import DependenceMode
from bandwise._support import UNBOUNDED_AXIS, Axis
from bandwise._ties import NO_ATOMS, Atoms
from bandwise._types import Note, make_readonly_view

# Below this effective size, the kernel estimate is returned. Empirical, see
# `benchmarks/adaptive_quality.py accuracy --sizes 20`.
MIN_EFFECTIVE_SIZE = 15.0
# That estimate smooths the logarithms if the maximum exceeds the minimum by this ratio. Heuristic.
_MIN_LOG_SCALE_RATIO = 100.0
# The result keeps a copy of up to this many rows (32 MiB), and a summary of more.
MAX_COPIED_ROWS = 1 << 22
# Notes about the choice of one bandwidth, or with advice that an adaptive estimate does not need.
_BANDWIDTH_NOTE_KINDS = frozenset({"limit", "transform"})


def estimate_adaptive_univariate(
    dataset: Dataset, request: AtomRequest, dependence: DependenceMode
) -> Density:
    """Return the adaptive estimate of one variable whose known atoms are masked."""
    selection: Selection[SampleSummary] = select_bandwidth(
        dataset, "auto", GAUSSIAN, None, dependence
    )
    bandwidth, summary = selection.bandwidth, selection.summary
    if request.detect and (levels := find_discrete_levels(summary)) is not None:
        return _estimate_discrete(dataset, selection, levels)

    atoms = bandwidth.tie_findings[0].atoms if request.detect else NO_ATOMS
    if (fit_request := read_fit_request(summary, bandwidth, atoms)) is None:
        reason = f"there are fewer than {MIN_EFFECTIVE_SIZE:g} effective observations to smooth"
        if _needs_log_scale(dataset, summary) and not len(request.locations):
            dataset = replace(dataset, support=(Axis(log=True),))
            selection = select_bandwidth(dataset, "auto", GAUSSIAN, None, dependence)
        return build_fallback_density(dataset, selection, request, reason)
    if (curve := fit_log_densities([fit_request])[0]) is None:
        return build_fallback_density(
            dataset, selection, request, "the adaptive fit did not converge"
        )
    sample = _build_fitted_sample(dataset, selection)
    return build_adaptive_density(
        dataset, bandwidth, sample, curve, atoms, has_known_atoms=len(request.locations) > 0
    )


def read_fit_request(
    summary: SampleSummary, bandwidth: Bandwidth, atoms: Atoms
) -> FitRequest | None:
    """Return the sample without `atoms`, or None if it is too small for an adaptive fit."""
    continuous = read_continuous_sample(summary, bandwidth, atoms)
    if continuous is None or continuous[0].size < MIN_EFFECTIVE_SIZE:
        return None
    return FitRequest(*continuous, unit=summary.scale, is_log=bandwidth.support[0].log)


def build_adaptive_density(
    dataset: Dataset,
    bandwidth: Bandwidth,
    sample: FittedSample,
    curve: LogDensityCurve,
    atoms: Atoms = NO_ATOMS,
    *,
    has_known_atoms: bool = False,
) -> Density:
    """Return the mixture of `curve` and the detected `atoms`, with its notes."""
    continuous_sample = exclude_atoms(sample, atoms) if len(atoms.locations) else sample
    transform = CoordinateTransform.from_support(bandwidth.support)
    model: UnivariateModel = LogSplineModel(curve, transform, continuous_sample or sample)
    # On a log scale, zeros are masked before the fit, and become an atom after it.
    may_have_atoms = len(atoms.locations) > 0 or has_known_atoms or dataset.axes[0].log
    edge_notes = _build_edge_notes(model, dataset, may_have_atoms)
    if len(atoms.locations):
        model = AtomicMixture(model, convert_to_point_masses(dataset, atoms), sample)
    return Density(model, bandwidth, "adaptive", partial(_collect_notes, bandwidth, edge_notes))


def _collect_notes(bandwidth: Bandwidth, edge_notes: tuple[Note, ...]) -> tuple[Note, ...]:
    notes = (note for note in bandwidth.notes if note.kind not in _BANDWIDTH_NOTE_KINDS)
    return (*notes, *edge_notes)


def _needs_log_scale(dataset: Dataset, summary: SampleSummary) -> bool:
    """Return whether plain numbers with no declared support span orders of magnitude."""
    is_plain = dataset.axes[0] == UNBOUNDED_AXIS and dataset.units[0] == DIMENSIONLESS_UNIT
    return is_plain and summary.high > _MIN_LOG_SCALE_RATIO * summary.low > 0


def _build_fitted_sample(
    dataset: Dataset, selection: Selection[SampleSummary], coreset: Chunk | None = None
) -> FittedSample:
    """Return a copy of the rows, or else `coreset` or that of `selection`."""
    bandwidth, statistics = selection.bandwidth, selection.summary.statistics
    dataset = dataset.with_weight_scale(selection.summary.dataset.weight_scale)
    if is_in_memory(dataset) and dataset.row_count <= MAX_COPIED_ROWS:
        return build_row_sample(dataset, statistics.row_count, bandwidth)
    rows = coreset or convert_bins_to_rows(
        selection.summary, cast(LinearBinCounts, selection.bin_counts)
    )
    return FittedSample(rows, bandwidth.support, bandwidth.effective_size, is_summary=True)


def _estimate_discrete(
    dataset: Dataset, selection: Selection[SampleSummary], levels: Atoms
) -> Density:
    coreset = Chunk(
        make_readonly_view(levels.locations[:, None]), make_readonly_view(levels.probabilities)
    )
    sample = _build_fitted_sample(dataset, selection, coreset)
    # Equal rows are what discrete data consist of, so they are no evidence of duplicated records.
    sample = replace(sample, effective_size=sample.effective_size._replace(repeat_factor=1.0))
    model = AtomicMixture(None, convert_to_point_masses(dataset, levels), sample)
    bandwidth = selection.bandwidth
    notes = tuple(note for note in bandwidth.notes if note.kind in ("missing", "dependence"))
    return Density(model, bandwidth, "adaptive", (*notes, build_discrete_note(levels)))


def build_fallback_density(
    dataset: Dataset, selection: Selection, request: AtomRequest, reason: str
) -> Density:
    """Return the kernel estimate, with a note that gives the `reason`."""
    density = estimate_with_selected_bandwidth(dataset, lambda _: selection, 1.0, request, True)
    note = Note("fallback", f"{reason}, so this is the kernel estimate")
    return replace(density, fit_notes=(*density.notes, note))


def _build_edge_notes(
    model: UnivariateModel, dataset: Dataset, may_have_atoms: bool
) -> tuple[Note, ...]:
    """Return a note for each end of the support that was detected and not declared."""
    unit, notes = dataset.units[0], []
    declared_ends = model.transform.axes[0].transformed_range
    for side, end, declared in zip(
        ("below", "above"), model.support_bounds, declared_ends, strict=True
    ):
        if end != declared and math.isfinite(end):
            position = float(model.transform.invert_column(0, np.array([end]))[0])
            message = f"the estimate has no mass {side} {unit.format_position(position)}"
            message += ", except at any atoms" if may_have_atoms else ""
            notes.append(Note("edge", message, position + unit.origin))
    return tuple(notes)
