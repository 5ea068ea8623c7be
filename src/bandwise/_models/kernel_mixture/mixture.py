"""The parameters of a mixture of equal kernels, on the model scale."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bandwise._data import Chunk
from bandwise._errors import BandwiseError
from bandwise._kernels import GAUSSIAN, Kernel
from bandwise._models.transform import MAX_FLOAT, CoordinateTransform, divide_by_exponential
from bandwise._numerics.direct_sum import get_summation_radius
from bandwise._support import Axis, Support
from bandwise._types import Floats, make_readonly_view

# Float range limits: 1 / h, and a value plus a kernel's summation radius, must stay finite.
MIN_BANDWIDTH = 1e-305
_OVERFLOW_MARGIN_BANDWIDTHS = 10
_MAX_DIRECT_LOG_VOLUME = 690
# Beyond this many bandwidths from 0, a float resolves less than 2^-22 of a bandwidth.
_MAX_UNSHIFTED_BANDWIDTHS = 2**30
# In image periods. A wider kernel folds to a flat density, and would only add images: the first
# Fourier coefficient of the folded Gaussian is then 3e-15, and that of a compact kernel 1e-5.
_MAX_GAUSSIAN_WIDTH, _MAX_COMPACT_WIDTH = 1.3, 40


def _get_max_bandwidth(axis: Axis, kernel: Kernel) -> float:
    return axis.image_period * (_MAX_COMPACT_WIDTH if kernel.is_compact else _MAX_GAUSSIAN_WIDTH)


@dataclass(frozen=True, eq=False, kw_only=True)
class KernelMixture:
    """Kernels at weighted rows.

    A *kernel sum* is the weighted mean of the unit kernel K((t - row) / scales). Dividing it by
    exp(log_volume) gives the density on the model scale.
    """

    values: Floats  # (n, p)
    masses: Floats  # empty if all are 1
    total_mass: float
    low: Floats  # the minimum and maximum of each column
    high: Floats
    scales: Floats
    correlation: Floats
    kernel: Kernel
    transform: CoordinateTransform

    @classmethod
    def from_rows(
        cls,
        rows: Chunk,
        support: Support,
        kernel: Kernel,
        scales: Floats,
        correlation: Floats,
        extent: tuple[Floats, Floats] | None = None,
    ) -> "KernelMixture":
        """Build the mixture. `extent` is the minimum and maximum of each column, if known."""
        values, masses = rows.values, rows.compute_masses()
        low, high = extent or np.array([(column.min(), column.max()) for column in values.T]).T
        clipped_scales, origin = [], []
        for axis, h, minimum, maximum in zip(
            support, scales.tolist(), low.tolist(), high.tolist(), strict=True
        ):
            h, magnitude = min(h, _get_max_bandwidth(axis, kernel)), max(-minimum, maximum)
            if h < MIN_BANDWIDTH or magnitude + _OVERFLOW_MARGIN_BANDWIDTHS * h > MAX_FLOAT / 2:
                raise BandwiseError(
                    f"bandwidth={h:g} on values of magnitude up to {magnitude:g} takes the density "
                    "outside the range of floating point. Rescale the data."
                )
            needs_origin = (
                magnitude > _MAX_UNSHIFTED_BANDWIDTHS * h
                and maximum - minimum < magnitude / 2
                and axis.period is None
            )
            clipped_scales.append(h)
            origin.append(minimum if needs_origin else 0.0)
        if any(origin):
            values, low, high = make_readonly_view(values - origin), low - origin, high - origin
        return cls(
            values=values,
            masses=masses,
            total_mass=float(masses.sum()) if len(masses) else float(len(values)),
            low=low,
            high=high,
            scales=np.array(clipped_scales),
            correlation=correlation,
            kernel=kernel,
            transform=CoordinateTransform.from_support(support, tuple(origin)),
        )

    def rescale_bandwidth(self, factor: float) -> "KernelMixture":
        """Return the mixture with every bandwidth multiplied by `factor`."""
        max_scales = [_get_max_bandwidth(axis, self.kernel) for axis in self.axes]
        return replace(self, scales=np.minimum(self.scales * factor, max_scales))

    def replace_rows(self, values: Floats, masses: Floats) -> "KernelMixture":
        """Return the mixture of other rows within the same extent. `masses` may be empty."""
        total_mass = float(masses.sum()) if len(masses) else float(len(values))
        values, masses = make_readonly_view(values), make_readonly_view(masses)
        return replace(self, values=values, masses=masses, total_mass=total_mass)

    def select_column(self, column: int) -> "KernelMixture":
        """Return the marginal mixture of one column."""
        return replace(
            self,
            values=make_readonly_view(self.values.take([column], axis=1)),
            low=self.low[[column]],
            high=self.high[[column]],
            scales=self.scales[[column]],
            correlation=np.ones((1, 1)),
            transform=self.transform.select_columns([column]),
        )

    @property
    def axes(self) -> Support:
        """The bounds and periods on the model scale."""
        return self.transform.axes

    @property
    def p(self) -> int:
        """The number of variables."""
        return len(self.scales)

    @property
    def is_correlated(self) -> bool:
        """Whether the bandwidth matrix has off-diagonal entries."""
        return bool(np.count_nonzero(self.correlation) > self.p)

    @cached_property
    def normalized_weights(self) -> Floats:
        """The masses, scaled to sum to 1."""
        if len(self.masses):
            return make_readonly_view(self.masses / self.total_mass)
        return make_readonly_view(np.full(len(self.values), 1 / self.total_mass))

    @cached_property
    def image_transforms(self) -> list[Floats]:
        """For each axis, the rows (sign, shift) that map a point to its images."""
        radius = get_summation_radius(self.kernel)
        return [
            axis.get_image_transforms(radius * h)
            for axis, h in zip(self.axes, self.scales, strict=True)
        ]

    @cached_property
    def correlation_factor(self) -> Floats:
        """The lower Cholesky factor of `correlation`."""
        return np.asarray(np.linalg.cholesky(self.correlation), np.float64)

    @property
    def covariance_factor(self) -> Floats:
        """The lower Cholesky factor of the bandwidth matrix H."""
        return self.correlation_factor * self.scales[:, None]

    @cached_property
    def log_volume(self) -> float:
        """log sqrt(det H)."""
        if self.p == 1:
            return math.log(self.scales[0])
        diagonal = self.correlation_factor.diagonal() if self.is_correlated else ()
        return sum(map(math.log, [*self.scales.tolist(), *diagonal]))

    @property
    def log_max_kernel_sum(self) -> float:
        """The logarithm of an upper bound on one unit kernel plus its images."""
        return sum(math.log(self.kernel.peak * len(images)) for images in self.image_transforms)

    def compute_level_radius(self, log_level: float) -> float:
        """Return a distance from all rows, in bandwidths, beyond which the density is lower.

        `log_level` is a log density in the data's units.
        """
        if self.kernel.is_compact:
            return self.kernel.cutoff_radius * math.sqrt(self.p)
        log_divisor = self.log_volume + np.min(self.transform.compute_log_jacobian(self.low[None]))
        log_ratio = max(self.log_max_kernel_sum - log_divisor - log_level, 0.0)
        # The Jacobian 1 / x of a log axis shifts each kernel down by h bandwidths.
        shift = float(self.scales[self.transform.log_columns].sum())
        return shift + math.sqrt(shift**2 + 2 * log_ratio)

    def normalize_sums(self, kernel_sums: Floats) -> Floats:
        """Convert kernel sums to densities on the model scale, possibly in place."""
        if len(self.scales) == 1:  # MIN_BANDWIDTH keeps this finite
            kernel_sums *= 1 / self.scales.item()
        elif abs(self.log_volume) < _MAX_DIRECT_LOG_VOLUME:
            kernel_sums *= math.exp(-self.log_volume)
        else:
            return divide_by_exponential(kernel_sums, self.log_volume)
        return kernel_sums

    def sum_gaussian_tails(self, limit: float, *, is_upper: bool) -> float:
        """Return the mass above `limit` if `is_upper`, and else below it, for one open axis."""
        h, masses = self.scales.item(), self.masses
        with np.errstate(over="ignore"):
            tails = GAUSSIAN.cdf((limit - self.values[:, 0]) / (-h if is_upper else h))
        return float(np.add.reduce(tails * masses if len(masses) else tails)) / self.total_mass

    def compute_folded_kernel(self, column: int, positions: Floats, centers: Floats) -> Floats:
        """Return one column's unit kernel about `centers`, plus its images, at `positions`."""
        with np.errstate(over="ignore"):
            return sum(
                self.kernel.pdf((sign * positions + shift - centers) / self.scales[column])
                for sign, shift in self.image_transforms[column]
            )  # type: ignore[return-value]
