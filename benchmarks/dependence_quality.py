"""Regret, interval coverage and band coverage for one variable when the rows are a Markov chain.

python benchmarks/dependence_quality.py [--samples 40] [--seed 0] [--sizes N ...]
    [--chains NAME ...] [--dependence MODE] [--by-density]

"if independent" is the regret on independent samples of each chain's effective size.
The second table gives how often independent rows, in various orders, are taken for a series.
"""

import argparse
from functools import cache, partial

import numba
import numpy as np
from markdown_table import print_table
from scipy import ndimage, signal, special

import bandwise as bw
from bandwise import lab

DENSITIES = ("gaussian", "skewed", "kurtotic", "bimodal", "claw")
GRID = np.linspace(-8, 8, 160_001)
GRID_STEP = GRID[1] - GRID[0]
BURN_IN = 3000
GROUP_SIZES = (2, 3, 5, 10, 30, 100, 1000)


@cache
def tabulate_density(name):
    """Return the density and the distribution function on `GRID`."""
    pdf = lab.density(name).pdf(GRID)
    return pdf, (pdf.cumsum() - pdf / 2) / pdf.sum()


def draw_autoregressive_chain(rho, name, n, rng):
    """Return a Gaussian AR(1) chain, transformed to have the marginal density `name`."""
    innovations = rng.normal(size=BURN_IN + n)
    chain = signal.lfilter([(1 - rho**2) ** 0.5], [1, -rho], innovations)[BURN_IN:]
    return np.interp(special.ndtr(chain), tabulate_density(name)[1], GRID)


@numba.njit
def run_metropolis(pdf, state, steps, uniforms):
    chain, height = np.empty(len(steps)), 0.0
    for i in range(len(steps)):
        proposal = state + steps[i]
        index = round((proposal - GRID[0]) / GRID_STEP)
        if 0 <= index < len(pdf) and uniforms[i] * height < pdf[index]:
            state, height = proposal, pdf[index]
        chain[i] = state
    return chain


def draw_metropolis_chain(step, name, n, rng):
    """Return a random-walk Metropolis chain with normal proposals of standard deviation `step`."""
    steps, uniforms = step * rng.normal(size=BURN_IN + n), rng.random(BURN_IN + n)
    return run_metropolis(tabulate_density(name)[0], 0.0, steps, uniforms)[BURN_IN:]


CHAINS = {
    **{f"ar-{rho}": partial(draw_autoregressive_chain, rho) for rho in (0.5, 0.9, 0.99)},
    **{
        f"metropolis-{step}": partial(draw_metropolis_chain, step)
        for step in (0.2, 0.5, 1, 1.5, 2.4, 10)
    },
}


def compute_band_coverage(density, name):
    """Return the fraction of 19 quantiles at which the 95% band contains the smoothed density."""
    pdf, cdf = tabulate_density(name)
    points = np.interp(np.linspace(0.05, 0.95, 19), cdf, GRID)
    smoothed = ndimage.gaussian_filter1d(pdf[::20], density.bandwidth.h / GRID_STEP / 20)
    expected, (low, high) = np.interp(points, GRID[::20], smoothed), density.band(points)
    return np.mean((low <= expected) & (expected <= high))


def measure_cell(options, chain, n, name):
    """Return the two regrets, the two coverages, and the fraction treated as a series."""
    rng, records = np.random.default_rng([options.seed, n, *(chain + name).encode()]), []
    for _ in range(options.samples):
        x = CHAINS[chain](name, n, rng)
        density, optimum = bw.kde(x, dependence=options.dependence), lab.h_ise(x, name)
        bandwidth = density.bandwidth
        low, high = bandwidth.interval(0.9)
        errors = lab.ise(x, np.array([bandwidth.h, optimum]), name)
        coverages = low <= optimum <= high, compute_band_coverage(density, name)
        y = lab.density(name).sample(round(density.n_eff), rng=rng)
        independent_errors = lab.ise(y, np.array([bw.select(y).h, lab.h_ise(y, name)]), name)
        is_serial = bandwidth.effective_size.block_length > 1
        records.append([*errors, *independent_errors, *coverages, is_serial])
    means = np.mean(records, axis=0)
    return means[0] / means[1] - 1, means[2] / means[3] - 1, *means[4:]


def generate_chain_rows(options):
    for n in options.sizes:
        for chain in options.chains:
            cells = np.array([measure_cell(options, chain, n, name) for name in DENSITIES])
            for name, cell in zip(DENSITIES, cells, strict=True) if options.by_density else ():
                yield f"{chain}, {name}", f"{n:,}", *cell
            yield chain, f"{n:,}", *cells.mean(axis=0)


def draw_grouped_rows(group_size, n, rng):
    """Return independent rows, sorted by a group that explains 90% of their variance."""
    groups = np.sort(rng.integers(0, max(n // group_size, 2), n))
    return 3 * rng.normal(size=n)[groups] + rng.normal(size=n)


def generate_order_rows(options):
    orders = {
        "random": lambda n, rng: rng.normal(size=n),
        "sorted": lambda n, rng: np.sort(rng.normal(size=n)),
        **{f"groups of {size}": partial(draw_grouped_rows, size) for size in GROUP_SIZES},
    }
    rng = np.random.default_rng(options.seed)
    for order, draw_rows in orders.items():
        samples = ([draw_rows(n, rng) for _ in range(options.samples)] for n in (100, 1000, 10_000))
        lengths = [[bw.select(x).effective_size.block_length for x in xs] for xs in samples]
        yield order, *np.mean(np.greater(lengths, 1), axis=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sizes", type=int, nargs="+", default=[4000, 40_000])
    parser.add_argument("--chains", nargs="+", choices=CHAINS, default=list(CHAINS))
    parser.add_argument("--dependence", default="auto")
    parser.add_argument("--by-density", action="store_true")
    options = parser.parse_args()
    header = "chain", "n", "regret", "if independent", "90% interval", "95% band", "as a series"
    print_table(header, generate_chain_rows(options))
    print_table(("order", "n = 100", "1,000", "10,000"), generate_order_rows(options))


if __name__ == "__main__":
    main()
