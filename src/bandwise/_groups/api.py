"""`group_by` and `Groups`."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bandwise import _api
from bandwise._data import DIMENSIONLESS_UNIT
from bandwise._data.arrays import to_array_dataset
from bandwise._data.dataset import ArrayDataset
from bandwise._data.validation import validate_positive_length
from bandwise._density import Density
from bandwise._errors import BandwiseError
from bandwise._groups.estimates import estimate_each_group, fit_adaptive_groups, wrap_batch
from bandwise._groups.frames import collect_dask_collections, separate_labels
from bandwise._groups.labels import encode_labels
from bandwise._groups.results import GroupLabels, GroupResults
from bandwise._groups.rows import GroupedRows
from bandwise._kernels import GAUSSIAN, get_kernel
from bandwise._models.known_atoms import parse_atoms
from bandwise._selection.batch import select_batch
from bandwise._selection.given import parse_given_bandwidth
from bandwise._selection.pipeline import validate_selection_options
from bandwise._selection.result import Bandwidth
from bandwise._summary.dependence import DependenceMode, parse_dependence
from bandwise._types import (
    AtomsLike,
    BandwidthLike,
    BoundsLike,
    DataLike,
    Floats,
    Ints,
    PeriodLike,
    TransformLike,
    WeightsLike,
)


def group_by(x: DataLike, by: DataLike | Hashable | Sequence[Hashable]) -> "Groups":
    """Split the rows into groups, for one selection or estimate of each.

    The rows are copied once, sorted by group. Of a Dask collection, only the columns of `x` and
    `by` are loaded.

    Args:
        x: The observations, as in `select`.
        by: One label for each row; or the name of a column of `x`, which is then no variable. A
            list of names, or a frame of labels, gives tuples as labels. Rows with a missing label
            form the group None.

    Examples:
        >>> import bandwise as bw
        >>> x, labels = [1.0, 2, 4, 7, 11, 5, 5], list("aaaaabb")
        >>> results = bw.group_by(x, labels).select("lscv")
        >>> results.labels, results.h.round(3), list(results.errors)
        (['a', 'b'], array([5.247,   nan]), ['b'])
    """
    variables, label_columns, library = separate_labels(x, by)
    dataset = to_array_dataset(variables)
    if not dataset.row_count:
        raise BandwiseError("x has no rows, so there are no groups. Pass at least one.")
    labels, codes = encode_labels(list(label_columns.values()))
    rows = GroupedRows.from_codes(dataset, codes, len(labels))
    return Groups(rows, GroupLabels(tuple(labels), tuple(label_columns), library))


@dataclass(frozen=True, eq=False, repr=False)
class Groups:
    """Rows that are split into groups. `bandwise.group_by` returns one.

    Each method takes the keywords of the function of the same name, and gives each group the
    result of that function on its rows. `weights` and `counts` have one number for each row of the
    whole input, or name a column. An invalid keyword raises an error; a group that cannot be
    estimated is listed in the result's `errors`.
    """

    _rows: GroupedRows
    _labels: GroupLabels

    @classmethod
    def from_codes(cls, dataset: ArrayDataset, codes: Ints, labels: Sequence[Any]) -> "Groups":
        """Group converted rows by the index of each one's label. Every label must have a row."""
        rows = GroupedRows.from_codes(dataset, codes, len(labels))
        return cls(rows, GroupLabels(tuple(labels), ("group",), None))

    def get_rows(self, index: int) -> ArrayDataset:
        """Return the converted rows of the group `labels[index]`."""
        return self._rows.get_group(index)

    def slice_groups(self, start: int, stop: int) -> "Groups":
        """Return the groups `labels[start:stop]`, as if their rows were the whole input."""
        labels = self._labels._replace(values=self._labels.values[start:stop])
        return Groups(self._rows.slice_groups(start, stop), labels)

    def count_observations(self) -> tuple[Floats, Floats]:
        """Return each group's number of complete observations, and Kish's effective size."""
        return self._rows.count_observations()

    @property
    def labels(self) -> list[Any]:
        """The distinct labels: sorted, or in the order of their categories, with None last."""
        return list(self._labels.values)

    def __len__(self) -> int:
        return len(self._labels.values)

    def __repr__(self) -> str:
        return f"Groups({len(self):,} groups, {self._rows.dataset.row_count:,} rows)"

    def select(
        self,
        method: str = "auto",
        *,
        kernel: str = "gaussian",
        weights: WeightsLike | None = None,
        counts: WeightsLike | None = None,
        matrix: str | None = None,
        bounds: BoundsLike | None = None,
        period: PeriodLike | None = None,
        transform: TransformLike | None = None,
        dependence: DependenceMode = "auto",
    ) -> GroupResults[Bandwidth]:
        """Choose a bandwidth for each group, as `bandwise.select` does."""
        keywords = _collect_keywords(bounds, period, transform, dependence)
        rows, dataset = self._read_rows(weights, counts, keywords)
        validate_selection_options(method, matrix)
        kernel_function = get_kernel(kernel)
        call = partial(_api.select, method=method, kernel=kernel, matrix=matrix, **keywords)
        if not rows.has_plain_units:
            return GroupResults(self._labels, estimate_each_group(rows, call), "select")
        batch = select_batch(dataset, rows.offsets, method, kernel_function, matrix, dependence)
        estimates = wrap_batch(rows, batch, call)
        estimates.build_result = batch.build_bandwidth
        return GroupResults(self._labels, estimates, "select")

    def kde(
        self,
        bandwidth: BandwidthLike | str | Bandwidth = "auto",
        *,
        adjust: float = 1.0,
        kernel: str | None = None,
        weights: WeightsLike | None = None,
        counts: WeightsLike | None = None,
        matrix: str | None = None,
        bounds: BoundsLike | None = None,
        period: PeriodLike | None = None,
        transform: TransformLike | None = None,
        atoms: AtomsLike = "auto",
        dependence: DependenceMode = "auto",
    ) -> GroupResults[Density]:
        """Estimate each group's density, as `bandwise.kde` does."""
        keywords = _collect_keywords(bounds, period, transform, dependence)
        rows, dataset = self._read_rows(weights, counts, keywords)
        adjust = validate_positive_length("adjust", adjust, DIMENSIONLESS_UNIT)
        kernel_function = GAUSSIAN if kernel is None else get_kernel(kernel)
        known_atoms = parse_atoms(atoms, dataset).locations
        keywords |= {"adjust": adjust, "kernel": kernel, "matrix": matrix, "atoms": atoms}
        call = partial(_api.kde, bandwidth=bandwidth, **keywords)
        if not isinstance(bandwidth, str):
            parse_given_bandwidth(dataset, bandwidth, kernel)
            return GroupResults(self._labels, estimate_each_group(rows, call), "kde")
        validate_selection_options(bandwidth, matrix)
        # Otherwise the bandwidth or the errors may differ from those of the selection alone.
        if not rows.has_plain_units or dataset.p > 1 or len(known_atoms) or dataset.axes[0].log:
            return GroupResults(self._labels, estimate_each_group(rows, call), "kde")
        batch = select_batch(dataset, rows.offsets, bandwidth, kernel_function, matrix, dependence)
        with np.errstate(over="ignore"):
            scales = batch.scales * adjust
        estimates = wrap_batch(rows, batch._replace(scales=scales), call)
        out_of_range = np.flatnonzero((scales == 0) | (scales == np.inf)).tolist()
        estimates.scales[out_of_range] = np.nan
        estimates.run_single_calls(call, out_of_range)
        # A bandwidth that `adjust` has reduced may need a correction for rounding.
        if kernel_function is GAUSSIAN and not dataset.axes[0].has_images and adjust >= 1:
            estimates.plain_mask = batch.is_plain & ~np.isnan(estimates.scales[:, 0])
        return GroupResults(self._labels, estimates, "kde")

    def fit_density(
        self,
        *,
        weights: WeightsLike | None = None,
        counts: WeightsLike | None = None,
        bounds: BoundsLike | None = None,
        period: PeriodLike | None = None,
        transform: TransformLike | None = None,
        atoms: AtomsLike = "auto",
        dependence: DependenceMode = "auto",
    ) -> GroupResults[Density]:
        """Fit the adaptive estimate to each group, as `bandwise.fit_density` does."""
        keywords = _collect_keywords(bounds, period, transform, dependence)
        rows, dataset = self._read_rows(weights, counts, keywords)
        request = parse_atoms(atoms, dataset)
        call = partial(_api.fit_density, atoms=atoms, **keywords)
        if rows.has_plain_units and dataset.p == 1 and not len(request.locations):
            estimates = fit_adaptive_groups(rows, dataset.support, dependence, call)
        else:
            estimates = estimate_each_group(rows, call)
        return GroupResults(self._labels, estimates, "fit_density")

    def _read_rows(
        self, weights: Any, counts: Any, keywords: dict[str, Any]
    ) -> tuple[GroupedRows, ArrayDataset]:
        """Return the weighted rows, and all of them on their support, which validates it."""
        rows = self._rows.attach_factors(*collect_dask_collections(weights, counts))
        support = (keywords[name] for name in ("bounds", "period", "transform"))
        dataset = _api.read_dataset(rows.dataset, None, None, *support)
        assert isinstance(dataset, ArrayDataset)
        return rows, dataset


def _collect_keywords(bounds: Any, period: Any, transform: Any, dependence: str) -> dict[str, Any]:
    parse_dependence(dependence)
    return {"bounds": bounds, "period": period, "transform": transform, "dependence": dependence}
