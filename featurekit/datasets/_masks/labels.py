"""Label images, on any grid."""

import itertools
import logging
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import ndimage

from featurekit.datasets._formats.geometry import Grid
from featurekit.datasets._formats.header import ImageFile
from featurekit.datasets._formats.voxels import VoxelFile
from featurekit.datasets._masks.structures import MISSES, choose_structure


class LabelImage:
    """Any image as a mask. Without a name, all that is not 0 is inside."""

    def __init__(self, file: ImageFile, needs_one: bool) -> None:
        """``needs_one`` asks for a name where the image has several values."""
        self._file, self._needs_one = file, needs_one
        self.grid, self.is_picture = file.header.grid, file.header.is_picture
        self.frame, self.series = self.grid.frame if self.grid else "", ""

    @cached_property
    def _labels(self) -> np.ndarray:
        labels = np.stack(list(self._file.labels(self._file.header.numbers)))
        is_soft = labels.dtype.kind == "f" and np.nanmax(labels) <= 1 and (labels % 1 > 0).any()
        return labels >= 0.5 if is_soft else labels  # Probabilities, or interpolated edges.

    def values(self) -> list[int]:
        """The labels that it holds. A picture has none, since its grey edges are no structures."""
        values = np.unique(self._labels[np.abs(self._labels) > 0]).astype(float)
        return [] if self.is_picture or (values % 1).any() else values.astype(int).tolist()

    def as_stored(self, name: str) -> np.ndarray:
        """The structure on the file's own grid: upright, from feet to head."""
        if not name and not (self._needs_one and len(self.values()) > 1):
            return np.abs(self._labels) > 0
        named = self._file.structures() if isinstance(self._file, VoxelFile) else {}
        names = {value: text for text, value in named.items()}
        values = [value for value in np.unique(self._labels).tolist() if value and value % 1 == 0]
        return self._labels == choose_structure([(names.get(v, ""), int(v)) for v in values], name)

    def on(self, grid: Grid, name: str) -> np.ndarray:
        if self.grid is None:
            raise ValueError("it does not say where it lies: use NIfTI, NRRD or MetaImage")
        is_bare = isinstance(self._file, VoxelFile) and self._file.has_default_affine
        # A mask resampled to 1 mm can have that affine, if its scan starts at the origin too.
        is_alike = sorted(self.grid.shape) == sorted(grid.shape)
        if (
            is_bare
            and (is_alike or not _has_a_corner_at_zero(grid))
            and not _coincide(self.grid, grid)
        ):
            raise ValueError(
                "its affine is the identity, which puts it outside the image or in the wrong "
                "place: save it with the affine of its scan"
            )
        if _lost_its_height(grid, self.grid):
            logging.getLogger("featurekit").warning(
                "An image and its mask have one grid at two heights, of which one was reset to 0. "
                "They were matched slice by slice"
            )
            return self.as_stored(name)
        return resample(self.as_stored(name), self.grid.affine(), grid)


def _has_a_corner_at_zero(grid: Grid) -> bool:
    pixels = np.array(list(itertools.product(*[(0, side - 1) for side in grid.size])))
    corners = grid.origins[[0, -1], None] + pixels @ grid.steps
    return bool(np.linalg.norm(corners, axis=-1).min() < 5)


def _lost_its_height(image: Grid, mask: Grid) -> bool:
    """Whether the grids are one, but that an exporter numbered a series, or a 2-D mask, from 0."""
    rise = mask.origins[0, 2] - image.origins[0, 2]
    if mask.shape != image.shape or abs(rise) <= np.ptp(image.origins[:, 2]) + image.gap / 2:
        return False
    was_reset = image.series and not image.frame and not image.origins[0, 2]
    if len(image.origins) == 1:
        was_reset = not mask.origins[0, 2]
    return bool(was_reset) and _coincide(replace(mask, origins=mask.origins - [0, 0, rise]), image)


def _coincide(first: Grid, second: Grid) -> bool:
    return first.is_parallel_to(second) and np.allclose(first.origins, second.origins, atol=0.01)


def resample(inside: np.ndarray, affine: np.ndarray, grid: Grid) -> np.ndarray:
    """Give each voxel of ``grid`` the nearest value of ``inside``, which has that affine."""
    placed = np.zeros(grid.shape, bool)
    if inside.any():
        mark(placed, inside, affine, grid)
        if not placed.any():
            raise ValueError(MISSES)
    return placed


def mark(placed: np.ndarray, inside: np.ndarray, affine: np.ndarray, grid: Grid) -> None:
    """Add to ``placed`` what `resample` would give. ``inside`` must mark something."""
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
