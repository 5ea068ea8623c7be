"""The detection of serial dependence between rows, and the blocks that measure its effect.

Independent rows that are sorted by a group are also autocorrelated. Unlike a chain, they are
locally exchangeable: a row is no closer to its successor than to the row after that.

The thresholds are empirical. benchmarks/dependence_quality.py measures their effect.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from bandwise._data import Dataset
from bandwise._errors import Message, Parameter, get_named_option
from bandwise._numerics.lag_sums import get_fast_fft_length
from bandwise._summary.effective_size import EffectiveSampleSize
from bandwise._summary.row_order import (
    SEGMENT_COUNT,
    OrderedSample,
    build_ordered_sampling_job,
    collect_ordered_samples,
)
from bandwise._summary.serial_blocks import (
    MAX_BLOCK_COUNT,
    MIN_BLOCK_COUNT,
    TIMES_PER_BLOCK,
    SerialBlocks,
    center_angles,
)
from bandwise._summary.statistics import SampleStatistics
from bandwise._types import Floats, Note

DependenceMode: TypeAlias = Literal["auto", "independent", "serial"]
_MODES: dict[str, DependenceMode] = {
    "auto": "auto",
    "independent": "independent",
    "serial": "serial",
}

# Lag-1 rank correlations above which rows get a note, and above which they may be serial.
_NOTE_CORRELATION, _SERIAL_CORRELATION = 0.3, 0.6
_MIN_COLLAPSED_CORRELATION = 0.2  # the same, with each run of equal values counted once
# Half the steps of a reversible chain go up, but most do in rows sorted within small groups.
_MAX_ONE_SIDED_FRACTION = 0.68
# The fraction of consecutive triples that are monotonic is 1/3 for exchangeable rows, with
# variance 16 / (90 n), and about 1/2 for a slowly mixing chain.
_MIN_MONOTONIC_FRACTION, _MIN_MONOTONIC_Z_SCORE = 0.39, 3.0
_LONG_STEP = 2 / 3  # as a fraction of the range of the ranks; independent rows exceed it 1 in 9
# Measurement noise or coarse rounding hides that signal. Such a series has a higher correlation,
# and is recognized by how often a row is nearer to its successor than to the row at a longer lag.
_NOISY_SERIES_CORRELATION, _MIN_NEARER_FRACTION = 0.75, 0.62
_MIN_LAGS_PER_SERIES = 200
# Rows over the autocorrelation time. It is 3 for sorted rows; below this, they only show a trend.
_MIN_SMOOTH_SERIES_SPANS, _MIN_STATIONARY_SPANS = 4, 7
# In a series of fewer spans, such as a year of weather, the slowest cycle is taken to be part of
# the distribution, not noise. Each block then gets this many segments from across the cycle.
_SEGMENTS_PER_BLOCK = 4
# The spans that the lag-1 correlation implies. With fewer, the slow change is a chain's noise.
_MIN_TREND_MARKOV_SPANS = 10
_MIN_NOTE_SPANS = 12  # a table that is sorted by a few groups has fewer, and needs no note
_MIN_TIMES_PER_SEGMENT = 8  # a shorter segment would truncate the autocorrelations


class DependenceDiagnosis(NamedTuple):
    """The dependence between consecutive rows. The defaults describe independent rows."""

    lag_correlation: float = 0.0  # the lag-1 rank correlation of the most correlated column
    autocorrelation_time: float = 1.0  # integrated, of the ranks, in rows
    blocks: SerialBlocks | None = None  # None if the rows are treated as independent
    is_noteworthy: bool = False
    has_trend: bool = False  # whether the time and the blocks omit a cycle as long as the series

    @property
    def is_serial(self) -> bool:
        """Whether the rows are treated as a dependent series."""
        return self.blocks is not None

    @property
    def block_length(self) -> int:
        """The distance, in rows, at which rows are treated as independent."""
        return math.ceil(TIMES_PER_BLOCK * self.autocorrelation_time) if self.is_serial else 1

    def update_effective_size(
        self, size: EffectiveSampleSize, scales: Floats, correlation: Floats
    ) -> EffectiveSampleSize:
        """Return `size` with the serial dependence of an estimate with this kernel."""
        if self.blocks is None:
            return size
        factor, doubled = self.blocks.compute_kernel_inflation(scales, correlation)
        return size._replace(
            serial_factor=1 + (factor - 1) * self.blocks.coverage_factor,
            serial_exponent=min(max(math.log2(doubled / factor), 0.0), 2.0),
            block_length=self.block_length,
        )

    @property
    def notes(self) -> tuple[Note, ...]:
        """The note on dependence, if there is one."""
        if not self.is_noteworthy:
            return ()
        time = self.autocorrelation_time
        if self.has_trend:
            message = Message(
                f"rows are treated as a series, correlated over about {time:,.0f} rows apart from "
                "a slow trend; ",
                Parameter("dependence", "serial"),
                " counts that trend as noise too",
            )
        elif self.is_serial:
            message = Message(
                f"rows are treated as a series, correlated over about {time:,.0f} rows; ",
                Parameter("dependence", "independent"),
                " ignores their order",
            )
        else:
            message = Message(
                f"adjacent rows are correlated ({self.lag_correlation:.2f}) but smoothed as "
                "independent; for a series or a chain, pass ",
                Parameter("dependence", "serial"),
            )
        return (Note("dependence", message, time),)


INDEPENDENT = DependenceDiagnosis()


def parse_dependence(dependence: object) -> DependenceMode:
    """Return the validated value of the `dependence` keyword."""
    return get_named_option("dependence", dependence, _MODES)


def diagnose_dependence(
    dataset: Dataset,
    statistics: SampleStatistics,
    mode: DependenceMode = "auto",
) -> DependenceDiagnosis:
    """Return the dependence between consecutive rows.

    This needs a pass only if `mode` is "serial", or if the first pass found unsorted rows that are
    close to their successors.
    """
    columns, is_forced = _find_candidate_columns(statistics, mode), mode == "serial"
    if not columns:
        return INDEPENDENT
    sampled_parts = dataset.fold(*build_ordered_sampling_job(statistics.row_order))
    samples = collect_ordered_samples(sampled_parts)
    samples = [sample for sample in samples if len(sample.rows.values) >= 2 * MIN_BLOCK_COUNT]
    if not samples:
        return INDEPENDENT
    periods = tuple(axis.period for axis in dataset.axes)
    candidates = [
        _diagnose_column(samples, column, periods, statistics.row_count, is_forced)
        for column in columns
    ]
    return max(
        candidates,
        key=lambda c: (c.is_serial, not c.has_trend, c.is_noteworthy, c.autocorrelation_time),
    )


def _find_candidate_columns(statistics: SampleStatistics, mode: DependenceMode) -> Sequence[int]:
    if mode == "independent" or statistics.row_count < 2 * MIN_BLOCK_COUNT:
        return ()
    if mode == "serial":
        return range(len(statistics.low))
    return statistics.row_order.find_correlated_columns()


def _diagnose_column(
    samples: list[OrderedSample],
    column: int,
    periods: tuple[float | None, ...],
    row_count: int,
    is_forced: bool,
) -> DependenceDiagnosis:
    def get_series(sample: OrderedSample) -> Floats:
        return center_angles(sample.rows.values[:, column], periods[column])

    sample = samples[0]
    series = get_series(sample)
    lag_correlation, sample_time = _estimate_autocorrelation(series)
    for longer_sample in samples[1:]:
        if sample_time * _MIN_TIMES_PER_SEGMENT * SEGMENT_COUNT < len(sample.rows.values):
            break
        sample = longer_sample
        _, sample_time = _estimate_autocorrelation(get_series(sample))
    time = 1 + (sample_time - 1) * sample.stride
    span_count = row_count / time
    if not is_forced:
        min_span_count = _find_min_series_spans(series, lag_correlation, time)
        if span_count < min_span_count:
            is_weak = lag_correlation > _NOTE_CORRELATION and span_count >= _MIN_NOTE_SPANS
            is_noteworthy = is_weak or math.isfinite(min_span_count)
            return DependenceDiagnosis(lag_correlation, time, None, is_noteworthy)
    markov_span_count = row_count * (1 - lag_correlation) / (1 + lag_correlation)
    is_slow = span_count < _MIN_STATIONARY_SPANS and markov_span_count > _MIN_TREND_MARKOV_SPANS
    if has_trend := is_slow and not is_forced:
        sample = _interleave_segments(sample)
        _, sample_time = _estimate_autocorrelation(get_series(sample))
        time = 1 + (sample_time - 1) * sample.stride
    blocks = _build_blocks(sample, sample_time, periods)
    return DependenceDiagnosis(lag_correlation, time, blocks, True, has_trend)


def _interleave_segments(sample: OrderedSample) -> OrderedSample:
    """Reorder the rows, so that each contiguous block has segments from the whole series."""
    row_count = len(sample.rows.values)
    segments = np.arange(row_count) * (MAX_BLOCK_COUNT * _SEGMENTS_PER_BLOCK) // row_count
    order = np.argsort(segments % MAX_BLOCK_COUNT, kind="stable")
    return sample._replace(rows=sample.rows.take_rows(order))


def _compute_centered_ranks(series: Floats) -> Floats:
    _, inverse, counts = np.unique(series, return_inverse=True, return_counts=True)
    return (counts.cumsum() - (counts + len(series)) / 2)[inverse]


def _estimate_autocorrelation(series: Floats) -> tuple[float, float]:
    """Return the ranks' lag-1 correlation, and their time integrated up to the first zero."""
    length = get_fast_fft_length(1.5 * len(series))
    ranks = _compute_centered_ranks(series)
    power = np.abs(np.fft.rfft(ranks, length)) ** 2
    covariances = np.fft.irfft(power, length)[: len(series) // 2]
    if not covariances[0] > 0:
        return 0.0, 1.0
    correlations = np.append(covariances[1:] / covariances[0], 0.0)
    time = 1 + 2 * float(correlations[: np.argmax(correlations <= 0)].sum())
    # Interleaved chains have a first zero at lag 1, but their block means still vary.
    block_sums = np.bincount(np.arange(len(ranks)) * MAX_BLOCK_COUNT // len(ranks), ranks)
    block_time = float(block_sums @ block_sums / covariances[0])
    return float(correlations[0]), block_time if block_time > 2 * time else time


def _find_min_series_spans(series: Floats, lag_correlation: float, time: float) -> float:
    """Return the autocorrelation times that `series` must span to be treated as serial.

    It is infinite unless the correlation arises from small steps, as opposed to groups of rows.
    """
    if lag_correlation <= _SERIAL_CORRELATION:
        return math.inf
    ranks = _compute_centered_ranks(series[np.r_[True, series[1:] != series[:-1]]])
    if len(ranks) < 3 or ranks[1:] @ ranks[:-1] < _MIN_COLLAPSED_CORRELATION * (ranks @ ranks):
        return math.inf
    steps = np.diff(ranks)
    if max(np.mean(steps > 0), np.mean(steps < 0)) > _MAX_ONE_SIDED_FRACTION:
        return math.inf
    # The rows on either side of a change of group are independent, so long steps give their rate.
    long_step_count = np.count_nonzero(np.abs(steps) > _LONG_STEP * len(ranks))
    change_rate = long_step_count / (1 - _LONG_STEP) ** 2 / len(series)
    # Two triples straddle each change, and are monotonic with probability up to 1/2, not 1/3.
    error = math.sqrt(16 / 90 / len(ranks) + change_rate / len(series))
    explained_fraction = (1 + change_rate) / 3 + _MIN_MONOTONIC_Z_SCORE * error
    if np.mean(steps[1:] * steps[:-1] > 0) > max(explained_fraction, _MIN_MONOTONIC_FRACTION):
        return _MIN_SMOOTH_SERIES_SPANS
    # Within this lag, a change of group is rare: it is short beside both a group and the data.
    group_length = time / max(time * change_rate, 1) * len(ranks) / len(series)
    lag = int(min(group_length / 8, len(ranks) / _MIN_LAGS_PER_SERIES))
    if lag_correlation < _NOISY_SERIES_CORRELATION or lag < 2:
        return math.inf
    near, far = np.abs(steps[: len(ranks) - lag]), np.abs(ranks[lag:] - ranks[:-lag])
    is_comparable = (near != far) & (far > 0)  # `near` is positive, since runs are collapsed
    is_nearer = np.count_nonzero(near < far) > _MIN_NEARER_FRACTION * is_comparable.sum()
    return _MIN_STATIONARY_SPANS if is_nearer else math.inf


def _build_blocks(
    sample: OrderedSample, sample_time: float, periods: tuple[float | None, ...]
) -> SerialBlocks:
    rows = sample.rows
    ones = np.ones(len(rows.values))
    return SerialBlocks(
        rows.values,
        rows.compute_masses() if rows.is_weighted else ones,
        rows.weights if rows.has_weights else ones,
        sample_time,
        periods,
        sample.stride,
    )
