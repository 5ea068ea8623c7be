"""Kernels. Each is scaled so that the bandwidth is its standard deviation."""

import copyreg

from bandwise._errors import get_named_option
from bandwise._kernels.base import Kernel, KernelProfile
from bandwise._kernels.gaussian import GaussianKernel
from bandwise._kernels.polynomial import PolynomialKernel

__all__ = ["GAUSSIAN", "KERNELS", "Kernel", "KernelProfile", "get_kernel"]

GAUSSIAN = GaussianKernel("gaussian", order=2)
KERNELS: dict[str, Kernel] = {
    kernel.name: kernel
    for kernel in (
        GAUSSIAN,
        PolynomialKernel("epanechnikov", power=1),
        PolynomialKernel("biweight", power=2),
        PolynomialKernel("triweight", power=3),
        GaussianKernel("gaussian4", order=4),
        GaussianKernel("gaussian6", order=6),
    )
}


def get_kernel(name: object) -> Kernel:
    """Return the kernel with this name."""
    return get_named_option("kernel", name, KERNELS)


# Kernels are compared by identity, so they are pickled by name.
for _kernel in KERNELS.values():
    copyreg.pickle(type(_kernel), lambda kernel: (get_kernel, (kernel.name,)))
