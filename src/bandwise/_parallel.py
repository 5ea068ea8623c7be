"""One thread pool for compiled loops that release the GIL.

Depending on its threading layer, numba's `parallel=True` is unsafe when called from several
threads or after a fork. A thread pool that is discarded in the child process is safe in both cases.
"""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

T = TypeVar("T")
R = TypeVar("R")

# Heuristic: the loops are limited by memory bandwidth, which more threads do not increase.
_MAX_WORKER_COUNT = 8
_PENDING_TASKS_PER_WORKER = 3  # heuristic: keeps the workers busy while results are merged
_THREAD_NAME_PREFIX = "bandwise"


def read_cpu_quota(root: Path = Path("/")) -> float:
    """Return the number of CPUs that Linux control groups allow this process, or infinity."""
    mount = root / "sys/fs/cgroup"
    quota = math.inf
    try:
        memberships = (root / "proc/self/cgroup").read_bytes().splitlines()
    except OSError:
        return quota
    for membership in memberships:
        _, controllers, group = os.fsdecode(membership).split(":", 2)
        if not controllers:  # cgroup v2
            hierarchy, file_names = mount, ["cpu.max"]
        elif "cpu" in controllers.split(","):  # cgroup v1
            hierarchy, file_names = mount / "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        group_path = Path(group.lstrip("/"))
        # The quota of every ancestor applies. An unlimited one is written "max" or "-1".
        for ancestor in (group_path, *group_path.parents):
            with suppress(OSError, ValueError):
                texts = [(hierarchy / ancestor / name).read_bytes() for name in file_names]
                runtime, period = map(int, b" ".join(texts).split())
                if runtime > 0:
                    quota = min(quota, runtime / period)
    return quota


def count_available_cpus() -> int:
    """Return the number of CPUs within this process's affinity mask and quota, rounded up."""
    cpu_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(cpu_count or 1, read_cpu_quota()))


WORKER_COUNT = min(count_available_cpus(), _MAX_WORKER_COUNT)


@cache
def _get_thread_pool() -> "ThreadPoolExecutor":
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(WORKER_COUNT, thread_name_prefix=_THREAD_NAME_PREFIX)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_get_thread_pool.cache_clear)


def map_parallel(task: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Return `map(task, items)`, computed on the thread pool if there are several items."""
    items = list(items)
    if (
        len(items) < 2
        or WORKER_COUNT < 2
        # A worker that waited for the pool could deadlock it.
        or threading.current_thread().name.startswith(_THREAD_NAME_PREFIX)
    ):
        return map(task, items)
    return _map_on_thread_pool(task, deque(items))


def _map_on_thread_pool(task: Callable[[T], R], items: deque[T]) -> Iterator[R]:
    """Yield the results in order. The look-ahead is bounded, so unread ones do not accumulate."""
    futures: deque[Future[R]] = deque()
    try:
        while items or futures:
            # Once the main thread has ended, executors reject work. The caller then runs it.
            with suppress(RuntimeError):
                while items and len(futures) < _PENDING_TASKS_PER_WORKER * WORKER_COUNT:
                    futures.append(_get_thread_pool().submit(task, items[0]))
                    items.popleft()
            yield futures.popleft().result() if futures else task(items.popleft())
    finally:
        for future in futures:
            future.cancel()


def split_range(size: int, min_length: int) -> list[tuple[int, int]]:
    """Split range(size) into (start, stop) pairs of at least `min_length`, at most one a worker."""
    part_count = max(1, min(WORKER_COUNT, size // max(min_length, 1)))
    return [(size * i // part_count, size * (i + 1) // part_count) for i in range(part_count)]
