"""Interpolation in a table of simulated critical values."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from bandwise._types import Floats


class CriticalValueTable(NamedTuple):
    """The values that a statistic exceeds with each probability, at each sample size."""

    sizes: tuple[int, ...]
    alphas: tuple[float, ...]  # descending
    values: tuple[tuple[float, ...], ...]  # one row for each size

    def interpolate_row(self, size: float) -> Floats:
        """Return the critical values at `size`, linearly in its logarithm."""
        position = np.interp(math.log(size), np.log(self.sizes), range(len(self.sizes)))
        index = min(int(position), len(self.sizes) - 2)
        lower, upper = np.array(self.values[index : index + 2])
        return lower + (position - index) * (upper - lower)

    def get_normal_scale_value(self, size: float, alpha: float) -> float:
        """Return the critical value of a z-like statistic. Beyond the table it follows z."""
        deviates = [-NormalDist().inv_cdf(each) for each in (*self.alphas, min(alpha, 0.999))]
        z = deviates.pop()
        return float(np.interp(z, deviates, self.interpolate_row(size))) + max(z - deviates[-1], 0)

    def get_log_scale_value(self, size: float, alpha: float) -> float:
        """Return the critical value of a statistic whose tail probability is like exp(-value)."""
        log_alphas, target = -np.log(self.alphas), -math.log(alpha)
        value = np.interp(target, log_alphas, self.interpolate_row(size))
        return float(value + max(target - log_alphas[-1], 0))

    def compute_log_scale_pvalue(self, size: float, value: float) -> float:
        """Invert `get_log_scale_value`."""
        row = self.interpolate_row(size)
        return math.exp(np.interp(value, row, np.log(self.alphas)) - max(value - row[-1], 0))
