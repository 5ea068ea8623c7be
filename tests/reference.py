"""Slow, direct reference implementations of the fast paths. Nothing is imported from bandwise."""

import numpy as np
from scipy import optimize

# name: (power of 1 - u^2, normalizing constant on [-1, 1])
_COMPACT_KERNELS = {"epanechnikov": (1, 3 / 4), "biweight": (2, 15 / 16), "triweight": (3, 35 / 32)}

SECOND_ORDER_KERNELS = ["gaussian", *_COMPACT_KERNELS]
KERNELS = [*SECOND_ORDER_KERNELS, "gaussian4", "gaussian6"]
KERNEL_RADII = {name: (2 * power + 3) ** 0.5 for name, (power, _) in _COMPACT_KERNELS.items()}


def evaluate_kernel(name, z):
    """K(z), at unit standard deviation (or the scale of its Gaussian)."""
    z = np.asarray(z, dtype=float)
    if name in _COMPACT_KERNELS:
        power, normalizer = _COMPACT_KERNELS[name]
        radius = KERNEL_RADII[name]
        return normalizer * np.maximum(1 - (z / radius) ** 2, 0) ** power / radius
    factor = {"gaussian": 1, "gaussian4": (3 - z**2) / 2, "gaussian6": (15 - 10 * z**2 + z**4) / 8}
    return factor[name] * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)


def evaluate_self_convolution(name, z):
    """(K * K)(z), by a Gauss rule that is exact for the kernel."""
    z = np.abs(np.asarray(z, dtype=float))
    if name in _COMPACT_KERNELS:
        half_width = np.maximum(KERNEL_RADII[name] - z / 2, 0)
        node_count = 2 * _COMPACT_KERNELS[name][0] + 1
        rule = zip(*np.polynomial.legendre.leggauss(node_count), strict=True)
        terms = ((w * half_width, y * half_width) for y, w in rule)
    else:
        rule = zip(*np.polynomial.hermite.hermgauss(1 if name == "gaussian" else 5), strict=True)
        terms = ((w * np.exp(y * y), y) for y, w in rule)
    return sum(
        w * evaluate_kernel(name, z / 2 + y) * evaluate_kernel(name, z / 2 - y) for w, y in terms
    )


def normalize_weights(n, weights=None):
    weights = np.ones(n) if weights is None else np.asarray(weights, dtype=float)
    return weights / weights.sum()


def get_boundary_images(x, bounds=None, period=None, turns=12):
    """Return `x` and its reflected or shifted images, up to `turns` periods on each side."""
    x = np.asarray(x, dtype=float)
    if period:
        return [x + k * period for k in range(-turns, turns + 1)]
    finite_bounds = [end for end in bounds or () if end is not None]
    if len(finite_bounds) == 2:
        return get_boundary_images(x, period=2 * np.ptp(finite_bounds)) + get_boundary_images(
            2 * finite_bounds[0] - x, period=2 * np.ptp(finite_bounds)
        )
    return [x] + [2 * wall - x for wall in finite_bounds]


def compute_pdf(x, h, t, name="gaussian", weights=None, **support):
    """Return the unclipped kernel estimate at points `t` inside the support."""
    t = np.asarray(t, dtype=float)[..., None]
    return (
        sum(
            evaluate_kernel(name, (t - c) / h) @ normalize_weights(len(x), weights)
            for c in get_boundary_images(x, **support)
        )
        / h
    )


def compute_cv_terms(x, h, name="gaussian", weights=None, **support):
    """The two terms of CV(h): the integral of the squared estimate, and the cross term."""
    x, w = np.asarray(x, dtype=float), normalize_weights(len(x), weights)
    square_term = cross_term = 0.0
    images = np.array(get_boundary_images(x, **support))
    for block in np.array_split(images, len(images) if len(x) > 50 else 1):
        z = (x[:, None] - block[:, None, :]) / h
        pair_kernels = evaluate_kernel(name, z).sum(axis=0)
        np.fill_diagonal(pair_kernels, 0)
        square_term += w @ evaluate_self_convolution(name, z).sum(axis=0) @ w / h
        cross_term += w @ pair_kernels @ w / h
    return square_term, 2 * cross_term / (1 - w @ w)


def compute_cv_score(x, h, name="gaussian", weights=None, **support):
    square_term, cross_term = compute_cv_terms(x, h, name, weights, **support)
    return square_term - cross_term


def find_global_minimum(score, low, high, points=200):
    """Return (h, score) at the minimum of a logarithmic grid, refined by bounded search."""
    grid = np.geomspace(low, high, points)
    min_index = int(np.argmin([score(h) for h in grid]))
    bracket = grid[max(min_index - 1, 0)], grid[min(min_index + 1, points - 1)]
    result = optimize.minimize_scalar(score, bounds=bracket, options={"xatol": 1e-8 * bracket[0]})
    return result.x, result.fun


def compute_normal_scores(n):
    """Return `n` evenly spaced quantiles of the standard normal distribution."""
    from scipy.stats import norm

    return norm.ppf((np.arange(n) + 0.5) / n)
