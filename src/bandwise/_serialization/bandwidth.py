"""Encoding of a bandwidth as JSON values and arrays.

Every key is part of the file format, so keys are string literals and never derived from the
name of a field or parameter.
"""

import math
from datetime import datetime
from typing import Any

import numpy as np

from bandwise._data import Unit
from bandwise._kernels import get_kernel
from bandwise._records import BandwidthRatioDistribution, BandwidthRecord, CriterionCurve
from bandwise._serialization.archive import FilePath, require_valid, write_archive
from bandwise._summary.effective_size import EffectiveSampleSize
from bandwise._support import UNBOUNDED_AXIS, Axis
from bandwise._types import Floats, Note

# File key -> field of BandwidthRatioDistribution.
_RATIO_DISTRIBUTION_FIELDS = {
    "below": "lower_scale",
    "above": "upper_scale",
    "excess": "excess_ise",
    "median": "median",
    "least": "minimum",
    "most": "maximum",
}


def save_bandwidth(bandwidth: BandwidthRecord, path: FilePath) -> None:
    """Write `bandwidth` to `path`. This computes its interval, if that is still pending."""
    write_archive(path, {"bandwidth": encode_bandwidth(bandwidth)})


def encode_bandwidth(bandwidth: BandwidthRecord) -> dict[str, Any]:
    """Return `bandwidth` as JSON values and arrays."""
    checksum = bandwidth.sample_checksum
    return {
        "method": bandwidth.method,
        "kernel": bandwidth.kernel_function.name,
        "n": bandwidth.n,
        "n_eff": bandwidth.n_eff,
        "effective_size": encode_effective_size(bandwidth.effective_size),
        "sample_checksum": None if checksum is None else f"{checksum:016x}",
        "names": bandwidth.names,
        "units": [unit.to_json() for unit in bandwidth.units],
        "support": [encode_axis(axis) for axis in bandwidth.support],
        "scales": bandwidth.scales,
        "correlation": bandwidth.correlation,
        "curve": _encode_curve(bandwidth.curve),
        "minima": _encode_curve(bandwidth.minima),
        "spread": _encode_interval_source(bandwidth),
        "notes": [encode_note(note) for note in bandwidth.notes],
    }


def decode_bandwidth(content: dict[str, Any]) -> BandwidthRecord:
    """Invert `encode_bandwidth`. Content that it cannot have produced raises an exception."""
    units = tuple(Unit.from_json(unit) for unit in content["units"])
    support, p = tuple(map(decode_axis, content["support"])), len(units)
    names = None if content["names"] is None else tuple(map(_validate_text, content["names"]))
    require_valid(p > 0 and len(support) == p and (names is None or len(names) == p), "units")
    scales = validate_finite_array(content["scales"], (p,), "scales")
    require_valid((scales > 0).all(), "scales")
    n, n_eff = content["n"], content["n_eff"]
    require_valid(type(n) is int and n > 0 and 0 < n_eff < math.inf, "n")
    size, checksum = (
        content.get("effective_size"),
        content.get("sample_checksum"),
    )  # absent in format 1
    return BandwidthRecord(
        scales=scales,
        correlation=validate_correlation(content["correlation"], p),
        kernel_function=get_kernel(content["kernel"]),
        support=support,
        units=units,
        names=names,
        method=_validate_text(content["method"]),
        n=n,
        n_eff=float(n_eff),
        effective_size=decode_effective_size(size) if size else EffectiveSampleSize(float(n_eff)),
        sample_checksum=None if checksum is None else int(checksum, 16),
        interval_source=_decode_interval_source(content["spread"]),
        notes=tuple(map(decode_note, content["notes"])),
        curve=_decode_curve(content["curve"], p),
        minima=_decode_curve(content["minima"], p),
    )


def encode_axis(axis: Axis) -> dict[str, Any]:
    """Return the support of one variable as JSON values."""
    low, high = _encode_float(axis.low), _encode_float(axis.high)
    return {"low": low, "high": high, "period": axis.period, "log": axis.log}


def decode_axis(content: dict[str, Any]) -> Axis:
    """Invert `encode_axis`."""
    period = None if content["period"] is None else float(content["period"])
    axis = Axis(float(content["low"]), float(content["high"]), period, bool(content["log"]))
    require_valid(axis.low < axis.high and not (axis.log and axis.high <= 0), "bounds")
    if period is not None:
        require_valid(0 < period < math.inf and axis == Axis(period=period), "period")
    return UNBOUNDED_AXIS if axis == UNBOUNDED_AXIS else axis


def encode_effective_size(size: EffectiveSampleSize) -> dict[str, Any]:
    """Return `size` as JSON values."""
    return {
        "weighted": size.weighted,
        "repeat_factor": size.repeat_factor,
        "serial_factor": size.serial_factor,
        "subsample_factor": size.subsample_factor,
        "block_length": size.block_length,
        "serial_exponent": size.serial_exponent,
    }


def decode_effective_size(content: dict[str, Any]) -> EffectiveSampleSize:
    """Invert `encode_effective_size`."""
    size = EffectiveSampleSize(
        weighted=float(content["weighted"]),
        repeat_factor=float(content["repeat_factor"]),
        serial_factor=float(content["serial_factor"]),
        subsample_factor=float(content["subsample_factor"]),
        block_length=int(content["block_length"]),
        serial_exponent=float(content["serial_exponent"]),
    )
    is_positive = size.weighted > 0 and size.inflation > 0 and size.block_length > 0
    require_valid(is_positive and all(map(math.isfinite, size)), "effective_size")
    return size


def encode_note(note: Note) -> dict[str, Any]:
    """Return `note` as JSON values."""
    content = {"kind": note.kind, "message": note.message}
    if isinstance(note.value, datetime):
        return content | {"value": note.value.isoformat(), "type": "datetime"}
    if isinstance(note.value, np.datetime64 | np.timedelta64):
        return content | {"value": int(note.value.view(np.int64)), "type": note.value.dtype.name}
    return content | {"value": _encode_float(note.value)}


def decode_note(content: dict[str, Any]) -> Note:
    """Invert `encode_note`."""
    value, value_type = content["value"], content.get("type")
    if value_type == "datetime":
        value = datetime.fromisoformat(value)
    elif value_type is not None:
        require_valid(np.dtype(value_type).kind in "mM", "type")
        value = np.int64(value).view(value_type)
    elif value is not None and type(value) is not int:
        value = float(value)
    return Note(_validate_text(content["kind"]), _validate_text(content["message"]), value)


def validate_finite_array(array: Floats, shape: tuple[int, ...], key: str) -> Floats:
    """Return the array stored under `key`, which must have finite floats and this shape."""
    is_valid = array.dtype == np.float64 and array.shape == shape and np.isfinite(array).all()
    require_valid(is_valid, key)
    return array


def _encode_float(value: float | None) -> float | str | None:
    """JSON has no infinity, so non-finite values are written as strings."""
    return value if value is None or math.isfinite(value) else str(float(value))


def _validate_text(value: object) -> str:
    require_valid(isinstance(value, str), "text")
    return str(value)


def validate_correlation(array: Floats, p: int) -> Floats:
    """Return the stored array, which must be a (p, p) correlation matrix."""
    correlation = validate_finite_array(array, (p, p), "correlation")
    require_valid(
        np.abs(correlation).max() < 1 + 1e-6
        and np.allclose(correlation, correlation.T)
        and np.allclose(np.diag(correlation), 1),
        "correlation",
    )
    np.linalg.cholesky(correlation)  # raises unless it is positive definite
    return correlation


def _encode_curve(curve: CriterionCurve) -> dict[str, Floats]:
    return {"h": curve.h, "score": curve.score}


def _decode_curve(content: dict[str, Floats], p: int) -> CriterionCurve:
    h, score = content["h"], content["score"]
    shape = (len(score), p) if p > 1 and h.size else (len(score),) + h.shape[1:] * (p > 1)
    require_valid(score.ndim == 1 and h.shape == shape and (h > 0).all(), "curve")
    return CriterionCurve(h, score)


def _encode_interval_source(bandwidth: BandwidthRecord) -> dict[str, Any] | str:
    if isinstance(bandwidth.interval_source, str):
        return bandwidth.interval_source
    return {
        key: _encode_float(getattr(bandwidth.ratio_distribution, field))
        for key, field in _RATIO_DISTRIBUTION_FIELDS.items()
    }


def _decode_interval_source(content: dict[str, Any] | str) -> BandwidthRatioDistribution | str:
    if isinstance(content, str):
        return content
    values = {field: float(content[key]) for key, field in _RATIO_DISTRIBUTION_FIELDS.items()}
    require_valid(all(value >= 0 for value in values.values()), "spread")
    return BandwidthRatioDistribution(**values)
