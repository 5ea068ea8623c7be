import math
import pickle

import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from bandwise import BandwiseError, lab, theory

# The reference values put a compact kernel on [-1, 1], where its variance is this.
VARIANCE = {"epanechnikov": 1 / 5, "biweight": 1 / 7, "triweight": 1 / 9}
# Density, kernel; c0, c3, sigma0^2, sigmac^2, sigma0c; (2.8), correlation, P, both mean excesses.
REFERENCE = """
normal gaussian 1.05922384 1.18686639 0.256659675 0.587406589 -0.331433471
    -0.235284168 -0.853587679 0.281843196 0.108124924 0.247461128
normal epanechnikov 2.34491436 0.232669951 0.0520757626 0.193915515 -0.0690039407
    -1.27465689 -0.686672722 0.254715986 0.111909085 0.416718003
normal biweight 2.77793668 0.166599978 0.0370016926 0.101252832 -0.0490486737
    -1.76716616 -0.801332736 0.270764884 0.111049512 0.303880086
normal triweight 3.15448080 0.129956227 0.0287103664 0.0731166227 -0.0378711639
    -2.24240714 -0.826573017 0.273728388 0.110461681 0.281312503
normal gaussian4 1.08344573 3.36868091 0.938418329 1.58555726 -1.09545036
    -0.0965323662 -0.898056158 0.327269483 0.139285726 0.235338001
mw6 gaussian 0.834398341 2.42797816 0.507142632 1.06808619 -0.633958264
    -0.107540268 -0.861375386 0.295124124 0.104437231 0.219953830
mw6 epanechnikov 1.84719468 0.475974015 0.102405322 0.342964165 -0.131115347
    -0.578744720 -0.699629147 0.267044826 0.107574488 0.360276144
mw6 biweight 2.18830588 0.340814361 0.0728401124 0.181809421 -0.0932716756
    -0.802997153 -0.810506092 0.283615075 0.106861859 0.266727934
mw6 triweight 2.48492664 0.265852065 0.0565597705 0.131872351 -0.0720963943
    -1.02007820 -0.834800791 0.286788077 0.106374518 0.248018293
mw6 gaussian4 0.755962697 9.91699883 2.40570955 3.98513210 -2.78896563
    -0.0283584596 -0.900741566 0.330993804 0.121292217 0.200924300
plane gaussian 1.00000000 0.954929659 0.0623875807 0.151043616 -0.0797435242
    -0.0874485597 -0.821476540 0.285070024 0.0326660609 0.0790862526
"""


@pytest.mark.parametrize(
    "row", np.reshape(REFERENCE.split(), (-1, 12)).tolist(), ids=lambda row: "-".join(row[:2])
)
def test_reference_values(row):
    name, kernel, *expected = row
    f = stats.multivariate_normal([0, 0]) if name == "plane" else lab.density(name)
    limits, v = theory.limits(f, kernel=kernel), VARIANCE.get(kernel, 1)
    constants = v * np.array([limits.c3, limits.sigma0_sq, limits.sigmac_sq, limits.sigma0c])
    limit_values = [
        limits.correlation,
        limits.p_cv_wins,
        limits.excess_h0.mean(),
        limits.excess_cv.mean(),
    ]
    actual = [limits.c0 / math.sqrt(v), *constants, limits.covariance / v, *limit_values]
    assert actual == pytest.approx(list(map(float, expected)), rel=2e-8)


def test_conditions_and_rates():
    limit_values = {
        kernel: theory.limits(stats.norm(), kernel=kernel) for kernel in reference.KERNELS
    }
    assert [k for k, limits in limit_values.items() if limits.meets_2_1] == [
        "biweight",
        "triweight",
    ]
    assert [k for k, limits in limit_values.items() if not limits.meets_2_7] == [
        "epanechnikov",
        "biweight",
    ]
    assert (limit_values["gaussian"].rate, limit_values["gaussian4"].rate) == (3 / 10, 1 / 6)
    assert theory.limits(stats.multivariate_normal([0, 0])).rate == 1 / 3
    assert "does not meet condition (2.1)" in str(limit_values["gaussian"])
    assert pickle.loads(pickle.dumps(limit_values["triweight"])) == limit_values["triweight"]


@pytest.mark.parametrize("p", [1, 2, 3, 7])
def test_the_standard_normal_in_any_dimension(p):
    expected = [(1 + 2 / p) / a**2 * (2 * math.pi * a) ** (-p / 2) for a in (2, 3, 4)]
    assert theory.kernel_constants("gaussian", p)[1:] == pytest.approx(expected, rel=1e-12)
    r = (4 * math.pi) ** (-p / 2)
    variance = (2 * math.pi) ** -p * 3 ** (-p / 2) * (2 * p + 4 * p * p) / 9 - (p * r / 2) ** 2
    actual = lab.NormalMixture([1], [[0] * p], [1]).functionals(2)
    assert actual == pytest.approx((r, p * (p + 2) * r / 4, variance), rel=1e-12)


@pytest.mark.parametrize("kernel", ["triweight", "gaussian4"])
def test_product_kernels_against_a_grid(kernel):
    from scipy.signal import fftconvolve

    z, step = np.linspace(-8, 8, 401, retstep=True)

    def evaluate_product_kernel(h):
        return np.outer(*[reference.evaluate_kernel(kernel, z / h) / h] * 2)

    w = -(evaluate_product_kernel(1 + 1e-5) - evaluate_product_kernel(1 - 1e-5)) / 2e-5 / 2
    kw = fftconvolve(evaluate_product_kernel(1), w, "same") * step**2
    expected = [(a * b).sum() * step**2 for a, b in ((w, w), (w, kw), (kw, kw))]
    assert theory.kernel_constants(kernel, 2)[1:] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("order", [2, 4, 6])
def test_a_correlated_mixture_against_spectral_derivatives(order):
    covariances = [[[1, 0.5], [0.5, 1]], [[0.3, -0.1], [-0.1, 0.5]]]
    f = lab.NormalMixture([0.6, 0.4], [[0, 0], [1, -1]], covariances)
    z, step = np.linspace(-9, 9, 128, retstep=True)
    values = f.pdf(np.stack(np.meshgrid(z, z), axis=-1))
    t = (2j * np.pi * np.fft.fftfreq(128, step)) ** order
    derivative = np.fft.ifft2(np.fft.fft2(values) * np.add.outer(t, t)).real
    mean = (derivative * values).sum() * step**2
    integrands = [values**2, derivative**2, (derivative - mean) ** 2 * values]
    assert f.functionals(order) == pytest.approx([g.sum() * step**2 for g in integrands], rel=1e-8)


@pytest.mark.parametrize("order", [2, 4, 6])
def test_differences_agree_with_the_closed_form(order):
    numeric = lab.Mixture([1, 1], [stats.norm(-1, 2 / 3), stats.norm(1, 2 / 3)])
    exact = lab.marron_wand(6).functionals(order)
    assert numeric.functionals(order) == pytest.approx(exact, rel=1e-6)


@pytest.mark.parametrize(
    ("f", "curvature", "tolerance"),
    [
        (stats.cauchy(), 3 / (4 * math.pi), 1e-7),
        (stats.logistic(), 1 / 42, 1e-7),
        (stats.logistic(1e3, 1e-2), 1e10 / 42, 1e-6),
        (stats.gamma(5), 3 / 256, 1e-6),
        (stats.beta(3, 3), 720, 1e-4),  # its second derivative jumps at both ends
    ],
)
def test_scipy_distributions(f, curvature, tolerance):
    assert 4 * theory.limits(f).c2 == pytest.approx(curvature, rel=tolerance)


@pytest.mark.parametrize(
    "f", [stats.uniform(), stats.expon(), stats.laplace(), stats.triang(0.3), stats.gamma(2.5)]
)
def test_missing_derivative_raises_error(f):
    with pytest.raises(BandwiseError, match="square-integrable derivatives"):
        theory.limits(f)


@pytest.mark.parametrize(
    ("f", "expected_message"),
    [
        (stats.poisson(3), "continuous scipy distribution"),
        (stats.gamma, "frozen"),
        ([1.0, 2.0], "must be a known density"),
        (stats.norm(0, -1), "not one valid distribution"),
        (stats.norm([0, 1]), "not one valid distribution"),
        (stats.norm(0, 1e-100), "Rescale"),
        (stats.norm(0, 1e200), "Rescale"),
        (stats.chi2(1), "no finite integral"),
        (stats.arcsine(), "no finite integral"),
        (stats.vonmises(4), "not to 1"),
    ],
)
def test_invalid_density_raises_error(f, expected_message):
    with pytest.raises(BandwiseError, match=expected_message):
        theory.limits(f)


@given(st.floats(-1e3, 1e3), st.floats(1e-6, 1e6), st.sampled_from(reference.KERNELS))
def test_limits_are_equivariant(shift, scale, kernel):
    base, transformed = (
        theory.limits(stats.norm(*a), kernel=kernel) for a in ((0, 1), (shift, scale))
    )
    assert transformed.c0 == pytest.approx(scale * base.c0)
    assert transformed.var_cv == pytest.approx(scale**2 * base.var_cv)
    assert transformed.p_cv_wins == pytest.approx(base.p_cv_wins)


@pytest.mark.parametrize(("p", "kernel"), [(1, "gaussian"), (1, "gaussian4"), (3, "biweight")])
def test_relative_spreads_are_the_limits_on_a_log_scale(p, kernel):
    f, n = lab.NormalMixture([1, 2], [[0] * p, [1] * p], [1, 0.5]), 1e4
    limits = theory.limits(f, kernel=kernel)
    h0 = limits.c0 * n ** (-1 / (2 * limits.order + p))
    spreads = theory.relative_spreads(h0, f.functionals(limits.order), kernel=kernel, p=p)
    expected = np.sqrt([limits.var_ise, limits.var_cv]) * n**-limits.rate / h0
    assert spreads == pytest.approx((*expected, limits.correlation))
