"""DICOM-SEG: structures as frames of pixels."""

from collections.abc import Iterator

import numpy as np
from pydicom import Dataset

from featurekit._core.messages import note
from featurekit.datasets._formats.dicom_tags import id_of, numbers_of, value_of
from featurekit.datasets._formats.geometry import Grid, normal_to
from featurekit.datasets._formats.header import check_size
from featurekit.datasets._masks.labels import mark
from featurekit.datasets._masks.planes import lie_on_slices, slabs, usual_gap
from featurekit.datasets._masks.structures import check_frame, check_placed, choose_structure


class Segments:
    """Each frame is placed by itself: empty ones are left out, and the rest may lie anywhere."""

    def __init__(self, data: Dataset) -> None:
        self._data, self._count = data, int(data.get("NumberOfFrames") or 1)
        check_size(data.Rows, data.Columns, self._count)
        series = data.get("ReferencedSeriesSequence") or []
        self.series = id_of(series[0], "SeriesInstanceUID") if len(series) == 1 else ""

    def on(self, grid: Grid, name: str) -> np.ndarray:
        check_frame(id_of(self._data, "FrameOfReferenceUID"), [self.series], grid)
        frames = list(self._frames(name))
        if not frames:
            raise ValueError(f"the segment {name!r} is empty" if name else "its segment is empty")
        places = np.array([self._place(frame) for frame in range(self._count)])
        normal = normal_to(*places[0, 1:])
        own = places[:, 0] @ normal
        heights = np.sort(own)[np.diff(np.sort(own), prepend=-np.inf) > 0.05]
        step = self._step(heights, grid, abs(normal @ grid.normal) > 0.999)
        reach = slabs(heights, step, np.diff(heights) < 1.5 * step)

        placed, points = np.zeros(grid.shape, bool), []
        for frame, inside in frames:
            origin, steps = places[frame, 0], places[frame, 1:]
            low, high = reach[np.abs(heights - own[frame]).argmin()]
            middle = origin + ((low + high) / 2 - own[frame]) * normal
            slab = Grid(inside.shape, steps, middle[None], high - low)
            mark(placed, inside[None], slab.affine(), grid)
            points.append(origin + np.argwhere(inside) @ steps)
        check_placed(placed, np.vstack(points), grid)
        return placed

    def _place(self, frame: int) -> np.ndarray:
        """A frame's first pixel, and the steps to its next row and column."""
        across, down = numbers_of(self._data, "ImageOrientationPatient", 6, frame).reshape(2, 3)
        steps = numbers_of(self._data, "PixelSpacing", 2, frame)[:, None] * [down, across]
        place = np.array([numbers_of(self._data, "ImagePositionPatient", 3, frame), *steps])
        if not np.isfinite(place).all():
            raise ValueError("it does not say where its frames lie")
        return place

    def _frames(self, name: str) -> Iterator[tuple[int, np.ndarray]]:
        """The segment's frames that mark something. A fractional one does from a half up."""
        data = self._data
        names = [
            (str(item.get("SegmentLabel") or ""), int(item.SegmentNumber))
            for item in data.SegmentSequence
        ]
        is_label_map = data.get("SegmentationType") == "LABELMAP"
        background = (data.get("PixelPaddingValue") or 0) if is_label_map else None
        number = choose_structure([pair for pair in names if pair[1] != background], name)
        half = (data.get("MaximumFractionalValue") or 1) / 2
        for frame, values in enumerate(data.pixel_array.reshape(-1, data.Rows, data.Columns)):
            is_own = is_label_map or value_of(data, "ReferencedSegmentNumber", frame) == number
            if is_own and (inside := values == number if is_label_map else values >= half).any():
                yield frame, inside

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
