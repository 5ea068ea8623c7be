"""Validation of the lab's scalar and array arguments."""

from numbers import Real
from typing import Any

import numpy as np

from bandwise._errors import BandwiseError
from bandwise._types import Floats

_MAX_INTEGER = 10**15  # integers up to this value are exact in float64


def validate_integer(name: str, value: Any, minimum: int) -> int:
    """Return `value` as an int. A float with no fractional part, such as 1e6, is accepted."""
    if not (isinstance(value, Real) and minimum <= float(value) <= _MAX_INTEGER and value % 1 == 0):
        raise BandwiseError(
            f"{name} must be an integer from {minimum} to {_MAX_INTEGER:.0e}; got {value!r}."
        )
    return int(float(value))


def convert_to_floats(name: str, values: Any) -> Floats:
    """`values` as an array of floats."""
    try:
        return np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise BandwiseError(f"{name} must be numbers in a regular array ({error}).") from error


def resolve_seed(seed: Any) -> int:
    """Return `seed` as an int, or a seed from fresh entropy if it is None."""
    if seed is None:
        return int(np.random.default_rng().integers(_MAX_INTEGER))
    return validate_integer("seed", seed, 0)
