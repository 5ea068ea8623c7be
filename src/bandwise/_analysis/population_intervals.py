"""Confidence intervals for the population's quantiles and probabilities.

They come from the order statistics of the rows, and so do not depend on any smoothing. The weight
below a quantile is treated as binomial, with an effective size that is specific to that quantile.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from bandwise._analysis.inference_sample import prepare_sample
from bandwise._data import DIMENSIONLESS_UNIT, Chunk
from bandwise._data.coordinates import parse_probabilities, validate_probability
from bandwise._data.dataset import ArrayDataset
from bandwise._errors import BandwiseError, format_value
from bandwise._models.sample import FittedSample
from bandwise._selection.result import Bandwidth
from bandwise._summary.block_variance import BlockVariance, convert_z_to_t
from bandwise._summary.cumulative_sums import (
    ROW_COUNT,
    VARIANCE,
    WEIGHT,
    CumulativeSums,
    SortedRows,
)
from bandwise._summary.dependence import DependenceMode, diagnose_dependence
from bandwise._support import Axis
from bandwise._ties import NO_FINDINGS, TieFindings
from bandwise._types import Floats, Note, make_readonly_view

# Empirical; see benchmarks/inference_quality.py. The serial inflation of a rare event is measured
# on a wider one, with this many autocorrelation times of rows, and scaled by a power of the ratio.
_MIN_EVENT_SPANS = 10
_RARITY_EXPONENT = 0.25
_MIN_BOUNDING_ROWS = 50
_MIN_ROUNDED_LEVELS = 20  # heuristic: a variable with fewer levels is discrete, not rounded
_LEVEL_TOLERANCE = 0.02  # in rounding steps
_LOG_ROUND_TRIP_DIGITS = 13  # significant digits that survive exp(log(x))
_MAX_TIME_MISMATCH = 2  # the ratio of two autocorrelation times that describe the same dependence


class IntervalEstimate(NamedTuple):
    """An estimate, and the ends of its confidence interval."""

    value: Any
    low: Any
    high: Any


@dataclass(frozen=True, eq=False)
class PopulationEstimator:
    """The empirical distribution of a density's rows. Values are floats in the data's units."""

    axis: Axis
    rows: SortedRows
    sums: CumulativeSums
    ties: TieFindings
    block_variance: BlockVariance | None = None
    autocorrelation_time: float = 1.0
    repeat_factor: float = 1.0  # that `sums` includes
    is_summary: bool = False

    @classmethod
    def from_sample(
        cls, sample: FittedSample, findings: tuple[TieFindings, ...], notes: tuple[Note, ...]
    ) -> "PopulationEstimator":
        """Diagnose the rows. `findings` is used only if they are a summary of a stream."""
        axis, rows = sample.support[0], sample.rows
        values = make_readonly_view(_convert_to_data_units(axis, rows.values))
        time = max(sample.effective_size.block_length / 3, 1.0)
        if sample.is_summary:
            size = sample.effective_size._replace(serial_factor=1.0).value
            counts = sample.compute_normalized_weights() * size
            sorted_rows = SortedRows.from_chunk(Chunk(values, counts=counts))
            sums = sorted_rows.compute_sums(np.unique(values)).normalize_weights()
            ties = findings[0] if findings else NO_FINDINGS
            return cls(axis, sorted_rows, sums, ties, None, time, is_summary=True)
        dataset = ArrayDataset(
            names=None,
            units=(DIMENSIONLESS_UNIT,),
            support=(Axis(period=axis.period),),
            values=values,
            weights=rows.weights if rows.has_weights else None,
            counts=rows.counts if rows.has_counts else None,
        )
        is_correlated = any(note.kind == "dependence" for note in notes)
        mode: DependenceMode = "serial" if time > 1 else "auto" if is_correlated else "independent"
        diagnosed = prepare_sample(dataset, mode, "The density", max_sorted_rows=len(values))
        dependence = diagnosed.dependence
        if dependence.autocorrelation_time > _MAX_TIME_MISMATCH * time:
            # The density may count a seasonal cycle as part of the distribution, not as noise.
            seasonal = diagnose_dependence(diagnosed.dataset, diagnosed.statistics)
            dependence = seasonal if seasonal.has_trend else dependence
        sums = diagnosed.compute_sums(diagnosed.choose_thresholds())
        has_merged_repeats = diagnosed.ties.repeat_factor > diagnosed.variance_factor
        return cls(
            axis,
            SortedRows.from_chunk(rows._replace(values=values))
            if has_merged_repeats
            else diagnosed.sorted_rows,
            sums,
            diagnosed.ties,
            BlockVariance.from_diagnosis(dependence),
            dependence.autocorrelation_time if dependence.is_serial else 1.0,
            max(diagnosed.statistics.n_eff * sums.through[VARIANCE, -1], 1.0),
        )

    def estimate_quantiles(self, q: Floats, level: float) -> Floats:
        """Return the estimates and their limits, in shape (3, len(q))."""
        sizes = self._compute_effective_sizes(np.zeros(len(q)), q)

        def compute_limits(z: Any) -> Floats:
            # Among n rows, the cdf at the order statistic of rank r is Beta(r, n + 1 - r).
            fractions = _compute_beta_quantiles((sizes + 1) * q, (sizes + 1) * (1 - q), z)
            return fractions * (sizes + 1)

        z = self._get_critical_value((1 - level) / 2)
        ranks = compute_limits(np.array([[-z], [z]]))
        is_unbounded = np.array([ranks[0] < 1, ranks[1] > sizes])
        # In a series, extremes decorrelate faster than the bulk, so many rows still give a bound.
        is_unbounded &= np.array([q, 1 - q]) < _MIN_BOUNDING_ROWS * self.sums.through[VARIANCE, -1]
        # If the rows cannot bound one side, the other side gets the whole error rate.
        z = max(self._get_critical_value(1 - level), 0.0)
        ranks = np.where(is_unbounded[::-1], compute_limits(np.array([[-z], [z]])), ranks)
        probabilities = np.r_[[q], (ranks - 0.5) / sizes]
        value, low, high = results = self._compute_quantiles(probabilities)
        is_rounded = self.ties.rounding_step and len(self.sums.thresholds) >= _MIN_ROUNDED_LEVELS
        if is_rounded and not self.is_summary:
            unrounded = self._spread_over_level(results, probabilities)
            low, high = np.minimum(low, unrounded[1]), np.maximum(high, unrounded[2])
        minimum = max(self.axis.low, 0.0) if self.axis.log else self.axis.low
        minimum, maximum = (
            (0.0, self.axis.period) if self.axis.period else (minimum, self.axis.high)
        )
        low = np.where(is_unbounded[0], minimum, np.minimum(low, value))
        return np.array([value, low, np.where(is_unbounded[1], maximum, np.maximum(high, value))])

    def estimate_probabilities(self, a: Floats, b: Floats, level: float) -> Floats:
        """Return the estimates of P(a < X <= b) and their limits, in shape (3, len(a))."""
        period, is_reversed = self.axis.period, a > b
        if is_reversed.any() and not period:
            raise BandwiseError(
                f"a must not exceed b; got a={a[is_reversed][0]:g} and b={b[is_reversed][0]:g}. "
                "Pass None for an open end."
            )
        start, end = self._compute_cdf(a), self._compute_cdf(b)
        values = end - start
        if period:
            is_finite = np.isfinite(a) & np.isfinite(b)
            lengths = np.where(is_finite, b, np.inf) - np.where(is_finite, a, 0)
            wraps = self.axis.transform_values(a) > self.axis.transform_values(b)
            values = np.where(is_finite & (lengths >= period), 1.0, values + (wraps & is_finite))
            values = np.where(np.isneginf(a) & (b >= period), 1.0, values)
        values = values.clip(0, 1)
        # An arc across the origin has the variance of its complement.
        sizes = self._compute_effective_sizes(np.minimum(start, end), np.maximum(start, end))
        z = self._get_critical_value((1 - level) / 2)
        # Jeffreys' interval.
        low, high = _compute_beta_quantiles(
            sizes * values + 0.5, sizes * (1 - values) + 0.5, np.array([[-z], [z]])
        )
        is_certain = (a == b) | (np.isneginf(a) & np.isposinf(b))
        return np.where(
            is_certain, values, [values, np.minimum(low, values), np.maximum(high, values)]
        )

    def _get_critical_value(self, tail_probability: float) -> float:
        z = -NormalDist().inv_cdf(tail_probability)
        return (
            convert_z_to_t(z, self.block_variance.degrees_of_freedom) if self.block_variance else z
        )

    def _get_knots(self, indices: Any) -> tuple[Floats, Floats]:
        """Return the probabilities between which the quantile equals each of these rows."""
        if (sums := self.rows.sums) is None:
            centers = (indices + 0.5) / len(self.rows.values)
            return centers, centers
        before, after = sums[:, indices], sums[:, indices + 1]
        counts = after[ROW_COUNT] - before[ROW_COUNT]
        if self.is_summary and not self.ties.resolution:  # a point is the center of a bin
            values = self.axis.transform_values(self.rows.values[indices])
            counts = np.where(self.ties.atoms.find_indices(values) < 0, 1.0, np.inf)
        margins = (after[WEIGHT] - before[WEIGHT]) / np.maximum(2 * counts, 2.0)
        return (before[WEIGHT] + margins) / sums[WEIGHT, -1], (after[WEIGHT] - margins) / sums[
            WEIGHT, -1
        ]

    def _compute_quantiles(self, probabilities: Floats) -> Floats:
        """Interpolate between adjacent order statistics."""
        values, sums = self.rows.values, self.rows.sums
        if sums is None:
            nearest = (probabilities * len(values)).astype(np.intp)
        else:
            nearest = sums[WEIGHT].searchsorted(probabilities * sums[WEIGHT, -1]) - 1
        indices = np.unique((nearest.reshape(-1, 1) + np.arange(-1, 2)).clip(0, len(values) - 1))
        knots = np.transpose(self._get_knots(indices)).ravel()
        return np.interp(probabilities, knots, values[indices].repeat(2))

    def _compute_cdf(self, points: Floats) -> Floats:
        if self.axis.period:
            points = self.axis.transform_values(points)
        elif self.axis.log:  # round exactly as the rows were
            rounded = _convert_to_data_units(self.axis, self.axis.transform_values(points))
            points = np.where(points < 0, points, rounded)
        values = self.rows.values
        if self.is_summary and (self.ties.rounding_step or not self.ties.resolution):
            knots = np.transpose(self._get_knots(np.arange(len(values)))).ravel()
            return np.interp(self._move_to_level_end(points), values.repeat(2), knots, 0.0, 1.0)
        sums = self.rows.compute_sums(np.append(points, np.inf)).through[WEIGHT]
        return sums[:-1] / sums[-1]

    def _move_to_level_end(self, points: Floats) -> Floats:
        """Move points midway between rounding levels, since a summary's bins blur each level."""
        if not (step := self.ties.rounding_step) or self.axis.log:
            return points
        phases = np.exp(2j * np.pi * self.sums.thresholds / step)
        resultant = np.diff(self.sums.through[WEIGHT], prepend=0) @ phases
        offset = np.angle(resultant) / (2 * np.pi) if abs(resultant) > 0.5 else 0.0
        return (np.floor(points / step - offset + _LEVEL_TOLERANCE) + 0.5 + offset) * step

    def _spread_over_level(self, values: Floats, probabilities: Floats) -> Floats:
        """Return the quantiles of the values before rounding, if they are uniform in a level."""
        _, below, through = self.rows.compute_sums(np.append(values, np.inf))
        below, through = (sums[WEIGHT, :-1] / sums[WEIGHT, -1] for sums in (below, through))
        is_level = (through > below) & (self.ties.atoms.find_indices(values.ravel()) < 0)
        fractions = (probabilities.ravel() - below) / np.where(is_level, through - below, 1.0)
        offsets = is_level * (fractions.clip(0, 1) - 0.5) * self.ties.rounding_step
        return (values + offsets.reshape(values.shape)).clip(*self.rows.values[[0, -1]])

    def _compute_effective_sizes(self, start: Floats, end: Floats) -> Floats:
        """Return the binomial sample size for the weight between two cumulative probabilities."""
        sums, mass = self.sums, end - start
        cumulative, last_index = sums.through[WEIGHT], len(sums.thresholds) - 1
        first, last = (cumulative.searchsorted(ends).clip(max=last_index) for ends in (start, end))
        variances = sums.compute_unit_variances(first, last, mass)
        return 1 / (variances * self._compute_inflations(start, end))

    def _compute_inflations(self, start: Floats, end: Floats) -> Floats | float:
        time, mass = self.autocorrelation_time, end - start
        rarity = np.minimum(mass, 1 - mass).clip(min=0)
        if (estimator := self.block_variance) is None:
            # The order of a summary's rows is lost. At the median, the inflation is about `time`.
            return 1 + (time - 1) * (2 * rarity) ** _RARITY_EXPONENT
        row_count = len(estimator.blocks.values) * estimator.blocks.stride
        measured_rarity = np.maximum(rarity, min(_MIN_EVENT_SPANS * time / row_count, 0.5))
        growth = (measured_rarity - rarity) * np.where(mass < 0.5, 1, -1)
        start_share = np.where(start <= 0, 0.0, np.where(end >= 1, 1.0, 0.5))
        levels = np.array([start - start_share * growth, end + (1 - start_share) * growth])
        limits = np.where(levels > 0, self._compute_quantiles(levels.clip(0, 1)), -np.inf)
        thresholds, indices = np.unique(limits, return_inverse=True)
        cumulative = estimator.compute_cumulative_weights(thresholds, "right")
        block_sums = np.diff(cumulative[:, indices.reshape(limits.shape)], axis=1)[:, 0]
        measured_mass = block_sums.sum(axis=0).clip(1e-9, 1 - 1e-9)
        variances = estimator.compute_variances(block_sums)
        inflations = estimator.compute_inflation(variances, measured_mass * (1 - measured_mass))
        excess = np.maximum(inflations / self.repeat_factor - 1, 0)
        return (
            1 + excess * (np.maximum(rarity, 1 / row_count) / measured_rarity) ** _RARITY_EXPONENT
        )


def estimate_quantile(
    sample: FittedSample, bandwidth: Bandwidth, q: Any, level: float
) -> IntervalEstimate:
    """Implement `Density.estimate_quantile`."""
    level, probabilities = validate_probability("level", level), parse_probabilities(q)
    if not ((probabilities > 0) & (probabilities < 1)).all():
        raise BandwiseError(f"q must lie strictly between 0 and 1; got {format_value(q)}.")
    estimator = PopulationEstimator.from_sample(sample, bandwidth.tie_findings, bandwidth.notes)
    results = estimator.estimate_quantiles(probabilities.ravel(), level)
    unit = bandwidth.units[0]
    return IntervalEstimate(
        *(unit.from_floats(row.reshape(probabilities.shape)[()]) for row in results)
    )


def estimate_probability(
    sample: FittedSample, bandwidth: Bandwidth, a: Any, b: Any, level: float
) -> IntervalEstimate:
    """Implement `Density.estimate_probability`."""
    level, limits = validate_probability("level", level), []
    for name, value, open_end in (("a", a, -np.inf), ("b", b, np.inf)):
        limits.append(
            open_end if value is None else bandwidth.units[0].to_floats(value, f"the limit {name}")
        )
        if np.isnan(limits[-1]).any():
            raise BandwiseError(f"{name} has a missing value. Pass None for an open end.")
    try:
        start, end = np.broadcast_arrays(*limits)
    except ValueError:
        raise BandwiseError(
            f"a and b must have one shape; got {np.shape(a)} and {np.shape(b)}."
        ) from None
    estimator = PopulationEstimator.from_sample(sample, bandwidth.tie_findings, bandwidth.notes)
    results = estimator.estimate_probabilities(start.ravel(), end.ravel(), level)
    return IntervalEstimate(*(row.reshape(start.shape)[()] for row in results))


def _convert_to_data_units(axis: Axis, values: Floats) -> Floats:
    """Undo a log transform, and restore values such as 5000 exactly."""
    if not axis.log:
        return values
    with np.errstate(all="ignore"):
        restored = np.exp(values)
        scales = 10 ** (_LOG_ROUND_TRIP_DIGITS - 1 - np.floor(values / math.log(10)))
        rounded = np.where(
            scales < 1,
            np.rint(restored * scales) * np.rint(1 / scales),
            np.rint(restored * scales) / scales,
        )
    return np.where(np.isfinite(rounded), rounded, restored)


def _compute_beta_quantiles(a: Floats, b: Floats, z: Floats) -> Floats:
    """Return the quantiles of Beta(a, b) at the normal deviates `z`, without importing scipy.

    A beta variable is G_a / (G_a + G_b) for gamma variables, whose cube roots are nearly normal
    (Wilson and Hilferty). So the cube root t of their ratio of means solves a quadratic.
    """
    variance_a, variance_b = 1 / (9 * np.maximum(a, 0.2)), 1 / (9 * np.maximum(b, 0.2))
    mean_a, mean_b = 1 - variance_a, 1 - variance_b
    discriminant = mean_a**2 * variance_b + mean_b**2 * variance_a - z * z * variance_a * variance_b
    root = mean_a * mean_b + np.abs(z) * np.sqrt(np.maximum(discriminant, 0))
    # The root is written so that its denominator vanishes only where t is infinite.
    numerator = np.where(z > 0, root, np.maximum(mean_a**2 - z * z * variance_a, 0))
    denominator = np.where(z > 0, np.maximum(mean_b**2 - z * z * variance_b, 0), root)
    return a * numerator**3 / np.maximum(a * numerator**3 + b * denominator**3, 1e-300)
