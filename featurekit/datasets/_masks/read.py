"""One mask file on one scan, whatever its format."""

import os
from collections.abc import Hashable, Iterator
from dataclasses import astuple, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from featurekit._core.images import Slice
from featurekit._core.messages import Message, collecting
from featurekit._core.quiet import quietly
from featurekit._core.spool import spooled
from featurekit._core.volumes import Volume
from featurekit.datasets._formats.geometry import Grid, Turn
from featurekit.datasets._formats.read import is_dicom, open_image, reading, stamp_of
from featurekit.datasets._masks.labels import LabelImage
from featurekit.datasets._masks.structures import MaskFile

_MOST_LABELS = 20  # As many as the lungs have segments.


def read_mask(
    source: str | os.PathLike[str], like: Volume, name: str | int | None = None
) -> np.ndarray:
    """Read a mask, and place it on a scan by its position in the patient.

    Parameters
    ----------
    source : path
        A label image on any grid (NIfTI, NRRD or MetaImage), an RTSTRUCT or a DICOM-SEG.
    like : Volume
        The scan, from `read_volume`.
    name : str or int, optional
        A structure's name or number, or a label's value. Without it, a label image gives all that
        is not 0, and the other formats their only structure.

    Returns
    -------
    ndarray of bool
        In the scan's shape, and True inside the mask.

    Raises
    ------
    ValueError
        If the mask misses the scan, or refers to another frame of reference.
    """
    if not isinstance(like, Volume):
        raise ValueError(f"like must be a Volume from read_volume, not {type(like).__name__}")
    path = Path(source).expanduser()
    return Mask(path, "" if name is None else str(name).strip(), Grid.of(like)).read()


def read_labels(source: str | os.PathLike[str], like: Volume) -> np.ndarray:
    """Place a label image on a scan, as `read_mask` does, and keep its values.

    Parameters
    ----------
    source : path
        A label image on any grid (NIfTI, NRRD or MetaImage).
    like : Volume
        The scan, from `read_volume`.

    Returns
    -------
    ndarray
        Whole numbers in the scan's shape, with 0 outside.
    """
    path, grid = Path(source).expanduser(), Grid.of(like)
    with reading(path), quietly():
        file = open_mask(path)
        if not isinstance(file, LabelImage):
            raise ValueError("it is no label image: save it as NIfTI, NRRD or MetaImage")
        values = file.values()
        if not 0 < len(values) <= _MOST_LABELS:
            raise ValueError(f"it has {len(values):,} labels, where 1 to {_MOST_LABELS} are read")
        labels = np.zeros(grid.shape, np.min_scalar_type(max(values)))
        for value in values:
            labels[file.on(grid, str(value))] = value
    return labels


@dataclass(frozen=True, eq=False)
class Mask:
    """A structure in a file, and the slices that it is meant for.

    Without a ``grid``, or with ``picture_turn``, an image that has no position is taken as it is.
    A picture was drawn on the stored pixels, so it is turned as they are.
    """

    path: Path
    name: str
    grid: Grid | None
    picture_turn: Turn | None = None
    needs_one: bool = False  # Several values in a label image are not one structure.

    @cached_property
    def key(self) -> str:
        """The same for a copy on a worker."""
        return joblib.hash(astuple(self))

    def read(self) -> np.ndarray:
        """The mask as bool (z, y, x)."""
        with reading(self.path), quietly():
            file = open_mask(self.path, self.needs_one)
            if isinstance(file, LabelImage) and self.picture_turn and not (file.grid and self.grid):
                inside = file.as_stored(self.name)
                return self.picture_turn.array(inside) if file.is_picture else inside
            if self.grid is None:
                raise ValueError("the image does not say where it lies, so it cannot be placed")
            return file.on(self.grid, self.name)


def open_mask(path: Path, needs_one: bool = False) -> MaskFile:
    if path.is_dir():
        raise ValueError("it is a folder, and a mask is one file")
    if path.name.lower().endswith((".mrk.json", ".fcsv")):
        raise ValueError("it holds points from 3D Slicer: name it in a markups column")
    if is_dicom(path):
        from featurekit.datasets._formats.dicom_tags import open_dicom

        data = open_dicom(path)
        if data.get("Modality") == "RTSTRUCT":
            from featurekit.datasets._masks.contours import Contours

            return Contours(data)
        if data.get("Modality") == "SEG":
            from featurekit.datasets._masks.segments import Segments

            return Segments(data)
    return LabelImage(open_image(path), needs_one)


def label_values(path: Path) -> list[int]:
    """The values of a label image. Other masks have none."""
    with reading(path), quietly():
        file = open_mask(path)
        return file.values() if isinstance(file, LabelImage) else []


def referenced_series(path: Path) -> str:
    """The hash of the DICOM series that a mask was drawn on, if it says."""
    with reading(path), quietly():
        return open_mask(path).series


class MaskSlice(Slice):
    """One of the ``depth`` slices of a mask, counted from the feet: 255 inside."""

    def __init__(self, whole: Mask, place: int, depth: int) -> None:
        super().__init__()
        self.whole, self.place, self.depth = whole, place, depth

    def load(self) -> np.ndarray:
        bits, width = spooled((self.whole.key, self.stamp()), self.place, self._decode)
        return np.unpackbits(bits, axis=1, count=width) * np.uint8(255)

    def messages(self) -> list[Message]:
        """What reading the whole mask gave to tell."""
        return spooled((self.whole.key, self.stamp()), "messages", self._decode)

    def _decode(self) -> Iterator[tuple[Hashable, Any]]:
        with collecting(quiet=True) as messages:
            inside = self.whole.read()
        with reading(self.whole.path):
            if len(inside) != self.depth:
                raise ValueError(f"it has {len(inside)} slices, and the image {self.depth}")
        yield "messages", messages
        yield from enumerate((np.packbits(each, axis=1), each.shape[1]) for each in inside)

    def stamp(self) -> Hashable:
        return stamp_of(self.whole.path)

    def __str__(self) -> str:
        return str(self.whole.path)
