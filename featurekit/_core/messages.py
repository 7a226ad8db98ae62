"""Messages: all that featurekit tells its user beside the figures.

Code goes by a message's ``code`` and ``level``. Its text is for people, and may change.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import wraps
from typing import Any, Literal, ParamSpec, TypeVar

from featurekit._core.text import listing

Level = Literal["result", "warning", "note"]
Arguments = ParamSpec("Arguments")
Data = TypeVar("Data")


@dataclass(frozen=True)
class Message:
    """One thing that a reader, an audit, an evaluation or a model has to say.

    Attributes
    ----------
    code : str
        Which kind of message it is, such as ``"exact_duplicates"``. Codes stay the same from
        release to release.
    level : {"result", "warning", "note"}
        A result states what was found. A warning is a reason to doubt it. A note is worth knowing,
        and casts no doubt.
    text : str
        The message in words.
    rows : list of int
        The places, in the data, of the rows that it is about, where it names some.
    count : int
        Where rows were left out, how many.
    """

    code: str
    level: Level
    text: str
    rows: list[int] = field(default_factory=list, hash=False)
    count: int = 0

    def __str__(self) -> str:
        return self.text if self.level == "result" else f"{self.level.capitalize()}: {self.text}"


def texts(messages: Iterable[Message], level: Level) -> list[str]:
    """The texts of the messages of one level."""
    return [message.text for message in messages if message.level == level]


def distinct(messages: Iterable[Message]) -> list[Message]:
    """The messages in their order, each once."""
    return list(dict.fromkeys(messages))


def pointing_to_flags(messages: Iterable[Message], file: object) -> Iterator[Message]:
    """The messages, of which the one that counts flagged rows now names the file that has them."""
    for message in messages:
        if message.code == "flagged_rows":
            message = replace(message, text=f"{message.text} See {file}.")
        yield message


@dataclass
class _Collector:
    messages: list[Message]
    is_quiet: bool


_COLLECTOR = ContextVar[_Collector | None]("collector", default=None)


def log(message: Message, where: object = "") -> None:
    """Show a message through the logger ``featurekit``, whose record gets its ``code``."""
    text = f"{message.text} ({where})" if where else message.text
    logging.getLogger("featurekit").warning("%s", text, extra={"code": message.code})


def tell(message: Message, where: object = "") -> None:
    """Log a message, and keep it with the data that are being read.

    What is kept reaches results and model files. So paths and ids go in ``where``, which is only
    logged.
    """
    collector = _COLLECTOR.get()
    if collector is not None:
        collector.messages.append(message)
    if collector is None or not collector.is_quiet:
        log(message, where)


def note(code: str, text: str, where: object = "", count: int = 0) -> None:
    """`tell` a note."""
    tell(Message(code, "note", text, count=count), where)


def warn(code: str, text: str, where: object = "") -> None:
    """`tell` a warning."""
    tell(Message(code, "warning", text), where)


def tell_by_row(messages: Iterable[tuple[int, Message]]) -> None:
    """`tell` each message once, with the manifest's rows that gave it. Row 0 stands for none."""
    rows_of = defaultdict[Message, set[int]](set)
    for row, message in messages:
        rows_of[message].add(row)
    for message, rows in rows_of.items():
        numbers = sorted(rows - {0})
        if numbers:
            noun = "rows" if len(numbers) > 1 else "row"
            message = replace(message, text=f"{message.text} See {noun} {listing(numbers, 5)}.")
        tell(message)


@contextmanager
def collecting(*, quiet: bool) -> Iterator[list[Message]]:
    """Collect the messages that are told meanwhile. With ``quiet``, they are not logged."""
    collector = _Collector([], quiet)
    token = _COLLECTOR.set(collector)
    try:
        yield collector.messages
    finally:
        _COLLECTOR.reset(token)


def keeps_messages(reader: Callable[Arguments, Data]) -> Callable[Arguments, Data]:
    """Add what ``reader`` tells to the ``messages`` of the data that it returns."""

    @wraps(reader)
    def read(*args: Arguments.args, **options: Arguments.kwargs) -> Data:
        with collecting(quiet=False) as messages:
            data: Any = reader(*args, **options)
        if not messages:
            return data
        return replace(data, messages=distinct([*messages, *data.messages]))

    return read
