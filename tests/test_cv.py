"""`cv` is the paper's criterion, to 1e-10 of its first term up to 2,000 rows and 1e-6 above."""

import numpy as np
import pytest
import reference
from numpy.random import default_rng

import bandwise as bw

SUPPORTS = [{}, {"bounds": (0, None)}, {"bounds": (None, 1)}, {"bounds": (0, 1)}, {"period": 1}]


@pytest.mark.parametrize("kernel", reference.KERNELS)
@pytest.mark.parametrize("support", SUPPORTS)
@pytest.mark.parametrize("weights", [None, default_rng(1).lognormal(size=30)])
def test_exact_score_matches_direct_sums(kernel, support, weights):
    x, counts = np.round(default_rng(0).beta(0.7, 2, 30), 2), default_rng(2).integers(0, 3, 30)
    repeated = None if weights is None else weights.repeat(counts)
    for h in (0.001, 0.07, 0.9):
        first, cross = reference.compute_cv_terms(x.repeat(counts), h, kernel, repeated, **support)
        actual = bw.cv(x, h, kernel=kernel, weights=weights, counts=counts, **support)
        assert actual == pytest.approx(first - cross, abs=1e-10 * first)


@pytest.mark.parametrize("kernel", reference.KERNELS)
@pytest.mark.parametrize("support", SUPPORTS)
@pytest.mark.parametrize("weighted", [False, True])
def test_binned_score_matches_exact_score(kernel, support, weighted):
    """The rows share few values, so that counts give the same score pair by pair."""
    x = (
        default_rng(0).beta(0.7, 2, 60)
        if support
        else np.r_[default_rng(0).standard_cauchy(59), 1e200]
    )
    counts, weights = (
        default_rng(1).integers(1, 200, 60),
        default_rng(2).lognormal(size=60) if weighted else None,
    )
    repeated = weights.repeat(counts) if weighted else None
    for h in (1e-5, 0.03, 0.9):
        exact = bw.cv(x, h, kernel=kernel, weights=weights, counts=counts, **support)
        actual = bw.cv(x.repeat(counts), h, kernel=kernel, weights=repeated, **support)
        assert actual == pytest.approx(exact, rel=1e-6)


@pytest.mark.parametrize(("n", "tolerance"), [(2000, 1e-10), (2001, 1e-6)])
def test_score_is_accurate_on_both_sides_of_binning_threshold(n, tolerance):
    x = default_rng(0).standard_cauchy(n)
    first, cross = reference.compute_cv_terms(x, 0.2)
    assert bw.cv(x, 0.2) == pytest.approx(first - cross, abs=tolerance * first)


def test_log_transform_scores_logarithms():
    x = default_rng(0).normal(size=50)
    assert bw.cv(np.exp(x), 0.4, transform="log") == pytest.approx(
        reference.compute_cv_score(x, 0.4), rel=1e-10
    )
