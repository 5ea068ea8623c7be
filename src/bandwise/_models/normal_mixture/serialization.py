"""The saved form of a mixture ensemble. Every key is part of the file format."""

from typing import Any

import numpy as np

from bandwise._models.normal_mixture.design import MAX_IMAGE_COUNT, count_images
from bandwise._models.normal_mixture.member import SHARED, WarpedMixture
from bandwise._models.normal_mixture.model import MixtureEnsemble, build_ensemble
from bandwise._models.normal_mixture.warp import ColumnWarp
from bandwise._models.sample import FittedSample
from bandwise._models.transform import CoordinateTransform
from bandwise._numerics.gaussian_mixture import GaussianMixtureParameters
from bandwise._serialization.archive import require_valid
from bandwise._serialization.bandwidth import decode_axis, encode_axis, validate_finite_array

_WARP_KEYS = {  # by field of `ColumnWarp`
    "center": "center",
    "scale": "scale",
    "pivot": "pivot",
    "asinh_width": "asinh_width",
    "asinh_reach": "asinh_reach",
    "softness": "softness",
    "bound_inset": "bound_inset",
}
_MAX_FOLD = 100


def encode_ensemble(model: MixtureEnsemble) -> dict[str, Any]:
    """Return the parameters of `model` as JSON values and arrays."""
    members = [
        {
            "warps": [
                {"axis": encode_axis(warp.axis)}
                | {key: getattr(warp, field) for field, key in _WARP_KEYS.items()}
                for warp in member.warps
            ],
            "weights": member.components.weights,
            "means": member.components.means,
            "covariances": member.components.covariances,
            "folds": member.folds,
        }
        for member in model.members
    ]
    return {"members": members, "row_folds": model.row_folds}


def decode_ensemble(
    parameters: dict[str, Any], transform: CoordinateTransform, sample: FittedSample
) -> MixtureEnsemble:
    """Invert `encode_ensemble`."""
    members = tuple(_decode_member(member, transform.p) for member in parameters["members"])
    total_weight = sum(member.components.weights.sum() for member in members)
    require_valid(abs(total_weight - 1) < 1e-6, "weights")
    row_folds = parameters["row_folds"]
    require_valid(row_folds.shape in ((0,), (len(sample.rows.values),)), "row_folds")
    require_valid(((row_folds >= 0) & (row_folds < _MAX_FOLD)).all(), "row_folds")
    return build_ensemble(transform, sample, members, row_folds.astype(np.int8))


def _decode_member(content: dict[str, Any], p: int) -> WarpedMixture:
    warps, folds = tuple(map(_decode_warp, content["warps"])), content["folds"]
    axes = [warp.latent_axis for warp in warps]
    require_valid(len(warps) == p and count_images(axes) <= MAX_IMAGE_COUNT, "warps")
    require_valid(folds.dtype.kind == "i" and folds.ndim == 1, "folds")
    require_valid(folds.min() >= SHARED and folds.max() < _MAX_FOLD, "folds")
    components = GaussianMixtureParameters(
        validate_finite_array(content["weights"], folds.shape, "weights"),
        validate_finite_array(content["means"], (len(folds), p), "means"),
        validate_finite_array(content["covariances"], (len(folds), p, p), "covariances"),
    )
    require_valid((components.weights >= 0).all(), "weights")
    np.linalg.cholesky(components.covariances)
    variances = np.diagonal(components.covariances, axis1=1, axis2=2)
    require_valid((np.sqrt(variances) <= [axis.image_period for axis in axes]).all(), "covariances")
    return WarpedMixture(warps, components, folds)


def _decode_warp(content: dict[str, Any]) -> ColumnWarp:
    numbers = {field: float(content[key]) for field, key in _WARP_KEYS.items()}
    require_valid(np.isfinite(list(numbers.values())).all(), "warps")
    warp = ColumnWarp(decode_axis(content["axis"]), **numbers)
    require_valid(
        warp.scale > 0
        and min(warp.asinh_width, warp.asinh_reach, warp.softness, warp.bound_inset) >= 0,
        "warps",
    )
    return warp
