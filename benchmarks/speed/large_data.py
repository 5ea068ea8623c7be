"""Normal values made chunk by chunk: time, memory, accuracy and traffic, up to a billion rows.

For a shorter run: python benchmarks/speed/large_data.py 1e8
"""

import math
import multiprocessing
import pickle
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import dask
import dask.array as da
import psutil
from dask.system import CPU_COUNT
from harness import Benchmark, run_benchmark

import bandwise as bw
from bandwise._data import DIMENSIONLESS_UNIT, Dataset, to_dataset

CHUNK_ROWS = 5_000_000


def make_normal_array(n: int, chunk: int = CHUNK_ROWS) -> da.Array:
    return da.random.default_rng(0).standard_normal(n, chunks=chunk)


def compute_optimal_bandwidth(n: int) -> float:
    """The minimiser of the asymptotic MISE, within 0.1% of the exact one from n = 1e7."""
    return (4 / (3 * n)) ** 0.2


def compute_histogram(x: da.Array) -> None:
    da.histogram(x, bins=4096, range=dask.compute(x.min(), x.max()))[0].compute()


def measure_selection(n: int) -> tuple[float, float, int]:
    """In a new process: the bandwidth, the seconds of a warm `select`, and the peak memory."""
    peak, finished = [0], threading.Event()

    def poll_memory() -> None:
        while not finished.wait(0.005):
            peak[0] = max(peak[0], psutil.Process().memory_info().rss)

    threading.Thread(target=poll_memory, daemon=True).start()
    bw.select(make_normal_array(200_000, 100_000))
    start = time.perf_counter()
    h = bw.select(make_normal_array(n)).h
    seconds = time.perf_counter() - start
    finished.set()
    return h, seconds, peak[0]


@dataclass(frozen=True, kw_only=True)
class MeteredDataset(Dataset):
    """Partitions that record, for each read, the maximum bytes sent to and from one."""

    array: da.Array
    sizes: list[tuple[int, int]]

    def fold(self, task, merge):
        merged, max_bytes = None, 0
        for key, block in enumerate(self.array.blocks):
            part = replace(to_dataset(block.compute()), key=key).fold(task, merge)
            max_bytes = max(max_bytes, len(pickle.dumps(part)))
            merged = part if merged is None else merge(merged, part)
        self.sizes.append((len(pickle.dumps((task, merge))), max_bytes))
        return merged


def measure_traffic(n: int, rows: int) -> list[tuple[int, int]]:
    metered = MeteredDataset(
        names=None, units=(DIMENSIONLESS_UNIT,), array=make_normal_array(n, rows), sizes=[]
    )
    bw.select(metered)
    return metered.sizes


def generate_benchmarks(max_row_count: int = 10**9) -> Iterator[Benchmark]:
    x = make_normal_array(max_row_count)
    peers = {"Dask's min, max and histogram": partial(compute_histogram, x)}
    yield Benchmark(
        f"select on a Dask array, n = {max_row_count:.0e}", lambda: bw.select(x).h, peers, 1
    )

    pairs = make_normal_array(max_row_count // 25).reshape(-1, 2)
    peers = {"select on the same array": lambda: bw.select(pairs).h}
    yield Benchmark(
        f"kde on a Dask array, n = {len(pairs):.0e}, two variables",
        lambda: bw.kde(pairs).n,
        peers,
        1 / 3,
    )

    print(f"\nLocal threads on {CPU_COUNT} cores, in chunks of {CHUNK_ROWS:,} rows.")
    print("Targets: memory under 1,000 MB and flat, h within 5%, and time linear.\n")
    print("| rows | seconds | ns a row | peak memory | h | optimum | error |\n" + "|---" * 7 + "|")
    for n in (max_row_count // 100, max_row_count // 10, max_row_count):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            h, seconds, peak = pool.submit(measure_selection, n).result()
        print(
            f"| {n:.0e} | {seconds:.3g} | {seconds / n * 1e9:.3g} | {peak / 1e6:.0f} MB | {h:.5f} "
            f"| {compute_optimal_bandwidth(n):.5f} | {h / compute_optimal_bandwidth(n) - 1:+.1%} |",
            flush=True,
        )

    print(
        f"\nThe same {max_row_count // 10:.0e} rows, split three ways. "
        "Target: no growth with the rows."
    )
    print(
        "\n| rows in a partition | reads | kB sent to it | kB sent from it |\n" + "|---" * 4 + "|"
    )
    for rows in (max_row_count // 1000, max_row_count // 100, max_row_count // 20):
        sizes = measure_traffic(max_row_count // 10, rows)
        sent_bytes, received_bytes = map(sum, zip(*sizes, strict=True))
        print(
            f"| {rows:.0e} | {len(sizes)} | {sent_bytes / 1e3:.1f} | {received_bytes / 1e3:.0f} |",
            flush=True,
        )

    partitions = math.ceil(1e12 / rows)
    print(
        f"\nExtrapolated to 1e12 rows on 100 workers like this one, in {partitions:,} partitions: "
        f"{seconds / n * 1e12 / 100 / 60:.1f} minutes (making the values included), and at most "
        f"{partitions * (sent_bytes + received_bytes) / 1e9:.3g} GB sent between machines."
    )


if __name__ == "__main__":
    for benchmark in generate_benchmarks(int(float(sys.argv[1])) if sys.argv[1:] else 10**9):
        run_benchmark(benchmark)
