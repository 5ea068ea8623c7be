"""The posterior distribution of the true spectrum, which gives the signal fraction by frequency.

A priori the density's transform is complex normal with variance S(u), for one of about 1,100
candidate spectra S. The sample's power times n is then exponential with mean V = 1 + (n - 1) S,
which is Whittle's likelihood. Given S, a fraction n S / V of the power is signal; w is the
posterior mean of that fraction. Under serial dependence, n depends on the frequency.

The frequency u is in units of 2 pi R(f). The spectra of all densities then have a similar width,
and one unit contains about one independent value of the power.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bandwise._numerics.jit import compile_with_caller
from bandwise._numerics.piecewise_linear import (
    average_by_likelihood,
    multiply_by_piecewise_linear,
    sum_power_at_knots,
)
from bandwise._numerics.quadratic_criterion import QuadraticCriterion
from bandwise._summary.spectrum import Spectrum
from bandwise._types import Floats

Floats32 = NDArray[np.float32]


class PriorParameters(NamedTuple):
    """Empirical constants, which minimize regret on random densities: benchmarks/fit_prior.py."""

    # The exponent of the likelihood, below 1 since adjacent frequencies are correlated.
    likelihood_exponent: float = 0.83
    # The prior odds of each of `_BASE_SHAPES`.
    normal_odds: float = 10.0
    smooth_odds: float = 5.0
    kink_odds: float = 3.0
    jump_odds: float = 0.3
    # A single component's odds are multiplied by (its width / 0.6) to this power.
    width_exponent: float = 2.4
    # The odds of two components, for a narrow and a wide coarse one, and their decay exponents.
    narrow_detail_odds: float = 0.3
    wide_detail_odds: float = 0.03
    detail_roughness_exponent: float = 0.15
    detail_width_exponent: float = 0.5
    multiscale_odds: float = 0.1
    # The penalty on the squared log of a spectrum's integral is area_penalty exp(-n / area_size).
    area_penalty: float = 6.0
    area_size: float = 25.0


FITTED_PRIOR = PriorParameters()

# From the spectrum of a normal density to that of a discontinuous one.
_BASE_SHAPES = (
    lambda u: np.exp(-(u**2)),
    lambda u: (1 + u**2 / 4) ** -4,
    lambda u: (1 + u**2 / 2) ** -2,
    lambda u: 1 / (1 + u**2),
)
# The discretization of the candidate spectra. These grids are heuristic, and were not fitted.
KNOTS = np.concatenate([np.arange(16) / 8, 2 * 1.12 ** np.arange(80)])
SHORT_KNOT_COUNT = 64  # sufficient for most spectra, and faster
_MAIN_LOBE_KNOT = 4  # u = 1/2, where most spectra have fallen by half
_SINGLE_WIDTHS = np.geomspace(0.45, 0.9, 6)
_NARROW_COARSE_WIDTH, _WIDE_COARSE_WIDTH = 0.15, 0.5
_DETAIL_WIDTHS = 0.7 * 1.54 ** np.arange(23)
_SHORT_DETAIL_WIDTH_COUNT = 15  # those within the short knot sequence
_MAX_DETAIL_ROUGHNESS = 0.6  # as a fraction of R(f); each further level is a factor e smaller
_MIN_DETAIL_LEVELS = 8
_MULTISCALE_WIDTHS = np.geomspace(0.06, 0.6, 10)
_SIZES_PER_OCTAVE = 8  # n is rounded to this grid, so that tables can be cached
_MAX_SIZE_OCTAVES = 50


class LikelihoodTables(NamedTuple):
    """The terms of Whittle's likelihood for each candidate spectrum, at one sample size."""

    log_prior: Floats32  # (spectra,)
    coefficients: Floats32  # (2 knots, spectra): log V and 1 / V for each knot
    signal_fractions: Floats32  # (knots, spectra): n S / V


class SpectralPosterior(NamedTuple):
    """The posterior over candidate spectra, and the mean signal fraction w at the knots."""

    knot_positions: Floats  # as fractional indices into the spectrum's frequencies
    mean_signal_fractions: Floats  # w at each knot
    log_odds: Floats32  # of each candidate
    log_prior: Floats32
    signal_fractions: Floats32  # (knots, spectra)

    @classmethod
    def from_spectrum(
        cls, spectrum: Spectrum, prior: PriorParameters = FITTED_PRIOR
    ) -> "SpectralPosterior":
        """Weight each candidate spectrum by its prior and Whittle's likelihood."""
        totals, inflation = np.zeros((len(KNOTS), 2)), spectrum.noise_inflation
        unit, used_count = sum_power_at_knots(
            spectrum.corrected_power, spectrum.self_pair_power, inflation, KNOTS, totals
        )
        knot_count = SHORT_KNOT_COUNT if used_count <= SHORT_KNOT_COUNT else len(KNOTS)
        positions = unit * KNOTS[:knot_count]
        size_index = compute_size_index(spectrum.self_pair_power)
        if len(inflation):
            knot_inflation = np.interp(positions, np.arange(len(inflation)), inflation)
            totals[:knot_count, 1] /= knot_inflation
            tables = _build_likelihood_tables(size_index, knot_inflation, prior)
        else:
            tables = get_independent_tables(size_index, knot_count, prior)
        factor = -prior.likelihood_exponent / unit / spectrum.image_count
        mean, log_odds = compute_posterior(totals[:used_count], factor, tables, knot_count)
        return cls(positions, mean, log_odds, tables.log_prior, tables.signal_fractions)

    def build_expected_ise(self, spectrum: Spectrum) -> QuadraticCriterion:
        """Return the posterior mean of ISE - R(f)."""
        square_terms = spectrum.compute_square_terms()
        cross_terms = multiply_by_piecewise_linear(
            square_terms, self.knot_positions, self.mean_signal_fractions
        )
        if (factor := spectrum.compute_cross_term_factor()) is not None:
            cross_terms *= factor
        return QuadraticCriterion(spectrum.frequencies, square_terms, cross_terms)


@compile_with_caller
def compute_size_index(noise_power: float) -> int:
    """Return the index of the tabulated sample size that is nearest to 1 / `noise_power`."""
    return int(0.5 - _SIZES_PER_OCTAVE * math.log2(noise_power))


@compile_with_caller
def compute_posterior(
    totals: Floats, factor: float, tables: LikelihoodTables, knot_count: int
) -> tuple[Floats, Floats32]:
    """Return the mean signal fraction at the first `knot_count` knots, and the log odds."""
    log_prior, coefficients, fractions = tables
    mean, log_odds, odds = np.empty(knot_count), log_prior.copy(), log_prior.copy()
    average_by_likelihood(totals, factor, coefficients, fractions, log_odds, odds, mean)
    return mean, log_odds


@lru_cache(64)
def get_independent_tables(
    size_index: int, knot_count: int, prior: PriorParameters
) -> LikelihoodTables:
    """Return the tables for independent rows."""
    return _build_likelihood_tables(size_index, np.ones(knot_count), prior)


def _build_likelihood_tables(
    size_index: int, knot_inflation: Floats, prior: PriorParameters
) -> LikelihoodTables:
    """Return the tables for the sample size n / `knot_inflation` at each knot."""
    n, knot_count = 2 ** min(size_index / _SIZES_PER_OCTAVE, _MAX_SIZE_OCTAVES), len(knot_inflation)
    level_count = max(_MIN_DETAIL_LEVELS, round(math.log(0.2 * n)))
    log_prior, spectra = build_candidate_spectra(knot_count, level_count, prior)
    # In these units a spectrum integrates to 1. A small sample cannot show that, so it is imposed.
    log_areas = np.log(2 * np.trapezoid(spectra, KNOTS[:knot_count], axis=0), dtype=np.float32)
    sizes = np.maximum(n / knot_inflation, 1).astype(np.float32)[:, None]
    main_lobe_size = sizes[_MAIN_LOBE_KNOT, 0]
    penalty = np.float32(prior.area_penalty * math.exp(-main_lobe_size / prior.area_size))
    means = 1 + (sizes - 1) * spectra
    return LikelihoodTables(
        log_prior - penalty * log_areas**2,
        np.stack([np.log(means), 1 / means], axis=1).reshape(2 * knot_count, -1),
        sizes * spectra / means,
    )


@lru_cache(8)
def build_candidate_spectra(
    knot_count: int, level_count: int, prior: PriorParameters
) -> tuple[Floats32, Floats32]:
    """Return the log prior of each candidate spectrum, and its values, shaped (knots, spectra).

    With s one of the base shapes, there are three families:

    - a single component, s(u / a);
    - a coarse component with detail, (1 - e) s(u / a) + e s(u / b). The detail's fraction of R(f),
      e b, takes `level_count` values, since a larger sample can resolve weaker detail;
    - detail at every scale down to a finest, exp(-(u / b)^2) / (1 + (u / a)^2).
    """
    u = KNOTS[:knot_count, None]
    widths = _DETAIL_WIDTHS[: _SHORT_DETAIL_WIDTH_COUNT if knot_count < len(KNOTS) else None]
    levels = _MAX_DETAIL_ROUGHNESS * np.exp(-np.arange(level_count))
    coarse_widths = [_NARROW_COARSE_WIDTH, _WIDE_COARSE_WIDTH]
    a, detail_roughness, b = map(np.ravel, np.meshgrid(coarse_widths, levels, widths))
    e = detail_roughness / b
    a, b, e = a[e < 0.5], b[e < 0.5], e[e < 0.5]
    detail_odds = np.where(
        a == _NARROW_COARSE_WIDTH, prior.narrow_detail_odds, prior.wide_detail_odds
    )
    detail_odds *= (e * b) ** -prior.detail_roughness_exponent * b**-prior.detail_width_exponent
    single_odds = (_SINGLE_WIDTHS / 0.6) ** prior.width_exponent
    shape_odds = prior.normal_odds, prior.smooth_odds, prior.kink_odds, prior.jump_odds
    odds, spectra = [], []
    for factor, shape in zip(shape_odds, _BASE_SHAPES, strict=True):
        odds += [factor * single_odds, factor * detail_odds]
        spectra += [shape(u / _SINGLE_WIDTHS), (1 - e) * shape(u / a) + e * shape(u / b)]
    a, b = map(np.ravel, np.meshgrid(_MULTISCALE_WIDTHS, widths[2:]))
    odds.append(np.full(len(a), prior.multiscale_odds))
    spectra.append(np.exp(-((u / b) ** 2)) / (1 + (u / a) ** 2))
    log_prior, values = np.log(np.concatenate(odds)), np.maximum(np.hstack(spectra), 1e-20)
    return log_prior.astype(np.float32), values.astype(np.float32)
