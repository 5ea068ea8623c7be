"""Detection of a file's format from its content, and unpacking of compressed files."""

import gzip
import shutil
import sys
import zipfile
from pathlib import Path, PurePosixPath
from typing import IO

from bandwise._errors import BandwiseError
from bandwise._readers.delimited import DelimitedSource
from bandwise._readers.json_records import JsonSource, is_json
from bandwise._readers.options import STANDARD_INPUT, ReadOptions, format_names
from bandwise._readers.parquet import ParquetSource
from bandwise._readers.source import Source
from bandwise._readers.text import TextFile, read_prefix
from bandwise._readers.workbook import export_sheet

MAX_UNPACKED_BYTES = 64 << 30  # of a gzip or zip file, which is unpacked to disk
MAX_WORKBOOK_BYTES = 2 << 30  # of a workbook's XML, which is parsed in memory
_COPY_BYTES = 1 << 20
_GZIP, _ZIP, _OLE, _PARQUET = b"\x1f\x8b", b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1\x15"
_WORKBOOK_MEMBERS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
_UNPACK = "Unpack it, or compress it with gzip"
_EXPORT = "Export the table as CSV or Parquet"
_UNSUPPORTED_FORMATS = {
    _ZIP: f"a nested zip archive. {_UNPACK}",
    b"\x28\xb5\x2f\xfd": f"compressed with zstd. {_UNPACK}",
    b"\xfd7zXZ": f"compressed with xz. {_UNPACK}",
    b"BZh91AY": f"compressed with bzip2. {_UNPACK}",
    b"\x93NUMPY": (
        "a NumPy array. Write it as text with numpy.savetxt, or in Python call "
        "bandwise.kde(numpy.load(path))"
    ),
    b"ARROW1": f"an Arrow file. {_EXPORT}",
    b"SQLite format": f"a database. {_EXPORT}",
}
_SIGNATURE_LENGTH = max(map(len, _UNSUPPORTED_FORMATS))


def open_source(name: str, options: ReadOptions, temporary_directory: Path) -> Source:
    """Open a file or standard input. Working copies are written to `temporary_directory`."""
    path = _unpack_file(_make_seekable(name, temporary_directory / "piped"), temporary_directory)
    signature, text_path = read_prefix(path, _SIGNATURE_LENGTH), temporary_directory / "text"
    if signature.startswith(_OLE) or (signature.startswith(_ZIP) and _is_workbook(path)):
        return _open_workbook(path, options, text_path)
    if options.sheet is not None:
        raise BandwiseError(f"--sheet {options.sheet!r} was given, but the file is not a workbook.")
    if signature.startswith(_PARQUET) or name.lower().endswith((".parquet", ".pq")):
        return ParquetSource(path)
    for prefix, description in _UNSUPPORTED_FORMATS.items():
        if signature.startswith(prefix):
            raise BandwiseError(f"The file is {description}.")
    text = TextFile.from_path(path, options.encoding, text_path)
    if is_json(text.read_head(), options):
        return JsonSource(text, options)
    return DelimitedSource(text, options, [])


def _open_workbook(path: Path, options: ReadOptions, csv_path: Path) -> Source:
    notes = export_sheet(path, options.sheet, csv_path)
    text = TextFile(csv_path, 0, csv_path.stat().st_size)
    return DelimitedSource(text, options._replace(delimiter=",", quote='"'), notes)


def _make_seekable(name: str, copy_path: Path) -> Path:
    if name != STANDARD_INPUT and Path(name).is_file():
        return Path(name)
    with copy_path.open("wb") as copy:
        if name == STANDARD_INPUT:
            shutil.copyfileobj(sys.stdin.buffer, copy, _COPY_BYTES)
        else:
            with Path(name).open("rb") as pipe:
                shutil.copyfileobj(pipe, copy, _COPY_BYTES)
    return copy_path


def _unpack_file(path: Path, directory: Path) -> Path:
    """Return the content of a gzip file or of a zip archive's only table; otherwise `path`."""
    if read_prefix(path, len(_GZIP)) == _GZIP:
        with gzip.open(path) as stream:
            path = _write_unpacked(stream, directory / "gunzipped")
    if read_prefix(path, len(_ZIP)) != _ZIP or _is_workbook(path):
        return path
    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if _is_data_member(member)]
        if len(members) != 1:
            names = format_names([member.filename for member in members]) or "none"
            raise BandwiseError(
                f"A zip archive must hold one table, but its data files are: {names}. Unpack it."
            )
        _validate_unpacked_size(members[0].file_size, MAX_UNPACKED_BYTES)
        try:
            with archive.open(members[0]) as member_stream:
                return _write_unpacked(member_stream, directory / "unzipped")
        except RuntimeError:  # includes NotImplementedError
            raise BandwiseError(
                "The zip archive is encrypted, or uses an unsupported compression. Unpack it."
            ) from None


def _is_data_member(member: zipfile.ZipInfo) -> bool:
    path = PurePosixPath(member.filename.lower())
    is_metadata = any(part.startswith((".", "__macosx")) for part in path.parts)
    return not (member.is_dir() or is_metadata or path.stem in ("readme", "license", "licence"))


def _is_workbook(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        if _WORKBOOK_MEMBERS.isdisjoint(archive.namelist()):
            return False
        size = sum(member.file_size for member in archive.infolist())
    _validate_unpacked_size(size, MAX_WORKBOOK_BYTES)
    return True


def _write_unpacked(stream: IO[bytes] | gzip.GzipFile, path: Path) -> Path:
    with path.open("wb") as file:
        while data := stream.read(_COPY_BYTES):
            file.write(data)
            _validate_unpacked_size(file.tell(), MAX_UNPACKED_BYTES)
    return path


def _validate_unpacked_size(byte_count: int, max_byte_count: int) -> None:
    if byte_count > max_byte_count:
        raise BandwiseError(
            f"The file unpacks to over {max_byte_count / 2**30:g} GB, which is the limit. "
            "Pass the table as an uncompressed CSV or Parquet file."
        )
