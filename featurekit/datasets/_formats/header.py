"""What every image format tells us before a pixel is decoded."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum
from math import nan
from typing import Protocol

import numpy as np

from featurekit.datasets._formats.geometry import Grid, Turn
from featurekit.datasets._formats.scale import Scale

MAX_PIXELS = 64_000_000
MAX_VOXELS = 2**30
CT = ("CT", "OT", "SC", "")  # The modalities under which CT is stored.


class NotASlice(ValueError):
    """A sound file that holds no slice, such as a report. A folder scan passes over it."""


class Kind(Enum):
    """What a file shows, from the most to the least like the scan that was meant."""

    SCAN = "axial CT"
    REFORMAT = "reformats and projections"
    OTHER_MODALITY = "PET and other modalities"
    CAPTURE = "screenshots and pages of text"
    MAP = "maps that are not in Hounsfield units"
    SCOUT = "scout views"


@dataclass(frozen=True)
class Header:
    """``numbers`` lists the file's slices from feet to head, by their index within it.

    ``grid`` has them in that order, upright, where the file says where they lie. ``turn`` is what
    makes a stored DICOM frame upright. ``position`` is in millimetres along the series, and
    ``spacing`` is that of `Dataset.spacings`. The ids are hashes, which serve to tell which files
    belong together, and go no further. ``series_names`` are those by which a user may ask for it.
    """

    numbers: Sequence[int] = (0,)
    spacing: tuple[float, float, float] = (nan, nan, nan)
    grid: Grid | None = None
    turn: Turn = Turn()  # noqa: RUF009
    #: The directions in the patient of its stored slices, rows and columns.
    stored_axes: np.ndarray | None = None
    kind: Kind = Kind.SCAN
    has_spacing: bool = True  # False for the identity affine, which only seems to state one.
    is_axial: bool = True
    is_projection: bool = False
    is_stored_upright: bool = True
    has_text: bool = False
    states_scale: bool = False
    position: float = nan
    instance_number: float = nan
    series_number: float = nan
    modality: str = ""
    acquisition: tuple[tuple[str, str], ...] = ()  # Columns of rows, for the report.
    is_dicom: bool = False
    is_anonymous: bool = False  # Its patient id is a placeholder, such as ANON.
    patient: str = field(default="", repr=False)
    study: str = field(default="", repr=False)
    series: str = field(default="", repr=False)
    instance: str = field(default="", repr=False)
    series_names: tuple[str, ...] = field(default=(), repr=False)

    @property
    def is_volume(self) -> bool:
        return len(self.numbers) > 1

    @property
    def is_picture(self) -> bool:
        return not self.is_dicom and self.grid is None


class ImageFile(Protocol):
    """An opened file of any format. Its slices come upright, as (h, w)."""

    header: Header

    def values(self, numbers: Sequence[int]) -> Iterator[tuple[np.ndarray, Scale]]:
        """Yield those slices, each with what its values mean."""

    def labels(self, numbers: Sequence[int]) -> Iterator[np.ndarray]:
        """Yield those slices as a label image: 0 outside, and a structure's value inside."""


def hashed(name: str | bytes) -> str:
    """What a header keeps of an id. An empty one stays empty."""
    raw = name.encode() if isinstance(name, str) else name
    return hashlib.sha256(raw).hexdigest()[:32] if raw else ""


def check_size(height: int, width: int, depth: int = 1) -> None:
    """Refuse what would exhaust memory, from the header's word alone."""
    if height * width > MAX_PIXELS:
        raise ValueError(f"{width} × {height} pixels is over the limit of 64 megapixels")
    if height * width * depth > MAX_VOXELS:
        raise ValueError(f"{width} × {height} × {depth} voxels is over the limit of 2^30")
