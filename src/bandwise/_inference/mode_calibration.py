"""The score of a candidate valley, and its critical values.

Both tables are empirical. benchmarks/fit_mode_test.py fits them, and explains the method.
"""

import numpy as np

from bandwise._inference.critical_values import CriticalValueTable
from bandwise._types import Floats

# One row for each linear score, one column for each of `valleys.FEATURE_NAMES`, and an intercept.
_SCORE_WEIGHTS = np.array(
    [
        [1.0, 0.27, -2.15, 0.0, 0.58, -0.28, 0.21, 0.09, 0.87, 0.58, -0.55, -3.27],
        [1.0, -0.03, 0.51, -0.09, 0.13, -1.67, 0.39, 0.52, 0.9, 0.63, -2.01, -4.15],
        [1.0, -0.1, -0.0, -0.0, 0.3, -0.2, -0.0, -0.1, -0.19, -0.2, -0.0, -4.3],
        [1.0, -0.07, 0.31, -0.17, 0.47, -0.58, 0.51, -0.14, 0.41, 0.01, -2.58, -6.62],
        [1.0, 0.12, 0.61, -0.43, 0.0, 0.0, 0.03, -0.09, 0.3, 0.02, -1.98, -3.96],
    ]
)

SAMPLE_SIZES = (10, 25, 70, 200, 1000, 10_000)
ALPHAS = (0.5, 0.2, 0.1, 0.05, 0.02, 0.01, 0.004)
# Of the largest score in a sample, for the least favorable unimodal density found.
CRITICAL_SCORES = CriticalValueTable(
    SAMPLE_SIZES,
    ALPHAS,
    (
        (-3.51, -2.61, -2.25, -1.95, -1.62, -1.45, -1.15),  # n = 10
        (-2.07, -1.54, -1.25, -0.98, -0.65, -0.39, -0.07),  # n = 25
        (-1.75, -1.22, -0.91, -0.62, -0.25, 0.03, 0.36),  # n = 70
        (-1.36, -0.8, -0.5, -0.26, 0.16, 0.35, 0.66),  # n = 200
        (-1.04, -0.5, -0.19, 0.04, 0.31, 0.56, 0.82),  # n = 1,000
        (-0.65, -0.25, -0.0, 0.22, 0.47, 0.7, 0.97),  # n = 10,000
    ),
)


def compute_scores(features: Floats) -> Floats:
    """Return the score of each column of `features`."""
    return (_SCORE_WEIGHTS[:, :-1] @ features + _SCORE_WEIGHTS[:, -1:]).max(axis=0)
