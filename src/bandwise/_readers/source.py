"""The interface between file formats and the parsing of values."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

# Layouts and value formats are first inferred from this many rows. Heuristic.
SAMPLE_ROW_COUNT = 1000
BATCH_ROW_COUNT = 1 << 18  # heuristic: amortizes the overhead of each call to Arrow


class TotalCandidate(NamedTuple):
    """A row whose label suggests that it is a total of other rows."""

    row_index: int  # in the whole table
    description: str
    is_explicit: bool  # "Total", as opposed to "Total Recall" or "All"


class CellBatch(NamedTuple):
    """Consecutive rows. A column holds strings, unless the file format gives it a type."""

    columns: list[pa.ChunkedArray]
    positions: range | NDArray[np.int64]  # each row's 1-based line or row number


class Source(ABC):
    """An open table."""

    names: list[str]
    samples: list[list[str]]  # the first trimmed cells of each column of strings
    types: list[pa.DataType] | None = None  # None if every column holds strings
    delimiter: str | None = None
    position_name = "row"  # what `CellBatch.positions` count
    progress = 0.0  # the fraction of the file that `read_batches` has read
    # These are complete once `read_batches` is exhausted.
    notes: Sequence[str] = ()
    total_candidates: list[TotalCandidate] | None = None  # None if totals are not to be detected
    is_last_row_unlabeled = False  # although the other rows have labels
    error_hint = ""  # a possible cause of cells that cannot be parsed

    @abstractmethod
    def read_batches(self, column_indices: list[int]) -> Iterator[CellBatch]:
        """Yield these columns of every row, in file order. It may be called again."""
