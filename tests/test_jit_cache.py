"""The disk cache of compiled functions never runs outdated code and never causes an error."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import bandwise

CALLER = """
from bandwise._numerics.callee import get_constant
from bandwise._numerics.jit import compile_loop

@compile_loop
def call_callee():
    return get_constant()
"""
CALLEE = """
from bandwise._numerics.jit import compile_loop

@compile_loop
def get_constant():
    return {}
"""
FULL_DISK = """
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))  # room for an index, but not for code
"""


@pytest.fixture
def numerics_directory(tmp_path):
    source = Path(bandwise.__file__).parent
    shutil.copytree(source, tmp_path / "bandwise", ignore=shutil.ignore_patterns("__pycache__"))
    directory = tmp_path / "bandwise" / "_numerics"
    (directory / "caller.py").write_text(CALLER)
    (directory / "callee.py").write_text(CALLEE.format(1))
    return directory


def run_caller(numerics_directory, setup_code=""):
    """Return the caller's result and its number of cache hits, in a new process."""
    code = setup_code + (
        "from bandwise._numerics.caller import call_callee\n"
        "print(call_callee(), sum(call_callee.stats.cache_hits.values()))"
    )
    environment = {key: value for key, value in os.environ.items() if "NUMBA" not in key}
    output = subprocess.check_output(
        [sys.executable, "-B", "-c", code],
        cwd=numerics_directory.parents[1],
        env=environment,
        timeout=120,
    )
    return tuple(map(int, output.split()))


def test_change_to_imported_function_invalidates_cache(numerics_directory):
    assert run_caller(numerics_directory) == (1, 0)
    (numerics_directory / "callee.py").write_text(CALLEE.format(2))
    assert run_caller(numerics_directory) == (2, 0)


def test_damaged_cache_is_replaced(numerics_directory):
    run_caller(numerics_directory)
    (index,) = numerics_directory.rglob("caller.*.nbi")
    (data,) = numerics_directory.rglob("callee.*.nbc")
    index.write_bytes(b"")
    data.write_bytes(data.read_bytes()[:100])
    assert run_caller(numerics_directory) == (1, 0)
    assert run_caller(numerics_directory) == (1, 1)


@pytest.mark.skipif(os.name != "posix", reason="needs a file size limit")
def test_full_disk_leaves_no_outdated_code(numerics_directory):
    run_caller(numerics_directory)
    (numerics_directory / "callee.py").write_text(CALLEE.format(2))
    assert run_caller(numerics_directory, FULL_DISK) == (2, 0)
    assert run_caller(numerics_directory) == (2, 0)
