"""VGG16 (Simonyan and Zisserman, 2015), with timm's names."""

from collections.abc import Iterable

import jax
import numpy as np
from flax import nnx

from featurekit.extractors._networks.layers import Activations, max_pool

# Each block's filters, and the numbers that timm gives its convolutions.
_BLOCKS = {
    1: (64, 0, 2),
    2: (128, 5, 7),
    3: (256, 10, 12, 14),
    4: (512, 17, 19, 21),
    5: (512, 24, 26, 28),
}
_DENSE = {"fc1": (512, 4096, (7, 7)), "fc2": (4096, 4096, (1, 1))}
_ORDER = [f"{kind}{block}" for block in _BLOCKS for kind in ("block", "pool")] + list(_DENSE)


class VGG16(nnx.Module):
    """(n, h, w, 3) to its activations. It has only the layers that the ``wanted`` ones need.

    ``block1`` to ``block5`` are each block's last map after its ReLU, and ``pool1`` to ``pool5``
    the same after max pooling. ``fc1`` and ``fc2`` come after their ReLU.
    """

    def __init__(self, wanted: Iterable[str], dtype: np.dtype, rngs: nnx.Rngs) -> None:
        needed = _needed(wanted)
        self.blocks = tuple(block for block in _BLOCKS if f"block{block}" in needed)
        convs, channels = {}, 3
        for filters, *numbers in map(_BLOCKS.__getitem__, self.blocks):
            for number in numbers:
                # Rounding in the first layer, on a slice's flat regions, would treble the error.
                kind = dtype if number else np.dtype(np.float32)
                convs[str(number)] = nnx.Conv(channels, filters, (3, 3), dtype=kind, rngs=rngs)
                channels = filters
        self.features = nnx.Dict(convs)
        self.image_by_image = False
        self.pre_logits = nnx.Dict(
            {
                name: nnx.Conv(*shape, padding="VALID", dtype=dtype, rngs=rngs)
                for name, shape in _DENSE.items()
                if name in needed
            }
        )

    def __call__(self, x: jax.Array) -> Activations:
        early, late = self.blocks[:3], self.blocks[3:]
        if self.image_by_image:  # The large early maps fit a CPU's caches only one at a time.
            found = jax.lax.map(lambda image: self._run(image[None], early), x)
            found = {name: maps[:, 0] for name, maps in found.items()}
        else:
            found = self._run(x, early)
        found |= self._run(found[f"pool{early[-1]}"], late)
        x = found[f"pool{self.blocks[-1]}"]
        for name in sorted(self.pre_logits):
            x = nnx.relu(self.pre_logits[name](x))
            found[name] = x[:, 0, 0]
        return found

    def _run(self, x: jax.Array, blocks: tuple[int, ...]) -> Activations:
        found = {}
        for block in blocks:
            for number in _BLOCKS[block][1:]:
                x = nnx.relu(self.features[str(number)](x))
            found[f"block{block}"] = x
            found[f"pool{block}"] = x = max_pool(x)
        return found


def unused_weights(wanted: Iterable[str]) -> tuple[str, ...]:
    """How the names of the arrays begin that the ``wanted`` activations do not need."""
    needed = _needed(wanted)
    late = [numbers for block, (_, *numbers) in _BLOCKS.items() if f"block{block}" not in needed]
    return (
        *(f"features.{number}." for numbers in late for number in numbers),
        *(f"pre_logits.{name}" for name in _DENSE if name not in needed),
        "head.",
    )


def _needed(wanted: Iterable[str]) -> list[str]:
    return _ORDER[: max(map(_ORDER.index, wanted)) + 1]
