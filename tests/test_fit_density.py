"""`fit_density` for one variable, through the public interface."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import bandwise as bw
from bandwise import lab
from bandwise._estimation import adaptive_univariate
from bandwise._models.log_spline import candidates


def draw_sample(name, n, seed=0):
    return lab.density(name).sample(n, rng=seed)


def compute_l1_error(density, pdf, low, high):
    points = np.linspace(low, high, 4001)
    return np.trapezoid(np.abs(density.pdf(points) - pdf(points)), points)


def test_error_is_below_that_of_the_best_fixed_bandwidth():
    names = ["gaussian", "strongly-skewed", "discrete-comb", "lognormal", "cauchy", "steps"]
    result = lab.compare(["adaptive"], densities=names, sizes=2000, samples=3)
    assert not result.failures
    assert result.regrets.max() < 0
    assert result.ratio("adaptive") < 0.45


@pytest.mark.parametrize("name", ["gaussian", "lognormal", "uniform", "claw", "cauchy"])
def test_distribution_functions_agree_with_quadrature(name):
    x = draw_sample(name, 1000) + 3
    density = bw.fit_density(x)
    knots = density.model.get_breakpoints()
    nodes, weights = np.polynomial.legendre.leggauss(20)
    points = knots[:-1] + np.diff(knots) * (nodes[:, None] + 1) / 2
    masses = weights[:, None] / 2 * np.diff(knots) * density.pdf(points)

    assert density.method == "adaptive"
    assert masses.sum() == pytest.approx(1, abs=1e-7)
    np.testing.assert_allclose(density.cdf(knots[1:]), masses.sum(axis=0).cumsum(), atol=1e-6)
    assert density.mean() == pytest.approx((masses * points).sum(), rel=1e-4)
    levels = np.array([0.001, 0.3, 0.9])
    np.testing.assert_allclose(density.cdf(density.ppf(levels)), levels, atol=1e-6)
    np.testing.assert_allclose(np.exp(density.logpdf(x)), density.pdf(x), rtol=1e-12)
    assert stats.kstest(density.sample(2000, rng=0), density.cdf).pvalue > 0.001
    assert np.diff(density.cdf(density.hdr(0.9).intervals)).sum() == pytest.approx(0.9, abs=1e-3)
    coverage = density.region(0.9).contains(draw_sample(name, 4000, 1) + 3).mean()
    assert 0.86 < coverage < (1 if name == "uniform" else 0.94)  # no level divides a flat density


def test_derivatives_agree_with_finite_differences():
    density, points, step = (
        bw.fit_density(draw_sample("bimodal", 1000)),
        np.linspace(-2, 2, 9),
        1e-6,
    )
    for order in (1, 2):
        below, above = (density.derivative(points + offset, order - 1) for offset in (-step, step))
        expected = (above - below) / (2 * step)
        np.testing.assert_allclose(density.derivative(points, order), expected, atol=1e-6)


@pytest.mark.parametrize(("scale", "shift"), [(1e-200, 0), (1e200, 0), (3, 1e6)])
def test_result_follows_shifts_and_scales(scale, shift):
    x, points = draw_sample("skewed-bimodal", 500), np.linspace(-2, 2, 9)
    moved = bw.fit_density(x * scale + shift).pdf(points * scale + shift) * scale
    np.testing.assert_allclose(moved, bw.fit_density(x).pdf(points), rtol=1e-4)


@pytest.mark.parametrize("name", ["gaussian", "t3", "cauchy", "lognormal", "pareto"])
def test_unimodal_densities_have_one_mode(name):
    assert [len(bw.fit_density(draw_sample(name, n)).modes()) for n in (100, 1000, 10_000)] == [
        1,
        1,
        1,
    ]


def test_band_covers_the_true_density():
    coverages = []
    for seed, name in enumerate(["bimodal", "t3", "gamma", "kurtotic"] * 8):
        x = draw_sample(name, 1000, seed)
        (low, high), expected = bw.fit_density(x).band(x), lab.density(name).pdf(x)
        coverages.append(np.mean((low <= expected) & (expected <= high)))
    assert 0.91 < np.mean(coverages) < 0.98


def test_edges_are_detected_and_have_finite_anomaly_scores():
    density = bw.fit_density(2 + 3 * draw_sample("uniform", 1000))
    np.testing.assert_allclose(density.support, (2, 5), atol=0.04)
    np.testing.assert_allclose(density.pdf([2.05, 4.95]), 1 / 3, rtol=0.15)
    scores = density.logpdf([5.1, 6, 1e6])
    assert np.isfinite(scores).all()
    assert (np.diff(scores) < 0).all()
    assert density.pdf(5.1) == density.sf(5.1) == 0


@pytest.mark.parametrize("name", ["exponential", "lognormal", "gamma"])
@pytest.mark.parametrize("decimals", [1, 12])
def test_nonnegative_data_have_no_mass_below_zero(name, decimals):
    density = bw.fit_density(draw_sample(name, 500).round(decimals))
    assert 0 <= density.support[0] < 10.0**-decimals
    assert density.cdf(-1e-9) == 0
    assert np.isfinite(density.logpdf(-0.1))


def test_tapering_column_has_no_edge():
    density = bw.fit_density(pd.read_csv("examples/penguins.csv")["flipper_len"])
    assert density.support == (-np.inf, np.inf)
    assert len(density.modes()) == 2


def test_far_outlier_does_not_change_the_bulk():
    x = np.r_[draw_sample("gaussian", 1000), 1e9]
    density = bw.fit_density(x)
    assert density.method == "adaptive"
    assert compute_l1_error(density, stats.norm.pdf, -4, 4) < 0.1
    assert density.loo_logpdf().argmin() == 1000


def test_leave_one_out_scores_approximate_refits():
    x = draw_sample("bimodal", 300)
    density, rows = bw.fit_density(x), np.arange(30)
    refits = np.array([bw.fit_density(np.delete(x, row)).logpdf(x[row]) for row in rows])
    drops = density.logpdf(x[rows]) - np.array([density.loo_logpdf()[rows], refits])
    assert np.median(drops[0]) == pytest.approx(np.median(drops[1]), rel=0.5)


@pytest.mark.parametrize("n", [2000, 200_000])
def test_rounded_values_are_intervals(n):
    density = bw.fit_density(np.round(draw_sample("gaussian", n) * 2.5) / 2.5)
    assert len(density.modes()) == 1
    assert compute_l1_error(density, stats.norm.pdf, -4, 4) < 2 / np.sqrt(n)


def test_flat_integers_have_edges_and_no_ringing():
    density = bw.fit_density(np.random.default_rng(0).integers(1950, 2010, 20_000))
    assert density.support == (1949.5, 2009.5)
    np.testing.assert_allclose(density.pdf(np.linspace(1950, 2009, 200)), 1 / 60, rtol=0.05)


@pytest.mark.parametrize("values", [[0, 1], [1, 2, 3, 4, 5], [0.5, 2.25, 100.0]])
def test_few_levels_become_atoms(values):
    x = np.random.default_rng(0).choice(values, 200)
    density = bw.fit_density(x)
    np.testing.assert_array_equal(density.atoms.location, values)
    np.testing.assert_allclose(density.atoms.mass, np.unique(x, return_counts=True)[1] / 200)
    assert density.mean() == pytest.approx(x.mean())
    assert not len(bw.fit_density(x, atoms=False).atoms.mass)


@pytest.mark.parametrize("keywords", [{}, {"atoms": [0]}, {"transform": "log"}])
@pytest.mark.parametrize("n", [1000, 300_000])
def test_atom_is_kept_apart(keywords, n):
    density = bw.fit_density(
        np.random.default_rng(0).permutation(np.r_[draw_sample("gamma", n), np.zeros(n)]),
        **keywords,
    )
    assert (density.atoms.location.tolist(), density.atoms.mass.tolist()) == (
        [0],
        [pytest.approx(0.5)],
    )
    assert compute_l1_error(density, lambda t: stats.gamma(2).pdf(t) / 2, 0, 12) < 2 / np.sqrt(n)


def test_atoms_false_keeps_the_mass_in_the_density():
    density = bw.fit_density(np.r_[draw_sample("gaussian", 1000), np.full(1000, 5.0)], atoms=False)
    assert not len(density.atoms.mass)
    assert integrate.quad(density.pdf, 4, 6, limit=200)[0] == pytest.approx(0.5, abs=0.02)


def test_counts_equal_repeated_rows():
    x, points = draw_sample("bimodal", 3000).round(1), np.linspace(-3, 3, 13)
    values, counts = np.unique(x, return_counts=True)
    np.testing.assert_allclose(
        bw.fit_density(values, counts=counts).pdf(points), bw.fit_density(x).pdf(points), rtol=1e-6
    )


@pytest.mark.parametrize("n", [4000, 200_000])
def test_importance_weights_give_the_target_density(n):
    x = 2 * draw_sample("gaussian", n)
    density = bw.fit_density(x, weights=1e-30 * stats.norm(1).pdf(x) / stats.norm(0, 2).pdf(x))
    assert compute_l1_error(density, stats.norm(1).pdf, -4, 6) < 4 / np.sqrt(n)


def test_declared_bounds_are_the_support():
    density = bw.fit_density(draw_sample("beta", 1000) + 5, bounds=(5, 6))
    assert density.support == (5, 6)
    assert density.logpdf(4.9) == -np.inf
    assert compute_l1_error(density, stats.beta(2, 5, 5).pdf, 5, 6) < 0.1


@pytest.mark.parametrize(("concentration", "decimals"), [(0.01, 9), (1, 9), (1, 0), (200, 9)])
def test_periodic_estimate_is_smooth_across_the_seam(concentration, decimals):
    angles = stats.vonmises(concentration, 0.05)
    x = np.degrees(angles.rvs(2000, random_state=0)).round(decimals)
    density = bw.fit_density(x, period=360)
    assert density.pdf(1e-9) == pytest.approx(density.pdf(-1e-9), rel=1e-6)
    assert compute_l1_error(density, lambda t: np.radians(angles.pdf(np.radians(t))), 0, 360) < 0.08


def test_dates_give_dates():
    seconds = (86400 * draw_sample("gaussian", 500)).astype("timedelta64[s]")
    density = bw.fit_density(pd.Series(np.datetime64("2024-06-01") + seconds))
    assert abs(density.ppf(0.5) - np.datetime64("2024-06-01")) < np.timedelta64(4, "h")


@pytest.mark.parametrize("decimals", [2, 15])
def test_streams_agree_with_memory(decimals, tmp_path):
    x = draw_sample("lognormal", 300_000).round(decimals)
    np.save(tmp_path / "x.npy", x)
    expected = bw.fit_density(x)
    assert compute_l1_error(expected, stats.lognorm(1).pdf, 0.02, 20) < 0.005
    for stream in (da.from_array(x, 70_000), np.load(tmp_path / "x.npy", mmap_mode="r")):
        assert compute_l1_error(bw.fit_density(stream), expected.pdf, 0, 20) < 0.002


def test_saved_and_pickled_estimates_are_identical(tmp_path):
    density, points = (
        bw.fit_density(np.r_[draw_sample("gamma", 500), np.zeros(99)]),
        np.linspace(-1, 9, 50),
    )
    density.save(tmp_path / "d.bw")
    for copy in (bw.load(tmp_path / "d.bw"), pickle.loads(pickle.dumps(density))):
        assert (copy.method, copy.support, copy.notes) == (
            "adaptive",
            density.support,
            density.notes,
        )
        np.testing.assert_array_equal(copy.logpdf(points), density.logpdf(points))
        np.testing.assert_array_equal(copy.band(points), density.band(points))


def test_tiny_sample_gives_the_kernel_estimate():
    x = draw_sample("gaussian", 8)
    density = bw.fit_density(x)
    assert (density.method, density.notes[-1].kind) == ("kernel", "fallback")
    np.testing.assert_array_equal(density.pdf(x), bw.kde(x).pdf(x))


def test_tiny_sample_over_orders_of_magnitude_has_no_mass_below_zero():
    density = bw.fit_density([0.3, 2.0, 11.0, 95.0, 4100.0])
    assert (density.method, density.cdf(0)) == ("kernel", 0)


def test_large_array_is_summarized(monkeypatch):
    x = draw_sample("gamma", 3000)
    expected = bw.fit_density(x)
    monkeypatch.setattr(adaptive_univariate, "MAX_COPIED_ROWS", 2999)
    density = bw.fit_density(x)
    np.testing.assert_array_equal(density.pdf(x), expected.pdf(x))
    with pytest.raises(bw.BandwiseError, match="summary"):
        density.loo_logpdf()


def test_failed_fit_gives_the_kernel_estimate(monkeypatch):
    monkeypatch.setattr(candidates, "_MAX_RESIDUAL", -1.0)
    density = bw.fit_density(draw_sample("gaussian", 500))
    assert density.method == "kernel"
    assert "converge" in density.notes[-1].message


@pytest.mark.parametrize(
    ("x", "keywords"),
    [
        ([], {}),
        ([1.0] * 50, {}),
        ([1.0, np.inf, 2], {}),
        (["a", "b"], {}),
        ([1.0, 2, 3], {"weights": [1, -1, 1]}),
        ([1.0, 2, 3], {"bounds": (2, 5)}),
        ([1.0, 2, 3], {"atoms": "all"}),
    ],
)
def test_bad_input_gets_the_error_of_kde(x, keywords):
    with pytest.raises(bw.BandwiseError) as expected:
        bw.kde(x, **keywords)
    with pytest.raises(bw.BandwiseError) as actual:
        bw.fit_density(x, **keywords)
    assert str(actual.value) == str(expected.value)


def test_compare_scores_a_whole_estimator_as_it_scores_its_bandwidth():
    estimators = {
        "bandwidth": lambda x: 0.2,
        "density": lambda x: bw.kde(x, 0.2),
        "function": lambda x: stats.gaussian_kde(x, 0.2 / x.std(ddof=1)).evaluate,
        "invalid": lambda x: lambda points: points * np.nan,
    }
    result = lab.compare(estimators, densities=["claw", "cauchy", "steps"], sizes=200, samples=2)
    np.testing.assert_allclose(result.ise[1:3], result.ise[[0, 0]], rtol=2e-3)
    assert [result.failed(name) for name in estimators] == [0, 0, 0, 6]


@pytest.mark.parametrize("seed", range(3))
def test_log_scale_moments_have_the_order_of_the_sample_moments(seed):
    x = np.exp(np.random.default_rng(seed).exponential(2.0, 1000))
    density = bw.fit_density(x, transform="log")
    assert 0.2 < density.mean() / x.mean() < 5
    assert 0.1 < density.var() / x.var() < 10


@pytest.mark.parametrize("x", [np.ones(50), np.c_[np.arange(50.0), np.ones(50)]])
def test_constant_column_error_equals_that_of_kde(x):
    with pytest.raises(ValueError, match=r"bw\.kde\(x, bandwidth=h\)") as expected:
        bw.kde(x)
    with pytest.raises(ValueError, match="constant") as actual:
        bw.fit_density(x)
    assert str(actual.value) == str(expected.value)


def test_edge_note_excludes_an_atom_beyond_the_edge():
    x = np.r_[np.zeros(2000), np.random.default_rng(0).uniform(5, 6, 2000)]
    messages = [note.message for note in bw.fit_density(x).notes if note.kind == "edge"]
    assert "below" in messages[0]
    assert messages[0].endswith("except at any atoms")


@pytest.mark.parametrize("saturated_count", [0, 300])  # 300 are an atom
def test_ratio_of_rounded_inputs_has_no_comb(saturated_count):
    rng = np.random.default_rng(2)
    temperatures = rng.normal(55, 17, 8000)
    dew_points = temperatures - rng.gamma(1.7, 8, 8000)
    logs = [
        17.6 * (each.round() - 32) / (each.round() + 405) for each in (dew_points, temperatures)
    ]
    humidities = np.r_[100 * np.exp(logs[0] - logs[1]), [100] * saturated_count].round(2)
    density = bw.fit_density(rng.permutation(humidities))
    troughs, peaks = density.pdf([[91.3, 94.8], [93.0, 96.5]])
    assert (troughs > 0.8 * peaks).all()
    assert density.support[1] == 100


def test_tail_that_ends_near_100_is_open():
    x = np.random.default_rng(0).laplace(size=3000)
    assert bw.fit_density(20 + 78 * (x - x.min()) / np.ptp(x)).support[1] == np.inf
    assert bw.fit_density(100 * np.random.default_rng(0).beta(3, 2, 1000)).support == (0, 100)


def test_unevenly_spaced_peaks_beside_an_atom_are_kept():
    rng = np.random.default_rng(0)
    centers = rng.choice([0, 1, 2.45, 3.3], 3000)
    density = bw.fit_density((centers + rng.normal(0, 0.1, 3000) * (centers > 0)).round(2))
    assert density.pdf(1.0) == pytest.approx(0.25 / (0.1 * np.sqrt(2 * np.pi)), rel=0.15)


@pytest.mark.parametrize(("period", "step"), [(2 * np.pi, 1e-12), (360, 10)])
def test_angles_have_no_mass_beyond_a_full_turn(period, step):
    angles = np.random.default_rng(0).vonmises(0, 1, 1000) % (2 * np.pi) * period / (2 * np.pi)
    assert bw.fit_density((angles / step).round() * step).support == (0, period)


def test_coarse_rounding_does_not_erase_narrow_peaks():
    x = draw_sample("claw", 3600)
    samples = (x.reshape(6, -1) / 0.09).round() * 0.09
    assert np.median([len(bw.fit_density(sample).modes()) for sample in samples]) == 5
