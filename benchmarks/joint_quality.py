"""Regret and interval coverage for several variables, beside R's ks on the same samples.

    python benchmarks/joint_quality.py regret [--samples 20] [--ks] [--cache DIRECTORY]
    python benchmarks/joint_quality.py coverage [--samples 100]

Regret is mean ISE over the mean ISE of each sample's best full matrix, less 1.
"""

import argparse
import hashlib
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

import joint_densities as densities
import numpy as np
from markdown_table import print_row
from scipy.optimize import minimize_scalar

import bandwise as bw
from bandwise import lab

GROUPS = {
    "two variables": densities.build_bivariate_densities,
    "two variables, unlike mixtures": densities.build_non_normal_densities,
    "three variables": lambda: densities.build_multivariate_densities(3),
    "four variables": lambda: densities.build_multivariate_densities(4),
}
METHODS = ("auto", "plugin", "lscv", "scott")
_KS_SCRIPT = """
suppressMessages(library(ks))
for (path in commandArgs(TRUE)) {{
  x <- matrix(readBin(path, "double", 1e6), ncol = {p}, byrow = TRUE)
  H <- tryCatch(suppressWarnings({name}(x)), error = function(e) matrix(NaN, {p}, {p}))
  writeBin(as.vector(H), paste0(path, ".{name}"))
}}
"""


def draw_samples(f, name, n, count, seed):
    """The samples of one cell."""
    return [
        f.sample(n, rng=np.random.default_rng([seed, n, i, *name.encode()])) for i in range(count)
    ]


def select_with_ks(name, samples, cache_directory):
    """Return the matrices of the ks selector `name`, reusing results in `cache_directory`."""
    paths = [cache_directory / hashlib.sha256(x.tobytes()).hexdigest()[:20] for x in samples]
    p = samples[0].shape[1]
    for x, path in zip(samples, paths, strict=True):
        x.tofile(path)
    if uncached_paths := [path for path in paths if not path.with_suffix(f".{name}").exists()]:
        script = _KS_SCRIPT.format(p=p, name=name)
        subprocess.run(["Rscript", "-", *uncached_paths], input=script, text=True, check=True)
    matrices = (np.fromfile(path.with_suffix(f".{name}")).reshape(p, p) for path in paths)
    return [(H + H.T) / 2 for H in matrices]


def _compute_regret(samples, matrices, f, min_ise):
    try:
        return (
            np.mean([lab.ise(x, H, f) for x, H in zip(samples, matrices, strict=True)]) / min_ise
            - 1
        )
    except ValueError:  # the selector failed, or gave a singular matrix
        return np.nan


def measure_regret(options, cache_directory):
    """A table of regrets for each group of densities."""
    for group in options.groups:
        peers = ["Hpi", "Hscv", "Hlscv"] if group == "two variables" else ["Hpi"]
        names = [*METHODS, *(peers if options.ks else ())]
        print(
            f"\n## {group}\n\n| density | n | {' | '.join(names)} |\n"
            + "|---" * (len(names) + 2)
            + "|"
        )
        table, is_no_worse = [], []
        for name, f in GROUPS[group]().items():
            for n in (200, 1000):
                samples = draw_samples(f, name, n, options.samples, options.seed)
                min_ise = np.mean([lab.ise(x, lab.h_ise(x, f, matrix="full"), f) for x in samples])
                matrices_by_method = {m: [bw.select(x, m).H for x in samples] for m in METHODS}
                matrices_by_method |= {
                    m: select_with_ks(m, samples, cache_directory) for m in names[len(METHODS) :]
                }
                table.append(
                    [_compute_regret(samples, matrices_by_method[m], f, min_ise) for m in names]
                )
                print_row(name, str(n), *table[-1])
                for x, bandwise_matrix, ks_matrix in zip(
                    samples,
                    matrices_by_method["lscv"],
                    matrices_by_method.get("Hlscv", ()),
                    strict=False,
                ):
                    is_no_worse.append(
                        bw.cv(x, bandwise_matrix) - bw.cv(x, ks_matrix)
                        <= 1e-9 * abs(bw.cv(x, bandwise_matrix))
                    )
        for label, summary in (
            ("mean", np.nanmean),
            ("median", np.nanmedian),
            ("worst", np.nanmax),
        ):
            print_row(f"**{label}**", "", *summary(table, axis=0))
        if is_no_worse:
            print(
                f'\n"lscv" scores no higher than Hlscv on '
                f"{sum(is_no_worse)} of {len(is_no_worse)} samples."
            )


def find_optimal_multiple(x, H, f):
    """The factor on all the bandwidths that minimises this sample's ISE."""
    result = minimize_scalar(
        lambda s: lab.ise(x, H * np.exp(2 * s), f), bounds=(-4, 2), options={"xatol": 2e-3}
    )
    return np.exp(result.x)


def measure_coverage(options):
    """How often the 90% interval holds the best multiple of H, at n = 1,000."""
    for group in options.groups:
        print(f"\n## {group}\n\n| density | {' | '.join(METHODS[:3])} |\n" + "|---" * 4 + "|")
        table = []
        for name, f in GROUPS[group]().items():
            is_covered = defaultdict(list)
            for x in draw_samples(f, name, 1000, options.samples, options.seed):
                for method in METHODS[:3]:
                    bandwidth = bw.select(x, method)
                    low, high = (end[0] / bandwidth.h[0] for end in bandwidth.interval(0.9))
                    is_covered[method].append(
                        low <= find_optimal_multiple(x, bandwidth.H, f) <= high
                    )
            table.append([np.mean(outcomes) for outcomes in is_covered.values()])
            print_row(name, *table[-1])
        print_row("**mean**", *np.mean(table, axis=0))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("table", choices=["regret", "coverage"])
    parser.add_argument("--samples", type=int, default=20, help="for each density and size")
    parser.add_argument("--seed", type=int, default=2)
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--ks", action="store_true", help="also run R's ks, which needs Rscript")
    parser.add_argument("--cache", type=Path, help="an existing directory for ks's results")
    options = parser.parse_args()
    if options.table == "coverage":
        measure_coverage(options)
    else:
        with tempfile.TemporaryDirectory() as directory:
            measure_regret(options, options.cache or Path(directory))


if __name__ == "__main__":
    main()
