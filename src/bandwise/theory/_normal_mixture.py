"""The functionals of a normal mixture, in closed form."""

import math
from itertools import product
from typing import Any

import numpy as np

from bandwise._types import Floats
from bandwise.theory._functionals import Functionals


def get_normal_parameters(f: Any) -> tuple[Floats, Floats, Floats] | None:
    """The weights, means and covariances of a frozen scipy normal distribution, or None."""
    from scipy import stats

    if isinstance(f, type(stats.multivariate_normal())):
        return np.ones(1), f.mean[None], f.cov[None]
    if isinstance(getattr(f, "dist", None), type(stats.norm)):
        with np.errstate(all="ignore"):
            mean, variance = f.stats()
        if np.ndim(mean) == 0 and 1e-300 < variance < 1e300:
            return np.ones(1), np.full((1, 1), mean), np.full((1, 1, 1), variance)
    return None


def compute_normal_mixture_functionals(
    weights: Floats, means: Floats, covariances: Floats, order: int
) -> Functionals:
    """The functionals of a mixture with shapes (k,), (k, p) and (k, p, p). The cost is k^3."""

    def integrate_product(*orders: int) -> float:
        component_tuples = (
            list(indices) for indices in product(range(len(weights)), repeat=len(orders))
        )
        return sum(
            float(weights[indices].prod())
            * _integrate_normal_product(means[indices], covariances[indices], *orders[:2])
            for indices in component_tuples
        )

    with np.errstate(all="ignore"):
        mean = integrate_product(order, 0)
        variance = integrate_product(order, order, 0) - mean * mean
        return Functionals(integrate_product(0, 0), integrate_product(order, order), variance)


def _integrate_normal_product(
    means: Floats, covariances: Floats, first_order: int, second_order: int
) -> float:
    """The integral of a product of normal densities, with the first two differentiated.

    The product is a multiple of one normal density. A derivative along axis i multiplies a
    density by a Hermite polynomial of the linear form (precision (x - mean))_i, and the mean
    of two such polynomials follows from their generating function.
    """
    precisions, p = np.linalg.inv(covariances), means.shape[1]
    product_covariance = np.linalg.inv(precisions.sum(axis=0))
    means = means - means[0]
    offsets = product_covariance @ np.einsum("kij,kj->i", precisions, means) - means
    linear_forms = np.einsum("kij,kj->ki", precisions, offsets)
    log_volume = np.linalg.slogdet(covariances)[1].sum() - np.linalg.slogdet(product_covariance)[1]
    log_volume += (len(means) - 1) * p * math.log(2 * math.pi)
    mass = np.exp(-(np.vdot(linear_forms, offsets) + log_volume) / 2)

    def compute_hermite_moments(k: int, degree: int) -> list[Floats]:
        if not degree:
            return [np.full(p, 1 / p)]  # no derivative: the sum over axes has one term
        excess = np.diag(precisions[k] @ product_covariance @ precisions[k] - precisions[k])
        values = [np.ones(p), linear_forms[k]]
        for j in range(1, degree):
            values.append(linear_forms[k] * values[j] + j * excess * values[j - 1])
        return values

    left, right = compute_hermite_moments(0, first_order), compute_hermite_moments(1, second_order)
    cross_covariance = precisions[0] @ product_covariance @ precisions[1]
    terms = (
        math.comb(first_order, j)
        * math.perm(second_order, j)
        * (left[first_order - j] @ cross_covariance**j @ right[second_order - j])
        for j in range(min(first_order, second_order) + 1)
    )
    return float(mass * sum(terms))
