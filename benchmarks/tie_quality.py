"""Regret of a selector on tied data, for each cause of ties.

python benchmarks/tie_quality.py [KIND ...] [--samples 20] [--seed 0] [--method auto] [--cells]

ISE is that of the estimate from the tied sample, without its atoms, against the density before the
ties were made. The last column gives the share of samples with each kind of note.
"""

import argparse
from collections import Counter

import numpy as np

import bandwise as bw
from bandwise import lab

SAMPLE_SIZES = (300, 3000, 30_000)
DENSITIES = ("gaussian", "mw2", "mw3", "mw6", "mw8", "claw", "mw12", "gamma", "t3", "lognormal")


def estimate_scale(x):
    return np.subtract(*np.quantile(x, [0.75, 0.25])) / 1.349


def round_to_step(x, step):
    return np.round(x / step) * step


def draw_step(x, rng):
    return estimate_scale(x) / rng.choice([4, 10, 30])


def round_to_random_step(x, rng):
    return round_to_step(x, draw_step(x, rng))


def replace_fraction(x, replacements, fraction, rng):
    return np.where(rng.random(len(x)) < fraction, replacements, x)


def round_to_two_digits(x, rng):
    return round_to_step(x, 10 ** (np.floor(np.log10(np.abs(x))) - 1))


def round_to_logs_of_integers(x, rng):
    scale, median, typical = 2 * estimate_scale(x), np.median(x), rng.choice([15, 50])
    integers = np.round(typical * np.exp(np.minimum((x - median) / scale, 30)))
    return np.where(integers > 0, median + scale * np.log(np.maximum(integers, 1) / typical), x)


def round_to_uneven_bins(x, rng):
    edges = np.cumsum(rng.uniform(0.3, 1.7, 4000)) * estimate_scale(x) / 10
    edges += np.median(x) - edges[2000]
    return ((edges[1:] + edges[:-1]) / 2)[edges[1:-1].searchsorted(x)]


def add_heaping(x, rng):
    step = estimate_scale(x) / rng.choice([10, 20])
    coarse = round_to_step(x, step * rng.choice([5, 10]))
    return replace_fraction(round_to_step(x, step), coarse, 0.3, rng)


def convert_units(x, rng):
    step = estimate_scale(x) / rng.choice([4, 10])
    return round_to_step(round_to_step(x, step), step / rng.choice([1.609, 2.54]))


def favour_endings(x, rng):
    unit = estimate_scale(x) / rng.choice([10, 30])
    endings = rng.choice([0, 0.5, 0.95, 0.99], len(x), p=[0.3, 0.1, 0.2, 0.4])
    return (np.floor(x / unit) + endings - 0.136) * unit  # 0.136 is the mean shift


def repeat_rows(x, rng):
    return np.repeat(x, rng.geometric(1 / 3, len(x)))[: len(x)]


def add_float32_error(x, rng):
    rounded = round_to_random_step(x, rng)
    return replace_fraction(rounded, rounded.astype(np.float32), 0.5, rng)


def add_jitter(x, rng):
    step = draw_step(x, rng)
    uniform = rng.uniform(-1, 1, len(x)) * rng.choice([0.01, 0.25, 0.4])
    jitter = uniform if rng.random() < 0.75 else rng.normal(0, 0.12, len(x))
    return round_to_step(x, step) + step * jitter


def add_stray_values(x, rng):
    """Leave a few rows unrounded, or, one time in three, impute their mean."""
    rounded = round_to_random_step(x, rng)
    if rng.random() < 1 / 3:
        return replace_fraction(rounded, rounded.mean(), 0.003, rng)
    return replace_fraction(rounded, x, rng.choice([0.001, 0.01, 0.05]), rng)


def add_group_offsets(x, rng):
    step = draw_step(x, rng)
    offsets = rng.choice(rng.uniform(0, step, rng.choice([2, 5, 20])), len(x))
    return round_to_step(x - offsets, step) + offsets


def resample_with_weights(density, n, rng):
    """Importance resampling from a proposal that is half `density`, half twice as wide."""
    pool = density.sample(n // rng.choice([1, 3, 10]), rng)
    median = np.median(pool)
    pool = replace_fraction(pool, median + 2 * (pool - median), 0.5, rng)
    target = density.pdf(pool)
    weights = target / (target + density.pdf(median + (pool - median) / 2) / 2)
    return rng.choice(pool, n, p=weights / weights.sum())


def draw_atom(x, rng):
    return np.full(int(len(x) * rng.choice([0.1, 0.5])), rng.choice(x))


def draw_jittered_atom(x, rng):
    atom = draw_atom(x, rng)
    return atom + rng.normal(0, 1e-5 * estimate_scale(x), len(atom))


def draw_many_atoms(x, rng):
    locations = rng.uniform(*np.quantile(x, [0.02, 0.98]), rng.choice([6, 12, 40]))
    return locations.repeat(
        (max(len(x) / 20, 15) * rng.uniform(0.7, 2, len(locations))).astype(int)
    )


def draw_imputed_means(x, rng):
    return np.full(len(x) // 20, x.mean())


def keep_values(x, rng):
    return x


# Each function turns an untied sample into a tied one.
TIE_GENERATORS = {
    "no ties": keep_values,
    "rounding": round_to_random_step,
    "rounding, printed": lambda x, rng: np.round(round_to_step(x, 1 / rng.choice([12, 60])), 3),
    "significant digits": round_to_two_digits,
    "logs of integers": round_to_logs_of_integers,
    "uneven bins": round_to_uneven_bins,
    "mixed precision": lambda x, rng: replace_fraction(np.round(x, 2), np.round(x, 1), 0.5, rng),
    "part rounded": lambda x, rng: replace_fraction(x, round_to_random_step(x, rng), 0.4, rng),
    "heaping": add_heaping,
    "converted units": convert_units,
    "favoured endings": favour_endings,
    "bootstrap": lambda x, rng: rng.choice(x, len(x)),
    "repeated rows": repeat_rows,
    "rounded and repeated": lambda x, rng: repeat_rows(
        round_to_step(x, estimate_scale(x) / rng.choice([10, 100])), rng
    ),
    "rounded and bootstrap": lambda x, rng: rng.choice(
        round_to_step(x, draw_step(x, rng) / 3), len(x)
    ),
    "near-ties": add_float32_error,
    "jitter": add_jitter,
    "stray values": add_stray_values,
    "group offsets": add_group_offsets,
}
# The generator of the continuous part, and that of the rows at atoms.
ATOM_GENERATORS = {
    "point mass": (keep_values, draw_atom),
    "rounded and point mass": (round_to_random_step, draw_atom),
    "heaped and point mass": (add_heaping, draw_atom),
    "repeated and point mass": (repeat_rows, draw_atom),
    "jittered point mass": (keep_values, draw_jittered_atom),
    "mean imputation": (round_to_random_step, draw_imputed_means),
    "many atoms": (keep_values, draw_many_atoms),
}
KINDS = (*TIE_GENERATORS, "weighted resampling", *ATOM_GENERATORS)


def generate_samples(kind, density, n, seed, sample_count):
    """Yield the continuous part of each sample, and the whole sample."""
    rng = np.random.default_rng([seed, n, *density.name.encode()])
    for _ in range(sample_count):
        if kind in ATOM_GENERATORS:
            add_ties, draw_atom_rows = ATOM_GENERATORS[kind]
            x = add_ties(density.sample(n, rng), rng)
            yield x, np.r_[x, draw_atom_rows(x, rng)]
        elif kind in TIE_GENERATORS:
            x = TIE_GENERATORS[kind](density.sample(n, rng), rng)
            yield x, x
        else:
            x = resample_with_weights(density, n, rng)
            yield x, x


def measure_regret(kind, density, n, options, note_counts):
    errors = np.zeros(2)
    for continuous, x in generate_samples(kind, density, n, options.seed, options.samples):
        result = bw.select(x, options.method)
        note_counts.update({note.kind for note in result.notes})
        bandwidths = np.array([result.h, lab.h_ise(continuous, density)])
        errors += lab.ise(continuous, bandwidths, density)
    return errors[0] / errors[1] - 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=KINDS)
    parser.add_argument("--samples", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--method", default="auto")
    parser.add_argument("--cells", action="store_true", help="print each density's regret too")
    options = parser.parse_args()
    print("| ties | n = 300 | 3,000 | 30,000 | mean | worst cell | notes |\n" + "|---" * 7 + "|")
    densities = lab.densities(DENSITIES)
    for kind in options.kinds:
        note_counts = Counter()
        regrets = np.array(
            [
                [measure_regret(kind, density, n, options, note_counts) for density in densities]
                for n in SAMPLE_SIZES
            ]
        )
        figures = " | ".join(f"{v:.2f}" for v in (*regrets.mean(1), regrets.mean(), regrets.max()))
        notes = ", ".join(
            f"{note_kind} {count / regrets.size / options.samples:.0%}"
            for note_kind, count in note_counts.most_common()
        )
        print(f"| {kind} | {figures} | {notes} |", flush=True)
        if options.cells:
            print(regrets.round(2))


if __name__ == "__main__":
    main()
