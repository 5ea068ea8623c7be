"""Coverage and width of the 90% interval, and how well `excess_ise` predicts regret.

python benchmarks/interval_quality.py [--samples 400] [--seed 0] [--kernel NAME] [--variant NAME]
    [--sizes N ...]
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

import bandwise as bw
from bandwise import lab

METHODS = ("auto", "lscv")


def compute_sandwich_width(x, h_cv):
    """high / low of h_cv exp(+-z s), with s the paper's finite-n spread under the estimate."""
    n, period, size = len(x), 512 * h_cv, 4096
    cells = ((x - np.median(x)) / period * size).round().astype(int) % size
    t = 2 * np.pi * np.arange(size // 2 + 1) / period
    pilot = np.fft.rfft(np.bincount(cells, minlength=size) / n) * np.exp(-((h_cv * t) ** 2) / 2)
    power = np.abs(pilot) ** 2
    terms = power * np.r_[1, np.full(size // 2, 2)] / period
    h = h_cv * np.geomspace(0.5, 8, 100)
    transfer_function = np.exp(-((h[:, None] * t) ** 2) / 2)
    roughness = 1 / (2 * np.sqrt(np.pi))
    h = h[
        np.argmin(
            roughness / (n * h)
            + ((1 - 1 / n) * transfer_function**2 - 2 * transfer_function) @ terms
        )
    ]
    u = (h * t) ** 2
    second_derivative = (1 - 1 / n) * (4 * u**2 - 2 * u) * np.exp(-u) - 2 * (u**2 - u) * np.exp(
        -u / 2
    )
    first_derivative = u * np.exp(-u / 2)
    f, distances = np.fft.irfft(pilot), np.fft.irfft(power)
    pair, mean = (
        np.fft.irfft(a) * size / period for a in (first_derivative, first_derivative * pilot)
    )
    linear = f @ mean**2 - (f @ mean) ** 2
    degenerate = distances @ pair**2 - 2 * linear - (f @ mean) ** 2
    log_sd = np.sqrt(4 * linear / n + 8 * degenerate / (n * (n - 1)))
    return np.exp(2 * 1.645 * log_sd / (2 * roughness / (n * h) + second_derivative @ terms))


def evaluate_cell(options, job):
    """For each method: coverage, median width, and mean `excess_ise` over the regret."""
    name, n = job
    f, rng = lab.density(name), np.random.default_rng([options.seed, n, *name.encode()])
    rows, sandwich_widths = [], []
    for _ in range(options.samples):
        x, keywords = f.sample(n, rng), {"kernel": options.kernel}
        if options.variant == "weights":
            keywords["weights"] = rng.gamma(2, size=n)
        if options.variant == "rounded":
            step = np.subtract(*np.quantile(x, [0.75, 0.25])) / 40
            x = np.round(x / step) * step
        h_ise = lab.h_ise(x, f, **keywords)
        bandwidths = [bw.select(x, method, **keywords) for method in METHODS]
        min_ise, *errors = lab.ise(x, np.array([h_ise, *map(float, bandwidths)]), f, **keywords)
        rows.append([])
        for bandwidth, error in zip(bandwidths, errors, strict=True):
            low, high = bandwidth.interval(0.9)
            rows[-1].append(
                [low <= h_ise <= high, high / low, bandwidth.excess_ise, error, min_ise]
            )
        sandwich_widths.append(
            compute_sandwich_width(x, bandwidths[1].h) if options.kernel == "gaussian" else np.nan
        )
    covered, width, excess, error, min_ise = np.transpose(rows)
    regret = error.mean(1) / min_ise.mean(1) - 1
    sandwich = np.full(len(METHODS), np.median(sandwich_widths))
    return covered.mean(1), np.median(width, 1), sandwich, excess.mean(1), regret


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--kernel", default="gaussian")
    parser.add_argument("--variant", choices=["plain", "weights", "rounded"], default="plain")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--sizes", type=int, nargs="+", default=[100, 1000, 10_000])
    options = parser.parse_args()
    names = np.array(lab.MARRON_WAND + lab.NON_NORMAL)
    with ProcessPoolExecutor(options.workers) as pool:
        cells = pool.map(
            partial(evaluate_cell, options), [(str(f), n) for n in options.sizes for f in names]
        )
        results = np.reshape(list(cells), (len(options.sizes), len(names), 5, len(METHODS)))
    print("| method | n | coverage | cells in 85-95% | worst | high / low | sandwich's |", end="")
    print(" excess / regret | cells within 1.5x |\n" + "|---" * 9 + "|")
    for m, method in enumerate(METHODS):
        for k, n in enumerate(options.sizes):
            covered, width, sandwich, excess, regret = results[k, :, :, m].T
            calibrated_count = ((covered >= 0.85) & (covered <= 0.95)).sum()
            accurate_count = (np.abs(np.log(excess / regret)) <= np.log(1.5)).sum()
            print(
                f"| {method} | {n:,} | {covered.mean():.1%} | "
                f"{calibrated_count} of {len(names)} | "
                f"{covered.min():.0%} ({names[covered.argmin()]}) | {np.median(width):.2f} | "
                f"{np.median(sandwich):.2f} | {excess.mean() / regret.mean():.2f} | "
                f"{accurate_count} |"
            )
    print("\nCoverage of auto, by size:")
    for d, name in enumerate(names):
        print(f"{name:>24}", *(f"{value:.0%}" for value in results[:, d, 0, 0]))


if __name__ == "__main__":
    main()
