"""Detection of parsed values that are not observations: totals and missing-value codes."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bandwise._readers.options import format_remainder
from bandwise._readers.source import Source

TOTAL_NOTE = "skipped {} as a total (to keep it, pass --footer 0)"
# Heuristics.
_LABELED_TOLERANCE = 1e-3  # relative; a total may have been computed before rounding
_UNLABELED_TOLERANCE, _MAX_UNLABELED_ERROR = 1e-5, 0.5  # relative and absolute
_MIN_TERM_COUNT = 8  # fewer rows too often sum to the next one by chance
_MAX_TOTAL_FRACTION = 0.01  # a label "Total" that is more frequent may be a category
_MIN_OTHER_VALUE_COUNT = 3  # with fewer, no value can be called far from the others
_MISSING_CODE = re.compile(r"-?99+(\.9+)?|-999\.25")

# Yields a slice of the non-empty batches of one numeric column, with NaN for missing values.
ColumnReader = Callable[[slice], Iterator[NDArray[np.float64]]]


def find_total_rows(
    columns: dict[str, ColumnReader], source: Source, row_count: int
) -> tuple[list[int], list[str]]:
    """Return the sorted indices of the rows that are totals, and notes."""
    candidates = source.total_candidates or []
    indices = np.array([candidate.row_index for candidate in candidates], np.int64)
    is_explicit = np.array([candidate.is_explicit for candidate in candidates], bool)
    is_sum = np.zeros(len(indices), bool)
    for read_column in columns.values() if candidates else ():
        is_sum |= _match_sums(read_column, indices)
    # A match may be a coincidence, so a kind of label denotes totals only if most rows match.
    explicit_matches, other_matches = is_sum[is_explicit], is_sum[~is_explicit]
    is_total = np.where(
        is_explicit,
        len(explicit_matches)
        <= max(1, _MAX_TOTAL_FRACTION * row_count, 2 * explicit_matches.sum()),
        is_sum & (len(other_matches) <= 2 * other_matches.sum()),
    )
    notes = []
    for mask, template in (
        (is_total, TOTAL_NOTE),
        (~is_total, "read {} as data: its label suggests a total, but its values are not sums"),
    ):
        if mask.any():
            description = candidates[mask.argmax()].description
            notes.append(template.format(description + format_remainder(int(mask.sum()) - 1)))
    total_rows = indices[is_total]
    if row_count - 1 not in total_rows:
        for name, read_column in columns.items():
            value = _find_final_sum(
                read_column, total_rows, row_count, source.is_last_row_unlabeled
            )
            if value is not None:
                row = f"the last row, whose {value:.12g} in column {name!r} is the sum of the rest,"
                return [*total_rows.tolist(), row_count - 1], [*notes, TOTAL_NOTE.format(row)]
    return total_rows.tolist(), notes


def _read_terms(
    read_column: ColumnReader, indices: NDArray[np.int64]
) -> Iterator[tuple[NDArray[np.float64], NDArray[np.int64]]]:
    """Yield each batch with 0 for non-finite values, and the positions of `indices` in it."""
    start = 0
    for values in read_column(slice(None)):
        first, last = indices.searchsorted([start, start + len(values)])
        yield np.where(np.isfinite(values), values, 0.0), indices[first:last] - start
        start += len(values)


@np.errstate(all="ignore")
def _match_sums(read_column: ColumnReader, indices: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Return whether each row sums the adjacent section, all rows above, or all other rows."""
    candidate_values, prefix_sums, total = [], [], 0.0
    for terms, positions in _read_terms(read_column, indices):
        candidate_values.append(terms[positions])
        terms[positions] = 0.0
        prefix_sums.append(total + terms.cumsum()[positions])
        total += terms.sum()
    values, above = np.concatenate(candidate_values), np.concatenate(prefix_sums)
    sums = [above, np.diff(above, prepend=0), np.diff(above, append=total), above * 0 + total]
    return (values != 0) & np.isclose(values, sums, rtol=_LABELED_TOLERANCE, atol=0).any(axis=0)


@np.errstate(all="ignore")
def _find_final_sum(
    read_column: ColumnReader, excluded_rows: NDArray[np.int64], row_count: int, is_unlabeled: bool
) -> float | None:
    """Return the last value if it is the sum of the others.

    To exclude coincidences, it must have the largest magnitude, unless its row lacks a label.
    """
    if row_count <= _MIN_TERM_COUNT:
        return None
    last_value = float(next(read_column(slice(-1, None)))[-1])
    total, term_count = 0.0, 0
    for terms, positions in _read_terms(read_column, np.append(excluded_rows, row_count - 1)):
        terms[positions] = 0.0
        if not (is_unlabeled or np.abs(terms).max() < abs(last_value)):
            return None
        total, term_count = total + terms.sum(), term_count + int(np.count_nonzero(terms))
    tolerance = min(_UNLABELED_TOLERANCE * abs(last_value), _MAX_UNLABELED_ERROR)
    is_sum = abs(total - last_value) <= max(tolerance, row_count * math.ulp(last_value))
    return (
        last_value
        if is_sum and 0 < abs(last_value) < math.inf and term_count >= _MIN_TERM_COUNT
        else None
    )


class ValueRange(NamedTuple):
    """A column's extreme values that look like missing-value codes, and the range of the rest."""

    code_counts: Counter[float]
    low: float = math.inf
    high: float = -math.inf
    value_count: int = 0

    @classmethod
    def from_values(cls, values: NDArray[np.float64]) -> "ValueRange":
        """Summarize `values`, none of which is NaN."""
        code_counts: Counter[float] = Counter()
        while len(values):
            low, high = float(values.min()), float(values.max())
            code = next(filter(_looks_like_code, (low, high)), None)
            if code is None:
                return cls(code_counts, low, high, len(values))
            is_code = values == code
            code_counts[code], values = int(is_code.sum()), values[~is_code]
        return cls(code_counts)

    def merge_range(self, other: "ValueRange") -> "ValueRange":
        """Return the summary of both sets of values."""
        return ValueRange(
            self.code_counts + other.code_counts,
            min(self.low, other.low),
            max(self.high, other.high),
            self.value_count + other.value_count,
        )

    def find_missing_codes(self) -> dict[float, int]:
        """Return the counts of codes farther out than the range is wide, or alone below zero."""
        width = self.high - self.low
        if self.value_count < _MIN_OTHER_VALUE_COUNT or not width > 0:
            return {}
        return {
            code: count
            for code, count in sorted(self.code_counts.items())
            if code < 0 <= self.low or not self.low - width <= code <= self.high + width
        }


def _looks_like_code(value: float) -> bool:
    # Seven digits also match a code that was stored as float32.
    return any(_MISSING_CODE.fullmatch(f"{value:.{digits}g}") for digits in (7, 15))
