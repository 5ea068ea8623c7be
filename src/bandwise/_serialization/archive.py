"""The container of a saved result, which holds only arrays and JSON, and atomic file writes.

A saved result is an uncompressed ZIP archive. `bandwise.json` holds the format's version and the
content, in which `{"array": NAME}` stands for the member NAME, a NumPy `.npy` file.
"""

import json
import os
import shutil
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import numpy as np

from bandwise._errors import BandwiseError

T = TypeVar("T")
FilePath = str | os.PathLike[str]

FORMAT_VERSION = 2
MAX_FILE_BYTES = 1 << 35  # 32 GiB: two billion weighted values
_INDEX_NAME = "bandwise.json"
_MAX_INDEX_BYTES = 1 << 24
_DTYPES = (np.dtype("<f8"), np.dtype("<i8"))


@contextmanager
def open_atomic_writer(path: FilePath) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` only if the block exits without an exception."""
    if Path(path).exists() and not Path(path).is_file():
        with Path(path).open("wb") as stream:  # a pipe or a device must not be replaced
            yield stream
        return
    target = Path(path).resolve()  # follow a symbolic link, as open() does
    temporary_path = target.with_name(f".{target.name[:40]}.{os.urandom(6).hex()}.tmp")
    try:
        with temporary_path.open("xb") as file:
            if target.exists():
                shutil.copymode(target, temporary_path)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target)
    except OSError as error:
        if error.filename == str(temporary_path):
            error.filename = os.fspath(path)
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


def write_archive(path: FilePath, content: dict[str, Any]) -> None:
    """Write JSON values to `path`. Numeric arrays may appear at any depth of `content`."""
    arrays: dict[str, np.ndarray] = {}

    def extract_array(value: np.ndarray | np.generic) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        name = f"{len(arrays)}.npy"
        arrays[name] = np.asarray(value, _DTYPES[value.dtype.kind in "biu"], order="C")
        return {"array": name}

    document = {"version": FORMAT_VERSION, "content": content}
    index = json.dumps(document, default=extract_array, allow_nan=False, indent=1)
    _validate_size(path, sum(array.nbytes + 512 for array in arrays.values()) + len(index))
    with open_atomic_writer(path) as file, zipfile.ZipFile(file, "w") as archive:
        # A bare ZipInfo has a fixed date, so equal results give equal files.
        archive.writestr(zipfile.ZipInfo(_INDEX_NAME), index)
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read_archive(path: FilePath, build: Callable[[dict[str, Any]], T]) -> T:
    """Return `build(content)` for the file at `path`. An exception in `build` means corruption."""
    name = os.fspath(path)
    with Path(path).open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        _validate_size(path, size)
        # The index comes first, and a member's name follows 30 bytes of header.
        if file.read(30 + len(_INDEX_NAME))[30:] != _INDEX_NAME.encode():
            raise BandwiseError(
                f"{name!r} is not a bandwise file, or its start is damaged. Pass a file that was "
                "written by the save method of a Bandwidth or a Density."
            )
        with _report_corruption(name):
            archive = zipfile.ZipFile(file)
            members = archive.infolist()
            is_uncompressed = all(member.compress_type == zipfile.ZIP_STORED for member in members)
            require_valid(
                is_uncompressed and sum(m.file_size for m in members) <= size, "the archive"
            )
            require_valid(archive.getinfo(_INDEX_NAME).file_size <= _MAX_INDEX_BYTES, "the index")
            document = json.loads(archive.read(_INDEX_NAME))
            require_valid(
                type(document["version"]) is int and document["version"] > 0, "the version"
            )
        if document["version"] > FORMAT_VERSION:
            raise BandwiseError(
                f"{name!r} is in format version {document['version']}, which is newer than this "
                f"bandwise reads ({FORMAT_VERSION}). Upgrade bandwise."
            )
        with _report_corruption(name):
            return build(_resolve_arrays(document["content"], archive, set(archive.namelist())))


def require_valid(condition: object, description: str) -> None:
    """Raise an exception, within the `build` function of `read_archive`, unless `condition`."""
    if not condition:
        raise ValueError(f"invalid value for {description}")


def _resolve_arrays(value: Any, archive: zipfile.ZipFile, unread_names: set[str]) -> Any:
    if isinstance(value, list):
        return [_resolve_arrays(item, archive, unread_names) for item in value]
    if not isinstance(value, dict):
        return value
    if list(value) != ["array"]:
        return {key: _resolve_arrays(item, archive, unread_names) for key, item in value.items()}
    unread_names.remove(value["array"])  # once each, so that memory is bounded by the file's size
    with archive.open(value["array"]) as member:
        array = np.lib.format.read_array(member, allow_pickle=False)
        # Reading to the end is also what verifies the checksum.
        require_valid(array.dtype in _DTYPES and not member.read(1), "an array")
    return np.asarray(array, array.dtype.newbyteorder("="), order="C")


@contextmanager
def _report_corruption(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # parsers raise many exception types on malformed input
        raise BandwiseError(
            f"{name!r} is damaged or incomplete ({type(error).__name__}: {error}). "
            "Copy it again, or save it again from the data."
        ) from error


def _validate_size(path: FilePath, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise BandwiseError(
            f"{os.fspath(path)!r} takes {size / 2**30:.3g} GiB, and the limit for a saved result "
            f"is {MAX_FILE_BYTES / 2**30:.3g} GiB. Estimate from a Dask array or a memory map, "
            "which keeps a summary instead of the rows."
        )
