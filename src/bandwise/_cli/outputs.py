"""The output flags: validation of their paths, and dispatch to the writers."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from bandwise._cli.option_values import (
    OptionValueError,
    assign_to_columns,
    parse_by_column,
    parse_range,
    split_column_prefix,
    validate_column_names,
)
from bandwise._cli.plot_file import (
    IMAGE_FORMATS,
    MAX_PANELS,
    get_image_format,
    shares_panel,
    write_corner_plot,
    write_plot,
)
from bandwise._cli.region_file import write_regions
from bandwise._cli.result import Result
from bandwise._data import Dataset, Unit
from bandwise._errors import BandwiseError, import_extra

_MAX_GRID_COLUMNS = 3
_MIN_CORNER_PLOT_COLUMNS = 3
_MAX_RETAINED_RESULTS = 100_000  # of about 20 kB each
_MAX_NAME_LENGTH = 50  # of the text that replaces {} in a file name


class OutputOptions(NamedTuple):
    """The values of the flags, as typed."""

    as_json: bool
    plot: str | None
    grid: str | None
    points: int | None
    save: str | None
    region: str | None
    level: float
    quantiles: tuple[float, ...] | None
    limits: tuple[str, ...]

    @property
    def paths(self) -> dict[str, str]:
        """The paths to write, by flag."""
        paths = {
            "--plot": self.plot,
            "--grid": self.grid,
            "--save": self.save,
            "--region": self.region,
        }
        return {flag: path for flag, path in paths.items() if path is not None}

    @property
    def uses_stdout(self) -> bool:
        """Whether the grid goes to standard output, so that the report goes to standard error."""
        return self.grid == "-"

    def _get_single_result_paths(self, column_count: int) -> dict[str, str]:
        """Return the paths that hold one result each, with {} standing for its name, by flag."""
        flags = ("--save", "--plot") if column_count >= _MIN_CORNER_PLOT_COLUMNS else ("--save",)
        return {flag: path for flag, path in self.paths.items() if flag in flags}

    def validate_limit_columns(self, column_names: Sequence[str]) -> None:
        """Raise an error if --limits names a column that is not in use."""
        validate_column_names("--limits", list(map(split_column_prefix, self.limits)), column_names)

    def parse_limits(self, data: Dataset) -> list[tuple[Any, Any] | None]:
        """Return --limits for each column, as (low, high) or None."""
        texts = assign_to_columns(list(map(split_column_prefix, self.limits)), data)
        limits = parse_by_column("--limits", texts, data, _parse_limit_range)
        return [limits.get(j) for j in range(data.p)]

    def validate_paths(self, input_paths: Sequence[str]) -> None:
        """Before reading, reject a path that cannot be written or would overwrite another file."""
        if self.plot is not None:
            if get_image_format(self.plot) not in IMAGE_FORMATS:
                raise BandwiseError(
                    f"--plot {self.plot} has no image suffix. End it in .png, .svg or .pdf."
                )
            import_extra("matplotlib", "plot")
        # Files that do not exist yet can be compared only by name, in which case may not matter.
        flag_by_path: dict[str, str] = {}
        for flag, path in self.paths.items():
            _validate_not_an_input(flag, Path(path), input_paths)
            other_flag = flag_by_path.setdefault(str(Path(path).resolve()).casefold(), flag)
            if other_flag != flag:
                raise BandwiseError(
                    f"{flag} {path} would overwrite the file of {other_flag}. Choose another name."
                )
            if not Path(path).parent.is_dir():
                raise BandwiseError(
                    f"{flag} {path} is in a directory that does not exist. Create it."
                )

    def validate_result_count(
        self, field_set_count: int, group_count: int, column_count: int, is_tabulated: bool
    ) -> None:
        """Before estimating, reject outputs that cannot hold this many results or columns."""
        result_count = field_set_count * group_count
        if self.paths and not is_tabulated and result_count > _MAX_RETAINED_RESULTS:
            raise BandwiseError(
                f"{' and '.join(self.paths)} would keep {result_count:,} estimates in memory, and "
                f"the limit is {_MAX_RETAINED_RESULTS:,}. Group by a coarser column. For one "
                "column without --quantiles or --save, --grid and --plot have no such limit."
            )
        for flag, path in self._get_single_result_paths(column_count).items():
            if result_count > 1 and "{}" not in Path(path).name:
                example = Path(path).with_stem(Path(path).stem + "-{}")
                raise BandwiseError(
                    f"{flag} writes one estimate to a file, but there are {result_count:,}. Put "
                    f"{{}} in the name, as in {str(example)!r}, to have each one's column or group "
                    "there."
                )
        if self.region is not None and column_count != 2:
            raise BandwiseError(f"--region requires 2 columns; got {column_count}. Name two.")
        if self.grid is not None and column_count > _MAX_GRID_COLUMNS:
            raise BandwiseError(
                f"--grid takes up to {_MAX_GRID_COLUMNS} columns, not {column_count}. Name fewer."
            )
        if self.grid is not None and result_count > 1:
            from bandwise._analysis.grids import parse_grid_sizes  # these import numba
            from bandwise._groups.grids import validate_grid_cell_count

            validate_grid_cell_count(parse_grid_sizes(self.points, column_count), result_count)
        panel_count = field_set_count if shares_panel(group_count, column_count) else result_count
        if self.plot is not None and panel_count > MAX_PANELS:
            raise BandwiseError(
                f"--plot draws up to {MAX_PANELS} estimates, not {panel_count:,}. Name one "
                "column, or group by a column with fewer values."
            )

    def write_files(
        self,
        results: list[Result],
        input_paths: Sequence[str],
        group_count: int,
        *,
        is_per_column: bool,
    ) -> None:
        """Write each file but the grid. `is_per_column` is true if no column was named."""
        templates = self._get_single_result_paths(len(results[0].columns))
        names = list(_generate_file_names(results, is_per_column))
        for flag, template in templates.items():
            paths = [Path(template).with_name(Path(template).name.replace("{}", n)) for n in names]
            for path in paths:
                _validate_not_an_input(flag, path, input_paths)
            for result, path in zip(results, paths, strict=True):
                if flag == "--save":
                    result.density.save(path)
                else:
                    write_corner_plot(path, result)
        if self.plot is not None and "--plot" not in templates:
            write_plot(self.plot, results, group_count)
        if self.region is not None:
            write_regions(self.region, results, self.level)


def _parse_limit_range(text: str, unit: Unit) -> tuple[Any, Any]:
    low, high = parse_range(text, unit)
    is_increasing = low is None or high is None or low < high
    if not is_increasing or low != low or high != high:
        raise OptionValueError("LOW,HIGH with LOW below HIGH")
    return low, high


def _validate_not_an_input(flag: str, path: Path, input_paths: Sequence[str]) -> None:
    """Compare file identities, since names differ under links and case-insensitive file systems."""
    if not path.is_file():
        return
    for input_path in input_paths:
        source = Path("/dev/stdin" if input_path == "-" else input_path)
        if source.exists() and source.samefile(path):
            raise BandwiseError(f"{flag} {path} would overwrite an input. Choose another name.")


def _generate_file_names(results: list[Result], is_per_column: bool) -> Iterator[str]:
    """Yield a name for each result that is safe in a path, and unique ignoring letter case."""
    used_names: set[str] = set()
    for result in results:
        is_grouped = result.group_column is not None
        parts = list(result.columns) if is_per_column or not is_grouped else []
        parts += [result.label or "unlabelled"] * is_grouped
        name = stem = re.sub(r"[^\w+-]+", "_", "-".join(parts))[:_MAX_NAME_LENGTH]
        while name.casefold() in used_names:
            name = f"{stem}-{len(used_names) + 1}" if name == stem else f"{name}_"
        used_names.add(name.casefold())
        yield name
