"""The kernel density estimate: a mixture of equal kernels, one at each row."""

from bandwise._models.kernel_mixture.model import KernelModel, build_kernel_model

__all__ = ["KernelModel", "build_kernel_model"]
