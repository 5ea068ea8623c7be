"""The main job: read the files, estimate each column or group, and report."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

import bandwise as bw
from bandwise._cli.estimate_options import EstimateOptions
from bandwise._cli.outputs import OutputOptions
from bandwise._cli.processing import process_files
from bandwise._cli.progress import ProgressBar
from bandwise._data.arrays import MAX_COLUMNS
from bandwise._errors import BandwiseError
from bandwise._readers.file_set import expand_patterns, read_files
from bandwise._readers.options import ReadOptions

_MIN_WARM_UP_BYTES = 1 << 25  # heuristic: smaller files are parsed before numba has loaded


def run_estimation(
    patterns: list[str],
    scheduler: str | None,
    read_options: ReadOptions,
    estimate_options: EstimateOptions,
    outputs: OutputOptions,
) -> None:
    """Run the command. If one of several estimates fails, report it and continue."""
    if (column_count := len(read_options.columns)) > MAX_COLUMNS:
        raise BandwiseError(
            f"A joint density takes at most {MAX_COLUMNS} columns, but {column_count:,} were "
            "named. Name fewer, or none to estimate each on its own."
        )
    paths = expand_patterns(patterns)
    outputs.validate_paths(paths)
    with ExitStack() as stack:
        with ProgressBar("Reading") as progress, _load_compiled_code_concurrently(paths):
            reading = read_files(paths, read_options, scheduler, progress.update_task)
            file_set = stack.enter_context(reading)
        process_files(file_set, paths, read_options, estimate_options, outputs)


@contextmanager
def _load_compiled_code_concurrently(paths: list[str]) -> Iterator[None]:
    """While Arrow parses large files, run a small estimate on another thread."""
    if (
        sum(Path(path).stat().st_size for path in paths if Path(path).is_file())
        < _MIN_WARM_UP_BYTES
    ):
        yield
        return
    loader = threading.Thread(target=_estimate_small_sample)
    loader.start()
    try:
        yield
    finally:
        loader.join()


def _estimate_small_sample() -> None:
    """Import and load what the default report of one column uses."""
    sample = np.random.default_rng(0).normal(size=200)
    density = bw.fit_density(sample)
    density.ppf(0.5)
    density.estimate_quantile(0.5)
    bw.find_modes(sample)
