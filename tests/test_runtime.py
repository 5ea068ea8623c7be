"""Import cost, threads, forks, CPU quotas and a read-only installation."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import bandwise as bw
from bandwise import _parallel


def run_python(code, **options):
    command = [sys.executable, "-c", code]
    return subprocess.check_output(command, text=True, timeout=120, **options).strip()


def test_the_import_loads_nothing_heavy():
    loaded = set(run_python("import sys, bandwise; print(*sys.modules)").split())
    assert "bandwise" in loaded
    assert not loaded & {"numba", "scipy", "narwhals", "pandas", "matplotlib", "dask", "duckdb"}


def test_concurrent_calls_match_serial_calls():
    def summarize_estimate(seed):
        d = bw.kde(np.random.default_rng(seed).normal(size=[50, 5000, 600_000][seed % 3]))
        return d.bandwidth.h, d.bandwidth.interval(), float(d.pdf(0.1))

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(summarize_estimate, range(12))) == list(
            map(summarize_estimate, range(12))
        )


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_select_works_after_a_fork():
    code = """
import multiprocessing, warnings, numpy as np, bandwise as bw
warnings.filterwarnings("ignore", ".*multi-threaded")
x = np.random.default_rng(0).normal(size=2_000_000)
def job(): return bw.select(x).h
before = job()
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply_async(job).get(60) == before)
"""
    assert run_python(code) == "True"


def test_kde_works_without_a_writable_cache_directory(tmp_path):
    """A file occupies the path of each cache directory, which blocks even the superuser."""
    copy, blocked = tmp_path / "bandwise", tmp_path / "blocked"
    shutil.copytree(Path(bw.__file__).parent, copy, ignore=shutil.ignore_patterns("__pycache__"))
    for path in [blocked, *(init.with_name("__pycache__") for init in copy.rglob("__init__.py"))]:
        path.touch()
    environment = dict.fromkeys(
        ["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked / "cache")
    )
    code = "import bandwise as bw; print(bw.kde([0., 10], 0.5).pdf(0), bw.__file__)"
    height, source = run_python(code, cwd=tmp_path, env=os.environ | environment).split(maxsplit=1)
    assert float(height) == pytest.approx(0.398942, abs=1e-6)
    assert Path(source).parent.samefile(copy)
    assert not list(tmp_path.rglob("*.nbi"))


@pytest.mark.parametrize("main_thread_code", ["", "bw.select(x)"], ids=["new_pool", "used_pool"])
def test_select_works_in_a_thread_that_outlives_the_main_thread(main_thread_code):
    code = f"""
import threading, numpy as np, bandwise as bw
x = np.random.default_rng(0).normal(size=1_000_000)
{main_thread_code}
def select_after_main_thread():
    threading.main_thread().join()
    print(bw.select(x).h)
threading.Thread(target=select_after_main_thread).start()
"""
    assert float(run_python(code)) == bw.select(np.random.default_rng(0).normal(size=1_000_000)).h


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 1.5),
        ("0::/", {"cpu.max": "max 100000"}, np.inf),
        ("0::/a/b", {"a/cpu.max": "200000 100000", "a/b/cpu.max": "400000 100000"}, 2),
        ("3:cpu,cpuacct:/a", {"cpu/cpu.cfs_quota_us": "50", "cpu/cpu.cfs_period_us": "100"}, 0.5),
        ("3:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, np.inf),
        ("2:memory:/", {}, np.inf),
    ],
)
def test_cpu_quota_is_read_from_control_groups(tmp_path, membership, files, expected):
    contents = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": membership, **contents}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert _parallel.read_cpu_quota(tmp_path) == expected


def test_cpu_quota_limits_the_cpu_count(monkeypatch):
    monkeypatch.setattr(_parallel, "read_cpu_quota", lambda: 0.5)
    assert _parallel.count_available_cpus() == 1


def test_map_parallel_bounds_the_number_of_unread_results():
    started = []
    results = _parallel.map_parallel(lambda item: started.append(item) or item, range(1000))
    for expected, result in enumerate(results):
        assert result == expected
        assert len(started) < expected + 100
    assert len(started) == 1000
