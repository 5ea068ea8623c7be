"""`GroupResults`: a mapping from each group's label to its result."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

import numpy as np

from bandwise._analysis.grids import Grid
from bandwise._errors import BandwiseError, format_value
from bandwise._groups.estimates import GroupEstimates
from bandwise._groups.frames import build_frame
from bandwise._groups.grids import compute_group_grid
from bandwise._groups.plots import plot_groups
from bandwise._types import BoundsLike, Floats, Limits, make_readonly_view

if TYPE_CHECKING:
    from matplotlib.axes import Axes

T = TypeVar("T")


class GroupLabels(NamedTuple):
    """The labels of the groups, and where they came from."""

    values: tuple[Any, ...]
    names: tuple[str, ...]  # of the label columns; with several, each label is a tuple
    library: str | None  # of the caller's data frames


class FailedGroupError(BandwiseError, KeyError):
    """The result of a group that is listed in `errors` was requested."""

    __str__ = BandwiseError.__str__


@dataclass(frozen=True, eq=False, repr=False)
class GroupResults(Mapping[Any, T]):
    """A mapping from the label of each group that was estimated to its `Bandwidth` or `Density`.

    `labels`, `h`, `to_frame` and `grid` also have an entry for each group in `errors`.
    """

    _labels: GroupLabels
    _estimates: GroupEstimates
    _function_name: str

    @cached_property
    def labels(self) -> list[Any]:
        """The label of every group."""
        return list(self._labels.values)

    @property
    def errors(self) -> Mapping[Any, BandwiseError]:
        """The cause of each failure, by label."""
        return MappingProxyType(self._error_by_label)

    @property
    def h(self) -> Floats:
        """Each label's bandwidth, or NaN if it failed. For p variables the shape is (groups, p)."""
        scales = self._estimates.scales
        return make_readonly_view(scales[:, 0] if scales.shape[1] == 1 else scales)

    @cached_property
    def _error_by_label(self) -> dict[Any, BandwiseError]:
        errors = self._estimates.errors
        return {self._labels.values[index]: errors[index] for index in sorted(errors)}

    @cached_property
    def _index_by_label(self) -> dict[Any, int]:
        return {self._labels.values[i]: i for i in self._estimates.list_successful_indices()}

    def __getitem__(self, label: Any) -> T:
        if label in self._error_by_label:
            cause = self._error_by_label[label].message
            raise FailedGroupError(f"Group {format_value(label)} has no result. ", cause)
        return self._estimates.get_result(self._index_by_label[label])

    def __contains__(self, label: object) -> bool:
        return label in self._index_by_label

    def __iter__(self) -> Iterator[Any]:
        return iter(self._index_by_label)

    def __len__(self) -> int:
        return len(self._labels.values) - len(self._estimates.errors)

    def __repr__(self) -> str:
        return (
            f"GroupResults({self._function_name}, {len(self):,} estimated, "
            f"{len(self._estimates.errors):,} failed, labels={format_value(self.labels[:1000])})"
        )

    def to_frame(self) -> Any:
        """Return one row for each label, in the kind of frame that the data came in.

        The columns are the labels, `n`, `n_eff` (Kish's), `h` (`h_NAME` for each of several
        variables) and `error`. Arrays and Dask collections give a pandas frame.
        """
        labels, rows = self._labels, self._estimates.rows
        counts, effective_sizes = rows.count_observations()
        columns: dict[str, Any] = {"n": np.where(counts < 2.0**63, counts, 0).astype(np.int64)}
        columns["n_eff"] = effective_sizes
        variable_names = rows.dataset.names or range(rows.dataset.p)
        for name, scales in zip(variable_names, self._estimates.scales.T, strict=True):
            columns["h" if rows.dataset.p == 1 else f"h_{name}"] = scales.copy()
        errors = self._estimates.errors
        columns["error"] = [str(errors[i]) if i in errors else None for i in range(len(counts))]
        parts = zip(*labels.values, strict=True) if len(labels.names) > 1 else [labels.values]
        label_columns = {
            f"{name}_label" if name in columns else name: list(values)
            for name, values in zip(labels.names, parts, strict=True)
        }
        return build_frame(label_columns | columns, labels.library)

    def grid(self, size: int | None = None, limits: BoundsLike | None = None) -> Grid:
        """Return every group's `pdf` at shared `points`, with `density` of shape (groups, size).

        The arguments are those of `Density.grid`. The points are evenly spaced if `limits` is
        given, or if that preserves each group's mass. The row of a failed group is NaN.
        """
        self._require_densities("grid")
        estimates = self._estimates
        is_successful, plain_groups = (
            ~np.isnan(estimates.scales[:, 0]),
            estimates.get_plain_groups(),
        )
        return compute_group_grid(estimates.get_result, is_successful, plain_groups, size, limits)

    def plot(
        self,
        ax: "Axes | None" = None,
        *,
        kind: Literal["overlay", "ridge", "violin"] = "overlay",
        limits: Limits | None = None,
        log: bool | None = None,
        band: bool | float = False,
        **style: Any,
    ) -> "Axes":
        """Draw the densities of one variable on a shared axis, and return the axes.

        Args:
            ax: By default, pyplot's current axes.
            kind: "overlay" for curves with a legend, "ridge" for one curve above another, or
                "violin" for mirrored curves with their quartiles.
            limits: The range in view, as in `Density.plot`.
            log: Whether the variable's axis is logarithmic, as in `Density.plot`.
            band: Whether an overlay shades each group's band, as in `Density.plot`.
            **style: Passed to matplotlib for each curve, such as `linewidth`. `color` may be a
                list, which the groups cycle through.
        """
        self._require_densities("plot")
        title = ", ".join(self._labels.names)
        return plot_groups(ax, self, list(self.errors), title, kind, limits, log, band, style)

    def _require_densities(self, method_name: str) -> None:
        if self._function_name == "select":
            raise BandwiseError(
                f"{method_name} needs densities, but these results are bandwidths. Call kde() or "
                "fit_density() on the groups."
            )
        if not len(self):
            first_error = next(iter(self._error_by_label.values()))
            raise BandwiseError(
                f"{method_name} needs an estimate, but every group failed. ", first_error.message
            )
