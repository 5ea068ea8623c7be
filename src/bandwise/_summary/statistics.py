"""The first pass over the data: size, range, weight sums and a random sample of rows."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from numba import uint64

from bandwise._data import Chunk, Dataset
from bandwise._data.dataset import EMPTY_ARRAY, ArrayDataset
from bandwise._errors import BandwiseError, Parameter
from bandwise._numerics.jit import bits_of, compile_loop, compile_vectorized_loop
from bandwise._summary.row_order import RowOrder
from bandwise._types import Floats, Ints, Note, make_readonly_view

_LANES_PER_COLUMN = 64  # independent running extremes, so that the comparisons vectorize
_CAPACITY_STANDARD_DEVIATIONS = 8  # a binomial sample exceeds this with probability below 1e-9


class NonPositiveValueError(BandwiseError):
    """A value on a log axis is 0 or negative."""


class SampleStatistics(NamedTuple):
    """The result of the first pass. Rows with a missing value count only in `missing_count`."""

    row_count: int
    n: float  # observations: each row times its count
    missing_count: int
    low: Floats  # the minimum of each column, after its transform
    high: Floats
    max_weight: float  # the unit of the next two fields, so that neither overflows
    weight_sum: float
    squared_weight_sum: float
    out_of_bounds_counts: Floats  # for each column, the number of values outside its support
    sample: Chunk  # contains each row independently with probability `sampling_rate`
    sampling_keys: Floats  # a sampled row is retained while its key is below `sampling_rate`
    sampling_rate: float
    row_order: RowOrder
    checksum: int  # of the values; it does not depend on their order

    @property
    def n_eff(self) -> float:
        """Kish's effective sample size."""
        return self.weight_sum**2 / self.squared_weight_sum

    def scale_values(self, scale: float) -> "SampleStatistics":
        """Return the statistics of the values multiplied by `scale`."""
        sample = self.sample._replace(values=make_readonly_view(self.sample.values * scale))
        return self._replace(low=self.low * scale, high=self.high * scale, sample=sample)

    @property
    def notes(self) -> tuple[Note, ...]:
        """The note on dropped rows, if there are any."""
        if not self.missing_count:
            return ()
        rows = "1 row" if self.missing_count == 1 else f"{self.missing_count:,} rows"
        return (Note("missing", f"dropped {rows} with a missing value", self.missing_count),)


class SamplingPolicy(NamedTuple):
    """A sample of `sqrt_factor` * sqrt(row_count) rows, clipped to [`min_size`, `max_size`]."""

    sqrt_factor: float = 0.0
    min_size: int = 0
    max_size: int = 0

    def compute_rate(self, row_count: int) -> float:
        """Return the sampling rate. It never rises with `row_count`, so samples can be thinned."""
        size = min(max(self.sqrt_factor * math.sqrt(row_count), self.min_size), self.max_size)
        return 1.0 if size >= row_count else size / row_count


NO_SAMPLING = SamplingPolicy()


def compute_sample_statistics(
    dataset: Dataset, sampling: SamplingPolicy = NO_SAMPLING
) -> tuple[Dataset, SampleStatistics]:
    """Read `dataset` once. Return it with its largest weight scaled to 1, and its statistics.

    Raises:
        BandwiseError: If there is no complete row, or a value is infinite or outside its support.
    """
    bounds = None
    if dataset.support is not None:
        bounds = np.array([axis.reflection_bounds for axis in dataset.support]).T
    chunk_count = dataset.chunk_count if isinstance(dataset, ArrayDataset) else None
    statistics = dataset.fold(
        partial(_summarize_chunk, sampling, chunk_count, bounds),
        partial(_merge_statistics, sampling),
    )
    _validate_statistics(dataset, statistics)
    if statistics.max_weight != 1:
        weights = make_readonly_view(statistics.sample.weights / statistics.max_weight)
        dataset = dataset.with_weight_scale(dataset.weight_scale * statistics.max_weight)
        sample = statistics.sample._replace(weights=weights)
        statistics = statistics._replace(max_weight=1.0, sample=sample)
    return dataset, statistics


def _validate_statistics(dataset: Dataset, statistics: SampleStatistics) -> None:
    if not statistics.row_count:
        cause = "Every row has a missing value" if statistics.missing_count else "There are no rows"
        raise BandwiseError(
            f"{cause} (rows of weight or count 0 are left out), so the data are empty. "
            "Pass at least one complete row with a positive weight."
        )
    for column, axis in enumerate(dataset.axes):
        has_negative_infinity = statistics.low[column] == -math.inf
        if statistics.high[column] == math.inf or (has_negative_infinity and not axis.log):
            raise BandwiseError(
                f"Found an infinite value in {dataset.describe_column(column)}. Drop those rows, "
                "or set them to ",
                Parameter("na", "inf", text="NaN"),
                " to have them left out.",
            )
        if count := int(statistics.out_of_bounds_counts[column]):
            raise _build_support_error(dataset, column, count, has_negative_infinity)


def _build_support_error(
    dataset: Dataset, column: int, count: int, is_nonpositive: bool
) -> BandwiseError:
    """Return the error for `count` values of `column` that lie outside its support."""
    axis, unit = dataset.axes[column], dataset.units[column]
    values = f"{count:,} value{'s' * (count > 1)} in {dataset.describe_column(column)}"
    if is_nonpositive:
        return NonPositiveValueError(
            Parameter("transform", "log"),
            f" needs positive values, but found {values} at or below 0"
            f"{' or out of bounds' if axis.has_images else ''}. Drop those rows, or leave out "
            "the transform.",
        )
    low, high = (
        unit.format_position(bound) if math.isfinite(bound) else None
        for bound in (axis.low, axis.high)
    )
    return BandwiseError(
        f"Found {values} outside the bounds ({low}, {high}). Widen the bounds, or drop those rows."
    )


def _summarize_chunk(
    sampling: SamplingPolicy, chunk_count: int | None, bounds: Floats | None, chunk: Chunk
) -> SampleStatistics:
    """Return the statistics of `chunk`, one of `chunk_count` (None if unknown) such chunks."""
    input_row_count, p = chunk.values.shape
    low, high, nan_count, checksum = _find_column_ranges(chunk.values.reshape(-1), p)
    row_order = RowOrder.from_chunk(chunk, has_missing=nan_count > 0)
    if nan_count and (p > 1 or len(chunk.compute_masses())):
        chunk = chunk.drop_missing_rows()
        low, high, nan_count, checksum = _find_column_ranges(chunk.values.reshape(-1), p)
    row_count = len(chunk.values) - nan_count
    n = float(chunk.counts.sum() if len(chunk.counts) else row_count)
    weight_sums = _sum_weights(chunk) if len(chunk.weights) else (1.0 if row_count else 0.0, n, n)
    outside_counts = np.zeros(p) if bounds is None else _count_outside(chunk, low, high, bounds)
    rate = sampling.compute_rate(row_count * (chunk_count or 1))
    if rate == 1 and chunk_count == 1:  # no merge will thin this sample, so it needs no keys
        sample, keys = chunk.drop_missing_rows() if nan_count else chunk, EMPTY_ARRAY
    else:
        sample, keys = _draw_sample(chunk, rate, nan_count > 0)
    missing_count = input_row_count - row_count
    return SampleStatistics(
        row_count,
        n,
        missing_count,
        low,
        high,
        *weight_sums,
        outside_counts,
        sample,
        keys,
        rate,
        row_order,
        checksum,
    )


def _draw_sample(chunk: Chunk, rate: float, has_missing: bool) -> tuple[Chunk, Floats]:
    """Return each complete row with probability `rate`, and a key in [0, rate) for each."""
    if not rate:
        return Chunk(EMPTY_ARRAY.reshape(0, chunk.values.shape[1])), EMPTY_ARRAY
    expected_size = len(chunk.values) * rate
    margin = _CAPACITY_STANDARD_DEVIATIONS * (math.sqrt(expected_size) + 1)
    capacity = min(len(chunk.values), int(expected_size + margin))
    indices, keys = np.empty(capacity, np.int64), np.empty(capacity)
    size = _draw_row_indices(len(chunk.values), rate, chunk.key, indices, keys)
    indices, keys = indices[:size], keys[:size]
    if has_missing:
        is_present = ~np.isnan(chunk.values[indices, 0])
        indices, keys = indices[is_present], keys[is_present]
    return chunk if rate == 1 and not has_missing else chunk.take_rows(indices), keys


def _sum_weights(chunk: Chunk) -> tuple[float, float, float]:
    """Return the largest weight and, in units of it, the sums of weights and of squared weights."""
    max_weight = float(chunk.weights.max())
    is_extreme = not 1e-100 < max_weight < 1e100  # otherwise, dividing the sums saves a pass
    weights, unit = (chunk.weights / max_weight, 1.0) if is_extreme else (chunk.weights, max_weight)
    masses = weights * chunk.counts if len(chunk.counts) else weights
    square_sum = float(np.einsum("i,i", masses, weights))
    return max_weight, float(masses.sum()) / unit, square_sum / unit**2


def _count_outside(chunk: Chunk, low: Floats, high: Floats, bounds: Floats) -> Floats:
    """Count each column's values outside `bounds`, given its minimum `low` and maximum `high`."""
    if not ((low < bounds[0]) | (high > bounds[1]) | (low == -math.inf)).any():
        return np.zeros(len(low))
    values = chunk.values
    is_outside = (values < bounds[0]) | (values > bounds[1]) | np.isneginf(values)
    return is_outside.sum(axis=0, dtype=np.float64)


def _merge_statistics(
    sampling: SamplingPolicy, left: SampleStatistics, right: SampleStatistics
) -> SampleStatistics:
    max_weight = max(left.max_weight, right.max_weight)
    left_scale, right_scale = (
        part.max_weight / max_weight if max_weight else 0.0 for part in (left, right)
    )
    row_count = left.row_count + right.row_count
    rate = min(sampling.compute_rate(row_count), left.sampling_rate, right.sampling_rate)
    keys = np.concatenate([left.sampling_keys, right.sampling_keys])
    is_same_rate = left.sampling_rate == right.sampling_rate == rate
    retained = slice(None) if is_same_rate else np.flatnonzero(keys < rate)
    sample = Chunk(
        np.concatenate([left.sample.values, right.sample.values]),
        np.concatenate([left.sample.weights, right.sample.weights]),
        np.concatenate([left.sample.counts, right.sample.counts]),
    )
    return SampleStatistics(
        row_count=row_count,
        n=left.n + right.n,
        missing_count=left.missing_count + right.missing_count,
        low=np.minimum(left.low, right.low),
        high=np.maximum(left.high, right.high),
        max_weight=max_weight,
        weight_sum=left.weight_sum * left_scale + right.weight_sum * right_scale,
        squared_weight_sum=left.squared_weight_sum * left_scale**2
        + right.squared_weight_sum * right_scale**2,
        out_of_bounds_counts=left.out_of_bounds_counts + right.out_of_bounds_counts,
        sample=sample.take_rows(retained),
        sampling_keys=keys[retained],
        sampling_rate=rate,
        row_order=left.row_order.append_rows(right.row_order),
        checksum=(left.checksum + right.checksum) % 2**64,
    )


def _find_column_ranges(flat_values: Floats, p: int) -> tuple[Floats, Floats, int, int]:
    """Return the minima and maxima of `p` interleaved columns, the NaN count and a checksum."""
    lows, highs = np.empty(_LANES_PER_COLUMN * p), np.empty(_LANES_PER_COLUMN * p)
    nan_count, checksum = _scan_lanes(flat_values, p, lows, highs)
    return lows[:p], highs[:p], nan_count, int(checksum)


@compile_vectorized_loop
def _scan_lanes(flat_values: Floats, p: int, lows: Floats, highs: Floats) -> tuple[int, np.uint64]:
    lane_count = len(lows)
    for lane in range(lane_count):
        lows[lane], highs[lane] = np.inf, -np.inf
    nan_count, checksum = 0, uint64(0)
    for start in range(0, len(flat_values), lane_count):
        block = flat_values[start : start + lane_count]
        for lane in range(len(block)):
            value = block[lane]
            lows[lane] = value if value < lows[lane] else lows[lane]
            highs[lane] = value if value > highs[lane] else highs[lane]
            nan_count += value != value
            bits = bits_of(value) if value == value else uint64(0)
            checksum += bits ^ (bits >> uint64(29))
    for lane in range(lane_count - 1, p - 1, -1):
        lows[lane - p] = lows[lane] if lows[lane] < lows[lane - p] else lows[lane - p]
        highs[lane - p] = highs[lane] if highs[lane] > highs[lane - p] else highs[lane - p]
    return nan_count, checksum


@compile_loop
def _draw_row_indices(row_count: int, rate: float, seed: int, indices: Ints, keys: Floats) -> int:
    """Fill `indices` and `keys` for `_draw_sample`, and return the number of rows drawn.

    The gaps between indices are geometric. A fixed stride would miss adjacent duplicate rows.
    """
    state = uint64(seed) * uint64(0xD1342543DE82EF95)
    gap_scale = 1 / math.log1p(-rate) if rate < 1 else 0.0
    row, size = -1, 0
    while size < len(indices):
        state += uint64(0x9E3779B97F4A7C15)  # the SplitMix64 generator
        bits = (state ^ (state >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> uint64(27))) * uint64(0x94D049BB133111EB)
        bits ^= bits >> uint64(31)
        row += 1
        if rate < 1:
            row += int(math.log((int(bits >> uint64(32)) + 0.5) / 2**32) * gap_scale)
        if row >= row_count:
            break
        indices[size], keys[size] = row, rate * int(bits & uint64(0xFFFFFFFF)) / 2**32
        size += 1
    return size
