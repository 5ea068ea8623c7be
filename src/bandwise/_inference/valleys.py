"""Candidate valleys of a density, and the features that measure the evidence for each.

A candidate is a window of probability levels, the trough, with a flank on each side. A unimodal
density cannot be lower on the trough than on both flanks. Each comparison of two windows is the
signed root of a Poisson likelihood ratio, so it is about standard normal where the density is flat,
even for a few rows.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from bandwise._types import Floats, Ints

# Windows lie on a ladder of lattices of probability levels. Lengths below are in lattice steps.
TROUGH_STEPS = 3
_FLANK_STEPS = np.array([1, 2, 4, 8, 16])[:, None]
_GAP_STEPS = np.array([0, 1, 1, 1, 1])[:, None]  # between the trough and the flank
_COARSEST_STEP_COUNT = 7
_LATTICE_RATIO = 1.5
# To bound the cost, lattices finer than this, or than 10 sqrt(n), cover only the two tails.
_MAX_FULL_STEP_COUNT = 620
_TAIL_STEP_COUNT = 22
_MAX_STEPS_PER_ROW = 2  # in the tails, so that a trough can be a single gap
_MAX_STEP_COUNT = 1e7
_MIN_FLANK_Z = 1.0  # a trough is a candidate if both flanks exceed it by this z-score

FEATURE_NAMES = (
    "weak_z",  # the smaller of the two flank-against-trough z-scores
    "imbalance_low",  # the larger z-score's excess over it, as three linear pieces
    "imbalance_middle",
    "imbalance_high",
    "log_mass",  # of the trough
    "log_mass_squared",
    "weak_outer_z",  # each flank against the window beyond it: whether the flank is a peak
    "strong_outer_z",
    "weak_log_ratio",  # each flank's mass over the trough's
    "strong_log_ratio",
    "centrality",  # twice the mass between the trough and the nearer end of the sample
)


class Lattices(NamedTuple):
    """The concatenated lattices, and every trough on them, as indices into `probabilities`."""

    probabilities: Floats
    steps: Floats  # the probability step of each point's lattice
    first_indices: Ints  # for each trough, the ends of its lattice
    last_indices: Ints
    trough_starts: Ints
    flank_starts: Ints  # shape (2, flank sizes, troughs); the left flanks come first
    flank_ends: Ints


class LatticeQuantiles(NamedTuple):
    """A sample at the points of `lattices`."""

    lattices: Lattices
    positions: Floats
    # The cumulative sum of squared normalized weights; a float is its constant slope, 1 / n.
    cumulative_variances: Floats | float
    inflations: Floats | None = None  # at each point, the variance factor of serial dependence

    def compare_windows(self, start: Ints, end: Ints, base_start: Ints, base_end: Ints) -> Floats:
        """Return z-scores of the density on (start, end) against that on the base window."""
        probabilities, positions = self.lattices.probabilities, self.positions
        mass = probabilities.take(end) - probabilities.take(start)
        base_mass = probabilities.take(base_end) - probabilities.take(base_start)
        width = positions.take(end) - positions.take(start)
        base_width = positions.take(base_end) - positions.take(base_start)
        total_mass = mass + base_mass
        with np.errstate(all="ignore"):
            width /= base_width / base_mass  # now the mass that the base's density would give
            deviance = mass * np.log(mass / width)
            deviance += total_mass * np.log((width + base_mass) / total_mass)
            variances = self.cumulative_variances
            if isinstance(variances, float):
                deviance *= 2 / variances
            else:
                variance = variances[end] - variances[start]
                variance = variance + (variances[base_end] - variances[base_start])
                deviance *= 2 * total_mass / variance
            if self.inflations is not None:
                deviance /= self.inflations[base_start]
        # An empty window, or one that float64 cannot resolve, gives NaN and is no evidence.
        return np.copysign(np.sqrt(np.fmax(deviance, 0)), mass - width)


class Valleys(NamedTuple):
    """Candidate valleys. `edges` has the lattice indices of the flanks and the trough, in order."""

    edges: Ints  # shape (6, candidates): start and end of the left flank, trough and right flank
    features: Floats  # shape (len(FEATURE_NAMES), candidates)


def get_lattices(effective_size: float) -> Lattices:
    """Return the lattices for a sample of this size."""

    def count_lattices(max_step_count: float) -> int:
        return max(int(math.log(max_step_count / _COARSEST_STEP_COUNT, _LATTICE_RATIO)), 0) + 1

    max_full_steps = min(effective_size, 10 * math.sqrt(effective_size), _MAX_FULL_STEP_COUNT)
    return _build_lattices(
        count_lattices(max_full_steps),
        count_lattices(min(_MAX_STEPS_PER_ROW * effective_size, _MAX_STEP_COUNT)),
    )


@lru_cache(maxsize=16)
def _build_lattices(full_count: int, total_count: int) -> Lattices:
    segments = []
    for index in range(total_count):
        step_count = round(_COARSEST_STEP_COUNT * _LATTICE_RATIO**index)
        if index < full_count or step_count <= 2 * _TAIL_STEP_COUNT:
            segments.append(np.arange(step_count + 1) / step_count)
        else:
            tail = np.arange(_TAIL_STEP_COUNT + 1) / step_count
            segments += [tail, 1 - tail[::-1]]
    sizes = np.array([len(segment) for segment in segments])
    last = np.repeat(sizes.cumsum() - 1, sizes)
    first = last + 1 - np.repeat(sizes, sizes)
    indices = np.arange(len(last))
    starts = indices[(indices > first) & (indices + TROUGH_STEPS < last)]
    first, last = first[starts], last[starts]
    left_ends, right_starts = starts - _GAP_STEPS, starts + TROUGH_STEPS + _GAP_STEPS
    return Lattices(
        probabilities=np.concatenate(segments),
        steps=np.repeat([segment[1] - segment[0] for segment in segments], sizes),
        first_indices=first,
        last_indices=last,
        trough_starts=starts,
        flank_starts=np.clip([left_ends - _FLANK_STEPS, right_starts], first, last),
        flank_ends=np.clip([left_ends, right_starts + _FLANK_STEPS], first, last),
    )


def compare_flanks(quantiles: LatticeQuantiles) -> Floats:
    """Return the z-score of each flank against its trough, in the shape of `flank_starts`."""
    lattices = quantiles.lattices
    starts = lattices.trough_starts
    sides = zip(lattices.flank_starts, lattices.flank_ends, strict=True)
    return np.array(
        [quantiles.compare_windows(*side, starts, starts + TROUGH_STEPS) for side in sides]
    )


def find_valleys(quantiles: LatticeQuantiles, z_scores: Floats) -> Valleys:
    """Return the candidate valleys, each with the flanks that have the largest `z_scores`."""
    lattices = quantiles.lattices
    starts = lattices.trough_starts
    max_z_scores = z_scores.max(axis=1)
    candidates = np.flatnonzero(max_z_scores.min(axis=0) > _MIN_FLANK_Z)
    starts, flank_z = starts[candidates], max_z_scores[:, candidates]
    choice = [[0], [1]], z_scores[..., candidates].argmax(axis=1), candidates
    flank_starts, flank_ends = lattices.flank_starts[choice], lattices.flank_ends[choice]

    flank_steps = flank_ends - flank_starts
    gaps, outer_steps = flank_steps > 1, np.maximum(flank_steps, TROUGH_STEPS)
    outer_starts = np.array([flank_starts[0] - gaps[0] - outer_steps[0], flank_ends[1] + gaps[1]])
    limits = lattices.first_indices[candidates], lattices.last_indices[candidates]
    outer_z = -quantiles.compare_windows(
        outer_starts.clip(*limits),
        (outer_starts + outer_steps).clip(*limits),
        flank_starts,
        flank_ends,
    )

    by_side = np.array([flank_z, outer_z.clip(-1, 4), np.log(flank_steps / TROUGH_STEPS)])
    weak_first = np.where(flank_z[0] < flank_z[1], by_side, by_side[:, ::-1])
    weak_z, strong_z = np.minimum(weak_first[0], 1e6)
    imbalance = strong_z - weak_z
    log_mass = np.log(TROUGH_STEPS * np.maximum(lattices.steps[starts], 1 / _MAX_FULL_STEP_COUNT))
    probabilities = lattices.probabilities
    features = [
        weak_z,
        np.minimum(imbalance, 0.7),
        (imbalance - 0.7).clip(0, 1.3),
        (imbalance - 2).clip(0, 3),
        log_mass,
        log_mass**2 / 4,
        *weak_first[1],
        *weak_first[2],
        2 * np.minimum(probabilities[starts], 1 - probabilities[starts + TROUGH_STEPS]),
    ]
    edges = [flank_starts[0], flank_ends[0], starts, starts + TROUGH_STEPS]
    return Valleys(np.array([*edges, flank_starts[1], flank_ends[1]]), np.array(features))
