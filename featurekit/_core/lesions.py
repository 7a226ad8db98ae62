"""Lesions, which estimators take as they take slices."""

from __future__ import annotations

import copy
import hashlib
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from featurekit._core.images import Images, Slice
from featurekit._core.patches import Patch

# For each plane, the directions of its rows and columns: towards the head, back and left.
_PLANES = {
    "axial": [(0, 1, 0), (0, 0, 1)],
    "coronal": [(-1, 0, 0), (0, 0, 1)],
    "sagittal": [(-1, 0, 0), (0, 1, 0)],
}


@dataclass(frozen=True)
class Crop:
    """How a lesion becomes pictures. ``window`` is a centre and a width, in Hounsfield units."""

    pixels: int = 112
    window: tuple[float, float] = (-300, 1400)
    planes: tuple[str, ...] = tuple(_PLANES)

    def pictures(self, patch: Patch) -> list[np.ndarray]:
        """One uint8 picture for each plane. A single slice has only its own."""
        steps = (np.arange(self.pixels) - (self.pixels - 1) / 2) * patch.field_mm / self.pixels
        grid = np.stack(np.meshgrid(steps, steps, indexing="ij"), axis=-1)
        centre, width = self.window
        planes = ["axial"] if patch.is_flat else self.planes
        levels = [(patch.sample(grid @ _PLANES[name]) - centre) / width + 0.5 for name in planes]
        return [np.round(255 * np.clip(each, 0, 1)).astype(np.uint8) for each in levels]


class Lesion(Slice):
    """One lesion. As an image it is the first plane of its crop; `patch` has the scan's values.

    Its digest covers the patch, which never changes.
    """

    def __init__(self, patch_digest: str, has_mask: bool) -> None:
        super().__init__()
        self._patch_digest, self.has_mask, self.crop = patch_digest, has_mask, Crop()

    @abstractmethod
    def patch(self) -> Patch:
        """The part of the scan around the lesion."""

    def planes(self) -> list[np.ndarray]:
        return self.crop.pictures(self.patch())

    def load(self) -> np.ndarray:
        return replace(self.crop, planes=self.crop.planes[:1]).pictures(self.patch())[0]

    @property
    def digest(self) -> str:
        return hashlib.sha256(f"{self._patch_digest} {self.crop}".encode()).hexdigest()[:32]

    def pinned(self) -> Lesion:
        return self

    def with_crop(self, crop: Crop) -> Lesion:
        """The same lesion, shown in another way."""
        other = copy.copy(self)
        other.crop, other._derived = crop, {}
        return other

    def __str__(self) -> str:
        return "a lesion"


class ArrayLesion(Lesion):
    """A lesion that is already in memory."""

    def __init__(self, patch: Patch) -> None:
        super().__init__(patch.digest(), patch.mask is not None)
        self._patch = patch

    def patch(self) -> Patch:
        return self._patch


class DerivedLesion(Lesion):
    """A lesion whose patch is changed by ``operation``. ``key`` stands for that in its digest."""

    def __init__(self, source: Lesion, operation: Callable[[Patch], Patch], key: str) -> None:
        super().__init__(f"{source.digest} {key}", source.has_mask)
        self.source, self.operation, self.crop = source, operation, source.crop

    def patch(self) -> Patch:
        return self.operation(self.source.patch())

    def __str__(self) -> str:
        return str(self.source)


def as_lesions(images: Images, needed_by: str) -> list[Lesion]:
    """The lesions that ``images`` are. Slices are refused, since they have no scale."""
    lesions = [item for item in images.slices if isinstance(item, Lesion)]
    if len(lesions) < len(images):
        raise ValueError(
            f"{needed_by} measures lesions in Hounsfield units and millimetres, and these are "
            "slices: load them with load_lesions (--unit lesion)"
        )
    return lesions
