"""From a scan's files and a row of a manifest to the patch around a lesion."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from featurekit._core.diameter import around_point
from featurekit._core.messages import Message, collecting, tell
from featurekit._core.patches import Patch
from featurekit._core.text import option
from featurekit._core.volumes import Volume
from featurekit.datasets._formats.geometry import Grid
from featurekit.datasets._formats.grey import Window
from featurekit.datasets._formats.read import Unreadable, read_values, reading, reason_for
from featurekit.datasets._lesions.locate import (
    around_mask,
    centre_of_crop,
    index_of,
    lies_outside_mask,
)
from featurekit.datasets._lesions.location import Location
from featurekit.datasets._lesions.misreadings import hits, other_locations
from featurekit.datasets._masks.read import Mask, label_values
from featurekit.datasets._scans.scan import Scan, as_hounsfield, note_offset

USUAL_PIXEL_MM = 0.7
_USUAL_PIXELS = f"pixels are {USUAL_PIXEL_MM} mm wide (a pixel_mm column)"


@dataclass(frozen=True)
class Target:
    """What one row says of a lesion. Without a location or a mask it is the centre of a crop."""

    location: Location
    slice_number: int | None = None
    mask: Path | None = None
    structure: str = ""
    #: That of the mask as featurekit wrote it, if it did.
    checksum: str = ""


class _Choices(NamedTuple):
    """The labels of a mask that points choose from, and what placing them gave to tell."""

    labels: list[np.ndarray]
    messages: list[Message]


class NearGap(ValueError):
    """The lesion is not well inside the even slices that it was looked for in."""


@dataclass
class OpenScan:
    """A scan, decoded once for all its lesions. ``assumed`` gathers what it did not state.

    Of a series with gaps or uneven steps, it serves for the lesions in one ``run`` of even slices.
    """

    scan: Scan
    window: Window
    pixel_mm: tuple[float, ...]
    run: range | None = None
    assumed: set[str] = field(default_factory=set)
    _choices: dict[tuple[Path, str], _Choices] = field(default_factory=dict)  # By file, structure.

    @cached_property
    def volume(self) -> Volume:
        if self.scan.grid is None and self.scan.depth == 1:
            return self._picture()
        volume = self.scan.volume(self.run)
        if (
            self.pixel_mm
            and self.scan.header.has_spacing
            and not np.allclose(self.pixel_mm, volume.spacing[1:], rtol=0.02)
        ):
            self.assumed.add("the file's own pixel size holds, and not the manifest's pixel_mm")
        return volume

    @cached_property
    def to_scale(self) -> Volume:
        """The volume to measure. An identity affine is what an array gets that was given none."""
        volume = self.volume
        if self.scan.header.has_spacing:
            return volume
        if self.scan.depth > 1 and not self.pixel_mm:
            raise ValueError(
                "its affine is the identity, so the size of its voxels is unknown. Save it with "
                "the affine of its scan or, if it was resampled to cubes, give their size as "
                "pixel_mm"
            )
        if self.scan.depth > 1:
            self.assumed.add("voxels are cubes of pixel_mm, since the affine is the identity")
        elif not self.pixel_mm:
            self.assumed.add(f"{_USUAL_PIXELS}, since the affine is the identity")
        (step,) = self.pixel_mm or (USUAL_PIXEL_MM,)
        return replace(volume, affine=np.diag([step, step, step, 1]) @ volume.affine)

    def _picture(self) -> Volume:
        with reading(self.scan.path):
            values, own = next(read_values(self.scan.path, [0], self.scan.files[0].opened))
        scale = own.among(self.scan.files[0].scale)
        if scale.offset is None:
            centre, width = self.window
            hu = centre + (scale.grey(values, self.window) / np.float32(255) - 0.5) * width
            self.assumed.add(
                f"grey levels show the window {centre:g},{width:g} ({option('window')})"
            )
        else:
            hu = as_hounsfield(values, scale.offset)
            if scale.offset:
                note_offset(scale.offset)
        spacing = self.pixel_mm * 2 or self.scan.header.spacing[1:]
        if not np.all(np.greater(spacing, 0)):
            spacing = USUAL_PIXEL_MM, USUAL_PIXEL_MM
            self.assumed.add(_USUAL_PIXELS)
        return Volume.from_spacing(hu[None], (min(spacing), *spacing))

    def cut(self, target: Target) -> Patch:
        """The lesion's patch. A location that does not fit the scan raises ValueError."""
        patch, grid = self._cut(target), self.scan.grid
        if self.run is not None and grid:
            height = self.volume.to_patient(patch.centre + patch.start) @ grid.normal
            ends = np.r_[-np.inf, grid.heights[1:-1], np.inf][[self.run[0], self.run[-1]]]
            if min(height - ends[0], ends[1] - height) < patch.field_mm / 2:
                raise NearGap(f"{grid.unevenness()}, and its lesion is not clear of such a place")
            self.assumed.add("missing or uneven slices do no harm, since they lie beyond the crop")
        return patch

    def _cut(self, target: Target) -> Patch:
        volume, box = self.to_scale, np.reshape(target.location.box, (-1, 2))
        centre = self._centre(target)
        if target.mask is not None:
            labels = self._labels(target.mask, target.structure, centre)
            patch = around_mask(volume, labels, centre, f"its mask {target.mask}")
            return replace(patch, is_outline=patch.mask_checksum() == target.checksum)
        if centre is None:
            centre = centre_of_crop(volume)
            if target.slice_number is not None:
                centre[0] = self._from_pixel(centre[1:], target.slice_number)[0]
        if len(box):
            return Patch.around(
                volume, centre, width_mm=max((box[1] - box[0]) * volume.spacing[1:])
            )
        return around_point(volume, centre)

    def slice_number(self, patch: Patch) -> int:
        """The slice nearest to the lesion's centre, as a manifest would give it."""
        return self.scan.slice_at(self.volume.to_patient(patch.centre + patch.start))

    def is_point_overruled(self, target: Target, patch: Patch) -> bool:
        """Whether the row gave a point that lies outside the mask, which the patch is about."""
        centre = self._centre(target)
        return centre is not None and lies_outside_mask(centre, patch)

    def better_readings(self, target: Target) -> list[str]:
        """The other readings of its location that would hit a lesion."""
        centres, shape = {}, self.volume.array.shape
        for how, location, number in other_locations(target.location, target.slice_number, shape):
            with suppress(ValueError):
                centre = self._centre(Target(location, number))
                if centre is not None:
                    centres[how] = centre
        return hits(self.to_scale, centres)

    def _centre(self, target: Target) -> np.ndarray | None:
        """The index of the row's point, or else of the middle of its box."""
        location = target.location
        if location.point:
            if location.pixel:
                self.assumed.add("x_mm, y_mm and z_mm hold, and not col and row")
            if self.scan.grid is None:
                raise ValueError("it has no patient axes for x_mm, y_mm and z_mm: use col and row")
            return index_of(self.volume, np.array(location.point))
        if location.pixel or location.box:
            pixel = np.reshape(location.pixel or location.box, (-1, 2)).mean(axis=0)
            if not self.scan.header.is_stored_upright:
                self.assumed.add("pixels are counted in the upright slice, not as it is stored")
            return self._from_pixel(pixel, target.slice_number)
        return None

    def _from_pixel(self, pixel: np.ndarray, number: int | None) -> np.ndarray:
        grid, numbers = self.scan.grid or Grid.of(self.volume), self.scan.numbers()
        if not self.scan.header.is_axial:
            raise ValueError("its slices are not axial: locate the lesion in millimetres")
        if len(numbers) > 1 and number not in numbers:
            given = "the row has none" if number is None else f"not {number}"
            raise ValueError(f"its lesion needs a slice from 0 to {len(numbers) - 1}: {given}")
        if pixel.min() < -0.5 or np.any(pixel > np.subtract(grid.size, 0.5)):
            fits = pixel.min() >= 0 and np.all(pixel[::-1] < grid.size)
            hint = ". It would fit with the two swapped" if fits else ""
            raise ValueError(
                f"column {pixel[1]:g}, row {pixel[0]:g} is outside its {grid.size[1]} columns and "
                f"{grid.size[0]} rows{hint}"
            )
        place = numbers.index(number) if number in numbers else 0
        return self.volume.to_index(grid.origins[place] + pixel @ grid.steps)

    def _labels(self, path: Path, structure: str, centre: np.ndarray | None) -> list[np.ndarray]:
        """The structure or, where a point is to choose, each of the file's labels."""
        try:
            if centre is None:
                return [self._placed(path, structure)]
            if (path, structure) not in self._choices:
                with collecting(quiet=True) as messages:
                    names = [] if structure else [*map(str, label_values(path))]
                    labels = [self._placed(path, name) for name in names or [structure]]
                self._choices[path, structure] = _Choices(labels, messages)
        except (Unreadable, OSError) as error:
            raise ValueError(f"its mask {path}: {reason_for(error)}") from None
        choices = self._choices[path, structure]
        for message in choices.messages:
            tell(message)
        return choices.labels

    def _placed(self, path: Path, name: str) -> np.ndarray:
        grid = Grid.of(self.volume) if self.scan.grid else None
        turn = self.scan.header.turn if self.scan.depth == 1 else None
        inside = Mask(path, name, grid, turn, needs_one=True).read()
        shape = self.volume.array.shape
        if inside.shape != shape:
            raise Unreadable(path, f"it has shape {inside.shape}, and the image {shape}")
        if not inside.any():
            raise Unreadable(path, "it is empty")
        return np.flatnonzero(inside)


def open_scan(scan: Scan, window: Window, pixel_mm: tuple[float, ...]) -> list[OpenScan]:
    """The whole scan or, if its slices are uneven, each run of even ones. The first is decoded."""
    parts = [OpenScan(scan, window, pixel_mm, run) for run in scan.even_runs()]
    parts = parts or [OpenScan(scan, window, pixel_mm)]
    _ = parts[0].volume
    return parts


def cut_from(parts: list[OpenScan], target: Target) -> tuple[OpenScan, Patch, list[Message]]:
    """The part of `open_scan` that holds the lesion, its patch, and what there is to tell."""
    errors = []
    for part in parts:
        try:
            with collecting(quiet=True) as messages:
                return part, part.cut(target), messages
        except ValueError as error:  # A thin mask may fall between the slices of another run.
            errors.append(error.with_traceback(None))
        if part is not parts[-1]:  # A series may have many runs.
            for decoded in ("volume", "to_scale"):
                vars(part).pop(decoded, None)
    raise next((error for error in errors if isinstance(error, NearGap)), errors[0])
