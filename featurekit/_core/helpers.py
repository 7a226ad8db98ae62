"""Helper processes, for calls that hold Python's interpreter lock. See `in_a_process`."""

import functools
import importlib
import importlib.util
import multiprocessing
import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from joblib.externals import loky

Result = TypeVar("Result")

# A job shorter than the first would not repay starting the processes, nor one shorter than the
# second sending work to those that are running.
_SECONDS_ALONE, _SECONDS_BESIDE_OTHERS = 0.7, 0.05
_IDLE_SECONDS = 10  # After which a process ends, and frees its memory.
# Their ``__init__`` imports scikit-learn, which a helper has no use for, and which would triple its
# start and double its memory. So what a helper runs must import their modules, not their names.
_BARE_PACKAGES = ("featurekit.preprocessing", "featurekit.extractors")


class Helpers:
    """Shares one job's calls between this process and, once it has lasted, ``count`` others."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._turn = threading.Lock()  # Two threads would only fight for the interpreter.
        self._seconds_alone = 0.0
        self._starts: list[Future] = []

    def call(self, function: Callable[..., Result], arguments: tuple[Any, ...]) -> Result:
        """Run it here if no other thread is doing so, and else in a process that is ready."""
        is_ready = bool(self._starts) and all(start.done() for start in self._starts)
        if not self._turn.acquire(blocking=not is_ready):
            try:
                return self._pool.submit(function, *arguments).result()
            except loky.BrokenProcessPool:  # One was killed, perhaps for want of memory.
                _pool.cache_clear()
                self._turn.acquire()
        try:
            start = time.perf_counter()
            result = function(*arguments)
            self._seconds_alone += time.perf_counter() - start
            if not self._starts and self._seconds_alone > _patience():
                self._start(function.__module__)
            return result
        finally:
            self._turn.release()

    def _start(self, module: str) -> None:
        if multiprocessing.parent_process() is not None:  # The work is shared out already.
            return
        try:
            self._pool = _pool(os.getpid(), self._count)
            self._starts = [self._pool.submit(_import, module) for _ in range(self._count)]
        except (loky.BrokenProcessPool, OSError):
            _pool.cache_clear()
            self._seconds_alone = 0


@functools.cache
def _pool(process: int, count: int) -> loky.ProcessPoolExecutor:
    """They are started afresh, since JAX hangs after a fork. joblib's own pool is left alone."""
    one_thread = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    return loky.ProcessPoolExecutor(
        count, timeout=_IDLE_SECONDS, initializer=_leave_packages_bare, env=one_thread
    )


def _patience() -> float:
    are_running = _pool.cache_info().currsize and multiprocessing.active_children()
    return _SECONDS_BESIDE_OTHERS if are_running else _SECONDS_ALONE


def _leave_packages_bare() -> None:
    for name in _BARE_PACKAGES:
        spec = importlib.util.find_spec(name)
        assert spec is not None
        sys.modules.setdefault(name, importlib.util.module_from_spec(spec))


def _import(module: str) -> None:
    importlib.import_module(module)
