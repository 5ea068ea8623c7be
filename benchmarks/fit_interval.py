"""Fit `IntervalParameters`, the constants of the bandwidth's interval, for even coverage.

python benchmarks/fit_interval.py [--samples 300] [--sweeps 3] [--seed 0] [--sizes N ...]

The loss is the mean squared deviation from 90% of each cell's coverage, plus a penalty on width.
A cell is one density and one size; one more cell for each density has rounded values. Half of
each cell is held out. Copy the fitted values to `_selection/univariate/interval.py` only if they
lower the held-out loss, and confirm that with interval_quality.py on another seed.
"""

import argparse
import math
from statistics import NormalDist

import numpy as np
from coordinate_search import minimize_by_coordinates, print_parameters
from markdown_table import print_table

import bandwise as bw
from bandwise import lab
from bandwise._selection.univariate.interval import FITTED_INTERVAL

LEVEL = 0.9
Z_SCORE = NormalDist().inv_cdf((1 + LEVEL) / 2)
WIDTH_PENALTY = 0.005  # an interval 10% wider costs as much as a coverage error of 2 points
ROUNDED_SIZE, STEPS_PER_IQR = 1000, 40


def simulate_sample(density, n, is_rounded, rng):
    """Return the uncalibrated simulation for one sample, and its true log(h_ISE / h)."""
    x = density.sample(n, rng)
    if is_rounded:
        step = np.subtract(*np.quantile(x, [0.75, 0.25])) / STEPS_PER_IQR
        x = np.round(x / step) * step
    bandwidth = bw.select(x, dependence="independent")
    simulation = bandwidth.interval_source.simulate_optimal_bandwidths()
    return simulation, math.log(lab.h_ise(x, density) / bandwidth.h)


def measure_cell(cell, parameters):
    """Return the coverage and the mean of log(high / low)."""
    records = []
    for simulation, log_ratio in cell:
        distribution = simulation.calibrate_distribution(parameters)
        low, high = -Z_SCORE * distribution.lower_scale, Z_SCORE * distribution.upper_scale
        records.append((low <= log_ratio <= high, high - low))
    return np.mean(records, axis=0)


def measure_cells(cells, parameters):
    """Return the loss, the mean coverage, the worst coverage and the typical high / low."""
    coverages, log_widths = np.transpose([measure_cell(cell, parameters) for cell in cells])
    loss = np.mean((coverages - LEVEL) ** 2) + WIDTH_PENALTY * log_widths.mean()
    return 100 * loss, coverages.mean(), coverages.min(), math.exp(np.median(log_widths))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=300)
    parser.add_argument("--sweeps", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sizes", type=int, nargs="+", default=[100, 1000, 10_000])
    options = parser.parse_args()
    rng = np.random.default_rng(options.seed)
    variants = [*((n, False) for n in options.sizes), (ROUNDED_SIZE, True)]
    cells = [
        [simulate_sample(density, *variant, rng) for _ in range(options.samples)]
        for density in map(lab.density, lab.MARRON_WAND + lab.NON_NORMAL)
        for variant in variants
    ]
    training, held_out = [cell[::2] for cell in cells], [cell[1::2] for cell in cells]
    fitted = minimize_by_coordinates(
        lambda parameters: measure_cells(training, parameters)[0], FITTED_INTERVAL, options.sweeps
    )
    print_parameters(FITTED_INTERVAL, fitted)
    rows = (
        (name, *measure_cells(held_out, parameters))
        for name, parameters in (("current", FITTED_INTERVAL), ("fitted", fitted))
    )
    print_table(("held out", "loss x 100", "coverage", "worst cell", "high / low"), rows)


if __name__ == "__main__":
    main()
