"""`fit_density` for several variables, against R's ks and mclust, and scoring against `kde`."""

import time
import tracemalloc
from functools import partial

from harness import Benchmark, RJob
from several_variables import draw_sample

import bandwise as bw

MAX_MCLUST_ROWS = 10**4  # mclust takes minutes beyond this


def print_measurements():
    x = draw_sample(10**6, 10)
    tracemalloc.start()
    start = time.perf_counter()
    bw.fit_density(x)
    seconds, peak = time.perf_counter() - start, tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    print(f"\nfit, 1e6 x 10: {seconds:.2f} s (target 30); {peak:.0f} MB allocated (target 500)")


def generate_benchmarks():
    for n in (10**3, 10**4, 10**5, 10**6):
        x = draw_sample(n, 2)
        fit = partial(bw.fit_density, x)
        yield Benchmark(f"fit against Hpi, n = {n:,}", fit, {"Hpi": RJob("ks::Hpi(x)", x)}, 2)
        if n <= MAX_MCLUST_ROWS:
            expression = "{suppressMessages(library(mclust)); Mclust(x, verbose = FALSE)$G}"
            yield Benchmark(
                f"fit against mclust, n = {n:,}", fit, {"mclust": RJob(expression, x)}, 5
            )
    x = draw_sample(2 * 10**5, 8)
    rows, points = x[: 10**5], x[10**5 :]
    peers = {"kde": partial(bw.kde(rows).logpdf, points)}
    yield Benchmark(
        "score 1e5 points, p = 8", partial(bw.fit_density(rows).logpdf, points), peers, 20
    )
