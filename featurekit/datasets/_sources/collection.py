"""From a tree, a manifest or a file to a table of files; and from its rows to a dataset."""

import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from featurekit._core.images import Images
from featurekit._core.text import listing
from featurekit.datasets._columns.names import name_key
from featurekit.datasets._columns.patient import INDEPENDENT, names_patients
from featurekit.datasets._dataset import Dataset
from featurekit.datasets._sources.fetch import IQ_OTH_NCCD, download_iq_oth_nccd, manifest_for
from featurekit.datasets._sources.finder import Finder
from featurekit.datasets._sources.manifest import read_manifest
from featurekit.datasets._sources.patients import find_groups, find_links, with_patients_whole
from featurekit.datasets._sources.request import Request
from featurekit.datasets._sources.tree import LAYOUTS, read_tree
from featurekit.tables import TABLE_SUFFIXES

logger = logging.getLogger("featurekit")

_SKIP_BAD = "To go on without them: --skip-bad (skip_bad=True)"


@dataclass(frozen=True)
class Collection:
    """``files`` has a row for each image file, as a `Found` in ``_file``, with what is known of it.

    Its index is the row of the manifest, or 0. Columns that begin with ``_`` are the loaders' own.
    """

    path: Path
    files: pd.DataFrame
    finder: Finder
    request: Request
    columns: Mapping[str, list[str]] | None  # A manifest's own column for each role.

    def check(self, has_rows: bool) -> None:
        """Stop for unreadable files, unless the user allowed them."""
        self.finder.check(self.path, has_rows, advice="" if self.request.skip_bad else _SKIP_BAD)

    def dataset(self, rows: pd.DataFrame, images: Images, settings: dict[str, Any]) -> Dataset:
        """Settle the groups of the rows that were read."""
        found = rows["_file"].tolist()
        if others := {file.header.modality for file in found} - {"", "CT", "OT", "SC"}:
            logger.warning("Some DICOM files are not CT, but %s", listing(sorted(others)))
        given = np.array(rows.get("group", [""] * len(rows)), str)
        names, named = (self.columns or {}).get("group", []), self.request.group
        if names and not named and not names_patients(names) and name_key(names[0]) != "group":
            given = with_patients_whole(given, found)
        given_by = "folders" if self.columns is None else "manifest"
        n_classes = len(set(rows.get("label", [])))
        groups, group_source = find_groups(found, given, images, given_by, n_classes)
        unused = [name for name in rows.filter(["label", "split"]) if not all(rows[name])]
        unused += list(rows.filter(["_file", "_structure", "_location", "mask"]))
        if self.columns is not None:
            settings = settings | {"columns": self.columns}
        if self.finder.passed:
            settings = settings | {"passed_over": dict(self.finder.passed.most_common())}
        return Dataset(
            images,
            rows=rows.drop(columns=unused),
            groups=groups,
            links=find_links(found, given),
            group_source="independent" if named == INDEPENDENT else group_source,
            skipped=self.finder.bad,
            settings=settings,
        )


def collect(source: str | os.PathLike[str], request: Request) -> Collection:
    """Find the files and read their headers."""
    path = Path(source).expanduser()
    if os.fspath(source) == IQ_OTH_NCCD and not path.exists():
        folder = download_iq_oth_nccd()
        with manifest_for(folder, request.skip_bad) as manifest:
            return replace(collect(manifest, request), path=folder)
    if not path.exists():
        raise FileNotFoundError(f"there is no file or folder {os.fspath(source)!r}")
    if request.named and not is_manifest(path):
        raise ValueError(
            f"--label and --group name a manifest's columns, and {path} is no manifest"
        )

    finder, columns = Finder(), None
    if path.is_dir():
        files = read_tree(path, finder, request.class_map, request.labelled)
        files.index *= 0
    elif is_manifest(path):
        files, columns = read_manifest(path, finder, request)
    else:
        files = pd.DataFrame({"_file": finder.files(path)})
    finder.log()
    scans = {file.header.series if file.header.is_dicom else file.path for file in files["_file"]}
    if request.labelled and len(scans) > 1 and not all(files["label"]):
        raise ValueError(f"{path} has no class folders. {LAYOUTS}")
    return Collection(path, files, finder, request, columns)


def is_manifest(path: Path) -> bool:
    return not path.is_dir() and path.suffix.lower() in TABLE_SUFFIXES
