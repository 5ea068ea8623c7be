"""Least-squares cross-validation, the selector that Hall and Marron (1987) analyze."""

from bandwise._numerics.quadratic_criterion import QuadraticCriterion
from bandwise._selection.selector import FunctionSelector, SelectorRequirements
from bandwise._selection.univariate.problem import UnivariateProblem
from bandwise._selection.univariate.search import CriterionKind, ScalarSelectionResult
from bandwise._summary.spectrum import Spectrum

# Heuristic margins, as fractions of the variance term R(K) / (n h).
_ROUNDING_MARGIN = 0.25
_SMALL_SAMPLE_MARGIN = 0.25
_SMALL_SAMPLE_SIZE = 64


def build_cv_criterion(spectrum: Spectrum) -> QuadraticCriterion:
    """Return CV(h) = 1/(2 pi) * integral of [P K^(ht)^2 - 2 K^(ht) (nP - 1) / (n - 1)] dt."""
    self_power = spectrum.self_pair_power + spectrum.self_image_power
    pair_fraction = 1 - spectrum.image_count * spectrum.self_pair_power
    return spectrum.build_criterion((spectrum.corrected_power - self_power) / pair_fraction)


def select_bandwidth(problem: UnivariateProblem) -> ScalarSelectionResult:
    """Return the global minimizer of CV."""
    criterion = build_cv_criterion(problem.spectrum)
    result = problem.minimize_ise(criterion, CriterionKind.CROSS_VALIDATION)
    rounding_step = problem.summary.ties.step / problem.step
    if not rounding_step:
        return result._replace(may_have_lower_minimum=_may_decrease_below_range(problem, result))
    # Rounding noise can create a spurious minimum below the step, so that one needs a margin.
    if result.h < rounding_step and not result.active_bound:
        margin = _ROUNDING_MARGIN * problem.kernel.roughness / (problem.n * result.h)
        for h, score in zip(*result.minima, strict=True):
            if h >= rounding_step and score < result.score + margin:
                return result._replace(h=float(h), score=float(score))
    return result


def _may_decrease_below_range(problem: UnivariateProblem, result: ScalarSelectionResult) -> bool:
    """Return whether pairs much closer than a grid step cancel the variance term as h shrinks.

    In a small sample, noise can mask part of that cancellation.
    """
    (h, scores), n = result.curve, problem.observation_count
    margin = 0.0
    if n < _SMALL_SAMPLE_SIZE:
        margin = _SMALL_SAMPLE_MARGIN * problem.kernel.roughness / n * (1 / h[0] - 1 / h[1])
    return bool(scores[0] < scores[1] + margin)


SELECTOR = FunctionSelector(
    "lscv",
    select_bandwidth,
    SelectorRequirements(supports_higher_order_kernels=True, needs_exact_minimum=True),
)
