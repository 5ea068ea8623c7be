"""Atoms that need no detection: those that the user lists, and zeros on a log axis.

Their rows are masked before a bandwidth is selected or a model fitted, and added to the result.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from bandwise._data import Chunk, Dataset
from bandwise._data.dataset import EMPTY_ARRAY
from bandwise._data.masked import mask_values, match_values, remove_log_transform
from bandwise._data.row_copy import copy_valid_rows, is_in_memory
from bandwise._errors import BandwiseError, Parameter, format_value
from bandwise._models.atomic_mixture import AtomicMixture
from bandwise._models.atoms import PointMasses
from bandwise._models.protocol import UnivariateModel
from bandwise._models.sample import FittedSample
from bandwise._plotting.artists import format_percentage
from bandwise._selection.result import Bandwidth
from bandwise._summary.statistics import (
    NonPositiveValueError,
    SampleStatistics,
    compute_sample_statistics,
)
from bandwise._types import AtomsLike, Floats, Note, make_readonly_view

T = TypeVar("T")


class AtomRequest(NamedTuple):
    """What the `atoms` argument asks for."""

    detect: bool
    locations: Floats = EMPTY_ARRAY  # increasing, in the data's units

    @property
    def allows_atoms(self) -> bool:
        """Whether the result may have any atom."""
        return self.detect or len(self.locations) > 0


DETECT_ATOMS, NO_ATOM_REQUEST = AtomRequest(True), AtomRequest(False)


def parse_atoms(atoms: AtomsLike, dataset: Dataset, *, is_automatic: bool = True) -> AtomRequest:
    """Validate the `atoms` argument. "auto" detects atoms only if the fit `is_automatic`."""
    if atoms is False:
        return NO_ATOM_REQUEST
    if isinstance(atoms, str) and atoms == "auto":
        return DETECT_ATOMS if is_automatic and dataset.p == 1 else NO_ATOM_REQUEST
    if atoms is None or isinstance(atoms, str | bool):
        raise BandwiseError(
            Parameter("atoms"),
            f' must be "auto", False or a list of values; got {format_value(atoms)}.',
        )
    if dataset.p > 1:
        raise BandwiseError(
            Parameter("atoms", atoms),
            f" needs one variable, but the data have {dataset.p}. Omit it, or pass one column.",
        )
    unit, axis = dataset.units[0], dataset.axes[0]
    values = np.ravel(unit.to_floats(list(atoms) if isinstance(atoms, set) else atoms, "atoms"))
    is_valid = np.isfinite(values) & (
        values >= max(axis.low, 0) if axis.log else values >= axis.low
    )
    if not (is_valid & (values <= axis.high)).all():
        raise BandwiseError(
            Parameter("atoms"),
            f" must be finite values inside the support; got {format_value(atoms)}.",
        )
    return AtomRequest(False, np.unique(axis.transform_values(values) if axis.period else values))


@dataclass(frozen=True, eq=False)
class KnownAtoms:
    """The masked atoms of a dataset, and what describes all of its rows."""

    dataset: Dataset
    statistics: SampleStatistics
    atoms: PointMasses
    is_exhaustive: bool  # whether every row is at an atom

    def extend_notes(self, notes: tuple[Note, ...]) -> tuple[Note, ...]:
        """Return the notes of a fit to the other rows, with those for all rows."""
        if self.is_exhaustive:
            return notes
        unit = self.dataset.units[0]
        atom_notes = tuple(
            Note(
                "point_mass",
                f"{format_percentage(mass)} of values are exactly {unit.format_position(value)}",
                value + unit.origin,
            )
            for value, mass in zip(*(array.tolist() for array in self.atoms), strict=True)
        )
        other_notes = tuple(note for note in notes if note.kind != "missing")
        return self.statistics.notes + atom_notes + other_notes

    def extend_bandwidth(self, bandwidth: Bandwidth) -> Bandwidth:
        """Return a bandwidth of the other rows, with the size and the notes of all rows."""
        n_eff = self.statistics.n_eff
        return replace(
            bandwidth,
            n=int(self.statistics.n),
            n_eff=n_eff,
            effective_size=bandwidth.effective_size._replace(weighted=n_eff),
            notes=self.extend_notes(bandwidth.notes),
        )

    def extend_model(self, model: UnivariateModel) -> AtomicMixture:
        """Return a model of the other rows, mixed with these atoms."""
        sample = self._build_sample(model.sample)
        if self.is_exhaustive:
            return AtomicMixture(None, self.atoms, sample)
        locations = np.r_[self.atoms.location, model.atoms.location]
        masses = np.r_[self.atoms.mass, model.atoms.mass * self.atoms.continuous_mass]
        order = locations.argsort()
        return AtomicMixture(
            model.continuous_part, PointMasses(locations[order], masses[order]), sample
        )

    def _build_sample(self, partial_sample: FittedSample) -> FittedSample:
        """Return the sample of all rows, given that of the rows that are not masked."""
        if self.is_exhaustive:
            return partial_sample
        size = partial_sample.effective_size._replace(weighted=self.statistics.n_eff)
        if is_in_memory(self.dataset) and not partial_sample.is_summary:
            rows, retained_mask = copy_valid_rows(self.dataset, self.statistics.row_count)
            return FittedSample(rows, self.dataset.axes, size, retained_mask)
        axis = partial_sample.support[0]
        positions = axis.transform_values(self.atoms.location)
        values = np.r_[partial_sample.rows.values, positions[:, None]]
        weights = partial_sample.compute_normalized_weights() * self.atoms.continuous_mass
        rows = Chunk(values, np.r_[weights, self.atoms.mass])
        return FittedSample(rows, (axis,), size, is_summary=True)


def run_without_known_atoms(
    dataset: Dataset, request: AtomRequest, run: Callable[[Dataset], T]
) -> tuple[T, KnownAtoms | None]:
    """Return `run` of the rows that are at no known atom, and those atoms if there are any.

    If every row is at a known atom, `run` gets all rows.
    """
    locations, axis = request.locations, dataset.axes[0]
    allows_zeros = axis.log and axis.low <= 0 and dataset.p == 1 and request.allows_atoms
    if not len(locations):
        try:  # its first pass finds any zeros, so data without them are read no more often
            return run(dataset), None
        except NonPositiveValueError:
            if not allows_zeros:
                raise
    if allows_zeros:
        locations = np.union1d(locations, [0.0])
    source, statistics = compute_sample_statistics(remove_log_transform(dataset))
    weight_sums: Floats = source.fold(partial(_sum_weights_by_location, locations), operator.add)
    is_present, is_exhaustive = weight_sums[1:] > 0, weight_sums[0] == 0
    if not is_present.any():
        return run(dataset), None
    masses = weight_sums[1:][is_present] / weight_sums.sum()
    atoms = PointMasses(make_readonly_view(locations[is_present]), masses)
    dataset = dataset.with_weight_scale(source.weight_scale)
    known_atoms = KnownAtoms(dataset, statistics, atoms, is_exhaustive)
    return run(dataset if is_exhaustive else mask_values(dataset, atoms.location)), known_atoms


def _sum_weights_by_location(locations: Floats, chunk: Chunk) -> Floats:
    """Return the weight of the rows at no location, followed by that at each location."""
    chunk = chunk.drop_missing_rows()
    masses = chunk.compute_masses() if chunk.is_weighted else None
    indices = match_values(chunk.values[:, 0], locations) + 1
    return np.bincount(indices, masses, len(locations) + 1).astype(np.float64)
