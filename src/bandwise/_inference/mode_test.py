"""A lower confidence bound on the number of modes, with their locations and brackets.

The bound is one more than the largest number of significant valleys that have a peak between each
two. See `valleys` for the statistics and `mode_calibration` for their critical values.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from bandwise._analysis.inference_sample import InferenceSample
from bandwise._errors import BandwiseError
from bandwise._inference.continuous_cdf import ContinuousCdf, build_continuous_cdf
from bandwise._inference.mode_calibration import CRITICAL_SCORES, compute_scores
from bandwise._inference.valleys import (
    TROUGH_STEPS,
    LatticeQuantiles,
    Valleys,
    compare_flanks,
    find_valleys,
    get_lattices,
)
from bandwise._numerics.parabola import find_parabola_vertex
from bandwise._summary.block_variance import BlockVariance
from bandwise._support import Axis
from bandwise._types import Floats, Ints

# A mode's location is the peak of a Gaussian kernel estimate between its two valleys. The
# bandwidth is a multiple of the shortest window that has a fraction 0.7 n^(-1/7) of the n rows
# there. The rate is optimal for a mode, and the factors are heuristic.
_WINDOW_FRACTION_FACTOR = 0.7
_BANDWIDTHS_PER_WINDOW = (0.6, 0.2)
_PEAK_QUANTILE_COUNT = 256
_PEAK_GRID_SIZE = 33
# Empirical; see benchmarks/inference_quality.py. It allows for the error of an estimated inflation.
_INFLATION_MARGIN = 1.5
_MAX_MAGNITUDE = 1e300  # so that widths and their multiples do not overflow


class SlopeMap(NamedTuple):
    """The z-scores of a fall into, and a rise out of, each trough of `quantiles.lattices`."""

    quantiles: LatticeQuantiles
    z_scores: Floats  # shape (2, troughs): falls, then rises
    flank_choices: Ints  # the index of the flank size that gave each z-score
    critical_z_scores: Floats  # for each trough; they hold the level jointly


class ModePositions(NamedTuple):
    """The modes in ascending order, on the transformed scale."""

    locations: Floats
    brackets: Floats  # shape (modes, 2)
    masses: Floats


@dataclass(frozen=True, eq=False)
class ModeEstimates:
    """The significant valleys of a continuous part. The modes' positions are computed lazily."""

    cdf: ContinuousCdf
    quantiles: LatticeQuantiles
    troughs: Ints  # the start indices, in ascending order of position
    axis: Axis
    data_range: tuple[float, float]
    level: float

    @cached_property
    def slopes(self) -> SlopeMap:
        """The map of slopes by position and scale."""
        z_scores = compare_flanks(self.quantiles)
        critical_z = _compute_critical_z(self.quantiles, z_scores, self.level)
        return SlopeMap(self.quantiles, z_scores.max(axis=1), z_scores.argmax(axis=1), critical_z)

    @cached_property
    def positions(self) -> ModePositions:
        """The location, bracket and mass of the mode between each two valleys."""
        cdf, probabilities = self.cdf, self.quantiles.lattices.probabilities
        ends = probabilities[np.c_[self.troughs, self.troughs + TROUGH_STEPS]]
        valleys = [_find_valley_floor(cdf, start, end) for start, end in ends]
        spans = np.r_[0.0, np.ravel(valleys), 1.0].reshape(-1, 2)  # of probability, for each mode
        locations = np.array([_locate_peak(cdf, start, end) for start, end in spans])
        brackets = _bracket_modes(
            self.slopes, locations, _find_outer_limits(cdf, spans, self.level)
        )
        masses = np.diff(np.r_[0.0, (spans[:-1, 1] + spans[1:, 0]) / 2, 1.0]) * cdf.mass
        if period := self.axis.period:
            shifts = np.floor(locations / period) * period
            locations, brackets = locations - shifts, brackets - shifts[:, None]
        else:  # spreading extends rounded values beyond their range
            locations = locations.clip(*self.data_range)
            brackets = np.c_[
                np.minimum(brackets[:, 0], locations), np.maximum(brackets[:, 1], locations)
            ]
            low, high = self.axis.reflection_bounds
            is_nonnegative = self.data_range[0] >= 0 and not self.axis.log
            brackets = brackets.clip(max(low, 0.0) if is_nonnegative else low, high)
        order = locations.argsort()
        return ModePositions(locations[order], brackets[order], masses[order])


NO_MODES = ModePositions(np.empty(0), np.empty((0, 2)), np.empty(0))


def run_mode_test(sample: InferenceSample, level: float) -> ModeEstimates | None:
    """Find the valleys that are significant at `level`. Return None if there are only atoms."""
    thresholds = sample.choose_thresholds()
    if (magnitude := np.abs(thresholds[[0, -1]]).max()) > _MAX_MAGNITUDE:
        raise BandwiseError(
            f"x has a value of magnitude {magnitude:g}, and the limit is {_MAX_MAGNITUDE:g}. "
            "Rescale x."
        )
    cdf = build_continuous_cdf(sample.compute_sums(thresholds), sample.ties, sample.axis.period)
    if cdf is None:
        return None
    quantiles = _evaluate_on_lattices(cdf, sample)
    valleys = find_valleys(quantiles, compare_flanks(quantiles))
    critical_score = CRITICAL_SCORES.get_normal_scale_value(cdf.effective_size, 1 - level)
    troughs = _choose_troughs(quantiles, valleys, compute_scores(valleys.features) > critical_score)
    data_range = float(thresholds[0]), float(thresholds[-1])
    return ModeEstimates(cdf, quantiles, troughs, sample.axis, data_range, level)


def _evaluate_on_lattices(cdf: ContinuousCdf, sample: InferenceSample) -> LatticeQuantiles:
    lattices = get_lattices(cdf.effective_size)
    variances: Floats | float = 1 / cdf.effective_size
    if np.abs(cdf.variances * cdf.effective_size - cdf.probabilities).max() > 1e-9:
        variances = np.interp(lattices.probabilities, cdf.probabilities, cdf.variances)
    inflations = None
    if block_variance := BlockVariance.from_diagnosis(sample.dependence):
        # The blocks' variance includes that of repeated rows, which `cdf` already has.
        repeat_factor = max(sample.statistics.n_eff * cdf.mass / cdf.effective_size, 1.0)
        inflations = block_variance.compute_contrast_inflation(TROUGH_STEPS * lattices.steps)
        inflations *= 1 + _INFLATION_MARGIN / block_variance.degrees_of_freedom
        inflations = np.maximum(inflations / repeat_factor, 1.0)
    positions = cdf.compute_quantiles(lattices.probabilities)
    return LatticeQuantiles(lattices, positions, variances, inflations)


def _choose_troughs(
    quantiles: LatticeQuantiles, valleys: Valleys, is_significant: np.ndarray
) -> Ints:
    """Return the start indices of a largest set of troughs that have their flanks between them."""
    edges = valleys.edges[:, is_significant]
    left, _, start, end, _, right = quantiles.lattices.probabilities[edges]

    def select_following(index: int) -> np.ndarray:
        return (start >= right[index]) & (left >= end[index])

    chosen: list[int] = []
    is_available = np.ones(len(start), bool)
    while is_available.any():  # the earliest end first, as in interval scheduling
        chosen.append(int(np.where(is_available, right, np.inf).argmin()))
        is_available = select_following(chosen[-1])
    # That order favors troughs on a falling slope. Move each to the lowest compatible density.
    sparsity = (quantiles.positions[edges[3]] - quantiles.positions[edges[2]]) / (end - start)
    for rank in reversed(range(len(chosen))):
        is_available = select_following(chosen[rank - 1]) if rank else np.ones(len(start), bool)
        for following in chosen[rank + 1 : rank + 2]:
            is_available &= (right <= start[following]) & (end <= left[following])
        chosen[rank] = int(np.where(is_available, sparsity, -1).argmax())
    return edges[2, chosen]


def _compute_critical_z(quantiles: LatticeQuantiles, z_scores: Floats, level: float) -> Floats:
    """Return Bonferroni thresholds, with the error rate divided equally among the lattices."""
    _, trough_counts = np.unique(quantiles.lattices.first_indices, return_counts=True)
    test_counts = trough_counts * len(trough_counts) * math.prod(z_scores.shape[:-1])
    thresholds = [-NormalDist().inv_cdf((1 - level) / count) for count in test_counts.tolist()]
    return np.repeat(thresholds, trough_counts)


def _find_valley_floor(cdf: ContinuousCdf, start: float, end: float) -> tuple[float, float]:
    """Return the probabilities about a gap that spans over half a trough, or else its middle."""
    first, last = cdf.probabilities.searchsorted([start, end])
    gaps = np.diff(cdf.positions[max(first - 1, 0) : last + 1])
    index = max(first - 1, 0) + int(gaps.argmax())
    if len(gaps) > 1 and gaps.max() > gaps.sum() / 2:
        low, high = cdf.probabilities[index : index + 2] + np.array([-1e-12, 1e-12])
        return max(low, start), min(high, end)
    return (start + end) / 2, (start + end) / 2


def _locate_peak(cdf: ContinuousCdf, start: float, end: float) -> float:
    """Return the location of the highest density between the probabilities `start` and `end`."""
    count = _PEAK_QUANTILE_COUNT
    points = cdf.compute_quantiles(start + (end - start) * np.arange(0.5, count) / count)
    row_count = max(cdf.effective_size * (end - start), 1.0)
    window = max(round(count * _WINDOW_FRACTION_FACTOR * row_count ** (-1 / 7)), 2)
    first = int((points[window:] - points[:-window]).argmin())
    origin, width = points[first], points[first + window] - points[first]
    if not width > 0:
        return float(origin)
    # Reflect at the ends of the sample, so that a decreasing density peaks at its start.
    with np.errstate(over="ignore"):
        low, high = (cdf.positions[[0, -1]] - origin) / width
        points = (points - origin) / width
    grid = np.linspace(max(points[0], -1), min(points[-1], 2), _PEAK_GRID_SIZE)
    points = np.r_[points, 2 * low - points, 2 * high - points]
    points = points[np.abs(points) < 4]
    # A peak at an end may be one near it that was oversmoothed, so try a narrower kernel.
    for bandwidth in _BANDWIDTHS_PER_WINDOW:
        heights = np.exp(-0.5 * ((grid[:, None] - points) / bandwidth) ** 2).sum(axis=1)
        index = int(heights.argmax())
        if 0 < index < len(grid) - 1:
            break
    offset = (
        find_parabola_vertex(*-heights[index - 1 : index + 2])[0]
        if 0 < index < len(grid) - 1
        else 0
    )
    return float(origin + width * (grid[index] + offset * (grid[1] - grid[0])))


def _find_outer_limits(cdf: ContinuousCdf, spans: Floats, level: float) -> Floats:
    """Return the positions of `spans`, with the outer ends moved to where the support may end."""
    positions = cdf.compute_quantiles(spans.ravel())
    # The gap between a support's end and the nearest row is exponential, with the mean spacing.
    tail_mass = min(10 / cdf.effective_size, 0.5)
    tail_widths = positions[[0, -1]] - cdf.compute_quantiles(np.array([tail_mass, 1 - tail_mass]))
    positions[[0, -1]] -= math.log((1 - level) / 2) * tail_widths / tail_mass / cdf.effective_size
    return positions.reshape(-1, 2)


def _bracket_modes(slopes: SlopeMap, locations: Floats, limits: Floats) -> Floats:
    """Narrow each mode's limits to the last significant rise, and the first significant fall."""
    positions, lattices = slopes.quantiles.positions, slopes.quantiles.lattices
    brackets = limits.copy()
    falls, rises = map(np.flatnonzero, slopes.z_scores > slopes.critical_z_scores)
    # A slope tells about a mode only if both of its windows lie between that mode's limits.
    starts = positions[lattices.trough_starts[rises]]
    ends = positions[lattices.flank_ends[1, slopes.flank_choices[1, rises], rises]]
    modes = limits[1:, 0].searchsorted(ends)
    is_before = starts <= locations[modes]
    np.maximum.at(brackets[:, 0], modes[is_before], starts[is_before])
    starts = positions[lattices.flank_starts[0, slopes.flank_choices[0, falls], falls]]
    ends = positions[lattices.trough_starts[falls] + TROUGH_STEPS]
    modes = limits[:-1, 1].searchsorted(starts, "right")
    is_after = ends >= locations[modes]
    np.minimum.at(brackets[:, 1], modes[is_after], ends[is_after])
    return brackets
