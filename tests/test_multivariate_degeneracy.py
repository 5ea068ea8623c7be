"""Matrix selection for rows that are serially dependent, or that lie partly on a hyperplane."""

import re

import dask.array as da
import numpy as np
import pytest
from numpy.random import default_rng
from numpy.testing import assert_allclose
from scipy import optimize, signal

import bandwise as bw
from bandwise import lab

STANDARD_NORMAL = lab.NormalMixture([1], [[0, 0]], [np.eye(2)])


def draw_track(seed, row_count=2000):
    """Return a smooth path whose marginal distribution is the standard normal."""
    innovations = default_rng(seed).normal(size=(3000 + row_count, 2))
    return signal.lfilter([1], [1, -1.9, 0.9025], innovations, axis=0)[3000:] / 45.3


def get_note_values(bandwidth, kind):
    return [note.value for note in bandwidth.notes if note.kind == kind]


def test_track_has_low_regret_and_a_covering_interval():
    records = []
    for seed in range(10):
        x = draw_track(seed)
        b = bw.select(x)
        optimum = optimize.minimize_scalar(
            lambda s, x=x, H=b.H: lab.ise(x, np.exp(2 * s) * H, STANDARD_NORMAL),
            bounds=(-1, 1),
            options={"xatol": 0.02},
        )
        low, high = (np.log(limit[0] / b.h[0]) for limit in b.interval(0.9))
        records.append([lab.ise(x, b.H, STANDARD_NORMAL), optimum.fun, low < optimum.x < high])
    selected_ise, optimal_ise, coverage = np.mean(records, axis=0)
    assert selected_ise < 1.25 * optimal_ise
    assert coverage >= 0.7


def test_chain_that_lingers_in_a_spike_has_a_covering_interval():
    f = lab.NormalMixture([0.8, 0.2], [[0, 0], [0.5, 0]], [np.eye(2), 0.01 * np.eye(2)])
    rng, chains = default_rng(0), np.empty((12, 2000, 2))
    states = f.sample(len(chains), rng=rng)
    densities = f.pdf(states)
    for index in range(chains.shape[1]):
        proposals = states + rng.normal(size=states.shape)
        proposed_densities = f.pdf(proposals)
        is_accepted = rng.random(len(chains)) * densities < proposed_densities
        states[is_accepted] = proposals[is_accepted]
        densities[is_accepted] = proposed_densities[is_accepted]
        chains[:, index] = states
    covered_count, factors = 0, np.geomspace(0.4, 2.5, 9)
    for x in chains:
        b = bw.select(x)
        optimum = factors[np.argmin([lab.ise(x, c * c * b.H, f) for c in factors])] * b.h[0]
        low, high = b.interval(0.9)
        covered_count += low[0] < optimum < high[0]
    assert covered_count >= 9


def test_track_is_detected_in_memory_and_in_a_stream():
    x = draw_track(0, 6000)
    b = bw.select(x)
    assert get_note_values(b, "dependence")
    assert np.all(b.h > 1.3 * bw.select(x, dependence="independent").h)
    assert_allclose(bw.select(da.from_array(x, (700, 2))).h, b.h, rtol=0.01)


@pytest.mark.parametrize("to_input", [np.asarray, lambda x: da.from_array(x, (700, 2))])
def test_region_of_a_track_contains_new_points(to_input):
    points = default_rng(0).normal(size=(1000, 2))
    regions = (bw.kde(to_input(draw_track(seed))).region(0.95) for seed in range(8))
    assert np.mean([region.contains(points) for region in regions]) > 0.9


@pytest.mark.parametrize(
    "replace_column", [lambda x: np.maximum(x[:, 0], 0), lambda x: np.maximum(x[:, 0], x[:, 1])]
)
def test_series_with_an_atom_or_a_hyperplane_does_not_collapse(replace_column):
    x = draw_track(1, 3000)
    b = bw.select(np.c_[replace_column(x), x[:, 1]])
    assert get_note_values(b, "dependence")
    # The other rows have a sharp edge, which needs a width of about 0.1. A collapse is below 1e-3.
    assert np.linalg.eigvalsh(b.H)[0] > 0.05**2


def test_named_method_keeps_its_matrix_but_not_its_interval():
    x = draw_track(0)
    serial, independent = (bw.select(x, "lscv", dependence=d) for d in ("auto", "independent"))
    assert np.array_equal(serial.H, independent.H)
    low, high = serial.interval()
    assert np.prod(low) < np.prod(bw.select(x).h) * 4
    assert np.all(high > 2 * independent.interval()[1])


def test_sorted_independent_rows_keep_their_matrix():
    rng = default_rng(0)
    groups = np.sort(rng.integers(0, 5, 1500))
    x = rng.normal(size=(1500, 2)) + 3 * rng.normal(size=(5, 2))[groups]
    expected = bw.select(rng.permutation(x)).H
    for rows in (x, x[np.argsort(x[:, 0])]):
        assert_allclose(bw.select(rows).H, expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("row_count", "p", "fraction", "method"),
    [
        (300, 2, 0.9, "auto"),
        (2500, 2, 0.3, "auto"),
        (2501, 2, 0.3, "auto"),
        (2501, 2, 0.3, "lscv"),
        (6000, 3, 0.3, "auto"),
        (1000, 4, 0.3, "auto"),
    ],
)
def test_rows_on_a_hyperplane_are_excluded(row_count, p, fraction, method):
    x, count = default_rng(0).normal(size=(p, row_count)).T.copy(), int(fraction * row_count)
    x[:count, 1] = (0.3 * x[:count, 0] + 1).astype(np.float32)
    b = bw.select(x, method)
    assert_allclose(b.h, bw.select(x[count:], method).h, rtol=0.03)
    assert get_note_values(b, "collinear") == pytest.approx([fraction], abs=0.02)


def test_two_hyperplanes_and_too_few_other_rows_give_a_bandwidth():
    a, b = default_rng(0).normal(size=(2, 1000))
    crossing = np.c_[a, np.r_[a[:300], -a[300:600], b[600:]]]
    assert_allclose(bw.select(crossing).h, bw.select(crossing[600:]).h, rtol=0.03)
    almost_collinear = bw.select(np.c_[a, np.r_[a[:-3], b[-3:]]])
    assert_allclose(almost_collinear.h, 1000 ** (-1 / 6), rtol=0.1)
    for undefined in (almost_collinear.interval, almost_collinear.plot):
        with pytest.raises(bw.BandwiseError, match=r"too few rows|no criterion") as error:
            undefined()
        assert not re.search(r"(Use|with) method=", str(error.value))
