"""Global minimization of a criterion in h. Cross-validation often has several local minima."""

import math
from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple, Protocol

import numpy as np

from bandwise._kernels import Kernel
from bandwise._numerics.parabola import STEP_REDUCTION, find_parabola_vertex, minimize_parabolic
from bandwise._numerics.quadratic_criterion import (
    MIN_SCAN_STEP_COUNT,
    QuadraticCriterion,
    build_transform_table,
    scan_smooth_criterion,
)
from bandwise._records import EMPTY_CURVE, CriterionCurve
from bandwise._types import Floats

# Scan steps in log h. They are heuristic; tests/test_select.py checks that they find the global
# minimum. A less smooth or more oscillating kernel has more closely spaced local minima.
_GAUSSIAN_SCAN_STEP = 0.14
_HIGHER_ORDER_SCAN_STEP = 0.1
_COMPACT_SCAN_STEP = 0.08
_MAX_LOCAL_MINIMA = 8
_MAX_SUBDIVIDED_STEPS = 10


class Criterion(Protocol):
    """A function of the bandwidth."""

    def compute_scores(self, kernel: Kernel, h: Floats) -> Floats:
        """Return the score at each bandwidth."""

    def refine_minimum(self, kernel: Kernel, h: float, step: float) -> tuple[float, float]:
        """Return (h, score) at the local minimum within about a factor exp(step) of `h`."""


class CriterionKind(Enum):
    """What the scores of a selector estimate."""

    OTHER = auto()
    ISE_ESTIMATE = auto()  # ISE - R(f), as do the next two
    CROSS_VALIDATION = auto()
    POSTERIOR_ISE = auto()
    NEGATIVE_LOG_LIKELIHOOD = auto()


_ISE_KINDS = CriterionKind.POSTERIOR_ISE, CriterionKind.CROSS_VALIDATION, CriterionKind.ISE_ESTIMATE


class ScalarSelectionResult(NamedTuple):
    """The output of a univariate selector, in grid steps."""

    h: float
    score: float = math.nan
    curve: CriterionCurve = EMPTY_CURVE
    minima: CriterionCurve = EMPTY_CURVE
    kind: CriterionKind = CriterionKind.OTHER
    active_bound: int = 0  # -1 or 1 if `h` is at the lower or upper end of the search range
    pilot_bandwidth: float = 0.0  # the widest Gaussian that the selector applied to the spectrum
    may_have_lower_minimum: bool = False  # below the search range

    @property
    def estimates_ise(self) -> bool:
        """Whether the scores estimate ISE - R(f)."""
        return self.kind in _ISE_KINDS


class FunctionCriterion(NamedTuple):
    """A smooth `Criterion` that is defined by a scalar function of h."""

    compute_score: Callable[[float], float]

    def compute_scores(self, kernel: Kernel, h: Floats) -> Floats:
        """Return the score at each bandwidth."""
        return np.array([self.compute_score(value) for value in h.tolist()])

    def refine_minimum(self, kernel: Kernel, h: float, step: float) -> tuple[float, float]:
        """Return (h, score) at the local minimum within about a factor exp(step) of `h`."""
        return minimize_parabolic(self.compute_score, float(h), step, ())


def minimize_smooth_criterion(
    criterion: QuadraticCriterion,
    kernel: Kernel,
    low: float,
    high: float,
    kind: CriterionKind = CriterionKind.OTHER,
) -> ScalarSelectionResult:
    """Minimize a criterion that has no narrow local minima for any kernel, in one compiled call."""
    h, score, active_bound, curve, minima = scan_smooth_criterion(
        criterion, build_transform_table(kernel), low, high
    )
    if minima.shape[1] > 1:
        minima = minima[:, minima[1].argsort()]
    curves = CriterionCurve(curve[0], curve[1]), CriterionCurve(minima[0], minima[1])
    return ScalarSelectionResult(h, score, *curves, kind, active_bound)


def minimize_criterion(
    criterion: Criterion,
    kernel: Kernel,
    low: float,
    high: float,
    scan_step: float = 0.0,
    kind: CriterionKind = CriterionKind.OTHER,
) -> ScalarSelectionResult:
    """Scan log h from `low` to `high`, and refine each local minimum.

    A nonzero `scan_step` replaces the kernel's default.
    """
    log_range = math.log(high / low)
    step_count = max(
        math.ceil(log_range / (scan_step or _get_scan_step(kernel))), MIN_SCAN_STEP_COUNT
    )
    step = log_range / step_count
    h = low * np.exp(step * np.arange(step_count + 1.0))
    curve = CriterionCurve(h, criterion.compute_scores(kernel, h))
    scores = curve.score.tolist()
    indices = [k for k in range(1, step_count) if scores[k - 1] > scores[k] <= scores[k + 1]]
    if len(indices) > _MAX_LOCAL_MINIMA:
        indices = sorted(indices, key=scores.__getitem__)[:_MAX_LOCAL_MINIMA]
    if kernel.smoothness < 2 and indices:
        starts = _find_starts_on_fine_grid(criterion, kernel, curve, indices, step)
    else:
        vertices = [k + find_parabola_vertex(*scores[k - 1 : k + 2])[0] for k in indices]
        starts = [(low * math.exp(step * vertex), step / STEP_REDUCTION) for vertex in vertices]
    refined = [criterion.refine_minimum(kernel, *start) for start in starts]
    if scores[-1] < scores[-2]:  # a minimum within the last step is not bracketed by the scan
        last_h, last_score = criterion.refine_minimum(kernel, high * math.exp(-step / 2), step / 2)
        if h[-2] < last_h < high and last_score < scores[-1] - 1e-9 * abs(scores[-1]):
            refined.append((last_h, last_score))
    refined.sort(key=lambda minimum: minimum[::-1])
    minima = CriterionCurve(np.array([m[0] for m in refined]), np.array([m[1] for m in refined]))

    end_index, active_bound = (0, -1) if scores[0] < scores[-1] else (-1, 1)
    if not refined or scores[end_index] < refined[0][1]:
        end = float(h[end_index]), scores[end_index]
        return ScalarSelectionResult(*end, curve, minima, kind, active_bound)
    return ScalarSelectionResult(*refined[0], curve, minima, kind)


def _get_scan_step(kernel: Kernel) -> float:
    if kernel.is_compact:
        return _COMPACT_SCAN_STEP
    return _HIGHER_ORDER_SCAN_STEP if kernel.order > 2 else _GAUSSIAN_SCAN_STEP


def _find_starts_on_fine_grid(
    criterion: Criterion, kernel: Kernel, curve: CriterionCurve, indices: list[int], step: float
) -> list[tuple[float, float]]:
    """Return (h, step) starts for a non-smooth kernel, whose criterion has many narrow minima.

    The scan steps whose scores are within the criterion's local noise of the best are subdivided.
    """
    h, scores = curve
    best = min(indices, key=scores.__getitem__)
    noise = np.abs(np.diff(scores[max(best - 4, 0) : best + 5], 4)).mean() / 4
    candidates = np.flatnonzero(np.minimum(scores[:-1], scores[1:]) <= scores[best] + noise)
    order = np.argsort(scores[candidates] + scores[candidates + 1])[:_MAX_SUBDIVIDED_STEPS]
    subdivisions = 4 if kernel.smoothness else 10
    factors = np.exp(step / subdivisions * (np.arange(subdivisions) + 0.5))
    fine_h = (h[candidates[order], None] * factors).ravel()
    best_h = fine_h[np.argmin(criterion.compute_scores(kernel, fine_h))]
    distant = [(h[k], step / 2) for k in indices if abs(math.log(h[k] / best_h)) > 2 * step]
    return [(best_h, step / subdivisions), *distant]


def find_fixed_point(mapping: Callable[[float], float], start: float) -> float:
    """Return the limit of iterating the increasing function `mapping` from `start`."""
    h, log_step = start, math.log(mapping(start) / start) or 1e-16
    for _ in range(100):
        h *= math.exp(log_step)
        next_log_step = math.log(mapping(h) / h)
        if abs(next_log_step) < 1e-8:
            break
        # Once the steps contract geometrically, extrapolate to their sum (Aitken's method).
        contraction = next_log_step / log_step
        if abs(next_log_step) < 0.03 and contraction < 0.9:
            h *= math.exp(next_log_step / (1 - contraction))
            next_log_step = math.log(mapping(h) / h)
        log_step = next_log_step or 1e-16
    return h
