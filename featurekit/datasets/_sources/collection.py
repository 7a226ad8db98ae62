"""From a tree, a manifest or a file to a table of files; and from its rows to a dataset."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from featurekit._core.images import Images
from featurekit._core.notes import note
from featurekit._core.schema import Schema
from featurekit._core.text import listing, option
from featurekit.datasets._columns.names import name_key
from featurekit.datasets._columns.patient import INDEPENDENT, names_patients
from featurekit.datasets._columns.roles import check_named
from featurekit.datasets._dataset import Dataset
from featurekit.datasets._formats.header import CT
from featurekit.datasets._join import join_table
from featurekit.datasets._scans.scan import with_scales
from featurekit.datasets._sources.fetch import IQ_OTH_NCCD, download_iq_oth_nccd, manifest_for
from featurekit.datasets._sources.finder import Finder
from featurekit.datasets._sources.manifest import read_manifest
from featurekit.datasets._sources.patients import find_groups, find_links, with_patients_whole
from featurekit.datasets._sources.request import Request
from featurekit.datasets._sources.tree import LAYOUTS, read_tree
from featurekit.tables import Given, as_source, is_table, title_of


@dataclass(frozen=True)
class Collection:
    """``files`` has a row for each image file, as a `Found` in ``_file``, with what is known of it.

    Its index is the row of the manifest, or 0. Columns that begin with ``_`` are the loaders' own.
    """

    title: str
    files: pd.DataFrame
    finder: Finder
    request: Request
    columns: Mapping[str, list[str]] | None  # A manifest's own column for each role.

    def check(self, has_rows: bool) -> None:
        """Stop for unreadable files, unless the user allowed them."""
        advice = f"To go on without them: {option('skip_bad', True)}"
        self.finder.check(self.title, has_rows, advice="" if self.request.skip_bad else advice)

    def dataset(
        self, rows: pd.DataFrame, images: Images, settings: dict[str, Any], **schema: bool
    ) -> Dataset:
        """Settle the groups of the rows that were read, and join any tables to them."""
        found = rows["_file"].tolist()
        if others := {file.header.modality for file in found} - set(CT):
            note(f"Some DICOM files are not CT, but {listing(sorted(others))}.")
        if any(file.header.is_projection for file in found):
            note("Some DICOM files are projections, such as MIPs, and not slices.")
        given = np.array(rows.get("group", [""] * len(rows)), str)
        names, named = (self.columns or {}).get("group", []), self.request.group
        is_guessed = names and name_key(names[0]) not in ("group", name_key(named or ""))
        if is_guessed and not names_patients(names):
            given = with_patients_whole(given, found)
        given_by = "folders" if self.columns is None else "manifest"
        n_classes = len(set(rows.get("label", [])))
        groups, group_source = find_groups(found, given, images, given_by, n_classes)
        unused = [name for name in rows.filter(["label", "split"]) if not all(rows[name])]
        unused += list(rows.filter(["_file", "_structure", "_location", "mask"]))
        if self.finder.passed:
            settings = settings | {"passed_over": dict(self.finder.passed.most_common())}
        data = Dataset(
            images,
            rows=rows.drop(columns=unused),
            groups=groups,
            links=find_links(found, given),
            group_source="independent" if named == INDEPENDENT else group_source,
            schema=Schema(self.columns or {}, is_group_named=bool(named), **schema),
            skipped=self.finder.bad,
            settings=settings,
        )
        return self._joined(data) if self.request.join else data

    def _joined(self, data: Dataset) -> Dataset:
        request = self.request
        options: Any = {name: getattr(request, name) for name in ("class_map", "labelled", "ask")}
        for table in request.join:
            data = join_table(data, table, **options | request.named)
        source = listing([self.title, *map(title_of, request.join)])
        check_named(request.named, data.rows, source)
        if request.labelled and data.labels is None:
            raise ValueError(
                f"found no labels in {source}: name their column with {option('label')}"
            )
        return data


def collect(source: Given, request: Request) -> Collection:
    """Find the files and read their headers."""
    path = as_source(source)
    if isinstance(path, Path) and not path.exists():
        if os.fspath(source) != IQ_OTH_NCCD:
            raise FileNotFoundError(f"there is no file or folder {os.fspath(source)!r}")
        folder = download_iq_oth_nccd()
        return replace(collect(manifest_for(folder, request.skip_bad), request), title=str(folder))
    finder, columns = Finder(), None
    needs_labels = request.labelled and not request.join
    if is_table(path):
        files, columns = read_manifest(path, finder, replace(request, labelled=needs_labels))
    elif request.named and not request.join:
        raise ValueError(
            f"{option('label')} and {option('group')} name a manifest's columns, and {path} is "
            "no manifest"
        )
    elif path.is_dir():
        files = read_tree(path, finder, request.class_map, needs_labels)
        files.index *= 0
    else:
        files = pd.DataFrame({"_file": finder.files(path)})
    finder.log()
    scans = {file.header.series if file.header.is_dicom else file.path for file in files["_file"]}
    if needs_labels and len(scans) > 1 and not all(files["label"]):
        raise ValueError(f"{path} has no class folders. {LAYOUTS}")
    files["_file"] = with_scales(files["_file"].tolist())
    return Collection(title_of(path), files, finder, request, columns)
