"""DINOv2's small vision transformer (Oquab et al., 2023), with the names of transformers."""

from collections.abc import Iterable

import cv2
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from featurekit.extractors._networks.layers import Activations

WIDTH = 384
_DEPTH, _HEADS, _PATCH = 12, 6, 14
_TRAINED_GRID = 37  # Patches a side that the position embeddings were learnt for.
_DEPTHS = {f"{kind}{depth}": depth for depth in range(1, _DEPTH + 1) for kind in ("block", "cls")}


class DINOv2(nnx.Module):
    """(n, h, w, 3) to its activations. It has only the blocks that the ``wanted`` ones need.

    Both sides are multiples of 14. ``block1`` to ``block12`` are the patches' tokens as maps, and
    ``cls1`` to ``cls12`` the class token. All have been through the final layer norm.
    """

    def __init__(self, wanted: Iterable[str], dtype: np.dtype, rngs: nnx.Rngs) -> None:
        self.embeddings = _Embeddings(rngs)
        self.encoder = nnx.Dict(layer=nnx.List(_Block(dtype, rngs) for _ in range(_depth(wanted))))
        self.layernorm = _layer_norm(rngs)

    def __call__(self, x: jax.Array) -> Activations:
        n, rows, columns = len(x), x.shape[1] // _PATCH, x.shape[2] // _PATCH
        tokens, found = self.embeddings(x), {}
        for depth, block in enumerate(self.encoder["layer"], 1):
            tokens = block(tokens)
            normed = self.layernorm(tokens)
            found[f"cls{depth}"] = normed[:, 0]
            found[f"block{depth}"] = normed[:, 1:].reshape(n, rows, columns, WIDTH)
        return found


def unused_weights(wanted: Iterable[str]) -> tuple[str, ...]:
    """How the names of the arrays begin that the ``wanted`` activations do not need."""
    late = range(_depth(wanted), _DEPTH)
    return "embeddings.mask_token", *(f"encoder.layer.{number}." for number in late)


def _depth(wanted: Iterable[str]) -> int:
    return max(_DEPTHS[name] for name in wanted)


class _Embeddings(nnx.Module):
    """Images to tokens, (n, 1 + patches, WIDTH), of which the first is the class token."""

    def __init__(self, rngs: nnx.Rngs) -> None:
        self.cls_token = nnx.Param(jnp.zeros((1, 1, WIDTH)))
        self.position_embeddings = nnx.Param(jnp.zeros((1, 1 + _TRAINED_GRID**2, WIDTH)))
        self.patch_embeddings = nnx.Dict(
            projection=nnx.Conv(3, WIDTH, (_PATCH, _PATCH), _PATCH, padding="VALID", rngs=rngs)
        )

    def __call__(self, x: jax.Array) -> jax.Array:
        patches = self.patch_embeddings["projection"](x)
        n, rows, columns, _ = patches.shape
        positions = self.position_embeddings[0]
        learnt = positions[1:].reshape(_TRAINED_GRID, _TRAINED_GRID, WIDTH)
        patches += jnp.einsum("ih,jw,hwc->ijc", _bicubic(rows), _bicubic(columns), learnt)
        first = jnp.broadcast_to(self.cls_token[...] + positions[0], (n, 1, WIDTH))
        return jnp.concat([first, patches.reshape(n, -1, WIDTH)], axis=1)


def _bicubic(size: int) -> np.ndarray:
    """The matrix that resizes the learnt grid. OpenCV's cubic is PyTorch's, and JAX's is not."""
    identity = np.eye(_TRAINED_GRID, dtype=np.float32)
    return cv2.resize(identity, (_TRAINED_GRID, size), interpolation=cv2.INTER_CUBIC)


class _Block(nnx.Module):
    """Attention, then two dense layers, each scaled and added to the float32 tokens."""

    def __init__(self, dtype: np.dtype, rngs: nnx.Rngs) -> None:
        def dense(inputs: int = WIDTH, outputs: int = WIDTH) -> nnx.Linear:
            return nnx.Linear(inputs, outputs, dtype=dtype, rngs=rngs)

        self.norm1, self.norm2 = _layer_norm(rngs), _layer_norm(rngs)
        self.attention = nnx.Dict(
            attention=nnx.Dict(query=dense(), key=dense(), value=dense()),
            output=nnx.Dict(dense=dense()),
        )
        self.mlp = nnx.Dict(fc1=dense(outputs=4 * WIDTH), fc2=dense(inputs=4 * WIDTH))
        self.layer_scale1, self.layer_scale2 = _Scale(), _Scale()

    def __call__(self, tokens: jax.Array) -> jax.Array:
        tokens += self.layer_scale1(self._attend(self.norm1(tokens)))
        hidden = nnx.gelu(self.mlp["fc1"](self.norm2(tokens)), approximate=False)
        return tokens + self.layer_scale2(self.mlp["fc2"](hidden))

    def _attend(self, x: jax.Array) -> jax.Array:
        query, key, value = (
            self.attention["attention"][name](x).reshape(*x.shape[:2], _HEADS, -1)
            for name in ("query", "key", "value")
        )
        # In bfloat16, jax.nn.dot_product_attention asks for an algorithm that a T4 or V100 lacks.
        scores = jnp.einsum("nqhc,nkhc->nhqk", query, key, preferred_element_type=np.float32)
        shares = nnx.softmax(scores * (WIDTH / _HEADS) ** -0.5).astype(value.dtype)
        mixed = jnp.einsum("nhqk,nkhc->nqhc", shares, value)
        return self.attention["output"]["dense"](mixed.reshape(x.shape))


class _Scale(nnx.Module):
    def __init__(self) -> None:
        self.lambda1 = nnx.Param(jnp.ones(WIDTH))

    def __call__(self, x: jax.Array) -> jax.Array:
        return x * self.lambda1[...]


def _layer_norm(rngs: nnx.Rngs) -> nnx.LayerNorm:
    return nnx.LayerNorm(WIDTH, epsilon=1e-6, use_fast_variance=False, rngs=rngs)
