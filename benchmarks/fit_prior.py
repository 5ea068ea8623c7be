"""Fit `PriorParameters`, the constants of the default selector, by minimizing mean regret.

python benchmarks/fit_prior.py [--densities 450] [--samples 20] [--sweeps 3] [--seed 0]
    [--sizes N ...]

The densities are random mixtures, so the named densities of the lab remain a test set. A third of
them is held out. Copy the fitted values to `_selection/univariate/posterior.py` only if they
lower the held-out regret, and confirm that with regret.py.
"""

import argparse
from typing import NamedTuple

import numpy as np
from coordinate_search import minimize_by_coordinates, print_parameters
from markdown_table import print_table
from scipy import stats

from bandwise import lab
from bandwise._data import to_dataset
from bandwise._kernels import GAUSSIAN
from bandwise._numerics.parabola import find_parabola_vertex
from bandwise._selection.pipeline import select_bandwidth
from bandwise._selection.univariate.posterior import FITTED_PRIOR, SpectralPosterior
from bandwise._summary.spectrum import Spectrum

BANDWIDTH_RATIOS = np.geomspace(1 / 6, 6, 31)  # around each sample's selected bandwidth
NON_NORMAL_COMPONENTS = (stats.laplace, stats.expon, stats.uniform, stats.logistic)


class TrainingSample(NamedTuple):
    spectrum: Spectrum
    bandwidths: np.ndarray  # in grid steps
    ise: np.ndarray  # at each of `bandwidths`


def draw_density(rng):
    """Return a mixture of 1 to 8 components. One mixture in four has a non-normal component."""
    count = min(rng.geometric(0.35), 8)
    weights, means = rng.dirichlet(np.ones(count)), rng.normal(size=count)
    deviations = np.exp(rng.uniform(np.log(0.03), 0, count))
    if rng.random() > 0.25:
        return lab.NormalMixture(weights, means, deviations)
    families = [NON_NORMAL_COMPONENTS[rng.integers(4)], *[stats.norm] * (count - 1)]
    parts = zip(families, means, deviations, strict=True)
    return lab.Mixture(weights, [family(mean, deviation) for family, mean, deviation in parts])


def build_training_sample(density, n, rng):
    x = density.sample(n, rng)
    bandwidth = select_bandwidth(to_dataset(x), "auto", GAUSSIAN, None, "independent").bandwidth
    estimator = bandwidth.interval_source
    ise = lab.ise(x, bandwidth.h * BANDWIDTH_RATIOS, density)
    return TrainingSample(estimator.spectrum, estimator.h * BANDWIDTH_RATIOS, ise)


def compute_selected_ise(sample, prior):
    posterior = SpectralPosterior.from_spectrum(sample.spectrum, prior)
    scores = posterior.build_expected_ise(sample.spectrum).compute_scores(
        GAUSSIAN, sample.bandwidths
    )
    index = np.clip(scores.argmin(), 1, len(scores) - 2)
    offset, _ = find_parabola_vertex(*scores[index - 1 : index + 2])
    return np.interp(index + offset, np.arange(len(scores)), sample.ise)


def compute_mean_regret(cells, prior):
    """Return the mean, over the cells of one density and one size, of each cell's regret."""
    ratios = [
        sum(compute_selected_ise(sample, prior) for sample in cell)
        / sum(sample.ise.min() for sample in cell)
        for cell in cells
    ]
    return float(np.mean(ratios)) - 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--densities", type=int, default=450)
    parser.add_argument("--samples", type=int, default=20)
    parser.add_argument("--sweeps", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sizes", type=int, nargs="+", default=[30, 100, 1000, 10_000])
    options = parser.parse_args()
    rng, cells = np.random.default_rng(options.seed), []
    for index in range(options.densities):
        density, n = draw_density(rng), options.sizes[index % len(options.sizes)]
        cells.append([build_training_sample(density, n, rng) for _ in range(options.samples)])
    training, held_out = cells[len(cells) // 3 :], cells[: len(cells) // 3]
    fitted = minimize_by_coordinates(
        lambda prior: compute_mean_regret(training, prior), FITTED_PRIOR, options.sweeps
    )
    print_parameters(FITTED_PRIOR, fitted)
    rows = (
        (name, compute_mean_regret(subset, FITTED_PRIOR), compute_mean_regret(subset, fitted))
        for name, subset in (("training", training), ("held out", held_out))
    )
    print_table(("mean regret", "current", "fitted"), rows)


if __name__ == "__main__":
    main()
