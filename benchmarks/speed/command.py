"""The whole command, from a new process to its last line, against reading the file with pandas."""

import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import duckdb
import pandas as pd
from harness import Benchmark

NORMAL = "sqrt(-2 * ln(1 - random())) * cos(2 * pi() * random())"
TABLES = {
    "1 column": f"{NORMAL} AS x",
    "3 columns of floats": f"{NORMAL} AS x, {NORMAL} AS y, {NORMAL} AS z",
    "5 mixed columns": (
        f"range AS id, TIMESTAMP '2024-01-01' + to_seconds(range) AS stamp, "
        f"['north', 'south', 'east'][1 + range % 3] AS site, round({NORMAL}, 6) AS x, "
        "round(100 * random(), 2) AS y"
    ),
}


def _run_python(*arguments: str) -> str:
    return subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, check=True
    ).stdout


def _read_bandwidth(path: Path) -> float:
    return json.loads(_run_python("-m", "bandwise", str(path), "x", "--json"))["h"]


def _add_title_and_footer(path: Path) -> Path:
    titled_path = path.with_stem("titled")
    with path.open("rb") as table, titled_path.open("wb") as file:
        file.write(b"Measurements of 2024\n\n")
        shutil.copyfileobj(table, file)
        file.write(b"\nSource: a simulation\n")
    return titled_path


def generate_benchmarks(rows: int = 10_000_000) -> Iterator[Benchmark]:
    for name, columns in TABLES.items():
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "table.csv")
            duckdb.sql(f"SELECT {columns} FROM range({rows})").write_csv(str(path))
            job = f"{rows:,} rows, {name}"
            peers = {"pandas.read_csv, already imported": partial(pd.read_csv, path)}
            yield Benchmark(f"command --json, {job}", partial(_read_bandwidth, path), peers, 1)
            script = "import pandas, sys; pandas.read_csv(sys.argv[1])"
            yield Benchmark(
                f"command with its plot, {job}",
                partial(_run_python, "-m", "bandwise", str(path), "x"),
                {"pandas.read_csv in a new process": partial(_run_python, "-c", script, str(path))},
                1,
            )
            titled_path = _add_title_and_footer(path)
            yield Benchmark(
                f"command with a title and a footer, {job}",
                partial(_read_bandwidth, titled_path),
                {"the same table without them": partial(_read_bandwidth, path)},
                1 / 1.5,
            )
