"""Flax modules from named arrays, and back."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

if TYPE_CHECKING:
    from flax import nnx

M = TypeVar("M", bound="nnx.Module")

_TORCH_NAMES = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "var": "running_var"}


def load_module(
    build: Callable[[], M], arrays: Mapping[str, np.ndarray], *, torch: bool = False
) -> M:
    """Fill the module that ``build`` describes with ``arrays``, without initialising it first.

    An array is named by its path in the module, such as ``layer1.0.conv1.kernel``. With ``torch``,
    names and axes are PyTorch's. A missing, extra or misshapen array is a ValueError.
    """
    from flax import nnx

    graph, state = nnx.split(nnx.eval_shape(build))
    left, filled = dict(arrays), []
    for path, variable in nnx.to_flat_state(state):
        leaf = _TORCH_NAMES.get(str(path[-1]), path[-1]) if torch else path[-1]
        name = ".".join(map(str, (*path[:-1], leaf)))
        if name not in left:
            raise ValueError(f"The weights lack {name!r}. Are they those of another network?")
        array = left.pop(name)
        if torch and path[-1] == "kernel" and array.ndim >= 2:
            array = array.transpose(*range(2, array.ndim), 1, 0)
        if array.shape != variable.shape:
            raise ValueError(
                f"The weights' {name!r} has shape {arrays[name].shape}, which does not fit this "
                "network. Are they those of another one?"
            )
        filled.append((path, variable.replace(array.astype(np.float32, copy=False))))
    if left:
        raise ValueError(
            f"The weights hold {sorted(left)[:3]}, which this network has no place for. "
            "Are they those of another one?"
        )
    return nnx.merge(graph, nnx.from_flat_state(filled))


def module_arrays(module: nnx.Module) -> dict[str, np.ndarray]:
    """A copy of the module's arrays, as ``load_module`` takes them."""
    return {name: np.array(value) for name, value in _named(module).items()}


def initial_arrays(build: Callable[[], nnx.Module], seed: int) -> dict[str, np.ndarray]:
    """He's initialisation, drawn in NumPy: the same on every device, with nothing to compile."""
    from flax import nnx

    rng, arrays = np.random.default_rng(seed), {}
    for name, value in sorted(_named(nnx.eval_shape(build)).items()):
        if name.endswith("kernel"):
            # A small last layer starts every class off equally likely.
            gain = 0.01 if name == "head.kernel" else 2
            deviation = math.sqrt(gain / math.prod(value.shape[:-1]))
            arrays[name] = deviation * rng.standard_normal(value.shape, np.float32)
        else:
            arrays[name] = np.full(value.shape, name.endswith(("scale", "var")), np.float32)
    return arrays


def _named(module: nnx.Module) -> dict[str, Any]:
    from flax import nnx

    flat = nnx.to_flat_state(nnx.state(module))
    return {".".join(map(str, path)): variable.get_value() for path, variable in flat}
