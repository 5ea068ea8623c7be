"""One suite over kernel, weights, support and dimension: all methods describe one distribution."""

import numpy as np
import pandas as pd
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from numpy.random import default_rng
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import bandwise as bw

SUPPORTS = {
    "line": {},
    "half line": {"bounds": (0, None)},
    "interval": {"bounds": (0, 3)},
    "circle": {"period": 3},
    "log": {"transform": "log"},
    "log interval": {"transform": "log", "bounds": (0.1, 3)},
}


def compute_mean_and_deviations(t, f, support):
    """The mean, and each point's deviation from it."""
    if support != "circle":
        mean = np.trapezoid(t * f, t)
        return mean, t - mean
    mean = np.angle(np.trapezoid(np.exp(2j * np.pi * t / 3) * f, t)) * 3 / (2 * np.pi) % 3
    return mean, (t - mean + 1.5) % 3 - 1.5


@pytest.mark.parametrize("name", reference.KERNELS)
@pytest.mark.parametrize("support", SUPPORTS)
@pytest.mark.parametrize(("n", "h", "weighted"), [(4, 0.9, False), (300, 0.12, True)])
def test_univariate_methods_describe_one_distribution(name, support, n, h, weighted):
    x, w = (
        0.1 + 2.9 * default_rng(0).beta(1, 3, n),
        default_rng(1).exponential(size=n) if weighted else None,
    )
    h = h / 2 if "log" in support else h
    d = bw.kde(x, h, kernel=name, weights=w, **SUPPORTS[support])
    low, high = {
        "line": (-8, 11),
        "half line": (0, 11),
        "log": (1e-3, 200),
        "log interval": (0.1, 3),
    }.get(support, (0, 3))
    t = (np.geomspace if "log" in support else np.linspace)(low, high, 30_001)
    f, below = d.pdf(t), d.cdf(t)
    integral = integrate.cumulative_simpson(f, x=t, initial=0)
    assert integral[-1] == pytest.approx(1, abs=1e-6)
    assert_allclose(below, integral, rtol=0, atol=1e-6)
    assert (np.diff(below) >= 0).all()
    assert_allclose(d.sf(t), 1 - below, rtol=0, atol=1e-12)
    q = np.r_[1e-9, np.linspace(0, 1, 101), 1 - 1e-9]
    assert_allclose(d.cdf(d.ppf(q)), q, rtol=0, atol=1e-10)
    draws = d.sample(20_000, rng=0)
    assert stats.kstest(draws, d.cdf).statistic < 0.015
    assert (d.pdf(draws) > 0).all()
    mean, deviations = compute_mean_and_deviations(t, f, support)
    assert d.mean() == pytest.approx(mean, rel=2e-5)
    assert d.var() == pytest.approx(np.trapezoid(deviations**2 * f, t), rel=2e-4)


@pytest.mark.parametrize(
    ("name", "correlation", "supports"),
    [
        ("gaussian", 0.7, ("line", "line")),
        ("gaussian", -0.5, ("log", "line")),
        ("gaussian", 0.6, ("log", "log")),
        *[(name, 0, ("interval", "circle")) for name in reference.SECOND_ORDER_KERNELS],
        ("biweight", 0, ("log", "half line")),
        ("gaussian", 0, ("line", "log interval")),
    ],
)
@pytest.mark.parametrize("weighted", [False, True])
def test_bivariate_methods_describe_one_distribution(name, correlation, supports, weighted):
    x = 0.1 + 1.4 * (default_rng(0).beta(1, 3, (25, 1)) + default_rng(1).beta(1, 3, (25, 2)))
    keywords = {
        key: [SUPPORTS[s].get(key) for s in supports] for key in ("bounds", "period", "transform")
    }
    H = 0.09 * np.array([[1, correlation], [correlation, 1]])
    d = bw.kde(
        x, H, kernel=name, weights=default_rng(2).random(25) if weighted else None, **keywords
    )
    ends = {"line": (-2, 4.5), "half line": (0, 4.5), "log": (0.02, 14), "log interval": (0.1, 3)}
    (s, t), f = d.grid(301, [ends.get(support, (0, 3)) for support in supports])
    integral = integrate.cumulative_trapezoid(integrate.cumulative_trapezoid(f, t), s, axis=0)
    assert integral[-1, -1] == pytest.approx(1, abs=1e-3)
    corners = np.stack(np.meshgrid(s[1::30], t[1::30], indexing="ij"), axis=-1)
    assert_allclose(d.cdf(corners), integral[::30, ::30], rtol=0, atol=1e-3)
    draws = d.sample(10_000, rng=0)
    empirical_cdf = (draws <= corners[..., None, :]).all(axis=-1).mean(axis=-1)
    assert_allclose(empirical_cdf, d.cdf(corners), rtol=0, atol=0.02)

    first, second = np.trapezoid(f, t), np.trapezoid(f, s, axis=0)
    assert_allclose(d.marginal([1]).pdf(t), second, rtol=0, atol=2e-3)
    (a, u), (b, v) = (
        compute_mean_and_deviations(s, first, supports[0]),
        compute_mean_and_deviations(t, second, supports[1]),
    )
    cross = np.trapezoid(np.trapezoid(f * v, t) * u, s)
    spread = [[np.trapezoid(u * u * first, s), cross], [cross, np.trapezoid(v * v * second, t)]]
    assert_allclose(d.mean(), [a, b], rtol=1e-3)
    assert_allclose(d.var(), spread, rtol=4e-3)
    at = first.argmax()
    assert_allclose(d.conditional({0: s[at]}).pdf(t), f[at] / first[at], rtol=0, atol=3e-3)
    at = second.argmax()
    assert_allclose(d.conditional({1: t[at]}).pdf(s), f[:, at] / second[at], rtol=0, atol=3e-3)


@pytest.mark.parametrize("name", ["gaussian", "epanechnikov"])
@pytest.mark.parametrize(
    ("x", "h"),
    [
        (default_rng(0).standard_cauchy(4000), 0.02),
        (
            np.r_[
                default_rng(1).normal(size=50), 1e9 + default_rng(2).normal(size=50), 1e20, -1e300
            ],
            0.2,
        ),
        (1e15 + np.round(default_rng(3).normal(size=99) * 5), 1.0),
    ],
)
def test_cdf_with_heavy_tails_and_large_offsets(name, x, h):
    t = np.r_[x[-99:], x[-99:] + h * default_rng(0).normal(size=99)]
    z = (t[:, None] - x) / h
    law = stats.norm() if name == "gaussian" else stats.beta(2, 2, -(5**0.5), 20**0.5)
    assert_allclose(bw.kde(x, h, kernel=name).cdf(t), law.cdf(z).mean(axis=1), rtol=0, atol=1e-6)


@given(st.integers(0, 10**6), st.floats(-100, 100), st.floats(-1e3, 1e3))
def test_equivariance_under_shift_scale_and_row_order(seed, exponent, shift):
    x, a, q = default_rng(seed).standard_t(3, 40), 10**exponent, np.array([0.01, 0.4, 0.9])
    d, moved = bw.kde(x, 0.5), bw.kde(a * (x[::-1] + shift), a * 0.5)
    assert_allclose(d.cdf(moved.ppf(q) / a - shift), q, rtol=0, atol=1e-6)
    assert_allclose(moved.pdf(a * (x + shift)) * a, d.pdf(x), rtol=1e-6)
    assert moved.var() / a**2 == pytest.approx(d.var())


@given(st.floats(0, 360))
def test_periodic_estimate_is_rotation_equivariant(turn):
    x = np.r_[default_rng(0).normal(0, 15, 30), default_rng(1).normal(120, 10, 10)]
    d, rotated = bw.kde(x, 12, period=360), bw.kde(x + turn, 12, period=360)
    assert_allclose(rotated.pdf(x + turn), d.pdf(x), rtol=1e-6)
    assert (rotated.mean() - d.mean() - turn + 180) % 360 == pytest.approx(180)
    assert rotated.var() == pytest.approx(d.var(), rel=1e-5)
    assert rotated.hdr(0.9).volume == pytest.approx(d.hdr(0.9).volume, rel=1e-5)
    assert_allclose(rotated.modes().mass, d.modes().mass, atol=1e-6)


@pytest.mark.parametrize("n", [50, 2**14, 2**14 + 1])
def test_cdf_and_sf_at_one_point_match_direct_sum(n):
    x, weights = default_rng(0).normal(size=n), default_rng(1).random(n)
    d = bw.kde(x, 0.3, weights=weights)
    expected = np.average(stats.norm.cdf(0.4, x, 0.3), weights=weights)
    assert (d.cdf(0.4), d.sf(0.4)) == pytest.approx((expected, 1 - expected), abs=1e-7)
    assert (d.cdf(-np.inf), d.cdf(np.inf), d.sf(-1e308)) == (0, 1, 1)


def test_known_values():
    d = bw.kde([0.0, 1, 5], 1)
    assert (d.cdf(5), d.ppf(0.975)) == pytest.approx((0.83332268, 6.43953166), abs=2e-8)
    d = bw.kde([0.0, 4], 5**-0.5, kernel="epanechnikov")
    assert (d.mean(), d.var(), *d.ppf([0, 1])) == pytest.approx((2, 4.2, -1, 5))
    assert np.abs(np.abs(d.sample(5000, rng=0) - 2) - 2).max() <= 1
    d = bw.kde([[0.0, 0], [2, 3]], np.eye(2)).conditional({0: 0})
    assert (d.pdf(0), d.mean()) == pytest.approx((0.351915, 0.357609), abs=1e-6)


def test_conditional_equals_joint_over_marginal():
    x = pd.DataFrame(default_rng(0).normal(size=(60, 4)), columns=list("abcd"))
    d, t = (
        bw.kde(x, 0.2 * (np.eye(4) + 1), counts=default_rng(1).integers(1, 4, 60)),
        default_rng(2).normal(size=(9, 2)),
    )
    for c in (0.5, 90.0):  # the second is where every kernel underflows
        joint = d.logpdf(np.c_[np.full(9, -1.0), t[:, 0], np.full(9, c), t[:, 1]])
        given = d.conditional({"c": c, 0: -1.0})
        assert given.bandwidth.names == ("b", "d")
        if c < 1:
            assert_allclose(
                given.logpdf(t), joint - d.marginal(["c", "a"]).logpdf([c, -1]), atol=1e-3
            )
        assert np.isfinite(given.mean()).all()
        assert given.loo_logpdf().shape == (60,)
    with pytest.raises(bw.BandwiseError, match="no conditional"):
        bw.kde(x, 0.3, kernel="biweight").conditional({"a": 50})


def test_date_input_gives_date_results():
    days = np.datetime64("2021-03-01") + (np.arange(12) ** 2).astype("timedelta64[D]")
    d, plain = bw.kde(days, 9), bw.kde(np.arange(12.0) ** 2, 9)
    results = d.ppf([0.5]), d.sample(2, rng=0), d.grid(5).points, d.mean(), d.modes().location
    assert all(result.dtype.kind == "M" for result in (*results, d.hdr(0.5).intervals))
    assert (d.ppf(0.3) - days[0]) / np.timedelta64(1, "D") == pytest.approx(plain.ppf(0.3))
    assert_allclose(d.pdf(days), plain.pdf(np.arange(12.0) ** 2))
    mixed = bw.kde(pd.DataFrame({"day": days, "x": np.arange(12.0)}), [9, 1])
    draws = mixed.sample(3, rng=0)
    assert isinstance(draws[0, 0], np.datetime64)
    assert (mixed.pdf(draws) > 0).all()


@pytest.mark.parametrize("row_count", [256, 257, 20_000])
@pytest.mark.parametrize("outlier", [0.0, 1e9])
def test_scalar_tail_masses_match_direct_sums(row_count, outlier):
    rng = np.random.default_rng(0)
    x, weights = np.r_[rng.normal(size=row_count - 1), outlier], rng.random(row_count)
    d = bw.kde(x, 0.2, weights=weights)
    for t in (-np.inf, -1e308, -0.7, 0.0, 1.3, x[:-1].max() + 1.0, 1e308, np.inf):
        with np.errstate(over="ignore"):
            expected = np.average(special.ndtr((x - t) / 0.2), weights=weights)
        assert d.sf(t) == pytest.approx(expected, rel=1e-3, abs=1e-15)
        assert d.cdf(t) == pytest.approx(1 - expected, abs=1e-7)
    assert np.isnan(d.cdf(np.nan))
