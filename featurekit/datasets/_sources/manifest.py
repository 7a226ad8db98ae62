"""Manifests: tables with one row for each image, volume or series."""

import logging
import unicodedata
from collections.abc import Iterator, Mapping
from pathlib import Path

import pandas as pd

from featurekit._core.progress import progress
from featurekit._core.text import indented_list, listing
from featurekit.datasets._columns import by_role, faults, role_of, tidy, with_other_columns
from featurekit.datasets._sources.finder import Finder, map_classes
from featurekit.tables import read_table

logger = logging.getLogger("featurekit")


def read_manifest(
    manifest: Path, finder: Finder, class_map: Mapping[str, str], labelled: bool, skip_bad: bool
) -> pd.DataFrame:
    """One row for each file. All faults are reported together, before any file is opened."""
    table = read_table(manifest, lambda name: role_of(name) is not None)
    table = table.rename(columns=tidy).map(tidy)
    rows = _roles(table, manifest, labelled)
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
    rows = with_other_columns(rows.assign(**files), table).assign(_file=found)
    return rows.explode("_file").dropna(subset="_file")


def _roles(table: pd.DataFrame, manifest: Path, labelled: bool) -> pd.DataFrame:
    try:
        rows = by_role(table, {}).drop(columns="digest", errors="ignore")
    except ValueError as error:
        raise ValueError(f"{manifest}: {error}") from None
    for role in ("path", "label") if labelled else ("path",):
        if role not in rows:
            raise ValueError(
                f"{manifest} has no {role} column, or an empty one: name one {role!r}. "
                f"Its header reads: {listing(map(repr, table))}"
            )
    if "group" not in rows:
        for name in (name for name in table if role_of(name) == "group"):
            logger.warning("%s: the column %r is empty, so it gives no groups", manifest, name)
        if unused := listing(name for name in table if name and role_of(name) in (None, "id")):
            message = "%s has no column named group or patient, and these go unused: %s"
            logger.warning(message, manifest, unused)
    if not labelled and "label" in rows and (rows["label"] == "").any():
        logger.warning("Reading %s without labels: some rows have none", manifest)
        del rows["label"]
    return rows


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
