"""A bandwidth that the caller gives, validated against the data that it is applied to."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from bandwise._data import Dataset
from bandwise._data.validation import apply_support, parse_bandwidth
from bandwise._errors import BandwiseError, Parameter
from bandwise._kernels import GAUSSIAN, Kernel, get_kernel
from bandwise._selection.result import Bandwidth, build_bandwidth
from bandwise._summary.dependence import diagnose_dependence, parse_dependence
from bandwise._summary.effective_size import EffectiveSampleSize
from bandwise._summary.statistics import SampleStatistics
from bandwise._types import BandwidthLike, Floats

_RECOMPUTED_NOTE_KINDS = ("missing", "few_rows", "dependence")
_OTHER_SAMPLE_REASON = (
    "this bandwidth was selected from another sample. Call bw.select on these data for an interval"
)


class GivenBandwidth(NamedTuple):
    """The kernel that a `bandwidth` argument describes."""

    scales: Floats
    correlation: Floats
    kernel: Kernel
    source: Bandwidth | None = None  # the argument, if it is a `Bandwidth`


def parse_given_bandwidth(
    dataset: Dataset, bandwidth: BandwidthLike | str | Bandwidth, kernel_name: str | None
) -> tuple[Dataset, GivenBandwidth]:
    """Return `dataset` on the support that `bandwidth` implies, and the parsed bandwidth."""
    if isinstance(bandwidth, Bandwidth):
        dataset = apply_support(dataset, bandwidth.convert_support(dataset))
        kernel = bandwidth.kernel_function
        if kernel_name is not None and get_kernel(kernel_name) is not kernel:
            raise BandwiseError(
                f"kernel={kernel_name!r} conflicts with the bandwidth, which was selected for "
                f"{kernel.name!r}. Omit kernel, or pass the number b.h."
            )
        return dataset, GivenBandwidth(bandwidth.scales, bandwidth.correlation, kernel, bandwidth)
    scales, correlation = parse_bandwidth(dataset, bandwidth)
    kernel = GAUSSIAN if kernel_name is None else get_kernel(kernel_name)
    if len(scales) > 1 and np.count_nonzero(correlation) > len(scales):
        _validate_correlation(dataset, correlation, kernel)
    return dataset, GivenBandwidth(scales, correlation, kernel)


def build_given_bandwidth(
    dataset: Dataset, statistics: SampleStatistics, given: GivenBandwidth, dependence: str
) -> Bandwidth:
    """Return the `Bandwidth` that describes `given` applied to `dataset`.

    The notes, interval and criterion of a `Bandwidth` describe the sample that it was selected
    from, so they are retained only for that sample.
    """
    scales, correlation, kernel, source = given
    diagnosis = diagnose_dependence(dataset, statistics, parse_dependence(dependence))
    size = diagnosis.update_effective_size(
        EffectiveSampleSize(statistics.n_eff), scales, correlation
    )
    build = partial(build_bandwidth, dataset, statistics, scales, correlation, kernel)
    if source is None:
        return build(notes=diagnosis.notes, effective_size=size)
    if not _is_selected_from(source, statistics):
        return build(
            source.method,
            notes=tuple(note for note in source.notes if note.kind == "adjust") + diagnosis.notes,
            interval_source=_OTHER_SAMPLE_REASON if source.has_interval else source.interval_source,
            effective_size=size,
        )
    notes = tuple(note for note in source.notes if note.kind not in _RECOMPUTED_NOTE_KINDS)
    return build(
        source.method,
        notes=notes + diagnosis.notes,
        curve=source.curve,
        minima=source.minima,
        interval_source=source.interval_source,
        effective_size=size._replace(repeat_factor=source.effective_size.repeat_factor),
        tie_findings=source.tie_findings,
    )


def _is_selected_from(bandwidth: Bandwidth, statistics: SampleStatistics) -> bool:
    """Return whether `bandwidth` describes the rows of `statistics`, in any order."""
    return (
        bandwidth.sample_checksum in (statistics.checksum, None)
        and bandwidth.n == statistics.n
        and math.isclose(bandwidth.n_eff, statistics.n_eff)
    )


def _validate_correlation(dataset: Dataset, correlation: Floats, kernel: Kernel) -> None:
    for column in np.flatnonzero(np.count_nonzero(correlation, axis=0) > 1).tolist():
        if dataset.axes[column].has_images:
            cause: tuple[str | Parameter, ...] = ("a bounded or periodic variable",)
        elif kernel is not GAUSSIAN:
            cause = (Parameter("kernel", kernel.name),)
        else:
            continue
        raise BandwiseError(
            f"The bandwidth matrix correlates {dataset.describe_column(column)} with another, "
            "which is not supported for ",
            *cause,
            ". Give a diagonal matrix.",
        )
