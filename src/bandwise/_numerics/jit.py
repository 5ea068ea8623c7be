"""Decorators that compile loops with numba, and arithmetic that lets those loops vectorize."""

from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import intrinsic, register_jitable

from bandwise._numerics.compilation_state import InterpreterBudget
from bandwise._numerics.jit_cache import SourceDigestCache

F = TypeVar("F", bound=Callable[..., Any])

# Sums may be reordered and fused, but NaN and infinity keep their meaning.
_REORDERING_FLAGS = {"reassoc", "contract", "nsz"}

_MAX_INTERPRETED_SIZE = 200  # heuristic: a loop then takes at most some tens of milliseconds

_MIN_EXPONENT = -708.0  # the exponential of anything lower is subnormal
_LOG2_E = 1.4426950408889634
_LOG_2_HIGH, _LOG_2_LOW = 0.6931471803691238, 1.9082149292705877e-10  # their sum is log(2)
_ROUNDING_SHIFT = 1.5 * 2**52  # adding it leaves the nearest integer in the low bits


def _compile_function(function: F, **options: Any) -> F:
    # numba's type stubs omit the option no_cfunc_wrapper.
    dispatcher = numba.njit(  # type: ignore[call-overload]
        function, nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options
    )
    # Without a writable cache directory, or without source files, each process compiles anew.
    with suppress(RuntimeError, OSError):
        dispatcher._cache = SourceDigestCache(function)
    return cast(F, dispatcher)


def compile_loop(function: F) -> F:
    """Compile `function` on first use, with its arithmetic in the order written."""
    return _compile_function(function)


def compile_vectorized_loop(function: F) -> F:
    """Compile `function` on first use, with the reordering that a vectorized sum needs."""
    return _compile_function(function, fastmath=_REORDERING_FLAGS)


def compile_unless_short(function: F) -> F:
    """As `compile_vectorized_loop`, but run as Python while `InterpreterBudget` allows it.

    The length of the first argument counts against the budget. Only Python can call the result.
    """
    compiled = compile_vectorized_loop(function)

    @wraps(function)
    def run_loop(*arguments: Any) -> Any:
        budget = InterpreterBudget.element_count
        if not budget or len(arguments[0]) > min(budget, _MAX_INTERPRETED_SIZE):
            return compiled(*arguments)
        InterpreterBudget.element_count -= len(arguments[0])
        with np.errstate(all="ignore"):
            return function(*arguments)

    return cast(F, run_loop)


def compile_with_caller(function: F) -> F:
    """Let compiled loops call `function`. A call from Python runs it without compilation."""
    # Inlining removes the address of a function that is an argument, which would prevent caching.
    return register_jitable(error_model="numpy", forceinline=True)(function)


def _build_bit_cast(source_type: Any, target_type: Any) -> Any:
    @intrinsic
    def cast_bits(_context: Any, _value: Any) -> Any:
        def generate_code(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            return builder.bitcast(arguments[0], context.get_value_type(target_type))

        return target_type(source_type), generate_code

    return cast_bits


bits_of = _build_bit_cast(numba.float64, numba.uint64)
float_of = _build_bit_cast(numba.uint64, numba.float64)


def _compute_exp(x: float) -> float:
    """Return exp(x) for x < 709, to 1e-14, or 0 below -708. Unlike libm's exp, it vectorizes."""
    clipped = x if x > _MIN_EXPONENT else _MIN_EXPONENT
    shifted = clipped * _LOG2_E + _ROUNDING_SHIFT
    power = shifted - _ROUNDING_SHIFT
    r = clipped - power * _LOG_2_HIGH - power * _LOG_2_LOW
    high_terms = 1 / 40320 + r * (1 / 362880 + r * (1 / 3628800 + r * (1 / 39916800)))
    middle_terms = 1 / 24 + r * (1 / 120 + r * (1 / 720 + r * (1 / 5040 + r * high_terms)))
    series = 1.0 + r * (1.0 + r * (0.5 + r * (1 / 6 + r * middle_terms)))
    value = float_of(bits_of(series) + (bits_of(shifted) << numba.uint64(52)))
    return value if x > _MIN_EXPONENT else 0.0


# Compiled separately from its callers, whose reordering would cancel `_ROUNDING_SHIFT`.
exp = _compile_function(_compute_exp, fastmath={"contract"}, forceinline=True)
