"""Choosing the part of each slice that the networks see."""

from __future__ import annotations

import platform
import threading
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import cv2
import numpy as np

from featurekit._core.cache import Cache, Memory
from featurekit._core.checks import check_choice, check_count, check_range
from featurekit._core.images import Images, KnowsDigests, Slice, keep_pixels
from featurekit._core.lesions import unit_of
from featurekit._core.messages import Message, log
from featurekit._core.pixels import bounds, resize
from featurekit._core.progress import progress
from featurekit._core.spool import prepared
from featurekit._core.text import option
from featurekit.datasets import as_images
from featurekit.preprocessing._base import ImageTransformer
from featurekit.preprocessing._lungs import chest_box, find_lungs, restore, with_masses
from featurekit.preprocessing._nine_step import nine_step_mask, nine_steps

_VERSION = 2
_LUNGS, _REGION, _CHEST = range(3)
_kept_whole: set[str] = set()
_noting = threading.Lock()


@dataclass(eq=False, repr=False)
class LungSegmenter(ImageTransformer):
    """Find the lungs, and keep them, crop to them or blank them.

    A slice that comes with the user's own mask uses that mask as its region. A slice with no
    region is kept whole; ``found`` tells which, and the log says so.

    Parameters
    ----------
    roi : {"mask", "crop", "none", "blank"}
        Black out all but the region, crop to its bounding box, or leave the slice whole.
        ``"blank"`` is for controls: it blacks out a rectangle over the lungs and mediastinum.
    method : {"body", "nine_step"}
        ``"body"`` is ``lung_mask``, widened to keep masses on the chest wall or the hilum.
        ``"nine_step"`` is the hybrid paper's method, which needs a lung window.
    size : int or None
        Resize the result to ``size`` × ``size``.
    memory : path, joblib.Memory or None
        Where to cache the masks.
    threshold, crop, radii
        For ``"nine_step"`` only: the grey level under which a pixel is air, the share of each
        axis that is cropped, and the radii of the first closing, the erosion and the last closing.

    Examples
    --------
    >>> from featurekit.datasets import make_phantoms
    >>> lungs = LungSegmenter(size=64).transform(make_phantoms(1, 1).images)[0]
    >>> lungs.shape, int(lungs[0].max())
    ((64, 64), 0)
    """

    roi: str = "mask"
    method: str = "body"
    size: int | None = None
    memory: Memory = None
    _: KW_ONLY
    threshold: float = 140
    crop: float = 0.12
    radii: tuple[int, int, int] = (2, 2, 10)

    def regions(self, X: Any) -> Images:
        """Find the region of each slice, whatever ``roi`` is.

        Parameters
        ----------
        X : Images, ndarray of shape (n, h, w), or a list of arrays or paths
            The slices.

        Returns
        -------
        Images
            A mask at each slice's own size, with 255 inside the region.
        """
        return as_images(X).map(partial(self._finder().picture, _REGION))

    def lungs(self, X: Any) -> Images:
        """Find the lungs of each slice, before they are widened into the region.

        Parameters
        ----------
        X : Images, ndarray of shape (n, h, w), or a list of arrays or paths
            The slices.

        Returns
        -------
        Images
            A mask at each slice's own size, with 255 inside the lungs.
        """
        return as_images(X).map(partial(self._finder().picture, _LUNGS))

    def found(self, X: Any) -> np.ndarray:
        """Tell which slices have a region.

        Parameters
        ----------
        X : Images, ndarray of shape (n, h, w), or a list of arrays or paths
            The slices.

        Returns
        -------
        ndarray of bool
            False for a slice in which no lungs were found.
        """
        finder, images = self._finder(), as_images(X).pinned()
        are_found = images.each(finder.has_region)
        return np.array(list(progress(are_found, "Finding lungs", total=len(images))))

    def stages(self, image: Any) -> dict[str, np.ndarray]:
        """Show each step of the method on one slice.

        Parameters
        ----------
        image : ndarray of shape (h, w), or path
            The slice.

        Returns
        -------
        dict of ndarray
            A uint8 picture of each step, by name and in order.
        """
        finder = self._finder()
        item = as_images([image]).slices[0].pinned()
        pixels = item.load()
        if item.mask is None and finder.nine_step:
            steps = nine_steps(pixels, *finder.nine_step)
            pictures = {name: step * 255 for name, step in steps.items()}
            applied = steps["cropped"] * steps["edges filled"]
            return pictures | {"cropped": steps["cropped"], "mask applied": applied}
        lungs, region, _ = finder.masks(item)
        return {
            "slice": pixels,
            "body": restore(find_lungs(pixels)[1], pixels.shape) * np.uint8(255),
            "lungs": lungs * 255,
            "region": region * 255,
            "mask applied": pixels * region if region.any() else pixels,
        }

    def _check(self) -> None:
        check_choice("roi", self.roi, ("mask", "crop", "none", "blank"))
        check_choice("method", self.method, ("body", "nine_step"))
        if self.size is not None:
            check_count("size", self.size)
        check_range("threshold", self.threshold, 1, 255)
        check_range("crop", self.crop, 0, 0.9)
        if np.shape(self.radii) != (3,):
            raise ValueError(f"radii must be three numbers, such as (2, 2, 10), not {self.radii!r}")
        for radius in self.radii:
            check_count("each of radii", radius, 0)

    def _reads_masks(self) -> bool:
        return self.roi != "none"

    def _finder(self) -> _Finder:
        self._check()
        steps = (self.threshold, self.crop, tuple(self.radii))
        nine_step = steps if self.method == "nine_step" else None
        cache = Cache.open(self.memory, "masks", version=_VERSION, nine_step=nine_step)
        return _Finder(nine_step, cache)

    def _apply(self, images: Images) -> Images:
        if self.roi != "none" and unit_of(images) == "lesion":
            raise ValueError(
                "LungSegmenter takes whole slices, and these are lesions: use LesionCropper, or "
                f"load them as slices ({option('unit', 'slice')})"
            )
        if self.roi == "none" and self.size is None:
            return images
        finder = self._finder()
        digests = Cache.open(
            self.memory,
            "segmented",
            version=_VERSION,
            view=(finder.nine_step, self.roi, self.size),
            opencv=(cv2.__version__, platform.machine()),  # Its builds round a resize differently.
        )
        view = _View(finder, self.roi, self.size, digests)
        shown = images.map(view)
        # Later steps that work inside the lungs could not find them again in a masked picture.
        masks = images.map(view.lungs).slices
        for item, source, mask in zip(shown.slices, images.slices, masks, strict=True):
            if self.roi in ("mask", "crop") or (self.roi == "none" and source.mask is not None):
                item.mask = mask
        return shown


@dataclass(frozen=True)
class _Finder:
    """The masks of a slice, through the cache."""

    nine_step: tuple[float, float, tuple[int, ...]] | None
    cache: Cache

    def masks(self, item: Slice, pixels: np.ndarray | None = None) -> np.ndarray:
        """The lungs, the region and the chest box: (3, h, w), 0 and 1."""
        entry = self._packed(item, pixels)
        return np.unpackbits(entry["bits"], axis=-1, count=int(entry["width"]))

    def has_region(self, item: Slice) -> bool:
        return bool(self._packed(item)["bits"][_REGION].any())

    def picture(self, which: int, item: Slice) -> np.ndarray:
        return self.masks(item)[which] * 255

    def _packed(self, item: Slice, pixels: np.ndarray | None = None) -> dict[str, np.ndarray]:
        def find() -> dict[str, np.ndarray]:
            shown = item.load() if pixels is None else pixels
            masks = self._compute(shown, item.region(shown.shape))
            return {"bits": np.packbits(masks, axis=-1), "width": np.array(masks.shape[-1])}

        key = _key(item)
        if self.cache.folder is None:
            return prepared(("masks", key, self.nine_step), find)
        entry = self.cache.load(key)
        if entry is None:
            entry = find()
            self.cache.save(key, entry)
        return entry

    def _compute(self, pixels: np.ndarray, given: np.ndarray | None) -> np.ndarray:
        lungs, body = find_lungs(pixels)
        region = with_masses(lungs, body)
        chest = restore(chest_box(region, body), pixels.shape)
        if given is not None:
            lungs = region = given
        else:
            if self.nine_step:
                lungs = region = nine_step_mask(pixels, *self.nine_step)
            lungs, region = restore(lungs, pixels.shape), restore(region, pixels.shape)
        chest[bounds(region)] = True
        return np.stack([lungs, region, chest]).view(np.uint8)


@dataclass(frozen=True)
class _View(KnowsDigests):
    """A slice as one ``roi`` shows it.

    Its digest is cached, so that a run that finds its features need not read the slice again.
    """

    finder: _Finder
    roi: str
    size: int | None
    digests: Cache

    def __call__(self, item: Slice) -> np.ndarray:
        pixels, lacks_region = self._shown(item)
        if lacks_region:
            _note_kept_whole(item.digest)
        return pixels

    def digest(self, item: Slice) -> str:
        key = _key(item) if self.digests.folder else ""
        if (entry := self.digests.load(key)) is None:
            pixels, lacks_region = self._shown(item)
            digest = np.frombuffer(keep_pixels(pixels).encode(), np.uint8)
            entry = {"digest": digest, "lacks_region": np.array(lacks_region)}
            self.digests.save(key, entry)
        if entry["lacks_region"]:
            _note_kept_whole(item.digest)
        return entry["digest"].tobytes().decode()

    def _shown(self, item: Slice) -> tuple[np.ndarray, bool]:
        """The picture, and whether it is whole for want of a region."""
        pixels = item.load()
        if self.roi == "none":
            return self._resize(pixels), False
        _, region, chest = self.finder.masks(item, pixels)
        if self.roi == "blank":
            return self._resize(pixels * (1 - chest)), False
        if not region.any():
            return self._resize(pixels), True
        kept = pixels * region if self.roi == "mask" else pixels[bounds(region)]
        return self._resize(kept), False

    def lungs(self, item: Slice) -> np.ndarray:
        lungs, region, _ = self.finder.masks(item)
        if self.roi == "crop" and region.any():
            lungs = lungs[bounds(region)]
        return (self._resize(lungs * 255) > 127) * np.uint8(255)

    def _resize(self, pixels: np.ndarray) -> np.ndarray:
        if self.size is None:
            return np.ascontiguousarray(pixels)
        grows = min(pixels.shape) < self.size
        return resize(pixels, self.size, cv2.INTER_LINEAR if grows else None)


def _key(item: Slice) -> str:
    return item.digest if item.mask is None else f"{item.digest}-{item.mask.digest}"


def _note_kept_whole(digest: str) -> None:
    """Log the 1st, 10th, 100th and so on distinct slice that is kept whole in this process."""
    with _noting:
        if digest in _kept_whole:
            return
        _kept_whole.add(digest)
        count = len(_kept_whole)
    if str(count).rstrip("0") == "1":
        text = (
            f"No lungs were found in {count} of the slices so far; such slices are kept whole. "
            "LungSegmenter.found tells which they are."
        )
        log(Message("no_lungs", "note", text))
