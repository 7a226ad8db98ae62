"""What the kinds of mask file share."""

from collections.abc import Iterable
from typing import Protocol

import numpy as np

from featurekit._core.text import listing
from featurekit.datasets._formats.geometry import Grid

MISSES = "it lies outside the image, or between its voxels: check that it belongs to this scan"


class MaskFile(Protocol):
    """``frame`` and ``series`` are hashes of the DICOM ids that it refers to, or empty."""

    frame: str
    series: str

    def on(self, grid: Grid, name: str) -> np.ndarray:
        """The structure ``name`` as bool, in the grid's shape."""


def choose_structure(structures: Iterable[tuple[str, int]], name: str) -> int:
    """The number of the structure with that name or, failing that, with that number."""
    pairs = list(structures)
    for matches in (
        [number for text, number in pairs if text == name or not name],
        [number for text, number in pairs if text.strip().casefold() == name.casefold()],
        [number for _, number in pairs if name in (f"{number}", f"{number}.0")],
    ):
        if len(matches) == 1 or (matches and not name):
            break
    if len(matches) == 1:
        return matches[0]
    fault = f"it has no one structure {name!r}" if name else f"it has {len(pairs)} structures"
    there = listing((f"{text!r} ({n})" if text else n for text, n in pairs), 50)
    raise ValueError(
        f"{fault}. Choose one with name= or in a manifest's structure column: {there or 'none'}"
    )
