"""The whole scans among some folders, files and tables, one by one and none yet decoded."""

import os
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from featurekit._core.grouping import numbered
from featurekit._core.messages import note
from featurekit._core.text import listing
from featurekit._core.volumes import Volume
from featurekit.datasets._columns.names import filled_column, first_column, names_patients, role_of
from featurekit.datasets._columns.options import TableOptions
from featurekit.datasets._formats.geometry import Grid
from featurekit.datasets._formats.header import hashed
from featurekit.datasets._formats.read import FORMATS
from featurekit.datasets._scans.scan import Scan, scans_among
from featurekit.datasets._scans.study import named_by
from featurekit.datasets._sources.finder import Finder
from featurekit.datasets._sources.manifest import SERIES_COLUMNS, locate_file
from featurekit.datasets._sources.pseudonyms import pseudonym
from featurekit.tables import Source, as_source, is_table, title_of

_FEWEST_SLICES = 5


@dataclass(frozen=True, eq=False)
class ListedScan:
    """A scan as a manifest would name it. ``series`` is empty unless its folder has several.

    One that cannot be used has a ``fault``. ``alias`` is the user's own name for its patient.
    """

    path: str
    patient: str = ""
    series: str = ""
    source: Scan | Volume | None = None
    fault: str = ""
    alias: str = ""

    @property
    def has_text(self) -> bool:
        """Whether its pixels may show who the patient is."""
        return isinstance(self.source, Scan) and any(f.header.has_text for f in self.source.files)

    def read(self) -> Volume:
        """Decode it. A gap between slices is filled with the nearest, and noted."""
        if self.source is None:
            raise ValueError(self.fault)
        if isinstance(self.source, Volume):
            return self.source
        runs, grid = self.source.even_runs(), self.source.grid
        if runs and grid:
            note(
                "uneven_slices",
                f"its slices are uneven, and up to {np.diff(grid.heights).max():.3g} mm apart, so "
                "gaps were filled with the nearest slice",
                self.path,
            )
        return self.source.volume(*runs[:1])

    def holds(self, points: np.ndarray) -> np.ndarray:
        """Which points (n, 3) lie in it, by its header. If that does not say, all do."""
        source = self.source
        grid = Grid.of(source) if isinstance(source, Volume) else source and source.grid
        return grid.holds(points) if grid else np.ones(len(points), bool)

    def goes_by(self, name: str) -> bool:
        """Whether that is its patient, its series' UID, its file's name or one of its folders'."""
        if name in (self.patient, self.alias, _stem(self.path), *Path(self.path).parts):
            return True
        header = self.source.header if isinstance(self.source, Scan) else None
        return header is not None and hashed(name) in (header.patient, header.series)


def list_scans(sources: Any, **layout: Any) -> list[ListedScan]:
    """Every scan, each once. What cannot be read is listed too, with its fault.

    ``sources`` are folders, files, tables with a ``path`` column and volumes; or a dict of volumes.
    ``layout`` is the tables' ``header_row`` and ``decimal``, as for `read_features`.
    """
    options = TableOptions(**layout)
    options.check_header_rows()
    if isinstance(sources, str | os.PathLike | pd.DataFrame | Volume):
        sources = [sources]
    if isinstance(sources, Mapping):
        return [ListedScan(str(name), str(name), source=each) for name, each in sources.items()]
    distinct: dict[Hashable, ListedScan] = {}
    for number, source in enumerate(sources, 1):
        for scan in _listed(source, number, options):
            distinct.setdefault(_identity(scan), scan)
    if not distinct:
        raise ValueError("expected at least one scan, got none")
    return _with_patients(list(distinct.values()))


def _identity(scan: ListedScan) -> Hashable:
    """The same for one scan, by whatever path it was reached."""
    path = Path(scan.path).resolve()
    if isinstance(scan.source, Scan):
        return path, scan.source.files[0].path.resolve()
    return path, scan.series, scan.fault


def _with_patients(scans: list[ListedScan]) -> list[ListedScan]:
    """A file's name serves as its patient's, unless other files have it too."""
    stems = Counter(_stem(scan.path) for scan in scans)

    def name(path: str) -> str:
        is_unique = stems[_stem(path)] == 1
        return _stem(path) if is_unique else pseudonym("id", str(Path(path).resolve()))

    return [replace(scan, patient=scan.patient or name(scan.path)) for scan in scans]


def _listed(source: Any, number: int, options: TableOptions) -> Iterator[ListedScan]:
    if isinstance(source, ListedScan):
        yield source
    elif isinstance(source, Volume):
        yield ListedScan(f"scan-{number}", source=source)
    else:
        path = as_source(source)
        yield from _in_table(path, options) if is_table(path) else _below(path)


def _in_table(manifest: Source, options: TableOptions) -> Iterator[ListedScan]:
    table = options.read_text(manifest)
    paths = first_column(table, lambda name: role_of(name) == "path")
    if paths is None or not all(paths):
        raise ValueError(
            f"{title_of(manifest)} needs a path in every row. Its header reads: "
            + listing(map(repr, table))
        )
    empty = pd.Series("", table.index)
    column = next(filter(names_patients, table), "")
    aliases, series = table.get(column, empty), filled_column(table, SERIES_COLUMNS)
    rows = pd.DataFrame({"path": paths, "series": empty if series is None else series})
    rows["alias"] = aliases
    rows["patient"] = numbered(aliases) if "name" in column.lower() else aliases
    folder = manifest.parent if isinstance(manifest, Path) else Path()
    for row in rows.drop_duplicates(["path", "series"]).itertuples():
        for scan in _below(locate_file(folder, row.path), row.series):
            yield replace(scan, patient=row.patient, alias=row.alias) if row.alias else scan


def _below(path: Path, series: str = "") -> Iterator[ListedScan]:
    if not path.exists():
        yield ListedScan(str(path), fault="there is no such file or folder")
        return
    finder = Finder()
    scans = scans_among(finder.files(path))
    finder.note_passed()
    if not scans and not finder.bad:
        yield ListedScan(str(path), fault=f"it holds no {FORMATS} file")
    in_folder = Counter(folder for scan in scans for folder in (scan.path, *scan.path.parents))
    bad = {Path(name): reason for name, reason in finder.bad.items()}
    series_folders = {scan.path for scan in scans if scan.files[1:]}
    for scan in named_by(scans, series) or scans if series else scans:
        named = "" if in_folder[scan.path] == 1 else _series_name(scan, scans)
        listed = ListedScan(str(scan.path), _patient(scan), named, scan)
        faults = [
            f"{file.name}: {reason}" for file, reason in bad.items() if file.parent == scan.path
        ]
        if scan.depth < _FEWEST_SLICES:
            faults.append("it is a picture or a few slices, and no whole scan")
        elif not scan.header.has_spacing:
            faults.append("its affine is the identity, so the size of its voxels is unknown")
        yield replace(listed, source=None, fault=listing(faults, 3, "; ")) if faults else listed
    for file, reason in bad.items():
        if file.parent not in series_folders:
            yield ListedScan(str(file), fault=reason)


def _series_name(scan: Scan, scans: list[Scan]) -> str:
    """Its number or, if that would not tell it from the others in its folder, its neutral name."""
    number = f"{scan.header.series_number:.0f}"
    others = [other for other in named_by(scans, number) if other.path.is_relative_to(scan.path)]
    return number if others == [scan] else scan.files[0].scan_name


def _patient(scan: Scan) -> str:
    """The neutral id that the loaders give a DICOM patient."""
    header = scan.header
    if not header.is_dicom:
        return ""
    if header.patient and not header.is_anonymous:
        return pseudonym("id", f"0{header.patient}")
    return pseudonym("id", f"1{header.study}") if header.study else scan.files[0].scan_name


def _stem(path: str) -> str:
    name = Path(path).name.removesuffix(".gz")
    return name.rpartition(".")[0] if name.rpartition(".")[2].isalpha() and "." in name else name
