"""The compiled kernel sums accept any power of a polynomial kernel."""

import numpy as np
import pytest

from bandwise._kernels.polynomial import PolynomialKernel
from bandwise._numerics.direct_sum import SortedSample
from bandwise._numerics.grid_scatter import scatter_kernels_to_grid
from bandwise._numerics.kd_tree import KdTree, ProductKernelParameters

POWERS = [1, 3, 4, 7]


def compute_profile(z, power):
    """Return K(z) / K(0) for the unit-variance kernel proportional to (1 - u^2)^power."""
    return np.maximum(1 - z**2 / (2 * power + 3), 0) ** power


@pytest.mark.parametrize("power", POWERS)
def test_univariate_sum_matches_definition(power):
    kernel = PolynomialKernel("test", power=power)
    values, points = np.random.default_rng(0).normal(size=50), np.linspace(-3, 3, 9)
    sums = SortedSample.from_values(values, np.empty(0), 50.0).compute_kernel_sums(
        points, 0.4, kernel
    )
    expected = compute_profile((points[:, None] - values) / 0.4, power).mean(axis=1)
    np.testing.assert_allclose(sums / kernel.peak, expected, atol=1e-12)


@pytest.mark.parametrize("power", POWERS)
def test_tree_and_grid_sums_match_definition(power):
    values, weights = np.random.default_rng(0).normal(size=(400, 2)), np.ones(400)
    bandwidths, identity = np.array([0.3, 0.5]), np.array([[1.0, 0.0]])
    kernel = ProductKernelParameters.from_kernel(
        PolynomialKernel("test", power=power), bandwidths, np.full(2, np.inf), [identity] * 2
    )
    axes = [np.linspace(-2, 2, 7), np.linspace(-1, 3, 5)]
    points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 2)
    expected = compute_profile((points[:, None] - values) / bandwidths, power).prod(2).sum(1)

    tree = KdTree.build_balanced(values, weights, bandwidths)
    tree_sums = np.exp(tree.compute_log_sums(points, kernel, 1e-12) - kernel.log_peak)
    grid_sums = scatter_kernels_to_grid(values, weights, axes, kernel, kernel.radius)
    np.testing.assert_allclose(tree_sums, expected, rtol=1e-9)
    np.testing.assert_allclose(grid_sums.ravel(), expected, rtol=1e-9)
