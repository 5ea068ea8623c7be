"""The command, as a user runs it."""

import io
import itertools
import json
import os
import pickle
import signal
import subprocess
import sys
import threading
import time

import numba
import numpy as np
import pytest
from cli_helpers import PENGUINS, read_penguins, run_command, run_json_command, write_csv
from numpy.random import default_rng

import bandwise as bw
from bandwise._cli import progress, terminal
from bandwise._errors import Parameter
from bandwise._numerics.jit import compile_loop
from bandwise._readers import delimited, file_set, spool


def test_json_matches_select():
    (record,) = run_json_command(PENGUINS, "Flipper Len")
    b = bw.select(read_penguins("flipper_len"))
    assert (record["columns"], record["n"], record["method"]) == (["flipper_len"], 342, "auto")
    assert (record["h"], record["H"], record["interval"]) == (b.h, b.H.tolist(), list(b.interval()))
    assert record["excess_ise"] == b.excess_ise
    assert [note["kind"] for note in record["notes"]] == [note.kind for note in b.notes]


def test_text_report_has_bandwidth_interval_notes_and_chart():
    text = run_command(PENGUINS, "flipper_len").stdout
    b = bw.select(read_penguins("flipper_len"))
    low, high = b.interval()
    for fact in (f"{b.h:.4g}", f"{low:.3g} to {high:.3g}", "90%", "dropped 2 rows", "┌", " 200 "):
        assert fact in text
    assert "\x1b" not in text


def test_no_column_means_each_numeric_one():
    names = [record["columns"] for record in run_json_command(PENGUINS, "--weights", "year")]
    assert names == [["bill_len"], ["bill_dep"], ["flipper_len"], ["body_mass"]]


@pytest.mark.parametrize(
    ("flags", "keywords"),
    [
        ("--method lscv --kernel biweight", {"bandwidth": "lscv", "kernel": "biweight"}),
        ("--bandwidth 2.5 --adjust 2", {"bandwidth": 5}),
        ("--adjust 2", {"adjust": 2}),
        ("--bounds 172,", {"bounds": (172, None)}),
        ("--bounds 172 231", {"bounds": (172, 231)}),
        ("--bounds -inf:231", {"bounds": (None, 231)}),
        ("--period 20pi", {"period": 20 * np.pi}),
        ("--log", {"transform": "log"}),
        ("--weights body_mass", {"weights": read_penguins("body_mass")}),
        ("--counts body_mass", {"counts": read_penguins("body_mass")}),
    ],
)
def test_flags_match_keywords(flags, keywords):
    (record,) = run_json_command(PENGUINS, "flipper_len", *flags.split())
    b = bw.kde(read_penguins("flipper_len"), **keywords).bandwidth
    assert (record["h"], record["n"]) == (pytest.approx(b.h, rel=1e-9), b.n)


def test_several_columns_give_the_joint_density():
    x = np.c_[read_penguins("bill_len"), read_penguins("body_mass")]
    arguments = (PENGUINS, "bill_len", "body_mass")
    np.testing.assert_allclose(run_json_command(*arguments)[0]["H"], bw.select(x).H)
    (record,) = run_json_command(*arguments, "--matrix", "diagonal", "--log-column", "BODY_MASS")
    b = bw.select(x, matrix="diagonal", transform=[None, "log"])
    np.testing.assert_allclose(record["H"], b.H)
    assert record["unit"] == [None, "log"]
    assert "█" in run_command(*arguments).stdout


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("flipper", "'bill_len', 'bill_dep'"),
        ("species", "holds text"),
        ("bill_len --method best", "Unknown method 'best'"),
        ("--kernel box", "Unknown kernel 'box'"),
        ("bill_len --bandwidth -1", "above 0"),
        ("bill_len --bandwidth 1,5", "decimals with a point"),
        ("bill_len --bandwidth 1 --method sj", "Keep one"),
        ("bill_len --bounds 40,", "outside the bounds"),
        ("bill_len --bounds 40", "LOW,HIGH"),
        ("bill_len --period mass=3", "names 'mass'"),
        ("bill_len --period 9 --log", "--period cannot be combined with --bounds or --log"),
        ("bill_len bill_len", "--matrix diagonal"),
        ("bill_len --plot out.txt", ".png"),
        ("bill_len --grid nowhere/out.csv", "directory that does not exist"),
        ("--save out.bw", "Put {} in the name"),
    ],
)
def test_invalid_input_prints_one_error_line(arguments, expected_message):
    invocation = run_command(PENGUINS, *arguments.split(), status=1)
    assert expected_message in invocation.stderr
    assert (invocation.stdout, invocation.stderr.count("\n")) == ("", 1)


def test_missing_files_are_reported(tmp_path):
    assert "no file" in run_command(tmp_path / "absent.csv", status=1).stderr
    assert "No file matches" in run_command(tmp_path / "*.csv", status=1).stderr
    assert "is a directory" in run_command(tmp_path, status=1).stderr


def test_parameters_are_rendered_as_flags_and_literal_text_is_unchanged():
    parts = ("Column weights=2: pass ", Parameter("transform", "log"), " or ")
    error = pickle.loads(pickle.dumps(bw.BandwiseError(*parts, Parameter("bounds", (0, None)))))
    assert str(error) == 'Column weights=2: pass transform="log" or bounds=(0, None)'
    assert terminal.render_message(error.message) == "Column weights=2: pass --log or --bounds 0,"


def test_failed_group_is_reported_and_others_continue(tmp_path):
    x = default_rng(0).normal(size=90) * np.repeat([1, 0, 1], 30)
    path = write_csv(tmp_path / "t.csv", pay=np.repeat(["card", "cash", ""], 30), tip=x)
    invocation = run_command(path, "tip", "--by", "pay", "--json", "--save", tmp_path / "{}.bw")
    record = [json.loads(line) for line in invocation.stdout.splitlines()]
    assert [(f["group"], f["h"]) for f in record] == [
        ("card", bw.select(x[:30]).h),
        (None, bw.select(x[60:]).h),
    ]
    assert "pay = cash" in invocation.stderr
    assert bw.load(tmp_path / "unlabelled.bw").pdf(0) == pytest.approx(
        bw.fit_density(x[60:]).pdf(0)
    )


def test_labels_that_differ_only_in_case_get_a_note(tmp_path):
    path = write_csv(tmp_path / "t.csv", g=["Aa", "aa"] * 10, x=default_rng(0).normal(size=20))
    assert "kept 'Aa', 'aa' as separate groups" in run_command(path, "--by", "g").stdout


def test_date_column_takes_durations_and_date_bounds(tmp_path):
    days = np.datetime64("2021-03-01") + (np.arange(12) ** 2).astype("m8[D]")
    path = write_csv(tmp_path / "t.csv", day=days)
    (record,) = run_json_command(path, "day")
    assert (record["h"], record["unit"]) == (pytest.approx(bw.select(days).h), "days")
    assert (
        run_json_command(path, "day", "--bandwidth", "36h", "--bounds", "2021-03-01,")[0]["h"]
        == 1.5
    )
    assert "2021-0" in run_command(path, "day").stdout
    assert "24h" in run_command(path, "day", "--period", "7", status=1).stderr


def test_grid_file_matches_pdf():
    invocation = run_command(
        PENGUINS, "bill_len", "bill_dep", "--bandwidth", "2,1", "--grid", "-", "--points", 9
    )
    assert invocation.stdout.startswith("bill_len,bill_dep,density\n")
    table = np.loadtxt(io.StringIO(invocation.stdout), delimiter=",", skiprows=1)
    d = bw.kde(np.c_[read_penguins("bill_len"), read_penguins("bill_dep")], [2, 1])
    assert table.shape == (81, 3)
    np.testing.assert_allclose(table[:, 2], d.pdf(table[:, :2]), atol=1e-6)


def test_names_and_labels_are_escaped_in_every_output(tmp_path):
    name, label = "=1+$\\x$ [red]\x1b[2J", "@_$\\y$\x07"
    path = write_csv(
        tmp_path / "t.csv", **{name: default_rng(0).normal(size=40), "g": [label, "_b"] * 20}
    )
    grid, plot = tmp_path / "grid.csv", tmp_path / "plot.svg"
    invocation = run_command(
        path, name, "--by", "g", "--grid", grid, "--plot", plot, color=True, env={"NO_COLOR": "1"}
    )
    assert "[red]\\x1b[2J where g = @_$\\y$\\x07" in invocation.stdout
    assert not {"\x1b", "\x07"} & set(invocation.output + grid.read_text() + plot.read_text())
    header, first = grid.read_text().splitlines()[:2]
    assert header.startswith("g,'=1+")
    assert first.startswith("'@_")
    assert "<!-- _b -->" in plot.read_text()


@pytest.mark.parametrize(
    ("flag", "name"), [("--grid", "x.csv"), ("--grid", "alias.csv"), ("--save", "{}.csv")]
)
def test_an_input_is_never_overwritten(tmp_path, flag, name):
    path = write_csv(tmp_path / "x.csv", x=[1, 2, 4])
    contents = path.read_bytes()
    (tmp_path / "alias.csv").hardlink_to(path)  # a second name, as under case-insensitive lookup
    assert "would overwrite an input" in run_command(path, flag, tmp_path / name, status=1).stderr
    assert path.read_bytes() == contents


def test_files_are_written_if_standard_output_is_a_closed_pipe(tmp_path):
    read_end, write_end = os.pipe()
    os.close(read_end)
    command = [sys.executable, "-m", "bandwise", PENGUINS, "--save", tmp_path / "{}.bw"]
    with os.fdopen(write_end, "wb") as pipe:
        process = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE)
    assert (process.returncode, process.stderr) == (0, b"")
    assert bw.load(tmp_path / "body_mass.bw").bandwidth.n == 342


def test_a_missing_extra_gives_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "pip install" in run_command(PENGUINS, "--plot", tmp_path / "p.png", status=1).stderr


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_extreme_scales_give_strict_json_and_a_chart(tmp_path, scale):
    x = default_rng(0).normal(size=50)
    path = write_csv(tmp_path / "t.csv", x=x * scale)
    assert run_json_command(path)[0]["h"] / scale == pytest.approx(bw.select(x).h, rel=1e-6)
    assert "┌" in run_command(path).stdout


@pytest.fixture
def streamed_rows(tmp_path, monkeypatch):
    """Sorted, weighted rows in three files, too many to hold."""
    monkeypatch.setattr(file_set, "MAX_IN_MEMORY_ROW_COUNT", 100)
    x, w = np.sort(default_rng(0).lognormal(size=45_000)), default_rng(1).uniform(1, 2, 45_000)
    x[-5] = np.nan
    for k, rows in enumerate(np.split(np.arange(len(x)), [40_000, 40_000])):
        write_csv(tmp_path / f"part{k}.csv", x=x[rows], w=w[rows])
    return x, w


def test_streamed_files_match_in_memory_result(tmp_path, streamed_rows, monkeypatch):
    monkeypatch.setattr(spool, "MEMORY_BUDGET_BYTES", 200_000)
    monkeypatch.setattr(delimited, "BATCH_ROW_COUNT", 1)
    x, w = streamed_rows
    saved, flags = tmp_path / "d.bw", ("x", "--log", "--weights", "w")
    (record,) = run_json_command(tmp_path / "part*.csv", *flags, "--save", saved)
    d = bw.fit_density(x, weights=w, transform="log")
    assert (record["n"], record["h"]) == (44_999, pytest.approx(d.bandwidth.h, rel=0.01))
    assert bw.load(saved).pdf(1) == pytest.approx(d.pdf(1), rel=1e-3)
    assert run_json_command(*sorted(tmp_path.glob("part*.csv")), *flags) == [record]


def test_dask_cluster_matches_local_result(tmp_path, streamed_rows):
    distributed = pytest.importorskip("distributed")
    pattern = tmp_path / "part*.csv"
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        flag = ("--scheduler", cluster.scheduler_address)
        cluster_records = run_json_command(pattern, *flag)
        (tmp_path / "part3.csv").write_text("y\n1\n")
        assert "part3.csv" in run_command(pattern, "x", *flag, status=1).stderr
    (tmp_path / "part3.csv").unlink()
    assert [f["h"] for f in cluster_records] == pytest.approx(
        [f["h"] for f in run_json_command(pattern)], rel=1e-6
    )


def test_stdin_with_ascii_locale_and_no_extras():
    script = (
        "import sys, runpy\n"
        "sys.modules.update(dict.fromkeys(['pandas', 'duckdb', 'polars', 'matplotlib', 'dask']))\n"
        "runpy.run_module('bandwise', run_name='__main__')"
    )
    invocation = subprocess.run(
        [sys.executable, "-c", script, "-"],
        input="Größe\n1,5\n2,25\n4\n7,5\n".encode(),
        capture_output=True,
        env={**os.environ, "PYTHONIOENCODING": "ascii"},
    )
    assert (invocation.returncode, invocation.stderr) == (0, b"")
    assert f"{bw.select([1.5, 2.25, 4, 7.5]).h:.4g}" in invocation.stdout.decode("ascii")
    assert b"+---" in invocation.stdout


@pytest.mark.skipif(os.name != "posix", reason="sends a POSIX signal")
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_interrupt_removes_temporary_files(tmp_path, signal_number):
    with subprocess.Popen(
        [sys.executable, "-m", "bandwise", "-", "--grid", tmp_path / "grid.csv"],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env={**os.environ, "TMPDIR": str(tmp_path)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as command:
        while command.poll() is None and not list(tmp_path.glob("*/piped")):
            time.sleep(0.02)
        command.send_signal(signal_number)
        assert (command.wait(60), command.stderr.read()) == (130, b"Interrupted.\n")
    assert not list(tmp_path.iterdir())


def test_version_help_and_lab():
    assert run_command("--version").stdout == f"bandwise {bw.__version__}\n"
    assert "Examples:" in run_command("--help").stdout
    assert "replicate" in run_command("lab", "--help").stdout


def test_too_many_columns_are_rejected_before_reading():
    message = run_command("absent.csv", *range(1, 23), status=1).stderr
    assert "at most 20 columns, but 22 were named" in " ".join(message.split())


@pytest.mark.parametrize("flag", ["--by", "--weights", "--counts"])
def test_repeated_single_column_flag_is_rejected(flag):
    error = run_command(PENGUINS, "body_mass", flag, "species", flag, "sex", status=2).stderr
    assert f"{flag} takes one column, but was given 'species', 'sex'. Keep one" in error


@pytest.fixture
def trips_path(tmp_path):
    when = np.datetime64("2024-03-04T12:00") + default_rng(0).normal(0, 600, 200).astype("m8[m]")
    return write_csv(
        tmp_path / "t.csv", when=when, counts=default_rng(1).gamma(5, size=200), k=["a"] * 200
    )


@pytest.mark.parametrize(
    ("flag", "value", "invalid_column", "remedy"),
    [
        ("--period", "24h", "counts", "--period when=24h"),
        ("--bounds", "0,", "when", "--bounds counts=0,"),
        ("--bandwidth", "1h", "counts", "one for each column"),
    ],
)
def test_value_valid_for_one_column_suggests_column_prefix(
    trips_path, flag, value, invalid_column, remedy
):
    error = run_command(trips_path, "when", "counts", flag, value, status=1).stderr
    assert f"column {invalid_column!r} needs" in error
    assert remedy in error


def test_skipped_columns_get_notes(trips_path):
    text = run_command(trips_path).stdout
    assert "skipped 'k': not numbers" in text
    assert "skipped 'when': to estimate dates or times, name the column" in text


@pytest.mark.parametrize(
    ("period", "expected_labels"),
    [("1w", "Thu Fri Sat Sun Mon Tue Wed Thu"), ("2w", "3.5 days 7 days"), ("60s", "15 seconds")],
)
def test_the_axis_of_a_period_has_no_dates(trips_path, period, expected_labels):
    text = run_command(
        trips_path, "when", "--period", period, "--bandwidth", "9h" if "w" in period else "9s"
    )
    assert expected_labels in " ".join(text.stdout.split())


class TerminalBuffer(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("is_cached", [False, True])
def test_compilation_is_announced_on_a_terminal(tmp_path, monkeypatch, is_cached):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    if is_cached:
        compile_loop(add_one)(1)
    monkeypatch.setattr(sys, "stderr", TerminalBuffer())
    monkeypatch.setattr(progress, "PROGRESS_DELAY_SECONDS", 0)
    monkeypatch.setattr(progress, "_notice_printed", threading.Event())
    progress.COMPILATION_STARTED.clear()
    refreshed = threading.Event()
    with progress.ProgressBar("Estimating") as bar:
        compile_loop(add_one)(1)
        refresh_counter = itertools.count()
        # The second refresh starts after the compilation has ended.
        bar.update_task("Estimating", lambda: (next(refresh_counter) and refreshed.set()) or 0.5)
        assert refreshed.wait(30)
    assert ("compiling" in sys.stderr.getvalue()) == (not is_cached)


def add_one(value):
    return value + 1
