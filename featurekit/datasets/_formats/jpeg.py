"""The kinds of JPEG in DICOM for which pydicom needs a plug-in. SimpleITK decodes them."""

import tempfile
from pathlib import Path

import numpy as np
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate, get_frame

SYNTAXES = (
    uid.JPEGLossless,
    uid.JPEGLosslessSV1,
    uid.JPEGLSLossless,
    uid.JPEGLSNearLossless,
    uid.JPEGExtended12Bit,
)
_LAYOUT = ("Rows", "Columns", "BitsAllocated", "BitsStored", "HighBit", "PixelRepresentation")


def decode_grey_frame(data: Dataset, number: int) -> np.ndarray:
    """The stored values of one frame.

    SimpleITK would rescale and invert them, so it gets a file that has nothing but the frame.
    """
    import SimpleITK

    n_frames = int(data.get("NumberOfFrames") or 1)
    bare = Dataset()
    for name in _LAYOUT:
        bare.add(data[name])
    bare.SOPClassUID, bare.SOPInstanceUID = uid.SecondaryCaptureImageStorage, "2.25.1"
    bare.SamplesPerPixel, bare.PhotometricInterpretation = 1, "MONOCHROME2"
    bare.PixelData = encapsulate([get_frame(data.PixelData, number, number_of_frames=n_frames)])
    bare.ensure_file_meta()
    bare.file_meta.TransferSyntaxUID = data.file_meta.TransferSyntaxUID
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "frame.dcm")
        bare.save_as(path, enforce_file_format=True)
        image = SimpleITK.ReadImage(path, imageIO="GDCMImageIO")
    if image.GetSize()[:2] != (data.Columns, data.Rows):
        raise ValueError("its frame is not of the size that its header states")
    return SimpleITK.GetArrayFromImage(image)[0]
