"""Results for Dask collections match the in-memory results, for any chunking and scheduler."""

import os
import time
from functools import partial

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose

import bandwise as bw

N = 60_000
RNG = np.random.default_rng(11)
NORMAL, W = RNG.normal(size=N), RNG.gamma(2, size=N)
ROWS = RNG.normal(size=(N, 3)) @ [[1, 0.6, 0], [0, 0.8, 0], [0, 0, 30]]
CHUNK_SIZES = (0, 9_000, 1, 20_999, 0, 15_000, 14_999, 1)
SAMPLES = {
    "sorted": np.sort(NORMAL),
    "drifting": NORMAL + np.linspace(0, 40, N),
    "an all-missing chunk": np.r_[np.full(9_000, np.nan), NORMAL[9_000:]],
    "an outlier in the last chunk": np.r_[NORMAL[1:], 1e9],
    "heavy tails": RNG.standard_cauchy(N),
    "sorted heavy tails": np.sort(RNG.lognormal(0, 1.5, N)),
    "rounded": np.round(NORMAL, 1),
    "sorted and rounded": np.sort(np.round(NORMAL, 1)),
    "a point mass in one chunk": np.r_[np.zeros(9_000), NORMAL[9_000:]],
}


def to_dask_array(x):
    return da.from_array(x, (CHUNK_SIZES, *x.shape[1:]))


@pytest.mark.parametrize("method", ["auto", "lscv"])
@pytest.mark.parametrize("name", SAMPLES)
def test_bandwidth_matches_in_memory_result(name, method):
    lazy, in_memory = (bw.select(x, method) for x in (to_dask_array(SAMPLES[name]), SAMPLES[name]))
    assert lazy.h == pytest.approx(in_memory.h, rel=0.01)
    assert (lazy.n, [n.kind for n in lazy.notes]) == (
        in_memory.n,
        [n.kind for n in in_memory.notes],
    )


@pytest.mark.parametrize(
    ("x", "options"),
    [
        (NORMAL, {"weights": W}),
        (np.abs(NORMAL), {"bounds": (0, None)}),
        (NORMAL, {"period": 4}),
        (np.exp(NORMAL), {"transform": "log"}),
        (ROWS[:, :2], {"weights": W}),
        (np.abs(ROWS[:, :2]), {"bounds": [(0, None), None], "period": [None, 2]}),
        (ROWS[np.argsort(ROWS[:, 0])], {}),
    ],
)
def test_coreset_density_matches_in_memory_result(x, options, tmp_path):
    lazy = bw.kde(to_dask_array(x), **options)
    assert_allclose(lazy.bandwidth.h, bw.select(x, **options).h, rtol=0.01)
    points = x[::600]
    exact = bw.kde(x, lazy.bandwidth, weights=options.get("weights")).pdf(points)
    assert_allclose(lazy.pdf(points), exact, atol=(1e-3 if x.ndim == 1 else 2e-3) * exact.max())
    lazy.save(tmp_path / "density")
    assert_allclose(bw.load(tmp_path / "density").pdf(points), lazy.pdf(points), rtol=1e-12)


def test_memory_map_is_summarized(tmp_path):
    x = RNG.normal(size=600_000)
    x.tofile(tmp_path / "x")
    density = bw.kde(np.memmap(tmp_path / "x", float, "r"))
    assert density.bandwidth.h == bw.select(x).h
    density.save(tmp_path / "density")
    assert (tmp_path / "density").stat().st_size < x.nbytes / 5


def record_read(reads, block, block_id=None):
    reads(block_id)
    return block


@pytest.mark.parametrize("call", [bw.select, bw.kde, partial(bw.kde, bandwidth=0.1)])
@pytest.mark.parametrize("x", [SAMPLES["heavy tails"], SAMPLES["rounded"], ROWS[:, :2]])
def test_data_are_read_up_to_three_times(x, call):
    reads = []
    record = partial(record_read, lambda block_id: reads.append(block_id))
    result = call(to_dask_array(x).map_blocks(record, meta=x[:0], name="recorded"))
    if call is bw.select:
        result.interval()
    assert 1 <= max(map(reads.count, reads)) <= 3


@pytest.fixture(scope="module")
def dask_client(tmp_path_factory):
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            local_directory=tmp_path_factory.mktemp("cluster"),
        ) as cluster,
        Client(cluster) as dask_client,
    ):
        yield dask_client


def test_a_frame_of_dates_on_a_cluster(dask_client):
    timestamps = pd.Timestamp("2021-03-01", tz="Europe/Paris") + pd.to_timedelta(NORMAL, "D")
    frame = pd.DataFrame({"when": timestamps, "w": W})
    density = bw.kde(dd.from_pandas(frame, npartitions=12), weights="w")
    assert density.bandwidth.h == pytest.approx(bw.select(frame, weights="w").h, rel=0.01)
    assert abs(density.ppf(0.5) - timestamps.mean()) < pd.Timedelta("1h")
    assert str(density.ppf(0.5).tzinfo) == "Europe/Paris"


def test_invalid_data_on_a_cluster_raise_bandwise_error(dask_client):
    with pytest.raises(bw.BandwiseError, match="negative"):
        bw.select(to_dask_array(NORMAL), weights=to_dask_array(-W))


def test_result_survives_worker_exit(dask_client, tmp_path):
    def exit_once(block, block_id=None):
        """Exit the first worker that computes block 20, which loses that worker's results."""
        (tmp_path / f"pid-{os.getpid()}").touch()
        if block_id == (20,) and not (tmp_path / "stopped").exists():
            (tmp_path / "stopped").touch()
            time.sleep(0.1)
            os._exit(1)
        return block

    x = da.random.default_rng(0).standard_normal(400_000, chunks=10_000)
    assert bw.select(x.map_blocks(exit_once, meta=NORMAL[:0])).h == bw.select(x).h
    assert (tmp_path / "stopped").exists()
    assert not (tmp_path / f"pid-{os.getpid()}").exists()
    dask_client.wait_for_workers(2)
