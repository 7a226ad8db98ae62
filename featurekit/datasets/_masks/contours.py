"""RTSTRUCT: structures as outlines, slice by slice."""

import numpy as np
from pydicom import Dataset

from featurekit._core.messages import note
from featurekit.datasets._formats.dicom_tags import id_of
from featurekit.datasets._formats.geometry import Grid
from featurekit.datasets._formats.header import check_size
from featurekit.datasets._masks.polygons import region
from featurekit.datasets._masks.structures import (
    check_frame,
    check_placed,
    choose_structure,
    lie_on_slices,
    slabs,
    usual_gap,
)

_THICKEST = 10.01  # Millimetres. Planes of contours that are further apart are separate pieces.
_XOR = "CLOSEDPLANAR_XOR"
_CLOSED = ("CLOSED_PLANAR", "INTERPOLATED_PLANAR", _XOR)


class Contours:
    """A voxel is inside if its centre is within an outline of the nearest plane, or on one."""

    def __init__(self, data: Dataset) -> None:
        self._data = data
        self._structures = {
            int(item.ROINumber): item for item in data.get("StructureSetROISequence") or []
        }
        self._sources = [
            (id_of(frame, "FrameOfReferenceUID"), series)
            for frame in data.get("ReferencedFrameOfReferenceSequence") or []
            for study in frame.get("RTReferencedStudySequence") or []
            for series in study.get("RTReferencedSeriesSequence") or []
        ]
        series = {id_of(series, "SeriesInstanceUID") for _, series in self._sources}
        self.series = series.pop() if len(series) == 1 else ""

    def on(self, grid: Grid, name: str) -> np.ndarray:
        names = [(str(item.get("ROIName") or ""), n) for n, item in self._structures.items()]
        number = choose_structure(names, name)
        frame, sources = self._drawn_on(number)
        check_frame(frame, [id_of(series, "SeriesInstanceUID") for series in sources], grid)
        contours = self._contours(number)
        if not contours:
            raise ValueError(f"the structure {name or number!r} has no closed contour")
        cancel = any(contour.ContourGeometricType == _XOR for contour in contours)
        heights, planes = _planes([_points(contour) for contour in contours], grid)
        n_listed = [len(series.get("ContourImageSequence") or []) for series in sources]
        reach = _reach(heights, grid, lists_slices=len(grid.origins) in n_listed)
        reach -= 0.02  # Ties fall on one side.

        placed, points = np.zeros(grid.shape, bool), []
        for height, outlines, (low, high) in zip(heights, planes, reach, strict=True):
            nearest = int(np.abs(grid.heights - height).argmin())
            pixels = _pixels(outlines, grid, nearest, cancel)
            corner = grid.origins[nearest] + (height - grid.heights[nearest]) * grid.normal
            points.append(corner + pixels @ grid.steps)
            for place in np.flatnonzero((grid.heights >= low) & (grid.heights < high)).tolist():
                marked = pixels if place == nearest else _pixels(outlines, grid, place, cancel)
                is_on_slice = ((marked >= 0) & (marked < grid.size)).all(axis=1)
                rows, columns = marked[is_on_slice].T
                placed[place, rows, columns] = True
        check_placed(placed, np.vstack(points), grid)
        return placed

    def _drawn_on(self, number: int) -> tuple[str, list[Dataset]]:
        """A structure's own frame of reference, and the series that the file gives for it."""
        frames = {n: id_of(s, "ReferencedFrameOfReferenceUID") for n, s in self._structures.items()}
        is_all_one = len(set(frames.values())) == len(self._sources) == 1
        own = frames[number]
        return own, [series for frame, series in self._sources if is_all_one or frame == own]

    def _contours(self, number: int) -> list[Dataset]:
        return [
            contour
            for item in self._data.get("ROIContourSequence") or []
            if item.ReferencedROINumber == number
            for contour in item.get("ContourSequence") or []
            if contour.get("ContourGeometricType") in _CLOSED and contour.get_item("ContourData")
        ]


def _points(contour: Dataset) -> np.ndarray:
    """Explicit VR has no room for over 64 kB of numbers, so those are stored as plain bytes."""
    values = contour.ContourData
    numbers = values.strip(b" \0").split(b"\\") if isinstance(values, bytes) else values
    return np.array(numbers, float).reshape(-1, 3)


def _planes(outlines: list[np.ndarray], grid: Grid) -> tuple[np.ndarray, list[list[np.ndarray]]]:
    """The heights of the planes, and the outlines on each. One may lie a little off its plane."""
    outlines = list({points.tobytes(): points for points in outlines}.values())
    if any(np.ptp(points @ grid.normal) > 0.5 for points in outlines):
        raise ValueError("its contours do not lie in the planes of the scan's slices")
    heights = np.array([(points @ grid.normal).mean() for points in outlines])
    distinct = np.unique(heights.round(2))
    tolerance = np.clip(usual_gap(distinct) / 4, min(0.29, grid.gap / 2), 0.45)
    order = np.argsort(heights)
    planes = np.split(order, np.flatnonzero(np.diff(heights[order]) > tolerance) + 1)

    extents = [np.ptp(points, axis=0).sum() for points in outlines]
    largest = [max(plane, key=extents.__getitem__) for plane in planes]
    return heights[largest], [[outlines[at] for at in plane] for plane in planes]


def _reach(heights: np.ndarray, grid: Grid, lists_slices: bool) -> np.ndarray:
    """Each plane's `slabs`. ``lists_slices`` says that the file lists as many as the grid has.

    One wide gap parts two pieces. Several in a row show that only some slices were outlined.
    """
    on_slices, step, gaps = lie_on_slices(heights, grid), usual_gap(heights), np.diff(heights)
    one_slice = float(np.fmin(grid.gap, grid.thickness))
    if step > _THICKEST or (on_slices and len(heights) < 3):
        step = one_slice
    is_wide = (gaps > 1.5 * step) & (gaps < _THICKEST)
    padded = np.pad(is_wide, 1)
    is_beside_wide = padded[:-2] | padded[2:]
    joined = (gaps <= 1.5 * step) | (is_wide & is_beside_wide)
    below, above = heights[:-1, None] + grid.gap / 2, heights[1:, None] - grid.gap / 2
    skips = ((grid.heights > below) & (grid.heights < above)).any(axis=1)
    if (skips & joined & (on_slices | is_wide)).any():
        note(
            "outlines_filled_in",
            "A structure is outlined on only some of the slices that it spans. The others were "
            "given the nearest outline.",
        )
    if (skips & ~joined & is_wide).any():
        note(
            "outline_gap",
            "A structure has a gap of slices without an outline, which was left empty.",
        )
    if on_slices and lists_slices:
        step = min(step, one_slice)
    return slabs(heights, step, joined)


def _pixels(outlines: list[np.ndarray], grid: Grid, place: int, cancel: bool) -> np.ndarray:
    """The (row, column) of each pixel that the outlines mark on a slice, or beyond its edges."""
    flat = [(points - grid.origins[place]) @ np.linalg.pinv(grid.steps) for points in outlines]
    start = np.floor(np.vstack(flat).min(axis=0)).astype(int)
    size = (np.ceil(np.vstack(flat).max(axis=0)).astype(int) - start + 1).tolist()
    check_size(*size)
    return np.argwhere(region([points - start for points in flat], tuple(size), cancel)) + start
