"""Formatting of results as text tables and as JSON values."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

_MAX_TABLE_WIDTH = 10_000  # so that a repr does not depend on the terminal's width


class Estimate(NamedTuple):
    """A Monte Carlo estimate and its standard error."""

    value: float
    error: float

    def __str__(self) -> str:
        return f"{self.value:.3f} ± {self.error:.3f}"


def format_table(rows: Sequence[Sequence[Any]], text_columns: int = 1) -> str:
    """Return `rows` as plain text. The first `text_columns` align left, and the rest right."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table.grid(padding=(0, 2))
    for index in range(len(rows[0])):
        table.add_column(justify="left" if index < text_columns else "right")
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))  # Text is not parsed as markup
    lines = Console(width=_MAX_TABLE_WIDTH).render_lines(table, pad=False)
    return "\n".join("".join(segment.text for segment in line).rstrip() for line in lines)


def convert_to_json_value(value: Any) -> Any:
    """Convert `value` to nested dictionaries and lists. NaN and infinity become None."""
    if hasattr(value, "_asdict"):
        value = value._asdict()
    elif hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: convert_to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [convert_to_json_value(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
