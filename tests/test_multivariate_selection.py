"""Selection of a bandwidth matrix."""

import pickle
import re
from dataclasses import dataclass, field
from functools import reduce

import numpy as np
import pytest
import reference
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.random import default_rng
from scipy import optimize, spatial, special, stats

import bandwise as bw
from bandwise import lab
from bandwise._data import DIMENSIONLESS_UNIT, Dataset
from bandwise._data.dataset import ArrayDataset
from bandwise._kernels import GAUSSIAN
from bandwise._selection.multivariate.pipeline import select_multivariate

CRITERION_METHODS = ["auto", "lscv", "plugin"]
METHODS = [*CRITERION_METHODS, "scott", "silverman"]
BIMODAL = lab.NormalMixture(
    [0.5, 0.5], [[1, -1], [-1, 1]], [[[0.44, 0.31], [0.31, 0.44]], 0.44 * np.eye(2)]
)


def get_note_kinds(b):
    return {note.kind for note in b.notes}


def compute_max_log_scale_ratio(a, b):
    """Return the largest absolute log ratio of two kernels' widths in any direction."""
    return np.abs(np.log(np.linalg.eigvals(np.linalg.solve(a, b)).real)).max() / 2


def compute_normal_mise_bandwidth(n, p):
    def compute_mise(h):
        return (
            1 / (n * h**p) + (1 - 1 / n) / (1 + h * h) ** (p / 2) - 2 / (1 + h * h / 2) ** (p / 2)
        )

    return optimize.minimize_scalar(compute_mise, bounds=(0.02, 2)).x


@pytest.mark.parametrize(("n", "p"), [(300, 2), (300, 6), (50_000, 2), (20_000, 3), (30_000, 5)])
def test_auto_is_near_mise_optimum_for_normal_data(n, p):
    root = np.tril(default_rng(1).normal(size=(p, p))) + 3 * np.eye(p)
    b = bw.select(default_rng(0).normal(size=(n, p)) @ root.T)
    assert (
        compute_max_log_scale_ratio(b.H, compute_normal_mise_bandwidth(n, p) ** 2 * root @ root.T)
        < 0.2
    )
    assert ("subsample" in get_note_kinds(b)) == (p == 5)


def test_auto_regret_is_small():
    far = lab.NormalMixture([0.5, 0.5], [[0, 0], [1e7, 1e7]], [np.eye(2), [[1, 0.6], [0.6, 1]]])
    spike = lab.NormalMixture([0.8, 0.2], [[0, 0], [0.5, 0]], [np.eye(2), 0.01 * np.eye(2)])
    for f in (BIMODAL, far, spike):
        samples = [f.sample(300, rng=seed) for seed in range(5)]
        selected_ise = sum(lab.ise(x, bw.select(x).H, f) for x in samples)
        assert selected_ise < 1.15 * sum(
            lab.ise(x, lab.h_ise(x, f, matrix="full"), f) for x in samples
        )


def test_cv_corrects_an_oversmoothed_pilot():
    rng = default_rng(0)
    x = rng.integers(0, 10, (2000, 2)) + 0.1 * rng.normal(size=(2000, 2))
    assert np.all(np.abs(bw.select(x).h - 0.068) < 0.02)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"matrix": "diagonal"},
        {"matrix": "scalar"},
        {"kernel": "biweight"},
        {"kernel": "gaussian4"},
        {"bounds": [(-4, None), None], "weights": default_rng(0).gamma(3, size=200)},
        {"period": [None, 4.0]},
    ],
)
def test_lscv_minimizes_cv(options):
    x = BIMODAL.sample(200, rng=3)
    b = bw.select(x, "lscv", **options)
    given = {key: value for key, value in options.items() if key != "matrix"}

    def compute_score(v):
        scales = b.h * np.exp(v[[0, 0]] if options.get("matrix") == "scalar" else v[:2])
        r = 0 if options else np.tanh(np.arctanh(b.correlation[0, 1]) + v[2])
        return bw.cv(x, np.outer(scales, scales) * [[1, r], [r, 1]], **given)

    simplex = np.r_[np.zeros((1, 3)), 0.2 * np.eye(3)]
    solution = optimize.minimize(
        compute_score, simplex[0], method="Nelder-Mead", options={"initial_simplex": simplex}
    )
    assert compute_score(np.zeros(3)) <= solution.fun + 1e-7 * abs(solution.fun)
    assert b.minima.score[0] == pytest.approx(solution.fun, rel=1e-4)
    assert np.array_equal(b.minima.h[0], b.h)
    assert b.curve.h.shape == (len(b.curve.score), 2)


@pytest.mark.parametrize(
    "options", [{}, {"kernel": "triweight"}, {"bounds": [(0, None), (0, 1)]}, {"period": [None, 1]}]
)
def test_binned_lscv_minimizes_cv(options):
    x = np.c_[default_rng(0).exponential(size=3000), default_rng(1).beta(1, 2, 3000)]
    b = bw.select(x, "lscv", **options)
    best = bw.cv(x, b)
    assert b.minima.score[0] == pytest.approx(best, rel=2e-3)
    for factors in ([1.03, 1], [0.97, 1], [1, 1.03], [1, 0.97]):
        assert bw.cv(x, b.H * np.outer(factors, factors), **options) > best


def test_plugin_matches_direct_sums():
    x = BIMODAL.sample(150, rng=0)
    root, n = np.linalg.cholesky(np.cov(x.T)), len(x)
    z = np.linalg.solve(root, x.T)
    lags = z[:, :, None] - z[:, None]

    def estimate_psi(a, b, g):
        hermite = np.polynomial.hermite_e.HermiteE.basis
        terms = hermite(a)(lags[0] / g) * hermite(b)(lags[1] / g) * stats.norm.pdf(lags / g).prod(0)
        return terms.mean() / g ** (2 + a + b)

    g = (2 * 48 / (2 * np.pi) / (n * 384 / 16 / (4 * np.pi))) ** (1 / 10)
    sixth = (
        estimate_psi(6, 0, g)
        + 3 * estimate_psi(4, 2, g)
        + 3 * estimate_psi(2, 4, g)
        + estimate_psi(0, 6, g)
    )
    g = (2 * 8 / (2 * np.pi) / (n * -sixth)) ** (1 / 8)
    fourth = [estimate_psi(4 - k, k, g) for k in range(5)]

    def build_matrix(v):
        lower = np.array([[v[0], 0], [v[1], v[2]]])
        return lower @ lower.T

    def compute_amise(v):
        H = build_matrix(v)
        form = [H[0, 0], 2 * H[0, 1], H[1, 1]]
        return 1 / (4 * np.pi * n * abs(v[0] * v[2])) + np.convolve(form, form) @ fourth / 4

    best = optimize.minimize(compute_amise, [0.3, 0, 0.3], method="Nelder-Mead", tol=1e-9).x
    assert (
        compute_max_log_scale_ratio(bw.select(x, "plugin").H, root @ build_matrix(best) @ root.T)
        < 2e-3
    )


@pytest.mark.parametrize("rule", ["scott", "silverman"])
@pytest.mark.parametrize("n", [20, 200_000])
def test_rules_match_scipy(rule, n):
    x, w = (
        default_rng(0).normal(size=(n, 3)) @ default_rng(1).normal(size=(3, 3)) + 1e3,
        default_rng(2).gamma(1, size=n),
    )
    expected = stats.gaussian_kde(x.T, rule, weights=w).covariance
    assert np.allclose(bw.select(x, rule, weights=w).H, expected, rtol=1e-9)
    assert np.allclose(bw.select(x, rule, weights=w, matrix="diagonal").h ** 2, np.diag(expected))


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.sampled_from(METHODS), st.integers(2, 4), st.booleans())
def test_invariance_to_units_and_order(seed, method, p, rounded):
    rng = default_rng(seed)
    x = rng.normal(size=(120, p)) @ rng.normal(size=(p, p)) + 3 * (rng.random((120, 1)) < 0.4)
    x = (x * 4).round() if rounded else x
    scale, order = 10.0 ** rng.integers(-100, 100, p), rng.permutation(p)
    b, moved = bw.select(x, method), bw.select(((x + 50) * scale)[::-1, order], method)
    assert np.allclose(moved.h / scale[order], b.h[order], rtol=1e-4)
    assert np.allclose(moved.correlation, b.correlation[np.ix_(order, order)], atol=1e-4)


@pytest.mark.parametrize(("n", "p", "tolerance"), [(30_000, 2, 0.01), (20_000, 4, 1e-4)])
def test_invariance_to_units_and_order_for_many_rows(n, p, tolerance):
    x, scale = default_rng(0).gamma(4, size=(n, p)), 1e3 ** np.arange(p)
    assert np.allclose(
        bw.select((x * scale)[::-1, ::-1]).h[::-1] / scale, bw.select(x).h, rtol=tolerance
    )


@pytest.mark.parametrize("scale", [1e-310, 4e307])
def test_extreme_scales(scale):
    x = default_rng(0).normal(size=(100, 2))
    assert np.allclose(bw.select(x * scale).h / scale, bw.select(x).h, rtol=1e-4)


@pytest.mark.parametrize("method", CRITERION_METHODS[:2])
@pytest.mark.parametrize("n", [500, 20_000])
def test_outliers_and_far_clusters(method, n):
    x = default_rng(0).normal(size=(n, 2))
    clean = bw.select(x, method).H
    for far in (1e4, 1e12, 1e300):
        assert (
            compute_max_log_scale_ratio(
                bw.select(np.r_[x, [[far, -far], [3, far]]], method).H, clean
            )
            < 0.1
        )
    copies = np.r_[x, x + [1e5, 2e5]]  # noqa: RUF005
    assert compute_max_log_scale_ratio(bw.select(copies, method).H, clean) < 0.2


def test_strong_correlation():
    x = default_rng(0).normal(size=(500, 2)) @ np.array([[1, 1], [0, 1e-4]])
    assert (
        compute_max_log_scale_ratio(bw.select(x).H, 0.37**2 * np.array([[1, 1], [1, 1 + 1e-8]]))
        < 0.15
    )


@pytest.mark.parametrize("method", CRITERION_METHODS)
@pytest.mark.parametrize("n", [1000, 30_000])
def test_rounding_duplicates_and_atoms_preserve_matrix(method, n):
    x = default_rng(4).normal(size=(n, 2)) @ np.array([[1, 0.5], [0, 1]])
    clean = bw.select(x, method).H
    rounded = bw.select(np.c_[(x[:, 0] * 5).round() / 5, x[:, 1].round(1)], method)
    assert compute_max_log_scale_ratio(rounded.H, clean) < 0.2
    assert [n.value for n in rounded.notes if n.kind == "rounding"] == pytest.approx([0.2, 0.1])

    repeated = bw.select(x.repeat(3, axis=0), method)
    assert compute_max_log_scale_ratio(repeated.H, clean) < 0.2
    assert "repeats" in get_note_kinds(repeated)

    zeros = np.c_[default_rng(5).normal(size=2 * n // 3), np.zeros(2 * n // 3)]
    inflated = bw.select(np.r_[x, zeros], method)
    assert compute_max_log_scale_ratio(inflated.H, clean) < 0.05
    share = "40%" if n == 1000 else "about (38|39|40|41|42)%"
    assert re.fullmatch(f"column 1: {share} of values are exactly 0", str(inflated.notes[0]))


@pytest.mark.parametrize("method", CRITERION_METHODS)
def test_coarse_columns_do_not_collapse(method):
    rng = default_rng(0)
    x = np.c_[rng.integers(0, 2, 900), rng.normal(size=900).round(), rng.normal(size=30).repeat(30)]
    assert np.all(bw.select(x, method).h > [0.4, 0.4, 0.15])


def test_a_few_coarse_heaps_do_not_flatten_the_density():
    rng = default_rng(0)
    x = np.c_[rng.normal(rng.choice([2, 4], 600), 0.35).round(2), rng.normal(size=600)]
    heaped = np.r_[np.c_[x[:180, 0].round(), x[:180, 1]], x[180:]]
    assert compute_max_log_scale_ratio(bw.select(heaped).H, bw.select(x).H) < 0.25


def test_point_masses_in_every_row():
    x = default_rng(0).lognormal(size=(600, 3)) * (np.arange(600)[:, None] % 3 != np.arange(3))
    b = bw.select(x)
    assert np.all((b.h > 0.2) & (b.h < 1))
    assert "point_mass" in get_note_kinds(b)


@pytest.mark.parametrize("method", METHODS)
def test_weights_and_counts(method):
    rng = default_rng(0)
    x, counts, w = rng.normal(size=(200, 2)), rng.integers(1, 4, 200), rng.gamma(2, size=200)
    b = bw.select(x, method, weights=w)
    padded = bw.select(np.r_[x, x + 100], method, weights=np.r_[w, 0 * w] * 1e200)
    assert compute_max_log_scale_ratio(padded.H, b.H) < 1e-5
    repeated = bw.select(x.repeat(counts, axis=0), method)
    assert compute_max_log_scale_ratio(bw.select(x, method, counts=counts).H, repeated.H) < 1e-5


def test_matrix_forms():
    x = BIMODAL.sample(300, rng=0) * [1, 3]
    assert bw.select(x).H[0, 1] != 0
    assert bw.select(x, matrix="diagonal").H[0, 1] == 0
    assert np.ptp(bw.select(x, matrix="scalar").h) == 0
    assert "diagonal" in str(bw.select(default_rng(0).normal(size=(30, 8))).notes[-1])
    assert "diagonal" in str(bw.select(x, kernel="epanechnikov").notes[-1])
    table = ArrayDataset(names=None, units=(DIMENSIONLESS_UNIT, DIMENSIONLESS_UNIT), values=x)
    ratios = select_multivariate(table, "auto", GAUSSIAN, "covariance").bandwidth.H / np.cov(x.T)
    assert np.allclose(ratios, ratios[0, 0])


@pytest.mark.parametrize("n", [600, 20_000])
def test_bounds_periods_and_log_transform(n):
    rng = default_rng(0)
    x = np.c_[rng.exponential(size=n), np.degrees(rng.vonmises(0, 4, n))]
    b = bw.select(x, bounds=[(0, None), None], period=[None, 360])
    assert b.H[0, 1] == 0
    assert b.h[0] > 1.3 * bw.select(x).h[0]
    rotated = bw.select(x + np.array([0, 123]), bounds=[(0, None), None], period=[None, 360])
    assert np.allclose(rotated.h, b.h, rtol=1e-3)
    logged = bw.select(np.c_[np.exp(x[:, 0]), x[:, 1]], transform=["log", None])
    assert compute_max_log_scale_ratio(logged.H, bw.select(x).H) < 1e-3
    flat = bw.select(np.c_[rng.random(n), rng.normal(size=n)], bounds=[(0, 1), None])
    assert flat.h[0] > 0.15


def test_invalid_input_raises_error():
    a = reference.compute_normal_scores(50)
    for x in (np.c_[a, 2 * a], np.c_[a, 0.7 * a + 0.1], np.c_[a, 0.7 * a + 1e6]):
        for method in METHODS:
            with pytest.raises(
                ValueError, match=r'columns 0 and 1 are collinear.*matrix="diagonal"'
            ):
                bw.select(x, method)
        assert np.all(bw.select(x, matrix="diagonal").h > 0.2)
    x = default_rng(0).normal(size=(50, 4))
    with pytest.raises(ValueError, match="columns 0, 2 and 4 are collinear"):
        bw.select(np.c_[x, x[:, 0] - x[:, 2]])
    with pytest.raises(ValueError, match=r"column 1.*constant"):
        bw.select(np.c_[a, 0 * a + 0.1])
    with pytest.raises(ValueError, match="3 distinct rows are too few"):
        bw.select(x[:3])
    with pytest.raises(ValueError, match="effective sample size is 1"):
        bw.select(x[:3], weights=[0, 1, 0])
    with pytest.raises(ValueError, match="transpose"):
        bw.select(x.T)
    with pytest.raises(ValueError, match="not supported"):
        bw.select(x, kernel="biweight", matrix="full")
    for method in ("sj", "isj", "bcv", "scv", "mlcv"):
        with pytest.raises(ValueError, match="one variable only"):
            bw.select(x, method)


def get_expected_error(x, method, weights, matrix, kernel, **_):
    """Return the pattern of the error that the manual specifies, or None for a valid input."""
    if method == "plugin" and kernel not in reference.SECOND_ORDER_KERNELS:
        return "higher order"
    if (reference.normalize_weights(len(x), weights) ** 2).sum() > 1 / (1 + 1e-9):
        return "effective sample size"
    if not np.ptp(x, axis=0).all():
        return "constant column"
    if matrix is None and np.linalg.matrix_rank((x - x[0]) / np.ptp(x, axis=0), 1e-9) < x.shape[1]:
        return "collinear|too few"
    return None


@settings(max_examples=100)
@given(st.integers(0, 10**6), st.sampled_from(METHODS))
def test_extreme_input_gives_the_specified_result_or_error(seed, method):
    rng = default_rng(seed)
    n, p = rng.choice([2, 3, 5, 12, 60]), rng.integers(2, 5)
    draws = (rng.normal, rng.standard_cauchy, rng.random, lambda size: rng.integers(0, 3, size))
    x = np.transpose([rng.choice(draws)(size=n) for _ in range(p)]) * 10.0 ** rng.integers(-9, 9, p)
    options = {
        "weights": rng.choice([None, 1, 300]) and 10 ** rng.uniform(-rng.choice([1, 300]), 0, n),
        "matrix": rng.choice([None, "diagonal", "scalar"]),
        "kernel": rng.choice(reference.KERNELS) if rng.random() < 0.3 else "gaussian",
        "bounds": [(c.min(), c.max() + 1) if rng.random() < 0.2 else None for c in x.T],
    }
    if expected_message := get_expected_error(x, method, **options):
        with pytest.raises(bw.BandwiseError, match=expected_message):
            bw.select(x, method, **options)
        return
    b = bw.select(x, method, **options)
    assert np.all(np.isfinite(b.h) & (b.h > 0))
    assert np.linalg.eigvalsh(b.correlation)[0] > 0
    if not isinstance(b.interval_source, str):
        assert np.isfinite([*b.interval()[0], *b.interval()[1], b.excess_ise]).all()


def test_interval_scales_every_axis_alike_and_covers():
    covered_count = 0
    for seed in range(40):
        x = BIMODAL.sample(300, rng=seed)
        b = bw.select(x)
        low, high = (end / b.h for end in b.interval(0.9))
        assert np.allclose([low[1], high[1]], [low[0], high[0]])
        assert low[0] < 1 < high[0] < 1.5
        best = reference.find_global_minimum(
            lambda c, x=x, H=b.H: lab.ise(x, c * c * H, BIMODAL), 0.5, 2, 5
        )[0]
        covered_count += low[0] < best < high[0]
    assert covered_count >= 30


def test_interval_is_wider_when_the_pilot_needs_many_components():
    rng = default_rng(0)
    normal, exponential = (
        np.log(bw.select(x).interval()[1][0] / bw.select(x).h[0])
        for x in (rng.normal(size=(1000, 2)), rng.exponential(size=(1000, 2)))
    )
    # The optimum of exponential samples varies as much as that of normal ones: 0.09 in log h.
    assert exponential > 0.85 * normal


@pytest.mark.parametrize("n", [200, 2600])
def test_interval_covers_on_a_uniform_square(n):
    covered_count, factors = 0, np.geomspace(0.5, 2, 29)
    for seed in range(10):
        x = default_rng([seed, n]).random((n, 2))
        b = bw.select(x, matrix="diagonal")
        pair_counts, edges = np.histogram(spatial.distance.pdist(x / b.h), 300, (0, 15))
        squares = ((edges[1:] + edges[:-1]) / 2) ** 2
        scores = []
        for c in factors:
            pair_sum = n + 2 * pair_counts @ np.exp(-squares / (4 * c * c))
            inside = special.ndtr((1 - x) / (c * b.h)) - special.ndtr(-x / (c * b.h))
            roughness = pair_sum / (4 * np.pi * np.prod(n * c * b.h))
            scores.append(roughness - 2 * inside.prod(axis=1).mean())
        low, high = b.interval(0.9)
        covered_count += low[0] < factors[np.argmin(scores)] * b.h[0] < high[0]
    assert covered_count >= 7


def test_result_does_not_reference_the_input():
    x = BIMODAL.sample(2000, rng=0)
    b, expected = bw.select(x), bw.select(x.copy()).interval()
    x[:] = 0
    stored = pickle.dumps(b)
    assert len(stored) < x.nbytes / 3
    assert np.array_equal(pickle.loads(stored).interval(), expected)


@dataclass(frozen=True, kw_only=True)
class RecordingStream(Dataset):
    parts: list
    reads: list = field(default_factory=list)

    def fold(self, task, merge):
        self.reads.append(task)
        shared = {"names": None, "units": self.units, "support": self.support}
        tables = (
            ArrayDataset(values=part, key=k + 1, **shared) for k, part in enumerate(self.parts)
        )
        return reduce(merge, (table.fold(task, merge) for table in tables))


@pytest.mark.parametrize(
    "draw_rows",
    [
        lambda rng: BIMODAL.sample(140_000, rng=rng),
        lambda rng: rng.standard_t(2, (60_000, 2)),
        lambda rng: rng.normal(size=(60_000, 2)).round(1),
        lambda rng: rng.gamma(5, size=(40_000, 3)),
        lambda rng: rng.gamma(5, size=(40_000, 4)),
    ],
)
def test_stream_matches_in_memory_result(draw_rows):
    x = draw_rows(default_rng(0))
    x, p = np.r_[x[np.argsort(x[:, 0])], 1e9 + x[:1]], x.shape[1]
    parts = [x[:0], np.full((5, p), np.nan), *np.array_split(x, 7)]
    stream = RecordingStream(names=None, units=(DIMENSIONLESS_UNIT,) * p, parts=parts)
    selection = select_multivariate(stream, "auto", GAUSSIAN, None)
    b = selection.bandwidth
    assert compute_max_log_scale_ratio(b.H, bw.select(x).H) < 0.01
    rows = selection.build_coreset(1.0).rows
    assert len(stream.reads) <= 3

    def compute_density(values, weights):
        kernel = stats.multivariate_normal(np.median(x, axis=0), b.H)
        return np.average(kernel.pdf(values), weights=weights if len(weights) else None)

    assert compute_density(rows.values, rows.compute_masses()) == pytest.approx(
        compute_density(x, ()), rel=1e-3
    )


def test_aliases_of_rounding_do_not_narrow_the_kernel():
    x = np.random.default_rng(0).normal(40, 8, (300_000, 3))
    np.testing.assert_allclose(bw.select(x.round()).h, bw.select(x).h, rtol=0.02)
