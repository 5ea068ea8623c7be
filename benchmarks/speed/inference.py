"""`find_modes` and `compare_densities`, against the tests that they replace."""

from functools import partial

import diptest
import numpy as np
from harness import Benchmark, RJob
from scipy.stats import ks_2samp

import bandwise as bw


def count_modes(x):
    return bw.find_modes(x).count


def compute_pvalue(x, y):
    return bw.compare_densities(x, y).pvalue


def generate_benchmarks():
    rng = np.random.default_rng(0)
    for n in (10**3, 10**5, 10**6, 10**7):
        x = rng.normal(size=n) + 3 * rng.integers(0, 2, n)
        if n == 10**3:
            peers, target = {"modetest": RJob("multimode::modetest(x)$p.value", x)}, 100
        else:  # the dip statistic alone, since its table of p-values ends at n = 72,000
            peers, target = {"dip": partial(diptest.dipstat, x)}, 1
        yield Benchmark(f"find_modes, n = {n:.0e}", partial(count_modes, x), peers, target)
    for n in (10**4, 10**6):
        x, y = rng.normal(size=(2, n))
        if n == 10**4:
            call = "ks::kde.test(x[, 1], x[, 2])$pvalue"
            peers, target = {"kde.test": RJob(call, np.c_[x, y])}, 10
        else:
            peers, target = {"ks_2samp": partial(ks_2samp, x, y)}, 2
        job = partial(compute_pvalue, x, y)
        yield Benchmark(f"compare_densities, n = {n:.0e}", job, peers, target)
