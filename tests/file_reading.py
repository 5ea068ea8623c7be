"""Helpers for the tests of `bandwise._readers`."""

import tempfile
from pathlib import Path

import numpy as np

from bandwise._readers.file_set import expand_patterns, read_files
from bandwise._readers.options import ReadOptions


def read_columns(patterns, *columns, label="", **flags):
    """Return each column's values by name, masked where integers are missing, and the notes."""
    with read_files(expand_patterns(patterns), ReadOptions(columns, **flags)) as file_set:
        values = {}
        for index, name in enumerate(file_set.names):
            (column,) = file_set.build_dataset([index], label).values
            is_masked = column.missing is not None
            values[name] = (
                np.ma.array(column.values, mask=column.missing) if is_masked else column.values
            )
        return values, " ".join(file_set.collect_notes())


def read_content(content, *columns, name="data.csv", **flags):
    """Write `content` to a file, and return the result of `read_columns`."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, name)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_columns([str(path)], *columns, **flags)
