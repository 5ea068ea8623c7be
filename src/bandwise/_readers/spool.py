"""Storage for parsed columns: memory up to a budget, and a temporary file beyond it.

Parsing costs far more than a pass over floats, so the parsed values are kept for every pass.
"""

import pickle
from pathlib import Path
from typing import NamedTuple

from bandwise._data.columns import Column

MEMORY_BUDGET_BYTES = 96 << 20  # ten million floats fit


class SpilledColumn(NamedTuple):
    """The location of a column in a spool's file."""

    path: Path
    offset: int


StoredColumn = Column | SpilledColumn


class Spool:
    """Stores columns. `path` is in a private directory; without one, all stay in memory."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._available_bytes = MEMORY_BUDGET_BYTES

    def store_column(self, column: Column) -> StoredColumn:
        """Return a handle for `load_column`."""
        if self._path is None or column.values.nbytes <= self._available_bytes:
            self._available_bytes -= column.values.nbytes
            return column
        with self._path.open("ab") as file:
            stored_column = SpilledColumn(self._path, file.tell())
            pickle.dump(column, file, pickle.HIGHEST_PROTOCOL)
        return stored_column

    def release_column(self, stored_column: StoredColumn) -> None:
        """Return to the budget the memory of a column whose handle is being discarded."""
        if isinstance(stored_column, Column):
            self._available_bytes += stored_column.values.nbytes


def load_column(stored_column: StoredColumn) -> Column:
    """Return a stored column. It is read, not mapped, so that its memory is freed after use."""
    if isinstance(stored_column, Column):
        return stored_column
    with stored_column.path.open("rb") as file:
        file.seek(stored_column.offset)
        return pickle.load(file)
