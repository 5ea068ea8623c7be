"""Parquet, JSON, workbooks and archives."""

import io
import json
import os
import subprocess
import sys
import zipfile
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import duckdb
import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
import xlwt
from file_reading import read_columns, read_content
from pyarrow import parquet

import bandwise as bw
from bandwise._readers import formats, json_records
from bandwise._readers.file_set import read_files
from bandwise._readers.options import ReadOptions

SAMPLE = np.random.default_rng(0).normal(500, 60, 200)
TICKS = (SAMPLE * 1000).astype(np.int64)
IS_NULL = np.arange(200) == 7


def build_array(values, data_type):
    return pa.array(values, mask=IS_NULL).cast(data_type)


PARQUET_COLUMNS = {
    "int16": build_array(SAMPLE.astype(int), pa.int16()),
    "float32": build_array(SAMPLE.astype("f4"), pa.float32()),
    "int64": pa.array(2**60 + TICKS),
    "uint64": pa.array(TICKS.astype("u8") + np.uint64(2**63)),
    "wide decimal": pa.array([Decimal(f"{x:.2f}") for x in SAMPLE], pa.decimal256(50, 2)),
    "dictionary": pa.array(SAMPLE).dictionary_encode(),
    "date": build_array(SAMPLE.astype("i4"), pa.date32()),
    "timestamp": build_array(TICKS, pa.timestamp("ms")),
    "zoned timestamp": build_array(TICKS * 10**6 + 1, pa.timestamp("ns", "America/Los_Angeles")),
    "duration": build_array(TICKS, pa.duration("s")),
    "time ms": build_array(TICKS.astype("i4"), pa.time32("ms")),
    "time ns": build_array(TICKS * 1000, pa.time64("ns")),
}


def write_parquet(columns):
    buffer = io.BytesIO()
    parquet.write_table(pa.table(columns), buffer)
    return buffer.getvalue()


def estimate_from_file(path, **keywords):
    with read_files([str(path)], ReadOptions(("x",))) as file_set:
        return bw.kde(file_set.build_dataset([0], ""), **keywords)


@pytest.mark.parametrize("array", PARQUET_COLUMNS.values(), ids=PARQUET_COLUMNS)
def test_parquet_type_gives_same_estimate_as_pandas(tmp_path, array):
    path = tmp_path / "data.parquet"
    path.write_bytes(write_parquet({"x": array}))
    actual, expected = estimate_from_file(path), bw.kde(pd.read_parquet(path)["x"])
    assert actual.bandwidth.n == expected.bandwidth.n
    assert actual.bandwidth.h == pytest.approx(expected.bandwidth.h, rel=1e-9)
    assert str(actual.ppf(0.5)) == str(expected.ppf(0.5))


@pytest.mark.parametrize("name", ["data.parquet", "data.csv"])
def test_period_uses_local_time_across_offset_changes(tmp_path, name):
    minutes = np.random.default_rng(0).normal(0, 20, 366).round()
    times = pd.date_range("2024-01-01 09:00", periods=366) + pd.to_timedelta(minutes, "min")
    frame = pd.DataFrame({"x": times.tz_localize("America/Los_Angeles")})
    getattr(frame, "to_" + name[5:])(tmp_path / name, index=False)
    actual = estimate_from_file(tmp_path / name, period=timedelta(days=1))
    assert actual.bandwidth.h == pytest.approx(bw.select(frame["x"], period=86_400).h)
    assert time(8, 55) < actual.ppf(0.5).time() < time(9, 5)


def test_parquet_names_are_exact():
    content = write_parquet({"x": [1, 2], "X": [3, 5], "a.b": [7, 9], "a": [{"b": 0}] * 2})
    assert read_content(content, "X")[0]["X"].tolist() == [3, 5]
    assert read_content(content, "a.b")[0]["a.b"].tolist() == [7, 9]
    with pytest.raises(bw.BandwiseError, match=r"type struct.*numeric columns are: 'x', 'X'"):
        read_content(content, "a")


def test_parquet_strings_and_intervals_are_parsed(tmp_path):
    path = tmp_path / "typed.bin"
    duckdb.connect().execute(
        "COPY (FROM (VALUES (1, '2,5', true, INTERVAL '1 day 2 seconds'), (NULL, '3', false, NULL))"
        f" t(i, s, flag, wait)) TO '{path}' (FORMAT parquet)"
    )
    np.testing.assert_equal(read_columns([str(path)])[0], {"i": [1, np.nan], "s": [2.5, 3]})
    assert read_columns([str(path)], "wait")[0]["wait"].tolist() == [timedelta(1, 2), None]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems reject these names")
@pytest.mark.parametrize("name", [b"caf\xe9.parquet", b"a\\[1].parquet"])
def test_parquet_path_may_contain_any_bytes(name):
    values = read_content(write_parquet({"x": [1, 2]}), name=os.fsdecode(name))[0]
    assert values["x"].tolist() == [1, 2]


def test_json_key_may_first_appear_late():
    text = '{"a": 1}\n' * 1500 + json.dumps({"a/b~$.'": 2.5})
    assert read_content(text, "a/b~$.'")[0]["a/b~$.'"][-1] == 2.5


@pytest.mark.parametrize("block_length", [64, 1000, 1 << 20])
def test_json_values_do_not_depend_on_block_length(monkeypatch, block_length):
    monkeypatch.setattr(json_records, "BLOCK_LENGTH", block_length)
    x = [960, 1.038, None, 2.125] * 30
    records = [{"g": index % 2 + 0.0, "x": value} for index, value in enumerate(x)]
    lines = [json.dumps(record) + "\n" for record in records]
    lines[41] = '// comment\n\n{"g": 1.0, "x": "1.0380"}\n'
    for text in ("".join(lines), json.dumps(records), json.dumps(records, indent=1)):
        np.testing.assert_array_equal(read_content(text, "x")[0]["x"], np.array(x, float))
        assert read_content(text, "x", by="g", label="1")[0]["x"].tolist() == x[1::2]


SHEET_ROWS = [
    [],
    ["Catch of 2024"],
    ["site", "x", "day"],
    ["a", 960, date(2024, 1, 31)],
    ["b,\nc", 1.038, date(2024, 2, 1)],
    ["d", "n/a", date(2024, 2, 2)],
    ["Total", 961.038],
]


def write_workbook(path, sheets):
    if path.suffix == ".xls":
        workbook, date_style = xlwt.Workbook(), xlwt.easyxf(num_format_str="yyyy-mm-dd")
        for name, rows in sheets.items():
            sheet = workbook.add_sheet(name)
            for i, j, cell in ((i, *item) for i, row in enumerate(rows) for item in enumerate(row)):
                sheet.write(i, j, cell, *[date_style] * isinstance(cell, date))
        workbook.save(path)
    else:
        with pd.ExcelWriter(path) as writer:
            for name, rows in sheets.items():
                frame = pd.DataFrame([dict(enumerate(row)) for row in rows], dtype=object)
                frame.to_excel(writer, sheet_name=name, header=False, index=False)
    return [str(path)]


@pytest.mark.parametrize("suffix", [".xlsx", ".xls", ".ods"])
def test_workbook_is_read_like_csv(tmp_path, suffix):
    sheets = {"Empty": [], "Fish": SHEET_ROWS, "Other": [["x"], [5], [7]]}
    paths = write_workbook(tmp_path / f"book{suffix}", sheets)
    values, notes = read_columns(paths, "x", "day")
    np.testing.assert_array_equal(values["x"], [960, 1.038, np.nan])
    assert values["day"].tolist() == [row[2] for row in SHEET_ROWS[3:6]]
    assert all(text in notes for text in ("sheet 'Fish'", "'Other'", "line 2 ", "line 7 "))
    for sheet in ("other", "3"):
        assert read_columns(paths, sheet=sheet)[0]["x"].tolist() == [5, 7]
    with pytest.raises(bw.BandwiseError, match=r"no sheet 'Z'. The sheets are: 'Empty', 'Fish'"):
        read_columns(paths, sheet="Z")
    with pytest.raises(bw.BandwiseError, match=r"no column 'z'.*--sheet"):
        read_columns(paths, "z")


def test_workbook_times_and_errors_are_converted(tmp_path):
    workbook = openpyxl.Workbook()
    row = [datetime(2024, 1, 31, 18, 30), time(6, 30), timedelta(hours=26.5), 2.5]
    for cells in (["when", "clock", "wait", "x"], row, [*row[:3], "#DIV/0!"]):
        workbook.active.append(cells)
    workbook.save(tmp_path / "book.xlsx")
    values = read_columns([str(tmp_path / "book.xlsx")], "when", "clock", "wait", "x")[0]
    assert [column[0] for column in values.values()] == [row[0], timedelta(hours=6.5), *row[2:]]
    assert np.isnan(values["x"][1])


def build_zip(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def test_zip_archive_must_hold_one_table():
    members = {"d/t.csv": "x\n1\n2\n", "__MACOSX/d/._t.csv": "", "README.txt": "About"}
    assert read_content(build_zip(members))[0]["x"].tolist() == [1, 2]
    with pytest.raises(bw.BandwiseError, match=r"one table.*'d/t.csv', 'u.csv'"):
        read_content(build_zip({**members, "u.csv": "x\n3\n"}))


@pytest.mark.parametrize("member", ["table.csv", "xl/workbook.xml"])
def test_unpacked_size_is_limited(monkeypatch, member):
    monkeypatch.setattr(formats, "MAX_UNPACKED_BYTES", 1000)
    monkeypatch.setattr(formats, "MAX_WORKBOOK_BYTES", 1000)
    with pytest.raises(bw.BandwiseError, match="unpacks to over"):
        read_content(build_zip({member: "1\n" * 501}))


def test_reading_does_not_import_pandas(tmp_path):
    rows = "".join(f'"{k % 3}",31/01/2024 6:30 PM,"1,{k}5",NA\n' for k in range(3000))
    (tmp_path / "a.csv").write_text("g,t,x,y\n" + rows + "Total,,9,\n" + rows)
    (tmp_path / "b.parquet").write_bytes(
        write_parquet({"g": ["a"], "t": [datetime(2024, 1, 1)], "x": [1], "y": [None]})
    )
    script = (
        "import sys\n"
        "from bandwise._readers.file_set import ReadOptions, read_files\n"
        "with read_files(sys.argv[1:], ReadOptions(('t', 'x', 'y'), by='g', na=('9',))):\n"
        "    print('pandas' in sys.modules)"
    )
    command = [sys.executable, "-c", script, *tmp_path.iterdir()]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "False\n"
