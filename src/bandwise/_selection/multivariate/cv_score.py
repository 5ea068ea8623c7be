"""The cross-validation score of a given bandwidth matrix, with no correction for ties."""

import math
from typing import NamedTuple

import numpy as np

from bandwise._data import Chunk, Dataset
from bandwise._data.row_copy import is_in_memory
from bandwise._errors import BandwiseError
from bandwise._kernels import Kernel
from bandwise._numerics.pair_sums import BLOCK_SIZE, PairSums, get_pair_cutoff_radius
from bandwise._numerics.weighted_points import WeightedPoints
from bandwise._selection.multivariate.matrices import compute_whitener, divide_by_volume
from bandwise._summary.multivariate_binning import PeriodicLattice, build_covering_lattice
from bandwise._summary.multivariate_spectrum import MultivariateSpectrum
from bandwise._summary.statistics import SamplingPolicy, compute_sample_statistics
from bandwise._support import Axis
from bandwise._types import Floats, Ints

# Limits on memory and time.
MAX_STREAMED_ROWS = 20_000_000
MAX_PAIRS = 1e11
MAX_LATTICE_CELLS = 1 << 24
MAX_ALL_PAIRS_POINTS = 8 * BLOCK_SIZE  # with more points, distant pairs of blocks are skipped

_MAX_GAP = 100.0  # in bandwidths; every kernel is exactly 0 at this distance
_MAX_UNCOMPRESSED_RANGE = 1e4  # in bandwidths; a wider range would cost significant digits
_PAIR_COUNT_SAMPLE_SIZE = 300
_TAIL_FRACTIONS = (0.0, 1e-4, 1e-3, 0.003, 0.01, 0.03, 0.1, 0.2)  # excluded from the binned core
_TREE_LEAF_SIZE = 64


class _KernelSettings(NamedTuple):
    """Accuracy settings. Empirical, for the tolerances of tests/test_multivariate_cv.py."""

    max_bandwidth_periods: float  # a wider kernel is flat, and would need very many images
    cutoff_factor: float  # on the pair cutoff radius
    max_direct_pairs: float  # with more close pairs, the core is binned
    cell_widths: tuple[float, float]  # the preferred and the largest, in bandwidths


_GAUSSIAN_SETTINGS = _KernelSettings(3, 0.8, 1e8, (1 / 4, 1 / 2.5))
# The transform of a compact kernel decays slowly, so binning needs finer cells and pays off later.
_COMPACT_SETTINGS = _KernelSettings(300, 1.0, 5e9, (1 / 16, 1 / 6))


def compute_multivariate_cv_score(
    data: Dataset, scales: Floats, correlation: Floats, kernel: Kernel
) -> float:
    """Return CV(H), from the pairs within the kernel's cutoff radius.

    If two or three variables have too many such pairs, those in the dense core are summed by FFT.
    """
    settings = _COMPACT_SETTINGS if kernel.is_compact else _GAUSSIAN_SETTINGS
    periods = np.array([axis.image_period for axis in data.axes])
    with np.errstate(over="ignore"):
        scales = np.minimum(scales, periods * settings.max_bandwidth_periods)
    points = WeightedPoints.from_rows(_read_all_rows(data), data.axes)
    points = points._replace(
        axes=tuple(map(_rescale_column, points.coordinates, data.axes, scales))
    )
    if (cross_weight := 1 - float(points.squared_weights.sum())) < 1e-12:
        raise BandwiseError(
            "Cross-validation requires at least two observations, but the effective sample size "
            "is 1. Pass more rows with positive weights."
        )
    if points.point_count <= MAX_ALL_PAIRS_POINTS:
        score = PairSums(points).compute_value(correlation, 1.0, -2 / cross_weight, kernel)
    else:
        score = _sum_close_pairs(points, correlation, -2 / cross_weight, kernel, settings)
    score = float(divide_by_volume(score, scales))
    if not math.isfinite(score):
        raise BandwiseError(f"The CV score overflows for h={scales}. Rescale the data.")
    return score


def _read_all_rows(data: Dataset) -> Chunk:
    if is_in_memory(data):
        data, _ = compute_sample_statistics(data)
        assert is_in_memory(data)
        return data.read_chunk().drop_missing_rows()
    policy = SamplingPolicy(0, MAX_STREAMED_ROWS, MAX_STREAMED_ROWS)
    _, statistics = compute_sample_statistics(data, policy)
    if statistics.sampling_rate < 1:
        raise BandwiseError(
            f"cv loads at most {MAX_STREAMED_ROWS:,} rows of several variables into memory; got "
            f"{statistics.row_count:,}. Pass a sample, or use select, which has no such limit."
        )
    return statistics.sample


def _rescale_column(column: Floats, axis: Axis, bandwidth: float) -> Axis:
    """Convert `column` to units of `bandwidth` in place, and return its new support.

    Gaps are limited to `_MAX_GAP`, so that distant clusters keep their significant digits. The
    bounds, or the ends of the period, are moved with the adjacent values.
    """
    bounds: tuple[float, ...] = axis.transformed_range
    values = np.concatenate([column, [bound for bound in bounds if math.isfinite(bound)]])
    if np.abs(values).max() > 1e307 and bandwidth > 1e-300:  # a difference could overflow
        bounds, values, bandwidth = tuple(bound / 4 for bound in bounds), values / 4, bandwidth / 4
        axis = axis.standardize_support(0.0, 4.0)
        column /= 4
    with np.errstate(over="ignore"):
        if np.ptp(values) < _MAX_UNCOMPRESSED_RANGE * bandwidth:
            origin = values.min()
            column[:] = (column - origin) / bandwidth
            return axis.standardize_support(origin, bandwidth)
        order = np.argsort(values)
        sorted_values = values[order]
        starts_cluster = np.r_[True, np.diff(sorted_values) > _MAX_GAP * bandwidth]
        clusters = np.cumsum(starts_cluster) - 1
        offsets = (sorted_values - sorted_values[starts_cluster][clusters]) / bandwidth
    cluster_lengths = offsets[np.r_[starts_cluster[1:], True]] + _MAX_GAP
    values[order] = offsets + (np.cumsum(cluster_lengths) - cluster_lengths)[clusters]
    column[:] = values[: len(column)]
    new_bounds = iter(values[len(column) :])
    low, high = (float(next(new_bounds)) if math.isfinite(bound) else bound for bound in bounds)
    return Axis(period=high - low) if axis.period else Axis(low, high)


def _sum_close_pairs(
    points: WeightedPoints,
    correlation: Floats,
    cross_factor: float,
    kernel: Kernel,
    settings: _KernelSettings,
) -> float:
    """Sum pairs within the core by FFT, if that is cheaper, and other close pairs directly."""
    whitener = compute_whitener(correlation)
    whitened = whitener @ points.coordinates
    radius = get_pair_cutoff_radius(kernel) * settings.cutoff_factor
    core_mask, core_sum = np.zeros(points.point_count, bool), 0.0
    if (
        len(whitened) in (2, 3)
        and _estimate_pair_count(whitened, radius) > settings.max_direct_pairs
    ):
        core = _find_dense_core(whitened, whitener, points, radius, settings)
        if core is not None:
            lattice, core_mask = core
            coordinates, masses = points.coordinates[:, core_mask], points.masses[core_mask]
            spectrum = MultivariateSpectrum.from_counts(
                lattice,
                lattice.bin_points(coordinates, masses),
                float(masses @ masses),
                lattice.bin_points(coordinates, masses**2) if lattice.reflected_axes else None,
            )
            transform = spectrum.grid.compute_kernel_transform(correlation, kernel)
            # Self-pairs are left to `PairSums`, so both terms are over different points.
            core_sum = float(spectrum.cross_terms @ (transform * (transform + cross_factor)))
    order, block_pairs = _find_close_block_pairs(whitened, core_mask, points, radius, kernel)
    pair_sums = PairSums(points.take_subset(order), block_pairs)
    return core_sum + pair_sums.compute_value(correlation, 1.0, cross_factor, kernel)


def _estimate_pair_count(whitened: Floats, radius: float) -> float:
    """Estimate the number of pairs within `radius` on every axis, from evenly spaced points."""
    point_count = whitened.shape[1]
    sample = whitened[:, :: point_count // _PAIR_COUNT_SAMPLE_SIZE]
    is_close = (np.abs(sample[:, :, None] - sample[:, None, :]) < radius).all(axis=0)
    return (is_close.mean() - 1 / sample.shape[1]) * point_count**2 / 2


def _find_dense_core(
    whitened: Floats,
    whitener: Floats,
    points: WeightedPoints,
    radius: float,
    settings: _KernelSettings,
) -> tuple[PeriodicLattice, np.ndarray] | None:
    """Return the lattice of the largest central box that fits, and a mask of the points in it."""
    axes = points.axes
    for tail_fraction in _TAIL_FRACTIONS:
        low, high = np.quantile(whitened, [tail_fraction, 1 - tail_fraction], axis=1)
        for cell_width in np.geomspace(*settings.cell_widths, 4):
            if np.prod((high - low) / cell_width) > MAX_LATTICE_CELLS:
                continue
            lattice = build_covering_lattice(
                whitener, axes, low, high, cell_width, radius, math.inf
            )
            if lattice.shape.prod() <= MAX_LATTICE_CELLS:
                core_mask = ((whitened >= low[:, None]) & (whitened <= high[:, None])).all(axis=0)
                return (lattice, core_mask) if core_mask.any() else None
    return None


def _find_close_block_pairs(
    whitened: Floats, core_mask: np.ndarray, points: WeightedPoints, radius: float, kernel: Kernel
) -> tuple[Ints, Ints]:
    """Return a spatial order of the points, and the close block pairs that are not both core."""
    if core_mask.all():
        return np.arange(len(core_mask)), np.empty((0, 4), np.int64)
    from scipy.spatial import KDTree

    outer_indices, core_indices = np.flatnonzero(~core_mask), np.flatnonzero(core_mask)
    order = np.concatenate(
        [
            indices[KDTree(whitened[:, indices].T, _TREE_LEAF_SIZE).indices]
            for indices in (outer_indices, core_indices)
            if len(indices)
        ]
    )
    outer_count, point_count = len(outer_indices), len(order)
    # Outer points are sparse, so smaller blocks keep their bounding boxes tight.
    outer_starts = np.arange(0, outer_count, BLOCK_SIZE // 4)
    starts = np.r_[outer_starts, np.arange(outer_count, point_count, BLOCK_SIZE)]
    blocks = np.c_[starts, np.r_[starts[1:], point_count]]
    low = np.minimum.reduceat(whitened[:, order], starts, axis=1).T
    high = np.maximum.reduceat(whitened[:, order], starts, axis=1).T
    # A reflected image is never closer than its source, but a periodic image can be.
    periods = np.array([axis.period or math.inf for axis in points.axes])
    block_pairs, pair_count = [], 0
    for i in range(len(outer_starts)):
        direct_gaps = np.maximum(low[i:] - high[i], low[i] - high[i:])
        wrapped_gaps = periods - np.maximum(high[i:] - low[i], high[i] - low[i:])
        gaps = np.maximum(np.minimum(direct_gaps, wrapped_gaps), 0.0)
        distances = np.linalg.norm(gaps, np.inf if kernel.is_compact else 2, axis=1)
        close_blocks = blocks[i:][distances < radius]
        block_pairs.append(np.c_[np.broadcast_to(blocks[i], close_blocks.shape), close_blocks])
        pair_count += int(np.ptp(blocks[i])) * int(np.diff(close_blocks).sum())
        if pair_count > MAX_PAIRS:
            raise BandwiseError(
                f"cv sums at most {MAX_PAIRS:.0e} pairs, but {point_count:,} rows of "
                f"{len(whitened)} variables have more within the kernel's cutoff radius. Pass a "
                "sample of the rows, or use select, which has no such limit."
            )
    return order, np.concatenate(block_pairs).astype(np.int64)
