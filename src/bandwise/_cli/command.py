"""The command line. It imports no heavy library, so that --help is fast."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from bandwise import __version__
from bandwise._cli.lab import run_lab
from bandwise._cli.terminal import report_errors
from bandwise._readers.options import NO_DELIMITER, ReadOptions, format_names

_EXAMPLES = """\b
Examples:
  bandwise penguins.csv                       each numeric column
  bandwise penguins.csv flipper_len           one column
  bandwise penguins.csv bill_len bill_dep     their joint density
  bandwise penguins.csv body_mass --by species --plot mass.png
  bandwise trips.csv fare --bounds 0, --grid density.csv
  bandwise trips.csv fare --quantiles p50,p99 --method auto
  bandwise trips.csv lon lat --region area.geojson --level 0.9
  bandwise trips.csv hour --period 24 --json
  bandwise 'logs/*.parquet' latency --log
  cut -f3 table.tsv | bandwise -

`bandwise lab --help` lists the simulations.
"""
_DELIMITER_BY_NAME = {"tab": "\t", "\\t": "\t", "space": " ", "none": NO_DELIMITER}
_DECIMAL_MARK_BY_NAME = {"point": ".", ".": ".", "comma": ",", ",": ","}
_HELP_SECTION_BY_FIRST_OPTION = {
    "method": "A kernel estimate (any of these replaces the adaptive estimate)",
    "bounds": "The data",
    "as_json": "Output",
    "delimiter": "Reading (each is inferred from the file unless given)",
    "scheduler": "Other",
}
_OUTPUT_PATH = click.Path(dir_okay=False, readable=False)


class _MainCommand(click.Command):
    """The main job, unless the first argument is `lab`."""

    def main(self, args: Sequence[str] | None = None, *extra_args: Any, **settings: Any) -> Any:
        arguments = list(sys.argv[1:] if args is None else args)
        if arguments[:1] != ["lab"]:
            return super().main(_join_range_arguments(arguments), *extra_args, **settings)
        with report_errors():
            return run_lab.main(arguments[1:], **{**settings, "prog_name": "bandwise lab"})

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        title = ""
        for option in self.get_params(ctx):
            title = _HELP_SECTION_BY_FIRST_OPTION.get(option.name or "", title)
            if title and (record := option.get_help_record(ctx)):
                sections.setdefault(title, []).append(record)
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records)


def _join_range_arguments(arguments: list[str]) -> list[str]:
    """Rewrite `--bounds 0 100` as `--bounds 0,100`, and likewise `--limits`."""
    end = re.compile(r"(?i)[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?inf|none")
    joined: list[str] = []
    for argument in arguments:
        if (
            joined[-2:-1] in (["--bounds"], ["--limits"])
            and end.fullmatch(joined[-1])
            and end.fullmatch(argument)
        ):
            joined[-1] += f",{argument}"
        else:
            joined.append(argument)
    return joined


def _parse_delimiter(ctx: click.Context, param: click.Parameter, text: str | None) -> str | None:
    text = _DELIMITER_BY_NAME.get((text or "").lower(), text)
    if text is not None and (len(text) != 1 or text in '\r\n"'):
        raise click.BadParameter(f"{text!r} is not one separating character, tab, space or none.")
    return text


def _validate_quote(ctx: click.Context, param: click.Parameter, text: str | None) -> str | None:
    if text not in (None, '"', "'", ""):
        raise click.BadParameter(f"{text!r} is neither a quotation mark nor empty.")
    return text


def _parse_decimal_mark(ctx: click.Context, param: click.Parameter, text: str | None) -> str | None:
    if text is not None and text.lower() not in _DECIMAL_MARK_BY_NAME:
        raise click.BadParameter(f"{text!r} is neither point nor comma.")
    return text and _DECIMAL_MARK_BY_NAME[text.lower()]


def _validate_encoding(ctx: click.Context, param: click.Parameter, text: str | None) -> str | None:
    try:
        "a".encode(text or "utf-8")
    except (LookupError, UnicodeError):
        raise click.BadParameter(
            f"{text!r} is not a text encoding, such as cp1251 or gbk."
        ) from None
    return text or None


def _parse_probability(ctx: click.Context, param: click.Parameter, text: str) -> float:
    """Parse 0.99, 99% or p99."""
    stripped = text.strip().lower()
    number = stripped.removeprefix("p").removesuffix("%")
    try:
        probability = float(number if number == stripped else f"{number}e-2")
    except ValueError:
        probability = 0.0
    if not 0 < probability < 1:
        raise click.BadParameter(f"{text!r} is not a probability in (0, 1), such as 0.95 or 95%.")
    return probability


def _parse_probabilities(
    ctx: click.Context, param: click.Parameter, text: str | None
) -> tuple[float, ...] | None:
    if text is None:
        return None
    return tuple(sorted({_parse_probability(ctx, param, entry) for entry in text.split(",")}))


def _validate_single_column(
    ctx: click.Context, param: click.Parameter, names: tuple[str, ...]
) -> str | None:
    if len(set(names)) > 1:
        combined = "joins their labels" if param.name == "by" else "holds their product"
        raise click.UsageError(
            f"--{param.name} takes one column, but was given {format_names(names)}. Keep "
            f"one, or add a column to the file that {combined}."
        )
    return names[0] if names else None


_SINGLE_COLUMN: dict[str, Any] = {
    "metavar": "COLUMN",
    "multiple": True,
    "callback": _validate_single_column,
}


def _is_input_path(argument: str, first: str) -> bool:
    """Return whether an argument is a file from an expanded pattern, and not a column."""
    looks_like_path = (
        Path(argument).suffix or Path(argument).name != argument or not Path(first).suffix
    )
    try:
        return bool(looks_like_path) and first != "-" and Path(argument).is_file()
    except OSError:  # too long for a path
        return False


@click.command(
    "bandwise",
    cls=_MainCommand,
    epilog=_EXAMPLES,
    no_args_is_help=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.argument("file")
@click.argument("arguments", nargs=-1, metavar="[COLUMN]...")
@click.option(
    "--method",
    metavar="NAME",
    help="How to choose the bandwidth: auto (the default), "
    "lscv, plugin, scott or silverman; for one column also sj, isj, bcv, scv or mlcv.",
)
@click.option(
    "--kernel",
    metavar="NAME",
    help="gaussian (the default), epanechnikov, biweight, triweight, gaussian4 or gaussian6.",
)
@click.option(
    "--bandwidth",
    metavar="H[,H...]",
    help="Use this kernel standard deviation, or one "
    "for each column. For dates, a length such as 90min or 7d.",
)
@click.option("--adjust", type=float, metavar="FACTOR", help="Multiply the bandwidth by this.")
@click.option("--matrix", metavar="FORM", help="For several columns: full, diagonal or scalar.")
@click.option(
    "--bounds",
    multiple=True,
    metavar="[COLUMN=]LOW,HIGH",
    help="Keep the estimate within these. Leave an open end empty, as in 0,",
)
@click.option(
    "--period",
    multiple=True,
    metavar="[COLUMN=]LENGTH",
    help="The values lie on a circle of this length, such as 360, 2pi or 24h.",
)
@click.option("--log", is_flag=True, help="Smooth on the log scale.")
@click.option("--log-column", multiple=True, metavar="COLUMN", help="The same, for one column.")
@click.option("--weights", **_SINGLE_COLUMN, help="Sampling weights.")
@click.option("--counts", **_SINGLE_COLUMN, help="How many times each row was observed.")
@click.option(
    "--atoms",
    metavar="auto|none|VALUE,...",
    help="The values that are point masses, for one column. By default they are detected.",
)
@click.option(
    "--dependence",
    type=click.Choice(["auto", "independent", "serial"], case_sensitive=False),
    default="auto",
    help="Whether consecutive rows are correlated. By default this is detected.",
)
@click.option("--by", **_SINGLE_COLUMN, help="One estimate for each value of this column.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line, and no chart.")
@click.option(
    "--quantiles",
    metavar="P[,P...]",
    callback=_parse_probabilities,
    help="The quantiles to report, each as 0.99, 99% or p99. By default 5, 25, 50, 75, 95 and 99%.",
)
@click.option(
    "--level",
    metavar="P",
    default="0.95",
    show_default=True,
    callback=_parse_probability,
    help="The confidence level of quantiles, modes and comparisons, and the share in --region.",
)
@click.option(
    "--limits",
    multiple=True,
    metavar="[COLUMN=]LOW,HIGH",
    help="The range of the chart, --plot and --grid. Leave an end empty for its default.",
)
@click.option(
    "--plot",
    type=_OUTPUT_PATH,
    help="Draw the density in a .png, .svg or .pdf file; a corner plot for three or more columns.",
)
@click.option(
    "--region",
    type=_OUTPUT_PATH,
    help="For two columns, write the region that holds --level of new rows, as GeoJSON.",
)
@click.option("--grid", type=_OUTPUT_PATH, help="Write the density on a grid, as CSV; - prints it.")
@click.option("--points", type=click.IntRange(2), metavar="N", help="Grid points on each axis.")
@click.option(
    "--save",
    type=_OUTPUT_PATH,
    help="Save the estimate for bandwise.load. With several "
    "results, {} in the name stands for each one's column or group.",
)
@click.option(
    "--delimiter",
    metavar="CHAR",
    callback=_parse_delimiter,
    help="The separator: a character, tab, space, or none for a single column.",
)
@click.option("--sheet", metavar="NAME", help="A workbook's sheet, by name or by number from 1.")
@click.option("--decimal", metavar="MARK", callback=_parse_decimal_mark, help="point or comma.")
@click.option(
    "--date-order",
    type=click.Choice(["dmy", "mdy", "ymd"], case_sensitive=False),
    help="How to read a date such as 01/02/03.",
)
@click.option("--header/--no-header", default=None, help="Whether the first line holds names.")
@click.option(
    "--skip", type=click.IntRange(0, 10**9), metavar="N", help="Leave out the first N lines."
)
@click.option(
    "--footer", type=click.IntRange(0, 10**6), metavar="N", help="Leave out the last N rows."
)
@click.option("--na", multiple=True, metavar="TEXT", help="Count this as missing too, as in -999.")
@click.option(
    "--quote",
    metavar="CHAR",
    callback=_validate_quote,
    help="The quotation mark round fields; '' if there is none.",
)
@click.option(
    "--encoding",
    metavar="NAME",
    callback=_validate_encoding,
    help="Needed for any but UTF-8, UTF-16, UTF-32 and Windows-1252.",
)
@click.option(
    "--scheduler",
    metavar="ADDRESS",
    help="Read the files on this Dask cluster, whose workers see the same paths.",
)
@click.version_option(__version__, message="bandwise %(version)s")
def main(file: str, arguments: tuple[str, ...], scheduler: str | None, **flags: Any) -> None:
    """Estimate the density of the COLUMNs of FILE, with its quantiles, atoms and modes.

    FILE is CSV or similar text, JSON Lines, Parquet or a workbook, perhaps in gzip or zip. Several
    files, or a pattern, are read as one; - is standard input. A COLUMN is a name or a number from
    1. Several give their joint density, and none gives each numeric column's own.
    """
    with report_errors():
        # These modules import NumPy and Arrow.
        from bandwise._cli.estimate_options import EstimateOptions
        from bandwise._cli.outputs import OutputOptions
        from bandwise._cli.pipeline import run_estimation

        files = [file, *(argument for argument in arguments if _is_input_path(argument, file))]
        flags["columns"] = tuple(
            argument for argument in arguments if not _is_input_path(argument, file)
        )
        run_estimation(
            files,
            scheduler,
            _collect_options(ReadOptions, flags),
            _collect_options(EstimateOptions, flags),
            _collect_options(OutputOptions, flags),
        )


def _collect_options(options_class: Any, flags: dict[str, Any]) -> Any:
    """Build a named tuple from the click parameters that have the names of its fields."""
    return options_class(**{name: flags[name] for name in options_class._fields})
