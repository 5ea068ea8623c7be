"""Every container converts to the same floats, and invalid input raises a specific error."""

import datetime as dt
import operator
import tracemalloc
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import bandwise as bw
from bandwise import BandwiseError, kde
from bandwise._data import DIMENSIONLESS_UNIT, to_dataset, to_point_array
from bandwise._support import Axis

NAN = np.nan
WITH_MISSING = [1, None, 3]


def read_floats(*args, **keywords):
    return np.concatenate(to_dataset(*args, **keywords).fold(lambda c: [c.values], operator.add))


@pytest.mark.parametrize(
    "data",
    [
        WITH_MISSING,
        (1.0, NAN, 3),
        [Decimal(1), Decimal("NaN"), Fraction(3)],
        [1, pd.NA, 3],
        np.array(WITH_MISSING),
        np.array([1, NAN, 3], ">f4"),
        np.array([1, NAN, 3], np.float16),
        np.array([1, NAN, 3], np.longdouble),
        np.array([3, 0, NAN, 0, 1])[::-2],
        np.ma.array([1, 2, 3], mask=[0, 1, 0]),
        [1, np.ma.masked, 3],
        list(np.ma.masked_equal([[1], [2], [3]], 2)),
        np.ma.masked_invalid([1, np.inf, 3]),
        np.ma.array([1, "x", 3], mask=[0, 1, 0], dtype=object),
        np.array([(1,), (NAN,), (3,)], [("a", float)]),
        {"a": WITH_MISSING},
        *(pd.Series(WITH_MISSING, dtype=t) for t in ("Int8", "Int64", "UInt64", "Float32", object)),
        *(
            pd.Series(WITH_MISSING, dtype=t)
            for t in ("int64[pyarrow]", "double[pyarrow]", "category")
        ),
        pd.Series(WITH_MISSING, dtype=pd.SparseDtype(float)),
        pd.array(WITH_MISSING),
        pd.Index(WITH_MISSING, dtype="Int64"),
        pd.Categorical(WITH_MISSING),
        pd.DataFrame({"a": WITH_MISSING}, index=[7, 7, 2]),
        *(
            pl.Series(WITH_MISSING).cast(t)
            for t in (pl.UInt8, pl.Int64, pl.Int128, pl.Decimal(9, 2))
        ),
        pl.DataFrame({"a": WITH_MISSING}),
        pl.LazyFrame({"a": WITH_MISSING}),
        pa.array(WITH_MISSING),
        pa.array(WITH_MISSING).dictionary_encode(),
        pa.chunked_array([[1], [None, 3]]),
        pa.table({"a": WITH_MISSING}),
        pa.record_batch({"a": WITH_MISSING}),
    ],
    ids=lambda data: type(data).__name__,
)
def test_containers_agree(data):
    assert_array_equal(read_floats(data), [[1], [NAN], [3]])


def test_a_duckdb_relation_is_a_frame():
    with duckdb.connect() as connection:
        relation = connection.sql("select unnest([1, null, 3]) as a")
        assert_array_equal(read_floats(relation), [[1], [NAN], [3]])


@pytest.mark.parametrize(
    "constructor", [list, pl.Series, pa.array, lambda x: pd.array(x, "boolean")]
)
def test_booleans_are_0_and_1(constructor):
    assert_array_equal(read_floats(constructor([True, None, False]))[:, 0], [1, NAN, 0])


@pytest.mark.parametrize("constructor", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_named_weight_columns_are_not_variables(constructor):
    frame = constructor({"a": [1, 2, 3], "w": [0.5, 0.0, 2.0], "b": [4.0, 5, 6], "m": [1, 2, 3]})
    data = to_dataset(frame, "w", "m")
    assert data.names == ("a", "b")
    chunk = data.read_chunk()
    assert (chunk.values.tolist(), chunk.weights.tolist(), chunk.counts.tolist()) == (
        [[1, 4], [3, 6]],
        [0.5, 2],
        [1, 3],
    )


def test_names_come_from_series_and_frames():
    assert to_dataset(pd.Series([1.0], name="mass")).names == ("mass",)
    assert to_dataset(pl.Series("mass", [1.0])).names == ("mass",)
    assert to_dataset(pl.Series([1.0])).names is None
    assert to_dataset(pd.DataFrame(np.eye(2))).names is None
    assert to_dataset(pd.DataFrame({2020: [1.0]})).names == ("2020",)


def test_a_missing_weight_makes_a_missing_row():
    assert_array_equal(read_floats([5.0, 6, 7], pd.array(WITH_MISSING))[:, 0], [5, NAN, 7])


@pytest.mark.parametrize(
    "convert_array",
    [
        lambda x: x.astype(np.float32),
        lambda x: x[::-1],
        lambda x: x + 2**60,
        lambda x: x.view("M8[ms]"),
        lambda x: np.ma.masked_equal(x, 5),
        lambda x: pd.DataFrame({"a": x, "b": x / 2}),
        lambda x: pl.Series(x),
    ],
)
def test_arrays_are_not_copied(convert_array, monkeypatch):
    monkeypatch.setattr("bandwise._parallel.WORKER_COUNT", 1)
    data = convert_array(np.arange(4_000_000))
    to_dataset(convert_array(np.arange(9)))  # imports
    tracemalloc.start()
    row_count = to_dataset(data).fold(lambda chunk: len(chunk.values), operator.add)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert row_count == 4_000_000
    assert peak < 14e6


def test_a_memmap_is_not_loaded(tmp_path):
    np.arange(12.0).tofile(tmp_path / "x")
    mapped = np.memmap(tmp_path / "x", float, "r", shape=(6, 2))
    assert np.shares_memory(to_dataset(mapped).read_chunk().values, mapped)


@given(st.integers(-(2**63), 2**63 - 1001), st.lists(st.integers(0, 1000), min_size=1, max_size=80))
def test_large_integers_are_converted_exactly(offset, steps):
    data = to_dataset(np.array(steps) + offset)
    converted = data.read_chunk().values[:, 0]
    assert [int(value) + data.units[0].origin for value in converted] == [offset + s for s in steps]
    assert_array_equal(data.units[0].to_floats([offset + s for s in steps]), converted)


@pytest.mark.parametrize("constructor", [list, pl.Series, pa.array, pd.array])
def test_nullable_integers_are_converted_exactly(constructor):
    converted = read_floats(constructor([2**62 + 1, None, 2**62 + 4]))[:, 0]
    assert_array_equal(converted - converted[0], [0, NAN, 3])


def test_large_integer_positions_are_returned_as_integers():
    unit = to_dataset([2**62 + 1, 2**62 + 9]).units[0]
    assert unit.from_floats(np.array([2.9, -5])).tolist() == [2**62 + 3, 2**62 - 5]
    assert unit.from_floats(np.array([-np.inf, 0])).tolist() == [-np.inf, 2**62]


def test_the_offset_does_not_overflow():
    x = np.array([2**62 + k for k in range(9)] + [-(2**63)])
    assert read_floats(x)[:, 0].tolist() == [*range(9), -1.5 * 2**63]
    assert np.diff(read_floats([2**64 - 3, 2**64 - 1])[:, 0]) == 2


@pytest.mark.parametrize("others", [[], [0] * 9])
def test_period_and_log_reset_the_origin(others):
    x = [10**18 + k for k in (1, 5, 363)] + others
    wrapped = replace(to_dataset(x), support=(Axis(period=360.0),))
    assert wrapped.read_chunk().values[:, 0].tolist() == [value % 360 for value in x]
    data = to_dataset(x[:3])
    logged = replace(data, support=(Axis(low=float(data.units[0].to_floats(10**17)), log=True),))
    assert logged.read_chunk().values[0, 0] == pytest.approx(np.log(1e18))
    assert logged.axes[0].low == 1e17


@pytest.mark.parametrize(
    ("data", "keywords", "expected_message"),
    [
        (["1.5", "2"], {}, r"text \('1.5'\)"),
        ([1.5, "2"], {}, r"text \('2'\)"),
        ("data.csv", {}, "text"),
        (np.array([b"1"]), {}, "text"),
        (pd.Series([1, "2"], name="a"), {}, "text.*column 'a'"),
        (pd.DataFrame({"a": [1], "b": ["2"]}), {}, "text.*column 'b'"),
        (pd.Series(["1"], dtype="category"), {}, "text"),
        (pl.DataFrame({"b": [None, "2"]}), {}, "text.*column 'b'"),
        (pa.array(["1"]), {}, "text"),
        ([1, 2j], {}, "complex"),
        ([None, 2j], {}, "complex"),
        ([[1, 2], [3]], {}, "differ in length"),
        ({"a": [1, 2], "b": [3]}, {}, "differ in length"),
        ({"a": 1}, {}, "flat list"),
        ({}, {}, "no columns"),
        (np.empty((3, 0)), {}, "no columns"),
        (3.0, {}, "single value"),
        (None, {}, "single value"),
        (np.zeros((2, 2, 2)), {}, r"shape \(2, 2, 2\)"),
        (np.zeros((2, 500)), {}, "transpose"),
        ({1, 2}, {}, "type set"),
        (iter([1, 2]), {}, "type list_iterator"),
        (pl.Series([[1], [2]]), {}, "type list"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), {}, "same name"),
        ([1, 10**400], {}, "above 1e308"),
        ([1, dt.date(2020, 1, 1)], {}, "dates and numbers mixed"),
        ([1, np.timedelta64(1, "s")], {}, "durations and numbers mixed"),
        ([dt.datetime(2020, 1, 1), dt.datetime(2020, 1, 1, tzinfo=dt.UTC)], {}, "time zone"),
        ([1, 2], {"weights": [1]}, "2 rows"),
        ([1, 2], {"counts": 3}, "2 rows"),
        ([1, 2], {"weights": ["1", "2"]}, "text.*weights"),
        ([1, 2], {"weights": np.array([1, 2], "m8[s]")}, "durations"),
        ([1, 2], {"weights": [1, -2]}, "-2"),
        ([1, 2], {"counts": [1, 1.5]}, "whole"),
        ([1, 2], {"weights": "w"}, "no named columns"),
        ({"a": [1], "b": [1]}, {"weights": "w"}, "'a', 'b'"),
    ],
)
def test_invalid_data_raise_error(data, keywords, expected_message):
    with pytest.raises(BandwiseError, match=expected_message):
        read_floats(data, **keywords)


@pytest.mark.parametrize("points", ["1.5", ["1"], 1j, np.array([1j]), np.datetime64("2020")])
def test_non_numeric_points_raise_error(points):
    with pytest.raises(BandwiseError, match="points"):
        DIMENSIONLESS_UNIT.to_floats(points)


def test_points_keep_their_shape():
    assert DIMENSIONLESS_UNIT.to_floats(True).shape == ()
    assert DIMENSIONLESS_UNIT.to_floats([]).shape == (0,)
    assert_array_equal(DIMENSIONLESS_UNIT.to_floats([[1, None]]), [[1, NAN]])


@pytest.mark.parametrize(
    "points",
    [
        [[1, 2]],
        {"b": [2], "a": 1},
        pd.DataFrame({"note": ["x"], "b": [2], "a": [1]}),
        pd.DataFrame([[1, 2]]),
        pl.DataFrame({"b": [2], "a": [1]}),
    ],
)
def test_points_match_by_name(points):
    assert to_point_array(
        points, ("a", "b"), (DIMENSIONLESS_UNIT, DIMENSIONLESS_UNIT)
    ).tolist() == [[1, 2]]


def test_a_pandas_row_is_one_point():
    assert to_point_array(
        pd.Series({"b": 2, "a": 1}), ("a", "b"), (DIMENSIONLESS_UNIT, DIMENSIONLESS_UNIT)
    ).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("points", "expected_message"),
    [([1, 2, 3], "2 variables"), (1, "2 variables"), ({"a": [1], "c": [2]}, "no column 'b'")],
)
def test_invalid_points_raise_error(points, expected_message):
    with pytest.raises(BandwiseError, match=expected_message):
        to_point_array(points, ("a", "b"), (DIMENSIONLESS_UNIT, DIMENSIONLESS_UNIT))


def test_rows_may_mix_dates_and_numbers():
    rows = [(dt.date(1970, 1, 3), 5, np.timedelta64(2, "m")), (None, 6.5, np.timedelta64(1, "h"))]
    data = to_dataset(rows)
    assert_array_equal(data.read_chunk().values, [[2, 5, 120], [NAN, 6.5, 3600]])
    assert_array_equal(to_point_array(rows, None, data.units), data.read_chunk().values)
    assert to_point_array(rows[0], None, data.units).tolist() == [2, 5, 120]


SMALL_FRAME = pd.DataFrame({"a": [1.0, 2, 5, 9], "b": [30.0, 10, 70, 20]})


def test_single_transform_applies_to_every_column():
    logged = kde(np.log(SMALL_FRAME), bandwidth=0.5).pdf(np.log([2, 20]))
    assert kde(SMALL_FRAME, bandwidth=0.5, transform="log").pdf([2, 20]) == pytest.approx(
        logged / 40
    )


def test_a_bandwidth_can_be_a_mapping_by_column():
    assert_array_equal(kde(SMALL_FRAME, bandwidth={"b": 7, "a": 2}).bandwidth.h, [2, 7])
    with pytest.raises(BandwiseError, match="no entry for column 'a'"):
        kde(SMALL_FRAME, bandwidth={"b": 7})


@pytest.mark.parametrize("bounds", [(0, None), (0, 100), 0])
def test_single_bounds_pair_for_two_columns_raises_error_with_example(bounds):
    with pytest.raises(BandwiseError, match=r"such as \{'a': \(0, None\)\}"):
        kde(SMALL_FRAME, bandwidth=1, bounds=bounds)


FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)) * [1, 9], columns=["a", "b"])


@pytest.mark.parametrize("columns", [["a", "b"], [1, 0], [0, 1]])
def test_pandas_keywords_are_matched_by_name(columns):
    frame = FRAME.set_axis(columns, axis=1)
    reversed_frame = frame.iloc[:, ::-1]
    assert bw.kde(frame, reversed_frame.std()).bandwidth.h.tolist() == frame.std().tolist()
    np.testing.assert_allclose(bw.kde(frame, reversed_frame.cov()).bandwidth.H, frame.cov())
    second = bw.kde(frame, 1, bounds=reversed_frame.agg(["min", "max"])).bandwidth.support[1]
    assert second.transformed_range == (FRAME.b.min(), FRAME.b.max())
    support = bw.kde(frame, 1, period=pd.Series({columns[1]: 24})).bandwidth.support
    assert [axis.period for axis in support] == [None, 24]


def test_data_column_as_bandwidth_raises_error():
    with pytest.raises(BandwiseError, match=r"bandwidth has shape \(200,\)"):
        bw.kde(FRAME, FRAME.a)


def test_series_is_accepted_as_bounds():
    (axis,) = bw.kde(FRAME.a, 1, bounds=FRAME.a.agg(["min", "max"])).bandwidth.support
    assert axis.transformed_range == (FRAME.a.min(), FRAME.a.max())


@pytest.mark.parametrize("call", [bw.kde, bw.select, bw.cv])
@pytest.mark.parametrize("container", [pd.Series, np.asarray, list, pl.Series])
def test_two_columns_as_two_arguments_raise_error(call, container):
    with pytest.raises(BandwiseError, match=r"shape \(200,\).*one frame or \(n, 2\) array"):
        call(container(FRAME.a), container(FRAME.b))


@pytest.mark.parametrize(
    "keyword", ["bandwidth", "bounds", "period", "transform", "kernel", "matrix", "adjust"]
)
@pytest.mark.parametrize("container", [pd.Series, np.asarray, list])
@pytest.mark.parametrize("x", [FRAME, FRAME.a], ids=["two", "one"])
def test_no_message_prints_a_whole_array(x, keyword, container):
    with pytest.raises(BandwiseError) as error:
        bw.kde(x, **{keyword: container(FRAME.b)})
    assert len(str(error.value)) < 300
