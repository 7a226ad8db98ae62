"""DICOM files of one frame or many."""

import warnings
import zlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from math import nan
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import uid
from pydicom.filereader import read_dataset, read_preamble
from pydicom.pixels import apply_color_lut, apply_modality_lut, get_decoder, pixel_array

from featurekit._core.expansion import check_expansion, limit
from featurekit.datasets._formats.grey import Window, apply_window, guess_window, luminance, to_mask
from featurekit.datasets._formats.header import Header, NotASlice, check_size

_PIXEL_TAGS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
# Where an enhanced file keeps, for each frame or for all, what an ordinary one has at the top.
_FUNCTIONAL_GROUPS = {
    "RescaleSlope": "PixelValueTransformationSequence",
    "RescaleIntercept": "PixelValueTransformationSequence",
    "RescaleType": "PixelValueTransformationSequence",
    "ImagePositionPatient": "PlanePositionSequence",
    "ImageOrientationPatient": "PlaneOrientationSequence",
    "PixelSpacing": "PixelMeasuresSequence",
    "SpacingBetweenSlices": "PixelMeasuresSequence",
    "SliceThickness": "PixelMeasuresSequence",
}


def _quietly() -> AbstractContextManager:
    """pydicom warns of every departure from the standard, quoting the header as it does."""
    return warnings.catch_warnings(action="ignore", category=UserWarning)


def _check_deflated(path: Path) -> None:
    """pydicom inflates such a file whole, and it declares no size beforehand."""
    with path.open("rb") as file:
        read_preamble(file, force=True)
        meta = read_dataset(file, False, True, stop_when=lambda tag, *_: tag.group != 2)
        if meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian:
            stream, size, most = zlib.decompressobj(-zlib.MAX_WBITS), 0, limit(path)
            while not stream.eof and (piece := file.read(2**14)):
                size += len(stream.decompress(piece))
                check_expansion(size, most)


class Dicom:
    """A DICOM file, whose pixel data stay on disk until they are asked for."""

    def __init__(self, path: Path) -> None:
        with _quietly():
            _check_deflated(path)
            self._data = data = pydicom.dcmread(path, force=True, defer_size="64 KB")
            if not any(tag in data for tag in _PIXEL_TAGS):
                kind = data.get("SOPClassUID") or data.file_meta.get("MediaStorageSOPClassUID")
                if not kind or "Image Storage" in kind.name or "Rows" in data:
                    raise ValueError("it is cut off before its pixels")
                raise NotASlice("it is a DICOM index or report, without pixels")
            if data.get("Modality") in ("SEG", "RTDOSE"):
                raise NotASlice("it is a DICOM segmentation or dose map")
            self.header = self._header()

    def _header(self) -> Header:
        data = self._data
        count = int(data.get("NumberOfFrames") or 1)
        check_size(data.Rows, data.Columns, count)
        cosines = self._numbers("ImageOrientationPatient", 6)
        normal = np.cross(cosines[:3], cosines[3:]) if np.isfinite(cosines).all() else np.eye(3)[2]
        axis = np.abs(normal).argmax()
        if count > 1 and axis != 2:
            raise ValueError("its frames are not axial: export an axial series, or NIfTI")
        normal = normal * np.sign(normal[axis])
        positions = np.array(
            [self._numbers("ImagePositionPatient", 3, frame) @ normal for frame in range(count)]
        )
        gaps = np.diff(np.unique(positions[np.isfinite(positions)]))
        between = [
            np.median(gaps) if gaps.size else nan,
            abs(self._numbers("SpacingBetweenSlices", 1)[0]),
            self._numbers("SliceThickness", 1)[0],
        ]
        rows, columns = self._numbers("PixelSpacing", 2)
        return Header(
            numbers=tuple(np.argsort(positions, kind="stable").tolist()),
            spacing=(next((gap for gap in between if gap > 0), nan), rows, columns),
            position=positions[0],
            instance=self._numbers("InstanceNumber", 1)[0],
            modality=str(data.get("Modality") or ""),
            is_dicom=True,
            is_scout="LOCALIZER" in (data.get("ImageType") or ()),
            patient=self._id("PatientID"),
            study=self._id("StudyInstanceUID"),
            series=self._id("SeriesInstanceUID"),
        )

    def _id(self, keyword: str) -> str:
        """The raw bytes: pydicom would log an id that it finds invalid."""
        element = self._data.get_item(keyword, keep_deferred=True)
        return bytes(element.value or b"").strip(b" \0").hex() if element else ""

    def _value(self, keyword: str, frame: int = 0) -> Any:
        own = (self._data.get("PerFrameFunctionalGroupsSequence") or [])[frame : frame + 1]
        for groups in (*own, *(self._data.get("SharedFunctionalGroupsSequence") or [])):
            items = groups.get(_FUNCTIONAL_GROUPS.get(keyword, keyword))
            if items and keyword in items[0]:
                return items[0].get(keyword)
        return self._data.get(keyword)

    def _numbers(self, keyword: str, size: int, frame: int = 0) -> np.ndarray:
        """Geometry, which anonymisers often blank or mangle: NaN then."""
        try:
            return np.array(self._value(keyword, frame), float).reshape(size)
        except (TypeError, ValueError):
            return np.full(size, nan)

    def slices(self, numbers: Sequence[int], window: Window | None) -> Iterator[np.ndarray]:
        guessed = None
        if window and self.header.is_volume and not self._rescale(0):
            sample = self.header.numbers[:: max(1, len(self.header.numbers) // 8)]
            guessed = guess_window(np.stack([self._grey(number) for number in sample]), window)
        for number in numbers:
            if window is None:
                yield to_mask(self._stored(number))
            elif rescale := self._rescale(number):
                yield apply_window(self._hounsfield(self._stored(number), *rescale), window)
            else:
                values = self._grey(number)
                pixels = apply_window(values, guessed or guess_window(values, window))
                inverted = self._data.PhotometricInterpretation == "MONOCHROME1"
                yield 255 - pixels if inverted else pixels

    def _rescale(self, frame: int) -> tuple[float, float] | None:
        """The slope and intercept that give Hounsfield units, if the file has any."""
        data = self._data
        slope, intercept = (self._value(k, frame) for k in ("RescaleSlope", "RescaleIntercept"))
        if intercept in (None, "") or "MONOCHROME" not in data.PhotometricInterpretation:
            return None
        slope, intercept = float(slope or 1), float(intercept)
        unit = self._value("RescaleType", frame)
        is_ct = self.header.modality in ("CT", "OT", "SC", "")
        if data.BitsStored <= 8 and max(intercept, 255 * slope + intercept) < 0:
            return None  # Left over from the scan that was captured: it could not hold tissue.
        if (slope, intercept) != (1, 0):
            return (slope, intercept) if is_ct or unit == "HU" else None
        # Captures carry this rescale as a formality. Without a sign it could not hold air.
        signed = data.BitsStored > 8 and data.PixelRepresentation == 1
        return (slope, intercept) if signed and is_ct and unit in ("HU", "", None) else None

    def _hounsfield(self, stored: np.ndarray, slope: float, intercept: float) -> np.ndarray:
        hu = stored * np.float32(slope) + np.float32(intercept)
        padding = self._data.get("PixelPaddingValue")
        if isinstance(padding, int) and padding * slope + intercept > 3000:  # It would show white.
            hu[stored == padding] = nan
        return hu

    def _grey(self, number: int) -> np.ndarray:
        values = self._stored(number)
        if self._data.PhotometricInterpretation == "PALETTE COLOR":
            values = apply_color_lut(values, self._data)
        elif self._data.get("ModalityLUTSequence"):
            values = apply_modality_lut(values, self._data)
        return luminance(values) if values.ndim == 3 else values

    def _stored(self, number: int) -> np.ndarray:
        meta = self._data.file_meta
        if not meta.get("TransferSyntaxUID"):
            implicit, little = self._data.original_encoding
            explicit = uid.ExplicitVRLittleEndian if little else uid.ExplicitVRBigEndian
            meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else explicit
        syntax = meta.TransferSyntaxUID
        missing = ValueError(
            f"decoding {syntax.name} needs a plug-in: pip install 'pylibjpeg[all]'"
        )
        try:
            decoder = get_decoder(syntax)
        except NotImplementedError:
            raise ValueError(f"no decoder exists for {syntax.name}: export it anew") from None
        if not decoder.is_available:
            raise missing
        try:
            with _quietly():
                values = pixel_array(self._data, index=number)
        except Exception as error:
            # Pillow offers itself for 12-bit JPEG and then gives up.
            if syntax == uid.JPEGExtended12Bit and "pylibjpeg" not in decoder.available_plugins:
                raise missing from None
            raise ValueError("its pixels are cut off or damaged") from error
        return values.astype(values.dtype.newbyteorder("="), copy=False)
