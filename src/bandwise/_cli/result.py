"""`Result`: one estimate of the command, with the columns and group that it describes."""

from typing import TYPE_CHECKING, Any, NamedTuple

from bandwise._cli.chart import TabulatedDistribution
from bandwise._types import Note

if TYPE_CHECKING:
    from bandwise import Bandwidth

BANDWIDTH_INTERVAL_LEVEL = 0.9


# The fields of the next four classes are JSON keys. Positions are in the data's own type.
class Quantile(NamedTuple):
    """A population quantile, with its confidence interval."""

    probability: float
    value: Any
    low: Any
    high: Any


class Atom(NamedTuple):
    """A point mass."""

    location: Any
    mass: float


class Mode(NamedTuple):
    """A significant mode, with an interval that brackets it."""

    location: Any
    low: Any
    high: Any


class Difference(NamedTuple):
    """An interval on which two densities differ. `sign` is 1 if the first is the higher."""

    low: Any
    high: Any
    sign: int


class Findings(NamedTuple):
    """The inferences about one column. None marks one that the data do not permit."""

    level: float
    quantiles: list[Quantile] | None
    atoms: list[Atom]
    modes: list[Mode] | None
    notes: tuple[Note, ...]


class Comparison(NamedTuple):
    """The test that two groups have the same distribution."""

    labels: tuple[str, str]
    level: float
    pvalue: float
    differences: list[Difference]


class Result(NamedTuple):
    """The estimate of some columns, for one group of rows."""

    columns: tuple[str, ...]
    group_column: str | None  # the value of --by
    label: str  # empty for the rows that have no label
    file_notes: tuple[Note, ...]
    estimator: str  # "adaptive" or "kernel"
    bandwidth: "Bandwidth"
    notes: tuple[Note, ...]  # those of the estimate
    limits: list[tuple[Any, Any] | None]  # --limits for each column, in the data's own type
    density: Any = None  # None unless an output file requires it
    findings: Findings | None = None  # for one column
    comparison: Comparison | None = None  # for one column in one of two groups
    distribution: TabulatedDistribution | None = None  # for the chart of one column
    map_lines: tuple[str, ...] = ()  # the chart of two columns

    @property
    def group_name(self) -> str:
        """The label, for display."""
        return self.label or "(no label)"

    @property
    def plot_limits(self) -> Any:
        """The argument `limits` of the density's `plot` and `grid`."""
        if not any(self.limits):
            return None
        return self.limits if len(self.limits) > 1 else self.limits[0]

    @property
    def title(self) -> str:
        """The columns and the group, for display."""
        return format_title(self.columns, self.group_column, self.label)


def format_title(columns: tuple[str, ...], group_column: str | None, label: str) -> str:
    """Return the heading of a result."""
    names = ", ".join(columns)
    if group_column is None:
        return names
    return f"{names} where {group_column} = {label or '(no label)'}"
