"""The steps from several variables to their adaptive `Density`: selection, the fit and notes."""

from bandwise._data import Dataset
from bandwise._data.row_copy import is_in_memory
from bandwise._density import Density
from bandwise._estimation.adaptive_univariate import build_fallback_density
from bandwise._estimation.kernel import build_coreset_sample, build_row_sample
from bandwise._kernels import GAUSSIAN
from bandwise._models.known_atoms import AtomRequest
from bandwise._models.normal_mixture.fitting import describe_obstacle, fit_ensemble
from bandwise._selection.multivariate.summary import MultivariateSummary
from bandwise._selection.pipeline import select_bandwidth
from bandwise._selection.result import Selection
from bandwise._summary.dependence import DependenceMode

# Notes about the choice of one bandwidth matrix, which do not describe the mixture.
_BANDWIDTH_NOTE_KINDS = frozenset({"limit", "matrix", "subsample"})


def estimate_adaptive_multivariate(
    dataset: Dataset, request: AtomRequest, dependence: DependenceMode
) -> Density:
    """Return the ensemble of normal mixtures, or the kernel estimate if there can be none."""
    selection: Selection[MultivariateSummary] = select_bandwidth(
        dataset, "auto", GAUSSIAN, None, dependence
    )
    bandwidth, summary = selection.bandwidth, selection.summary
    if obstacle := describe_obstacle(bandwidth, summary.statistics):
        return build_fallback_density(dataset, selection, request, obstacle)
    if is_in_memory(summary.dataset):
        sample = build_row_sample(summary.dataset, summary.statistics.row_count, bandwidth)
    else:
        sample = build_coreset_sample(selection.build_coreset(1.0), bandwidth)
    model = fit_ensemble(summary.dataset, summary.statistics, bandwidth, sample)
    if model is None:
        return build_fallback_density(
            dataset, selection, request, "the adaptive fit did not converge"
        )
    notes = tuple(note for note in bandwidth.notes if note.kind not in _BANDWIDTH_NOTE_KINDS)
    return Density(model, bandwidth, "adaptive", notes)
