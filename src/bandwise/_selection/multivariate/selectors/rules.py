"""Scott's and Silverman's rules, as SciPy defines them: H is factor^2 times the covariance."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bandwise._selection.multivariate.problem import MatrixSelectionResult, MultivariateProblem
from bandwise._selection.multivariate.standardization import compute_sample_covariance
from bandwise._selection.selector import SelectorRequirements

_REQUIREMENTS = SelectorRequirements(
    supports_higher_order_kernels=True, needs_tie_diagnosis=False, is_kernel_independent=True
)


@dataclass(frozen=True)
class RuleOfThumb:
    """A `Selector` whose factor depends only on the sample size n and the dimension p."""

    name: str
    compute_factor: Callable[[float, int], float]
    requirements: SelectorRequirements = _REQUIREMENTS

    def select_bandwidth(self, problem: MultivariateProblem) -> MatrixSelectionResult:
        """Return the scaled covariance of all the rows, restricted to the feasible entries."""
        dataset, n_eff = problem.summary.dataset, problem.summary.statistics.n_eff
        H = compute_sample_covariance(dataset, problem.standardizer, n_eff)
        H *= problem.constraint.free_mask
        if problem.matrix == "scalar" and (pattern := problem.constraint.pattern) is not None:
            H = pattern * np.mean(np.diag(H) / np.diag(pattern))
        return MatrixSelectionResult(H * self.compute_factor(n_eff, dataset.p) ** 2)


SCOTT = RuleOfThumb("scott", lambda n, p: n ** (-1 / (p + 4)))
SILVERMAN = RuleOfThumb("silverman", lambda n, p: (n * (p + 2) / 4) ** (-1 / (p + 4)))
RULES = {rule.name: rule for rule in (SCOTT, SILVERMAN)}
