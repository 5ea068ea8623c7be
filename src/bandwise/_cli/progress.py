"""The progress bar, which is drawn only if standard error is a terminal."""

import sys
import threading
from collections.abc import Callable
from typing import Any

from bandwise._cli.terminal import escape_control_characters
from bandwise._numerics.compilation_state import COMPILATION_STARTED

PROGRESS_DELAY_SECONDS = 0.7  # heuristic: shorter work shows no bar
_REFRESH_SECONDS = 0.1
_MAX_FRACTION = 0.99  # rich stops the elapsed time at 1
_COMPILATION_NOTICE = "First run: compiling for this machine. Later runs start at once."
_notice_printed = threading.Event()


class ProgressBar:
    """A context manager that draws a transient bar from a background thread."""

    def __init__(self, description: str) -> None:
        self._description = description
        self._get_fraction: Callable[[], float] | None = None
        self._lock = threading.Lock()
        self._finished = threading.Event()
        self._thread = threading.Thread(target=self._draw_until_finished, daemon=True)

    def update_task(self, description: str, get_fraction: Callable[[], float]) -> None:
        """Replace the task. After this returns, the previous `get_fraction` is not called."""
        with self._lock:
            self._description, self._get_fraction = description, get_fraction

    def __enter__(self) -> "ProgressBar":
        if sys.stderr.isatty():
            self._thread.start()
        return self

    def __exit__(self, *exception_info: Any) -> None:
        self._finished.set()
        if self._thread.is_alive():
            self._thread.join()

    def _draw_until_finished(self) -> None:
        if self._finished.wait(PROGRESS_DELAY_SECONDS):
            return
        from rich import progress
        from rich.console import Console

        with progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
            console=Console(stderr=True),
            transient=True,
            auto_refresh=False,
            redirect_stdout=False,
            redirect_stderr=False,
        ) as bar:
            task = bar.add_task(escape_control_characters(self._description), total=None)
            while not self._finished.wait(_REFRESH_SECONDS):
                if COMPILATION_STARTED.is_set() and not _notice_printed.is_set():
                    _notice_printed.set()
                    bar.console.print(_COMPILATION_NOTICE, highlight=False)
                with self._lock:
                    if self._get_fraction:
                        bar.update(
                            task,
                            description=escape_control_characters(self._description),
                            total=1,
                            completed=min(self._get_fraction(), _MAX_FRACTION),
                        )
                bar.refresh()
