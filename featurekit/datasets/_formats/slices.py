"""Slices that live in files, and the one way in which estimators take images."""

import atexit
import os
import tempfile
import threading
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from featurekit._core.files import writing
from featurekit._core.images import ArraySlice, Images, Slice
from featurekit.datasets._formats.grey import LUNG_WINDOW, Window
from featurekit.datasets._formats.read import open_image, read_single, reading


class FileSlice(Slice):
    """The one image in a file. With ``window=None`` it is a mask: 255 where the file is not 0."""

    size: tuple[int, ...] | None = None  # Known once the pixels have been loaded.

    def __init__(self, path: str | os.PathLike[str], window: Window | None = LUNG_WINDOW) -> None:
        super().__init__()
        self.path = Path(path).expanduser().absolute()
        self.window = window

    def load(self) -> np.ndarray:
        pixels = self._read()
        self.size = pixels.shape
        return pixels

    def _read(self) -> np.ndarray:
        return read_single(self.path, self.window)

    def stamp(self) -> Hashable:
        status = self.path.stat()
        return status.st_mtime_ns, status.st_ctime_ns, status.st_size  # A copy can keep the mtime.

    def __str__(self) -> str:
        return str(self.path)


class VolumeSlice(FileSlice):
    """Slice ``number`` of a volume, of which the slices ``wanted`` are decoded together."""

    def __init__(
        self, path: Path, window: Window | None, number: int, wanted: Sequence[int]
    ) -> None:
        super().__init__(path, window)
        self.number = number
        self.wanted = wanted

    def _read(self) -> np.ndarray:
        return _spool(os.getpid()).read(self)


class _Spool:
    """Decoded slices of volumes, in a nameless temporary file that ends with the process.

    A compressed volume can only be decoded from its start, training asks for slices in random
    order, and memory would not hold them all.
    """

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._offsets: dict[Hashable, int] = {}
        self._lock = threading.Lock()
        atexit.register(self._file.close)

    def read(self, item: VolumeSlice) -> np.ndarray:
        volume = item.path, item.stamp(), item.window
        with self._lock, writing(tempfile.gettempdir()):
            if (volume, item.number) not in self._offsets:
                self._file.seek(0, os.SEEK_END)
                for number, pixels in zip(item.wanted, self._decode(item), strict=True):
                    offset = self._file.tell()
                    np.save(self._file, pixels)
                    self._offsets[volume, number] = offset
            self._file.seek(self._offsets[volume, item.number])
            return np.load(self._file)

    @staticmethod
    def _decode(item: VolumeSlice) -> Iterator[np.ndarray]:
        with reading(item.path):
            yield from open_image(item.path).slices(item.wanted, item.window)


@cache
def _spool(process: int) -> _Spool:
    """One for each process, since a forked child would share the file's position."""
    return _Spool()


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
