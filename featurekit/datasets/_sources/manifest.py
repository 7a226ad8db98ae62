"""Manifests: tables with one row for each image, volume or series."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import pandas as pd

from featurekit._core.progress import progress
from featurekit._core.text import indented_list, listing
from featurekit.datasets._columns.cells import faults
from featurekit.datasets._columns.locations import MARKUPS
from featurekit.datasets._columns.names import filled_column, name_key, names_lesions, role_of, tidy
from featurekit.datasets._columns.roles import Sources, check_named, has_column, with_other_columns
from featurekit.datasets._formats.header import Kind
from featurekit.datasets._formats.markups import read_point
from featurekit.datasets._masks.read import referenced_series
from featurekit.datasets._scans.scan import Found, Scan, scans_among
from featurekit.datasets._scans.study import choose_scan, named_by, outranked
from featurekit.datasets._sources.finder import Finder, map_classes
from featurekit.datasets._sources.manifest_columns import manifest_roles
from featurekit.datasets._sources.request import Request
from featurekit.tables import Source, read_table, title_of

SERIES_COLUMNS = "series seriesinstanceuid seriesuid seriesnumber"
_UID = re.compile(r"\d+(?:\.\d+){3,}")
_VOLUME = re.compile(r"\.(mh[ad]|nii(\.gz)?|nrrd|nhdr)$", re.I)
_MASKS = re.compile(r"^(seg|mask|label)", re.I)  # LUNA16's masks of lungs have their scans' names.


def read_manifest(
    manifest: Source, finder: Finder, request: Request
) -> tuple[pd.DataFrame, Sources]:
    """One row for each file. All faults are reported together, before any file is opened."""
    table, title = read_cells(manifest, request.named), title_of(manifest)
    folder = manifest.parent if isinstance(manifest, Path) else Path()
    if request.join:  # A named column may be in either table.
        own = {role: n for role, n in request.named.items() if has_column(table, n, role)}
        request = replace(request, label=own.get("label"), group=own.get("group"))
    check_named(request.named, table, title)
    try:
        table = _with_markups(_with_paths(table, folder), folder)
        rows, sources = manifest_roles(table, request)
    except ValueError as error:
        raise ValueError(f"{title}: {error}") from None
    if "label" in rows:
        rows["label"] = map_classes(rows["label"].to_numpy(str), request.class_map)
    lines = faults(rows.drop(columns="mask", errors="ignore") if request.for_lesions else rows)
    files = rows.filter(["path", "mask"]).map(lambda cell: locate_file(folder, cell))
    if "mask" in files:  # Such a lesion has a point or a box.
        files["mask"] = files["mask"].where(rows["mask"] != "", None)
    series = filled_column(table, SERIES_COLUMNS)
    named = rows.assign(path=files["path"], series="" if series is None else series)
    lines += _contradictions(named[rows["path"] != ""])
    for (row, _), path in files.stack().dropna().items():
        if not request.skip_bad and not path.exists():
            lines.append(f"row {row}: there is no file {path}")
    if lines:
        raise ValueError(indented_list(f"{title} needs mending", lines))

    paths = progress(files["path"], "Finding images", unit="file")
    found = pd.Series([finder.files(path) for path in paths], rows.index, object)
    scans = {row: scans_among(found[row]) for row, path in files["path"].items() if path.is_dir()}
    names = named["series"]
    is_group = series is not None and sources.get("group", [""])[0] == series.name
    if (is_group and request.group) or not _names_series(names, scans):
        names = names.where(names.str.fullmatch(_UID), "")
    elif is_group and not names.str.fullmatch(_UID).all():
        del rows["group"], sources["group"]  # Every patient has a series 2.
    for row, among in scans.items():
        path, mask = files["path"][row], files["mask"][row] if "mask" in files else None
        if not among:
            finder.bad[str(path)] = "it is a folder without a readable image"
        elif names[row] or mask or request.for_lesions:
            found[row] = _one_series(among, names[row], mask, path, finder)
    found = _without_pages(found, finder)
    rows = with_other_columns(rows.assign(**files), table, sources).assign(_file=found)
    return rows.explode("_file").dropna(subset="_file"), sources


def read_cells(manifest: Source, named: Mapping[str, str]) -> pd.DataFrame:
    """A manifest as text, indexed by the numbers of its rows."""
    wanted = set(map(name_key, named.values()))
    table = read_table(manifest, lambda name: bool(role_of(name)) or name_key(name) in wanted)
    return table.rename(columns=tidy).map(tidy)


def _with_paths(table: pd.DataFrame, folder: Path) -> pd.DataFrame:
    """LUNA16's tables name only the series, and its files go by that name, in several folders."""
    uids = filled_column(table, "seriesuid seriesinstanceuid")
    if uids is None or "path" in map(role_of, table):
        return table
    found, wanted = defaultdict(list), set(uids)
    links = [path for path in folder.iterdir() if path.is_symlink()]  # rglob follows none.
    tops = [
        folder,
        *(link for link in links if not link.resolve().is_relative_to(folder.resolve())),
    ]
    for path in sorted({path.relative_to(folder) for top in tops for path in top.rglob("*")}):
        name = _VOLUME.sub("", path.name)
        if name in wanted and not any(map(_MASKS.search, path.parts[:-1])):
            found[name].append(str(path))
    if not found:
        raise ValueError(
            f"it has no path column, and no scan in or below its folder is named by a "
            f"{uids.name!r}. Move it above the scans. Its header reads: {listing(map(repr, table))}"
        )
    if twice := next((paths for paths in found.values() if paths[1:]), None):
        raise ValueError(f"one {uids.name!r} could be any of {listing(twice)}: add a path column")
    return table.assign(path=[found.get(uid, [uid])[0] for uid in uids])


def _with_markups(table: pd.DataFrame, folder: Path) -> pd.DataFrame:
    """In place of a column of 3D Slicer's files, the point that each row means."""
    if (files := filled_column(table, MARKUPS)) is None:
        return table
    names = next((cells for name, cells in table.items() if names_lesions(name)), files.str[:0])
    points = [
        list(map(str, read_point(locate_file(folder, file), name))) if file else [""] * 3
        for file, name in zip(files, names, strict=True)
    ]
    columns = pd.DataFrame(points, table.index, ["x_mm", "y_mm", "z_mm"])
    return pd.concat([table.drop(columns=files.name), columns], axis=1)


def _names_series(names: pd.Series, scans: Mapping[int, list[Scan]]) -> bool:
    """Whether a column of series chooses among DICOM's, or only holds the user's own ids."""
    return any(
        len(among) > 1
        or (
            among[0].header.is_dicom
            and (names[row].isdigit() or named_by(among, names[row], or_folder=False))
        )
        for row, among in scans.items()
        if among and names[row]
    )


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
