"""The part of a scan around one lesion, measured in millimetres."""

import hashlib
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import ndimage

from featurekit._core.volumes import Volume

FIELD_MM = 45.0
LARGEST_FIELD_MM = 64.0  # What a patch holds, for a lesion of the usual field.
CROP_LIMIT_MM = 150  # A file that is no wider is a crop of one lesion, and not a chest.
LUNG_HU = -850
_PICTURE_HU = (-1350, 150)  # What a picture's black and white are taken for: the lung window.
_MARGIN = 1.1  # A lesion that the usual field cannot hold gets one this much wider than itself.


@dataclass(frozen=True, eq=False)
class Patch:
    """Hounsfield units around a lesion, on the scan's own grid.

    ``centre`` is a fractional index into ``volume.array``, and ``mask`` has that array's shape.
    ``field_mm`` is the width of the square that shows the lesion whole. The patch starts at the
    index ``start`` of a scan of ``scan_shape``. ``is_outline`` says that featurekit drew the mask,
    and nobody has changed it.
    """

    volume: Volume
    centre: np.ndarray
    mask: np.ndarray | None
    field_mm: float
    start: tuple[int, ...]
    scan_shape: tuple[int, ...]
    is_outline: bool = False

    @classmethod
    def around(
        cls,
        scan: Volume,
        centre: np.typing.ArrayLike | None = None,
        mask: np.ndarray | None = None,
        width_mm: float = 0,
    ) -> Self:
        """Cut out the lesion at the index ``centre``, else at the mask's, else at the scan's.

        ``width_mm`` is the lesion's width, where it is known and there is no mask.
        """
        shape = np.array(scan.array.shape)
        if mask is not None:
            box = ndimage.find_objects(mask.view(np.uint8))[0]
            voxels = np.argwhere(mask[box]) + [side.start for side in box]
            return cls.around_voxels(scan, voxels, centre)
        centre = (shape - 1) / 2 if centre is None else np.asarray(centre, float)
        field_mm = max(FIELD_MM, _MARGIN * width_mm)
        # Enough voxels for a cube along the patient's axes, however the grid is turned.
        reach_mm = field_mm / FIELD_MM * LARGEST_FIELD_MM / 2
        half = reach_mm * np.abs(np.linalg.inv(scan.affine[:3, :3])).sum(axis=1) + 2
        start = np.maximum(np.floor(centre - half), 0).astype(int)
        box = tuple(map(slice, start, np.ceil(centre + half + 1).astype(int)))
        first = tuple(start.tolist())
        return cls(scan.crop(box), centre - start, None, field_mm, first, scan.array.shape)

    @classmethod
    def around_voxels(
        cls, scan: Volume, voxels: np.ndarray, centre: np.typing.ArrayLike | None = None
    ) -> Self:
        """As `around`, for a mask that is given by the indices (n, 3) of its voxels."""
        centre = voxels.mean(axis=0) if centre is None else centre
        reach = np.abs(scan.to_patient(voxels) - scan.to_patient(centre))
        patch = cls.around(scan, centre, width_mm=2 * reach.max() + max(scan.spacing[1:]))
        mask = np.zeros(patch.volume.array.shape, bool)
        mask[*(voxels - patch.start).T] = True
        return replace(patch, mask=mask)

    @property
    def is_flat(self) -> bool:
        """Whether the scan is a single slice or a picture."""
        return len(self.volume.array) == 1

    @property
    def box(self) -> tuple[slice, ...]:
        """Where it lies in its scan."""
        return tuple(map(slice, self.start, np.add(self.start, self.volume.array.shape)))

    def indices(self, offsets: np.ndarray) -> np.ndarray:
        """Offsets from the centre, (..., 3) in mm towards the head, back and left, as indices."""
        if self.is_flat:
            return self.centre + offsets / self.volume.spacing
        return self.volume.to_index(self.volume.to_patient(self.centre) + offsets[..., ::-1])

    def offsets(self, box: tuple[slice, ...] = np.s_[0:, 0:, 0:]) -> np.ndarray:
        """Each voxel's offset from the centre, (z, y, x, 3): the inverse of `indices`."""
        steps = np.moveaxis(np.indices(self.volume.array[box].shape), 0, -1)
        steps = steps + ([side.start for side in box] - self.centre)
        if self.is_flat:
            return steps * self.volume.spacing
        return steps @ self.volume.affine[2::-1, :3].T

    def wiped(self, where: np.typing.ArrayLike) -> Self:
        """With lung in place of those voxels."""
        array = np.where(where, LUNG_HU, self.volume.array)
        return replace(self, volume=replace(self.volume, array=array))

    def stretched(self) -> Self:
        """As it reads from a picture that spans its crop's own lowest to highest value."""
        steps = np.linspace(-0.5, 0.5, 64) * self.field_mm
        seen = self.sample(np.stack(np.meshgrid([0], steps, steps), axis=-1))
        low, high = max(seen.min(), -1024), seen.max()
        shares = np.clip((self.volume.array - low) / max(high - low, 1), 0, 1)
        array = (_PICTURE_HU[0] + shares * np.ptp(_PICTURE_HU)).astype(np.float32)
        return replace(self, volume=replace(self.volume, array=array))

    def sample(self, offsets: np.ndarray) -> np.ndarray:
        """Hounsfield units at ``offsets``, interpolated linearly.

        Beyond the scan its edge is repeated: a border of air would show the model how large the
        file is, and files are often cut to the size of their lesion.
        """
        array, spacing = self.volume.array, self.volume.spacing
        if self.is_flat:  # Four neighbours give the same as eight.
            array = array[0]
            where = np.array([self.centre[at] + offsets[..., at] / spacing[at] for at in (1, 2)])
        else:
            where = np.moveaxis(self.indices(offsets), -1, 0)
        return ndimage.map_coordinates(array, where, np.float32, 1, "nearest")

    def plane(self, steps: np.ndarray, directions: np.typing.ArrayLike) -> np.ndarray:
        """`sample` on a square, whose rows and columns lie at ``steps`` mm along two directions."""
        down, across = np.asarray(directions, float)
        at_rows, at_columns = (self.indices(steps[:, None] * way) for way in (down, across))
        moves_down, moves_across = (np.ptp(at, axis=0) > 1e-9 for at in (at_rows, at_columns))
        if moves_down.sum() != 1 or moves_across.sum() != 1:  # The scan is oblique.
            return self.sample(steps[:, None, None] * down + steps[:, None] * across)
        # Along the scan's own axes, one axis after another is five times as fast.
        first, second = moves_down.argmax(), moves_across.argmax()
        normal = 3 - first - second
        values = self.volume.array.transpose(normal, first, second)
        values = _interpolated(values, self.centre[[normal]])[0]
        values = _interpolated(values, at_rows[:, first])
        return _interpolated(values.T, at_columns[:, second]).T.astype(np.float32, "C")

    def inner_point(self) -> np.ndarray:
        """In the patient: the centre or, where that lies outside the mask, its nearest voxel."""
        centre = self.volume.to_patient(self.centre)
        if self.mask is None or self.mask[*self.centre.round().astype(int)]:
            return centre
        voxels = self.volume.to_patient(np.argwhere(self.mask))
        return voxels[np.linalg.norm(voxels - centre, axis=1).argmin()]

    def is_cut_off(self) -> bool:
        """Whether the mask reaches the edge of the scan, beyond which the lesion may go on."""
        voxels = np.argwhere(np.asarray(self.mask)) + self.start
        return bool((voxels == 0).any() or (voxels + 1 == self.scan_shape).any())

    def mask_checksum(self) -> str:
        """A short hash of the mask's voxels in the scan. A letter keeps it text in Excel."""
        voxels = np.argwhere(np.asarray(self.mask)) + self.start
        return "m" + hashlib.sha256(voxels.astype("<i4").tobytes()).hexdigest()[:8]

    def digest(self) -> str:
        """A hash of all that features can depend on."""
        geometry = [*self.volume.affine[:3, :3].flat, *self.centre, self.field_mm]
        digest = hashlib.sha256(repr((self.start, self.scan_shape)).encode())
        for part in (np.round(geometry, 4) + 0.0, self.volume.array.astype(np.float32), self.mask):
            digest.update(b"" if part is None else part.tobytes())
        digest.update(b"outline" if self.is_outline else b"")
        return digest.hexdigest()[:32]


def _interpolated(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Linearly, along the first axis, with its ends repeated."""
    places = places.clip(0, len(values) - 1)
    before = places.astype(int)
    after = np.minimum(before + 1, len(values) - 1)
    shares = np.expand_dims(places - before, tuple(range(1, values.ndim)))
    return values[before] * (1 - shares) + values[after] * shares


def largest_piece(mask: np.ndarray) -> np.ndarray:
    """Of a mask that is not empty, the largest part whose voxels touch, if only by a corner."""
    pieces, _ = ndimage.label(mask, np.ones((3, 3, 3)))
    return pieces == np.bincount(pieces[mask]).argmax()
