"""`select` for one variable: the global minimizer, invariances, and argument validation."""

import pickle
from functools import partial

import numpy as np
import pytest
import reference
from numpy.random import default_rng
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal

import bandwise as bw

SAMPLE_GENERATORS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "cauchy": lambda rng, n: rng.standard_cauchy(n),
    "outliers": lambda rng, n: np.r_[rng.normal(size=n), 1e9, -1e300],
    "far clusters": lambda rng, n: rng.normal(size=n) + 1e7 * (np.arange(n) % 2),
    "spike": lambda rng, n: np.r_[rng.normal(size=n), 1e-6 * rng.normal(size=n // 4)],
    "lattice": lambda rng, n: rng.integers(0, 9, n) + 0.01 * rng.normal(size=n),
    "pole": lambda rng, n: rng.chisquare(1, n),
    "offset": lambda rng, n: 1e9 + rng.normal(size=n),
}


def get_note_kinds(b):
    return [note.kind for note in b.notes]


def assert_global_minimum(x, kernel="gaussian", **options):
    b = bw.select(x, "lscv", kernel=kernel, **options)
    x = np.maximum(x, -1e20)
    compute_score = partial(reference.compute_cv_score, x, name=kernel, **options)
    is_closed = "period" in options or None not in options.get("bounds", [None])
    max_bandwidth = (
        (options.get("period") or 2 * np.ptp(options["bounds"])) / 2 if is_closed else 1e3 * b.h
    )
    gap = np.diff(np.sort(x)).min()
    h, min_score = reference.find_global_minimum(
        compute_score, gap / 4, min(max_bandwidth, 5 * np.ptp(x) + b.h), 90
    )
    tolerance = 1e-4 if kernel == "epanechnikov" else 1e-6
    assert abs(b.h / h - 1) < 1e-3 or compute_score(b.h) <= min_score + tolerance * abs(
        min_score
    ), (b, h)


@pytest.mark.parametrize("kernel", reference.KERNELS)
@pytest.mark.parametrize("shape", SAMPLE_GENERATORS)
def test_lscv_returns_global_minimizer(shape, kernel):
    for n in (2, 3, 9, 45):
        assert_global_minimum(SAMPLE_GENERATORS[shape](default_rng(n), n), kernel)
    x = SAMPLE_GENERATORS[shape](default_rng(1), 30)
    assert_global_minimum(x, kernel, weights=default_rng(2).lognormal(size=len(x)))


@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov", "gaussian4"])
@pytest.mark.parametrize(
    "support", [{"bounds": (0, None)}, {"bounds": (None, 1)}, {"bounds": (0, 1)}, {"period": 1}]
)
@pytest.mark.parametrize("weighted", [False, True])
def test_lscv_returns_global_minimizer_with_bounds_or_period(kernel, support, weighted):
    weights = default_rng(2).lognormal(size=12) if weighted else None
    assert_global_minimum(default_rng(3).beta(0.8, 4, 12), kernel, weights=weights, **support)


@pytest.mark.parametrize("shape", ["normal", "cauchy", "far clusters"])
def test_lscv_returns_global_minimizer_for_large_sample(shape):
    n, step = 300_000, 1e-3
    x = SAMPLE_GENERATORS[shape](default_rng(0), n)
    shifted = np.where(x > 5e6, x - 1e7 + 20, x)
    nodes = np.rint(shifted[np.abs(shifted) < 500] / step).astype(int)
    counts = np.bincount(nodes - nodes.min()).astype(float)
    pairs = signal.fftconvolve(counts, counts[::-1])[len(counts) - 1 :][:4000].round()
    pairs[0] = (pairs[0] - len(nodes)) / 2

    def compute_score(h):
        z = step * np.arange(4000) / h
        first = n * reference.evaluate_self_convolution(
            "gaussian", 0
        ) + 2 * pairs @ reference.evaluate_self_convolution("gaussian", z)
        return (first / n - 4 * pairs @ reference.evaluate_kernel("gaussian", z) / (n - 1)) / n / h

    min_score = reference.find_global_minimum(compute_score, 0.01, 0.4)[1]
    assert compute_score(bw.select(x, "lscv").h) <= min_score + 1e-6 * abs(min_score)


def test_minima_and_curve_match_direct_sums():
    x = default_rng(8).normal(size=40)
    b = bw.select(x, "lscv")
    assert b.h == b.minima.h[0]
    assert_allclose(b.minima.h, [0.117881, 0.862570], rtol=1e-3)
    assert b.minima.score[0] == pytest.approx(-0.220920, rel=1e-4)
    mask = b.curve.h > b.h / 2
    assert_allclose(
        b.curve.score[mask],
        [reference.compute_cv_score(x, h) for h in b.curve.h[mask]],
        atol=1e-4,
    )


@pytest.mark.parametrize(
    ("x", "options", "h"),
    [
        ([1.0, 2, 4, 7, 11], {}, 5.24705),
        (default_rng(0).exponential(size=400), {}, 0.0843751),
        (default_rng(0).exponential(size=400), {"bounds": (0, None)}, 0.251768),
    ],
)
def test_lscv_matches_known_values(x, options, h):
    assert bw.select(x, "lscv", **options).h == pytest.approx(h, rel=1e-3)


def test_rounding_atom_and_pole_are_reported_in_notes():
    rounded = bw.select(np.round(3 * default_rng(0).normal(size=200)), "lscv")
    assert rounded.h == pytest.approx(1.35, rel=0.04)
    assert "rounded to 1" in repr(rounded)
    zeros = bw.select(np.r_[np.zeros(90), np.arange(1.0, 11)])
    assert 1 < zeros.h < 10
    assert "90%" in repr(zeros)
    assert 'transform="log"' in repr(bw.select(default_rng(0).chisquare(1, 10_000)))


@pytest.mark.parametrize("method", ["auto", "lscv"])
@pytest.mark.parametrize("n", [60, 30_000])
class TestInvariances:
    def test_bandwidth_is_affine_equivariant_and_permutation_invariant(self, n, method):
        x = default_rng(4).gamma(3, size=n)
        h = bw.select(x, method).h
        for a, shift in [(1, 1e6), (-1, 0), (1e-100, 0), (7e200, 0), (-3.7, 11)]:
            transformed = default_rng(5).permutation(a * x + shift)
            assert bw.select(transformed, method).h / abs(a) == pytest.approx(h, rel=2e-3)

    def test_periodic_bandwidth_is_rotation_invariant(self, n, method):
        x = np.degrees(default_rng(6).vonmises(0, 3, n))
        bandwidths = [
            bw.select(x + rotation, method, period=360).h for rotation in (0, 100, 180, -1000.5)
        ]
        assert_allclose(bandwidths, bandwidths[0], rtol=2e-3)

    def test_counts_equal_repeated_rows(self, n, method):
        x, counts = default_rng(7).normal(size=n), default_rng(8).integers(0, 4, n)
        a, b = bw.select(x, method, counts=counts), bw.select(x.repeat(counts), method)
        assert (a.h, a.n) == (pytest.approx(b.h, rel=1e-3), b.n)

    def test_zero_weights_and_missing_values_equal_dropped_rows(self, n, method):
        x = reference.compute_normal_scores(n)
        a = bw.select(np.r_[x, 1000 + x, np.nan], method, weights=np.r_[[3e200] * n, [0] * n, 1])
        assert (a.h, a.n) == (pytest.approx(bw.select(x, method).h, rel=1e-3), n)
        assert get_note_kinds(a) == ["missing"]

    @pytest.mark.parametrize("support", [{"period": 1}, {"bounds": (0, 1)}])
    def test_uniform_data_give_uniform_density(self, n, method, support):
        x = (np.arange(n) + default_rng(9).uniform(size=n)) / n
        d = bw.kde(x, method, **support)
        assert "limit" in get_note_kinds(d.bandwidth)
        assert_allclose(d.pdf(np.linspace(0, 1, 7)), 1, atol=1e-3)


@pytest.mark.parametrize(
    ("x", "options", "expected_message"),
    [
        ([], {}, "empty"),
        ([np.nan, np.nan], {}, "missing"),
        ([1.0], {}, "one distinct value"),
        (np.full(30, 0.1), {}, "one distinct value"),
        (np.full(300_000, 0.1), {}, "one distinct value"),
        ([1.0, 4, 9], {"weights": [0, 1, 0]}, "one distinct value"),
        ([1.0, 4, 9], {"weights": [1e-200, 1, 1e-200]}, "one effective point"),
        ([1, 2, np.inf], {}, "infinite"),
        (["a", "b"], {}, "text"),
        ([1j, 2], {}, "complex"),
        ([1, 2], {"weights": [1, -1]}, "negative"),
        ([1, 2], {"weights": [0, 0]}, "weight"),
        ([1, 2], {"weights": [1, 1, 1]}, "2 rows"),
        ([1, 2], {"method": "best"}, "lscv"),
        ([1, 2], {"kernel": "box"}, "epanechnikov"),
        ([1, 2], {"matrix": "sparse"}, "diagonal"),
        ([1, 2], {"bounds": (1.5, None)}, "outside the bounds"),
        ([1, 2], {"bounds": (3, 0)}, "low < high"),
        ([1, 2], {"bounds": (np.nan, 3)}, "bounds"),
        ([1, 2], {"bounds": ([0, 1], [3, 4])}, "bounds"),
        ([1, 2], {"bounds": 0}, "pair"),
        ([1, 2], {"period": 0}, "above 0"),
        ([1, 2], {"period": 3, "bounds": (0, 3)}, "combined"),
        ([0, 2], {"transform": "log"}, "positive"),
    ],
)
def test_invalid_arguments_raise_error(x, options, expected_message):
    with pytest.raises(bw.BandwiseError, match=expected_message):
        bw.select(x, **options)


@pytest.mark.parametrize("value", [0, -1, np.nan, np.inf, None, True, 1j, [1, 2], 10**400])
def test_invalid_bandwidth_or_adjust_raises_error(value):
    for call in (bw.cv, bw.kde, lambda x, v: bw.kde(x, adjust=v)):
        with pytest.raises(bw.BandwiseError):
            call([1.0, 2, 4], value)


@pytest.mark.parametrize("n", [50, 5000])
def test_results_survive_input_mutation_and_pickling(n):
    x = default_rng(0).normal(size=n)
    original, expected = x.copy(), bw.kde(x.copy())
    b, d = bw.select(x), bw.kde(x)
    assert_array_equal(x, original)
    x[:] = 0
    for result in (pickle.loads(pickle.dumps(b)), b, d.bandwidth):
        assert (result.h, result.interval()) == (
            expected.bandwidth.h,
            expected.bandwidth.interval(),
        )
        assert not result.curve.h.flags.writeable
    assert d.pdf(0.3) == expected.pdf(0.3)


def test_adjust_scales_bandwidth_and_preserves_interval():
    x = default_rng(0).normal(size=200)
    b, adjusted = bw.select(x), bw.kde(x, adjust=3).bandwidth
    assert adjusted.h == pytest.approx(3 * b.h)
    assert adjusted.interval() == pytest.approx(b.interval())
    assert adjusted.excess_ise > b.excess_ise


def test_bandwidth_object_supplies_kernel_and_support():
    x, t = default_rng(0).exponential(size=80), [0.0, 0.4]
    b = bw.select(x, kernel="biweight", bounds=(0, None))
    assert bw.cv(x, b) == pytest.approx(
        reference.compute_cv_score(x, b.h, "biweight", bounds=(0, None))
    )
    assert_allclose(
        bw.kde(x, b).pdf(t), reference.compute_pdf(x, b.h, t, "biweight", bounds=(0, None)), 1e-5
    )
    for conflict in ({"kernel": "gaussian"}, {"period": 9}):
        for call in (bw.kde, bw.cv):
            with pytest.raises(bw.BandwiseError, match="conflicts"):
                call(x, b, **conflict)


def test_bandwidth_from_another_sample_drops_its_notes_and_interval():
    # The same size, range and rounding, so that only the values distinguish the samples.
    x, y = (np.r_[default_rng(seed).normal(40, 9, 500).round(), 0, 90] for seed in (0, 1))
    b = bw.select(x)
    assert "rounding" in get_note_kinds(b)
    for other in (y, default_rng(2).normal(40, 9, 200)):
        applied = bw.kde(other, b).bandwidth
        assert (applied.h, applied.n, len(applied.curve.h)) == (b.h, len(other), 0)
        with pytest.raises(bw.BandwiseError, match="another sample"):
            applied.interval()
    assert get_note_kinds(applied) == []


def test_bandwidth_from_same_sample_keeps_its_notes_and_interval(tmp_path):
    x = default_rng(0).normal(40, 9, 500).round()
    b = bw.select(x)
    b.save(tmp_path / "b.bw")
    for source in (b, bw.load(tmp_path / "b.bw")):
        applied = bw.kde(x[::-1], source).bandwidth
        assert (applied.notes, applied.interval()) == (b.notes, b.interval())
        assert not bw.kde(x + 0.25, source).bandwidth.has_interval


@pytest.mark.parametrize("full_circle", [2 * np.pi, 360])
def test_log_transform_is_suggested_for_heavy_tail_but_not_for_angles(full_circle):
    rng = default_rng(0)
    angles = rng.vonmises(0.1, 30, 400) % (2 * np.pi) * full_circle / (2 * np.pi)
    assert np.quantile(angles, 0.9) > 60 * np.quantile(angles, 0.1)
    assert "transform" not in get_note_kinds(bw.select(angles))
    assert "transform" in get_note_kinds(bw.select(full_circle * rng.lognormal(0, 2, 400)))
