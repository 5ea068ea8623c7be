"""`bandwise lab`: replicate the paper, and compare selectors."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import click

import bandwise as bw
from bandwise._errors import BandwiseError, import_extra


class _Study(NamedTuple):
    topic: str
    density: str = "gaussian"
    kernel: str = "gaussian"
    p: int = 1
    sizes: tuple[float, ...] = (1e2, 1e4, 1e6, 1e8, 1e10)


_STUDIES = {
    "gaussian": _Study("Theorems 2.1 and 2.2, and Remarks 2.3 and 2.4"),
    "triweight": _Study("A kernel that meets the paper's conditions", kernel="triweight"),
    "bivariate": _Study("Remark 2.1: two variables", p=2, sizes=(1e2, 1e4, 1e6)),
    "order4": _Study("Remark 2.2: a kernel of order 4", kernel="gaussian4"),
    "barely-smooth": _Study("Remark 2.4: a barely twice differentiable density", "barely-smooth"),
}
_SIZES_OPTION = partial(click.option, "-n", "--n", "--size", "sizes", type=float, multiple=True)
_SEED_OPTION = click.option(
    "--seed", type=int, default=0, show_default=True, help="Fixes the samples."
)
_JSON_OPTION = partial(click.option, "--json", "as_json", is_flag=True)


@click.group("lab")
def run_lab() -> None:
    """Replicate Hall and Marron (1987), or compare selectors on known densities."""


@run_lab.command()
@click.argument("studies", nargs=-1, type=click.Choice(list(_STUDIES)), metavar="[STUDY]...")
@_SIZES_OPTION(metavar="N", help="A sample size, such as 1e10. Repeat it for several.")
@click.option("-r", "--replications", default=1000, show_default=True, help="Samples of each size.")
@click.option("--density", help="A density by name, such as bimodal, mw6 or logistic.")
@click.option("--kernel", help="A kernel by name.")
@_SEED_OPTION
@click.option(
    "--figures",
    type=click.Path(file_okay=False, path_type=Path),
    help="Draw PNG figures into this directory.",
)
@_JSON_OPTION(help="Print one JSON object a line, for each study and size.")
def replicate(
    studies: tuple[str, ...],
    sizes: tuple[float, ...],
    replications: int,
    density: str | None,
    kernel: str | None,
    seed: int,
    figures: Path | None,
    as_json: bool,
) -> None:
    """Simulate the paper's results, and print them beside their limits.

    The studies are gaussian, triweight, bivariate, order4 and barely-smooth. With none named,
    all of them run. --density and --kernel make a study of your own instead.

    \b
    Examples:
      bandwise lab replicate triweight -n 1e10 -r 10000
      bandwise lab replicate --density bimodal --figures figures
    """
    study_by_name = {name: _STUDIES[name] for name in studies or _STUDIES}
    if density or kernel:
        if studies:
            raise click.UsageError("Name a study, or give --density and --kernel, but not both.")
        custom_study = _Study("Theorems 2.1 and 2.2", density or "gaussian", kernel or "gaussian")
        study_by_name = {f"{custom_study.density}-{custom_study.kernel}".lower(): custom_study}
    if figures:
        _prepare_output_directory(figures)
    for name, study in study_by_name.items():
        f = bw.lab.density(study.density)
        if study.p > 1:
            f = bw.lab.NormalMixture([1], [[0] * study.p], [1], f"normal, p = {study.p}")
        runs: list[bw.lab.Replication] = []
        for n in sizes or study.sizes:
            with _show_progress(f"{name}, n = {n:g}", replications) as advance:
                run = bw.lab.replicate(
                    f, n, replications, kernel=study.kernel, seed=seed, progress=advance
                )
            heading = "" if runs else f"{study.topic}\n\n"
            click.echo(
                json.dumps({"study": name} | run.to_dict()) if as_json else f"{heading}{run}\n"
            )
            runs.append(run)
        if figures:
            _save_figure(max(runs, key=lambda run: run.n).plot(), figures / f"{name}-laws.png")
            _save_figure(bw.lab.plot_convergence(runs), figures / f"{name}-convergence.png")


@run_lab.command()
@click.argument("selectors", nargs=-1, metavar="[SELECTOR]...")
@click.option(
    "-d",
    "--density",
    "--densities",
    "densities",
    multiple=True,
    default=["marron-wand"],
    show_default=True,
    help="A density (claw, mw10, cauchy) or a set (marron-wand, non-normal, all). Repeatable.",
)
@_SIZES_OPTION(metavar="N", default=[100, 1000, 10_000], show_default=True, help="Repeatable.")
@click.option("--samples", default=100, show_default=True, help="For each density and size.")
@click.option("--kernel", default="gaussian", show_default=True, help="A kernel by name.")
@_SEED_OPTION
@_JSON_OPTION(help="Print one JSON object, with the regret in every cell.")
def compare(
    selectors: tuple[str, ...],
    densities: tuple[str, ...],
    sizes: tuple[float, ...],
    samples: int,
    kernel: str,
    seed: int,
    as_json: bool,
) -> None:
    """Score selectors by their regret against each sample's best bandwidth.

    A SELECTOR is a method's name, or your own function as FILE.py:NAME or MODULE:NAME. The
    function takes a sample and returns a bandwidth. The default is auto, lscv, sj and scott.

    \b
    Examples:
      bandwise lab compare auto lscv --density non-normal
      bandwise lab compare auto rules.py:my_rule -n 500
    """
    selector_by_name = {
        name: _load_selector(name) for name in selectors or ("auto", "lscv", "sj", "scott")
    }
    known_densities = bw.lab.densities(densities)
    with _show_progress("samples", len(known_densities) * len(set(sizes)) * samples) as advance:
        result = bw.lab.compare(
            selector_by_name,
            densities=known_densities,
            sizes=sizes,
            samples=samples,
            seed=seed,
            kernel=kernel,
            progress=advance,
        )
    click.echo(json.dumps(result.to_dict()) if as_json else result)


def _load_selector(name: str) -> Any:
    """Return a method's name unchanged, or import the function that FILE:NAME identifies."""
    import pkgutil
    import runpy

    source, _, attribute = name.rpartition(":")
    if not source:
        return name
    try:
        if source.endswith(".py"):
            return runpy.run_path(source)[attribute]
        return pkgutil.resolve_name(name)
    except Exception as error:  # importing runs the user's code, which may raise anything
        raise BandwiseError(
            f"Cannot load the selector {name!r} ({type(error).__name__}: {error}). "
            "Write it as FILE.py:NAME, or as MODULE:NAME for an installed module."
        ) from error


@contextmanager
def _show_progress(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances a bar on standard error, if that is a terminal."""
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    is_disabled = not sys.stderr.isatty()
    with Progress(console=Console(stderr=True), transient=True, disable=is_disabled) as bars:
        yield partial(bars.advance, bars.add_task(escape(label), total=total))


def _prepare_output_directory(output_directory: Path) -> None:
    """Create the directory and import matplotlib, so that an error precedes the simulation."""
    try:
        import_extra("matplotlib", "plot").use("Agg")
        output_directory.mkdir(parents=True, exist_ok=True)
    except (ImportError, OSError) as error:
        raise BandwiseError(
            f"Cannot draw figures into {str(output_directory)!r}: {error}"
        ) from error


def _save_figure(figure: Any, path: Path) -> None:
    from matplotlib import pyplot

    from bandwise._serialization.archive import open_atomic_writer  # imports NumPy

    with open_atomic_writer(path) as file:
        figure.savefig(file, format="png", dpi=90)
    pyplot.close(figure)
