"""The named densities: Marron and Wand's 15 normal mixtures, and others that are not."""

import math
from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from typing import Any, TypeAlias

import numpy as np

from bandwise._errors import BandwiseError, get_named_option
from bandwise.lab._known_density import KnownDensity, Mixture, NormalMixture
from bandwise.lab._weierstrass_density import WeierstrassDensity
from bandwise.theory._normal_mixture import get_normal_parameters
from bandwise.theory._quadrature import ContinuousDistribution

DensityLike: TypeAlias = str | KnownDensity | ContinuousDistribution

# Each component is (weight, mean, standard deviation).
_MARRON_WAND: dict[str, list[tuple[float, float, float]]] = {
    "gaussian": [(1, 0, 1)],
    "skewed": [(1 / 5, 0, 1), (1 / 5, 1 / 2, 2 / 3), (3 / 5, 13 / 12, 5 / 9)],
    "strongly-skewed": [(1 / 8, 3 * ((2 / 3) ** k - 1), (2 / 3) ** k) for k in range(8)],
    "kurtotic": [(2 / 3, 0, 1), (1 / 3, 0, 1 / 10)],
    "outlier": [(1 / 10, 0, 1), (9 / 10, 0, 1 / 10)],
    "bimodal": [(1 / 2, -1, 2 / 3), (1 / 2, 1, 2 / 3)],
    "separated-bimodal": [(1 / 2, -3 / 2, 1 / 2), (1 / 2, 3 / 2, 1 / 2)],
    "skewed-bimodal": [(3 / 4, 0, 1), (1 / 4, 3 / 2, 1 / 3)],
    "trimodal": [(9 / 20, -6 / 5, 3 / 5), (9 / 20, 6 / 5, 3 / 5), (1 / 10, 0, 1 / 4)],
    "claw": [(1 / 2, 0, 1), *((1 / 10, k / 2 - 1, 1 / 10) for k in range(5))],
    "double-claw": [
        *((49 / 100, mean, 2 / 3) for mean in (-1, 1)),
        *((1 / 350, (k - 3) / 2, 1 / 100) for k in range(7)),
    ],
    "asymmetric-claw": [
        (1 / 2, 0, 1),
        *((2.0 ** (1 - k) / 31, k + 1 / 2, 2.0**-k / 10) for k in range(-2, 3)),
    ],
    "asymmetric-double-claw": [
        *((46 / 100, mean, 2 / 3) for mean in (-1, 1)),
        *((1 / 300, -k / 2, 1 / 100) for k in (1, 2, 3)),
        *((7 / 300, k / 2, 7 / 100) for k in (1, 2, 3)),
    ],
    "smooth-comb": [(2 ** (5 - k) / 63, (65 - 96 / 2**k) / 21, 32 / 63 / 2**k) for k in range(6)],
    "discrete-comb": [
        *((2 / 7, (12 * k - 15) / 7, 2 / 7) for k in range(3)),
        *((1 / 21, 2 * k / 7, 1 / 21) for k in range(8, 11)),
    ],
}

# Each takes scipy.stats, which is slow to import, and gives (weight, distribution) pairs.
_NON_NORMAL: dict[str, Callable[[Any], list[tuple[float, Any]]]] = {
    "uniform": lambda s: [(1, s.uniform())],
    "exponential": lambda s: [(1, s.expon())],
    "laplace": lambda s: [(1, s.laplace())],
    "triangular": lambda s: [(1, s.triang(0.5, -1, 2))],
    "lognormal": lambda s: [(1, s.lognorm(1))],
    "cauchy": lambda s: [(1, s.cauchy())],
    "t3": lambda s: [(1, s.t(3))],
    "gamma": lambda s: [(1, s.gamma(2))],
    "beta": lambda s: [(1, s.beta(2, 5))],
    "logistic": lambda s: [(1, s.logistic())],
    "gumbel": lambda s: [(1, s.gumbel_r())],
    "pareto": lambda s: [(1, s.pareto(2))],
    "steps": lambda s: [(2, s.uniform(0, 1)), (1, s.uniform(1, 2)), (2, s.uniform(3, 0.5))],
    "two-laplace": lambda s: [(3, s.laplace(-2, 0.7)), (2, s.laplace(2, 0.3))],
    "sawtooth": lambda s: [(1, s.triang(0.5, 2 * k, 2)) for k in range(5)],
    "gamma-spike": lambda s: [(9, s.gamma(4)), (1, s.laplace(7, 0.1))],
}

MARRON_WAND = tuple(_MARRON_WAND)
NON_NORMAL = tuple(_NON_NORMAL)
_DENSITY_SETS = {
    "marron-wand": MARRON_WAND,
    "non-normal": NON_NORMAL,
    "all": MARRON_WAND + NON_NORMAL,
}
_ALIASES = {name: name for name in (*_DENSITY_SETS["all"], WeierstrassDensity.name)} | {
    "normal": "gaussian"
}
_ALIASES |= {f"mw{k}": name for k, name in enumerate(MARRON_WAND, 1)}


def marron_wand(k: int) -> NormalMixture:
    """Number `k`, from 1 to 15, of the normal mixtures of Marron and Wand (1992).

    Examples:
        >>> marron_wand(10)
        <known density claw>
    """
    if k not in range(1, len(MARRON_WAND) + 1):
        raise BandwiseError(f"k must be an integer from 1 to 15; got {k!r}.")
    return _build_named_density(MARRON_WAND[int(k) - 1])


@cache
def _build_named_density(name: str) -> Any:
    if name in _MARRON_WAND:
        weights, means, deviations = np.array(_MARRON_WAND[name]).T
        return NormalMixture(weights, means, deviations**2, name)
    if name == WeierstrassDensity.name:
        return WeierstrassDensity()
    from scipy import stats

    weights, components = zip(*_NON_NORMAL[name](stats), strict=True)
    return Mixture(weights, components, name)


def density(f: DensityLike) -> KnownDensity:
    """A known density, from a name or a frozen scipy distribution.

    The names are those in `MARRON_WAND` (also "mw1" to "mw15") and `NON_NORMAL`, and
    "barely-smooth". Every function in the lab takes these forms of `f` directly.

    Examples:
        >>> from scipy import stats
        >>> density("cauchy"), density(stats.gamma(3, scale=2))
        (<known density cauchy>, <known density gamma(3, scale=2)>)
    """
    if isinstance(f, KnownDensity):
        return f
    if isinstance(f, str):
        return _build_named_density(get_named_option("density", f, _ALIASES))
    return (
        _wrap_distribution(f) if hasattr(f, "pdf") else Mixture([1], [f])
    )  # Mixture raises an error


@lru_cache(maxsize=64)  # so that a loop over samples fits the quadrature once
def _wrap_distribution(f: ContinuousDistribution) -> KnownDensity:
    normal = get_normal_parameters(f)
    if normal and normal[1].size > 1:
        return NormalMixture(*normal, name=f"normal, p = {normal[1].size}")
    if normal:
        mean, deviation = normal[1].item(), math.sqrt(normal[2].item())
        return NormalMixture(*normal, name=f"norm({mean:g}, {deviation:g})")
    return Mixture([1], [f])


def densities(which: DensityLike | Iterable[DensityLike] = "all") -> list[KnownDensity]:
    """A list of known densities, from a set's name, one density, or a list of either.

    The sets are "marron-wand" (15 normal mixtures), "non-normal" (16 densities with jumps,
    kinks, skew and heavy tails) and "all".

    Examples:
        >>> len(densities("non-normal")), densities(["claw", "t3"])
        (16, [<known density claw>, <known density t3>])
    """
    if isinstance(which, str):
        return [density(name) for name in _DENSITY_SETS.get(which.lower(), [which])]
    if isinstance(which, Iterable):
        return [f for item in which for f in densities(item)]
    return [density(which)]
