"""Regret and coverage for two variables when the rows are a Markov chain or a track.

python benchmarks/joint_chains.py [--samples 20] [--seed 0] [--sizes N ...] [--chains NAME ...]
    [--dependence MODE]

The columns are the regret against each sample's best full matrix, and the coverage of the 90%
interval, of the 95% band (for the smoothed density) and of `region(0.95)` (for new points).
"""

import argparse
from functools import partial

import numpy as np
from joint_densities import build_bivariate_densities
from joint_quality import find_optimal_multiple
from markdown_table import print_table
from scipy import signal

import bandwise as bw
from bandwise import lab

BURN_IN = 3000
STANDARD_NORMAL = lab.NormalMixture([1], [[0, 0]], [np.eye(2)])
MIXTURES = build_bivariate_densities()
METROPOLIS_STEPS = {"correlated": 1.5, "bimodal IV": 0.5, "skewed": 1, "claw": 0.5, "spike": 1}


def draw_autoregressive_chains(denominator, n, count, rng):
    """Return the standard normal density, and chains from an all-pole filter that sample it."""
    response = signal.lfilter([1], denominator, signal.unit_impulse(BURN_IN))
    innovations = rng.normal(size=(count, BURN_IN + n, 2)) / np.linalg.norm(response)
    return STANDARD_NORMAL, signal.lfilter([1], denominator, innovations, axis=1)[:, BURN_IN:]


def draw_metropolis_chains(name, step, n, count, rng):
    """Return the density `name`, and random-walk Metropolis chains that start in equilibrium."""
    f, chains = MIXTURES[name], np.empty((count, n, 2))
    states = f.sample(count, rng=rng)
    densities = f.pdf(states)
    for index in range(n):
        proposals = states + step * rng.normal(size=states.shape)
        proposed_densities = f.pdf(proposals)
        is_accepted = rng.random(count) * densities < proposed_densities
        states[is_accepted] = proposals[is_accepted]
        densities[is_accepted] = proposed_densities[is_accepted]
        chains[:, index] = states
    return f, chains


CHAINS = {
    **{f"ar-{rho}": partial(draw_autoregressive_chains, [1, -rho]) for rho in (0.9, 0.99)},
    "track": partial(draw_autoregressive_chains, [1, -1.9, 0.9025]),
    **{
        f"metropolis-{name.split()[0]}-{step}": partial(draw_metropolis_chains, name, step)
        for name, step in METROPOLIS_STEPS.items()
    },
}


def measure_cell(options, chain, n):
    """Return the regret, the three coverages, and the fraction of samples treated as a series."""
    rng, records = np.random.default_rng([options.seed, n, *chain.encode()]), []
    f, samples = CHAINS[chain](n, options.samples, rng)
    for x in samples:
        density, points = bw.kde(x, dependence=options.dependence), f.sample(1000, rng=rng)
        bandwidth, H = density.bandwidth, density.bandwidth.H
        low, high = (limit[0] / bandwidth.h[0] for limit in bandwidth.interval(0.9))
        smoothed = lab.NormalMixture(f.weights, f.means, f.covariances + H).pdf(points)
        band_low, band_high = density.band(points)
        records.append(
            [
                lab.ise(x, H, f),
                lab.ise(x, lab.h_ise(x, f, matrix="full"), f),
                low <= find_optimal_multiple(x, H, f) <= high,
                np.mean((band_low <= smoothed) & (smoothed <= band_high)),
                density.region(0.95).contains(points).mean(),
                bandwidth.effective_size.block_length > 1,
            ]
        )
    selected_ise, optimal_ise, *fractions = np.mean(records, axis=0)
    return selected_ise / optimal_ise - 1, *fractions


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sizes", type=int, nargs="+", default=[4000])
    parser.add_argument("--chains", nargs="+", choices=CHAINS, default=list(CHAINS))
    parser.add_argument("--dependence", default="auto")
    options = parser.parse_args()
    print_table(
        ("chain", "n", "regret", "90% interval", "95% band", "95% region", "treated as a series"),
        (
            (chain, f"{n:,}", *measure_cell(options, chain, n))
            for n in options.sizes
            for chain in options.chains
        ),
    )


if __name__ == "__main__":
    main()
