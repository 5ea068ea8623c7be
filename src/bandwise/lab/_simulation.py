"""Samples of any size, drawn as counts on a lattice, and the bandwidths that each one gives.

The cell probabilities are proportional to f at the nodes, so the lattice distribution has the
characteristic function of f, up to aliasing. The cost of a sample hardly depends on n.
"""

import math
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from bandwise._errors import BandwiseError
from bandwise._kernels import Kernel
from bandwise._selection.univariate.search import minimize_criterion
from bandwise._selection.univariate.selectors.lscv import build_cv_criterion
from bandwise._selection.univariate.selectors.plugin import (
    compute_normal_psi,
    compute_pilot_bandwidth,
)
from bandwise._summary.spectrum import Spectrum
from bandwise._types import Floats
from bandwise.lab._known_density import KnownDensity, NormalMixture
from bandwise.theory import Limits

_MAX_CELLS = 1 << 22


class SampleResult(NamedTuple):
    """One sample's bandwidths, and n times the ISE of each above the minimum."""

    h_ise: float
    h_cv: float
    h_plugin: float
    excess_h0: float
    excess_cv: float
    excess_plugin: float
    at_edge: bool


class _RadialSpectrum(Spectrum):
    """A spectrum in several dimensions, averaged over frequencies of equal length."""

    # Instance attributes, since a subclass of a named tuple cannot add fields.
    radii: Floats
    measure: Floats

    @property
    def frequencies(self) -> Floats:
        return self.radii

    def apply_quadrature_weights(self, values: Floats) -> Floats:
        return values * self.measure


class Simulation:
    """Draws for one density, sample size and kernel."""

    def __init__(
        self, f: KnownDensity, n: int, kernel: Kernel, limit_law: Limits, h0: float
    ) -> None:
        from scipy.fft import next_fast_len

        self.n, self.kernel, self.h0, self.p = n, kernel, h0, f.p
        # h_cv has a long tail towards small bandwidths, so the search goes further that way.
        relative_sd = math.sqrt(limit_law.var_cv) * n**-limit_law.rate / h0
        self.low, self.high = (
            h0 * max(math.exp(-15 * relative_sd), 0.1),
            h0 * 3 ** min(8 * relative_sd, 1),
        )
        # The lattice must also resolve features of f that are narrower than h0.
        resolution_factor = min(1.0, limit_law.c0 * n ** (-1 / (2 * kernel.order + f.p)) / h0)
        step = self.low * resolution_factor * (0.5 if kernel.is_compact else 0.8)
        center, width = _find_bounding_cube(f)
        self.period = width + kernel.cutoff_radius * self.high
        size = next_fast_len(math.ceil(min(self.period / step, 1e9)), real=True)
        if size**f.p > _MAX_CELLS:
            raise BandwiseError(
                f"n={n:,} and f={f.name} need a lattice of {size**f.p:,} cells, and the "
                f"limit is {_MAX_CELLS:,}. Use a smaller n, fewer variables or lighter tails."
            )
        self.nodes = (np.arange(size) - size // 2) * (self.period / size)
        grid = np.stack(np.meshgrid(*[self.nodes] * f.p, indexing="ij"), axis=-1) + center
        probabilities = f.pdf(grid if f.p > 1 else grid[:, 0]) * (self.period / size) ** f.p
        probabilities += max(1 - probabilities.sum(), 0) / probabilities.size  # tail mass
        self.cell_probabilities = probabilities / probabilities.sum()
        self.true_transform = np.fft.rfftn(self.cell_probabilities).conj()
        if f.p > 1:
            self._group_frequencies_by_radius(size)

    def _group_frequencies_by_radius(self, size: int) -> None:
        k = np.minimum(np.arange(size), size - np.arange(size))
        last_axis = k[: size // 2 + 1]
        squares = reduce(np.add.outer, [k**2] * (self.p - 1) + [last_axis**2])
        self._frequency_indices = np.flatnonzero(4 * squares < size**2)
        squared_radii, self._radius_indices = np.unique(
            squares.flat[self._frequency_indices], return_inverse=True
        )
        # The real transform holds one of each pair of opposite frequencies, off its first plane.
        self._multiplicities = np.where(self._frequency_indices % len(last_axis), 2.0, 1.0)
        self._radius_counts = np.bincount(self._radius_indices, self._multiplicities)
        self._radii = np.sqrt(squared_radii) * 2 * math.pi / self.period

    def _average_by_radius(self, values: Floats) -> Floats:
        if self.p == 1:
            return values
        return (
            np.bincount(
                self._radius_indices, self._multiplicities * values.take(self._frequency_indices)
            )
            / self._radius_counts
        )

    def build_spectrum(self, transform: np.ndarray) -> Spectrum:
        """A sample's spectrum, from its Fourier transform."""
        power = self._average_by_radius(transform.real**2 + transform.imag**2)
        if self.p == 1:
            return Spectrum(self.period, power, 1 / self.n)
        spectrum = _RadialSpectrum(self.period, power, 1 / self.n)
        spectrum.radii, spectrum.measure = self._radii, self._radius_counts / self.period**self.p
        return spectrum

    def simulate_sample(self, rng: np.random.Generator) -> SampleResult:
        """Draw and evaluate one sample."""
        counts = rng.multinomial(self.n, self.cell_probabilities.ravel())
        return self.evaluate_sample(counts.reshape(self.cell_probabilities.shape) / self.n)

    def evaluate_sample(self, cell_weights: Floats) -> SampleResult:
        """Return the bandwidths and errors of the sample with these relative cell frequencies."""
        from scipy.fft import rfftn

        transform, kernel = rfftn(cell_weights), self.kernel
        spectrum = self.build_spectrum(transform)
        error = spectrum.build_criterion(
            self._average_by_radius((transform * self.true_transform).real)
        )
        ise_minimum = minimize_criterion(error, kernel, self.low, self.high)
        cv_minimum = minimize_criterion(build_cv_criterion(spectrum), kernel, self.low, self.high)
        bandwidths = [self.h0, cv_minimum.h]
        if self.p == 1 and kernel.order == 2:
            bandwidths.append(self._select_plugin_bandwidth(spectrum, cell_weights))
        excess = (
            (self.n * (error.compute_scores(kernel, np.array(bandwidths)) - ise_minimum.score))
            .clip(0)
            .tolist()
        )
        h_plugin, excess_plugin = (
            (bandwidths[2], excess[2]) if bandwidths[2:] else (math.nan, math.nan)
        )
        at_edge = bool(ise_minimum.active_bound or cv_minimum.active_bound)
        return SampleResult(
            ise_minimum.h, cv_minimum.h, h_plugin, excess[0], excess[1], excess_plugin, at_edge
        )

    def _select_plugin_bandwidth(self, spectrum: Spectrum, cell_weights: Floats) -> float:
        """Remark 2.4(i): an estimate of c0 n^(-1/5), through two pilot stages.

        A normal reference gives R(f''''). That sets the pilot for R(f'''), which
        sets the pilot for R(f'').
        """
        deviation = math.sqrt(cell_weights @ (self.nodes - cell_weights @ self.nodes) ** 2)
        lower, upper = self.nodes[cell_weights.cumsum().searchsorted([0.25, 0.75])]
        scale = max(min(deviation, (upper - lower) / 1.349), self.low)
        squares, terms = (
            (spectrum.frequencies * scale) ** 2,
            spectrum.apply_quadrature_weights(spectrum.power) * scale,
        )
        roughness = compute_normal_psi(8, 1.0)
        for derivative in (3, 2):
            width = compute_pilot_bandwidth(2 * derivative, roughness, self.n)
            retained_squares = squares[: squares.searchsorted(100 / width**2)]
            roughness = terms[: len(retained_squares)] @ (
                retained_squares**derivative * np.exp(-retained_squares * width**2 / 2)
            )
        return scale * (self.kernel.roughness / (roughness * self.n)) ** 0.2


def _find_bounding_cube(f: KnownDensity) -> tuple[Any, float]:
    """Return the center and side of a cube outside which f is below about 1e-5 R(f)."""
    if isinstance(f, NormalMixture):
        margins = 4.8 * np.sqrt(f.covariances.diagonal(axis1=1, axis2=2))
        low, high = (f.means - margins).min(axis=0), (f.means + margins).max(axis=0)
    else:
        panel_indices = np.flatnonzero(f.quadrature.max_densities > 1e-5 * f.roughness)
        low, high = f.quadrature.edges[[panel_indices[0], panel_indices[-1] + 1]]
    return (low + high) / 2, float(np.max(high - low))
