"""The flags that define the estimate, converted to the library's keyword arguments."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from bandwise._cli.option_values import (
    ColumnEntries,
    assign_to_columns,
    parse_by_column,
    parse_length,
    parse_position,
    parse_range,
    split_column_prefix,
    validate_column_names,
)
from bandwise._data import DIMENSIONLESS_UNIT, Dataset
from bandwise._data.validation import validate_positive_length
from bandwise._errors import BandwiseError, get_named_option
from bandwise._kernels import get_kernel


class EstimateOptions(NamedTuple):
    """The values of the flags, as typed."""

    method: str | None
    kernel: str | None
    bandwidth: str | None
    adjust: float | None
    matrix: str | None
    bounds: tuple[str, ...]
    period: tuple[str, ...]
    log: bool
    log_column: tuple[str, ...]
    atoms: str | None
    dependence: str

    @property
    def requests_kernel(self) -> bool:
        """Whether a flag asks for a kernel estimate in place of the adaptive one."""
        flags = (self.method, self.bandwidth, self.kernel, self.matrix, self.adjust)
        return any(flag is not None for flag in flags)

    @property
    def kernel_keywords(self) -> dict[str, Any]:
        """The keyword arguments that only `select` and `kde` take."""
        return {"kernel": "gaussian" if self.kernel is None else self.kernel, "matrix": self.matrix}

    @property
    def adjust_factor(self) -> float:
        """The factor on the bandwidth."""
        return 1.0 if self.adjust is None else self.adjust

    @property
    def selector_name(self) -> str | None:
        """The method that selects the bandwidth, or None if --bandwidth is numeric."""
        if self.bandwidth is None:
            return self.method or "auto"
        if self.method is not None:
            raise BandwiseError(
                "--method chooses a bandwidth, but --bandwidth gives one. Keep one."
            )
        is_name = self.bandwidth.isalpha() and self.bandwidth.lower() not in ("inf", "nan", "pi")
        return self.bandwidth if is_name else None

    def validate_flags(self, column_names: Sequence[str]) -> None:
        """Raise the errors that every estimate would raise, and reject unknown column names."""
        from bandwise._selection.univariate.selectors import SELECTORS  # imports numba

        get_kernel(self.kernel_keywords["kernel"])
        validate_positive_length("adjust", self.adjust_factor, DIMENSIONLESS_UNIT)
        if self.selector_name is not None:
            get_named_option("method", self.selector_name, SELECTORS)
        for flag, entries in self._get_column_entries().items():
            validate_column_names(flag, entries, column_names)

    def build_keywords(self, data: Dataset) -> dict[str, Any]:
        """Return the keyword arguments that describe the data, which every estimator takes."""
        texts = {
            flag: assign_to_columns(entries, data)
            for flag, entries in self._get_column_entries().items()
        }
        return {
            "dependence": self.dependence,
            "bounds": parse_by_column("--bounds", texts["--bounds"], data, parse_range) or None,
            "period": parse_by_column("--period", texts["--period"], data, parse_length) or None,
            "transform": dict.fromkeys(texts["--log-column"], "log") or None,
        }

    def parse_bandwidth(self, data: Dataset) -> float | list[float]:
        """Return the numeric --bandwidth: one length, or a list with one for each column."""
        texts = (self.bandwidth or "").split(",")
        if len(texts) not in (1, data.p):
            raise BandwiseError(
                f"--bandwidth {self.bandwidth} has {len(texts)} values, for {data.p} column"
                f"{'s' * (data.p > 1)}. Give one, or one for each; write decimals with a point."
            )
        text_by_column = dict(enumerate(texts * (data.p // len(texts))))
        lengths = list(parse_by_column("--bandwidth", text_by_column, data, parse_length).values())
        return lengths[0] if data.p == 1 else lengths

    def parse_atoms(self, data: Dataset) -> Any:
        """Return the argument `atoms`: "auto", False or a list of values."""
        text = (self.atoms or "auto").strip()
        if text.lower() in ("auto", "none"):
            return text.lower() == "auto" and "auto"
        return [
            parse_by_column("--atoms", {0: value.strip()}, data, parse_position)[0]
            for value in text.split(",")
        ]

    def _get_column_entries(self) -> dict[str, ColumnEntries]:
        return {
            "--bounds": list(map(split_column_prefix, self.bounds)),
            "--period": list(map(split_column_prefix, self.period)),
            "--log-column": [(None, "")] if self.log else [(name, "") for name in self.log_column],
        }
