"""Visits: each of a patient's studies, with its day and any nodules that a table gives it."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from featurekit._core.cells import as_numbers
from featurekit._core.lesions import BaseLesion, as_lesions
from featurekit._core.messages import warn
from featurekit._core.text import listing
from featurekit.datasets._columns.faults import row_numbers
from featurekit.datasets._columns.locations import has_points_or_boxes
from featurekit.datasets._columns.names import filled_column, first_column, names_patients, role_of
from featurekit.datasets._columns.options import TableOptions
from featurekit.datasets._lesions.load import load_lesions
from featurekit.datasets._scans.listing import ListedScan, list_scans
from featurekit.datasets._sources.manifest import SERIES_COLUMNS, locate_file
from featurekit.datasets._sources.pseudonyms import pseudonym
from featurekit.tables import Source, as_source, is_table, title_of

_NODULES, _SCANS = "nodules.csv", "scans.csv"  # As `detect` calls them.
_LEAST_DATE = 19_000_101  # As a number of days, it would be 52,000 years.


@dataclass(frozen=True, eq=False, repr=False)
class Visit:
    """One study of a patient.

    Attributes
    ----------
    series : list of ListedScan
        Its reconstructions, of which one is to be used.
    lesions : list of Lesion, or None
        The nodules that a table gave it, which may be none. It is None if they are yet to be found.
    rows : DataFrame or None
        That table's row for each of them, as text.
    stated_day : float
        Its day according to a table, counted from that table's own start, or NaN.
    stated_date : float
        Its date according to a table, in days from the year 1 as for a header, or NaN.
    """

    series: list[ListedScan]
    lesions: Sequence[BaseLesion] | None = None
    rows: pd.DataFrame | None = None
    stated_day: float = np.nan
    stated_date: float = np.nan

    @property
    def patient(self) -> str:
        """As an output names them."""
        return self.series[0].patient

    def day(self) -> float:
        """Get the day of the visit, from the table or else from the scan's header.

        Returns
        -------
        float
            A count of days, or NaN. A date could identify the patient, so show only the difference
            between two.
        """
        for stated in (self.stated_day, self.stated_date):
            if not np.isnan(stated):
                return stated
        return self.series[0].day()


def list_visits(source: Any, **layout: Any) -> list[Visit]:
    """List the studies that a folder, a table or some volumes hold.

    Parameters
    ----------
    source : path, DataFrame, Volume, or a list or dict of volumes
        Scans, as for `list_scans`. A manifest of nodules gives its scans with those nodules, and so
        does a folder that `detect` wrote. Any other table has a ``path`` in each row, which leads
        to one of these. It may have a ``patient``, and a ``day`` counted from any start or a
        ``date`` as in 2025-12-31.
    **layout
        For tables, the ``header_row`` and ``decimal`` of `read_features`.

    Returns
    -------
    list of Visit
        One for each study.
    """
    if not isinstance(source, str | os.PathLike | pd.DataFrame):
        return _of_scans(list_scans(source))
    source = as_source(source)
    if isinstance(source, Path):
        if not source.exists():
            raise FileNotFoundError(f"there is no file or folder {str(source)!r}")
        if (source / _NODULES).is_file() and (source / _SCANS).is_file():
            source = source / _NODULES
        if source.name == _NODULES and source.with_name(_SCANS).is_file():
            return _of_findings(source, layout)
    if not is_table(source):
        return _of_scans(list_scans(source))
    table = TableOptions(**layout).read_text(source)
    if has_points_or_boxes(table.columns) or "mask" in map(role_of, table):
        return _of_manifest(source, table, layout)
    return list(_of_cohort(source, table))


def _of_scans(scans: Sequence[ListedScan]) -> list[Visit]:
    studies = defaultdict[str | int, list[ListedScan]](list)
    for place, scan in enumerate(scans):
        studies[scan.study or place].append(scan)
    return [Visit(series) for series in studies.values()]


def _of_findings(nodules: Path, layout: dict[str, Any]) -> list[Visit]:
    """What `detect` wrote. Only scans.csv has the scans without a nodule."""
    has_rows = b"\n" in nodules.read_bytes().strip(b" ,;\t\r\n\0")
    visits = []
    if has_rows:
        visits = _of_manifest(nodules, TableOptions(**layout).read_text(nodules), layout)
    with_nodules = {_key(visit.series[0]): visit for visit in visits}
    in_order = [
        with_nodules.pop(_key(scan), Visit([scan], [], pd.DataFrame()))
        for scan in list_scans(nodules.with_name(_SCANS))
    ]
    return [*in_order, *with_nodules.values()]


def _key(scan: ListedScan) -> tuple[Path, str]:
    return Path(scan.path).resolve(), scan.series


def _of_manifest(manifest: Source, table: pd.DataFrame, layout: dict[str, Any]) -> list[Visit]:
    data = load_lesions(manifest, labelled=False, ask=False, **layout)
    if len(data) != len(table):
        raise ValueError(f"{title_of(manifest)} must name one scan in each row, by its path")
    # A diameter in the table may be that of a mask which has been corrected since.
    lesions = [each.with_diameter(np.nan) for each in as_lesions(data.images, "A visit")]
    series = filled_column(table, SERIES_COLUMNS)
    scans = pd.DataFrame(
        {"path": data.paths, "series": "" if series is None else series.to_numpy()}
    )
    patients, times, visits = _patients(table), _times(table, title_of(manifest)), []
    for (path, number), places in scans.groupby(["path", "series"], sort=False).indices.items():
        named = pd.DataFrame({"path": [path], "series": number, "patient": patients[places[0]]})
        own = [lesions[place] for place in places]
        stated = times.iloc[places].drop_duplicates().to_numpy()
        if len(stated) > 1:
            raise ValueError(f"{title_of(manifest)} gives the nodules of {path} several days")
        visits.append(Visit(list_scans(named)[:1], own, table.iloc[places], *stated[0]))
    return visits


def _patients(table: pd.DataFrame) -> list[str]:
    """Each row's patient, or ``""``. A person's name becomes an id, the same in every table."""
    column = next(filter(names_patients, table), None)
    if column is None:
        return [""] * len(table)
    if "name" in column.lower():
        return [name and pseudonym("id", name) for name in table[column]]
    return list(table[column])


def _of_cohort(source: Source, table: pd.DataFrame) -> Iterator[Visit]:
    paths = first_column(table, lambda name: role_of(name) == "path")
    if paths is None or not all(paths):
        raise ValueError(
            f"{title_of(source)} needs a path in every row. Its header reads: "
            + listing(map(repr, table))
        )
    series = filled_column(table, SERIES_COLUMNS)
    rows = pd.DataFrame({"path": paths, "series": "" if series is None else series})
    times = _times(table, title_of(source))
    if times.isna().all(axis=None):
        _warn_of_unread_times(table, title_of(source))
    rows = rows.assign(patient=_patients(table)).join(times)
    folder = source.parent if isinstance(source, Path) else Path()
    for row in rows.drop_duplicates().itertuples():
        path = locate_file(folder, row.path)
        if row.series or not path.exists():  # A missing scan stops no other patient.
            visits = _of_scans(list_scans(pd.DataFrame({"path": [path], "series": row.series})))
        else:
            visits = list_visits(path)
        if len(visits) > 1 and (row.patient or not np.isnan([row.day, row.date]).all()):
            raise ValueError(
                f"{title_of(source)}, row {row.Index}: {path} holds {len(visits)} studies. Give "
                "each a row, with its own folder"
            )
        for visit in visits:
            named = [replace(scan, patient=row.patient or scan.patient) for scan in visit.series]
            yield replace(visit, series=named, stated_day=row.day, stated_date=row.date)


def _times(table: pd.DataFrame, title: str) -> pd.DataFrame:
    """Each row's ``day``, or else its ``date`` in days from the year 1. No row may lack it."""
    times = pd.DataFrame(np.nan, table.index, ["day", "date"])
    days, dates = filled_column(table, "day"), filled_column(table, "date studydate scandate")
    if days is not None:
        numbers = as_numbers(days).astype(float)
        times["day"] = numbers.where(numbers < _LEAST_DATE)
        expected = "a number of days, and no date,"
    elif dates is not None:
        # 01/02/2025 could be either of two days, and a year alone is none.
        is_whole = dates.str.match(r"\d{4}[-/.]\d\d[-/.]\d\d|\d{8}$")
        parsed = pd.to_datetime(dates.where(is_whole), format="ISO8601", errors="coerce", utc=True)
        times["date"] = [np.nan if pd.isna(each) else each.toordinal() for each in parsed]
        expected = "a date as in 2025-12-31"
    else:
        return times
    is_missing = ~np.isfinite(times).any(axis=1)
    if is_missing.any():
        raise ValueError(f"{title} needs {expected} in {row_numbers(is_missing)}")
    return times


def _warn_of_unread_times(table: pd.DataFrame, title: str) -> None:
    """Such a column may as well hold a birthday, so only its user can say that it is the scan's."""
    names = [name for name in table if re.search("date|day", name, re.IGNORECASE)]
    if names:
        text = (
            f"The days come from the scans' headers, and not from {listing(map(repr, names))}. To "
            "use a column, call it day or date."
        )
        warn("unread_days", text, title)
