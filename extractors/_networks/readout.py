"""How a frozen network's named activations become features."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import jax
import jax.numpy as jnp
from flax import nnx

from featurekit.extractors._networks.pooling import mean_pool


@dataclass(frozen=True)
class Output:
    """One activation, pooled to ``width`` features."""

    activation: str
    width: int
    pool: Callable[[jax.Array], jax.Array] = mean_pool


@dataclass(frozen=True)
class Readout:
    """What one pass through a network gives: ``outputs``, side by side in the cached vector."""

    outputs: tuple[Output, ...]
    #: The side of the input. None is the checkpoint's.
    size: int | None = None
    #: How many of `views` to average over: 1, 2, 4 or 8.
    n_views: int = 1
    #: Whether to average over a lesion's planes, or to read the first alone.
    all_planes: bool = False
    #: The one output that is the features, where the others are only cached with it.
    chosen: Output | None = None

    def only(self, output: Output) -> Self:
        """The same pass, of which ``output`` alone is the features."""
        return replace(self, chosen=output)

    @property
    def columns(self) -> slice:
        """Where the features are in the cached vector."""
        widths = [output.width for output in self.outputs]
        if self.chosen is None:
            return slice(0, sum(widths))
        start = sum(widths[: self.outputs.index(self.chosen)])
        return slice(start, start + self.chosen.width)

    @property
    def activations(self) -> list[str]:
        """The names of the activations that are read."""
        return [output.activation for output in self.outputs]


class Pooled(nnx.Module):
    """Normalised images, (n, s, s, 3), to ``readout``'s outputs, averaged over its views."""

    def __init__(self, network: nnx.Module, readout: Readout) -> None:
        self.network = network
        self.readout = readout

    def __call__(self, x: jax.Array) -> jax.Array:
        # An image's views stay next to each other, and so on one device.
        shown = jnp.stack(views(x, self.readout.n_views), axis=1)
        activations = self.network(shown.reshape(-1, *x.shape[1:]))
        pooled = [output.pool(activations[output.activation]) for output in self.readout.outputs]
        return jnp.hstack(pooled).reshape(*shown.shape[:2], -1).mean(1)


def views(x: jax.Array, count: int) -> list[jax.Array]:
    """Square images as they are; with 2, mirrored; with 4, upside down too; with 8, turned too."""
    shown = [x]
    for change in (lambda v: v[:, :, ::-1], lambda v: v[:, ::-1], lambda v: v.swapaxes(1, 2)):
        if len(shown) < count:
            shown += [change(view) for view in shown]
    return shown
