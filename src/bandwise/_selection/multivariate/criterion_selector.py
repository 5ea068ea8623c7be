"""A selector that evaluates its criterion by pair sums or by FFT, depending on the data's size."""

from collections.abc import Callable
from dataclasses import dataclass

from bandwise._kernels import GAUSSIAN
from bandwise._selection.multivariate.hyperplanes import find_hyperplane
from bandwise._selection.multivariate.lattice_design import design_lattice
from bandwise._selection.multivariate.pairwise import SAMPLE_SIZE_TOLERANCE
from bandwise._selection.multivariate.problem import MatrixSelectionResult, MultivariateProblem
from bandwise._selection.multivariate.spectral import SpectrumSelector, select_from_binned_rows
from bandwise._selection.selector import SelectorRequirements
from bandwise._types import Note

PairSelector = Callable[[MultivariateProblem], MatrixSelectionResult]

INITIAL_SUBSAMPLE_SIZE = 800  # rows for the matrix that sizes the first lattice. Heuristic.
_MAX_WRAPPED_FRACTION = 0.1  # if more rows wrap around the lattice, pair sums are used. Heuristic.


@dataclass(frozen=True)
class CriterionSelector:
    """A `Selector` defined by one implementation for each representation of the data."""

    name: str
    requirements: SelectorRequirements
    select_from_pairs: PairSelector
    select_from_spectrum: SpectrumSelector
    select_initial_matrix: PairSelector  # applied to a subsample, to size the first lattice

    def select_bandwidth(self, problem: MultivariateProblem) -> MatrixSelectionResult:
        """Return the matrix that minimizes the criterion."""
        if not problem.is_binned:
            return self._select_pairwise(problem)
        subsample = problem.points.thin_observations(INITIAL_SUBSAMPLE_SIZE)
        subproblem = problem._replace(points=subsample, n_eff=subsample.n_eff, kernel=GAUSSIAN)
        initial = self.select_initial_matrix(subproblem)
        if problem.constraint.pattern is None:
            if find_hyperplane(problem.points, initial.H) is not None:
                return initial  # no lattice resolves it; the pipeline excludes those rows
        else:
            # A kernel that cannot adapt to the data's shape may need too long a lattice.
            H = problem.constraint.project_matrix(
                problem.rescale_matrix(initial.H, subsample.n_eff)
            )
            if design_lattice(problem, H)[1] > _MAX_WRAPPED_FRACTION:
                return self._select_pairwise(problem)
        result = select_from_binned_rows(
            self.select_from_spectrum, problem, initial.H, subsample.n_eff
        )
        return result._replace(pilot=initial.pilot)

    def _select_pairwise(self, problem: MultivariateProblem) -> MatrixSelectionResult:
        result = self.select_from_pairs(problem)
        if problem.n_eff <= SAMPLE_SIZE_TOLERANCE * problem.points.n_eff:
            return result
        size = problem.points.point_count
        message = f"chosen from a random sample of {size:,} rows, and rescaled to all of them"
        return result._replace(notes=(Note("subsample", message, size),))
