"""How a kernel estimate allows for rounded and repeated rows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bandwise._data import DIMENSIONLESS_UNIT, Chunk
from bandwise._data.dataset import EMPTY_ARRAY, ArrayDataset
from bandwise._models.sample import FittedSample
from bandwise._selection.repeats import estimate_repeat_factor
from bandwise._selection.univariate.summary import get_tie_sampling
from bandwise._summary.statistics import compute_sample_statistics
from bandwise._types import Floats, make_readonly_view


class TieCorrection(NamedTuple):
    """The departures of a kernel estimate from the plain sum of kernels, and from Kish's size."""

    # A factor on each row's weight, below 1 on a rounding level that a bound cuts; or empty.
    row_factors: Floats = EMPTY_ARRAY
    # For one variable, each row is split into halves at this distance on either side, and the
    # kernel is narrowed to keep the variance. That cancels the ripple of rounded values.
    split_offset: float = 0.0
    # Whether the sample's effective size still lacks a diagnosis of repeated rows.
    needs_repeat_diagnosis: bool = False


NO_CORRECTION = TieCorrection()


def apply_row_factors(sample: FittedSample, row_factors: Floats) -> FittedSample:
    """Return `sample` with its weights multiplied by `row_factors`, unless that is empty."""
    if not len(row_factors):
        return sample
    rows = sample.rows
    weights = rows.weights * row_factors if rows.has_weights else row_factors
    return replace(sample, rows=rows._replace(weights=make_readonly_view(weights)))


def split_rows(sample: FittedSample, offset: float) -> FittedSample:
    """Return each row of one variable twice, moved down and up by `offset`."""
    values, weights, counts, _ = sample.rows
    shifted = sample.support[0].fold_into_support(np.r_[values - offset, values + offset])
    rows = Chunk(shifted, np.tile(weights, 2), np.tile(counts, 2))
    return replace(sample, rows=rows, retained_mask=None)


def diagnose_repeats(sample: FittedSample) -> float:
    """Return `estimate_repeat_factor` of the rows of `sample`."""
    rows = sample.rows
    dataset = ArrayDataset(
        names=None,
        units=(DIMENSIONLESS_UNIT,) * rows.values.shape[1],
        values=rows.values,
        weights=rows.weights if rows.has_weights else None,
        counts=rows.counts if rows.has_counts else None,
    )
    return estimate_repeat_factor(*compute_sample_statistics(dataset, get_tie_sampling(dataset)))
