"""Slices that live in files, and the one way in which estimators take images."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from featurekit.datasets._read import LUNG_WINDOW, Window, read_image
from featurekit.images import ArraySlice, Images, Slice


class FileSlice(Slice):
    """The one image in a file."""

    def __init__(
        self, path: str | os.PathLike[str], window: Window = LUNG_WINDOW, mask: Slice | None = None
    ) -> None:
        super().__init__(mask)
        self.path = Path(path).absolute()
        self.window = window

    def load(self) -> np.ndarray:
        return read_image(self.path, window=self.window)

    def stamp(self) -> Hashable:
        status = self.path.stat()
        return status.st_mtime_ns, status.st_size


def as_images(X: Any) -> Images:
    """Turn whatever an image estimator may be given into lazy ``Images``.

    ``X`` is ``Images``, a uint8 array (n, h, w), or a sequence of 2-D uint8 arrays or paths.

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
