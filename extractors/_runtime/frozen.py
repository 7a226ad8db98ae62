"""A frozen network as one module, from grey levels to the vectors to cache."""

import jax
from flax import nnx

from featurekit.extractors._networks.layers import normalise
from featurekit.extractors._runtime.weights import WeightsRecord


class FromGrey(nnx.Module):
    def __init__(self, network: nnx.Module, record: WeightsRecord) -> None:
        self.network = network
        self.record = record

    def __call__(self, pixels: jax.Array) -> jax.Array:
        return self.network(normalise(pixels, self.record))
