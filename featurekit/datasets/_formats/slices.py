"""Slices that live in files, and the one way in which estimators take images."""

import os
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from featurekit._core.images import ArraySlice, Images, Slice
from featurekit._core.parallel import in_a_process
from featurekit._core.spool import keep, recall, spooled
from featurekit.datasets._formats.grey import LUNG_WINDOW, Window
from featurekit.datasets._formats.read import (
    content_digest,
    is_dicom,
    open_image,
    read_single,
    read_values,
    reading,
    stamp_of,
)
from featurekit.datasets._formats.scale import Scale


class FileSlice(Slice):
    """The one image in a file, seen through ``window``. ``scale`` is its series' or set's."""

    # These are known once the pixels have been loaded.
    size: tuple[int, ...] = ()
    shown_by = Scale()

    def __init__(
        self, path: str | os.PathLike[str], window: Window = LUNG_WINDOW, scale: Scale | None = None
    ) -> None:
        super().__init__()
        self.path = Path(path).expanduser().absolute()
        self.window, self.scale = window, scale

    def load(self) -> np.ndarray:
        pixels, self.shown_by = self._read()
        self.size = pixels.shape
        return pixels

    def _read(self) -> tuple[np.ndarray, Scale]:
        """What was decoded is kept under the file's own bytes, so it cannot go stale."""
        stamp = self.stamp()
        content = content_digest(self.path)
        key = content, self.path.suffix, self.window, self.scale
        shown = recall(key)
        if shown is None:
            read = partial(in_a_process, read_single) if is_dicom(self.path) else read_single
            shown = read(self.path, self.window, self.scale)
            if content and self.stamp() == stamp:
                keep(key, shown)
        return shown

    @property
    def has_text(self) -> bool:
        with reading(self.path):
            return open_image(self.path).header.has_text

    def stamp(self) -> Hashable:
        return stamp_of(self.path)

    def __str__(self) -> str:
        return str(self.path)


class VolumeSlice(FileSlice):
    """Slice ``number`` of a volume, of which the slices ``wanted`` are decoded together."""

    def __init__(
        self, path: Path, window: Window, number: int, wanted: Sequence[int], scale: Scale | None
    ) -> None:
        super().__init__(path, window, scale)
        self.number = number
        self.wanted = wanted

    def _read(self) -> tuple[np.ndarray, Scale]:
        return spooled(
            (self.path, self.stamp(), self.window, self.scale), self.number, self._decode
        )

    def _decode(self) -> Iterator[tuple[int, tuple[np.ndarray, Scale]]]:
        with reading(self.path):
            slices = read_values(self.path, self.wanted)
            for number, (values, own) in zip(self.wanted, slices, strict=True):
                scale = own.among(self.scale)
                yield number, (scale.grey(values, self.window), scale)


def as_images(X: Any) -> Images:
    """Turn whatever an image estimator may be given into `Images`.

    Parameters
    ----------
    X : Images, ndarray of shape (n, h, w), or a list of arrays, paths or lesions
        Arrays must be grey and uint8. A DataFrame with one such column serves too.

    Returns
    -------
    Images
        The same images. Files are read only when their pixels are used.

    Examples
    --------
    >>> as_images(np.zeros((3, 8, 8), np.uint8))
    <Images: 3 slices>
    """
    if isinstance(X, str | os.PathLike):
        raise ValueError(
            f"expected several images, got the one path {os.fspath(X)!r}: "
            "pass [path] for a file, or load_images(path).images for a folder"
        )
    if isinstance(X, pd.DataFrame):
        if X.shape[1] != 1:
            raise ValueError(f"expected images, got a table {X.shape}: pass its column of paths")
        X = X.iloc[:, 0]
    if not isinstance(X, Iterable):
        hint = ": pass its .images" if hasattr(X, "images") else ""
        raise ValueError(f"expected a sequence of images or paths, got {type(X).__name__}{hint}")
    if isinstance(X, np.ndarray) and X.dtype.kind not in "OU" and X.size:
        if X.ndim == 2:
            raise ValueError(
                f"expected images (n, h, w), got one 2-D array {X.shape}: "
                "for a single image, pass [image]"
            )
        if X.ndim != 3 or X.shape[2] in (1, 3):
            raise ValueError(
                f"expected grey images (n, h, w), got an array {X.shape}: "
                "convert colour to grey and drop the channel axis"
            )
    images = X if isinstance(X, Images) else Images(_slice(x, row) for row, x in enumerate(X))
    if not len(images):
        raise ValueError("expected at least one image, got none")
    return images


def _slice(item: Any, row: int) -> Slice:
    if isinstance(item, Slice):
        return item
    if isinstance(item, str | os.PathLike):
        return FileSlice(item)
    pixels = np.asarray(item)
    if pixels.ndim != 2 or not pixels.size:
        raise ValueError(
            f"image {row} has shape {pixels.shape}: expected a path or a grey image (h, w)"
        )
    if pixels.dtype != np.uint8:
        raise ValueError(
            f"image {row} holds {pixels.dtype}: expected uint8. "
            "Window it to 0..255 and convert it, or pass its path"
        )
    return ArraySlice(pixels)
