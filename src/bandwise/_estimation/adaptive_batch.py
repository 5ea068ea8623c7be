"""The adaptive estimates of many small samples of one variable, fitted together."""

import math
from collections.abc import Sequence

from bandwise._data.dataset import ArrayDataset
from bandwise._density import Density
from bandwise._errors import BandwiseError
from bandwise._estimation.adaptive_univariate import build_adaptive_density, read_fit_request
from bandwise._estimation.kernel import build_row_sample
from bandwise._kernels import GAUSSIAN
from bandwise._models.log_spline.discrete import find_discrete_levels
from bandwise._models.log_spline.estimator import fit_log_densities
from bandwise._selection.pipeline import select_if_regular
from bandwise._selection.univariate.summary import SampleSummary, get_tie_sampling
from bandwise._summary.dependence import DependenceMode
from bandwise._summary.statistics import compute_sample_statistics
from bandwise._summary.value_counts import count_unique_values
from bandwise._ties import NO_ATOMS, TieDiagnosis


def estimate_regular_samples(
    datasets: Sequence[ArrayDataset], dependence: DependenceMode
) -> list[Density | None]:
    """Return the result of `fit_density` for each dataset, or None if it needs the single call.

    The samples that `select_if_regular` accepts need no further diagnosis, so their notes and
    intervals are deferred.
    """
    densities: list[Density | None] = [None] * len(datasets)
    selections, requests = [], []
    for index, dataset in enumerate(datasets):
        try:
            bandwidth, ties = select_if_regular(dataset, "auto", GAUSSIAN, dependence)
            if not (bandwidth and ties and ties.is_plain):
                continue
            summary = _summarize_regular_sample(dataset, ties)
        except BandwiseError:  # the single call raises it again, or treats zeros as an atom
            continue
        is_continuous = find_discrete_levels(summary) is None
        if is_continuous and (request := read_fit_request(summary, bandwidth, NO_ATOMS)):
            selections.append((index, summary, bandwidth))
            requests.append(request)
    curves = fit_log_densities(requests)
    for (index, summary, bandwidth), curve in zip(selections, curves, strict=True):
        if curve is not None:
            sample = build_row_sample(summary.dataset, summary.statistics.row_count, bandwidth)
            densities[index] = build_adaptive_density(summary.dataset, bandwidth, sample, curve)
    return densities


def _summarize_regular_sample(rows: ArrayDataset, ties: TieDiagnosis) -> SampleSummary:
    """Return the summary, without the fields that only the choice of a bandwidth reads."""
    dataset, statistics = compute_sample_statistics(rows, get_tie_sampling(rows))
    value_counts = count_unique_values(statistics.sample)
    return SampleSummary(
        dataset,
        statistics,
        scale=1.0,
        value_counts=value_counts,
        is_complete=True,
        low=float(value_counts.values[0]),
        high=float(value_counts.values[-1]),
        min_gap=math.nan,
        roughness=math.nan,
        ties=ties,
        weight_sum=statistics.weight_sum,
        squared_weight_sum=statistics.squared_weight_sum,
    )
