"""Each kernel's methods agree with its definition and with each other."""

import pickle

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose
from scipy import integrate, stats

from bandwise._kernels import get_kernel

Z = np.linspace(-12, 12, 48_001)


@pytest.mark.parametrize("name", reference.KERNELS)
def test_kernel_methods_match_numerical_integration(name):
    kernel, values = get_kernel(name), reference.evaluate_kernel(name, Z)
    assert_allclose(kernel.pdf(Z), values, atol=1e-14)
    assert_allclose(
        kernel.self_convolution(Z), reference.evaluate_self_convolution(name, Z), atol=1e-12
    )
    assert_allclose(kernel.cdf(Z), integrate.cumulative_trapezoid(values, Z, initial=0), atol=1e-7)
    u = np.array([0, 1e-4, 0.5, 0.66, 0.9, 3, 20])
    assert_allclose(
        kernel.compute_fourier_transform(u),
        np.trapezoid(np.cos(u[:, None] * Z) * values, Z),
        atol=1e-7,
    )
    assert kernel.moment == pytest.approx(np.trapezoid(Z**kernel.order * values, Z))
    assert kernel.roughness == pytest.approx(np.trapezoid(values**2, Z))
    assert np.abs(values[kernel.cutoff_radius < Z]).max() < 1e-8 * kernel.peak
    assert pickle.loads(pickle.dumps(kernel)) is kernel


@pytest.mark.parametrize("name", reference.SECOND_ORDER_KERNELS)
def test_draws_follow_the_kernel(name):
    kernel = get_kernel(name)
    assert stats.kstest(kernel.sample(np.random.default_rng(0), 50_000), kernel.cdf).pvalue > 0.01
