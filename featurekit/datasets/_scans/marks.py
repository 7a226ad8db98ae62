"""A table of marked nodules, dealt out to the scans that it names."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from featurekit._core.cells import as_measurements, as_numbers
from featurekit._core.lesions import DIAMETER
from featurekit._core.messages import note
from featurekit._core.patches import Patch
from featurekit._core.presence import presence_at
from featurekit._core.text import counted, listing
from featurekit._core.volumes import Volume
from featurekit.datasets._columns.faults import row_numbers
from featurekit.datasets._columns.locations import read_locations
from featurekit.datasets._columns.names import (
    filled_column,
    first_column,
    name_key,
    names_patients,
    role_of,
    without_decimal_zero,
)
from featurekit.datasets._columns.options import TableOptions
from featurekit.datasets._lesions.misreadings import describe_misses, hits, other_points
from featurekit.datasets._scans.listing import ListedScan
from featurekit.datasets._sources.manifest import SERIES_COLUMNS, locate_file
from featurekit.tables import Given, Source, as_source, title_of

_UNSIZED_MM = 10


def read_marks(
    source: Given, scans: Sequence[ListedScan], of_some_scan: bool = True, **layout: Any
) -> list[np.ndarray]:
    """Read a table of marked nodules, and give each scan its own marks.

    Parameters
    ----------
    source : path or DataFrame
        Each row has a point and perhaps a diameter. It names its scan by ``path``, ``seriesuid`` or
        ``patient``.
    scans : sequence of ListedScan
        The scans, from `list_scans`. Marks of other scans are left out, and counted in a note.
    of_some_scan : bool
        Whether the marks are the true nodules of these scans. If so, a table that names none of the
        scans is refused. So is a mark outside its scan, which would pass for a missed nodule. If a
        column ``class`` holds only 0 and 1, the rows of 0 are left out. Marks that lie within each
        other's radius become one, as when each reader has a row.
    **layout
        The table's ``header_row`` and ``decimal``, as for `read_features`.

    Returns
    -------
    list of ndarray
        For each scan, its marks as rows of (x, y, z, diameter), in millimetres. An unknown diameter
        is NaN.
    """
    source = as_source(source)
    table = TableOptions(**layout).read_text(source)
    folder = _folder_of(source)
    try:
        marks = _points_and_diameters(table)
        are_wanted = _are_nodules(table, source) if of_some_scan else np.ones(len(table), bool)
        owners = _owners(table, scans, folder, of_some_scan)
        if of_some_scan:
            owners = _holding(marks, owners, scans, table.index)
    except ValueError as error:
        raise ValueError(f"{title_of(source)}: {error}") from None
    n_others = int((are_wanted & ~owners.any(axis=1)).sum())
    if n_others:
        text = f"Left out, since their scans were not given: {counted(n_others, 'mark')}."
        note("marks_of_other_scans", text, title_of(source))
    dealt = [marks[are_own & are_wanted] for are_own in owners.T]
    if not of_some_scan:
        return dealt
    nodules = list(map(_merged, dealt))
    n_merged = sum(map(len, dealt)) - sum(map(len, nodules))
    if n_merged:
        text = f"Taken for another mark of the same nodule: {counted(n_merged, 'mark')}."
        note("marks_merged", text, title_of(source))
    return nodules


def unlisted_scans(source: Given, scans: Sequence[ListedScan]) -> list[ListedScan]:
    """Find the scans that a table of marks names, and that are not yet listed.

    Parameters
    ----------
    source : path or DataFrame
        The table of marks.
    scans : sequence of ListedScan
        The scans that are listed. If there are any, the table must name at least one of them.

    Returns
    -------
    list of ListedScan
        The other scans, by name only.
    """
    source = as_source(source)
    table = TableOptions().read_text(source)
    try:
        is_listed = _owners(table, scans, _folder_of(source), bool(scans)).any(axis=1)
    except ValueError as error:
        raise ValueError(f"{title_of(source)}: {error}") from None
    keys = zip(_names(table)[~is_listed], _series_beside_paths(table)[~is_listed], strict=True)
    return [ListedScan(name, name, series) for name, series in dict.fromkeys(keys)]


def read_findings(source: Given) -> tuple[list[ListedScan], list[np.ndarray]]:
    """Read the table of a detector's findings.

    Parameters
    ----------
    source : path or DataFrame
        Each row has a point, the name of its scan, and a ``nodule_score`` or ``probability``.

    Returns
    -------
    scans : list of ListedScan
        The scans that the table names. None of them is opened.
    findings : list of ndarray
        For each scan, its findings as rows of (x, y, z, score).
    """
    source = as_source(source)
    if isinstance(source, pd.DataFrame) and source.empty:
        return [], []
    table = TableOptions().read_text(source)
    patients = first_column(table, names_patients)
    if _paths(table) is None and patients is not None:  # Each patient has a series number 2.
        table = table.drop(columns=[n for n in table if name_key(n) in ("series", "seriesnumber")])
    try:
        points, names = _points_and_diameters(table)[:, :3], _names(table)
        cells = filled_column(table, "nodulescore probability")
        if cells is None:
            raise ValueError("the findings need a column nodule_score or probability")
        scores = as_numbers(cells)
        if scores.isna().any():
            raise ValueError(f"{cells.name!r} is no number in {row_numbers(scores.isna())}")
    except ValueError as error:
        raise ValueError(f"{title_of(source)}: {error}") from None
    findings, listed = np.column_stack([points, scores]), []
    rows_of = names.groupby([names, _series_beside_paths(table)], sort=False).indices
    for (name, series), rows in rows_of.items():
        path = name if _paths(table) is None else str(locate_file(_folder_of(source), name))
        patient = name if patients is None else patients.iloc[rows[0]]
        listed.append(ListedScan(path, patient, series, alias=name))
    return listed, [findings[rows] for rows in rows_of.values()]


def _series_beside_paths(table: pd.DataFrame) -> pd.Series:
    """Only beside a path does a series choose within it. Elsewhere these are empty."""
    series = filled_column(table, SERIES_COLUMNS)
    return pd.Series("", table.index) if series is None or _paths(table) is None else series


def _folder_of(source: Source) -> Path:
    return source.parent if isinstance(source, Path) else Path()


def mark_radii(marks: np.ndarray) -> np.ndarray:
    """Get the radius of each mark.

    Parameters
    ----------
    marks : ndarray of shape (n, 4)
        Each is (x, y, z, diameter), as from `read_marks`.

    Returns
    -------
    ndarray of shape (n,)
        The radii in millimetres. A mark without a diameter gets 5 mm.
    """
    return np.where(marks[:, 3] > 0, marks[:, 3], _UNSIZED_MM) / 2


def _are_nodules(table: pd.DataFrame, source: Source) -> np.ndarray:
    """All rows but those of class 0, which are false candidates in the tables of LUNA16."""
    cells = filled_column(table, "class")
    if cells is None or not without_decimal_zero(cells).isin(["0", "1"]).all():
        return np.ones(len(table), bool)
    are_nodules = (without_decimal_zero(cells) == "1").to_numpy()
    if not are_nodules.all():
        text = f"Left out, since class 0 is no nodule: {counted((~are_nodules).sum(), 'mark')}."
        note("marks_of_class_0", text, title_of(source))
    return are_nodules


def _merged(marks: np.ndarray) -> np.ndarray:
    """One mark for each nodule, with the mean of its marks' points and diameters.

    Every two marks of a nodule lie within each other's radius, so a row of nodules is not one.
    """
    radii, nodules = mark_radii(marks), np.zeros(len(marks), int)
    if len(marks) > 1:
        gaps = np.linalg.norm(marks[:, None, :3] - marks[:, :3], axis=2)
        tree = hierarchy.complete(squareform(gaps / np.minimum.outer(radii, radii)))
        nodules = hierarchy.fcluster(tree, 1, "distance")
    known = pd.DataFrame(marks).mask((marks <= 0) & [False, False, False, True])
    return known.groupby(nodules, sort=False).mean().to_numpy().reshape(-1, 4)


def _points_and_diameters(table: pd.DataFrame) -> np.ndarray:
    points = read_locations(table).map(lambda location: location.point)
    are_empty = points.map(len) == 0
    if are_empty.all():
        raise ValueError(
            "a mark needs x_mm, y_mm and z_mm, in DICOM's patient axes. Its header reads: "
            + listing(map(repr, table))
        )
    if are_empty.any():
        raise ValueError(f"there is no point in {row_numbers(are_empty)}")
    cells = filled_column(table, name_key(DIAMETER))
    diameters = np.full(len(table), np.nan) if cells is None else as_measurements(cells)
    return np.column_stack([points.tolist(), diameters])


def _names(table: pd.DataFrame) -> pd.Series:
    """The column that names each row's scan."""
    columns = (
        _paths(table),
        filled_column(table, SERIES_COLUMNS),
        first_column(table, names_patients),
    )
    names = next((column for column in columns if column is not None), None)
    if names is None:
        raise ValueError("it needs a column path, seriesuid or patient, to name each mark's scan")
    if (names == "").any():
        raise ValueError(f"{names.name!r} is empty in {row_numbers(names == '')}")
    return names


def _paths(table: pd.DataFrame) -> pd.Series | None:
    return first_column(table, lambda name: role_of(name) == "path")


def _owners(
    table: pd.DataFrame, scans: Sequence[ListedScan], folder: Path, of_some_scan: bool
) -> np.ndarray:
    """Whether each row names each scan, (row, scan)."""
    names, has_paths = _names(table), _paths(table) is not None
    keys = list(zip(names, _series_beside_paths(table), strict=True))
    places = {key: _places(*key, scans, folder if has_paths else None) for key in set(keys)}
    owners = np.zeros((len(table), len(scans)), bool)
    for row, key in zip(owners, keys, strict=True):
        row[places[key]] = True
    if of_some_scan and not owners.any():
        raise ValueError(
            f"none of its {names.name!r}, such as {names.iloc[0]!r}, names one of the scans, "
            f"such as {scans[0].path!r}"
        )
    return owners


def _holding(
    marks: np.ndarray, owners: np.ndarray, scans: Sequence[ListedScan], rows: pd.Index
) -> np.ndarray:
    """The owners, less the scans that a mark lies outside. It must lie inside one."""
    holding = owners.copy()
    for are_own, scan in zip(holding.T, scans, strict=True):
        are_own[are_own.copy()] = scan.holds(marks[are_own, :3])
    is_outside = pd.Series(owners.any(axis=1) & ~holding.any(axis=1), rows)
    if is_outside.any():
        raise ValueError(
            f"the point is outside its scan in {row_numbers(is_outside)}. Give marks in "
            "DICOM's patient axes: left, back, head"
        )
    return holding


def describe_empty_marks(scan: Volume, marks: np.ndarray) -> str:
    """Say which of a scan's marks lie in plain lung or air.

    Parameters
    ----------
    scan : Volume
        The scan.
    marks : ndarray of shape (n, 4)
        Its marks, from `read_marks`.

    Returns
    -------
    str
        A sentence for the user. It is empty if every mark lies on something.
    """
    misses = {
        f"({', '.join(f'{x:g}' for x in point)})": hits(
            scan, {how: scan.to_index(other) for how, other in other_points(point).items()}
        )
        for point in marks[:, :3]
        if presence_at(Patch.around(scan, scan.to_index(point))) == "nothing"
    }
    return describe_misses(misses, len(marks)) if misses else ""


def _places(name: str, series: str, scans: Sequence[ListedScan], folder: Path | None) -> list[int]:
    """The scan that a row names, or the series of one study. A path is taken from ``folder``."""
    if folder is None:
        found = [at for at, scan in enumerate(scans) if scan.goes_by(name)]
    else:
        path = locate_file(folder, name).resolve()
        found = [
            at
            for at, scan in enumerate(scans)
            if (scan.path == name or Path(scan.path).resolve().is_relative_to(path))
            and (not scan.series or not series or scan.series == series or scan.goes_by(series))
        ]
    if len({scans[at].study or at for at in found}) > 1:
        raise ValueError(
            f"{name!r} could be any of {listing((scans[at].path for at in found), 3)}: name the "
            "scan by its path and series, or by its seriesuid"
        )
    return found
