"""Moments of orders 0 to 3 in each cell of a regular univariate grid, in one pass."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from bandwise._numerics.jit import compile_loop
from bandwise._parallel import map_parallel
from bandwise._types import Floats

# Heuristics. The task size is independent of the core count, so rounding errors are too.
_MIN_TASK_ROWS, _MIN_TASK_ROWS_PER_CELL, _MAX_TASKS = 1 << 18, 8, 16
_LANE_COUNT = 4  # interleaved row ranges; hides the latency of a floating-point addition
_BATCH_SIZE = 256  # the work arrays of a batch fit in the L1 cache


def compute_cell_moments(
    values: Floats,
    weights: Floats,
    start: float,
    cells_per_unit: float,
    padding: int,
    cell_count: int,
) -> Floats:
    """Return each cell's sums of weight * f^k for k < 4, where f is the offset from its center.

    There are `cell_count` cells from `start`, with `padding` more before and `padding` - 1 after.
    Rows outside them are ignored. Empty `weights` mean 1 for each row.
    """
    cell_count += 2 * padding - 1
    task_size = max(_MIN_TASK_ROWS, _MIN_TASK_ROWS_PER_CELL * cell_count, len(values) // _MAX_TASKS)

    def accumulate_range(first_row: int) -> Floats:
        rows = slice(first_row, first_row + task_size)
        return _accumulate_moments(
            values[rows], weights[rows], start, cells_per_unit, padding, cell_count
        )

    if len(values) <= task_size:
        return accumulate_range(0)
    moments, *partial_sums = map_parallel(accumulate_range, range(0, len(values), task_size))
    for partial_sum in partial_sums:
        moments += partial_sum
    return moments


def _emit_vector_addition(
    context: Any, builder: Any, signature: Any, arguments: Any, vector: Any
) -> None:
    """Add `vector` to the array `arguments[0]`, from the index `arguments[1]`."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    pointer = builder.bitcast(builder.gep(data, [arguments[1]]), vector.type.as_pointer())
    builder.store(builder.fadd(builder.load(pointer, align=8), vector), pointer, align=8)


@intrinsic
def add_pair(_context: Any, array: Any, _index: Any, _first: Any, _second: Any) -> Any:
    """array[index : index + 2] += (first, second), as one vector operation."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.Constant(ir.VectorType(ir.DoubleType(), 2), None)
        for lane, value in enumerate(arguments[2:]):
            vector = builder.insert_element(vector, value, ir.Constant(ir.IntType(32), lane))
        _emit_vector_addition(context, builder, signature, arguments, vector)

    return numba.void(array, numba.int64, numba.float64, numba.float64), generate_code


@intrinsic
def _add_powers(_context: Any, array: Any, _index: Any, _f: Any, _weight: Any) -> Any:
    """array[index : index + 4] += weight * (1, f, f^2, f^3), as one vector operation.

    numba would emit four scalar operations.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector_type = ir.VectorType(ir.DoubleType(), 4)
        mask_type = ir.VectorType(ir.IntType(32), 4)

        def fill_last_lanes(value: Any, count: int) -> Any:
            """Return a vector with `value` in its last `count` lanes and 1 in the others."""
            ones = ir.Constant(vector_type, [1.0] * 4)
            source = builder.insert_element(ones, value, ir.Constant(ir.IntType(32), 0))
            mask = [lane + 4 if lane < 4 - count else 0 for lane in range(4)]
            return builder.shuffle_vector(source, ones, ir.Constant(mask_type, mask))

        f, weight = arguments[2:]
        low = builder.fmul(fill_last_lanes(weight, 4), fill_last_lanes(f, 3))
        high = builder.fmul(fill_last_lanes(f, 2), fill_last_lanes(f, 1))
        _emit_vector_addition(context, builder, signature, arguments, builder.fmul(low, high))

    return numba.void(array, numba.int64, numba.float64, numba.float64), generate_code


@compile_loop
def _accumulate_moments(
    values: Floats,
    weights: Floats,
    start: float,
    cells_per_unit: float,
    padding: int,
    cell_count: int,
) -> Floats:
    moments = np.zeros(4 * cell_count + 4)  # an extra cell receives out-of-range rows
    shape = (_LANE_COUNT, _BATCH_SIZE)
    indices, offsets, batch_weights = np.empty(shape, np.int64), np.zeros(shape), np.ones(shape)
    # Interleave distant row ranges: in sorted data, consecutive rows update the same cell, and
    # each addition would wait for the previous one.
    lane_length = -(-len(values) // _LANE_COUNT)
    for batch_start in range(0, lane_length, _BATCH_SIZE):
        size = min(_BATCH_SIZE, lane_length - batch_start)
        for lane in range(_LANE_COUNT):
            first = lane * lane_length + batch_start
            lane_values, lane_weights = values[first : first + size], weights[first : first + size]
            for k in range(len(lane_values)):
                u = (lane_values[k] - start) * cells_per_unit + padding
                u = u if (u >= 0) & (u < cell_count) else float(cell_count)
                cell = np.floor(u)
                indices[lane, k], offsets[lane, k] = 4 * np.int32(cell), u - cell - 0.5
            for k in range(len(lane_weights)):
                batch_weights[lane, k] = lane_weights[k]
            for k in range(len(lane_values), size):
                indices[lane, k] = 4 * cell_count
        for k in range(size):
            for lane in range(_LANE_COUNT):
                index, f, weight = indices[lane, k], offsets[lane, k], batch_weights[lane, k]
                _add_powers(moments, index, f, weight)  # type: ignore[call-arg]
    return moments[: 4 * cell_count]
