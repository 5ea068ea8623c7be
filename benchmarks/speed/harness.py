"""Time a job beside its peers, and print the speed ratio and its target.

Every other module in this directory is a topic. Its `generate_benchmarks()` yields `Benchmark`s.
It may also define `print_measurements()`, for results that have no peer, such as peak memory.
"""

import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

MIN_TOTAL_SECONDS = 0.3  # a job is repeated until its warm calls have taken this long
MAX_REPEATED_CALL_SECONDS = 5  # a slower job is called once
MAX_CACHED_PEERS = 24  # bounds memory, since a cached job keeps its data alive


class RJob(NamedTuple):
    """An R expression of `x`, which is `data` as a vector or matrix. It is timed inside R."""

    expression: str
    data: np.ndarray


Job = Callable[[], Any] | RJob


class Benchmark(NamedTuple):
    """A job and its peers. `target` is the minimum of (fastest peer's time / the job's time)."""

    name: str
    job: Callable[[], Any]
    peers: dict[str, Job]
    target: float


class Timing(NamedTuple):
    """The median duration of a job's warm calls, and its return value."""

    seconds: float
    result: Any

    def __str__(self) -> str:
        is_scalar = isinstance(self.result, float | np.floating)
        return f"{self.seconds * 1e3:.3g} ms" + (f" -> {self.result:.4g}" if is_scalar else "")


_R_TIMER = """
x <- matrix(readBin("{path}", "double", {size}), ncol = {p}, byrow = TRUE)
if (ncol(x) == 1) x <- drop(x)
run_job <- function() suppressWarnings({expression})
time_call <- function() {{
  start <- Sys.time()
  result <<- run_job()
  as.numeric(Sys.time() - start, "secs")
}}
durations <- time_call()
if (durations < {max_repeated}) durations <- c()
while (length(durations) < 1 || sum(durations) < {min_total}) durations <- c(durations, time_call())
cat(median(durations), as.numeric(result))
"""


def run_r_script(script: str) -> list[float]:
    """Run an R script, and return the numbers that it prints."""
    if not shutil.which("Rscript"):
        raise SystemExit("Rscript is not on PATH. See benchmarks/README.md for how to install R.")
    output = subprocess.check_output(["Rscript", "-"], input=script, text=True)
    return [float(token) for token in output.replace("NA", "nan").split()]


def _time_r_job(job: RJob) -> Timing:
    with tempfile.TemporaryDirectory() as directory:
        path, data = Path(directory, "x"), job.data.astype(float)
        data.tofile(path)
        script = _R_TIMER.format(
            path=path,
            size=data.size,
            p=data.size // len(data),
            expression=job.expression,
            max_repeated=MAX_REPEATED_CALL_SECONDS,
            min_total=MIN_TOTAL_SECONDS,
        )
        return Timing(*run_r_script(script)[:2])


def time_job(job: Job) -> Timing:
    """Time `job`. Its first call is a warm-up, unless it is too slow to repeat."""
    if isinstance(job, RJob):
        return _time_r_job(job)
    durations: list[float] = []
    while True:
        start = time.perf_counter()
        result = job()
        durations.append(time.perf_counter() - start)
        if durations[0] >= MAX_REPEATED_CALL_SECONDS or sum(durations[1:]) >= MIN_TOTAL_SECONDS:
            return Timing(float(np.median(durations[1:] or durations)), result)


# The job is stored beside its timing so that its id is not reused.
_peer_timings: dict[int, tuple[Job, Timing]] = {}


def _time_peer(job: Job) -> Timing:
    """Time a peer once, even if consecutive benchmarks share it."""
    if id(job) not in _peer_timings:
        if len(_peer_timings) > MAX_CACHED_PEERS:
            del _peer_timings[next(iter(_peer_timings))]
        _peer_timings[id(job)] = job, time_job(job)
    return _peer_timings[id(job)][1]


def run_benchmark(benchmark: Benchmark) -> bool:
    """Print one row of a Markdown table, and return whether the target is met."""
    benchmark.job()  # a first call that compiles would count as too slow to repeat
    timing = time_job(benchmark.job)
    peer_timings = {name: _time_peer(peer) for name, peer in benchmark.peers.items()}
    ratio = min(peer.seconds for peer in peer_timings.values()) / timing.seconds
    is_met = ratio >= benchmark.target
    cells = [
        benchmark.name,
        f"{ratio:.3g}x",
        f"{benchmark.target:.3g}x",
        "met" if is_met else "MISSED",
        str(timing),
        "; ".join(f"{name} {peer}" for name, peer in peer_timings.items()),
    ]
    print("|", " | ".join(cells), "|", flush=True)
    return is_met
