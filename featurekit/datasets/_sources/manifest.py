"""Manifests: tables with one row for each image, volume or series."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from featurekit._core.progress import progress
from featurekit._core.text import indented_list, listing
from featurekit.datasets._columns.faults import faults
from featurekit.datasets._columns.locations import MARKUPS
from featurekit.datasets._columns.names import filled_column, first_column, names_lesions, role_of
from featurekit.datasets._columns.roles import Roles, check_named, has_column
from featurekit.datasets._formats.header import Kind
from featurekit.datasets._formats.markups import read_point
from featurekit.datasets._masks.read import referenced_series
from featurekit.datasets._scans.scan import Found, Scan, scans_among
from featurekit.datasets._scans.study import choose_scan, named_by, outranked
from featurekit.datasets._sources.finder import Finder, map_classes
from featurekit.datasets._sources.manifest_columns import manifest_roles
from featurekit.datasets._sources.request import Request
from featurekit.tables import Source, title_of

SERIES_COLUMNS = "series seriesinstanceuid seriesuid seriesnumber"
_UID = re.compile(r"\d+(?:\.\d+){3,}")
_VOLUME = re.compile(r"\.(mh[ad]|nii(\.gz)?|nrrd|nhdr)$", re.I)
_MASKS = re.compile(r"^(seg|mask|label)", re.I)  # LUNA16's masks of lungs have their scans' names.


def read_manifest(manifest: Source, finder: Finder, request: Request) -> Roles:
    """One row for each file. All faults are reported together, before any file is opened."""
    table, title = request.read_text(manifest), title_of(manifest)
    folder = manifest.parent if isinstance(manifest, Path) else Path()
    if request.join:  # A named column may be in either table.
        elsewhere: Any = {
            role: None for role, name in request.named.items() if not has_column(table, name, role)
        }
        request = replace(request, **elsewhere)
    check_named(request.named, table, title)
    try:
        table = _with_markups(_with_paths(table, folder), folder)
        roles = manifest_roles(table, request)
    except ValueError as error:
        raise ValueError(f"{title}: {error}") from None
    if "label" in roles.rows:
        roles.rows["label"] = map_classes(roles.rows["label"].to_numpy(str), request.class_map)

    files = roles.rows.filter(["path", "mask"]).map(lambda cell: locate_file(folder, cell))
    if "mask" in files:  # A lesion whose cell is empty has a point or a box.
        files["mask"] = files["mask"].where(roles.rows["mask"] != "", None)
    series = filled_column(table, SERIES_COLUMNS)
    if series is None:
        series = pd.Series("", table.index)
    lines = _all_faults(roles.rows, files, series, request)
    if lines:
        raise ValueError(indented_list(f"{title} needs mending", lines))

    found = _find_images(files, series, roles, finder, request)
    roles.rows = roles.rows.assign(**files)
    roles.add_other_columns(table, request.on)
    roles.rows = roles.rows.assign(_file=found).explode("_file").dropna(subset="_file")
    return roles


def _all_faults(
    rows: pd.DataFrame, files: pd.DataFrame, series: pd.Series, request: Request
) -> list[str]:
    """One line for each thing that is wrong in the cells, or with the ``files`` that they name."""
    lines = faults(rows.drop(columns="mask", errors="ignore") if request.for_lesions else rows)
    lines += _contradictions(rows.assign(path=files["path"], series=series)[rows["path"] != ""])
    if not request.skip_bad:
        for (row, _), path in files.stack().dropna().items():
            if not path.exists():
                lines.append(f"row {row}: there is no file {path}")
    return lines


def _find_images(
    files: pd.DataFrame, series: pd.Series, roles: Roles, finder: Finder, request: Request
) -> pd.Series:
    """For each row, a list of its image files: of a folder, those of the series that it means."""
    paths = progress(files["path"], "Finding images", unit="file")
    found = pd.Series([finder.files(path) for path in paths], files.index, object)
    scans = {row: scans_among(found[row]) for row, path in files["path"].items() if path.is_dir()}

    gives_groups = roles.sources.get("group", [""])[0] == series.name
    if (gives_groups and request.group) or not _names_series(series, scans):
        # The column holds the user's own ids, of which only a UID can choose a series.
        series = series.where(series.str.fullmatch(_UID), "")
    elif gives_groups and not series.str.fullmatch(_UID).all():
        roles.drop("group")  # Every patient has a series 2.

    for row, in_folder in scans.items():
        path = files["path"][row]
        mask = files["mask"][row] if "mask" in files else None
        if not in_folder:
            finder.bad[str(path)] = "it is a folder without a readable image"
        elif series[row] or mask or request.for_lesions:
            found[row] = _one_series(in_folder, series[row], mask, path, finder)
    return _without_pages(found, finder)


def _with_paths(table: pd.DataFrame, folder: Path) -> pd.DataFrame:
    """LUNA16's tables name only the series, and its files go by that name, in several folders."""
    uids = filled_column(table, "seriesuid seriesinstanceuid")
    if uids is None or "path" in map(role_of, table):
        return table
    found, wanted = defaultdict(list), set(uids)
    # rglob follows no link, so each one that leads out of the folder is searched by itself.
    links = [path for path in folder.iterdir() if path.is_symlink()]
    outside = [link for link in links if not link.resolve().is_relative_to(folder.resolve())]
    below = {path.relative_to(folder) for top in (folder, *outside) for path in top.rglob("*")}
    for path in sorted(below):
        name = _VOLUME.sub("", path.name)
        if name in wanted and not any(map(_MASKS.search, path.parts[:-1])):
            found[name].append(str(path))
    if not found:
        raise ValueError(
            f"it has no path column, and no scan in or below its folder is named by a "
            f"{uids.name!r}. Move it above the scans. Its header reads: {listing(map(repr, table))}"
        )
    for paths in found.values():
        if len(paths) > 1:
            raise ValueError(
                f"one {uids.name!r} could be any of {listing(paths)}: add a path column"
            )
    return table.assign(path=[found.get(uid, [uid])[0] for uid in uids])


def _with_markups(table: pd.DataFrame, folder: Path) -> pd.DataFrame:
    """In place of a column of 3D Slicer's files, the point that each row means."""
    files = filled_column(table, MARKUPS)
    if files is None:
        return table
    names = first_column(table, names_lesions)
    points = pd.DataFrame("", table.index, ["x_mm", "y_mm", "z_mm"])
    for row, file in files[files != ""].items():
        point = read_point(locate_file(folder, file), "" if names is None else names[row])
        points.loc[row] = list(map(str, point))
    return pd.concat([table.drop(columns=files.name), points], axis=1)


def _names_series(names: pd.Series, scans: Mapping[int, list[Scan]]) -> bool:
    """Whether a column of series chooses among DICOM's, or only holds the user's own ids."""

    def chooses(name: str, in_folder: list[Scan]) -> bool:
        if len(in_folder) > 1:
            return True
        is_its_name = name.isdigit() or named_by(in_folder, name, or_folder=False)
        return in_folder[0].header.is_dicom and bool(is_its_name)

    return any(chooses(names[row], found) for row, found in scans.items() if found and names[row])


def _without_pages(found: pd.Series, finder: Finder) -> pd.Series:
    """A manifest that lists every file of a study lists its scouts and patient pages too."""
    named = [file for files in found for file in files if not file.in_folder]
    kinds = {Kind.SCOUT.value, Kind.CAPTURE.value}
    with_ct = {(f.header.patient, f.header.study) for f in named if f.header.kind is Kind.SCAN}
    studies = [file for file in named if (file.header.patient, file.header.study) in with_ct]
    pages = {path: reason for path, reason in outranked(studies).items() if reason in kinds}
    finder.passed.update(pages.values())
    return found.map(lambda files: [file for file in files if file.path not in pages])


def _one_series(
    scans: list[Scan], name: str, mask: Path | None, folder: Path, finder: Finder
) -> list[Found]:
    try:
        referenced = referenced_series(mask) if mask and len(scans) > 1 else ""
        return choose_scan(scans, name, referenced).files
    except (ValueError, OSError) as error:
        finder.bad[str(folder)] = str(error).replace("\n", "\n  ")
        return []


def locate_file(folder: Path, cell: str) -> Path:
    """The file that a cell names. macOS stores accents in another form than people type them."""
    name = cell.strip('"').replace("\\", "/")
    if name.startswith("~/"):
        return Path(name).expanduser()
    decomposed = folder / unicodedata.normalize("NFD", name)
    return decomposed if not name.isascii() and decomposed.exists() else folder / name


def _contradictions(rows: pd.DataFrame) -> Iterator[str]:
    """Rows that list one slice twice and say different things of it."""
    for role, cells in rows.filter(["label", "group"]).items():
        names = ["path", "slice", "series"]
        if role == "label" and "_location" in rows:  # A slice can hold lesions of several classes.
            names += ["mask", "_structure", "_location"]
        key = rows.filter(names).astype(str)
        first = rows.index.to_series().groupby([key[name] for name in key]).transform("first")
        for row, before in first[cells != cells[first].to_numpy()].items():
            yield f"rows {before} and {row} give {rows['path'][row]} a different {role}"
