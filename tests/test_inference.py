"""`find_modes`, `compare_densities`, `estimate_quantile` and `estimate_probability`."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from numpy.random import default_rng
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal, stats

import bandwise as bw
from bandwise._analysis import inference_sample as sample_module
from bandwise._inference.valleys import LatticeQuantiles, compare_flanks, get_lattices

NORMAL = default_rng(0).normal(size=1000)
BIMODAL = NORMAL + 5 * default_rng(1).integers(0, 2, 1000)
DATES = np.datetime64("2024-01-01T00:00:00") + (BIMODAL * 86_400).astype("m8[s]")


def draw_series(rng, n, rho=0.9):
    return signal.lfilter([np.sqrt(1 - rho**2)], [1, -rho], rng.normal(size=n + 100))[100:]


def draw_heaped(rng, n):
    steps = rng.choice([1, 5, 10], n)
    return np.round(rng.normal(40, 12, n) / steps) * steps


def draw_oversampled(rng, n):
    """Two clusters of rows, whose weights restore the standard normal density."""
    x = rng.normal(rng.choice([-1.2, 1.2], n), 0.8)
    return x, stats.norm.pdf(x) / (stats.norm.pdf(x, -1.2, 0.8) + stats.norm.pdf(x, 1.2, 0.8))


# Each returns unimodal rows and their weights.
ROW_SAMPLERS = {
    "plateau": lambda rng, n: (rng.random(n) * rng.choice([0.01, 1], n, p=[0.1, 0.9]), None),
    "cauchy": lambda rng, n: (rng.standard_cauchy(n), None),
    "heaped": lambda rng, n: (draw_heaped(rng, n), None),
    "weighted": lambda rng, n: (rng.random(n), rng.lognormal(size=n)),
    "oversampled": draw_oversampled,
    "repeated": lambda rng, n: (rng.permutation(rng.random(n // 5).repeat(5)), None),
    "serial": lambda rng, n: (stats.norm.cdf(draw_series(rng, n)), None),
}


@pytest.mark.parametrize("kind", ROW_SAMPLERS)
def test_false_positives_are_rare(kind):
    # At a rate of 5%, more than 7 of 40 has probability 0.0007.
    mode_errors = comparison_errors = 0
    for seed in range(40):
        rng = default_rng(seed)
        (x, x_weights), (y, y_weights) = (ROW_SAMPLERS[kind](rng, n) for n in (600, 300))
        mode_errors += bw.find_modes(x, weights=x_weights).count > 1
        comparison_errors += (
            bw.compare_densities(x, y, weights=(x_weights, y_weights)).pvalue < 0.05
        )
    assert mode_errors <= 7
    assert comparison_errors <= 7


def test_flank_z_scores_match_binomial_likelihood_ratio():
    n, lattices = 60, get_lattices(60)
    positions = np.quantile(NORMAL[:n], lattices.probabilities)
    z_scores = compare_flanks(LatticeQuantiles(lattices, positions, 1 / n))
    for index in list(np.ndindex(z_scores.shape))[::37]:
        start = lattices.trough_starts[index[-1]]
        windows = np.array(
            [[lattices.flank_starts[index], start], [lattices.flank_ends[index], start + 3]]
        )
        counts, widths = (
            np.diff(n * lattices.probabilities[windows], axis=0)[0],
            np.diff(positions[windows], axis=0)[0],
        )
        expected_counts = counts.sum() * widths / widths.sum()
        deviance = stats.power_divergence(counts, expected_counts, lambda_=0)[0] if counts[0] else 0
        assert z_scores[index] == pytest.approx(
            np.sign(counts - expected_counts)[0] * deviance**0.5, abs=1e-6
        )


@pytest.mark.parametrize("n", [1000, 20_000])
@pytest.mark.parametrize("centers", [[0], [0, 5], [0, 6, 12, 40]])
def test_separated_modes_are_located_and_bracketed(centers, n):
    rng = default_rng(2)
    modes = bw.find_modes(rng.normal(rng.choice(centers, n)))
    assert_allclose(modes.location, centers, atol=0.35)
    assert np.all((modes.intervals[:, 0] < centers) & (centers < modes.intervals[:, 1]))
    assert np.all(modes.intervals[1:, 0] >= modes.intervals[:-1, 1])
    assert_allclose(modes.mass, 1 / len(centers), atol=0.05)


@pytest.mark.parametrize("n", [300, 200_000])
def test_small_distant_cluster_is_a_mode(n):
    modes = bw.find_modes(
        default_rng(3).permutation(np.r_[default_rng(3).normal(size=n), 12 + 0.2 * NORMAL[:15]])
    )
    assert_allclose(modes.location, [0, 12], atol=0.4)


def test_higher_level_reports_no_more_modes():
    x = bw.lab.density("claw").sample(300, rng=0)
    counts = [bw.find_modes(x, level).count for level in (0.5, 0.9, 0.99, 1 - 1e-12)]
    assert counts == sorted(counts, reverse=True)
    assert counts[0] > counts[-1] == 1


def test_mode_of_skewed_density_is_not_at_its_edge():
    modes = bw.find_modes(default_rng(0).lognormal(3, 1.5, 5000))
    assert modes.location == pytest.approx([np.exp(3 - 1.5**2)], rel=0.5)


def test_decreasing_density_has_mode_at_bound():
    modes = bw.find_modes(default_rng(0).exponential(size=2000), bounds=(0, None))
    assert modes.count == 1
    assert modes.intervals[0, 0] == 0 <= modes.location[0] < 0.15


@pytest.mark.parametrize("decimals", [1, 15])
def test_atoms_are_reported_apart_from_modes(decimals):
    modes = bw.find_modes(
        default_rng(0).permutation(np.r_[NORMAL.round(decimals), np.full(400, 1.5)])
    )
    assert modes.count == 1
    assert_allclose(np.ravel(modes.atoms), [1.5, 400 / 1400], atol=0.02)


def test_constant_data_have_one_atom_and_no_mode():
    modes = bw.find_modes(np.full(20, 3.0))
    assert (modes.count, modes.intervals.shape, np.ravel(modes.atoms).tolist()) == (
        0,
        (0, 2),
        [3, 1],
    )
    assert bw.compare_densities(np.zeros(30), np.zeros(40)).pvalue == 1
    assert bw.compare_densities(np.zeros(30), np.ones(40)).sign.tolist() == [1, -1]


def test_mode_across_period_origin_counts_once():
    angles = 20 * NORMAL % 360
    assert bw.find_modes(angles).count == 2
    modes = bw.find_modes(angles, period=360)
    assert modes.count == 1
    assert abs((modes.location[0] + 180) % 360 - 180) < 6
    rotated = bw.find_modes((BIMODAL * 36 + 100) % 360, period=360)
    assert_allclose(rotated.location, [100, 280], atol=10)


def test_log_transform_finds_modes_of_logarithms():
    expected = np.exp(bw.find_modes(BIMODAL).location)
    assert_allclose(bw.find_modes(np.exp(BIMODAL), transform="log").location, expected, rtol=1e-6)


def test_zeros_on_log_scale_are_an_atom():
    x = default_rng(0).permutation(np.r_[np.exp(BIMODAL), np.zeros(250)])
    modes = bw.find_modes(x, transform="log")
    assert (modes.count, modes.n) == (2, 1250)
    assert_allclose([*np.ravel(modes.atoms), modes.mass.sum()], [0, 0.2, 0.8])
    assert bw.compare_densities(x, x[x > 0], transform="log").intervals[0].tolist() == [0, 0]
    assert bw.kde(x, transform="log").estimate_quantile(0.1) == (0, 0, 0)


def test_rows_sorted_by_group_count_as_independent():
    x = NORMAL + np.arange(1000) // 250
    shuffled = default_rng(0).permutation(x)
    assert bw.kde(x).estimate_quantile(0.5) == pytest.approx(
        bw.kde(shuffled).estimate_quantile(0.5)
    )


@settings(max_examples=10)
@given(st.floats(-100, 100), st.sampled_from([1e-250, 1e-3, 7.0, 1e250]))
def test_results_are_equivariant(shift, scale):
    x, y = (BIMODAL + shift) * scale, (NORMAL[:300] * 3 + 2.5 + shift) * scale
    assert_allclose(
        bw.find_modes(x).intervals / scale - shift, bw.find_modes(BIMODAL).intervals, atol=1e-6
    )
    expected = bw.compare_densities(BIMODAL, NORMAL[:300] * 3 + 2.5)
    assert bw.compare_densities(x, y).pvalue == pytest.approx(expected.pvalue)


def test_counts_equal_repeated_rows():
    x, y = BIMODAL.round(1), (BIMODAL[::-1] + 0.2).round(1)
    (x_values, x_counts), (y_values, y_counts) = (np.unique(z, return_counts=True) for z in (x, y))
    assert_allclose(bw.find_modes(x_values, counts=x_counts).intervals, bw.find_modes(x).intervals)
    tabulated = bw.compare_densities(x_values, y_values, counts=(x_counts, y_counts))
    assert tabulated.pvalue == pytest.approx(bw.compare_densities(x, y).pvalue)
    q = [0.1, 0.5, 0.99]
    assert_allclose(
        bw.kde(x_values, counts=x_counts).estimate_quantile(q), bw.kde(x).estimate_quantile(q)
    )


def test_dates_give_dates():
    days = (bw.find_modes(DATES).location - np.datetime64("2024-01-01")) / np.timedelta64(1, "D")
    assert_allclose(days, bw.find_modes(BIMODAL).location, atol=0.01)
    whole_days = DATES.astype("M8[D]")
    assert bw.compare_densities(whole_days, whole_days.astype("M8[ns]")).pvalue == 1
    assert bw.compare_densities(DATES, DATES + np.timedelta64(1, "D")).intervals.dtype.kind == "M"
    density = bw.kde(DATES[:999])
    median, low, high = density.estimate_quantile(0.5)
    assert low < median == np.sort(DATES[:999])[499] < high
    assert density.estimate_probability(None, median).value == pytest.approx(500 / 999)


@pytest.mark.parametrize("is_collected", [True, False])
@pytest.mark.parametrize("decimals", [1, 15])
def test_dask_matches_memory(decimals, is_collected, monkeypatch):
    if not is_collected:
        monkeypatch.setattr(sample_module, "_MAX_COLLECTED_STREAM_ROWS", 0)
    rng = default_rng(4)
    x, y = (
        rng.normal(size=(2, 40_000)) + 4 * rng.integers(0, 2, (2, 40_000)) + [[0], [0.05]]
    ).round(decimals)
    weights = rng.uniform(1, 2, len(x))
    lazy_x, lazy_y, lazy_weights = (da.from_array(each, 15_000) for each in (x, y, weights))
    assert_allclose(
        bw.find_modes(lazy_x, weights=lazy_weights).location,
        bw.find_modes(x, weights=weights).location,
        atol=0.01,
    )
    actual, expected = bw.compare_densities(lazy_x, lazy_y), bw.compare_densities(x, y)
    assert np.log(actual.pvalue) == pytest.approx(np.log(expected.pvalue), abs=0.3)
    streamed, in_memory = bw.kde(lazy_x), bw.kde(x)
    q = [0.25, 0.99]
    assert_allclose(
        streamed.estimate_quantile(q),
        in_memory.estimate_quantile(q),
        atol=0.01 if decimals > 1 else 0.051,
    )
    assert_allclose(
        streamed.estimate_probability(0, 1), in_memory.estimate_probability(0, 1), atol=5e-4
    )


def test_comparison_locates_a_new_bump_with_its_sign():
    rng = default_rng(5)
    x, y = (
        rng.normal(size=3000),
        rng.permutation(np.r_[rng.normal(size=1900), rng.normal(1.5, 0.03, 100)]),
    )
    comparison, swapped = bw.compare_densities(x, y), bw.compare_densities(y, x)
    assert comparison.pvalue < 1e-6
    ((low, high),) = comparison.intervals[comparison.sign < 0]
    assert 1.3 < low < 1.5 < high < 1.7
    fractions = [[np.mean((z >= a) & (z <= b)) for z in (x, y)] for a, b in comparison.intervals]
    assert_allclose(comparison.probabilities, fractions)
    assert swapped.pvalue == pytest.approx(comparison.pvalue)
    assert_array_equal(swapped.sign, -comparison.sign)


def test_comparison_locates_a_changed_atom():
    rng = default_rng(6)
    x, y = (np.where(rng.random(2000) < mass, 0.5, rng.normal(size=2000)) for mass in (0.02, 0.06))
    comparison = bw.compare_densities(x, y)
    assert_allclose(comparison.intervals[comparison.sign < 0], [[0.5, 0.5]], atol=0.05)


def test_comparison_on_circle_is_rotation_invariant():
    x, y = 40 * NORMAL[:500], 40 * NORMAL[500:] + 20
    centered, rotated = (
        bw.compare_densities(x + angle, y + angle, period=360) for angle in (180, 10)
    )
    assert rotated.pvalue == pytest.approx(centered.pvalue)
    assert_allclose(
        np.sort((rotated.intervals + 170) % 360, axis=None), np.sort(centered.intervals, axis=None)
    )


def test_float32_copy_of_rounded_data_does_not_differ():
    x = BIMODAL.round(1)
    assert bw.compare_densities(x, x.astype(np.float32)).pvalue == 1


def test_null_pvalues_are_uniform():
    pvalues = [bw.compare_densities(*default_rng(i).random((2, 80))).pvalue for i in range(150)]
    assert stats.kstest(pvalues, "uniform").pvalue > 0.01


@pytest.mark.parametrize("q", [0.03, 0.5, 0.99])
def test_quantile_interval_matches_beta_order_statistics(q):
    n = len(NORMAL)
    ranks = (n + 1) * stats.beta.ppf([0.05, 0.95], (n + 1) * q, (n + 1) * (1 - q))
    value, *limits = bw.kde(NORMAL).estimate_quantile(q, level=0.9)
    assert value == pytest.approx(np.quantile(NORMAL, q, method="hazen"))
    assert_allclose(limits, np.interp(ranks, np.arange(1, n + 1), np.sort(NORMAL)), atol=2e-3)


def test_probability_interval_matches_jeffreys_interval():
    a, b = np.array([-np.inf, 0, 2.5]), np.array([-1, 0.5, np.inf])
    counts = ((NORMAL[:, None] > a) & (NORMAL[:, None] <= b)).sum(axis=0)
    value, *limits = bw.kde(NORMAL, 0.5).estimate_probability(a, b)
    assert_allclose(value, counts / 1000)
    assert_allclose(
        limits, stats.beta.ppf([[0.025], [0.975]], counts + 0.5, 1000.5 - counts), atol=1e-4
    )


@pytest.mark.parametrize("kind", ["oversampled", "serial"])
def test_quantile_intervals_cover_population(kind):
    q, is_covered = np.array([0.5, 0.9]), []
    expected = q if kind == "serial" else stats.norm.ppf(q)
    for seed in range(60):
        x, weights = ROW_SAMPLERS[kind](default_rng(seed), 1000)
        _, low, high = bw.kde(x, weights=weights).estimate_quantile(q, level=0.8)
        is_covered.append((low <= expected) & (expected <= high))
    assert 0.68 < np.mean(is_covered) < 0.92


def test_dependence_keyword_sets_interval_width():
    x = draw_series(default_rng(0), 3000, rho=0.6)
    serial, independent = (
        np.ptp(bw.kde(x, dependence=mode).estimate_quantile(0.5))
        for mode in ("auto", "independent")
    )
    assert 1.3 < serial / independent < 2.5


@pytest.mark.parametrize("keywords", [{}, {"transform": "log"}, {"bandwidth": 50.0}])
def test_quantile_at_a_cap_is_the_cap(keywords):
    latencies = np.minimum(default_rng(0).lognormal(5, 1, 4000), 4000)
    latencies[default_rng(1).choice(4000, 60, replace=False)] = 5000
    density = bw.kde(latencies, **keywords)
    assert density.estimate_quantile(0.99) == (5000, 5000, 5000)
    assert density.estimate_probability(4999, 5000).value == pytest.approx(0.015)
    assert density.estimate_probability(5000, None)[:2] == (0, 0)


def test_quantile_beyond_the_rows_is_unbounded():
    x = np.abs(NORMAL[:50])
    assert bw.kde(x).estimate_quantile(0.99).high == np.inf
    assert bw.kde(x, bounds=(0, None)).estimate_quantile(0.01).low == 0


def test_probability_of_arc_across_origin():
    hours = (2 * NORMAL) % 24
    values = bw.kde(hours, period=24).estimate_probability([22, -2, 2, 0], [2, 2, 22, 24]).value
    night = np.mean((hours > 22) | (hours <= 2))
    assert_allclose(values, [night, night, 1 - night, 1])


def test_estimates_do_not_depend_on_the_model(tmp_path):
    expected = bw.kde(BIMODAL).estimate_quantile(0.3)
    bw.kde(BIMODAL).save(tmp_path / "density.bw")
    marginal = bw.kde(np.c_[NORMAL[::-1], BIMODAL]).marginal([1])
    for density in (bw.load(tmp_path / "density.bw"), marginal, bw.fit_density(BIMODAL)):
        assert density.estimate_quantile(0.3) == pytest.approx(expected)


def test_results_pickle_and_do_not_share_the_input():
    x = BIMODAL.copy()
    modes, comparison = bw.find_modes(x), bw.compare_densities(x, NORMAL)
    x[:] = 0
    for result in (modes, comparison):
        restored = pickle.loads(pickle.dumps(result))
        assert repr(restored) == repr(result)
        assert not restored.intervals.flags.writeable
        assert restored.plot(Figure().subplots()).get_xlim()[1] > 6


@pytest.mark.parametrize("x", [BIMODAL, pd.Series(DATES, name="$a_$")], ids=["numbers", "dates"])
def test_mode_plot_marks_modes_above_slope_map(x):
    modes, figure = bw.find_modes(x), Figure()
    ax = modes.plot(figure.subplots())
    assert_array_equal(ax.lines[-1].get_xdata(), modes.location)
    categories = figure.axes[1].collections[0].get_array()
    assert (categories.min(), categories.max()) == (-2, 2)
    figure.draw_without_rendering()


def test_comparison_plot_of_discrete_samples_shows_each_level():
    x, y = np.repeat([1, 2, 3], [50, 30, 20]), np.repeat([1, 2, 4], [20, 70, 10])
    figure = Figure()
    ax = bw.compare_densities(x, y).plot(figure.subplots())
    levels, differences = figure.axes[1].lines[0].get_data()
    assert_array_equal(levels, [1, 2, 3, 4])
    np.testing.assert_allclose(differences, [0.3, -0.4, 0.2, -0.1])
    first, second = (bars[0] for bars in ax.containers)
    assert first.get_x() + first.get_width() == pytest.approx(second.get_x())


def test_comparison_plot_of_skewed_samples_has_a_log_axis():
    rng, figure = default_rng(0), Figure()
    comparison = bw.compare_densities(rng.lognormal(0, 2.5, 2000), rng.lognormal(2, 2.5, 2000))
    assert comparison.plot(figure.subplots()).get_xscale() == "log"
    points, differences = figure.axes[1].lines[0].get_data()
    expected = np.exp(-((np.log(points) - [[0], [2]]) ** 2) / 12.5) / (2.5 * np.sqrt(2 * np.pi))
    np.testing.assert_allclose(differences, (expected[0] - expected[1]) * np.log(10), atol=0.06)


def test_comparison_plot_band_excludes_zero_only_where_densities_differ():
    rng, figure = default_rng(7), Figure()
    x, y = (
        rng.normal(size=3000),
        rng.permutation(np.r_[rng.normal(size=2800), rng.normal(2, 0.2, 200)]),
    )
    ax = bw.compare_densities(x, y).plot(figure.subplots(), labels=("before", "after"))
    assert [text.get_text() for text in ax.get_legend().texts][:2] == ["before", "after"]
    vertices = figure.axes[1].collections[0].get_paths()[0].vertices
    upper_edge = pd.Series(vertices[:, 1]).groupby(vertices[:, 0]).max()
    assert (
        1.4
        < upper_edge.index[upper_edge < 0].min()
        < 2
        < upper_edge.index[upper_edge < 0].max()
        < 2.6
    )


@pytest.mark.parametrize(
    ("call", "expected_message"),
    [
        (lambda: bw.find_modes(NORMAL, 95), "level"),
        (lambda: bw.find_modes([1.0, 2.5, np.nan]), "x has too few rows: 2"),
        (lambda: bw.find_modes(NORMAL * 1e307), "Rescale x"),
        (lambda: bw.find_modes([]), "x is not a valid sample"),
        (lambda: bw.find_modes(np.c_[NORMAL, BIMODAL]), "x has 2 variables"),
        (lambda: bw.find_modes(NORMAL, dependence="ar1"), "dependence"),
        (lambda: bw.find_modes(NORMAL, weights=np.r_[1e9, np.ones(999)]), "weights of x"),
        (lambda: bw.compare_densities(NORMAL, NORMAL, 0), "level"),
        (lambda: bw.compare_densities(NORMAL, [1.0]), "y has too few rows"),
        (lambda: bw.compare_densities(NORMAL, [*NORMAL, np.inf]), "y is not a valid sample"),
        (lambda: bw.compare_densities(DATES, NORMAL), "x holds dates, but y holds numbers"),
        (
            lambda: bw.compare_densities(NORMAL, NORMAL, weights=np.ones(1000)),
            "weights must be a pair",
        ),
        (lambda: bw.kde(NORMAL).estimate_quantile(99), r"\bq\b"),
        (lambda: bw.kde(NORMAL).estimate_quantile(1), "q must lie strictly"),
        (lambda: bw.kde(NORMAL).estimate_quantile(0.5, 1), "level"),
        (lambda: bw.kde([1.0, 2.0], 1).estimate_quantile(0.5), "too few rows"),
        (lambda: bw.kde(np.c_[NORMAL, BIMODAL], 1).estimate_quantile(0.5), "one variable"),
        (lambda: bw.kde(NORMAL).estimate_probability(2, 1), "a must not exceed b"),
        (lambda: bw.kde(NORMAL).estimate_probability(np.nan, 1), "a has a missing value"),
        (lambda: bw.kde(DATES).estimate_probability(None, 1), "limit b"),
    ],
)
def test_invalid_arguments_raise_error(call, expected_message):
    with pytest.raises(bw.BandwiseError, match=expected_message):
        call()


@pytest.mark.parametrize(
    ("levels", "probabilities"), [([0, 10], None), ([1, 2, 3, 4, 5], [0.4, 0.05, 0.05, 0.1, 0.4])]
)
def test_find_modes_reports_discrete_levels_as_atoms(levels, probabilities):
    x = default_rng(0).choice(levels, 2000, p=probabilities)
    modes = bw.find_modes(x)
    assert modes.count == 0
    assert_array_equal(modes.atoms.location, levels)
    assert_allclose(modes.atoms.mass, np.unique(x, return_counts=True)[1] / len(x))
