"""A table of marked nodules, dealt out to the scans that it names."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from featurekit._core.cells import as_measurements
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
)
from featurekit.datasets._columns.options import TableOptions
from featurekit.datasets._lesions.misreadings import describe_misses, hits, other_points
from featurekit.datasets._scans.listing import ListedScan
from featurekit.datasets._sources.manifest import SERIES_COLUMNS, locate_file
from featurekit.tables import Given, as_source, title_of


def read_marks(
    source: Given, scans: Sequence[ListedScan], of_some_scan: bool = True, **layout: Any
) -> list[np.ndarray]:
    """For each scan, its marks as (x, y, z, diameter) in millimetres. An unknown diameter is NaN.

    A row names its scan by ``path``, ``seriesuid`` or ``patient``. Those of other scans are counted
    and left out. With ``of_some_scan``, a table that names none of these is refused, and so is a
    mark outside its scan, which would pass for a missed nodule. ``layout`` is the table's
    ``header_row`` and ``decimal``, as for `read_features`.
    """
    source = as_source(source)
    table = TableOptions(**layout).read_text(source)
    folder = source.parent if isinstance(source, Path) else Path()
    try:
        marks = _points_and_diameters(table)
        owners = _owners(table, scans, folder, of_some_scan)
        if of_some_scan:
            _check_inside(marks, owners, scans, table.index)
    except ValueError as error:
        raise ValueError(f"{title_of(source)}: {error}") from None
    n_others = int((owners < 0).sum())
    if n_others:
        text = f"Left out, since their scans were not given: {counted(n_others, 'mark')}."
        note("marks_of_other_scans", text, title_of(source))
    return [marks[owners == place] for place in range(len(scans))]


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


def _owners(
    table: pd.DataFrame, scans: Sequence[ListedScan], folder: Path, of_some_scan: bool
) -> np.ndarray:
    """For each row, the place of the scan that it names, or -1."""
    paths = first_column(table, lambda name: role_of(name) == "path")
    series = filled_column(table, SERIES_COLUMNS)
    columns = paths, series, first_column(table, names_patients)
    names = next((column for column in columns if column is not None), None)
    if names is None:
        raise ValueError("it needs a column path, seriesuid or patient, to name each mark's scan")
    if (names == "").any():
        raise ValueError(f"{names.name!r} is empty in {row_numbers(names == '')}")

    if paths is None or series is None:  # Only beside a path does a series choose within it.
        series = pd.Series("", table.index)
    keys = list(zip(names, series, strict=True))
    places = {key: _place(*key, scans, None if paths is None else folder) for key in set(keys)}
    owners = np.array([places[key] for key in keys])
    if of_some_scan and (owners < 0).all():
        raise ValueError(
            f"none of its {names.name!r}, such as {names.iloc[0]!r}, names one of the scans, "
            f"such as {scans[0].path!r}"
        )
    return owners


def _check_inside(
    marks: np.ndarray, owners: np.ndarray, scans: Sequence[ListedScan], rows: pd.Index
) -> None:
    is_outside = pd.Series(False, rows)
    for place, scan in enumerate(scans):
        is_outside[owners == place] = ~scan.holds(marks[owners == place, :3])
    if is_outside.any():
        raise ValueError(
            f"the point is outside its scan in {row_numbers(is_outside)}. Give marks in "
            "DICOM's patient axes: left, back, head"
        )


def describe_empty_marks(scan: Volume, marks: np.ndarray) -> str:
    """A sentence on those of a scan's marks that lie in plain lung or air, or ``""``."""
    misses = {
        f"({', '.join(f'{x:g}' for x in point)})": hits(
            scan, {how: scan.to_index(other) for how, other in other_points(point).items()}
        )
        for point in marks[:, :3]
        if presence_at(Patch.around(scan, scan.to_index(point))) == "nothing"
    }
    return describe_misses(misses, len(marks)) if misses else ""


def _place(name: str, series: str, scans: Sequence[ListedScan], folder: Path | None) -> int:
    """The one scan that a row names, or -1. A path is taken from ``folder``."""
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
    if len(found) > 1:
        raise ValueError(
            f"{name!r} could be any of {listing((scans[at].path for at in found), 3)}: name the "
            "scan by its path and series, or by its seriesuid"
        )
    return found[0] if found else -1
