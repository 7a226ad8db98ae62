"""Label images, on any grid."""

import itertools
from functools import cached_property

import numpy as np
from scipy import ndimage

from featurekit._core.messages import note
from featurekit.datasets._formats.geometry import Grid
from featurekit.datasets._formats.header import ImageFile
from featurekit.datasets._formats.voxels import Segment, VoxelFile
from featurekit.datasets._masks.structures import (
    check_frame,
    check_placed,
    choose_structure,
    is_background,
)


class LabelImage:
    """Any image as a mask. Without a name, all that is not 0 or called background is inside."""

    def __init__(self, file: ImageFile, needs_one: bool) -> None:
        """``needs_one`` asks for a name where the image has several values."""
        self._file, self._needs_one = file, needs_one
        self.grid, self.is_picture = file.header.grid, file.header.is_picture
        self.series = ""

    @cached_property
    def _layers(self) -> list[np.ndarray]:
        file = self._file
        layers = file.layers() if isinstance(file, VoxelFile) else [file]
        stored = (np.stack(list(layer.labels(file.header.numbers))) for layer in layers)
        return [_without_fractions(labels, self.is_picture) for labels in stored]

    @cached_property
    def _segments(self) -> dict[int, Segment]:
        """By their values or, in a file of layers, which repeat them, by their order from 1."""
        named = self._file.segments() if isinstance(self._file, VoxelFile) else []
        if len(self._layers) > 1:
            return dict(enumerate(named, 1))
        values = np.unique(self._layers[0][self._layers[0] != 0]).astype(int).tolist()
        return {value: Segment("", value) for value in values} | {s.value: s for s in named}

    def _marked(self, number: int) -> np.ndarray:
        return self._layers[self._segments[number].layer] == self._segments[number].value

    def values(self) -> list[int]:
        """The numbers of its structures. A picture has none: its grey edges are no structures."""
        segments = {} if self.is_picture else self._segments
        return [
            number
            for number, (name, *_) in segments.items()
            if not name or (not is_background(name) and self._marked(number).any())
        ]

    def as_stored(self, name: str) -> np.ndarray:
        """The structure on the file's own grid: upright, from feet to head."""
        names = [(segment.name, number) for number, segment in self._segments.items()]
        if name or (self._needs_one and len(self.values()) > 1):
            inside = self._marked(choose_structure(names, name))
            if not inside.any():
                raise ValueError(f"the segment {name!r} is empty")
            return inside
        inside = np.zeros(self._layers[0].shape, bool)
        backgrounds = [each for each in self._segments.values() if is_background(each.name)]
        for layer, labels in enumerate(self._layers):
            outside = [0, *(each.value for each in backgrounds if each.layer == layer)]
            inside |= ~np.isin(labels, outside)
        return inside

    def on(self, grid: Grid, name: str) -> np.ndarray:
        if self.grid is None:
            raise ValueError("it does not say where it lies: use NIfTI, NRRD or MetaImage")
        check_frame(self.grid.frame, (), grid)
        is_bare = isinstance(self._file, VoxelFile) and self._file.has_default_affine
        if is_bare and not _identity_may_be_true(self.grid, grid):
            raise ValueError(
                "its affine is the identity, which puts it outside the image or in the wrong "
                "place: save it with the affine of its scan"
            )
        inside, affine = self.as_stored(name), self.grid.affine()
        placed = np.zeros(grid.shape, bool)
        if inside.any():
            mark(placed, inside, affine, grid)
            voxels = np.flatnonzero(inside)
            sample = np.unravel_index(voxels[:: len(voxels) // 10**5 + 1], inside.shape)
            check_placed(placed, np.transpose(sample) @ affine[:3, :3].T + affine[:3, 3], grid)
        return placed


def _without_fractions(labels: np.ndarray, is_picture: bool) -> np.ndarray:
    """Probabilities, and a mask whose edges were interpolated, are cut at half their height."""
    if labels.dtype.kind == "f":
        labels = np.nan_to_num(labels, copy=False)
    values = labels[labels != 0]
    has_fractions = labels.dtype.kind == "f" and (values % 1).any()
    if not has_fractions and (is_picture or not _has_ramps(labels, values)):
        return labels
    top = float(values.max())  # A spline overshoots by a fifth.
    if values.min() < -top / 2:
        raise ValueError(
            "its values reach far below 0, as those of logits, distances or a scan do: save it "
            "with 0 outside and 1 inside"
        )
    level = round(float(np.median(values[values > 0.75 * top])))
    height = 1 if top < 1.5 else level
    if abs(height - 255) < 25:
        height = 255
    if height > 1 and _has_lower_label(labels, height):
        if not has_fractions:
            return labels
        raise ValueError(
            "its labels were blended into fractions: resample it by the nearest neighbour"
        )
    note("fractional_mask", "A mask holds fractions, and was cut at half its height.")
    return (labels >= height / 2) * np.min_scalar_type(height).type(height)


def _has_ramps(labels: np.ndarray, values: np.ndarray) -> bool:
    """Whether whole numbers change from voxel to voxel, as on a blurred edge and in no label."""
    if len(np.unique(values)) <= 8:
        return False
    top, left, right = values.max(), labels[..., :-1], labels[..., 1:]
    pairs = (left != 0) & (right != 0) & (left < 0.75 * top)
    return bool((left != right)[pairs].sum() > (0.1 if top == 255 else 0.5) * pairs.sum())


def _has_lower_label(labels: np.ndarray, height: int) -> bool:
    """Whether a lower value fills a region or tops a piece, as a label would and no edge does."""
    part = labels[ndimage.find_objects((labels > 0).view(np.uint8))[0]]
    ripple = ndimage.maximum_filter(part, 3) - ndimage.minimum_filter(part, 3)
    levels = part[ripple < 0.3]  # A spline leaves no region quite flat.
    if height < 10:
        pieces, count = ndimage.label(part > 0.5, np.ones((3, 3, 3)))
        levels = np.append(levels, ndimage.maximum(part, pieces, np.arange(count) + 1))
    return bool(((levels > 0.8) & (levels < min(0.9 * height, height - 0.7))).any())


def _identity_may_be_true(of_mask: Grid, of_scan: Grid) -> bool:
    """A mask resampled to 1 mm can have that affine, if its scan starts at the origin too."""
    is_resampled = sorted(of_mask.shape) != sorted(of_scan.shape)
    return _coincide(of_mask, of_scan) or (is_resampled and _has_a_corner_at_zero(of_scan))


def _has_a_corner_at_zero(grid: Grid) -> bool:
    pixels = np.array(list(itertools.product(*[(0, side - 1) for side in grid.size])))
    corners = grid.origins[[0, -1], None] + pixels @ grid.steps
    return bool(np.linalg.norm(corners, axis=-1).min() < 5)


def _coincide(first: Grid, second: Grid) -> bool:
    return first.is_parallel_to(second) and np.allclose(first.origins, second.origins, atol=0.01)


def mark(placed: np.ndarray, inside: np.ndarray, affine: np.ndarray, grid: Grid) -> None:
    """Set the voxels of ``placed`` whose nearest in ``inside`` is set, as at least one must be."""
    box = ndimage.find_objects(inside.view(np.uint8))[0]
    part, to_part = inside[box].view(np.uint8), np.linalg.inv(affine)
    to_part[:3, 3] -= [side.start for side in box]
    corners = np.transpose(list(itertools.product(*[(-0.5, n - 0.5) for n in part.shape], [1])))
    for place, pixels in enumerate(placed):
        matrix = to_part @ grid.slice_affine(place)
        reach = np.linalg.solve(matrix, corners)[:3]
        start = np.clip(np.floor(reach[1:].min(axis=1)), 0, grid.size).astype(int)
        stop = np.clip(np.ceil(reach[1:].max(axis=1)) + 1, 0, grid.size).astype(int)
        if reach[0].min() < 0.01 and reach[0].max() > -0.01 and (start < stop).all():
            matrix[:3, 3] += matrix[:3, 1:3] @ start + 1e-4  # Ties all fall on one side.
            pixels[start[0] : stop[0], start[1] : stop[1]] |= ndimage.affine_transform(
                part, matrix, output_shape=(1, *(stop - start)), order=0, mode="grid-constant"
            )[0].view(bool)
