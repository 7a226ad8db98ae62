"""Work on each image, spread over the cores.

`in_parallel` runs it on threads, which is enough for decoding, OpenCV and SciPy. Measuring a
lesion takes many small steps that hold Python's interpreter lock, so a thread passes such a call
to `in_a_process`. Neither changes a value or the order of the results.
"""

import contextvars
import functools
import itertools
import multiprocessing
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import joblib
from threadpoolctl import ThreadpoolController

from featurekit._core.helpers import Helpers

Item = TypeVar("Item")
Result = TypeVar("Result")

# Quick items go to a thread in chunks, which grow until one takes this long.
_CHUNK_SECONDS, _LARGEST_CHUNK = 0.01, 32

_cores_of_task = contextvars.ContextVar[int | None]("cores_of_task", default=None)
_current_job = contextvars.ContextVar["_Job | None"]("current_job", default=None)


def cores() -> int:
    """How many cores the caller may use: those of the process, within its container's quota.

    A task of `in_parallel`, or a worker of joblib, has only its share of them.
    """
    share = _cores_of_task.get()
    if share is not None:
        return share
    share_of_worker = os.environ.get("OMP_NUM_THREADS", "")
    is_worker = multiprocessing.current_process().name.startswith("LokyProcess")
    return int(share_of_worker) if is_worker and share_of_worker.isdecimal() else joblib.cpu_count()


def in_parallel(
    function: Callable[[Item], Result], items: Iterable[Item], *, at_most: int | None = None
) -> Iterator[Result]:
    """Yield ``function(item)`` for each item, in order, as ``map`` would.

    The threads work only a few chunks ahead of the caller, so memory is bounded. Large items may
    be limited to ``at_most`` at once. Each then has its share of the cores for calls of its own.
    """
    available = cores()
    n_threads = available if at_most is None else min(available, at_most)
    remaining = iter(items)
    first_two = list(itertools.islice(remaining, 2))
    remaining = itertools.chain(first_two, remaining)
    if n_threads < 2 or len(first_two) < 2:
        yield from map(function, remaining)
        return

    job = _Job(function, n_threads, available // n_threads)
    pool = ThreadPoolExecutor(n_threads, "featurekit")
    pending: deque[Future[list[Result]]] = deque()
    try:
        while chunk := list(itertools.islice(remaining, job.chunk_size)):
            pending.append(pool.submit(contextvars.copy_context().run, job.run, chunk))
            if len(pending) > 2 * n_threads:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def attempts(
    function: Callable[[Item], Result], items: Iterable[Item], *, at_most: int | None = None
) -> Iterator[Future[Result]]:
    """As `in_parallel`, but an error ends nothing: that item's ``result()`` raises it."""

    def attempt(item: Item) -> Future[Result]:
        outcome: Future[Result] = Future()
        try:
            outcome.set_result(function(item))
        except Exception as error:
            outcome.set_exception(error)
        return outcome

    return in_parallel(attempt, items, at_most=at_most)


def in_a_process(function: Callable[..., Result], *arguments: Any) -> Result:
    """``function(*arguments)``, in a helper process if a long `in_parallel` is the caller.

    It must be a module's function that depends on its arguments alone, and tells no message.
    """
    job = _current_job.get()
    return function(*arguments) if job is None else job.helpers.call(function, arguments)


def prefetch(items: Iterable[Item]) -> Iterator[Item]:
    """Produce the next item in a thread while the caller works on this one."""
    source, end = iter(items), object()
    advance: Any = functools.partial(contextvars.copy_context().run, lambda: next(source, end))
    with ThreadPoolExecutor(1, "featurekit") as thread:
        pending = thread.submit(advance)
        while (item := pending.result()) is not end:
            pending = thread.submit(advance)
            yield item


class _Job:
    """What the threads of one `in_parallel` share."""

    def __init__(self, function: Callable[[Any], Any], n_threads: int, cores_each: int) -> None:
        self.function, self.cores_each = function, cores_each
        self.chunk_size = 1
        self.helpers, self.blas = Helpers(n_threads - 1), _blas(os.getpid())

    def run(self, chunk: list[Any]) -> list[Any]:
        _cores_of_task.set(self.cores_each)
        _current_job.set(self)
        start = time.perf_counter()
        with self.blas.on_one_thread():
            results = list(map(self.function, chunk))
        seconds_each = max(time.perf_counter() - start, 1e-6) / len(chunk)
        suitable = max(1, int(_CHUNK_SECONDS / seconds_each))
        self.chunk_size = min(suitable, 2 * len(chunk), _LARGEST_CHUNK)
        return results


class _Blas:
    """OpenBLAS has one count of threads for the whole process: 1 while any chunk is running.

    threadpoolctl lets only the thread that set a limit lift it, so a keeper does both.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._n_running = 0
        self._libraries = ThreadpoolController().select(user_api="blas")
        self._keeper = ThreadPoolExecutor(1, "featurekit-blas")
        self._limits = ExitStack()

    @contextmanager
    def on_one_thread(self) -> Iterator[None]:
        with self._lock:
            if not self._n_running:
                self._keeper.submit(self._limit).result()
            self._n_running += 1
        try:
            yield
        finally:
            with self._lock:
                self._n_running -= 1
                if not self._n_running:
                    self._keeper.submit(self._limits.close).result()

    def _limit(self) -> None:
        self._limits.enter_context(self._libraries.limit(limits=1))


@functools.cache
def _blas(process: int) -> _Blas:
    """One for each process, since a forked child has no keeper."""
    return _Blas()
