"""The compiled loops of one-variable selection, each against a direct computation."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.random import default_rng
from numpy.testing import assert_allclose

from bandwise._data import Chunk, to_dataset
from bandwise._numerics.inner_product import sum_products
from bandwise._numerics.lag_sums import compute_lag_sums
from bandwise._numerics.parabola import find_parabola_vertex
from bandwise._numerics.piecewise_linear import multiply_by_piecewise_linear
from bandwise._summary.binning import BinGrid, bin_points
from bandwise._summary.statistics import SamplingPolicy, compute_sample_statistics
from bandwise._summary.value_counts import ValueHashTable
from bandwise._types import make_readonly_view

seeds = st.integers(0, 2**32)


@given(seeds, st.sampled_from([1, 255, 257, 9000]), st.sampled_from([0, 40, 1e5]))
def test_binning_splits_each_weight_between_two_nodes(seed, n, distances):
    rng = default_rng(seed)
    x, w = rng.standard_t(2, n) + distances * rng.integers(0, 3, n), rng.gamma(2, size=n)
    with_missing = make_readonly_view(np.r_[x, np.nan]), make_readonly_view(np.r_[w, 1.0])
    bin_counts = bin_points(BinGrid(0.3, 0.125, -100.0, 200), *with_missing, with_missing[1])
    positions = (x - 0.3) / 0.125
    fractions = positions % 1
    nodes, inverse = np.unique(np.r_[positions // 1, positions // 1 + 1], return_inverse=True)
    assert_allclose(
        bin_counts.get_occupied_nodes(),
        [nodes, np.bincount(inverse, np.r_[1 - fractions, fractions] * [*w, *w])],
    )
    assert (bin_counts.squared_weight_sum, bin_counts.binning_variance) == pytest.approx(
        (w @ w, w**2 @ (fractions * (1 - fractions)))
    )


@given(seeds, st.sampled_from([16, 80]), st.booleans())
def test_lag_sums_count_each_near_pair_once(seed, max_lag, is_periodic):
    rng = default_rng(seed)
    nodes = np.unique(np.r_[rng.integers(0, 1500, 900), rng.integers(0, 4000, 150)]).astype(float)
    masses = rng.random(len(nodes))
    i, j = np.triu_indices(len(nodes))
    distances = (nodes[j] - nodes[i]).astype(int)
    distances = np.minimum(distances, 4000 - distances) if is_periodic else distances
    expected = np.bincount(distances, masses[i] * masses[j])[:max_lag]
    assert_allclose(
        compute_lag_sums(nodes, masses, max_lag, 4000 if is_periodic else np.inf), expected
    )


@given(seeds)
def test_hash_table_counts_only_its_keys(seed):
    rng = default_rng(seed)
    x, w = np.r_[rng.normal(size=3000).round(2), -0.0, 0.0, np.nan], rng.random(3003)
    keys = np.unique(np.r_[x[:400], 0.0, 99.0])
    totals = ValueHashTable.from_values(keys).count_matches(
        Chunk(make_readonly_view(x[:, None]), make_readonly_view(w))
    )
    matches = keys[:, None] == x
    assert_allclose(totals.T, [matches.sum(1), matches.sum(1), matches @ w, matches @ w**2])


@given(seeds)
def test_piecewise_linear_product_matches_interp(seed):
    rng = default_rng(seed)
    terms, knots, values = (
        rng.random(300),
        np.r_[0, rng.exponential(9, 30).cumsum()],
        rng.random(31),
    )
    expected = terms * np.interp(np.arange(300), knots, values, right=0)
    assert_allclose(multiply_by_piecewise_linear(terms, knots, values), expected, atol=1e-9)


@pytest.mark.parametrize("present_fraction", [1.0, 0.5, 1e-4])
def test_statistics_over_many_chunks_count_every_row_and_sample_uniformly(present_fraction):
    x = np.where(default_rng(0).random(900_000) < present_fraction, np.arange(900_000.0), np.nan)
    statistics, rows = (
        compute_sample_statistics(to_dataset(x), SamplingPolicy(0, 4000, 4000))[1],
        x[~np.isnan(x)],
    )
    assert (statistics.row_count, statistics.low[0], statistics.high[0]) == (
        len(rows),
        rows[0],
        rows[-1],
    )
    assert len(statistics.sample.values) == pytest.approx(min(len(rows), 4000), rel=0.06)
    assert statistics.sample.values.mean() == pytest.approx(rows.mean(), rel=0.04)


@given(st.floats(-0.99, 0.99), st.floats(0.1, 10), st.floats(-5, 5))
def test_parabola_vertex_is_exact_for_scalars_and_arrays(offset, curvature, minimum):
    values = minimum + curvature * (np.array([-1.0, 0, 1]) - offset) ** 2
    assert find_parabola_vertex(*values.tolist()) == pytest.approx((offset, minimum), abs=1e-9)
    assert_allclose(find_parabola_vertex(*values[:, None]), [[offset], [minimum]], atol=1e-9)


@pytest.mark.parametrize("size", [8192, 8193])
def test_inner_product_matches_exact_sum(size):
    first, second = np.random.default_rng(0).normal(size=(2, size))
    for factors in (second, second > 0):
        assert sum_products(first, factors) == pytest.approx(math.fsum(first * factors), abs=1e-11)
