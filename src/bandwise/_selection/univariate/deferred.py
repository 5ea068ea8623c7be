"""A `Bandwidth` for a small, regular sample, whose other details are computed on first use."""

from functools import partial
from typing import Any, TypeGuard

import numpy as np

from bandwise._data import Dataset
from bandwise._data.dataset import ArrayDataset
from bandwise._kernels import Kernel
from bandwise._selection.result import Bandwidth
from bandwise._selection.univariate.pipeline import UNIT_CORRELATION, select_univariate
from bandwise._selection.univariate.selectors import UnivariateSelector
from bandwise._selection.univariate.selectors.auto import SELECTOR
from bandwise._selection.univariate.small_sample import RegularSelection
from bandwise._summary.dependence import DependenceMode
from bandwise._summary.effective_size import EffectiveSampleSize


def may_be_regular(
    dataset: Dataset, selector: UnivariateSelector, dependence: DependenceMode
) -> TypeGuard[ArrayDataset]:
    """Return whether these arguments allow `small_sample.select_regular_sample`."""
    return (
        selector is SELECTOR
        and isinstance(dataset, ArrayDataset)
        and len(dataset.units) == 1
        and dependence != "serial"
        and (dataset.support is None or not dataset.support[0].has_images)
    )


def build_deferred_bandwidth(
    dataset: ArrayDataset, kernel: Kernel, dependence: DependenceMode, result: RegularSelection
) -> Bandwidth:
    """Return the bandwidth of `result`. It keeps `dataset`, whose arrays must not change."""
    h, n, n_eff, findings = result
    return Bandwidth.from_partial_fields(
        partial(_compute_all_fields, dataset, kernel, dependence),
        scales=np.array([h]),
        correlation=UNIT_CORRELATION,
        kernel_function=kernel,
        support=dataset.axes,
        units=dataset.units,
        names=dataset.names,
        method=SELECTOR.name,
        n=int(n),
        n_eff=n_eff,
        effective_size=EffectiveSampleSize(n_eff, findings.repeat_factor),
        tie_findings=(findings,),
    )


def _compute_all_fields(
    dataset: ArrayDataset, kernel: Kernel, dependence: DependenceMode
) -> dict[str, Any]:
    return select_univariate(dataset, SELECTOR, kernel, dependence).bandwidth.get_fields()
