"""The disk cache of compiled functions.

numba's own cache has two faults that this subclass corrects. It checks only the file that defines
a function, although the machine code also contains the functions and constants that the file
imports. And it raises if a cache file is damaged or cannot be written.
"""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

from bandwise._numerics.compilation_state import COMPILATION_STARTED

_PACKAGE_PARENT = Path(__file__).parents[2]
_PACKAGE_IMPORT = re.compile(rb"^from (bandwise[\w.]*) import", re.MULTILINE)


@cache
def compute_source_digest(path: Path) -> bytes:
    """Hash a source file and, recursively, the modules of this package that it imports."""
    source = path.read_bytes()
    digest = hashlib.sha256(source)
    for module_name in _PACKAGE_IMPORT.findall(source):
        stem = _PACKAGE_PARENT.joinpath(*module_name.decode().split("."))
        module_path = stem / "__init__.py" if stem.is_dir() else stem.with_suffix(".py")
        digest.update(compute_source_digest(module_path))
    return digest.digest()


class SourceDigestCache(FunctionCache):
    """A cache that is keyed on all the source behind a function, and treats errors as misses."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file._source_stamp = compute_source_digest(Path(function.__code__.co_filename))

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        """Return the cached machine code, or None if it must be compiled."""
        try:
            # The base method first imports all of numba's compiler and scipy.linalg, which is a
            # third of the start-up time. Cached code needs only the memory runtime.
            rtsys.initialize(target_context)
            compile_result = self._load_overload(signature, target_context)
        except Exception:  # unpickling damaged bytes can raise any type
            self._delete_index()
            compile_result = None
        if compile_result is None:
            COMPILATION_STARTED.set()
        return compile_result

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        """Store machine code, if the disk allows it."""
        try:
            super().save_overload(signature, compile_result)
        except Exception:  # a full disk, or a damaged index that could not be deleted
            self._delete_index()  # it is written first, so it may now point to outdated code

    def _delete_index(self) -> None:
        with suppress(OSError):
            Path(self._cache_file._index_path).unlink()
