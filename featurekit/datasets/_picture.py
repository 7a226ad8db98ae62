"""PNG, JPEG, TIFF and other ordinary pictures."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np
import tifffile
from PIL import Image

from featurekit.datasets._grey import Window, apply_window, guess_window, luminance, to_mask
from featurekit.datasets._header import Header, check_size

_TIFF = rb"II[*+]\0|MM\0[*+]"
SIGNATURE = re.compile(
    rb"\x89PNG|\xff\xd8\xff|BM.{4}\0{4}|GIF8[79]a|RIFF.{4}WEBP|P[1-6]\s+[\d#]"
    rb"|\0\0\0\x0cjP  |\xff\x4f\xff\x51|.{4}ftypavif|" + _TIFF,
    re.DOTALL,
)


class Picture:
    """Pillow or tifffile reads the header; OpenCV, which keeps every bit, the pixels."""

    header = Header()

    def __init__(self, path: Path, start: bytes) -> None:
        self._path = path
        self._white_is_zero = False
        self._jpeg_scan: int | None = None
        height, width, pages = self._tiff_size() if re.match(_TIFF, start) else self._size()
        check_size(height, width)
        if pages > 1:
            raise ValueError(
                f"it holds {pages} pictures: save one file a slice, or a NIfTI or DICOM volume"
            )

    def _size(self) -> tuple[int, int, int]:
        with (
            self._path.open("rb") as file,
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
        ):
            try:
                image = Image.open(file)
            except Image.DecompressionBombError:
                raise ValueError("it is over the limit of 64 megapixels") from None
            except OSError:
                raise ValueError("its header is cut off or damaged") from None
            if image.format in ("JPEG", "MPO"):  # An MPO's other pictures are previews.
                self._jpeg_scan = file.tell() if image.format == "JPEG" else 0
                return image.height, image.width, 1
            return image.height, image.width, getattr(image, "n_frames", 1)

    def _tiff_size(self) -> tuple[int, int, int]:
        with tifffile.TiffFile(self._path) as tiff:
            page = tiff.pages.first
            # OpenCV turns such files the right way only up to 8 bits.
            self._white_is_zero = page.photometric == 0 and page.bitspersample > 8
            pages = sum(not other.aspage().is_reduced for other in tiff.pages)
            return page.imagelength, page.imagewidth, pages

    def slices(self, numbers: Sequence[int], window: Window | None) -> Iterator[np.ndarray]:
        data = self._path.read_bytes()
        # A JPEG whose end was never written decodes to a picture all the same.
        whole = self._jpeg_scan is None or data.find(b"\xff\xd9", self._jpeg_scan) >= 0
        flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR
        values = cv2.imdecode(np.frombuffer(data, np.uint8), flags) if whole else None
        if values is None:
            raise ValueError("its pixels are cut off or damaged")
        if window is None:
            noisy = self._jpeg_scan is not None
            yield to_mask(values > values.max() / 2 if noisy else values)
            return
        if values.ndim == 3:
            values = luminance(cv2.cvtColor(values, cv2.COLOR_BGR2RGB))
        if self._white_is_zero:
            values = ~values if values.dtype.kind in "iu" else -values
        yield apply_window(values, guess_window(values, window))
