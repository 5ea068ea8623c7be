"""The limit laws of Hall and Marron (1987), for any dimension and kernel order.

Three bandwidths appear throughout. `h0` minimises the mean integrated square error (MISE),
`h_ISE` minimises the integrated square error (ISE) of the sample at hand, and `h_cv` minimises
least-squares cross-validation. All are on the library's scale: the kernel's standard deviation.
"""

from bandwise.theory._constants import KernelConstants, kernel_constants
from bandwise.theory._functionals import Functionals, Smooth
from bandwise.theory._limits import Limits, Spreads, limits, relative_spreads

__all__ = [
    "Functionals",
    "KernelConstants",
    "Limits",
    "Smooth",
    "Spreads",
    "kernel_constants",
    "limits",
    "relative_spreads",
]
