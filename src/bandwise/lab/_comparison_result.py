"""The result of `compare`."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bandwise._errors import BandwiseError
from bandwise._types import Floats
from bandwise.lab._formatting import Estimate, convert_to_json_value, format_table


class Failure(NamedTuple):
    """A sample on which a selector raised an error, or gave no usable result."""

    selector: str
    density: str
    n: int
    sample: int
    message: str


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison:
    """Every selector's error on every sample, and the regrets that follow.

    A selector's regret in one cell (a density and a size) is its mean ISE over the mean ISE at
    h_ISE, less 1. A failure is scored as no estimate at all, whose ISE is the integral of f^2.

    Attributes:
        selectors: The selectors' names.
        densities: The densities' names.
        sizes: The sample sizes.
        kernel: The kernel's name.
        seed: The seed, which repeats the run.
        h: The bandwidths, of shape (selectors, densities, sizes, samples); NaN for a failure or
            a whole estimate. For several variables, the geometric mean of the kernel's principal
            deviations.
        ise: Their errors, of the same shape.
        h_ise: The best bandwidths, of shape (densities, sizes, samples).
        least_ise: Their errors, of the same shape.
        failures: One `Failure` for each selector and sample that failed.
    """

    selectors: tuple[str, ...]
    densities: tuple[str, ...]
    sizes: tuple[int, ...]
    kernel: str
    seed: int
    h: Floats
    ise: Floats
    h_ise: Floats
    least_ise: Floats
    failures: tuple[Failure, ...]

    def __post_init__(self) -> None:
        for array in (self.h, self.ise, self.h_ise, self.least_ise):
            array.setflags(write=False)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self.__post_init__()

    @property
    def regrets(self) -> Floats:
        """The regret in each cell, of shape (selectors, densities, sizes)."""
        return self.ise.mean(axis=-1) / self.least_ise.mean(axis=-1) - 1

    def regret(
        self, selector: str, *, density: str | None = None, n: int | None = None
    ) -> Estimate:
        """The mean regret over all cells, or over those of one density or size."""
        return self._estimate_mean_ratio(self._get_errors(selector) - self.least_ise, density, n)

    def ratio(self, selector: str, *, n: int | None = None) -> float:
        """The geometric mean of 1 + regret over all cells, or over those of one size.

        Unlike the mean regret, it weighs half the error and twice the error equally.
        """
        ratios = self.regrets[_find_index("selector", selector, self.selectors)] + 1
        cells = slice(None) if n is None else _find_index("n", n, self.sizes)
        return float(np.exp(np.log(ratios[:, cells]).mean()))

    def difference(
        self, first: str, second: str, *, density: str | None = None, n: int | None = None
    ) -> Estimate:
        """The regret of `first` less that of `second`, paired by sample."""
        return self._estimate_mean_ratio(
            self._get_errors(first) - self._get_errors(second), density, n
        )

    def failed(self, selector: str) -> int:
        """The number of samples on which the selector failed."""
        _find_index("selector", selector, self.selectors)
        return sum(failure.selector == selector for failure in self.failures)

    def _get_errors(self, selector: str) -> Floats:
        return self.ise[_find_index("selector", selector, self.selectors)]

    def _estimate_mean_ratio(self, excess: Floats, density: str | None, n: int | None) -> Estimate:
        """The mean over cells of mean(excess) / mean(least ISE), with its delta-method error."""
        cells = (
            slice(None) if density is None else _find_index("density", density, self.densities),
            slice(None) if n is None else _find_index("n", n, self.sizes),
        )
        samples = excess.shape[-1]
        excess, min_ise = (a[cells].reshape(-1, samples) for a in (excess, self.least_ise))
        mean_min_ise = min_ise.mean(axis=1, keepdims=True)
        ratios = excess.mean(axis=1, keepdims=True) / mean_min_ise
        squares = float((((excess - ratios * min_ise) / mean_min_ise) ** 2).sum())
        variance = squares / (samples * (samples - 1)) if samples > 1 else math.nan
        return Estimate(float(ratios.mean()), math.sqrt(variance) / len(ratios))

    def records(self) -> list[dict[str, Any]]:
        """One dictionary for each selector and sample, ready for a data frame."""
        failed_keys = {failure[:4] for failure in self.failures}
        return [
            {
                "selector": self.selectors[s],
                "density": self.densities[d],
                "n": self.sizes[k],
                "sample": i,
                "h": float(self.h[s, d, k, i]),
                "ise": float(self.ise[s, d, k, i]),
                "h_ise": float(self.h_ise[d, k, i]),
                "least_ise": float(self.least_ise[d, k, i]),
                "failed": (self.selectors[s], self.densities[d], self.sizes[k], i) in failed_keys,
            }
            for s, d, k, i in np.ndindex(self.h.shape)
        ]

    def to_dict(self) -> dict[str, Any]:
        """The settings, regrets, paired differences and failures, ready for JSON."""
        summaries = {
            name: {
                "regret": self.regret(name),
                "ratio": self.ratio(name),
                "failures": self.failed(name),
                "by_size": [{"n": n, "regret": self.regret(name, n=n)} for n in self.sizes],
                "cells": [
                    {"density": f, "n": n, "regret": self.regret(name, density=f, n=n)}
                    for f in self.densities
                    for n in self.sizes
                ],
                "differences": {
                    other: self.difference(name, other) for other in self.selectors if other != name
                },
            }
            for name in self.selectors
        }
        settings = {key: getattr(self, key) for key in ("kernel", "seed", "densities", "sizes")}
        results = {"samples": self.h.shape[-1], "selectors": summaries, "failures": self.failures}
        return convert_to_json_value(settings | results)

    def __repr__(self) -> str:
        ranked = sorted(self.selectors, key=self.regret)
        sizes = [f"n = {n:,}" for n in self.sizes]
        rows: list[list[Any]] = [["selector", *sizes, "all", "above best", "worst cell", "failed"]]
        for name in ranked:
            by_size = [self.regret(name, n=n) for n in self.sizes]
            difference_from_best = self.difference(name, ranked[0]) if name != ranked[0] else ""
            max_regret = f"{self.regrets[self.selectors.index(name)].max():.3f}"
            rows.append(
                [
                    name,
                    *by_size,
                    self.regret(name),
                    difference_from_best,
                    max_regret,
                    self.failed(name),
                ]
            )
        density_label = (
            self.densities[0] if len(self.densities) == 1 else f"{len(self.densities)} densities"
        )
        lines = [
            f"Regret against h_ISE (± standard error): {density_label}, "
            f"{self.h.shape[-1]} samples a cell, {self.kernel} kernel",
            format_table(rows),
        ]
        first_failures = {failure.selector: failure for failure in reversed(self.failures)}
        lines += [
            f"{name} first failed on {first.density}, n = {first.n:,}: {first.message!r}"
            for name, first in first_failures.items()
        ]
        return "\n".join(lines)


def _find_index(name: str, value: Any, choices: Iterable[Any]) -> int:
    choices = list(choices)
    if value not in choices:
        raise BandwiseError(
            f"{name}={value!r} is not in this comparison. Choose one of: {choices}."
        )
    return choices.index(value)
