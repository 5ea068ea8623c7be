"""`group_by`: each group's result equals that of the single call."""

import pickle
import tracemalloc

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from cli_helpers import run_command, run_json_command, write_csv
from matplotlib.figure import Figure
from numpy.random import default_rng
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm

import bandwise as bw
from bandwise._cli import estimation, many_groups, outputs, plot_file
from bandwise._groups import estimates
from bandwise._numerics.grouped_sum import compute_group_densities
from bandwise._readers import file_set, partition

RNG = default_rng(0)
SAMPLES = {
    "atom": np.r_[np.zeros(60), RNG.gamma(5, size=90)],
    "constant": np.full(20, 2.0),
    "missing": np.r_[RNG.gamma(9, size=80), np.nan],
    "plain": RNG.gamma(4, size=120),
    "rounded": RNG.gamma(30, size=200).round(),
    "tiny": RNG.gamma(4, size=4),
}
FRAME = pd.DataFrame(
    {
        "x": np.concatenate(list(SAMPLES.values())),
        "g": np.repeat(list(SAMPLES), [len(sample) for sample in SAMPLES.values()]),
    }
).sample(frac=1, random_state=0, ignore_index=True)
X, LABELS = FRAME.x.to_numpy(), FRAME.g.to_numpy(str)
WEIGHTS, COUNTS = RNG.gamma(4, size=len(X)), RNG.integers(0, 3, len(X))


@pytest.fixture
def plot_axes():
    return Figure().subplots()


@pytest.mark.parametrize(
    ("function_name", "keywords"),
    [
        ("select", {}),
        ("select", {"method": "sj", "kernel": "biweight", "counts": COUNTS}),
        ("select", {"transform": "log"}),
        ("kde", {}),
        ("kde", {"weights": WEIGHTS, "counts": COUNTS, "adjust": 1.5}),
        ("kde", {"bandwidth": 0.7}),
        ("kde", {"bandwidth": "scott", "kernel": "epanechnikov"}),
        ("kde", {"bounds": (0, 25)}),
        ("kde", {"period": 24, "atoms": False}),
        ("kde", {"transform": "log", "atoms": [2]}),
        ("fit_density", {}),
        ("fit_density", {"weights": WEIGHTS, "bounds": (0, None)}),
    ],
)
def test_each_group_matches_the_single_call(function_name, keywords):
    results = getattr(bw.group_by(X, LABELS), function_name)(**keywords)
    grid = None if function_name == "select" else results.grid(64)
    assert results.labels == list(SAMPLES)
    for index, label in enumerate(results.labels):
        mask = label == LABELS
        group_keywords = {k: v[mask] if np.shape(v) == X.shape else v for k, v in keywords.items()}
        try:
            expected = getattr(bw, function_name)(X[mask], **group_keywords)
        except bw.BandwiseError as error:
            expected = error
        if isinstance(expected, bw.BandwiseError):
            assert str(results.errors[label]) == str(expected)
            assert np.isnan(results.h[index])
            assert grid is None or np.isnan(grid.density[index]).all()
            continue
        bandwidth, expected_bandwidth = (
            getattr(r, "bandwidth", r) for r in (results[label], expected)
        )
        assert_allclose([results.h[index], bandwidth.h], expected_bandwidth.h, rtol=1e-9)
        assert results[label].notes == expected.notes
        assert results.to_frame().n[index] == expected.n
        if grid is not None:
            expected_pdf = expected.pdf(grid.points)
            assert_allclose(grid.density[index], expected_pdf, atol=2e-4 * expected_pdf.max())
    assert len(results) >= 4


@pytest.mark.parametrize(
    ("arguments", "frame_class"),
    [
        ((list(X), list(LABELS)), pd.DataFrame),
        ((FRAME, "g"), pd.DataFrame),
        ((FRAME, ["g"]), pd.DataFrame),
        ((FRAME, FRAME.g), pd.DataFrame),
        ((FRAME.x, FRAME.g.astype("category")), pd.DataFrame),
        ((pl.from_pandas(FRAME), "g"), pl.DataFrame),
        ((pl.from_pandas(FRAME).lazy(), "g"), pl.DataFrame),
        ((pl.Series(X), pl.Series(LABELS, dtype=pl.Categorical)), pl.DataFrame),
        ((pa.table(FRAME), "g"), pa.Table),
        ((pa.array(X), pa.chunked_array([LABELS[:9], LABELS[9:]])), pa.Table),
        ((dd.from_pandas(FRAME, npartitions=3), "g"), pd.DataFrame),
        ((da.from_array(X, 100), da.from_array(LABELS, 70)), pd.DataFrame),
    ],
)
def test_containers_agree_and_choose_the_output_frame(arguments, frame_class):
    results = bw.group_by(*arguments).select()
    expected = [np.nan if g == "constant" else bw.select(X[g == LABELS]).h for g in SAMPLES]
    assert_allclose(results.h, expected, rtol=1e-9)
    frame = results.to_frame()
    assert isinstance(frame, frame_class)
    assert_allclose(np.asarray(frame["h"]), expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("by", "expected_labels", "expected_counts"),
    [
        ([10, 9, 10, 9], [9, 10], [2, 2]),
        (np.array([1.5, np.nan, -0.0, 0.0]), [0, 1.5, None], [2, 1, 1]),
        (pl.Series([1.0, np.nan, None, 1.0]), [1, None], [2, 2]),
        (["b", None, "a", pd.NA], ["a", "b", None], [1, 1, 2]),
        (["b", 1, 1, (2, 3)], [1, "b", (2, 3)], [2, 1, 1]),
        (
            pd.Categorical(["hi", "lo", "lo", None], ["lo", "mid", "hi"]),
            ["lo", "hi", None],
            [2, 1, 1],
        ),
        (pl.Series(["hi", "lo", "lo", "lo"], dtype=pl.Enum(["lo", "hi"])), ["lo", "hi"], [3, 1]),
        (
            {"a": [2, 1, 2, 1], "b": ["y", "x", None, "x"]},
            [(1, "x"), (2, "y"), (2, None)],
            [2, 1, 1],
        ),
    ],
)
def test_labels_are_ordered_and_missing_ones_form_a_group(by, expected_labels, expected_counts):
    results = bw.group_by([1.0, 2, 3, 4], by).kde(1)
    assert results.labels == expected_labels
    assert [density.n for density in results.values()] == expected_counts


def test_dense_integer_labels_match_the_general_path():
    labels = RNG.choice(np.array([-128, -125, -120], np.int8), len(X))
    results, expected = (bw.group_by(X, by).select("scott") for by in (labels, labels.tolist()))
    assert results.labels == expected.labels == [-128, -125, -120]
    assert_array_equal(results.h, expected.h)


def test_named_columns_give_labels_weights_and_variables():
    frame = FRAME.assign(w=WEIGHTS, y=RNG.normal(size=len(X)), k=np.arange(len(X)) % 2)
    results = bw.group_by(frame, ["g", "k"]).kde(weights="w")
    expected = bw.kde(frame.query("g == 'plain' and k == 1")[["x", "w", "y"]], weights="w")
    index = results.labels.index(("plain", 1))
    assert_allclose(results["plain", 1].bandwidth.H, expected.bandwidth.H)
    assert list(results.to_frame()) == ["g", "k", "n", "n_eff", "h_x", "h_y", "error"]
    (x, y), densities = results.grid(12)
    points = np.stack(np.meshgrid(x, y, indexing="ij"), axis=-1)
    assert_allclose(densities[index], expected.pdf(points), atol=1e-4)


def test_date_precision_is_detected_per_group():
    nanoseconds = RNG.normal(0, 300, 100).astype(np.int64) + np.tile([0, 10**18], 50)
    moments = nanoseconds.view("M8[ns]")
    results = bw.group_by(moments, np.tile([0, 1], 50)).kde()
    assert_allclose(results.h, [bw.select(moments[k::2]).h for k in (0, 1)])
    points, densities = results.grid(9, limits=(moments[0], moments[0] + 800))
    assert_allclose(densities[0], results[0].pdf(points), rtol=1e-5)


def test_invalid_rows_fail_only_their_group():
    x, weights = RNG.normal(size=120), np.ones(120)
    x[0], weights[30], weights[60:90] = np.inf, -1, 0
    results = bw.group_by(x, np.arange(120) // 30).kde(weights=weights)
    assert (list(results), list(results.errors), 0 in results) == ([3], [0, 1, 2], False)
    assert results.get(0) is None
    with pytest.raises(bw.BandwiseError, match=r"Group 1 has no result\. weights must be"):
        results[1]
    points, densities = results.grid(32)
    assert_allclose(densities[3], bw.kde(x[90:]).pdf(points), atol=1e-6)


@pytest.mark.parametrize("function_name", ["select", "kde", "fit_density"])
def test_results_pickle_and_do_not_share_the_input(function_name):
    x = X.copy()
    results = getattr(bw.group_by(x, LABELS), function_name)()
    x[:] = 0
    restored = pickle.loads(pickle.dumps(results))
    assert_array_equal(restored.h, results.h)
    assert restored["plain"].n == 120
    assert getattr(restored["plain"], "bandwidth", restored["plain"]).h == pytest.approx(
        results.h[3]
    )


@pytest.mark.parametrize("points", [np.linspace(-3, 9, 40), np.geomspace(0.01, 9, 40)])
def test_grouped_sum_matches_the_definition(points):
    values, masses = RNG.normal(2, 3, 3000), RNG.gamma(2, size=3000)
    bandwidths = RNG.uniform(0.05, 2, 300)
    densities = compute_group_densities(values, masses, np.arange(0, 3001, 10), bandwidths, points)
    kernels = norm.pdf(points, values.reshape(300, 10, 1), bandwidths[:, None, None])
    weights = np.broadcast_to(masses.reshape(300, 10, 1), kernels.shape)
    assert_allclose(densities, np.average(kernels, 1, weights), atol=1e-6)


@pytest.mark.parametrize("row_count", [200, 6000])
@pytest.mark.parametrize(("offset", "scale"), [(2, 1), (0, 1e4), (1e6, 1)])
def test_default_grid_preserves_each_mass(offset, scale, row_count):
    x = RNG.normal(size=(2, row_count)) * [[1], [scale]] + [[0], [offset]]
    results = bw.group_by(x.ravel(), np.repeat([0, 1], row_count)).kde()
    points, densities = results.grid(256)
    assert densities.shape == (2, 256)
    assert_allclose(np.trapezoid(densities, points), 1, atol=0.01)
    assert_allclose(densities[0], results[0].pdf(points), atol=1e-5)
    assert (np.ptp(np.diff(points)) < 1e-9) == (offset == 2)


def test_memory_is_linear_in_the_rows_for_uneven_groups():
    labels = np.r_[np.arange(300).repeat(10), np.full(100_000, 300)]
    x = RNG.normal(size=len(labels))
    bw.group_by(x[2900:], labels[2900:]).kde().grid(16, limits=(-3, 3))  # loads the compiled code
    tracemalloc.start()
    bw.group_by(x, labels).kde().grid(16, limits=(-3, 3))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30 * x.nbytes


@pytest.mark.parametrize(
    ("call", "expected_message"),
    [
        (lambda: bw.group_by(X, LABELS[:-1]), "by has 574 labels, but the data have 575 rows"),
        (lambda: bw.group_by(X, "g"), "by names no column 'g'"),
        (lambda: bw.group_by(FRAME.assign(k=1), ["g", "h"]), "by names no column 'h'"),
        (lambda: bw.group_by(X, None), "one label for each row"),
        (lambda: bw.group_by(X, np.ones((575, 2))), "must be flat"),
        (lambda: bw.group_by([1, 2], [[1], [2]]), "hashable"),
        (lambda: bw.group_by([], []), "no rows"),
        (lambda: bw.group_by(FRAME, "g").select("best"), "Unknown method"),
        (lambda: bw.group_by(FRAME, "g").kde(-1), "bandwidth is -1"),
        (lambda: bw.group_by(FRAME, "g").kde(weights="w"), "names no column"),
        (lambda: bw.group_by(FRAME, "g").kde(weights=[1]), "weights has shape"),
        (lambda: bw.group_by(FRAME, "g").fit_density(bounds=(1, 0)), "low < high"),
        (lambda: bw.group_by(FRAME, "g").fit_density(dependence="no"), "dependence"),
        (lambda: bw.group_by(FRAME, "g").select().grid(), "needs densities"),
        (lambda: bw.group_by([1, 1], [0, 0]).kde().plot(), "every group failed"),
        (lambda: bw.group_by(FRAME, "g").kde().plot(kind="pie"), "Unknown kind"),
    ],
)
def test_invalid_arguments_raise_error(call, expected_message):
    with pytest.raises(bw.BandwiseError, match=expected_message):
        call()


def test_overlay_draws_each_pdf_with_a_literal_label(plot_axes):
    x = RNG.normal(size=200) + np.repeat([0, 3], 100)
    results = bw.group_by(x, np.repeat(["$a$", "_b"], 100)).kde()
    results.plot(plot_axes)
    assert [text.get_text() for text in plot_axes.get_legend().get_texts()] == ["$a$", "_b"]
    for line, density in zip(plot_axes.lines, results.values(), strict=True):
        assert_allclose(line.get_ydata(), density.pdf(line.get_xdata()), atol=1e-6)


def test_overlay_resolves_a_narrow_peak_and_takes_bands_and_colors(plot_axes):
    rng = default_rng(0)
    x = np.r_[rng.gamma(3, 10, 3000), rng.normal(40, 0.003, 20), rng.gamma(4, 10, 300)]
    results = bw.group_by(x, np.repeat(["a", "b"], [3020, 300])).fit_density()
    results.plot(plot_axes, band=True, color=["red", "black"])
    assert [line.get_color() for line in plot_axes.lines] == ["red", "black"]
    assert plot_axes.lines[0].get_ydata().max() >= 0.9 * results["a"].pdf(x).max()
    positions, heights = plot_axes.collections[1].get_paths()[0].vertices.T
    assert heights.max() == pytest.approx(results["b"].band(positions)[1].max())


@pytest.mark.parametrize(("kind", "label_axis"), [("ridge", "yaxis"), ("violin", "xaxis")])
def test_ridges_and_violins_peak_at_each_mode(plot_axes, kind, label_axis):
    results = bw.group_by(X, LABELS).fit_density()
    results.plot(plot_axes, kind=kind)
    axis = getattr(plot_axes, label_axis)
    assert [label.get_text() for label in axis.get_ticklabels()] == list(results)
    areas = [area for area in plot_axes.collections if "Poly" in type(area).__name__]
    for area, density in zip(areas, results.values(), strict=True):
        vertices = area.get_paths()[0].vertices
        position, height = vertices.T if kind == "ridge" else vertices.T[::-1]
        assert density.pdf(position[height.argmax()]) >= 0.98 * density.modes().density[0]
    assert "40%" in [text.get_text() for text in plot_axes.texts]


@pytest.mark.parametrize(
    ("extra_columns", "by", "expected_message"),
    [
        ({}, "h", "names no column"),
        ({"remark": "text"}, "g", "remark"),
        (dict.fromkeys("abcdefijklmnopqrstuv", 1.0), "g", "21 variables"),
    ],
)
def test_invalid_dask_columns_are_rejected_before_any_read(extra_columns, by, expected_message):
    frame = dd.from_pandas(FRAME.assign(**extra_columns), npartitions=2)
    unreadable = frame.map_partitions(lambda _: pytest.fail("read"), meta=frame.head(0))
    with pytest.raises(bw.BandwiseError, match=expected_message):
        bw.group_by(unreadable, by)


def lower_group_thresholds(monkeypatch):
    for module in (file_set, partition):
        monkeypatch.setattr(module, "MAX_SPLIT_GROUP_COUNT", 3)
    for name in ("MAX_CHARTED_GROUPS", "MAX_GROUPS_WITH_FINDINGS"):
        monkeypatch.setattr(estimation, name, 3)
    monkeypatch.setattr(many_groups, "_GROUPS_PER_BLOCK", 2)


@pytest.mark.parametrize(
    "flags", [(), ("--quantiles", 0.5), ("--adjust", 2), ("--method", "sj", "--log")]
)
def test_command_gives_the_same_results_for_many_groups(tmp_path, monkeypatch, flags):
    for index, rows in enumerate((slice(0, 3), slice(3, None))):
        write_csv(tmp_path / f"{index}.csv", x=X[rows], g=LABELS[rows], w=WEIGHTS[rows])
    arguments = (tmp_path / "*.csv", "x", "--by", "g", "--weights", "w", *flags)
    expected_records = run_json_command(*arguments)
    lower_group_thresholds(monkeypatch)
    records = run_json_command(*arguments)
    has_details = "--quantiles" in flags
    for record, expected in zip(records, expected_records, strict=True):
        assert list(record) == list(expected)
        for key in ("group", "n", "method", "unit"):
            assert record[key] == expected[key]
        for key in ("h", "H", "n_eff"):
            assert_allclose(record[key], expected[key], rtol=1e-9)
        assert record["quantiles"] == (expected["quantiles"] if has_details else None)
    invocation = run_command(*arguments)
    assert "charts are omitted" in invocation.stdout
    assert f" {records[-1]['h']:.4g}" in invocation.stdout
    assert "Skipped x where g = constant" in invocation.stderr


@pytest.mark.parametrize(("flags", "estimate"), [((), bw.fit_density), (("--adjust", 1), bw.kde)])
def test_command_writes_the_grid_of_many_groups(tmp_path, monkeypatch, flags, estimate):
    write_csv(tmp_path / "data.csv", x=X, g=LABELS)
    lower_group_thresholds(monkeypatch)
    run_command(tmp_path / "data.csv", "x", "--by", "g", "--grid", tmp_path / "grid.csv", *flags)
    grid_by_label = dict(list(pd.read_csv(tmp_path / "grid.csv").groupby("g")))
    assert list(grid_by_label) == list(bw.group_by(X, LABELS).select())
    for label, grid in grid_by_label.items():
        assert_allclose(grid["density"], estimate(X[label == LABELS]).pdf(grid["x"]), atol=1e-5)


def test_command_plots_a_sample_of_many_groups(tmp_path, monkeypatch):
    write_csv(tmp_path / "data.csv", x=X, g=LABELS)
    lower_group_thresholds(monkeypatch)
    monkeypatch.setattr(plot_file, "MAX_PANELS", 3)
    monkeypatch.setattr(plot_file, "_MAX_OVERLAID_GROUPS", 2)
    run_command(tmp_path / "data.csv", "x", "--by", "g", "--plot", tmp_path / "plot.svg")
    assert f"2 of {len(SAMPLES)} groups" in (tmp_path / "plot.svg").read_text()


def test_command_refuses_to_keep_too_many_estimates(tmp_path, monkeypatch):
    write_csv(tmp_path / "data.csv", x=X, g=LABELS)
    monkeypatch.setattr(outputs, "_MAX_RETAINED_RESULTS", 3)
    arguments = tmp_path / "data.csv", "--by", "g", "--save", tmp_path / "{}.bw"
    invocation = run_command(*arguments, status=1)
    assert not list(tmp_path.glob("*.bw"))
    assert "estimates in memory, and the limit is 3" in invocation.stderr


@pytest.mark.parametrize("keywords", [{}, {"transform": "log"}, {"atoms": False}])
def test_batched_adaptive_fits_equal_the_single_calls(keywords, monkeypatch):
    monkeypatch.setattr(estimates, "_MAX_BATCH_COST", 80.0)
    rng, samples = default_rng(0), []
    for size in rng.integers(10, 200, 12):
        rounded = rng.normal(20, 3, size).round(rng.choice([0, 1]))
        samples += [rng.uniform(2, 3, size), rng.lognormal(0, 2, size), rounded]
    labels = np.arange(len(samples)).repeat([len(sample) for sample in samples])
    results = bw.group_by(np.concatenate(samples), labels).fit_density(**keywords)
    for sample, density in zip(samples, results.values(), strict=True):
        expected = bw.fit_density(sample, **keywords)
        assert (density.notes, density.support) == (expected.notes, pytest.approx(expected.support))
        assert_allclose(density.band(sample), expected.band(sample), rtol=1e-7)


@pytest.mark.parametrize("kind", ["overlay", "ridge", "violin"])
def test_plot_names_failed_groups(kind):
    x = np.r_[default_rng(0).normal(size=50), np.zeros(50)]
    results = bw.group_by(x, np.repeat(["card", "cash"], 50)).kde()
    ax = results.plot(Figure().subplots(), kind=kind)
    assert [text.get_text() for text in ax.texts] == ["not drawn (no estimate): cash"]
