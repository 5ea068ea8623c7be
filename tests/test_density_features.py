"""Modes, regions and bands."""

import json
import pickle
from itertools import pairwise

import numpy as np
import pytest
import reference
from matplotlib.path import Path
from numpy.random import default_rng
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from shapely import contains_xy
from shapely.geometry import shape

import bandwise as bw

CLUSTERS = np.r_[
    default_rng(0).normal(0, 1, 60),
    default_rng(1).normal(5, 0.5, 30),
    default_rng(2).normal(9, 0.3, 10),
    14.0,
]
GRID = np.linspace(-4, 18, 4401)


def find_peak_indices(f):
    return np.flatnonzero((f[1:-1] > f[:-2]) & (f[1:-1] >= f[2:]) & (f[1:-1] > 1e-9)) + 1


@pytest.mark.parametrize("name", ["gaussian", "triweight", "gaussian4"])
def test_modes_are_the_local_maxima(name):
    d = bw.kde(CLUSTERS, 0.5, kernel=name)
    modes, f = d.modes(), d.pdf(GRID)
    peak_indices = find_peak_indices(f)
    assert_allclose(modes.location, GRID[peak_indices[np.argsort(-f[peak_indices])]], atol=0.005)
    assert_allclose(modes.density, d.pdf(modes.location))
    troughs = [GRID[a + f[a:b].argmin()] for a, b in pairwise(peak_indices)]
    masses = np.diff(np.r_[0, d.cdf(troughs), 1])
    assert_allclose(modes.mass[np.argsort(modes.location)], masses, atol=1e-3)


def test_vanishes_at_matches_mode_counts():
    vanishes = pickle.loads(pickle.dumps(bw.kde(CLUSTERS, 0.15).modes())).vanishes_at
    assert np.isinf(vanishes).sum() == 1
    for h in vanishes[np.isfinite(vanishes)]:
        for near in (0.99 * h, 1.01 * h):
            assert (
                len(find_peak_indices(reference.compute_pdf(CLUSTERS, near, GRID)))
                == (vanishes > near).sum()
            )
    assert bw.kde([0.0, 1e12], 1).modes().vanishes_at.min() == pytest.approx(5e11, rel=0.005)


def test_modes_with_bounds_period_log_and_plateau():
    assert (
        bw.kde(default_rng(0).exponential(size=500), 0.8, bounds=(0, None)).modes().location[0] == 0
    )
    periodic_modes = bw.kde([355.0, 5, 180], 10, period=360).modes()
    assert_allclose((periodic_modes.location + 90) % 360, [90, 270], atol=1e-6)
    assert_allclose(periodic_modes.mass, [2 / 3, 1 / 3])
    assert periodic_modes.vanishes_at[0] > periodic_modes.vanishes_at[1] > 10
    assert_allclose(bw.kde([1.0], 0.5, transform="log").modes().location, np.exp(-0.25))
    flat = bw.kde((np.arange(200) + 0.5) / 200, 0.1, bounds=(0, 1))
    assert_allclose(flat.modes().mass, [1])
    assert_allclose(flat.hdr(0.5).intervals, [[0, 1]])


@pytest.mark.parametrize("p", [2, 5])
@pytest.mark.parametrize("name", ["gaussian", "biweight"])
def test_modes_of_several_variables(p, name):
    x = np.r_[default_rng(0).normal(size=(200, p)), 9 + default_rng(1).normal(size=(100, p))]
    d = bw.kde(x, 1.2, kernel=name)
    modes = d.modes()
    assert modes.location.shape == (2, p)
    for location, start in zip(modes.location, (0.0, 9.0), strict=True):
        best = optimize.minimize(
            lambda t: -d.logpdf(t), np.full(p, start), method="Powell", tol=1e-9
        )
        assert_allclose(location, best.x, atol=0.03)
        assert d.logpdf(location) > -best.fun - 4e-4


@pytest.mark.parametrize("name", ["gaussian", "epanechnikov", "gaussian4"])
@pytest.mark.parametrize("support", [{}, {"bounds": (0, 20)}, {"period": 15}, {"transform": "log"}])
@pytest.mark.parametrize("q", [0.05, 0.5, 0.99])
def test_hdr_of_one_variable(name, support, q):
    d = bw.kde(np.abs(CLUSTERS), 0.4, kernel=name, **support)
    region = d.hdr(q)
    assert np.diff(d.cdf(region.intervals)).sum() == pytest.approx(q, abs=1e-5)
    assert region.volume == pytest.approx(np.diff(region.intervals).sum())
    t = GRID[(GRID > 0) & (GRID < 15)] if support else GRID
    clear = np.abs(d.pdf(t) / region.level - 1) > 1e-3
    within = (region.intervals.reshape(-1).searchsorted(t) % 2 == 1)[clear]
    assert (within == (d.pdf(t) > region.level)[clear]).all()
    assert (within == region.contains(t)[clear]).all()


@pytest.mark.parametrize("p", [1, 2, 3, 5])
def test_hdr_of_separated_kernels_is_ellipsoids(p):
    H = 0.5 * np.eye(p) + 0.5
    region = bw.kde([[0.0] * p, [1e7] * p], H if p > 1 else 1.0).hdr(0.9)
    square, root = stats.chi2.ppf(0.9, p), np.linalg.det(H) ** 0.5
    ball = (np.pi * square) ** (p / 2) / special.gamma(p / 2 + 1)
    assert region.volume == pytest.approx(2 * ball * root, rel=0.02)
    level = np.exp(-square / 2) / (2 * np.pi) ** (p / 2) / root / 2
    assert region.level == pytest.approx(level, rel=0.02)


@pytest.mark.parametrize(
    ("keywords", "rings"),
    [
        ({"bandwidth": [[0.09, 0.04], [0.04, 0.09]]}, 2),
        ({"bandwidth": 0.3, "kernel": "epanechnikov"}, 2),
        ({"bandwidth": 0.3, "bounds": [(2, 8), (2, None)]}, 2),
        ({"bandwidth": [0.3, 0.06], "period": [7, None], "transform": [None, "log"]}, 1),
    ],
)
def test_polygons_have_holes_and_follow_bounds(keywords, rings):
    angles = np.linspace(0, 2 * np.pi, 300, endpoint=False)
    d = bw.kde(5 + 2.99 * np.c_[np.cos(angles), np.sin(angles)], **keywords)
    region = d.hdr(0.9)
    assert len(region.polygons) == rings
    assert region.contains(d.sample(40_000, rng=0)).mean() == pytest.approx(0.9, abs=0.006)
    width = 7 if "period" in keywords else 10
    t = default_rng(0).random((20_000, 2)) * [width, 10]
    within = sum(Path(ring).contains_points(t) for ring in region.polygons) % 2 == 1
    assert (within != region.contains(t)).mean() < 0.003
    assert region.volume == pytest.approx(within.mean() * width * 10, rel=0.04)


@pytest.mark.parametrize("p", [1, 2, 4])
def test_region_covers_new_observations_when_undersmoothed(p):
    x, new = default_rng(p).standard_t(3, size=(2, 3000, p))
    d = bw.kde(x, {1: 0.002, 2: 0.03, 4: 0.15}[p])
    region = pickle.loads(pickle.dumps(d.region(0.9)))
    new = new if p > 1 else new[:, 0]
    assert region.contains(new).mean() == pytest.approx(0.9, abs=0.02)
    assert d.hdr(0.9).contains(new).mean() < 0.85
    assert region.volume > d.hdr(0.9).volume


def test_region_can_extend_into_tails_or_cover_support():
    assert_allclose(bw.kde([0.0, 100], 1).region(0.9).intervals, [[-100, 200]], atol=0.02)
    disc = bw.kde([[0.0, 0], [100, 0]], 1).region(0.9)
    assert disc.volume == pytest.approx(1e4 * (4 * np.pi / 3 + 3**0.5 / 2), rel=0.005)
    unbounded_region = bw.kde([0.0, 100], 1, kernel="biweight").region(0.9)
    assert (unbounded_region.volume, unbounded_region.contains(50)) == (np.inf, True)


@pytest.mark.parametrize("weighted", [False, True])
def test_band_covers_smoothed_density(weighted):
    t, covered = np.array([0.0, 1, 2]), []
    truth = stats.norm.pdf(t, scale=1.09**0.5)
    for seed in range(400):
        x = default_rng(seed).normal(size=300) * (1.5 if weighted else 1)
        w = stats.norm.pdf(x) / stats.norm.pdf(x, scale=1.5) if weighted else None
        low, high = bw.kde(x, 0.3, weights=w).band(t, 0.9)
        covered.append((low <= truth) & (truth <= high))
    assert_allclose(np.mean(covered, axis=0), 0.9, atol=0.05)


def test_memory_map_matches_in_memory_band_and_region(tmp_path):
    x = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", float, (50_000,))
    x[:] = default_rng(0).normal(size=50_000)
    summary, whole = bw.kde(x, 0.1), bw.kde(np.array(x), 0.1)
    assert_allclose(summary.band(GRID), whole.band(GRID), atol=1e-4)
    assert_allclose(summary.region(0.9).intervals, whole.region(0.9).intervals, atol=0.02)
    with pytest.raises(bw.BandwiseError, match="loo_logpdf needs the rows"):
        summary.loo_logpdf()


def test_hdr_with_log_densities_near_float_limit():
    d = bw.kde([1.0, 2, 3, 50], 1e-160, weights=[1e-150, 1, 1e150, 1], transform="log")
    assert d.hdr(0.9).contains([3, 10]).tolist() == [True, False]


def test_conditional_outside_support_names_column():
    d = bw.kde({"a": [1.0, 2, 5], "b": [3.0, 1, 7]}, 0.5, transform="log")
    with pytest.raises(bw.BandwiseError, match="wherever column 'b' is -1,"):
        d.conditional({"b": -1})


def test_conditional_with_small_n_eff_has_note():
    rows = np.r_[default_rng(0).normal(size=(500, 3)), [[9.0, 0, 0]]]
    d = bw.kde(rows, 0.5)
    middle, far = d.conditional({0: 0}), d.conditional({0: 9})
    weights = stats.norm.pdf(rows[:, 0], scale=0.5)
    assert_allclose(middle.bandwidth.n_eff, weights.sum() ** 2 / (weights @ weights))
    assert not middle.bandwidth.notes
    for part in (far, far.marginal([0]), far.conditional({0: 0})):
        assert [(n.kind, round(n.value, 3)) for n in part.bandwidth.notes] == [("few_rows", 1)]
        assert "n_eff is 1.0" in repr(part)
    assert not bw.kde(rows[:, 1:], far.bandwidth).bandwidth.notes


@pytest.mark.parametrize(
    "keywords", [{}, {"kernel": "epanechnikov"}, {"bounds": [(-6.01, 6.01)] * 2}]
)
def test_geo_interface_assigns_each_hole_to_its_shell(keywords):
    angles = np.linspace(0, 2 * np.pi, 400, endpoint=False)
    circle = np.c_[np.cos(angles), np.sin(angles)]
    region = bw.kde(np.r_[6 * circle, 3 * circle[::2], np.zeros((9, 2))], 0.25, **keywords).hdr(0.9)
    geometry = shape(json.loads(json.dumps(region.__geo_interface__)))
    assert (geometry.geom_type, geometry.is_valid) == ("MultiPolygon", True)
    assert [len(polygon.interiors) for polygon in geometry.geoms] == [1, 1, 0]
    assert geometry.area == pytest.approx(region.volume)
    points = default_rng(0).uniform(-7, 7, (5000, 2))
    assert np.mean(contains_xy(geometry, *points.T) != region.contains(points)) < 0.005
    assert not hasattr(bw.kde([0.0], 1).hdr(0.5), "__geo_interface__")


@pytest.mark.parametrize("period", [None, 24])
def test_rounding_ripple_is_not_listed_as_modes(period):
    modes = bw.kde(np.repeat(np.arange(24), 1000), period=period).modes()
    assert_allclose(modes.mass, [1], atol=1e-4)
    counts = np.where(np.isin(np.arange(24) // 4, [1, 4]), 1500, 1000)
    modes = bw.kde(np.repeat(np.arange(24), counts), period=period).modes()
    assert sorted(modes.location.round() // 4) == [1, 4]
    assert np.isinf(modes.vanishes_at).sum() == 1
