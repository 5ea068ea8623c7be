"""The exception that bandwise raises, and messages that reference parameters as data."""

import reprlib
from collections.abc import Callable, Mapping
from importlib import import_module
from types import ModuleType
from typing import NamedTuple, TypeVar

T = TypeVar("T")

_MAX_REPR_LENGTH = 100


class Parameter(NamedTuple):
    """A reference to a public parameter in a `Message`. The command renders it as a flag.

    `Parameter("matrix")` renders as `matrix` or `--matrix`, and `Parameter("matrix", "full")` as
    `matrix="full"` or `--matrix full`. `text` overrides the Python rendering.
    """

    name: str
    value: object = None
    text: str | None = None

    def __str__(self) -> str:
        if self.text is not None:
            return self.text
        if self.value is None:
            return self.name
        if isinstance(self.value, str) and self.value.isidentifier():
            return f'{self.name}="{self.value}"'
        return f"{self.name}={format_value(self.value)}"


class Message(str):
    """The concatenation of literal strings, `Parameter` references and other messages."""

    parts: tuple[str | Parameter, ...]

    def __new__(cls, *parts: str | Parameter) -> "Message":
        message = super().__new__(cls, "".join(map(str, parts)))
        message.parts = tuple(
            leaf for part in parts for leaf in (part.parts if isinstance(part, Message) else [part])
        )
        return message

    def render_parameters(self, format_parameter: Callable[[Parameter], str]) -> str:
        """Return the text with each `Parameter` rendered by `format_parameter`."""
        return "".join(
            format_parameter(part) if isinstance(part, Parameter) else part for part in self.parts
        )


class BandwiseError(ValueError):
    """Invalid input, or a request that cannot be met. The message states the cause and remedy."""

    def __init__(self, *parts: str | Parameter) -> None:
        self.message = Message(*parts)
        super().__init__(self.message)


def format_value(value: object) -> str:
    """Return a short, single-line representation of `value` for a message."""
    text = repr(value)
    if len(text) <= _MAX_REPR_LENGTH and "\n" not in text:
        return text
    if shape := getattr(value, "shape", None):
        return f"<{type(value).__name__} of shape {shape}>"
    return " ".join(reprlib.repr(value).split())


def get_named_option(parameter_name: str, name: object, options: Mapping[str, T]) -> T:
    """Return `options[name]`, ignoring letter case, or raise an error that lists the options."""
    if isinstance(name, str) and name.lower() in options:
        return options[name.lower()]
    raise BandwiseError(
        f"Unknown {parameter_name} {format_value(name)}. Choose one of: {', '.join(options)}."
    )


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or raise an `ImportError` with the installation command."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This requires {module.partition('.')[0]}, from the {extra!r} extra of bandwise. "
            f'In the bandwise source directory, run: pip install ".[{extra}]"'
        ) from error
