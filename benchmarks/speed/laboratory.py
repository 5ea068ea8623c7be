"""The lab's long jobs. They have no peer, so each is compared with a time limit."""

from collections.abc import Iterable
from functools import partial

from harness import Benchmark, time_job

from bandwise import lab

MAX_SECONDS = 30  # seconds


def generate_benchmarks(replications: int = 10_000, samples: int = 100) -> Iterable[Benchmark]:
    bivariate_normal = lab.NormalMixture([1], [[0, 0]], [1], "normal, p = 2")
    cases = [
        ("gaussian", 1e4, "gaussian"),
        ("gaussian", 1e10, "gaussian"),
        ("gaussian", 1e10, "triweight"),
        ("gaussian", 1e10, "gaussian4"),
        ("barely-smooth", 1e10, "gaussian"),
        (bivariate_normal, 1e6, "gaussian"),
    ]
    jobs = {}
    for f, n, kernel in cases:
        name = f"{replications:,} replications: {lab.density(f).name}, {kernel} kernel, n = {n:g}"
        jobs[name] = partial(lab.replicate, f, n, replications, kernel=kernel)
    # A reference rule, so that the selector's cost is negligible.
    selectors = {"rule": lambda x: x.std() * len(x) ** -0.2}
    for density_set in ("marron-wand", "non-normal"):
        name = f"compare: {density_set}, 3 sizes, {samples} samples"
        jobs[name] = partial(lab.compare, selectors, densities=density_set, samples=samples)
    for name, job in jobs.items():
        seconds, _ = time_job(job)
        status = "met" if seconds < MAX_SECONDS else "MISSED"
        print(f"| {name} | | under {MAX_SECONDS} s | {status} | {seconds:.3g} s | |", flush=True)
    return ()
