"""Selection for serially dependent rows, such as a Markov chain or a track.

Consecutive rows are close for reasons unrelated to the density, which a criterion would mistake for
fine structure. The series is therefore thinned by the factor by which dependence inflates the
variance. That factor depends on the matrix, so the two are iterated to a fixed point. The constants
are empirical; see benchmarks/joint_chains.py.
"""

import math
from collections.abc import Callable

import numpy as np

from bandwise._data import Chunk
from bandwise._numerics.weighted_points import WeightedPoints
from bandwise._selection.multivariate.interval import SerialNoise
from bandwise._selection.multivariate.matrices import compute_normal_reference
from bandwise._selection.multivariate.pilot import PilotDensity
from bandwise._selection.multivariate.problem import MatrixSelectionResult, MultivariateProblem
from bandwise._summary.serial_blocks import SerialBlocks
from bandwise._types import Floats

_MAX_ITERATIONS = 3
_MAX_INFLATION_CHANGE = 1.3  # a smaller change moves the bandwidth by under 5%
_MIN_RELATIVE_SLOPE = 0.35  # of the variance in log h, relative to that for independent rows
_MAX_THINNED_ROWS, _MIN_PILOT_ROWS = 8000, 3000
# In a series of fewer autocorrelation times, the pilot would take each excursion for a component,
# so its likelihood is given proportionally less weight.
_FULL_WEIGHT_SPANS, _MIN_PILOT_WEIGHT = 60, 0.3
_MIN_ROWS_PER_COLUMN = 8


def select_for_series(
    select_matrix: Callable[[MultivariateProblem], MatrixSelectionResult],
    problem: MultivariateProblem,
    blocks: SerialBlocks,
) -> MatrixSelectionResult:
    """Apply `select_matrix` to the thinned series, for its effective sample size."""
    summary = problem.summary
    for hyperplane in problem.excluded_hyperplanes:
        coordinates = problem.standardizer.standardize_columns(blocks.values.T)
        blocks = blocks.scale_masses(np.where(hyperplane.contains_points(coordinates), 0.0, 1.0))
    independent_size = summary.continuous_size * summary.repeat_factor
    covariance = problem.compute_robust_covariance()
    inflation = _compute_inflation(
        problem, blocks, compute_normal_reference(covariance, problem.n_eff)
    )
    span_count = len(blocks.masses) / blocks.autocorrelation_time
    pilot_weight = min(max(span_count / _FULL_WEIGHT_SPANS, _MIN_PILOT_WEIGHT), 1.0)
    for _ in range(_MAX_ITERATIONS):
        n_eff = max(independent_size / inflation, 2.0)
        points = _thin_series(problem, blocks, min(n_eff, _MAX_THINNED_ROWS))
        # Thinning adds noise. The pilot needs no independent pairs, only their effective number.
        dense = _thin_series(problem, blocks, max(points.point_count, _MIN_PILOT_ROWS))
        factor = dense.n_eff / (points.n_eff * pilot_weight)
        dense = dense._replace(squared_weights=dense.squared_weights * factor)
        result = select_matrix(
            problem._replace(points=points, pilot_points=dense, n_eff=n_eff, is_binned=False)
        )
        previous, inflation = inflation, _compute_inflation(problem, blocks, result.H)
        if max(inflation / previous, previous / inflation) < _MAX_INFLATION_CHANGE:
            break
    return result._replace(notes=())


def measure_serial_noise(
    problem: MultivariateProblem, pilot: PilotDensity, inflation: float
) -> SerialNoise:
    """Return the noise of the series, by batch means of the pilot density at its rows.

    That density is correlated for longer than the columns if the series lingers in a narrow peak.
    """
    dependence = problem.summary.dependence
    if (blocks := dependence.blocks) is None:
        return SerialNoise()
    coordinates = problem.standardizer.standardize_columns(blocks.values.T)
    densities = pilot.compute_unfolded_pdf(coordinates)
    batch_means = [batch.mean() for batch in np.array_split(densities, blocks.block_count)]
    mean_variance = float(np.var(batch_means, ddof=1)) / blocks.block_count
    time = len(densities) * blocks.stride * mean_variance / max(float(densities.var()), 1e-300)
    roughness_error = math.sqrt(mean_variance) / max(float(densities.mean()), 1e-300)
    return SerialNoise(inflation, max(dependence.autocorrelation_time, time), roughness_error)


def _compute_inflation(problem: MultivariateProblem, blocks: SerialBlocks, H: Floats) -> float:
    """Return the divisor of n at which independent rows have the same optimal matrix.

    The variance is proportional to inflation(h) / h^p. The inflation grows with h, so widening the
    kernel reduces the variance more slowly than for independent rows.
    """
    # The two kernels are 1 / sqrt(2) and sqrt(2) times as wide as `H`: a central difference.
    lower, upper = blocks.compute_kernel_inflation(
        *problem.standardizer.unstandardize_matrix(H / 2)
    )
    relative_slope = min(max(1 - math.log2(upper / lower) / len(H), _MIN_RELATIVE_SLOPE), 1.0)
    return max(math.sqrt(lower * upper) * relative_slope, problem.summary.repeat_factor)


def _thin_series(
    problem: MultivariateProblem, blocks: SerialBlocks, count: float
) -> WeightedPoints:
    """Return about `count` evenly spaced rows, standardized, with equal rows counted as one."""
    indices = np.flatnonzero(blocks.masses)
    count = min(max(int(count), _MIN_ROWS_PER_COLUMN * blocks.values.shape[1]), len(indices))
    indices = indices[np.arange(count) * len(indices) // count]
    rows = Chunk(blocks.values[indices], blocks.masses[indices])
    points = WeightedPoints.from_rows(rows, problem.summary.dataset.axes)
    if problem.summary.ties.has_duplicate_rows:
        points = points._replace(squared_weights=points.masses**2)
    return problem.standardizer.standardize_points(points)
