"""Score bandwidth selectors and whole estimators by their ISE relative to the ISE at h_ISE."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, cast

import numpy as np

from bandwise._api import fit_density, select
from bandwise._errors import BandwiseError, get_named_option
from bandwise._kernels import GAUSSIAN, Kernel, get_kernel
from bandwise._selection.univariate.selectors import SELECTORS
from bandwise._types import Floats
from bandwise.lab import _catalog
from bandwise.lab._arguments import (
    get_bandwidth_factor,
    get_univariate_bandwidths,
    resolve_kernel,
    validate_matrix_form,
)
from bandwise.lab._catalog import DensityLike
from bandwise.lab._comparison_result import Comparison, Failure
from bandwise.lab._estimator_error import compute_estimate_ise, get_pdf_function
from bandwise.lab._known_density import KnownDensity, NormalMixture
from bandwise.lab._multivariate import MultivariateIse
from bandwise.lab._univariate import UnivariateIse
from bandwise.lab._validation import resolve_seed, validate_integer

Selector = Callable[[Floats], Any]
# For one sample: the optimal (h, ISE), and a function from a selector's result to its (h, ISE).
_Scorer = tuple[tuple[float, float], Callable[[Any], tuple[float, float]]]

_MAX_SAMPLE_SIZE = 10**8
_MAX_RESULT_COUNT = 10**8


def compare(
    selectors: Mapping[str, Selector | str] | Iterable[Selector | str],
    *,
    densities: DensityLike | Iterable[DensityLike] = "marron-wand",
    sizes: Iterable[float] | float = (100, 1_000, 10_000),
    samples: int = 100,
    seed: int | None = 0,
    kernel: str = "gaussian",
    matrix: str | None = None,
    progress: Callable[[int], Any] | None = None,
) -> Comparison:
    """Run selectors or estimators on the same samples, and score each against h_ISE.

    One that raises an error or returns no usable result is counted as failing, and is scored as if
    it gave no estimate. Besides the selectors, each sample costs one `h_ise`.

    Args:
        selectors: Method names such as "lscv", "adaptive" for `fit_density`, and functions of a
            sample: in a list, or in a mapping from the names to show. A function returns a number
            or a `Bandwidth`, or a whole estimate: a density function, or an object with a `pdf`.
        densities: A set's name ("marron-wand", "non-normal" or "all"), or a list of known
            densities, names and frozen scipy distributions.
        sizes: The sample sizes.
        samples: The number of samples for each density and size.
        seed: With a density's name and the size, it fixes the samples.
        kernel: The kernel's name.
        matrix: For several variables, the form of the best bandwidth, which named methods also
            take. By default "full" for the Gaussian kernel, and otherwise "diagonal".
        progress: Called with the number of samples just finished.

    Examples:
        >>> rule = lambda x: 1.06 * x.std() * len(x) ** -0.2
        >>> result = compare({"rule": rule}, densities=["claw"], sizes=[1000], samples=10)
        >>> result.regret("rule").value > 3, result.failed("rule")
        (True, 0)
    """
    kernel_function, known_densities = get_kernel(kernel), _catalog.densities(densities)
    size_values = sizes if isinstance(sizes, Iterable) else [sizes]
    sample_sizes = tuple(
        dict.fromkeys(validate_integer("Each of sizes", n, 2) for n in size_values)
    )
    samples, seed = validate_integer("samples", samples, 1), resolve_seed(seed)
    default_form = "full" if kernel_function is GAUSSIAN else "diagonal"
    form = validate_matrix_form(
        matrix or default_form, max((f.p for f in known_densities), default=1), kernel_function
    )
    named_selectors = _resolve_selectors(selectors, kernel_function, form)
    shape = (len(named_selectors), len(known_densities), len(sample_sizes), samples)
    if not 0 < math.prod(shape) <= _MAX_RESULT_COUNT or max(sample_sizes) > _MAX_SAMPLE_SIZE:
        raise BandwiseError(
            f"Got {len(named_selectors)} selectors, {len(known_densities)} densities, "
            f"sizes={list(sample_sizes)} and samples={samples}. Pass at least one of each, sizes "
            f"up to {_MAX_SAMPLE_SIZE:,}, and at most {_MAX_RESULT_COUNT:,} results in all."
        )
    names = _make_names_unique([f.name for f in known_densities])
    selected, optimal, failures = np.empty((2, *shape)), np.empty((2, *shape[1:])), []
    for d, k in np.ndindex(shape[1:3]):
        f, n = known_densities[d], sample_sizes[k]
        rng = np.random.default_rng([seed, n, *names[d].encode()])
        for i in range(samples):
            x = f.sample(n, rng)
            optimum, score_bandwidth = (
                _build_univariate_scorer(x, f, kernel_function)
                if f.p == 1
                else _build_multivariate_scorer(x, f, kernel_function, form)
            )
            for s, (name, selector) in enumerate(named_selectors.items()):
                try:
                    result = selector(x.copy())
                    if pdf := get_pdf_function(result):
                        selected[:, s, d, k, i] = math.nan, compute_estimate_ise(pdf, x, f)
                    else:
                        resolve_kernel(result, kernel_function.name)
                        selected[:, s, d, k, i] = score_bandwidth(result)
                except Exception as error:
                    selected[:, s, d, k, i] = math.nan, f.roughness
                    failures.append(
                        Failure(name, names[d], n, i, f"{type(error).__name__}: {error}")
                    )
            optimal[:, d, k, i] = optimum
            if progress:
                progress(1)
    return Comparison(
        selectors=tuple(named_selectors),
        densities=names,
        sizes=sample_sizes,
        kernel=kernel_function.name,
        seed=seed,
        h=selected[0],
        ise=selected[1],
        h_ise=optimal[0],
        least_ise=optimal[1],
        failures=tuple(failures),
    )


def _build_univariate_scorer(x: Floats, f: KnownDensity, kernel: Kernel) -> _Scorer:
    ise = UnivariateIse(x, None, f, kernel)
    minimum = ise.bracket_minimum()

    def score_bandwidth(bandwidth: Any) -> tuple[float, float]:
        h = get_univariate_bandwidths(bandwidth).item()
        is_in_range = minimum.low <= h <= minimum.high
        return h, minimum.error_curve(kernel, h) if is_in_range else ise.compute_ise(h, exact=False)

    return (minimum.h, minimum.error), score_bandwidth


def _build_multivariate_scorer(x: Floats, f: KnownDensity, kernel: Kernel, form: str) -> _Scorer:
    error = MultivariateIse(x, None, cast(NormalMixture, f), kernel)

    def score_factor(factor: Floats) -> tuple[float, float]:
        return math.exp(np.log(factor.diagonal()).mean()), error(factor)

    return score_factor(error.find_optimal_factor(form)), lambda bandwidth: score_factor(
        get_bandwidth_factor(bandwidth, f.p, kernel)
    )


def _resolve_selectors(selectors: Any, kernel: Kernel, form: str) -> dict[str, Selector]:
    if isinstance(selectors, Mapping):
        names, items = [str(name) for name in selectors], list(selectors.values())
    else:
        items = (
            list(selectors)
            if isinstance(selectors, Iterable) and not isinstance(selectors, str)
            else [selectors]
        )
        names = [s if isinstance(s, str) else getattr(s, "__name__", repr(s)) for s in items]
    functions = [s if callable(s) else _build_method_selector(s, kernel, form) for s in items]
    return dict(zip(_make_names_unique(names), functions, strict=True))


def _build_method_selector(name: Any, kernel: Kernel, form: str) -> Selector:
    # Raise here, or an unknown name would be counted as a failure on every sample.
    if get_named_option("method", name, {**SELECTORS, "adaptive": None}) is None:
        return fit_density
    return lambda x: select(x, name, kernel=kernel.name, matrix=form if x.ndim > 1 else None)


def _make_names_unique(names: list[str]) -> tuple[str, ...]:
    """Return `names` with a number appended to each duplicate."""
    name_counts: Counter[str] = Counter()
    numbered = []
    for name in names:
        name_counts[name] += 1
        numbered.append(name if name_counts[name] == 1 else f"{name} ({name_counts[name]})")
    return tuple(numbered)
