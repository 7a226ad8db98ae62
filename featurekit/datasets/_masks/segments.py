"""DICOM-SEG: structures as frames of pixels."""

from collections.abc import Iterator

import highdicom
import numpy as np
from pydicom import Dataset

from featurekit.datasets._formats.dicom_tags import id_of, numbers_of, value_of
from featurekit.datasets._formats.geometry import Grid
from featurekit.datasets._formats.header import check_size
from featurekit.datasets._masks.labels import mark
from featurekit.datasets._masks.structures import MISSES, choose_structure


class Segments:
    """Each frame is placed by itself: empty ones are left out, and the rest may lie anywhere."""

    def __init__(self, data: Dataset) -> None:
        self._data, self._count = data, int(data.get("NumberOfFrames") or 1)
        check_size(data.Rows, data.Columns, self._count)
        series = data.get("ReferencedSeriesSequence") or []
        self.frame = id_of(data, "FrameOfReferenceUID")
        self.series = id_of(series[0], "SeriesInstanceUID") if len(series) == 1 else ""

    def on(self, grid: Grid, name: str) -> np.ndarray:
        placed, thickness = np.zeros(grid.shape, bool), self._thickness(grid)
        for frame, inside in self._frames(name):
            across, down = numbers_of(self._data, "ImageOrientationPatient", 6, frame).reshape(2, 3)
            steps = numbers_of(self._data, "PixelSpacing", 2, frame)[:, None] * [down, across]
            origin = numbers_of(self._data, "ImagePositionPatient", 3, frame)
            if not np.isfinite([*steps, origin]).all():
                raise ValueError("it does not say where its frames lie")
            own = Grid(inside.shape, steps, origin[None], thickness)
            mark(placed, inside[None], own.affine(), grid)
        if not placed.any():
            raise ValueError(MISSES)
        return placed

    def _frames(self, name: str) -> Iterator[tuple[int, np.ndarray]]:
        """The segment's frames that mark something. A fractional one does from a half up."""
        data = highdicom.seg.Segmentation.from_dataset(self._data, copy=False)
        labels = {item.SegmentNumber: str(item.SegmentLabel) for item in data.SegmentSequence}
        number = choose_structure([(labels[n], int(n)) for n in data.segment_numbers], name)
        is_label_map = data.SegmentationType == "LABELMAP"
        for frame in range(self._count):
            if is_label_map or value_of(data, "ReferencedSegmentNumber", frame) == number:
                values = data.get_stored_frame(frame + 1)
                half = (data.get("MaximumFractionalValue") or 1) / 2
                if (inside := values == number if is_label_map else values >= half).any():
                    yield frame, inside

    def _thickness(self, grid: Grid) -> float:
        """How far a frame reaches. The slices of the series that it was drawn on may overlap."""
        between, thickness = (
            abs(numbers_of(self._data, tag, 1)[0])
            for tag in ("SpacingBetweenSlices", "SliceThickness")
        )
        if self.series and self.series == grid.series:
            thickness = np.fmin(thickness, grid.gap)
        return next(float(each) for each in (between, thickness, grid.gap) if each > 0)
