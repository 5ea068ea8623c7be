"""Measure `Density`: its accuracy, and the coverage of its bands and regions.

python benchmarks/density_quality.py accuracy
python benchmarks/density_quality.py bands
python benchmarks/density_quality.py regions FILE COLUMN [COLUMN ...]
python benchmarks/density_quality.py bounds
python benchmarks/density_quality.py dependence
python benchmarks/density_quality.py grids
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from markdown_table import print_table
from numpy.random import default_rng
from scipy import signal, stats
from scipy.special import logsumexp

import bandwise as bw

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import reference

ROW_COUNT = 10_000


def generate_difficult_samples(p):
    """Smooth, long-tailed, rounded, spiked, far-apart and constant samples."""
    normal = default_rng(100).normal(size=(ROW_COUNT, p))
    parity = np.arange(ROW_COUNT)[:, None] % 2
    yield normal
    yield default_rng(101).standard_cauchy((ROW_COUNT, p))
    yield np.round(2 * normal) / 2
    yield normal * parity
    yield normal + 1e6 * parity
    yield np.full((ROW_COUNT, p), 0.37)


def compute_log_kernels(x, h, t, name):
    z = (t[:, None] - x) / h
    if name == "gaussian":
        return -(z**2).sum(axis=2) / 2 - x.shape[1] * np.log(h * np.sqrt(2 * np.pi))
    with np.errstate(divide="ignore"):
        return np.log(reference.evaluate_kernel(name, z) / h).sum(axis=2)


def compute_max_errors(x, h, name, point_count=300):
    """The worst errors of pdf (over its peak), logpdf, loo_logpdf and cdf."""
    p, d = x.shape[1], bw.kde(x, h, kernel=name)
    t = x + h * default_rng(0).normal(size=x.shape) * default_rng(1).choice(
        [0.3, 1, 3, 20], (ROW_COUNT, 1)
    )
    points = t if p > 1 else t[:, 0]
    exact = logsumexp(compute_log_kernels(x, h, t[:point_count], name), axis=1) - np.log(ROW_COUNT)
    terms = compute_log_kernels(x, h, x[:point_count], name)
    peak = np.exp(logsumexp(terms, axis=1).max()) / ROW_COUNT
    np.fill_diagonal(terms, -np.inf)
    loo_log_density = logsumexp(terms, axis=1) - np.log(ROW_COUNT - 1)
    max_errors = [np.abs(d.pdf(points)[:point_count] - np.exp(exact)).max() / peak]
    for actual, expected in ((d.logpdf(points), exact), (d.loo_logpdf(), loo_log_density)):
        is_different = actual[:point_count] != expected  # both are -inf beyond a compact kernel
        max_errors.append(
            np.abs(actual[:point_count][is_different] - expected[is_different]).max(initial=0)
        )
    if p > 1:
        return [*max_errors, np.nan]
    expected_cdf = d.bandwidth.kernel_function.cdf((t[:point_count] - x[:, 0]) / h).mean(axis=1)
    return [*max_errors, np.abs(d.cdf(points[:point_count]) - expected_cdf).max()]


def measure_accuracy():
    cases = [(1, name) for name in reference.SECOND_ORDER_KERNELS]
    cases += [(2, "gaussian"), (2, "epanechnikov"), (3, "gaussian"), (8, "gaussian")]

    def compute_row(p, name):
        max_errors = np.max(
            [
                compute_max_errors(x, ROW_COUNT ** (-1 / (p + 4)), name)
                for x in generate_difficult_samples(p)
            ],
            axis=0,
        )
        return [str(p), name, *("" if np.isnan(error) else f"{error:.0e}" for error in max_errors)]

    header = ["variables", "kernel", "`pdf` / peak", "`logpdf`", "`loo_logpdf`", "`cdf`"]
    print_table(header, (compute_row(*case) for case in cases))


def measure_bands(repeats=1000):
    """Coverage at 21 points, of the smoothed density and of the density itself."""
    claw = [0.5, *[0.1] * 5], [0, -1, -0.5, 0, 0.5, 1], [1, *[0.1] * 5]
    mixtures = {
        "normal": ([1], [0], [1]),
        "bimodal": ([0.5] * 2, [-1, 1], [2 / 3] * 2),
        "claw": claw,
    }

    def compute_row(name, n):
        weights, means, sds = map(np.array, mixtures[name])
        t, is_covered = np.linspace(-2.5, 2.5, 21), []
        for seed in range(repeats):
            rng = default_rng(seed)
            part = rng.choice(len(weights), n, p=weights)
            d = bw.kde(rng.normal(means[part], sds[part]))
            low, high = d.band(t, 0.95)
            targets = [np.hypot(sds, h) for h in (d.bandwidth.h, 0)]
            true_densities = np.array(
                [stats.norm.pdf(t[:, None], means, s) @ weights for s in targets]
            )
            is_covered.append((low <= true_densities) & (true_densities <= high))
        percentages = 100 * np.mean(is_covered, axis=0)
        return [name, f"{n:,}", *(f"{s.mean():.1f} ({s.min():.0f})" for s in percentages)]

    header = ["density", "n", "smoothed density", "true density"]
    print_table(header, (compute_row(name, n) for name in mixtures for n in (100, 1000)))


def measure_regions(file, columns, splits=40):
    """Fit on a random half of the rows, and count the other half."""
    x = pd.read_csv(file)[columns].dropna().to_numpy(float)
    x, coverages = x if len(columns) > 1 else x[:, 0], []
    for seed in range(splits):
        order = default_rng(seed).permutation(len(x))
        d, new = bw.kde(x[order[::2]]), x[order[1::2]]
        coverages.append(
            [f(q).contains(new).mean() for q in (0.5, 0.95) for f in (d.hdr, d.region)]
        )
    header = ["data", "rows", "`hdr(0.5)`", "`region(0.5)`", "`hdr(0.95)`", "`region(0.95)`"]
    percentages = (f"{100 * fraction:.1f}" for fraction in np.mean(coverages, axis=0))
    print_table(header, [[f"{Path(file).stem}: {', '.join(columns)}", f"{len(x):,}", *percentages]])


def measure_bounds(repeats=100):
    """The mean integrated square error at n = 1,000, with and without the bounds."""

    def compute_row(name, distribution, support):
        t = np.linspace(-1, 12, 13_001) + 0.0005
        ises = [
            [
                np.trapezoid((bw.kde(x, bounds=points).pdf(t) - distribution.pdf(t)) ** 2, t)
                for points in (None, support)
            ]
            for x in distribution.rvs((repeats, 1000), random_state=default_rng(0))
        ]
        return [name, *(f"{ise:.2g}" for ise in np.mean(ises, axis=0))]

    rows = (
        compute_row("exponential", stats.expon(), (0, None)),
        compute_row("uniform", stats.uniform(), (0, 1)),
    )
    print_table(["density", "without bounds", "with bounds"], rows)


def simulate_autoregression(rng, rho, count=4000, burn_in=1000):
    noise = rng.normal(size=burn_in + count)
    return signal.lfilter([np.sqrt(1 - rho**2)], [1, -rho], noise)[burn_in:]


def simulate_metropolis(rng, step, count=4000):
    chain, state = np.empty(count), rng.normal()
    moves, thresholds = step * rng.normal(size=count), rng.exponential(size=count)
    for index, (move, threshold) in enumerate(zip(moves, thresholds, strict=True)):
        state += move * ((state + move) ** 2 - state**2 < 2 * threshold)
        chain[index] = state
    return chain


def resample_by_weight(rng):
    draws = rng.normal(0, 2, 500)
    weights = np.exp(-3 * draws**2 / 8)
    return rng.choice(draws, 5000, p=weights / weights.sum())


def measure_dependence(repeats=100):
    """Coverage of bands at 21 points, and of regions, for dependent standard normal rows."""
    generators = {
        "300 rows, each 10 times": lambda rng: rng.normal(size=300).repeat(10),
        "the same, shuffled": lambda rng: rng.permutation(rng.normal(size=300).repeat(10)),
        "5,000 weighted draws from 500": resample_by_weight,
        "AR(1), 0.9": lambda rng: simulate_autoregression(rng, 0.9),
        "AR(1), 0.99": lambda rng: simulate_autoregression(rng, 0.99),
        "Metropolis, step 0.5": lambda rng: simulate_metropolis(rng, 0.5),
        "Metropolis, step 2.4": lambda rng: simulate_metropolis(rng, 2.4),
    }
    t, new_rows = np.linspace(-2.5, 2.5, 21), stats.norm.ppf((np.arange(2000) + 0.5) / 2000)

    def compute_row(name):
        coverages = []
        for seed in range(repeats):
            d = bw.kde(generators[name](default_rng(seed)))
            low, high = d.band(t, 0.95)
            smoothed = stats.norm.pdf(t, scale=np.hypot(1, d.bandwidth.h))
            is_covered = (low <= smoothed) & (smoothed <= high)
            coverages.append([is_covered.mean(), d.region(0.95).contains(new_rows).mean()])
        return [name, *(f"{100 * fraction:.1f}" for fraction in np.mean(coverages, axis=0))]

    print_table(["rows", "`band(t, 0.95)`", "`region(0.95)`"], map(compute_row, generators))


def measure_grids(repeats=10):
    """The worst error in the integral of a default grid, over samples of 1,000 rows."""
    generators = {
        "normal, with 1% near 1e6": lambda rng, shape: (
            rng.normal(size=shape) + 1e6 * (rng.random((1000, 1)) < 0.01)
        ),
        "lognormal, sigma 2.5": lambda rng, shape: rng.lognormal(3, 2.5, shape),
        "Cauchy": lambda rng, shape: rng.standard_cauchy(shape),
    }

    def compute_error(x):
        points, mass = bw.kde(x).grid()
        for axis in points if mass.ndim > 1 else [points]:
            mass = np.trapezoid(mass, axis, axis=0)
        return abs(mass - 1)

    def compute_row(name):
        errors = [
            [compute_error(generators[name](default_rng(seed), (1000, p))) for p in (1, 2, 3)]
            for seed in range(repeats)
        ]
        return [name, *(f"{error:.1%}" for error in np.max(errors, axis=0))]

    print_table(["data", "1 variable", "2", "3"], map(compute_row, generators))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(required=True)
    for measure in (
        measure_accuracy,
        measure_bands,
        measure_regions,
        measure_bounds,
        measure_dependence,
        measure_grids,
    ):
        command = commands.add_parser(measure.__name__.removeprefix("measure_"))
        command.set_defaults(measure=measure)
        if measure is measure_regions:
            command.add_argument("file")
            command.add_argument("columns", nargs="+")
    arguments = vars(parser.parse_args())
    arguments.pop("measure")(**arguments)
