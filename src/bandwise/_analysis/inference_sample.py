"""A sample of one variable, diagnosed and ready to be counted at any thresholds."""

import operator
from dataclasses import dataclass
from functools import partial

import numpy as np

from bandwise._data import Chunk, Dataset
from bandwise._data.row_copy import is_in_memory
from bandwise._errors import BandwiseError
from bandwise._kernels import GAUSSIAN
from bandwise._models.log_spline.discrete import build_discrete_note, find_discrete_levels
from bandwise._selection.pipeline import select_bandwidth
from bandwise._summary.cumulative_sums import ROW_COUNT, CumulativeSums, SortedRows
from bandwise._summary.dependence import (
    DependenceDiagnosis,
    DependenceMode,
    diagnose_dependence,
)
from bandwise._summary.statistics import (
    NonPositiveValueError,
    SampleStatistics,
    SamplingPolicy,
    compute_sample_statistics,
)
from bandwise._support import Axis
from bandwise._ties import Atoms, TieFindings
from bandwise._types import Floats, Note, make_readonly_view

MIN_SAMPLE_SIZE = 5
# Up to these sizes, all rows are sorted at once. Beyond, each chunk is counted separately.
_MAX_SORTED_ROWS = 1 << 22
_MAX_COLLECTED_STREAM_ROWS = 1 << 20
_EVEN_THRESHOLD_COUNT = 512  # over the range, to isolate clusters that a sample of rows misses
# Heuristic: a series has at most this multiple of the autocorrelation time of an AR(1) process
# with its lag-1 correlation. A table that is sorted by groups has far more.
_MAX_TIME_RATIO = 3
_MIN_COMMON_DIVISOR_LEVELS = 10  # this many counts are all even with probability 0.001
_DEGENERATE_SAMPLING = SamplingPolicy(0, 4096, 4096)
_REPORTED_NOTE_KINDS = ("missing", "rounding", "heaping", "point_mass", "repeats", "discrete")


@dataclass(frozen=True, eq=False)
class InferenceSample:
    """The rows of one variable with their diagnosis. Values are on the transformed scale."""

    dataset: Dataset
    statistics: SampleStatistics
    ties: TieFindings
    dependence: DependenceDiagnosis
    notes: tuple[Note, ...]
    rows: Chunk | None  # all complete rows, unless there are too many
    sorted_rows: SortedRows  # those rows, or else a random sample
    variance_factor: float  # for repeats that the sums of `sorted_rows` do not include

    @property
    def axis(self) -> Axis:
        """The support."""
        return self.dataset.axes[0]

    def choose_thresholds(self) -> Floats:
        """Return distinct ascending values that resolve the distribution and cover its range."""
        atoms = self.ties.atoms
        parts = [self.sorted_rows.choose_thresholds(), atoms.locations, atoms.low, atoms.high]
        if self.rows is None:
            is_tied = self.ties.resolution or self.ties.heaping_period
            limits = self.statistics.low[0], self.statistics.high[0]
            parts.append(np.linspace(*limits, 2 if is_tied else _EVEN_THRESHOLD_COUNT))
        return np.unique(np.concatenate(parts))

    def compute_sums(self, thresholds: Floats) -> CumulativeSums:
        """Return the sums of normalized weights at `thresholds`. This may read the dataset."""
        if self.rows is None:
            sums = self.dataset.fold(partial(_count_chunk, thresholds), CumulativeSums.merge_sums)
        else:
            sums = self.sorted_rows.compute_sums(thresholds)
        factor = self.variance_factor
        if (
            self.ties.resolution
        ):  # every row may be repeated, which rounding hides from the spectrum
            level_counts = (sums.through[ROW_COUNT] - sums.below[ROW_COUNT]).astype(np.int64)
            if np.count_nonzero(level_counts) >= _MIN_COMMON_DIVISOR_LEVELS:
                factor = max(factor, float(np.gcd.reduce(level_counts)))
        return sums.normalize_weights(factor)


def prepare_sample(
    dataset: Dataset,
    dependence: DependenceMode,
    name: str,
    max_sorted_rows: int = _MAX_SORTED_ROWS,
    *,
    detects_levels: bool = False,
) -> InferenceSample:
    """Diagnose and sort the rows of the parameter `name`.

    With `detects_levels`, each level of a discrete variable is an atom, as in `fit_density`.
    """
    dataset, statistics, ties, notes = _diagnose_ties(dataset, name, detects_levels)
    _validate_size(statistics, name)
    diagnosis = diagnose_test_dependence(dataset, statistics, dependence)
    max_rows = max_sorted_rows if is_in_memory(dataset) else _MAX_COLLECTED_STREAM_ROWS
    if statistics.row_count > max_rows:
        rows, sorted_rows = None, SortedRows(np.sort(statistics.sample.values[:, 0]))
        variance_factor = ties.repeat_factor
    else:
        rows = _collect_rows(dataset)
        sorted_rows, variance_factor = sort_diagnosed_rows(rows, ties)
    notes = tuple(note for note in notes if note.kind in _REPORTED_NOTE_KINDS) + diagnosis.notes
    return InferenceSample(
        dataset, statistics, ties, diagnosis, notes, rows, sorted_rows, variance_factor
    )


def sort_diagnosed_rows(rows: Chunk, ties: TieFindings) -> tuple[SortedRows, float]:
    """Return the sorted rows, and the factor on their variance for repeats.

    Among unrounded values, the repeats of each row can be counted. Rounding hides them, and only
    their mean effect is known.
    """
    if ties.resolution or ties.heaping_period or ties.repeat_factor == 1:
        return SortedRows.from_chunk(rows), ties.repeat_factor
    return SortedRows.from_chunk(rows, ties.atoms.find_indices(rows.values[:, 0]) < 0), 1.0


def diagnose_test_dependence(
    dataset: Dataset, statistics: SampleStatistics, mode: DependenceMode
) -> DependenceDiagnosis:
    """Diagnose dependence, and treat moderate short-range correlation as serial too.

    A lag-1 correlation of 0.5 hardly changes a bandwidth, but triples the variance of a quantile.
    """
    diagnosis = diagnose_dependence(dataset, statistics, mode)
    correlation = diagnosis.lag_correlation
    is_short_range = diagnosis.autocorrelation_time * (1 - correlation) < _MAX_TIME_RATIO * (
        1 + correlation
    )
    if diagnosis.is_noteworthy and is_short_range and not diagnosis.is_serial:
        return diagnose_dependence(dataset, statistics, "serial")
    return diagnosis


def _diagnose_ties(
    dataset: Dataset, name: str, detects_levels: bool
) -> tuple[Dataset, SampleStatistics, TieFindings, tuple[Note, ...]]:
    try:
        selection = select_bandwidth(dataset, "auto", GAUSSIAN, dependence="independent")
    except NonPositiveValueError:
        raise
    except BandwiseError:
        # Invalid data raise again here. Otherwise one value has all, or nearly all, the weight.
        try:
            dataset, statistics = compute_sample_statistics(dataset, _DEGENERATE_SAMPLING)
        except BandwiseError as error:
            raise BandwiseError(f"{name} is not a valid sample. ", error.message) from None
        location = np.quantile(statistics.sample.values, [0.5], method="nearest")
        atoms = Atoms(location, location, location, np.ones(1), np.ones(1))
        return dataset, statistics, TieFindings(atoms=atoms), statistics.notes
    summary, bandwidth = selection.summary, selection.bandwidth
    statistics = summary.statistics
    if summary.scale != 1:
        dataset, statistics = compute_sample_statistics(dataset, _DEGENERATE_SAMPLING)
    else:
        dataset = summary.dataset
    if detects_levels and (levels := find_discrete_levels(summary)) is not None:
        notes = (*statistics.notes, build_discrete_note(levels))
        return dataset, statistics, TieFindings(atoms=levels), notes
    return dataset, statistics, bandwidth.tie_findings[0], bandwidth.notes


def _validate_size(statistics: SampleStatistics, name: str) -> None:
    if statistics.n < MIN_SAMPLE_SIZE:
        raise BandwiseError(
            f"{name} has too few rows: {statistics.n:g} without a missing value, and at least "
            f"{MIN_SAMPLE_SIZE} are required. Pass more data."
        )
    if statistics.n_eff < 2:
        raise BandwiseError(
            f"The weights of {name} give an effective sample size of {statistics.n_eff:.3g}, and "
            "at least 2 is required. Check weights."
        )


def _collect_rows(dataset: Dataset) -> Chunk:
    if is_in_memory(dataset):
        return dataset.read_chunk().drop_missing_rows()
    chunks = dataset.fold(_list_complete_rows, operator.add)
    chunks = sorted((chunk for chunk in chunks if len(chunk.values)), key=lambda chunk: chunk.key)
    values, weights, counts = (
        make_readonly_view(np.concatenate([chunk[i] for chunk in chunks])) for i in range(3)
    )
    return Chunk(values, weights, counts)


def _list_complete_rows(chunk: Chunk) -> list[Chunk]:
    return [chunk.drop_missing_rows()]


def _count_chunk(thresholds: Floats, chunk: Chunk) -> CumulativeSums:
    return SortedRows.from_chunk(chunk.drop_missing_rows()).compute_sums(thresholds)
