"""The curves that scipy, seaborn, pandas and matplotlib draw with `bw_method` match `select`."""

import pickle

import numpy as np
import pandas as pd
import pytest
import reference
import seaborn as sns
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy.stats import gaussian_kde

import bandwise as bw

RNG = np.random.default_rng(3)
FRAME = pd.DataFrame(
    {
        "x": np.r_[RNG.normal(size=90), RNG.normal(6, 0.4, size=60), RNG.normal(3, 9, size=150)],
        "w": RNG.gamma(2, size=300),
        "g": np.repeat(["a", "b"], 150),
    }
)
X, W = FRAME.x.to_numpy()[:150], FRAME.w.to_numpy()[:150]


@pytest.fixture
def plot_axes():
    return Figure().subplots()


def assert_matches_select(points, curve, x, weights=None, method="auto", scaled=False):
    expected = reference.compute_pdf(
        x, bw.select(x, method, weights=weights).h, points, weights=weights
    )
    assert_allclose(
        curve * (expected.max() / curve.max() if scaled else 1),
        expected,
        atol=1e-6 * expected.max(),
    )


@pytest.mark.parametrize("weights", [None, W])
@pytest.mark.parametrize("x", [X, X + 1e7, X.astype(np.float32), np.round(X * 9).astype(int)])
@pytest.mark.parametrize("method", ["auto", "lscv"])
def test_scipy_curve_matches_select(x, weights, method):
    adapter = pickle.loads(pickle.dumps(bw.bw_method(method)))
    points = x[:20].astype(float)
    assert_matches_select(points, gaussian_kde(x, adapter, weights)(points), x, weights, method)


def test_a_given_bandwidth_is_in_the_units_of_the_data():
    assert gaussian_kde(X, bw.bw_method(0.25, adjust=2), W).covariance == pytest.approx(0.25)


@pytest.mark.parametrize("weights", [None, "w"])
def test_kdeplot_selects_a_bandwidth_for_each_group(plot_axes, weights):
    options = {"hue": "g", "weights": weights, "common_norm": False}
    sns.kdeplot(FRAME, x="x", bw_method=bw.bw_method(), ax=plot_axes, **options)
    for line, (_, group) in zip(plot_axes.lines[::-1], FRAME.groupby("g"), strict=True):
        assert_matches_select(*line.get_data(), group.x, group[weights] if weights else None)


def test_histplot_curve_matches_select(plot_axes):
    options = {"stat": "density", "kde": True, "kde_kws": {"bw_method": bw.bw_method()}}
    sns.histplot(x=X, weights=W, bins=12, ax=plot_axes, **options)
    assert_matches_select(*plot_axes.lines[0].get_data(), X, W)


@pytest.mark.parametrize("library", ["seaborn", "matplotlib"])
def test_violin_outline_matches_select(plot_axes, library):
    if library == "seaborn":
        sns.violinplot(y=X, bw_method=bw.bw_method(), inner=None, ax=plot_axes)
    else:
        plot_axes.violinplot(X, positions=[0], bw_method=bw.bw_method())
    width, points = plot_axes.collections[0].get_paths()[0].vertices.T
    assert_matches_select(points, np.abs(width), X, scaled=True)


def test_pandas_curves_match_select(plot_axes):
    FRAME[["x", "w"]].plot.kde(bw_method=bw.bw_method(), ax=plot_axes)
    for line, name in zip(plot_axes.lines, "xw", strict=True):
        assert_matches_select(*line.get_data(), FRAME[name])


@pytest.mark.parametrize("weights", [None, W])
def test_several_variables_get_the_best_multiple_of_the_covariance(weights):
    rows = np.c_[X, 50 * X + RNG.normal(0, 90, size=150)]
    covariance = gaussian_kde(rows.T, bw.bw_method("lscv"), weights).covariance
    scores = [bw.cv(rows, covariance * c**2, weights=weights) for c in (1, 0.5, 0.95, 1.05, 2)]
    assert np.argmin(scores) == 0


@pytest.mark.parametrize(("method", "constant"), [("auto", 0.0), ("lscv", 0.1), (0.5, 3.0)])
def test_constant_group_does_not_affect_other_violins(plot_axes, method, constant):
    frame = FRAME.assign(x=FRAME.x.where(FRAME.g == "a", constant))
    sns.violinplot(frame, x="x", y="g", bw_method=bw.bw_method(method), ax=plot_axes)
    assert len(plot_axes.collections) == 1


def test_seaborn_skips_a_singular_group_as_it_does_by_default(plot_axes):
    frame = pd.concat([FRAME[:150], pd.DataFrame({"x": [1, 2, 3], "w": [2, 4, 6], "g": "b"})])
    with pytest.warns(UserWarning, match="perfect covariance"):
        sns.kdeplot(
            frame, x="x", y="w", hue="g", gridsize=60, bw_method=bw.bw_method(), ax=plot_axes
        )
    assert plot_axes.collections


@pytest.mark.parametrize(
    ("call", "expected_message"),
    [
        (lambda: bw.bw_method("nope"), "Unknown method"),
        (lambda: bw.bw_method(-1), "above 0"),
        (lambda: bw.bw_method(adjust=0), "above 0"),
        (lambda: bw.bw_method(bounds=(0, 1)), "no bounds or period"),
        (lambda: gaussian_kde(np.c_[X, W].T, bw.bw_method(1.0)), "Name a method"),
        (lambda: gaussian_kde([1e-200, 3e-200], bw.bw_method(1.0)), "variance"),
        (lambda: gaussian_kde(X, bw.bw_method), r"bw\.bw_method\(\)"),
        (lambda: bw.bw_method(bw.select(X)), r"b\.h"),
    ],
)
def test_invalid_arguments_raise_error(call, expected_message):
    with pytest.raises(bw.BandwiseError, match=expected_message):
        call()
