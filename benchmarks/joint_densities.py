"""Normal mixtures of several variables, for `joint_quality.py`."""

import numpy as np

from bandwise import lab


def _build_bivariate_mixture(*components):
    """A mixture from rows (weight, mean x, mean y, sd x, sd y, correlation)."""
    w, mx, my, sx, sy, r = np.array(components, float).T
    covariances = np.array([[sx**2, r * sx * sy], [r * sx * sy, sy**2]]).transpose(2, 0, 1)
    return lab.NormalMixture(w / w.sum(), np.c_[mx, my], covariances)


def _build_curve_mixture(points, weights, width):
    """Overlapping components along a curve, so that the ridge is smooth."""
    tangents = np.gradient(points, axis=0)
    covariances = 0.5 * tangents[:, :, None] * tangents[:, None] + width**2 * np.eye(len(points.T))
    return lab.NormalMixture(weights / weights.sum(), points, covariances)


def _build_spherical_mixture(weights, means, sds):
    weights, p = np.asarray(weights, float), len(means[0])
    return lab.NormalMixture(
        weights / weights.sum(), means, np.square(sds)[:, None, None] * np.eye(p)
    )


def build_wand_jones_densities():
    """The twelve shapes of Wand and Jones (1993), with parameters recalled and not checked."""
    a, b, y = 2 / 3, 0.6, 2 / np.sqrt(3)
    return {
        "uncorrelated": _build_bivariate_mixture((1, 0, 0, 0.5, 1, 0)),
        "correlated": _build_bivariate_mixture((1, 0, 0, 1, 1, 0.7)),
        "skewed": _build_bivariate_mixture(
            (1, 0, 0, 1, 1, 0), (1, 0.5, 0.5, a, a, 0), (3, 13 / 12, 13 / 12, 5 / 9, 5 / 9, 0)
        ),
        "kurtotic": _build_bivariate_mixture((2, 0, 0, 1, 2, 0.5), (1, 0, 0, a, 1 / 3, -0.5)),
        "bimodal I": _build_bivariate_mixture((1, -1, 0, a, a, 0), (1, 1, 0, a, a, 0)),
        "bimodal II": _build_bivariate_mixture((1, -1.5, 0, 0.25, 1, 0), (1, 1.5, 0, 0.25, 1, 0)),
        "bimodal III": _build_bivariate_mixture((1, -1, 1, a, a, 0.6), (1, 1, -1, a, a, 0.6)),
        "bimodal IV": _build_bivariate_mixture((1, 1, -1, a, a, 0.7), (1, -1, 1, a, a, 0)),
        "trimodal I": _build_bivariate_mixture(
            (9, -1.2, 1.2, b, b, 0.3), (9, 1.2, -1.2, b, b, -0.6), (2, 0, 0, 0.25, 0.25, 0.2)
        ),
        "trimodal II": _build_bivariate_mixture(
            (1, -1.2, 0, b, b, 0.7), (1, 1.2, 0, b, b, 0.7), (1, 0, 0, b, b, -0.7)
        ),
        "trimodal III": _build_bivariate_mixture(
            (3, -1, 0, b, 0.7, 0.6), (3, 1, y, b, 0.7, 0), (1, 1, -y, b, 0.7, 0)
        ),
        "quadrimodal": _build_bivariate_mixture(
            (1, -1, 1, a, a, 0.4),
            (3, -1, -1, a, a, 0.6),
            (1, 1, -1, a, a, -0.7),
            (3, 1, 1, a, a, -0.5),
        ),
    }


def build_bivariate_densities():
    """The shapes of Wand and Jones, with curved, spiky and far-apart ones."""
    t, angles = np.linspace(-2.5, 2.5, 21), np.linspace(0, 2 * np.pi, 24, endpoint=False)
    claw = [(1, k / 2, k / 2, 0.1, 0.1, 0) for k in range(-2, 3)]
    return build_wand_jones_densities() | {
        "banana": _build_curve_mixture(np.c_[t, t**2 / 2], np.exp(-(t**2) / 2), 0.25),
        "ring": _build_curve_mixture(np.c_[np.cos(angles), np.sin(angles)] * 2, np.ones(24), 0.25),
        "spike": _build_bivariate_mixture((4, 0, 0, 1, 1, 0), (1, 0.5, 0, 0.1, 0.1, 0)),
        "claw": _build_bivariate_mixture((5, 0, 0, 1, 1, 0), *claw),
        "far apart": _build_bivariate_mixture(
            (1, 0, 0, 1, 1, 0.5), (1, 60, 40, 1, 0.5, 0), (1, -50, 80, 1, 1, 0)
        ),
    }


def build_non_normal_densities():
    """Shapes that no mixture of a few normals fits, though each is a mixture of many."""
    cells = np.indices((10, 10)).reshape(2, -1).T
    angles, sds = np.linspace(2, 13, 60), 1.6 ** np.arange(8)
    centers = 1.5 ** np.arange(-8, 4)
    weights = centers * np.exp(-centers)
    exponential_components = [
        (u * v, x, y, x / 3.5, y / 3.5, 0)
        for x, u in zip(centers, weights, strict=True)
        for y, v in zip(centers, weights, strict=True)
    ]
    cluster_centers = np.random.default_rng(0).uniform(0, 10, (40, 2))
    return {
        "square": _build_spherical_mixture(np.ones(100), cells, np.full(100, 0.5)),
        "exponential": _build_bivariate_mixture(*exponential_components),
        "heavy tails": _build_spherical_mixture(sds**-1.5, np.zeros((8, 2)), sds),
        "spiral": _build_curve_mixture(
            np.c_[angles * np.cos(angles), angles * np.sin(angles)], np.ones(60), 0.7
        ),
        "lattice": _build_spherical_mixture(
            np.ones(25), cells[cells.max(axis=1) < 5], np.full(25, 0.2)
        ),
        "towns": _build_spherical_mixture(1 / np.arange(1, 41), cluster_centers, np.full(40, 0.2)),
    }


def build_multivariate_densities(p):
    """Five shapes for p = 3 or more."""
    eye, ones, t = np.eye(p), np.ones(p), np.linspace(-2.5, 2.5, 21)
    correlation = 0.7 ** np.abs(np.subtract.outer(np.arange(p), np.arange(p)))
    alternating_correlation = correlation * np.outer(*[(-1.0) ** np.arange(p)] * 2)
    curve = np.c_[t, t**2 / 2, np.sin(t), np.zeros((21, p - 3))]
    return {
        "correlated": lab.NormalMixture([1.0], [0 * ones], [correlation]),
        "bimodal": lab.NormalMixture(
            [0.5, 0.5], [-ones, ones], [correlation / 2, alternating_correlation / 2]
        ),
        "skewed": _build_spherical_mixture(
            [1, 1, 3], [0 * ones, ones / 2, ones], np.array([1, 2 / 3, 5 / 9])
        ),
        "corners": _build_spherical_mixture(ones, 2.5 * eye, 0.6 * ones),
        "curved": _build_curve_mixture(curve, np.exp(-(t**2) / 2), 0.35),
    }
