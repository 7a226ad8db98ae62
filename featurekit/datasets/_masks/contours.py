"""RTSTRUCT: structures as outlines, slice by slice."""

from collections import defaultdict

import numpy as np
from pydicom import Dataset

from featurekit.datasets._formats.dicom_tags import id_of
from featurekit.datasets._formats.geometry import Grid
from featurekit.datasets._masks.structures import MISSES, choose_structure

_THICKEST = 10  # Millimetres. Planes of contours that are further apart are separate pieces.


class Contours:
    """A voxel is inside if its centre is within an odd number of outlines, which leaves holes."""

    def __init__(self, data: Dataset) -> None:
        self._data = data
        self._structures = data.get("StructureSetROISequence") or []
        frames = {id_of(item, "ReferencedFrameOfReferenceUID") for item in self._structures}
        series = {
            id_of(series, "SeriesInstanceUID")
            for frame in data.get("ReferencedFrameOfReferenceSequence") or []
            for study in frame.get("RTReferencedStudySequence") or []
            for series in study.get("RTReferencedSeriesSequence") or []
        }
        self.frame = frames.pop() if len(frames) == 1 else ""
        self.series = series.pop() if len(series) == 1 else ""

    def on(self, grid: Grid, name: str) -> np.ndarray:
        planes = self._planes(name, grid.normal)
        heights = np.array(sorted(planes))
        offsets = (grid.origins @ grid.normal)[:, None] - heights
        thickness = self._thickness(grid, heights, np.abs(offsets).min(axis=0).max())
        placed = np.zeros(grid.shape, bool)
        to_pixels = np.linalg.pinv(grid.steps)
        for place, nearest in enumerate(np.abs(offsets + 0.02).argmin(axis=1)):
            if abs(offsets[place, nearest] + 0.02) <= thickness / 2 + 0.01:
                for outline in planes[heights[nearest]]:
                    placed[place] ^= fill((outline - grid.origins[place]) @ to_pixels, grid.size)
        if not placed.any():
            raise ValueError(MISSES)
        return placed

    def _thickness(self, grid: Grid, heights: np.ndarray, furthest: float) -> float:
        """How far a plane reaches. ``furthest`` is the longest way from one to a slice.

        On the slices that they were drawn on, outlines mark those alone. On others, a plane is as
        thick as the planes are far apart.
        """
        if self.series and grid.series:
            is_own = self.series == grid.series
        else:
            is_own = furthest < 0.1 * grid.gap and (bool(grid.series) or len(heights) < 3)
        apart = np.diff(heights).min(initial=np.inf)
        return float(np.fmin(grid.gap, grid.thickness) if is_own or apart > _THICKEST else apart)

    def _planes(self, name: str, normal: np.ndarray) -> dict[float, list[np.ndarray]]:
        """The structure's outlines, each once, by the height of their plane."""
        names = [(str(item.get("ROIName") or ""), int(item.ROINumber)) for item in self._structures]
        number = choose_structure(names, name)
        outlines = {
            tuple(contour.ContourData)
            for item in self._data.get("ROIContourSequence") or []
            if item.ReferencedROINumber == number
            for contour in item.get("ContourSequence") or []
            if str(contour.get("ContourGeometricType")).startswith("CLOSED")
        }
        if not outlines:
            raise ValueError(f"the structure {name or number!r} has no closed contour")
        planes: dict[float, list[np.ndarray]] = defaultdict(list)
        for points in (
            np.reshape(np.array(outline, float), (-1, 3)) for outline in sorted(outlines)
        ):
            heights = points @ normal
            if np.ptp(heights) > 0.5:
                raise ValueError("its contours do not lie in the planes of the scan's slices")
            known = (height for height in planes if abs(height - heights.mean()) < 0.1)
            planes[next(known, heights.mean())].append(points)
        return planes


def fill(outline: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """The pixels whose centres lie inside a polygon of (row, column) corners.

    Each edge switches the pixels to its right. scikit-image's ``polygon`` tests every pixel
    against every edge, which is slow for the outline of a lung.

    >>> fill(np.array([[0.5, 0.5], [0.5, 2.5], [1.5, 2.5], [1.5, 0.5]]), (2, 4)).astype(int)
    array([[0, 0, 0, 0],
           [0, 1, 1, 0]])
    """
    start, end = outline, np.roll(outline, -1, axis=0)
    heights = np.arange(size[0])[:, None]
    rows, edges = np.nonzero((start[:, 0] <= heights) != (end[:, 0] <= heights))
    start, step = start[edges], (end - start)[edges]
    columns = start[:, 1] + (rows - start[:, 0]) * step[:, 1] / step[:, 0]
    switches = np.zeros((size[0], size[1] + 1), bool)
    np.logical_xor.at(switches, (rows, np.clip(np.ceil(columns), 0, size[1]).astype(int)), True)
    return np.logical_xor.accumulate(switches, axis=1)[:, :-1]
