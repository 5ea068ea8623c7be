"""Densities of several variables with exact log densities, for `adaptive_joint_quality.py`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.special import logsumexp


class TrueDensity(NamedTuple):
    draw_samples: Callable  # (count, rng) -> (count, p)
    compute_log_pdf: Callable


def build_mixture(weights, means, covariances, df=None):
    """Return a mixture of normal densities or, with `df`, of Student densities."""
    weights = np.divide(weights, np.sum(weights))
    parts = [
        stats.multivariate_t(mean, covariance, df)
        if df
        else stats.multivariate_normal(mean, covariance)
        for mean, covariance in zip(means, covariances, strict=True)
    ]

    def draw_samples(count, rng):
        sizes = rng.multinomial(count, weights)
        draws = [
            part.rvs(size + 2, random_state=rng)[:size]
            for part, size in zip(parts, sizes, strict=True)
        ]
        return rng.permutation(np.concatenate(draws))

    def compute_log_pdf(x):
        return logsumexp([part.logpdf(x) for part in parts], axis=0, b=weights[:, None])

    return TrueDensity(draw_samples, compute_log_pdf)


def build_normal(p, correlation=0.0, df=None):
    """Return a standard normal or Student density with AR(1) correlations."""
    lags = np.abs(np.subtract.outer(np.arange(p), np.arange(p)))
    return build_mixture([1], [np.zeros(p)], [correlation**lags], df)


def warp_density(base, shift, log_scale=np.zeros_like):
    """Multiply each odd column by exp(log_scale(u)) and add shift(u); u is the column before."""

    def draw_samples(count, rng):
        x = base.draw_samples(count, rng)
        u = x[:, :-1:2]
        x[:, 1::2] = x[:, 1::2] * np.exp(log_scale(u)) + shift(u)
        return x

    def compute_log_pdf(x):
        z, u = x.copy(), x[:, :-1:2]
        z[:, 1::2] = (x[:, 1::2] - shift(u)) * np.exp(-log_scale(u))
        return base.compute_log_pdf(z) - log_scale(u).sum(axis=1)

    return TrueDensity(draw_samples, compute_log_pdf)


def replace_marginals(base, distribution):
    """Map each column of `base` through the normal cdf and the quantiles of `distribution`."""

    def compute_log_pdf(x):
        z = stats.norm.isf(np.clip(distribution.sf(x), 1e-300, 1 - 1e-16))
        return base.compute_log_pdf(z) + (distribution.logpdf(x) - stats.norm.logpdf(z)).sum(axis=1)

    def draw_samples(count, rng):
        return distribution.isf(stats.norm.sf(base.draw_samples(count, rng)))

    return TrueDensity(draw_samples, compute_log_pdf)


def build_ring(radius, width):
    """Return a circle with normal noise."""

    def draw_samples(count, rng):
        angles = rng.uniform(0, 2 * np.pi, count)
        return radius * np.c_[np.cos(angles), np.sin(angles)] + rng.normal(0, width, (count, 2))

    def compute_log_pdf(x):
        r = np.hypot(*x.T)
        return stats.rice.logpdf(r, radius / width, scale=width) - np.log(2 * np.pi * r)

    return TrueDensity(draw_samples, compute_log_pdf)


def build_random_mixture(p, count, rng, df=None):
    """Return a mixture of `count` components with random weights, means and shapes."""
    scales = np.exp(rng.normal(-0.6, 0.45, count))
    shapes = stats.wishart(p + 3, np.eye(p) / (p + 3)).rvs(count, random_state=rng)
    covariances = scales[:, None, None] ** 2 * shapes.reshape(count, p, p)
    means = rng.normal(size=(count, p)) * count**0.25 * (2 / p) ** 0.3
    return build_mixture(rng.dirichlet(np.full(count, 3.0)), means, covariances, df)


def build_tuning_densities(p):
    """Return the randomly drawn densities on which the estimator's constants were chosen."""
    rng = np.random.default_rng(p)
    densities = {f"mixture {k}": build_random_mixture(p, k, rng) for k in (1, 2, 3, 6, 20)}
    densities["student mixture"] = build_random_mixture(p, 2, rng, df=4)
    for index in range(3):
        a, b, c = rng.uniform(0.7, 1.3, 3) * [1 + index / 2, 1 + index * 0.8, 0.5 - index / 4]
        densities[f"curved {index}"] = warp_density(
            build_random_mixture(p, 2, rng),
            lambda u, a=a, b=b: a * np.cos(b * u),
            lambda u, c=c: 3 * c * np.tanh(u / 2) - 0.3,
        )
    for name, distribution in {
        "weibull": stats.weibull_min(rng.uniform(1, 1.3)),
        "log-logistic": stats.fisk(rng.uniform(2, 3)),
        "beta": stats.beta(*rng.uniform(1, 2, 2), loc=-3, scale=5),
    }.items():
        densities[name] = replace_marginals(build_normal(p, rng.uniform(0, 0.6)), distribution)
    return densities


def build_test_densities(p, mixtures):
    """Return the reported densities: the normal `mixtures`, and as many other shapes."""
    independent = build_normal(p)
    densities = {
        name: build_mixture(mixture.weights, mixture.means, mixture.covariances)
        for name, mixture in mixtures.items()
    }
    densities |= {
        "banana": warp_density(independent, np.square, lambda u: 0 * u - 0.7),
        "funnel": warp_density(independent, np.zeros_like, lambda u: 0.7 * u),
        "student 3": build_normal(p, 0.5, df=3),
        "lognormal": replace_marginals(build_normal(p, 0.5), stats.lognorm(0.8)),
        "wave": warp_density(independent, lambda u: np.sin(3 * u), lambda u: 0 * u - 1.2),
        "exponential": replace_marginals(independent, stats.expon()),
    }
    if p == 2:
        densities["ring"] = build_ring(2, 0.25)
        densities["square"] = replace_marginals(independent, stats.uniform(-1, 2))
    return densities
