"""This process's use of the compiler. This module can be imported without numba."""

import threading

# Set by `jit` when a function is not in the on-disk cache.
COMPILATION_STARTED = threading.Event()


class InterpreterBudget:
    """The number of array elements that loops with `compile_unless_short` may process as Python.

    It is 0 unless the process is known to be short-lived. There, a few short arrays take about as
    long to interpret as the loops take to load, and a hundredth as long as they take to compile.
    """

    element_count = 0
