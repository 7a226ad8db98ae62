"""Manifests: tables with one row for each image, volume or series."""

import logging
import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from featurekit._core.progress import progress
from featurekit._core.text import indented_list, listing
from featurekit.datasets._columns.cells import faults
from featurekit.datasets._columns.names import find_column, name_key, role_of, tidy
from featurekit.datasets._columns.patient import INDEPENDENT, check_for_patient_ids, names_patients
from featurekit.datasets._columns.roles import Sources, by_role, check_named, with_other_columns
from featurekit.datasets._masks.read import referenced_series
from featurekit.datasets._scans.scan import Found, Scan, scans_among
from featurekit.datasets._scans.study import choose_scan, named_by
from featurekit.datasets._sources.finder import Finder, map_classes
from featurekit.tables import read_table

logger = logging.getLogger("featurekit")

_STRUCTURE = "structure structurename roiname maskvalue"
_SERIES = "series seriesinstanceuid seriesuid seriesnumber"
_UID = re.compile(r"\d+(\.\d+){3,}")


@dataclass(frozen=True, kw_only=True)
class Request:
    """What the user asked of a loader. See `load_images`."""

    label: str | None
    group: str | None
    class_map: Mapping[str, str]
    labelled: bool
    skip_bad: bool
    ask: bool
    for_lesions: bool = False

    @property
    def named(self) -> dict[str, str]:
        """The user's own choice of column for each role."""
        return {role: name for role in ("label", "group") if (name := getattr(self, role))}


def read_manifest(manifest: Path, finder: Finder, request: Request) -> tuple[pd.DataFrame, Sources]:
    """One row for each file. All faults are reported together, before any file is opened."""
    table = read_cells(manifest, request.named)
    try:
        rows, sources = _roles(table, request)
    except ValueError as error:
        raise ValueError(f"{manifest}: {error}") from None
    if "label" in rows:
        rows["label"] = map_classes(rows["label"].to_numpy(str), request.class_map)
    lines = faults(rows)
    files = rows.filter(["path", "mask"]).map(lambda cell: _locate(manifest.parent, cell))
    series = find_column(table, _SERIES)
    named = rows.assign(path=files["path"], series="" if series is None else series)
    lines += _contradictions(named[rows["path"] != ""])
    for (row, _), path in files.stack().items():
        if not request.skip_bad and not path.exists():
            lines.append(f"row {row}: there is no file {path}")
    if lines:
        raise ValueError(indented_list(f"{manifest} needs mending", lines))

    found, names_series = [], False
    needs_one = "mask" in files or request.for_lesions
    for row, path in progress(list(files["path"].items()), "Finding images", unit="file"):
        found.append(finder.files(path))
        if path.is_dir() and not found[-1]:
            finder.bad[str(path)] = "it is a folder without a readable image"
        elif path.is_dir():
            scans, name = scans_among(found[-1]), named["series"][row]
            if name and not _UID.fullmatch(name):
                is_known = bool(named_by(scans, name))
                names_series |= is_known and len(scans) > 1
                name *= is_known or len(scans) > 1  # Else it is the user's own id for the scan.
            if name or needs_one:
                mask = files["mask"][row] if "mask" in files else None
                found[-1] = _one_series(scans, name, mask, path, finder)
    if names_series and series is not None and sources.get("group", [""])[0] == series.name:
        del rows["group"], sources["group"]  # Every patient has a series 2.
    rows = with_other_columns(rows.assign(**files), table, sources).assign(_file=found)
    return rows.explode("_file").dropna(subset="_file"), sources


def read_cells(manifest: Path, named: Mapping[str, str]) -> pd.DataFrame:
    """A manifest as text, indexed by the numbers of its rows."""
    wanted = set(map(name_key, named.values()))
    table = read_table(manifest, lambda name: bool(role_of(name)) or name_key(name) in wanted)
    table = table.rename(columns=tidy).map(tidy)
    check_named(named, table, manifest)
    return table


def _one_series(
    scans: list[Scan], name: str, mask: Path | None, folder: Path, finder: Finder
) -> list[Found]:
    try:
        referenced = referenced_series(mask) if mask and len(scans) > 1 else ""
        return choose_scan(scans, name, referenced).files
    except (ValueError, OSError) as error:
        finder.bad[str(folder)] = str(error).replace("\n", "\n  ")
        return []


def _roles(table: pd.DataFrame, request: Request) -> tuple[pd.DataFrame, Sources]:
    named, labelled = request.named, request.labelled
    rows, sources = by_role(table, named)
    rows = rows.drop(columns="digest", errors="ignore")
    for role in ("path", "label") if labelled else ("path",):
        if role not in rows:
            option = ", or choose one with --label" if role == "label" else ""
            raise ValueError(
                f"it has no {role} column, or an empty one: name one {role!r}{option}. "
                f"Its header reads: {listing(map(repr, table))}"
            )
    if not labelled and "label" in rows and (rows["label"] == "").any():
        logger.warning("The manifest is read without labels, since some rows have none")
        del rows["label"], sources["label"]
    if "slice" in rows:
        rows["slice"] = rows["slice"].str.replace(r"[.,]0+$", "", regex=True)
    if "mask" in rows and (structure := _structure(table, sources)) is not None:
        rows["_structure"], sources["structure"] = structure, [structure.name]
    used = {name for role, names in sources.items() if role != "id" for name in names}
    others = table.loc[:, ~table.columns.isin(used)]
    if named.get("group") == INDEPENDENT:
        rows["group"] = rows["path"]
    elif request.ask and "group" not in named and not names_patients(sources.get("group", ())):
        check_for_patient_ids(rows.assign(group=rows.get("group", rows["path"])), others.items())
    if "group" not in rows and (unused := listing(name for name in others if name)):
        logger.warning("No column of the manifest gives groups, and these go unused: %s", unused)
    return rows, sources


def _structure(table: pd.DataFrame, sources: Sources) -> pd.Series | None:
    """The column that says which part of the mask is meant."""
    # To pyradiomics, `Label` is the value that marks the region in the mask.
    values = find_column(table, "label")
    is_free = values is not None and values.name not in sources.get("label", ())
    if (structure := find_column(table, _STRUCTURE)) is not None or not is_free:
        return structure
    return values if values is not None and values.str.fullmatch(r"[1-9]\d*").all() else None


def _locate(folder: Path, cell: str) -> Path:
    """The file that a cell names. macOS stores accents in another form than people type them."""
    name = cell.strip('"').replace("\\", "/")
    if name.startswith("~/"):
        return Path(name).expanduser()
    decomposed = folder / unicodedata.normalize("NFD", name)
    return decomposed if not name.isascii() and decomposed.exists() else folder / name


def _contradictions(rows: pd.DataFrame) -> Iterator[str]:
    """Rows that list one slice twice and say different things of it."""
    key = rows.filter(["path", "slice", "series"]).astype(str)
    first = rows.index.to_series().groupby([key[name] for name in key]).transform("first")
    for role, cells in rows.filter(["label", "group"]).items():
        for row, before in first[cells != cells[first].to_numpy()].items():
            yield f"rows {before} and {row} give {rows['path'][row]} a different {role}"
