"""Logarithms of kernel sums in any dimension, with bounded relative error at any distance.

The rows are stored in a balanced k-d tree. A search visits the nearer child first, prunes nodes
whose maximum contribution is within the error budget, and replaces small nodes by their centroids.
"""

import math
from typing import NamedTuple

import numpy as np

from bandwise._kernels import Kernel
from bandwise._numerics.jit import compile_loop, compile_vectorized_loop, exp
from bandwise._parallel import map_parallel
from bandwise._types import Floats, Ints, make_readonly_view

# Higher powers of a polynomial kernel use a scalar loop, because `**` does not vectorize.
MAX_UNROLLED_POWER = 3
# Heuristics. Pruning is less effective in more dimensions, so leaves are larger there.
_LEAF_SIZE, _HIGH_DIMENSION_LEAF_SIZE, _HIGH_DIMENSION = 128, 512, 4
_LEAF_ALIGNMENT = 16  # leaf sizes are multiples of this, so vectorized loops have no remainder
_SPLIT_SAMPLE_SIZE = 32  # rows sampled to find a node's widest axis; heuristic
_TASK_PAIRS, _MIN_TASK_POINTS = 1 << 22, 512  # the size of a parallel task; heuristics
_MAX_STACK_SIZE = 64  # exceeds the depth of any tree
_LOG_2 = math.log(2)
_GAUSSIAN_IMAGE_MARGIN = 8.0  # an image this many bandwidths farther adds under 1e-13
_COMPACT_DISTANCE_FACTOR = 1e-9  # orders nodes by distance without reducing their upper bound
# exp overflows at 709. Rescale a sum well before that, and clip exponents just below it.
_RESCALE_EXPONENT, _MAX_EXPONENT = 600.0, 700.0


class ProductKernelParameters(NamedTuple):
    """A second-order product kernel, with the boundary images of each axis."""

    inverse_bandwidths: Floats  # (p,)
    periods: Floats  # (p,): infinite for a non-periodic axis
    image_transforms: Floats  # the (sign, shift) rows of all axes, concatenated
    image_offsets: Ints  # (p + 1,): each axis's first row of `image_transforms`
    power: int  # of (1 - z^2 / radius^2), or 0 for the Gaussian
    radius: float
    log_peak: float

    @classmethod
    def from_kernel(
        cls, kernel: Kernel, bandwidths: Floats, periods: Floats, image_transforms: list[Floats]
    ) -> "ProductKernelParameters":
        """Build the parameters from one entry per axis of each of the last three arguments."""
        return cls(
            inverse_bandwidths=1 / bandwidths,
            periods=periods,
            image_transforms=np.concatenate(image_transforms),
            image_offsets=np.array([0, *map(len, image_transforms)]).cumsum(),
            power=(len(kernel.pdf.coefficients) - 1) // 2,
            radius=kernel.pdf.radius,
            log_peak=len(bandwidths) * math.log(kernel.peak),
        )


class KdTree(NamedTuple):
    """An implicit tree: node k has children 2k and 2k + 1, and node 0 is unused.

    `columns` and `log_weights` have one slot per row, followed by each node's centroid and total.
    """

    columns: Floats  # (p, slots + nodes)
    log_weights: Floats  # (slots + nodes,)
    boxes: Floats  # (nodes, 2, p): lower and upper corners
    row_indices: Ints  # the row in each slot; indices past the last row are zero-weight padding

    @classmethod
    def build_single_leaf(cls, values: Floats, weights: Floats) -> "KdTree":
        """Build a tree of one leaf, which requires no sorting."""
        n, p = values.shape
        columns, slot_weights, boxes = np.empty((p, n + 2)), np.empty(n + 2), np.empty((2, 2, p))
        columns[:, :n], slot_weights[:n], slot_weights[n:] = values.T, weights, weights.sum()
        boxes[:, 0], boxes[:, 1] = columns[:, :n].min(axis=1), columns[:, :n].max(axis=1)
        centroid = (weights / (slot_weights[n] or 1.0)) @ values
        columns[:, n:] = np.minimum(np.maximum(centroid, boxes[0, 0]), boxes[0, 1])[:, None]
        with np.errstate(divide="ignore"):
            return cls(columns, np.log(slot_weights, out=slot_weights), boxes, np.arange(n))

    @classmethod
    def build_balanced(cls, values: Floats, weights: Floats, bandwidths: Floats) -> "KdTree":
        """Split each node at the median of its widest axis, measured in `bandwidths`."""
        n, p = values.shape
        leaf_size = _LEAF_SIZE if p < _HIGH_DIMENSION else _HIGH_DIMENSION_LEAF_SIZE
        depth = max(0, math.ceil(math.log2(n / leaf_size)))
        slot_count = -(-n // (_LEAF_ALIGNMENT << depth)) * (_LEAF_ALIGNMENT << depth)
        padding_rows = np.arange(slot_count - n) * n // max(slot_count - n, 1)
        columns = np.ascontiguousarray(np.concatenate([values, values[padding_rows]]).T)
        row_indices = _partition_rows(columns, bandwidths, depth)
        columns = columns.take(row_indices, axis=1).reshape(p, 1 << depth, -1)
        weights = np.concatenate([weights, np.zeros(slot_count - n)])[row_indices]
        # Aggregate weights, centroids and corners level by level, starting from the leaves.
        child_weights = weights.reshape(1 << depth, -1)
        centroid = low = high = columns
        levels = []
        for _ in range(depth + 1):
            totals = child_weights.sum(axis=1)
            low, high = low.min(axis=2), high.max(axis=2)
            fractions = child_weights / np.where(totals > 0, totals, 1.0)[:, None]
            centroid = np.clip(np.einsum("jnk,nk->jn", centroid, fractions), low, high)
            levels.append((totals[None], centroid, low, high))
            if len(totals) > 1:
                child_weights = totals.reshape(-1, 2)
                centroid, low, high = (array.reshape(p, -1, 2) for array in (centroid, low, high))
        by_attribute = zip(levels[-1], *levels[::-1], strict=True)  # the root also fills node 0
        totals, centroid, low, high = (np.concatenate(arrays, axis=1) for arrays in by_attribute)
        with np.errstate(divide="ignore"):
            log_weights = np.log(np.concatenate([weights, totals[0]]))
        columns = np.ascontiguousarray(np.concatenate([columns.reshape(p, -1), centroid], axis=1))
        boxes = np.array([low, high]).transpose(2, 0, 1).copy()
        return cls(columns, log_weights, boxes, row_indices)

    def compute_log_sums(
        self,
        points: Floats,
        kernel: ProductKernelParameters,
        tolerance: float,
        log_absolute_tolerance: float = -math.inf,
        excluded_rows: tuple[Ints, Floats] | None = None,
    ) -> Floats:
        """Return log(sum of weight * K) at finite `points`.

        The error of a sum is at most `tolerance` * sum + exp(`log_absolute_tolerance`).
        `excluded_rows` holds, for each point, a row index (or -1) and the weight that replaces
        that row's weight in the point's sum.
        """
        points, log_sums = make_readonly_view(np.ascontiguousarray(points)), np.empty(len(points))
        excluded_slots, residual_log_weights = np.full(len(points), -1), np.zeros(len(points))
        if excluded_rows is not None:
            rows, residual_weights = excluded_rows
            slot_of_row = np.empty(len(self.row_indices), np.int64)
            slot_of_row[self.row_indices] = np.arange(len(self.row_indices))
            excluded_slots = np.where(rows < 0, -1, slot_of_row[rows])
            with np.errstate(divide="ignore"):
                residual_log_weights = np.log(residual_weights)
        task_size = max(_TASK_PAIRS >> len(self.row_indices).bit_length(), _MIN_TASK_POINTS)

        def search_range(start: int) -> None:
            indices = slice(start, start + task_size)
            _search_tree(
                points[indices],
                excluded_slots[indices],
                residual_log_weights[indices],
                log_sums[indices],
                self.columns,
                self.log_weights,
                self.boxes,
                kernel.inverse_bandwidths,
                kernel.periods,
                kernel.image_transforms,
                kernel.image_offsets,
                kernel.power,
                kernel.radius,
                tolerance,
                log_absolute_tolerance - kernel.log_peak,
            )

        list(map_parallel(search_range, range(0, len(points), task_size)))
        return log_sums + kernel.log_peak


def _partition_rows(columns: Floats, bandwidths: Floats, depth: int) -> Ints:
    """Return the permutation of rows that makes each node a contiguous range."""
    p, slot_count = columns.shape
    if p == 1:
        return np.argsort(columns[0])
    row_indices = np.arange(slot_count)
    for level in range(depth):
        nodes = row_indices.reshape(1 << level, -1)
        sample = columns[:, nodes[:, :: nodes.shape[1] // _SPLIT_SAMPLE_SIZE]]
        with np.errstate(over="ignore"):
            widest_axes = (np.ptp(sample, axis=2) / bandwidths[:, None]).argmax(axis=0)
        keys = columns.reshape(-1).take(nodes + (widest_axes * slot_count)[:, None])
        order = np.argpartition(keys, nodes.shape[1] // 2, axis=1)
        row_indices = np.take_along_axis(nodes, order, axis=1).reshape(-1)
    return row_indices


@compile_loop
def compute_unrolled_power(base: float, power: int) -> float:
    """Return base ** power for 1 <= `power` <= MAX_UNROLLED_POWER, in a form that vectorizes."""
    return base * (base if power > 1 else 1.0) * (base if power > 2 else 1.0)


@compile_loop
def _compute_distance(position: float, low: float, high: float, period: float) -> float:
    """Return the distance to [low, high]. No reflection of `position` is nearer than this."""
    direct_distance = max(low - position, position - high, 0.0)
    return min(direct_distance, period - max(high - position, position - low))


@compile_loop
def _search_tree(
    points: Floats,
    excluded_slots: Ints,
    residual_log_weights: Floats,
    log_sums: Floats,
    columns: Floats,
    log_weights: Floats,
    boxes: Floats,
    inverse_bandwidths: Floats,
    periods: Floats,
    image_transforms: Floats,
    image_offsets: Ints,
    power: int,
    radius: float,
    tolerance: float,
    log_absolute_tolerance: float,
) -> None:
    node_count, p = len(boxes), len(inverse_bandwidths)
    slot_count = len(log_weights) - node_count
    leaf_size = 2 * slot_count // node_count
    terms = np.empty((3, leaf_size))  # a term is exp(terms[0]) * terms[1]; terms[2] is scratch
    stack, squared_distances = np.empty((_MAX_STACK_SIZE, 2), np.int64), np.empty(_MAX_STACK_SIZE)
    log_image_count, log_tolerance = 0.0, math.log(tolerance)
    for j in range(p):
        log_image_count += math.log(image_offsets[j + 1] - image_offsets[j])
    for i in range(len(points)):
        point, excluded_slot = points[i], excluded_slots[i]
        log_scale, total = -np.inf, 0.0  # the partial sum is total * exp(log_scale)
        log_error_budget = log_absolute_tolerance
        stack[0, 0], stack[0, 1], squared_distances[0], stack_size = 1, 0, 0.0, 1
        while stack_size:
            stack_size -= 1
            node, level = stack[stack_size, 0], stack[stack_size, 1]
            log_bound = (
                log_weights[slot_count + node] + log_image_count - squared_distances[stack_size] / 2
            )
            # A node's error budget is proportional to its number of rows.
            log_node_budget = log_error_budget - level * _LOG_2
            if not log_bound > log_node_budget:
                continue
            size = slot_count >> level
            start = (node - (1 << level)) * size
            squared_diameter = max_squared_distance = 0.0
            for j in range(p):
                low, high, scale = boxes[node, 0, j], boxes[node, 1, j], inverse_bandwidths[j]
                squared_diameter += ((high - low) * scale) ** 2
                max_squared_distance += (max(high - point[j], point[j] - low) * scale) ** 2
            # The second-order Taylor bound on the relative error of using the centroid.
            centroid_error = squared_diameter * (max_squared_distance + 4) / 8
            is_small = centroid_error < 0.5 and (
                centroid_error <= tolerance
                or math.log(centroid_error) + log_bound < log_node_budget
            )
            can_use_centroid = squared_diameter == 0 or (is_small and not power)
            if can_use_centroid and not start <= excluded_slot < start + size:
                start, size = slot_count + node, 1
            elif size > leaf_size:
                for child in range(2 * node, 2 * node + 2):
                    squared_distance = 0.0
                    for j in range(p):
                        low, high = boxes[child, 0, j], boxes[child, 1, j]
                        z = _compute_distance(point[j], low, high, periods[j])
                        z *= inverse_bandwidths[j]
                        factor = _COMPACT_DISTANCE_FACTOR if power else 1.0
                        squared_distance += np.inf if z >= radius else z * z * factor
                    stack[stack_size, 0], stack[stack_size, 1] = child, level + 1
                    squared_distances[stack_size] = squared_distance
                    stack_size += 1
                a, b = stack_size - 2, stack_size - 1
                distance_a, distance_b = squared_distances[a], squared_distances[b]
                if distance_a < distance_b:
                    stack[a, 0], stack[b, 0] = stack[b, 0], stack[a, 0]
                    squared_distances[a], squared_distances[b] = distance_b, distance_a
                continue
            for k in range(size):
                terms[0, k], terms[1, k] = log_weights[np.uint64(start + k)], 1.0
            if start <= excluded_slot < start + size:
                terms[0, excluded_slot - start] = residual_log_weights[i]
            for j in range(p):
                position, scale = point[j], inverse_bandwidths[j]
                if power or image_offsets[j + 1] - image_offsets[j] > 1:
                    _apply_axis_factor(
                        position,
                        columns[j, start : start + size],
                        boxes[node, 0, j],
                        boxes[node, 1, j],
                        scale,
                        periods[j],
                        image_transforms[image_offsets[j] : image_offsets[j + 1]],
                        power,
                        radius,
                        terms,
                    )
                    continue
                for k in range(size):
                    z = (position - columns[j, np.uint64(start + k)]) * scale
                    terms[0, k] -= 0.5 * z * z
            if total == 0 or log_bound > log_scale + _RESCALE_EXPONENT:
                max_exponent = log_scale if total else -np.inf
                for k in range(size):
                    max_exponent = max(max_exponent, terms[0, k] if terms[1, k] > 0 else -np.inf)
                if max_exponent == -np.inf:
                    continue
                total = total * math.exp(log_scale - max_exponent) if total else 0.0
                log_scale = max_exponent
            total += _sum_terms(terms, size, log_scale)
            log_error_budget = max(
                log_absolute_tolerance, log_scale + math.log(total) + log_tolerance
            )
        log_sums[i] = log_scale + math.log(total)


@compile_loop
def _apply_axis_factor(
    position: float,
    column: Floats,
    low: float,
    high: float,
    scale: float,
    period: float,
    image_transforms: Floats,
    power: int,
    radius: float,
    terms: Floats,
) -> None:
    """Multiply each of `terms` by one axis's kernel factor, summed over the boundary images."""
    terms[2, : len(column)] = 0.0
    cutoff_radius = (
        radius if power else max(high - position, position - low) * scale + _GAUSSIAN_IMAGE_MARGIN
    )
    radius_scale = scale / radius
    for index in range(len(image_transforms)):
        image = image_transforms[index, 0] * position + image_transforms[index, 1]
        if max(low - image, image - high) * scale > cutoff_radius:
            continue
        if power > MAX_UNROLLED_POWER:
            for k in range(len(column)):
                z = (image - column[k]) * radius_scale
                terms[2, k] += (1 - z * z) ** power if z * z < 1 else 0.0
        elif power:
            for k in range(len(column)):
                z = (image - column[k]) * radius_scale
                terms[2, k] += compute_unrolled_power(1 - z * z if z * z < 1 else 0.0, power)
        else:  # relative to the nearest image, so that the factor cannot underflow
            for k in range(len(column)):
                z, nearest = abs(image - column[k]) * scale, abs(position - column[k])
                nearest = (nearest if 2 * nearest < period else period - nearest) * scale
                exponent = (nearest - z) * (nearest + z) / 2
                terms[2, k] += exp(exponent if exponent < 0 else 0.0)
    for k in range(len(column)):
        nearest = abs(position - column[k])
        nearest = (nearest if 2 * nearest < period else period - nearest) * scale
        terms[0, k] -= 0.0 if power else nearest * nearest / 2
        terms[1, k] *= terms[2, k]


@compile_vectorized_loop
def _sum_terms(terms: Floats, size: int, log_scale: float) -> float:
    total = 0.0
    for k in range(size):
        exponent = terms[0, k] - log_scale
        total += terms[1, k] * exp(exponent if exponent < _MAX_EXPONENT else _MAX_EXPONENT)
    return total
