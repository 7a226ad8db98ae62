"""VGG16 (Simonyan and Zisserman, 2015)."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from featurekit.cache import Memory
from featurekit.extractors import _device
from featurekit.extractors._layers import max_pool
from featurekit.extractors._pretrained import PretrainedExtractor, Weights
from featurekit.extractors._winograd import WinogradConv

# Each block's filters, and the numbers that timm gives its convolutions.
_BLOCKS = ((64, 0, 2), (128, 5, 7), (256, 10, 12, 14), (512, 17, 19, 21), (512, 24, 26, 28))
_WIDTHS = {"grid": 2048, "gap": 512, "fc1": 4096, "fc2": 4096}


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


class VGG16Extractor(PretrainedExtractor):
    """Features of VGG16 with ImageNet weights, on the whole slice resized to 224×224.

    Parameters
    ----------
    layer : {"grid", "gap", "fc1", "fc2"}
        The last 7×7×512 map averaged over a 2×2 grid (2048 features) or over all of it (512), or
        a dense layer after its ReLU (4096).
    weights : path, dict of arrays or None
        A safetensors file or dict with timm's names. None takes ``timm/vgg16.tv_in1k`` from the
        folder that ``FEATUREKIT_WEIGHTS`` names, or else from Hugging Face.
    precision : {"auto", "float32", "bfloat16"}
        ``"auto"`` is float32 on a CPU and bfloat16 on a GPU.
    batch_size : int or None
        None suits the device.
    memory : path, joblib.Memory or None
        Where to cache each image's features.
    n_jobs : int or None
        Worker processes. One process already uses every core and device of its machine.

    Examples
    --------
    >>> VGG16Extractor("gap").get_feature_names_out()[[0, -1]].tolist()
    ['vgg16_0', 'vgg16_511']
    """

    name = "vgg16"
    _half_is_close = True

    def __init__(
        self,
        layer: str = "grid",
        *,
        weights: Weights = None,
        precision: str = "auto",
        batch_size: int | None = None,
        memory: Memory = None,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(
            weights=weights,
            precision=precision,
            batch_size=batch_size,
            memory=memory,
            n_jobs=n_jobs,
        )
        self.layer = layer

    def _n_features(self) -> int:
        if self.layer not in _WIDTHS:
            raise ValueError(f"layer must be one of {list(_WIDTHS)}, not {self.layer!r}")
        return _WIDTHS[self.layer]

    def _dense(self) -> int:
        return {"fc1": 1, "fc2": 2}.get(self.layer, 0)

    def _columns(self) -> slice:
        return slice(-512, None) if self.layer == "gap" else super()._columns()

    def _settings(self) -> dict[str, Any]:
        self._n_features()
        return super()._settings() | {"dense": self._dense()}

    def _unused(self) -> tuple[str, ...]:
        return ("pre_logits.fc1", "pre_logits.fc2", "head.")[self._dense() :]

    def _network(self) -> VGG16:
        return VGG16(self._dense(), self._dtype(), nnx.Rngs(0))

    def _pretrained(self) -> nnx.Module:
        network: Any = super()._pretrained()
        if _device.on_cpu() and self._dtype() == np.float32:
            network.image_by_image = True
            for key in set(network.features) - {"0"}:  # Three channels would not repay it.
                network.features[key] = WinogradConv(network.features[key])
        return network
