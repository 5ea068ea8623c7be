"""The kernel estimate of a sample, with its atoms and the corrections for its rounding."""

from dataclasses import replace
from typing import cast

import numpy as np

from bandwise._data import Dataset
from bandwise._data.dataset import EMPTY_ARRAY
from bandwise._kernels import GAUSSIAN
from bandwise._models.atomic_mixture import AtomicMixture
from bandwise._models.detected_atoms import (
    convert_to_point_masses,
    exclude_atoms,
)
from bandwise._models.kernel_mixture.model import build_kernel_model
from bandwise._models.kernel_mixture.ties import TieCorrection
from bandwise._models.known_atoms import AtomRequest
from bandwise._models.protocol import DensityModel, UnivariateModel
from bandwise._models.sample import FittedSample
from bandwise._selection.result import Bandwidth
from bandwise._ties import NO_ATOMS, TieFindings
from bandwise._types import Floats


def fit_kernel_model(
    dataset: Dataset,
    sample: FittedSample,
    bandwidth: Bandwidth,
    request: AtomRequest,
    findings: tuple[TieFindings, ...],
    extent: tuple[Floats, Floats] | None = None,
) -> DensityModel:
    """Build the kernel estimate of `sample`, which holds the rows of `dataset` or their summary.

    Args:
        dataset: The rows, without those at known atoms.
        sample: The same rows, or their summary.
        bandwidth: The kernel and its scales.
        request: The atoms that the user lists, and whether to keep the detected ones.
        findings: The ties of each column; empty for the plain sum of kernels.
        extent: The minimum and maximum of each column, if known.
    """
    atoms = findings[0].atoms if findings and request.detect else NO_ATOMS
    if not len(atoms.locations):
        if findings and len(request.locations):
            sample = _bound_at_extreme_atoms(sample, request.locations)
        return _build_corrected_model(sample, bandwidth, findings, extent)
    point_masses = convert_to_point_masses(dataset, atoms)
    if (continuous_sample := exclude_atoms(sample, atoms)) is None:
        return AtomicMixture(None, point_masses, sample)
    continuous_sample = _bound_at_extreme_atoms(continuous_sample, point_masses.location)
    model = _build_corrected_model(continuous_sample, bandwidth, findings, None)
    return AtomicMixture(cast(UnivariateModel, model), point_masses, sample)


def _bound_at_extreme_atoms(sample: FittedSample, locations: Floats) -> FittedSample:
    """Treat the outermost atom as a bound if no row lies beyond it, as with zero rainfall."""
    axis, values = sample.support[0], sample.rows.values
    if axis.period:
        return sample
    low, high = locations[[0, -1]].tolist()
    low_position, high_position = axis.transform_values(np.array([low, high]))
    if low_position < values.min():
        axis = replace(axis, low=max(axis.low, low))
    if high_position > values.max():
        axis = replace(axis, high=min(axis.high, high))
    return replace(sample, support=(axis,))


def _build_corrected_model(
    sample: FittedSample,
    bandwidth: Bandwidth,
    findings: tuple[TieFindings, ...],
    extent: tuple[Floats, Floats] | None,
) -> DensityModel:
    kernel, scales = bandwidth.kernel_function, bandwidth.scales
    row_factors, split_offset = EMPTY_ARRAY, 0.0
    if len(findings) == 1 and kernel is GAUSSIAN:
        split_offset = findings[0].compute_split_offset(float(scales[0]))
    for column, column_findings in enumerate(findings):
        if column_findings.boundary_levels:
            values = sample.rows.values[:, column]
            factors = column_findings._replace(atoms=NO_ATOMS).compute_continuous_fractions(values)
            row_factors = row_factors * factors if len(row_factors) else factors
    correction = TieCorrection(row_factors, split_offset, not bandwidth.tie_findings)
    return build_kernel_model(sample, kernel, scales, bandwidth.correlation, extent, correction)
