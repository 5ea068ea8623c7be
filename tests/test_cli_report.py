"""The command's estimator, findings, charts, groups and output files."""

import csv
import io
import json

import numpy as np
import pytest
from cli_helpers import PENGUINS, read_penguins, run_command, run_json_command, write_csv
from numpy.random import default_rng
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import bandwise as bw


def get_frame_rows(text):
    """Return (left label, cells, right label) for each line inside a chart's frame."""
    return [line.split("│") for line in text.splitlines() if line.count("│") == 2]


def read_grid(text):
    return list(csv.DictReader(io.StringIO(text)))


@pytest.fixture
def tips_path(tmp_path):
    return write_csv(tmp_path / "t.csv", tip=np.r_[np.zeros(400), default_rng(0).gamma(9, 1, 600)])


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", "adaptive"),
        ("--log --dependence independent", "adaptive"),
        ("--method auto", "kernel"),
        ("--bandwidth 3", "kernel"),
        ("--kernel gaussian", "kernel"),
        ("--matrix diagonal", "kernel"),
        ("--adjust 1", "kernel"),
    ],
)
@pytest.mark.parametrize("columns", [["bill_len"], ["bill_len", "bill_dep"]])
def test_kernel_flags_select_the_estimator(tmp_path, columns, flags, expected):
    (record,) = run_json_command(PENGUINS, *columns, *flags.split(), "--save", tmp_path / "d.bw")
    assert record["estimator"] == bw.load(tmp_path / "d.bw").method == expected


def test_json_findings_match_the_library():
    x = read_penguins("flipper_len")
    (record,) = run_json_command(
        PENGUINS, "flipper_len", "--quantiles", "p90,0.5", "--level", "90%"
    )
    density, modes = bw.fit_density(x), bw.find_modes(x, level=0.9)
    assert [quantile["probability"] for quantile in record["quantiles"]] == [0.5, 0.9]
    for quantile in record["quantiles"]:
        expected = density.estimate_quantile(quantile["probability"], level=0.9)
        assert_allclose([quantile[key] for key in ("value", "low", "high")], expected)
    assert len(record["modes"]) == modes.count == 2
    assert_allclose([mode["location"] for mode in record["modes"]], modes.location)
    assert_allclose([(mode["low"], mode["high"]) for mode in record["modes"]], modes.intervals)


def test_report_leads_with_the_chart_and_ends_with_the_bandwidth(tips_path):
    text = run_command(tips_path).stdout
    indices = [text.index(part) for part in ("┌", "median", "p99", "atoms", "modes", "bandwidth")]
    assert indices == sorted(indices)
    assert "40% at 0" in text


def test_atoms_flag_overrides_detection(tips_path):
    expected = [{"location": 0, "mass": pytest.approx(0.4, abs=0.002)}]
    assert run_json_command(tips_path)[0]["atoms"] == expected
    assert run_json_command(tips_path, "--atoms", "none")[0]["atoms"] == []
    assert run_json_command(tips_path, "--bandwidth", 1, "--atoms", 0)[0]["atoms"] == expected


def test_grid_integrates_to_the_continuous_mass(tips_path):
    rows = read_grid(run_command(tips_path, "--grid", "-").stdout)
    x, density = (np.array([float(row[key]) for row in rows]) for key in ("tip", "density"))
    assert np.trapezoid(density, x) == pytest.approx(0.6, abs=0.006)


def test_chart_heights_are_proportional_and_labelled(tips_path):
    """The kernel sum has peaks of 0.4 / (0.2 sqrt(2 pi)) = 0.8 at 0, and about 0.09 near 8."""
    text = run_command(tips_path, "--bandwidth", 0.2, "--limits", "-2,14").stdout
    rows = get_frame_rows(text)
    column_tops = len(rows) - get_marked_cells(text).argmax(axis=0)
    assert column_tops.max() == 10
    assert column_tops[len(column_tops) // 4 :].max() <= 2
    assert 0.6 <= max(float(label) for label, _, _ in rows if label.strip()) <= 0.8


def test_discrete_levels_are_drawn_as_stems(tmp_path):
    path = write_csv(tmp_path / "t.csv", stars=np.repeat([1, 2, 3], [100, 500, 200]))
    rows = get_frame_rows(run_command(path).stdout)
    stem_heights = np.array([[cell == "┃" for cell in cells] for _, cells, _ in rows]).sum(axis=0)
    assert stem_heights[stem_heights > 0].tolist() == [2, 10, 4]


def test_dependence_flag_matches_the_keyword(tmp_path):
    x = lfilter([1], [1, -0.95], default_rng(0).normal(size=3000))
    path = write_csv(tmp_path / "t.csv", x=x)
    records = [run_json_command(path, "--dependence", mode)[0] for mode in ("auto", "independent")]
    assert records[0]["h"] == pytest.approx(bw.select(x).h)
    assert records[1]["h"] == pytest.approx(bw.select(x, dependence="independent").h)
    assert records[0]["h"] != pytest.approx(records[1]["h"])


def test_limits_set_the_range_of_the_chart_and_the_grid():
    flags = ("--limits", 100, 300, "--grid", "-", "--points", 5)
    invocation = run_command(PENGUINS, "flipper_len", *flags)
    points = [float(row["flipper_len"]) for row in read_grid(invocation.stdout)]
    assert points == [100, 150, 200, 250, 300]
    tick_labels = invocation.stderr.split("┘")[1].splitlines()[1].split()
    assert (tick_labels[0], tick_labels[-1]) == ("100", "300")


@pytest.mark.parametrize("offset", [3, 1e6])
def test_groups_share_one_axis_and_one_grid(tmp_path, offset):
    x = default_rng(0).normal(size=600) + np.repeat([0, offset], 300)
    path = write_csv(tmp_path / "t.csv", x=x, g=np.repeat(["a", "b"], 300))
    invocation = run_command(path, "x", "--by", "g", "--grid", "-")
    first_ticks, second_ticks = (part.splitlines()[1] for part in invocation.stderr.split("┘")[1:])
    assert first_ticks == second_ticks
    table = np.array([[row["x"], row["density"]] for row in read_grid(invocation.stdout)], float)
    first, second = np.split(table, 2)
    assert first[:, 0].tolist() == second[:, 0].tolist()
    assert_allclose([np.trapezoid(t[:, 1], t[:, 0]) for t in (first, second)], 1, atol=0.01)


def test_two_groups_are_compared(tmp_path):
    x = default_rng(0).normal(size=630) + np.repeat([0, 1, 0], [300, 300, 30])
    path = write_csv(tmp_path / "t.csv", x=x, g=np.repeat(["a", "b", ""], [300, 300, 30]))
    expected = bw.compare_densities(x[:300], x[300:600])
    first, second, unlabelled = run_json_command(path, "x", "--by", "g")
    assert "comparison" not in unlabelled
    assert first["comparison"]["pvalue"] == second["comparison"]["pvalue"] == expected.pvalue
    for record, expected_signs in ((first, [1, -1]), (second, [-1, 1])):
        signs = [interval["sign"] for interval in record["comparison"]["intervals"]]
        assert [signs[0], signs[-1]] == expected_signs
    assert "the distributions differ" in run_command(path, "x", "--by", "g").stdout


def test_json_positions_of_dates_are_iso_strings(tmp_path):
    days = np.datetime64("2021-03-01") + default_rng(0).normal(0, 40, 300).astype("m8[D]")
    (record,) = run_json_command(write_csv(tmp_path / "t.csv", day=days), "day", "--quantiles", 0.5)
    median = np.datetime64(record["quantiles"][0]["value"])
    assert abs(median - np.sort(days)[150]) < np.timedelta64(5, "D")


def test_region_file_holds_the_requested_share(tmp_path):
    shapely = pytest.importorskip("shapely")
    rows = default_rng(0).normal(size=(2000, 2)) * [1, 5]
    path = write_csv(tmp_path / "t.csv", lon=rows[:1000, 0], lat=rows[:1000, 1])
    run_command(path, "lon", "lat", "--region", tmp_path / "r.geojson", "--level", 0.8)
    (feature,) = json.loads((tmp_path / "r.geojson").read_text())["features"]
    region = shapely.geometry.shape(feature["geometry"])
    assert region.is_valid
    assert shapely.contains_xy(region, *rows[1000:].T).mean() == pytest.approx(0.8, abs=0.05)


def test_three_columns_give_a_corner_plot(tmp_path):
    columns = ("bill_len", "bill_dep", "flipper_len")
    run_command(PENGUINS, *columns, "--plot", tmp_path / "corner.svg")
    svg = (tmp_path / "corner.svg").read_text()
    assert svg.count('id="axes_') == 6
    assert all(f"<!-- {name} -->" in svg for name in columns)


@pytest.mark.parametrize(
    ("arguments", "status", "expected_message"),
    [
        ("bill_len --quantiles 50,99", 2, "'50' is not a probability"),
        ("bill_len --level 1", 2, "--level"),
        ("bill_len --limits 5,1", 1, "LOW below HIGH"),
        ("bill_len --limits mass=1,5", 1, "--limits names 'mass'"),
        ("bill_len --atoms zero", 1, "--atoms has 'zero'"),
        ("bill_len --region r.geojson", 1, "--region requires 2 columns"),
        ("bill_len bill_dep body_mass --by sex --plot p.png", 1, "Put {} in the name"),
    ],
)
def test_invalid_report_flags_are_named(arguments, status, expected_message):
    assert expected_message in run_command(PENGUINS, *arguments.split(), status=status).stderr


def test_one_limit_beyond_the_data_keeps_the_chart():
    text = run_command(PENGUINS, "flipper_len", "--limits", "1000,").stdout
    assert text.split("┘")[1].splitlines()[1].split()[0] == "1000"


def test_too_few_rows_omit_the_inferences_with_a_note(tmp_path):
    (record,) = run_json_command(write_csv(tmp_path / "t.csv", x=[1, 2, 4]))
    assert (record["estimator"], record["quantiles"], record["modes"]) == ("kernel", None, None)
    assert "omitted" in [note["kind"] for note in record["notes"]]


def test_a_tiny_positive_group_does_not_prevent_a_shared_log_axis(tmp_path):
    x = np.r_[default_rng(0).lognormal(3, 2.5, 500), 1, 30, 900, 4000, 9000]
    path = write_csv(tmp_path / "t.csv", x=x, g=np.repeat(["a", "b"], [500, 5]))
    assert run_command(path, "x", "--by", "g").stdout.count("per factor of 10") == 2


def get_marked_cells(text):
    """Return the mask of the chart's non-blank cells, with its top line first."""
    return np.array([[cell != " " for cell in cells] for _, cells, _ in get_frame_rows(text)])


def test_chart_range_excludes_heavy_tails(tmp_path):
    text = run_command(write_csv(tmp_path / "t.csv", x=default_rng(0).standard_cauchy(2000))).stdout
    assert np.ptp(np.flatnonzero(get_marked_cells(text)[5])) >= 4  # the width at half height
    assert "the rest lies beyond" in text


def test_narrow_distant_clusters_are_drawn_without_gaps(tmp_path):
    x = default_rng(0).normal(size=200) + np.tile([0, 1e6], 100)
    text = run_command(write_csv(tmp_path / "t.csv", x=x)).stdout
    for half in np.array_split(get_marked_cells(text), 2, axis=1):
        assert half.any(axis=1).all()
