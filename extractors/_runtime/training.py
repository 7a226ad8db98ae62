"""The training loop: Adam on a class-weighted loss, with a checkpoint about once a minute."""

import functools
import itertools
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from time import monotonic, perf_counter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from scipy.special import log_softmax

from featurekit._core.cache import Cache
from featurekit._core.devices import jit
from featurekit._core.modules import module_arrays
from featurekit._core.parallel import prefetch
from featurekit._core.progress import announce, progress
from featurekit.extractors._networks.layers import Network
from featurekit.extractors._runtime import device
from featurekit.extractors._runtime.augment import Augmentation, augment
from featurekit.extractors._runtime.extraction import Inputs, compile_module, run_batches
from featurekit.extractors._runtime.schedule import History, Schedule

logger = logging.getLogger("featurekit")

#: From each example's variant and row to the inputs of a batch, on the device.
Take = Callable[[np.ndarray, np.ndarray], Inputs]

_ADAM = optax.scale_by_adam()
# The most that one call of the compiled program trains on. It cannot be interrupted.
_BATCHES_A_ROUND, _PIXELS_A_ROUND = 16, 2**23
_CHECKPOINT_SECONDS = 60


@dataclass(frozen=True)
class Plan:
    """How to train."""

    schedule: Schedule
    batch_size: int
    augmentation: Augmentation | None
    #: AdamW's decay. An L2 term belongs to the network's ``penalty``.
    weight_decay: float
    seed: int


@dataclass(frozen=True)
class Examples:
    """What to train on."""

    #: The network's arguments, each (variants, n, ...). Variant 0 is the image itself; an epoch
    #: sees one variant of each image.
    inputs: Inputs
    #: Class numbers, (n,).
    labels: np.ndarray
    #: Which rows are for validation, (n,) bool.
    held_out: np.ndarray


def train(
    network: Network, examples: Examples, plan: Plan, cache: Cache, name: str
) -> tuple[dict[str, np.ndarray], History]:
    """Return the trained arrays and the history, going on from ``cache``'s checkpoint if any."""
    graph, (params, stats) = nnx.graphdef(network), _parts(network)
    moments = jax.tree.map(
        lambda leaf: np.zeros(leaf.shape, leaf.dtype), jax.eval_shape(_ADAM.init, params)
    )
    leaves, layout = jax.tree.flatten((params, stats, moments))
    best = module_arrays(network)
    history: History = {"loss": [], "accuracy": []}
    if saved := cache.load("checkpoint"):
        best, history = unpack(saved)
        leaves = [saved[f"state/{i}"] for i in range(len(leaves))]
        logger.info("Resuming %s after epoch %d.", name, len(history["loss"]))
    state = device.replicate(jax.tree.unflatten(layout, leaves))

    schedule = plan.schedule
    steps = -(-int(np.count_nonzero(~examples.held_out)) // plan.batch_size)
    total = (schedule.epochs - len(history["loss"])) * steps
    length = _round_length(network, (plan.batch_size, *examples.inputs[0].shape[2:]))
    take, pace, saved_at = _taker(examples.inputs), _Pace(name, total), monotonic()

    def start(batches: list[tuple], count: int) -> tuple[jax.Array, int]:
        nonlocal state
        state, scores = _steps(graph, plan.augmentation, plan.weight_decay, state, batches, count)
        return scores, count

    with progress(None, f"training {name}", total=total, unit="batch") as bar:
        while not schedule.is_finished(history):
            epoch = len(history["loss"])
            scores: list[np.ndarray] = []
            rounds = prefetch(_rounds(_batches(examples, take, plan, history, steps), length))
            for found, count in device.one_ahead(itertools.starmap(start, rounds)):
                scores.extend(np.asarray(found)[:count])
                pace.note(count)
                bar.update(count)
            network = nnx.merge(graph, *state[:2])
            arrays = module_arrays(network)
            results = dict(zip(("loss", "accuracy"), np.mean(scores, 0), strict=True))
            if examples.held_out.any():
                results |= _validate(network, examples, plan.batch_size)
            if not all(np.isfinite(value).all() for value in (results | arrays).values()):
                raise ValueError(
                    f"The loss of {name} turned NaN or infinite in epoch {epoch + 1}. "
                    f"Lower learning_rate, which is {schedule.learning_rate:g}."
                )
            for key, value in results.items():
                history.setdefault(key, []).append(float(value))
            if schedule.best_epoch(history) == epoch:
                best = arrays
            if monotonic() - saved_at >= _CHECKPOINT_SECONDS:
                numbered = {f"state/{i}": x for i, x in enumerate(jax.tree.leaves(state))}
                cache.replace("checkpoint", pack(best, history) | numbered)
                saved_at = monotonic()
    return best, history


@dataclass
class _Pace:
    """Says early on how long ``total`` batches will take."""

    name: str
    total: int
    n_rounds: int = 0
    n_timed: int = 0
    start: float = 0

    def note(self, count: int) -> None:
        """A round of ``count`` batches has ended. The first two compile and warm up."""
        self.n_rounds += 1
        if self.n_rounds == 2:
            self.start = perf_counter()
        elif self.n_rounds in (3, 4):
            self.n_timed += count
        if self.n_rounds == 4:
            seconds_each = (perf_counter() - self.start) / self.n_timed
            announce(f"Training {self.name}", seconds_each * self.total)


def pack(arrays: dict[str, np.ndarray], history: History) -> dict[str, Any]:
    """A network and its history as one cache entry."""
    parts: dict[str, dict] = {"arrays": arrays, "history": history}
    return {f"{part}/{key}": value for part in parts for key, value in parts[part].items()}


def unpack(entry: dict[str, np.ndarray]) -> tuple[dict[str, np.ndarray], History]:
    """The reverse of ``pack``."""
    arrays, history = (
        {key.removeprefix(part): value for key, value in entry.items() if key.startswith(part)}
        for part in ("arrays/", "history/")
    )
    return arrays, {key: values.tolist() for key, values in history.items()}


def _parts(network: Network) -> Any:
    """What gradients train, and the batch statistics."""
    return nnx.state(network, nnx.Param, ...)


def _class_weights(labels: np.ndarray) -> np.ndarray:
    """One weight a row, with a mean of 1, that gives each class the same total."""
    counts = np.bincount(labels)
    return (len(labels) / np.count_nonzero(counts) / counts[labels]).astype(np.float32)


def _taker(inputs: Inputs) -> Take:
    """The inputs stay on the device if they fit there, so that a step sends only their numbers."""
    if device.has_room_for(sum(array.nbytes for array in inputs)):
        return functools.partial(_take_on_device, device.replicate(inputs))
    return lambda variants, rows: device.shard(_take(inputs, variants, rows), len(rows))


def _take(inputs: Inputs, variants: np.ndarray, rows: np.ndarray) -> Inputs:
    return tuple(array[variants, rows] for array in inputs)


def _take_on_device(inputs: Inputs, variants: np.ndarray, rows: np.ndarray) -> Inputs:
    return _compiled_take(inputs, *device.shard((variants, rows), len(rows)))


_compiled_take = jit(_take)


def _batches(
    examples: Examples, take: Take, plan: Plan, history: History, steps: int
) -> Iterator[tuple]:
    """The next epoch's arguments to ``_step``. They depend on nothing but the seed and history."""
    rng = np.random.default_rng([plan.seed, len(history["loss"])])
    rows = np.flatnonzero(~examples.held_out)
    weights = _class_weights(examples.labels[rows])
    # The last batch is filled from the start of the epoch: one shape, and no padding to normalise.
    order = np.resize(rng.permutation(len(rows)), (steps, plan.batch_size))
    for step, picks in enumerate(order):
        variants = rng.integers(len(examples.inputs[0]), size=len(picks))
        inputs = take(variants, rows[picks])
        targets = examples.labels[rows[picks]].astype(np.int32), weights[picks]
        rate = np.float32(plan.schedule.rate(history, (step + 0.5) / steps))
        seed = rng.integers(2**32, dtype=np.uint32)
        yield inputs, *device.shard(targets, len(picks)), rate, seed


def _round_length(network: Network, shape: tuple[int, ...]) -> int:
    """How many batches of this shape one call of the compiled program trains on.

    On a CPU each call gets its working memory afresh, which takes half as long as a step. But XLA's
    own convolutions are several times slower inside a loop.
    """
    most = _BATCHES_A_ROUND if network.is_all_products(shape[1]) else 1
    return int(np.clip(_PIXELS_A_ROUND // np.prod(shape), 1, most))


def _rounds(batches: Iterator[tuple], length: int) -> Iterator[tuple[list[tuple], int]]:
    """The batches in lists that are filled up to ``length``, and how many of each count."""
    while some := list(itertools.islice(batches, length)):
        yield some + some[:1] * (length - len(some)), len(some)


@functools.partial(jit, static_argnums=(0, 1, 2), donate_argnums=3)
def _steps(
    graph: nnx.GraphDef,
    augmentation: Augmentation | None,
    weight_decay: float,
    state: tuple,
    batches: list[tuple],
    count: int,
) -> tuple[tuple, jax.Array]:
    """Take a ``_step`` on each of the first ``count`` batches. Returns the state and the scores."""
    stacked = jax.tree.map(lambda *arrays: jnp.stack(arrays), *batches)

    def advance(number: int | jax.Array, carried: tuple) -> tuple[tuple, jax.Array]:
        state, scores = carried
        batch = jax.tree.map(lambda array: array[number], stacked)
        state, score = _step(graph, augmentation, weight_decay, state, *batch)
        return state, scores.at[number].set(score)

    start = state, jnp.zeros((len(batches), 2))
    return advance(0, start) if len(batches) == 1 else jax.lax.fori_loop(0, count, advance, start)


def _step(
    graph: nnx.GraphDef,
    augmentation: Augmentation | None,
    weight_decay: float,
    state: tuple,
    inputs: tuple[jax.Array, ...],
    labels: jax.Array,
    weights: jax.Array,
    rate: jax.Array,
    seed: jax.Array,
) -> tuple[tuple, jax.Array]:
    """One update. Returns the new state, and the batch's loss and accuracy."""
    params, stats, moments = state
    augment_key, network_key = jax.random.split(jax.random.key(seed))
    pixels, *more = inputs
    if augmentation:
        pixels = augment(augmentation, pixels, augment_key)

    def objective(params: nnx.State) -> tuple[jax.Array, tuple]:
        network = nnx.merge(graph, params, stats, copy=True)
        logits = network(pixels, *more, key=network_key)[1].astype(jnp.float32)
        loss = jnp.mean(weights * optax.softmax_cross_entropy_with_integer_labels(logits, labels))
        score = jnp.stack([loss, jnp.mean(logits.argmax(1) == labels)])
        return loss + network.penalty(), (_parts(network)[1], score)

    with jax.default_matmul_precision("highest"):
        gradients, (stats, score) = jax.grad(objective, has_aux=True)(params)
    updates, moments = _ADAM.update(gradients, moments)
    params = jax.tree.map(lambda p, update: p - rate * (update + weight_decay * p), params, updates)
    return (params, stats, moments), score


def _validate(network: Network, examples: Examples, batch_size: int) -> dict[str, float]:
    rows = np.flatnonzero(examples.held_out)
    labels = examples.labels[rows]
    inputs = (tuple(array[0, row] for array in examples.inputs) for row in rows)
    outputs = run_batches(compile_module(network), inputs, batch_size)
    logits = np.stack([output[-examples.labels.max() - 1 :] for output in outputs])
    losses = -log_softmax(logits, axis=1)[np.arange(len(rows)), labels]
    return {
        "val_loss": float(np.mean(_class_weights(labels) * losses)),
        "val_accuracy": float(np.mean(logits.argmax(1) == labels)),
    }
