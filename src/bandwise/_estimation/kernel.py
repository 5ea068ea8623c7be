"""The steps from a dataset to a `Density`: atoms, selection, the sample and the model."""

from collections.abc import Callable
from dataclasses import replace
from typing import cast

from bandwise._data import Dataset
from bandwise._data.row_copy import copy_valid_rows, is_in_memory
from bandwise._density import Density
from bandwise._errors import BandwiseError, Parameter
from bandwise._kernels import Kernel
from bandwise._models.kernel_mixture.fitting import fit_kernel_model
from bandwise._models.known_atoms import AtomRequest, run_without_known_atoms
from bandwise._models.protocol import UnivariateModel
from bandwise._models.sample import FittedSample
from bandwise._selection.given import GivenBandwidth, build_given_bandwidth
from bandwise._selection.pipeline import select_bandwidth, select_without_summary
from bandwise._selection.repeats import estimate_repeat_factor
from bandwise._selection.result import Bandwidth, Selection
from bandwise._selection.univariate.coreset import get_exact_ranges
from bandwise._selection.univariate.summary import (
    MAX_UNSAMPLED_ROWS,
    SampleSummary,
    get_tie_sampling,
)
from bandwise._summary.coreset import build_coreset
from bandwise._summary.statistics import NO_SAMPLING, SampleStatistics, compute_sample_statistics
from bandwise._summary.subsampling import Coreset
from bandwise._ties import TieFindings

_MAX_LOG_BANDWIDTH = 1e5  # the logarithms of all floats span less than 1,500


def estimate_with_known_atoms(
    dataset: Dataset, request: AtomRequest, estimate: Callable[[Dataset], Density]
) -> Density:
    """Apply `estimate` to the rows that are at no known atom, and add those atoms to its result."""
    density, known_atoms = run_without_known_atoms(dataset, request, estimate)
    if known_atoms is None:
        return density
    notes = None if density.fit_notes is None else density.notes
    return replace(
        density,
        model=known_atoms.extend_model(cast(UnivariateModel, density.model)),
        bandwidth=known_atoms.extend_bandwidth(density.bandwidth),
        fit_notes=None if notes is None else known_atoms.extend_notes(notes),
    )


def estimate_with_selected_bandwidth(
    dataset: Dataset,
    select: Callable[[Dataset], Selection],
    adjust: float,
    request: AtomRequest,
    corrects_ties: bool,
) -> Density:
    """Return the kernel estimate with the bandwidth that `select` gives, times `adjust`."""
    selection = select(dataset)
    bandwidth = _apply_adjustment(selection.bandwidth, adjust)
    findings = bandwidth.tie_findings if corrects_ties else ()
    if not is_in_memory(dataset):
        return _estimate_from_coreset(
            dataset, selection.build_coreset(adjust), bandwidth, request, findings
        )
    summary = selection.summary
    if isinstance(summary, SampleSummary) and summary.scale == 1:  # saves a pass
        dataset, statistics = summary.dataset, summary.statistics
    else:
        dataset, statistics = compute_sample_statistics(dataset)
    return _estimate_from_rows(dataset, statistics, bandwidth, request, findings)


def estimate_with_method(
    dataset: Dataset,
    method: str,
    kernel: Kernel,
    matrix: str | None,
    dependence: str,
    adjust: float,
    request: AtomRequest,
    corrects_ties: bool,
) -> Density:
    """Return the kernel estimate with the bandwidth that `method` selects, times `adjust`."""
    options = method, kernel, matrix, dependence
    if not (is_in_memory(dataset) and dataset.row_count <= MAX_UNSAMPLED_ROWS):
        return estimate_with_selected_bandwidth(
            dataset, lambda rows: select_bandwidth(rows, *options), adjust, request, corrects_ties
        )
    bandwidth = _apply_adjustment(select_without_summary(dataset, *options), adjust)
    findings = bandwidth.tie_findings if corrects_ties else ()
    return _estimate_from_rows(*compute_sample_statistics(dataset), bandwidth, request, findings)


def estimate_with_given_bandwidth(
    dataset: Dataset,
    given: GivenBandwidth,
    dependence: str,
    adjust: float,
    request: AtomRequest,
    corrects_ties: bool,
) -> Density:
    """Return the kernel estimate with the bandwidth `given`, times `adjust`."""
    sampling = NO_SAMPLING if is_in_memory(dataset) else get_tie_sampling(dataset)
    dataset, statistics = compute_sample_statistics(dataset, sampling)
    bandwidth = build_given_bandwidth(dataset, statistics, given, dependence)
    bandwidth = _apply_adjustment(bandwidth, adjust)
    findings = bandwidth.tie_findings if corrects_ties else ()
    if corrects_ties and not findings:  # the bandwidth comes from other rows
        findings = _diagnose_ties(dataset, given.kernel)
    if is_in_memory(dataset):
        return _estimate_from_rows(dataset, statistics, bandwidth, request, findings)
    ranges = get_exact_ranges(findings[0]) if len(findings) == 1 else None
    coreset = build_coreset(dataset, statistics, bandwidth.scales, bandwidth.correlation, ranges)
    # A model that keeps the rows diagnoses their repeats on first use.
    if not (coreset.is_verbatim or bandwidth.tie_findings):
        factor = (
            findings[0].repeat_factor if findings else estimate_repeat_factor(dataset, statistics)
        )
        size = bandwidth.effective_size._replace(repeat_factor=factor)
        bandwidth = replace(bandwidth, effective_size=size)
    return _estimate_from_coreset(dataset, coreset, bandwidth, request, findings)


def _diagnose_ties(dataset: Dataset, kernel: Kernel) -> tuple[TieFindings, ...]:
    """Return the findings for one variable, or none if its rows admit no diagnosis."""
    try:
        return (
            select_bandwidth(dataset, "auto", kernel).bandwidth.tie_findings
            if dataset.p == 1
            else ()
        )
    except BandwiseError:  # a constant, or a single effective row
        return ()


def _estimate_from_rows(
    dataset: Dataset,
    statistics: SampleStatistics,
    bandwidth: Bandwidth,
    request: AtomRequest,
    findings: tuple[TieFindings, ...],
) -> Density:
    sample = build_row_sample(dataset, statistics.row_count, bandwidth)
    extent = statistics.low, statistics.high
    return Density(
        fit_kernel_model(dataset, sample, bandwidth, request, findings, extent), bandwidth
    )


def _estimate_from_coreset(
    dataset: Dataset,
    coreset: Coreset,
    bandwidth: Bandwidth,
    request: AtomRequest,
    findings: tuple[TieFindings, ...],
) -> Density:
    sample = build_coreset_sample(coreset, bandwidth)
    return Density(fit_kernel_model(dataset, sample, bandwidth, request, findings), bandwidth)


def build_row_sample(dataset: Dataset, row_count: int, bandwidth: Bandwidth) -> FittedSample:
    """Return the sample that an estimate keeps of `row_count` valid rows in memory: a copy."""
    assert is_in_memory(dataset)
    rows, retained_mask = copy_valid_rows(dataset, row_count)
    return FittedSample(rows, bandwidth.support, bandwidth.effective_size, retained_mask)


def build_coreset_sample(coreset: Coreset, bandwidth: Bandwidth) -> FittedSample:
    """Return the sample that an estimate keeps of rows that are not in memory."""
    size = bandwidth.effective_size._replace(subsample_factor=coreset.subsample_factor)
    return FittedSample(
        coreset.rows, bandwidth.support, size, is_summary=not coreset.is_verbatim, is_streamed=True
    )


def _apply_adjustment(bandwidth: Bandwidth, factor: float) -> Bandwidth:
    bandwidth = bandwidth.scale_by(factor)
    for axis, h in zip(bandwidth.support, bandwidth.scales.tolist(), strict=True):
        if axis.log and h > _MAX_LOG_BANDWIDTH:
            raise BandwiseError(
                f"The bandwidth is {h:g}, but with ",
                Parameter("transform", "log"),
                f" it is on the log scale, where the limit is {_MAX_LOG_BANDWIDTH:g}. "
                "Give the standard deviation for the logarithms.",
            )
    return bandwidth
