"""Making a frozen network cheaper without changing what it computes."""

from typing import Any

import jax
import numpy as np
from flax import nnx


class FoldedConv(nnx.Module):
    """``norm(conv(x))`` as one convolution, where ``conv`` has no bias and ``norm`` is frozen."""

    def __init__(self, conv: nnx.Conv, norm: nnx.BatchNorm) -> None:
        scale, shift, mean, variance = (
            np.asarray(value) for value in (norm.scale, norm.bias, norm.mean, norm.var)
        )
        gain = scale / np.sqrt(variance + norm.epsilon)
        kernel = (np.asarray(conv.kernel) * gain).astype(conv.dtype, order="C")
        self.pointwise = kernel.shape[:2] == (1, 1)
        self.kernel = nnx.Param(kernel[0, 0] if self.pointwise else kernel)
        self.bias = nnx.Param((shift - mean * gain).astype(conv.dtype))
        self.stride: Any = conv.strides
        self.padding: Any = conv.padding

    def __call__(self, x: jax.Array) -> jax.Array:
        kernel, stride = self.kernel[...], self.stride
        x = x.astype(kernel.dtype)
        if self.pointwise:
            x = x[:, ::stride, ::stride]
            y = (x.reshape(-1, x.shape[-1]) @ kernel).reshape(*x.shape[:-1], -1)
        else:
            axes = ("NHWC", "HWIO", "NHWC")
            y = jax.lax.conv_general_dilated(
                x, kernel, (stride, stride), self.padding, dimension_numbers=axes
            )
        return y + self.bias[...]


def fold_norms(network: nnx.Module) -> nnx.Module:
    """Merge each batch norm into the convolution before it, in place.

    As timm names them, ``bn<i>`` follows ``conv<i>``, and ``1`` follows ``0``.
    """
    for _, parent in list(nnx.iter_modules(network)):
        for name, norm in list(vars(parent).items()):
            if isinstance(norm, nnx.BatchNorm):
                conv = "0" if name == "1" else name.replace("bn", "conv")
                setattr(parent, conv, FoldedConv(getattr(parent, conv), norm))
                setattr(parent, name, _Identity())
    return network


class _Identity(nnx.Module):
    def __call__(self, x: jax.Array) -> jax.Array:
        return x


def conv_and_norm(
    inputs: int,
    filters: int,
    size: tuple[int, int],
    *,
    stride: int = 1,
    padded: bool = True,
    epsilon: float = 1e-5,
    dtype: np.dtype,
) -> tuple[nnx.Conv, nnx.BatchNorm]:
    """A pair of layers that waits for its weights. It pads evenly, as PyTorch does."""
    rngs = nnx.Rngs(0)
    conv = nnx.Conv(
        inputs,
        filters,
        size,
        stride,
        padding=tuple((side // 2 * padded,) * 2 for side in size),
        use_bias=False,
        kernel_init=nnx.initializers.zeros,
        dtype=dtype,
        rngs=rngs,
    )
    return conv, nnx.BatchNorm(filters, epsilon=epsilon, dtype=dtype, rngs=rngs)
