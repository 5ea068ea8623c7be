"""Terminal output: escaping, message rendering and error reporting."""

import os
import re
import signal
import sys
import threading
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import click

from bandwise._errors import BandwiseError, Message, Parameter

# Control codes, lone surrogates, line separators and bidirectional overrides.
_UNSAFE_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\u2028-\u202e\u2066-\u2069]")
# The library's parameters that the command has as a flag of the same name.
_FLAG_NAMES = frozenset(
    {"method", "kernel", "bandwidth", "adjust", "matrix", "bounds", "period", "weights", "counts"}
    | {"atoms", "dependence", "level", "limits", "points", "na"}
)


def escape_control_characters(text: str) -> str:
    """Replace control characters with escape sequences, so that a terminal prints them as text."""
    normalized = unicodedata.normalize("NFC", text)
    return _UNSAFE_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], normalized)


def render_message(message: str) -> str:
    """Return an error's or a note's message, with each `Parameter` written as a flag."""
    return message.render_parameters(_format_flag) if isinstance(message, Message) else message


def _format_flag(parameter: Parameter) -> str:
    name, value = parameter.name, parameter.value
    if name == "transform":
        return "--log"
    if name not in _FLAG_NAMES:
        return str(parameter)
    if isinstance(value, tuple | list):
        value = ",".join("" if entry is None else str(entry) for entry in value)
    return f"--{name}" if value is None else f"--{name} {'none' if value is False else value}"


def can_encode(text: str) -> bool:
    """Return whether the encoding of standard output can represent `text`."""
    encoding = sys.stdout.encoding or "ascii"
    return text.encode(encoding, "replace").decode(encoding) == text


def print_line(line: str = "", *, bold: bool = False, to_stderr: bool = False) -> bool:
    """Print one escaped line. Return False if this reveals that the reader has closed the pipe.

    `bold` applies only on a terminal, and not if NO_COLOR is set.
    """
    return print_lines([line], bold=bold, to_stderr=to_stderr)


def print_lines(lines: list[str], *, bold: bool = False, to_stderr: bool = False) -> bool:
    """Print each of `lines` as `print_line` does, in one write."""
    stream = sys.stderr if to_stderr else sys.stdout
    encoding, text = stream.encoding or "ascii", "\n".join(map(escape_control_characters, lines))
    text = text.encode(encoding, "backslashreplace").decode(encoding)
    if bold and not os.environ.get("NO_COLOR"):
        text = click.style(text, bold=True)
    try:
        click.echo(text, err=to_stderr)
    except BrokenPipeError:
        discard_output(stream)
        return False
    return True


def discard_output(stream: IO[Any]) -> None:
    """Redirect a closed pipe to the null device, so that later writes and flushes succeed."""
    null_descriptor = os.open(os.devnull, os.O_WRONLY)
    os.dup2(null_descriptor, stream.fileno())
    os.close(null_descriptor)


@contextmanager
def report_errors() -> Iterator[None]:
    """Exit with one message on invalid input. SIGINT and SIGTERM unwind, removing partial files."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    previous_handler = None
    if is_main_thread:
        previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except BrokenPipeError:
        raise  # click exits without a message
    except (BandwiseError, ImportError) as error:
        message = error.message if isinstance(error, BandwiseError) else str(error)
        print_line(f"Error: {render_message(message)}", to_stderr=True)
        sys.exit(1)
    except OSError as error:
        prefix = f"{error.filename}: " if error.filename else ""
        print_line(f"Error: {prefix}{error.strerror or error}.", to_stderr=True)
        sys.exit(1)
    except KeyboardInterrupt:
        print_line("Interrupted.", to_stderr=True)
        sys.exit(128 + signal.SIGINT)
    finally:
        if previous_handler is not None:
            signal.signal(signal.SIGTERM, previous_handler)
