"""The whole scans among some folders, files and tables, one by one and none yet decoded."""

import os
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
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
from featurekit.datasets._formats.geometry import Grid, Turn
from featurekit.datasets._formats.header import Kind, hashed
from featurekit.datasets._formats.read import FORMATS, is_picture
from featurekit.datasets._scans.scan import Scan, scans_among
from featurekit.datasets._scans.study import named_by
from featurekit.datasets._sources.finder import Finder
from featurekit.datasets._sources.manifest import SERIES_COLUMNS, locate_file
from featurekit.datasets._sources.pseudonyms import pseudonym
from featurekit.tables import Source, as_source, is_table, title_of

_FEWEST_SLICES = 5


@dataclass(frozen=True, eq=False)
class ListedScan:
    """A scan that `list_scans` found. Its pixels are not decoded until you call `read`.

    Attributes
    ----------
    path : str
        Its file or folder, as a manifest would name it.
    patient : str
        The id of its patient.
    series : str
        Which series of its folder it is. It is empty unless the folder has several.
    source : Scan, Volume or None
        Its files or its voxels. It is None if there is nothing to read.
    fault : str
        Why it cannot be used, or empty if it can.
    alias : str
        The user's own name for its patient.
    title : str
        Its path from the folder that the user named.
    study : str
        A key that is shared by series that were found together and belong to one study. It is empty
        for any other scan.
    """

    path: str
    patient: str = ""
    series: str = ""
    source: Scan | Volume | None = None
    fault: str = ""
    alias: str = ""
    title: str = ""
    study: str = field(default="", repr=False)

    @property
    def has_text(self) -> bool:
        """Whether its pixels may show who the patient is."""
        return isinstance(self.source, Scan) and any(f.header.has_text for f in self.source.files)

    def read(self) -> Volume:
        """Decode the scan. A gap between slices is filled with the nearest slice, and noted.

        Returns
        -------
        Volume
            The scan, in Hounsfield units.
        """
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

    @property
    def grid(self) -> Grid | None:
        """Where its slices lie, if its header says."""
        if isinstance(self.source, Volume):
            return Grid.of(self.source)
        return None if self.source is None else self.source.grid

    @property
    def series_number(self) -> float:
        """DICOM's, or NaN."""
        return self.source.header.series_number if isinstance(self.source, Scan) else np.nan

    def day(self) -> float:
        """Read the day of the study from its DICOM header.

        Returns
        -------
        float
            A count of days, or NaN. A date could identify the patient, so show only the difference
            between two.
        """
        if not isinstance(self.source, Scan) or not self.source.header.is_dicom:
            return np.nan
        from featurekit.datasets._formats.dicom_tags import day_of, open_dicom  # Slow to import.

        return day_of(open_dicom(self.source.files[0].path))

    def is_of_another_patient(self, other: "ListedScan") -> bool:
        """Tell whether the headers of two scans name different patients.

        Parameters
        ----------
        other : ListedScan
            The scan to compare with.

        Returns
        -------
        bool
            True only if both headers have a patient's id, and the ids differ.
        """
        headers = [each.source.header for each in (self, other) if isinstance(each.source, Scan)]
        return len({each.patient for each in headers if each.patient and not each.is_anonymous}) > 1

    def slice_at(self, point: np.ndarray) -> tuple[int, float]:
        """Find the slice that is nearest to a point.

        Parameters
        ----------
        point : (x, y, z)
            Millimetres in DICOM's patient axes.

        Returns
        -------
        number : int
            The slice's number, as a manifest counts it.
        instance_number : float
            DICOM's number for the slice, or NaN.
        """
        source = self.source
        if not isinstance(source, Scan):
            return round(self.read().to_index(point)[0]), np.nan
        number = source.slice_at(point)
        return number, source.files[number].header.instance_number if source.files[1:] else np.nan

    def in_file_order(self, upright: Volume) -> Volume:
        """Turn an upright image back to the order and directions of this scan's file.

        Some viewers need this, since they overlay a mask by its indices and not by its place in the
        patient.

        Parameters
        ----------
        upright : Volume
            An image on the scan's upright grid, such as a mask.

        Returns
        -------
        Volume
            The same image at the same place, with its axes stored as the file stores them.
        """
        if not isinstance(self.source, Scan) or self.source.header.stored_axes is None:
            return upright
        turn = Turn.towards(upright.affine, self.source.header.stored_axes)
        return Volume(turn.array(upright.array), turn.affine(upright.affine, upright.array.shape))

    def holds(self, points: np.ndarray) -> np.ndarray:
        """Tell which points lie inside the scan, from its header alone.

        Parameters
        ----------
        points : ndarray of shape (n, 3)
            Each is (x, y, z), in millimetres.

        Returns
        -------
        ndarray of bool
            True for a point inside. If the header gives no position, all are True.
        """
        return self.grid.holds(points) if self.grid else np.ones(len(points), bool)

    def goes_by(self, name: str) -> bool:
        """Tell whether a name could refer to this scan.

        Parameters
        ----------
        name : str
            The name, as a table gives it.

        Returns
        -------
        bool
            True if it is the scan's path, its patient, its series' UID, or the name of its file or
            of a folder above it.
        """
        if name in (self.path, self.patient, self.alias, _stem(self.path), *Path(self.path).parts):
            return True
        header = self.source.header if isinstance(self.source, Scan) else None
        return header is not None and hashed(name) in (header.patient, header.series)


def list_scans(sources: Any, **layout: Any) -> list[ListedScan]:
    """Find the scans in folders, files or tables, without decoding them.

    Parameters
    ----------
    sources : path, DataFrame, Volume, a list of these, or a dict of volumes
        A folder is searched for series and volumes. A table lists scans in its column ``path``. A
        dict gives each volume a name.
    **layout
        For tables, the ``header_row`` and ``decimal`` of `read_features`.

    Returns
    -------
    list of ListedScan
        Every scan, once. A scan that cannot be read is listed too, with its ``fault``.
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
    bad = {Path(name): reason for name, reason in finder.bad.items()}
    if path.is_dir():
        n_all = len(scans) + len(bad)
        scans = [scan for scan in scans if not _is_stray(scan)]
        bad = {file: reason for file, reason in bad.items() if not is_picture(file)}
        finder.passed.update(["pictures"] * (n_all - len(scans) - len(bad)))
        scans = _without_fragments(scans, finder)
    finder.note_passed()
    if not scans and not bad:
        fault = f"it holds no {FORMATS} file"
        if finder.passed["pictures"]:
            fault = "it holds pictures, and no whole scan"
        yield ListedScan(str(path), fault=fault)

    in_folder = Counter(folder for scan in scans for folder in (scan.path, *scan.path.parents))
    for scan in named_by(scans, series) or scans if series else scans:
        listed = ListedScan(
            str(scan.path),
            _patient(scan),
            "" if in_folder[scan.path] == 1 else _series_name(scan, scans),
            scan,
            title=_title(scan.path, path),
            study="" if series else _study(scan, path),
        )
        faults = list(_faults(scan, bad))
        yield replace(listed, source=None, fault=listing(faults, 3, "; ")) if faults else listed
    series_folders = {scan.path for scan in scans if scan.files[1:]}
    for file, reason in bad.items():
        if file.parent not in series_folders:
            yield ListedScan(str(file), fault=reason, title=_title(file, path))


def _is_stray(scan: Scan) -> bool:
    return scan.header.is_picture or scan.header.kind is Kind.CAPTURE


def _without_fragments(scans: list[Scan], finder: Finder) -> list[Scan]:
    """Beside a whole scan, a study may have a few slices that timed the contrast agent."""
    whole = {scan.header.study for scan in scans if scan.depth >= _FEWEST_SLICES} - {""}
    fragments = [s for s in scans if s.depth < _FEWEST_SLICES and s.header.study in whole]
    finder.passed.update("series of a few slices" for scan in fragments for _ in scan.files)
    return [scan for scan in scans if scan not in fragments]


def _faults(scan: Scan, bad: Mapping[Path, str]) -> Iterator[str]:
    yield from (f"{file.name}: {why}" for file, why in bad.items() if file.parent == scan.path)
    if scan.depth < _FEWEST_SLICES:
        yield "it is a picture or a few slices, and no whole scan"
    elif not scan.header.has_spacing:
        yield "its affine is the identity, so the size of its voxels is unknown"


def _title(path: Path, named: Path) -> str:
    """From the folder that was named or, if that is the scan's own, from the two above it."""
    if path.is_relative_to(named) and path != named:
        return Path(named.resolve().name, path.relative_to(named)).as_posix()
    return Path(*named.resolve().parts[1:][-3:]).as_posix()


def _study(scan: Scan, named: Path) -> str:
    """The same for the series of one study, in one frame of reference."""
    header = scan.header
    if not header.study or scan.grid is None or (header.is_anonymous and not scan.grid.frame):
        return ""
    return hashed(f"{named.resolve()} {header.patient} {header.study} {scan.grid.frame}")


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
