"""The integrals of a density on which the limit distributions depend."""

from typing import NamedTuple, Protocol, runtime_checkable


class Functionals(NamedTuple):
    """Three integrals of f. Df is the sum over axes of its t-th derivatives: f'' if t = 2, p = 1.

    Attributes:
        roughness: The integral of f^2.
        curvature: The integral of (Df)^2.
        variance: The variance of Df(X), where X has density f.
    """

    roughness: float
    curvature: float
    variance: float


@runtime_checkable
class Smooth(Protocol):
    """The density interface that `limits` requires. `bandwise.lab.KnownDensity` implements it."""

    @property
    def p(self) -> int:
        """The number of variables."""

    def functionals(self, order: int) -> Functionals:
        """Return the integrals for a kernel of this `order`."""
