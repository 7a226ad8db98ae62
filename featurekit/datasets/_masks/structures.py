"""What the kinds of mask file share: choosing a structure, and placing its planes on a scan.

The ``heights`` of planes are sorted. Only positions decide how thick one is, so that a series and
its copy in another format get one mask.
"""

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
    if not name:
        fault = f"it has {len(pairs)} structures"
    elif matches:
        fault = f"{len(matches)} of its structures are called {name!r}"
    else:
        fault = f"it has no one structure {name!r}"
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
    share = grid.holds(points).mean() if len(grid.origins) > 1 else 1
    if share < 0.995:
        note("mask_beyond_scan", f"Only {share:.0%} of a mask's structure lies in its scan.")


def usual_gap(heights: np.ndarray) -> float:
    """The median distance from one plane to the next: of two, the smaller. One plane has none."""
    if len(heights) < 2:
        return np.inf
    return float(np.quantile(np.diff(heights), 0.5, method="lower"))


def lie_on_slices(heights: np.ndarray, grid: Grid) -> bool:
    """Whether each plane within the scan is one of its slices."""
    beyond_scan = np.abs(heights - heights.clip(*grid.heights[[0, -1]]))
    within = heights[beyond_scan < grid.gap / 2]
    to_nearest_slice = np.abs(within[:, None] - grid.heights).min(axis=1)
    return bool((to_nearest_slice < 0.15 * grid.gap).all())


def slabs(heights: np.ndarray, step: float, joined: np.ndarray) -> np.ndarray:
    """Where each plane starts and ends: halfway across a ``joined`` gap, or half a step away.

    >>> slabs(np.array([0, 2, 5, 20]), 2, np.array([True, True, False])).tolist()
    [[-1.0, 1.0], [1.0, 3.5], [3.5, 6.0], [19.0, 21.0]]
    """
    across = np.pad(np.where(joined, np.diff(heights), np.nan), 1, constant_values=np.nan)
    sides = np.column_stack([across[:-1], across[1:]])
    sides = np.where(np.isnan(sides), np.fmin(sides[:, ::-1], step), sides)
    return heights[:, None] + sides * [-0.5, 0.5]
