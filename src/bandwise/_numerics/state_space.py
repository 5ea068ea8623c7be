"""Poisson smoothing splines in state-space form, with a locally estimated penalty.

The log rate at the center of bin j is the first entry of the state (value, slope, curvature).
Between two centers the state follows its Taylor expansion. At each center, the derivative of
index `order - 1` receives a normal increment with variance tau_j, the inverse of the penalty
weight, and higher derivatives are 0. The initial state has a flat prior.

With a softness s > 0, the rate is (v + sqrt(v^2 + 4 s^2)) / 2 for the value v, in place of exp(v).
The spline is then the rate itself wherever that is well above s. The step is Fisher's scoring.

One Newton step is a backward information filter and a forward smoother, in O(bins). Unlike a
banded solve for spline coefficients, it stays well conditioned as tau_j tends to 0.

Every matrix has one row for each bin, and one column for each of `LANE_COUNT` independent fits.
A recurrence cannot vectorize along its steps, so the loops vectorize across those fits.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import uint64

from bandwise._numerics.jit import compile_vectorized_loop, exp
from bandwise._parallel import map_parallel, split_range
from bandwise._types import Floats, Ints

LANE_COUNT = 8

# Heuristic trust regions for one iteration: the largest factor on tau_j, and the largest increase
# of a log rate above the greater of its previous value and _NEGLIGIBLE_LOG_RATE.
_MAX_VARIANCE_FACTOR = 5.0
_MAX_LOG_RATE_INCREASE = 2.0
_NEGLIGIBLE_LOG_RATE = -12.0
_MIN_START_VALUE = (
    -1.0
)  # for the linear link, which would start far below 0 where there are no data
_MIN_STATISTIC = 1e-30  # keeps the Fellner-Schall ratio defined where there are no data
_FINAL_NEWTON_STEPS = 2  # with tau fixed
_MIN_HISTOGRAMS_PER_TASK = 8  # heuristic: fewer do not repay the thread overhead

# The loops use one flat array, indexed by (bin, field, lane), with a bin of padding at each end.
# LLVM vectorizes a loop of 8 steps only if constant offsets prove that no two accesses overlap.
_FIELD_COUNT = 34
_BIN_STRIDE = uint64(_FIELD_COUNT * LANE_COUNT)
_OFFSETS = tuple(map(uint64, range(0, _BIN_STRIDE, LANE_COUNT)))
_INPUT_FIELDS, _OUTPUT_FIELDS, _SETTING_FIELDS = slice(0, 5), slice(4, 9), slice(9, 16)
_COUNT, _EXPOSURE, _STEP, _TAU, _VALUE = _OFFSETS[_INPUT_FIELDS]
_, _VARIANCE, _RESIDUAL, _SHRINKAGE, _PENALTY = _OFFSETS[_OUTPUT_FIELDS]
# (e0, e1, e2) is the unit vector e of the incremented derivative.
_E0, _E1, _E2, _DECAY_RATE, _THRESHOLD, _MAX_FACTOR, _SOFTNESS = _OFFSETS[_SETTING_FIELDS]
# The filter's P and b, which the smoother replaces with V and s.
_M00, _M01, _M02, _M11, _M12, _M22, _X0, _X1, _X2 = _OFFSETS[16:25]
_G0, _G1, _G2, _C, _WEIGHT, _DEGREE, _DEGREE_SUM, _PENALTY_SUM, _DECAY = _OFFSETS[25:]


class SmoothingProblem(NamedTuple):
    """Fits to consecutive histograms, whose counts have the means exposure * exp(log rate)."""

    offsets: Ints  # histogram i has the bins offsets[i]:offsets[i + 1]
    counts: Floats  # one for each bin
    exposures: Floats
    steps: Floats  # the distance from each bin center to the next
    orders: Ints  # for each column, the order of the penalized derivative: 1, 2 or 3
    windows: Floats  # for each column, the averaging length of the update, in degrees of freedom
    thresholds: Floats  # for each column, the signal-to-noise ratio at which tau_j is stationary
    softnesses: Floats  # for each column, 0 for the log link, or s for the linear one


class SmoothingResult(NamedTuple):
    """The Laplace approximation of the posterior. The last two have a row for each histogram."""

    log_rates: Floats
    variances: Floats  # of the log rates
    complexities: Floats  # the log-likelihood minus the log marginal likelihood
    residuals: Floats  # the squared length of the last Newton step, in deviance


def fit_smoothing_splines(
    problem: SmoothingProblem, log_rates: Floats, increment_variances: Floats, update_count: int
) -> SmoothingResult:
    """Alternate Newton steps with `update_count` updates of tau, from these starting values."""
    offsets, counts, exposures, steps, orders, windows, thresholds, softnesses = problem
    fields = np.empty((5, len(counts), LANE_COUNT))  # the inputs, and then the outputs
    fields[0], fields[1], fields[2] = counts[:, None], exposures, steps
    fields[3], fields[4] = increment_variances, log_rates
    linear_columns = softnesses.nonzero()[0].tolist()
    for column in linear_columns:
        rates = np.exp(log_rates[:, column])
        fields[4, :, column] = np.maximum(rates - softnesses[column] ** 2 / rates, _MIN_START_VALUE)
    # A threshold below 1 is met by noise alone, so it may only strengthen the penalty.
    max_factors = np.where(thresholds >= 1, _MAX_VARIANCE_FACTOR, 1.0)
    settings = np.array(
        [orders == 1, orders == 2, orders == 3, 0.5 / windows, thresholds, max_factors, softnesses]
    )

    def fit_range(index_range: tuple[int, int]) -> None:
        for index in range(*index_range):
            bins = fields[:, offsets[index] : offsets[index + 1]].swapaxes(0, 1)
            work = np.empty((len(bins) + 2, _FIELD_COUNT, LANE_COUNT))
            work[0] = work[-1] = 0.0
            work[1:-1, _INPUT_FIELDS], work[:, _SETTING_FIELDS] = bins, settings
            _run_iterations(work.reshape(-1), len(bins), update_count)
            bins[:] = work[1:-1, _OUTPUT_FIELDS]

    list(map_parallel(fit_range, split_range(len(offsets) - 1, _MIN_HISTOGRAMS_PER_TASK)))
    log_rates, variances, residuals, shrinkages, penalties = fields
    for column in linear_columns:
        values, softness = log_rates[:, column], softnesses[column]
        variances[:, column] /= values * values + 4 * softness**2
        log_rates[:, column] = np.arcsinh(values / (2 * softness)) + math.log(softness)
    complexities = np.add.reduceat(penalties - np.log(shrinkages), offsets[:-1]) / 2
    return SmoothingResult(
        log_rates, variances, complexities, np.add.reduceat(residuals, offsets[:-1])
    )


@compile_vectorized_loop
def _run_iterations(work: Floats, bin_count: int, update_count: int) -> None:
    """One function, because numba would optimize each callee twice, and compile for longer."""
    for iteration in range(update_count + _FINAL_NEWTON_STEPS):
        # The backward filter integrates out the increments. The log-likelihood of bins j and above
        # is b's - s'Ps / 2 in the state s. With g = Pe and c = b'e, the increment given s has the
        # variance tau_j * shrinkage, and the mean (c - g's) times that variance.
        for j in range(bin_count, 0, -1):
            for lane in range(LANE_COUNT):
                i = uint64(j) * _BIN_STRIDE + uint64(lane)
                k = i + _BIN_STRIDE
                p00, p01, p02 = work[k + _M00], work[k + _M01], work[k + _M02]
                p11, p12, p22 = work[k + _M11], work[k + _M12], work[k + _M22]
                b0, b1, b2 = work[k + _X0], work[k + _X1], work[k + _X2]
                # P = T'PT and b = T'b, with T the Taylor expansion over the step.
                step = work[i + _STEP]
                half_square = 0.5 * step * step
                t01 = p00 * step + p01
                t02 = p00 * half_square + p01 * step + p02
                t12 = p01 * half_square + p11 * step + p12
                p22 += (t02 + p02) * half_square + (t12 + p12) * step
                p11 += (t01 + p01) * step
                p01, p02, p12 = t01, t02, t02 * step + t12
                b1, b2 = b1 + b0 * step, b2 + b0 * half_square + b1 * step

                e0, e1, e2 = work[i + _E0], work[i + _E1], work[i + _E2]
                work[i + _G0] = g0 = p00 * e0 + p01 * e1 + p02 * e2
                work[i + _G1] = g1 = p01 * e0 + p11 * e1 + p12 * e2
                work[i + _G2] = g2 = p02 * e0 + p12 * e1 + p22 * e2
                work[i + _C] = c = b0 * e0 + b1 * e1 + b2 * e2
                tau, value = work[i + _TAU], work[i + _VALUE]
                work[i + _SHRINKAGE] = shrinkage = 1.0 / (1.0 + tau * (g0 * e0 + g1 * e1 + g2 * e2))
                softness = work[i + _SOFTNESS]
                root = math.sqrt(value * value + 4.0 * softness * softness)
                rate, slope = exp(value), 1.0 / root if softness > 0 else 1.0  # of the log rate
                mean = work[i + _EXPOSURE] * (0.5 * (value + root) if softness > 0 else rate)
                work[i + _WEIGHT] = weight = mean * slope * slope

                # The Schur complement, plus the quadratic expansion of this bin's log-likelihood.
                variance = tau * shrinkage
                k0, k1, k2 = variance * g0, variance * g1, variance * g2
                work[i + _M00], work[i + _M01] = p00 + weight - k0 * g0, p01 - k0 * g1
                work[i + _M02], work[i + _M11] = p02 - k0 * g2, p11 - k1 * g1
                work[i + _M12], work[i + _M22] = p12 - k1 * g2, p22 - k2 * g2
                work[i + _X0] = b0 + (work[i + _COUNT] - mean) * slope + weight * value - k0 * c
                work[i + _X1], work[i + _X2] = b1 - k1 * c, b2 - k2 * c

        # Invert P on the first `order` derivatives; the others have mean and variance 0.
        for lane in range(LANE_COUNT):
            i, k = uint64(lane), uint64(lane) + _BIN_STRIDE
            e0, e2 = work[i + _E0], work[i + _E2]
            p00, p01, p02 = work[k + _M00], work[k + _M01] * (1.0 - e0), work[k + _M02] * e2
            p11, p12 = work[k + _M11] * (1.0 - e0) + e0, work[k + _M12] * e2
            p22 = work[k + _M22] * e2 + (1.0 - e2)
            v00, v01, v02 = p11 * p22 - p12 * p12, p02 * p12 - p01 * p22, p01 * p12 - p02 * p11
            scale = 1.0 / (p00 * v00 + p01 * v01 + p02 * v02)
            work[i + _M00] = v00 = scale * v00
            work[i + _M01] = v01 = scale * v01
            work[i + _M02] = v02 = scale * v02
            work[i + _M11] = v11 = scale * (p00 * p22 - p02 * p02) * (1.0 - e0)
            work[i + _M12] = v12 = scale * (p01 * p02 - p00 * p12)
            work[i + _M22] = v22 = scale * (p00 * p11 - p01 * p01) * e2
            b0, b1, b2 = work[k + _X0], work[k + _X1], work[k + _X2]
            work[i + _X0] = v00 * b0 + v01 * b1 + v02 * b2
            work[i + _X1] = v01 * b0 + v11 * b1 + v12 * b2
            work[i + _X2] = v02 * b0 + v12 * b1 + v22 * b2

        # The forward smoother propagates the posterior mean s and covariance V of the state.
        for j in range(bin_count):
            for lane in range(LANE_COUNT):
                k = uint64(j) * _BIN_STRIDE + uint64(lane)
                i = k + _BIN_STRIDE
                v00, v01, v02 = work[k + _M00], work[k + _M01], work[k + _M02]
                v11, v12, v22 = work[k + _M11], work[k + _M12], work[k + _M22]
                s0, s1, s2 = work[k + _X0], work[k + _X1], work[k + _X2]
                previous = work[i + _VALUE]
                base = previous if previous > _NEGLIGIBLE_LOG_RATE else _NEGLIGIBLE_LOG_RATE
                limit = base + _MAX_LOG_RATE_INCREASE
                work[i + _VALUE] = value = limit if s0 > limit else s0
                work[i + _VARIANCE] = v00
                work[i + _RESIDUAL] = work[i + _WEIGHT] * (value - previous) * (value - previous)

                g0, g1, g2 = work[i + _G0], work[i + _G1], work[i + _G2]
                shrinkage = work[i + _SHRINKAGE]
                variance = work[i + _TAU] * shrinkage
                k0, k1 = variance * work[i + _E0], variance * work[i + _E1]
                k2 = variance * work[i + _E2]
                score = work[i + _C] - g0 * s0 - g1 * s1 - g2 * s2
                u0 = v00 * g0 + v01 * g1 + v02 * g2
                u1 = v01 * g0 + v11 * g1 + v12 * g2
                u2 = v02 * g0 + v12 * g1 + v22 * g2
                score_variance = u0 * g0 + u1 * g1 + u2 * g2
                gain = 1.0 + variance * score_variance
                s0, s1, s2 = s0 + k0 * score, s1 + k1 * score, s2 + k2 * score
                v00, v01 = v00 + k0 * (gain - 2.0 * u0), v01 - k1 * u0
                v11, v02 = v11 + k1 * (gain - 2.0 * u1), v02 - k2 * u0
                v22, v12 = v22 + k2 * (gain - 2.0 * u2), v12 - k2 * u1

                # An increment has 1 - (posterior variance) / tau_j degrees of freedom, and the
                # penalty (posterior mean)^2 / tau_j. Both are summed with exponential weights, in
                # which distance is the number of degrees of freedom between two bins.
                degree = k0 * g0 + k1 * g1 + k2 * g2 - variance * shrinkage * score_variance
                work[i + _DEGREE] = degree = degree if degree > _MIN_STATISTIC else _MIN_STATISTIC
                work[i + _PENALTY] = penalty = variance * shrinkage * score * score
                decay = 1.0 / (1.0 + work[i + _DECAY_RATE] * (degree + work[k + _DEGREE]))
                work[i + _DECAY] = decay
                work[i + _DEGREE_SUM] = work[k + _DEGREE_SUM] * decay + degree
                work[i + _PENALTY_SUM] = work[k + _PENALTY_SUM] * decay + penalty

                # s = Ts and V = TVT'.
                step = work[i + _STEP]
                half_square = 0.5 * step * step
                work[i + _X0] = s0 + s1 * step + s2 * half_square
                work[i + _X1], work[i + _X2] = s1 + s2 * step, s2
                t01 = v01 + v11 * step + v12 * half_square
                work[i + _M02] = t02 = v02 + v12 * step + v22 * half_square
                work[i + _M12] = t12 = v12 + v22 * step
                work[i + _M00] = v00 + (t01 + v01) * step + (t02 + v02) * half_square
                work[i + _M01], work[i + _M11] = t01 + t02 * step, v11 + (t12 + v12) * step
                work[i + _M22] = v22

        # The local Fellner-Schall update: tau_j *= penalty / (threshold * degrees of freedom),
        # with the sums over both sides. An infinite window gives the update of one global penalty.
        for j in range(bin_count if iteration < update_count else 0, 0, -1):
            for lane in range(LANE_COUNT):
                i = uint64(j) * _BIN_STRIDE + uint64(lane)
                k = i + _BIN_STRIDE
                degree, penalty = work[k + _DEGREE_SUM], work[k + _PENALTY_SUM]
                factor = (work[i + _PENALTY_SUM] + penalty) / (
                    work[i + _THRESHOLD] * (work[i + _DEGREE_SUM] + degree)
                )
                max_factor, min_factor = work[i + _MAX_FACTOR], 1 / _MAX_VARIANCE_FACTOR
                factor = factor if factor < max_factor else max_factor
                work[i + _TAU] *= factor if factor > min_factor else min_factor
                work[i + _DEGREE_SUM] = (degree + work[i + _DEGREE]) * work[i + _DECAY]
                work[i + _PENALTY_SUM] = (penalty + work[i + _PENALTY]) * work[i + _DECAY]
