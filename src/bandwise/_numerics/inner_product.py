"""An inner product that does not wake the threads of BLAS.

OpenBLAS splits a product of over 10,000 elements between threads, which then spin for tens of
milliseconds. A pass over the rows that follows it would share its cores with them.
"""

import numpy as np

_MAX_BLAS_SIZE = 8192


def sum_products(first: np.ndarray, second: np.ndarray) -> float:
    """Return `first @ second` for two vectors."""
    return float(
        first @ second if len(first) <= _MAX_BLAS_SIZE else np.einsum("i,i", first, second)
    )
