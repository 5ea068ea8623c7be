"""The compiled loops and the steps of the adaptive estimate, against dense or direct references."""

import itertools
import math

import numpy as np
import pytest
from scipy.optimize import isotonic_regression

from bandwise._models.log_spline.bins import build_bin_edges
from bandwise._models.log_spline.modes import remove_negligible_modes
from bandwise._models.log_spline.sample import ContinuousSample, Rounding, sum_intervals
from bandwise._numerics.piecewise import PiecewiseCubic, interpolate_cubics
from bandwise._numerics.state_space import SmoothingProblem, fit_smoothing_splines


def apply_link(values, softness):
    """Return the rates, and the derivatives of their logarithms."""
    if not softness:
        return np.exp(values), 1.0
    root = np.hypot(values, 2 * softness)
    return (values + root) / 2, 1 / root


def fit_dense_spline(counts, exposures, centers, settings, log_rates, tau, updates):
    """Run the same iterations in the truncated power basis, with explicit inverses."""
    order, window, threshold, softness = settings
    values = np.exp(log_rates) - softness**2 / np.exp(log_rates) if softness else log_rates
    distances = centers[:, None] - centers
    increments = (distances > 0) * distances ** (order - 1) / math.factorial(order - 1)
    design = np.hstack([np.vander(centers - centers[0], order), increments])
    for iteration in range(updates + 2):
        rates, slopes = apply_link(values, softness)
        weights, scores = exposures * rates * slopes**2, (counts - exposures * rates) * slopes
        hessian = design.T * weights @ design + np.diag(np.r_[np.zeros(order), 1 / tau])
        covariance = np.linalg.inv(hessian)
        coefficients = covariance @ design.T @ (scores + weights * values)
        values = np.minimum(design @ coefficients, values + 2)
        degrees = 1 - covariance.diagonal()[order:] / tau
        penalties = coefficients[order:] ** 2 / tau
        if iteration < updates:
            lengths = np.log1p((degrees + np.r_[0, degrees[:-1]]) / (2 * window)).cumsum()
            kernel = np.exp(-np.abs(lengths[:, None] - lengths))
            factors = kernel @ penalties / (threshold * kernel @ degrees)
            tau = tau * factors.clip(0.2, 5 if threshold >= 1 else 1)
    log_determinant = np.linalg.slogdet(hessian[order:, order:] * tau)[1]
    variances = np.einsum("ij,jk,ik->i", design, covariance, design)
    rates, slopes = apply_link(values, softness)
    return np.log(rates), variances * slopes**2, (penalties.sum() + log_determinant) / 2


@pytest.mark.parametrize("histogram_count", [1, 17])  # 17 are divided between threads
def test_state_space_fits_match_dense_linear_algebra(histogram_count):
    rng = np.random.default_rng(0)
    orders = np.array([1, 2, 3, 1, 2, 3, 2, 3])
    windows = np.array([1.0] * 3 + [math.inf] * 5)
    thresholds = np.array([1.5] * 3 + [1.0] * 3 + [0.5] * 2)
    softnesses = np.array([0, 0, 0, 0, 0, 0, 0.03, 5.0])
    offsets = np.r_[0, rng.integers(20, 30, histogram_count).cumsum()]
    widths = rng.uniform(0.5, 1.5, (offsets[-1], 8))
    centers = widths.cumsum(axis=0) - widths / 2
    counts = rng.poisson(20 * np.exp(np.sin(np.arange(offsets[-1]) / 3))).astype(float)
    start, tau = np.full(widths.shape, 3.0), rng.uniform(0.01, 0.02, widths.shape)
    steps = np.diff(centers, axis=0, append=0)
    steps[-1] = 0
    problem = SmoothingProblem(
        offsets, counts, widths, steps, orders, windows, thresholds, softnesses
    )

    result = fit_smoothing_splines(problem, start, tau, 5)

    for index, lane in itertools.product({0, histogram_count - 1}, range(8)):
        bins = slice(*offsets[index : index + 2]), lane
        settings = orders[lane], windows[lane], thresholds[lane], softnesses[lane]
        log_rates, variances, complexity = fit_dense_spline(
            counts[bins[0]], widths[bins], centers[bins], settings, start[bins], tau[bins], 5
        )
        np.testing.assert_allclose(result.log_rates[bins], log_rates, rtol=1e-6)
        np.testing.assert_allclose(result.variances[bins], variances, rtol=1e-6)
        np.testing.assert_allclose(result.complexities[index, lane], complexity, rtol=1e-6)


@pytest.mark.parametrize("distribution", ["standard_cauchy", "random"])
def test_piecewise_cubic_matches_binary_search(distribution):
    rng = np.random.default_rng(0)
    knots = np.sort(getattr(rng, distribution)(200))
    points = np.r_[knots, np.nextafter(knots, -np.inf), rng.standard_cauchy(70_000), -1e300, 1e300]
    coefficients = rng.normal(size=(199, 4))
    cubic = PiecewiseCubic.from_knots(knots, coefficients)

    intervals = knots[1:-1].searchsorted(points, "right")
    np.testing.assert_array_equal(cubic.table.find_intervals(points), intervals)
    np.testing.assert_array_equal(
        cubic.table.count_by_interval(points), np.bincount(intervals, minlength=199)
    )
    fractions = ((points - knots[intervals]) / np.diff(knots)[intervals])[:-2]
    expected = (coefficients[intervals[:-2]] * fractions[:, None] ** np.arange(4)).sum(axis=1)
    np.testing.assert_allclose(cubic.compute_values(points[:-2]), expected, 1e-9)


def test_interpolant_reproduces_a_parabola_and_does_not_overshoot_a_step():
    knots = np.random.default_rng(0).uniform(0.5, 1.5, 20).cumsum()
    points = np.linspace(knots[1], knots[-2], 500)
    parabola = PiecewiseCubic.from_knots(
        knots, interpolate_cubics(knots, (knots + 5) ** 2)
    ).compute_values(points)
    np.testing.assert_allclose(parabola, (points + 5) ** 2, rtol=1e-12)
    step = PiecewiseCubic.from_knots(
        knots, interpolate_cubics(knots, 1.0 * (knots > 10))
    ).compute_values(points)
    assert np.diff(step).min() >= 0
    assert (step.min(), step.max()) == (0, 1)


def test_intervals_are_divided_between_bins_by_overlap():
    rng = np.random.default_rng(0)
    low, edges, sums = rng.uniform(0, 8, 50), np.linspace(0, 10, 14), rng.random((2, 50))
    high = low + rng.uniform(0.01, 2, 50)
    overlaps = np.minimum(high[:, None], edges[1:]) - np.maximum(low[:, None], edges[:-1])
    expected = sums / (high - low) @ overlaps.clip(0)
    np.testing.assert_allclose(sum_intervals(low, high, sums, edges), expected)


def test_bins_are_graded_across_a_wide_gap():
    rng = np.random.default_rng(0)
    x = np.r_[rng.normal(0, 1, 500), rng.normal(1e9, 1, 500)]
    edges = build_bin_edges(ContinuousSample.from_values(x), -1e8, 2e9, None)
    widths = np.diff(edges)
    assert len(widths) < 1000
    assert np.abs(np.diff(np.log(widths))).max() < 0.25
    assert widths[edges.searchsorted([0, 1e9])].max() < 0.2


def test_bin_edges_avoid_rounding_levels_that_were_not_observed():
    rounding = Rounding(np.array([-0.5, 9.5]), np.array([0.5, 10.5]), step=1.0)
    snapped = rounding.snap_edges(np.array([-3.2, 0.1, 4.9, 12.4]))
    np.testing.assert_array_equal(snapped, [-3.5, 0.5, 4.5, 12.5])


def test_negligible_modes_are_leveled_and_others_kept():
    densities = np.array([1.0, 50, 100, 40, 2, 2.5, 1, 0.1, 30, 0.1])
    leveled = remove_negligible_modes(densities, np.ones(10), is_periodic=False)
    expected = densities.copy()
    expected[3:7] = isotonic_regression(densities[3:7], increasing=False).x
    np.testing.assert_allclose(leveled, expected, rtol=1e-3)
    rolled = remove_negligible_modes(np.roll(densities, 5), np.ones(10), is_periodic=True)
    np.testing.assert_allclose(rolled, np.roll(expected, 5), rtol=1e-3)


def test_leveled_plateau_is_strictly_monotone_and_keeps_its_mass():
    positions = np.linspace(-3, 6, 200)
    densities = np.exp(-(positions**2) / 2) + 0.4 * np.exp(-((positions - 3) ** 2) / 2)
    leveled = remove_negligible_modes(densities, np.full(200, 0.2), is_periodic=False)
    assert np.count_nonzero(np.diff(np.sign(np.diff(leveled)))) == 1
    assert leveled.sum() == pytest.approx(densities.sum(), rel=0.03)


def test_leveling_a_plateau_keeps_an_adjacent_jump_sharp():
    densities = np.r_[np.ones(200), np.full(200, 4.0)] * (1 + 1e-5 * np.cos(np.arange(400) / 30))
    densities[:200] *= np.linspace(1.001, 1, 200)
    leveled = remove_negligible_modes(densities, np.full(400, 100.0), is_periodic=False)
    np.testing.assert_allclose(leveled, densities, rtol=2e-3)
