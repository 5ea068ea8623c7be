"""Many small groups: `group_by` against R's `tapply`, and against single calls in a loop."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from harness import Benchmark, RJob

import bandwise as bw

GROUP_COUNT, GROUP_SIZE = 10_000, 100
ADAPTIVE_GROUP_COUNT = 1000  # the cost is linear in the groups, and a loop over all takes long
R_SELECT = "median(tapply(x[, 1], as.integer(x[, 2]), bw.SJ))"
R_GRID = 'length(tapply(x[, 1], as.integer(x[, 2]), density, bw = "SJ", n = 128))'


def select_bandwidths(x: np.ndarray, labels: np.ndarray) -> float:
    return float(np.median(bw.group_by(x, labels).select().h))


def compute_grids(x: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return bw.group_by(x, labels).kde().grid(128).density


def generate_benchmarks() -> Iterator[Benchmark]:
    rng = np.random.default_rng(0)
    even_labels = rng.permutation(np.arange(GROUP_COUNT).repeat(GROUP_SIZE))
    sizes = np.maximum(rng.lognormal(np.log(GROUP_SIZE) - 0.5, 1, GROUP_COUNT), 10).astype(int)
    uneven_labels = rng.permutation(np.arange(GROUP_COUNT).repeat(sizes))
    x = rng.normal(size=len(even_labels))
    cases = {
        f"{GROUP_COUNT:,} groups of {GROUP_SIZE}": (x, even_labels, 10),
        f"{GROUP_COUNT:,} rounded groups": (x.round(1), even_labels, 5),
        f"{GROUP_COUNT:,} uneven groups": (rng.normal(size=len(uneven_labels)), uneven_labels, 10),
    }
    for name, (values, labels, select_target) in cases.items():
        table = np.column_stack([values, labels])
        job = partial(select_bandwidths, values, labels)
        yield Benchmark(f"select, {name}", job, {"R bw.SJ": RJob(R_SELECT, table)}, select_target)
        job = partial(compute_grids, values, labels)
        yield Benchmark(f"128-point grids, {name}", job, {"R density": RJob(R_GRID, table)}, 10)
    samples = x[: ADAPTIVE_GROUP_COUNT * GROUP_SIZE].reshape(ADAPTIVE_GROUP_COUNT, GROUP_SIZE)
    labels = np.arange(ADAPTIVE_GROUP_COUNT).repeat(GROUP_SIZE)
    yield Benchmark(
        f"fit_density, {ADAPTIVE_GROUP_COUNT:,} groups of {GROUP_SIZE}",
        lambda: bw.group_by(samples.ravel(), labels).fit_density(),
        {"single calls": lambda: [bw.fit_density(sample) for sample in samples]},
        2,
    )
