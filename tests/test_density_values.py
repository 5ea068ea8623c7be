"""pdf, logpdf, loo_logpdf, grid and derivative, against direct sums."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from numpy.random import default_rng
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize
from scipy.special import logsumexp

import bandwise as bw

SAMPLES = {
    "normal": (default_rng(0).normal(size=3000), 0.15, {}),
    "cauchy": (default_rng(1).standard_cauchy(6000), 0.03, {}),
    "rounded": (np.round(2 * default_rng(2).normal(size=3000)), 0.2, {}),
    "constant": (np.full(500, 0.3), 0.2, {}),
    "spike": (np.r_[np.zeros(1500), default_rng(3).normal(size=1500)], 0.1, {}),
    "far": (
        np.r_[default_rng(4).normal(size=1500), 1e9 + default_rng(5).normal(size=1500), 1e20],
        0.2,
        {},
    ),
    "offset": (1e15 + default_rng(6).normal(size=2000) * 30, 4.0, {}),
    "tiny": (default_rng(7).normal(size=2000) * 1e-200, 2e-201, {}),
    "huge": (default_rng(7).normal(size=2000) * 1e300, 2e299, {}),
    "half line": (default_rng(8).lognormal(sigma=3, size=3000), 0.05, {"bounds": (0, None)}),
    "interval": (default_rng(9).random(150), 0.4, {"bounds": (0, 1)}),
    "circle": (default_rng(10).normal(size=300) % 7, 0.3, {"period": 7}),
}


def draw_near_rows(x, h, size, support=(), spread=2.0):
    t = default_rng(0).choice(x, size) + default_rng(1).normal(size=size) * h * spread
    if "period" in support:
        return t % support["period"]
    return np.clip(t, *support["bounds"]) if support else t


def compute_log_gaussian_sum(x, H, t, weights=None, leave_out=False):
    """A Gaussian estimate's log density; with `leave_out`, without row i at point i."""
    root = np.linalg.cholesky(H)
    z = (t[:, None] - x) @ np.linalg.inv(root).T
    log_w = np.tile(np.log(np.ones(len(x)) if weights is None else weights), (len(t), 1))
    if leave_out:
        np.fill_diagonal(log_w, -np.inf)
    sums = logsumexp(log_w - (z**2).sum(axis=2) / 2, axis=1) - logsumexp(log_w, axis=1)
    return sums - np.log(root.diagonal() * np.sqrt(2 * np.pi)).sum()


def compute_product_kernels(x, h, t, name, supports):
    """Each row's product kernel at each point."""
    terms = 1.0
    for j, support in enumerate(supports):
        copies = reference.get_boundary_images(x[:, j], **support, turns=3)
        terms = (
            terms
            * sum(reference.evaluate_kernel(name, (t[:, j, None] - c) / h[j]) for c in copies)
            / h[j]
        )
    return terms


@pytest.mark.parametrize("name", reference.SECOND_ORDER_KERNELS)
@pytest.mark.parametrize("sample", SAMPLES)
def test_pdf_and_logpdf_of_one_variable(sample, name):
    x, h, support = SAMPLES[sample]
    d, t = bw.kde(x, h, kernel=name, **support), draw_near_rows(x, h, 250, support)
    exact = reference.compute_pdf(x, h, t, name, **support)
    tolerance = 1e-4 if name == "epanechnikov" else 1e-6
    assert_allclose(d.pdf(t), exact, rtol=0, atol=tolerance * exact.max())
    assert_allclose(d.pdf(t[:2]), exact[:2], rtol=0, atol=tolerance * exact.max())
    assert (d.pdf(t) >= 0).all()
    assert_allclose(d.logpdf(t)[exact > 0], np.log(exact[exact > 0]), rtol=0, atol=1e-3)
    assert (d.logpdf(t)[exact == 0] == -np.inf).all()


@pytest.mark.parametrize("sample", SAMPLES)
def test_grid_density_equals_pdf_at_grid_points(sample):
    x, h, support = SAMPLES[sample]
    points, density = bw.kde(x, h, **support).grid(200)
    peak = reference.compute_pdf(x, h, draw_near_rows(x, h, 50, support), **support).max()
    assert points.shape == (200,)
    assert_allclose(
        density, reference.compute_pdf(x, h, points, **support), rtol=0, atol=1e-6 * peak
    )


def test_default_grid_integrates_to_one_despite_outlier():
    for x in (default_rng(0).normal(size=2000), np.r_[default_rng(0).normal(size=2000), 1e9]):
        points, density = bw.kde(x, 0.2).grid()
        assert np.trapezoid(density, points) == pytest.approx(1, abs=1e-3)


def test_pdf_of_600k_rows_matches_direct_sum():
    x, w = default_rng(0).normal(size=600_000), default_rng(1).random(600_000)
    t = np.linspace(-6, 6, 300_001)
    exact = reference.compute_pdf(x, 0.05, t[::30_000], weights=w)
    assert_allclose(bw.kde(x, 0.05, weights=w).pdf(t)[::30_000], exact, rtol=0, atol=4e-7)


def test_loo_logpdf_of_isolated_rows_above_leaf_size():
    x, isolated_rows = default_rng(0).random(600_000), [5, 300_000, 599_999]
    x[isolated_rows] = 3, 4.5, 7
    exact = [
        compute_log_gaussian_sum(np.delete(x, i)[:, None], np.eye(1) / 100, x[[i], None])[0]
        for i in isolated_rows
    ]
    assert_allclose(bw.kde(x, 0.1).loo_logpdf()[isolated_rows], exact, rtol=0, atol=1e-3)


@pytest.mark.parametrize("name", ["gaussian4", "gaussian6"])
@pytest.mark.parametrize("n", [3, 300])
def test_higher_order_estimate_is_shifted_and_truncated(name, n):
    x, t = default_rng(0).exponential(size=n), np.linspace(-3, 10, 13_001)
    raw = reference.compute_pdf(x, 0.3, t, name)
    shift = optimize.brentq(lambda c: np.trapezoid(np.maximum(raw - c, 0), t) - 1, 0, 1)
    d, cut = bw.kde(x, 0.3, kernel=name), np.maximum(raw - shift, 0)
    assert raw.min() < 0 < shift
    assert_allclose(d.pdf(t), cut, rtol=0, atol=1e-6 * raw.max())
    assert_allclose(d.logpdf(t)[cut > 1e-3], np.log(cut[cut > 1e-3]), rtol=0, atol=1e-3)


@pytest.mark.parametrize("p", [1, 2, 3, 5, 20])
@pytest.mark.parametrize("tails", ["normal", "heavy", "apart"])
def test_gaussian_sums_in_any_dimension(p, tails):
    n = 3000 if p < 4 else 700
    x = (
        default_rng(p).standard_t(1.5, size=(n, p))
        if tails == "heavy"
        else default_rng(p).normal(size=(n, p))
    )
    x[::3] += 1e6 * (tails == "apart")
    scales = 10.0 ** np.linspace(-3, 4, p)
    x, H = x * scales, 0.16 * (0.4 * np.eye(p) + 0.6) * np.outer(scales, scales)
    w = 10 ** default_rng(0).uniform(-300, 0, n) if tails == "apart" else default_rng(0).random(n)
    d = bw.kde(x, H if p > 1 else H.item() ** 0.5, weights=w)
    # Many points make the library take its fast paths; a few of them are checked.
    t = x[default_rng(1).integers(n, size=40_000 if p < 4 else 300)]
    t += (
        default_rng(2).normal(size=t.shape)
        * scales
        * default_rng(3).choice([0.1, 1, 3, 30], (len(t), 1))
    )
    exact, given_t = compute_log_gaussian_sum(x, H, t[:200], w), t if p > 1 else t[:, 0]
    assert_allclose(d.logpdf(given_t)[:200], exact, rtol=1e-8, atol=1e-3)
    peak = np.exp(compute_log_gaussian_sum(x, H, x[np.argsort(w)[-40:]], w).max())
    assert_allclose(d.pdf(given_t)[:200], np.exp(exact), rtol=0, atol=1e-4 * peak)
    loo = compute_log_gaussian_sum(x, H, x[:200], w, leave_out=True)
    assert_allclose(d.loo_logpdf()[:200], loo, rtol=1e-8, atol=1e-3)


@pytest.mark.parametrize("p", [2, 3])
def test_lattice_sum_is_accurate_for_point_mass(p):
    t = default_rng(0).normal(size=(20_000, p)) * default_rng(1).uniform(0, 3, (20_000, 1))
    x = np.r_[np.full((4000, p), 0.13), np.zeros((1, p))]
    exact = compute_log_gaussian_sum(x[-2:], np.eye(p), t, np.array([4000, 1]))
    d = bw.kde(x, 1.0)
    assert_allclose(d.pdf(t), np.exp(exact), rtol=0, atol=1e-4 * np.exp(exact.max()))
    assert_allclose(d.logpdf(t), exact, rtol=0, atol=1e-3)


@pytest.mark.parametrize("name", reference.SECOND_ORDER_KERNELS)
@pytest.mark.parametrize("p", [1, 2, 3])
def test_product_kernels_with_bounds_and_periods(name, p):
    x, h = (
        default_rng(0).beta(0.7, 1, size=(700, p)) * [1, 5, 9][:p],
        np.array([0.04, 0.8, 0.3])[:p],
    )
    supports = [{"bounds": (0, 1)}, {"period": 5}, {"bounds": (0, None)}][:p]
    keywords = {key: [s.get(key) for s in supports] for key in ("bounds", "period")}
    w = default_rng(1).random(700)
    if p == 1:
        d = bw.kde(x, h[0], kernel=name, weights=w, **supports[0])
    else:
        d = bw.kde(x, h, kernel=name, weights=w, **keywords)
    terms = compute_product_kernels(x, h, x[:150], name, supports)
    np.fill_diagonal(terms, 0)
    with np.errstate(divide="ignore"):
        loo = np.log(terms @ w / (w.sum() - w[:150]))
    assert_allclose(d.loo_logpdf()[:150], loo, rtol=0, atol=1e-3)

    points, density = d.grid([70, 40, 30][:p])
    mesh = np.stack(np.meshgrid(*np.atleast_2d(points) if p == 1 else points, indexing="ij"), -1)
    indices = default_rng(2).choice(density.size, 70, replace=False)
    exact = (
        compute_product_kernels(x, h, mesh.reshape(-1, p)[indices], name, supports) @ w / w.sum()
    )
    assert_allclose(density.reshape(-1)[indices], exact, rtol=0, atol=1e-4 * density.max())


def test_loo_logpdf_aligns_with_input_and_omits_one_copy():
    x, counts = np.array([0.0, np.nan, 1, 9, 40]), np.array([2, 1, 1, 0, 1])
    scores = bw.kde(x, 1.0, counts=counts).loo_logpdf()
    repeated = np.array([[0.0], [0], [1], [40]])
    exact = compute_log_gaussian_sum(repeated, np.eye(1), repeated, leave_out=True)
    assert_allclose(scores, [exact[0], np.nan, exact[2], np.nan, exact[3]], rtol=0, atol=1e-6)
    with pytest.raises(bw.BandwiseError, match="only one"):
        bw.kde([1.0], 1.0).loo_logpdf()


@pytest.mark.parametrize(
    ("x", "keywords", "t", "expected"),
    [
        ([0.0, 10], {"bandwidth": 0.5}, 0, 0.398942),
        (np.full(30, 0.1), {"bandwidth": 1}, 0.1, 0.398942),
        ([1.0, 4, 9], {"bandwidth": 0.5, "weights": [0, 1, 0]}, 4, 0.797885),
        (np.r_[reference.compute_normal_scores(20), np.nan], {"bandwidth": 0.5}, 0, 0.356822),
        ([0.0, 1], {"bandwidth": 5**-0.5, "kernel": "epanechnikov"}, [0.5, 9], [0.5625, 0]),
        (
            reference.compute_normal_scores(100),
            {"bandwidth": 0.5},
            [0, 0.5, 1],
            [0.356825, 0.322868, 0.239186],
        ),
        (
            (np.arange(200) + 0.5) / 200,
            {"bandwidth": 0.1, "bounds": (0, 1)},
            [-1e-9, 0, 0.3, 1, 1.1],
            [0, 1, 1, 1, 0],
        ),
        ([355.0, 358, 2, 5], {"bandwidth": 5, "period": 360}, [0, 360, -720], 0.0610241),
        ([0.2], {"bandwidth": 1e9, "bounds": (0, 2)}, [0, 1.5], 0.5),
        ([1.0], {"bandwidth": 1, "transform": "log"}, [-1, 0, np.e], [0, 0, 0.241971 / np.e]),
    ],
)
def test_known_values(x, keywords, t, expected):
    assert_allclose(bw.kde(x, **keywords).pdf(t), expected, rtol=0, atol=6e-7)


def test_logpdf_in_far_tail():
    assert bw.kde([-1.0, 1], 1).logpdf(60) == pytest.approx(-1742.1120857, abs=1e-6)


@pytest.mark.parametrize("name", reference.KERNELS)
@pytest.mark.parametrize("support", [{}, {"bounds": (0, 9)}, {"period": 9}, {"transform": "log"}])
def test_derivative_integrates_to_lower_order(name, support):
    d = bw.kde(default_rng(0).uniform(0.1, 4, 200), 0.4, kernel=name, **support)
    t = np.linspace(0.3, 3.5, 20_001)
    for order in range(1, {"epanechnikov": 2, "biweight": 3}.get(name, 4)):
        slope, below = d.derivative(t, order), d.derivative(t, order - 1)
        integral = np.cumsum(slope[1:] + slope[:-1]) * (t[1] - t[0]) / 2
        assert_allclose(integral, below[1:] - below[0], rtol=0, atol=3e-3 * np.abs(below).max())


def test_gradient_and_hessian():
    H, t = np.array([[1, 0.6], [0.6, 2]]), default_rng(0).normal(size=(5, 2))
    d, inverse = bw.kde([[0.0, 0]], H), np.linalg.inv(H)
    score, f = -t @ inverse, d.pdf(t)
    assert_allclose(d.derivative(t), f[:, None] * score, atol=1e-7)
    curvature = score[:, :, None] * score[:, None, :] - inverse
    assert_allclose(d.derivative(t, 2), f[:, None, None] * curvature, atol=1e-6)


def test_shapes_and_missing_points():
    d, joint = bw.kde([0.0, 1], 1), bw.kde([[0.0, 1]], 1)
    t = np.array([[0.5, np.nan, np.inf]] * 2).T
    for method in (d.pdf, d.logpdf, d.cdf, d.sf, d.derivative, lambda t: d.band(t)[1]):
        assert isinstance(method(0.5), float)
        assert method([]).shape == (0,)
        assert_array_equal(np.isnan(method(t)), np.isnan(t))
    assert np.isnan(d.ppf([[np.nan]])).shape == (1, 1)
    for method in (joint.pdf, joint.logpdf, joint.cdf):
        assert isinstance(method([0, 1]), float)
        assert method(np.empty((0, 2))).shape == (0,)
        assert_array_equal(np.isnan(method(t[None])), [[False, True, False]])


def test_density_copies_rows_pickles_and_is_thread_safe():
    x, t = default_rng(0).normal(size=5000), np.linspace(-9, 9, 500)
    d, uncached = bw.kde(x, 0.2), bw.kde(x, 0.2)
    size, before = len(pickle.dumps(d)), (d.logpdf(t), d.cdf(t))
    x[:] = 0
    assert len(pickle.dumps(d)) == size
    with ThreadPoolExecutor(4) as pool:
        copies = [uncached, pickle.loads(pickle.dumps(d))] * 3
        for after in pool.map(lambda e: (e.logpdf(t), e.cdf(t)), copies):
            assert_array_equal(after, before)
    with pytest.raises(AttributeError):
        d.bandwidth = 1


def test_compact_kernel_is_zero_outside_its_radius():
    x = np.full(2000, 0.013)
    t = 0.013 + 3 * np.linspace(1 + 1e-9, 1.02, 500)
    assert not bw.kde(x, 1.0, kernel="triweight").pdf(t).any()


def test_results_do_not_depend_on_cached_tables():
    x = default_rng(0).standard_cauchy(3000)
    d, t = bw.kde(x, 0.05), np.linspace(-30, 30, 40)
    before = d.pdf(t), d.logpdf(t), d.grid(40).density
    d.loo_logpdf(), d.hdr(0.9), d.pdf(x)
    assert_array_equal((d.pdf(t), d.logpdf(t), d.grid(40).density), before)


def test_invalid_arguments_raise_error():
    line, wide = bw.kde([0.0, 1], 1), bw.kde(default_rng(0).normal(size=(300, 6)), np.eye(6) + 1)
    for call, expected_message in [
        (lambda: wide.grid(512), "18,014,398,509,481,984 cells"),
        (lambda: line.grid(10**9), "1,000,000,000 cells"),
        (lambda: line.grid(2.5), "whole number"),
        (lambda: line.grid(9, (1, 0)), "increasing"),
        (lambda: line.sample(10**12), "limit"),
        (lambda: line.sample(-1), "count"),
        (lambda: line.sample(1, rng="a"), "seed"),
        (lambda: line.ppf(95), "between 0 and 1"),
        (lambda: line.hdr(1), "between 0 and 1"),
        (lambda: line.derivative(0, 7), "0 to 6"),
        (lambda: line.hdr(0.5).polygons, "polygons"),
        (lambda: wide.ppf(0.5), "ppf is offered for one variable"),
        (lambda: wide.cdf(np.zeros(6)), "cdf is offered"),
        (lambda: wide.marginal([0, 6]), "no column 6"),
        (lambda: wide.marginal([0, 0]), "once"),
        (lambda: line.conditional({0: 1}), "leaves at least one"),
        (lambda: bw.kde([[0.0, 1]], 1, kernel="gaussian4"), "higher-order"),
        (lambda: bw.kde([0.0, 1e-310], 1e-311), "Rescale"),
        (lambda: bw.kde([[0.0, 0]], 1e-200).pdf([0, 0]), "logpdf"),
    ]:
        with pytest.raises(bw.BandwiseError, match=expected_message):
            call()
    assert wide.sample(4, rng=0).shape == (4, 6)


@given(
    st.lists(st.floats(-1e308, 1e308), min_size=2, max_size=5),
    st.integers(-320, 308),
    st.sampled_from(reference.KERNELS),
)
def test_extreme_input_gives_finite_results_or_bandwise_error(x, exponent, name):
    try:
        d = bw.kde(x, 10.0**exponent, kernel=name)
        below = d.cdf(np.sort(x))
        assert (np.diff(below) >= 0).all()
        assert 0 < below[0] <= below[-1] < 1
        results = d.pdf(x), d.ppf([0.1, 0.9]), d.grid(9).density, d.sample(3, rng=0), d.mean()
        assert all(np.isfinite(result).all() for result in results)
        assert not np.isnan([d.logpdf(x), d.loo_logpdf(), *d.band(x)]).any()
        assert d.hdr(0.5).volume >= 0
        assert d.modes().mass.sum() == pytest.approx(1)
    except bw.BandwiseError:
        assert not -300 < exponent < 300 or np.abs(x).max() > 1e307
