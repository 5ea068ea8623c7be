"""Ties arise on the scale where values were recorded, which may be before a logarithm."""

import math

import numpy as np

from bandwise._support import Axis
from bandwise._ties.diagnosis import NO_TIES, IntervalLayer, TieDiagnosis
from bandwise._ties.lattice import LatticeFitter
from bandwise._ties.rounding import find_exact_lattice
from bandwise._types import Floats

_LOG_FACTORS = (1.0, math.log(10), math.log(2))  # the natural logarithms of the usual bases
_MIN_VALUE_COUNT = 6
_MAX_LOG_MAGNITUDE = 100  # keeps the recorded values finite in every base
_MIN_LOG_GAP = 1e-14  # a smaller gap could vanish in the exponential
_MAX_EVEN_OFFSET = 0.005  # in steps; heuristic
_MIN_INTERVAL_RATIO = (
    1 / 3
)  # of the lower end of an interval to its value, since log(0) is infinite


def find_log_factor(values: Floats, counts: Floats, axis: Axis) -> float:
    """Return log(base) if `values` are the logarithms of what was recorded, and otherwise 0.

    They are if the axis has a log transform, or if their exponentials are short decimals; but not
    if the logarithms are themselves evenly spaced, as in a dilution series.
    """
    if axis.period or not (factor := _guess_log_factor(values, axis.log)):
        return 0.0
    lattice = find_exact_lattice(LatticeFitter.from_counts(values, counts))
    is_even = lattice is not None and lattice.mean_offset < _MAX_EVEN_OFFSET
    return 0.0 if is_even or np.diff(values).min() < _MIN_LOG_GAP else factor


def _guess_log_factor(values: Floats, is_log_axis: bool) -> float:
    """Apply the tests of `find_log_factor` that do not depend on the gaps."""
    if len(values) < _MIN_VALUE_COUNT:
        return 0.0
    if values[0] < -_MAX_LOG_MAGNITUDE or values[-1] > _MAX_LOG_MAGNITUDE:
        return 0.0
    if is_log_axis:
        return 1.0
    middle = len(values) // 2
    low, center, high = float(values[middle - 1]), float(values[middle]), float(values[middle + 1])
    if _is_short_decimal(low) and _is_short_decimal(high):
        return 0.0
    for factor in _LOG_FACTORS:
        if (
            _is_short_decimal(math.exp(low * factor))
            and _is_short_decimal(math.exp(center * factor))
            and _is_short_decimal(math.exp(high * factor))
        ):
            return factor
    return 0.0


def convert_to_log_scale(diagnosis: TieDiagnosis, recorded: Floats, factor: float) -> TieDiagnosis:
    """Convert the diagnosis of the `recorded` values to one of log(recorded) / `factor`."""
    if diagnosis is NO_TIES:
        return diagnosis
    layers, radius = list(diagnosis.layers), diagnosis.step / 2
    if radius and not (layers and layers[0].period == 0):  # the levels become uneven
        fractions = diagnosis.compute_base_fractions(len(recorded))
        layers.insert(0, IntervalLayer(fractions, recorded - radius, recorded + radius))
    for index, layer in enumerate(layers):
        low = np.log(np.maximum(layer.low, _MIN_INTERVAL_RATIO * recorded)) / factor
        layers[index] = layer._replace(
            low=low, high=np.log(np.maximum(layer.high, recorded)) / factor
        )
    return diagnosis._replace(step=0.0, layers=tuple(layers), is_logarithm=True)


def _is_short_decimal(value: float) -> bool:
    """Return whether `value` has at most 9 significant digits, up to floating-point error."""
    if abs(value) < 1e-200:
        return value == 0
    digits = abs(value) * 10.0 ** (8.0 - math.floor(math.log10(abs(value))))
    return abs(digits - math.floor(digits + 0.5)) <= 1e-13 * digits
