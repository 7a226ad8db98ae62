"""Inception V3 (Szegedy et al., 2016), with timm's names."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from featurekit.extractors._networks.folding import conv_and_norm
from featurekit.extractors._networks.layers import Activations


class Unit(nnx.Module):
    """Convolution, batch norm and ReLU."""

    def __init__(
        self,
        inputs: int,
        filters: int,
        size: tuple[int, int] = (1, 1),
        stride: int = 1,
        padded: bool = True,
        *,
        dtype: np.dtype,
    ) -> None:
        self.conv, self.bn = conv_and_norm(
            inputs, filters, size, stride=stride, padded=padded, epsilon=1e-3, dtype=dtype
        )

    def __call__(self, x: jax.Array) -> jax.Array:
        return nnx.relu(self.bn(self.conv(x)))


def _chain(x: jax.Array, *units: nnx.Module) -> jax.Array:
    for unit in units:
        x = unit(x)
    return x


def _halve(x: jax.Array) -> jax.Array:
    return nnx.max_pool(x, (3, 3), (2, 2))


def _smooth(x: jax.Array) -> jax.Array:
    return nnx.avg_pool(x, (3, 3), padding="SAME")


class InceptionA(nnx.Module):
    def __init__(self, inputs: int, pooled: int, unit: partial[Unit]) -> None:
        self.branch1x1 = unit(inputs, 64)
        self.branch5x5_1 = unit(inputs, 48)
        self.branch5x5_2 = unit(48, 64, (5, 5))
        self.branch3x3dbl_1 = unit(inputs, 64)
        self.branch3x3dbl_2 = unit(64, 96, (3, 3))
        self.branch3x3dbl_3 = unit(96, 96, (3, 3))
        self.branch_pool = unit(inputs, pooled)

    def __call__(self, x: jax.Array) -> jax.Array:
        single = _chain(x, self.branch5x5_1, self.branch5x5_2)
        double = _chain(x, self.branch3x3dbl_1, self.branch3x3dbl_2, self.branch3x3dbl_3)
        return jnp.concat([self.branch1x1(x), single, double, self.branch_pool(_smooth(x))], axis=3)


class InceptionB(nnx.Module):
    def __init__(self, inputs: int, unit: partial[Unit]) -> None:
        self.branch3x3 = unit(inputs, 384, (3, 3), stride=2, padded=False)
        self.branch3x3dbl_1 = unit(inputs, 64)
        self.branch3x3dbl_2 = unit(64, 96, (3, 3))
        self.branch3x3dbl_3 = unit(96, 96, (3, 3), stride=2, padded=False)

    def __call__(self, x: jax.Array) -> jax.Array:
        double = _chain(x, self.branch3x3dbl_1, self.branch3x3dbl_2, self.branch3x3dbl_3)
        return jnp.concat([self.branch3x3(x), double, _halve(x)], axis=3)


class InceptionC(nnx.Module):
    def __init__(self, inputs: int, width: int, unit: partial[Unit]) -> None:
        self.branch1x1 = unit(inputs, 192)
        self.branch7x7_1 = unit(inputs, width)
        self.branch7x7_2 = unit(width, width, (1, 7))
        self.branch7x7_3 = unit(width, 192, (7, 1))
        self.branch7x7dbl_1 = unit(inputs, width)
        self.branch7x7dbl_2 = unit(width, width, (7, 1))
        self.branch7x7dbl_3 = unit(width, width, (1, 7))
        self.branch7x7dbl_4 = unit(width, width, (7, 1))
        self.branch7x7dbl_5 = unit(width, 192, (1, 7))
        self.branch_pool = unit(inputs, 192)

    def __call__(self, x: jax.Array) -> jax.Array:
        single = _chain(x, self.branch7x7_1, self.branch7x7_2, self.branch7x7_3)
        double = _chain(x, self.branch7x7dbl_1, self.branch7x7dbl_2, self.branch7x7dbl_3)
        double = _chain(double, self.branch7x7dbl_4, self.branch7x7dbl_5)
        return jnp.concat([self.branch1x1(x), single, double, self.branch_pool(_smooth(x))], axis=3)


class InceptionD(nnx.Module):
    def __init__(self, inputs: int, unit: partial[Unit]) -> None:
        self.branch3x3_1 = unit(inputs, 192)
        self.branch3x3_2 = unit(192, 320, (3, 3), stride=2, padded=False)
        self.branch7x7x3_1 = unit(inputs, 192)
        self.branch7x7x3_2 = unit(192, 192, (1, 7))
        self.branch7x7x3_3 = unit(192, 192, (7, 1))
        self.branch7x7x3_4 = unit(192, 192, (3, 3), stride=2, padded=False)

    def __call__(self, x: jax.Array) -> jax.Array:
        narrow = _chain(x, self.branch3x3_1, self.branch3x3_2)
        wide = _chain(x, self.branch7x7x3_1, self.branch7x7x3_2, self.branch7x7x3_3)
        return jnp.concat([narrow, self.branch7x7x3_4(wide), _halve(x)], axis=3)


class InceptionE(nnx.Module):
    def __init__(self, inputs: int, unit: partial[Unit]) -> None:
        self.branch1x1 = unit(inputs, 320)
        self.branch3x3_1 = unit(inputs, 384)
        self.branch3x3_2a = unit(384, 384, (1, 3))
        self.branch3x3_2b = unit(384, 384, (3, 1))
        self.branch3x3dbl_1 = unit(inputs, 448)
        self.branch3x3dbl_2 = unit(448, 384, (3, 3))
        self.branch3x3dbl_3a = unit(384, 384, (1, 3))
        self.branch3x3dbl_3b = unit(384, 384, (3, 1))
        self.branch_pool = unit(inputs, 192)

    def __call__(self, x: jax.Array) -> jax.Array:
        single = self.branch3x3_1(x)
        double = _chain(x, self.branch3x3dbl_1, self.branch3x3dbl_2)
        branches = [
            self.branch1x1(x),
            self.branch3x3_2a(single),
            self.branch3x3_2b(single),
            self.branch3x3dbl_3a(double),
            self.branch3x3dbl_3b(double),
            self.branch_pool(_smooth(x)),
        ]
        return jnp.concat(branches, axis=3)


class InceptionV3(nnx.Module):
    """(n, h, w, 3) to the map of each block, ``Mixed_5b`` to ``Mixed_7c``."""

    def __init__(self, dtype: np.dtype) -> None:
        unit = partial(Unit, dtype=dtype)
        self.Conv2d_1a_3x3 = unit(3, 32, (3, 3), stride=2, padded=False)
        self.Conv2d_2a_3x3 = unit(32, 32, (3, 3), padded=False)
        self.Conv2d_2b_3x3 = unit(32, 64, (3, 3))
        self.Conv2d_3b_1x1 = unit(64, 80)
        self.Conv2d_4a_3x3 = unit(80, 192, (3, 3), padded=False)
        self.Mixed_5b = InceptionA(192, 32, unit)
        self.Mixed_5c = InceptionA(256, 64, unit)
        self.Mixed_5d = InceptionA(288, 64, unit)
        self.Mixed_6a = InceptionB(288, unit)
        self.Mixed_6b = InceptionC(768, 128, unit)
        self.Mixed_6c = InceptionC(768, 160, unit)
        self.Mixed_6d = InceptionC(768, 160, unit)
        self.Mixed_6e = InceptionC(768, 192, unit)
        self.Mixed_7a = InceptionD(768, unit)
        self.Mixed_7b = InceptionE(1280, unit)
        self.Mixed_7c = InceptionE(2048, unit)

    def __call__(self, x: jax.Array) -> Activations:
        x = _halve(_chain(x, self.Conv2d_1a_3x3, self.Conv2d_2a_3x3, self.Conv2d_2b_3x3))
        x = _halve(_chain(x, self.Conv2d_3b_1x1, self.Conv2d_4a_3x3))
        found = {}
        for name in sorted(name for name in vars(self) if name.startswith("Mixed_")):
            found[name] = x = getattr(self, name)(x)
        return found
