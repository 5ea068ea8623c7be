"""The results of all groups by index: computed one by one, or from a batch selection."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from bandwise._data import Dataset
from bandwise._data.dataset import ArrayDataset
from bandwise._errors import BandwiseError
from bandwise._estimation.adaptive_batch import estimate_regular_samples
from bandwise._groups.grids import PlainGroups
from bandwise._groups.rows import GroupedRows
from bandwise._parallel import map_parallel
from bandwise._selection.batch import BatchSelection
from bandwise._summary.dependence import DependenceMode
from bandwise._summary.statistics import NonPositiveValueError
from bandwise._support import Support
from bandwise._types import Floats

_GROUPS_PER_TASK = 16  # heuristic: amortizes the thread overhead, and still balances the load
_MAX_BATCH_COST = 200.0  # in cube roots of rows; heuristic: about 6 MB of work arrays
_MAX_CACHED_RESULTS = 128  # so that iterating over a million groups needs no more memory
# Heuristic: a larger group is evaluated faster by its `Density`, which bins the rows.
_MAX_DIRECT_SUM_ROWS = 5000

# The single call, with its keywords bound.
SingleCall = Callable[[Dataset], Any]


@dataclass(eq=False)
class GroupEstimates:
    """A `Bandwidth` or a `Density` for each group that is not in `errors`."""

    rows: GroupedRows
    scales: Floats  # (groups, p); NaN for a group in `errors`
    errors: dict[int, BandwiseError]
    results: dict[int, Any]  # those that were computed in advance
    build_result: Callable[[int], Any] | None = None  # computes any other
    # The groups whose density is the plain sum of Gaussian kernels of `scales` on the whole line.
    plain_mask: np.ndarray | None = None
    _cache: dict[int, Any] = field(default_factory=dict)

    @classmethod
    def from_rows(cls, rows: GroupedRows) -> "GroupEstimates":
        """Return the estimates before any group has a result."""
        return cls(rows, np.full((len(rows.offsets) - 1, rows.dataset.p), np.nan), {}, {})

    def get_result(self, index: int) -> Any:
        """Return the result of a group that is not in `errors`."""
        result = self.results.get(index, self._cache.get(index))
        if result is None and self.build_result is not None:
            if len(self._cache) >= _MAX_CACHED_RESULTS:
                self._cache.clear()
            result = self._cache[index] = self.build_result(index)
        return result

    def list_successful_indices(self) -> list[int]:
        """Return the indices of the groups that have a result."""
        return np.flatnonzero(~np.isnan(self.scales[:, 0])).tolist()

    def get_plain_groups(self) -> PlainGroups | None:
        """Return the small groups of `plain_mask`, to be evaluated together, if there are any."""
        if self.plain_mask is None:
            return None
        rows = self.rows
        mask = self.plain_mask & (np.diff(rows.offsets) <= _MAX_DIRECT_SUM_ROWS)
        if not mask.any():
            return None
        values = np.ascontiguousarray(rows.dataset.read_values(slice(None))[:, 0], np.float64)
        bandwidths = np.where(mask, self.scales[:, 0], np.nan)
        return PlainGroups(values, rows.compute_masses()[1], rows.offsets, bandwidths)

    def run_single_calls(self, call: SingleCall, indices: list[int]) -> None:
        """Compute these groups' results, and record them or their errors."""

        def run_block(block: list[int]) -> list[Any]:
            return [_run_or_catch(call, self.rows.get_group(index)) for index in block]

        starts = range(0, len(indices), _GROUPS_PER_TASK)
        blocks = [indices[start : start + _GROUPS_PER_TASK] for start in starts]
        for block, outcomes in zip(blocks, map_parallel(run_block, blocks), strict=True):
            for index, outcome in zip(block, outcomes, strict=True):
                self.record_outcome(index, outcome)

    def record_outcome(self, index: int, outcome: Any) -> None:
        """Store one group's result or `BandwiseError`."""
        if isinstance(outcome, BandwiseError):
            self.errors[index] = outcome
            return
        self.errors.pop(index, None)
        self.results[index] = outcome
        self.scales[index] = getattr(outcome, "bandwidth", outcome).scales


def _run_or_catch(call: SingleCall, dataset: ArrayDataset) -> Any:
    try:
        return call(dataset)
    except BandwiseError as error:
        return error.with_traceback(None)


def estimate_each_group(rows: GroupedRows, call: SingleCall) -> GroupEstimates:
    """Make the single call on every group."""
    estimates = GroupEstimates.from_rows(rows)
    estimates.run_single_calls(call, list(range(len(estimates.scales))))
    return estimates


def fit_adaptive_groups(
    rows: GroupedRows, support: Support | None, dependence: DependenceMode, call: SingleCall
) -> GroupEstimates:
    """Fit the small, regular groups of one variable in batches, and the others by `call`."""
    estimates, sizes = GroupEstimates.from_rows(rows), np.diff(rows.offsets)
    # A histogram has a multiple of n^(1/3) bins.
    batch_numbers = np.cbrt(sizes).cumsum() // _MAX_BATCH_COST
    for batch in np.split(np.arange(len(sizes)), np.flatnonzero(np.diff(batch_numbers)) + 1):
        datasets = [rows.get_group(index) for index in batch.tolist()]
        if support is not None:
            datasets = [replace(dataset, support=support) for dataset in datasets]
        densities = estimate_regular_samples(datasets, dependence)
        for index, density in zip(batch.tolist(), densities, strict=True):
            if density is not None:
                estimates.record_outcome(index, density)
    estimates.run_single_calls(call, np.flatnonzero(np.isnan(estimates.scales[:, 0])).tolist())
    return estimates


def wrap_batch(rows: GroupedRows, batch: BatchSelection, call: SingleCall) -> GroupEstimates:
    """Return estimates with the bandwidths of `batch`, which make the single call on first use."""
    estimates = GroupEstimates(
        rows, batch.scales.copy(), dict(batch.errors), {}, partial(_call_on_group, call, rows)
    )
    # The single call treats zeros on a log axis as an atom.
    retries = [i for i, error in batch.errors.items() if isinstance(error, NonPositiveValueError)]
    estimates.run_single_calls(call, retries)
    return estimates


def _call_on_group(call: SingleCall, rows: GroupedRows, index: int) -> Any:
    return call(rows.get_group(index))
