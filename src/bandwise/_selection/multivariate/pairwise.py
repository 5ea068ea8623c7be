"""Criteria from exact pair sums, over all the rows or over disjoint subsamples."""

import numpy as np

from bandwise._numerics.pair_sums import PairSums
from bandwise._selection.multivariate.matrices import compute_normal_reference
from bandwise._selection.multivariate.optimization import minimize_matrix_criterion
from bandwise._selection.multivariate.pilot import PilotDensity
from bandwise._selection.multivariate.problem import (
    SUBSAMPLE_SIZE,
    MatrixSelectionResult,
    MultivariateProblem,
)
from bandwise._selection.multivariate.summary import MAX_EXACT_PAIR_ROWS
from bandwise._types import Floats

SAMPLE_SIZE_TOLERANCE = 1.001  # sample sizes within this ratio are treated as equal
_MAX_SUBSAMPLES = 4
# In squared rounding steps. This much smoothing damps the lattice's first harmonic below 0.3%.
_ROUNDING_BLUR_VARIANCE = 0.3
# Above this multiple of the smallest feasible matrix, rounding has a negligible effect on CV.
_MAX_ROUNDING_MULTIPLE = 50
_MAX_COARSE_STEPS = 30  # of the scan for the MISE minimizer; each covers a factor of 16 in variance


class SubsampledPairSums:
    """Pair sums averaged over disjoint subsamples. A small sample is not split."""

    def __init__(self, problem: MultivariateProblem, max_subsamples: int = _MAX_SUBSAMPLES) -> None:
        points, count = problem.points, problem.points.point_count
        subsamples = [points]
        if count > MAX_EXACT_PAIR_ROWS:
            groups = np.array_split(np.arange(count), round(count / SUBSAMPLE_SIZE))
            subsamples = [points.take_subset(group) for group in groups[:max_subsamples]]
        self.problem = problem
        self.parts = [PairSums(subsample) for subsample in subsamples]
        self.inverse_n = float(np.mean([part.self_pair_weight for part in self.parts]))

    @property
    def is_subsampled(self) -> bool:
        """Whether a subsample has fewer effective rows than the problem."""
        return self.inverse_n * self.problem.n_eff > SAMPLE_SIZE_TOLERANCE

    def compute_sum(
        self, H: Floats, square_factor: float, cross_factor: float
    ) -> tuple[float, Floats]:
        """Return the mean of `PairSums.compute_sum` over the subsamples."""
        kernel = self.problem.kernel
        sums = [part.compute_sum(H, square_factor, cross_factor, kernel) for part in self.parts]
        values, gradients = zip(*sums, strict=True)
        return sum(values) / len(sums), np.sum(gradients, axis=0) / len(sums)

    def compute_cv(self, H: Floats) -> tuple[float, Floats]:
        """Return CV(H), corrected for rounding, and its gradient."""
        cross_factor, steps = -2 / (1 - self.inverse_n), self.problem.rounding_steps
        if not steps.any():
            return self.compute_sum(H, 1.0, cross_factor)
        # Smoothing the left-out points removes their lattice; extrapolation removes the bias.
        blur = np.diag(_ROUNDING_BLUR_VARIANCE * steps**2)
        terms = [
            self.compute_sum(H, 1.0, 0.0),
            self.compute_sum(H + blur, 0.0, 2 * cross_factor),
            self.compute_sum(H + 2 * blur, 0.0, -cross_factor),
        ]
        values, gradients = zip(*terms, strict=True)
        return sum(values), np.sum(gradients, axis=0)

    def score_uncorrected_matrices(self, H: Floats, multiples: Floats) -> Floats:
        """Return CV(c H) for each c in `multiples`, with no correction for rounding."""
        kernel = self.problem.kernel
        return np.mean([part.score_scaled_matrices(H, multiples, kernel) for part in self.parts], 0)

    def score_scaled_matrices(self, H: Floats, multiples: Floats) -> Floats:
        """Return the value of `compute_cv` at c `H` for each c in `multiples`."""
        scores = self.score_uncorrected_matrices(H, multiples)
        min_multiple = self.problem.constraint.compute_multiple_range(H)[0]
        for index in np.flatnonzero(multiples < _MAX_ROUNDING_MULTIPLE * min_multiple):
            scores[index] = self.compute_cv(multiples[index] * H)[0]
        return scores

    def rescale_result(self, result: MatrixSelectionResult) -> MatrixSelectionResult:
        """Convert a `result` for the size of one subsample to the size of the problem."""
        H = self.problem.rescale_matrix(result.H, 1 / self.inverse_n)
        if self.is_subsampled:
            H = self.problem.constraint.project_matrix(H)
        return result._replace(H=H)


def minimize_pilot_mise(pilot: PilotDensity, problem: MultivariateProblem, n: float) -> Floats:
    """Return the feasible matrix with the least MISE for `n` draws from `pilot`."""
    constraint, component_size = problem.constraint, n / len(pilot.mixture.weights)
    H = constraint.project_matrix(
        compute_normal_reference(pilot.typical_covariance, component_size)
    )
    for _ in range(_MAX_COARSE_STEPS):
        multiples = constraint.get_feasible_multiples(H, 1 / 16)[::2]
        best_multiple = multiples[np.argmin(pilot.score_scaled_matrices(H, multiples, 1 / n))]
        H = constraint.project_matrix(H * best_multiple)
        if 0.1 < best_multiple < 10:  # inside the scanned range
            break
    return minimize_matrix_criterion(lambda H: pilot.compute_mise(H, 1 / n), constraint, H, 1 / n).H
