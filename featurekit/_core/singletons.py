"""Objects of which each process has its own."""

import os
from collections.abc import Callable
from typing import Generic, TypeVar

Value = TypeVar("Value")


class OnePerProcess(Generic[Value]):
    """Made on first use, and made again in a forked child, which would share its files or pipes."""

    def __init__(self, make: Callable[[], Value]) -> None:
        self._make = make
        self._values: dict[int, Value] = {}

    def get(self) -> Value:
        value = self._values.get(os.getpid())
        if value is None:  # If two threads make one, both take the first.
            value = self._values.setdefault(os.getpid(), self._make())
        return value

    def drop(self) -> None:
        self._values.pop(os.getpid(), None)
