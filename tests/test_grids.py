"""A default grid integrates to the continuous mass and resolves the peaks."""

import numpy as np
import pytest
from numpy.random import default_rng
from numpy.testing import assert_allclose

import bandwise as bw

SAMPLES = {
    "sentinel": np.r_[default_rng(0).normal(40, 12, 990), np.full(10, 999999.0)],
    "lognormal": default_rng(0).lognormal(3, 2.5, 1000),
    "tiny lognormal": default_rng(0).lognormal(3, 2.5, 1000) * 1e-200,
    "cauchy": default_rng(1).standard_cauchy(20_000),
    "clusters": default_rng(2).normal(size=(300, 3)).ravel() + np.tile([0, 1e4, 1e12], 300),
    "two clusters": default_rng(3).normal(0, 50, (1000, 2)) + 5e5 * (np.arange(1000) % 2)[:, None],
    "two lognormals": default_rng(4).lognormal(3, 2, (1000, 2)),
    "three clusters": default_rng(6).normal(size=(600, 3)) + 1e4 * (np.arange(600) % 2)[:, None],
}


def integrate_grid(grid):
    mass = grid.density
    for axis in grid.points if mass.ndim > 1 else [grid.points]:
        assert (np.diff(axis) > 0).all()
        mass = np.trapezoid(mass, axis, axis=0)
    return mass


@pytest.mark.parametrize("name", SAMPLES)
def test_default_grid_integrates_to_continuous_mass(name):
    d = bw.kde(SAMPLES[name])
    grid = d.grid()
    assert (
        grid.density.shape
        == {1: (1024,), 2: (256,) * 2, 3: (64,) * 3}[
            SAMPLES[name].ndim == 1 or SAMPLES[name].shape[1]
        ]
    )
    assert integrate_grid(grid) == pytest.approx(1 - d.atoms.mass.sum(), rel=0.01)
    assert grid.density.max() > 0.9 * d.pdf(SAMPLES[name]).max()


@pytest.mark.parametrize("size", [100, 257, 4096])
@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov"])
@pytest.mark.parametrize("name", ["sentinel", "lognormal", "clusters"])
def test_heavy_peaks_are_resolved_at_any_size(name, kernel, size):
    d = bw.kde(SAMPLES[name], kernel=kernel, atoms=False)
    grid, modes = d.grid(size), d.modes()
    assert len(grid.points) == size
    assert integrate_grid(grid) == pytest.approx(1, abs=0.01)
    is_heavy = modes.mass > 5 / size
    for location, height in zip(modes.location[is_heavy], modes.density[is_heavy], strict=True):
        assert grid.density[np.abs(grid.points - location) < 2 * d.bandwidth.h].max() > 0.9 * height


@pytest.mark.parametrize(("row_count", "p"), [(10_000, 2), (200, 3), (1000, 3)])
def test_isolated_peaks_of_long_tails_keep_the_joint_mass(row_count, p):
    x = default_rng(row_count).lognormal(3, 2.5, (row_count, p))
    d = bw.kde(x, {2: 0.46, 3: [3.1, 11.4, 6.1]}[p], kernel="epanechnikov")
    grid = d.grid()
    assert integrate_grid(grid) == pytest.approx(1, abs=0.01)
    indices = tuple(default_rng(0).integers(0, 30, (p, 200)))
    points = np.transpose([axis[index] for axis, index in zip(grid.points, indices, strict=True)])
    assert_allclose(grid.density[indices], d.pdf(points), atol=1e-9 * grid.density.max())


def test_log_axes_over_many_decades_keep_the_mass():
    d = bw.kde(default_rng(0).lognormal(3, 3, (100, 2)), 1.0, transform="log")
    assert integrate_grid(d.grid(48)) == pytest.approx(1, abs=0.01)


def test_ridge_thinner_than_the_step_keeps_its_mass():
    d = bw.kde(default_rng(5).normal(size=(500, 2)) @ [[1, 1], [0, 0.003]])
    assert integrate_grid(d.grid()) == pytest.approx(1, rel=0.01)


def test_spacing_is_even_if_adequate_or_limits_are_given():
    for grid in (
        bw.kde(default_rng(0).normal(size=1000)).grid(40),
        bw.kde(SAMPLES["lognormal"]).grid(limits=(0, 1e5)),
        bw.kde(SAMPLES["lognormal"]).grid(limits=(0, None)),
    ):
        assert_allclose(np.diff(grid.points), grid.points[1] - grid.points[0])


def test_axis_of_few_points_does_not_distort_the_others():
    for axis in bw.kde(default_rng(0).normal(size=(500, 2))).grid((128, 4)).points:
        assert_allclose(np.diff(axis), axis[1] - axis[0])
