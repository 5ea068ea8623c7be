"""Where files are parsed and stored: in this process, or on the workers of a Dask cluster."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from operator import attrgetter
from pathlib import Path
from typing import Any, Protocol, TypeVar

from bandwise._errors import BandwiseError, import_extra
from bandwise._readers.options import STANDARD_INPUT, ReadOptions, describe_file
from bandwise._readers.partition import FileSummary, Partition, ProgressGetter, read_partition
from bandwise._readers.spool import Spool

S = TypeVar("S")
# Receives a description of the current task, and a function that returns the fraction done.
ProgressReporter = Callable[[str, ProgressGetter], None]

CONNECT_TIMEOUT_SECONDS = 10


class ExecutionBackend(Protocol):
    """Holds one partition for each file."""

    def read_partitions(
        self, paths: list[str], options: ReadOptions, report_progress: ProgressReporter
    ) -> list[FileSummary]:
        """Parse and store the files. If no column is named, the first file determines them."""

    def fold_partitions(
        self,
        task: Callable[[Partition, int], S],
        merge: Callable[[S, S], S],
        indices: Sequence[int],
    ) -> S:
        """Apply `task` to each of these partitions and its index, and `merge` in their order."""


@contextmanager
def open_backend(scheduler: str | None) -> Iterator[ExecutionBackend]:
    """Yield the cluster at address `scheduler`, or else this process. Exit frees its storage."""
    if scheduler is None:
        with tempfile.TemporaryDirectory(prefix="bandwise-") as directory:
            yield LocalBackend(Spool(Path(directory, "columns")))
        return
    distributed = import_extra("distributed", "dask")
    try:
        client = distributed.Client(
            scheduler, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False
        )
    except (OSError, ValueError) as error:
        raise BandwiseError(
            f"No Dask scheduler answered at {scheduler!r} ({error}). Check the address, or start "
            "one with `dask scheduler`."
        ) from None
    with client:
        try:
            client.wait_for_workers(1, timeout=CONNECT_TIMEOUT_SECONDS)
        except TimeoutError:
            raise BandwiseError(
                f"The scheduler has no workers. Start one with `dask worker {scheduler}`."
            ) from None
        try:
            yield DaskBackend(client)
        except (distributed.KilledWorker, distributed.CancelledError) as error:
            raise BandwiseError(
                f"A task on the cluster failed ({error}). Check that each worker has this version "
                "of bandwise, and enough memory for one file's columns."
            ) from None


class LocalBackend:
    """Reads the files one after another, into `spool`."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._partitions: list[Partition] = []

    def read_partitions(
        self, paths: list[str], options: ReadOptions, report_progress: ProgressReporter
    ) -> list[FileSummary]:
        def report_file_progress(index: int, get_fraction: ProgressGetter) -> None:
            description = f"Reading {describe_file(paths[index])}"
            report_progress(description, lambda: (index + get_fraction()) / len(paths))

        for index, path in enumerate(paths):
            report_file_progress(index, lambda: 0.0)
            report = partial(report_file_progress, index)
            self._partitions.append(read_partition(path, options, self._spool, report))
            options = options._replace(columns=self._partitions[0].summary.requested_columns)
        return [partition.summary for partition in self._partitions]

    def fold_partitions(
        self,
        task: Callable[[Partition, int], S],
        merge: Callable[[S, S], S],
        indices: Sequence[int],
    ) -> S:
        return reduce(merge, (task(self._partitions[index], index) for index in indices))


class DaskBackend:
    """Reads each file in one task. Its columns stay on a worker, and only results are sent."""

    def __init__(self, client: Any) -> None:
        # Tasks are not pure: a file may have changed since a task with the same key read it.
        self._submit = partial(client.submit, pure=False)
        self._gather = client.gather
        self._partitions: list[Any] = []

    def read_partitions(
        self, paths: list[str], options: ReadOptions, report_progress: ProgressReporter
    ) -> list[FileSummary]:
        if STANDARD_INPUT in paths:
            raise BandwiseError("Workers cannot read standard input. Save it to a shared file.")
        summaries: list[Any] = []
        report_progress(
            "Reading on the cluster", lambda: sum(s.done() for s in summaries) / len(paths)
        )
        for path in paths:
            partition = self._submit(read_partition, str(Path(path).absolute()), options)
            self._partitions.append(partition)
            summaries.append(self._submit(attrgetter("summary"), partition))
            if not options.columns:
                options = options._replace(columns=summaries[0].result().requested_columns)
        return self._gather(summaries)

    def fold_partitions(
        self,
        task: Callable[[Partition, int], S],
        merge: Callable[[S, S], S],
        indices: Sequence[int],
    ) -> S:
        futures = [self._submit(task, self._partitions[index], index) for index in indices]
        while len(futures) > 1:
            pairs = zip(futures[::2], futures[1::2], strict=False)
            unpaired = futures[-1:] if len(futures) % 2 else []
            futures = [self._submit(merge, left, right) for left, right in pairs] + unpaired
        return futures[0].result()
