"""Normal-reference rules. They oversmooth every density that is far from normal.

As in R, a rule gives the same bandwidth for every second-order kernel.
"""

from bandwise._selection.selector import FunctionSelector
from bandwise._selection.univariate.problem import UnivariateProblem
from bandwise._selection.univariate.search import ScalarSelectionResult


def compute_oversmoothed_bandwidth(scale: float, n: float) -> float:
    """Return the largest asymptotically optimal Gaussian bandwidth at this standard deviation."""
    return 1.144 * scale * n**-0.2


def select_silverman_bandwidth(problem: UnivariateProblem) -> ScalarSelectionResult:
    """Return 0.9 min(sd, IQR / 1.34) n^(-1/5), as R's `bw.nrd0` does."""
    scale = 0.9 * problem.estimate_robust_scale(normal_iqr=1.34)
    return ScalarSelectionResult(scale * problem.observation_count**-0.2)


def select_scott_bandwidth(problem: UnivariateProblem) -> ScalarSelectionResult:
    """Return sd n^(-1/5), as scipy's `gaussian_kde` does."""
    return ScalarSelectionResult(problem.standard_deviation * problem.observation_count**-0.2)


SILVERMAN = FunctionSelector("silverman", select_silverman_bandwidth)
SCOTT = FunctionSelector("scott", select_scott_bandwidth)
