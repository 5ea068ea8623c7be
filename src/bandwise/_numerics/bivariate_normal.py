"""The distribution function of two correlated normal variables."""

import numpy as np

from bandwise._types import Floats

# Owen's formula divides by each limit. The normal tail beyond 40 underflows.
_MIN_NORMAL_LIMIT, _MAX_NORMAL_LIMIT = 1e-100, 40


def compute_bivariate_normal_cdf(a: Floats, b: Floats, correlation: Floats | float) -> Floats:
    """Return P(X <= a, Y <= b) for standard normal X and Y, through Owen's T function."""
    from scipy.special import ndtr, owens_t

    a, b = (np.clip(z, -_MAX_NORMAL_LIMIT, _MAX_NORMAL_LIMIT) for z in (a, b))
    a, b = (np.where(np.abs(z) < _MIN_NORMAL_LIMIT, _MIN_NORMAL_LIMIT, z) for z in (a, b))
    root = np.sqrt(1 - correlation**2)
    terms = (ndtr(u) / 2 - owens_t(u, (v / u - correlation) / root) for u, v in ((a, b), (b, a)))
    return sum(terms) - (a * b < 0) / 2
