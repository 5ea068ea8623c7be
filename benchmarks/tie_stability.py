"""Stability of the default bandwidth on real columns, under two small perturbations.

python benchmarks/tie_stability.py DIRECTORY [--trials 10] [--pairs 12] [--seed 0]

Reads every numeric column of the CSV files in DIRECTORY, and pairs of adjacent columns. A trial
drops 2% of the rows, or stores half of them as float32. It is stable if each bandwidth changes by
less than 25%, and a collapse if one falls below a third. Only unstable inputs are listed.
"""

import argparse
from itertools import chain, pairwise, zip_longest
from pathlib import Path

import numpy as np
import pandas as pd
from markdown_table import print_table

import bandwise as bw

MAX_STABLE_CHANGE, COLLAPSE_RATIO = 0.25, 1 / 3
MIN_PAIR_LEVELS = 20  # a column with fewer distinct values is a category, and is not paired


def drop_rows(x, rng):
    return np.delete(x, rng.choice(len(x), max(len(x) // 50, 1), replace=False), axis=0)


def store_half_as_float32(x, rng):
    rows, perturbed = rng.permutation(len(x))[: len(x) // 2], x.copy()
    perturbed[rows] = x[rows].astype(np.float32)
    return perturbed


PERTURBATIONS = {"drop 2%": drop_rows, "half float32": store_half_as_float32}


def read_inputs(directory, pair_count):
    """Return the columns and the pairs, as lists of (label, array). Pairs cycle over the files."""
    columns, pairs_by_file = [], []
    for path in sorted(directory.glob("*.csv")):
        frame = pd.read_csv(path).select_dtypes("number").astype(float)
        columns += [(f"{path.stem}: {name}", frame[name].dropna().to_numpy()) for name in frame]
        names = frame.columns[frame.nunique() >= MIN_PAIR_LEVELS]
        pairs_by_file.append(
            [
                (f"{path.stem}: {a}, {b}", frame[[a, b]].dropna().to_numpy())
                for a, b in pairwise(names)
            ]
        )
    pairs = [pair for pair in chain.from_iterable(zip_longest(*pairs_by_file)) if pair]
    return columns, pairs[:pair_count]


def measure_ratios(x, perturb, options):
    """Return the smallest and the largest ratio of a perturbed bandwidth to the original."""
    rng, h = np.random.default_rng(options.seed), bw.select(x).h
    ratios = [np.atleast_1d(bw.select(perturb(x, rng)).h / h) for _ in range(options.trials)]
    return np.min(ratios, axis=1), np.max(ratios, axis=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--trials", type=int, default=10)
    parser.add_argument("--pairs", type=int, default=12)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    totals, unstable = [], []
    for group, inputs in zip(
        ("columns", "pairs"), read_inputs(options.directory, options.pairs), strict=True
    ):
        for name, perturb in PERTURBATIONS.items() if inputs else ():
            stable_count = collapse_count = 0
            for label, x in inputs:
                low, high = measure_ratios(x, perturb, options)
                is_stable = (low > 1 - MAX_STABLE_CHANGE) & (high < 1 + MAX_STABLE_CHANGE)
                stable_count += is_stable.sum()
                collapse_count += (low < COLLAPSE_RATIO).sum()
                if not is_stable.all():
                    unstable.append(
                        (
                            label,
                            name,
                            f"{is_stable.mean():.0%}",
                            f"{low.min():.2f}",
                            f"{high.max():.2f}",
                        )
                    )
            stable_fraction = stable_count / (len(inputs) * options.trials)
            totals.append(
                (f"{len(inputs)} {group}", name, f"{stable_fraction:.1%}", str(collapse_count))
            )
    print_table(("inputs", "perturbation", "stable", "collapses"), totals)
    print_table(("input", "perturbation", "stable", "least ratio", "greatest ratio"), unstable)


if __name__ == "__main__":
    main()
