"""Serial dependence in one variable: its detection, and its effect on bandwidths and bands."""

import dask.array as da
import numpy as np
import pytest
from numpy.random import default_rng
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal, stats

import bandwise as bw
from bandwise import lab
from bandwise._data import to_dataset
from bandwise._summary.dependence import diagnose_dependence
from bandwise._summary.row_order import build_ordered_sampling_job, collect_ordered_samples
from bandwise._summary.statistics import compute_sample_statistics


def draw_ar1(rho, n, seed):
    """Return a stationary AR(1) chain with a standard normal marginal."""
    innovations = default_rng(seed).normal(size=n)
    innovations[0] /= (1 - rho**2) ** 0.5
    return signal.lfilter([(1 - rho**2) ** 0.5], [1, -rho], innovations)


def draw_metropolis(name, step, n, seed):
    rng, grid = default_rng(seed), np.linspace(-10, 10, 20_001)
    pdf, chain, state, height = lab.density(name).pdf(grid).tolist(), [], 0.0, 0.0
    for jump, uniform in zip(rng.normal(0, step, n).tolist(), rng.random(n).tolist(), strict=True):
        proposal = state + jump
        if abs(proposal) < 10 and uniform * height < pdf[round(1000 * (proposal + 10))]:
            state, height = proposal, pdf[round(1000 * (proposal + 10))]
        chain.append(state)
    return np.array(chain)


def draw_groups(group_count, n, seed):
    rng = default_rng(seed)
    groups = np.sort(rng.integers(0, group_count, n))
    return groups, 3 * rng.normal(size=group_count)[groups] + rng.normal(size=n)


def diagnose_rows(x, mode="auto", weights=None):
    return diagnose_dependence(*compute_sample_statistics(to_dataset(x, weights)), mode)


def get_dependence_notes(bandwidth):
    return [note for note in bandwidth.notes if note.kind == "dependence"]


def compute_ar1_inflation(rho, h):
    """Return a Gaussian estimate's exact integrated variance, over that for independent rows."""
    overlaps = (h * h + 1 - rho ** np.arange(20 / (1 - rho))) ** -0.5 - (h * h + 1) ** -0.5
    return 2 * overlaps.sum() / overlaps[0] - 1


@pytest.mark.parametrize(
    ("name", "draw_chain", "max_regret"),
    [
        ("gaussian", lambda seed: draw_ar1(0.9, 4000, seed), 0.15),
        ("gaussian", lambda seed: draw_ar1(0.99, 4000, seed), 0.3),
        ("claw", lambda seed: draw_metropolis("claw", 0.5, 4000, seed), 0.15),
        ("claw", lambda seed: draw_metropolis("claw", 2.4, 4000, seed), 0.15),
    ],
    ids=["ar-0.9", "ar-0.99", "metropolis", "low-acceptance"],
)
def test_chain_meets_regret_and_coverage_targets(name, draw_chain, max_regret):
    f, points, records = lab.density(name), np.linspace(-1.5, 1.5, 13), []
    grid = np.linspace(-8, 8, 4001)
    for seed in range(30):
        density = bw.kde(x := draw_chain(seed))
        h, optimum = density.bandwidth.h, lab.h_ise(x, f)
        low, high = density.bandwidth.interval(0.9)
        smoothed = np.trapezoid(stats.norm.pdf(points[:, None], grid, h) * f.pdf(grid), grid)
        band_low, band_high = density.band(points)
        band_coverage = np.mean((band_low <= smoothed) & (smoothed <= band_high))
        errors = lab.ise(x, np.array([h, optimum]), f)
        records.append([*errors, low <= optimum <= high, band_coverage])
    selected_ise, optimal_ise, interval_coverage, band_coverage = np.mean(records, axis=0)
    assert selected_ise / optimal_ise - 1 <= max_regret
    assert interval_coverage >= 0.8
    assert 0.88 <= band_coverage <= 0.99


@pytest.mark.parametrize(
    ("rho", "n"), [(0.9, 30_000), (0.9, 70_000), (0.99, 400_000), (0.999, 2_000_000)]
)
def test_kernel_inflation_matches_ar1_formula(rho, n):
    diagnosis = diagnose_rows(draw_ar1(rho, n, 0))
    assert diagnosis.autocorrelation_time == pytest.approx((1 + rho) / (1 - rho), rel=0.35)
    actual = diagnosis.blocks.compute_kernel_inflation(np.array([0.2]), np.eye(1))
    assert_allclose(actual, [compute_ar1_inflation(rho, h) for h in (0.2, 0.4)], rtol=0.3)


def test_frequency_inflation_matches_ar1_formula():
    frequencies, correlations = np.linspace(0, 30, 151), 0.9 ** np.arange(200)
    blocks = diagnose_rows(draw_ar1(0.9, 30_000, 1)).blocks
    actual = blocks.compute_frequency_inflation(frequencies, 1.0)[[5, 15, 40, 150]]
    squares = frequencies[[5, 15, 40, 150], None] ** 2
    covariances = np.exp(-squares * (1 - correlations)) - np.exp(-squares)
    ratios = actual / (2 * covariances.sum(axis=1) / covariances[:, 0] - 1)
    assert_allclose(ratios[[0, 2, 3]], 1, atol=0.25)
    assert 1 < ratios[1] < 2  # averaging over frequencies raises the steepest part


@pytest.mark.parametrize("n", [300, 5000])
@pytest.mark.parametrize("group_count", [1, 3, 25])
@pytest.mark.parametrize("order", ["group", "group and value", "value"])
@pytest.mark.parametrize("decimals", [0, 12])
def test_sorted_independent_rows_keep_shuffled_bandwidth(n, group_count, order, decimals):
    groups, x = draw_groups(group_count, n, 0)
    x = x.round(decimals)
    keys = {"group": [groups], "group and value": [x, groups], "value": [-x]}[order]
    actual, expected = bw.select(x[np.lexsort(keys)]), bw.select(default_rng(1).permutation(x))
    assert actual.h == pytest.approx(expected.h, rel=2e-3)
    assert actual.effective_size == pytest.approx(expected.effective_size)


def test_many_small_groups_and_adjacent_duplicates_are_not_serial():
    assert not diagnose_rows(draw_groups(1000, 20_000, 0)[1]).is_serial
    assert not diagnose_rows(default_rng(0).normal(size=300).repeat(10)).is_serial


@pytest.mark.parametrize("group_size", [2, 3, 4, 6, 30])
@pytest.mark.parametrize("group_deviation", [3, 20])
def test_rows_sorted_by_small_groups_are_not_serial(group_size, group_deviation):
    rng, n = default_rng(group_size), 6000
    for groups in (np.arange(n) // group_size, np.sort(rng.integers(0, n // group_size, n))):
        x = group_deviation * rng.normal(size=n)[groups] + rng.normal(size=n)
        assert not diagnose_rows(x).is_serial
        assert not diagnose_rows(x.round()).is_serial


def test_one_seasonal_cycle_is_serial_but_a_noisy_trend_is_not():
    phases = np.linspace(0, 2 * np.pi, 8000)
    x = -3 * np.cos(phases) + draw_ar1(0.96, 8000, 0)
    assert "slow trend" in get_dependence_notes(bw.select(x))[0].message
    seasonal, stationary = bw.kde(x), bw.kde(x, dependence="serial")
    assert 3 * stationary.n_eff < seasonal.n_eff < 1000
    widths = [np.ptp(d.estimate_quantile(0.5)) for d in (seasonal, stationary)]
    assert widths[0] < 1.5 < 4 < widths[1]
    assert not diagnose_rows(3 * phases + default_rng(0).normal(size=8000)).is_serial


def test_series_with_measurement_noise_is_serial():
    x = draw_ar1(0.995, 20_000, 0) + default_rng(1).normal(0, 0.2, 20_000)
    assert diagnose_rows(x).is_serial


def test_dependence_keyword_overrides_detection():
    chain, weak = draw_ar1(0.99, 4000, 0), draw_ar1(0.5, 4000, 0)
    ignored, shuffled = (
        bw.select(chain, dependence="independent"),
        default_rng(0).permutation(chain),
    )
    assert (ignored.h, ignored.notes) == (bw.select(shuffled).h, ())
    assert bw.select(chain).h == bw.select(chain, dependence="serial").h > 1.3 * ignored.h
    assert 'dependence="serial"' in get_dependence_notes(bw.select(weak))[0].message
    assert bw.kde(weak, dependence="serial").n_eff < 0.9 * bw.kde(weak).n_eff
    for function in (bw.select, bw.kde, lambda x, **keywords: bw.kde(x, 1.0, **keywords)):
        with pytest.raises(bw.BandwiseError, match=r"dependence 'chain'.*serial"):
            function(chain, dependence="chain")


@pytest.mark.parametrize("n", [2, 12, 50, 5000])
def test_forced_serial_mode_has_little_effect_on_independent_rows(n):
    x = default_rng(n).normal(size=n)
    assert bw.select(x, dependence="serial").h == pytest.approx(bw.select(x).h, rel=0.2)


@pytest.mark.parametrize("method", ["lscv", "sj", "scott"])
def test_named_method_keeps_bandwidth_and_widens_interval(method):
    x = draw_ar1(0.99, 4000, 0)
    serial, independent = bw.select(x, method), bw.select(x, method, dependence="independent")
    assert serial.h == independent.h
    assert serial.interval() == pytest.approx(bw.select(x).interval(), rel=0.2)
    assert serial.interval()[1] > 1.5 * independent.interval()[1]


def test_effective_size_follows_given_or_adjusted_bandwidth():
    x = draw_ar1(0.9, 20_000, 0)
    adjusted = bw.kde(x, adjust=2)
    h = adjusted.bandwidth.h
    assert adjusted.n_eff == pytest.approx(bw.kde(x, h).n_eff, rel=0.02)
    assert adjusted.n_eff == pytest.approx(len(x) / compute_ar1_inflation(0.9, h), rel=0.3)


@pytest.mark.parametrize(
    ("transform", "keywords"),
    [
        (lambda x: 1e-250 * x, {}),
        (lambda x: 1e9 - 1e3 * x, {}),
        (np.exp, {"transform": "log"}),
        (lambda x: x % 20, {"period": 20}),
        (lambda x: x, {"weights": np.full(4000, 1e200)}),
        (lambda x: np.insert(x, np.arange(0, 4000, 2), np.nan), {}),
    ],
)
def test_effective_size_is_invariant(transform, keywords):
    x = draw_ar1(0.95, 4000, 0)
    expected = bw.select(x).effective_size.value
    assert expected < 1000
    actual = bw.select(transform(x), **keywords).effective_size.value
    assert actual == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize(("n", "chunk_size"), [(5000, 333), (600_000, 70_001)])
def test_stream_matches_in_memory_result(n, chunk_size):
    x = draw_ar1(0.99, n, 0)
    actual, expected = bw.kde(da.from_array(x, chunk_size)), bw.kde(x)
    assert actual.bandwidth.h == pytest.approx(expected.bandwidth.h, rel=0.02)
    assert actual.n_eff == pytest.approx(expected.n_eff, rel=0.02)
    assert actual.n_eff < n / 5


def test_ordered_samples_do_not_depend_on_chunking():
    indices, results = np.arange(700_000.0), []
    for x in (indices, da.from_array(indices, 99_991)):
        dataset, statistics = compute_sample_statistics(to_dataset(x))
        job = build_ordered_sampling_job(statistics.row_order)
        results.append(collect_ordered_samples(dataset.fold(*job)))
    assert [sample.stride for sample in results[0]] == [1, 8, 21]
    for in_memory, streamed in zip(*results, strict=True):
        assert_array_equal(in_memory.rows.values, streamed.rows.values)
        gaps = np.diff(in_memory.rows.values[:, 0])
        assert gaps.min() > 0
        assert np.median(gaps) == in_memory.stride


@pytest.mark.parametrize("order", [lambda x: x, np.sort])
def test_independent_stream_is_not_read_again(order):
    x, block_sizes = order(default_rng(0).normal(size=200_000)), []

    def record_read(block):
        block_sizes.append(len(block))
        return block

    bw.select(da.from_array(x, 50_000).map_blocks(record_read, meta=x[:0]))
    assert sum(block_sizes) == 2 * len(x)


def test_coarsely_rounded_chain_is_serial():
    assert diagnose_rows((2 * draw_ar1(0.99, 8000, 0)).round()).is_serial


def test_forced_serial_mode_measures_interleaved_chains():
    x = np.column_stack([draw_ar1(0.9, 20_000, seed) for seed in range(16)]).ravel()
    expected = len(x) / compute_ar1_inflation(0.9, 0.2)
    assert bw.kde(x, 0.2, dependence="serial").n_eff == pytest.approx(expected, rel=0.35)


def test_slow_change_of_a_short_chain_is_not_a_trend():
    chains = [draw_ar1(0.97, 200, seed) for seed in range(60)]
    notes = [str(note) for chain in chains for note in bw.select(chain).notes]
    assert sum("as a series" in note for note in notes) >= 30
    assert sum("trend" in note for note in notes) <= 3
