"""One file to one grey image, whatever its format."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from featurekit._core.expansion import TooLarge
from featurekit.datasets._formats.grey import LUNG_WINDOW, Window, check_window
from featurekit.datasets._formats.header import ImageFile, NotASlice
from featurekit.datasets._formats.picture import SIGNATURE, Picture

_IMAGE_NAME = re.compile(r"\.(png|jpe?g|jfif|bmp|tiff?|gif|webp|jp2|p[bgp]m|dcm|dicom|ima)$", re.I)
# The marker after the preamble or, in a bare data set, one of the first tags of group 2 or 8.
_DICOM = re.compile(rb".{128}DICM|(DICM)?\x02\0[\0-\x10]\0|\x08\0[\0-\x60]\0", re.DOTALL)


class Unreadable(ValueError):
    """A file that should hold an image and does not."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(path, reason)
        self.path, self.reason = path, reason

    def __str__(self) -> str:
        return f"cannot read {self.path}: {self.reason}"


def reason_for(error: Unreadable | OSError) -> str:
    """Why a file could not be read, without its name."""
    return error.reason if isinstance(error, Unreadable) else error.strerror or str(error)


def read_image(path: str | os.PathLike[str], *, window: Window = LUNG_WINDOW) -> np.ndarray:
    """Read one slice from a DICOM file or a picture, as (h, w) uint8 at its own size.

    ``window`` is the centre and width, in Hounsfield units, through which CT is shown. It does not
    affect 8-bit pictures. A volume is refused: `load_images` takes those.

    >>> import cv2, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = cv2.imwrite(f"{folder}/hu.tif", np.array([[-1000, -850, 0, 400]], np.int16))
    ...     read_image(f"{folder}/hu.tif").tolist()
    [[60, 85, 230, 255]]
    """
    return read_single(Path(path).expanduser(), check_window(window))


def read_single(path: Path, window: Window | None) -> np.ndarray:
    """The one slice in a file, or with no window the one mask."""
    with reading(path):
        file = open_image(path)
        if file.header.is_volume:
            raise ValueError(
                f"it is a volume of {len(file.header.numbers)} slices, not one image: "
                "use load_images"
            )
        return next(file.slices([0], window))


def open_image(path: Path) -> ImageFile:
    """Read a file's header. The content decides the format, except that NIfTI goes by name."""
    with path.open("rb") as stream:
        start = stream.read(132)
    if _DICOM.match(start):
        from featurekit.datasets._formats.dicom import Dicom

        return Dicom(path)
    if SIGNATURE.match(start):
        return Picture(path, start)
    if path.name.lower().endswith((".nii", ".nii.gz")):
        from featurekit.datasets._formats.nifti import Nifti

        return Nifti(path)
    reason = "it is not a picture, DICOM or NIfTI file" if start else "it is empty"
    raise ValueError(reason) if _IMAGE_NAME.search(path.name) else NotASlice(reason)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a decoder raises into an error that names the file."""
    try:
        yield
    except MemoryError:
        raise Unreadable(path, "there is not enough memory") from None
    except Exception as error:
        if isinstance(error, OSError) and error.filename:
            raise
        plain = type(error) in (ValueError, NotASlice, TooLarge)
        detail = str(error).strip().partition("\n")[0]
        reason = detail if plain else f"it is cut off or damaged ({detail})"
        raise Unreadable(path, reason) from error
