"""The power spectrum of a sample, from which every L2 criterion is built."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from bandwise._numerics.jit import compile_vectorized_loop, compile_with_caller, exp
from bandwise._numerics.quadratic_criterion import QuadraticCriterion
from bandwise._types import Floats

_MAX_DECONVOLVED_FREQUENCY = 0.55  # in cycles per rounding step: just above the Nyquist frequency
_GAUSSIAN_CUTOFF = 11  # beyond this value of g t, the terms of a moment are negligible


class Spectrum(NamedTuple):
    """|empirical characteristic function|^2 at the frequencies 2 pi k / period, k = 0, 1, ...

    With weights that sum to 1, the sum over pairs of w_i w_j G(X_i - X_j) is the sum over all
    positive and negative k of power[k] G^(t_k) / period, for any G narrower than the padding.

    Reflection at a bound equals smoothing of the sample together with its mirror image. The
    spectrum is then that of the doubled sample, and `image_count` is 2.
    """

    period: float
    power: Floats
    self_pair_power: float  # from pairing each point with itself: the sum of w^2, or 1 / n
    image_count: int = 1
    self_image_power: Floats | float = 0.0  # from pairing each point with its mirror image
    frequency_weights: Floats | None = None  # from 1 down to 0 where the power is an artifact
    rounding_step: float = 0.0
    # The factor on the noise power at each frequency from serial dependence, or empty.
    noise_inflation: Floats = np.empty(0)

    @property
    def frequencies(self) -> Floats:
        """The angular frequency of each element of `power`."""
        return build_frequencies(len(self.power), self.period)

    @property
    def corrected_power(self) -> Floats:
        """`power`, with artifacts replaced by the noise level."""
        if self.frequency_weights is None:
            return self.power
        return replace_artifacts(self.power, self.frequency_weights, self.self_pair_power)

    def compute_cross_term_factor(self) -> Floats | None:
        """Return the factor from signal power to the sample's transform times the density's.

        Rounding multiplies the sample's transform by a sinc, but not the density's. None means 1.
        """
        if self.frequency_weights is None or not self.rounding_step:
            return self.frequency_weights
        return self.frequency_weights * compute_rounding_gain(self.frequencies, self.rounding_step)

    def apply_quadrature_weights(self, values: Floats) -> Floats:
        """Return terms whose sum is 1 / (2 pi) times the integral of `values` over frequency."""
        return apply_quadrature_weights(values, self.period)

    def compute_square_terms(self) -> Floats:
        """Return terms whose sum, weighted by K^(ht)^2, is the integral of the squared estimate."""
        return self.apply_quadrature_weights(
            self.power if self.image_count == 1 else 2 * self.power
        )

    def build_criterion(self, cross_power: Floats) -> QuadraticCriterion:
        """Return ISE - R(f), given an estimate of the sample's transform times the density's."""
        cross_power = cross_power if self.image_count == 1 else 2 * cross_power
        cross_terms = self.apply_quadrature_weights(cross_power)
        return QuadraticCriterion(self.frequencies, self.compute_square_terms(), cross_terms)


@compile_with_caller
def replace_artifacts(power: Floats, frequency_weights: Floats, noise_power: float) -> Floats:
    """Implement `Spectrum.corrected_power`."""
    return noise_power + frequency_weights * (power - noise_power)


@compile_with_caller
def compute_rounding_gain(frequencies: Floats, rounding_step: float) -> Floats:
    """Return the reciprocal of the sinc by which rounding multiplies a transform."""
    angles = np.minimum(frequencies * (rounding_step / 2), math.pi * _MAX_DECONVOLVED_FREQUENCY)
    angles[0] = 1e-20  # for the limit at frequency 0
    return angles / np.sin(angles)


@compile_with_caller
def apply_quadrature_weights(values: Floats, period: float) -> Floats:
    """Implement `Spectrum.apply_quadrature_weights`."""
    terms = values * (2 / period)
    terms[0] /= 2
    return terms


@lru_cache(16)
def build_frequencies(size: int, period: float) -> Floats:
    """Return the first `size` angular frequencies of a spectrum with this `period`."""
    return np.arange(size, dtype=np.float64) * (2 * math.pi / period)


@compile_vectorized_loop
def compute_gaussian_moment(terms: Floats, period: float, order: int, g: float) -> float:
    """Return the sum of terms t^order exp(-(g t)^2 / 2), for an even `order` below 16."""
    spacing, total = 2 * math.pi / period, 0.0
    for k in range(int(min(len(terms), _GAUSSIAN_CUTOFF / (g * spacing) + 2))):
        square = (k * spacing) ** 2
        monomial = (square if order & 2 else 1.0) * (square * square if order & 4 else 1.0)
        monomial *= (square * square) * (square * square) if order & 8 else 1.0
        total += terms[k] * monomial * exp(-0.5 * g * g * square)
    return total
