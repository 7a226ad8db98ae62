"""Writing to a terminal. Whatever a user's file holds is shown as text, on any console."""

import io
import logging
import re
import shlex
import sys
from collections.abc import Iterable
from pathlib import Path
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


def short_names(paths: Iterable[str]) -> dict[str, str]:
    """For each path, its end: the file's name, and as many folders as tell the paths apart."""
    parts = {path: Path(path).parts for path in paths}
    names = {}
    for depth in range(1, max(map(len, parts.values())) + 1):
        names = {path: str(Path(*each[-depth:])) for path, each in parts.items()}
        if len(set(names.values())) == len(names):
            break
    return names


def say(text: Any = "") -> None:
    print(printable(text))


class PrintableFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


class OnlyOnce(logging.Filter):
    """Every fold says the same things, and once a run is enough."""

    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        text = record.getMessage()
        is_new = text not in self._said
        self._said.add(text)
        return is_new


def spell_out_what_cannot_be_encoded() -> None:
    """Let a console with a small character set show any label."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
