"""Opening a DICOM file, and looking up its tags."""

import zlib
from contextlib import suppress
from datetime import date
from math import nan
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import uid
from pydicom.filereader import read_dataset, read_preamble
from pydicom.tag import Tag

from featurekit._core.expansion import check_expansion, limit
from featurekit._core.quiet import silence_at_source
from featurekit.datasets._formats.header import hashed

silence_at_source(pydicom.misc)  # All of its warnings about a header come from there.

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
    "ReferencedSegmentNumber": "SegmentIdentificationSequence",
}
# Anonymisers write this or an earlier day for a date that they remove. Others shift a patient's
# dates into that year, and keep the days between them.
_LAST_PLACEHOLDER = date(1900, 1, 1)
_SHARED, _PER_FRAME = Tag("SharedFunctionalGroupsSequence"), Tag("PerFrameFunctionalGroupsSequence")


def open_dicom(path: Path) -> pydicom.FileDataset:
    """The file's tags. Its pixels stay on disk until they are asked for."""
    with path.open("rb") as file:
        read_preamble(file, force=True)
        meta = read_dataset(file, False, True, stop_when=lambda tag, *_: tag.group != 2)
        # pydicom inflates such a file whole, and it declares no size beforehand.
        if meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian:
            stream, size, most = zlib.decompressobj(-zlib.MAX_WBITS), 0, limit(path)
            while not stream.eof and (piece := file.read(2**14)):
                size += len(stream.decompress(piece))
                check_expansion(size, most)
    return pydicom.dcmread(path, force=True, defer_size="64 KB")


def value_of(data: pydicom.Dataset, keyword: str, frame: int = 0) -> Any:
    """A tag's value for one frame, or None."""
    if _PER_FRAME not in data and _SHARED not in data:
        return data.get(keyword)
    own = (data.get("PerFrameFunctionalGroupsSequence") or [])[frame : frame + 1]
    for groups in (*own, *(data.get("SharedFunctionalGroupsSequence") or [])):
        items = groups.get(_FUNCTIONAL_GROUPS.get(keyword, keyword))
        if items and keyword in items[0]:
            return items[0].get(keyword)
    return data.get(keyword)


def numbers_of(data: pydicom.Dataset, keyword: str, size: int, frame: int = 0) -> np.ndarray:
    """Geometry, which anonymisers often blank or mangle: NaN then."""
    try:
        return np.array(value_of(data, keyword, frame), float).reshape(size)
    except (TypeError, ValueError):
        return np.full(size, nan)


def bytes_of(data: pydicom.Dataset, keyword: str) -> bytes:
    """An id as it is stored: pydicom would log one that it finds invalid."""
    element = data.get_item(keyword, keep_deferred=True)
    value = (element.value or b"") if element else b""
    return (value if isinstance(value, bytes) else str(value).encode()).strip(b" \0")


def day_of(data: pydicom.Dataset) -> float:
    """The day of the study, counted from the year 1, or NaN."""
    for keyword in ("StudyDate", "SeriesDate", "AcquisitionDate"):
        with suppress(ValueError):
            day = date.fromisoformat(bytes_of(data, keyword).decode().replace(".", ""))
            if day > _LAST_PLACEHOLDER:
                return day.toordinal()
    return nan


def id_of(data: pydicom.Dataset, keyword: str) -> str:
    """The hash of an id, or nothing."""
    return hashed(bytes_of(data, keyword))
