"""The default selector, which minimizes the posterior expectation of this sample's ISE.

Cross-validation has high variance because it treats the power P(t) as signal at every frequency.
Here the cross term of ISE is w(t) P(t), where the posterior signal fraction w is near 1 at
frequencies with signal, and near 0 at those with only noise.
"""

from bandwise._selection.selector import FunctionSelector, SelectorRequirements
from bandwise._selection.univariate.posterior import SpectralPosterior
from bandwise._selection.univariate.problem import UnivariateProblem
from bandwise._selection.univariate.search import CriterionKind, ScalarSelectionResult

# Since w > 0, some non-uniform estimate always scores below the uniform density. It must do so by
# this fraction of the ISE from the noise at one frequency (heuristic).
_UNIFORM_MARGIN = 0.05


def select_bandwidth(problem: UnivariateProblem) -> ScalarSelectionResult:
    """Minimize 1/(2 pi) * integral of [K^(ht)^2 - 2 K^(ht) w(t)] P(t) dt."""
    spectrum = problem.spectrum
    criterion = SpectralPosterior.from_spectrum(spectrum).build_expected_ise(spectrum)
    noise_ise = 2 * spectrum.image_count * spectrum.self_pair_power / spectrum.period
    return problem.minimize_ise(criterion, CriterionKind.POSTERIOR_ISE, _UNIFORM_MARGIN * noise_ise)


SELECTOR = FunctionSelector(
    "auto",
    select_bandwidth,
    SelectorRequirements(supports_higher_order_kernels=True, adapts_to_jitter=True),
)
