"""The set of bandwidth matrices from which a selector chooses."""

import math
from typing import NamedTuple

import numpy as np

from bandwise._selection.multivariate.matrices import compute_log_volume, compute_symmetric_root
from bandwise._support import Support
from bandwise._ties.findings import RIPPLE_FREE_STEPS
from bandwise._types import Floats

# As a fraction of the image period. Such a kernel leaves exp(-pi^2 / 2) < 1% of the first harmonic.
_MAX_BANDWIDTH_PERIODS = 0.5
_SCANNED_MULTIPLES = 2.0 ** (np.arange(-16, 9) / 2)  # of H: 1/16 to 4 times the bandwidth
# A matrix below the lower limit is moved to this multiple of it, so that a search starts strictly
# inside the feasible set.
_LOWER_LIMIT_MARGIN = 1.2
_MAX_FEASIBLE_LOWER_MULTIPLE = 0.999
# One flat axis reaching its limit should not truncate the criterion curve of the other axes.
_CURVE_EXTENSION_FACTOR = 4


class MatrixConstraint(NamedTuple):
    """Matrices with given free entries, or the multiples of one `pattern`."""

    free_mask: np.ndarray  # shape (p, p): whether each entry may be nonzero
    pattern: Floats | None
    min_variances: Floats  # H - diag(min_variances) must be positive definite
    axes: Support

    @classmethod
    def from_rounding_steps(
        cls, free_mask: np.ndarray, pattern: Floats | None, rounding_steps: Floats, axes: Support
    ) -> "MatrixConstraint":
        """Build the constraint for columns rounded to `rounding_steps` (0 if not rounded)."""
        constraint = cls(free_mask, pattern, (RIPPLE_FREE_STEPS * rounding_steps) ** 2, axes)
        max_variances = constraint.max_variances
        if pattern is not None:
            max_multiple = np.min(max_variances / np.diag(pattern))
            max_variances = max_multiple / np.diag(np.linalg.inv(pattern)) / len(axes)
        min_variances = np.minimum(constraint.min_variances, max_variances / 2)
        return constraint._replace(min_variances=min_variances)

    @property
    def max_variances(self) -> Floats:
        """The kernel variance on each axis at which the estimate is flat; inf if unbounded."""
        return np.array([(_MAX_BANDWIDTH_PERIODS * axis.image_period) ** 2 for axis in self.axes])

    def project_matrix(self, H: Floats) -> Floats:
        """Return a feasible matrix that approximates the shape and volume of `H`."""
        p = len(H)
        if self.pattern is not None:
            H = self.pattern * p / np.trace(np.linalg.solve(H, self.pattern))
            low, high = self.compute_multiple_range(H)
            return H * max(min(1.0, high), _LOWER_LIMIT_MARGIN * low)
        projected = H * self.free_mask
        if not np.array_equal(projected, H):
            projected *= math.exp((compute_log_volume(H) - compute_log_volume(projected)) * 2 / p)
        projected[np.diag_indices(p)] = np.minimum(np.diag(projected), self.max_variances)
        if self.compute_multiple_range(projected)[0] < _MAX_FEASIBLE_LOWER_MULTIPLE:
            return projected
        return projected + np.diag(_LOWER_LIMIT_MARGIN * self.min_variances)

    def compute_multiple_range(self, H: Floats) -> tuple[float, float]:
        """Return the range of c for which c `H` is within `min_variances` and `max_variances`."""
        low = 0.0
        if self.min_variances.any():
            whitened = np.linalg.inv(compute_symmetric_root(H)) * np.sqrt(self.min_variances)
            low = np.linalg.norm(whitened, 2) ** 2
        return float(low), float(np.min(self.max_variances / np.diag(H)))

    def get_feasible_multiples(self, H: Floats, min_multiple: float = 0.0) -> Floats:
        """Return the multiples of `H` at which to evaluate a criterion. They include 1."""
        low, high = self.compute_multiple_range(H)
        if self.pattern is None:
            high *= _CURVE_EXTENSION_FACTOR
        multiples = _SCANNED_MULTIPLES
        is_feasible = (multiples >= max(low, min_multiple)) & (multiples <= high)
        return multiples[is_feasible | (multiples == 1)]

    def build_basis(self) -> Floats:
        """Return an orthonormal basis of the free symmetric matrices, one flattened per row."""
        p = len(self.axes)
        if self.pattern is not None:
            return np.eye(p).reshape(1, -1) / math.sqrt(p)
        rows, columns = np.nonzero(np.triu(self.free_mask))
        basis, indices = np.zeros((len(rows), p, p)), np.arange(len(rows))
        entries = np.where(rows == columns, 1.0, math.sqrt(0.5))
        basis[indices, rows, columns] = basis[indices, columns, rows] = entries
        return basis.reshape(len(rows), -1)
