"""Every method of `Density`, against its fastest peer or else against `pdf`."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from harness import Benchmark, RJob
from KDEpy import FFTKDE
from numpy.random import default_rng
from scipy.stats import gaussian_kde
from sklearn.neighbors import KernelDensity
from statsmodels.nonparametric.kde import KDEUnivariate

import bandwise as bw

KDEPY_NAMES = {"epanechnikov": "epa", "biweight": "biweight", "triweight": "triweight"}


def compute_reference_bandwidth(n: int, p: int = 1) -> float:
    """The normal-reference bandwidth for unit variances."""
    return (4 / (p + 2) / n) ** (1 / (p + 4))


def get_default_target(n: int) -> float:
    """Return the default speed ratio: 2 from n = 10,000, and 1 below."""
    return 2 if n >= 10**4 else 1


def make_bandwise_job(x, h, method, *arguments, **keywords):
    """Return a job that includes building the estimate, as the peers' jobs do."""
    return lambda: getattr(bw.kde(x, h, **keywords), method)(*arguments)


def make_scipy_job(x, h, method, *arguments):
    return lambda: getattr(gaussian_kde(x.T, h), method)(*arguments)


def make_kdepy_job(x, h, size, kernel="gaussian", weights=None):
    return lambda: FFTKDE(kernel=kernel, bw=h).fit(x, weights).evaluate(size)


def make_statsmodels_job(x, h):
    return lambda: KDEUnivariate(x).fit(bw=h, gridsize=1024)


def make_sklearn_job(x, h, kernel="gaussian"):
    rows = x.reshape(len(x), -1)
    return lambda: KernelDensity(bandwidth=h, kernel=kernel).fit(rows).score_samples(rows)


def generate_default_grid_benchmarks() -> Iterator[Benchmark]:
    """Atoms and uneven spacing, against the plain even grid of the same rows."""
    rng, n = default_rng(0), 10**6
    tips = np.where(rng.random(n) < 0.36, 0.0, rng.gamma(2, 1.5, n))
    peers = {"atoms=False": lambda: bw.kde(tips, atoms=False).grid()}
    yield Benchmark(f"grid with an atom, n = {n:,}", lambda: bw.kde(tips).grid(), peers, 0.33)
    incomes = rng.lognormal(3, 2.5, n)
    peers = {"even": lambda: bw.kde(incomes).grid(limits=(None, None))}
    yield Benchmark(f"uneven grid, n = {n:,}", lambda: bw.kde(incomes).grid(), peers, 0.1)


def generate_grid_benchmarks() -> Iterator[Benchmark]:
    for n in 10 ** np.arange(2, 8):
        x, h = default_rng(0).normal(size=n), compute_reference_bandwidth(n)
        peers = {"R density": RJob('density(x, bw = "SJ")$bw', x)}
        yield Benchmark(
            f"kde(x).grid(512), n = {n:,}", make_bandwise_job(x, "auto", "grid", 512), peers, 3
        )
        peers = {"statsmodels": make_statsmodels_job(x, h), "KDEpy": make_kdepy_job(x, h, 1024)}
        yield Benchmark(
            f"grid(1024), n = {n:,}", make_bandwise_job(x, h, "grid", 1024), peers, 1 + (n >= 10**5)
        )
    for n in (10**3, 10**6):
        x, w, h, job = (
            default_rng(0).normal(size=n),
            default_rng(1).random(n),
            compute_reference_bandwidth(n),
            f"grid(1024), n = {n:,}",
        )
        peers = {"KDEpy": make_kdepy_job(x, h, 1024, weights=w)}
        yield Benchmark(
            f"{job}, weights",
            make_bandwise_job(x, h, "grid", 1024, weights=w),
            peers,
            get_default_target(n),
        )
        for name, kdepy_name in KDEPY_NAMES.items():
            peers = {"KDEpy": make_kdepy_job(x, h, 1024, kdepy_name)}
            yield Benchmark(
                f"{job}, {name}",
                make_bandwise_job(x, h, "grid", 1024, kernel=name),
                peers,
                get_default_target(n),
            )
        for name, y in (("Cauchy", default_rng(0).standard_cauchy(n)), ("sorted", np.sort(x))):
            peers = {"KDEpy": make_kdepy_job(y, h, 1024)}
            yield Benchmark(
                f"{job}, {name}",
                make_bandwise_job(y, h, "grid", 1024),
                peers,
                get_default_target(n),
            )
    for p, size in ((2, 256), (3, 64)):
        for n in (10**3, 10**6):
            x, h, job = (
                default_rng(0).normal(size=(n, p)),
                compute_reference_bandwidth(n, p),
                f"grid({size}), p = {p}, n = {n:,}",
            )
            target = 4 if (p, n) == (2, 10**6) else get_default_target(n)
            yield Benchmark(
                job,
                make_bandwise_job(x, h, "grid", size),
                {"KDEpy": make_kdepy_job(x, h, size)},
                target,
            )
            compact = make_bandwise_job(x, h, "grid", size, kernel="epanechnikov")
            peers = {"KDEpy": make_kdepy_job(x, h, size, "epa")}
            yield Benchmark(f"{job}, epanechnikov", compact, peers, get_default_target(n))


def generate_point_benchmarks() -> Iterator[Benchmark]:
    targets = {(1, 10**4): 200, (4, 10**4): 5, (8, 10**4): 5}
    for p in (1, 2, 3, 4, 8):
        for n in (100, 10**3, 10**4):
            x, h = (
                default_rng(0).normal(size=(n, p) if p > 1 else n),
                compute_reference_bandwidth(n, p),
            )
            for method in ("pdf", "logpdf"):
                target = (
                    targets.get((p, n), get_default_target(n))
                    if method == "pdf"
                    else get_default_target(n)
                )
                job, peers = f"{method} at the rows", {"scipy": make_scipy_job(x, h, method, x.T)}
                yield Benchmark(
                    f"{job}, p = {p}, n = {n:,}", make_bandwise_job(x, h, method, x), peers, target
                )
    x, h = default_rng(0).normal(size=(10**5, 2)), compute_reference_bandwidth(10**5, 2)
    peers = {"scipy": make_scipy_job(x, h, "pdf", x.T), "scikit-learn": make_sklearn_job(x, h)}
    yield Benchmark(
        "pdf at the rows, p = 2, n = 100,000 (slow)", make_bandwise_job(x, h, "pdf", x), peers, 200
    )
    for p in (1, 2):
        x, h = default_rng(0).normal(size=(10**4, p)), compute_reference_bandwidth(10**4, p)
        job = make_bandwise_job(x, h, "logpdf", x if p > 1 else x[:, 0], kernel="epanechnikov")
        peers = {"scikit-learn": make_sklearn_job(x, h * (p + 4) ** 0.5, "epanechnikov")}
        yield Benchmark(f"logpdf at the rows, p = {p}, n = 10,000, epanechnikov", job, peers, 2)
    for n in (100, 10**4):
        x, h = default_rng(0).normal(size=n), compute_reference_bandwidth(n)
        peers = {"scipy": make_scipy_job(x, h, "pdf", 0.5)}
        yield Benchmark(
            f"pdf at one point, n = {n:,}",
            make_bandwise_job(x, h, "pdf", 0.5),
            peers,
            get_default_target(n),
        )
        peers = {"scipy": make_scipy_job(x, h, "integrate_box_1d", -np.inf, 0.5)}
        yield Benchmark(
            f"cdf at one point, n = {n:,}",
            make_bandwise_job(x, h, "cdf", 0.5),
            peers,
            get_default_target(n),
        )


def generate_lookup_benchmarks() -> Iterator[Benchmark]:
    x, h = default_rng(0).normal(size=10**6), compute_reference_bandwidth(10**6)
    cases = {
        "": bw.kde(x, h),
        ", epanechnikov": bw.kde(x, h, kernel="epanechnikov"),
        ", bounded": bw.kde(np.abs(x), h, bounds=(0, None)),
    }
    for label, d in cases.items():
        t, q = d.sample(10**6, rng=1), default_rng(1).random(10**6)
        grid = d.grid(4096)
        tables = {"pdf": grid, "cdf": (grid.points, d.cdf(grid.points))}
        tables["ppf"] = tables["cdf"][::-1]
        for method, table in tables.items():
            points = q if method == "ppf" else t
            for order, values in (("random", points), ("sorted", np.sort(points))):
                job = f"{method} at a million {order} points{label}"
                peers = {"np.interp": partial(np.interp, values, *table)}
                yield Benchmark(job, partial(getattr(d, method), values), peers, 1 / 3)


def generate_sampling_benchmarks() -> Iterator[Benchmark]:
    for p, n, weighted in ((1, 100, False), (1, 10**6, False), (1, 10**6, True), (3, 10**6, False)):
        x, w = default_rng(0).normal(size=(n, p)), default_rng(1).random(n) if weighted else None
        d, scipy_kde = (
            bw.kde(x, compute_reference_bandwidth(n, p), weights=w),
            gaussian_kde(x.T, weights=w),
        )
        job = f"sample({n:,}), p = {p}, n = {n:,}" + ", weights" * weighted
        peers = {"scipy": partial(scipy_kde.resample, n, default_rng(0))}
        yield Benchmark(job, partial(d.sample, n, default_rng(0)), peers, get_default_target(n))


def generate_analysis_benchmarks() -> Iterator[Benchmark]:
    """Yield the methods that have no Python peer, timed against `pdf` at the rows."""
    for p, n in ((1, 10**5), (2, 10**4)):
        x, h = default_rng(0).normal(size=(n, p) if p > 1 else n), compute_reference_bandwidth(n, p)
        baseline = {"our pdf at the rows": make_bandwise_job(x, h, "pdf", x)}
        calls = {"loo_logpdf": (), "modes": (), "var": (), "band": (x,), "derivative": (x[:1000],)}
        for method, arguments in calls.items():
            yield Benchmark(
                f"{method}, p = {p}, n = {n:,}",
                make_bandwise_job(x, h, method, *arguments),
                baseline,
                0.05,
            )
        for method in ("hdr", "region"):
            job = make_bandwise_job(x, h, method, 0.9)
            yield Benchmark(
                f"{method}, p = {p}, n = {n:,}", lambda job=job: job().volume, baseline, 0.02
            )
    x, h = default_rng(0).normal(size=(10**5, 3)), compute_reference_bandwidth(10**5, 3)
    d, scipy_kde = bw.kde(x, h), gaussian_kde(x.T)
    peers = {"scipy": partial(scipy_kde.marginal, [0, 2])}
    yield Benchmark("marginal, p = 3, n = 100,000", partial(d.marginal, [0, 2]), peers, 2)
    peers = {"scipy, pdf at one point": partial(scipy_kde.pdf, np.zeros(3))}
    yield Benchmark(
        "conditional, p = 3, n = 100,000", partial(d.conditional, {0: 0.5}), peers, 0.25
    )


def generate_benchmarks() -> Iterator[Benchmark]:
    for generate in (
        generate_grid_benchmarks,
        generate_default_grid_benchmarks,
        generate_point_benchmarks,
        generate_lookup_benchmarks,
        generate_sampling_benchmarks,
        generate_analysis_benchmarks,
    ):
        yield from generate()
