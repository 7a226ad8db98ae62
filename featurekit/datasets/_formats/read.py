"""One file to one grey image, whatever its format."""

import hashlib
import os
import re
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np

from featurekit._core.expansion import TooLarge
from featurekit._core.messages import note
from featurekit._core.spool import keep, recall
from featurekit.datasets._formats.grey import LUNG_WINDOW, Window, check_window
from featurekit.datasets._formats.header import Header, ImageFile, NotASlice
from featurekit.datasets._formats.picture import SIGNATURE, Picture
from featurekit.datasets._formats.scale import Scale

FORMATS = "picture, DICOM, NIfTI, NRRD or MetaImage"
ARCHIVES = (".zip", ".7z", ".rar", ".tar", ".tar.gz", ".tgz")
BARE_VOXELS = (".raw", ".zraw", ".raw.gz")
_IMAGE_NAME = re.compile(r"\.(png|jpe?g|jfif|bmp|tiff?|gif|webp|jp2|p[bgp]m|dcm|dicom|ima|nrrd)$")
# The marker after the preamble or, in a bare data set, one of the first tags of group 2 or 8.
_DICOM = re.compile(rb".{128}DICM|(DICM)?\x02\0[\0-\x10]\0|\x08\0[\0-\x60]\0", re.DOTALL)
_DATA_FILE = re.compile(rb"\s*(?:element)?data ?file\s*[:=](.*)", re.I)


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
    """Read one slice from a DICOM file or a picture.

    Parameters
    ----------
    path : path
        The file. A volume is refused: read it with `load_images` or `read_volume`.
    window : (float, float)
        The centre and width, in Hounsfield units, through which CT is shown. It does not affect
        8-bit pictures.

    Returns
    -------
    ndarray of shape (h, w), uint8
        The grey levels, at the slice's own size.

    Examples
    --------
    >>> import cv2, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = cv2.imwrite(f"{folder}/hu.tif", np.array([[-1000, -850, 0, 400]], np.int16))
    ...     read_image(f"{folder}/hu.tif").tolist()
    [[60, 85, 230, 255]]
    """
    pixels, scale = read_single(Path(path).expanduser(), check_window(window))
    if scale.is_stretched:
        note("stretched_values", "With no scale stated, its values were stretched to 0..255.", path)
    return pixels


def read_single(path: Path, window: Window, scale: Scale | None = None) -> tuple[np.ndarray, Scale]:
    """The one slice in a file, and the scale that it was shown by: by default its own."""
    with reading(path):
        file = open_image(path)
        if file.header.is_volume:
            raise ValueError(
                f"it is a volume of {len(file.header.numbers)} slices, not one image: "
                "use load_images or read_volume"
            )
        values, own = next(read_values(path, [0], file))
        scale = own.among(scale)
        return scale.grey(values, window), scale


def sample_values(path: Path) -> tuple[np.ndarray, Scale]:
    """The first slice of a small file, to judge its set by. All are kept for `read_values`."""
    stamp, content, file = stamp_of(path), content_digest(path), open_image(path)
    slices = dict(zip(file.header.numbers, file.values(file.header.numbers), strict=True))
    if content and stamp_of(path) == stamp:
        keep((path.absolute(), stamp), (content, slices))
    return slices[0]


def read_values(
    path: Path, numbers: Sequence[int], opened: ImageFile | None = None
) -> Iterator[tuple[np.ndarray, Scale]]:
    """These slices of a file, each with its own scale."""
    sampled = recall((path.absolute(), stamp_of(path)))
    if sampled is not None:
        content, slices = sampled
        if content == content_digest(path):
            return (slices[number] for number in numbers)
    return (opened or open_image(path)).values(numbers)


def is_dicom(path: Path) -> bool:
    return bool(_DICOM.match(_start_of(path)))


def is_picture(path: Path) -> bool:
    return path.is_file() and bool(SIGNATURE.match(_start_of(path)))


def open_image(path: Path) -> ImageFile:
    """Read a file's header. The content decides the format, but NIfTI and MetaImage go by name."""
    start, name = _start_of(path), path.name.lower()
    if name.endswith(BARE_VOXELS):  # They can begin like anything.
        raise NotASlice("it holds voxels without a header: name its .mhd or .nhdr file")
    if _DICOM.match(start):
        from featurekit.datasets._formats.dicom import Dicom

        return Dicom(path)
    if SIGNATURE.match(start):
        return Picture(path, start)
    if name.endswith((".nii", ".nii.gz")):
        from featurekit.datasets._formats.nifti import Nifti

        return Nifti(path)
    if start.startswith(b"NRRD") or name.endswith((".mha", ".mhd")):
        from featurekit.datasets._formats.itk import ItkFile

        return ItkFile(path, is_nrrd=start.startswith(b"NRRD"))
    if name.endswith(ARCHIVES):
        raise NotASlice("it is an archive: unzip it first")
    reason = f"it is not a {FORMATS} file" if start else "it is empty"
    raise ValueError(reason) if _IMAGE_NAME.search(name) else NotASlice(reason)


def read_header(path: Path) -> Header:
    """The header alone, which a helper process can send back."""
    return open_image(path).header


def stamp_of(path: Path) -> Hashable:
    """Changes whenever the file may have."""
    files = [path]
    if path.suffix.lower() in (".mhd", ".nhdr"):  # Its voxels lie in the file that it names.
        named = filter(None, map(_DATA_FILE.match, _start_of(path, 2**16).splitlines()))
        beside = (path.parent / os.fsdecode(match[1].strip()) for match in named)
        files += filter(os.path.isfile, beside)
    statuses = [file.stat() for file in files]
    # A copy can keep the mtime.
    return tuple((each.st_mtime_ns, each.st_ctime_ns, each.st_size) for each in statuses)


def content_digest(path: Path) -> str:
    """A hash of the whole file. Empty if it cannot be read, or if its voxels lie elsewhere."""
    try:
        with path.open("rb") as file:
            if not _holds_its_voxels(file, path.name.lower()):
                return ""
            file.seek(0)
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return ""


def _holds_its_voxels(file: BinaryIO, name: str) -> bool:
    """The header of NRRD or MetaImage can name other files, whatever its own is called."""
    is_nrrd = file.read(4) == b"NRRD"
    if not is_nrrd and not name.endswith((".mha", ".mhd")):
        return True
    file.seek(0)
    for line in file:
        named = _DATA_FILE.match(line)
        if named:
            return not is_nrrd and named[1].strip().upper() == b"LOCAL"
        if is_nrrd and not line.strip(b"\r\n"):
            return True
    return False


def _start_of(path: Path, size: int = 132) -> bytes:
    with path.open("rb") as stream:
        return stream.read(size)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a decoder raises into an error that names the file."""
    try:
        yield
    except MemoryError:
        raise Unreadable(path, "there is not enough memory") from None
    except Exception as error:
        if isinstance(error, Unreadable) or (isinstance(error, OSError) and error.filename):
            raise
        plain = type(error) in (ValueError, NotASlice, TooLarge)
        detail = str(error).strip().partition("\n")[0]
        reason = detail if plain else f"it is cut off or damaged ({detail})"
        raise Unreadable(path, reason) from error
