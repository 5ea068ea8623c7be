"""`select` on one variable: time against peers, time on difficult data, and peak memory."""

import tracemalloc
from functools import partial

import numpy as np
from harness import Benchmark, RJob, time_job
from kde_diffusion import kde1d
from KDEpy.bw_selection import improved_sheather_jones
from statsmodels.nonparametric.kernel_density import KDEMultivariate

import bandwise as bw

rng = np.random.default_rng(2027)
TARGETS = {100: 2, 1000: 4, 10_000: 4, 100_000: 8, 1_000_000: 8, 10_000_000: 5}
LSCV_TARGETS = {100: 1, 1000: 2, 10_000: 2, 100_000: 4, 1_000_000: 4, 10_000_000: 4}
KERNELS = ("epanechnikov", "biweight", "triweight", "gaussian4", "gaussian6")


def make_select_job(x, *method, **keywords):
    return lambda: bw.select(x, *method, **keywords).h


def make_python_peers(x):
    return {
        "KDEpy ISJ": partial(improved_sheather_jones, x[:, None]),
        "kde-diffusion": lambda: kde1d(x)[2],
    }


def make_peers(x):
    calls = {"bw.ucv": "bw.ucv(x)", "bw.SJ": "bw.SJ(x)", "dpik": "KernSmooth::dpik(x)"}
    return {name: RJob(call, x) for name, call in calls.items()} | make_python_peers(x)


def generate_difficult_cases(x):
    """Yield (name, data, keywords, maximum slowdown relative to `x`)."""
    n = len(x)
    yield "Cauchy", rng.standard_cauchy(n), {}, 4
    yield "lognormal", np.exp(x), {}, 4
    yield "half-normal", np.abs(x), {}, 4
    yield "sorted", np.sort(x), {}, 4
    yield "rounded to 0.1", x.round(1), {}, 4
    yield "rounded to 0.001", x.round(3), {}, 4
    for kernel in KERNELS:
        yield kernel, x, {"kernel": kernel}, 4
    yield "one bound", np.abs(x), {"bounds": (0, None)}, 2
    yield "two bounds", rng.beta(1, 3, n), {"bounds": (0, 1)}, 2
    yield "a period", rng.vonmises(0, 1, n), {"period": 2 * np.pi}, 2


def generate_input_variants(x):
    import pandas as pd
    import polars as pl

    n = len(x)
    yield "weights", x, {"weights": rng.gamma(2, size=n)}
    yield "float32", x.astype(np.float32), {}
    yield "integers", (100 * x).astype(int), {}
    yield "strided", np.c_[x, x][:, 0], {}
    yield "pandas", pd.Series(x), {}
    yield "polars", pl.Series(x), {}
    yield "a pandas frame", pd.DataFrame({"x": x}), {}
    yield "a polars frame", pl.DataFrame({"x": x}), {}
    yield "small integers", (10 * x).round().astype(int), {}
    yield "missing values", np.where(rng.random(n) < 0.05, np.nan, x), {}
    yield "a point mass", np.where(rng.random(n) < 0.3, 0, x), {}
    yield "heaps", np.where(rng.random(n) < 0.3, x.round(1), x.round(2)), {}
    yield "repeated rows", rng.choice(x, n), {}
    yield "far clusters", x + 1e6 * (rng.random(n) < 0.5), {}
    yield "a log transform", np.exp(x), {"transform": "log"}


def generate_method_peers(x):
    yield "sj", {"bw.SJ": RJob("bw.SJ(x)", x)}
    yield "plugin", {"dpik": RJob("KernSmooth::dpik(x)", x)}
    yield "bcv", {"bw.bcv": RJob("bw.bcv(x)", x)}
    yield "scv", {"ks::hscv": RJob("ks::hscv(x)", x)}
    yield "isj", make_python_peers(x)
    if len(x) == 10_000:
        yield "mlcv", {"statsmodels": lambda: KDEMultivariate(x, "c", "cv_ml").bw[0]}


def generate_benchmarks():
    for n in TARGETS:
        x = rng.normal(size=n)
        peers, baseline = make_peers(x), {"normal data": make_select_job(x)}
        for method, target in (("auto", TARGETS[n]), ("lscv", LSCV_TARGETS[n])):
            yield Benchmark(
                f"select {method}, n = {n:.0e}", make_select_job(x, method), peers, target
            )
        for name, data, keywords, max_slowdown in generate_difficult_cases(x):
            yield Benchmark(
                f"select, {name}, n = {n:.0e}",
                make_select_job(data, **keywords),
                baseline,
                1 / max_slowdown,
            )
        unchecked = {"no check": make_select_job(x, dependence="independent")}
        yield Benchmark(
            f"select, dependence check, n = {n:.0e}", make_select_job(x), unchecked, 0.95
        )
        for name, data, keywords in generate_input_variants(x):
            yield Benchmark(
                f"select, {name}, n = {n:.0e}",
                make_select_job(data, **keywords),
                peers,
                1 + (n >= 1000),
            )
        for method, method_peers in generate_method_peers(x) if n in (10_000, 1_000_000) else ():
            yield Benchmark(
                f"select {method}, n = {n:.0e}", make_select_job(x, method), method_peers, 2
            )


def print_measurements():
    for n in (100, 10_000, 1_000_000, 10_000_000, 100_000_000):
        for name, x in (("normal", rng.normal(size=n)), ("Cauchy", rng.standard_cauchy(n))):
            seconds, bandwidth = time_job(partial(bw.select, x))
            interval = time_job(bandwidth.interval_source)[0]
            tracemalloc.start()
            bw.select(x)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            print(
                f"{name}, n = {n:.0e}: select {seconds * 1e3:.3g} ms and {peak / 1e6:.1f} MB "
                f"(under 40 at 1e7); interval {interval * 1e3:.2f} ms (under 5)"
            )
