"""Which series of a study to search, and with which mask of its lungs."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from featurekit._core.messages import collecting
from featurekit._core.text import counted, listing, option
from featurekit._core.volumes import Volume
from featurekit.datasets import ListedScan, Visit, describe_empty_marks, read_labels
from featurekit.detection._chest import Chest, NoLungs
from featurekit.detection._limits import limits_of, searched_litres
from featurekit.detection._lungs import Lungs
from featurekit.detection._marks import Marks

_THINNEST_MM = 1  # Thinner slices add nothing to a search in voxels of 1 mm.
_MUCH_MORE = 1.15  # Of lung, for which thicker slices are taken.
_MASK_ENDINGS = (".nii.gz", ".nii", ".seg.nrrd", ".nrrd", ".nhdr", ".mha", ".mhd")


@dataclass(frozen=True, eq=False)
class Series:
    """A scan with its marks, and with any mask of its lungs that the user gave.

    ``given`` has its nodules, if a table gave them and none are to be searched for.
    """

    listed: ListedScan
    marks: Marks
    lungs: Path | Volume | None = None
    given: Visit | None = None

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
        labels = self.lungs.array.astype(np.uint8)
        if not np.array_equal(labels, self.lungs.array):
            raise ValueError("the mask of its lungs must hold whole numbers from 0 to 255")
        return Volume(labels, scan.affine)


@dataclass(frozen=True, eq=False)
class Opened:
    """A series that has been read. ``labels`` are the user's own, of its lungs or lobes."""

    series: Series
    scan: Volume
    chest: Chest
    labels: Volume | None
    limits: list[str]
    #: A clause on each other series of its study that could not be read.
    faults: Sequence[str] = ()

    @cached_property
    def has_lobes(self) -> bool:
        """Whether the user's labels are more than a right and a left lung."""
        return self.labels is not None and len(np.unique(self.labels.array[::2, ::8, ::8])) > 3

    def empty_marks(self) -> str:
        """A sentence on the marks at which the scan shows nothing, or ``""``."""
        nodules = self.series.marks.nodules
        return describe_empty_marks(self.scan, nodules[self.series.listed.holds(nodules[:, :3])])


@dataclass(frozen=True, eq=False)
class Study:
    """One patient's scan. ``choices`` are those of its ``n_series`` that may be searched.

    They are in order: the thinnest slices first, then the widest field, then the lowest number.
    """

    choices: list[Series]
    n_series: int

    def open(self, lung_finder: str) -> Opened:
        """The first series without limits. If all have some, the first that shows the most lung."""
        if len(self.choices) == 1:
            return self.choices[0].open(lung_finder)
        faults = {each: each.listed.fault for each in self.choices if each.listed.fault}
        litres: dict[Series, float] = {}
        for series in (each for each in self.choices if not each.listed.fault):
            try:
                opened = series.open(lung_finder)
            except NoLungs:
                litres[series] = 0
            except (ValueError, OSError) as error:
                faults[series] = str(error)
            else:
                if not opened.limits:
                    return replace(opened, faults=_clauses(faults))
                litres[series] = searched_litres(opened.chest)
                del opened  # Two scans at once may be too much for the memory.
        if not litres:
            raise ValueError("; ".join(_clauses(faults)))
        best = next(each for each in litres if litres[each] * _MUCH_MORE >= max(litres.values()))
        return replace(best.open(lung_finder), faults=_clauses(faults))


def _clauses(faults: dict[Series, str]) -> list[str]:
    return [f"{each.listed.title} could not be used ({why})" for each, why in faults.items()]


def studies_of(
    scans: Sequence[ListedScan], marks: Sequence[Marks] | None = None, lungs: Any = None
) -> list[Study]:
    """Put the series of each study together. Where some have marks, one of those is searched."""
    members: dict[str | int, list[Series]] = {}
    for at, scan in enumerate(scans):
        members.setdefault(scan.study or at, []).append(
            Series(scan, marks[at] if marks else Marks())
        )
    studies = []
    for series in members.values():
        marked = [each for each in series if len(each.marks.nodules)]
        pooled = Marks.pooled([each.marks for each in series])
        choices = [
            replace(each, marks=pooled) for each in sorted(marked or series, key=_preference)
        ]
        studies.append(Study(choices, len(series)))
    return studies if lungs is None else _with_lungs(studies, lungs)


def study_of(visit: Visit) -> Study:
    """A visit's series, with any nodules that it has."""
    given = None if visit.lesions is None else visit
    series = [Series(scan, Marks(), given=given) for scan in visit.series]
    return Study(sorted(series, key=_preference), len(series))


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
    sound = [study for study in studies if not all(each.listed.fault for each in study.choices)]
    if isinstance(lungs, Path) and lungs.is_dir():
        choices = {study: _with_mask_from(lungs, study) for study in sound}
        uses = Counter(own[0].lungs for own in choices.values())
        for path, count in uses.items():
            if count > 1:
                raise ValueError(f"{path} could be the mask of {count} scans: give it another name")
    elif len(sound) <= 1:
        choices = {study: [replace(each, lungs=lungs) for each in study.choices] for study in sound}
    else:
        raise ValueError(
            f"{option('lungs')} is one mask, and there are {counted(len(sound), 'scan')}: give a "
            "folder of masks, each named as its scan's file or folder is"
        )
    return [replace(study, choices=choices.get(study, study.choices)) for study in studies]


def _with_mask_from(folder: Path, study: Study) -> list[Series]:
    """Those of a study's series that one mask in the folder is named after, with that mask."""
    found = []
    for path in sorted(folder.iterdir()):
        ending = next(filter(path.name.lower().endswith, _MASK_ENDINGS), None)
        if ending:
            named = [
                each for each in study.choices if each.listed.goes_by(path.name[: -len(ending)])
            ]
            found += [replace(each, lungs=path) for each in named]
    names = sorted({Path(str(each.lungs)).name for each in found})
    if len(names) != 1:
        has = f"several masks ({listing(names)})" if names else "no mask"
        raise ValueError(
            f"{folder} has {has} for {study.choices[0].listed.path}: name one as that scan's file "
            "or folder is"
        )
    return found
