"""The integrated square error of any density estimate that can be evaluated."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from bandwise._errors import BandwiseError
from bandwise._types import Floats
from bandwise.lab._known_density import KnownDensity, NormalMixture
from bandwise.theory._quadrature import build_gauss_rule

# Heuristic sizes. Panel edges at order statistics put a panel at each kernel in the tails.
_TAIL_ORDER_STATISTICS = 64
_CENTRAL_ORDER_STATISTICS = 128
_OFFSETS = 4.0 ** np.arange(-5, 3)  # beside the extreme values, in interquartile ranges
_RELATIVE_TOLERANCE = 1e-5  # of one panel, relative to the whole error
_MAX_BISECTIONS = 20
_MAX_ACTIVE_PANELS = 4096  # reached only by an estimate whose values are noisy
_IMPORTANCE_DRAW_COUNT = 1 << 14
_IMPORTANCE_VARIANCE_FACTOR = 9.0


def get_pdf_function(result: Any) -> Callable[[Floats], Any] | None:
    """Return the density function of a whole estimate, or None if `result` is a bandwidth."""
    function = getattr(result, "pdf", result)
    return function if callable(function) else None


def compute_estimate_ise(pdf: Callable[[Floats], Any], x: Floats, f: KnownDensity) -> float:
    """Return the ISE of `pdf`, which was fitted to `x`.

    One variable takes adaptive quadrature, to about 0.1%. Several take importance sampling, to a
    few percent, with the same draws for every estimate.
    """

    def compute_squared_errors(points: Floats) -> Floats:
        values = np.asarray(pdf(points), np.float64)
        if values.shape != (len(points),) or not np.isfinite(values).all():
            raise BandwiseError(
                f"The estimate returned shape {values.shape} for {len(points)} points, or a value "
                "that is not finite. Return one finite density for each point."
            )
        squared_errors: Floats = (values - f.pdf(points)) ** 2
        return squared_errors

    if f.p == 1:
        return _integrate_adaptively(compute_squared_errors, _build_panel_edges(x, f))
    mixture = cast(NormalMixture, f)
    proposal = NormalMixture(
        np.tile(mixture.weights, 2),
        np.tile(mixture.means, (2, 1)),
        np.concatenate([mixture.covariances, _IMPORTANCE_VARIANCE_FACTOR * mixture.covariances]),
    )
    points = proposal.sample(_IMPORTANCE_DRAW_COUNT, rng=0)
    return float(np.mean(compute_squared_errors(points) / proposal.pdf(points)))


def _build_panel_edges(x: Floats, f: KnownDensity) -> Floats:
    values = np.sort(x)
    lower_quartile, upper_quartile = np.quantile(values, [0.25, 0.75])
    offsets = (upper_quartile - lower_quartile) * _OFFSETS
    tails = values[:_TAIL_ORDER_STATISTICS], values[-_TAIL_ORDER_STATISTICS:]
    center = values[:: max(len(values) // _CENTRAL_ORDER_STATISTICS, 1)]
    beyond = values[0] - offsets, values[-1] + offsets
    near_tails = (np.concatenate(tails)[:, None] + offsets[4] * np.array([-1, 1])).ravel()
    return np.unique(np.concatenate([f.quadrature.edges, *tails, center, *beyond, near_tails]))


def _integrate_adaptively(function: Callable[[Floats], Floats], edges: Floats) -> float:
    def integrate_panels(left: Floats, widths: Floats) -> Floats:
        nodes, weights = build_gauss_rule(left, widths)
        integrals: Floats = (function(nodes.ravel()).reshape(nodes.shape) * weights).sum(axis=0)
        return integrals

    left, widths = edges[:-1], np.diff(edges)
    integrals = integrate_panels(left, widths)
    total = float(integrals.sum())
    for _ in range(_MAX_BISECTIONS):
        left, widths = np.concatenate([left, left + widths / 2]), np.tile(widths / 2, 2)
        halves = integrate_panels(left, widths)
        changes = halves.reshape(2, -1).sum(axis=0) - integrals
        total += float(changes.sum())
        is_active = np.tile(np.abs(changes) > _RELATIVE_TOLERANCE * total, 2)
        left, widths, integrals = left[is_active], widths[is_active], halves[is_active]
        if not 0 < len(left) <= _MAX_ACTIVE_PANELS:
            break
    return total
