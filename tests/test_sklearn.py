"""The estimators of `bandwise.sklearn` against scikit-learn's own class and checks."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neighbors
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import bandwise as bw
from bandwise.sklearn import AdaptiveDensity, KernelDensity
from bandwise.sklearn._radial_bandwidth import compute_canonical_ratio

RNG = np.random.default_rng(5)
X, W = RNG.normal(size=(120, 30)), RNG.gamma(2, size=120)


@pytest.mark.parametrize(
    "estimator",
    [
        KernelDensity(),
        KernelDensity(bandwidth=0.7),
        KernelDensity(kernel="tophat"),
        AdaptiveDensity(),
    ],
    ids=repr,
)
def test_check_estimator(estimator):
    results = check_estimator(estimator, on_skip=None, on_fail=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []
    assert sum(r["status"] == "passed" for r in results) > 30


@pytest.mark.parametrize("weights", [None, W])
@pytest.mark.parametrize(
    ("kernel", "p"), [("gaussian", 1), ("epanechnikov", 1), ("gaussian", 3), ("gaussian", 30)]
)
def test_numeric_bandwidth_matches_scikit_learn(kernel, p, weights):
    model, reference_model = (
        cls(bandwidth=0.8, kernel=kernel, leaf_size=200).fit(X[:, :p], sample_weight=weights)
        for cls in (KernelDensity, neighbors.KernelDensity)
    )
    points = X[:20, :p] + 0.1
    assert_allclose(model.score_samples(points), reference_model.score_samples(points), atol=1e-3)
    assert model.score(points) == pytest.approx(reference_model.score(points), abs=0.02)
    assert model.bandwidth_ == pytest.approx(0.8)


@pytest.mark.parametrize(("kernel", "p"), [("gaussian", 1), ("biweight", 1), ("gaussian", 2)])
def test_selected_bandwidth_matches_select_and_round_trips(kernel, p):
    rows = X[:, :p]
    selected = KernelDensity(kernel=kernel).fit(rows, sample_weight=W)
    assert_allclose(selected.density_.bandwidth.H, bw.select(rows, kernel=kernel, weights=W).H)
    refitted = KernelDensity(kernel=kernel, bandwidth=selected.bandwidth_).fit(
        rows, sample_weight=W
    )
    assert_allclose(refitted.score_samples(rows), selected.score_samples(rows), atol=1e-6)


@pytest.mark.parametrize("extra", [2 * X[:, 0], np.ones(120), X[:, 2:]])
@pytest.mark.parametrize("estimator_class", [KernelDensity, AdaptiveDensity])
def test_collinear_constant_and_many_features_fit(estimator_class, extra):
    rows = np.c_[X[:, :2], extra]
    assert np.isfinite(estimator_class().fit(rows).score(rows + 0.01))


def test_pipeline_and_grid_search():
    frame = pd.DataFrame(X[:, :2] * [1, 1000], columns=["a", "b"])
    pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), KernelDensity())
    search = GridSearchCV(pipeline, {"kerneldensity__bandwidth": [0.01, "auto", 30]}, cv=3)
    assert search.fit(frame).best_params_ == {"kerneldensity__bandwidth": "auto"}
    assert search.best_estimator_[-1].density_.bandwidth.names == ("a", "b")


@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize("seed", [lambda: 1, lambda: np.random.RandomState(1)])
def test_samples_are_seeded_rows(p, seed):
    model = KernelDensity().fit(X[:, :p])
    assert model.sample(7, seed()).shape == (7, p)
    assert_array_equal(model.sample(7, seed()), model.sample(7, seed()))


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"kernel": "biweight"}, "radial"),
        ({"kernel": "box"}, "Unknown kernel"),
        ({"metric": "canberra"}, "cannot be selected for metric='canberra'"),
        ({"kernel": "tophat", "bounds": [(-9, 9), None]}, "bounds=.* is not supported"),
        ({"bandwidth": -1}, "above 0"),
        ({"bandwidth": "nope"}, "Unknown method"),
    ],
)
def test_invalid_options_raise_error(options, expected_message):
    with pytest.raises(bw.BandwiseError, match=expected_message):
        KernelDensity(**options).fit(X[:, :2])


def test_scoring_before_fit_raises_error():
    with pytest.raises(NotFittedError):
        KernelDensity().score_samples(X)


SKLEARN_KERNELS = ["gaussian", "tophat", "epanechnikov", "exponential", "linear", "cosine"]
NORM_ORDERS = {"euclidean": 2, "manhattan": 1, "chebyshev": np.inf}


@pytest.mark.parametrize("kernel", SKLEARN_KERNELS)
@pytest.mark.parametrize(
    ("p", "metric", "metric_params"),
    [
        (1, "manhattan", None),
        (3, "euclidean", None),
        (3, "minkowski", {"p": 3}),
        (2, "haversine", None),
        (2, "seuclidean", {"V": [1, 4]}),
    ],
)
def test_every_kernel_and_metric_matches_scikit_learn(kernel, p, metric, metric_params):
    options = {"kernel": kernel, "metric": metric, "metric_params": metric_params, "leaf_size": 200}
    model, reference_model = (
        cls(bandwidth=0.8, **options).fit(X[:, :p], sample_weight=W)
        for cls in (KernelDensity, neighbors.KernelDensity)
    )
    points = X[:20, :p] + 0.1
    assert_allclose(model.score_samples(points), reference_model.score_samples(points), atol=1e-6)


@pytest.mark.parametrize(
    ("kernel", "metric"), list(zip(SKLEARN_KERNELS, [*NORM_ORDERS][::-1] * 2, strict=True))
)
def test_canonical_ratio_matches_numerical_integration(kernel, metric):
    half_width = 16 if kernel in ("gaussian", "exponential") else 1
    axis = (np.arange(-100, 100) + 0.5) * half_width / 100
    points = np.stack(np.meshgrid(axis, axis * 1.137), axis=-1).reshape(-1, 2)
    cell_area = 1.137 * (half_width / 100) ** 2
    single_kernel = neighbors.KernelDensity(kernel=kernel, metric=metric).fit([[0, 0]])
    masses = np.exp(single_kernel.score_samples(points))
    masses /= masses.sum()
    roughness, variance = masses @ masses / cell_area, masses @ points[:, 0] ** 2
    expected = (4 * np.pi * roughness / variance**2) ** (1 / 6)
    assert compute_canonical_ratio(kernel, NORM_ORDERS[metric], 2) == pytest.approx(expected, 3e-3)


def test_auto_converts_the_gaussian_bandwidth_for_a_delegated_kernel():
    model = KernelDensity(kernel="tophat").fit(X[:, :1])
    # The canonical bandwidths of the uniform and Gaussian kernels are 4.5^0.2 and (4 pi)^-0.1.
    assert model.bandwidth_ == pytest.approx(bw.select(X[:, 0]).h * 4.5**0.2 * (4 * np.pi) ** 0.1)
    assert model.density_ is None


def test_haversine_bandwidth_matches_the_plane_across_the_date_line():
    offsets = 1e-3 * X[:, :2]
    latitude = np.pi / 3 + offsets[:, 0]
    longitude = (2 * offsets[:, 1]) % (2 * np.pi) - np.pi
    model = KernelDensity(metric="haversine").fit(np.c_[latitude, longitude])
    assert model.bandwidth_ == pytest.approx(bw.select(offsets, matrix="scalar").h[0], rel=0.1)


@pytest.mark.parametrize("kernel", ["gaussian", "tophat"])
def test_seeded_samples_match_scikit_learn(kernel):
    model, reference_model = (
        cls(bandwidth=0.8, kernel=kernel).fit(X[:, :2], sample_weight=W)
        for cls in (KernelDensity, neighbors.KernelDensity)
    )
    assert_array_equal(model.sample(5, 3), reference_model.sample(5, 3))


@pytest.mark.parametrize("p", [1, 2])
def test_unseeded_samples_follow_the_global_random_state(p):
    model = KernelDensity().fit(X[:, :p])
    np.random.seed(4)  # noqa: NPY002
    assert_array_equal(model.sample(5), model.sample(5, 4))


def test_scalar_sample_weight_equals_no_weights():
    weighted = KernelDensity().fit(X[:, :1], sample_weight=2.5)
    assert weighted.score(X[:, :1]) == pytest.approx(KernelDensity().fit(X[:, :1]).score(X[:, :1]))


@pytest.mark.parametrize("p", [1, 3])
def test_adaptive_density_matches_fit_density(p):
    rows = np.exp(X[:, :p])
    model = AdaptiveDensity(axis_transform="log").fit(rows, sample_weight=W)
    expected = bw.fit_density(rows, weights=W, transform="log").logpdf(rows.squeeze())
    assert model.density_.method == "adaptive"
    assert_allclose(model.score_samples(rows), expected)
    assert model.sample(7, random_state=0).shape == (7, p)


@pytest.mark.parametrize("estimator_class", [KernelDensity, AdaptiveDensity])
def test_point_masses_are_smoothed_so_that_they_score_high(estimator_class):
    rows = np.r_[np.zeros(300), 5 + X[:, 0]][:, None]
    model = estimator_class().fit(rows)
    assert len(model.density_.atoms.mass) == 0
    assert model.score_samples([[0]]) > np.median(model.score_samples(rows[300:]))


def test_modifying_the_training_rows_does_not_change_samples():
    rows = X[:, :2].copy()
    model = KernelDensity(bandwidth=0.5).fit(rows)
    rows += 1000
    assert np.abs(model.sample(20, random_state=0)).max() < 10
