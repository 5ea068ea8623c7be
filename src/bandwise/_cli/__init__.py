"""The `bandwise` command: argument parsing, reports and output files around the public API."""

import gc
import sys

from bandwise._cli.command import main
from bandwise._numerics.compilation_state import InterpreterBudget

__all__ = ["launch", "main"]

_GC_ALLOCATION_THRESHOLD = 200_000  # heuristic: only a few collections during start-up
# The threads that read files need the GIL between calls to Arrow, while another is importing.
# With the default of 5 ms, they would mostly be waiting for it.
_THREAD_SWITCH_SECONDS = 2e-4
_INTERPRETED_ELEMENTS = 2000  # heuristic: enough for the tie diagnosis of a few rounded columns


def launch() -> None:
    """Run the command as a process of its own.

    Imports allocate many long-lived objects. Repeated garbage collection of them, and the final
    collection at exit, would take about a quarter of the run time.
    """
    gc.set_threshold(_GC_ALLOCATION_THRESHOLD)
    sys.setswitchinterval(_THREAD_SWITCH_SECONDS)
    InterpreterBudget.element_count = _INTERPRETED_ELEMENTS
    try:
        main(prog_name="bandwise")
    finally:
        gc.freeze()
