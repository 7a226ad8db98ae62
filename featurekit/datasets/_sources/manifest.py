"""Manifests: tables with one row for each image, volume or series."""

import logging
import unicodedata
from collections.abc import Iterator, Mapping
from pathlib import Path

import pandas as pd

from featurekit._core.progress import progress
from featurekit._core.text import indented_list, listing
from featurekit.datasets._columns.cells import faults
from featurekit.datasets._columns.names import name_key, role_of, tidy
from featurekit.datasets._columns.patient import INDEPENDENT, check_for_patient_ids, names_patients
from featurekit.datasets._columns.roles import Sources, by_role, check_named, with_other_columns
from featurekit.datasets._sources.finder import Finder, map_classes
from featurekit.tables import read_table

logger = logging.getLogger("featurekit")


def read_manifest(
    manifest: Path,
    finder: Finder,
    named: Mapping[str, str],
    class_map: Mapping[str, str],
    labelled: bool,
    skip_bad: bool,
    ask: bool,
) -> tuple[pd.DataFrame, Sources]:
    """One row for each file. All faults are reported together, before any file is opened."""
    wanted = set(map(name_key, named.values()))
    table = read_table(manifest, lambda name: bool(role_of(name)) or name_key(name) in wanted)
    table = table.rename(columns=tidy).map(tidy)
    check_named(named, table, manifest)
    try:
        rows, sources = _roles(table, named, labelled, ask)
    except ValueError as error:
        raise ValueError(f"{manifest}: {error}") from None
    if "label" in rows:
        rows["label"] = map_classes(rows["label"].to_numpy(str), class_map)
    lines = faults(rows)
    files = rows.filter(["path", "mask"]).map(lambda cell: _locate(manifest.parent, cell))
    lines += _contradictions(rows.assign(path=files["path"])[rows["path"] != ""])
    for (row, _), path in files.stack().items():
        if not skip_bad and not path.exists():
            lines.append(f"row {row}: there is no file {path}")
    if "mask" in files:
        for row, path in files["path"][files["path"].map(Path.is_dir)].items():
            lines.append(f"row {row}: a mask belongs to one file, not to the folder {path}")
    if lines:
        raise ValueError(indented_list(f"{manifest} needs mending", lines))

    found = []
    for path in progress(files["path"], "Finding images", unit="file"):
        found.append(finder.folder(path) if path.is_dir() else finder.file(path))
        if path.is_dir() and not found[-1]:
            finder.bad[str(path)] = "it is a folder without a readable image"
    rows = with_other_columns(rows.assign(**files), table, sources).assign(_file=found)
    return rows.explode("_file").dropna(subset="_file"), sources


def _roles(
    table: pd.DataFrame, named: Mapping[str, str], labelled: bool, ask: bool
) -> tuple[pd.DataFrame, Sources]:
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
    used = {name for role, names in sources.items() if role != "id" for name in names}
    others = table.loc[:, ~table.columns.isin(used)]
    if named.get("group") == INDEPENDENT:
        rows["group"] = rows["path"]
    elif ask and "group" not in named and not names_patients(sources.get("group", ())):
        check_for_patient_ids(rows.assign(group=rows.get("group", rows["path"])), others.items())
    if "group" not in rows and (unused := listing(name for name in others if name)):
        logger.warning("No column of the manifest gives groups, and these go unused: %s", unused)
    return rows, sources


def _locate(folder: Path, cell: str) -> Path:
    """The file that a cell names. macOS stores accents in another form than people type them."""
    name = cell.strip('"').replace("\\", "/")
    if name.startswith("~/"):
        return Path(name).expanduser()
    decomposed = folder / unicodedata.normalize("NFD", name)
    return decomposed if not name.isascii() and decomposed.exists() else folder / name


def _contradictions(rows: pd.DataFrame) -> Iterator[str]:
    """Rows that list one slice twice and say different things of it."""
    key = rows.filter(["path", "slice"]).astype(str)
    first = rows.index.to_series().groupby([key[name] for name in key]).transform("first")
    for role, cells in rows.filter(["label", "group"]).items():
        for row, before in first[cells != cells[first].to_numpy()].items():
            yield f"rows {before} and {row} give {rows['path'][row]} a different {role}"
