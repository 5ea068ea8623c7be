"""The compiled loops of the normal mixture, against direct formulas."""

import numpy as np
import pytest
from numpy.random import default_rng
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

from bandwise._models.normal_mixture.compression import build_cell_tree, compress_points
from bandwise._models.normal_mixture.em import CovariancePrior, run_em
from bandwise._models.normal_mixture.stacking import compute_stacking_weights
from bandwise._models.normal_mixture.training import TrainingPoints
from bandwise._models.normal_mixture.warp import ColumnWarp
from bandwise._numerics.gaussian_mixture import GaussianMixtureParameters
from bandwise._numerics.normal_components import compute_log_sum, factor_components
from bandwise._support import Axis


def draw_mixture(k, p, rng):
    roots = rng.normal(size=(k, p, p)) / 3 + 2 * np.eye(p)
    return GaussianMixtureParameters(
        rng.dirichlet(np.ones(k)), rng.normal(size=(k, p)), roots @ roots.mT
    )


def compute_log_terms(mixture, points):
    return np.array(
        [
            np.log(w) + stats.multivariate_normal(m, c).logpdf(points).reshape(-1)
            for w, m, c in zip(*mixture, strict=True)
        ]
    )


@pytest.mark.parametrize(("k", "p", "count"), [(1, 1, 1), (3, 2, 128), (4, 5, 129), (60, 2, 9000)])
def test_log_sum_matches_scipy(k, p, count):
    rng = default_rng(count)
    mixture, points = draw_mixture(k, p, rng), rng.standard_cauchy((count, p))
    expected = special.logsumexp(compute_log_terms(mixture, points), axis=0)
    assert_allclose(compute_log_sum(factor_components(mixture), points.T), expected, rtol=1e-10)


@pytest.mark.parametrize(("p", "count"), [(2, 100), (3, 300)])
def test_em_step_matches_direct_formulas(p, count):
    rng = default_rng(p)
    start, points, counts = draw_mixture(3, p, rng), rng.normal(size=(count, p)), rng.random(count)
    images, background = np.array([points, 1 - points]), np.full(count, 1e-5)
    terms = np.exp([compute_log_terms(start, image) for image in images])
    weights = (
        (terms / (terms.sum(axis=(0, 1)) + background) * counts).transpose(1, 0, 2).reshape(3, -1)
    )
    prior = CovariancePrior(np.zeros((p, p)), 0.0, 0.0, np.zeros(p), np.full(p, np.inf))
    fitted, densities = run_em(images.mT.copy(), counts, background, prior, start, 1, 0.0)
    stacked = images.reshape(-1, p)
    assert_allclose(fitted.weights, weights.sum(axis=1) / weights.sum(), rtol=1e-6)
    assert_allclose(fitted.means, [np.average(stacked, 0, w) for w in weights], atol=1e-6)
    assert_allclose(
        fitted.covariances, [np.cov(stacked.T, aweights=w, ddof=0) for w in weights], atol=1e-6
    )
    expected = sum(np.exp(compute_log_terms(fitted, image)).sum(axis=0) for image in images)
    assert_allclose(densities, expected, atol=1e-7)


def test_stacking_weights_match_general_optimizer():
    rng = default_rng(0)
    x = rng.standard_t(5, 2000)
    logs, penalties = (
        stats.norm.logpdf(x, scale=np.array([[0.7], [1.0], [1.5], [3.0]])),
        np.arange(4.0),
    )

    def compute_loss(weights):
        return weights @ penalties - np.log(weights @ np.exp(logs)).sum()

    best = optimize.minimize(lambda u: compute_loss(special.softmax(u)), np.zeros(4)).fun
    assert compute_loss(compute_stacking_weights(logs, np.ones(2000), penalties)) < best + 0.3


@pytest.mark.parametrize("p", [3, 4])  # with and without mirror images
def test_compression_preserves_weights_and_moments(p):
    rng = default_rng(0)
    points, weights, folds = (
        rng.normal(size=(50_000, p)),
        rng.random(50_000),
        rng.integers(0, 6, 50_000, np.int8),
    )
    tree = build_cell_tree(points[:5000], np.zeros(p), np.ones(p), 9)
    compressed = compress_points(TrainingPoints(points, weights, folds), tree)
    assert len(compressed.points) <= 12 * 512
    assert_allclose(np.bincount(compressed.folds, compressed.weights), np.bincount(folds, weights))
    assert_allclose(
        np.cov(compressed.points.T, aweights=compressed.weights),
        np.cov(points.T, aweights=weights),
        atol=0.04,
    )


@pytest.mark.parametrize(
    "warp",
    [
        ColumnWarp(Axis(0, 3), 1.0, 2.0),
        ColumnWarp(Axis(0), 0.2, 0.5, asinh_width=0.3, asinh_reach=2.0),
        ColumnWarp(Axis(0), 1.0, 2.0, softness=0.4, bound_inset=0.01),
        ColumnWarp(Axis(0, 3), 1.0, 2.0, softness=2.0, bound_inset=0.01),
    ],
)
def test_warp_inverse_and_derivatives_are_consistent(warp):
    x, step = np.linspace(0.1, 2.9, 15), 1e-4
    (low, low_log), (latent, log_slope), (high, high_log) = (
        warp.transform_values(x + shift) for shift in (-step, 0, step)
    )
    assert_allclose(warp.invert_values(latent), x)
    assert_allclose(np.exp(log_slope), (high - low) / (2 * step), rtol=1e-5)
    differences = (high_log - low_log) / (2 * step), (high_log + low_log - 2 * log_slope) / step**2
    assert_allclose(warp.differentiate_log_slope(x), differences, rtol=1e-4, atol=1e-5)
