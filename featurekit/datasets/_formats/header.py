"""What every image format tells us before a pixel is decoded."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import nan
from typing import Protocol

import numpy as np

from featurekit.datasets._formats.grey import Window

MAX_PIXELS = 64_000_000
MAX_VOXELS = 2**30


class NotASlice(ValueError):
    """A sound file that holds no slice, such as a report. A folder scan passes over it."""


@dataclass(frozen=True)
class Header:
    """``numbers`` lists the file's slices from feet to head, by their index within it.

    ``position`` is in millimetres along the series. ``spacing`` is that of `Dataset.spacings`.
    The three ids serve only to tell which files belong together, and go no further.
    """

    numbers: Sequence[int] = (0,)
    spacing: tuple[float, float, float] = (nan, nan, nan)
    position: float = nan
    instance: float = nan
    modality: str = ""
    is_dicom: bool = False
    is_scout: bool = False
    patient: str = field(default="", repr=False)
    study: str = field(default="", repr=False)
    series: str = field(default="", repr=False)

    @property
    def is_volume(self) -> bool:
        return len(self.numbers) > 1


class ImageFile(Protocol):
    """An opened file of any format."""

    header: Header

    def slices(self, numbers: Sequence[int], window: Window | None) -> Iterator[np.ndarray]:
        """Yield those slices as (h, w) uint8. With no window they are masks: 255 where not 0."""


def check_size(height: int, width: int, depth: int = 1) -> None:
    """Refuse what would exhaust memory, from the header's word alone."""
    if height * width > MAX_PIXELS:
        raise ValueError(f"{width} × {height} pixels is over the limit of 64 megapixels")
    if height * width * depth > MAX_VOXELS:
        raise ValueError(f"{width} × {height} × {depth} voxels is over the limit of 2^30")
