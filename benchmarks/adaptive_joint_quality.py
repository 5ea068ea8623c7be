"""The accuracy of `fit_density` for several variables, relative to `kde` on the same samples.

    python benchmarks/adaptive_joint_quality.py accuracy [--columns 2 4 8] [--samples 5] [--peers]
    python benchmarks/adaptive_joint_quality.py tune     # the same, on the tuning densities
    python benchmarks/adaptive_joint_quality.py bands
    python benchmarks/adaptive_joint_quality.py real DIRECTORY

ISE and the Kullback-Leibler divergence (KL) are importance-sampled from 3,000 draws of the truth
and 1,000 of the kernel estimate. A log density counts as at most 30 below the truth, so that an
estimate that is 0 somewhere has a finite KL. A cell is one density at one size, and its ratio is
that of the mean errors. Cells are summarized by the geometric mean.
"""

import argparse
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

import joint_densities
import numpy as np
import pandas as pd
from adaptive_joint_densities import build_test_densities, build_tuning_densities
from markdown_table import print_table

import bandwise as bw

TRUE_DRAW_COUNT, KERNEL_DRAW_COUNT = 3000, 1000
MAX_LOG_DEFICIT = 30
BIVARIATE_MIXTURES = (
    "correlated",
    "skewed",
    "kurtotic",
    "bimodal III",
    "trimodal I",
    "quadrimodal",
    "spike",
    "claw",
)
REAL_COLUMNS = {
    "faithful": [["eruptions", "waiting"]],
    "penguins": [["bill_len", "flipper_len"], ["bill_len", "bill_dep", "flipper_len", "body_mass"]],
    "taxis": [["distance", "fare"], ["fare", "tip"]],
    "planets": [["orbital_period", "distance"]],
    "apipop": [["api00", "meals"]],
    "weather": [["temp", "wind_speed"]],
}
R_PEERS = {
    "ks": "ks::kde(x, eval.points = points, binned = FALSE)$estimate",
    "mclust": "predict(densityMclust(x, plot = FALSE, verbose = FALSE), points)",
}
_R_SCRIPT = """
suppressMessages(library(mclust)); set.seed(0)
setwd("{directory}")
read <- function(name) matrix(readBin(name, "double", 1e7), ncol = {p}, byrow = TRUE)
x <- read("x"); points <- read("points")
writeBin(as.double(suppressWarnings({expression})), "pdf")
"""


def evaluate_r_peer(name, x, points):
    """Return the density at `points` that an R package estimates from `x` with its defaults."""
    with tempfile.TemporaryDirectory() as directory:
        x.tofile(Path(directory, "x"))
        points.tofile(Path(directory, "points"))
        script = _R_SCRIPT.format(directory=directory, p=x.shape[1], expression=R_PEERS[name])
        subprocess.run(["Rscript", "-"], input=script, text=True, check=True)
        return np.fromfile(Path(directory, "pdf"))


def evaluate_getdist(x, points):
    """Return GetDist's default two-variable estimate at `points`, and 0 outside its grid."""
    import getdist

    getdist.chains.print_load_details = False
    density = getdist.MCSamples(samples=x, names=["a", "b"]).get2DDensity("a", "b", normalized=True)
    low, high = np.transpose(density.bounds())
    return np.where(((points >= low) & (points <= high)).all(axis=1), density.Prob(*points.T), 0.0)


def measure_errors(truth, n, rng, with_peers):
    """Return (ISE, KL) of each estimator, on one sample."""
    x = truth.draw_samples(n, rng)
    kernel_estimate = bw.kde(x)
    points = np.r_[
        truth.draw_samples(TRUE_DRAW_COUNT, rng), kernel_estimate.sample(KERNEL_DRAW_COUNT, rng)
    ]
    estimates = {
        "kde": np.exp(kernel_estimate.logpdf(points)),
        "fit_density": bw.fit_density(x).pdf(points),
    }
    if with_peers:
        estimates |= {name: evaluate_r_peer(name, x, points) for name in R_PEERS}
        estimates["GetDist"] = evaluate_getdist(x, points)
    true_logs = np.maximum(truth.compute_log_pdf(points), -700)
    true_pdf = np.exp(true_logs)
    proposal = TRUE_DRAW_COUNT * true_pdf + KERNEL_DRAW_COUNT * estimates["kde"]
    errors = {}
    for name, pdf in estimates.items():
        log_ratios = np.minimum(true_logs - np.log(np.maximum(pdf, 1e-310)), MAX_LOG_DEFICIT)
        integrands = (pdf - true_pdf) ** 2, true_pdf * (log_ratios - 1) + np.maximum(pdf, 0)
        errors[name] = (np.array(integrands) / proposal).sum(axis=1)
    return errors


def build_reported_densities(p):
    if p > 2:
        mixtures = joint_densities.build_multivariate_densities(p)
    else:
        catalog = joint_densities.build_bivariate_densities()
        mixtures = {name: catalog[name] for name in BIVARIATE_MIXTURES}
    return build_test_densities(p, mixtures)


def measure_accuracy(options, build_densities):
    for p in options.columns:
        ratios = defaultdict(dict)
        for n in options.sizes:
            for name, truth in build_densities(p).items():
                rngs = (
                    np.random.default_rng([options.seed, n, i, *name.encode()])
                    for i in range(options.samples)
                )
                samples = [measure_errors(truth, n, rng, options.peers and p == 2) for rng in rngs]
                totals = {key: sum(sample[key] for sample in samples) for key in samples[0]}
                for key in list(totals)[1:]:
                    ratios[key][n, name] = totals[key] / totals["kde"]
        rows = []
        for key, cells in ratios.items():
            for size in [*options.sizes, "all"]:
                selected = {
                    cell: ratio for cell, ratio in cells.items() if size in (cell[0], "all")
                }
                worst = max(selected, key=lambda cell, selected=selected: selected[cell][0])
                means = np.exp(np.log(list(selected.values())).mean(axis=0))
                rows.append((key, size, *means, f"{selected[worst][0]:.2f} ({worst[1]})"))
        print_table([f"{p} variables", "n", "ISE", "KL", "worst ISE"], rows)


def measure_bands(options):
    """Print how often the 95% band covers the true density, at draws from that density."""
    rng, rows = np.random.default_rng(options.seed), []
    for p in options.columns:
        for n in options.sizes:
            coverages = []
            for truth in build_reported_densities(p).values():
                for _ in range(options.samples):
                    points = truth.draw_samples(200, rng)
                    low, high = bw.fit_density(truth.draw_samples(n, rng)).band(points)
                    true_pdf = np.exp(truth.compute_log_pdf(points))
                    coverages.append(np.mean((low <= true_pdf) & (true_pdf <= high)))
            rows.append((p, n, np.mean(coverages)))
    print_table(["variables", "n", "coverage"], rows)


def measure_real_data(options):
    """Print the held-out log-likelihood and the coverage of `region(0.95)`, over random halves."""
    rng, rows = np.random.default_rng(options.seed), []
    for name, column_sets in REAL_COLUMNS.items():
        for columns in column_sets:
            x, results = (
                pd.read_csv(Path(options.directory, f"{name}.csv"))[columns].dropna().to_numpy(),
                [],
            )
            for _ in range(options.samples):
                train, test = np.array_split(rng.permutation(x), 2)
                density = bw.fit_density(train)
                scores = density.logpdf(test).mean(), bw.kde(train).logpdf(test).mean()
                results.append((*scores, density.region(0.95).contains(test).mean()))
            rows.append((f"{name}: {', '.join(columns)}", len(x), *np.mean(results, axis=0)))
    print_table(["data", "rows", "fit_density", "kde", "region(0.95)"], rows)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("measure", choices=["accuracy", "tune", "bands", "real"])
    parser.add_argument("directory", nargs="?")
    parser.add_argument("--columns", type=int, nargs="+", default=[2, 4, 8])
    parser.add_argument("--sizes", type=int, nargs="+", default=[200, 1000, 10_000])
    parser.add_argument("--samples", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--peers", action="store_true", help="for two variables; needs R and getdist"
    )
    options = parser.parse_args()
    if options.measure == "real":
        measure_real_data(options)
    elif options.measure == "bands":
        measure_bands(options)
    else:
        measure_accuracy(
            options,
            build_tuning_densities if options.measure == "tune" else build_reported_densities,
        )


if __name__ == "__main__":
    main()
