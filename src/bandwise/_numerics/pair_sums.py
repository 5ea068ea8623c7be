"""Exact sums of a kernel over pairs of points, block by block, with their gradients in H.

For a Gaussian kernel, the axes without images share one exponential. Every other axis contributes
a separate factor: the kernel, summed over that axis's images.
"""

import math
from functools import cache, partial
from itertools import product

import numpy as np
from numba import uint64

from bandwise._kernels import GAUSSIAN, Kernel
from bandwise._numerics.jit import bits_of, compile_loop, compile_vectorized_loop, exp
from bandwise._numerics.weighted_points import WeightedPoints
from bandwise._parallel import map_parallel
from bandwise._support import order_unbounded_first, pack_image_transforms
from bandwise._types import Floats, Ints

BLOCK_SIZE = 512  # points; the differences between a point and a block fit in the L1 cache
MAX_SELF_PAIR_WEIGHT = 1 - 1e-12  # keeps the leave-one-out normalization finite
_BLOCK_PAIRS_PER_TASK = 8  # fixed, so that the sums do not depend on the number of cores
_GAUSSIAN_CUTOFF_FACTOR = 1.4  # extends the kernel's pair cutoff to 1e-14 of the peak
_MAX_PROFILE_RADIUS = 100.0  # in bandwidths; replaces an infinite radius
_MAX_SQUARED_DISTANCE = 1000.0  # in squared bandwidths

# A squared distance is binned by its exponent and the leading bits of its float64 mantissa.
_MIN_EXPONENT, _MAX_EXPONENT, _MANTISSA_BITS = -30, 16, 7
_BIN_SHIFT = 52 - _MANTISSA_BITS
_FIRST_BIN = (1023 + _MIN_EXPONENT) << _MANTISSA_BITS
_BIN_COUNT = (_MAX_EXPONENT - _MIN_EXPONENT) << _MANTISSA_BITS


def get_pair_cutoff_radius(kernel: Kernel) -> float:
    """Return the distance, in bandwidths, at which K * K is 0 or below 1e-14 of its peak."""
    return kernel.pair_cutoff_radius * (1.0 if kernel.is_compact else _GAUSSIAN_CUTOFF_FACTOR)


class PairSums:
    """Sums over all pairs of `points`, or over `block_pairs`: rows (start, stop, start, stop)."""

    def __init__(self, points: WeightedPoints, block_pairs: Ints | None = None) -> None:
        self.points = points
        self.self_pair_weight = min(float(points.squared_weights.sum()), MAX_SELF_PAIR_WEIGHT)
        self._axis_order, self._unbounded_count = order_unbounded_first(points.axes)
        self._axes = [points.axes[index] for index in self._axis_order]
        self._coordinates = coordinates = points.coordinates[self._axis_order]
        self._data_ranges = list(zip(coordinates.min(axis=1), coordinates.max(axis=1), strict=True))
        count = points.point_count
        if block_pairs is None:
            starts = range(0, count, BLOCK_SIZE)
            blocks = [(start, min(start + BLOCK_SIZE, count)) for start in starts]
            block_pairs = np.array([(*a, *b) for a in blocks for b in blocks if a <= b], np.int64)
        self._tasks = [
            block_pairs[start : start + _BLOCK_PAIRS_PER_TASK]
            for start in range(0, len(block_pairs), _BLOCK_PAIRS_PER_TASK)
        ]
        self._diagonal_blocks = np.arange(count, dtype=np.int64)[:, None] + np.array([0, 1, 0, 1])
        # The square of this is the weight of the pairs of different observations at one point.
        self._tied_masses = np.sqrt(np.maximum(points.masses**2 - points.squared_weights, 0.0))

    def compute_sum(
        self,
        H: Floats,
        square_factor: float,
        cross_factor: float,
        kernel: Kernel = GAUSSIAN,
        with_gradient: bool = True,
    ) -> tuple[float, Floats]:
        """Return a weighted sum over pairs of observations, and its gradient in `H`.

        The value is `square_factor` times the sum of (K * K)_H over all pairs, plus `cross_factor`
        times the sum of K_H over the pairs of different observations.
        """
        p, permutation = len(H), np.ix_(self._axis_order, self._axis_order)
        unbounded_count = self._unbounded_count if kernel is GAUSSIAN else 0
        root = np.linalg.cholesky(H[permutation])
        whitener = np.linalg.inv(root)
        transforms = self._get_scaled_transforms(np.diag(root), get_pair_cutoff_radius(kernel))
        # A reflected image is never closer than its source, but a periodic image can be.
        filtered_axes = [k for k in range(p) if kernel.is_compact and not self._axes[k].period]
        sum_blocks = partial(
            _sum_block_pairs,
            whitener @ self._coordinates,
            unbounded_count,
            _pack_profiles(kernel),
            np.array(filtered_axes, np.int64),
            *pack_image_transforms(transforms[unbounded_count:]),
            with_gradient,
        )
        if kernel is GAUSSIAN:
            square_factor *= (4 * math.pi) ** (-p / 2)
            cross_factor *= (2 * math.pi) ** (-p / 2)
        factor_pairs = [(square_factor, cross_factor)]
        if len(filtered_axes) > 2:  # K has half the radius of K * K, so it filters far more pairs
            factor_pairs = [(square_factor, 0.0), (0.0, cross_factor)]
        masses, tied_masses = self.points.masses, self._tied_masses

        def sum_task(block_pairs: Ints) -> Floats:
            sums = [sum_blocks(masses, block_pairs, 1, *factors) for factors in factor_pairs]
            return 2 * np.sum(sums, axis=0)

        total = sum(map_parallel(sum_task, self._tasks), np.zeros((p + 1, p)))
        if unbounded_count == p:
            tied_weight = tied_masses @ tied_masses
            total[p, 0] += square_factor * (masses @ masses) + cross_factor * tied_weight
        else:
            total += sum_blocks(masses, self._diagonal_blocks, 0, square_factor, 0.0)
            total += sum_blocks(tied_masses, self._diagonal_blocks, 0, 0.0, cross_factor)
        total /= np.prod(np.diag(root))
        value, lower_triangle = total[p, 0], total[:p]
        whitened_gradient = lower_triangle + np.tril(lower_triangle, -1).T - value / 2 * np.eye(p)
        gradient = np.empty((p, p))
        gradient[permutation] = whitener.T @ whitened_gradient @ whitener
        return float(value), gradient

    def compute_value(
        self, H: Floats, square_factor: float, cross_factor: float, kernel: Kernel
    ) -> float:
        """Return the value of `compute_sum`, without the cost of the gradient."""
        return self.compute_sum(H, square_factor, cross_factor, kernel, with_gradient=False)[0]

    def score_scaled_matrices(
        self, H: Floats, multiples: Floats, kernel: Kernel = GAUSSIAN
    ) -> Floats:
        """Return CV(c H) for each c in `multiples`.

        For a Gaussian kernel, one histogram of distances for each image gives all the scores.
        """
        p, masses, cross_factor = len(H), self.points.masses, -2 / (1 - self.self_pair_weight)
        root = np.linalg.cholesky(H[np.ix_(self._axis_order, self._axis_order)])
        radius = get_pair_cutoff_radius(kernel) * math.sqrt(multiples.max())
        transforms = self._get_scaled_transforms(np.diag(root), radius)
        if kernel is not GAUSSIAN or math.prod(map(len, transforms)) > 2 * len(multiples):
            return np.array(
                [self.compute_value(c * H, 1.0, cross_factor, kernel) for c in multiples]
            )
        whitened = np.linalg.inv(root) @ self._coordinates
        max_square = min(radius**2, 2.0**_MAX_EXPONENT)
        histograms = np.zeros((2, 2, _BIN_COUNT))  # of all pairs, and of different observations
        for transform in map(np.array, product(*transforms)):
            images = whitened * transform[:, :1] + transform[:, 1:]
            build_histogram = partial(_histogram_distances, whitened, images, max_square)
            histograms += 2 * sum(map_parallel(partial(build_histogram, 1, masses), self._tasks))
            histograms[0] += build_histogram(0, masses, self._diagonal_blocks)
            histograms[1] += build_histogram(0, self._tied_masses, self._diagonal_blocks)
        square_sums, cross_sums = (
            np.exp(np.outer(-decay / multiples, moments[weights > 0] / weights[weights > 0]))
            @ weights[weights > 0]
            for decay, (weights, moments) in zip((0.25, 0.5), histograms, strict=True)
        )
        volumes = np.prod(np.diag(root)) * (4 * math.pi * multiples) ** (p / 2)
        return (square_sums + cross_factor * 2 ** (p / 2) * cross_sums) / volumes

    def _get_scaled_transforms(self, scales: Floats, radius: float) -> list[Floats]:
        """Return each axis's image transforms within `radius`, in units of its scale."""
        return [
            axis.get_image_transforms(radius * scale, data_range) * [1.0, 1 / scale]
            for axis, data_range, scale in zip(self._axes, self._data_ranges, scales, strict=True)
        ]


@cache
def _pack_profiles(kernel: Kernel) -> Floats:
    """Return rows for K * K and for K: decay, radius, degree, then the coefficients."""
    if kernel is GAUSSIAN:
        return np.empty((0, 3))  # `_multiply_gaussian_factors` needs no profile
    table = np.zeros((2, 3 + len(kernel.self_convolution.coefficients)))
    for row, profile in zip(table, (kernel.self_convolution, kernel.pdf), strict=True):
        coefficients, decay, radius, _ = profile
        header = decay, min(radius, _MAX_PROFILE_RADIUS), len(coefficients) - 1
        row[: 3 + len(coefficients)] = *header, *coefficients
    return table


@compile_vectorized_loop
def _sum_block_pairs(
    coordinates: Floats,
    unbounded_count: int,
    profiles: Floats,
    filtered_axes: Ints,
    transforms: Floats,
    offsets: Ints,
    with_gradient: bool,
    masses: Floats,
    block_pairs: Ints,
    min_lag: int,
    square_factor: float,
    cross_factor: float,
) -> Floats:
    """Sum over pairs with j >= i + `min_lag`.

    The last row of the result holds the sum, and the other rows the lower triangle of its gradient
    in whitened coordinates. Pairs beyond the kernel's support on `filtered_axes` are skipped.
    """
    p = len(coordinates)
    total = np.zeros((p + 1, p))
    differences, terms = np.empty((p, BLOCK_SIZE)), np.empty((2, BLOCK_SIZE))
    log_derivatives, workspace = np.zeros((2, p, BLOCK_SIZE)), np.empty((5, BLOCK_SIZE))
    close_points, close_indices = np.empty((p + 1, BLOCK_SIZE)), np.empty(BLOCK_SIZE, np.int64)
    square_terms, cross_terms, buffer, products = terms[0], terms[1], workspace[0], workspace[1]
    for block in range(len(block_pairs)):
        for i in range(block_pairs[block, 0], block_pairs[block, 1]):
            start, stop = max(block_pairs[block, 2], i + min_lag), block_pairs[block, 3]
            count, target_masses = stop - start, masses[start:stop]
            if len(filtered_axes):
                radius = profiles[0 if square_factor else 1, 1]
                count = _gather_close_points(
                    coordinates,
                    masses,
                    filtered_axes,
                    radius,
                    i,
                    start,
                    stop,
                    buffer,
                    close_indices,
                    close_points,
                )
                target_masses = close_points[p, :count]
            for j in range(count):
                buffer[j] = 0.0
            for k in range(unbounded_count):
                source, targets = coordinates[k, i], coordinates[k, start:stop]
                for j in range(count):
                    difference = source - targets[j]
                    differences[k, j] = difference
                    buffer[j] += difference * difference
            for j in range(count):
                # The cap keeps the square clear of slow denormals.
                gaussian = exp(-0.25 * min(buffer[j], _MAX_SQUARED_DISTANCE))
                square_terms[j], cross_terms[j] = (
                    square_factor * target_masses[j] * gaussian,
                    cross_factor * target_masses[j] * gaussian * gaussian,
                )
            for k in range(unbounded_count, p):
                axis_transforms = transforms[
                    offsets[k - unbounded_count] : offsets[k - unbounded_count + 1]
                ]
                targets = (
                    close_points[k, :count] if len(filtered_axes) else coordinates[k, start:stop]
                )
                if not len(profiles):
                    _multiply_gaussian_factors(
                        coordinates[k, i],
                        targets,
                        axis_transforms,
                        workspace,
                        terms,
                        log_derivatives[0, k],
                        log_derivatives[1, k],
                    )
                for term in range(
                    0 if square_factor else 1, len(profiles) - (0 if cross_factor else 1)
                ):
                    _multiply_profile_factors(
                        coordinates[k, i],
                        targets,
                        axis_transforms,
                        profiles[term],
                        workspace,
                        terms[term],
                        log_derivatives[term, k],
                    )
            value = 0.0
            for j in range(count):
                value += square_terms[j] + cross_terms[j]
                buffer[j] = 0.25 * square_terms[j] + 0.5 * cross_terms[j]
            total[p, 0] += masses[i] * value
            for k in range(unbounded_count if with_gradient else 0):
                for j in range(count):
                    products[j] = buffer[j] * differences[k, j]
                for m in range(k + 1):
                    value = 0.0
                    for j in range(count):
                        value += products[j] * differences[m, j]
                    total[k, m] += masses[i] * value
            for k in range(unbounded_count, p if with_gradient else 0):
                value = 0.0
                for j in range(count):
                    value += (
                        square_terms[j] * log_derivatives[0, k, j]
                        + cross_terms[j] * log_derivatives[1, k, j]
                    )
                total[k, k] += 0.5 * masses[i] * value
    return total


@compile_vectorized_loop
def _gather_close_points(
    coordinates: Floats,
    masses: Floats,
    axes: Ints,
    radius: float,
    i: int,
    start: int,
    stop: int,
    distances: Floats,
    close_indices: Ints,
    close_points: Floats,
) -> int:
    """Copy the points within `radius` of point i, then their masses; return their count."""
    for j in range(stop - start):
        distances[j] = 0.0
    for k in axes:
        source, targets = coordinates[k, i], coordinates[k, start:stop]
        for j in range(stop - start):
            distance = abs(source - targets[j])
            distances[j] = distance if distance > distances[j] else distances[j]
    count = uint64(0)
    for j in range(stop - start):
        close_indices[count] = start + j
        count += uint64(distances[j] < radius)
    for k in range(len(close_points)):
        row = coordinates[k] if k < len(coordinates) else masses
        for m in range(count):
            close_points[k, m] = row[uint64(close_indices[m])]
    return np.int64(count)  # type: ignore[return-value]


@compile_vectorized_loop
def _multiply_gaussian_factors(
    source: float,
    targets: Floats,
    transforms: Floats,
    workspace: Floats,
    terms: Floats,
    square_derivatives: Floats,
    cross_derivatives: Floats,
) -> None:
    """Apply both unnormalized Gaussian factors of one axis; K is the square of K * K."""
    count, square_sums, cross_sums = len(targets), workspace[0], workspace[1]
    for j in range(count):
        square_sums[j] = cross_sums[j] = square_derivatives[j] = cross_derivatives[j] = 0.0
    for image in range(len(transforms)):
        sign, shifted = transforms[image, 0], source - transforms[image, 1]
        for j in range(count):
            lag = shifted - sign * targets[j]
            exponent = min(0.5 * lag * lag, _MAX_SQUARED_DISTANCE / 2)
            gaussian = exp(-0.5 * exponent)
            square_sums[j] += gaussian
            cross_sums[j] += gaussian * gaussian
            square_derivatives[j] += exponent * gaussian
            cross_derivatives[j] += 2 * exponent * gaussian * gaussian
    for j in range(count):
        terms[0, j] *= square_sums[j]
        square_derivatives[j] /= square_sums[j]
    for j in range(count):
        terms[1, j] *= cross_sums[j]
        cross_derivatives[j] /= cross_sums[j]


@compile_vectorized_loop
def _multiply_profile_factors(
    source: float,
    targets: Floats,
    transforms: Floats,
    profile: Floats,
    workspace: Floats,
    terms: Floats,
    log_derivatives: Floats,
) -> None:
    """Multiply `terms` by one axis's factor F, and set `log_derivatives` to d log F / d log h."""
    count, decay, radius, degree = len(targets), profile[0], profile[1], int(profile[2])
    factor, scale_derivative, lag, value, derivative = (
        workspace[0],
        workspace[1],
        workspace[2],
        workspace[3],
        workspace[4],
    )
    for j in range(count):
        factor[j] = scale_derivative[j] = 0.0
    for image in range(len(transforms)):
        sign, shifted, leading = (
            transforms[image, 0],
            source - transforms[image, 1],
            profile[3 + degree],
        )
        for j in range(count):
            lag[j] = min(abs(shifted - sign * targets[j]), radius)
            value[j], derivative[j] = leading, 0.0
        for power in range(degree - 1, -1, -1):
            coefficient = profile[3 + power]
            for j in range(count):
                derivative[j] = derivative[j] * lag[j] + value[j]
                value[j] = value[j] * lag[j] + coefficient
        if not decay:
            for j in range(count):
                inside = 1.0 if lag[j] < radius else 0.0
                factor[j] += value[j] * inside
                scale_derivative[j] -= lag[j] * derivative[j] * inside
            continue
        for j in range(count):
            gaussian = exp(-decay * lag[j] * lag[j])
            gaussian = gaussian if lag[j] < radius else 0.0
            factor[j] += value[j] * gaussian
            scale_derivative[j] += (
                lag[j] * gaussian * (2 * decay * lag[j] * value[j] - derivative[j])
            )
    for j in range(count):
        terms[j] *= factor[j]
        log_derivatives[j] = scale_derivative[j] / factor[j] if factor[j] != 0 else 0.0


@compile_loop
def _histogram_distances(
    coordinates: Floats,
    images: Floats,
    max_square: float,
    min_lag: int,
    masses: Floats,
    block_pairs: Ints,
) -> Floats:
    """Return the mass and first moment in each bin of squared distances below `max_square`.

    The distances are from each point i to the image of each point j >= i + `min_lag`.
    """
    histogram, squares = np.zeros((_BIN_COUNT, 2)), np.empty(BLOCK_SIZE)
    for block in range(len(block_pairs)):
        for i in range(block_pairs[block, 0], block_pairs[block, 1]):
            start, stop = max(block_pairs[block, 2], i + min_lag), block_pairs[block, 3]
            count, target_masses = stop - start, masses[start:stop]
            for j in range(count):
                squares[j] = 2.0**_MIN_EXPONENT
            for k in range(len(coordinates)):
                source, targets = coordinates[k, i], images[k, start:stop]
                for j in range(count):
                    squares[j] += (source - targets[j]) * (source - targets[j])
            for j in range(count):
                if squares[j] < max_square:
                    index = (bits_of(squares[j]) >> uint64(_BIN_SHIFT)) - uint64(_FIRST_BIN)
                    weight = masses[i] * target_masses[j]
                    histogram[index, 0] += weight
                    histogram[index, 1] += weight * squares[j]
    return histogram.T
