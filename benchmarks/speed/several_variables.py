"""Choosing a bandwidth matrix, against R's ks and statsmodels."""

import time
import tracemalloc
from functools import partial

import numpy as np
from harness import Benchmark, RJob

import bandwise as bw

SIZES = [(2, n) for n in (500, 2000, 10**4, 10**5, 10**6)]
SIZES += [(p, n) for p in (3, 4) for n in (500, 2000)]


def draw_sample(n, p):
    """Two overlapping clusters, one of them correlated."""
    rng = np.random.default_rng(0)
    x, in_second_cluster = rng.normal(size=(n, p)), rng.random((n, 1)) < 0.5
    return np.where(in_second_cluster, 0.7 * x + 0.5 * x[:, :1] + 2, x)


def select_first_entry(x, *method, **options):
    """Return H[0, 0], the entry that the harness also prints for ks."""
    return bw.select(x, *method, **options).H[0, 0]


def select_with_statsmodels(x):
    from statsmodels.nonparametric.kernel_density import KDEMultivariate

    return KDEMultivariate(x, "c" * x.shape[1], bw="cv_ls").bw[0] ** 2


def print_measurements():
    x = draw_sample(10**6, 10)
    start = time.perf_counter()
    bw.select(x)
    seconds = time.perf_counter() - start
    tracemalloc.start()
    bw.select(x)
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    print(f"\nselect, 1e6 x 10: {seconds:.2f} s (target 30); {peak:.0f} MB allocated (target 500)")


def generate_benchmarks():
    for p, n in SIZES:
        x, size = draw_sample(n, p), f"p = {p}, n = {n:,}"
        target = 10 if p == 2 else 5
        yield Benchmark(
            f"select, {size}",
            partial(select_first_entry, x),
            {"Hpi": RJob("ks::Hpi(x)", x)},
            target,
        )
        yield Benchmark(
            f"lscv, {size}",
            partial(select_first_entry, x, "lscv"),
            {"Hlscv": RJob("ks::Hlscv(x)", x)},
            20,
        )
        if n <= 500:  # statsmodels sums every pair in Python
            diagonal = partial(select_first_entry, x, "lscv", matrix="diagonal")
            yield Benchmark(
                f"diagonal lscv, {size}",
                diagonal,
                {"cv_ls": partial(select_with_statsmodels, x)},
                20,
            )
    select_by_cv = partial(select_first_entry, draw_sample(5000, 10), "lscv")
    yield Benchmark(
        "lscv, epanechnikov, p = 10, n = 5,000",
        partial(select_by_cv, kernel="epanechnikov"),
        {"gaussian": select_by_cv},
        0.2,
    )
    yield from generate_corner_benchmarks()


def generate_corner_benchmarks():
    """Yield the cases that no peer supports, timed against unweighted normal data."""
    rng = np.random.default_rng(1)
    for p in (2, 3, 5, 10):
        for n in (1000, 100_000):
            x = draw_sample(n, p)
            baseline = {"default case": partial(select_first_entry, x)}
            cases = {
                "weights": (x, {"weights": rng.gamma(2, size=n)}),
                "float32": (x.astype(np.float32), {}),
                "rounded": (x.round(1), {}),
                "heavy tails": (x / np.abs(rng.normal(size=(n, 1))), {}),
                "a bound": (np.abs(x), {"bounds": {0: (0, None)}}),
                "a period": (x, {"period": {0: 6.0}}),
                "epanechnikov": (x, {"kernel": "epanechnikov"}),
                "plugin": (x, {"method": "plugin"}),
                "lscv": (x, {"method": "lscv"}),
            }
            for name, (data, keywords) in cases.items():
                job = partial(select_first_entry, data, **keywords)
                yield Benchmark(f"corner: {name}, p = {p}, n = {n:,}", job, baseline, 0.1)
