"""The interface of a bandwidth selector, for one variable and for several.

A selector maps a problem to a result. It declares in its `requirements` how the problem must be
prepared, so that no other code depends on its name. The univariate and the multivariate pipeline
each have a registry of selectors, with their own problem and result types.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, NamedTuple, Protocol, TypeVar

from bandwise._errors import BandwiseError, Parameter
from bandwise._kernels import Kernel

Problem_contra = TypeVar("Problem_contra", contravariant=True)
Result_co = TypeVar("Result_co", covariant=True)


class SelectorRequirements(NamedTuple):
    """What a selector accepts, and what the pipeline must compute for it."""

    # It is defined for kernels of order above 2.
    supports_higher_order_kernels: bool = False
    # It is defined as the minimizer of a noisy criterion, which must be evaluated at a high
    # resolution and with the requested kernel.
    needs_exact_minimum: bool = False
    # It evaluates the estimate at the observations, so a spectrum is not sufficient.
    needs_points: bool = False
    # It reads the problem after corrections for rounding, duplicate rows and atoms.
    needs_tie_diagnosis: bool = True
    # It fits a joint density, so the sample covariance must be nonsingular.
    needs_full_rank: bool = False
    # It allows for serial dependence. Other selectors keep their definition for independent rows.
    adapts_to_dependence: bool = False
    # It treats jittered values as ties. Other selectors keep their definition on untied data.
    adapts_to_jitter: bool = False
    # Its result is the same for every kernel, so it is not converted between kernels.
    is_kernel_independent: bool = False
    # Maps the numbers of correlated columns and of all columns to the rows that it needs for a
    # full matrix. With fewer rows, the default form is diagonal.
    count_full_matrix_rows: Callable[[int, int], float] | None = None


class Selector(Protocol[Problem_contra, Result_co]):
    """A bandwidth selection method."""

    @property
    def name(self) -> str:
        """The value of `method=` that requests this selector."""

    @property
    def requirements(self) -> SelectorRequirements:
        """How the problem must be prepared."""

    def select_bandwidth(self, problem: Problem_contra, /) -> Result_co:
        """Return the selected bandwidth, in the coordinates of `problem`."""


Problem = TypeVar("Problem")
Result = TypeVar("Result")


@dataclass(frozen=True)
class FunctionSelector(Generic[Problem, Result]):
    """A `Selector` that is defined by one function."""

    name: str
    function: Callable[[Problem], Result]
    requirements: SelectorRequirements = SelectorRequirements()  # noqa: RUF009 (immutable)

    def select_bandwidth(self, problem: Problem, /) -> Result:
        """Return `function(problem)`."""
        return self.function(problem)


def validate_kernel(selector: Selector[Problem, Result], kernel: Kernel) -> None:
    """Raise an error if `selector` is not defined for `kernel`."""
    if kernel.order > 2 and not selector.requirements.supports_higher_order_kernels:
        raise BandwiseError(
            Parameter("method", selector.name),
            " is defined for second-order kernels only on these data, but ",
            Parameter("kernel", kernel.name),
            f" is of higher order ({kernel.order}). Use the default method or the default kernel.",
        )
