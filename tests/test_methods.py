"""The named methods follow their definitions, and all methods work with all options."""

import math

import numpy as np
import pytest
import reference
from numpy.polynomial.hermite_e import hermeval
from numpy.random import default_rng
from scipy import optimize, special, stats

import bandwise as bw

ROUGHNESS = 1 / (2 * math.sqrt(math.pi))
METHODS = ["auto", "lscv", "sj", "plugin", "isj", "bcv", "scv", "mlcv", "silverman", "scott"]


def estimate_psi(x, order, g):
    """Return the absolute mean of the Gaussian's derivative over all pairs."""
    z = (x[:, None] - x) / g
    return abs(np.mean(hermeval(z, [0] * order + [1]) * np.exp(-z * z / 2))) / (
        math.sqrt(2 * math.pi) * g ** (order + 1)
    )


def estimate_psi_in_two_stages(x, order, scale):
    r = order + 4
    value = math.factorial(r) / math.factorial(r // 2) / math.sqrt(math.pi) / (2 * scale) ** (r + 1)
    for r in (order + 2, order):
        value = estimate_psi(
            x, r, (2 * estimate_psi(np.zeros(1), r, 1) / value / len(x)) ** (1 / (r + 3))
        )
    return value


def estimate_robust_scale(x, normal_iqr=1.349):
    return min(x.std(ddof=1), stats.iqr(x) / normal_iqr)


def select_sj(x):
    n, s = len(x), estimate_robust_scale(x)
    ratio = estimate_psi(x, 4, 1.24 * s * n ** (-1 / 7)) / estimate_psi(
        x, 6, 1.23 * s * n ** (-1 / 9)
    )

    def compute_residual(h):
        return (
            h**5 * n * n / (n - 1) * estimate_psi(x, 4, 1.357 * (ratio * h**5) ** (1 / 7))
            - ROUGHNESS
        )

    return optimize.brentq(compute_residual, 0.02, 3)


def select_isj(x):
    def compute_residual(h):
        value = estimate_psi(x, 14, math.sqrt(2) * h)
        for s in range(6, 1, -1):
            constant = (1 + 0.5 ** (s + 0.5)) / 3 * 2 * estimate_psi(np.zeros(1), 2 * s, 1)
            value = estimate_psi(
                x, 2 * s, math.sqrt(2) * (constant / len(x) / value) ** (1 / (3 + 2 * s))
            )
        return h - (ROUGHNESS / len(x) / value) ** 0.2

    return optimize.brentq(compute_residual, 0.02, 0.8 * x.std())


def select_bcv(x):
    def compute_score(h):
        pairs = estimate_psi(x, 4, math.sqrt(2) * h) - estimate_psi(
            np.zeros(1), 4, math.sqrt(2) * h
        ) / len(x)
        return ROUGHNESS / len(x) / h + h**4 / 4 * pairs

    return reference.find_global_minimum(
        compute_score, 0.05, 1.144 * x.std(ddof=1) * len(x) ** -0.2, 30
    )[0]


def select_scv(x):
    n, s = len(x), x.std(ddof=1)
    c = (441 / 64 / math.pi) ** (1 / 18) * (4 * math.pi) ** -0.2 * n ** (-23 / 45)
    c *= estimate_psi_in_two_stages(x, 4, s) ** -0.4 * estimate_psi_in_two_stages(x, 8, s) ** (
        -1 / 9
    )

    def compute_score(h):
        terms = [estimate_psi(x, 0, math.sqrt(k * h * h + 2 * (c / h / h) ** 2)) for k in range(3)]
        return ROUGHNESS / n / h + np.dot(terms, [1, -2, 1])

    return reference.find_global_minimum(compute_score, 0.1, 1, 20)[0]


def select_mlcv(x):
    squares = (x[:, None] - x) ** 2 + np.diag(np.full(len(x), np.inf))
    return reference.find_global_minimum(
        lambda h: math.log(h) - special.logsumexp(-squares / 2 / h / h, axis=1).mean(), 0.02, 3, 30
    )[0]


REFERENCE_SELECTORS = {
    "sj": select_sj,
    "plugin": lambda x: (
        (ROUGHNESS / len(x) / estimate_psi_in_two_stages(x, 4, estimate_robust_scale(x))) ** 0.2
    ),
    "isj": select_isj,
    "bcv": select_bcv,
    "scv": select_scv,
    "mlcv": select_mlcv,
    "silverman": lambda x: 0.9 * estimate_robust_scale(x, 1.34) * len(x) ** -0.2,
    "scott": lambda x: x.std(ddof=1) * len(x) ** -0.2,
}


@pytest.mark.parametrize("method", REFERENCE_SELECTORS)
@pytest.mark.parametrize(
    "x",
    [
        default_rng(0).normal(size=120),
        default_rng(1).gamma(2, size=150),
        default_rng(2).normal(size=150) + [0, 0, 5] * 50,
    ],
    ids=["normal", "skewed", "bimodal"],
)
def test_method_matches_direct_definition(method, x):
    assert bw.select(x, method).h == pytest.approx(REFERENCE_SELECTORS[method](x), rel=0.003)


def test_bcv_finds_minimum_within_last_scan_step():
    """R's bw.bcv(x, nb = 50000, tol = 1e-7) gives this value; the search ends at 0.307."""
    b = bw.select(default_rng(700).normal(size=700), "bcv")
    assert (b.h, b.notes) == (pytest.approx(0.288827, rel=0.003), ())


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("kernel", reference.KERNELS)
@pytest.mark.parametrize("support", ["line", "one_bound", "two_bounds", "circle"])
def test_every_method_kernel_and_support_is_equivariant(method, kernel, support):
    x = default_rng(3).beta(2, 6, 150)

    def select_transformed(a, shift, weights):
        options = {
            "line": {},
            "one_bound": {"bounds": (shift, None) if a > 0 else (None, shift)},
            "two_bounds": {"bounds": sorted([shift, shift + a])},
            "circle": {"period": abs(a)},
        }[support]
        return bw.select(a * x + shift, method, kernel=kernel, weights=weights, **options).h

    if kernel not in reference.SECOND_ORDER_KERNELS and method not in ("auto", "lscv", "plugin"):
        with pytest.raises(bw.BandwiseError, match="second-order"):
            select_transformed(1, 0, None)
        return
    for weights in (None, default_rng(4).lognormal(0, 0.5, 150)):
        h = select_transformed(1, 0, weights)
        assert 0.005 < h < 0.5
        assert select_transformed(-37, 25, weights) / 37 == pytest.approx(h, rel=0.01)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("n", [500, 20_000])
@pytest.mark.parametrize("kind", ["rounded", "repeated", "zeros"])
def test_ties_preserve_bandwidth_for_every_method(method, n, kind):
    x = default_rng(5).normal(size=n)
    tied = {"rounded": x.round(1), "repeated": x.repeat(3), "zeros": np.r_[x, np.zeros(n)]}[kind]
    assert 0.6 < bw.select(tied, method).h / bw.select(x, method).h < 1.6
