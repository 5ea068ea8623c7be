"""The criterion for several variables, against direct sums."""

import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from numpy.random import default_rng

import bandwise as bw
from bandwise._data import Chunk
from bandwise._kernels import get_kernel
from bandwise._numerics.folded_mixture_em import run_expectation_maximization
from bandwise._numerics.gaussian_mixture import (
    BoundaryImageMaps,
    GaussianMixtureParameters,
)
from bandwise._numerics.pair_sums import PairSums
from bandwise._numerics.weighted_points import WeightedPoints
from bandwise._selection.multivariate import cv_score
from bandwise._support import Axis, pack_image_transforms

REFERENCE_ROWS = np.array([(-1, 0.5), (0, 0), (0.3, -0.8), (1.2, 0.9)])
SUPPORTS = [{}, {"bounds": (0, None)}, {"bounds": (0, 1)}, {"period": 1.0}]


def compute_full_cv_terms(x, H, weights=None):
    w, inverse, p = reference.normalize_weights(len(x), weights), np.linalg.inv(H), x.shape[1]
    lags = x[:, None] - x
    squares = np.einsum("ija,ab,ijb->ij", lags, inverse, lags)
    peak = np.linalg.det(2 * np.pi * H) ** -0.5
    cross_terms = peak * np.exp(-squares / 2) * (1 - np.eye(len(x)))
    square_term = peak * 2 ** (-p / 2) * w @ np.exp(-squares / 4) @ w
    return square_term, 2 * (w @ cross_terms @ w) / (1 - w @ w)


def compute_product_cv_terms(x, h, kernel_name, supports, weights=None):
    w, square, cross_terms = reference.normalize_weights(len(x), weights), 1.0, 1 - np.eye(len(x))
    for column, scale, support in zip(x.T, h, supports, strict=True):
        lags = [
            (column[:, None] - copy) / scale
            for copy in reference.get_boundary_images(column, **support)
        ]
        square = (
            square * sum(reference.evaluate_self_convolution(kernel_name, z) for z in lags) / scale
        )
        cross_terms = (
            cross_terms * sum(reference.evaluate_kernel(kernel_name, z) for z in lags) / scale
        )
    return w @ square @ w, 2 * (w @ cross_terms @ w) / (1 - w @ w)


def build_support_keywords(supports):
    return {key: [support.get(key) for support in supports] for key in ("bounds", "period")}


def assert_cv_score(score, terms, tolerance=1e-10):
    assert abs(score - (terms[0] - terms[1])) < tolerance * terms[0]


@pytest.mark.parametrize(
    ("h", "score"), [(0.25, 0.325478339742), (0.5, 0.0475081137979), (1, -0.0527389936331)]
)
def test_reference_values(h, score):
    assert bw.cv(REFERENCE_ROWS, h) == pytest.approx(score, abs=1e-11)


@given(st.integers(0, 10**6), st.integers(2, 7), st.integers(2, 60), st.booleans())
def test_full_matrix_matches_direct_sum(seed, p, n, weighted):
    rng = default_rng(seed)
    x, root = rng.normal(size=(n, p)), rng.normal(size=(p, p))
    H, weights = root @ root.T / p + 0.05 * np.eye(p), rng.gamma(1, size=n) if weighted else None
    assert_cv_score(bw.cv(x, H, weights=weights), compute_full_cv_terms(x, H, weights))


@given(
    st.integers(0, 10**6),
    st.sampled_from(reference.KERNELS),
    st.lists(st.sampled_from(SUPPORTS), min_size=2, max_size=3),
)
def test_product_kernels_on_every_support(seed, kernel_name, supports):
    rng = default_rng(seed)
    x, h = rng.beta(1, 2, (25, len(supports))), np.exp(rng.uniform(-3, 0, len(supports)))
    weights = rng.gamma(1, size=25)
    score = bw.cv(x, h, kernel=kernel_name, weights=weights, **build_support_keywords(supports))
    assert_cv_score(score, compute_product_cv_terms(x, h, kernel_name, supports, weights))


def test_counts_equal_repeated_rows():
    rng = default_rng(0)
    x, counts, w = rng.normal(size=(30, 2)), rng.integers(0, 4, 30), rng.gamma(1, size=30)
    terms = compute_full_cv_terms(x.repeat(counts, axis=0), 0.25 * np.eye(2), w.repeat(counts))
    assert_cv_score(bw.cv(x, 0.5, weights=w, counts=counts), terms)


def test_distant_clusters_keep_precision():
    x = default_rng(0).normal(size=(600, 2)) + 1e9 * (np.arange(600) % 3)[:, None]
    H = np.array([[0.09, 0.05], [0.05, 0.16]])
    assert_cv_score(bw.cv(x, H), compute_full_cv_terms(x, H))


@pytest.mark.parametrize(
    ("kernel_name", "supports", "draw_rows"),
    [
        ("gaussian", [{}, {}], lambda rng: rng.normal(size=(5000, 2))),
        ("gaussian", [{}, {}], lambda rng: rng.standard_cauchy((5000, 2))),
        ("gaussian", [{}, {}], lambda rng: rng.normal(size=(7000, 2)).round(2)),
        ("gaussian", [{}, {}, {}], lambda rng: rng.normal(size=(5000, 3)) / 4),
        ("gaussian", SUPPORTS[1:], lambda rng: rng.beta(1, 2, (5000, 3))),
        ("gaussian", [{}, *SUPPORTS[1:]], lambda rng: rng.beta(1, 2, (4200, 4))),
        ("gaussian4", SUPPORTS[2:], lambda rng: rng.beta(1, 2, (5000, 2))),
        ("biweight", SUPPORTS[:2], lambda rng: rng.exponential(size=(5000, 2))),
    ],
)
def test_binned_score_matches_all_pairs(monkeypatch, kernel_name, supports, draw_rows):
    x = draw_rows(default_rng(1))
    options = {
        "kernel": kernel_name,
        "weights": 1 + np.abs(x[:, 0]).clip(max=3),
        **build_support_keywords(supports),
    }
    monkeypatch.setattr(cv_score, "MAX_LATTICE_CELLS", 1 << 20)
    monkeypatch.setattr(cv_score, "_estimate_pair_count", lambda *_: np.inf)
    binned = bw.cv(x, 0.12, **options)
    monkeypatch.setattr(cv_score, "MAX_ALL_PAIRS_POINTS", 10**6)
    # A compact kernel is normally binned only above 100,000 rows, where the error is 20 times less.
    tolerance = 1e-5 if kernel_name == "biweight" else 1e-6
    assert binned == pytest.approx(bw.cv(x, 0.12, **options), rel=tolerance)


@pytest.mark.parametrize("kernel_name", ["gaussian", "triweight"])
def test_gradient_matches_finite_difference(kernel_name):
    axes = (Axis(), Axis(0, 1), Axis(), Axis(period=1.0))
    pair_sums = PairSums(WeightedPoints.from_rows(Chunk(default_rng(0).beta(1, 2, (700, 4))), axes))
    H, direction = np.diag([0.04, 0.09, 0.02, 0.05]), np.diag([1.0, -2, 0.5, 3])
    if kernel_name == "gaussian":
        H[0, 2] = H[2, 0] = direction[0, 2] = direction[2, 0] = 0.01
    (down, _), (_, gradient), (up, _) = (
        pair_sums.compute_sum(H + step * direction, 1.0, -2.0, get_kernel(kernel_name))
        for step in (-1e-6, 0, 1e-6)
    )
    assert np.sum(gradient * direction) == pytest.approx((up - down) / 2e-6, rel=1e-6)


@given(st.integers(0, 10**6), st.lists(st.sampled_from(SUPPORTS), min_size=2, max_size=3))
def test_scaled_matrix_scores_match_direct_sums(seed, supports):
    rng = default_rng(seed)
    x, h = rng.beta(1, 2, (25, len(supports))), np.exp(rng.uniform(-3, -1.5, len(supports)))
    x[1], weights, multiples = x[0], rng.gamma(1, size=25), np.geomspace(0.1, 2, 14)
    axes = dict(
        zip(map(str, SUPPORTS), [Axis(), Axis(0), Axis(0, 1), Axis(period=1.0)], strict=True)
    )
    points = WeightedPoints.from_rows(
        Chunk(x, weights), tuple(axes[str(support)] for support in supports)
    )
    scores = PairSums(points).score_scaled_matrices(np.diag(h**2), multiples)
    for score, c in zip(scores[::13], multiples[::13], strict=True):
        assert_cv_score(
            score, compute_product_cv_terms(x, h * c**0.5, "gaussian", supports, weights), 1e-5
        )


@pytest.mark.parametrize("width", [0.03, 0.3, 0.6])
def test_likelihood_of_a_folded_component(width):
    x, mean = default_rng(0).beta(20 if width < 0.1 else 1, 2, 200), 0.9
    for axis, support in ((Axis(0, 1), SUPPORTS[2]), (Axis(period=1.0), SUPPORTS[3])):
        image_maps = BoundaryImageMaps(
            0, *pack_image_transforms([axis.get_image_transforms(6.0, (0.0, 1.0))])
        )
        initial = GaussianMixtureParameters(
            np.ones(1), np.array([[mean]]), np.array([[[width**2]]])
        )
        fit = run_expectation_maximization(
            x[None], np.ones(200), image_maps, np.ones((2, 1)), initial, 0
        )
        images = [
            np.exp(-0.5 * ((c - mean) / width) ** 2)
            for c in reference.get_boundary_images(x, **support)
        ]
        assert fit.log_likelihood == pytest.approx(np.log(sum(images) / width).sum(), abs=1e-5)


def test_thinning_samples_observations_uniformly():
    levels = np.c_[np.arange(1000.0), np.arange(1000.0) % 7]
    x = levels.repeat(np.where(levels[:, 0] < 100, 91, 1), axis=0)
    thinned = WeightedPoints.from_rows(Chunk(x), (Axis(), Axis())).thin_observations(500)
    assert thinned.n_eff == pytest.approx(500)
    assert thinned.masses[thinned.coordinates[0] < 100].sum() == pytest.approx(0.91, abs=0.03)


@pytest.mark.parametrize("steps", [1, 3])
def test_denormals_between_two_bounds(steps):
    x, tiny = (
        np.c_[np.arange(20) % (steps + 1), default_rng(0).normal(size=20)] * [1, 1e300],
        5e-324,
    )
    ordinary = bw.cv(x, [1e14, 1e300], bounds=[(0, steps), None])
    denormal = bw.cv(x * [tiny, 1], [1e-310, 1e300], bounds=[(0, steps * tiny), None])
    assert denormal == pytest.approx(ordinary / tiny, rel=1e-9)


def test_invalid_input_raises_error(monkeypatch):
    with pytest.raises(bw.BandwiseError, match="at least two"):
        bw.cv(REFERENCE_ROWS, 1.0, weights=[0, 1, 0, 0])
    with pytest.raises(bw.BandwiseError, match="overflows"):
        bw.cv(REFERENCE_ROWS, 1e-200)
    monkeypatch.setattr(cv_score, "MAX_PAIRS", 1e6)
    with pytest.raises(bw.BandwiseError, match="Pass a sample"):
        bw.cv(default_rng(0).normal(size=(5000, 4)), 1.0)
