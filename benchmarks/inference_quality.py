"""False-positive rates, power and coverage of the tests and intervals, at level 0.95.

python benchmarks/inference_quality.py TABLE [--samples 400] [--r-samples 0] [--only PATTERN]

TABLE is mode-size, mode-power, compare-size, compare-power or coverage. With --r-samples, R's
multimode::modetest or ks::kde.test also runs, on that many of the samples of each row.
"""

import argparse
import re
import subprocess
import tempfile
import warnings
from pathlib import Path

import diptest
import numpy as np
from markdown_table import print_table
from scipy import stats
from scipy.signal import lfilter

import bandwise as bw
from bandwise import lab

ALPHA = 0.05
R_LOOP = """
set.seed(0)
for (line in readLines(commandArgs(TRUE)[1])) {{
  samples <- lapply(strsplit(line, ";")[[1]], function(text) scan(text = text, quiet = TRUE))
  cat(suppressWarnings({expression}), "\\n")
}}
"""
MODETEST = "multimode::modetest(samples[[1]], B = 100)$p.value"
MAX_MODETEST_ROWS = 200  # it takes seconds for each larger sample
KDE_TEST = "ks::kde.test(samples[[1]], samples[[2]])$pvalue"


def build_step_quantiles(probabilities, positions):
    return lambda u: np.interp(u, probabilities, positions)


# Unimodal distributions, as quantile functions.
UNIMODAL = {
    "normal": stats.norm.ppf,
    "uniform": stats.uniform.ppf,
    "exponential": stats.expon.ppf,
    "lognormal": stats.lognorm(1).ppf,
    "Cauchy": stats.cauchy.ppf,
    "gamma(2)": stats.gamma(2).ppf,
    "trapezoid": stats.trapezoid(0.25, 0.75).ppf,
    "flat top": stats.gennorm(6).ppf,
    "spike on a plateau": build_step_quantiles([0, 0.1, 1], [0, 0.001, 1]),
    "shoulder": build_step_quantiles([0, 0.08, 0.45, 0.9, 1], [0, 1, 2, 4, 6]),
}
MULTIMODAL = {
    **{lab.MARRON_WAND[k - 1]: lab.marron_wand(k) for k in (6, 8, 9, 10, 12, 13, 14)},
    "50:50, 3.5 sd apart": lab.NormalMixture([1, 1], [0, 3.5], [1, 1]),
    "80:20, 4 sd apart": lab.NormalMixture([4, 1], [0, 4], [1, 1]),
    "5% bump in the tail": lab.NormalMixture([19, 1], [0, 3.5], [1, 0.3**2]),
    "10% spike": lab.NormalMixture([9, 1], [0, 1.5], [1, 0.1**2]),
}


def draw_autoregressive(rng, n, rho):
    """Return uniform variables whose normal scores are a stationary AR(1) series."""
    innovations = rng.normal(size=n) * np.r_[1, np.full(n - 1, np.sqrt(1 - rho * rho))]
    return stats.norm.cdf(lfilter([1], [1, -rho], innovations))


def draw_metropolis(rng, n):
    """Return uniform variables from a random-walk Metropolis chain on the normal density."""
    state, chain = rng.normal(), []
    for step, log_uniform in zip(rng.normal(size=n), np.log(rng.random(n)), strict=True):
        if log_uniform < (state**2 - (state + step) ** 2) / 2:
            state += step
        chain.append(state)
    return stats.norm.cdf(chain)


def draw_rows(kind, quantile_function, n, rng):
    """Return n rows of this kind, and their weights or None."""
    u, weights = rng.random(n), None
    if kind.startswith("AR"):
        u = draw_autoregressive(rng, n, float(kind[3:-1]))
    elif kind == "Metropolis":
        u = draw_metropolis(rng, n)
    elif kind == "weighted":
        weights = rng.lognormal(0, 1, n)
    elif kind == "oversampled":  # the upper tail is sampled 7 times as densely as the lower
        u = (np.sqrt(1 + 48 * u) - 1) / 6
        weights = 1 / (1 + 6 * u)
    elif "repeated" in kind:
        u = u[: n // 5].repeat(5)[rng.permutation(n)]
    elif kind == "resampled":
        u = rng.choice(u[: n // 3], n)
    x = quantile_function(u)
    step = float(np.subtract(*quantile_function(np.array([0.75, 0.25])))) / 16
    if kind == "finely rounded":
        step /= 20
    if kind == "heaped":
        step = step * rng.choice([1, 5, 10], n, p=[0.6, 0.25, 0.15])
    if "rounded" in kind or kind == "heaped":
        x = (np.round(x / step) * step).round(12)
    if kind == "atom":
        x[rng.random(n) < 0.3] = quantile_function(0.7)
    return x, weights


ROW_KINDS = (
    "independent",
    "rounded",
    "finely rounded",
    "heaped",
    "atom",
    "weighted",
    "oversampled",
    "repeated",
    "resampled",
    "rounded, repeated",
    "AR(0.5)",
    "AR(0.9)",
    "AR(0.97)",
    "Metropolis",
)


def run_r_test(expression, samples):
    """Return the rejection rate of an R test over `samples`, each a tuple of arrays."""
    if not samples:
        return np.nan
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "samples")
        lines = (";".join(" ".join(map(repr, x.tolist())) for x in each) for each in samples)
        path.write_text("\n".join(lines) + "\n")
        script = R_LOOP.format(expression=expression)
        output = subprocess.check_output(["Rscript", "-", path], input=script, text=True)
    return np.mean(np.array(output.split(), float) < ALPHA)


def format_rates(*rates):
    return ["" if np.isnan(rate) else f"{100 * rate:.1f}" for rate in rates]


def generate_rngs(options, *key):
    return (np.random.default_rng([i, *repr(key).encode()]) for i in range(options.samples))


def select_rows(options, names):
    return [name for name in names if re.search(options.only, name)]


def compute_mode_rates(options, samples):
    """Return how often bandwise, the dip test and modetest report a second mode."""
    return (
        np.mean([bw.find_modes(x).count > 1 for x in samples]),
        np.mean([diptest.diptest(x)[1] < ALPHA for x in samples]),
        run_r_test(
            MODETEST, [(x,) for x in samples[: options.r_samples] if len(x) <= MAX_MODETEST_ROWS]
        ),
    )


def measure_mode_size(options):
    def generate_density_rows():
        for name in select_rows(options, UNIMODAL):
            for n in options.sizes:
                samples = [UNIMODAL[name](rng.random(n)) for rng in generate_rngs(options, name, n)]
                yield name, f"{n:,}", *format_rates(*compute_mode_rates(options, samples))

    def compute_rate(kind, name, n):
        rows = (
            draw_rows(kind, UNIMODAL[name], n, rng) for rng in generate_rngs(options, kind, name, n)
        )
        return np.mean([bw.find_modes(x, weights=weights).count > 1 for x, weights in rows])

    print_table(["density", "n", "bandwise", "dip", "modetest"], generate_density_rows())
    cells = [(name, n) for name in ("uniform", "lognormal") for n in options.sizes]
    print_table(
        ["rows", *(f"{name}, {n:,}" for name, n in cells)],
        (
            (kind, *format_rates(*(compute_rate(kind, *cell) for cell in cells)))
            for kind in select_rows(options, ROW_KINDS[1:])
        ),
    )


def generate_rows_with_mean(cases, compute_rates):
    all_rates = []
    for name, n in cases:
        all_rates.append(compute_rates(name, n))
        yield name, f"{n:,}", *format_rates(*all_rates[-1])
    for size in dict.fromkeys(n for _, n in cases):
        rates = [rates for rates, (_, n) in zip(all_rates, cases, strict=True) if n == size]
        yield "**mean**", f"{size:,}", *format_rates(*np.mean(rates, axis=0))


def measure_mode_power(options):
    def compute_rates(name, n):
        samples = [MULTIMODAL[name].sample(n, rng) for rng in generate_rngs(options, name, n)]
        return compute_mode_rates(options, samples)

    cases = [(name, n) for name in select_rows(options, MULTIMODAL) for n in options.sizes]
    header = ["density", "n", "bandwise", "dip", "modetest"]
    print_table(header, generate_rows_with_mean(cases, compute_rates))


def measure_compare_size(options):
    designs = [(20, 20), (500, 500), (200, 2000)]

    def compute_rate(kind, sizes):
        rejections = []
        for rng in generate_rngs(options, kind, sizes):
            rows = [draw_rows(kind, UNIMODAL["gamma(2)"], n, rng) for n in sizes]
            samples, weights = zip(*rows, strict=True)
            rejections.append(bw.compare_densities(*samples, weights=weights).pvalue < ALPHA)
        return np.mean(rejections)

    def compute_rates(kind):
        # A few dozen rows of a series or of repeats amount to a handful of observations.
        is_small_allowed = not re.search("AR|Metropolis|repeated|resampled", kind)
        return [
            compute_rate(kind, s) if is_small_allowed or min(s) > 30 else np.nan for s in designs
        ]

    print_table(
        ["rows", *(f"{m:,} and {n:,}" for m, n in designs)],
        ((kind, *format_rates(*compute_rates(kind))) for kind in select_rows(options, ROW_KINDS)),
    )


def replace_fraction(rng, x, fraction, values):
    return np.where(rng.random(len(x)) < fraction, values, x)


def draw_changed_pair(name, n, rng):
    """Return two samples whose difference shrinks with n, so that the power stays moderate."""
    x, y = rng.normal(size=(2, n))
    unit, noise = (200 / n) ** 0.5, rng.normal(size=n)
    if name == "shift":
        y = y + 0.25 * unit
    elif name == "shift of skewed data":
        x, y = np.exp(x), np.exp(y) + 0.2 * unit
    elif name == "scale":
        y = y * (1 + 0.25 * unit)
    elif name == "bump on the slope":
        y = replace_fraction(rng, y, 0.08 * unit, 1 + 0.05 * noise)
    elif name == "bump in the tail":
        y = replace_fraction(rng, y, 0.05 * unit**1.5, 3 + 0.2 * noise)
    elif name == "heavier tail":
        y = replace_fraction(rng, y, 0.12 * unit**1.5, 4 * noise)
    elif name == "changed atom":
        x, y = replace_fraction(rng, x, 0.1, 0.0), replace_fraction(rng, y, 0.1 + 0.09 * unit, 0.0)
    elif name == "changed atom at a bound":
        x, y = np.exp(x), np.exp(y)
        x, y = replace_fraction(rng, x, 0.2, 0.0), replace_fraction(rng, y, 0.2 + 0.11 * unit, 0.0)
    return x, y


CHANGES = (
    "shift",
    "shift of skewed data",
    "scale",
    "bump on the slope",
    "bump in the tail",
    "heavier tail",
    "changed atom",
    "changed atom at a bound",
)


def has_wrong_sign(comparison, population):
    """Return whether an interval's sign contradicts two large, sorted samples."""
    low, high = comparison.intervals.T
    x_counts, y_counts = (x.searchsorted(high, "right") - x.searchsorted(low) for x in population)
    return np.any(np.sign(x_counts - y_counts) != comparison.sign)


def measure_compare_power(options):
    def compute_rates(name, n):
        pairs = [draw_changed_pair(name, n, rng) for rng in generate_rngs(options, name, n)]
        population = np.sort(
            np.concatenate(
                [draw_changed_pair(name, n, np.random.default_rng(i)) for i in range(10**6 // n)],
                axis=1,
            )
        )
        comparisons = [bw.compare_densities(*pair) for pair in pairs]
        return (
            np.mean([comparison.pvalue < ALPHA for comparison in comparisons]),
            np.mean([stats.ks_2samp(*pair, method="asymp").pvalue < ALPHA for pair in pairs]),
            np.mean([stats.anderson_ksamp(pair).pvalue < ALPHA for pair in pairs]),
            run_r_test(KDE_TEST, pairs[: options.r_samples]),
            np.mean([has_wrong_sign(comparison, population) for comparison in comparisons]),
        )

    warnings.filterwarnings("ignore", category=UserWarning)  # anderson_ksamp caps its p-values
    cases = [(name, n) for name in select_rows(options, CHANGES) for n in options.sizes]
    header = ["change", "n", "bandwise", "KS", "AD", "kde.test", "a wrong sign"]
    print_table(header, generate_rows_with_mean(cases, compute_rates))


def measure_coverage(options):
    distribution, q = stats.lognorm(1), np.array([0.5, 0.9, 0.99])
    quantiles = distribution.ppf(q)

    def compute_coverage(kind, n):
        is_covered = []
        for rng in generate_rngs(options, kind, n):
            x, weights = draw_rows(kind, distribution.ppf, n, rng)
            density = bw.kde(x, weights=weights)
            _, low, high = density.estimate_quantile(q)
            _, min_tail, max_tail = density.estimate_probability(quantiles, None)
            is_covered.append(
                np.r_[
                    (low <= quantiles) & (quantiles <= high),
                    (min_tail <= 1 - q) & (1 - q <= max_tail),
                ]
            )
        return format_rates(*np.mean(is_covered, axis=0))

    kinds = [
        kind
        for kind in select_rows(options, ROW_KINDS)
        if not re.search("rounded|heaped|atom", kind)
    ]
    print_table(
        ["rows", "n", "p50", "p90", "p99", "P(X > p50)", "P(X > p90)", "P(X > p99)"],
        ((kind, f"{n:,}", *compute_coverage(kind, n)) for kind in kinds for n in options.sizes),
    )


TABLES = {
    "mode-size": measure_mode_size,
    "mode-power": measure_mode_power,
    "compare-size": measure_compare_size,
    "compare-power": measure_compare_power,
    "coverage": measure_coverage,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("--samples", type=int, default=400)
    parser.add_argument("--r-samples", type=int, default=0)
    parser.add_argument("--sizes", type=int, nargs="+")
    parser.add_argument("--only", default="", help="run the rows whose name matches this pattern")
    options = parser.parse_args()
    options.sizes = options.sizes or (
        [1000, 10_000] if options.table == "coverage" else [200, 1000]
    )
    TABLES[options.table](options)
