"""Manifests: tables with one row for each image, volume or series."""

from __future__ import annotations

import logging
import unicodedata
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from featurekit._core.progress import progress
from featurekit.datasets._columns import by_role, faults, listing, report, role_of, tidy
from featurekit.datasets._sources.finder import Entry, Finder, map_classes
from featurekit.tables import open_table

logger = logging.getLogger("featurekit")


def read_manifest(
    manifest: Path, finder: Finder, class_map: Mapping[str, str], labelled: bool, skip_bad: bool
) -> list[Entry]:
    """Check every row, report all faults together, and only then open the files."""
    columns, rows = _columns(manifest, labelled)
    if not labelled and "" in columns.get("label", ()):
        logger.warning("Reading %s without labels: some rows have none", manifest)
        del columns["label"]
    if "label" in columns:
        columns["label"] = map_classes(columns["label"], class_map)
    files = {
        role: [_locate(manifest.parent, cell) for cell in columns[role].tolist()]
        for role in ("path", "mask")
        if role in columns
    }
    lines = faults(columns, rows) + _contradictions(columns, files["path"], rows)
    if not skip_bad:
        lines += [
            f"row {row}: there is no file {path}"
            for paths in files.values()
            for row, path in zip(rows, paths, strict=True)
            if not path.exists()
        ]
    if lines:
        raise ValueError(report(f"{manifest} needs mending", lines))

    entries = []
    for at, path in enumerate(progress(files["path"], "Finding images", unit="file")):
        known = {role: str(cells[at]) for role, cells in columns.items()}
        found = finder.folder(path) if path.is_dir() else finder.file(path)
        if path.is_dir() and not found:
            finder.bad[str(path)] = "it is a folder without a readable image"
        if path.is_dir() and "mask" in files:
            raise ValueError(
                f"{manifest}, row {rows[at]}: a mask belongs to one file, not to the folder {path}"
            )
        entries += [
            replace(
                entry,
                label=known.get("label", ""),
                group=known.get("group", ""),
                fold=known.get("fold", ""),
                split=known.get("split", ""),
                mask=files["mask"][at] if "mask" in files else None,
                number=int(known["slice"]) if known.get("slice") else None,
            )
            for entry in found
        ]
    return entries


def _columns(manifest: Path, labelled: bool) -> tuple[dict[str, np.ndarray], np.ndarray]:
    table = open_table(manifest, lambda name: role_of(name) is not None)
    rows = list(table.rows)
    names = tidy(table.header).tolist()
    cells = [(name, tidy(row[at] for _, row in rows)) for at, name in enumerate(names)]
    try:
        columns = by_role(cells, {})
    except ValueError as error:
        raise ValueError(f"{manifest}: {error}") from None
    for role in ("path", "label") if labelled else ("path",):
        if role not in columns:
            raise ValueError(
                f"{manifest} has no {role} column, or an empty one: name one {role!r}. "
                f"Its header reads: {listing(map(repr, names))}"
            )
    if "group" not in columns:
        for name in names:
            if role_of(name) == "group":
                logger.warning("%s: the column %r is empty, so it gives no groups", manifest, name)
        if unused := [name for name in names if name and role_of(name) in (None, "id")]:
            logger.warning(
                "%s has no column named group or patient, and these go unused: %s",
                manifest,
                listing(unused),
            )
    return columns, np.array([number for number, _ in rows])


def _locate(folder: Path, cell: str) -> Path:
    """The file that a cell names. macOS stores accents in another form than people type them."""
    name = cell.strip('"').replace("\\", "/")
    if name.startswith("~/"):
        return Path(name).expanduser()
    decomposed = folder / unicodedata.normalize("NFD", name)
    return decomposed if not name.isascii() and decomposed.exists() else folder / name


def _contradictions(
    columns: dict[str, np.ndarray], paths: list[Path], rows: np.ndarray
) -> list[str]:
    """Rows that list one slice twice and say different things of it."""
    first: dict[tuple[Path, str], int] = {}
    lines = []
    for at, path in enumerate(paths):
        before = first.setdefault((path, columns["slice"][at] if "slice" in columns else ""), at)
        lines += [
            f"rows {rows[before]} and {rows[at]} give {path} a different {role}"
            for role in ("label", "group")
            if role in columns
            and columns["path"][at]
            and columns[role][at] != columns[role][before]
        ]
    return lines
