"""A test of equal distributions, and the intervals on which two samples differ.

The statistic is the weighted harmonic mean of the p-values of many simple tests: of location, of
scale, and of the probability of each window, tail and atom. All depend only on the pooled ranks,
so one table gives the null distribution for every continuous density. Ties make it conservative.
"""

import math
from functools import lru_cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from bandwise._analysis.inference_sample import InferenceSample
from bandwise._inference.continuous_cdf import find_circle_cut
from bandwise._inference.two_sample_calibration import TOTAL_EVIDENCE, WINDOW_EVIDENCE
from bandwise._summary.block_variance import BlockVariance, convert_t_to_z
from bandwise._summary.cumulative_sums import VARIANCE, WEIGHT, CumulativeSums
from bandwise._types import Floats, Ints

# The prior weight of each family of tests. They are heuristic; benchmarks/inference_quality.py
# measures the resulting power.
_SCORE_WEIGHTS = np.array([0.27, 0.18])  # location and scale
_WINDOW_WEIGHT, _TAIL_WEIGHT, _CENTRAL_WEIGHT, _ATOM_WEIGHT = 0.3, 0.15, 0.1, 0.15
_WINDOW_RATIO = math.sqrt(2)
_STEPS_PER_WINDOW = 4
_MIN_WINDOW_ROWS = 5
_MIN_WINDOW_MASS = 1 / 512  # bounds the cost; tails continue below it
_MAX_NORMAL_SCORE = 2.5  # clipping keeps the score tests near normal in small samples
_MAX_JOINED_GAP = 0.15  # as a fraction of the probability of the two intervals
_SAME_LEVEL_TOLERANCE = 1e-3  # in rounding steps: absorbs float32 and conversion errors


class SampleCounts(NamedTuple):
    """One sample at the pooled thresholds."""

    sums: CumulativeSums
    block_variance: BlockVariance | None = None
    block_cells: Floats | None = None  # cumulative weights, of shape (2, blocks, thresholds)
    repeat_factor: float = 1.0

    @property
    def effective_size(self) -> float:
        """The number of independent, equally weighted rows, before serial dependence."""
        return 1 / float(self.sums.through[VARIANCE, -1])

    def compute_inflation(self, scores: Floats, score_variances: Floats) -> Floats | float:
        """Return the serial inflation of the mean of each column of per-threshold `scores`."""
        if self.block_variance is None or self.block_cells is None:
            return 1.0
        block_sums = np.diff(self.block_cells[1], prepend=0) @ scores
        variances = self.block_variance.compute_variances(block_sums)
        inflation = self.block_variance.compute_inflation(variances, score_variances)
        return np.maximum(inflation / self.repeat_factor, 1.0)


class Evidence(NamedTuple):
    """The windows from threshold `first` to `last`, and the evidence from all tests."""

    first: Ints
    last: Ints
    z_scores: Floats  # positive where x has more probability than y
    window_evidence: Floats  # log(prior weight / p-value)
    total: float  # log of the sum of prior weight / p-value, over all tests
    size: float  # the pooled size of two equal samples with the same variance
    pooled_cdf: tuple[Floats, Floats]  # below, and through, each threshold


class DifferenceEstimates(NamedTuple):
    """The result of the test, on the transformed scale."""

    pvalue: float
    intervals: Floats  # shape (count, 2), closed and ascending
    signs: Ints
    probabilities: Floats  # shape (count, 2): of each interval, under x and under y
    counts: tuple[SampleCounts, SampleCounts]


def run_two_sample_test(
    x: InferenceSample, y: InferenceSample, level: float
) -> DifferenceEstimates:
    """Test whether `x` and `y` have one distribution, and locate their differences."""
    thresholds = np.union1d(x.choose_thresholds(), y.choose_thresholds())
    counts = [_count_sample(sample, thresholds) for sample in (x, y)]
    resolution = min(x.ties.resolution, y.ties.resolution)
    starts = np.flatnonzero(
        np.diff(thresholds, prepend=-np.inf) > _SAME_LEVEL_TOLERANCE * resolution
    )
    atom_locations = np.union1d(x.ties.atoms.locations, y.ties.atoms.locations)
    counts = [_merge_thresholds(sample, starts) for sample in counts]
    atom_indices = thresholds[starts].searchsorted(atom_locations, "right") - 1
    if period := x.axis.period:
        masses = np.add(*(np.diff(sample.sums.through[WEIGHT], prepend=0) for sample in counts))
        cut = int(
            thresholds[starts].searchsorted(find_circle_cut(thresholds[starts], masses, period))
        )
        counts = [_rotate_circle(sample, cut, period) for sample in counts]
        atom_indices = (atom_indices - cut) % len(starts)

    evidence = compute_evidence(counts[0], counts[1], np.unique(atom_indices))
    pvalue = TOTAL_EVIDENCE.compute_log_scale_pvalue(evidence.size, evidence.total)
    first, last, signs = _choose_intervals(evidence, level, pvalue <= 1 - level)
    probabilities = np.transpose([_sum_windows(sample.sums, first, last) for sample in counts])
    intervals = counts[0].sums.thresholds[np.c_[first, last]]
    if period:
        intervals -= np.floor(intervals[:, :1] / period) * period
    order = intervals[:, 0].argsort()
    return DifferenceEstimates(
        pvalue, intervals[order], signs[order], probabilities[order], (counts[0], counts[1])
    )


def _count_sample(sample: InferenceSample, thresholds: Floats) -> SampleCounts:
    sums = sample.compute_sums(thresholds)
    block_variance = BlockVariance.from_diagnosis(sample.dependence)
    if block_variance is None:
        return SampleCounts(sums)
    cells = [
        block_variance.compute_cumulative_weights(thresholds, side) for side in ("left", "right")
    ]
    repeat_factor = max(sample.statistics.n_eff * sums.through[VARIANCE, -1], 1.0)
    return SampleCounts(sums, block_variance, np.array(cells), repeat_factor)


def _merge_thresholds(counts: SampleCounts, starts: Ints) -> SampleCounts:
    """Merge each run of thresholds that begins at an index in `starts`."""
    sums, cells = counts.sums, counts.block_cells
    ends = np.r_[starts[1:], len(sums.thresholds)] - 1
    return counts._replace(
        sums=CumulativeSums(sums.thresholds[starts], sums.below[:, starts], sums.through[:, ends]),
        block_cells=None if cells is None else np.array([cells[0][:, starts], cells[1][:, ends]]),
    )


def _rotate_circle(counts: SampleCounts, cut: int, period: float) -> SampleCounts:
    """Return the counts accumulated from the threshold with index `cut`."""

    def rotate_sums(pair: Floats) -> Floats:
        rotated = np.concatenate([pair[..., cut:], pair[..., :cut] + pair[1, :, -1:]], axis=-1)
        return rotated - pair[0, :, cut : cut + 1]

    sums, cells = counts.sums, counts.block_cells
    thresholds = np.r_[sums.thresholds[cut:], sums.thresholds[:cut] + period]
    return counts._replace(
        sums=CumulativeSums(thresholds, *rotate_sums(np.array([sums.below, sums.through]))),
        block_cells=None if cells is None else rotate_sums(cells),
    )


def compute_evidence(x: SampleCounts, y: SampleCounts, atom_indices: Ints) -> Evidence:
    """Run all tests on two samples that were counted at the same thresholds."""
    x_fraction = x.effective_size / (x.effective_size + y.effective_size)
    size = 4 * x_fraction * y.effective_size
    below = x_fraction * x.sums.below[WEIGHT] + (1 - x_fraction) * y.sums.below[WEIGHT]
    through = x_fraction * x.sums.through[WEIGHT] + (1 - x_fraction) * y.sums.through[WEIGHT]
    midranks = (below + through) / 2

    scale_count = max(int(math.log(size / _MIN_WINDOW_ROWS / 2, _WINDOW_RATIO)), 0) + 1
    starts, ends, weights = _build_windows(scale_count)
    first = np.r_[midranks.searchsorted(starts), atom_indices]
    last = np.r_[midranks.searchsorted(ends, "right") - 1, atom_indices]
    weights = np.r_[weights, np.full(len(atom_indices), _ATOM_WEIGHT / max(len(atom_indices), 1))]
    # A window that falls inside one tied value becomes that value.
    is_empty = first > last
    containing = through.searchsorted((starts + ends)[is_empty[: len(starts)]] / 2)
    first[is_empty] = last[is_empty] = containing.clip(max=len(through) - 1)

    z_scores = _compare_windows(x, y, first, last, x_fraction)
    window_evidence = np.log(weights) + _compute_log_inverse_pvalue(z_scores)
    score_z = _compare_scores(x, y, through, x_fraction)
    score_evidence = np.log(_SCORE_WEIGHTS) + _compute_log_inverse_pvalue(score_z)
    evidence = np.r_[window_evidence, score_evidence]
    total = evidence.max() + math.log(np.exp(evidence - evidence.max()).sum())
    if len(atom_indices):  # the other prior weights already sum to 1
        total -= math.log1p(_ATOM_WEIGHT)
    return Evidence(first, last, z_scores, window_evidence, float(total), size, (below, through))


@lru_cache(maxsize=32)
def _build_windows(scale_count: int) -> tuple[Floats, Floats, Floats]:
    """Return the start, end and prior weight of each window of pooled probability."""
    masses = 0.5 / _WINDOW_RATIO ** np.arange(scale_count)
    window_masses = masses[masses >= _MIN_WINDOW_MASS]
    families = []
    for mass in window_masses:
        starts = np.linspace(0, 1 - mass, round(_STEPS_PER_WINDOW * (1 - mass) / mass) + 1)
        families.append((starts, starts + mass, _WINDOW_WEIGHT / len(window_masses)))
    zeros = np.zeros(scale_count)
    families += [
        (np.r_[zeros, 1 - masses], np.r_[masses, zeros + 1], _TAIL_WEIGHT),
        (masses / 2, 1 - masses / 2, _CENTRAL_WEIGHT),
    ]
    columns = [
        (starts, ends, np.full(len(ends), weight / len(ends))) for starts, ends, weight in families
    ]
    starts, ends, weights = np.concatenate(columns, axis=1)
    return starts, ends, weights


def _sum_windows(sums: CumulativeSums, first: Ints, last: Ints) -> Floats:
    return (sums.through[WEIGHT, last] - sums.below[WEIGHT, first]).clip(0, 1)


def _compare_windows(
    x: SampleCounts, y: SampleCounts, first: Ints, last: Ints, x_fraction: float
) -> Floats:
    """Return z-scores for equal probabilities of each window.

    Pearson's statistic is too large for a rare window in a small sample, and the likelihood ratio
    for an empty one, so the smaller of the two is used.
    """
    observed = np.array([_sum_windows(sample.sums, first, last) for sample in (x, y)])
    pooled = x_fraction * observed[0] + (1 - x_fraction) * observed[1]
    variances = np.array(
        [sample.sums.compute_unit_variances(first, last, pooled) for sample in (x, y)]
    )
    if x.block_variance or y.block_variance:
        variances *= _compute_window_inflations(x, y, first, last, pooled)
    sizes = 1 / variances
    pooled = ((sizes * observed).sum(axis=0) / sizes.sum(axis=0)).clip(1e-300, 1 - 1e-15)
    deviance = sum(
        actual * np.log(np.maximum(actual, 1e-300) / expected)
        for actual, expected in ((observed, pooled), (1 - observed, 1 - pooled))
    )
    difference = observed[0] - observed[1]
    pearson = difference**2 / (pooled * (1 - pooled)) / variances.sum(axis=0)
    squares = np.minimum(pearson, 2 * (sizes * deviance).sum(axis=0)).clip(0)
    return _adjust_for_block_count(np.copysign(np.sqrt(squares), difference), x, y, variances)


def _compute_window_inflations(
    x: SampleCounts, y: SampleCounts, first: Ints, last: Ints, pooled: Floats
) -> Floats:
    """Return the serial inflation of each window's weight, in shape (2, windows).

    A sample with few rows in a window underestimates it. So it is at least the mean for windows of
    that size, and is raised toward the other sample's if both are series.
    """
    excesses, times = np.zeros((2, len(first))), np.zeros((2, 1))
    for index, sample in enumerate((x, y)):
        estimator, cells = sample.block_variance, sample.block_cells
        if estimator is None or cells is None:
            continue
        mass = _sum_windows(sample.sums, first, last)
        variances = estimator.compute_variances(cells[1][:, last] - cells[0][:, first])
        inflations = estimator.compute_inflation(variances, (mass * (1 - mass)).clip(1e-12))
        typical = estimator.compute_contrast_inflation(np.minimum(pooled, 1 - pooled).clip(1e-9))
        excesses[index], times[index] = np.maximum(inflations, typical) - 1, estimator.excess_time
    if times.all():
        borrowed = excesses[::-1] * np.minimum(times / times[::-1], 1)
        excesses = np.maximum(excesses, (excesses + borrowed) / 2)
    return np.maximum((1 + excesses) / [[x.repeat_factor], [y.repeat_factor]], 1.0)


def _compare_scores(x: SampleCounts, y: SampleCounts, through: Floats, x_fraction: float) -> Floats:
    """Return z-scores for equal means of the pooled normal scores, and of their squares."""
    pooled = np.diff(through, prepend=0)
    normal_scores = np.interp(through - pooled / 2, *_get_normal_quantiles())
    scores = np.array([normal_scores, normal_scores**2])
    scores -= (scores @ pooled)[:, None]
    score_variances = scores**2 @ pooled
    means, variances = [], []
    for sample in (x, y):
        masses, cell_variances = np.diff(sample.sums.through[:2], prepend=0)
        means.append(scores @ masses)
        # The pooled variance, corrected for weights that vary with the value.
        with np.errstate(all="ignore"):
            variance = score_variances * (scores**2 @ cell_variances) / (scores**2 @ masses)
        variance = np.where(variance > 0, variance, score_variances / sample.effective_size)
        variance = variance * sample.compute_inflation(scores.T, score_variances)
        variances.append(np.maximum(variance, 1e-20 / sample.effective_size))
    z_scores = (means[0] - means[1]) / np.sqrt(variances[0] + variances[1])
    return _adjust_for_block_count(z_scores, x, y, np.array(variances))


@lru_cache(maxsize=1)
def _get_normal_quantiles() -> tuple[Floats, Floats]:
    quantiles = np.linspace(-_MAX_NORMAL_SCORE, _MAX_NORMAL_SCORE, 101)
    return np.array([NormalDist().cdf(z) for z in quantiles.tolist()]), quantiles


def _adjust_for_block_count(
    z_scores: Floats, x: SampleCounts, y: SampleCounts, variances: Floats
) -> Floats:
    """Allow for variances that were estimated from a few blocks, as Welch's t-test does."""
    terms = [
        fraction**2 / sample.block_variance.degrees_of_freedom
        for sample, fraction in zip((x, y), variances / variances.sum(axis=0), strict=True)
        if sample.block_variance
    ]
    return convert_t_to_z(z_scores, 1 / np.maximum(sum(terms), 1e-12)) if terms else z_scores


def _compute_log_inverse_pvalue(z_scores: Floats) -> Floats:
    """Return -log P(|Z| > |z|), within 0.06 by a bound on Mills' ratio. It never overflows."""
    squares = z_scores**2
    mills_inverse = (np.abs(z_scores) + np.sqrt(squares + 8 / math.pi)) / 2
    return squares / 2 + np.log(math.sqrt(math.pi / 2) * mills_inverse)


def _choose_intervals(
    evidence: Evidence, level: float, is_rejected: bool
) -> tuple[Ints, Ints, Ints]:
    """Return the first and last threshold, and the sign, of disjoint significant windows.

    If the test rejects although no single window is significant, the strongest is returned.
    """
    is_significant = evidence.window_evidence > WINDOW_EVIDENCE.get_log_scale_value(
        evidence.size, 1 - level
    )
    is_significant[evidence.window_evidence.argmax()] = True
    indices = np.flatnonzero(is_significant & is_rejected)
    first, last, z_scores = (
        evidence.first[indices],
        evidence.last[indices],
        evidence.z_scores[indices],
    )
    signs = np.sign(z_scores).astype(np.int64)
    is_available = np.ones(len(indices), bool)
    for sign in (-1, 1):  # drop the windows that contain one of the opposite sign
        earliest_ends = np.full(evidence.last.max() + 2, np.inf)
        np.minimum.at(earliest_ends, first[signs != sign], last[signs != sign])
        earliest_ends = np.minimum.accumulate(earliest_ends[::-1])[::-1]
        is_available &= (signs != sign) | (earliest_ends[first] > last)
    chosen = []
    while is_available.any():
        index = int(np.where(is_available, np.abs(z_scores), -1).argmax())
        chosen.append(index)
        is_available &= (last < first[index]) | (first > last[index])
    order = np.array(sorted(chosen, key=first.__getitem__), np.intp)
    first, last, signs = first[order], last[order], signs[order]
    # Join neighbors of one sign across a gap that is too small to change it.
    below, through = evidence.pooled_cdf
    masses, gaps = through[last] - below[first], below[first[1:]] - through[last[:-1]]
    is_start = np.ones(len(order), bool)
    is_start[1:] = (signs[1:] != signs[:-1]) | (gaps > _MAX_JOINED_GAP * (masses[1:] + masses[:-1]))
    return first[is_start], last[np.roll(is_start, -1)], signs[is_start]
