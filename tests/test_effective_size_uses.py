"""Bands, regions and leave-one-out scores with repeated and serially dependent rows."""

import numpy as np
import pytest
from numpy.random import default_rng
from numpy.testing import assert_allclose
from scipy import signal, stats

import bandwise as bw

POINTS = np.linspace(-1.5, 1.5, 7)


def simulate_chain(seed, rho, count=4000):
    noise = default_rng(seed).normal(size=count + 1000)
    return signal.lfilter([np.sqrt(1 - rho**2)], [1, -rho], noise)[1000:]


def draw_repeated_rows(seed):
    return default_rng(seed).permutation(default_rng(seed).normal(size=300).repeat(10))


def measure_band_coverage(densities):
    covered = []
    for d in densities:
        expected = stats.norm.pdf(POINTS, scale=np.hypot(1, d.bandwidth.h))
        low, high = d.band(POINTS)
        covered.append((low <= expected) & (expected <= high))
    return np.mean(covered)


@pytest.mark.parametrize("bandwidth", ["auto", 0.3])
def test_band_covers_with_repeated_rows(bandwidth):
    densities = [bw.kde(draw_repeated_rows(seed), bandwidth) for seed in range(100)]
    assert densities[0].n_eff == pytest.approx(300, rel=0.25)
    assert 0.92 <= measure_band_coverage(densities) <= 0.975


@pytest.mark.parametrize("rho", [0.9, 0.99])
def test_band_covers_on_chain(rho):
    assert measure_band_coverage(bw.kde(simulate_chain(seed, rho)) for seed in range(60)) >= 0.88


def test_region_leaves_out_duplicates():
    rows, new_rows = default_rng(0).normal(size=(2, 600, 2))
    repeated = default_rng(1).permutation(rows.repeat(8, axis=0))
    region, expected = bw.kde(repeated, 0.12).region(0.9), bw.kde(rows, 0.12).region(0.9)
    assert region.level == pytest.approx(expected.level, rel=0.1)
    assert region.contains(new_rows).mean() == pytest.approx(0.9, abs=0.04)


def test_region_of_track_covers_new_points():
    new_rows, coverages = default_rng(99).normal(size=(2000, 2)), []
    for seed in range(6):
        noise = default_rng(seed).normal(size=(5000, 2))
        track = signal.lfilter([1], [1, -1.9, 0.9025], noise, axis=0)[3000:] / 45.3
        coverages.append(bw.kde(track).region(0.95).contains(new_rows).mean())
    assert np.mean(coverages) >= 0.9


def test_loo_logpdf_flags_an_excursion_of_a_chain():
    x = simulate_chain(0, 0.95)
    x[2000:2010] = 6 + np.linspace(0, 0.1, 10)
    scores = bw.kde(x, 0.3).loo_logpdf()
    others = np.delete(x, slice(2000, 2010))
    assert scores[2000:2010].max() < stats.norm.logpdf(6, others.max(), 0.3)
    assert_allclose(np.median(scores), np.median(stats.norm.logpdf(x)), atol=0.15)
    assert bw.kde(x, 0.3, dependence="independent").loo_logpdf()[2000:2010].min() > -6
