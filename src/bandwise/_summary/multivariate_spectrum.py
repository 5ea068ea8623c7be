"""The power spectrum of binned points in two or three dimensions, and pair sums from it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from bandwise._kernels import GAUSSIAN, Kernel
from bandwise._numerics.b_splines import compute_spline_transform
from bandwise._summary.multivariate_binning import SPLINE_ORDER, PeriodicLattice
from bandwise._types import Floats, Ints

# In radians per cell. Above this frequency, the aliases of a cubic spline exceed 1% of the noise.
MAX_CELL_FREQUENCY = 2.3
_ALIASED_HARMONICS = np.array([-3, -2, -1, 1, 2, 3])  # the spline suppresses higher ones
_MAX_QUADRATIC_FORM = 600.0  # keeps the squared Gaussian transform clear of slow denormals
_FINITE_DIFFERENCE_STEP = 1e-4  # relative to a diagonal entry of H


@dataclass(frozen=True)
class FrequencyGrid:
    """The frequencies of a lattice up to `MAX_CELL_FREQUENCY`. Of t and -t, only one is kept."""

    lattice: PeriodicLattice
    axis_frequencies: tuple[Floats, ...]  # of the real FFT on each axis, in radians per cell
    retained_mask: np.ndarray  # of the shape of the real FFT
    indices: tuple[Ints, ...]  # the nonzero entries of `retained_mask`

    @classmethod
    def from_lattice(cls, lattice: PeriodicLattice) -> "FrequencyGrid":
        """Build the frequencies of `lattice`."""
        *leading_sizes, last_size = lattice.shape
        wave_numbers = [np.fft.fftfreq(size, 1 / size).round() for size in leading_sizes]
        wave_numbers.append(np.arange(last_size // 2 + 1.0))
        axis_frequencies = tuple(
            2 * math.pi * numbers / size
            for numbers, size in zip(wave_numbers, lattice.shape, strict=True)
        )
        squared_norms = sum(frequencies**2 for frequencies in np.ix_(*axis_frequencies))
        retained_mask = np.less_equal(squared_norms, MAX_CELL_FREQUENCY**2)
        return cls(lattice, axis_frequencies, retained_mask, np.nonzero(retained_mask))

    @cached_property
    def frequencies(self) -> Floats:
        """The frequencies t, of shape (p, m), in radians per unit of the coordinates."""
        return self.lattice.cell_transform.T @ self.gather_axis_values(self.axis_frequencies)

    @cached_property
    def quadrature_weights(self) -> Floats:
        """The weight of each frequency in an integral over all t, divided by (2 pi)^p."""
        cell_volume = abs(np.linalg.det(self.lattice.cell_transform)) / self.lattice.shape.prod()
        return np.where(self.indices[-1] > 0, 2.0, 1.0) * cell_volume

    @cached_property
    def upper_indices(self) -> tuple[Ints, Ints]:
        """The indices of the upper triangle of a (p, p) matrix."""
        return np.triu_indices(len(self.indices))

    @cached_property
    def frequency_products(self) -> Floats:
        """The products t_a t_b for each entry (a, b) of `upper_indices`."""
        rows, columns = self.upper_indices
        return self.frequencies[rows] * self.frequencies[columns]

    def gather_axis_values(self, axis_values: Sequence[Floats]) -> Floats:
        """Expand arrays parallel to `axis_frequencies` to shape (p, m)."""
        return np.array(
            [values[indices] for values, indices in zip(axis_values, self.indices, strict=True)]
        )

    def compute_binning_transform(self, multipliers: Ints) -> Floats:
        """Return the binning spline's transform, with each axis's frequency multiplied."""
        axis_transforms = [
            compute_spline_transform(frequencies * multiplier / (2 * math.pi), SPLINE_ORDER)
            for frequencies, multiplier in zip(self.axis_frequencies, multipliers, strict=True)
        ]
        return self.gather_axis_values(axis_transforms).prod(axis=0)

    def find_unaffected_by_rounding(self, steps: Floats, noise_power: float) -> np.ndarray:
        """Return the mask of the frequencies that rounding to `steps` (0 for none) leaves intact.

        Rounding copies the spectrum's central peak to each harmonic of 1 / step. The lattice
        aliases those copies, weakened by the spline, to below the Nyquist frequency of the step.
        """
        mask = (np.abs(self.frequencies) * steps[:, None] < math.pi).all(axis=0)
        cycles = self.gather_axis_values(self.axis_frequencies) / (2 * math.pi)
        fundamentals = (
            np.linalg.inv(self.lattice.cell_transform)[steps > 0] / steps[steps > 0, None]
        )
        for harmonic in (_ALIASED_HARMONICS[:, None, None] * fundamentals).reshape(-1, len(steps)):
            alias = harmonic - harmonic.round()  # in cycles per cell
            gains = compute_spline_transform(np.array([harmonic, alias]), SPLINE_ORDER).prod(axis=1)
            if harmonic.round().any() and (gains[0] / gains[1]) ** 2 > noise_power:
                mask &= ((cycles - alias[:, None]) ** 2).sum(axis=0) > alias @ alias / 4
        return np.asarray(mask)

    def compute_quadratic_form(self, H: Floats) -> Floats:
        """Return t' H t at each frequency."""
        return (2 * H - np.diag(np.diag(H)))[self.upper_indices] @ self.frequency_products

    def compute_kernel_transform(self, H: Floats, kernel: Kernel) -> Floats:
        """Return the transform of `kernel` with covariance `H` at each frequency."""
        if kernel is GAUSSIAN:
            return np.exp(-0.5 * np.minimum(self.compute_quadratic_form(H), _MAX_QUADRATIC_FORM))
        cell_bandwidths = np.sqrt(np.diag(H)) * np.diag(self.lattice.cell_transform)
        axis_transforms = [
            kernel.compute_fourier_transform(frequencies * h)
            for frequencies, h in zip(self.axis_frequencies, cell_bandwidths, strict=True)
        ]
        return self.gather_axis_values(axis_transforms).prod(axis=0)


@dataclass(frozen=True)
class MultivariateSpectrum:
    """The spectral equivalent of `PairSums`.

    Attributes:
        grid: The frequencies.
        power: The squared modulus of the empirical characteristic function, images included.
        self_pair_power: The noise level of `power`; 1 / n for n independent unweighted rows.
        self_image_factors: The power from pairing each point with itself and with its images, as
            a multiple of `self_pair_power`.
        frequency_weights: The weight of each frequency in sums over different observations.
    """

    grid: FrequencyGrid
    power: Floats
    self_pair_power: float
    self_image_factors: Floats
    frequency_weights: Floats

    @classmethod
    def from_counts(
        cls,
        lattice: PeriodicLattice,
        counts: Floats,
        self_pair_power: float,
        squared_weight_counts: Floats | None = None,
    ) -> "MultivariateSpectrum":
        """Transform `counts`, the binned normalized weights.

        `squared_weight_counts` are the binned squared weights, which determine the self-image
        term on reflected axes. By default they are taken to be proportional to `counts`.
        """
        from scipy.fft import rfftn

        grid = FrequencyGrid.from_lattice(lattice)
        transform = rfftn(lattice.wrap_counts(counts))
        unit_multipliers = np.ones_like(lattice.shape)
        retained = transform[grid.retained_mask] / grid.compute_binning_transform(unit_multipliers)
        power = (retained.real**2 + retained.imag**2) * 2 ** len(lattice.reflected_axes)
        if squared_weight_counts is not None:
            transform = rfftn(lattice.wrap_counts(squared_weight_counts))
        self_image_factors = _compute_self_image_factors(grid, transform)
        return cls(grid, power, self_pair_power, self_image_factors, np.ones(len(power)))

    @cached_property
    def square_terms(self) -> Floats:
        """The coefficients of the squared kernel transform, from all pairs."""
        return self.power * self.grid.quadrature_weights

    @cached_property
    def cross_terms(self) -> Floats:
        """The coefficients of the kernel transform, from pairs of different observations."""
        cross_power = self.power - self.self_pair_power * self.self_image_factors
        return cross_power * self.frequency_weights * self.grid.quadrature_weights

    def compute_sum(
        self, H: Floats, square_factor: float, cross_factor: float, kernel: Kernel = GAUSSIAN
    ) -> tuple[float, Floats]:
        """Return the value and gradient that `PairSums.compute_sum` defines."""
        grid = self.grid
        square_terms = square_factor * self.square_terms
        cross_terms = cross_factor * self.cross_terms

        def sum_terms(transform: Floats) -> float:
            return float(transform @ (square_terms * transform + cross_terms))

        transform, gradient = grid.compute_kernel_transform(H, kernel), np.zeros_like(H)
        if kernel is GAUSSIAN:
            derivatives = transform * (square_terms * transform + cross_terms / 2)
            upper_triangle = -(grid.frequency_products @ derivatives)
            gradient[grid.upper_indices] = gradient.T[grid.upper_indices] = upper_triangle
        else:
            for j, steps in enumerate(np.diag(_FINITE_DIFFERENCE_STEP * np.diag(H))):
                upper, lower = (
                    sum_terms(grid.compute_kernel_transform(H + sign * np.diag(steps), kernel))
                    for sign in (1, -1)
                )
                gradient[j, j] = (upper - lower) / (2 * steps[j])
        return sum_terms(transform), gradient

    def score_scaled_matrices(
        self, H: Floats, multiples: Floats, kernel: Kernel = GAUSSIAN
    ) -> Floats:
        """Return CV(c H) for each c in `multiples`."""
        cross_terms = self.cross_terms * (2 / (1 - self.self_pair_power))
        transforms = (self.grid.compute_kernel_transform(c * H, kernel) for c in multiples)
        return np.array(
            [transform @ (self.square_terms * transform - cross_terms) for transform in transforms]
        )


def _compute_self_image_factors(grid: FrequencyGrid, transform: np.ndarray) -> Floats:
    """Return 1 plus, for each set of reflected axes, the characteristic function at 2t on them."""
    shape, reflected_axes = grid.lattice.shape, grid.lattice.reflected_axes
    factors = np.ones(len(grid.indices[0]))
    if not reflected_axes:
        return factors
    wave_numbers = np.minimum(grid.indices, shape[:, None] - grid.indices)
    for axis_count in range(1, len(reflected_axes) + 1):
        for axis_indices in combinations(reflected_axes, axis_count):
            multipliers = 2 * np.isin(np.arange(len(shape)), axis_indices)
            doubled_numbers = wave_numbers * multipliers[:, None]
            below_nyquist = (2 * doubled_numbers < shape[:, None]).all(axis=0)
            values = transform[tuple(doubled_numbers[:, below_nyquist])].real
            binning_transform = grid.compute_binning_transform(multipliers)[below_nyquist]
            factors[below_nyquist] += values / transform.flat[0].real / binning_transform
    return factors
