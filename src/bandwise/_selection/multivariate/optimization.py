"""Local minimization of a criterion over constrained bandwidth matrices."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bandwise._selection.multivariate.constraint import MatrixConstraint
from bandwise._selection.multivariate.matrices import (
    compute_integrated_variance,
    compute_symmetric_root,
)
from bandwise._types import Floats

Objective = Callable[[Floats], tuple[float, Floats]]  # maps H to the value and its gradient

_MAX_LOG_RATIO = 10.0  # variances are searched within a factor of e^10 of the initial matrix
_DIAGONAL_INFLATION = 1e-13  # relative; keeps H positive definite despite rounding
_EIGENVALUE_TOLERANCE = 1e-7  # closer log-eigenvalues use the limit of the divided difference
_GRADIENT_TOLERANCE = 1e-5  # relative to the integrated variance
# The least decrease of a step, relative to the integrated variance. At a kink the gradient does not
# vanish, so only this ends the search; 1e-7 leaves an error of about 0.1% in the bandwidths.
_SMOOTH_VALUE_TOLERANCE, _KINKED_VALUE_TOLERANCE = 1e-12, 1e-7
_LBFGS_OPTIONS = {"maxfun": 200, "maxcor": 20}
_LOG_LIMIT_TOLERANCE = 0.01  # a log-eigenvalue this close to the limit is at the limit
_ROUNDING_LIMIT_MULTIPLE = 0.9  # above this lower multiple, rounding is what stopped the search


class OptimizationResult(NamedTuple):
    """A local minimizer and the value of the criterion there."""

    H: Floats
    score: float
    is_at_limit: bool  # whether the criterion still decreased at the narrowest kernel searched


class _Parameterization(NamedTuple):
    """H = `offset` + `root` exp(S) `root`', where S = parameters @ `basis` is symmetric.

    Unlike a Cholesky factor, this is invariant to the order of the columns.
    """

    basis: Floats
    offset: Floats
    root: Floats
    free_mask: np.ndarray
    max_log_ratio: float

    def build_matrix(self, parameters: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """Return H, the eigenvalues of S and of exp(S), and their eigenvectors."""
        p, limit = len(self.root), self.max_log_ratio
        log_eigenvalues, eigenvectors = np.linalg.eigh((parameters @ self.basis).reshape(p, p))
        eigenvalues = np.exp(np.clip(log_eigenvalues, -limit, limit))
        directions = self.root @ eigenvectors
        H = self.offset + (directions * eigenvalues) @ directions.T
        H = (H + H.T) * self.free_mask * (0.5 + _DIAGONAL_INFLATION / 2 * np.eye(p))
        return H, log_eigenvalues, eigenvalues, eigenvectors

    def evaluate_objective(self, objective: Objective, parameters: Floats) -> tuple[float, Floats]:
        """Return the value of `objective` and its gradient with respect to `parameters`."""
        H, log_eigenvalues, eigenvalues, eigenvectors = self.build_matrix(parameters)
        value, gradient = objective(H)
        # The Daleckii-Krein formula for the derivative of a matrix function.
        log_differences = log_eigenvalues[:, None] - log_eigenvalues
        is_degenerate = np.abs(log_differences) < _EIGENVALUE_TOLERANCE
        divided_differences = np.where(
            is_degenerate,
            eigenvalues * (np.abs(log_eigenvalues) < self.max_log_ratio),
            (eigenvalues[:, None] - eigenvalues) / (log_differences + is_degenerate),
        )
        directions = self.root @ eigenvectors
        rotated = directions.T @ gradient @ directions * divided_differences
        return value, self.basis @ (eigenvectors @ rotated @ eigenvectors.T).reshape(-1)


def minimize_matrix_criterion(
    objective: Objective,
    constraint: MatrixConstraint,
    initial_H: Floats,
    inverse_n: float,
    max_log_ratio: float = _MAX_LOG_RATIO,
    has_kinks: bool = False,
) -> OptimizationResult:
    """Find the local minimum of `objective` near `initial_H`, by L-BFGS-B.

    The objective is measured in units of the integrated variance at `initial_H` for a sample of
    size 1 / `inverse_n`. Variances change by at most a factor of exp(`max_log_ratio`).
    `has_kinks` says that the gradient is discontinuous.
    """
    from scipy.optimize import minimize

    unit = compute_integrated_variance(initial_H, inverse_n)
    initial_H = constraint.project_matrix(initial_H)
    if constraint.pattern is None:
        offset = np.diag(constraint.min_variances)
    else:
        offset = initial_H * constraint.compute_multiple_range(initial_H)[0]
    parameterization = _Parameterization(
        constraint.build_basis(),
        offset,
        compute_symmetric_root(initial_H - offset),
        constraint.free_mask,
        max_log_ratio,
    )

    def evaluate_in_units(parameters: Floats) -> tuple[float, Floats]:
        value, gradient = parameterization.evaluate_objective(objective, parameters)
        return value / unit, gradient / unit

    origin = np.zeros(len(parameterization.basis))
    initial_value, initial_gradient = initial = evaluate_in_units(origin)
    # The first step of L-BFGS-B is the gradient itself, so limit its length to 1/2.
    damping = max(1.0, 2 * float(np.linalg.norm(initial_gradient)))

    def evaluate_damped(parameters: Floats) -> tuple[float, Floats]:
        value, gradient = evaluate_in_units(parameters) if parameters.any() else initial
        return (value - initial_value) / damping, gradient / damping

    value_tolerance = _KINKED_VALUE_TOLERANCE if has_kinks else _SMOOTH_VALUE_TOLERANCE
    solution = minimize(
        evaluate_damped,
        origin,
        jac=True,
        method="L-BFGS-B",
        bounds=_compute_parameter_bounds(parameterization, constraint, initial_H),
        options={"gtol": _GRADIENT_TOLERANCE / damping, "ftol": value_tolerance, **_LBFGS_OPTIONS},
    )
    H, log_eigenvalues, _, _ = parameterization.build_matrix(solution.x)
    is_at_limit = (
        log_eigenvalues[0] < _LOG_LIMIT_TOLERANCE - max_log_ratio
        and constraint.compute_multiple_range(H)[0] < _ROUNDING_LIMIT_MULTIPLE
    )
    return OptimizationResult(H, (solution.fun * damping + initial_value) * unit, bool(is_at_limit))


def _compute_parameter_bounds(
    parameterization: _Parameterization, constraint: MatrixConstraint, initial_H: Floats
) -> list[tuple[float, float]]:
    """Return the range of each parameter, from `max_log_ratio` and `max_variances`."""
    p, offset, limit = len(initial_H), parameterization.offset, parameterization.max_log_ratio
    max_ratios = (constraint.max_variances - np.diag(offset)) / np.diag(initial_H - offset)
    max_log_ratios = np.minimum(np.log(np.maximum(max_ratios, 1.0)), limit)
    if constraint.pattern is not None:
        return [(-limit * math.sqrt(p), max_log_ratios.min() * math.sqrt(p))]
    diagonals = parameterization.basis[:, :: p + 1]
    upper_bounds = np.where(diagonals.any(axis=1), diagonals @ max_log_ratios, limit)
    return [(-limit, upper_bound) for upper_bound in upper_bounds]
