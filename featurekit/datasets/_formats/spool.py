"""Parts of decoded volumes, in a nameless temporary file that ends with the process.

A compressed volume can only be decoded from its start, training asks for its slices in random
order, and memory would not hold them all.
"""

import atexit
import os
import pickle
import tempfile
import threading
from collections.abc import Callable, Hashable, Iterable
from functools import cache
from typing import TypeVar

from featurekit._core.files import writing

Part = TypeVar("Part")


class _Spool:
    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        self.offsets: dict[Hashable, int] = {}
        self.lock = threading.RLock()
        atexit.register(self.file.close)


@cache
def _spool(process: int) -> _Spool:
    """One for each process, since a forked child would share the file's position."""
    return _Spool()


def spooled(
    whole: Hashable, part: Hashable, decode: Callable[[], Iterable[tuple[Hashable, Part]]]
) -> Part:
    """One part of ``whole``. The first time, ``decode`` yields all parts, with their keys."""
    spool = _spool(os.getpid())
    with spool.lock:
        if (whole, part) not in spool.offsets:
            for key, value in decode():
                with writing(tempfile.gettempdir()):
                    offset = spool.file.seek(0, os.SEEK_END)
                    pickle.dump(value, spool.file)
                    spool.file.flush()
                spool.offsets[whole, key] = offset
        spool.file.seek(spool.offsets[whole, part])
        return pickle.load(spool.file)
