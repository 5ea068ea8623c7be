"""A Monte Carlo check of Theorems 2.1 and 2.2, and of Remarks 2.1 to 2.4."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bandwise._errors import BandwiseError
from bandwise._kernels import GAUSSIAN, get_kernel
from bandwise._parallel import map_parallel
from bandwise._types import Floats
from bandwise.lab._catalog import DensityLike, density
from bandwise.lab._exact_errors import h_mise
from bandwise.lab._formatting import convert_to_json_value, format_table
from bandwise.lab._replication_plots import plot_limit_distributions
from bandwise.lab._simulation import SampleResult, Simulation
from bandwise.lab._validation import resolve_seed, validate_integer
from bandwise.theory import Limits, limits

_MAX_SAMPLE_SIZE = 10**12  # beyond this, rounding error is comparable to 1 / n
_MAX_REPLICATIONS = 10**7
_BATCH_SIZE = 50  # one random stream for each batch, so results ignore the thread count
_MIN_THREADED_CELLS = 1 << 13  # below this, threads mostly wait for the GIL


class Statistic(NamedTuple):
    """A simulated statistic, its Monte Carlo standard error, and the paper's limit or NaN."""

    meaning: str
    source: str
    observed: float
    error: float
    limit: float


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Replication:
    """Simulated samples of one size, beside the paper's limits.

    Attributes:
        density: The density's name.
        n: The sample size.
        seed: The seed, which repeats the run.
        limits: The paper's constants for this density and kernel.
        h0: The exact minimiser of MISE.
        h_ise: Each sample's minimiser of ISE.
        h_cv: Each sample's minimiser of cross-validation.
        h_plugin: Each sample's two-stage plug-in bandwidth. NaN unless p = 1 and the order is 2.
        excess_h0: n (ISE(h0) - ISE(h_ISE)) for each sample.
        excess_cv: The same for h_cv.
        excess_plugin: The same for h_plugin.
        at_edge: Whether the sample's h_ISE or h_cv lay at an end of the range searched.
    """

    density: str
    n: int
    seed: int
    limits: Limits
    h0: float
    h_ise: Floats
    h_cv: Floats
    h_plugin: Floats
    excess_h0: Floats
    excess_cv: Floats
    excess_plugin: Floats
    at_edge: np.ndarray

    def __post_init__(self) -> None:
        for name in SampleResult._fields:
            getattr(self, name).setflags(write=False)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self.__post_init__()

    @property
    def u(self) -> Floats:
        """n^r (h_ISE - h0) for each sample, where r is `limits.rate`."""
        return self.n**self.limits.rate * (self.h_ise - self.h0)

    @property
    def v(self) -> Floats:
        """n^r (h_cv - h_ISE) for each sample."""
        return self.n**self.limits.rate * (self.h_cv - self.h_ise)

    @property
    def statistics(self) -> dict[str, Statistic]:
        """The simulated statistics, keyed by the names that their limits have in `limits`."""
        limit_law, u, v = self.limits, self.u, self.v
        statistics = {
            "var_ise": (
                "Var n^r (h_ISE - h0)",
                "Theorem 2.1",
                *_estimate_variance(u),
                limit_law.var_ise,
            ),
            "var_cv": (
                "Var n^r (h_cv - h_ISE)",
                "Theorem 2.1",
                *_estimate_variance(v),
                limit_law.var_cv,
            ),
            "correlation": (
                "their correlation",
                "Remark 2.3",
                *_estimate_correlation(u, v),
                limit_law.correlation,
            ),
            "var_cv_h0": (
                "Var n^r (h_cv - h0)",
                "Remark 2.3",
                *_estimate_variance(u + v),
                limit_law.var_cv_h0,
            ),
        }
        for name, source, limit in (
            ("h0", "Theorem 2.2", limit_law.sigma0_sq / (2 * limit_law.c3)),
            ("cv", "Theorem 2.2", limit_law.sigmac_sq / (2 * limit_law.c3)),
            ("plugin", "Remark 2.4", math.nan),
        ):
            excess, h = getattr(self, f"excess_{name}"), name if name == "h0" else f"h_{name}"
            if not np.isnan(excess[0]):
                meaning = f"mean n (ISE({h}) - ISE(h_ISE))"
                statistics[f"excess_{name}"] = (meaning, source, *_estimate_mean(excess), limit)
        win_probability = _estimate_mean(self.excess_h0 > self.excess_cv)
        statistics["p_cv_wins"] = (
            "P{ISE(h0) > ISE(h_cv)}",
            "Remark 2.4",
            *win_probability,
            limit_law.p_cv_wins,
        )
        return {name: Statistic(*statistic) for name, statistic in statistics.items()}

    @property
    def title(self) -> str:
        """The density, the kernel and the sample size."""
        return f"{self.density}, {self.limits.kernel} kernel, n = {self.n:,}"

    def plot(self) -> Any:
        """A matplotlib figure of the simulated laws, with the limit laws drawn over them."""
        return plot_limit_distributions(self)

    def to_dict(self) -> dict[str, Any]:
        """The settings and the statistics, ready for JSON."""
        settings = {key: getattr(self, key) for key in ("density", "n", "seed", "h0")}
        keys = ("kernel", "p", "order", "rate", "meets_2_1", "meets_2_7")
        settings |= {key: getattr(self.limits, key) for key in keys}
        counts = {"replications": len(self.h_ise), "at_edge": self.at_edge.sum()}
        return convert_to_json_value(settings | counts | {"statistics": self.statistics})

    def __repr__(self) -> str:
        rows = [["", "", "observed", "MC error", "limit"]]
        for statistic in self.statistics.values():
            limit = "" if math.isnan(statistic.limit) else f"{statistic.limit:#.4g}"
            numbers = [f"{statistic.observed:#.4g}", f"{statistic.error:#.2g}", limit]
            rows.append([statistic.source, statistic.meaning, *numbers])
        heading = (
            f"{self.title}: {len(self.h_ise):,} replications, h0 = {self.h0:.5g}, "
            f"r = {self.limits.rate:.3g}"
        )
        edge_count = self.at_edge.sum()
        footer = (
            f"\nSamples with a minimum at an end of the range searched: {edge_count}"
            if edge_count
            else ""
        )
        return f"{heading}\n{format_table(rows, text_columns=2)}{footer}"


def replicate(
    f: DensityLike = "gaussian",
    n: float = 1_000_000,
    replications: int = 1_000,
    *,
    kernel: str = "gaussian",
    seed: int | None = 0,
    progress: Callable[[int], Any] | None = None,
) -> Replication:
    """Simulate samples of size `n` from `f`, and set h_ISE and h_cv beside the paper's limits.

    Each sample is drawn as counts on a fine lattice, and goes through the criterion and search
    that `select` uses. So a replication costs one FFT, whose size grows only like 1 / h0 an axis.

    Args:
        f: A known density, the name of one, or a frozen scipy distribution. It must be smooth
            enough for `theory.limits`.
        n: The sample size, up to 1e12.
        replications: The number of samples.
        kernel: The kernel's name. For several variables it must be "gaussian".
        seed: The seed of the random counts.
        progress: Called with the number of replications just finished.

    Examples:
        >>> run = replicate("gaussian", 1e10, replications=200)
        >>> figure = run.statistics["correlation"]
        >>> round(figure.limit, 3), abs(figure.observed - figure.limit) < 4 * figure.error
        (-0.854, True)
    """
    f, kernel_function, seed = density(f), get_kernel(kernel), resolve_seed(seed)
    n, replications = validate_integer("n", n, 2), validate_integer("replications", replications, 2)
    if n > _MAX_SAMPLE_SIZE or replications > _MAX_REPLICATIONS:
        raise BandwiseError(
            f"n is {n:,} and replications is {replications:,}, but the limits are "
            f"{_MAX_SAMPLE_SIZE:,} and {_MAX_REPLICATIONS:,}. Use smaller values."
        )
    if f.p > 1 and kernel_function is not GAUSSIAN:
        raise BandwiseError(
            f"kernel={kernel_function.name!r} is not isotropic, which a replication in {f.p} "
            'dimensions requires. Use kernel="gaussian".'
        )
    limit_law, h0 = (
        limits(f, kernel=kernel_function.name),
        h_mise(n, f, kernel=kernel_function.name),
    )
    simulation = Simulation(f, n, kernel_function, limit_law, h0)

    def simulate_batch(start: int) -> Floats:
        rng = np.random.default_rng([seed, start])
        return np.array(
            [simulation.simulate_sample(rng) for _ in range(min(_BATCH_SIZE, replications - start))]
        )

    batches = []
    map_batches = map_parallel if simulation.cell_probabilities.size > _MIN_THREADED_CELLS else map
    for batch in map_batches(simulate_batch, range(0, replications, _BATCH_SIZE)):
        batches.append(batch)
        if progress:
            progress(len(batch))
    columns: dict[str, Any] = dict(
        zip(SampleResult._fields, np.concatenate(batches).T, strict=True)
    )
    columns["at_edge"] = columns["at_edge"].astype(bool)
    return Replication(density=f.name, n=n, seed=seed, limits=limit_law, h0=h0, **columns)


def _estimate_mean(values: np.ndarray) -> tuple[float, float]:
    return float(values.mean()), float(values.std(ddof=1)) / math.sqrt(len(values))


def _estimate_variance(values: Floats) -> tuple[float, float]:
    return _estimate_mean((values - values.mean()) ** 2 * len(values) / (len(values) - 1))


def _estimate_correlation(u: Floats, v: Floats) -> tuple[float, float]:
    """The standard error comes from the influence function, so it assumes no normality."""
    a, b = ((z - z.mean()) / (z.std() or 1.0) for z in (u, v))
    correlation = float((a * b).mean())
    return correlation, _estimate_mean(a * b - correlation * (a * a + b * b) / 2)[1]
