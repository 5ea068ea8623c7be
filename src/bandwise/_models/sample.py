"""The record of the rows that a model was fitted to."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bandwise._data import Chunk
from bandwise._numerics.monotone_spline import GuideTable
from bandwise._summary.effective_size import EffectiveSampleSize
from bandwise._support import Support
from bandwise._types import Floats, Ints, make_readonly_view


@dataclass(frozen=True, eq=False)
class FittedSample:
    """Complete rows in their original order, or weighted points that summarize a stream."""

    rows: Chunk  # on the working scale of `support`, as a `Dataset` yields them
    support: Support
    effective_size: EffectiveSampleSize
    retained_mask: NDArray[np.bool_] | None = None  # selects `rows` from the input, if not all
    is_summary: bool = False
    is_streamed: bool = False  # if so, the positions of the dropped rows are unknown

    def __post_init__(self) -> None:
        # Compiled loops are specialized for read-only arrays, and unpickled arrays are writable.
        rows = self.rows
        for array in (rows.values, rows.weights, rows.counts, self.retained_mask):
            if array is not None:
                array.setflags(write=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return FittedSample, tuple(getattr(self, field.name) for field in fields(self))

    @property
    def n_eff(self) -> float:
        """The effective sample size, for weights, repeats, dependence and subsampling."""
        return self.effective_size.value

    @property
    def block_length(self) -> int:
        """The number of consecutive rows that form one block; 1 for independent rows."""
        return 1 if self.is_summary else max(self.effective_size.block_length, 1)

    def compute_normalized_weights(self) -> Floats:
        """Return each row's weight times its count, scaled to sum to 1."""
        masses, row_count = self.rows.compute_masses(), len(self.rows.values)
        return masses / masses.sum() if len(masses) else np.full(row_count, 1 / row_count)

    def compute_observation_weights(self, indices: Ints) -> Floats:
        """Return the normalized weight of one observation at each of these rows."""
        weights = self.compute_normalized_weights()[indices]
        if self.is_summary:  # a summary point holds many observations of average weight
            return np.minimum(weights, 1 / self.n_eff)
        return weights / self.rows.counts[indices] if len(self.rows.counts) else weights

    def select_columns(self, columns: list[int]) -> "FittedSample":
        """Return a copy of these columns."""
        values = make_readonly_view(self.rows.values.take(columns, axis=1))
        support = tuple(self.support[j] for j in columns)
        return replace(self, rows=self.rows._replace(values=values), support=support)

    def narrow_retained_mask(self, row_mask: NDArray[np.bool_]) -> NDArray[np.bool_] | None:
        """Return `retained_mask` for the rows that `row_mask` selects."""
        if self.is_summary or row_mask.all():
            return self.retained_mask
        if self.retained_mask is None:
            return row_mask
        mask = self.retained_mask.copy()
        mask[self.retained_mask] = row_mask
        return mask


def find_weighted_indices(masses: Floats, row_count: int, probabilities: Floats) -> Ints:
    """Return the row at each fraction in [0, 1) of the cumulative mass. `masses` may be empty."""
    if not len(masses):
        return (probabilities * row_count).astype(np.int64)
    cumulative = np.concatenate([[0.0], masses.cumsum()])
    return GuideTable.from_breakpoints(cumulative / cumulative[-1]).find_intervals(probabilities)
