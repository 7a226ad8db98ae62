"""The extraction loop: prepared images in, one vector each out."""

from __future__ import annotations

import functools
import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import joblib
import numpy as np

from featurekit._core.images import Images
from featurekit._core.messages import Message, log
from featurekit.extractors._runtime import device

if TYPE_CHECKING:
    from flax import nnx


Inputs = tuple[np.ndarray, ...]
Forward = Callable[..., Any]

_MAX_LOADED = 4
_loaded: dict[str, Forward] = {}
_loading = threading.Lock()


def load_once(key: str, load: Callable[[], Forward]) -> Forward:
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

    return jax.jit(apply, static_argnums=0)


def run_batches(
    forward: Forward, inputs: Iterable[Inputs], batch_size: int
) -> Iterator[np.ndarray]:
    """Yield ``forward``'s output for each image's inputs, in order.

    The next batch is read while this one runs. If the device runs out of memory, the batch is
    halved for the rest of the run.
    """
    rows = device.round_up(batch_size)
    for batch in device.prefetch(_batches(iter(inputs), rows)):
        while len(batch[0]):
            part = tuple(array[:rows] for array in batch)
            try:
                output = np.asarray(forward(*device.shard(part, rows)), np.float32)
            except Exception as error:
                if not device.is_out_of_memory(error) or rows == device.round_up(1):
                    raise
                rows = device.round_up(rows // 2)
                text = f"The device ran out of memory; going on with batches of {rows}."
                log(Message("out_of_memory", "note", text))
            else:
                yield from output[: len(part[0])]
                batch = tuple(array[rows:] for array in batch)


def _batches(inputs: Iterator[Inputs], rows: int) -> Iterator[Inputs]:
    while batch := list(itertools.islice(inputs, rows)):
        yield tuple(map(np.stack, zip(*batch, strict=True)))


def mean_over_planes(
    run: Callable[[Iterable[np.ndarray]], Iterator[np.ndarray]], images: Images
) -> Iterator[np.ndarray]:
    """Yield the mean of ``run``'s vectors for each image's planes, of which it may have any number.

    ``run`` gets all planes as one stream, so that its batches are full and of one shape.
    """
    counts: deque[int] = deque()

    def pictures() -> Iterator[np.ndarray]:
        for item in images.slices:
            planes = item.planes()
            counts.append(len(planes))
            yield from planes

    vectors = run(pictures())
    for first in vectors:
        yield np.mean([first, *itertools.islice(vectors, counts.popleft() - 1)], axis=0)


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
