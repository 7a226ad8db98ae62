"""What a DICOM header says: which kind of image it is, in which units, and where it lies."""

import re
from dataclasses import dataclass
from math import nan

import numpy as np
from pydicom import Dataset, uid

from featurekit.datasets._formats.dicom_tags import bytes_of, id_of, numbers_of, value_of
from featurekit.datasets._formats.geometry import Grid, Turn, normal_to
from featurekit.datasets._formats.header import CT, Header, Kind, check_size, hashed

# This is looked for in RescaleType.
_HOUNSFIELD = re.compile(r"H\.?U(?!.?MOD).*|HOUN.*|CT.*|US|UNSPECIFIED|NONE|", re.I)
# These are looked for in ImageType.
_SCOUT = re.compile(r"LOCALI[SZ]ER|SCOUT|TOPOGRAM")
_PAGE = re.compile(r"PATIENT.?INFO|DOSE.?(INFO|REPORT)|PROTOCOL|SOM\d PROT|SCREEN")
_MAP = re.compile(
    r"IODINE|Z_?EFF|EFF_ATOMIC|ELECTRON_DENSITY|MAT_(SPECIFIC|FRACTIONAL|MODIFIED|VALUE_BASED)"
    r"|SUBTRACT|\bSUB\b|DERIVED.*PERFUSION|\bR?(CB[FV]|MTT|TTP)\b"
)
_PROJECTION = re.compile(r"(\b|_)(MIP|MAX_?IP|MIN_?IP|M(AX|IN)IMUM|VRT|VOLUME_RENDER)(\b|_)")
_REFORMAT = re.compile(r"REFORMAT|MPR")
_NOBODY = re.compile(rb"anon(ym(ous|i[sz]ed)?)?|unknown|none|n/?a|no.?id|[0x*-]{4,}", re.I)


@dataclass(frozen=True)
class _Placement:
    """Where a file's frames lie. The fields that a `Header` has too are as there."""

    numbers: tuple[int, ...]
    spacing: tuple[float, float, float]
    grid: Grid | None
    turn: Turn
    is_axial: bool
    position: float
    #: The unit vector across the frames.
    normal: np.ndarray
    stored_axes: np.ndarray


def read_header(data: Dataset) -> Header:
    placement, series = _placement(data), id_of(data, "SeriesInstanceUID")
    image_type = str(data.get("ImageType") or "").upper()
    is_burnt_in = str(data.get("BurnedInAnnotation")).upper() == "YES"
    has_text = is_burnt_in or bool(_PAGE.search(image_type))
    is_slanted = placement.normal[2] < 0.999 and _REFORMAT.search(image_type)
    kind = _kind(
        data,
        image_type,
        is_axial=placement.is_axial and not is_slanted,
        is_doubtful=placement.grid is None or has_text,
    )
    description = str(data.get("SeriesDescription") or "").strip().casefold()
    return Header(
        numbers=placement.numbers,
        spacing=placement.spacing,
        grid=placement.grid,
        turn=placement.turn,
        stored_axes=placement.stored_axes,
        kind=kind,
        is_axial=placement.is_axial,
        is_projection=bool(_PROJECTION.search(image_type)),
        is_stored_upright=placement.turn == Turn(),
        has_text=has_text,
        states_scale=rescale_of(data, 0) is not None,
        position=placement.position,
        instance_number=numbers_of(data, "InstanceNumber", 1)[0],
        series_number=numbers_of(data, "SeriesNumber", 1)[0],
        modality=_modality(data),
        acquisition=_acquisition(data),
        is_dicom=True,
        is_anonymous=bool(_NOBODY.fullmatch(bytes_of(data, "PatientID"))),
        patient=id_of(data, "PatientID"),
        study=id_of(data, "StudyInstanceUID"),
        series=series,
        instance=id_of(data, "SOPInstanceUID"),
        series_names=(series, hashed(description)),
    )


def _placement(data: Dataset) -> _Placement:
    count = int(data.get("NumberOfFrames") or 1)
    check_size(data.Rows, data.Columns, count)
    frames = range(count)
    cosines = np.array([numbers_of(data, "ImageOrientationPatient", 6, n) for n in frames])
    origins = np.array([numbers_of(data, "ImagePositionPatient", 3, n) for n in frames])

    across, down = cosines[0].reshape(2, 3)
    is_oriented = np.linalg.norm(np.cross(across, down)) > 0.5
    if not is_oriented:
        across, down = np.eye(3)[:2]
    normal = normal_to(across, down)
    affine = np.eye(4)
    affine[:3, :3] = np.transpose([normal, down, across])
    upright = Turn.upright(affine)
    is_parallel = not (np.abs(cosines - cosines[0]) > 1e-3).any()
    is_axial = upright.order[0] == 0 and is_parallel
    turn = upright if is_axial else Turn()

    heights = origins @ normal
    order = np.argsort(heights, kind="stable")
    gaps = np.diff(np.unique(heights[np.isfinite(heights)]))
    thickness = _thickness(data, gaps)
    spacing = np.array([thickness, *numbers_of(data, "PixelSpacing", 2)])

    grid = None
    has_places = np.isfinite(origins).all() and (count == 1 or gaps.size)
    if is_oriented and is_parallel and has_places and (spacing[1:] > 0).all():
        affine[:3, 1:3] *= spacing[1:]
        shape = 1, data.Rows, data.Columns
        affine = turn.affine(affine, shape)
        grid = Grid(
            size=tuple(shape[axis] for axis in turn.order[1:]),
            steps=affine[:3, 1:3].T,
            origins=origins[order] + affine[:3, 3],
            thickness=thickness,
            frame=id_of(data, "FrameOfReferenceUID"),
            series=id_of(data, "SeriesInstanceUID"),
        )
    turned_spacing = tuple(spacing[list(turn.order)].tolist())
    # Viewers stack a series' files so that the three axes are right-handed.
    onwards = origins[-1] - origins[0] if count > 1 else np.cross(across, down)
    stored_axes = np.array([onwards, down, across])
    return _Placement(
        tuple(order.tolist()), turned_spacing, grid, turn, is_axial, heights[0], normal, stored_axes
    )


def _thickness(data: Dataset, gaps: np.ndarray) -> float:
    """The distance between frames: by their positions, or else as the file states it."""
    candidates = [
        np.median(gaps) if gaps.size else nan,
        abs(numbers_of(data, "SpacingBetweenSlices", 1)[0]),
        numbers_of(data, "SliceThickness", 1)[0],
    ]
    return next((float(gap) for gap in candidates if gap > 0), nan)


def rescale_of(data: Dataset, frame: int) -> tuple[float, float] | None:
    """The slope and intercept that give Hounsfield units, if the file has any."""
    slope, intercept = (value_of(data, k, frame) for k in ("RescaleSlope", "RescaleIntercept"))
    if intercept in (None, "") or "MONOCHROME" not in data.get("PhotometricInterpretation", ""):
        return None
    slope, intercept = float(slope or 1), float(intercept)
    unit, is_ct = value_of(data, "RescaleType", frame), _modality(data) in CT
    if data.BitsStored <= 8 and max(intercept, 255 * slope + intercept) < 0:
        return None  # Left over from the scan that was captured: it could not hold tissue.
    if (slope, intercept) != (1, 0):
        return (slope, intercept) if is_ct or unit == "HU" else None
    # Captures carry this rescale as a formality. Without a sign it could not hold air.
    signed = data.BitsStored > 8 and data.PixelRepresentation == 1
    return (slope, intercept) if signed and is_ct and unit in ("HU", "", None) else None


def _acquisition(data: Dataset) -> tuple[tuple[str, str], ...]:
    """The scanner's maker, its kernel and its voltage, where the file states them."""
    (kvp,) = numbers_of(data, "KVP", 1)
    found = {
        "dicom_manufacturer": bytes_of(data, "Manufacturer").decode("ascii", "replace"),
        "dicom_kernel": bytes_of(data, "ConvolutionKernel").decode("ascii", "replace"),
        "dicom_kvp": f"{kvp:g}" if kvp > 0 else "",
    }
    return tuple((name, text[:64]) for name, text in found.items() if text)


def _modality(data: Dataset) -> str:
    return str(data.get("Modality") or "")


def _kind(data: Dataset, image_type: str, is_axial: bool, is_doubtful: bool) -> Kind:
    """``is_doubtful`` says that the image has text on it, or no place in the patient."""
    is_capture = str(data.get("SOPClassUID")).startswith(uid.SecondaryCaptureImageStorage) or (
        "SECONDARY" in image_type and not value_of(data, "ImageOrientationPatient")
    )
    is_deep = data.get("BitsStored", 0) > 8 and data.get("SamplesPerPixel", 1) == 1
    unit = str(value_of(data, "RescaleType") or "").strip()
    if _SCOUT.search(image_type):
        return Kind.SCOUT
    if _modality(data) not in CT:
        return Kind.OTHER_MODALITY
    if is_deep and (_MAP.search(image_type) or not _HOUNSFIELD.fullmatch(unit)):
        return Kind.MAP
    is_scaled = rescale_of(data, 0) is not None
    if _PAGE.search(image_type) or not (is_deep or is_scaled) or (is_capture and is_doubtful):
        return Kind.CAPTURE
    if not is_axial or _PROJECTION.search(image_type):
        return Kind.REFORMAT
    return Kind.SCAN
