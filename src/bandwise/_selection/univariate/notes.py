"""The notes of a univariate selection."""

import numpy as np

from bandwise._data import Dataset
from bandwise._errors import Message, Parameter
from bandwise._selection.univariate.problem import UnivariateProblem
from bandwise._selection.univariate.summary import SampleSummary
from bandwise._ties import NO_TIES, TieFindings
from bandwise._ties.notes import build_repeats_note, build_tie_notes
from bandwise._types import Note

# Heuristic conditions for suggesting a log transform.
_MIN_DISTINCT_VALUES = 20
_PROBABILITIES = np.array([0.1, 0.5, 0.9, 0.99])
_MIN_DECILE_RATIO = 60  # of the 90th percentile to the 10th
_MIN_SKEW_RATIO = 3  # of the distances from the median to those percentiles
# Of the 99th percentile to the 90th. Angles on both sides of 0 meet the other conditions, but their
# upper tail ends abruptly. The ratio is 1.6 for a log-uniform density with the ratio above.
_MIN_TAIL_RATIO = 1.4


def build_sample_notes(
    dataset: Dataset,
    problem: UnivariateProblem,
    findings: TieFindings,
    selector_notes: tuple[Note, ...],
) -> tuple[Note, ...]:
    """Return the notes on ties and dependence, `selector_notes`, and any suggested transform."""
    summary, notes = problem.summary, []
    if summary.ties is not NO_TIES:
        axis, unit, counts = dataset.axes[0], dataset.units[0], summary.value_counts.counts
        notes += build_tie_notes(summary.ties, findings, counts, axis, unit, summary.scale)
    if problem.repeat_factor > 1:
        notes.append(build_repeats_note(problem.repeat_factor, problem.observation_count))
    return (*notes, *summary.dependence.notes, *selector_notes, *_suggest_log_transform(summary))


def build_limit_note(active_bound: int, h: float) -> Note:
    """Return the note for a bandwidth at the lower (-1) or upper (1) end of the search range."""
    size = "small" if active_bound < 0 else "large"
    message = f"the method favors a {size}er bandwidth, but this is the {size}est allowed"
    return Note("limit", message, h)


def _suggest_log_transform(summary: SampleSummary) -> tuple[Note, ...]:
    """Return a note for positive, right-skewed values that span orders of magnitude."""
    values, axis = summary.value_counts.values, summary.axis
    if summary.low <= 0 or axis.log or axis.period or len(values) < _MIN_DISTINCT_VALUES:
        return ()
    ranks = summary.value_counts.counts.cumsum()
    low, median, high, tail = values[ranks.searchsorted(ranks[-1] * _PROBABILITIES)].tolist()
    if (
        high < _MIN_DECILE_RATIO * low
        or high - median < _MIN_SKEW_RATIO * (median - low)
        or tail < _MIN_TAIL_RATIO * high
    ):
        return ()
    message = Message(
        "the values span orders of magnitude: ",
        Parameter("transform", "log"),
        " may show them better",
    )
    return (Note("transform", message, high / low),)
