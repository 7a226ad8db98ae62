"""What the kinds of mask file share."""

from collections.abc import Collection, Iterable
from typing import Protocol

import numpy as np

from featurekit._core.messages import note
from featurekit._core.text import listing
from featurekit.datasets._formats.geometry import Grid

MISSES = "it lies outside the image, or between its voxels: check that it belongs to this scan"


class MaskFile(Protocol):
    """``series`` is the hash of the DICOM series that it refers to, or empty."""

    series: str

    def on(self, grid: Grid, name: str) -> np.ndarray:
        """The structure ``name`` as bool, in the grid's shape."""


def is_background(name: str) -> bool:
    return name.strip().casefold() == "background"


def choose_structure(structures: Iterable[tuple[str, int]], name: str) -> int:
    """The number of the structure with that name or, failing that, with that number."""
    pairs = [(text, number) for text, number in structures if name or not is_background(text)]
    matches = (
        [number for text, number in pairs if text == name or not name]
        or [number for text, number in pairs if text.strip().casefold() == name.casefold()]
        or [number for _, number in pairs if name in (f"{number}", f"{number}.0")]
    )
    if len(matches) == 1:
        return matches[0]
    fault = f"it has no one structure {name!r}" if name else f"it has {len(pairs)} structures"
    if name and matches:
        fault = f"{len(matches)} of its structures are called {name!r}"
    there = listing((f"{text!r} ({n})" if text else n for text, n in pairs), 50)
    raise ValueError(
        f"{fault}. Choose one with name= or in a manifest's structure column: {there or 'none'}"
    )


def check_frame(frame: str, series: Collection[str], grid: Grid) -> None:
    """Refuse a structure in another frame of reference, unless it names the grid's ``series``."""
    if frame and grid.frame and frame != grid.frame:
        if not grid.series or grid.series not in series:
            raise ValueError("it refers to another frame of reference: it is another scan's")
        note(
            "mask_in_other_frame",
            "A mask names its scan's series, but another frame of reference. It was taken to be in "
            "the scan's.",
        )


def check_placed(placed: np.ndarray, points: np.ndarray, grid: Grid) -> None:
    """Refuse a structure that missed the scan, and note how many of its ``points`` did."""
    if not placed.any():
        raise ValueError(MISSES)
    # One slice is not meant to hold all of a structure.
    if len(grid.origins) > 1 and (share := grid.holds(points).mean()) < 0.995:
        note("mask_beyond_scan", f"Only {share:.0%} of a mask's structure lies in its scan.")
