"""Leave-one-out log densities of the rows that a model was fitted to."""

import math
from collections.abc import Callable

import numpy as np

from bandwise._analysis.evaluation import get_univariate
from bandwise._errors import BandwiseError
from bandwise._models.protocol import DensityModel, UnivariateModel
from bandwise._models.sample import FittedSample
from bandwise._types import Floats, Ints


def compute_loo_scores(model: DensityModel) -> Floats:
    """Return a score for each row of the user's input, and NaN for the rows that were dropped."""
    sample, univariate = model.sample, get_univariate(model)
    if sample.is_summary or sample.is_streamed:
        raise BandwiseError(
            "loo_logpdf needs the rows in memory, but this density keeps only a summary: of a "
            "stream, or of more rows than fit_density copies. Score the rows with logpdf."
        )
    if univariate and len(univariate.atoms.mass):
        return _compute_scores_with_atoms(univariate)
    scores = compute_row_scores(
        model, model.compute_loo_log_pdf, np.arange(len(sample.rows.values)), "loo_logpdf"
    )
    return _align_with_input(sample, scores)


def compute_row_scores(
    model: DensityModel, compute_log_pdf: Callable[[Ints], Floats], indices: Ints, member_name: str
) -> Floats:
    """Return `compute_log_pdf` of these rows of the sample, in the data's units."""
    sample = model.sample
    if len(sample.rows.values) == 1 and sample.compute_observation_weights(indices)[0] >= 1:
        raise BandwiseError(
            f"{member_name} leaves out each observation in turn, but there is only one. "
            "Pass at least two."
        )
    log_densities = compute_log_pdf(indices)
    if not model.transform.log_columns:
        return log_densities
    return log_densities - model.transform.compute_log_jacobian(model.get_sample_points(indices))


def _compute_scores_with_atoms(model: UnivariateModel) -> Floats:
    """Give a row at an atom the highest score of any row; with only atoms, its log probability."""
    (locations, masses), sample, continuous = model.atoms, model.sample, model.continuous_part
    values = sample.support[0].inverse_transform_values(sample.rows.values[:, 0])
    nearest = (locations[:-1] / 2 + locations[1:] / 2).searchsorted(values)
    if continuous is None:
        return _align_with_input(sample, np.log(masses)[nearest])
    scores = compute_loo_scores(continuous) + math.log(model.atoms.continuous_mass)
    # A row that is wholly in an atom is not in the continuous part, so its score is NaN so far.
    is_at_atom = np.isclose(values, locations[nearest], rtol=1e-14, atol=0)
    retained = slice(None) if sample.retained_mask is None else sample.retained_mask
    max_score = np.nanmax(scores)
    atom_score = max_score if max_score > -math.inf else 0.0
    scores[retained] = np.where(
        is_at_atom | np.isnan(scores[retained]), atom_score, scores[retained]
    )
    return scores


def _align_with_input(sample: FittedSample, scores: Floats) -> Floats:
    if sample.retained_mask is None:
        return scores
    aligned = np.full(len(sample.retained_mask), np.nan)
    aligned[sample.retained_mask] = scores
    return aligned
