"""Point masses: detected, listed, at a bound, and zeros on a log axis."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.random import default_rng
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import bandwise as bw

BULK = default_rng(0).normal(size=700)
MIXED = default_rng(1).permutation(np.r_[BULK, np.full(200, 0.3), np.full(100, 7.1)])
INCOMES = default_rng(2).permutation(np.r_[np.zeros(50), default_rng(3).lognormal(10, 1, 950)])
TIPS = default_rng(4).permutation(np.r_[np.zeros(720), default_rng(5).gamma(1.5, 2, 1280)])


def compute_mixed_cdf(t, h):
    """The cdf of the kernel estimate of BULK, plus the atoms of MIXED."""
    continuous = stats.norm.cdf((t[:, None] - BULK) / h).mean(axis=1)
    return 0.7 * continuous + 0.2 * (t >= 0.3) + 0.1 * (t >= 7.1)


@pytest.mark.parametrize("options", [{}, {"bandwidth": 0.25, "atoms": [7.1, 0.3, 99]}])
def test_methods_match_explicit_mixture(options):
    d = bw.kde(MIXED, **options)
    h, t = d.bandwidth.h, np.r_[np.linspace(-5, 8, 200), 0.3, np.nextafter(0.3, 0), 7.1]
    assert_array_equal(d.atoms.location, [0.3, 7.1])
    assert_allclose(d.atoms.mass, [0.2, 0.1])
    assert (d.method, d.n, d.n_eff) == ("kernel", 1000, 1000)
    expected_pdf = 0.7 * stats.norm.pdf(t[:, None], BULK, h).mean(axis=1)
    assert_allclose(d.pdf(t), expected_pdf, atol=1e-6)
    assert_allclose(d.logpdf(t[t < 3]), np.log(expected_pdf[t < 3]), atol=1e-3)
    assert_allclose(d.cdf(t), compute_mixed_cdf(t, h), atol=1e-6)
    assert_allclose(d.sf(t), 1 - d.cdf(t), atol=1e-12)
    assert np.trapezoid(*d.grid()[::-1]) == pytest.approx(0.7, abs=1e-3)
    assert d.mean() == pytest.approx(MIXED.mean(), abs=1e-6)
    assert d.var() == pytest.approx(MIXED.var() + 0.7 * h**2, rel=1e-6)
    assert d.modes().mass.sum() == pytest.approx(0.7)
    draws = d.sample(40_000, rng=0)
    assert_allclose((draws[:, None] <= t).mean(axis=0), d.cdf(t), atol=0.01)


def test_ppf_is_generalized_inverse_of_cdf():
    d, q = bw.kde(MIXED), np.linspace(0.001, 0.999, 500)
    quantiles = d.ppf(q)
    assert (np.diff(quantiles) >= 0).all()
    assert (d.cdf(quantiles) >= q - 1e-9).all()
    assert (d.cdf(np.nextafter(quantiles, -np.inf)) <= q + 1e-9).all()
    assert np.mean(quantiles == 0.3) == pytest.approx(0.2, abs=0.005)
    assert_array_equal(d.ppf([0, d.cdf(0.3), 1, np.nan]), [-np.inf, 0.3, 7.1, np.nan])


@pytest.mark.parametrize("method", ["hdr", "region"])
def test_regions_include_atoms(method):
    d = bw.kde(MIXED)
    region, atoms_only = getattr(d, method)(0.8), getattr(d, method)(0.25)
    new_rows = np.r_[default_rng(9).normal(size=7000), np.full(2000, 0.3), np.full(1000, 7.1)]
    assert region.contains(new_rows).mean() == pytest.approx(0.8, abs=0.03)
    assert_array_equal(region.intervals[-1], [7.1, 7.1])
    assert_allclose(d.pdf(region.intervals[0]), region.level, rtol=1e-3)
    assert_array_equal(atoms_only.intervals, [[0.3, 0.3], [7.1, 7.1]])
    assert (atoms_only.volume, atoms_only.contains(0.3), atoms_only.contains(0)) == (0, True, False)


@pytest.mark.parametrize("atoms", ["auto", [0.3, 7.1]])
def test_loo_logpdf_gives_atoms_the_highest_score(atoms):
    x = np.r_[np.nan, MIXED]
    d = bw.kde(x, atoms=atoms)
    scores, is_atom = d.loo_logpdf(), np.isin(x, [0.3, 7.1])
    expected = bw.kde(x[~is_atom], d.bandwidth.h).loo_logpdf() + np.log(0.7)
    assert_allclose(scores[~is_atom], expected, atol=1e-3)
    assert (scores[is_atom] == np.nanmax(scores)).all()
    assert [note.value for note in d.notes if note.kind == "missing"] == [1]


@pytest.mark.parametrize("options", [{"atoms": False}, {"bandwidth": "sj"}, {"bandwidth": 0.2}])
def test_plain_sum_of_kernels_has_no_atoms(options):
    d = bw.kde(MIXED, **options)
    assert d.atoms.location.shape == d.atoms.mass.shape == (0,)
    assert d.pdf(0.3) == pytest.approx(stats.norm.pdf(0.3, MIXED, d.bandwidth.h).mean())


def test_selected_bandwidth_keeps_atoms_of_the_estimated_rows():
    assert_allclose(bw.kde(MIXED, bw.select(MIXED)).atoms.mass, [0.2, 0.1])
    assert_allclose(bw.kde(MIXED, bw.select(BULK)).atoms.mass, [0.2, 0.1])
    assert not len(bw.kde(BULK, bw.select(MIXED)).atoms.mass)


@pytest.mark.parametrize("bounds", [None, (0, None)])
@pytest.mark.parametrize("decimals", [1, 2, 12])
def test_atom_at_zero_leaves_no_negative_mass(bounds, decimals):
    x = TIPS.round(decimals)
    d = bw.kde(x, bounds=bounds)
    assert d.cdf([-1e-12, 0]) == pytest.approx([0, np.mean(x == 0)])
    assert (d.support, d.ppf(0.2), d.sample(2000, rng=0).min()) == ((0, np.inf), 0, 0)


def test_zeros_on_log_axis_become_atom():
    d, positive = bw.kde(INCOMES, transform="log"), bw.kde(INCOMES[INCOMES > 0], transform="log")
    assert d.bandwidth.h == positive.bandwidth.h == bw.select(INCOMES, transform="log").h
    assert (d.n, *d.atoms.location, *d.atoms.mass) == (1000, 0, 0.05)
    assert [(note.kind, note.value) for note in d.notes] == [("point_mass", 0)]
    t = np.array([-1, 0, 1e4, 1e5])
    assert_allclose(d.cdf(t), 0.05 * (t >= 0) + 0.95 * positive.cdf(t))
    assert_allclose(d.pdf(t), 0.95 * positive.pdf(t))
    assert d.mean() == pytest.approx(0.95 * positive.mean(), rel=1e-6)
    assert (d.ppf(0.04), d.hdr(0.5).contains(0), d.support) == (0, True, (0, np.inf))
    assert np.isfinite(d.loo_logpdf()).all()


@pytest.mark.parametrize(
    ("options", "cap"), [({"transform": "log"}, 5000.0), ({"period": 1e6}, 0.1)]
)
def test_atom_location_is_exact_on_transformed_axis(options, cap):
    x = default_rng(0).permutation(np.r_[INCOMES[INCOMES > 0], np.full(200, cap)])
    d = bw.kde(x, **options)
    assert d.atoms.location.tolist() == [cap]
    assert d.cdf(cap) - d.cdf(np.nextafter(cap, 0)) == pytest.approx(200 / 1150)


@pytest.mark.parametrize(
    ("x", "options"),
    [(TIPS, {}), (TIPS, {"atoms": [0], "bandwidth": 0.4}), (INCOMES, {"transform": "log"})],
)
def test_streamed_weighted_rows_match_in_memory(x, options):
    x = np.r_[x, np.where(x > 0, x * 1.0137, 0)]
    weights = default_rng(0).uniform(1, 9, len(x))
    expected = bw.kde(x, weights=weights, **options)
    d = bw.kde(da.from_array(x, 900), weights=da.from_array(weights, 900), **options)
    assert_allclose(d.atoms.mass, [np.average(x == 0, weights=weights)])
    assert_allclose(d.cdf(x), expected.cdf(x), atol=2e-3)
    assert_allclose(d.band(np.quantile(x, 0.7)), expected.band(np.quantile(x, 0.7)), rtol=0.05)


def test_listing_every_value_gives_discrete_distribution():
    d = bw.kde([1.0, 2, 2, 5], 1, atoms=[1, 2, 5])
    assert_array_equal(d.cdf([0, 1, 3, 5]), [0, 0.25, 0.75, 1])
    assert_array_equal(d.ppf([0, 0.25, 0.26, 1]), [1, 1, 2, 5])
    assert (d.mean(), d.var(), d.pdf(2), d.support, len(d.modes())) == (2.5, 2.25, 0, (1, 5), 0)
    assert d.hdr(0.5).intervals.tolist() == [[2, 2]]
    assert_allclose(np.exp(d.loo_logpdf()), [0.25, 0.5, 0.5, 0.25])
    assert not d.grid().density.any()


def test_atoms_of_dates_and_single_precision_values():
    start = pd.Timestamp("2024-03-01")
    dates = start + pd.to_timedelta(TIPS, "D")
    for atoms in ("auto", [start]):
        d = bw.kde(dates, atoms=atoms)
        assert (d.atoms.location[0], d.support, d.cdf(start)) == (start, (start, np.inf), 0.36)
    assert bw.kde(MIXED.astype(np.float32), atoms=[0.3]).atoms.mass == pytest.approx([0.2])


def test_band_includes_variance_of_the_continuous_mass():
    t, covered = np.array([-1.0, 0, 1]), []
    for seed in range(300):
        rng = default_rng(seed)
        x = np.where(rng.random(1000) < 0.9, 9.0, rng.normal(size=1000))
        low, high = bw.kde(x, 1.5, atoms=[9]).band(t, 0.9)
        expected = 0.1 * stats.norm.pdf(t, scale=np.hypot(1, 1.5))
        covered.append((low <= expected) & (expected <= high))
    assert np.mean(covered) == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize(("x", "options"), [(MIXED, {}), (INCOMES, {"transform": "log"})])
def test_atoms_survive_saving_and_pickling(x, options, tmp_path):
    d = bw.kde(x, **options)
    d.save(tmp_path / "d.bw")
    for restored in (bw.load(tmp_path / "d.bw"), pickle.loads(pickle.dumps(d))):
        assert_array_equal(restored.atoms, d.atoms)
        assert_array_equal((restored.cdf(x), restored.loo_logpdf()), (d.cdf(x), d.loo_logpdf()))
        assert not restored.atoms.mass.flags.writeable


@pytest.mark.parametrize(
    ("x", "options", "expected_message"),
    [
        (MIXED, {"atoms": True}, "atoms must be"),
        (MIXED, {"atoms": "none"}, "got 'none'"),
        (MIXED, {"atoms": [np.nan]}, "atoms must be finite"),
        (TIPS, {"atoms": [-1], "bounds": (0, None)}, "inside the support"),
        (MIXED.reshape(-1, 2), {"atoms": [0]}, "needs one variable"),
        (INCOMES, {"atoms": False, "transform": "log"}, "found 50 values"),
        (INCOMES, {"bandwidth": 0.2, "transform": "log"}, "found 50 values"),
        (np.r_[INCOMES, -1], {"transform": "log"}, "found 1 value "),
    ],
)
def test_invalid_atoms_raise_error(x, options, expected_message):
    with pytest.raises(bw.BandwiseError, match=expected_message):
        bw.kde(x, **options)
