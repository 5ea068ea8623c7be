"""The results of a tie diagnosis in the forms that estimates use: findings and intervals."""

import numpy as np

from bandwise._data import Chunk
from bandwise._data.dataset import EMPTY_ARRAY
from bandwise._numerics.unique_rows import find_run_starts
from bandwise._summary.value_counts import ValueCounts, count_unique_values
from bandwise._support import UNBOUNDED_AXIS, Axis
from bandwise._ties.detection import diagnose_ties
from bandwise._ties.diagnosis import NO_TIES, TieDiagnosis
from bandwise._ties.findings import (
    NO_ATOMS,
    NO_FINDINGS,
    Atoms,
    BoundaryLevel,
    TieFindings,
    WeightedIntervals,
)
from bandwise._types import Floats, Ints

# Heuristic: at these fractions of a step, or of the median uneven level, a Gaussian kernel still
# leaves a ripple of about 1%.
_MIN_BANDWIDTH_PER_STEP, _MIN_BANDWIDTH_PER_UNEVEN_LEVEL = 0.5, 0.75
_SAMPLED_RANGE_MARGIN = 0.25  # of a cluster's width, for its rows that the sample missed
_MIN_INTERVAL_FRACTION = 1e-9


def summarize_ties(
    value_counts: ValueCounts,
    diagnosis: TieDiagnosis,
    axis: Axis,
    weight_sum: float,
    repeat_factor: float = 1.0,
    scale: float = 1.0,
) -> TieFindings:
    """Return the findings of `diagnosis`, with values and lengths divided by `scale`."""
    if diagnosis is NO_TIES:
        return NO_FINDINGS
    if diagnosis.is_plain:
        return summarize_rounding(diagnosis.step / scale, repeat_factor)
    resolution = diagnosis.compute_resolution(value_counts.counts) / scale
    ratio = _MIN_BANDWIDTH_PER_STEP if diagnosis.step else _MIN_BANDWIDTH_PER_UNEVEN_LEVEL
    heaping_period = 0.0
    if diagnosis.layers and diagnosis.layers[-1].period:
        heaping_period = diagnosis.layers[-1].compute_width_quantile(value_counts.counts, 0.5)
    atoms, boundary_levels = NO_ATOMS, []
    if diagnosis.has_exclusions:
        values = value_counts.values / scale
        atoms = _build_atoms(value_counts._replace(values=values), diagnosis, axis, weight_sum)
        beyond_bounds = diagnosis.exclusions.beyond_bounds
        for first, last in zip(*_find_ranges(beyond_bounds, diagnosis.level_starts), strict=True):
            low, high = values[[first, last]].tolist()
            boundary_levels.append(BoundaryLevel(low, high, 1 - float(beyond_bounds[first])))
    return TieFindings(
        diagnosis.step / scale,
        resolution,
        ratio * resolution,
        heaping_period / scale,
        atoms,
        tuple(boundary_levels),
        repeat_factor,
    )


def summarize_rounding(step: float, repeat_factor: float) -> TieFindings:
    """Return the findings for duplicate rows and even rounding to `step`, which may be 0."""
    if not step and repeat_factor == 1:
        return NO_FINDINGS
    return TieFindings(step, step, _MIN_BANDWIDTH_PER_STEP * step, repeat_factor=repeat_factor)


def find_atom_ranges(values: Floats, diagnosis: TieDiagnosis) -> tuple[Ints, Ints, Floats, Floats]:
    """Return each atom's first and last index into `values`, and the range of values it covers."""
    firsts, lasts = _find_ranges(diagnosis.exclusions.at_atoms, diagnosis.cluster_starts)
    low, high = values[firsts], values[lasts]
    margins = (high - low) * (_SAMPLED_RANGE_MARGIN if diagnosis.is_sampled else 0.0)
    return firsts, lasts, low - margins, high + margins


def _find_ranges(fractions: Floats, group_starts: Ints | None) -> tuple[Ints, Ints]:
    """Return the first and last index with a positive fraction in each group of values."""
    indices = fractions.nonzero()[0]
    if group_starts is None or not len(indices):
        return indices, indices
    starts = find_run_starts(group_starts.searchsorted(indices, "right"))
    return indices[starts], indices[np.append(starts[1:], len(indices)) - 1]


def _build_atoms(
    value_counts: ValueCounts, diagnosis: TieDiagnosis, axis: Axis, weight_sum: float
) -> Atoms:
    values, counts = value_counts.values, value_counts.counts
    firsts, lasts, low, high = find_atom_ranges(values, diagnosis)
    fractions, locations = diagnosis.exclusions.at_atoms[firsts], values[firsts]
    weights = value_counts.weight_sums[firsts]
    for atom in np.flatnonzero(lasts > firsts).tolist():  # a cluster is located at its median
        members = slice(firsts[atom], lasts[atom] + 1)
        ranks = counts[members].cumsum()
        locations[atom] = values[members][ranks.searchsorted(ranks[-1] / 2)]
        weights[atom] = value_counts.weight_sums[members].sum()
    atoms = Atoms(locations, low, high, fractions, fractions * weights / weight_sum)
    if not axis.period:
        return atoms
    # Unwrapping added a period to some values, which may have changed their last bits.
    shifts, tolerance = locations - locations % axis.period, 2 * np.spacing(2 * axis.period)
    atoms = Atoms(
        locations - shifts, low - shifts - tolerance, high - shifts + tolerance, *atoms[3:]
    )
    order = atoms.locations.argsort()
    return Atoms(*(column[order] for column in atoms))


def spread_value_counts(value_counts: ValueCounts, diagnosis: TieDiagnosis) -> WeightedIntervals:
    """Return the continuous part of `value_counts` as weighted intervals, without the atoms."""
    values, radius = value_counts.values, diagnosis.step / 2
    base_fractions = diagnosis.compute_base_fractions(len(values))
    layers = [layer[:3] for layer in diagnosis.layers]
    if diagnosis.has_exclusions:  # spikes that are not atoms are part of the density
        total, at_atoms, beyond_bounds = diagnosis.exclusions
        base_fractions += total - at_atoms - beyond_bounds
    if layers and not diagnosis.layers[0].period:
        layers[0] = (layers[0][0] + base_fractions, *layers[0][1:])
    else:
        layers.insert(0, (base_fractions, values - radius, values + radius))
    fractions, low, high = map(np.concatenate, zip(*layers, strict=True))
    retained = np.flatnonzero(fractions > _MIN_INTERVAL_FRACTION)
    indices = retained % len(values)
    counts, weights, squares = (fractions[retained] * sums[indices] for sums in value_counts[2:])
    return WeightedIntervals(low[retained], high[retained], counts, weights, squares, indices)


def compute_value_intervals(
    values: Floats, axis: Axis = UNBOUNDED_AXIS, counts: Floats = EMPTY_ARRAY
) -> tuple[Floats, Floats]:
    """Diagnose one column without missing values, and return (low, high) for each of its rows.

    The rows at a heaped value are divided between its intervals in proportion. A row that was
    recorded exactly, or belongs to an atom, has low == high.
    """
    value_counts = count_unique_values(Chunk(values[:, None], counts=counts))
    diagnosis = diagnose_ties(value_counts, axis)
    if not diagnosis.is_rounded:
        return values, values
    intervals = spread_value_counts(value_counts, diagnosis)
    low, high, indices = intervals.low, intervals.high, intervals.value_indices
    interval_counts = intervals.counts
    if diagnosis.has_exclusions:
        _, at_atoms, beyond_bounds = diagnosis.exclusions
        atoms = at_atoms.nonzero()[0]
        interval_counts = interval_counts / (1 - beyond_bounds[indices])
        interval_counts = np.append(interval_counts, (at_atoms * value_counts.counts)[atoms])
        low, high = (np.append(ends, value_counts.values[atoms]) for ends in (low, high))
        indices = np.append(indices, atoms)
    # Rows and intervals are both ordered by value, and matched by their cumulative counts.
    order, row_order = indices.argsort(kind="stable"), values.argsort()
    row_counts = counts[row_order] if len(counts) else np.ones(len(values))
    ranks = row_counts.cumsum() - row_counts / 2
    matches = np.empty(len(values), np.intp)
    matches[row_order] = order[interval_counts[order].cumsum()[:-1].searchsorted(ranks)]
    return low[matches], high[matches]
