import pickle
from itertools import pairwise

import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import bandwise as bw
from bandwise import BandwiseError, lab

X = np.array([-1.3, -0.4, 0.1, 0.5, 1.7])
Y = np.array([(-1, 0.5), (0, 0), (0.3, -0.8), (1.2, 0.9)])
NORMAL, BIMODAL = lab.marron_wand(1), lab.marron_wand(6)
BIVARIATE_NORMAL = stats.multivariate_normal([0, 0])
BIVARIATE_MIXTURE = lab.NormalMixture(
    [0.6, 0.4], [[0, 0], [1, -1]], [[[1, 0.5], [0.5, 1]], np.diag([0.25, 0.5])]
)


def build_gauss_rule(edges, size=12):
    nodes, weights = np.polynomial.legendre.leggauss(size)
    edges = np.unique(edges)
    half = np.diff(edges)[:, None] / 2
    return (edges[:-1, None] + half * (nodes + 1)).ravel(), (half * weights).ravel()


def integrate_squared_error(x, h, pdf, roughness, kernel="gaussian", breaks=(), weights=None):
    """The definition, by a Gauss rule between all the kinks."""
    radius = h * reference.KERNEL_RADII.get(kernel, 9)
    t, w = build_gauss_rule(np.r_[(x[:, None] + radius * np.linspace(-1, 1, 9)).ravel(), breaks])
    estimate = reference.compute_pdf(x, h, t, kernel, weights)
    return w @ (estimate * (estimate - 2 * pdf(t))) + roughness


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (lambda h: lab.ise(X, h, NORMAL), (0.0510490218839, 0.00885428259431, 0.0239266929929)),
        (lambda h: lab.ise(X, h, BIMODAL), (0.0964753202156, 0.0340383889568, 0.0175992058414)),
        (
            lambda h: lab.ise(Y, h, BIVARIATE_NORMAL),
            (0.211976445319, 0.0208306673064, 0.00705100445349),
        ),
        (
            lambda h: lab.ise(Y, h, BIVARIATE_MIXTURE),
            (0.251659026174, 0.0503303581893, 0.0246179450195),
        ),
        (
            lambda h: lab.ise(X, h, stats.norm(), weights=[1, 2, 3, 2, 2]),
            (0.070147420968, 0.0113932621454, 0.018778503836),
        ),
        (lambda h: lab.mise(100, h, NORMAL), (0.00873851227741, 0.00560376675411, 0.0217333025285)),
        (lambda h: lab.mise(100, h, "mw6"), (0.00956928974403, 0.00838515934729, 0.0200593248557)),
        (
            lambda h: lab.mise(100, h, BIVARIATE_NORMAL),
            (0.0121252803347, 0.00431486734605, 0.0136607992821),
        ),
        (
            lambda h: lab.mise(100, h, BIVARIATE_MIXTURE),
            (0.0124128935676, 0.00674554012808, 0.0201278591673),
        ),
    ],
)
def test_reference_errors(error, expected):
    assert [error(h) for h in (0.25, 0.5, 1)] == pytest.approx(expected, rel=1e-9)


def test_reference_bandwidths():
    assert lab.h_ise(X, NORMAL) == pytest.approx(0.544424669798, rel=1e-6)
    for f, expected in (
        (NORMAL, (0.445472484571, 0.272341321898)),
        (BIMODAL, (0.385377933267, 0.220847467037)),
        (BIVARIATE_NORMAL, (0.502205267741, 0.328162512878)),
        (BIVARIATE_MIXTURE, (0.43403160715, 0.269826275175)),
    ):
        assert [lab.h_mise(n, f) for n in (100, 1000)] == pytest.approx(expected, rel=1e-6)
    assert lab.h_mise(1e10, NORMAL, kernel="triweight") == pytest.approx(0.03155 / 3, rel=3e-4)
    assert lab.h_mise(1e10, NORMAL, kernel="gaussian4") == pytest.approx(0.08413, rel=1e-4)


@pytest.mark.parametrize("kernel", reference.KERNELS)
@pytest.mark.parametrize(
    ("f", "roughness", "breaks"),
    [
        (stats.expon(), 1 / 2, [0]),
        (stats.laplace(0.3), 1 / 4, [0.3]),
        (stats.cauchy(), 1 / (2 * np.pi), []),
        (stats.triang(0.3), 4 / 3, [0, 0.3, 1]),
        (stats.rv_histogram(([1, 3], [0, 0.4, 1]), density=False), 35 / 32, [0, 0.4, 1]),
    ],
    ids=["jump", "kink", "tails", "triangle", "histogram"],
)
def test_ise_is_the_integral(kernel, f, roughness, breaks):
    x, weights = f.rvs(size=40, random_state=1).round(1), np.arange(1.0, 41)
    for h in (0.03, 0.4):
        expected = integrate_squared_error(x, h, f.pdf, roughness, kernel, breaks, weights)
        assert lab.ise(x, h, f, kernel=kernel, weights=weights) == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("kernel", reference.KERNELS)
def test_mise_is_the_integral(kernel):
    # The difference of two exponential variables has the Laplace density.
    n, h, radius = 50, 0.3, reference.KERNEL_RADII.get(kernel, 7)
    z, w = build_gauss_rule(np.linspace(-2 * radius, 2 * radius, 17))
    weight = (1 - 1 / n) * reference.evaluate_self_convolution(
        kernel, z
    ) - 2 * reference.evaluate_kernel(kernel, z)
    expected = (
        reference.evaluate_self_convolution(kernel, 0) / (n * h)
        + w @ (weight * stats.laplace.pdf(h * z))
        + 0.5
    )
    assert lab.mise(n, h, "exponential", kernel=kernel) == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov", "gaussian4"])
@pytest.mark.parametrize(
    ("name", "n", "distort"),
    [
        ("claw", 50, lambda x: x),
        ("cauchy", 100, lambda x: x),
        ("steps", 200, lambda x: x),
        ("gaussian", 2, lambda x: x),
        ("gaussian", 3000, np.round),
        ("gaussian", 10, lambda x: np.repeat(x, 500)),
        ("gaussian", 50, lambda x: x + 30),
    ],
)
def test_h_ise_is_the_global_minimum(kernel, name, n, distort):
    x = distort(lab.density(name).sample(n, rng=2))
    best = lab.h_ise(x, name, kernel=kernel)
    others = best * np.r_[np.geomspace(0.1, 10, 24), 0.995, 1.005]
    assert lab.ise(x, best, name, kernel=kernel) < lab.ise(x, others, name, kernel=kernel).min()


def test_h_mise_is_the_lower_of_two_local_minima():
    # The claw's MISE has two minima, and the global one switches between these sizes.
    assert lab.h_mise(53, "claw") > 0.35
    assert lab.h_mise(54, "claw") < 0.15


def test_a_large_sample_against_the_closed_form():
    x, h = NORMAL.sample(300_000, rng=0).round(2), 0.08
    points, counts = np.unique(x, return_counts=True)
    w = counts / len(x)
    first = w @ stats.norm.pdf(points[:, None] - points, scale=h * 2**0.5) @ w
    expected = first - 2 * w @ stats.norm.pdf(points, scale=np.hypot(1, h)) + (4 * np.pi) ** -0.5
    assert lab.ise(x, h, NORMAL) == pytest.approx(expected, rel=1e-6)


@given(st.floats(-1e4, 1e4), st.sampled_from([1e-200, 1e-7, 1.0, 3e5, 1e200]))
def test_errors_are_equivariant(shift, scale):
    f = stats.logistic(shift * scale, scale)
    x = (X + shift) * scale
    assert lab.ise(x, 0.5 * scale, f) * scale == pytest.approx(lab.ise(X, 0.5, "logistic"))
    assert lab.h_ise(x, f) / scale == pytest.approx(lab.h_ise(X, "logistic"), rel=1e-5)


def test_extreme_samples_and_bandwidths():
    r = (4 * np.pi) ** -0.5
    assert lab.ise([-1e308, 1e308], 1.0, NORMAL) == pytest.approx(1.5 * r)
    assert lab.ise(X, [1e-12, 1e12], NORMAL) == pytest.approx([r / 5e-12, r], rel=1e-3)
    assert lab.mise(10, [1e-9, 1e9], NORMAL) == pytest.approx([r / 1e-8, r])
    x, f = np.array([-400, 0, 800]) + 2**54, stats.norm(2**54, 1000)
    assert lab.ise(x, 500, f) == lab.ise(x.astype(float), 500, f)
    # With the density a point mass, ISE is R(K) / h - 2 K(d / h) / h plus a constant.
    scaled_optimum = reference.find_global_minimum(
        lambda h: (r - 2 * stats.norm.pdf(1 / h)) / h, 0.1, 10
    )[0]
    assert lab.h_ise([1e6], NORMAL) == pytest.approx(1e6 * scaled_optimum, rel=1e-3)
    dropped = lab.ise([*X, np.nan, 9], 0.5, NORMAL, weights=[1e300] * 6 + [1e-300])
    assert dropped == pytest.approx(lab.ise(X, 0.5, NORMAL))


@pytest.mark.parametrize(
    ("kernel", "h"),
    [("gaussian", [[0.3, 0.1], [0.1, 0.2]]), *((k, [0.5, 0.3]) for k in reference.KERNELS)],
)
def test_ise_of_two_variables_is_the_integral(kernel, h):
    h, weights = np.array(h), np.array([0.1, 0.2, 0.3, 0.4])
    kinks = (
        np.r_[Y - h[0], Y + h[0]]
        if h.ndim > 1
        else Y + reference.KERNEL_RADII.get(kernel, 1) * h * [[[-1]], [[1]]]
    )
    (a, wa), (b, wb) = (build_gauss_rule(np.r_[-7:8, k], 9) for k in kinks.reshape(-1, 2).T)
    grid = np.stack(np.meshgrid(a, b, indexing="ij"), axis=-1)
    offsets = grid[:, :, None] - Y
    if h.ndim > 1:
        kernel_values = stats.multivariate_normal([0, 0], h).pdf(offsets)
    else:
        kernel_values = (reference.evaluate_kernel(kernel, offsets / h) / h).prod(axis=-1)
    expected = wa @ (kernel_values @ weights - BIVARIATE_MIXTURE.pdf(grid)) ** 2 @ wb
    assert lab.ise(Y, h, BIVARIATE_MIXTURE, kernel=kernel, weights=weights) == pytest.approx(
        expected, rel=1e-6
    )


def test_mise_of_a_product_kernel_is_the_mean_ise():
    rng, h = np.random.default_rng(0), [0.6, 0.4]
    errors = [
        lab.ise(BIVARIATE_MIXTURE.sample(20, rng), h, BIVARIATE_MIXTURE, kernel="biweight")
        for _ in range(200)
    ]
    assert lab.mise(20, h, BIVARIATE_MIXTURE, kernel="biweight") == pytest.approx(
        np.mean(errors), abs=3 * stats.sem(errors)
    )


def test_h_ise_minimizes_ise_for_each_matrix_form():
    x = BIVARIATE_MIXTURE.sample(300, rng=0)
    best = [lab.h_ise(x, BIVARIATE_MIXTURE, matrix=form) for form in ("scalar", "diagonal", "full")]
    assert [np.shape(h) for h in best] == [(), (2,), (2, 2)]
    errors = [lab.ise(x, h, BIVARIATE_MIXTURE) for h in best]
    assert all(constrained > unconstrained for constrained, unconstrained in pairwise(errors))
    for perturbation in np.random.default_rng(0).normal(size=(10, 2, 2)):
        assert (
            lab.ise(x, best[2] + 1e-4 * (perturbation + perturbation.T), BIVARIATE_MIXTURE)
            > errors[2]
        )
    h = lab.h_ise(x[:60], BIVARIATE_MIXTURE, kernel="triweight", matrix="diagonal")
    nearby_errors = [
        lab.ise(x[:60], h * k, BIVARIATE_MIXTURE, kernel="triweight")
        for k in (1, [1.01, 1], [1, 0.99])
    ]
    assert np.argmin(nearby_errors) == 0


def test_mise_matrix_of_normal_is_proportional_to_covariance():
    covariance = np.array([[1e-4, 9], [9, 1e6]])
    best = lab.h_mise(100, lab.NormalMixture([1], [[0, 0]], [covariance]), matrix="full")
    assert best == pytest.approx(0.502205267741**2 * covariance, rel=1e-5)


def test_error_terms_match_reference_values():
    # The ISE is in test_reference_errors. The MISE is Marron and Wand's closed form for n = 5.
    mise = (1 / (5 * 0.5) + 0.8 / 1.25**0.5 - 2**1.5 / 2.25**0.5 + 1) / (2 * np.pi**0.5)
    assert lab.D(X, 0.5, NORMAL) == pytest.approx(0.00885428259431 - mise)
    t, w = build_gauss_rule(np.arange(-9, 10))
    left_out = np.mean([reference.compute_pdf(np.delete(X, i), 0.5, X[i]) for i in range(5)])
    expected = 2 * (w @ (stats.norm.pdf(t) * reference.compute_pdf(X, 0.5, t)) - left_out)
    assert lab.delta(X, 0.5, NORMAL) == pytest.approx(expected)
    assert lab.delta(Y, 0.5, BIVARIATE_NORMAL) == pytest.approx(
        0.0475081138 - 0.0208306673 + 0.0795774715
    )


def test_bandwidth_argument_supplies_kernel():
    x = NORMAL.sample(100, rng=0)
    b = bw.select(x, "scott", kernel="triweight")
    assert lab.ise(x, b, NORMAL) == lab.ise(x, b.h, NORMAL, kernel="triweight")
    assert lab.mise(9, b.H, NORMAL) == pytest.approx(lab.mise(9, b.h, NORMAL))
    with pytest.raises(BandwiseError, match="same kernel"):
        lab.ise(x, b, NORMAL, kernel="gaussian")
    with pytest.raises(BandwiseError, match="unbounded estimate"):
        lab.ise(x, bw.select(x, "scott", bounds=(-9, None)), NORMAL)


@pytest.mark.parametrize("name", [*lab.MARRON_WAND, *lab.NON_NORMAL, "barely-smooth"])
def test_samples_follow_the_density(name):
    f = pickle.loads(pickle.dumps(lab.density(name)))
    t, w = build_gauss_rule(f.quadrature.edges)
    cdf = np.cumsum(w * f.pdf(t))
    assert cdf[-1] == pytest.approx(1, abs=1e-8)
    assert (
        stats.kstest(
            f.sample(3000, rng=1), lambda x: np.interp(x, t, cdf - w * f.pdf(t) / 2)
        ).pvalue
        > 1e-3
    )
    assert np.array_equal(f.sample(5, rng=3), f.sample(5, rng=3))


def test_samples_of_two_variables():
    x = BIVARIATE_MIXTURE.sample(100_000, rng=0)
    assert x.mean(axis=0) == pytest.approx([0.4, -0.4], abs=0.01)
    assert np.cov(x.T) == pytest.approx(np.array([[0.94, 0.06], [0.06, 1.04]]), abs=0.02)


@pytest.mark.parametrize(
    ("call", "expected_message"),
    [
        (lambda: lab.ise(X, 0, NORMAL), "positive, finite"),
        (lambda: lab.ise(X, "wide", NORMAL), "must be numbers"),
        (lambda: lab.ise(X, np.eye(2) + 1, NORMAL), "one variable"),
        (lambda: lab.ise([], 1, NORMAL), "row|empty"),
        (lambda: lab.ise([1, np.inf], 1, NORMAL), "infinite"),
        (lambda: lab.ise(Y, 1, NORMAL), "same dimension"),
        (lambda: lab.ise(Y, [1, 2, 3], BIVARIATE_MIXTURE), "2 variables"),
        (lambda: lab.ise(Y, [[1, 2], [2, 1]], BIVARIATE_MIXTURE), "positive definite"),
        (lambda: lab.ise(np.zeros((100_001, 2)), 1, BIVARIATE_MIXTURE), "limit is 100,000"),
        (lambda: lab.ise(np.arange(1e6), 1e-3, NORMAL), "h=0.001 is too small"),
        (lambda: lab.h_ise(Y, BIVARIATE_MIXTURE, kernel="biweight", matrix="full"), "diagonal"),
        (lambda: lab.ise(Y, 1e-200, BIVARIATE_MIXTURE), "overflows float64"),
        (lambda: lab.ise(np.arange(3).astype("datetime64[D]"), 1, NORMAL), "dates"),
        (lambda: lab.h_mise(0, NORMAL), "sample size"),
        (lambda: lab.h_mise(9, "clow"), "Choose one of: gaussian"),
        (lambda: lab.h_mise(9, stats.multivariate_t([0, 0])), "NormalMixture"),
        (lambda: lab.marron_wand(16), "1 to 15"),
        (lambda: lab.NormalMixture([1, -1], [0, 0], [1, 1]), "none negative"),
        (lambda: lab.NormalMixture([1, 1], [0], [1, 1]), "2 weights"),
        (lambda: lab.NormalMixture([1], [0], [0]), "positive definite"),
        (lambda: BIVARIATE_MIXTURE.pdf([1, 2, 3]), "2 variables"),
        (lambda: BIVARIATE_MIXTURE.sample(2.5), "n must be an integer"),
    ],
)
def test_invalid_arguments_raise_error(call, expected_message):
    with pytest.raises(BandwiseError, match=expected_message):
        call()


@pytest.mark.parametrize(
    ("f", "roughness"),
    [
        (stats.gamma(0.75), special.gamma(0.5) / (2**0.5 * special.gamma(0.75) ** 2)),
        (stats.beta(2, 0.75), special.beta(3, 0.5) / special.beta(2, 0.75) ** 2),
        (stats.invweibull(10), 10 * special.gamma(2.1) / 2**2.1),  # its formula overflows near 0
        (stats.levy(), 1 / (2 * np.pi)),
        (stats.laplace(1e9), 1 / 4),
    ],
)
def test_roughness_with_poles_heavy_tails_and_offsets(f, roughness):
    assert lab.density(f).roughness == pytest.approx(roughness, rel=1e-6)
