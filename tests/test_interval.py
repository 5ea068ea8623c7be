"""The interval for the ISE-optimal bandwidth, and the posterior that it is drawn from."""

import pickle

import numpy as np
import pytest
import reference
from numpy.random import default_rng

import bandwise as bw
from bandwise import lab
from bandwise._selection.univariate import posterior
from bandwise._summary.spectrum import Spectrum


@pytest.mark.parametrize("method", ["auto", "lscv"])
def test_coverage_and_excess_ise_match_simulation(method):
    covered, excess, errors = [], [], []
    for name in lab.MARRON_WAND:
        f, rng = lab.density(name), default_rng([7, len(covered)])
        for _ in range(30):
            x = f.sample(1000, rng)
            b, optimum = bw.select(x, method), lab.h_ise(x, f)
            low, high = b.interval(0.9)
            covered.append(low <= optimum <= high)
            excess.append(b.excess_ise)
            errors.append(lab.ise(x, np.array([b.h, optimum]), f))
    assert 0.85 <= np.mean(covered) <= 0.96
    selected, optimal_ise = np.reshape(errors, (15, 30, 2)).mean(axis=1).T
    assert 1 / 1.5 < np.mean(excess) / np.mean(selected / optimal_ise - 1) < 1.5


@pytest.mark.parametrize("method", ["auto", "lscv"])
@pytest.mark.parametrize("kernel", reference.SECOND_ORDER_KERNELS)
@pytest.mark.parametrize(
    "keywords", [{}, {"bounds": (0, None)}, {"period": 7}, {"transform": "log"}]
)
@pytest.mark.parametrize("n", [2, 30, 2000])
def test_intervals_contain_bandwidth_and_are_nested(method, kernel, keywords, n):
    b = bw.select(default_rng(n).gamma(2, size=n), method, kernel=kernel, **keywords)
    (low, high), (lower, higher) = b.interval(0.9), b.interval(0.99)
    assert 0 < lower < low <= b.h <= high < higher < np.inf
    assert 0 <= b.excess_ise < np.inf


def test_scott_bandwidth_is_outside_interval_for_claw():
    x = lab.density("claw").sample(5000, 0)
    default, oversmoothed = bw.select(x), bw.select(x, "scott")
    assert oversmoothed.interval() == pytest.approx(default.interval(), rel=0.05)
    assert oversmoothed.h > oversmoothed.interval(0.99)[1]
    regret = lab.ise(x, oversmoothed.h, "claw") / lab.ise(x, lab.h_ise(x, "claw"), "claw") - 1
    assert regret / 2 < oversmoothed.excess_ise < regret * 2


def test_interval_is_scale_equivariant_after_pickling():
    x = default_rng(0).normal(size=500)
    b = pickle.loads(pickle.dumps(bw.select(5 + 1e3 * x)))
    assert np.divide(b.interval(), 1e3) == pytest.approx(bw.select(x).interval(), rel=1e-4)


def test_undefined_interval_raises_error_with_reason():
    x = default_rng(0).normal(size=100)
    with pytest.raises(bw.BandwiseError, match="second-order"):
        bw.select(x, kernel="gaussian4").interval()
    with pytest.raises(bw.BandwiseError, match="given"):
        bw.kde(x, bandwidth=0.3).bandwidth.interval()
    with pytest.raises(bw.BandwiseError, match="between 0 and 1"):
        bw.select(x).interval(90)


@pytest.mark.parametrize("low_frequency_inflation", [1, 3])
def test_signal_fraction_matches_direct_posterior_mean(low_frequency_inflation):
    n, period, indices = 1024, 40.0, np.arange(900)
    x, t = default_rng(0).normal(size=n), 2 * np.pi * indices / period
    power = np.abs(np.exp(1j * t[:, None] * x).mean(axis=1)) ** 2
    inflation = 1 + (low_frequency_inflation - 1) / (1 + t)
    spectrum = Spectrum(period, power, 1 / n)
    if low_frequency_inflation > 1:
        spectrum = spectrum._replace(noise_inflation=inflation)
    actual = posterior.SpectralPosterior.from_spectrum(spectrum)

    prior, knots = posterior.FITTED_PRIOR, actual.knot_positions
    log_prior, spectra = posterior.build_candidate_spectra(len(knots), 8, prior)
    sizes = (n / np.interp(knots, indices, inflation))[:, None]
    means, log_odds = 1 + (sizes - 1) * spectra, log_prior.astype(float)
    frequencies_per_unit = knots[1] / posterior.KNOTS[1]
    for j, (size, mean) in enumerate(zip(sizes, means, strict=True)):
        weights = np.interp(indices[1:], knots, np.arange(len(knots)) == j) / frequencies_per_unit
        log_likelihood = -weights.sum() * np.log(mean) - weights @ (size * power[1:]) / mean
        log_odds += prior.likelihood_exponent * log_likelihood
    odds = np.exp(log_odds - log_odds.max())
    expected = (sizes * spectra / means) @ odds / odds.sum()
    assert actual.mean_signal_fractions == pytest.approx(expected, abs=0.01)


def test_auto_has_lower_regret_than_lscv():
    result = lab.compare(["auto", "lscv"], sizes=[100, 1000], samples=12, seed=3)
    assert result.regret("auto").value < 0.65 * result.regret("lscv").value


@pytest.mark.parametrize("seed", range(12))
def test_frequencies_removed_by_rounding_add_no_excess_ise(seed):
    x = lab.density("discrete-comb").sample(1000, seed)
    assert bw.select(np.round(x / 0.055) * 0.055).excess_ise < 1


def test_interval_width_matches_limit_theorem_for_large_sample():
    b = bw.select(default_rng(0).normal(size=10_000_000))
    low, high = b.interval(0.9)
    log_deviation = 0.1822**0.5 * 1e7**-0.3 / b.h  # of log h_ISE, by Theorem 2.1
    assert np.log(high / low) == pytest.approx(2 * 1.645 * log_deviation, rel=0.3)


def test_small_sample_is_not_oversmoothed():
    selected = [bw.select(default_rng(seed).normal(size=10)).h for seed in range(40)]
    assert np.median(selected) == pytest.approx(lab.h_mise(10, "gaussian"), rel=0.35)
