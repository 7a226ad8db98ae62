"""The files of one scan, and the volume that they make."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf, isnan, prod
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from featurekit._core.messages import note
from featurekit._core.parallel import cores
from featurekit._core.volumes import Volume
from featurekit.datasets._formats.geometry import Grid, Turn, normal_to
from featurekit.datasets._formats.header import CT, Header, ImageFile, Kind, check_size
from featurekit.datasets._formats.read import Unreadable, read_values, reading, sample_values
from featurekit.datasets._formats.scale import (
    FEWEST_IN_A_SET,
    PADDING,
    Scale,
    guess_scale,
    scale_of_set,
)
from featurekit.datasets._sources.pseudonyms import pseudonym

AIR = -1024
_SAMPLE = 40  # Files, by which a set is judged.
_LARGEST_CROP = 2**21  # Voxels.
_VOXELS_AT_ONCE = 2**28  # To decode them takes about 2 GB.


@dataclass(frozen=True)
class Found:
    """An image file. Until it is decoded, it stands in the column ``_file`` of the rows."""

    path: Path
    header: Header
    in_folder: bool = False  # Found by a scan, so that its place in a series is ours to set.
    opened: ImageFile | None = None  # Kept where the pixels are about to be read.
    scale: Scale | None = None  # That of its set, from `with_scales`.

    @property
    def scan_key(self) -> tuple[Any, ...]:
        """Equal for the files of one scan."""
        header = self.header
        if header.is_dicom and not header.is_volume:
            return self.path.parent, header.patient, header.study, header.series
        return (self.path,)

    @property
    def scan_name(self) -> str:
        """A neutral name for the file's scan."""
        where, *ids = self.scan_key
        return pseudonym("scan", " ".join(ids) if ids and self.header.series else str(where))

    @property
    def place(self) -> list[float]:
        """Sorts the files of a series from feet to head."""
        return [inf if isnan(x) else x for x in (self.header.position, self.header.instance_number)]


class Scan:
    """One volume: a file, or those of a DICOM series from feet to head."""

    def __init__(self, files: Sequence[Found]) -> None:
        self.files = sorted({file.path: file for file in files}.values(), key=lambda f: f.place)
        self.header = self.files[0].header
        self.path = self.files[0].path.parent if len(self.files) > 1 else self.files[0].path
        self.depth = sum(len(file.header.numbers) for file in self.files)

    @cached_property
    def grid(self) -> Grid | None:
        """Where the slices lie, if every file says so and they are parallel."""
        grids = [file.header.grid for file in self.files if file.header.grid]
        if len(grids) < len(self.files) or not all(map(grids[0].is_parallel_to, grids[1:])):
            return None
        return replace(grids[0], origins=np.concatenate([grid.origins for grid in grids]))

    @cached_property
    def scale(self) -> Scale | None:
        """The Hounsfield units of a series that states none, if its slices together show them."""
        files = [file for file in self.files if file.header.kind is Kind.SCAN]
        if len(files) < 2 or self.grid is None or any(f.header.states_scale for f in files):
            return None
        sample = []
        for file in files[:: max(1, len(files) // 8)]:
            with suppress(Unreadable), reading(file.path):
                sample.append(sample_values(file.path)[0])
        scale = guess_scale(np.stack(sample), is_scan=True) if sample else Scale()
        return None if scale.offset is None else scale

    def numbers(self) -> list[int]:
        """A file's slices go by their index in it, and a series' count from the feet."""
        return list(range(self.depth) if self.files[1:] else self.header.numbers)

    def slice_at(self, point: np.ndarray) -> int:
        """The number of the slice that is nearest to a point, as a manifest would give it."""
        if self.grid is None:
            return 0
        return self.numbers()[np.abs((self.grid.origins - point) @ self.grid.normal).argmin()]

    def even_runs(self) -> list[range]:
        """Those of its grid, if the slices are uneven and no two lie in one place. Else none."""
        if self.grid and self.grid.unevenness() and np.diff(self.grid.heights).min() > 0.01:
            return self.grid.even_runs()
        return []

    def volume(self, run: range | None = None) -> Volume:
        """Decode the scan. One without Hounsfield units, or without a regular grid, is refused.

        With one of its `even_runs`, it is true there, and has the nearest slice elsewhere.
        """
        with reading(self.path):
            stored = self._checked_grid()
            grid = stored if run is None else stored.evened(run)
            check_size(grid.size[0], grid.size[1], max(self.depth, len(grid.origins)))
            affine = grid.affine()
        array = np.empty(stored.shape, np.int16)
        for place, hu in enumerate(self._hounsfield()):
            if array.dtype == np.int16 and not _fits_int16(hu):
                array = array.astype(np.float32)
            array[place] = hu
        if run is not None:
            nearest = np.abs(grid.heights[:, None] - stored.heights).argmin(axis=1)
            array = array[nearest]
        array, affine = _without_tilt(array, affine)
        turn = Turn.upright(affine)
        upright = np.ascontiguousarray(turn.array(array))
        affine = turn.affine(affine, array.shape)
        return Volume(upright, affine, frame=grid.frame, series=grid.series)

    def _checked_grid(self) -> Grid:
        """Its grid, if these are slices of CT that can be stacked."""
        if self.grid is None:
            if all(file.header.grid for file in self.files):
                raise ValueError("its slices differ in size or orientation")
            raise ValueError("it does not say where its slices lie, or how large their pixels are")
        repeated = np.flatnonzero(np.diff(self.grid.heights) < 0.01)
        if len(self.files) == self.depth and 0 < len(repeated) < self.depth / 4:
            first, second = (file.path.name for file in self.files[repeated[0] :][:2])
            raise ValueError(
                f"{first} and {second} are different images of one position: remove one of them"
            )
        if self.depth == 1 and not self.header.is_axial:
            raise ValueError("it is one coronal or sagittal plane, not axial")
        if self.header.modality not in CT and not self.header.states_scale:
            raise ValueError(f"it is not CT, but {self.header.modality}")
        if self.header.is_projection:
            raise ValueError("it is a projection, such as a MIP: use the slices it was made from")
        return self.grid

    def _hounsfield(self) -> Iterator[np.ndarray]:
        """Each slice, with air in place of padding."""
        offsets = set()
        for file in self.files:
            with reading(file.path):
                for values, of_slice in read_values(file.path, file.header.numbers, file.opened):
                    scale = of_slice.among(self.scale or file.scale)
                    if scale.offset is None:
                        raise ValueError(
                            "it has no Hounsfield units: its values were windowed, normalised or "
                            "shifted, and it states no scale. Use the scan that it was made from"
                        )
                    offsets.add(scale.offset)
                    yield as_hounsfield(values, scale.offset)
        for offset in sorted(offsets - {0}):
            note_offset(offset, self.path)


def as_hounsfield(values: np.ndarray, offset: float) -> np.ndarray:
    """Less the offset, and with air where the scanner measured nothing."""
    hu = np.subtract(values, offset, dtype=np.float32)
    hu[~np.isfinite(hu) | (hu <= PADDING)] = AIR
    return hu


def note_offset(offset: float, where: object = "") -> None:
    text = f"Values that state no scale were taken for CT, in Hounsfield units plus {offset:g}."
    note("assumed_offset", text, where)


def with_scales(files: Sequence[Found]) -> list[Found]:
    """Judge the scale of crops and pictures together: those of one format are a set."""
    sets = defaultdict(set)
    for file in files:
        grid = file.header.grid
        if not file.header.is_dicom and (grid is None or prod(grid.shape) <= _LARGEST_CROP):
            sets[file.path.suffix.lower()].add(file.path)
    scales: dict[Path, Scale] = {}
    for paths in (sorted(own) for own in sets.values() if len(own) >= FEWEST_IN_A_SET):
        sample = []
        for path in paths[:: len(paths) // _SAMPLE + 1]:
            with suppress(Unreadable, OSError), reading(path):
                sample.append(sample_values(path)[1])
        scale = scale_of_set(sample)
        if scale:
            scales |= dict.fromkeys(paths, scale)
            note(
                "assumed_grey_levels",
                "Since the files, taken together, do not look like CT, values from 0 to "
                f"{scale.levels[1]:,} were taken for grey levels.",
            )
    return [replace(f, scale=scales[f.path]) if f.path in scales else f for f in files]


def decodable_at_once(scans: Iterable[Sequence[Found]]) -> int:
    """How many of these scans, each given by its files, may be decoded side by side.

    A whole chest takes hundreds of megabytes, so a machine gets one for every two cores.
    """
    sizes = (
        sum(prod(file.header.grid.shape) for file in files if file.header.grid) for files in scans
    )
    largest = max([1, *sizes])
    return cores() if largest <= _LARGEST_CROP else min(cores() // 2, _VOXELS_AT_ONCE // largest)


def scans_among(files: Sequence[Found]) -> list[Scan]:
    """The scans that these files make, in the order of their first files."""
    members = defaultdict(list)
    for file in files:
        members[file.scan_key].append(file)
    return [Scan(each) for each in members.values()]


def _fits_int16(values: np.ndarray) -> bool:
    with np.errstate(invalid="ignore"):
        return np.array_equal(values, values.astype(np.int16))


def _without_tilt(array: np.ndarray, affine: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A tilted gantry shifts each slice within its plane. Shift it back, on a wider grid."""
    normal = normal_to(affine[:3, 1], affine[:3, 2])
    straight = affine.copy()
    straight[:3, 0] = normal * (normal @ affine[:3, 0])
    drift = np.linalg.solve(straight, affine)[1:3, 0] * (len(array) - 1)  # In rows and columns.
    if np.abs(drift).max() < 0.1:
        return array, affine
    margin = np.ceil(np.abs(drift) - 0.01).astype(int)
    straight[:3, 3] -= affine[:3, 1:3] @ (margin * (drift < 0))
    to_stored = np.linalg.solve(affine, straight)
    to_stored[0] = 1, 0, 0, 0  # Exactly: no slice is mixed with the next.
    shape = len(array), *(margin + array.shape[1:])
    options = {"order": 1, "mode": "grid-constant", "cval": AIR, "output": np.float32}
    return ndimage.affine_transform(array, to_stored, output_shape=shape, **options), straight
