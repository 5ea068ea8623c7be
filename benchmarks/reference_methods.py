"""Each named method against its reference implementation, on a fine grid.

python benchmarks/reference_methods.py

Needs Rscript on the path, with ks and KernSmooth, and the Python package kde-diffusion.
"""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
from kde_diffusion import kde1d
from scipy import optimize, special, stats

import bandwise as bw

SAMPLERS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "bimodal": lambda rng, n: rng.normal(size=n) + 4 * rng.integers(0, 2, n),
    "skewed": lambda rng, n: rng.gamma(2, size=n),
    "heavy": lambda rng, n: rng.standard_t(4, n),
}
R_EXPRESSIONS = {
    "sj": "bw.SJ(x, nb = 50000L, tol = 1e-7)",
    "bcv": "bw.bcv(x, nb = 50000L, tol = 1e-7)",
    "plugin": "KernSmooth::dpik(x, gridsize = 20001L, truncate = FALSE)",
    "scv": "ks::hscv(x, bgridsize = 32001)",
    "silverman": "bw.nrd0(x)",
}


def select_in_r(samples):
    """One row for each sample, with one column for each of `IN_R`."""
    with tempfile.TemporaryDirectory() as directory:
        lines = (" ".join(map(repr, x.tolist())) + "\n" for x in samples)
        Path(directory, "x").write_text("".join(lines))
        code = (
            'for (line in readLines("x")) { x <- scan(text = line, quiet = TRUE); '
            f"cat(suppressWarnings(c({', '.join(R_EXPRESSIONS.values())})), fill = 999) }}"
        )
        output = subprocess.check_output(["Rscript", "-e", code], cwd=directory, text=True)
    return np.loadtxt(output.splitlines())


def select_by_likelihood(x):
    squares = (x[:, None] - x) ** 2 + np.diag(np.full(len(x), np.inf))

    def compute_loss(h):
        return np.log(h) - special.logsumexp(-squares / (2 * h * h), axis=1).mean()

    return optimize.minimize_scalar(compute_loss, bounds=(0.02 * x.std(), 2 * x.std())).x


def main():
    samples = {
        f"{name}, n = {n}": sampler(np.random.default_rng(n), n)
        for name, sampler in SAMPLERS.items()
        for n in (100, 700, 5000)
    }
    relative_errors = {}
    for (label, x), row in zip(samples.items(), select_in_r(samples.values()), strict=True):
        references = dict(zip(R_EXPRESSIONS, row, strict=True))
        references["scott"] = stats.gaussian_kde(x).covariance.item() ** 0.5
        references["isj"] = kde1d(x, 2**15, (x.min() - np.ptp(x), x.max() + np.ptp(x)))[2]
        if len(x) <= 1000:
            references["mlcv"] = select_by_likelihood(x)
        for method, h in references.items():
            relative_errors.setdefault(method, []).append(
                (abs(bw.select(x, method).h / h - 1), label)
            )
    for method, errors in relative_errors.items():
        max_error, label = max(errors)
        print(f"{method:10} maximum error {max_error:.3%} of {len(errors)} samples ({label})")


if __name__ == "__main__":
    main()
