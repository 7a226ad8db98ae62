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
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple, TypeVar

import joblib
from threadpoolctl import ThreadpoolController

from featurekit._core import helpers

Item = TypeVar("Item")
Result = TypeVar("Result")

# Quick items go to a thread in chunks, which grow until one takes this long.
_CHUNK_SECONDS, _LARGEST_CHUNK = 0.01, 32

_cores_of_task = contextvars.ContextVar[int | None]("cores_of_task", default=None)
_threads_of_job = contextvars.ContextVar("threads_of_job", default=0)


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
    be limited to ``at_most`` at once, or to one if that is 0. Each then has its share of the cores
    for calls of its own.
    """
    available = cores()
    n_threads = available if at_most is None else min(available, at_most)
    remaining = iter(items)
    first_two = list(itertools.islice(remaining, 2))
    remaining = itertools.chain(first_two, remaining)
    if n_threads < 2 or len(first_two) < 2:
        yield from map(function, remaining)
        return

    if threading.current_thread() is threading.main_thread():
        _blas()  # To list the libraries while a thread loads one can hang.
    job = _Job(function, n_threads, available // n_threads)
    pending: deque[Future[_Done]] = deque()
    with _threads(n_threads) as start:
        try:
            while chunk := list(itertools.islice(remaining, job.chunk_size)):
                pending.append(start(contextvars.copy_context().run, job.run, chunk))
                if len(pending) > 2 * n_threads:
                    yield from _results(pending.popleft())
            while pending:
                yield from _results(pending.popleft())
        finally:
            job.is_over = True


def attempts(
    function: Callable[[Item], Result], items: Iterable[Item], *, at_most: int | None = None
) -> Iterator[Future[Result]]:
    """As `in_parallel`, but an error ends nothing: that item's ``result()`` raises it."""
    return in_parallel(functools.partial(_attempt, function), items, at_most=at_most)


def in_a_process(function: Callable[..., Result], *arguments: Any) -> Result:
    """``function(*arguments)``, in a helper process if `in_parallel` has much of it to do.

    It must be a module's function that depends on its arguments alone, and tells no message.
    """
    n_threads = _threads_of_job.get()
    return helpers.call(function, arguments, n_threads) if n_threads else function(*arguments)


def prefetch(items: Iterable[Item]) -> Iterator[Item]:
    """Produce the next item in a thread while the caller works on this one."""
    source, end = iter(items), object()
    advance: Any = functools.partial(contextvars.copy_context().run, lambda: next(source, end))
    with _threads(1) as start:
        pending = start(advance)
        while (item := pending.result()) is not end:
            pending = start(advance)
            yield item


class _Done(NamedTuple):
    """A chunk's results, as far as any item that raised an error."""

    results: list[Any]
    error: Exception | None = None


class _Job:
    """What the threads of one `in_parallel` share."""

    def __init__(self, function: Callable[[Any], Any], n_threads: int, cores_each: int) -> None:
        self.function, self.n_threads, self.cores_each = function, n_threads, cores_each
        self.chunk_size = 1
        self.is_over = False

    def run(self, chunk: list[Any]) -> _Done:
        _cores_of_task.set(self.cores_each)
        _threads_of_job.set(self.n_threads)
        start, results = time.perf_counter(), []
        try:
            for item in itertools.takewhile(lambda _: not self.is_over, chunk):
                results.append(self.function(item))
        except Exception as error:
            return _Done(results, error)
        seconds_each = max(time.perf_counter() - start, 1e-6) / len(chunk)
        suitable = max(1, int(_CHUNK_SECONDS / seconds_each))
        self.chunk_size = min(suitable, 2 * len(chunk), _LARGEST_CHUNK)
        return _Done(results)


def _results(chunk: Future[_Done]) -> Iterator[Any]:
    """While the main thread waits, BLAS has one thread, since each core has a task already.

    That number is the whole process's. To change it while the user's code runs would upset theirs.
    """
    is_main = threading.current_thread() is threading.main_thread()
    with _blas().limit(limits=1) if is_main and not chunk.done() else nullcontext():
        results, error = chunk.result()
    yield from results
    if error is not None:
        raise error


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def _threads(count: int) -> Iterator[Callable[..., Future]]:
    """A function that starts a call on one of these threads. It is for use in a generator."""
    pool, waits = ThreadPoolExecutor(count, "featurekit"), True

    def start(function: Callable[..., Any], *arguments: Any) -> Future:
        try:
            return pool.submit(function, *arguments)
        except RuntimeError:  # The main script has ended, and Python starts no more work.
            return _attempt(function, *arguments)

    try:
        yield start
    except GeneratorExit:  # The garbage collector may close it while it holds any lock at all.
        waits = False
        raise
    finally:
        pool.shutdown(waits, cancel_futures=True)


def _attempt(function: Callable[..., Result], *arguments: Any) -> Future[Result]:
    outcome: Future[Result] = Future()
    try:
        outcome.set_result(function(*arguments))
    except Exception as error:
        outcome.set_exception(error)
    return outcome
