"""What has been decoded or prepared once, in nameless temporary files that end with the process.

The operating system holds such a file in memory while there is room, and gives the room back when
a program needs it. What is read is always a copy, which the caller may change.
"""

import os
import pickle
import shutil
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from typing import Any, TypeVar

from featurekit._core.files import writing
from featurekit._core.singletons import OnePerProcess

Value = TypeVar("Value")

# Prepared images take no more than this, nor more than a quarter of the free space.
_MOST_BYTES, _MOST_VALUES = 4 * 2**30, 250_000
_DISUSE_SECONDS = 300  # A full spool that has been of no use for this long makes way for new work.


class _Spool:
    """Values by key, for any number of threads."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._places: dict[Hashable, tuple[int, int]] = {}
        self._lock = threading.Lock()
        self._key_locks: Any = weakref.WeakValueDictionary()
        self._room = min(_MOST_BYTES, shutil.disk_usage(tempfile.gettempdir()).free // 4)
        self.last_used = time.monotonic()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._places

    def __getitem__(self, key: Hashable) -> Any:
        offset, size = self._places[key]
        with self._lock:
            self._file.seek(offset)
            content = self._file.read(size)
        self.last_used = time.monotonic()
        return pickle.loads(content)

    def __setitem__(self, key: Hashable, value: Any) -> None:
        content = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        with self._lock, writing(tempfile.gettempdir()):
            offset = self._file.seek(0, os.SEEK_END)
            unwritten = memoryview(content)
            while unwritten:
                unwritten = unwritten[self._file.write(unwritten) :]
            self._places[key] = offset, len(content)
            self._room -= len(content)
        self.last_used = time.monotonic()

    @property
    def is_full(self) -> bool:
        return self._room <= 0 or len(self._places) >= _MOST_VALUES

    def making(self, key: Hashable) -> threading.RLock:
        """A lock for this key alone, so that one thread makes its value and the others wait."""
        with self._lock:
            return self._key_locks.setdefault(key, threading.RLock())


_VOLUMES, _PREPARED = OnePerProcess(_Spool), OnePerProcess(_Spool)


def spooled(
    whole: Hashable, part: Hashable, decode: Callable[[], Iterable[tuple[Hashable, Value]]]
) -> Value:
    """One part of ``whole``. The first time, ``decode`` yields all parts, with their keys.

    These are kept without a limit. A compressed volume can only be decoded from its start, and
    training asks for its slices in random order.
    """
    spool = _VOLUMES.get()
    if (whole, part) not in spool:
        with spool.making(whole):
            if (whole, part) not in spool:
                for key, value in decode():
                    spool[whole, key] = value
    return spool[whole, part]


def add_part(whole: Hashable, part: Hashable, value: Any) -> None:
    """Give `spooled` a part that was decoded elsewhere."""
    spool = _VOLUMES.get()
    if (whole, part) not in spool:
        spool[whole, part] = value


def prepared(key: Hashable, prepare: Callable[[], Value]) -> Value:
    """``prepare()``, or what it gave before. ``key`` must stand for all that it depends on."""
    value = recall(key)
    if value is None:
        value = prepare()
        keep(key, value)
    return value


def recall(key: Hashable) -> Any:
    """What was kept under ``key``, or None."""
    try:
        return _PREPARED.get()[key]
    except (KeyError, OSError):
        return None


def keep(key: Hashable, value: Any) -> None:
    """Keep a value that can be made again, if there is room.

    Nothing is pushed out for it. A run goes through its images in order, so each would be pushed
    out just before it is needed again.
    """
    with suppress(OSError):
        spool = _PREPARED.get()
        if spool.is_full and time.monotonic() - spool.last_used > _DISUSE_SECONDS:
            forget()
        elif not spool.is_full and key not in spool:
            spool[key] = value


def forget() -> None:
    """Drop all that `keep` has kept."""
    _PREPARED.drop()
