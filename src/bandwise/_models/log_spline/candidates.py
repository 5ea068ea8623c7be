"""The candidate splines, their scores, and their weighted average.

The bins of several histograms are concatenated, so that many small fits share each NumPy call.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bandwise._models.log_spline.bins import compute_target_bin_count
from bandwise._numerics.state_space import SmoothingProblem, fit_smoothing_splines
from bandwise._types import Floats, Ints


class Candidate(NamedTuple):
    """One penalized spline, by default for the log density.

    Attributes:
        scale: The transformation of x on which the density is modeled.
        order: The order of the penalized derivative. The unpenalized densities are uniform for
            order 1, exponential for order 2, and normal for order 3.
        window: The length over which the penalty is estimated, in degrees of freedom. Infinite
            for one global penalty.
        threshold: The ratio of signal to noise that a feature needs in order to persist.
        degree_cost: What each degree of freedom subtracts from the score.
        log_prior: What is added to the score.
        softness: If positive, the spline is the density itself, down to about this fraction of a
            typical value. That suits a density that falls to 0 along a line.
    """

    scale: Literal["linear", "log"]
    order: int
    window: float
    threshold: float
    degree_cost: float = 0.0
    log_prior: float = 0.0
    softness: float = 0.0


# Empirical: chosen on randomly drawn densities, see benchmarks/adaptive_tuning.py. There is one
# for each lane of a SIMD vector.
CANDIDATES = (
    Candidate("linear", 3, 1.0, 1.1, 0.5, -2.6),
    Candidate("linear", 3, math.inf, 1.0, 0.3, -2.6),
    Candidate("linear", 2, 1.0, 1.5, 1.4, 0.2),
    Candidate("linear", 2, math.inf, 1.0, 1.1, 1.5),
    Candidate("linear", 1, 1.0, 3.0, 1.8, 3.7),
    Candidate("log", 3, 1.0, 2.0, 1.15, 0.8),
    Candidate("linear", 2, 1.0, 3.0, 1.0, 0.3, softness=0.03),
    Candidate("linear", 2, math.inf, 0.5, 0.4, -3.45),
)
LIKELIHOOD_FACTOR = 0.58
COMPLEXITY_FACTOR = 0.15
# The scores of complex fits are noisier, so the softmax's temperature is the fits' degrees of
# freedom divided by this.
REFERENCE_DEGREES = 4.9
# The last candidate undersmooths. In a small sample the scores cannot tell narrow peaks from noise,
# so its weight is raised by (UNDERSMOOTHED_SIZE / n)^2 of the total, up to a limit.
UNDERSMOOTHED_SIZE = 65.0
_MAX_UNDERSMOOTHED_SHARE = 0.4
UPDATE_COUNT = 28

# The starting penalty smooths over about this many bins. Empirical: 2 to 5 give the same error.
_INITIAL_SMOOTHING_BINS = 3.0
_MIN_SMOOTHING_BINS = 1.0
_INITIAL_SMOOTHING_KERNEL = np.array([1.0, 2, 3, 4, 3, 2, 1])
_INITIAL_PSEUDOCOUNT = 0.3
_LINEAR_TAIL_RATE = 0.1  # empirical: 0.1 to 0.6 give the same error
_MIDPOINT_KERNEL = np.array([0.5, 0.5])
# The longest step of a spline, in median bins. Where the bins grow geometrically beyond it, a
# linear log density is a power law, so a distant outlier does not distort the fit. Heuristic.
_MAX_STEP = 1000.0
# Heuristic limits of a converged fit: its last Newton step, and the relative error of its total.
_MAX_RESIDUAL = 0.5
_MAX_MASS_ERROR = 0.02
_MAX_LINEAR_MASS_ERROR = 0.2  # without the log link, the penalty also shrinks the total
_MIN_PROBABILITY = math.exp(-100)
_MIN_WEIGHT = 1e-9  # a candidate with less is dropped
_MAX_VARIANCE = 25.0  # of a log probability; in empty regions it has no finite estimate


class Histogram(NamedTuple):
    """Binned observations, in units of one independent observation.

    With unequal weights, the precision of a bin is its count per unit of probability, relative to
    the whole sample's. The likelihood is then a quasi-likelihood.
    """

    edges: Floats
    counts: Floats
    precisions: Floats
    log_origin: float | None = None  # if given, log(x - log_origin) may be modeled too


class CandidateFits(NamedTuple):
    """The fitted candidates, one in each column. A fit that failed has the log-likelihood -inf.

    The first two matrices have a row for each bin, and the others a row for each histogram.
    """

    log_probabilities: Floats
    variances: Floats  # of the log probabilities
    log_likelihoods: Floats
    degrees_of_freedom: Floats
    complexities: Floats
    offsets: Ints  # histogram i has the bins offsets[i]:offsets[i + 1]


def fit_candidates(
    histograms: Sequence[Histogram],
    candidates: Sequence[Candidate],
    update_count: int = UPDATE_COUNT,
    support_masks: NDArray[np.bool_] | None = None,
) -> CandidateFits:
    """Fit the candidates to each histogram, with probability 0 outside `support_masks`."""
    scales, *settings = list(zip(*candidates, strict=True))[:4]
    is_log, (orders, windows, thresholds) = np.array(scales) == "log", np.array(settings)
    bin_counts = np.array([len(histogram.counts) for histogram in histograms])
    offsets = np.concatenate([[0], bin_counts.cumsum()])
    counts = np.concatenate([histogram.counts for histogram in histograms])
    precisions = np.concatenate([histogram.precisions for histogram in histograms])[:, None]

    def sum_bins(values: Floats) -> Floats:
        return np.add.reduceat(values, offsets[:-1])

    designs = np.concatenate([_build_designs(histogram) for histogram in histograms], axis=1)
    widths, steps, log_rates = designs.take(is_log.astype(np.intp), axis=2)
    if support_masks is not None:
        widths *= support_masks
    total_counts = sum_bins(counts)[:, None]
    softnesses = np.array([each.softness for each in candidates])
    # The mean count is the unit of exposure, so that a typical rate is 1.
    mean_counts = (total_counts / bin_counts[:, None]).repeat(bin_counts, axis=0)
    widths *= mean_counts
    log_rates -= np.log(mean_counts)
    problem = SmoothingProblem(
        offsets, counts, widths * precisions, steps, orders, windows, thresholds, softnesses
    )
    # Order 3 starts with a penalty that already relaxes where the bins are narrow.
    initial_variances = np.where(orders == 3, 1.0, steps) / mean_counts
    # Rounding widens the bins. The same number of them would erase narrow peaks for good.
    bin_shares = bin_counts[:, None] / compute_target_bin_count(total_counts)
    lengths = np.maximum(_INITIAL_SMOOTHING_BINS * np.minimum(bin_shares, 1), _MIN_SMOOTHING_BINS)
    initial_variances /= (lengths ** (2 * orders)).repeat(bin_counts, axis=0)
    fit = fit_smoothing_splines(problem, log_rates, initial_variances, update_count)

    rates = widths * np.exp(fit.log_rates)
    for column in softnesses.nonzero()[0].tolist():
        # Below its softness the linear link decays only as 1 / distance. Make that exponential.
        excess = softnesses[column] * np.exp(-fit.log_rates[:, column]) - 1
        rates[:, column] *= np.exp(-_LINEAR_TAIL_RATE * np.maximum(excess, 0))
    means = rates * precisions
    total_rates, total_means = sum_bins(rates), sum_bins(means)
    log_probabilities = np.log(
        np.maximum(rates / total_rates.repeat(bin_counts, axis=0), _MIN_PROBABILITY)
    )
    log_likelihoods = sum_bins(log_probabilities * counts[:, None])
    log_likelihoods -= total_counts * np.log(total_means / total_rates)
    degrees = sum_bins(means * fit.variances)
    has_log_scale = np.array([histogram.log_origin is not None for histogram in histograms])
    is_valid = (
        (fit.residuals < _MAX_RESIDUAL)
        & (
            np.abs(total_means / total_counts - 1)
            < np.where(softnesses > 0, _MAX_LINEAR_MASS_ERROR, _MAX_MASS_ERROR)
        )
        & (degrees > 0)
        & np.isfinite(log_likelihoods + degrees + fit.complexities)
        & (has_log_scale[:, None] | ~is_log)
    )
    return CandidateFits(
        log_probabilities,
        fit.variances,
        np.where(is_valid, log_likelihoods, -math.inf),
        np.where(is_valid, degrees, 0.0),
        np.where(is_valid, fit.complexities, 0.0),
        offsets,
    )


def _build_designs(histogram: Histogram) -> Floats:
    """Return the bin widths, the steps between centers, and the starting log rates.

    The shape is (3, bins, 2). The last axis has the linear scale, and the log scale if it exists.
    """
    edges, counts, precisions, log_origin = histogram
    designs, is_occupied = np.empty((3, len(counts), 2)), counts > 0
    smoothed_counts = compute_moving_sum(counts)
    scaled_edges = [edges] if log_origin is None else [edges, np.log(edges - log_origin)]
    for column, positions in enumerate(scaled_edges):
        widths = positions[1:] - positions[:-1]
        occupied_widths = np.sort(widths[is_occupied])
        widths /= occupied_widths[len(occupied_widths) // 2]
        steps = np.minimum(np.correlate(widths, _MIDPOINT_KERNEL, "full")[1:], _MAX_STEP)
        totals = smoothed_counts + _INITIAL_PSEUDOCOUNT * np.minimum(widths, 1)
        log_rates = np.log(totals / compute_moving_sum(widths * precisions))
        designs[..., column:] = np.array([widths, steps, log_rates])[..., None]
    return designs


def compute_moving_sum(values: Floats) -> Floats:
    """Return the sum of each bin's neighborhood, with triangular weights."""
    radius = len(_INITIAL_SMOOTHING_KERNEL) // 2
    return np.correlate(values, _INITIAL_SMOOTHING_KERNEL, "full")[radius:-radius]


def compute_weights(fits: CandidateFits, candidates: Sequence[Candidate], sizes: Floats) -> Floats:
    """Return the weights of `candidates`: a softmax of their scores, or NaN if none converged."""
    degree_costs, log_priors = np.array([each[4:6] for each in candidates]).T
    scores = log_priors - degree_costs * fits.degrees_of_freedom
    scores += LIKELIHOOD_FACTOR * fits.log_likelihoods - COMPLEXITY_FACTOR * fits.complexities
    scores -= scores.max(axis=1, keepdims=True)
    weights: Floats = np.exp(scores)
    degrees = (weights * fits.degrees_of_freedom).sum(axis=1) / weights.sum(axis=1)
    weights = np.exp(scores * (REFERENCE_DEGREES / degrees)[:, None])
    shares = np.minimum((UNDERSMOOTHED_SIZE / sizes) ** 2, _MAX_UNDERSMOOTHED_SHARE)
    weights[:, -1] += weights.sum(axis=1) * shares * np.isfinite(scores[:, -1])
    return weights / weights.sum(axis=1, keepdims=True)


def average_candidates(fits: CandidateFits, weights: Floats) -> tuple[Floats, Floats]:
    """Return the averaged probability of each bin, and the variance of its logarithm.

    That is the mean of the candidates' posterior variances, plus the variance between them.
    """
    weights = weights.repeat(fits.offsets[1:] - fits.offsets[:-1], axis=0)
    is_dropped = weights < _MIN_WEIGHT
    components = np.where(is_dropped, 0.0, np.exp(fits.log_probabilities))
    probabilities = np.einsum("ij,ij->i", weights, components)
    ratios = components / probabilities[:, None]
    variances = (fits.variances * ratios + (ratios - 1) ** 2).clip(0, _MAX_VARIANCE)
    return probabilities, np.einsum("ij,ij->i", weights, np.where(is_dropped, 0.0, variances))
