"""Functions of a bandwidth matrix or a covariance matrix."""

import math

import numpy as np

from bandwise._types import Floats

_MIN_CORRELATION_EIGENVALUE = 1e-14  # smaller eigenvalues are rounding error


def compute_log_volume(H: Floats) -> float:
    """Return log |H|^(1/2)."""
    return float(np.linalg.slogdet(H)[1]) / 2


def compute_symmetric_root(H: Floats) -> Floats:
    """Return B with B B' = H: the axis scales times the symmetric root of the correlation."""
    scales = np.sqrt(np.diag(H))
    eigenvalues, eigenvectors = np.linalg.eigh(H / np.outer(scales, scales))
    roots = np.sqrt(np.maximum(eigenvalues, _MIN_CORRELATION_EIGENVALUE))
    return scales[:, None] * (eigenvectors * roots) @ eigenvectors.T


def compute_whitener(H: Floats) -> Floats:
    """Return the lower triangular W with W H W' = I."""
    return np.asarray(np.linalg.inv(np.linalg.cholesky(H)), np.float64)


def compute_variance_ratios(H: Floats, reference: Floats) -> Floats:
    """Return the generalized eigenvalues of `H` relative to `reference`, in no given order."""
    return np.asarray(np.linalg.eigvals(np.linalg.solve(reference, H)).real, np.float64)


def compute_integrated_variance(H: Floats, inverse_n: float) -> float:
    """Return R(K) / (n |H|^(1/2)), the asymptotic integrated variance for a Gaussian kernel."""
    return inverse_n * math.exp(-compute_log_volume(4 * math.pi * H))


def compute_normal_reference(covariance: Floats, n: float) -> Floats:
    """Return the matrix that minimizes the asymptotic MISE for a normal density."""
    p = len(covariance)
    return covariance * (4 / ((p + 2) * n)) ** (2 / (p + 4))


def divide_by_volume(values: Floats | float, scales: Floats) -> Floats:
    """Return `values` / prod(`scales`), without overflow or underflow in the product."""
    mantissas, exponents = np.frexp(scales)
    with np.errstate(over="ignore"):
        return np.ldexp(values / mantissas.prod(), -int(exponents.sum()))
