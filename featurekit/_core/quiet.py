"""Silencing a decoder's warnings in one thread.

``warnings.catch_warnings`` swaps the filters of the whole process. With several threads decoding,
one would undo another's, and pydicom's warnings quote the header.
"""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any

_silenced = ContextVar[tuple[type[Warning], ...]]("silenced", default=())
_lock = threading.Lock()


class _WhateverIsSilenced(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return issubclass(category, _silenced.get())


class _Silenced(Warning, metaclass=_WhateverIsSilenced):
    """As a filter's category, it matches no warning that is raised outside `quietly`."""


def silence_at_source(module: Any) -> None:
    """Have `quietly` stop this module's warnings before any filter sees them.

    The user's code may put a filter of its own first while another thread is decoding.
    """

    def warn(message: str, category: type[Warning] | None = None, stacklevel: int = 1) -> None:
        if not issubclass(category or UserWarning, _Silenced):
            warnings.warn(message, category, stacklevel + 1)

    module.warnings = SimpleNamespace(**vars(warnings) | {"warn": warn})


@contextmanager
def quietly(category: type[Warning] = UserWarning) -> Iterator[None]:
    """Ignore the warnings of this category that the block raises."""
    with _lock:
        is_first_filter = bool(warnings.filters) and warnings.filters[0][2] is _Silenced
        if not is_first_filter:
            warnings.filterwarnings("ignore", category=_Silenced)
    token = _silenced.set((*_silenced.get(), category))
    try:
        yield
    finally:
        _silenced.reset(token)
