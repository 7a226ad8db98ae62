"""The small models that ship with featurekit. training/ makes them.

Weights have names, which saved models record and cache keys hold. So a name always stands for the
same answers: better weights get the next number, and the old ones stay.
"""

import functools
from pathlib import Path

import numpy as np
import safetensors.numpy

from featurekit._core.checks import check_choice

SHIPPED = Path(__file__).parents[1] / "shipped"

#: For each parameter that names weights, its choices, from the oldest to the newest.
WEIGHTS = {
    "outliner": ("outliner-1", "outliner-2"),
    "lung_finder": ("lungs-1",),
    "traits": ("traits-1",),
}
OUTLINER, LUNG_FINDER = WEIGHTS["outliner"][-1], WEIGHTS["lung_finder"][-1]
TRAITS = WEIGHTS["traits"][-1]


def check_shipped(kind: str, name: str) -> None:
    check_choice(kind, name, WEIGHTS[kind])


@functools.cache
def shipped_weights(kind: str, name: str) -> dict[str, np.ndarray]:
    """The arrays that have this name."""
    check_shipped(kind, name)
    return safetensors.numpy.load_file(SHIPPED / f"{name}.safetensors")
