"""The separation of the atoms that the tie diagnosis found from the rest of a sample."""

from dataclasses import replace
from functools import partial

import numpy as np

from bandwise._data import Chunk, Dataset
from bandwise._data.masked import remove_log_transform
from bandwise._models.atoms import PointMasses
from bandwise._models.sample import FittedSample
from bandwise._support import Axis
from bandwise._ties import Atoms
from bandwise._types import Floats

# A smaller fraction of a summary point is the rounding error of subtracting an atom's weight.
_MIN_REMAINING_FRACTION = 1e-9
_MAX_COMPARED_ATOMS = 16  # up to this many, comparisons are faster than a search (heuristic)


def exclude_atoms(sample: FittedSample, atoms: Atoms) -> FittedSample | None:
    """Return the continuous part of a one-variable sample, or None if it has only atoms."""
    rows, values = sample.rows, sample.rows.values[:, 0]
    if (
        atoms.fractions.min() == 1
        and len(atoms.low) <= _MAX_COMPARED_ATOMS
        and not sample.is_summary
    ):
        row_mask, fractions = np.ones(len(values), bool), None
        for low, high in zip(atoms.low, atoms.high, strict=True):
            row_mask &= (values < low) | (values > high)
    else:
        fractions = _compute_remaining_fractions(sample, atoms)
        row_mask = fractions > _MIN_REMAINING_FRACTION
    if not len(indices := np.flatnonzero(row_mask)):
        return None
    rows = Chunk(*(array.take(indices, axis=0) if len(array) else array for array in rows[:3]))  # type: ignore[arg-type]
    counts, weights = rows.counts, rows.weights
    if fractions is not None and (fractions := fractions[indices]).min() < 1:
        counts = counts * fractions if rows.has_counts else fractions
        rows = rows._replace(weights=weights * fractions if rows.has_weights else fractions)
    if sample.is_summary:
        kish_size = sample.effective_size.weighted * (1 - atoms.probabilities.sum())
    elif len(weights):
        weights = weights / weights.max()
        masses = weights * counts if len(counts) else weights
        kish_size = masses.sum() ** 2 / (masses @ weights)
    else:
        kish_size = counts.sum() if len(counts) else len(indices)
    return replace(
        sample,
        rows=rows,
        effective_size=sample.effective_size._replace(weighted=float(kish_size)),
        retained_mask=sample.narrow_retained_mask(row_mask),
    )


def _compute_remaining_fractions(sample: FittedSample, atoms: Atoms) -> Floats:
    """Return the fraction of each row's weight that is in no atom."""
    indices, removed_fractions = atoms.find_indices(sample.rows.values[:, 0]), atoms.fractions
    if sample.is_summary:  # a summary holds an atom's weight apart from that of its rounding level
        weights = sample.compute_normalized_weights()
        totals = np.bincount(indices + 1, weights, len(atoms.locations) + 1)[1:]
        removed_fractions = atoms.probabilities / np.maximum(totals, atoms.probabilities)
    return np.append(1 - removed_fractions, 1.0)[indices]


def convert_to_point_masses(dataset: Dataset, atoms: Atoms) -> PointMasses:
    """Return `atoms` in the data's units, each at a value that its rows have exactly.

    Inverting a logarithm or a period is inexact, so those axes take one more pass over `dataset`.
    """
    axis = dataset.axes[0]
    locations = axis.inverse_transform_values(atoms.locations)
    if axis.log or axis.period:
        task = partial(_find_recorded_values, axis, atoms)
        recorded: Floats = remove_log_transform(dataset).fold(task, np.fmin)
        locations = np.where(np.isnan(recorded), locations, recorded)
    return PointMasses(np.array(locations), np.array(atoms.probabilities))


def _find_recorded_values(axis: Axis, atoms: Atoms, chunk: Chunk) -> Floats:
    """Return the least value that is at each atom's location up to rounding error, or NaN."""
    values = chunk.values[:, 0]
    positions = axis.transform_values(values)
    indices = atoms.find_indices(positions)
    tolerance = 4 * np.spacing(axis.period) if axis.period else 0.0
    is_exact = (indices >= 0) & (np.abs(positions - atoms.locations[indices]) <= tolerance)
    recorded = np.full(len(atoms.locations), np.nan)
    np.fmin.at(recorded, indices[is_exact], values[is_exact])
    return recorded
