"""PNG, JPEG, TIFF and other ordinary pictures."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np
import tifffile
from PIL import Image

from featurekit._core.quiet import quietly
from featurekit.datasets._formats.grey import as_labels, luminance
from featurekit.datasets._formats.header import Header, Kind, check_size
from featurekit.datasets._formats.scale import Scale, guess_scale, restore_sign

_CUT_OFF = "its pixels are cut off or damaged"
_TIFF = rb"II[*+]\0|MM\0[*+]"
SIGNATURE = re.compile(
    rb"\x89PNG|\xff\xd8\xff|BM.{4}\0{4}|GIF8[79]a|RIFF.{4}WEBP|P[1-6]\s+[\d#]"
    rb"|\0\0\0\x0cjP  |\xff\x4f\xff\x51|.{4}ftypavif|" + _TIFF,
    re.DOTALL,
)


class Picture:
    """Pillow or tifffile reads the header; OpenCV, which keeps every bit, the pixels."""

    header = Header(kind=Kind.CAPTURE)

    def __init__(self, path: Path, start: bytes) -> None:
        self._path = path
        self._white_is_zero = self._needs_tifffile = False
        self._jpeg_scan: int | None = None
        height, width, pages = self._tiff_size() if re.match(_TIFF, start) else self._size()
        check_size(height, width)
        if pages > 1:
            raise ValueError(
                f"it holds {pages} pictures: save one file a slice, or a NIfTI or DICOM volume"
            )

    def _size(self) -> tuple[int, int, int]:
        with self._path.open("rb") as file, quietly(Image.DecompressionBombWarning):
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
            is_grey, channels = page.photometric in (0, 1), page.samplesperpixel
            # Above 8 bits, OpenCV gets these wrong without a word.
            if page.bitspersample > 8:
                self._white_is_zero = page.photometric == 0
                odd_layout = channels > 1 and (is_grey or page.planarconfig == 2)
                self._needs_tifffile = odd_layout or page.dtype == np.float16
            pages = max(
                sum(not other.aspage().is_reduced for other in tiff.pages),
                (tiff.imagej_metadata or {}).get("images", 1),
                channels if is_grey and channels > 2 else 1,
            )
            return page.imagelength, page.imagewidth, pages

    def labels(self, numbers: Sequence[int]) -> Iterator[np.ndarray]:
        values = as_labels(self._pixels())
        yield values if self._jpeg_scan is None else values > values.max() / 2  # JPEG is noisy.

    def values(self, numbers: Sequence[int]) -> Iterator[tuple[np.ndarray, Scale]]:
        values = self._pixels()
        if values.ndim == 3:
            values = luminance(values)
        if self._white_is_zero:
            values = ~values if values.dtype.kind in "iu" else -values
        values = restore_sign(values)
        yield values, guess_scale(values)

    def _pixels(self) -> np.ndarray:
        """(h, w), or (h, w, 3) in RGB order."""
        if self._needs_tifffile:
            with tifffile.TiffFile(self._path) as tiff:
                page = tiff.pages.first
                values = np.atleast_3d(page.asarray())
                values = np.moveaxis(values, 0, 2) if page.axes[0] == "S" else values
                return values[..., :3] if values.shape[2] > 2 else values[..., 0]
        data = self._path.read_bytes()
        values = _decode(data)
        if self._jpeg_scan is not None:
            _check_jpeg(data, self._jpeg_scan, values)
        return values[..., 2::-1] if values.ndim == 3 else values


def _decode(data: bytes) -> np.ndarray:
    values = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
    if values is None:
        raise ValueError(_CUT_OFF)
    return values


def _check_jpeg(data: bytes, scan: int, values: np.ndarray) -> None:
    """libjpeg makes up what is missing: from the zeros of an unfinished download, or as grey."""
    end = data.find(b"\xff\xd9", scan)
    if end < 0:
        raise ValueError(_CUT_OFF)
    # More bytes before the end marker change the picture only if the decoder ran out of them.
    grey_corner = (values[[0, 0, -1, -1], [0, -1, 0, -1]] == 128).any()
    if grey_corner and not np.array_equal(values, _decode(data[:end] + bytes(64) + data[end:])):
        raise ValueError(_CUT_OFF)
