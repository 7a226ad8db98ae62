import itertools
from pathlib import Path

import cv2
import numpy as np
import pydicom
import pytest
from pydicom import uid

from featurekit.datasets import Volume


@pytest.fixture(scope="session")
def cases():
    """One synthetic slice, saved in many ways."""
    return Path(__file__).parents[1] / "fixtures" / "input-cases"


@pytest.fixture(scope="session")
def reference(cases):
    """That slice in the lung window."""
    return cv2.imread(str(cases / "reference.png"), cv2.IMREAD_GRAYSCALE)


@pytest.fixture(scope="session")
def hu(cases):
    """That slice in Hounsfield units."""
    return pydicom.dcmread(cases / "unsigned_12bit.dcm").pixel_array.astype(np.int16) - 1024


@pytest.fixture
def png(tmp_path):
    """Writes tiny pictures under ``tmp_path``. The n-th is filled with n."""
    levels = itertools.count()

    def write(*names):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            pixels = np.full((4, 4), next(levels), np.uint8)
            (tmp_path / name).write_bytes(cv2.imencode(".png", pixels)[1])

    return write


@pytest.fixture
def dicom(tmp_path, cases):
    """Writes a CT file under ``tmp_path``, with other pixels or tags. None removes a tag."""

    def write(name, pixels=None, photometric="MONOCHROME2", syntax=None, **tags):
        data = pydicom.dcmread(cases / "unsigned_12bit.dcm")
        if pixels is not None:
            data.set_pixel_data(pixels, photometric, pixels.itemsize * 8)
        for keyword, value in tags.items():
            if value is None:
                data.pop(keyword, None)
            else:
                setattr(data, keyword, value)
        data.file_meta.TransferSyntaxUID = syntax or uid.ExplicitVRLittleEndian
        if syntax == uid.ExplicitVRBigEndian:
            data.PixelData = np.frombuffer(data.PixelData, "<u2").byteswap().tobytes()
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        little = syntax != uid.ExplicitVRBigEndian
        pydicom.filewriter.correct_ambiguous_vr(data, little)
        pydicom.dcmwrite(
            tmp_path / name, data, implicit_vr=False, little_endian=little, force_encoding=True
        )
        return tmp_path / name

    return write


@pytest.fixture(scope="session")
def study_cases():
    """Small inputs, as hospitals and researchers export them."""
    return Path(__file__).parents[1] / "fixtures" / "study-cases"


@pytest.fixture
def series(tmp_path, dicom):
    """Writes an array (z, y, x) of HU as DICOM slices. ``affine`` leads from it to the patient."""
    numbers = itertools.count(1)

    def write(folder, array, affine=None, places=None, **tags):
        affine = Volume.from_spacing(array, (2, 1, 1)).affine if affine is None else affine
        spacing, number = np.linalg.norm(affine[:3, 1:3], axis=0), next(numbers)
        down, across = (affine[:3, 1:3] / spacing).T.round(8)
        for place, hu in zip(places or range(len(array)), array, strict=True):
            own = {
                "ImagePositionPatient": (affine @ [place, 0, 0, 1])[:3].round(4).tolist(),
                "ImageOrientationPatient": [*across, *down],
                "PixelSpacing": spacing.round(8).tolist(),
                "SOPInstanceUID": uid.generate_uid(),
                "SeriesInstanceUID": f"1.2.3.{number}",
                "SeriesNumber": number,
                "FrameOfReferenceUID": "1.2.4.1",
            }
            dicom(f"{folder}/{place}.dcm", (hu + 1024).astype("u2", "C"), **own | tags)
        return tmp_path / folder

    return write
