"""The right density of your data, at once, and how sure it is."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bandwise import lab, theory
    from bandwise._adapters import bw_method
    from bandwise._api import cv, fit_density, kde, load, select
    from bandwise._density import Density
    from bandwise._errors import BandwiseError
    from bandwise._groups import GroupResults, Groups, group_by
    from bandwise._inference.api import compare_densities, find_modes
    from bandwise._selection.result import Bandwidth
    from bandwise._types import Note

__version__ = "0.2.0"
__all__ = [
    "Bandwidth",
    "BandwiseError",
    "Density",
    "GroupResults",
    "Groups",
    "Note",
    "bw_method",
    "compare_densities",
    "cv",
    "find_modes",
    "fit_density",
    "group_by",
    "kde",
    "lab",
    "load",
    "select",
    "theory",
]

# The module of each public name. It is imported on first use, so that `import bandwise` is fast.
_LAZY_IMPORTS = {
    "Bandwidth": "_selection.result",
    "BandwiseError": "_errors",
    "Density": "_density",
    "Note": "_types",
    "bw_method": "_adapters",
    **dict.fromkeys(["GroupResults", "Groups", "group_by"], "_groups"),
    **dict.fromkeys(["compare_densities", "find_modes"], "_inference.api"),
    **dict.fromkeys(["cv", "fit_density", "kde", "load", "select"], "_api"),
}


def __getattr__(name: str) -> Any:
    if name in _LAZY_IMPORTS:
        globals()[name] = getattr(import_module(f"{__name__}.{_LAZY_IMPORTS[name]}"), name)
        return globals()[name]
    if name in __all__:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
