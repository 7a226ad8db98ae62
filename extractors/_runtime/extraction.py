"""The extraction loop: prepared images in, one vector each out."""

from __future__ import annotations

import functools
import itertools
import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import joblib
import numpy as np

from featurekit._core.devices import jit
from featurekit._core.images import Images, Slice
from featurekit._core.messages import Message, log
from featurekit._core.parallel import prefetch
from featurekit._core.pixels import resize
from featurekit.extractors._runtime import device

if TYPE_CHECKING:
    from flax import nnx


Inputs = tuple[np.ndarray, ...]
Forward = Callable[..., Any]
Loaded = TypeVar("Loaded")

_MAX_LOADED = 4
_loaded: dict[Hashable, Any] = {}
_loading = threading.Lock()


def load_once(key: Hashable, load: Callable[[], Loaded]) -> Loaded:
    """Keep the networks last used on the device, so that folds and shards share one copy."""
    with _loading:
        _loaded[key] = _loaded.pop(key) if key in _loaded else load()
        if len(_loaded) > _MAX_LOADED:
            del _loaded[next(iter(_loaded))]
        return _loaded[key]


def compile_module(module: nnx.Module) -> Forward:
    """A function that applies ``module`` and joins its outputs side by side.

    Modules that differ only in their weights share a compiled program.
    """
    from flax import nnx

    graph, state = nnx.split(module)
    return functools.partial(_compiled(), graph, device.replicate(state))


@functools.cache
def _compiled() -> Forward:
    import jax
    from flax import nnx

    def apply(graph: nnx.GraphDef, state: nnx.State, *inputs: jax.Array) -> jax.Array:
        with jax.default_matmul_precision("highest"):  # A GPU would round float32 to TF32.
            outputs = nnx.merge(graph, state)(*inputs)
        return jax.numpy.hstack(jax.tree.leaves(outputs), dtype=np.float32)

    return jit(apply, static_argnums=0)


def run_batches(
    forward: Forward, inputs: Iterable[Inputs], batch_size: int
) -> Iterator[np.ndarray]:
    """Yield the output of ``forward``, a program of JAX, for each image's inputs, in order.

    Three batches are under way at once: one is being prepared and sent, one waits on the device,
    and one runs. If the device runs out of memory, the batch is halved for the rest of the run.
    """
    rows = full_rows = device.round_up(batch_size)

    # Where one of these steps finds no room it gives None, and the batch is run in parts.
    def send(batch: Inputs) -> tuple[Inputs, Inputs | None]:
        with device.unless_out_of_memory():
            if rows == full_rows:
                return batch, device.shard(batch, full_rows)
        return batch, None

    def start(batch: Inputs, sent: Inputs | None) -> tuple[Inputs, Any]:
        with device.unless_out_of_memory():
            if sent is not None:
                return batch, forward(*sent)
        return batch, None

    def finish(batch: Inputs, output: Any) -> np.ndarray:
        with device.unless_out_of_memory():
            if output is not None:
                return np.asarray(output, np.float32)[: len(batch[0])]
        return in_parts(batch)

    def in_parts(batch: Inputs) -> np.ndarray:
        """Run a batch for which there was no room, one part after another."""
        nonlocal rows
        try:
            starts = range(0, len(batch[0]), rows)
            parts = (tuple(array[at : at + rows] for array in batch) for at in starts)
            outputs = [np.asarray(forward(*device.shard(part, rows))) for part in parts]
        except Exception as error:
            if not device.is_out_of_memory(error) or rows == device.round_up(1):
                raise
            rows = device.round_up(rows // 2)
            note_smaller_batches(rows)
            return in_parts(batch)
        return np.concatenate(outputs, dtype=np.float32)[: len(batch[0])]

    sent_batches = prefetch(map(send, batches(inputs, full_rows)))
    for batch, output in device.one_ahead(itertools.starmap(start, sent_batches)):
        yield from finish(batch, output)


def note_smaller_batches(rows: int) -> None:
    text = f"The device ran out of memory; going on with batches of {rows}."
    log(Message("out_of_memory", "note", text))


def batches(inputs: Iterable[Inputs], rows: int) -> Iterator[Inputs]:
    """Stack the inputs of up to ``rows`` images at a time. Another shape starts another batch."""
    for _, alike in itertools.groupby(inputs, lambda parts: parts[0].shape):
        while batch := list(itertools.islice(alike, rows)):
            yield tuple(map(np.stack, zip(*batch, strict=True)))


def resized(images: Images, size: int | tuple[int, ...]) -> Iterator[Inputs]:
    """Each image at a network's size, as its only input."""
    return images.each(lambda item: (resize(item.load(), size),))


def mean_over_planes(
    run: Callable[[Iterable[Inputs]], Iterator[np.ndarray]],
    images: Images,
    size: int | tuple[int, ...],
) -> Iterator[np.ndarray]:
    """Yield the mean of ``run``'s vectors for each image's planes, of which it may have any number.

    ``run`` gets all planes as one stream, so that its batches are full and of one shape.
    """
    counts: deque[int] = deque()

    def planes_of(item: Slice) -> list[Inputs]:
        return [(resize(plane, size),) for plane in item.planes()]

    def inputs() -> Iterator[Inputs]:
        for planes in images.each(planes_of):
            counts.append(len(planes))
            yield from planes

    vectors = run(inputs())
    for first in vectors:
        others = list(itertools.islice(vectors, counts.popleft() - 1))
        yield np.mean([first, *others], axis=0) if others else first


def run_shards(
    compute: Callable[[Images], Iterable[np.ndarray]], images: Images, n_jobs: int | None
) -> Iterator[np.ndarray]:
    """``compute(images)``, in shards on joblib's workers if ``n_jobs`` or its backend asks."""
    workers = joblib.effective_n_jobs(n_jobs)
    if workers == 1:
        yield from compute(images)
        return
    backend, _ = joblib.parallel.get_active_backend()
    forks = isinstance(backend, joblib.parallel.MultiprocessingBackend)  # JAX hangs after a fork.
    size = min(128, -(-len(images) // workers))
    parallel = joblib.Parallel(workers, backend="loky" if forks else None, return_as="generator")
    for shard in parallel(
        joblib.delayed(_run_shard)(compute, images[start : start + size])
        for start in range(0, len(images), size)
    ):
        yield from shard


def _run_shard(compute: Callable[[Images], Iterable[np.ndarray]], images: Images) -> np.ndarray:
    return np.stack(list(compute(images)))
