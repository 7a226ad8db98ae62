"""What a reader assumed or warned of, on its way to the terminal and to ``settings["assumed"]``."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from featurekit._core.text import listing

Arguments = ParamSpec("Arguments")
Data = TypeVar("Data")

_GATHERING = ContextVar[tuple[list[str], bool] | None]("gathering", default=None)


def note(sentence: str, where: object = "") -> None:
    """Warn of something, and keep the sentence with the data that are being read.

    It reaches results and model files. So paths and ids go in ``where``, which is only logged.
    """
    notes, is_quiet = _GATHERING.get() or ([], False)
    notes.append(sentence)
    if not is_quiet:
        logging.getLogger("featurekit").warning("%s", f"{where}: {sentence}" if where else sentence)


def note_by_row(notes: Iterable[tuple[int, str]]) -> None:
    """Note each sentence once, with the manifest's rows that gave it. 0 stands for no row."""
    rows = defaultdict[str, list[int]](list)
    for row, sentence in dict.fromkeys(notes):
        rows[sentence] += [row] if row else []
    for sentence, own in rows.items():
        which = f" See {'rows' if own[1:] else 'row'} {listing(sorted(own), 5)}." if own else ""
        note(sentence + which)


@contextmanager
def gathering(*, quiet: bool) -> Iterator[list[str]]:
    """The sentences that are noted meanwhile. With ``quiet``, they are not logged."""
    notes: list[str] = []
    token = _GATHERING.set((notes, quiet))
    try:
        yield notes
    finally:
        _GATHERING.reset(token)


def keeps_notes(reader: Callable[Arguments, Data]) -> Callable[Arguments, Data]:
    """Add what ``reader`` notes to the settings of the data that it returns."""

    @wraps(reader)
    def read(*args: Arguments.args, **options: Arguments.kwargs) -> Data:
        with gathering(quiet=False) as notes:
            data: Any = reader(*args, **options)
        assumed = list(dict.fromkeys([*notes, *data.settings.get("assumed", [])]))
        return replace(data, settings=data.settings | {"assumed": assumed}) if notes else data

    return read
