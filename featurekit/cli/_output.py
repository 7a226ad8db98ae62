"""Writing to a terminal. Whatever a user's file holds is shown as text, on any console."""

import io
import logging
import re
import shlex
import sys
from typing import Any

# Control characters but the line feed, and those that reverse the direction of writing.
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# The options whose flags are not simply their names in Python.
_FLAGS = {"n_folds": "folds", "class_map": "map-class", "augmenter": "copies"}


def as_flag(name: str, value: Any) -> str:
    """A parameter of the library, as it is given to the command."""
    flag = f"--{_FLAGS.get(name, name.replace('_', '-'))}"
    if isinstance(value, dict):
        return " ".join(f"{flag} {shlex.quote(f'{old}={new}')}" for old, new in value.items())
    if isinstance(value, list):
        value = shlex.quote(",".join(map(str, value)))
    return flag if value in (None, True) else f"{flag} {value}"


def printable(text: Any) -> str:
    """``text`` with its control characters spelled out, as in ``\\x1b``."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], str(text))


def say(text: Any = "") -> None:
    print(printable(text))


class PrintableFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


class NotTwiceInARow(logging.Filter):
    """Folds say the same thing one after another, and once is enough."""

    _last = ""

    def filter(self, record: logging.LogRecord) -> bool:
        before, self._last = self._last, record.getMessage()
        return self._last != before


def spell_out_what_cannot_be_encoded() -> None:
    """Let a console with a small character set show any label."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
