"""A frozen network's named activations, pooled into features."""

import jax
import jax.numpy as jnp
from flax import nnx

from featurekit.extractors._readout import Readout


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
