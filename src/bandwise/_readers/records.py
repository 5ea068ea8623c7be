"""Tokenization of delimited text. This defines the syntax; `blocks` only accelerates it."""

import csv
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from bandwise._errors import BandwiseError
from bandwise._readers.cell_patterns import SPACES, is_missing
from bandwise._readers.options import quote_text
from bandwise._readers.text import MAX_LINE_BYTES

_COMMENT_START = re.compile(r" *#(?:\s|$)")


class Dialect(NamedTuple):
    """`delimiter` " " means any run of spaces and tabs, and `quote` "" means no quoting."""

    delimiter: str
    quote: str


class Record(NamedTuple):
    """A non-blank record. A comment line has one cell."""

    line: int  # the 1-based number of its first line
    cells: list[str]  # trimmed
    text: str  # as in the file, with LF line ends
    follows_blank: bool = False

    @property
    def filled_cells(self) -> list[str]:
        """The non-empty cells."""
        return [cell for cell in self.cells if cell]

    @property
    def used_width(self) -> int:
        """The number of cells, excluding trailing empty ones."""
        return max((index + 1 for index, cell in enumerate(self.cells) if cell), default=0)

    @property
    def has_hash_prefix(self) -> bool:
        """Whether it starts with an unquoted "#" that is not part of a mark such as #N/A."""
        first_cell = self.cells[0]
        return "#" == first_cell[:1] == self.text.lstrip(SPACES)[:1] and not is_missing(first_cell)

    @property
    def is_comment(self) -> bool:
        """Whether it is a comment in any table. "#1" may instead be a label."""
        return is_comment_line(self.text)

    def get_cells(self, indices: Iterable[int]) -> list[str]:
        """Return the cells at those of `indices` that exist."""
        return [self.cells[index] for index in indices if index < len(self.cells)]

    def quote_cells(self) -> str:
        """Return the cells for a message."""
        return quote_text(", ".join(self.filled_cells))

    def __str__(self) -> str:
        return f"line {self.line:,} ({self.quote_cells()})"


def is_comment_line(line: str) -> bool:
    """Return whether `line` starts with "#" and white space."""
    return "#" in line and bool(_COMMENT_START.match(line))


def split_records(
    lines: Iterable[str], dialect: Dialect, first_line: int = 1, *, strict: bool = False
) -> Iterator[Record]:
    """Yield the records of `lines`, consuming no line beyond the last record yielded.

    Unless `strict`, a misplaced quotation mark is ordinary text.
    """
    delimiter, quote = dialect
    # In strict mode, csv rejects spaces after a closing quotation mark.
    quote_padding = re.compile(f"(?<={re.escape(quote)}) +(?={re.escape(delimiter)}|$)")
    record_lines: list[str] = []

    def prepare_lines() -> Iterator[str]:
        for line in lines:
            line = line.rstrip("\r\n") + "\n"
            record_lines.append(line)
            if len(record_lines) == 1 and is_comment_line(line):
                yield "#"
            elif delimiter == " ":
                yield line.replace("\t", " ").strip(" \n") + "\n"
            else:
                yield quote_padding.sub("", line) if quote and quote + " " in line else line

    csv.field_size_limit(MAX_LINE_BYTES)
    reader = csv.reader(
        prepare_lines(),
        delimiter=delimiter,
        quotechar=quote or None,
        quoting=csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=strict,
    )
    line_number, follows_blank = first_line, False
    try:
        for fields in reader:
            text = "".join(record_lines)
            cells = [cell.strip(SPACES) for cell in ([text] if is_comment_line(text) else fields)]
            if is_filled := any(cells):
                yield Record(line_number, cells, text, follows_blank)
            line_number, follows_blank = line_number + len(record_lines), not is_filled
            record_lines.clear()
    except csv.Error as error:
        raise BandwiseError(
            f"Line {line_number:,} has a quotation mark that does not enclose a field ({error}). "
            "Correct it, or pass --quote '' if quotation marks are ordinary text in this file."
        ) from None
