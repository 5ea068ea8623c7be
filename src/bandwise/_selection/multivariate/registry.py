"""The selectors for several variables, by name, with what each requires."""

from bandwise._selection.multivariate.criterion_selector import CriterionSelector
from bandwise._selection.multivariate.problem import MatrixSelectionResult, MultivariateProblem
from bandwise._selection.multivariate.selectors import auto, lscv, plugin
from bandwise._selection.multivariate.selectors.rules import RULES
from bandwise._selection.selector import Selector, SelectorRequirements

MatrixSelector = Selector[MultivariateProblem, MatrixSelectionResult]

_CRITERION_SELECTORS = (
    CriterionSelector(
        "auto",
        SelectorRequirements(
            adapts_to_dependence=True,
            adapts_to_jitter=True,
            supports_higher_order_kernels=True,
            needs_full_rank=True,
            count_full_matrix_rows=auto.count_full_matrix_rows,
        ),
        auto.select_from_pairs,
        auto.select_from_spectrum,
        select_initial_matrix=auto.select_from_pairs,
    ),
    CriterionSelector(
        "lscv",
        SelectorRequirements(
            supports_higher_order_kernels=True,
            needs_exact_minimum=True,
            count_full_matrix_rows=lscv.count_full_matrix_rows,
        ),
        lscv.select_from_pairs,
        lscv.select_from_spectrum,
        select_initial_matrix=auto.select_from_pairs,
    ),
    CriterionSelector(
        "plugin",
        SelectorRequirements(
            needs_full_rank=True,
            count_full_matrix_rows=auto.count_full_matrix_rows,
        ),
        plugin.select_from_pairs,
        plugin.select_from_spectrum,
        select_initial_matrix=plugin.select_from_pairs,
    ),
)
MATRIX_SELECTORS: dict[str, MatrixSelector] = {
    **{selector.name: selector for selector in _CRITERION_SELECTORS},
    **RULES,
}
