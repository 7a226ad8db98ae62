"""Which series of a study to search, and with which mask of its lungs."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from featurekit._core.messages import collecting
from featurekit._core.text import counted, listing, option
from featurekit._core.volumes import Volume
from featurekit.datasets import ListedScan, read_labels
from featurekit.detection._chest import Chest
from featurekit.detection._limits import limits_of, searched_litres
from featurekit.detection._lungs import Lungs
from featurekit.detection._marks import Marks

_THINNEST_MM = 1  # Thinner slices add nothing to a search in voxels of 1 mm.
_MUCH_MORE = 1.15  # Of lung, for which thicker slices are taken.
_MASK_ENDINGS = (".nii.gz", ".nii", ".seg.nrrd", ".nrrd", ".nhdr", ".mha", ".mhd")


@dataclass(frozen=True, eq=False)
class Series:
    """A scan with its marks, and with any mask of its lungs that the user gave."""

    listed: ListedScan
    marks: Marks
    lungs: Path | Volume | None = None

    def open(self, lung_finder: str) -> "Opened":
        """Read it and find its lungs."""
        with collecting(quiet=True) as messages:
            scan = self.listed.read()
            labels = self._labels(scan)
        lungs = Lungs.of(scan, lung_finder)
        chest = Chest.of(scan, lungs if labels is None else lungs.replaced_by(labels))
        limits = [*limits_of(chest), *(message.text.rstrip(".") for message in messages)]
        return Opened(self, scan, chest, labels, limits)

    def _labels(self, scan: Volume) -> Volume | None:
        if isinstance(self.lungs, Path):
            return Volume(read_labels(self.lungs, scan), scan.affine)
        if self.lungs is None:
            return None
        is_same_grid = np.allclose(self.lungs.affine, scan.affine, atol=0.01)
        if self.lungs.array.shape != scan.array.shape or not is_same_grid:
            raise ValueError("the mask of its lungs is on another grid: give it as a file")
        return self.lungs


@dataclass(frozen=True, eq=False)
class Opened:
    """A series that has been read. ``labels`` are the user's own, of its lungs or lobes."""

    series: Series
    scan: Volume
    chest: Chest
    labels: Volume | None
    limits: list[str]


@dataclass(frozen=True, eq=False)
class Study:
    """One patient's scan. ``choices`` are those of its ``n_series`` that may be searched.

    They are in order: the thinnest slices first, then the widest field, then the lowest number.
    """

    choices: list[Series]
    n_series: int

    def open(self, lung_finder: str) -> Opened:
        """The first series without limits. If all have some, the first that shows the most lung."""
        litres, errors = dict[Series, float](), []
        for series in self.choices:
            try:
                opened = series.open(lung_finder)
            except (ValueError, OSError) as error:
                errors.append(error)
                continue
            if not opened.limits or len(self.choices) == 1:
                return opened
            litres[series] = searched_litres(opened.chest)
            del opened  # Two scans at once may be too much for the memory.
        if not litres:
            raise errors[0]
        best = next(s for s in litres if litres[s] * _MUCH_MORE >= max(litres.values()))
        return best.open(lung_finder)


def studies_of(
    scans: Sequence[ListedScan], marks: Sequence[Marks] | None = None, lungs: Any = None
) -> list[Study]:
    """Put the reconstructions of each study together. Where some have marks, only those count."""
    members: dict[str | int, list[Series]] = {}
    for at, scan in enumerate(scans):
        members.setdefault(scan.study or at, []).append(
            Series(scan, marks[at] if marks else Marks())
        )
    studies = []
    for series in members.values():
        marked = [each for each in series if len(each.marks.nodules)]
        studies.append(Study(sorted(marked or series, key=_preference), len(series)))
    return studies if lungs is None else _with_lungs(studies, lungs)


def _preference(series: Series) -> tuple[float, ...]:
    grid = series.listed.grid
    if grid is None:
        return (np.inf,)
    field_mm = grid.size[1] * np.linalg.norm(grid.steps[1])
    return round(max(grid.gap, _THINNEST_MM), 1), -round(field_mm, -1), series.listed.series_number


def _with_lungs(studies: list[Study], lungs: Any) -> list[Study]:
    """One mask serves for one scan. In a folder of them, each is named as its scan is."""
    if isinstance(lungs, str | os.PathLike):
        lungs = Path(lungs).expanduser()
        if not lungs.exists():
            raise FileNotFoundError(f"there is no file or folder {str(lungs)!r}")
    elif not isinstance(lungs, Volume):
        raise ValueError(f"{option('lungs')} must be a file, a folder or a Volume")
    if isinstance(lungs, Path) and lungs.is_dir():
        masks: list[Any] = [_mask_in(lungs, study) for study in studies]
    elif len(studies) == 1:
        masks = [lungs]
    else:
        raise ValueError(
            f"{option('lungs')} is one mask, and there are {counted(len(studies), 'scan')}: give a "
            "folder of masks, each named as its scan's file or folder is"
        )
    return [
        replace(study, choices=[replace(series, lungs=mask) for series in study.choices])
        for study, mask in zip(studies, masks, strict=True)
    ]


def _mask_in(folder: Path, study: Study) -> Path:
    found = []
    for path in sorted(folder.iterdir()):
        ending = next(filter(path.name.lower().endswith, _MASK_ENDINGS), None)
        if ending and any(s.listed.goes_by(path.name[: -len(ending)]) for s in study.choices):
            found.append(path)
    if len(found) != 1:
        has = f"several masks ({listing(path.name for path in found)})" if found else "no mask"
        raise ValueError(
            f"{folder} has {has} for {study.choices[0].listed.path}: name one as that scan's file "
            "or folder is"
        )
    return found[0]
