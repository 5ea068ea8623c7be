"""The error of a density from a stream, against direct sums or the estimate in memory.

python benchmarks/stream_accuracy.py [--sizes N ...] [--columns P ...] [--routes NAME ...]
    [--distributions NAME ...]

The default sizes are just above the limit up to which a stream of several variables keeps its rows,
and ten times that. The largest case writes 4 GB to the temporary directory. The pdf is compared at
40 of the rows, relative to the largest of those values and to the standard error there.
"""

import argparse
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

import dask.array as da
import numba
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from markdown_table import print_table

import bandwise as bw
from bandwise._summary.coreset import get_max_row_count

BLOCK_ROWS = 1_000_000
POINT_COUNT = 40
DISTRIBUTIONS = {
    "normal": lambda rng, shape: rng.standard_normal(shape),
    "lognormal": lambda rng, shape: rng.lognormal(size=shape),
    "rounded": lambda rng, shape: rng.normal(40, 12, shape).round(),
    "point-mass": lambda rng, shape: rng.gamma(2, 1.5, shape) * (rng.random(shape) > 0.36),
    "repeats": lambda rng, shape: rng.normal(size=(shape[0] // 10, shape[1])).repeat(10, axis=0),
}


def estimate_with_command(x, directory):
    names = [f"x{j}" for j in range(x.shape[1])]
    pq.write_table(pa.table(list(x.T), names), directory / "rows.parquet")
    arguments = [directory / "rows.parquet", *names, "--json", "--save", directory / "density.bw"]
    command = [sys.executable, "-m", "bandwise", *arguments, "--method", "auto"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return bw.load(directory / "density.bw")


def estimate_from_memory_map(x, directory):
    np.save(directory / "rows.npy", x)
    return bw.kde(np.load(directory / "rows.npy", mmap_mode="r"))


ROUTES = {
    "memory-map": estimate_from_memory_map,
    "dask": lambda x, _: bw.kde(da.from_array(x, (BLOCK_ROWS, -1), name=False)),
    "command": estimate_with_command,
}


@numba.njit(fastmath=True)
def sum_gaussians(rows, points):
    sums = np.zeros(len(points))
    for row in rows:
        for k in range(len(points)):
            square = 0.0
            for j in range(len(row)):
                square += (row[j] - points[k, j]) ** 2
            if square < 60:
                sums[k] += np.exp(-square / 2)
    return sums


def compute_direct_pdf(x, H, points):
    whitener = np.linalg.inv(np.linalg.cholesky(H)).T
    sums = sum_gaussians(x @ whitener, points @ whitener)
    return sums / len(x) / np.sqrt(np.linalg.det(2 * np.pi * H))


def get_default_sizes(p):
    size = round(1.02 * get_max_row_count(max(p, 2)), -5)
    return [int(size), int(10 * size)]


def compute_errors(x, density, in_memory_h):
    points, mean = x[:: len(x) // POINT_COUNT], x.mean(axis=0)
    if x.shape[1] == 1:  # this has the atoms and the corrections for rounding
        points = points[:, 0]
        expected = bw.kde(x, density.bandwidth).pdf(points)
    else:
        expected = compute_direct_pdf(x, density.bandwidth.H, points)
    max_error = np.max(abs(density.pdf(points) - expected))
    low, high = density.band(points[expected.argmax()], 0.6827)
    return (
        np.max(abs(density.bandwidth.h / in_memory_h - 1)),
        max_error / expected.max(),
        max_error / ((high - low) / 2),
        np.max(abs(density.mean() - mean)),
    )


def generate_rows(options):
    for name, p in product(options.distributions, options.columns):
        for n in options.sizes or get_default_sizes(p):
            x = DISTRIBUTIONS[name](np.random.default_rng(0), (n, p))
            in_memory_h = bw.select(x).h
            for route in options.routes:
                with tempfile.TemporaryDirectory() as directory:
                    density = ROUTES[route](x, Path(directory))
                errors = compute_errors(x, density, in_memory_h)
                yield name, p, f"{n:,}", route, *(f"{error:.0e}" for error in errors)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+")
    parser.add_argument("--columns", type=int, nargs="+", default=[1, 2, 3, 4])
    parser.add_argument("--routes", nargs="+", choices=ROUTES, default=list(ROUTES))
    parser.add_argument(
        "--distributions", nargs="+", choices=DISTRIBUTIONS, default=list(DISTRIBUTIONS)
    )
    header = ["distribution", "variables", "rows", "route"]
    header += ["h, relative", "pdf / peak", "pdf / standard error", "mean"]
    print_table(header, generate_rows(parser.parse_args()))


if __name__ == "__main__":
    main()
