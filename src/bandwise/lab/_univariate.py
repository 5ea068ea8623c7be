"""The bandwidths that minimise ISE and MISE for one variable."""

import math
from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np

from bandwise._kernels import Kernel
from bandwise._types import Floats
from bandwise.lab._error_curve import (
    BracketedMinimum,
    ErrorCurve,
    bracket_global_minimum,
    build_ise_curve,
    build_mise_curve,
)
from bandwise.lab._known_density import KnownDensity

# A sample's search range must reach this multiple of its minimum ISE at both ends; see
# `bracket_global_minimum`. The initial range comes from MISE, with a heuristic margin.
_ISE_BRACKET_RATIO = 2.0
_MISE_BRACKET_RATIO = 2.6


def _refine_bandwidth(build_curve: Callable[..., ErrorCurve], kernel: Kernel, h: float) -> float:
    """Return the minimiser within 2% of `h`, computed on a finer lattice."""
    return float(build_curve(0.97 * h, 1.03 * h, exact=True).refine_minimum(kernel, h, 0.02)[0])


@lru_cache(maxsize=256)
def _bracket_mise_minimum(n: float, f: KnownDensity, kernel: Kernel) -> tuple[float, float, float]:
    """Return h0, and the range in which MISE is below `_MISE_BRACKET_RATIO` times its minimum."""
    initial_h = 0.3 / f.roughness * n ** (-1 / (2 * kernel.order + 1))
    build_curve = partial(build_mise_curve, n, f, kernel, exact=False)
    minimum = bracket_global_minimum(
        build_curve, kernel, initial_h / 5, initial_h * 3, ratio=_MISE_BRACKET_RATIO
    )
    h = np.geomspace(minimum.low, minimum.high, 40)
    low_error_indices = np.flatnonzero(
        minimum.error_curve.compute_scores(kernel, h) < _MISE_BRACKET_RATIO * minimum.error
    )
    return (
        minimum.h,
        h[max(low_error_indices[0] - 1, 0)],
        h[min(low_error_indices[-1] + 1, len(h) - 1)],
    )


def find_mise_bandwidth(n: float, f: KnownDensity, kernel: Kernel) -> float:
    """Return h0, the minimiser of MISE."""
    return _refine_bandwidth(
        partial(build_mise_curve, n, f, kernel), kernel, _bracket_mise_minimum(n, f, kernel)[0]
    )


class UnivariateIse:
    """The ISE of one sample's estimates."""

    def __init__(self, x: Floats, weights: Floats | None, f: KnownDensity, kernel: Kernel) -> None:
        if weights is None:
            points, counts = np.unique(x, return_counts=True)
            self._n, point_weights = float(len(x)), counts / len(x)
        else:
            points, point_indices = np.unique(x, return_inverse=True)
            self._n, point_weights = (
                1 / float(weights @ weights),
                np.bincount(point_indices, weights).astype(float),
            )
        self._f, self._kernel = f, kernel
        self._build_curve = partial(build_ise_curve, points, point_weights, f, kernel)

    def compute_ise(self, h: float, exact: bool = True) -> float:
        """The error at one bandwidth."""
        return self._build_curve(h, h, exact)(self._kernel, h)

    def bracket_minimum(self) -> BracketedMinimum:
        """The global minimum, to about 1e-4."""
        # Round n to half octaves, so that samples of similar size reuse one cached bracket.
        n = 2.0 ** (round(2 * math.log2(self._n)) / 2)
        _, low, high = _bracket_mise_minimum(n, self._f, self._kernel)
        return bracket_global_minimum(
            partial(self._build_curve, exact=False),
            self._kernel,
            low,
            high,
            ratio=_ISE_BRACKET_RATIO,
        )

    def find_optimal_bandwidth(self) -> float:
        """Return h_ISE, the minimiser of ISE."""
        return _refine_bandwidth(self._build_curve, self._kernel, self.bracket_minimum().h)
