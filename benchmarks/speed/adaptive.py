"""`fit_density` for one variable, against adaptive peers, `select` and the look-ups of `kde`.

The logspline job needs the R package logspline, and is skipped without it.
"""

import tracemalloc
from collections.abc import Iterator
from functools import partial

import numpy as np
from harness import Benchmark, RJob, run_r_script
from sklearn.mixture import GaussianMixture

import bandwise as bw
from bandwise import lab

POINT_COUNT = 1024
LARGE_SIZE = 10**7
DENSITIES = ("bimodal", "lognormal")
R_POINTS = f"seq(min(x), max(x), length.out = {POINT_COUNT})"
MGCV_EXPRESSION = """{{
  limits <- pmin(pmax(median(x) + c(-10, 10) * IQR(x), min(x)), max(x))
  edges <- seq(limits[1], limits[2], length.out = 401)
  t <- (edges[-1] + edges[-401]) / 2
  counts <- tabulate(findInterval(x, edges, rightmost.closed = TRUE), 400)
  fit <- mgcv::gam(counts ~ s(t, bs = "ad", k = {k}), family = poisson, method = "REML")
  mean(predict(fit, data.frame(t = {points}), type = "response"))
}}"""
LOGSPLINE_EXPRESSION = f"mean(logspline::dlogspline({R_POINTS}, logspline::logspline(x)))"


def fit_and_evaluate(x):
    return bw.fit_density(x).pdf(np.linspace(x.min(), x.max(), POINT_COUNT))


def fit_gaussian_mixture(x):
    rows = x[:, None]
    fits = (GaussianMixture(count, random_state=0).fit(rows) for count in range(1, 11))
    best = min(fits, key=lambda fit: fit.bic(rows))
    return best.score_samples(np.linspace(x.min(), x.max(), POINT_COUNT)[:, None])


def generate_benchmarks() -> Iterator[Benchmark]:
    fit_and_evaluate(lab.density("lognormal").sample(10_000, rng=0))  # compile
    (has_logspline,) = run_r_script('cat(as.integer(nzchar(system.file(package = "logspline"))))')
    for name in DENSITIES:
        for n, basis_size in ((1000, 60), (10_000, 100)):
            x, label = lab.density(name).sample(n, rng=0), f"{name}, n = {n:,}"
            job = partial(fit_and_evaluate, x)
            mgcv = RJob(MGCV_EXPRESSION.format(k=basis_size, points=R_POINTS), x)
            yield Benchmark(f"fit_density vs mgcv, {label}", job, {"mgcv": mgcv}, 50)
            mixture = {"GaussianMixture": partial(fit_gaussian_mixture, x)}
            yield Benchmark(f"fit_density vs GaussianMixture, {label}", job, mixture, 10)
            if has_logspline:
                peers = {"logspline": RJob(LOGSPLINE_EXPRESSION, x)}
                yield Benchmark(f"fit_density vs logspline, {label}", job, peers, 2)

    for name in DENSITIES:
        x = lab.density(name).sample(LARGE_SIZE, rng=0)
        job, peers = partial(bw.fit_density, x), {"select": partial(bw.select, x)}
        yield Benchmark(f"fit_density vs select, {name}, n = 1e7", job, peers, 1 / 3)

    x = lab.density("bimodal").sample(10_000, rng=0)
    adaptive, kernel = bw.fit_density(x), bw.kde(x)
    for count in (1, 10**6):
        points = lab.density("bimodal").sample(count, rng=1)
        for method in ("pdf", "logpdf", "cdf"):
            job, peer = (partial(getattr(each, method), points) for each in (adaptive, kernel))
            yield Benchmark(f"look-up: {method} at {count:,} points", job, {"kde": peer}, 1)


def print_measurements() -> None:
    for name in DENSITIES:
        x = lab.density(name).sample(LARGE_SIZE, rng=0)
        bw.fit_density(x[: LARGE_SIZE // 4])  # compile
        tracemalloc.start()
        bw.fit_density(x)
        megabytes = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        print(f"fit_density, {name}, n = 1e7: {megabytes:.1f} MB beyond the input (target 40)")
