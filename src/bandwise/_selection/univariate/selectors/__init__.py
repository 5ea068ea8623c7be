"""The univariate selectors. Each module defines one, in terms of a `UnivariateProblem`."""

from typing import TypeAlias

from bandwise._selection.selector import Selector
from bandwise._selection.univariate.problem import UnivariateProblem
from bandwise._selection.univariate.search import ScalarSelectionResult
from bandwise._selection.univariate.selectors import (
    auto,
    bcv,
    isj,
    lscv,
    mlcv,
    plugin,
    rules,
    scv,
    sj,
)

UnivariateSelector: TypeAlias = Selector[UnivariateProblem, ScalarSelectionResult]

SELECTORS: dict[str, UnivariateSelector] = {
    selector.name: selector
    for selector in (
        auto.SELECTOR,
        lscv.SELECTOR,
        sj.SELECTOR,
        plugin.SELECTOR,
        isj.SELECTOR,
        bcv.SELECTOR,
        scv.SELECTOR,
        mlcv.SELECTOR,
        rules.SILVERMAN,
        rules.SCOTT,
    )
}
