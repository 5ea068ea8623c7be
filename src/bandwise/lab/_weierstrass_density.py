"""A density with the minimal smoothness that the paper's condition (2.2) allows."""

import math

import numpy as np

from bandwise._errors import BandwiseError
from bandwise._types import Floats
from bandwise.lab._known_density import KnownDensity
from bandwise.theory import Functionals

_HOLDER_EXPONENT = 0.1  # f'' is Hölder continuous with at most this exponent
_OCTAVES = np.arange(26)  # later terms are below rounding error
_FREQUENCIES = 2.0 ** (_OCTAVES + 2)
_AMPLITUDES = 0.5 * 2.0 ** (-(2 + _HOLDER_EXPONENT) * _OCTAVES)
_NORMALIZER = 1 + _AMPLITUDES @ np.exp(-(_FREQUENCIES**2) / 2)
_SUPPORT_RADIUS = 8  # the normal envelope is about 1e-14 of its peak here


def _compute_normal_pdf(x: Floats) -> Floats:
    return np.exp(-(np.minimum(np.abs(x), 40) ** 2) / 2) / math.sqrt(2 * math.pi)


def _compute_modulation(x: Floats, octave_count: int = len(_OCTAVES)) -> Floats:
    x = np.clip(x, -40, 40)
    terms = (_AMPLITUDES[k] * np.cos(_FREQUENCIES[k] * x) for k in range(octave_count))
    return sum(terms, np.ones(x.shape))


class WeierstrassDensity(KnownDensity):
    """The normal density times 1 + sum of 2^(-2.1 k) cos(2^(k + 2) x) / 2, over k = 0, 1, ...

    Its second derivative is a Weierstrass function: uniformly continuous, but nowhere
    differentiable. Each octave adds 87% as much to the integral of f''^2 as the one before,
    so no sample can estimate that integral well.
    """

    name = "barely-smooth"

    def _compute_pdf(self, x: Floats) -> Floats:
        return _compute_normal_pdf(x) * _compute_modulation(x) / _NORMALIZER

    def _draw_samples(self, n: int, rng: np.random.Generator) -> Floats:
        draws = np.empty(0)
        while len(draws) < n:
            x = rng.standard_normal(2 * n)
            draws = np.r_[
                draws, x[rng.uniform(0, 1 + _AMPLITUDES.sum(), 2 * n) < _compute_modulation(x)]
            ]
        return draws[:n]

    def _get_breakpoints(self) -> Floats:
        return np.linspace(-_SUPPORT_RADIUS, _SUPPORT_RADIUS, 2**10 + 1)

    def functionals(self, order: int) -> Functionals:
        """Integrate ten octaves by the trapezoid rule, and sum the others as a geometric series."""
        if order > 2:
            raise BandwiseError(
                f"A kernel of order {order} needs {order} derivatives, but {self.name} has two. "
                "Use a kernel of order 2."
            )
        octave_count = 10
        x, step = np.linspace(-_SUPPORT_RADIUS, _SUPPORT_RADIUS, 2**15, retstep=True)
        envelope = _compute_normal_pdf(x) / _NORMALIZER
        f, second_derivative = (
            envelope * _compute_modulation(x, octave_count),
            envelope * (x**2 - 1),
        )
        for amplitude, frequency in zip(_AMPLITUDES[:octave_count], _FREQUENCIES, strict=False):
            term = ((1j * frequency - x) ** 2 - 1) * np.exp(1j * frequency * x)
            second_derivative += amplitude * envelope * term.real
        remainder = (
            (_AMPLITUDES[octave_count] * _FREQUENCIES[octave_count] ** 2) ** 2
            / 2
            / (1 - 4**-_HOLDER_EXPONENT)
        )
        square = second_derivative**2 + remainder * envelope**2
        variance = step * (square @ f) - (step * (second_derivative @ f)) ** 2
        return Functionals(float(step * (f @ f)), float(step * square.sum()), float(variance))
