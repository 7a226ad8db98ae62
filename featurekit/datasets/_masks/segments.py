"""DICOM-SEG: structures as frames of pixels."""

import highdicom
import numpy as np
from pydicom import Dataset

from featurekit.datasets._formats.dicom_tags import id_of
from featurekit.datasets._formats.geometry import Grid
from featurekit.datasets._formats.header import check_size
from featurekit.datasets._masks.labels import resample
from featurekit.datasets._masks.structures import choose_structure


class Segments:
    """highdicom stacks a segment's frames. A fractional one is inside from a half up."""

    def __init__(self, data: Dataset) -> None:
        check_size(data.Rows, data.Columns, int(data.get("NumberOfFrames") or 1))
        self._data = data
        series = data.get("ReferencedSeriesSequence") or []
        self.frame = id_of(data, "FrameOfReferenceUID")
        self.series = id_of(series[0], "SeriesInstanceUID") if len(series) == 1 else ""

    def on(self, grid: Grid, name: str) -> np.ndarray:
        segmentation = highdicom.seg.Segmentation.from_dataset(self._data, copy=False)
        labels = {item.SegmentNumber: item.SegmentLabel for item in self._data.SegmentSequence}
        names = [(str(labels[number]), int(number)) for number in segmentation.segment_numbers]
        volume = segmentation.get_volume(segment_numbers=[choose_structure(names, name)])
        return resample(volume.array[..., 0] >= 0.5, volume.affine, grid)
