"""A text file in UTF-8, read by byte offset."""

import codecs
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import chardet

from bandwise._errors import BandwiseError

MAX_LINE_BYTES = 8 << 20
_HEAD_BYTES = 1 << 18  # the encoding and the format are detected from this prefix
_READ_BYTES = 1 << 15
# A table has too little prose to distinguish other code pages, so they require --encoding.
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]

# Terminal codes and ASCII delimiters, which chardet would take for a sign of binary data.
_MASK_CONTROL_CODES = bytes.maketrans(b"\x01\x07\x08\x1b\x1e\x1f", b" " * 6)


class TextFile(NamedTuple):
    """A UTF-8 file, whose text is in the byte range [start, size)."""

    path: Path
    start: int  # after any byte order mark
    size: int

    @classmethod
    def from_path(cls, path: Path, encoding: str | None, copy_path: Path) -> "TextFile":
        """Open `path`, transcoding it to `copy_path` if it is not UTF-8."""
        encoding = (
            encoding
            or chardet.detect(
                read_prefix(path, _HEAD_BYTES).translate(_MASK_CONTROL_CODES),
                max_bytes=_HEAD_BYTES,
                include_encodings=_ENCODINGS,
                compat_names=False,
                prefer_superset=False,
            )["encoding"]
        )
        if encoding is None:
            raise BandwiseError(
                "The file is not text in UTF-8, UTF-16 or Windows-1252, nor Parquet or a workbook. "
                "If it is text, name its --encoding; otherwise export it as CSV."
            )
        if codecs.lookup(encoding).name not in ("ascii", "utf-8", "utf-8-sig"):
            with (
                path.open(encoding=encoding, errors="backslashreplace") as original,
                copy_path.open("w", encoding="utf-8", errors="backslashreplace") as copy,
            ):
                shutil.copyfileobj(original, copy)
            path = copy_path
        has_mark = read_prefix(path, len(codecs.BOM_UTF8)) == codecs.BOM_UTF8
        return cls(path, len(codecs.BOM_UTF8) * has_mark, path.stat().st_size)

    def read_range(self, start: int, stop: int) -> bytes:
        """Return the bytes in [start, stop)."""
        with self.path.open("rb") as file:
            file.seek(start)
            return file.read(stop - start)

    def read_head(self) -> str:
        """Return the beginning of the text."""
        return decode_text(self.read_range(self.start, _HEAD_BYTES))

    def read_lines(self, start: int) -> Iterator[bytes]:
        """Yield each line from offset `start`, with its LF, CRLF or CR."""
        last_line = b""
        while data := self.read_range(start, start + max(_READ_BYTES, len(last_line))):
            start += len(data)
            *lines, last_line = (last_line + data).splitlines(keepends=True)
            yield from lines
            if len(last_line) > MAX_LINE_BYTES:
                raise BandwiseError(
                    f"The file has a line of over {MAX_LINE_BYTES >> 20} MB. Put each observation "
                    "on a separate line."
                )
        if last_line:
            yield last_line


def decode_text(data: bytes) -> str:
    """Decode UTF-8. An invalid byte appears as its escape sequence."""
    return data.decode(errors="backslashreplace")


def read_prefix(path: Path, byte_count: int) -> bytes:
    """Return the first `byte_count` bytes of a file."""
    with path.open("rb") as file:
        return file.read(byte_count)
