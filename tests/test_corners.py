"""Extreme input gives a finite, equivariant result, or the error that is expected for it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import KERNELS, SECOND_ORDER_KERNELS

import bandwise as bw

METHODS = ["auto", "lscv", "sj", "plugin", "isj", "bcv", "scv", "mlcv", "silverman", "scott"]
SAMPLERS = {
    "two rows": lambda rng: np.array([0.25, 1.0]),
    "two values": lambda rng: np.r_[1, 2, rng.integers(1, 3, 30)] / 2,
    "three rows": lambda rng: rng.uniform(-1, 1, 3),
    "ordinary": lambda rng: rng.uniform(-1, 1, 40),
    "all magnitudes": lambda rng: np.r_[1, 0.3, 10 ** rng.uniform(-320, 0, 30)],
    "tiny cluster and outlier": lambda rng: np.r_[1, 0.3, 1e-300 * rng.normal(size=20)],
    "many rows": lambda rng: rng.uniform(-1, 1, 2500) ** 3,
}
WEIGHT_SAMPLERS = {
    "none": lambda rng, n: None,
    "tiny": lambda rng, n: 1e-150 * rng.uniform(1, 2, n),
    "huge": lambda rng, n: 1e150 * rng.uniform(1, 2, n),
    # The first three rows carry nearly all the weight.
    "all magnitudes": lambda rng, n: 10.0 ** np.r_[[150] * 3, rng.uniform(-150, 150, n)][:n],
}
SCALES = [1.0, 1e-310, 1e-250, 1e-160, 1e160, 1e290, 1.7e308]
SUPPORTS = st.sampled_from(["unbounded", "lower bound", "two bounds", "periodic", "log"])


def draw_sample(shape, scale=1.0, weighting="none", seed=0, p=1):
    rng = np.random.default_rng(seed)
    with np.errstate(under="ignore"):
        x = SAMPLERS[shape](rng) * scale
    if p == 2:
        x = np.c_[x, rng.normal(size=len(x))]
    return x, WEIGHT_SAMPLERS[weighting](rng, len(x))


def build_sample_strategy(p=1, scales=SCALES, shapes=tuple(SAMPLERS)):
    options = map(st.sampled_from, (shapes, scales, list(WEIGHT_SAMPLERS), range(10)))
    return st.builds(draw_sample, *options, p=st.just(p))


def get_support_keywords(support, x):
    return {
        "unbounded": {},
        "lower bound": {"bounds": (float(x.min()), None)},
        "two bounds": {"bounds": (float(x.min()), float(x.max()))},
        "periodic": {"period": 1.03 * float(np.abs(x).max())},
        "log": {"transform": "log"},
    }[support]


def assert_finite_bandwidth(bandwidth):
    assert np.all((bandwidth.h > 0) & (bandwidth.h < np.inf))
    scores = np.r_[bandwidth.curve.score, bandwidth.minima.score, bandwidth.H.ravel()]
    assert not np.isnan(scores).any()


def assert_valid_bandwidth(bandwidth):
    assert_finite_bandwidth(bandwidth)
    if bandwidth.kernel not in SECOND_ORDER_KERNELS:
        with pytest.raises(bw.BandwiseError, match="No interval"):
            bandwidth.interval()
        return
    low, high = bandwidth.interval()
    assert np.all((low >= 0) & (low <= high) & (high < np.inf))
    assert 0 <= bandwidth.excess_ise < np.inf


@pytest.mark.parametrize("method", METHODS)
@settings(max_examples=15)
@given(build_sample_strategy(), st.sampled_from(KERNELS), SUPPORTS)
def test_select_fails_only_for_invalid_kernel_or_log(method, sample, kernel, support):
    x, weights = sample
    keywords = {"kernel": kernel, "weights": weights, **get_support_keywords(support, x)}
    needs_second_order = method not in ("auto", "lscv", "plugin")
    has_invalid_kernel = needs_second_order and kernel not in SECOND_ORDER_KERNELS
    if has_invalid_kernel or (support == "log" and x.min() <= 0):
        with pytest.raises(bw.BandwiseError, match=r"kernel|positive"):
            bw.select(x, method, **keywords)
    else:
        assert_valid_bandwidth(bw.select(x, method, **keywords))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("power", [-1030, -900, -600, 600, 960, 1018])
@pytest.mark.parametrize("shape", ["two rows", "two values", "ordinary"])
def test_select_is_equivariant_over_float_range(shape, power, method):
    x, _ = draw_sample(shape)
    scaled = bw.select(np.ldexp(x, power), method).h
    assert np.ldexp(scaled, -power) == pytest.approx(bw.select(x, method).h, rel=2e-3)


@pytest.mark.parametrize("method", METHODS)
def test_select_accepts_smallest_subnormal_values(method):
    assert_valid_bandwidth(bw.select(5e-324 * np.array([-1, 0, 0, 1, 1]), method))


@pytest.mark.parametrize("p", [1, 2])
def test_single_dominant_weight_raises_error(p):
    x, _ = draw_sample("ordinary", p=p)
    with pytest.raises(bw.BandwiseError, match="weight"):
        bw.select(x, weights=np.r_[1e150, np.full(len(x) - 1, 1e-150)])


@settings(max_examples=20)
@given(build_sample_strategy(p=2), st.sampled_from(["auto", "lscv", "plugin", "scott"]))
def test_select_two_variables_needs_three_rows(sample, method):
    x, weights = sample
    if len(x) < 3:
        with pytest.raises(bw.BandwiseError, match="rows"):
            bw.select(x, method, weights=weights)
    else:
        assert_finite_bandwidth(bw.select(x, method, weights=weights))


@pytest.mark.parametrize("scale", [1e-310, 1e290])
@pytest.mark.parametrize("shape", ["three rows", "ordinary"])
def test_two_variable_interval_is_finite_over_float_range(shape, scale):
    assert_valid_bandwidth(bw.select(draw_sample(shape, scale, p=2)[0]))


@pytest.mark.parametrize("seed", range(5))
def test_select_accepts_ties_in_last_digit(seed):
    rng = np.random.default_rng(seed)
    adjacent_floats = np.c_[1 - 2.0**-53 * rng.integers(0, 4, 20), rng.normal(size=20)]
    assert_valid_bandwidth(bw.select(adjacent_floats))
    assert_finite_bandwidth(bw.select(draw_sample("all magnitudes", 1e-310, seed=seed, p=2)[0]))


@pytest.mark.parametrize("p", [1, 2])
@given(st.data(), st.sampled_from([1.0, 1e-100, 1e160, 1e290]), st.sampled_from(KERNELS), SUPPORTS)
def test_cv_is_finite_if_kernel_peak_is_finite(p, data, h, kernel, support):
    x, weights = data.draw(build_sample_strategy(p, scales=[1.0, 1e-250, 1e-160, 1e160, 1e290]))
    x = np.abs(x) + 1e-300 if support == "log" else x
    keywords = get_support_keywords(support, x) if p == 1 else {}
    assert np.isfinite(bw.cv(x, h, kernel=kernel, weights=weights, **keywords))


@pytest.mark.parametrize(("p", "h"), [(1, 5e-324), (2, 1e-310), (2, 1e-160)])
def test_cv_overflow_raises_error(p, h):
    with pytest.raises(bw.BandwiseError, match="overflow"):
        bw.cv(draw_sample("ordinary", p=p)[0], h)


@pytest.mark.parametrize(("scale", "h"), [(1e-250, 1e160), (1.0, 1e59)])
@pytest.mark.parametrize("kernel", KERNELS)
def test_cv_is_uniform_score_for_bounds_narrower_than_bandwidth(scale, h, kernel):
    x, _ = draw_sample("many rows", scale)
    score = bw.cv(x, h, kernel=kernel, bounds=(-scale, scale))
    assert score == pytest.approx(-1 / (2 * scale), rel=1e-6)


def test_cv_between_subnormal_bounds_raises_error():
    # The score is -1 / (high - low), which overflows.
    x, _ = draw_sample("many rows", 5e-324)
    with pytest.raises(bw.BandwiseError, match="overflow"):
        bw.cv(x, 1.0, bounds=(x.min(), x.max()))


def assert_valid_density(density, x):
    points = x[:5]
    results = {
        "pdf": density.pdf(points),
        "logpdf": density.logpdf(points),
        "loo_logpdf": density.loo_logpdf(),
        "cdf": density.cdf(points),
        "grid": density.grid(16).density,
        "sample": density.sample(4, rng=0),
        "mean": density.mean(),
        "var": density.var(),
    }
    if x.ndim == 1:
        results |= {
            "ppf": density.ppf([0.1, 0.5]),
            "band": density.band(points),
            "modes": density.modes().location,
            "hdr": density.hdr(0.5).intervals,
        }
    assert [name for name, values in results.items() if np.isnan(values).any()] == []


@pytest.mark.parametrize("p", [1, 2])
@settings(max_examples=25)
@given(st.data(), st.sampled_from([1e-6, 0.3, 30]), st.sampled_from(SECOND_ORDER_KERNELS), SUPPORTS)
def test_kde_with_representable_bandwidth_has_no_nan(p, data, ratio, kernel, support):
    x, weights = data.draw(build_sample_strategy(p, scales=[1.0, 1e-140, 1e140]))
    x = np.abs(x) + 1e-200 if support == "log" else x
    h = min(ratio, 1) if support == "log" and p == 1 else ratio * np.abs(x).max(axis=0)
    keywords = get_support_keywords(support, x) if p == 1 else {}
    assert_valid_density(bw.kde(x, h, kernel=kernel, weights=weights, **keywords), x)


@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize("scale", [1e-250, 1e290])
@pytest.mark.parametrize("shape", ["three rows", "ordinary"])
def test_kde_is_equivariant_over_float_range(shape, scale, p):
    x, _ = draw_sample(shape, p=p)
    scaled, _ = draw_sample(shape, scale, p=p)
    expected = bw.kde(x).logpdf(x) - np.log(scale)
    assert bw.kde(scaled).logpdf(scaled) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize(
    ("scale", "h"), [(1.0, 5e-324), (1.0, 1e-310), (1.0, 1.7e308), (1.7e308, 1.0)]
)
def test_kde_beyond_documented_range_raises_error(scale, h, p):
    with pytest.raises(bw.BandwiseError, match="Rescale"):
        bw.kde(draw_sample("ordinary", scale, p=p)[0], h).pdf(np.zeros(p))


def test_overflowing_pdf_raises_error_and_logpdf_is_finite():
    x, _ = draw_sample("ordinary", p=2)
    density = bw.kde(x, 1e-160)
    with pytest.raises(bw.BandwiseError, match="logpdf"):
        density.pdf(x)
    expected = 2 * np.log(1e160) - np.log(2 * np.pi * len(x))
    assert density.logpdf(x) == pytest.approx(np.full(len(x), expected))


def test_overflowing_derivative_raises_error():
    x, _ = draw_sample("all magnitudes", seed=1)
    with pytest.raises(bw.BandwiseError, match=r"floating point|float64|overflow"):
        bw.kde(x, 1e-250, transform="log").derivative(x)


def test_huge_bandwidth_on_log_scale_raises_error():
    with pytest.raises(bw.BandwiseError, match="log scale"):
        bw.kde([1.0, 2.0], 1e290, kernel="triweight", transform="log")
