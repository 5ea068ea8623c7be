"""Selection for many rows of two or three variables, from their binned power spectrum."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from bandwise._data import Chunk
from bandwise._data.dataset import ArrayDataset
from bandwise._data.row_copy import is_in_memory
from bandwise._numerics.pair_sums import MAX_SELF_PAIR_WEIGHT
from bandwise._parallel import map_parallel, split_range
from bandwise._selection.multivariate.hyperplanes import find_hyperplane
from bandwise._selection.multivariate.lattice_design import design_lattice
from bandwise._selection.multivariate.matrices import compute_variance_ratios
from bandwise._selection.multivariate.optimization import minimize_matrix_criterion
from bandwise._selection.multivariate.problem import MatrixSelectionResult, MultivariateProblem
from bandwise._selection.multivariate.standardization import Standardizer
from bandwise._selection.refinement import refine_until_resolved
from bandwise._summary.coreset import plan_multivariate_coreset
from bandwise._summary.multivariate_binning import PeriodicLattice
from bandwise._summary.multivariate_spectrum import MAX_CELL_FREQUENCY, MultivariateSpectrum
from bandwise._summary.subsampling import Coreset
from bandwise._ties.corrections import raise_noise_level
from bandwise._ties.multivariate import ColumnWeights, reweight_rows
from bandwise._types import Floats

SpectrumSelector = Callable[
    [MultivariateSpectrum, MultivariateProblem, Floats], MatrixSelectionResult
]

# In cells. The transform of a narrower kernel is not negligible at MAX_CELL_FREQUENCY.
MIN_KERNEL_WIDTH = 1.3
_RESOLVED_KERNEL_WIDTH = 1.1 * MIN_KERNEL_WIDTH
_MIN_SEARCH_WIDTH = 0.8  # in cells; down to this width, the gradient still has the right sign
_MIN_SEARCH_LOG_RATIO = 0.2
_MAX_CURVE_MULTIPLE = 8  # a wider kernel overlaps the periodic copy of the data
# The lattice is rebuilt if the selected variance, relative to the one it was designed for, is
# outside these limits. Heuristic. The lower one keeps a stream within 1% of the in-memory result.
_MAX_VARIANCE_RATIO = 4
_MIN_STREAM_VARIANCE_RATIO = 0.85
_MAX_IN_MEMORY_PASSES = 5
_MAX_STREAM_PASSES = 2

_NOISE_BAND_START = 0.7  # as a fraction of MAX_CELL_FREQUENCY; higher frequencies are only noise
_MAX_NOISE_RATIO = 8  # truncates outliers; exponential noise exceeds it with probability 3e-4

_BATCH_ROWS = 1 << 15  # rows standardized at a time, so that they stay in cache
_MIN_THREAD_ROWS = 1 << 17


class LatticeCounts(NamedTuple):
    """Binned weights, with the sums of the weights and of their squares. All are additive."""

    counts: Floats
    weight_sum: float
    squared_weight_sum: float

    def merge_counts(self, other: "LatticeCounts") -> "LatticeCounts":
        """Return the counts of both sets of rows."""
        return LatticeCounts(
            self.counts + other.counts,
            self.weight_sum + other.weight_sum,
            self.squared_weight_sum + other.squared_weight_sum,
        )


class _ChunkBinner(NamedTuple):
    """The fold task that bins rows. It is sent to workers, so it holds no sample."""

    standardizer: Standardizer
    column_weights: tuple[ColumnWeights, ...]
    lattice: PeriodicLattice

    def bin_chunk(self, chunk: Chunk, counts: Floats | None = None) -> LatticeCounts:
        chunk = reweight_rows(chunk.drop_missing_rows(), self.column_weights)
        masses = chunk.compute_masses() if chunk.is_weighted else np.ones(len(chunk.values))
        coordinates = self.standardizer.standardize_columns(chunk.values.T)
        counts = self.lattice.bin_points(coordinates, masses, counts)
        squared_weight_sum = masses @ chunk.weights if chunk.has_weights else masses.sum()
        return LatticeCounts(counts, float(masses.sum()), float(squared_weight_sum))

    def bin_row_range(self, dataset: ArrayDataset, row_range: tuple[int, int]) -> LatticeCounts:
        """Bin into a single array of counts, which can be far larger than a chunk."""
        counts, sums = self.lattice.allocate_counts(), np.zeros(2)
        for start in range(*row_range, _BATCH_ROWS):
            chunk = dataset.read_chunk(start, min(start + _BATCH_ROWS, row_range[1]))
            sums += self.bin_chunk(chunk, counts)[1:]
        return LatticeCounts(counts, *sums)


def select_from_binned_rows(
    select_from_spectrum: SpectrumSelector,
    problem: MultivariateProblem,
    initial_H: Floats,
    initial_size: float,
) -> MatrixSelectionResult:
    """Bin all the rows and select a matrix, given `initial_H` for `initial_size` rows."""
    summary, project_matrix = problem.summary, problem.constraint.project_matrix
    is_streamed = not is_in_memory(summary.dataset)
    if is_streamed:
        # A stream is binned at most twice, so first improve the initial matrix on the sample.
        sample_problem = problem._replace(n_eff=problem.points.n_eff)
        H = project_matrix(sample_problem.rescale_matrix(initial_H, initial_size))
        initial_H = _refine_lattice(select_from_spectrum, sample_problem, H, _bin_sample).H
        initial_size = sample_problem.n_eff
    H = project_matrix(problem.rescale_matrix(initial_H, initial_size))
    if is_streamed:
        limits = _MAX_STREAM_PASSES, _MIN_STREAM_VARIANCE_RATIO
        return _refine_lattice(select_from_spectrum, problem, H, _bin_all_rows, *limits)
    return _refine_lattice(select_from_spectrum, problem, H, _bin_all_rows)


class _BinningPass(NamedTuple):
    """The output of one pass over the rows."""

    spectrum: MultivariateSpectrum
    build_coreset: Callable[[], Coreset] | None = None


class _LatticeDesign(NamedTuple):
    H: Floats  # the matrix that the lattice is designed for
    pass_count: int  # the number of binning passes, including this one


class _Attempt(NamedTuple):
    result: MatrixSelectionResult
    is_resolved: bool  # whether the cells are small enough for the selected matrix


def _refine_lattice(
    select_from_spectrum: SpectrumSelector,
    problem: MultivariateProblem,
    H: Floats,
    bin_rows: Callable[[MultivariateProblem, Floats, bool], _BinningPass],
    max_passes: int = _MAX_IN_MEMORY_PASSES,
    min_variance_ratio: float = 0.0,
) -> MatrixSelectionResult:
    """Bin and select repeatedly, until the lattice is adequate for the selected matrix."""

    def select_on_lattice(design: _LatticeDesign) -> _Attempt:
        spectrum, build_coreset = bin_rows(problem, design.H, design.pass_count == max_passes)
        result = select_from_spectrum(spectrum, problem, design.H)
        width = spectrum.grid.lattice.compute_min_kernel_width(result.H)
        return _Attempt(
            result._replace(build_coreset=build_coreset), width > _RESOLVED_KERNEL_WIDTH
        )

    def propose_design(design: _LatticeDesign, attempt: _Attempt) -> _LatticeDesign | None:
        ratios = compute_variance_ratios(attempt.result.H, design.H)
        is_similar = ratios.min() > min_variance_ratio and ratios.max() < _MAX_VARIANCE_RATIO
        if attempt.is_resolved and is_similar:
            return None
        if find_hyperplane(problem.points, attempt.result.H) is not None:
            return None  # the kernel would keep flattening, on ever larger lattices
        return _LatticeDesign(attempt.result.H, design.pass_count + 1)

    result, is_resolved = refine_until_resolved(
        _LatticeDesign(H, 1), select_on_lattice, propose_design, max_passes
    )
    return result._replace(is_at_limit=result.is_at_limit or not is_resolved)


def _bin_sample(problem: MultivariateProblem, H: Floats, _is_last_pass: bool) -> _BinningPass:
    points, lattice = problem.points, design_lattice(problem, H)[0]
    counts = lattice.bin_points(points.coordinates, points.masses)
    lattice_counts = LatticeCounts(counts, 1.0, float(points.squared_weights.sum()))
    return _BinningPass(_compute_spectrum(lattice_counts, lattice, problem.rounding_steps))


def _bin_all_rows(problem: MultivariateProblem, H: Floats, is_last_pass: bool) -> _BinningPass:
    """Read the dataset once. The last pass permitted on a stream also accumulates its coreset."""
    summary, lattice = problem.summary, design_lattice(problem, H)[0]
    dataset, build_coreset = summary.dataset, None
    binner = _ChunkBinner(problem.standardizer, summary.ties.column_weights, lattice)
    if is_last_pass and not is_in_memory(dataset):
        scales, correlation = problem.standardizer.unstandardize_matrix(H)
        job = plan_multivariate_coreset(dataset.axes, summary.statistics, scales, correlation)
        results = dataset.fold_all(
            counts=(binner.bin_chunk, LatticeCounts.merge_counts), coreset=job.fold_job
        )
        counts, build_coreset = results["counts"], partial(job.finish_coreset, results["coreset"])
    elif isinstance(dataset, ArrayDataset):
        row_ranges = split_range(dataset.row_count, _MIN_THREAD_ROWS)
        parts = map_parallel(partial(binner.bin_row_range, dataset), row_ranges)
        counts = reduce(LatticeCounts.merge_counts, parts)
    else:
        counts = dataset.fold(binner.bin_chunk, LatticeCounts.merge_counts)
    spectrum = _compute_spectrum(counts, lattice, problem.rounding_steps)
    if summary.ties.has_duplicate_rows:
        spectrum = _correct_noise_for_duplicates(spectrum, H, summary.repeat_factor)
    return _BinningPass(spectrum, build_coreset)


def _compute_spectrum(
    binned: LatticeCounts, lattice: PeriodicLattice, rounding_steps: Floats
) -> MultivariateSpectrum:
    """Return the spectrum, with no weight at the frequencies that rounding distorts."""
    self_pair_power = min(binned.squared_weight_sum / binned.weight_sum**2, MAX_SELF_PAIR_WEIGHT)
    counts = binned.counts / binned.weight_sum
    spectrum = MultivariateSpectrum.from_counts(lattice, counts, self_pair_power)
    if not rounding_steps.any():
        return spectrum
    is_unaffected = spectrum.grid.find_unaffected_by_rounding(rounding_steps, self_pair_power)
    return replace(spectrum, frequency_weights=is_unaffected.astype(np.float64))


def _correct_noise_for_duplicates(
    spectrum: MultivariateSpectrum, H: Floats, repeat_factor: float
) -> MultivariateSpectrum:
    """Raise the noise level to the mean power at the highest frequencies."""
    grid, noise = spectrum.grid, spectrum.self_pair_power
    squared_norms = (grid.gather_axis_values(grid.axis_frequencies) ** 2).sum(axis=0)
    is_noise = squared_norms > (_NOISE_BAND_START * MAX_CELL_FREQUENCY) ** 2
    power = spectrum.power[is_noise]
    robust_mean = float(np.median(power)) / math.log(2)  # noise power is exponential
    factor = float(np.minimum(power, _MAX_NOISE_RATIO * robust_mean).mean()) / noise
    # One independent value of the power occupies a volume of about 2 R(f).
    roughness = spectrum.compute_sum(H, 1.0, 0.0)[0]
    log_error = math.sqrt(2 * roughness / grid.quadrature_weights[is_noise].sum())
    # The equal rows are known to be copies. Their count is from a sample, so it may be too low.
    limit = max(repeat_factor, factor, 1.0)
    noise, _ = raise_noise_level(noise, factor, log_error, limit, image_count=1, z_score=math.inf)
    return replace(spectrum, self_pair_power=noise)


def minimize_spectral_cv(
    spectrum: MultivariateSpectrum, problem: MultivariateProblem, initial_H: Floats
) -> Floats:
    """Return the local minimizer of CV near `initial_H`, among matrices the lattice resolves."""
    inverse_n = spectrum.self_pair_power
    width = spectrum.grid.lattice.compute_min_kernel_width(initial_H)
    max_log_ratio = max(2 * math.log(width / _MIN_SEARCH_WIDTH), _MIN_SEARCH_LOG_RATIO)

    def compute_cv(H: Floats) -> tuple[float, Floats]:
        return spectrum.compute_sum(H, 1.0, -2 / (1 - inverse_n), problem.kernel)

    return minimize_matrix_criterion(
        compute_cv, problem.constraint, initial_H, inverse_n, max_log_ratio
    ).H


def scan_spectral_cv(
    spectrum: MultivariateSpectrum, problem: MultivariateProblem, H: Floats
) -> tuple[Floats, Floats]:
    """Return the multiples of `H` that the lattice resolves, and CV at each."""
    min_multiple = (MIN_KERNEL_WIDTH / spectrum.grid.lattice.compute_min_kernel_width(H)) ** 2
    multiples = problem.constraint.get_feasible_multiples(H, min_multiple)
    multiples = multiples[multiples <= _MAX_CURVE_MULTIPLE]
    return multiples, spectrum.score_scaled_matrices(H, multiples, problem.kernel)
