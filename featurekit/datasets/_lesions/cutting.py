"""From a scan and a location in it to the patch around a lesion."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy import ndimage

from featurekit._core.diameter import estimate_diameter
from featurekit._core.patches import CROP_LIMIT_MM, FIELD_MM, Patch
from featurekit._core.volumes import Volume
from featurekit.datasets._columns.locations import HOW, Location
from featurekit.datasets._formats.geometry import Grid
from featurekit.datasets._formats.grey import Window
from featurekit.datasets._formats.read import Unreadable, open_image, reading, reason_for
from featurekit.datasets._masks.read import Mask, label_values
from featurekit.datasets._scans.scan import AIR, Scan

USUAL_PIXEL_MM = 0.7
_WIDEST_MM = 145  # The widest lesion that a point alone can be found to have.
_NEAR_MM = 10  # How far from its mask a lesion's point may lie.
_APART_MM = 20
_NEIGHBOURS = np.ones((3, 3, 3))


@dataclass(frozen=True)
class Target:
    """What one row says of a lesion. Without a location or a mask it is the centre of a crop."""

    location: Location
    slice_number: int | None = None
    mask: Path | None = None
    structure: str = ""


@dataclass
class OpenScan:
    """A scan, decoded once for all its lesions. ``assumed`` gathers what it did not state."""

    scan: Scan
    window: Window
    pixel_mm: tuple[float, ...]
    assumed: set[str] = field(default_factory=set)

    @cached_property
    def volume(self) -> Volume:
        if self.scan.grid is None and self.scan.depth == 1:
            return self._picture()
        volume = self.scan.volume()
        if self.pixel_mm and not np.allclose(self.pixel_mm, volume.spacing[1:], rtol=0.02):
            self.assumed.add("the file's own pixel size holds, and not the manifest's pixel_mm")
        return volume

    def _picture(self) -> Volume:
        with reading(self.scan.path):
            values, scale = next(open_image(self.scan.path).values([0]))
        if scale.offset is None:
            centre, width = self.window
            hu = centre + (scale.grey(values, self.window) / np.float32(255) - 0.5) * width
            self.assumed.add(f"grey levels show the window {centre:g},{width:g} (--window)")
        else:
            hu = np.nan_to_num(np.subtract(values, scale.offset, dtype=np.float32), nan=AIR)
        spacing = self.pixel_mm * 2 or self.scan.header.spacing[1:]
        if not np.all(np.greater(spacing, 0)):
            spacing = USUAL_PIXEL_MM, USUAL_PIXEL_MM
            self.assumed.add(f"pixels are {USUAL_PIXEL_MM} mm wide (a pixel_mm column)")
        return Volume.from_spacing(hu[None], (min(spacing), *spacing))

    def cut(self, target: Target) -> Patch:
        """The lesion's patch. A location that does not fit the scan raises ValueError."""
        volume, box = self.volume, np.reshape(target.location.box, (-1, 2))
        centre = self._centre(target)
        if target.mask is not None:
            return Patch.around(volume, mask=self._mask(target.mask, target.structure, centre))
        if centre is None:
            self._check_is_crop()
            centre = (np.array(volume.array.shape) - 1) / 2
            if target.slice_number is not None:
                centre[0] = self._from_pixel(centre[1:], target.slice_number)[0]
        if len(box):
            return Patch.around(
                volume, centre, width_mm=max((box[1] - box[0]) * volume.spacing[1:])
            )
        if estimate_diameter(usual := Patch.around(volume, centre)) < FIELD_MM / 3:
            return usual
        estimate = estimate_diameter(Patch.around(volume, centre, width_mm=_WIDEST_MM))
        # The estimate falls short for a large tumour, which merges with the hilum or the wall.
        width_mm = float(np.interp(estimate, (0, 34, 60, _WIDEST_MM), (0, 40, 90, 190)))
        return Patch.around(volume, centre, width_mm=width_mm)

    def slice_number(self, patch: Patch) -> int:
        """The slice nearest to the lesion's centre, as a manifest would give it."""
        if (grid := self.scan.grid) is None:
            return 0
        place = np.abs(
            (grid.origins - patch.volume.to_patient(patch.centre)) @ grid.normal
        ).argmin()
        return self._numbers()[place]

    def _numbers(self) -> list[int]:
        """A file's slices go by their index in it, and a series' count from the feet."""
        return list(range(self.scan.depth) if self.scan.files[1:] else self.scan.header.numbers)

    def _check_is_crop(self) -> None:
        width = max(np.multiply(self.volume.array.shape, self.volume.spacing))
        if width > CROP_LIMIT_MM:
            raise ValueError(
                f"it is {width:.0f} mm across, too large for a crop of one lesion, and has no "
                f"location. Give a mask, a point or a box in a manifest. {HOW}"
            )

    def _centre(self, target: Target) -> np.ndarray | None:
        """The index of the row's point, or else of the middle of its box."""
        location = target.location
        if location.point:
            if location.pixel:
                self.assumed.add("x_mm, y_mm and z_mm hold, and not col and row")
            return self._from_point(np.array(location.point))
        if location.pixel or location.box:
            pixel = np.reshape(location.pixel or location.box, (-1, 2)).mean(axis=0)
            if not self.scan.header.is_stored_upright:
                self.assumed.add("pixels are counted in the upright slice, not as it is stored")
            return self._from_pixel(pixel, target.slice_number)
        return None

    def _from_point(self, point: np.ndarray) -> np.ndarray:
        if self.scan.grid is None:
            raise ValueError("it has no patient axes for x_mm, y_mm and z_mm: use col and row")
        if self._holds(point):
            return self.volume.to_index(point)
        corners = self.volume.to_patient(
            np.array([(0, 0, 0), np.subtract(self.volume.array.shape, 1)])
        )
        spans = ", ".join(f"{a:.0f} to {b:.0f}" for a, b in np.sort(corners, axis=0).T)
        hints = {
            "with the signs of x and y reversed, as from NIfTI or 3D Slicer (RAS)": point
            * (-1, -1, 1),
            "with x and z swapped": point[::-1],
            "with x and y swapped": point[[1, 0, 2]],
            "with the sign of z reversed": point * (1, 1, -1),
        }
        hint = next(
            (f". It would fit {how}" for how, other in hints.items() if self._holds(other)), ""
        )
        raise ValueError(f"the point {tuple(point.tolist())} is outside it ({spans} mm){hint}")

    def _holds(self, point: np.ndarray) -> bool:
        index = self.volume.to_index(point)
        return bool(np.all((index >= -0.5) & (index <= np.subtract(self.volume.array.shape, 0.5))))

    def _from_pixel(self, pixel: np.ndarray, number: int | None) -> np.ndarray:
        grid, numbers = self.scan.grid or Grid.of(self.volume), self._numbers()
        if not self.scan.header.is_axial:
            raise ValueError("its slices are not axial: locate the lesion in millimetres")
        if len(numbers) > 1 and number not in numbers:
            given = "the row has none" if number is None else f"not {number}"
            raise ValueError(f"its lesion needs a slice from 0 to {len(numbers) - 1}: {given}")
        if pixel.min() < -0.5 or np.any(pixel > np.subtract(grid.size, 0.5)):
            fits = pixel.min() >= 0 and np.all(pixel[::-1] < grid.size)
            raise ValueError(
                f"column {pixel[1]:g}, row {pixel[0]:g} is outside its {grid.size[1]} columns and "
                f"{grid.size[0]} rows" + ". It would fit with the two swapped" * bool(fits)
            )
        place = numbers.index(number) if number in numbers else 0
        return self.volume.to_index(grid.origins[place] + pixel @ grid.steps)

    def _mask(self, path: Path, structure: str, centre: np.ndarray | None) -> np.ndarray:
        """The structure, or with a point the piece of the file's labels that is nearest."""
        try:
            values = [] if structure or centre is None else label_values(path)
            masks = [self._placed(path, name) for name in [*map(str, values)] or [structure]]
        except (Unreadable, OSError) as error:
            raise ValueError(f"its mask {path}: {reason_for(error)}") from None
        if centre is None:
            _check_one_piece(masks[0], self.volume.spacing, path)
            return masks[0]
        distance, piece = min(
            (_nearest_piece(mask, centre, self.volume.spacing) for mask in masks),
            key=lambda found: found[0],
        )
        z, y, x = centre.round().astype(int).clip(0, np.subtract(piece.shape, 1))
        if distance > _NEAR_MM and not ndimage.binary_fill_holes(piece[z])[y, x]:
            raise ValueError(f"its point lies {distance:.0f} mm from its mask {path}")
        return piece

    def _placed(self, path: Path, name: str) -> np.ndarray:
        grid = Grid.of(self.volume) if self.scan.grid else None
        turn = self.scan.header.turn if self.scan.depth == 1 else None
        inside = Mask(path, name, grid, turn, needs_one=True).read()
        if inside.shape != (shape := self.volume.array.shape):
            raise Unreadable(path, f"it has shape {inside.shape}, and the image {shape}")
        if not inside.any():
            raise Unreadable(path, "it is empty")
        return inside


def _nearest_piece(
    mask: np.ndarray, centre: np.ndarray, spacing: tuple[float, ...]
) -> tuple[float, np.ndarray]:
    """The connected piece that is nearest to the index ``centre``, and how near in millimetres."""
    voxels, pieces = np.argwhere(mask), ndimage.label(mask, _NEIGHBOURS)[0]
    distances = np.linalg.norm((voxels - centre) * spacing, axis=1)
    return distances.min(), pieces == pieces[tuple(voxels[distances.argmin()])]


def _check_one_piece(mask: np.ndarray, spacing: tuple[float, ...], path: Path) -> None:
    """Satellites and stray voxels belong to a lesion. A sizeable piece far away is another."""
    pieces, count = ndimage.label(mask[ndimage.find_objects(mask.view(np.uint8))[0]], _NEIGHBOURS)
    if count > 1:
        sizes = np.bincount(pieces.ravel())[1:]
        distances = ndimage.distance_transform_edt(pieces != sizes.argmax() + 1, spacing)
        others = np.flatnonzero(sizes >= 0.02 * sizes.max()) + 1
        if (gap := np.max(ndimage.minimum(distances, pieces, others))) > _APART_MM:
            raise ValueError(
                f"its mask {path} has pieces {gap:.0f} mm apart. Give each lesion a row, with its "
                "own structure or a point in it"
            )
