"""Kernel estimates for the constant, collinear and numerous features that pipelines produce."""

from dataclasses import replace
from typing import Any

import numpy as np

from bandwise._api import kde
from bandwise._data.arrays import MAX_COLUMNS
from bandwise._data.dataset import ArrayDataset
from bandwise._density import Density
from bandwise._errors import BandwiseError
from bandwise._selection.multivariate.selectors.rules import RULES
from bandwise._types import Floats

_RULE_BY_METHOD = {"auto": "scott", "scott": "scott", "silverman": "silverman"}


def is_degenerate(data: ArrayDataset) -> bool:
    """Return whether a feature is constant, or there are more than `select` accepts."""
    return data.p > MAX_COLUMNS or not all(np.ptp(column) for column in np.asarray(data.values).T)


def fit_with_fallback(data: ArrayDataset, method: str, **keywords: Any) -> Density:
    """Run `kde` on several features, using a simpler bandwidth matrix where it would fail."""
    if method in _RULE_BY_METHOD and is_degenerate(data):
        rule = _RULE_BY_METHOD[method]
        density = kde(data, compute_rule_scales(data, rule), **keywords)
        return replace(density, bandwidth=replace(density.bandwidth, method=rule))
    try:
        return kde(data, method, **keywords)
    except BandwiseError:  # collinear features have no full matrix
        return kde(data, method, matrix="diagonal", **keywords)


def compute_rule_scales(data: ArrayDataset, rule: str) -> Floats:
    """Apply a rule of thumb to each feature. Constant ones get the minimum of the others."""
    chunk = data.read_chunk()
    rows = chunk.values
    weights = chunk.weights / chunk.weights.max() if chunk.has_weights else np.ones(len(rows))
    is_varying = np.ptp(rows, axis=0) > 0
    if not is_varying.any():
        raise BandwiseError("Every feature of X is constant. Give bandwidth as a number.")
    deviations = rows - np.average(rows, axis=0, weights=weights)
    scales = np.sqrt(np.average(deviations**2, axis=0, weights=weights))
    scales[~is_varying] = scales[is_varying].min()
    effective_size = weights.sum() ** 2 / np.square(weights).sum()
    return scales * RULES[rule].compute_factor(effective_size, data.p)
