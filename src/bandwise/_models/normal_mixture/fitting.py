"""Fit the adaptive estimate of several variables: dequantize, compress, warp, grow and stack."""

import numpy as np

from bandwise._data import Chunk, Dataset
from bandwise._data.arrays import to_array_dataset
from bandwise._models.normal_mixture.compression import (
    build_cell_tree,
    compress_dataset,
    compress_points,
)
from bandwise._models.normal_mixture.dequantization import ColumnDequantizer
from bandwise._models.normal_mixture.design import (
    MAX_IMAGE_COUNT,
    ColumnProfile,
    build_linear_warps,
    build_normalizing_warps,
    count_images,
)
from bandwise._models.normal_mixture.member import WarpedMixture
from bandwise._models.normal_mixture.model import (
    NEGLIGIBLE_MASS,
    NO_ROW_FOLDS,
    MultivariateEnsemble,
)
from bandwise._models.normal_mixture.stacking import fit_members
from bandwise._models.normal_mixture.support import add_hard_edges, add_natural_limits
from bandwise._models.normal_mixture.tails import build_tail_member
from bandwise._models.normal_mixture.training import (
    MAX_SORTED_COUNT,
    RowSplitter,
    TrainingPoints,
    choose_block_length,
)
from bandwise._models.sample import FittedSample
from bandwise._models.transform import CoordinateTransform
from bandwise._records import BandwidthRecord
from bandwise._summary.statistics import SampleStatistics
from bandwise._support import Support
from bandwise._ties import NO_FINDINGS
from bandwise._types import Ints

# Heuristic limits. With fewer observations, the kernel estimate is as good.
_MIN_SIZE, _MIN_SIZE_PER_COLUMN = 20, 3
_MAX_RANGE, _MIN_BANDWIDTH = 1e250, 1e-250  # leave room for the widest and narrowest components
# The depth of the cell tree for 2, 3 and more columns: up to 3e4 rows, and above that. The cost of
# a fit is proportional to the number of cells; see benchmarks/adaptive_joint_quality.py.
_LARGE_ROW_COUNT = 30_000
_TREE_DEPTHS = {2: (8, 9), 3: (10, 11), 4: (12, 12)}
_MAX_POINTS_PER_CELL = 12  # fewer rows than this are not worth compressing
_MAX_TREE_SAMPLE_SIZE = 1 << 14


def describe_obstacle(bandwidth: BandwidthRecord, statistics: SampleStatistics) -> str | None:
    """Return the reason why these data get no mixture, or None if they can have one."""
    periodic_axes = [axis for axis in bandwidth.support if axis.period]
    if count_images(periodic_axes) > MAX_IMAGE_COUNT:
        return f"{len(periodic_axes)} columns are periodic, which is more than a mixture can have"
    size = min(
        bandwidth.effective_size.weighted / bandwidth.effective_size.repeat_factor, statistics.n
    )
    if size < max(_MIN_SIZE, _MIN_SIZE_PER_COLUMN * len(bandwidth.scales)):
        return f"an effective sample size of {size:.3g} is too small for a mixture"
    if (
        max(-statistics.low.min(), statistics.high.max()) > _MAX_RANGE
        or bandwidth.scales.min() < _MIN_BANDWIDTH
    ):
        return "the values are too near the limits of floating point for a mixture"
    return None


def fit_ensemble(
    dataset: Dataset, statistics: SampleStatistics, bandwidth: BandwidthRecord, sample: FittedSample
) -> MultivariateEnsemble | None:
    """Fit the rows of `sample`, or of `dataset` if `sample` lacks some. Return None on failure."""
    transform = CoordinateTransform.from_support(dataset.axes)
    rows = sample.rows
    has_all_rows = len(rows.values) == statistics.row_count
    is_small = has_all_rows and statistics.n <= MAX_SORTED_COUNT
    order: Ints | slice = slice(None)
    if is_small and bandwidth.effective_size.block_length == 1:
        order = np.lexsort([rows.compute_masses(), *rows.values.T[::-1]][not rows.is_weighted :])
    reference_rows = rows.take_rows(order) if is_small else statistics.sample
    splitter = _build_splitter(dataset, transform, statistics, bandwidth, reference_rows, is_small)
    copies, first_copies = splitter.split_counts(reference_rows._replace(key=0))
    reference = splitter.build_points(copies)
    profiles = _build_profiles(reference, splitter, statistics, is_small)
    if not all(profile.scale > 0 for profile in profiles):
        return None
    if has_all_rows and not is_small:  # read the same rows that `row_folds` will describe
        factors = (array if len(array) else None for array in (rows.weights, rows.counts))
        dataset = to_array_dataset(rows.values, *factors)
    training = _compress_rows(
        None if is_small else dataset, splitter, reference, profiles, statistics.n
    )
    size = max(bandwidth.effective_size.value, _MIN_SIZE)
    training = training._replace(weights=training.weights * (size / training.weights.sum()))
    try:
        with np.errstate(all="raise", under="ignore"):
            members = _fit_all_members(training, profiles, splitter.support, transform, bandwidth)
    except (np.linalg.LinAlgError, FloatingPointError):
        return None
    row_folds = NO_ROW_FOLDS
    if is_small:
        row_folds = np.empty(len(rows.values), np.int8)
        row_folds[order] = reference.folds[first_copies]
    elif has_all_rows and not rows.has_counts:
        row_folds = splitter.assign_folds(rows._replace(key=0))
    return MultivariateEnsemble(transform, sample, tuple(members), row_folds)


def _build_splitter(
    dataset: Dataset,
    transform: CoordinateTransform,
    statistics: SampleStatistics,
    bandwidth: BandwidthRecord,
    reference_rows: Chunk,
    is_small: bool,
) -> RowSplitter:
    findings = bandwidth.tie_findings or (NO_FINDINGS,) * dataset.p
    dequantizers, support = [], []
    for j, axis in enumerate(transform.axes):
        h, low, high = (
            float(array[j]) for array in (bandwidth.scales, statistics.low, statistics.high)
        )
        dequantizers.append(
            ColumnDequantizer.from_sample(reference_rows, j, dataset.axes[j], findings[j], h)
        )
        support.append(
            add_natural_limits(
                axis, dataset.units[j], dataset.axes[j].log, (low, high), findings[j].atoms
            )
        )
    size = bandwidth.effective_size
    return RowSplitter(
        tuple(dequantizers),
        tuple(support),
        choose_block_length(
            int(statistics.n if is_small else statistics.row_count), size.block_length
        ),
        has_duplicate_rows=size.repeat_factor > 1,
        is_sorted=is_small,
        copies_per_count=min(MAX_SORTED_COUNT / statistics.n, 1.0),
    )


def _build_profiles(
    reference: TrainingPoints, splitter: RowSplitter, statistics: SampleStatistics, is_small: bool
) -> list[ColumnProfile]:
    profiles = []
    for j, (dequantizer, axis) in enumerate(
        zip(splitter.dequantizers, splitter.support, strict=True)
    ):
        values = np.sort(reference.points[:, j])
        low, high = values[[0, -1]]
        if not is_small:  # the extreme rows may not have been sampled
            low = max(min(low, statistics.low[j] - dequantizer.radius), axis.low)
            high = min(max(high, statistics.high[j] + dequantizer.radius), axis.high)
        row_count = len(values) if is_small else statistics.n
        profiles.append(
            ColumnProfile(values, float(low), float(high), row_count, dequantizer.min_deviation)
        )
    return profiles


def _compress_rows(
    dataset: Dataset | None,
    splitter: RowSplitter,
    reference: TrainingPoints,
    profiles: list[ColumnProfile],
    row_count: float,
) -> TrainingPoints:
    """Return the points to fit: those of `dataset`, or of `reference` if that is None."""
    depth = _TREE_DEPTHS[min(len(profiles), max(_TREE_DEPTHS))][row_count > _LARGE_ROW_COUNT]
    if dataset is None and len(reference.points) <= _MAX_POINTS_PER_CELL << depth:
        return reference
    centers, scales = np.array([(profile.center, profile.scale) for profile in profiles]).T
    stride = -(-len(reference.points) // _MAX_TREE_SAMPLE_SIZE)
    tree = build_cell_tree(reference.points[::stride], centers, scales, depth)
    if dataset is None:
        return compress_points(reference, tree)
    return compress_dataset(dataset, splitter, tree)


def _fit_all_members(
    training: TrainingPoints,
    profiles: list[ColumnProfile],
    support: Support,
    transform: CoordinateTransform,
    bandwidth: BandwidthRecord,
) -> list[WarpedMixture]:
    """Return the fitted members, then the tails. `support` has the natural limits."""
    edged_support = tuple(map(add_hard_edges, support, profiles))
    points = CoordinateTransform.from_support(edged_support).fold_points(training.points.copy())
    training = training._replace(points=points)
    linear_warps = build_linear_warps(edged_support, profiles)
    normalizing_warps = build_normalizing_warps(linear_warps, profiles, transform.log_columns)
    warp_sets = list(dict.fromkeys([linear_warps, normalizing_warps]))
    bandwidth_factor = bandwidth.scales[:, None] * np.linalg.cholesky(bandwidth.correlation)
    min_deviations = np.minimum([profile.min_deviation for profile in profiles], bandwidth.scales)
    members = fit_members(
        training, warp_sets, bandwidth_factor, min_deviations, transform.log_columns
    )
    # The tails have the mass of one observation, and cross detected edges. They cross a natural
    # limit with a negligible mass, which keeps the log density finite there.
    tail_masses = {
        transform.axes: NEGLIGIBLE_MASS / 2,
        support: 1 / (max(bandwidth.effective_size.value, _MIN_SIZE) + 1),
    }
    extents = np.array([max(each.high - each.center, each.center - each.low) for each in profiles])
    tails = [
        build_tail_member(build_linear_warps(axes, profiles), extents, transform.log_columns, mass)
        for axes, mass in tail_masses.items()
    ]
    return [member.scale_weights(1 - sum(tail_masses.values())) for member in members] + tails
