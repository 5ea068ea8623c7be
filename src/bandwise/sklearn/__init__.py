"""Density estimators with scikit-learn's interface."""

from bandwise._errors import import_extra

import_extra("sklearn", "sklearn")

from bandwise.sklearn._adaptive_density import AdaptiveDensity  # noqa: E402
from bandwise.sklearn._kernel_density import KernelDensity  # noqa: E402

__all__ = ["AdaptiveDensity", "KernelDensity"]
