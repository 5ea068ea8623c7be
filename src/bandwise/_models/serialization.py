"""Encoding of models as JSON values and arrays, under a tag that names the model.

Every key and tag is part of the file format, so each is a string literal. Compiled loops check no
bounds, so a decoder validates everything that they rely on.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bandwise._data import Chunk
from bandwise._data.dataset import EMPTY_ARRAY
from bandwise._kernels import Kernel, get_kernel
from bandwise._models.atomic_mixture import AtomicMixture
from bandwise._models.atoms import PointMasses
from bandwise._models.kernel_mixture import KernelModel, build_kernel_model
from bandwise._models.kernel_mixture.ties import NO_CORRECTION, TieCorrection
from bandwise._models.log_spline.model import LogSplineModel, decode_log_spline, encode_log_spline
from bandwise._models.normal_mixture.model import MixtureEnsemble
from bandwise._models.normal_mixture.serialization import decode_ensemble, encode_ensemble
from bandwise._models.protocol import DensityModel
from bandwise._models.sample import FittedSample
from bandwise._models.transform import CoordinateTransform
from bandwise._records import BandwidthRecord
from bandwise._serialization.archive import require_valid
from bandwise._serialization.bandwidth import (
    decode_axis,
    decode_effective_size,
    encode_axis,
    encode_effective_size,
    validate_correlation,
    validate_finite_array,
)
from bandwise._summary.effective_size import EffectiveSampleSize
from bandwise._support import Support
from bandwise._types import Floats, make_readonly_view

Content = dict[str, Any]


class ModelCodec(NamedTuple):
    """How one type of model is saved. Its transform and its sample are saved for it."""

    model_type: type
    encode_parameters: Callable[[Any], Content]
    decode_parameters: Callable[[Content, CoordinateTransform, FittedSample], DensityModel]


def encode_model(model: DensityModel) -> Content:
    """Return `model` as JSON values and arrays."""
    tag = next(tag for tag, codec in MODEL_CODECS.items() if isinstance(model, codec.model_type))
    return {
        "tag": tag,
        "support": [encode_axis(axis) for axis in model.transform.support],
        "origin": np.array(model.transform.origin),
        "sample": _encode_sample(model.sample),
        "parameters": MODEL_CODECS[tag].encode_parameters(model),
    }


def decode_model(content: Content, p: int) -> DensityModel:
    """Invert `encode_model`, for a model that must have `p` variables."""
    require_valid(content["tag"] in MODEL_CODECS, f"the model tag {content['tag']!r}")
    origin = tuple(validate_finite_array(content["origin"], (p,), "origin").tolist())
    transform = CoordinateTransform.from_support(_decode_support(content["support"], p), origin)
    stored = content["sample"]
    support, size = _decode_support(stored["support"], p), stored["effective_size"]
    sample = _decode_sample(stored, support, decode_effective_size(size))
    return MODEL_CODECS[content["tag"]].decode_parameters(content["parameters"], transform, sample)


def decode_format_1_model(rows: Content, bandwidth: BandwidthRecord) -> DensityModel:
    """Return the kernel estimate that a file of format 1 stores as its rows and its bandwidth."""
    sample = _decode_sample(rows, bandwidth.support, bandwidth.effective_size)
    kernel = bandwidth.kernel_function
    return _build_valid_kernel_model(sample, kernel, bandwidth.scales, bandwidth.correlation)


def _decode_support(axes: list[Content], p: int) -> Support:
    require_valid(len(axes) == p, "support")
    return tuple(map(decode_axis, axes))


def _encode_sample(sample: FittedSample) -> Content:
    rows, mask = sample.rows, sample.retained_mask
    return {
        "values": rows.values,
        "weights": rows.weights if rows.has_weights else None,
        "counts": rows.counts if rows.has_counts else None,
        "summarised": sample.is_summary,
        "streamed": sample.is_streamed,
        "dropped": None if mask is None else np.flatnonzero(~mask),
        "support": [encode_axis(axis) for axis in sample.support],
        "effective_size": encode_effective_size(sample.effective_size),
    }


def _decode_sample(content: Content, support: Support, size: EffectiveSampleSize) -> FittedSample:
    values, is_summary, dropped = content["values"], content["summarised"], content["dropped"]
    row_count = len(values)
    require_valid(row_count > 0 and isinstance(is_summary, bool), "rows")
    # Zeros on a log axis are stored as minus infinity.
    finite_values = np.where(values == -math.inf, 0.0, values) if support[0].log else values
    validate_finite_array(finite_values, (row_count, len(support)), "values")
    weights, counts = (_decode_factors(content[key], row_count) for key in ("weights", "counts"))
    rows = Chunk(make_readonly_view(values), weights, counts)
    with np.errstate(over="ignore"):
        require_valid(not rows.is_weighted or 0 < rows.compute_masses().sum() < math.inf, "weights")
    retained_mask = None
    if dropped is not None:
        retained_mask = np.ones(row_count + len(dropped), bool)
        retained_mask[dropped] = False
        require_valid(retained_mask.sum() == row_count, "dropped")
    return FittedSample(
        rows, support, size, retained_mask, is_summary, bool(content.get("streamed"))
    )


def _decode_factors(factors: Floats | None, row_count: int) -> Floats:
    if factors is None:
        return EMPTY_ARRAY
    require_valid((validate_finite_array(factors, (row_count,), "weights") >= 0).all(), "weights")
    return make_readonly_view(factors)


def _encode_kernel_model(model: KernelModel) -> Content:
    correction = model.correction
    return {
        "kernel": model.kernel.name,
        "scales": model.scales,
        "correlation": model.correlation,
        "row_factors": correction.row_factors if len(correction.row_factors) else None,
        "split_offset": correction.split_offset,
        "needs_repeat_diagnosis": correction.needs_repeat_diagnosis,
    }


def _decode_kernel_model(
    parameters: Content, transform: CoordinateTransform, sample: FittedSample
) -> DensityModel:
    scales = validate_finite_array(parameters["scales"], (transform.p,), "scales")
    require_valid((scales > 0).all(), "scales")
    correlation = validate_correlation(parameters["correlation"], transform.p)
    correction = TieCorrection(
        row_factors=_decode_factors(parameters["row_factors"], len(sample.rows.values)),
        split_offset=float(parameters["split_offset"]),
        needs_repeat_diagnosis=bool(parameters["needs_repeat_diagnosis"]),
    )
    require_valid(correction.row_factors.all(), "row_factors")
    require_valid(
        0 <= correction.split_offset < scales[0] * (transform.p == 1)
        or not correction.split_offset,
        "split_offset",
    )
    kernel = get_kernel(parameters["kernel"])
    return _build_valid_kernel_model(sample, kernel, scales, correlation, correction)


def _build_valid_kernel_model(
    sample: FittedSample,
    kernel: Kernel,
    scales: Floats,
    correlation: Floats,
    correction: TieCorrection = NO_CORRECTION,
) -> DensityModel:
    require_valid(np.isfinite(sample.rows.values).all(), "values")
    tolerance = float(scales.max()) if sample.is_summary else 0.0  # bins may cross a bound
    for values, axis, row in zip(sample.rows.values.T, sample.support, correlation, strict=True):
        low, high = axis.transformed_range
        require_valid(
            low - tolerance <= values.min() and values.max() <= high + tolerance, "bounds"
        )
        must_be_uncorrelated = axis.has_images or kernel.is_compact
        require_valid(not must_be_uncorrelated or np.count_nonzero(row) == 1, "correlation")
    return build_kernel_model(sample, kernel, scales, correlation, None, correction)


def _encode_atomic_mixture(model: AtomicMixture) -> Content:
    continuous = model.continuous_model
    return {
        "locations": model.atoms.location,
        "masses": model.atoms.mass,
        "continuous": None if continuous is None else encode_model(continuous),
    }


def _decode_atomic_mixture(
    parameters: Content, transform: CoordinateTransform, sample: FittedSample
) -> DensityModel:
    shape, stored = (len(parameters["masses"]),), parameters["continuous"]
    locations = validate_finite_array(parameters["locations"], shape, "locations")
    atoms = PointMasses(locations, validate_finite_array(parameters["masses"], shape, "masses"))
    require_valid(transform.p == 1 and shape[0] and (np.diff(locations) > 0).all(), "locations")
    is_total_valid = math.isclose(atoms.mass.sum(), 1) if stored is None else atoms.continuous_mass
    require_valid((atoms.mass > 0).all() and is_total_valid, "masses")
    require_valid(stored is None or stored["tag"] != "atomic_mixture", "continuous")
    continuous: Any = None if stored is None else decode_model(stored, 1)
    return AtomicMixture(continuous, atoms, sample)


MODEL_CODECS = {
    "log_spline": ModelCodec(LogSplineModel, encode_log_spline, decode_log_spline),
    "normal_mixture": ModelCodec(MixtureEnsemble, encode_ensemble, decode_ensemble),
    "kernel_mixture": ModelCodec(KernelModel, _encode_kernel_model, _decode_kernel_model),
    "atomic_mixture": ModelCodec(AtomicMixture, _encode_atomic_mixture, _decode_atomic_mixture),
}
