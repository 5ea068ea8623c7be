"""The overhead of each adapter over the call that it wraps, at n = 100,000. Target: under 10%."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from harness import Benchmark
from scipy.stats import gaussian_kde

import bandwise as bw
from bandwise._data import to_dataset
from bandwise._kernels import GAUSSIAN
from bandwise._selection.multivariate.pipeline import select_multivariate
from bandwise.sklearn import KernelDensity

TARGET = 1 / 1.1


def generate_benchmarks(n: int = 100_000) -> Iterator[Benchmark]:
    rng = np.random.default_rng(0)
    x, w, rows = rng.normal(size=n), rng.gamma(2, size=n), rng.normal(size=(n, 2))
    adapter = bw.bw_method()
    for name, weights in (("", None), (", weighted", w)):
        scipy_kde = gaussian_kde(x, weights=weights)
        wrapped_call = {"select": lambda weights=weights: bw.select(x, weights=weights).h}
        yield Benchmark(f"bw_method{name}", partial(adapter, scipy_kde), wrapped_call, TARGET)
    wrapped_call = {
        "select": lambda: select_multivariate(
            to_dataset(rows), "auto", GAUSSIAN, "covariance", "auto"
        )
    }
    yield Benchmark(
        "bw_method, p = 2", partial(adapter, gaussian_kde(rows.T)), wrapped_call, TARGET
    )
    for X in (x[:, None], rows):
        yield Benchmark(
            f"KernelDensity fit and score, p = {X.shape[1]}",
            lambda X=X: KernelDensity().fit(X).score(X),
            {"kde and logpdf": lambda X=X: bw.kde(X).logpdf(X.squeeze()).sum()},
            TARGET,
        )
