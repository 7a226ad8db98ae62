"""Fitting the lung finder. A run that was stopped goes on from its last checkpoint."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import joblib
import numpy as np
import optax
from flax import nnx

from featurekit._core.devices import jit, on_gpu
from featurekit._core.files import atomic_path
from featurekit._core.modules import module_arrays
from featurekit.detection._lung_network import LungNetwork, coarsened
from training.lung_edits import Chests, Example, example

STEPS = 6900
_BATCH = 2
_CHECKPOINT_SECONDS = 60


def fit_lungs(
    chests: Sequence[np.ndarray], checkpoints: Path, steps: int = STEPS
) -> dict[str, np.ndarray]:
    """The network's weights, in float16, from the results of ``labelled_chest``."""
    network = LungNetwork(jnp.bfloat16 if on_gpu() else jnp.float32, nnx.Rngs(0))
    graph, weights = nnx.split(network)
    optimiser = _optimiser(steps)

    def step(state: Any, data: Chests, number: int) -> tuple[Any, jax.Array]:
        weights, moments = state
        keys = jax.random.split(jax.random.key(number), _BATCH)
        batch = jax.lax.map(lambda key: example(data, key), keys)
        losses, slopes = jax.value_and_grad(lambda w: _loss(nnx.merge(graph, w), batch))(weights)
        changes, moments = optimiser.update(slopes, moments, weights)
        return (optax.apply_updates(weights, changes), moments), losses

    state, first = (weights, optimiser.init(weights)), 0
    checkpoint = checkpoints / f"lungs-{joblib.hash((list(chests), steps))}.npz"
    if checkpoint.is_file():
        with np.load(checkpoint) as saved:
            first, *leaves = saved.values()
        state = jax.tree.unflatten(jax.tree.structure(state), leaves)

    compiled, data = jit(step), jax.device_put(Chests.of(chests))
    saved_at, losses = time.monotonic(), []
    for number in range(first, steps):
        state, loss = compiled(state, data, number)
        losses.append(float(loss))
        if time.monotonic() - saved_at > _CHECKPOINT_SECONDS or number + 1 == steps:
            with atomic_path(checkpoint) as partial, partial.open("wb") as file:
                np.savez(file, number + 1, *jax.tree.leaves(state))
            logging.getLogger("featurekit").info("Step %d: loss %.4f", number + 1, np.mean(losses))
            saved_at, losses = time.monotonic(), []
    arrays = module_arrays(nnx.merge(graph, state[0]))
    return {name: array.astype(np.float16) for name, array in arrays.items()}


def _optimiser(steps: int) -> optax.GradientTransformation:
    """Muon for the kernels, and Adam for the rest."""

    def rate(step: Any) -> jax.Array:
        return 5e-3 * jnp.minimum(jnp.minimum((step + 1) / 60, 1), (1 - step / steps) / 0.7)

    def layout(weight: jax.Array) -> Any:
        if weight.ndim < 2 or min(weight.shape[-2:]) < 16:
            return None
        return optax.contrib.MuonDimensionNumbers(tuple(range(weight.ndim - 1)), -1)

    muon = optax.contrib.muon(
        rate,
        weight_decay=0.03,
        consistent_rms=0.2,
        muon_weight_dimension_numbers=lambda weights: jax.tree.map(layout, weights),
    )
    return optax.chain(optax.clip_by_global_norm(1), muon)


def _loss(network: LungNetwork, batch: Example) -> jax.Array:
    """Cross-entropy and Dice, and the error of the positions."""
    answer = network(batch.hu)
    entropy = optax.softmax_cross_entropy(answer.logits, batch.shares).mean()
    found, true = nnx.softmax(answer.logits)[..., 1:], batch.shares[..., 1:]
    errors = jnp.square(found - true).sum(axis=(1, 2, 3))
    dice = errors / ((jnp.square(found) + jnp.square(true)).sum(axis=(1, 2, 3)) + 900)

    lung = coarsened(true).sum(axis=-1, keepdims=True)
    gaps = optax.huber_loss(answer.positions, coarsened(batch.places) / 100, delta=0.1) / 0.1
    positions = (lung * gaps).sum(axis=(1, 2, 3, 4)) / (lung.sum(axis=(1, 2, 3, 4)) + 30)
    return 4 * entropy + dice.mean() + 0.25 * positions.mean()
