"""Helper processes, for calls that hold Python's interpreter lock. See `in_a_process`.

A thread talks to its helper through a pipe of their own. An executor would pass each call through
two more threads, which takes half as long as to outline a lesion.
"""

import importlib
import importlib.util
import multiprocessing
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from joblib.externals.loky.backend import get_context

from featurekit._core.singletons import OnePerProcess

Result = TypeVar("Result")

_SECONDS_ALONE = 0.5  # Less work than this would not repay starting processes.
_IDLE_SECONDS = 10  # After which a process ends, and frees its memory.
_ENVIRONMENT = {
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    "MALLOC_TOP_PAD_": str(2**23),  # Or glibc returns each slice's memory, and has to ask again.
}
# Their ``__init__`` imports much that a helper has no use for, which would triple its start and
# double its memory. So what a helper runs must import their modules, not their names.
_BARE_PACKAGES = [
    f"featurekit.{name}" for name in ("cli", "datasets", "extractors", "preprocessing")
]


def call(function: Callable[..., Result], arguments: tuple[Any, ...], count: int) -> Result:
    """Run it in a helper that is free, or else here. Lasting work starts ``count`` helpers."""
    pool = _POOL.get()
    with suppress(_NoAnswer):
        return pool.call(function, arguments)
    return pool.call_here(function, arguments, count)


class _NoAnswer(Exception):
    """No helper is free, or it has ended, or the call raised an error, as it will again here."""


class _Pool:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._processes: list[Any] = []
        self._starting: list[Connection] = []
        self._free: list[Connection] = []
        self._turn = threading.RLock()  # Two threads would only fight for the interpreter.
        self._seconds_alone = self._last_call = 0.0

    def call_here(
        self, function: Callable[..., Result], arguments: tuple[Any, ...], count: int
    ) -> Result:
        with self._turn:
            start = time.perf_counter()
            if start - self._last_call > _IDLE_SECONDS:
                self._seconds_alone = 0
            result = function(*arguments)
            self._last_call = time.perf_counter()
            self._seconds_alone += self._last_call - start
            is_worker = multiprocessing.parent_process() is not None  # Its work is shared already.
            if self._seconds_alone > _SECONDS_ALONE and not is_worker:
                self._seconds_alone = 0
                with suppress(OSError):  # The system allows no more processes.
                    self.grow(count, function.__module__)
        return result

    def grow(self, count: int, module: str) -> None:
        """Helpers start afresh, since JAX hangs after a fork, and do not run the user's script."""
        context = get_context("loky")
        self._processes = [process for process in self._processes if process.is_alive()]
        while len(self._processes) < count:
            ours, theirs = context.Pipe()
            process = context.Process(
                target=_serve, args=(theirs, module), daemon=True, env=_ENVIRONMENT
            )
            with theirs:
                process.start()
            self._processes.append(process)
            with self._lock:
                self._starting.append(ours)

    def call(self, function: Callable[..., Result], arguments: tuple[Any, ...]) -> Result:
        pipe = self._take()
        try:
            pipe.send((function, arguments))
            answers = pipe.recv()
        except (EOFError, OSError):
            pipe.close()
            raise _NoAnswer from None
        with self._lock:
            self._free.append(pipe)
        if not answers:
            raise _NoAnswer
        return answers[0]

    def _take(self) -> Connection:
        with self._lock:
            for pipe in [pipe for pipe in self._starting if pipe.poll()]:
                self._starting.remove(pipe)
                with suppress(EOFError, OSError):
                    pipe.recv()
                    self._free.append(pipe)
            if not self._free:
                raise _NoAnswer
            return self._free.pop()


_POOL = OnePerProcess(_Pool)


def _serve(pipe: Connection, module: str) -> None:
    """A helper's life. It answers each call with a list of the result, or with an empty one."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # It ends with its parent.
    for name in _BARE_PACKAGES:
        spec = importlib.util.find_spec(name)
        assert spec is not None
        sys.modules.setdefault(name, importlib.util.module_from_spec(spec))
    importlib.import_module(module)
    with suppress(EOFError, OSError):
        pipe.send("ready")
        while pipe.poll(_IDLE_SECONDS):
            answers = []
            function, arguments = pipe.recv()
            with suppress(Exception):
                answers.append(function(*arguments))
            pipe.send(answers)
