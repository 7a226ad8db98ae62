"""DICOM-SEG: structures as frames of pixels."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from pydicom import Dataset

from featurekit._core.messages import note
from featurekit.datasets._formats.dicom_tags import id_of, numbers_of, value_of
from featurekit.datasets._formats.geometry import Grid, normal_to
from featurekit.datasets._formats.header import check_size
from featurekit.datasets._masks.labels import mark
from featurekit.datasets._masks.structures import (
    check_frame,
    check_placed,
    choose_structure,
    lie_on_slices,
    slabs,
    usual_gap,
)


class _Place(NamedTuple):
    """Where a frame lies."""

    origin: np.ndarray  # Its first pixel.
    steps: np.ndarray  # To its next row, and to its next column.


class Segments:
    """Each frame is placed by itself: empty ones are left out, and the rest may lie anywhere."""

    def __init__(self, data: Dataset) -> None:
        self._data, self._count = data, int(data.get("NumberOfFrames") or 1)
        check_size(data.Rows, data.Columns, self._count)
        series = data.get("ReferencedSeriesSequence") or []
        self.series = id_of(series[0], "SeriesInstanceUID") if len(series) == 1 else ""

    def on(self, grid: Grid, name: str) -> np.ndarray:
        check_frame(id_of(self._data, "FrameOfReferenceUID"), [self.series], grid)
        marked = self._marked_frames(name)
        places = [self._place(frame) for frame in range(self._count)]
        normal = normal_to(*places[0].steps)
        frame_heights = np.array([place.origin for place in places]) @ normal
        heights = np.sort(frame_heights)
        heights = heights[np.diff(heights, prepend=-np.inf) > 0.05]  # Segments share their planes.
        step = self._step(heights, grid, is_parallel=abs(normal @ grid.normal) > 0.999)
        reach = slabs(heights, step, joined=np.diff(heights) < 1.5 * step)

        placed, points = np.zeros(grid.shape, bool), []
        for frame, inside in marked.items():
            origin, steps = places[frame]
            low, high = reach[np.abs(heights - frame_heights[frame]).argmin()]
            middle = origin + ((low + high) / 2 - frame_heights[frame]) * normal
            slab = Grid(inside.shape, steps, middle[None], high - low)
            mark(placed, inside[None], slab.affine(), grid)
            points.append(origin + np.argwhere(inside) @ steps)
        check_placed(placed, np.vstack(points), grid)
        return placed

    def _place(self, frame: int) -> _Place:
        across, down = numbers_of(self._data, "ImageOrientationPatient", 6, frame).reshape(2, 3)
        steps = numbers_of(self._data, "PixelSpacing", 2, frame)[:, None] * [down, across]
        origin = numbers_of(self._data, "ImagePositionPatient", 3, frame)
        if not np.isfinite([origin, *steps]).all():
            raise ValueError("it does not say where its frames lie")
        return _Place(origin, steps)

    def _marked_frames(self, name: str) -> dict[int, np.ndarray]:
        """The segment's frames that mark something. A fractional one does from a half up."""
        frames = dict(self._frames(name))
        full = self._data.get("MaximumFractionalValue") or 1
        highest = max((float(values.max()) for values in frames.values()), default=0) / full
        segment = f"the segment {name!r}" if name else "its segment"
        if highest == 0:
            raise ValueError(f"{segment} is empty")
        if highest < 0.5:
            raise ValueError(
                f"{segment} holds fractions of at most {highest:.3g}, and a voxel counts from 0.5: "
                "save it as a binary segment, at a threshold of your choice"
            )
        inside = {frame: values >= full / 2 for frame, values in frames.items()}
        return {frame: pixels for frame, pixels in inside.items() if pixels.any()}

    def _frames(self, name: str) -> Iterator[tuple[int, np.ndarray]]:
        """The number and the values of each of the segment's frames."""
        data = self._data
        is_label_map = data.get("SegmentationType") == "LABELMAP"
        background = (data.get("PixelPaddingValue") or 0) if is_label_map else None
        structures = [
            (str(item.get("SegmentLabel") or ""), int(item.SegmentNumber))
            for item in data.SegmentSequence
            if item.SegmentNumber != background
        ]
        number = choose_structure(structures, name)
        for frame, values in enumerate(data.pixel_array.reshape(-1, data.Rows, data.Columns)):
            if is_label_map:
                yield frame, values == number
            elif value_of(data, "ReferencedSegmentNumber", frame) == number:
                yield frame, values

    def _step(self, heights: np.ndarray, grid: Grid, is_parallel: bool) -> float:
        """The distance between neighbouring frames.

        What the file states, which is often wrong, only tells if it has any two neighbours.
        """
        tags = "SpacingBetweenSlices", "SliceThickness"
        values = (abs(numbers_of(self._data, tag, 1)[0]) for tag in tags)
        stated = next((float(value) for value in values if value > 0), 0)
        least = float(np.diff(heights).min(initial=np.inf))
        on_slices = is_parallel and lie_on_slices(heights, grid)
        is_even = len(heights) > 2 and usual_gap(heights) < 1.1 * least
        if least < 1.1 * stated or (is_even and not on_slices):
            return least
        if not stated or (on_slices and stated < 2.1 * grid.gap):  # Slices overlap by up to half.
            return float(np.fmin(least, np.fmin(grid.gap, grid.thickness)))
        if on_slices:
            note(
                "thick_frames",
                f"A segmentation has no neighbouring frames, so each was taken to be {stated:g} mm "
                "thick, as it states, and covers several slices.",
            )
        return stated
