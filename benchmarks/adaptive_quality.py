"""The accuracy of `fit_density` for one variable.

python benchmarks/adaptive_quality.py accuracy [--samples 30] [--sizes 100 1000 10000] [--shift 0]
python benchmarks/adaptive_quality.py ties [--samples 2]
python benchmarks/adaptive_quality.py columns FILE.csv ...

`accuracy` prints the ratio of the mean ISE to that of the best fixed bandwidth, the number of modes
and the coverage of the 95% band. A `--shift` moves the densities away from the natural limits 0
and 1. `ties` prints the ISE relative to that of `kde`, and `columns` the held-out log-likelihood.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import tie_quality
from markdown_table import print_table

import bandwise as bw
from bandwise import lab
from bandwise.lab._estimator_error import compute_estimate_ise

UNIMODAL_DENSITIES = (*lab.MARRON_WAND[:5], *lab.NON_NORMAL[:12])
TIE_DENSITIES = ("gaussian", "mw8", "claw", "gamma")
TIE_SIZES = (300, 3000, 30_000)
FOLD_COUNT = 10


def compute_geometric_mean(values):
    return float(np.exp(np.log(values).mean()))


def measure_cell(f, n, options):
    """Return the ratios of `fit_density` and `kde`, the mean number of modes, and the coverage."""
    mode_counts, coverages = [], []

    def fit_adaptive(x):
        density = bw.fit_density(x + options.shift)
        positions = x[:1000]
        (low, high), expected = density.band(positions + options.shift), f.pdf(positions)
        coverages.append(np.mean((low <= expected) & (expected <= high)))
        mode_counts.append(len(density.modes()))
        return lambda points: density.pdf(points + options.shift)

    estimators = {"fit_density": fit_adaptive, "kde": "auto"}
    result = lab.compare(
        estimators, densities=f, sizes=n, samples=options.samples, seed=options.seed
    )
    if result.failures:
        raise RuntimeError(result.failures[0])
    return *(result.regrets.ravel() + 1), np.mean(mode_counts), np.mean(coverages)


def print_accuracy(options):
    densities = lab.densities("all")
    cells = np.array([[measure_cell(f, n, options) for n in options.sizes] for f in densities])
    adaptive, kernel, mode_counts, coverages = cells.transpose(2, 0, 1)
    is_unimodal = np.array([f.name in UNIMODAL_DENSITIES for f in densities])
    sizes = [f"n = {n:,}" for n in options.sizes]
    summaries = [
        ("fit_density", adaptive, compute_geometric_mean),
        ("kde", kernel, compute_geometric_mean),
        ("fit_density, worst density", adaptive, np.max),
        ("kde, worst density", kernel, np.max),
        ("fit_density, Marron-Wand only", adaptive[: len(lab.MARRON_WAND)], compute_geometric_mean),
        ("modes of unimodal densities", mode_counts[is_unimodal], np.mean),
        ("modes, worst unimodal density", mode_counts[is_unimodal], np.max),
        ("coverage of the 95% band", coverages, np.mean),
        ("coverage, worst density", coverages, np.min),
    ]
    print_table(
        ["", *sizes, "all"],
        (
            [name, *map(summarize, table.T), summarize(table)]
            for name, table, summarize in summaries
        ),
    )
    rows = zip(densities, adaptive, mode_counts.max(axis=1), strict=True)
    print_table(["density", *sizes, "modes"], ([f.name, *row, modes] for f, row, modes in rows))


def measure_tied_cell(kind, f, n, options):
    """Return the mean ISE of `fit_density` over that of `kde`, for the continuous part."""
    errors = np.zeros(2)
    for x, given in tie_quality.generate_samples(kind, f, n, options.seed, options.samples):
        scale = len(given) / len(x)
        for index, density in enumerate((bw.fit_density(given), bw.kde(given))):
            errors[index] += compute_estimate_ise(lambda t, d=density: scale * d.pdf(t), x, f)  # noqa: B023
    return errors[0] / errors[1]


def print_ties(options):
    def measure_kind(kind):
        densities = lab.densities(TIE_DENSITIES)
        cells = np.array(
            [[measure_tied_cell(kind, f, n, options) for f in densities] for n in TIE_SIZES]
        )
        return kind, *map(compute_geometric_mean, cells), compute_geometric_mean(cells), cells.max()

    header = ["ties", *(f"n = {n:,}" for n in TIE_SIZES), "all", "worst cell"]
    print_table(header, map(measure_kind, options.names or tie_quality.KINDS))


def measure_held_out_gain(x):
    """Return the mean and standard error of the held-out log density, less that of `kde`."""
    folds, gains = np.random.default_rng(0).permutation(len(x)) % FOLD_COUNT, np.empty(len(x))
    for fold in range(FOLD_COUNT):
        training, held_out = x[folds != fold], x[folds == fold]
        adaptive, kernel = (fit(training, atoms=False) for fit in (bw.fit_density, bw.kde))
        gains[folds == fold] = adaptive.logpdf(held_out) - kernel.logpdf(held_out)
    return gains.mean(), gains.std() / np.sqrt(len(x))


def print_columns(options):
    def generate_rows():
        for path in map(Path, options.names):
            for name, column in pd.read_csv(path).select_dtypes("number").items():
                x = column.dropna().to_numpy(float)
                if (distinct_share := len(np.unique(x)) / len(x)) > 0.5:
                    yield f"{path.stem}.{name}", len(x), distinct_share, *measure_held_out_gain(x)

    print_table(
        ["column", "n", "distinct share", "gain over kde", "standard error"], generate_rows()
    )


def main():
    commands = {"accuracy": print_accuracy, "ties": print_ties, "columns": print_columns}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=commands)
    parser.add_argument("names", nargs="*", help="kinds of ties, or CSV files")
    parser.add_argument("--samples", type=int, default=30)
    parser.add_argument("--sizes", type=int, nargs="+", default=[100, 1000, 10_000])
    parser.add_argument("--shift", type=float, default=0.0)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    commands[options.command](options)


if __name__ == "__main__":
    main()
