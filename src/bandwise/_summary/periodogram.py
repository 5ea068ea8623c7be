"""The power spectrum of binned points, corrected for the smoothing that binning adds."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from bandwise._numerics.jit import compile_with_caller
from bandwise._numerics.lag_sums import compute_lag_sums, get_fast_fft_length
from bandwise._summary.binning import BinGrid, LinearBinCounts, sum_by_key
from bandwise._summary.spectrum import Spectrum
from bandwise._support import UNBOUNDED_AXIS, Axis
from bandwise._types import Floats, make_readonly_view

# The fractional position f in a cell at which the binning variance f (1 - f) equals its mean, 1/6.
_MEAN_VARIANCE_POSITION = 0.5 - 12**-0.5
# Distances in grid steps beyond which a node index would lose fractional, or all spare, digits.
_MAX_ORIGIN_DISTANCE, _MAX_PERIOD = 2**30, 2**50
# In units of the maximum lag: the longest data range for a direct FFT, and its zero padding.
_MAX_FFT_RANGE, _FFT_PADDING = 7, 0.75
# The center and width of the lag window's taper, as fractions of the maximum lag.
_TAPER_CENTER, _TAPER_WIDTH = 0.72, 0.05


class BoundaryCondition(NamedTuple):
    """The support in grid coordinates: reflection at node 0, and wrapping every `cycle` nodes."""

    is_reflecting: bool = False
    cycle: float = math.inf

    @property
    def image_count(self) -> int:
        """The number of points that represent each observation."""
        return 2 if self.is_reflecting else 1

    def add_images(self, nodes: Floats, masses: Floats) -> tuple[Floats, Floats]:
        """Return the nodes and their mirror images within one cycle, with the same total mass."""
        if self.is_reflecting:
            nodes = np.concatenate([-nodes[::-1], nodes])
            masses = np.concatenate([masses[::-1], masses]) / 2
        elif math.isinf(self.cycle):
            return nodes, masses
        if self.cycle < math.inf:
            nodes = _compute_remainder(nodes, self.cycle)
        nodes, masses = sum_by_key(nodes, masses)
        return nodes, masses


_OPEN, _REFLECTING = BoundaryCondition(), BoundaryCondition(is_reflecting=True)


def build_bin_grid(
    axis: Axis,
    low: float,
    high: float,
    center: float,
    row_count: int,
    step: float,
    rounding_step: float = 0.0,
) -> tuple[BinGrid, BoundaryCondition]:
    """Build a bin grid over [low, high] with a spacing of about `step` or less.

    The origin is a reflecting bound if there is one, `center` on a periodic axis, and otherwise
    `low`, so it does not depend on which rows were sampled. If `rounding_step` is between
    step / 16 and 32 * step, the spacing is made commensurate with it to prevent aliasing.
    """
    # A bound that no kernel can reach is ignored, since it would cost the nodes their precision.
    ends = () if axis is UNBOUNDED_AXIS else axis.reflection_bounds
    bounds = [end for end in ends if max(low - end, end - high) < _MAX_ORIGIN_DISTANCE * step]
    if len(bounds) == 2 and bounds[1] - bounds[0] > _MAX_PERIOD * step:
        bounds = [min(bounds, key=lambda bound: abs(bound - center))]
    boundary = _REFLECTING if bounds else _OPEN
    span = axis.period or (bounds[1] - bounds[0] if len(bounds) == 2 else high - low)
    if bounds:
        origin = bounds[0]
    else:
        origin = center if axis.period or span > _MAX_ORIGIN_DISTANCE * step else low
    is_closed = bool(axis.period or len(bounds) == 2)
    step, shift, count = align_step(step, span, rounding_step, is_closed)
    origin -= 0 if bounds else shift
    if is_closed and count:
        boundary = BoundaryCondition(boundary.is_reflecting, count * boundary.image_count)
    return BinGrid.from_range(origin, step, low, high, center, row_count), boundary


@compile_with_caller
def align_step(
    step: float, span: float, rounding_step: float, is_closed: bool
) -> tuple[float, float, int]:
    """Return a step that divides `span` or is commensurate with `rounding_step`.

    Also return the distance from the origin to a rounding level, and the steps in `span` (or 0).
    """
    shift, count, is_commensurate = 0.0, 0, step / 16 < rounding_step < 32 * step
    if is_commensurate:
        if rounding_step > step:
            step = rounding_step / math.ceil(rounding_step / step)
        else:
            step = rounding_step * (step // rounding_step)
        shift = _MEAN_VARIANCE_POSITION * min(step, rounding_step)
    if 0 < span < _MAX_PERIOD * step and (is_closed or (step < span and not is_commensurate)):
        count = max(round(span / step), 16) if is_commensurate else get_fast_fft_length(span / step)
        step = span / count
    return step, shift, count


@compile_with_caller
def choose_fft_period(length: float, max_lag: int) -> int:
    """Return the padded FFT length for data of this `length`, or 0 if they are too wide for one."""
    if length > _MAX_FFT_RANGE * max_lag:
        return 0
    return get_fast_fft_length(length + _FFT_PADDING * max_lag)


def compute_spectrum(
    bin_counts: LinearBinCounts,
    boundary: BoundaryCondition,
    max_lag: int,
    weight_sum: float,
    squared_weight_sum: float,
    self_pair_sum: float,
) -> Spectrum:
    """Return the spectrum of `bin_counts`, with lengths in grid steps.

    `weight_sum` and `squared_weight_sum` are over the observations. `self_pair_sum` is the sum of
    squared masses of the binned points, each of which may represent many observations.
    """
    period, power = compute_periodogram(bin_counts, boundary, max_lag)
    image_count = boundary.image_count
    power += self_pair_sum / image_count
    power *= 1 / weight_sum / weight_sum
    self_pair_power = squared_weight_sum / weight_sum / weight_sum / image_count
    if not boundary.is_reflecting:
        return Spectrum(period, power, self_pair_power)
    term = compute_self_image_term(bin_counts, boundary, period)
    return Spectrum(
        period, power, self_pair_power, image_count, self_pair_power / weight_sum * term
    )


def compute_periodogram(
    bin_counts: LinearBinCounts, boundary: BoundaryCondition, max_lag: int, period: int = 0
) -> tuple[int, Floats]:
    """Return a period, and the sum over i != j of w_i w_j cos(t (X_i - X_j)), t = 2 pi k / period.

    It extends to half the Nyquist frequency, and is exact for functions narrower than half of
    `max_lag`. Data too wide for one FFT are transformed through their tapered lag sums. Pass the
    `period` of an earlier call to get the same frequencies.
    """
    max_range = period - max_lag // 2 if period else _MAX_FFT_RANGE * max_lag
    is_dense = not len(bin_counts.outer_nodes)
    if boundary.cycle <= (_MAX_FFT_RANGE + 1) * max_lag:
        period = int(boundary.cycle)
        masses = wrap_masses(*bin_counts.get_occupied_nodes(), period)
        power = _compute_fft_power(masses, period, boundary.is_reflecting)
    elif boundary == _OPEN and is_dense and len(bin_counts.window) <= max_range:
        period = period or choose_fft_period(len(bin_counts.window), max_lag)
        power = _compute_fft_power(bin_counts.window, period)
    elif boundary == _REFLECTING and is_dense and _get_reflected_range(bin_counts) <= max_range:
        period = period or choose_fft_period(_get_reflected_range(bin_counts), max_lag)
        masses = wrap_masses(*bin_counts.get_occupied_nodes(), period)
        power = _compute_fft_power(masses, period, is_reflecting=True)
    else:
        period = period or 2 * max_lag
        nodes, masses = boundary.add_images(*bin_counts.get_occupied_nodes())
        sums = compute_lag_sums(nodes, masses, max_lag, boundary.cycle) * _build_lag_window(max_lag)
        power = 2 * np.fft.rfft(sums, period)[: period // 4 + 1].real - sums[0]
    squares, variance = bin_counts.squared_weight_sum, bin_counts.binning_variance
    corrections, image_count = build_binning_corrections(period), boundary.image_count
    remove_binning_effects(power, corrections, squares / image_count, variance / image_count)
    return period, power


@compile_with_caller
def remove_binning_effects(
    power: Floats, corrections: tuple[Floats, Floats], squared_weight_sum: float, variance: float
) -> None:
    """Convert the `power` of bin counts, in place, to that of the pairs of distinct points."""
    self_pair_loss, deconvolution = corrections
    power += variance * self_pair_loss
    power -= squared_weight_sum
    power *= deconvolution


@compile_with_caller
def compute_squared_modulus(transform: np.ndarray, period: int) -> Floats:
    """Return the power up to half the Nyquist frequency. This overwrites `transform`."""
    squares = transform[: period // 4 + 1].view(np.float64)
    squares *= squares
    return squares[::2] + squares[1::2]


def compute_self_image_term(
    bin_counts: LinearBinCounts, boundary: BoundaryCondition, period: int
) -> Floats:
    """Return the sum of w cos(2 t X), since a point and its mirror image are 2 X apart."""
    nodes, masses = bin_counts.get_occupied_nodes()
    lags = 2 * nodes
    if boundary.cycle < math.inf:
        lags -= boundary.cycle * np.round(lags / boundary.cycle)
    mask = np.abs(lags) <= period / 2
    return np.fft.rfft(wrap_masses(lags[mask], masses[mask], period))[: period // 4 + 1].real


def wrap_masses(nodes: Floats, masses: Floats, period: int) -> Floats:
    """Return the total mass at each node modulo `period`."""
    indices = _compute_remainder(nodes, period).astype(np.intp)
    return np.asarray(np.bincount(indices, masses, period), np.float64)


def _compute_remainder(nodes: Floats, period: float) -> Floats:
    """Return `nodes % period`. Where it is exact, the explicit formula is ten times faster."""
    if len(nodes) and max(-nodes.min(), nodes.max()) > _MAX_PERIOD:
        return nodes % period
    return nodes - period * np.floor(nodes / period)


def _get_reflected_range(bin_counts: LinearBinCounts) -> float:
    start = bin_counts.grid.window_start
    return 2 * max(-start, start + len(bin_counts.window))


def _compute_fft_power(masses: Floats, period: int, is_reflecting: bool = False) -> Floats:
    """With its mirror image about node 0, a sample has only the real part of its transform."""
    transform = np.fft.rfft(masses, period)
    if is_reflecting:
        return transform[: period // 4 + 1].real ** 2
    return compute_squared_modulus(transform, period)


@lru_cache(16)
def build_binning_corrections(period: int) -> tuple[Floats, Floats]:
    """Binning subtracts 2 f (1 - f) (1 - cos t) from a self-pair, and scales others by sinc^4."""
    cycles = np.arange(period // 4 + 1) / period
    self_pair_loss, deconvolution = 4 * np.sin(np.pi * cycles) ** 2, np.sinc(cycles) ** -4.0
    return make_readonly_view(self_pair_loss), make_readonly_view(deconvolution)


@lru_cache(8)
def _build_lag_window(max_lag: int) -> Floats:
    """Return a taper from 1 to 0 that is smooth enough to prevent spectral leakage."""
    slope = np.exp(-0.5 * ((np.arange(max_lag) / max_lag - _TAPER_CENTER) / _TAPER_WIDTH) ** 2)
    return make_readonly_view(1 - np.cumsum(slope) / slope.sum())
