"""A density from a stream matches direct sums over its rows, on both sides of each size limit.

The limits are lowered here. benchmarks/stream_accuracy.py runs the same routes at their real sizes.
"""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.random import default_rng
from numpy.testing import assert_allclose
from scipy import special

import bandwise as bw
from bandwise._cli import main
from bandwise._estimation import kernel
from bandwise._readers import file_set
from bandwise._summary import cell_summary, coreset
from bandwise._summary.statistics import SamplingPolicy

MAX_CELLS = 1 << 12
MAX_POINTS = 8 * MAX_CELLS


@pytest.fixture
def low_limits(monkeypatch):
    monkeypatch.setattr(file_set, "MAX_IN_MEMORY_ROW_COUNT", MAX_POINTS // 2)
    monkeypatch.setattr(coreset, "MAX_POINTS", MAX_POINTS)
    monkeypatch.setattr(cell_summary, "MAX_CELLS", MAX_CELLS)
    monkeypatch.setattr(cell_summary, "MAX_BUFFERED_ROWS", 2 * MAX_CELLS)


def to_dask_array(x, block_count=13):
    return da.from_array(x, (-(-len(x) // block_count), *x.shape[1:]), name=False)


def to_memory_map(x, directory):
    np.save(directory / "rows.npy", x)
    return np.load(directory / "rows.npy", mmap_mode="r")


def estimate_with_command(x, h, directory):
    frame = pd.DataFrame(x).add_prefix("x")
    frame.to_parquet(directory / "rows.parquet", row_group_size=len(x) // 5)
    options = ["--json", "--bandwidth", str(h), "--save", str(directory / "density.bw")]
    result = CliRunner().invoke(main, [str(directory / "rows.parquet"), *frame.columns, *options])
    assert result.exit_code == 0, result.output
    return bw.load(directory / "density.bw")


ROUTES = {
    "memory map": lambda x, h, directory: bw.kde(to_memory_map(x, directory), h),
    "dask": lambda x, h, _: bw.kde(to_dask_array(x), h),
    "command": estimate_with_command,
}


def compute_direct_pdf(x, h, points, weights=None):
    terms = (np.exp(-0.5 * np.square((x - point) / h).sum(axis=1)) for point in points)
    sums = [np.average(each, weights=weights) for each in terms]
    return np.array(sums) / (2 * np.pi * h * h) ** (x.shape[1] / 2)


@pytest.mark.usefixtures("low_limits")
@pytest.mark.parametrize(
    ("route", "excess_count"), [("dask", 0), ("dask", 1), *((name, None) for name in ROUTES)]
)
@pytest.mark.parametrize(
    ("p", "h", "tolerance"), [(1, 0.1, 1e-6), (2, 0.2, 5e-4), (3, 0.5, 2e-3), (4, 0.8, 2e-3)]
)
def test_every_route_matches_direct_sums(route, excess_count, p, h, tolerance, tmp_path):
    max_row_count = coreset.get_max_row_count(max(p, 2))
    row_count = 10 * MAX_POINTS if excess_count is None else max_row_count + excess_count
    x = np.exp(default_rng(0).normal(size=(row_count, p)))
    density = ROUTES[route](x[:, 0] if p == 1 else x, h, tmp_path)
    expected = compute_direct_pdf(x, h, x[:6])
    actual = density.pdf(x[:6, 0] if p == 1 else x[:6])
    assert_allclose(actual, expected, atol=tolerance * expected.max(), rtol=0)
    assert_allclose(density.mean(), x.mean(axis=0), rtol=1e-9)
    assert_allclose(density.var(), np.cov(x.T, bias=True) + h * h * np.eye(p), atol=1e-4)
    expected_cdf = special.ndtr((1 - x) / h).prod(axis=1).mean()
    assert density.cdf(1.0 if p == 1 else np.ones(p)) == pytest.approx(expected_cdf, abs=tolerance)
    assert density.n_eff == row_count
    assert density.model.sample.is_summary == (row_count > max_row_count)


@pytest.mark.usefixtures("low_limits")
@pytest.mark.parametrize(
    "transform_rows",
    [
        lambda x: x[np.argsort(x[:, 0])],
        lambda x: x + 1e9 * (np.arange(len(x)) % 3)[:, None],
        lambda x: np.r_[x, [[1e300, -1e300], [3.0, 1e12]]],
        lambda x: x.round(1),
        lambda x: x * [1, 0] + x * (x[:, :1] > 0) * [0, 1],
        lambda x: x / default_rng(1).uniform(0.02, 1, (len(x), 1)),
    ],
    ids=["sorted", "distant clusters", "outliers", "rounded", "atom", "heavy tails"],
)
def test_cells_adapt_to_the_distribution(transform_rows):
    x = transform_rows(default_rng(0).normal(size=(100_000, 2)))
    points = x[:-2:7001]
    with np.errstate(over="ignore"):
        expected = compute_direct_pdf(x, 0.3, points)
    actual = bw.kde(to_dask_array(x), 0.3).pdf(points)
    assert_allclose(actual, expected, atol=2e-3 * expected.max(), rtol=0)


@settings(max_examples=8)
@given(st.integers(0, 10**6), st.integers(2, 4), st.integers(1, 20), st.integers(1, 200))
def test_cells_conserve_moments_for_any_chunking(seed, p, block_count, max_cells):
    rng = default_rng(seed)
    x = rng.standard_t(3, (1500, p)) @ rng.normal(size=(p, p))
    weights, counts = rng.gamma(0.5, size=len(x)), rng.integers(0, 4, len(x))
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(kernel, "get_tie_sampling", lambda _: SamplingPolicy(0, 200, 200))
        monkeypatch.setattr(coreset, "MAX_POINTS", 0)
        monkeypatch.setattr(cell_summary, "MAX_CELLS", max_cells)
        monkeypatch.setattr(cell_summary, "MAX_BUFFERED_ROWS", 100)
        density = bw.kde(to_dask_array(x, block_count), 0.1, weights=weights, counts=counts)
    assert len(density.model.sample.rows.values) <= 8 * max_cells
    assert_allclose(density.mean(), np.average(x, 0, weights * counts), atol=1e-10)
    covariance = np.cov(x.T, aweights=weights * counts, bias=True)
    assert_allclose(density.var(), covariance + 0.01 * np.eye(p), atol=1e-7)


@pytest.mark.usefixtures("low_limits")
@pytest.mark.parametrize(
    "options",
    [{}, {"bounds": [(0, None), None]}, {"period": [None, 2.0]}, {"transform": "log"}],
)
def test_selected_stream_density_matches_in_memory_result(options):
    x = default_rng(0).gamma([1, 3], size=(50_000, 2))
    streamed = bw.kde(to_dask_array(x), adjust=2, **options)
    expected = bw.kde(x, streamed.bandwidth).pdf(x[:50])
    assert_allclose(streamed.pdf(x[:50]), expected, atol=2e-3 * expected.max(), rtol=0)


def test_stream_that_keeps_its_rows_allows_for_repeats_but_has_no_loo_scores(tmp_path):
    x = default_rng(0).normal(size=(300, 2)).repeat(10, axis=0)
    bw.kde(to_dask_array(x), 0.4).save(tmp_path / "density.bw")
    streamed = bw.load(tmp_path / "density.bw")
    assert_allclose(streamed.band([0, 0]), bw.kde(x, 0.4).band([0, 0]), rtol=1e-6)
    assert streamed.n_eff == pytest.approx(300, rel=0.1)
    with pytest.raises(bw.BandwiseError, match="rows in memory"):
        streamed.loo_logpdf()


@pytest.mark.parametrize("decimals", [1, 15])
def test_selected_univariate_band_allows_for_importance_weights(decimals):
    x = default_rng(0).normal(size=60_000).round(decimals)
    streamed, in_memory = (
        np.subtract(*bw.kde(rows, weights=np.exp(x)).band([-1.0, 0.0, 2.0]))
        for rows in (to_dask_array(x), x)
    )
    assert_allclose(streamed, in_memory, rtol=0.05)


UNIVARIATE_SAMPLES = {
    "sharp edges": lambda rng, n: rng.random(n),
    "heavy tails": lambda rng, n: np.r_[rng.standard_cauchy(n), 1e200, -1e17],
    "distant clusters": lambda rng, n: rng.normal(size=n) + 1e9 * (np.arange(n) % 2),
    "atom at the edge": lambda rng, n: rng.gamma(2, 1.5, n) * (rng.random(n) > 0.36),
    "rounded": lambda rng, n: rng.lognormal(size=n).round(2),
    "rounded, with an atom": lambda rng, n: (rng.gamma(4, 1.5, n) * (rng.random(n) > 0.3)).round(1),
}


@pytest.mark.parametrize("name", UNIVARIATE_SAMPLES)
def test_one_variable_matches_in_memory_result_in_three_reads(name):
    x, reads = UNIVARIATE_SAMPLES[name](default_rng(0), 300_000), []
    rows = to_dask_array(x, 3).map_blocks(
        lambda block: reads.append(1) or block, meta=x[:0], name=f"recorded {name}"
    )
    streamed = bw.kde(rows)
    assert len(reads) <= 3 * 3
    in_memory, points = bw.kde(x, streamed.bandwidth), np.r_[x[:200], 1e-3]
    expected = in_memory.pdf(points)
    assert_allclose(streamed.pdf(points), expected, atol=1e-6 * expected.max(), rtol=0)
    assert_allclose(streamed.atoms, in_memory.atoms)
    assert streamed.support == in_memory.support


@pytest.mark.usefixtures("low_limits")
@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize("copy_count", [1, 10])
def test_summary_with_a_given_bandwidth_allows_for_repeats(p, copy_count):
    rng = default_rng(0)
    x = rng.permutation(rng.normal(size=(60_000 // copy_count, p)).repeat(copy_count, axis=0))
    density = bw.kde(to_dask_array(x, 3), 0.1)
    assert density.model.sample.is_summary
    assert density.n_eff == pytest.approx(len(x) / copy_count, rel=0.2)


def test_small_adjustment_rebins_one_variable():
    x = default_rng(0).lognormal(size=200_000)
    streamed = bw.kde(to_dask_array(x), adjust=0.05)
    expected = compute_direct_pdf(x[:, None], streamed.bandwidth.h, x[:20, None])
    assert_allclose(streamed.pdf(x[:20]), expected, atol=1e-6 * expected.max(), rtol=0)


@pytest.mark.usefixtures("low_limits")
@pytest.mark.parametrize("is_weighted", [False, True])
def test_band_accounts_for_subsampling(is_weighted):
    rng, h = default_rng(0), 0.2
    x, points = rng.normal(size=(300_000, 5)), rng.normal(size=(1000, 5)) * 0.7
    weights = rng.gamma(0.5, size=len(x)) if is_weighted else None
    density = bw.kde(to_dask_array(x), h, weights=weights)
    variance = 1 + h * h
    expected = np.exp(-0.5 * (points**2).sum(axis=1) / variance) / (2 * np.pi * variance) ** 2.5
    low, high = density.band(points)
    assert density.n_eff == pytest.approx(MAX_POINTS * 4 / 5, rel=0.15)
    assert 0.92 < np.mean((low <= expected) & (expected <= high)) < 0.98


@pytest.mark.usefixtures("low_limits")
@pytest.mark.parametrize(("row_count", "p"), [(100_000, 1), (20_000, 2), (100_000, 2)])
def test_band_matches_in_memory_result_for_importance_weights(row_count, p):
    x = default_rng(0).normal(size=(row_count, p))
    weights, points = np.exp(x[:, 0]), np.outer([-1.0, 0, 2], np.ones(p)).squeeze()
    streamed, in_memory = (
        np.subtract(*bw.kde(rows, 0.3, weights=weights).band(points))
        for rows in (to_dask_array(x), x)
    )
    assert_allclose(streamed, in_memory, rtol=0.03)
