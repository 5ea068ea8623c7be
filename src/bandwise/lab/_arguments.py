"""Conversion of the sample, kernel and bandwidth arguments of the lab's functions."""

import operator
from typing import Any

import numpy as np

from bandwise._data import to_dataset
from bandwise._errors import BandwiseError, get_named_option
from bandwise._kernels import GAUSSIAN, Kernel, get_kernel
from bandwise._selection.result import Bandwidth
from bandwise._support import UNBOUNDED_AXIS
from bandwise._types import Floats
from bandwise.lab._known_density import KnownDensity, compute_cholesky_factor
from bandwise.lab._validation import convert_to_floats

_MATRIX_FORMS = {name: name for name in ("scalar", "diagonal", "full")}
_MAX_LOG10_DETERMINANT = 150  # of the Cholesky factor, so that det(H) stays within float64


def prepare_sample(x: Any, weights: Any, f: KnownDensity) -> tuple[Floats, Floats | None]:
    """Return the complete rows (flat if p = 1), and their normalized weights or None."""
    dataset = to_dataset(x, weights=weights)
    if dataset.p != f.p:
        raise BandwiseError(
            f"x has {dataset.p} variables, but {f.name} has {f.p}. Rows are observations; "
            "pass a sample and a density of the same dimension."
        )
    if any(unit.name for unit in dataset.units):
        raise BandwiseError(
            f"x holds dates or durations, but f={f.name} is a density of numbers. "
            "Convert the sample to numbers on that density's scale."
        )
    chunks = dataset.fold(lambda chunk: [chunk.drop_missing_rows()], operator.add)
    values = np.concatenate([chunk.values for chunk in chunks])
    values += [float(unit.origin) for unit in dataset.units]
    masses = np.concatenate([chunk.compute_masses() for chunk in chunks])
    if not len(values):
        raise BandwiseError("x has no complete row of positive weight. Pass at least one.")
    if np.isinf(values).any():
        raise BandwiseError("x has infinite values. Drop or correct those rows.")
    values = values[:, 0] if f.p == 1 else values
    if not len(masses):
        return values, None
    masses = masses / masses.max()
    return values, masses / masses.sum()


def resolve_kernel(h: Any, name: str | None) -> Kernel:
    """Return the kernel of `h` if it is a `Bandwidth`, else the named kernel or the Gaussian."""
    if not isinstance(h, Bandwidth):
        return GAUSSIAN if name is None else get_kernel(name)
    if name is not None and get_kernel(name) is not h.kernel_function:
        raise BandwiseError(
            f"h was selected for kernel={h.kernel!r}, but kernel={name!r} was passed. "
            "Use the same kernel for both."
        )
    if any(axis != UNBOUNDED_AXIS for axis in h.support):
        raise BandwiseError(
            "h has bounds, a period or a transform, but the lab scores the unbounded "
            "estimate. Select it without them, or pass its number, `.h`."
        )
    return h.kernel_function


def validate_bandwidths(h: Any) -> Floats:
    """Return `h` as an array of positive, finite floats."""
    bandwidths = convert_to_floats("h", h.h if isinstance(h, Bandwidth) else h)
    is_invalid = ~(np.isfinite(bandwidths) & (bandwidths > 0))
    if is_invalid.any():
        value = None if h is None else bandwidths[is_invalid][0]
        raise BandwiseError(f"h must be a positive, finite number; got {value}.")
    return bandwidths


def get_univariate_bandwidths(h: Any) -> Floats:
    """Return the bandwidths in `h`: a number, a flat array, or the 1 x 1 matrix H."""
    bandwidths = validate_bandwidths(h)
    if bandwidths.shape == (1, 1):
        return np.sqrt(bandwidths).reshape(())
    if bandwidths.ndim > 1 or (isinstance(h, Bandwidth) and bandwidths.ndim):
        raise BandwiseError(
            f"h has shape {bandwidths.shape}, but the density has one variable. Pass a number, "
            "a flat array of numbers, or a bandwidth for one variable."
        )
    return bandwidths


def get_bandwidth_factor(h: Any, p: int, kernel: Kernel) -> Floats:
    """Return the lower Cholesky factor of the p x p bandwidth matrix that `h` specifies."""
    values = h.H if isinstance(h, Bandwidth) else convert_to_floats("h", h)
    if values.shape in ((), (p,)):
        factor = np.eye(p) * validate_bandwidths(values)
    elif values.shape == (p, p) and np.isfinite(values).all():
        factor = compute_cholesky_factor("H", values)
    else:
        raise BandwiseError(
            f"h is {values.tolist()}, but there are {p} variables. Pass one number, "
            f"{p} numbers, or a finite {p} x {p} matrix H."
        )
    if np.abs(np.log10(factor.diagonal())).sum() > _MAX_LOG10_DETERMINANT:
        raise BandwiseError(f"h={values.tolist()} overflows float64 in the error. Rescale x.")
    validate_matrix_form("full" if np.tril(factor, -1).any() else "diagonal", p, kernel)
    return factor


def validate_matrix_form(matrix: Any, p: int, kernel: Kernel) -> str:
    """Return the form of H that `matrix` names, if `kernel` supports it."""
    form = get_named_option("matrix", matrix, _MATRIX_FORMS)
    if form == "full" and p > 1 and kernel is not GAUSSIAN:
        raise BandwiseError(
            f"In several dimensions the {kernel.name} kernel is a product, so its H is diagonal. "
            "Use a diagonal matrix, or the Gaussian kernel."
        )
    return form
