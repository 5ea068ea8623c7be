"""A deterministic low-discrepancy sequence, for numerical integration."""

import numpy as np

from bandwise._types import Floats


def generate_kronecker_sequence(count: int, p: int) -> tuple[Floats, Floats]:
    """Return `count` evenly spaced numbers in (0, 1), and a point of the unit p-cube for each.

    The points are the fractional parts of multiples of the square roots of the first p primes.
    """
    primes = [k for k in range(2, 20 * p) if all(k % divisor for divisor in range(2, k))]
    steps = np.arange(count) + 0.5
    return steps / count, steps[:, None] * np.sqrt(primes[:p]) % 1
