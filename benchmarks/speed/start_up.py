"""Start-up time of a new process, with a warm and with an empty compilation cache."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from harness import Benchmark

DATA_SCRIPT = "import numpy as np; x = np.random.default_rng(0).normal(size=200); "
BANDWISE_SCRIPT = DATA_SCRIPT + "import bandwise as bw; bw.kde(x).pdf(x)"
SCIPY_SCRIPT = DATA_SCRIPT + "from scipy.stats import gaussian_kde; gaussian_kde(x)(x)"
PENGUINS = Path(__file__).parents[2] / "examples" / "penguins.csv"


def run_python(*arguments, **environment):
    command = [sys.executable, *arguments]
    environment["PYTHONDONTWRITEBYTECODE"] = ""  # an installed package has its bytecode
    subprocess.run(command, check=True, env=os.environ | environment, stdout=subprocess.DEVNULL)


def generate_benchmarks():
    peers = {"scipy": partial(run_python, "-c", SCIPY_SCRIPT)}
    yield Benchmark(
        "new process, small estimate", partial(run_python, "-c", BANDWISE_SCRIPT), peers, 1 / 1.25
    )


def print_measurements():
    jobs = {
        "estimate": ("-c", BANDWISE_SCRIPT),
        "command": ("-m", "bandwise", PENGUINS, "flipper_len"),
    }
    for name, arguments in jobs.items():
        with tempfile.TemporaryDirectory() as cache_directory:
            start = time.perf_counter()
            run_python(*arguments, NUMBA_CACHE_DIR=cache_directory)
            print(f"first {name}, compiling: {time.perf_counter() - start:.1f} s (under 10)")
