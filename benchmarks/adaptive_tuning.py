"""The constants of `fit_density`, judged on randomly drawn densities.

python benchmarks/adaptive_tuning.py [--densities 176] [--samples 4] [--only TEXT]

Each row changes one constant, and prints the ratio of the mean ISE to that of the best fixed
bandwidth. The constants aim at a low geometric mean, and at a low mean of the 4th power, which
the worst densities dominate. A row takes about a minute.
"""

import argparse
from unittest.mock import patch

import numpy as np
from markdown_table import print_table
from random_densities import draw_density

import bandwise as bw
from bandwise import lab
from bandwise._models.log_spline import bins, candidates, estimator, modes, support
from bandwise.lab._estimator_error import compute_estimate_ise

SIZES = (100, 1000, 10_000)
ALTERNATIVES = [
    (bins, "_BIN_COUNT_FACTOR", (20.0, 50.0)),
    (bins, "_WIDTH_EXPONENT", (0.2, 0.4)),
    (candidates, "LIKELIHOOD_FACTOR", (0.4, 0.8)),
    (candidates, "REFERENCE_DEGREES", (1.5, 6.0)),
    (candidates, "COMPLEXITY_FACTOR", (0.0, 0.25)),
    (candidates, "UNDERSMOOTHED_SIZE", (0.0, 150.0)),
    (candidates, "_INITIAL_SMOOTHING_BINS", (2.0, 5.0)),
    (modes, "MIN_EXCESS_COUNT", (0.0, 3.0)),
    (modes, "MIN_EXCESS_STANDARD_ERRORS", (0.0, 1.0)),
    (modes, "MIN_DEFICIT_COUNT", (0.0, 5.0)),
    (candidates, "_LINEAR_TAIL_RATE", (0.0, 0.6)),
    (support, "_ESTIMATED_EDGE_COST", (4.0, 9.0)),
]


def generate_variants():
    """Yield a label, and the (module, name, value) of the constant to replace."""
    current = estimator.CANDIDATES
    yield "current constants", (estimator, "CANDIDATES", current)
    for module, name, values in ALTERNATIVES:
        for value in values:
            yield f"{name} = {value} (now {getattr(module, name)})", (module, name, value)
    for index, candidate in enumerate(current):
        for field, step in (("degree_cost", 0.3), ("log_prior", 1.5)):
            for change in (-step, step):
                changed = candidate._replace(**{field: getattr(candidate, field) + change})
                replaced = (*current[:index], changed, *current[index + 1 :])
                yield f"candidate {index}: {field} {change:+}", (estimator, "CANDIDATES", replaced)


def draw_cell(f, n, sample_count, rng):
    """Return `f`, its samples, and their total ISE at the best fixed bandwidths."""
    samples = [f.sample(n, rng) for _ in range(sample_count)]
    return f, samples, sum(lab.ise(x, lab.h_ise(x, f), f) for x in samples)


def measure_cell(f, samples, best_error):
    densities = [bw.fit_density(x) for x in samples]
    error = sum(compute_estimate_ise(d.pdf, x, f) for d, x in zip(densities, samples, strict=True))
    return error / best_error, np.mean([len(density.modes()) for density in densities])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--densities", type=int, default=176)
    parser.add_argument("--samples", type=int, default=4)
    parser.add_argument("--only", default="", help="run the rows whose labels contain this text")
    options = parser.parse_args()
    rng = np.random.default_rng(0)
    densities = [draw_density(seed) for seed in range(options.densities)]
    cells = [[draw_cell(f, n, options.samples, rng) for n in SIZES] for f in densities]
    is_unimodal = np.array([f.name == "single" for f in densities])

    def generate_rows():
        for label, replacement in generate_variants():
            if options.only in label:
                with patch.object(*replacement):
                    results = np.array([[measure_cell(*cell) for cell in row] for row in cells])
                ratios, mode_counts = results.transpose(2, 0, 1)
                means = *np.exp(np.log(ratios).mean(axis=0)), np.exp(np.log(ratios).mean())
                yield label, *means, np.mean(ratios**4) ** 0.25, mode_counts[is_unimodal].mean()

    sizes = (f"n = {n:,}" for n in SIZES)
    print_table(["variant", *sizes, "all", "4th-power mean", "unimodal modes"], generate_rows())


if __name__ == "__main__":
    main()
