"""`fit_density` for several variables, through the public interface."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.random import default_rng
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.signal import lfilter

import bandwise as bw

CORRELATED = stats.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]])


def draw_normal(n, seed=0):
    return CORRELATED.rvs(n, random_state=default_rng(seed))


def draw_ridge(seed):
    noise = [0, 0.02] * default_rng(seed + 1).normal(size=(1000, 1))
    return np.abs(default_rng(seed).normal(size=(1000, 1))) + noise


def compute_divergence(density, points, true_logs):
    """Estimate the Kullback-Leibler divergence from draws of the truth, with a control variate."""
    log_ratios = density.logpdf(points) - true_logs
    return np.mean(np.expm1(log_ratios) - log_ratios)


def integrate_midpoints(function, limits, size):
    edges = np.linspace(*limits, size + 1)
    return function((edges[1:] + edges[:-1]) / 2).sum(axis=-1) * (edges[1] - edges[0])


# The keywords, the map from normal rows, and a range of each column that holds nearly all mass.
SUPPORTS = {
    "open": ({}, lambda z: z + (z[:, :1] > 0), [(-12, 12), (-12, 12)]),
    "skewed": ({}, lambda z: np.exp(0.6 * z), [(0, 25), (0, 25)]),
    "bounded": (
        {"bounds": [(0, 1), (-1, 1)]},
        lambda z: np.c_[np.sin(z[:, 0]) ** 2, np.tanh(z[:, 1])],
        [(0, 1), (-1, 1)],
    ),
    "periodic": ({"period": [5, None]}, lambda z: z, [(0, 5), (-12, 12)]),
    "log": (
        {"transform": [None, "log"]},
        lambda z: np.c_[z[:, 0], np.exp(z[:, 1] / 3)],
        [(-12, 12), (0, 8)],
    ),
}


@pytest.fixture(scope="module", params=SUPPORTS)
def fitted_case(request):
    keywords, convert, limits = SUPPORTS[request.param]
    x = convert(draw_normal(500))
    return bw.fit_density(x, **keywords), x, limits


def test_marginal_and_conditional_match_integrated_pdf(fitted_case):
    density, x, limits = fitted_case
    assert density.method == "adaptive"
    for a, b in x[:3]:
        mass = integrate_midpoints(lambda t, a=a: density.pdf(np.c_[0 * t + a, t]), limits[1], 4000)
        assert density.marginal([0]).pdf(a) == pytest.approx(mass, rel=1e-3)
        assert density.conditional({0: a}).pdf(b) == pytest.approx(
            density.pdf([a, b]) / mass, rel=1e-3
        )


def test_cdf_matches_integrated_pdf_and_draws(fitted_case):
    density, x, limits = fitted_case
    corner = np.quantile(x % 5 if limits[0] == (0, 5) else x, 0.6, axis=0)

    def integrate_rows(first):
        def evaluate_grid(second):
            return density.pdf(np.stack(np.meshgrid(first, second, indexing="ij"), axis=-1))

        return integrate_midpoints(evaluate_grid, (limits[1][0], corner[1]), 200)

    expected = integrate_midpoints(integrate_rows, (limits[0][0], corner[0]), 200)
    assert density.cdf(corner) == pytest.approx(expected, abs=1e-3)
    assert (density.sample(40_000, rng=0) <= corner).all(axis=1).mean() == pytest.approx(
        expected, abs=0.01
    )
    assert density.cdf([np.inf, np.inf]) == pytest.approx(1, abs=1e-8)
    assert density.cdf([corner[0], np.inf]) == pytest.approx(
        density.marginal([0]).cdf(corner[0]), abs=1e-6
    )


def test_derivatives_match_differences(fitted_case):
    density, x, _ = fitted_case
    marginal, t, step = density.marginal([1]), np.quantile(x[:, 1], [0.2, 0.5, 0.9]), 1e-4
    low, middle, high = (marginal.pdf(t + shift) for shift in (-step, 0, step))
    assert_allclose(marginal.derivative(t), (high - low) / (2 * step), atol=1e-5)
    assert_allclose(marginal.derivative(t, order=2), (high + low - 2 * middle) / step**2, atol=1e-3)
    difference = density.pdf(x[:3] + np.array([0, step])) - density.pdf(x[:3] - np.array([0, step]))
    assert_allclose(density.derivative(x[:3])[:, 1], difference / (2 * step), atol=1e-4)


def test_saved_and_pickled_estimates_are_equal(fitted_case, tmp_path):
    density, x, _ = fitted_case
    density.save(tmp_path / "estimate.bw")
    for copy in (bw.load(tmp_path / "estimate.bw"), pickle.loads(pickle.dumps(density))):
        assert copy.method == "adaptive"
        assert_array_equal(copy.logpdf(x), density.logpdf(x))
        assert_array_equal(copy.loo_logpdf(), density.loo_logpdf())
        assert_array_equal(copy.band(x[:9]), density.band(x[:9]))


# The rows are used as they are, sorted and compressed, or compressed in a pass.
@pytest.mark.parametrize("n", [3000, 3100, 65_536, 65_537])
def test_divergence_is_below_that_of_kde(n):
    x, points = draw_normal(n), draw_normal(2000, seed=1)
    adaptive, kernel = (
        compute_divergence(estimate(x), points, CORRELATED.logpdf(points))
        for estimate in (bw.fit_density, bw.kde)
    )
    assert adaptive < 0.35 * kernel


def test_bound_holds_with_correlation():
    density = bw.fit_density(draw_ridge(0), bounds=[(0, None), None])
    assert len(density.region(0.95).polygons) == 1
    assert density.logpdf(draw_ridge(2)).mean() > 1.65
    assert density.pdf([-0.01, 0.0]) == 0


def test_narrow_cluster_leaves_region_whole():
    x = default_rng(0).normal(size=(2000, 2))
    x[:600] = 0.5 + x[:600] / 100
    region = bw.fit_density(x).hdr(0.95)
    assert len(region.polygons) <= 3
    assert region.volume == pytest.approx(-2 * np.pi * np.log(0.05 / 0.7), rel=0.25)


@pytest.mark.parametrize("p", [2, 7])  # seven bounds are more than can be folded
def test_nonnegative_columns_get_no_negative_mass(p):
    x = default_rng(0).exponential(size=(600, p))
    x[:200, -1] = 0
    density = bw.fit_density(x)
    assert density.sample(20_000, rng=0).min() >= 0
    assert np.isfinite(density.logpdf(np.r_[x, -x[-1:]])).all()
    for column in range(p):
        marginal = density.marginal([column])
        assert marginal.cdf(0) < 1e-9
        assert marginal.cdf(1) == pytest.approx(np.mean(x[:, column] <= 1), abs=0.05)


def test_heavy_tails_and_outliers_get_moderate_log_densities():
    truth = stats.multivariate_t([0, 0], df=2)
    x, points = (truth.rvs(1000, random_state=seed) for seed in (0, 1))
    density = bw.fit_density(x)
    assert np.abs(density.logpdf(points) - truth.logpdf(points)).max() < 6
    assert -120 < density.logpdf([1e6, -1e6]) < -30


def test_moments_of_skewed_columns_with_zeros_match_rows():
    x = np.exp(1 + draw_normal(3000))
    x[:1000, 1] = x[1000:1030, 0] = 0
    density = bw.fit_density(x)
    assert_allclose(density.mean(), x.mean(axis=0), rtol=0.06)
    assert_allclose(np.diag(density.var()), x.var(axis=0), rtol=0.6)


def test_flag_column_keeps_its_mean():
    x = np.c_[default_rng(0).random(2000) < 0.3, default_rng(1).normal(size=2000)]
    assert bw.fit_density(x).mean()[0] == pytest.approx(x[:, 0].mean(), abs=0.05)


def test_distant_small_cluster_is_fitted():
    x = default_rng(0).normal(size=(1000, 2))
    x[:50] += [1e4, -3e4]
    assert bw.fit_density(x).pdf([1e4, -3e4]) == pytest.approx(0.05 / (2 * np.pi), rel=0.6)


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: (2 * x).round() / 2,
        lambda x: x[:300].repeat(8, axis=0),
        lambda x: np.c_[x[:, 0], (x[:, 1] * 3).round() / 3],
    ],
    ids=["rounded", "repeated", "one column rounded"],
)
def test_ties_do_not_collapse_fit(convert):
    density, points = bw.fit_density(convert(draw_normal(3000))), draw_normal(2000, seed=1)
    assert compute_divergence(density, points, CORRELATED.logpdf(points)) < 0.03


def test_point_mass_does_not_collapse_fit():
    x = default_rng(0).normal(size=(2000, 2))
    x[:800, 1] = 0
    density = bw.fit_density(x)
    assert density.pdf([0, 0]) < 5
    assert density.pdf([0, 1.2]) == pytest.approx(0.6 * stats.norm.pdf([0, 1.2]).prod(), rel=0.25)


def test_result_ignores_row_order_and_follows_rescaling():
    x, scales = np.exp(draw_normal(700) * [0.1, 1]), np.array([1e-7, 3e5])
    expected = bw.fit_density(x).logpdf(x)
    assert_allclose(bw.fit_density(x[::-1]).logpdf(x), expected, atol=1e-4)
    assert_allclose(
        bw.fit_density(x * scales).logpdf(x * scales) + np.log(scales).sum(), expected, atol=1e-4
    )


def test_counts_equal_repeated_rows_and_weights_shift_mean():
    x = (4 * draw_normal(2000)).round()
    levels, counts = np.unique(x, axis=0, return_counts=True)
    assert_allclose(
        bw.fit_density(levels, counts=counts).pdf(x), bw.fit_density(x).pdf(x), rtol=0.02
    )
    x = draw_normal(3000)
    weights = np.exp(x[:, 0] / 2)
    assert_allclose(bw.fit_density(x, weights=weights).mean(), np.average(x, 0, weights), atol=0.02)


def test_streams_match_memory(tmp_path):
    x = draw_normal(80_000)
    np.save(tmp_path / "x.npy", x)
    expected = bw.fit_density(x).pdf(x[:200])
    for source in (
        np.load(tmp_path / "x.npy", mmap_mode="r"),
        da.from_array(x, chunks=(30_000, 2)),
    ):
        assert_allclose(bw.fit_density(source).pdf(x[:200]), expected, atol=0.02 * expected.max())


def test_region_of_track_holds_new_points():
    coverages = []
    for seed in range(6):
        rng = default_rng(seed)
        track = lfilter([1], [1, -1.9, 0.9025], rng.normal(size=(5000, 2)), axis=0)[3000:] / 45.3
        coverages.append(
            bw.fit_density(track).region(0.95).contains(rng.normal(size=(2000, 2))).mean()
        )
    assert np.mean(coverages) > 0.9


def test_modes_moments_and_anomalies_of_frame():
    x = default_rng(0).normal(size=(1500, 3))
    x[:500] += 5
    x[7], x[9, 0] = [-6, 6, 0], np.nan
    density = bw.fit_density(pd.DataFrame(x, columns=list("abc")))
    assert_allclose(density.modes().location[:2], [[0, 0, 0], [5, 5, 5]], atol=0.35)
    assert_allclose(density.var(), np.cov(np.delete(x, 9, axis=0).T), atol=0.3)
    assert density.cdf([2.5, 2.5, 2.5]) == pytest.approx(2 / 3 * stats.norm.cdf(2.5) ** 3, abs=0.01)
    scores = density.loo_logpdf()
    assert np.isnan(scores[9])
    assert np.nanargmin(scores) == 7
    assert density.conditional({"a": 5, "b": 5}).mean() == pytest.approx(5, abs=0.2)
    assert [note.kind for note in density.conditional({"a": 30}).notes][-1] == "few_rows"


def test_band_covers_true_density():
    points = draw_normal(100, seed=99)
    bands = np.array([bw.fit_density(draw_normal(400, seed)).band(points) for seed in range(12)])
    true_pdf = CORRELATED.pdf(points)
    assert np.mean((bands[:, 0] <= true_pdf) & (true_pdf <= bands[:, 1])) > 0.88
    assert np.median((bands[:, 1] - bands[:, 0]) / true_pdf) < 1


@pytest.mark.parametrize(
    ("x", "keywords"),
    [
        (draw_normal(8), {}),
        (default_rng(0).normal(size=(200, 4)), {"period": [7] * 4}),
        (draw_normal(200) * 1e290, {}),
    ],
    ids=["few rows", "four periods", "huge values"],
)
def test_unsuitable_data_give_kernel_estimate_with_note(x, keywords):
    density = bw.fit_density(x, **keywords)
    assert (density.method, density.notes[-1].kind) == ("kernel", "fallback")
    assert_array_equal(density.logpdf(x), bw.kde(x, **keywords).logpdf(x))


@pytest.mark.parametrize(
    "x", [np.ones((50, 2)), draw_normal(50)[:, [0, 0]], np.full((5, 2), np.inf), np.ones((50, 21))]
)
def test_invalid_input_raises_error_of_kde(x):
    with pytest.raises(bw.BandwiseError) as expected:
        bw.kde(x)
    with pytest.raises(bw.BandwiseError) as actual:
        bw.fit_density(x)
    assert str(actual.value) == str(expected.value)


@pytest.mark.parametrize("seed", range(4))
def test_single_outlier_gets_no_component_of_its_own(seed):
    x = np.random.default_rng(seed).lognormal(0, 2, (600, 2))
    x[0] = [5000, 1]
    density = bw.fit_density(x)
    assert density.logpdf([5000, 1]) < density.logpdf([4500, 1]) + 0.5
