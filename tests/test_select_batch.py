"""The stages for small samples, alone and over groups, against the general pipeline."""

import pickle
import re

import numpy as np
import pytest
from numpy.random import default_rng
from numpy.testing import assert_allclose, assert_array_equal

import bandwise as bw
from bandwise._api import read_dataset
from bandwise._kernels import get_kernel
from bandwise._selection.batch import select_batch, slice_rows
from bandwise._selection.pipeline import select_bandwidth
from bandwise._selection.univariate.small_sample import select_regular_sample
from bandwise._selection.univariate.stages import get_search_settings
from bandwise._selection.univariate.summary import MAX_UNSAMPLED_ROWS
from bandwise._summary.row_order import RowOrder
from bandwise._support import Axis

SAMPLES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "lognormal": lambda rng, n: rng.lognormal(size=n),
    "cauchy": lambda rng, n: rng.standard_cauchy(n),
    "rounded": lambda rng, n: rng.normal(size=n).round(1),
    "finely rounded": lambda rng, n: rng.normal(size=n).round(2),
    "poisson": lambda rng, n: rng.poisson(6, n).astype(float),
    "repeated": lambda rng, n: rng.choice(rng.normal(size=n), n),
    "repeated and rounded": lambda rng, n: rng.normal(size=n).round(2).repeat(3)[:n],
    "atom": lambda rng, n: np.where(rng.random(n) < 0.2, 0, rng.normal(size=n).round(1)),
    "atom off a lattice": lambda rng, n: np.where(rng.random(n) < 0.3, 0, rng.normal(size=n)),
    "distant clusters": lambda rng, n: rng.normal(size=n) + 1e6 * rng.integers(0, 2, n),
    "heaped": lambda rng, n: (x := rng.normal(50, 15, n).round()) - (rng.random(n) < 0.3) * (x % 5),
    "jittered": lambda rng, n: rng.integers(0, 25, n) + rng.normal(0, 0.03, n),
    "uneven levels": lambda rng, n: np.sqrt(rng.poisson(20, n)).round(3),
    "chain": lambda rng, n: np.convolve(rng.normal(size=n + 9), np.ones(10), "valid"),
    "missing": lambda rng, n: np.where(rng.random(n) < 0.1, np.nan, rng.normal(size=n)),
}


def select_in_full(dataset, kernel="gaussian"):
    return select_bandwidth(dataset, "auto", get_kernel(kernel)).bandwidth


def to_dataset(x, weights=None, counts=None, transform=None):
    return read_dataset(x, weights, counts, None, None, transform)


@pytest.mark.parametrize("name", SAMPLES)
def test_small_sample_matches_general_pipeline(name):
    rng = default_rng(1)
    for n in (12, 30, 70, 100, 100, 150, 400, MAX_UNSAMPLED_ROWS, MAX_UNSAMPLED_ROWS + 1):
        x = SAMPLES[name](rng, n)
        for keywords in (
            {},
            {"weights": rng.gamma(2, size=n)},
            {"counts": rng.integers(0, 4, n)},
            {"transform": "log"} if np.nanmin(x) > 0 else {},
        ):
            kernel = rng.choice(["gaussian", "epanechnikov", "gaussian4"])
            actual = bw.select(x, kernel=kernel, **keywords)
            expected = select_in_full(to_dataset(x, **keywords), kernel)
            assert (actual.h, actual.n, *actual.effective_size) == pytest.approx(
                (expected.h, expected.n, *expected.effective_size), rel=1e-6
            )
            assert actual.tie_findings[0][:4] == pytest.approx(expected.tie_findings[0][:4])
            assert_allclose(actual.tie_findings[0].atoms, expected.tie_findings[0].atoms)


@pytest.mark.parametrize(
    "name", ["normal", "rounded", "finely rounded", "poisson", "missing", "repeated", "atom"]
)
def test_common_samples_are_regular(name):
    rng, settings = default_rng(2), get_search_settings(get_kernel("gaussian"), "auto")
    chunks = [to_dataset(SAMPLES[name](rng, 100)).read_chunk() for _ in range(100)]
    assert (
        sum(select_regular_sample(chunk, Axis(), settings)[0] is not None for chunk in chunks) >= 93
    )


def test_deferred_details_ignore_later_changes_to_the_data():
    x = np.r_[default_rng(3).normal(size=100).round(1), np.nan]
    expected, actual = select_in_full(to_dataset(x)), bw.select(x)
    x[:] = 0
    for bandwidth in (pickle.loads(pickle.dumps(actual)), actual):
        assert (bandwidth.notes, bandwidth.interval()) == (expected.notes, expected.interval())
        assert_array_equal(bandwidth.curve, expected.curve)
        assert bandwidth.minima.h[0] == bandwidth.h
        assert not bandwidth.curve.h.flags.writeable


@pytest.mark.parametrize("group_count", [249, 250])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_each_group_matches_general_pipeline(group_count, is_weighted, monkeypatch):
    monkeypatch.setattr("bandwise._selection.batch.MIN_COMPILED_GROUP_COUNT", 250)
    rng, generators = default_rng(4), list(SAMPLES.values())
    sizes = [MAX_UNSAMPLED_ROWS, MAX_UNSAMPLED_ROWS + 1, *rng.integers(1, 200, group_count - 6)]
    groups = [generators[i % len(generators)](rng, size) for i, size in enumerate(sizes)]
    groups += [np.empty(0), np.ones(9), np.full(5, np.nan), np.array([1, 2, np.inf])]
    x, offsets = np.concatenate(groups), np.cumsum([0, *map(len, groups)])
    weights = counts = None
    if is_weighted:
        weights, counts = rng.gamma(2, size=len(x)), (rng.random(len(x)) < 0.9).astype(float)
        weights[offsets[14]], weights[offsets[28]], counts[offsets[42]] = -1, np.nan, 1.5
    dataset = to_dataset(x, weights, counts)
    batch = select_batch(dataset, offsets, "auto", get_kernel("gaussian"))
    for index in range(group_count):
        group = slice_rows(dataset, *offsets[index : index + 2])
        if index in batch.errors:
            with pytest.raises(bw.BandwiseError, match=re.escape(str(batch.errors[index]))):
                select_in_full(group)
            assert np.isnan(batch.scales[index, 0])
            continue
        expected = select_in_full(group)
        actual = batch.build_bandwidth(index)
        assert (actual.h, actual.n) == (batch.scales[index, 0], expected.n)
        assert_allclose(
            [actual.h, *actual.effective_size], [expected.h, *expected.effective_size], rtol=1e-6
        )


def test_dependence_screen_rarely_flags_a_large_independent_sample():
    rng = default_rng(5)
    chunks = (to_dataset(rng.random(20_000)).read_chunk() for _ in range(600))
    assert not any(RowOrder.from_chunk(c, False).find_correlated_columns() for c in chunks)
