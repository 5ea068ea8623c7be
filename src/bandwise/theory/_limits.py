"""Theorems 2.1 and 2.2, with Remarks 2.1 to 2.4."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bandwise._errors import BandwiseError
from bandwise._kernels import get_kernel
from bandwise.theory._constants import kernel_constants
from bandwise.theory._functionals import Functionals, Smooth
from bandwise.theory._normal_mixture import (
    compute_normal_mixture_functionals,
    get_normal_parameters,
)
from bandwise.theory._quadrature import ContinuousDistribution, ScipyDistribution


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The paper's constants for one density and kernel, and the limit laws that they define.

    As n grows, n^rate (h_ISE - h0, h_cv - h_ISE) tends to a normal law with mean zero,
    variances `var_ise` and `var_cv`, and `covariance`.

    Attributes:
        kernel: The kernel's name.
        p: The number of variables.
        order: The kernel's order t.
        c0: h0 is about c0 n^(-1/(2t + p)).
        c1: With c2, MISE(h) is about c1 / (n h^p) + c2 h^(2t).
        c2: The integral of the squared leading term of the bias.
        c3: MISE''(h0) is about c3 n^(-(2t - 2)/(2t + p)).
        sigma0_sq: The limiting variance of the scaled derivative of D = ISE - MISE at h0.
        sigmac_sq: The same for delta = CV - ISE + the integral of f^2.
        sigma0c: The limiting covariance of those two derivatives.
        meets_2_1: Whether the kernel meets condition (2.1): it has compact support, order 2
            and a Hölder-continuous derivative. Theorem 2.1 is proved for such kernels.
        meets_2_7: Whether it meets condition (2.7), a Hölder-continuous second derivative.
            Theorem 2.2 is proved for kernels that meet both.
    """

    kernel: str
    p: int
    order: int
    c0: float
    c1: float
    c2: float
    c3: float
    sigma0_sq: float
    sigmac_sq: float
    sigma0c: float
    meets_2_1: bool
    meets_2_7: bool

    @property
    def rate(self) -> float:
        """The exponent r of Theorem 2.1: (p + 2) / (2 (2t + p)), so 3/10 in the basic case."""
        return (self.p + 2) / (2 * (2 * self.order + self.p))

    @property
    def var_ise(self) -> float:
        """The limiting variance of n^r (h_ISE - h0)."""
        return self.sigma0_sq / self.c3 / self.c3

    @property
    def var_cv(self) -> float:
        """The limiting variance of n^r (h_cv - h_ISE)."""
        return self.sigmac_sq / self.c3 / self.c3

    @property
    def covariance(self) -> float:
        """The limiting covariance of those two: the paper's (2.8)."""
        return self.sigma0c / self.c3 / self.c3

    @property
    def correlation(self) -> float:
        """Their limiting correlation, which is negative: h0 and h_cv tend to deviate alike."""
        return self.sigma0c / math.sqrt(self.sigma0_sq) / math.sqrt(self.sigmac_sq)

    @property
    def var_cv_h0(self) -> float:
        """The limiting variance of n^r (h_cv - h0)."""
        return self.var_ise + self.var_cv + 2 * self.covariance

    @property
    def excess_h0(self) -> Any:
        """The limit law of n (ISE(h0) - ISE(h_ISE)), as a frozen scipy distribution."""
        return self._build_chi_square(self.sigma0_sq)

    @property
    def excess_cv(self) -> Any:
        """The limit law of n (ISE(h_cv) - ISE(h_ISE)), as a frozen scipy distribution."""
        return self._build_chi_square(self.sigmac_sq)

    def _build_chi_square(self, variance: float) -> Any:
        from scipy.stats import chi2

        return chi2(1, scale=variance / (2 * self.c3))

    @property
    def p_cv_wins(self) -> float:
        """The limit of P{ISE(h0) > ISE(h_cv)}: how often cross-validation beats h0 itself."""
        # P(|Z1| > |Z2|) = P{(Z1 - Z2)(Z1 + Z2) > 0}, an orthant probability.
        ratio, cross = self.sigma0_sq / self.sigmac_sq, self.sigma0c / self.sigmac_sq
        return 0.5 - math.asin((1 - ratio) / math.sqrt((1 + ratio) ** 2 - 4 * cross**2)) / math.pi

    def __str__(self) -> str:
        names = "c0 c1 c2 c3 sigma0_sq sigmac_sq rate var_ise var_cv covariance correlation"
        lines = [f"Limits for the {self.kernel} kernel (order {self.order}), p = {self.p}"]
        lines += [f"  {name:<12}{getattr(self, name): .6g}" for name in names.split()]
        lines.append(f"  {'p_cv_wins':<12}{self.p_cv_wins: .6g}")
        for name, is_met in (("(2.1)", self.meets_2_1), ("(2.7)", self.meets_2_7)):
            lines.append(f"  The kernel {'meets' if is_met else 'does not meet'} condition {name}.")
        return "\n".join(lines)


def limits(f: Smooth | ContinuousDistribution, *, kernel: str = "gaussian") -> Limits:
    """The constants and limit laws of the paper, for samples from `f`.

    In several dimensions the kernel is a product, with one bandwidth for all axes. The cost is
    a closed form for a normal mixture, and about a million values of the density otherwise.

    Args:
        f: A known density from `bandwise.lab`, a frozen scipy distribution, or any `Smooth`.
        kernel: The kernel's name.

    Raises:
        BandwiseError: If `f` has fewer square-integrable derivatives than the kernel's order.

    Examples:
        >>> from scipy import stats
        >>> law = limits(stats.norm())
        >>> round(law.c0, 4), round(law.correlation, 4), round(law.p_cv_wins, 4)
        (1.0592, -0.8536, 0.2818)
    """
    kernel_function = get_kernel(kernel)
    t = kernel_function.order
    p, functionals = _compute_functionals(f, t)
    constants = kernel_constants(kernel_function.name, p)
    bias_factor = np.float64(kernel_function.moment / math.factorial(t)) ** 2
    with np.errstate(all="ignore"):
        c1, c2 = constants.roughness, bias_factor * functionals.curvature
        c0 = (p * c1 / (2 * t * c2)) ** (1 / (2 * t + p))
        c3 = p * (2 * t + p) * c1 * c0 ** (-p - 2)
        quadratic_term = 8 * p**2 * c0 ** (-p - 2) * functionals.roughness
        linear_term = 4 * t**2 * c0 ** (2 * t - 2) * bias_factor * functionals.variance
    if not all(
        1e-300 < value < 1e300
        for value in (c2, c3, quadratic_term, linear_term, functionals.variance)
    ):
        raise BandwiseError(
            f"The limit constants of f overflow: the integral of f^2 is "
            f"{functionals.roughness:.3g}. Rescale f."
        )
    return Limits(
        kernel=kernel_function.name,
        p=p,
        order=t,
        c0=float(c0),
        c1=c1,
        c2=float(c2),
        c3=float(c3),
        sigma0_sq=float(quadratic_term * constants.ise + linear_term),
        sigmac_sq=float(quadratic_term * constants.cv + linear_term),
        sigma0c=-float(quadratic_term * constants.cross + linear_term),
        meets_2_1=kernel_function.is_compact and t == 2 and kernel_function.smoothness >= 1,
        meets_2_7=kernel_function.smoothness >= 2,
    )


def _compute_functionals(f: Any, order: int) -> tuple[int, Functionals]:
    if isinstance(f, Smooth):
        return f.p, f.functionals(order)
    if normal := get_normal_parameters(f):
        return normal[1].shape[1], compute_normal_mixture_functionals(*normal, order)
    return 1, ScipyDistribution(f).build_quadrature().compute_functionals(order)


class Spreads(NamedTuple):
    """The standard deviations of log(h_ISE / h0) and log(h_cv / h_ISE), and their correlation."""

    s0: float
    sc: float
    correlation: float


def relative_spreads(
    h0: float, functionals: Functionals, *, kernel: str = "gaussian", p: int = 1
) -> Spreads:
    """Theorem 2.1 on the log scale, where the spreads shrink like n^(-1/10) in the basic case.

    The cost is a few multiplications.

    Args:
        h0: The bandwidth that minimises MISE, or an estimate of it.
        functionals: Those of the density or of an estimate of it, or a tuple of three floats.
        kernel: The kernel's name.
        p: The number of variables.

    Examples:
        >>> normal = Functionals(roughness=0.28209, curvature=0.21157, variance=0.041364)
        >>> spreads = relative_spreads(0.2723, normal)
        >>> round(spreads.s0, 3), round(spreads.sc, 3)
        (0.204, 0.309)
    """
    roughness, curvature, variance = functionals
    if not (h0 > 0 and roughness > 0 and curvature > 0 and variance >= 0):
        raise BandwiseError(
            f"h0 and functionals must be positive; got h0={h0!r}, functionals={functionals!r}."
        )
    t, constants = get_kernel(kernel).order, kernel_constants(kernel, p)
    quadratic_term = 8 * p**2 * roughness
    linear_term = 2 * t * p * constants.roughness * variance / curvature
    ise, cv = (
        math.sqrt(quadratic_term * constant + linear_term)
        for constant in (constants.ise, constants.cv)
    )
    scale = h0 ** (p / 2) / (p * (2 * t + p) * constants.roughness)
    return Spreads(
        scale * ise, scale * cv, -(quadratic_term * constants.cross + linear_term) / ise / cv
    )
