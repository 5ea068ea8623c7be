"""The diagnosis of duplicate rows, for a bandwidth that was not selected from them."""

from functools import partial

import numpy as np

from bandwise._data import Chunk, Dataset
from bandwise._errors import BandwiseError
from bandwise._kernels import GAUSSIAN
from bandwise._numerics.unique_rows import hash_rows
from bandwise._selection.multivariate.registry import MATRIX_SELECTORS
from bandwise._selection.multivariate.summary import summarize_sample as summarize_columns
from bandwise._selection.univariate.binned_sample import summarize_sample
from bandwise._selection.univariate.problem import build_problem
from bandwise._selection.univariate.resolution import (
    choose_initial_step,
    compute_initial_lag,
    count_lag_steps,
)
from bandwise._selection.univariate.selectors import SELECTORS
from bandwise._summary.statistics import SampleStatistics


def estimate_repeat_factor(dataset: Dataset, statistics: SampleStatistics) -> float:
    """Return the factor by which duplicate rows raise the variance, as selection diagnoses it.

    If the sample of `statistics` has ties, the rows are read again.
    """
    if not _has_ties(statistics.sample):
        return 1.0
    try:
        if dataset.p > 1:
            requirements = MATRIX_SELECTORS["auto"].requirements
            return summarize_columns(dataset, GAUSSIAN, requirements, "independent").repeat_factor
        choose_step = partial(choose_initial_step, SELECTORS["auto"].requirements, GAUSSIAN)
        summary, binned = summarize_sample(
            dataset, choose_step, dependence="independent", statistics=statistics
        )
    except BandwiseError:  # constant rows, whose ties cannot be diagnosed
        return 1.0
    max_lag = compute_initial_lag(statistics.n_eff, summary.roughness, GAUSSIAN.order)
    lag_steps = count_lag_steps(max_lag, binned.bin_counts.grid.step)
    return build_problem(summary, binned, GAUSSIAN, lag_steps).repeat_factor


def _has_ties(rows: Chunk) -> bool:
    hashes = np.sort(hash_rows(rows.values))
    return rows.has_counts or bool((hashes[1:] == hashes[:-1]).any())
