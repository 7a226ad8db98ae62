"""Run a program of featurekit's as beside a GPU that takes no time at all.

    python _instant_networks.py PROGRAM [ARGUMENTS]

Weights are still read, and every image is still prepared, batched and handed to JAX. Only the
compiled programs are replaced. This file also works with the code of version 0.3.0.
"""

import functools
import runpy
import sys
import zlib

import featurekit  # noqa: F401 (it sets up the environment for JAX and OpenBLAS)

# isort: split
import jax
import numpy as np
from flax import nnx

from featurekit.extractors._runtime import device, extraction, training

_widths: dict = {}
_train = training.train


@functools.cache
def _projection(n_pixels: int, width: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((n_pixels, width), np.float32)


def _forward(graph, state, *inputs):
    """A random projection of a few pixels, so that the SVMs have real work to do."""
    if graph not in _widths:
        outputs = jax.eval_shape(lambda state, *x: nnx.merge(graph, state)(*x), state, *inputs)
        _widths[graph] = sum(output.shape[1] for output in jax.tree.leaves(outputs))
    pixels = np.asarray(inputs[0])
    step = pixels.shape[1] // 8
    few = pixels[:, step // 2 :: step, step // 2 :: step].reshape(len(pixels), -1) / np.float32(255)
    return np.maximum(few @ _projection(few.shape[1], _widths[graph]), 0)


def _steps(graph, augmentation, weight_decay, state, *batches):
    return state, np.ones((16, 2))


def _train_apart(network, examples, *others):
    """Each fold's network must be another, or the folds would share their cached features."""
    arrays, history = _train(network, examples, *others)
    mark = zlib.crc32(examples.inputs[0][0, :, 32].tobytes()) / 2**32
    return arrays | {"head.bias": arrays["head.bias"] + np.float32(mark)}, history


if __name__ == "__main__":
    device.on_cpu = lambda: False
    extraction._compiled = lambda: _forward
    training._steps, training.train = _steps, _train_apart
    sys.argv = sys.argv[1:]
    runpy.run_path(sys.argv[0], run_name="__main__")
