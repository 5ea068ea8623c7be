"""Dates and durations convert to floats and back."""

import datetime as dt
import json
import time
from dataclasses import replace
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from dateutil import tz
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import bandwise as bw
from bandwise import BandwiseError
from bandwise._data import DIMENSIONLESS_UNIT, Unit, to_dataset
from bandwise._support import Axis

PARIS = ZoneInfo("Europe/Paris")
CONSTRUCTORS = [list, pd.Series, pl.Series, pa.array]


def convert_values(values):
    data = to_dataset(values)
    return data.units[0], data.read_chunk().values[:, 0]


def make_arrow_series(values):
    return pd.Series(pd.arrays.ArrowExtensionArray(pa.array(values)))


@pytest.mark.parametrize("constructor", [*CONSTRUCTORS, make_arrow_series])
@pytest.mark.parametrize(
    ("start", "step", "name", "length"),
    [
        (dt.date(2021, 3, 1), dt.timedelta(days=3), "days", 3),
        (dt.datetime(2021, 3, 1, 7), dt.timedelta(days=3), "seconds", 259_200),
        (dt.datetime(1500, 3, 1), dt.timedelta(microseconds=250), "seconds", 250e-6),
        (dt.timedelta(days=9), dt.timedelta(minutes=1), "seconds", 60),
    ],
)
def test_round_trip(constructor, start, step, name, length):
    unit, floats = convert_values(constructor([start, None, start + step]))
    assert unit.name == name
    assert_allclose(floats - floats[0], [0, np.nan, length], rtol=1e-11)
    assert unit.parse_length(step) == unit.parse_length(length) == length
    assert unit.to_floats(start) == floats[0]
    dtype = "m8[us]" if isinstance(start, dt.timedelta) else "M8[us]"
    assert_array_equal(unit.from_floats(floats), np.array([start, "NaT", start + step], dtype))
    assert Unit.from_json(json.loads(json.dumps(unit.to_json()))) == unit


@pytest.mark.parametrize("constructor", [*CONSTRUCTORS, make_arrow_series, pd.DatetimeIndex])
@pytest.mark.parametrize("zone", [PARIS, dt.UTC])
def test_time_zones_are_kept(constructor, zone):
    moments = [dt.datetime(2021, 3, 28, hour, tzinfo=zone) for hour in (1, 4)]
    unit, floats = convert_values(constructor([*moments, None]))
    assert floats[1] - floats[0] == moments[1].timestamp() - moments[0].timestamp()
    restored = unit.from_floats(floats)
    assert restored.tolist() == [*moments, None]
    assert restored[0].tzinfo == unit.from_floats(floats[0]).tzinfo == zone
    assert unit.to_floats(moments[1].astimezone(ZoneInfo("Asia/Tokyo"))) == floats[1]


@pytest.mark.parametrize("constructor", [list, pd.Series, pa.array])
def test_a_fixed_offset_is_a_zone(constructor):
    moment = dt.datetime.fromisoformat("2021-03-28T01:00-03:30")
    unit, floats = convert_values(constructor([moment]))
    assert unit.format_position(floats[0]) == "2021-03-28 01:00:00-03:30"


@pytest.mark.parametrize(
    ("dtype", "name", "step"),
    [
        ("M8[M]", "days", 31),
        ("M8[W]", "days", 7),
        ("m8[D]", "days", 1),
        ("m8[Y]", "days", 365.2425),
        ("M8[h]", "seconds", 3600),
        (">M8[15m]", "seconds", 900),
        ("m8[ps]", "seconds", 1e-12),
    ],
)
def test_the_unit_follows_the_resolution(dtype, name, step):
    unit, floats = convert_values(np.array([0, 1]).astype(dtype))
    assert (unit.name, floats.tolist()) == (name, [0, step])


@given(st.integers(-(8 * 10**18), 8 * 10**18), st.lists(st.integers(0, 10**6), min_size=1))
def test_nanoseconds_round_trip(offset, steps):
    moments = (np.array(steps) + offset).view("M8[ns]")
    unit, floats = convert_values(moments)
    assert_array_equal(unit.from_floats(floats), moments)


def test_nanoseconds_round_trip_with_a_time_zone():
    moments = pd.to_datetime([2**60 + 1, 2**60 + 7], unit="ns", utc=True).tz_convert(PARIS)
    unit, floats = convert_values(moments)
    assert unit.from_floats(np.r_[floats, np.nan]).tolist() == [*moments, None]


def test_fractional_days_round_trip():
    unit, floats = convert_values(np.array(["2021-03-01", "2021-03-09"], "M8[D]"))
    between = floats + 1 / 7
    assert_allclose(unit.to_floats(unit.from_floats(between)), between, rtol=0, atol=1e-10)
    assert (unit.format_position(floats[0]), unit.format_position(floats[0] + 0.26)) == (
        "2021-03-01",
        "2021-03-01 06:14:24",
    )
    assert np.isnat(unit.from_floats(np.array([np.inf, np.nan, 1e300]))).all()


def test_positions_past_the_nanosecond_range_do_not_wrap():
    unit, floats = convert_values(np.array(["2262-01-01"], "M8[ns]"))
    assert unit.from_floats(floats[0] + 365 * 86_400) == np.datetime64("2263-01-01")


def test_a_day_long_period_reads_the_wall_clock():
    moments = pd.date_range("2021-03-26", "2021-11-03", freq="67min", tz=PARIS)
    data = to_dataset(moments)
    data = replace(data, support=(Axis(period=data.units[0].parse_length(dt.timedelta(days=1))),))
    assert_array_equal(data.read_chunk().values[:, 0], moments.hour * 3600 + moments.minute * 60)
    unit = data.units[0]
    assert unit.to_floats(dt.time(9)) == unit.to_floats(dt.timedelta(hours=9)) == 32_400
    assert unit.from_floats(32_400.0).timetz() == dt.time(9, tzinfo=PARIS)


def test_log_of_durations_resets_the_origin():
    data = to_dataset(np.array([100_000, 100_001], "m8[s]"))
    assert data.units[0].origin
    assert_allclose(
        np.exp(replace(data, support=(Axis(log=True),)).read_chunk().values), [[1e5], [100_001]]
    )


def test_mismatched_kinds_raise_error():
    naive, zoned = dt.datetime(2021, 1, 1), dt.datetime(2021, 1, 1, tzinfo=PARIS)
    for data, point in [(naive, 5), (naive, zoned), (zoned, naive), (dt.timedelta(1), naive)]:
        with pytest.raises(BandwiseError, match="in the points, but the data"):
            convert_values([data])[0].to_floats(point)
    for unit, length in [
        (DIMENSIONLESS_UNIT, dt.timedelta(1)),
        (DIMENSIONLESS_UNIT, "1"),
        (convert_values([naive])[0], naive),
    ]:
        with pytest.raises(BandwiseError, match="bandwidth"):
            unit.parse_length(length)
    with pytest.raises(BandwiseError, match="no zero"):
        replace(to_dataset([naive]), support=(Axis(log=True),))


@pytest.mark.parametrize(
    ("keywords", "expected_message"),
    [
        ({"bandwidth": "1D"}, "'1D' as bandwidth.*timedelta"),
        ({"period": "24h"}, "'24h' as period.*timedelta"),
        ({"bounds": ("2024-03-01", None)}, "'2024-03-01'.* the bounds .*datetime"),
        ({"bounds": (0, None)}, "numbers in the bounds"),
    ],
)
def test_a_time_given_as_text_names_its_keyword_and_type(keywords, expected_message):
    with pytest.raises(BandwiseError, match=expected_message):
        bw.kde(pd.date_range("2024-03-02", periods=50, freq="h"), **keywords)


@pytest.fixture
def local_zone(monkeypatch):
    """`dateutil`'s local zone, which has no name, with the daylight saving rules of New York."""
    if not hasattr(time, "tzset"):
        pytest.skip("requires time.tzset")
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "EST5EDT,M3.2.0,M11.1.0")
        time.tzset()
        yield tz.tzlocal()
    time.tzset()


def to_fixed_offsets(moments):
    return [dt.datetime.fromisoformat(moment.isoformat()) for moment in moments]


def to_dask_series(moments):
    return pytest.importorskip("dask.dataframe").from_pandas(pd.Series(moments), npartitions=3)


@pytest.mark.parametrize("constructor", [list, pd.Series, to_fixed_offsets, to_dask_series])
def test_period_uses_wall_clock_time_in_an_unnamed_zone(constructor, local_zone, tmp_path):
    start = dt.datetime(2023, 1, 1, 9, tzinfo=local_zone)
    moments = [start + dt.timedelta(days=day) for day in range(365)]
    assert len({moment.utcoffset() for moment in moments}) == 2
    density = bw.kde(constructor(moments), dt.timedelta(minutes=5), period=dt.timedelta(days=1))
    (mode,) = density.modes().location
    assert mode.hour * 60 + mode.minute + mode.second / 60 == pytest.approx(540, abs=0.1)
    density.save(tmp_path / "density.bw")
    winter_and_summer = [moments[0], moments[180]]
    peak = 1 / (300 * np.sqrt(2 * np.pi))
    for points in (winter_and_summer, *([point] for point in to_fixed_offsets(winter_and_summer))):
        assert_allclose(bw.load(tmp_path / "density.bw").pdf(points), peak, rtol=1e-3)
