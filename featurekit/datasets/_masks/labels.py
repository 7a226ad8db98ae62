"""Label images, on any grid."""

import itertools
import logging
from dataclasses import replace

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

    def as_stored(self, name: str) -> np.ndarray:
        """The structure on the file's own grid: upright, from feet to head."""
        labels = np.stack(list(self._file.labels(self._file.header.numbers)))
        inside = np.abs(labels) > 0
        if not name and not (self._needs_one and self.grid):
            return inside
        values = np.unique(labels[inside])
        if not name and (len(values) < 2 or (values % 1).any()):
            return inside
        named = self._file.structures() if isinstance(self._file, VoxelFile) else {}
        names = {value: text for text, value in named.items()}
        structures = [(names.get(value, ""), int(value)) for value in values if value % 1 == 0]
        return labels == choose_structure(structures, name)

    def on(self, grid: Grid, name: str) -> np.ndarray:
        if self.grid is None:
            raise ValueError("it does not say where it lies: use NIfTI, NRRD or MetaImage")
        is_bare = isinstance(self._file, VoxelFile) and self._file.has_default_affine
        is_alike = sorted(self.grid.shape) == sorted(grid.shape)
        if is_bare and is_alike and not _coincide(self.grid, grid):
            raise ValueError(
                "its affine is the identity, which puts it outside the image or in the wrong "
                "place: save it with the affine of its scan"
            )
        if _lost_its_height(grid, self.grid):
            logging.getLogger("featurekit").warning(
                "A series has no frame of reference, and its positions start at 0. Its mask has "
                "the same grid at another height, and was matched slice by slice"
            )
            return self.as_stored(name)
        return resample(self.as_stored(name), self.grid.affine(), grid)


def _lost_its_height(series: Grid, mask: Grid) -> bool:
    """Whether an exporter renumbered the positions of a series that is otherwise its mask's."""
    if not series.series or series.frame or series.origins[0, 2] or mask.shape != series.shape:
        return False
    height = mask.origins[0, 2]
    lowered = replace(mask, origins=mask.origins - [0, 0, height])
    return abs(height) > series.origins[-1, 2] > 0 and _coincide(lowered, series)


def _coincide(first: Grid, second: Grid) -> bool:
    return first.is_parallel_to(second) and np.allclose(first.origins, second.origins, atol=0.01)


def resample(inside: np.ndarray, affine: np.ndarray, grid: Grid) -> np.ndarray:
    """Give each voxel of ``grid`` the nearest value of ``inside``, which has that affine."""
    placed = np.zeros(grid.shape, bool)
    if not inside.any():
        return placed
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
            pixels[start[0] : stop[0], start[1] : stop[1]] = ndimage.affine_transform(
                part, matrix, output_shape=(1, *(stop - start)), order=0, mode="grid-constant"
            )[0]
    if not placed.any():
        raise ValueError(MISSES)
    return placed
