"""DICOM images of one frame or many."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import nan
from pathlib import Path

import numpy as np
from pydicom import uid
from pydicom.pixels import apply_color_lut, apply_modality_lut, get_decoder, pixel_array

from featurekit._core.quiet import quietly
from featurekit.datasets._formats import jpeg
from featurekit.datasets._formats.dicom_header import read_header, rescale_of
from featurekit.datasets._formats.dicom_tags import open_dicom
from featurekit.datasets._formats.grey import as_labels, luminance
from featurekit.datasets._formats.header import Kind, NotASlice
from featurekit.datasets._formats.scale import HOUNSFIELD, Scale, guess_scale

_PIXEL_TAGS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")


class Dicom:
    """A DICOM file, whose pixel data stay on disk until they are asked for."""

    def __init__(self, path: Path) -> None:
        with quietly():  # pydicom warns of every departure from the standard.
            self._data = data = open_dicom(path)
            if not any(tag in data for tag in _PIXEL_TAGS):
                kind = data.get("SOPClassUID") or data.file_meta.get("MediaStorageSOPClassUID")
                if not kind or "Image Storage" in kind.name or "Rows" in data:
                    raise ValueError("it is cut off before its pixels")
                raise NotASlice("it is a DICOM index, report or set of contours, without pixels")
            if data.get("Modality") in ("SEG", "RTDOSE"):
                raise NotASlice("it is a DICOM segmentation or dose map")
            self.header = read_header(data)

    def values(self, numbers: Sequence[int]) -> Iterator[tuple[np.ndarray, Scale]]:
        header, guessed = self.header, None
        if header.kind is Kind.MAP:
            raise ValueError(
                "it is a map in other units than Hounsfield's, such as of iodine or perfusion"
            )
        if header.is_volume and not header.states_scale:
            sample = header.numbers[:: max(1, len(header.numbers) // 8)]
            guessed = self._guess(np.stack([self._grey(number) for number in sample]))
        for number in numbers:
            rescale = rescale_of(self._data, number)
            if rescale:
                yield self._upright(self._hounsfield(self._stored(number), *rescale)), HOUNSFIELD
            else:
                values = self._grey(number)
                yield self._upright(values), guessed or self._guess(values)

    def labels(self, numbers: Sequence[int]) -> Iterator[np.ndarray]:
        return (self._upright(as_labels(self._stored(number))) for number in numbers)

    def _upright(self, values: np.ndarray) -> np.ndarray:
        return self.header.turn.array(values[None])[0]

    def _guess(self, values: np.ndarray) -> Scale:
        scale = guess_scale(values, is_scan=self.header.kind is Kind.SCAN)
        return replace(scale, is_inverted=self._data.PhotometricInterpretation == "MONOCHROME1")

    def _hounsfield(self, stored: np.ndarray, slope: float, intercept: float) -> np.ndarray:
        hu = stored * np.float32(slope) + np.float32(intercept)
        ends = [self._data.get(tag) for tag in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
        ends = [end for end in ends if isinstance(end, int)]
        if any(end * slope + intercept > 3000 for end in ends):  # It would show white.
            hu[(stored >= min(ends)) & (stored <= max(ends))] = nan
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
        try:
            decoder = get_decoder(syntax)
        except NotImplementedError:
            raise ValueError(f"no decoder exists for {syntax.name}: export it anew") from None
        by_itk = syntax in jpeg.SYNTAXES and self._data.get("SamplesPerPixel", 1) == 1
        if not by_itk and not decoder.is_available:
            raise ValueError(
                f"decoding {syntax.name} needs a plug-in. In the folder of featurekit, run: "
                'pip install ".[dicom]"'
            )
        try:
            with quietly():
                if by_itk:
                    values = jpeg.decode_grey_frame(self._data, number)
                else:
                    values = pixel_array(self._data, index=number)
        except MemoryError:
            raise
        except Exception as error:
            raise ValueError("its pixels are cut off or damaged") from error
        return values.astype(values.dtype.newbyteorder("="), copy=False)
