"""VGG16 (Simonyan and Zisserman, 2015)."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from featurekit.extractors._networks.layers import max_pool

# Each block's filters, and the numbers that timm gives its convolutions.
_BLOCKS = ((64, 0, 2), (128, 5, 7), (256, 10, 12, 14), (512, 17, 19, 21), (512, 24, 26, 28))


class VGG16(nnx.Module):
    """With no ``dense`` layer, the 2×2 grid of means and then the overall mean: 5 × 512 values."""

    def __init__(self, dense: int, dtype: np.dtype, rngs: nnx.Rngs) -> None:
        convs, channels = {}, 3
        for filters, *numbers in _BLOCKS:
            for number in numbers:
                # Rounding in the first layer, on a slice's flat regions, would treble the error.
                kind = dtype if number else np.dtype(np.float32)
                convs[str(number)] = nnx.Conv(channels, filters, (3, 3), dtype=kind, rngs=rngs)
                channels = filters
        self.features = nnx.Dict(convs)
        self.image_by_image = False
        shapes = {"fc1": (512, 4096, (7, 7)), "fc2": (4096, 4096, (1, 1))}
        self.pre_logits = nnx.Dict(
            {
                name: nnx.Conv(*shapes[name], padding="VALID", dtype=dtype, rngs=rngs)
                for name in list(shapes)[:dense]
            }
        )

    def __call__(self, x: jax.Array) -> jax.Array:
        if self.image_by_image:  # The large early maps fit a CPU's caches only one at a time.
            x = jax.lax.map(lambda image: self._blocks(image[None], _BLOCKS[:3])[0], x)
        else:
            x = self._blocks(x, _BLOCKS[:3])
        x = self._blocks(x, _BLOCKS[3:])
        if len(self.pre_logits):
            for name in sorted(self.pre_logits):
                x = nnx.relu(self.pre_logits[name](x))
            return x[:, 0, 0]
        height, width = x.shape[1:3]
        cells = [x[:, rows, columns] for rows in _halves(height) for columns in _halves(width)]
        return jnp.hstack([cell.mean((1, 2), dtype=jnp.float32) for cell in (*cells, x)])

    def _blocks(self, x: jax.Array, blocks: tuple[tuple[int, ...], ...]) -> jax.Array:
        for _, *numbers in blocks:
            for number in numbers:
                x = nnx.relu(self.features[str(number)](x))
            x = max_pool(x)
        return x


def _halves(size: int) -> tuple[slice, slice]:
    """Both halves take the middle row of an odd size, as PyTorch's adaptive pooling does."""
    return slice(-(-size // 2)), slice(size // 2, None)
