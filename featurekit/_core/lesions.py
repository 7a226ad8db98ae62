"""Lesions, which estimators take as they take slices."""

from __future__ import annotations

import copy
import hashlib
import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from featurekit._core.images import ArraySlice, Images, Operation, Slice
from featurekit._core.patches import FIELD_MM, Patch
from featurekit._core.presence import presence_at
from featurekit._core.spool import prepared
from featurekit._core.text import option

# For each plane, the directions of its rows and columns: towards the head, back and left.
PLANES = {
    "axial": [(0, 1, 0), (0, 0, 1)],
    "coronal": [(-1, 0, 0), (0, 0, 1)],
    "sagittal": [(-1, 0, 0), (0, 1, 0)],
}
DIAMETER = "diameter_mm"  # The column of the user's own measures.
POINT = ["x_mm", "y_mm", "z_mm"]  # The columns of a place in the patient.
CHECKSUM = "outline_checksum"  # The column that tells `detect`'s masks from corrected ones.
SIZE_FEATURE = "size_log_diameter"
AXIAL = ("axial",)  # All that a single slice has.


@dataclass(frozen=True)
class Crop:
    """How a lesion becomes pictures. See `LesionCropper`."""

    size_mm: float = FIELD_MM
    pixels: int = 112
    window: tuple[float, float] = (-300.0, 1400.0)
    planes: tuple[str, ...] = tuple(PLANES)

    def pictures(self, patch: Patch) -> list[np.ndarray]:
        """One uint8 picture for each plane."""
        field_mm = patch.field_mm * self.size_mm / FIELD_MM
        steps = (np.arange(self.pixels) - (self.pixels - 1) / 2) * field_mm / self.pixels
        centre, width = self.window
        levels = [(patch.plane(steps, PLANES[name]) - centre) / width + 0.5 for name in self.planes]
        return [np.round(255 * np.clip(each, 0, 1)).astype(np.uint8) for each in levels]


class BaseLesion(Slice):
    """One lesion. As an image it is the first plane of its crop; `patch` has the scan's values.

    Its digest covers the patch, which never changes. ``diameter_mm`` is the user's own measure of
    it, and ``is_centred`` says that its patch was moved to the middle of its outline.
    ``is_point_overruled`` says that it was given a point that lies outside its mask.
    """

    diameter_mm = np.nan
    is_centred = False
    is_point_overruled = False

    def __init__(self, patch_digest: str, has_mask: bool, is_flat: bool) -> None:
        super().__init__()
        self.patch_digest, self.has_mask, self.is_flat = patch_digest, has_mask, is_flat
        self.crop = Crop(planes=AXIAL) if is_flat else Crop()
        # What later steps do to each picture, with the key that stands for it in the digest.
        self._operations: tuple[tuple[Operation, str], ...] = ()

    @abstractmethod
    def patch(self) -> Patch:
        """The part of the scan around the lesion."""

    @cached_property
    def shows_nothing(self) -> bool:
        """Whether its point lies in plain lung or air."""
        return not self.has_mask and presence_at(self.patch()) == "nothing"

    @cached_property
    def scan_grid(self) -> tuple[Sequence[float], Sequence[int]]:
        """The spacing and the shape of its scan."""
        patch = self.patch()
        return patch.volume.spacing, patch.scan_shape

    @property
    def size_source(self) -> str:
        """Its diameter's source: its ``mask``, the user's ``column`` or the ``image``."""
        if self.diameter_mm <= 0 or self.diameter_mm == np.inf:
            raise ValueError(
                f"the {DIAMETER} of {self} is no positive number: give it without a unit, and "
                "leave an unknown size empty"
            )
        if self.has_mask and not self.is_centred:
            return "mask"
        return "image" if math.isnan(self.diameter_mm) else "column"

    def planes(self) -> list[np.ndarray]:
        return self._pictures(self.crop)

    def load(self) -> np.ndarray:
        return self._pictures(replace(self.crop, planes=self.crop.planes[:1]))[0]

    def _pictures(self, crop: Crop) -> list[np.ndarray]:
        pictures = prepared((self.patch_digest, crop), lambda: crop.pictures(self.patch()))
        for operation, _ in self._operations:
            pictures = [operation(ArraySlice(picture)) for picture in pictures]
        return pictures

    @property
    def digest(self) -> str:
        parts = self.patch_digest, self.crop, [key for _, key in self._operations]
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]

    def pinned(self) -> BaseLesion:
        return self

    def derived(self, operation: Operation, key: str, keep_mask: bool) -> BaseLesion:
        other = copy.copy(self)
        other._operations = (*self._operations, (operation, key))
        return other

    def with_crop(self, crop: Crop) -> BaseLesion:
        """The same lesion, shown in another way."""
        other = copy.copy(self)
        other.crop = replace(crop, planes=AXIAL) if self.is_flat else crop
        return other

    def with_diameter(self, diameter_mm: float) -> BaseLesion:
        other = copy.copy(self)
        other.diameter_mm = diameter_mm
        return other

    def __str__(self) -> str:
        return "a lesion"


class ArrayLesion(BaseLesion):
    """A lesion that is already in memory."""

    def __init__(self, patch: Patch) -> None:
        super().__init__(patch.digest(), patch.mask is not None, patch.is_flat)
        self._patch = patch

    def patch(self) -> Patch:
        return self._patch


class DerivedLesion(BaseLesion):
    """A lesion whose patch is changed by ``operation``. ``key`` stands for that in its digest."""

    def __init__(self, source: BaseLesion, operation: Callable[[Patch], Patch], key: str) -> None:
        super().__init__(f"{source.digest} {key}", source.has_mask, source.is_flat)
        self.source, self.operation, self.crop = source, operation, source.crop
        self._operations = source._operations
        self.diameter_mm, self.is_centred = source.diameter_mm, source.is_centred

    @property
    def has_text(self) -> bool:
        return self.source.has_text

    def patch(self) -> Patch:
        return self.operation(self.source.patch())

    def __str__(self) -> str:
        return str(self.source)


def as_lesions(images: Images, needed_by: str) -> list[BaseLesion]:
    """The lesions that ``images`` are. Slices are refused, since they have no scale."""
    lesions = [item for item in images.slices if isinstance(item, BaseLesion)]
    if len(lesions) < len(images):
        raise ValueError(
            f"{needed_by} measures lesions in Hounsfield units and millimetres, and these are "
            f"slices: load them as lesions, with {option('unit', 'lesion')} (load_lesions)"
        )
    return lesions


def unit_of(images: Images | None) -> str:
    """What a row is: ``"lesion"`` or ``"slice"``, and ``"row"`` where there are no images."""
    if images is None:
        return "row"
    return "lesion" if any(isinstance(item, BaseLesion) for item in images.slices[:1]) else "slice"
