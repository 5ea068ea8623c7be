"""Adaptive quadrature of a univariate density that is given as a callable."""

import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numpy.polynomial import legendre
from numpy.polynomial import polynomial as poly

from bandwise._errors import BandwiseError
from bandwise._types import Floats
from bandwise.theory._functionals import Functionals

_GAUSS_RULE = legendre.leggauss(5)
# The Lobatto rule includes a panel's endpoints, so it detects a jump next to an edge.
_LOBATTO_NODES = np.r_[-1.0, legendre.Legendre.basis(6).deriv().roots().real, 1.0]
_LOBATTO_WEIGHTS = 1 / (21 * legendre.Legendre.basis(6)(_LOBATTO_NODES) ** 2)
_TOLERANCE = 1e-13
_MAX_PANELS = 20_000  # reached only if the density's values are noisy
_MAX_BISECTIONS = 200
# Heuristic tolerances: for the total mass, and for the relative change between two step sizes
# of a finite difference that has converged, or that is still usable.
_MASS_TOLERANCE = 1e-3
_CONVERGED_CHANGE = 1e-9
_MAX_CHANGE = 1e-3


class ContinuousDistribution(Protocol):
    """A frozen scipy distribution, or a scipy random variable."""

    @property
    def pdf(self) -> Callable[..., Any]: ...

    def __hash__(self) -> int: ...


def build_gauss_rule(left: Floats, width: Floats) -> tuple[Floats, Floats]:
    """Nodes and weights of shape (5, panels), exact to degree 9 on each panel."""
    nodes, weights = _GAUSS_RULE
    return left + width * (nodes[:, None] + 1) / 2, width * weights[:, None] / 2


class AdaptiveQuadrature:
    """Intervals on each of which a Gauss rule integrates f and f^2 to rounding error.

    The intervals (panels) come from bisection, so they are narrowest at jumps, kinks and poles.
    """

    def __init__(self, pdf: Callable[[Floats], Floats], breakpoints: Floats, name: str) -> None:
        self.pdf, self.name = pdf, name
        with np.errstate(all="ignore"):
            self.edges = self._bisect_panels(np.unique(breakpoints[np.isfinite(breakpoints)]))
            widths = np.diff(self.edges)
            nodes, weights = build_gauss_rule(self.edges[:-1], widths)
            values = pdf(nodes)
            self.max_densities = values.max(axis=0)
            self.panel_roughness = (weights * values * values).sum(axis=0)
        self.roughness = float(self.panel_roughness.sum())
        min_width = np.maximum(widths.min(), 64 * np.spacing(np.abs(self.edges[1:])))
        unresolved = self.panel_roughness[widths <= min_width].sum() if len(widths) > 60 else 0.0
        has_pole = unresolved > 1e-3 * self.roughness and widths.min() * self.roughness < 1e-9
        if not math.isfinite(self.roughness) or has_pole:
            raise BandwiseError(
                f"The square of f={name} has no finite integral numerically, so the integrated "
                "square error is undefined. Use a density with a weaker pole."
            )
        if not abs((mass := float((weights * values).sum())) - 1) < _MASS_TOLERANCE:
            raise BandwiseError(
                f"f={name} integrates to {mass:.6g} over the real line, not to 1. Restrict a "
                "circular density to one period."
            )

    def _bisect_panels(self, edges: Floats) -> Floats:
        left, right, roughness_estimate = edges[:-1], edges[1:], 0.0
        edge_arrays = [edges]
        for _ in range(_MAX_BISECTIONS):
            width = right - left
            nodes, weights = build_gauss_rule(left, width)
            lobatto_nodes = left + width * (_LOBATTO_NODES[:, None] + 1) / 2
            lobatto_nodes = np.clip(
                lobatto_nodes, np.nextafter(left, right), np.nextafter(right, left)
            )
            values = self.pdf(np.concatenate([nodes, lobatto_nodes]))
            rule_differences = (
                np.concatenate([weights, -width * _LOBATTO_WEIGHTS[:, None] / 2]) * values
            )
            roughness_estimate = roughness_estimate or float(
                (rule_differences[:5] * values[:5]).sum()
            )
            error = np.abs(rule_differences.sum(axis=0)) + np.abs(
                (rule_differences * (values / roughness_estimate)).sum(axis=0)
            )
            # Far from 0, rounding the nodes costs more than the tolerance.
            max_density, ulp = values[:5].max(axis=0), np.spacing(np.abs(left) + width)
            rounding_error = 4 * ulp * max_density * (1 + max_density / roughness_estimate)
            is_unresolved = ~(error < _TOLERANCE + rounding_error) & (width > 32 * ulp)
            if not is_unresolved.any() or sum(map(len, edge_arrays)) > _MAX_PANELS:
                break
            middle = left[is_unresolved] + width[is_unresolved] / 2
            edge_arrays.append(middle)
            left, right = np.r_[left[is_unresolved], middle], np.r_[middle, right[is_unresolved]]
        return np.unique(np.concatenate(edge_arrays))

    def compute_functionals(self, order: int) -> Functionals:
        """Use finite differences, halving the step until successive estimates agree best."""
        offsets = np.arange(-(order // 2) - 4, order // 2 + 5.0)
        stencil = np.array([_compute_stencil_weight(offsets, offset, order) for offset in offsets])
        best_estimate, min_change, previous = np.zeros(2), math.inf, np.zeros(2)
        with np.errstate(all="ignore"):
            for bisection_count in range(3, 21):
                step = 2.0**-bisection_count  # in units of 1 / roughness, so that nothing overflows
                current = self._integrate_differences(
                    offsets * step / self.roughness, stencil / step**order
                )
                change = float(np.abs(previous / current - 1).max())
                if change < min_change:
                    best_estimate, min_change = current, change
                if min_change < _CONVERGED_CHANGE:
                    break
                previous = current
            best_estimate = best_estimate * np.float64(self.roughness) ** (
                2 * order + np.array([1, 2])
            )
        if min_change > _MAX_CHANGE:
            raise BandwiseError(
                f"The limit laws for a kernel of order {order} need {order} square-integrable "
                f"derivatives, but those of {self.name} do not converge, as at a jump or a kink. "
                "Use a smoother density. lab.ise, lab.mise and lab.compare need no derivative."
            )
        return Functionals(self.roughness, float(best_estimate[0]), float(best_estimate[1]))

    def _integrate_differences(self, shifts: Floats, stencil: Floats) -> Floats:
        """The integral of the squared difference quotient, and its variance under f."""
        edges = np.unique(self.edges + shifts[:, None])
        nodes, weights = (a.ravel() for a in build_gauss_rule(edges[:-1], np.diff(edges)))
        weights, values = (
            weights * self.roughness,
            self.pdf(nodes + shifts[:, None]) / self.roughness,
        )
        derivative, masses = stencil @ values, weights * values[len(shifts) // 2]
        centered = derivative - masses @ derivative
        return np.array([weights @ derivative**2, masses @ centered**2])


def _compute_stencil_weight(offsets: Floats, offset: float, order: int) -> float:
    """The derivative at 0 of the polynomial that is 1 at `at` and 0 at the other offsets."""
    other_offsets = offsets[offsets != offset]
    return (
        math.factorial(order)
        * poly.polyfromroots(other_offsets)[order]
        / np.prod(offset - other_offsets)
    )


class ScipyDistribution:
    """A continuous scipy distribution of one variable: a frozen one, or a random variable."""

    def __init__(self, f: Any) -> None:
        is_frozen = hasattr(f, "ppf")
        required_methods = ("pdf", "support", "ppf" if is_frozen else "icdf")
        if not all(hasattr(f, name) for name in required_methods) or getattr(f, "shapes", None):
            raise BandwiseError(
                f"f={f!r} must be a known density, such as lab.marron_wand(6), or a "
                "frozen continuous scipy distribution, such as scipy.stats.gamma(3). For "
                "several variables it must be multivariate normal or a lab.NormalMixture."
            )
        self.distribution, self._is_frozen = f, is_frozen
        self.name = (
            _format_frozen_distribution(f)
            if hasattr(f, "dist")
            else getattr(f, "name", None) or str(f)
        )
        support = np.asarray(f.support(), dtype=np.float64)
        if support.shape != (2,) or np.isnan(support).any():
            raise BandwiseError(
                f"f={self.name} is not one valid distribution. Give each parameter one value "
                "in its allowed range."
            )

    def pdf(self, x: Floats) -> Floats:
        """The density."""
        with np.errstate(all="ignore"):
            values = self.distribution.pdf(x)
        # Far into a tail, some of scipy's formulas overflow where the density is 0.
        return np.where(np.isfinite(values) | np.isnan(x), values, 0.0)

    def sample(self, size: int, rng: np.random.Generator) -> Floats:
        """Return `size` independent draws."""
        if self._is_frozen:
            return self.distribution.rvs(size=size, random_state=rng)
        return self.distribution.sample(size, rng=rng)

    def get_breakpoints(self) -> Floats:
        """The ends of the support, quantiles, and doubling steps into both tails."""
        quantile = self.distribution.ppf if self._is_frozen else self.distribution.icdf
        with np.errstate(all="ignore"):
            quantiles = quantile(1 / (1 + np.exp(np.arange(10, -11, -1.0))))
            center = quantiles[len(quantiles) // 2]
            steps = np.outer(2.0 ** np.arange(1, 50), quantiles[[0, -1]] - center)
            is_significant = self.pdf(center + steps / 2) * np.abs(steps) > _TOLERANCE
        return np.r_[
            self.distribution.support(),
            quantiles,
            center + steps[np.logical_and.accumulate(is_significant)],
        ]

    def build_quadrature(self) -> AdaptiveQuadrature:
        """The density's quadrature."""
        return AdaptiveQuadrature(self.pdf, self.get_breakpoints(), self.name)


def _format_frozen_distribution(f: Any) -> str:
    """Return the constructor call of a frozen distribution, such as gamma(3, scale=2)."""
    arguments = [*map(str, f.args), *(f"{key}={value}" for key, value in f.kwds.items())]
    return f"{f.dist.name}({', '.join(arguments)})"
