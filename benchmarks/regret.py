"""Regret of each selector and of the peers, on the same samples.

python benchmarks/regret.py [--samples 100] [--seed 0] [--sizes 100 1000 10000] [NAME ...]
"""

import argparse
import subprocess
import tempfile
import warnings
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
from kde_diffusion import kde1d
from KDEpy.bw_selection import improved_sheather_jones

from bandwise import lab

BANDWISE_METHODS = (
    "auto",
    "lscv",
    "isj",
    "sj",
    "plugin",
    "scv",
    "bcv",
    "mlcv",
    "silverman",
    "scott",
)
R_METHODS = {"R bw.SJ": "bw.SJ", "R bw.ucv": "bw.ucv"}
R_SERVER_SCRIPT = """
requests <- file("stdin", "r")
while (length(name <- readLines(requests, 1))) {
  x <- readBin(commandArgs(TRUE)[1], "double", 1e7)
  cat(tryCatch(suppressWarnings(get(name)(x)), error = function(e) NaN), "\n")
  flush(stdout())
}
"""


def select_in_r(process, path, name, x):
    x.tofile(path)
    print(name, file=process.stdin, flush=True)
    return float(process.stdout.readline())


def build_selectors(names, stack):
    available = {name: name for name in BANDWISE_METHODS}
    available["kde-diffusion"] = lambda x: float(kde1d(x)[2])
    available["KDEpy ISJ"] = lambda x: float(improved_sheather_jones(x[:, None]))
    if not names or set(names) & set(R_METHODS):
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (directory / "loop.R").write_text(R_SERVER_SCRIPT)
        command = ["Rscript", directory / "loop.R", directory / "x"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        process = stack.enter_context(subprocess.Popen(command, **pipes))
        available |= {
            label: partial(select_in_r, process, directory / "x", f)
            for label, f in R_METHODS.items()
        }
    return {name: available[name] for name in names or available}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--samples", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sizes", type=int, nargs="+", default=[100, 1000, 10_000])
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # the peers'
    with ExitStack() as stack:
        selectors = build_selectors(options.names, stack)
        for family in ("marron-wand", "non-normal"):
            result = lab.compare(
                selectors,
                densities=family,
                sizes=options.sizes,
                samples=options.samples,
                seed=options.seed,
            )
            sizes = " | ".join(f"n = {n:,}" for n in options.sizes)
            print(f"\n| {family} | {sizes} | mean | worst cell | failures |")
            print("|---" * (len(options.sizes) + 4) + "|")
            cells = result.ise.mean(axis=3) / result.least_ise.mean(axis=2) - 1
            for s in np.argsort(cells.mean(axis=(1, 2))):
                name = result.selectors[s]
                regrets = (*cells[s].mean(axis=0), cells[s].mean(), cells[s].max())
                formatted = " | ".join(f"{v:.3f}" if v < 1 else f"{v:.3g}" for v in regrets)
                print(f"| {name} | {formatted} | {result.failed(name)} |", flush=True)


if __name__ == "__main__":
    main()
