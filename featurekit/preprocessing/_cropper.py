"""Lesions to pictures of a known size in millimetres."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import ndimage

from featurekit._core.checks import check_choice, check_count, check_range
from featurekit._core.diameter import estimate_diameter
from featurekit._core.images import Images
from featurekit._core.lesions import AXIAL, PLANES, BaseLesion, Crop, DerivedLesion, as_lesions
from featurekit._core.patches import FIELD_MM, LARGEST_FIELD_MM, Patch
from featurekit._core.shipped import OUTLINER, check_shipped
from featurekit.datasets import as_images
from featurekit.preprocessing._base import ImageTransformer
from featurekit.preprocessing._measuring import CentredLesion

_BLANK_MM = 16  # The radius that is blanked in the usual field: that of the largest nodules.


@dataclass(eq=False, repr=False)
class LesionCropper(ImageTransformer):
    """Cut a square about each lesion, from Hounsfield units, whatever the size of the pixels.

    Parameters
    ----------
    size_mm : float
        The square's width, up to 64. It grows in proportion for a lesion that 45 mm cannot hold.
    pixels : int
        Pixels a side.
    window : (float, float)
        The centre and width, in Hounsfield units, that span 0..255.
    planes : tuple of "axial", "coronal" and "sagittal"
        The pictures of a lesion in a volume. A single slice has only its own, and a cropper that
        was fitted on single slices takes only that plane from a volume too. One that was fitted
        on volumes alone refuses single slices, unless its only plane is the axial.
    centre : bool
        Move a lesion that has no mask to the middle of its outline, so that it matters little where
        in it the point was put. The commands do so too.
    outline : bool
        Also give it that outline as its mask, for radiomics.
    outliner : str
        The name of the shipped weights that draw it: by default the newest.
    blank : bool
        Fill the lesion with lung and keep its surroundings, as a control. The hole is 32 mm wide
        for any lesion that fits in it, so that it does not give the lesion's size away.

    Examples
    --------
    >>> from featurekit.datasets import make_phantoms
    >>> lesions = make_phantoms(2, 1, unit="lesion").images
    >>> LesionCropper(size_mm=32, pixels=64).fit_transform(lesions)[0].shape
    (64, 64)
    """

    size_mm: float = Crop.size_mm
    pixels: int = Crop.pixels
    window: tuple[float, float] = Crop.window
    planes: tuple[str, ...] = Crop.planes
    blank: bool = False
    centre: bool = True
    outline: bool = False
    outliner: str = OUTLINER

    def _check(self) -> None:
        check_range("size_mm", self.size_mm, 1, LARGEST_FIELD_MM)
        check_count("pixels", self.pixels, 8)
        check_shipped("outliner", self.outliner)
        for name in ("blank", "centre", "outline"):
            check_choice(name, getattr(self, name), (True, False))
        if np.shape(self.window) != (2,) or not self.window[1] > 0:
            raise ValueError(f"window must be a centre and a positive width, not {self.window!r}")
        if not self.planes or not set(self.planes) <= set(PLANES):
            raise ValueError(f"planes must be some of {tuple(PLANES)}, not {self.planes!r}")

    def fit(self, X: Any, y: Any = None) -> Self:
        """Check the parameters, and note whether the lesions are single slices or volumes.

        Parameters
        ----------
        X : Images or list of Lesion
            The lesions.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._check()
        are_flat = [lesion.is_flat for lesion in as_lesions(as_images(X), "LesionCropper")]
        self.flat_, self.any_flat_ = all(are_flat), any(are_flat)
        return self

    def centred(self, lesion: BaseLesion) -> BaseLesion:
        """Move a lesion's centre to where its crop will be centred.

        Parameters
        ----------
        lesion : Lesion
            The lesion.

        Returns
        -------
        lesion
            The lesion, centred on its outline. It is unchanged if it has a mask or is centred
            already, or if ``centre`` and ``outline`` are both False.
        """
        if lesion.has_mask or lesion.is_centred or not (self.centre or self.outline):
            return lesion
        return CentredLesion(lesion, self.outline, self.outliner)

    def _apply(self, images: Images) -> Images:
        centre, width = map(float, self.window)
        planes = AXIAL if getattr(self, "flat_", False) else tuple(self.planes)
        crop = Crop(float(self.size_mm), int(self.pixels), (centre, width), planes)
        lesions = [
            self.centred(item).with_crop(crop) for item in as_lesions(images, "LesionCropper")
        ]
        n_flat = sum(lesion.is_flat for lesion in lesions)
        if (
            n_flat
            and planes != AXIAL
            and hasattr(self, "flat_")
            and not getattr(self, "any_flat_", False)
        ):
            raise ValueError(
                f"this model was trained on volumes, and {n_flat:,} of these {len(lesions):,} "
                "lesions are single slices. Give their volumes, or train a model on single slices"
            )
        return Images(
            DerivedLesion(each, _blanked, "blank") if self.blank else each for each in lesions
        )


def _blanked(patch: Patch) -> Patch:
    radius = max(_BLANK_MM * patch.field_mm / FIELD_MM, estimate_diameter(patch) / 2 + 2)
    hole = np.linalg.norm(patch.offsets(), axis=-1) <= radius
    if patch.mask is not None:
        hole |= ndimage.binary_dilation(patch.mask, iterations=2)
    return patch.wiped(hole)
