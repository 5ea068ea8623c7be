"""Randomly drawn densities, for tuning without the named densities that the results report on."""

import numpy as np
from scipy import stats

from bandwise import lab

FAMILY_COUNT = 11


def draw_component(rng, location, scale, family):
    """Return a scipy distribution of the family with this index, with a random shape."""
    uniform = rng.uniform
    return (
        lambda: stats.norm(location, scale),
        lambda: stats.laplace(location, scale),
        lambda: stats.t(uniform(1, 6), location, scale),
        lambda: stats.gamma(rng.choice([1, uniform(1.5, 6)]), location, scale),
        lambda: stats.beta(rng.choice([1, uniform(1.5, 5)]), uniform(1.5, 6), location, 4 * scale),
        lambda: stats.uniform(location, 3 * scale),
        lambda: stats.triang(uniform(0.1, 0.9), location, 4 * scale),
        lambda: stats.lognorm(uniform(0.3, 1.2), location, scale),
        lambda: stats.skewnorm(uniform(0, 6), location, scale),
        lambda: stats.lomax(uniform(1.5, 5), location, scale),
        lambda: stats.genlogistic(uniform(0.5, 4), location, scale),
    )[family]()


def draw_density(seed):
    """Return a known density, whose name is its kind. Every 11 seeds cover all the kinds."""
    rng = np.random.default_rng([7, seed])
    cycle, kind = divmod(seed, 11)
    if kind < 4:
        location = 0 if rng.random() < 0.7 else rng.uniform(-3, 3)
        family = (4 * cycle + kind) % FAMILY_COUNT
        return lab.Mixture(
            [1], [draw_component(rng, location, rng.uniform(0.5, 2), family)], "single"
        )
    if kind < 7:
        count = rng.integers(2, 5)
        means, variances = rng.normal(0, 1.2, count), np.exp(rng.normal(-1.4, 1.5, count))
        return lab.NormalMixture(rng.dirichlet([2] * count), means, variances, "normal mixture")
    if kind < 9:
        count = rng.integers(3, 9)
        if kind == 7:  # narrow peaks on a broad base
            base, log_variances = rng.uniform(0, 0.9), rng.normal(rng.uniform(-6, -3), 1.2, count)
        else:  # similar peaks that overlap
            base, log_variances = (
                0.01,
                rng.normal(2 * np.log(rng.uniform(0.6, 1.4) / count), 0.3, count),
            )
        weights = np.r_[base, (1 - base) * rng.dirichlet([5] * count)]
        means = np.r_[0, np.linspace(-2, 2, count) + rng.normal(0, 0.5 / count, count)]
        return lab.NormalMixture(weights, means, np.r_[1.5, np.exp(log_variances)], "peaks")
    count = rng.integers(2, 5)
    families = rng.integers(FAMILY_COUNT, size=1 if kind == 9 else count)
    components = [
        draw_component(rng, rng.normal(0, 2.5), np.exp(rng.normal(-0.5, 0.6)), family)
        for family in np.resize(families, count)
    ]
    return lab.Mixture(rng.dirichlet([3] * count), components, "mixture")
