"""Selection for each of many groups of rows."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bandwise._data import Chunk
from bandwise._data.dataset import ArrayDataset
from bandwise._errors import BandwiseError, get_named_option
from bandwise._kernels import Kernel
from bandwise._parallel import map_parallel
from bandwise._selection.pipeline import select_without_summary
from bandwise._selection.result import Bandwidth
from bandwise._selection.univariate.deferred import build_deferred_bandwidth, may_be_regular
from bandwise._selection.univariate.selectors import SELECTORS
from bandwise._selection.univariate.small_sample import RegularSelection
from bandwise._selection.univariate.stages import SearchSettings, get_search_settings
from bandwise._selection.univariate.summary import MAX_UNSAMPLED_ROWS
from bandwise._summary.dependence import DependenceMode, parse_dependence
from bandwise._ties import TieFindings
from bandwise._ties.findings import RIPPLE_FREE_STEPS
from bandwise._ties.intervals import summarize_rounding
from bandwise._types import Floats, Ints, make_readonly_view

# Fewer groups take about a tenth of a second one by one, which does not justify a compilation.
MIN_COMPILED_GROUP_COUNT = 1000
# Heuristic limits on the groups in one task, which keep its matrices in cache.
_MAX_BLOCK_GROUPS, _MAX_BLOCK_VALUES = 256, 1 << 16
_REGULAR_RESULT_COUNT = 5  # the arrays that `select_regular_groups` returns


class BatchSelection(NamedTuple):
    """The selection for each group. All groups are referred to by index."""

    scales: Floats  # (groups, p): `Bandwidth.scales`, or NaN for a group in `errors`
    errors: dict[int, BandwiseError]
    # Whether `kde` is the plain sum of kernels with `scales`, with no correction for ties.
    is_plain: np.ndarray
    # Returns the `Bandwidth` of one group. It keeps no result, and is picklable.
    build_bandwidth: Callable[[int], Bandwidth]


class _GroupSelector(NamedTuple):
    dataset: ArrayDataset
    group_offsets: Ints
    regular_results: Floats  # the result of `select_regular_groups` for each group, or NaN
    method: str
    kernel: Kernel
    matrix: str | None
    dependence: DependenceMode

    def select_bandwidth(self, index: int) -> Bandwidth:
        start, stop = self.group_offsets[index : index + 2].tolist()
        if np.isnan(self.regular_results[index, 0]):
            return select_without_summary(slice_rows(self.dataset, start, stop), *self[3:])
        h, n, n_eff, rounding_step, repeat_factor = self.regular_results[index].tolist()
        result = RegularSelection(h, n, n_eff, summarize_rounding(rounding_step, repeat_factor))
        rows = self.dataset.copy_rows(start, stop)
        return build_deferred_bandwidth(rows, self.kernel, self.dependence, result)


def slice_rows(dataset: ArrayDataset, start: int, stop: int) -> ArrayDataset:
    """Return a view of the rows in [start, stop)."""
    rows, values = slice(start, stop), dataset.values
    return replace(
        dataset,
        values=(
            tuple(column.take_values(rows) for column in values)
            if isinstance(values, tuple)
            else values[rows]
        ),
        weights=None if dataset.weights is None else dataset.weights[rows],
        counts=None if dataset.counts is None else dataset.counts[rows],
    )


def select_batch(
    dataset: ArrayDataset,
    group_offsets: Ints,
    method: str,
    kernel: Kernel,
    matrix: str | None = None,
    dependence: str = "auto",
) -> BatchSelection:
    """Select a bandwidth for the rows group_offsets[i]:group_offsets[i + 1], for each i."""
    selector, mode = get_named_option("method", method, SELECTORS), parse_dependence(dependence)
    group_count = len(group_offsets) - 1
    results = np.full((group_count, _REGULAR_RESULT_COUNT), np.nan)
    is_compiled = group_count >= MIN_COMPILED_GROUP_COUNT and matrix is None
    if is_compiled and may_be_regular(dataset, selector, mode):
        settings = get_search_settings(kernel, mode)
        _fill_regular_results(dataset, group_offsets, settings, results)
    h, _, _, rounding_steps, _ = results.T
    scales, errors = np.repeat(h[:, None], dataset.p, axis=1), {}
    is_plain = h >= RIPPLE_FREE_STEPS * rounding_steps
    group_selector = _GroupSelector(dataset, group_offsets, results, method, kernel, matrix, mode)
    for index in np.flatnonzero(np.isnan(h)).tolist():
        try:
            bandwidth = group_selector.select_bandwidth(index)
        except BandwiseError as error:
            errors[index] = error.with_traceback(None)
        else:
            scales[index] = bandwidth.scales
            is_plain[index] = bandwidth.method != "auto" or all(
                map(_needs_no_correction, bandwidth.tie_findings, bandwidth.scales)
            )
    return BatchSelection(scales, errors, is_plain, group_selector.select_bandwidth)


def _needs_no_correction(findings: TieFindings, h: float) -> bool:
    return not (
        len(findings.atoms.locations)
        or findings.boundary_levels
        or findings.compute_split_offset(h)
    )


def _fill_regular_results(
    dataset: ArrayDataset, offsets: Ints, settings: SearchSettings, results: Floats
) -> None:
    """Fill the rows of `results` for the groups that are small and regular."""
    # Importing compiled loops hashes their sources, which a single selection does not need.
    from bandwise._selection.univariate.small_groups import select_regular_groups

    is_small = np.diff(offsets) <= MAX_UNSAMPLED_ROWS
    rows, offsets, is_valid = _read_complete_rows(dataset, offsets)
    sizes, lock = np.diff(offsets), threading.Lock()

    def select_block(groups: Ints) -> None:
        result = select_regular_groups(
            rows, offsets[groups], sizes[groups], dataset.axes[0], settings, lock
        )
        results[groups] = np.transpose(result)

    groups = np.flatnonzero(is_small & is_valid & (sizes > 1))
    for _ in map_parallel(select_block, _split_by_size(groups, sizes)):
        pass


def _read_complete_rows(dataset: ArrayDataset, offsets: Ints) -> tuple[Chunk, Ints, np.ndarray]:
    """Return the complete rows of positive weight, their offsets, and whether each group is valid.

    An invalid group has a weight or a count that its own selection will report as an error.
    """
    values = replace(dataset, weights=None, counts=None).read_chunk().values
    is_retained, is_invalid = ~np.isnan(values[:, 0]), np.zeros(len(values), bool)
    factors = {}
    for name, array in (("weights", dataset.weights), ("counts", dataset.counts)):
        if array is not None:
            factors[name] = array = make_readonly_view(np.ascontiguousarray(array, np.float64))
            is_retained &= array > 0
            is_invalid |= (array < 0) | (array == np.inf)
            if name == "counts":
                is_invalid |= np.floor(array) < array
    rows = Chunk(values, **factors)  # type: ignore[arg-type]
    is_valid = np.diff(np.flatnonzero(is_invalid).searchsorted(offsets)) == 0
    if is_retained.all():
        return rows, offsets, is_valid
    dropped_counts = np.flatnonzero(~is_retained).searchsorted(offsets)
    return rows.take_rows(is_retained), offsets - dropped_counts, is_valid


def _split_by_size(groups: Ints, sizes: Ints) -> Iterator[Ints]:
    """Yield blocks of `groups` with similar sizes, largest first, so that padding is small."""
    groups = groups[np.argsort(-sizes[groups], kind="stable")]
    while len(groups):
        count = min(_MAX_BLOCK_VALUES // sizes[groups[0]], _MAX_BLOCK_GROUPS)
        yield groups[:count]
        groups = groups[count:]
