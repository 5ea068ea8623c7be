"""Dask collections give the rows, and so the bandwidth, that they would give in memory."""

import itertools
import operator
from contextlib import nullcontext
from dataclasses import replace

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import bandwise as bw
from bandwise._data import to_dataset
from bandwise._support import Axis

X = np.random.default_rng(0).normal(size=(100, 3))
W = np.random.default_rng(1).integers(0, 4, 100)
FRAME = pd.DataFrame({"a": X[:, 0], "b": pd.array(W, "Int64"), "w": W / 2})
FRAME.loc[5, "b"] = None
FRAME["t"] = pd.date_range("2021-03-01", periods=100, freq="17h", tz="Europe/Paris")
DASK_FRAME = dd.from_pandas(FRAME, npartitions=11)


def read_all_rows(data):
    chunks = data.fold(lambda chunk: [chunk], operator.add)
    assert len({chunk.key for chunk in chunks}) == len(chunks)
    return [np.concatenate([chunk[k] for chunk in chunks]) for k in range(3)]


def compute_if_lazy(value):
    return value.compute() if dask.is_dask_collection(value) else value


@pytest.mark.parametrize(
    "arguments",
    [
        (da.from_array(X[:, 0], 7),),
        (da.from_array(X[:, 0], -1), W),
        (da.from_array(X, ((0, 60, 0, 40), (1, 2))), da.from_array(W / 2, 9), list(W)),
        (da.ma.masked_less(da.from_array(W, 7), 1),),
        (da.from_array(W.astype("M8[D]"), 30),),
        (DASK_FRAME, "w"),
        (DASK_FRAME[DASK_FRAME.a > 1], "w", "b"),
        (DASK_FRAME.t, DASK_FRAME.w, DASK_FRAME.b),
        (DASK_FRAME[["a", "w"]].values, DASK_FRAME.w.values),
        (DASK_FRAME.a, DASK_FRAME.w.values),
        (DASK_FRAME.a.values, DASK_FRAME.w),
    ],
)
def test_collections_match_in_memory_rows(arguments):
    lazy, in_memory = to_dataset(*arguments), to_dataset(*map(compute_if_lazy, arguments))
    assert (lazy.names, lazy.units) == (in_memory.names, in_memory.units)
    for actual, expected in zip(read_all_rows(lazy), read_all_rows(in_memory), strict=True):
        assert_array_equal(actual, expected)


def test_support_and_weight_scale_apply_to_blocks():
    lazy, in_memory = (
        replace(to_dataset(frame.t, frame.w), support=(Axis(period=86400.0),), weight_scale=4.0)
        for frame in (DASK_FRAME, FRAME)
    )
    for actual, expected in zip(read_all_rows(lazy), read_all_rows(in_memory), strict=True):
        assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ((da.zeros((2, 2, 2)),), "shape"),
        ((da.zeros((2, 50)),), "transpose"),
        ((da.zeros(4, dtype=complex),), "complex"),
        ((da.zeros(4), da.ones(5)), "4 rows"),
        ((da.zeros(4), -da.ones(4)), "negative"),
        ((dask.delayed([1, 2]),), "Dask array"),
        ((DASK_FRAME.assign(c="1.5"),), "text.*column 'c'"),
        ((DASK_FRAME, "nope"), "'a', 'b', 'w', 't'"),
        ((DASK_FRAME.a, W), "name of a column"),
        ((DASK_FRAME.a, DASK_FRAME.w.repartition(npartitions=2)), "blocks differ"),
        ((da.from_array(W + 2**62, 10),), "Subtract"),
        ((da.from_array((W + 2**60).view("M8[ns]"), 10),), "Subtract"),
    ],
)
def test_invalid_input_raises_error(arguments, expected_message):
    with pytest.raises(bw.BandwiseError, match=expected_message):
        read_all_rows(to_dataset(*arguments))


def build_counting_source(values, reads, collection_type):
    """Return a collection of four blocks that append their index to `reads` when computed."""

    def make_block(k):
        reads.append(k)
        return np.array_split(values, 4)[k]

    if collection_type == "array":
        numbers = da.arange(4, chunks=1)
        size = (len(values) // 4,) * 4
        return numbers.map_blocks(lambda k: make_block(k[0]), chunks=(size,), meta=values[:0])
    meta = {"x": float, "w": float}
    return dd.from_map(lambda k: pd.DataFrame({"x": make_block(k), "w": 2.0}), range(4), meta=meta)


@pytest.mark.parametrize("collection_type", ["array", "frame"])
def test_fold_reads_once_and_conversion_is_lazy(collection_type):
    reads = []
    source = build_counting_source(X[:, 0], reads, collection_type)
    data = to_dataset(
        *((source, abs(source)) if collection_type == "array" else (source.x, source.w))
    )
    assert not reads
    read_all_rows(data)
    assert sorted(reads) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "modify_block",
    [
        lambda block, read_index: block + 0.01 * read_index,
        lambda block, read_index: block * (1 + read_index),
        lambda block, read_index: np.where(block > 3 - read_index, np.nan, block),
        lambda block, read_index: np.random.default_rng(read_index).normal(size=block.shape),
    ],
)
@pytest.mark.parametrize("shape", [(40_000,), (40_000, 2)])
def test_data_that_change_between_reads_raise_error(modify_block, shape):
    read_indices = itertools.count()
    x = np.random.default_rng(0).normal(size=shape)
    source = da.from_array(x, -1).map_blocks(
        lambda block: modify_block(block, next(read_indices)), meta=x[:0], name="changing"
    )
    with pytest.raises(bw.BandwiseError, match=r"changed between two reads.*persist"):
        bw.kde(source, 0.1)


def test_weights_that_change_between_reads_raise_error():
    read_indices, x = itertools.count(1), np.random.default_rng(0).normal(size=40_000)
    weights = da.from_array(x, -1).map_blocks(
        lambda block: abs(block) ** next(read_indices), meta=x[:0], name="changing"
    )
    with pytest.raises(bw.BandwiseError, match="changed between two reads"):
        bw.select(da.from_array(x, -1), weights=weights)


def test_rows_may_arrive_in_a_different_order_on_each_read():
    rng = np.random.default_rng(0)
    x = np.r_[rng.normal(size=40_000), np.nan]
    source = da.from_array(x, -1).map_blocks(rng.permutation, meta=x[:0], name="shuffled")
    assert bw.select(source).h == pytest.approx(bw.select(x).h, rel=0.01)


def test_parquet_partitions_align_with_weights_from_another_source(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).random((800, 10)), columns=list("abcdefghij"))
    for index in range(8):
        frame[100 * index :][:100].to_parquet(tmp_path / f"{index}.parquet")
    column, expected = dd.read_parquet(tmp_path).a, bw.select(frame.a, weights=frame.b).h
    for weights in (dd.from_pandas(frame.b, npartitions=8), da.from_array(frame.b.values, 100)):
        # Early versions of Dask cannot switch off the fusion of partitions.
        can_align = "tune" in dask.config.get("optimization")
        with nullcontext() if can_align else pytest.raises(bw.BandwiseError, match="blocks differ"):
            assert bw.select(column, weights=weights).h == pytest.approx(expected)
    with pytest.raises(bw.BandwiseError, match="blocks differ"):
        bw.select(column, weights=dd.from_pandas(frame.b, npartitions=5))
