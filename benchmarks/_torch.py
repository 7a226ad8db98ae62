"""What the comparisons with PyTorch share.

Both sides go from uint8 images in host memory to results in host memory, on the GPU if there is
one. A time is the best of three turns, taken in alternation, after a turn that compiles.
"""

import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch

from featurekit.datasets import make_phantoms

ON_CPU = jax.default_backend() == "cpu"
DEVICE = "cpu" if ON_CPU else "cuda"
torch.backends.cudnn.benchmark = True
torch.backends.cudnn.allow_tf32 = False  # float32 means float32 on both sides.


def phantoms(count: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    data = make_phantoms(16, 2, size=size)
    rows = np.arange(count) % len(data)
    return np.stack(list(data.images))[rows], np.unique(data.labels, return_inverse=True)[1][rows]


def race(quick: bool, *sides: Callable[[], Any]) -> tuple[list[Any], list[float]]:
    """Each side's result and its least time."""
    results, seconds = [side() for side in sides], [np.inf] * len(sides)
    for _ in range(1 if quick else 3):
        for number, side in enumerate(sides):
            start = time.perf_counter()
            side()
            seconds[number] = min(seconds[number], time.perf_counter() - start)
    return results, seconds


def agreement(ours: np.ndarray, theirs: np.ndarray, limit: float) -> str:
    error = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
    if not error < limit:
        raise AssertionError(f"The outputs differ by {error:.1e}; the limit is {limit:.0e}")
    return f"relative error {error:.0e}"


def to_device(pixels: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(pixels).to(DEVICE)[:, None] / 255


def normalised(pixels: np.ndarray) -> torch.Tensor:
    """Grey levels as the three channels that networks trained on ImageNet expect."""
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], device=DEVICE)
    return (to_device(pixels) - mean[:, None, None]) / deviation[:, None, None]
