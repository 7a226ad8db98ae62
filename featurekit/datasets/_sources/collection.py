"""From a tree, a manifest or a file to a table of files; and from its rows to a dataset."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from featurekit._core.images import Images
from featurekit._core.messages import note
from featurekit._core.schema import Schema
from featurekit._core.text import listing, option
from featurekit.datasets._columns.names import name_key, names_patients
from featurekit.datasets._columns.patients import INDEPENDENT
from featurekit.datasets._columns.roles import check_named
from featurekit.datasets._dataset import Dataset
from featurekit.datasets._formats.header import CT
from featurekit.datasets._join import join_one
from featurekit.datasets._scans.scan import Found, with_scales
from featurekit.datasets._sources.fetch import IQ_OTH_NCCD, download_iq_oth_nccd, manifest_for
from featurekit.datasets._sources.finder import Finder
from featurekit.datasets._sources.manifest import read_manifest
from featurekit.datasets._sources.patients import find_groups, find_links, with_patients_whole
from featurekit.datasets._sources.request import Request
from featurekit.datasets._sources.tree import LAYOUTS, read_tree
from featurekit.tables import Given, as_source, is_table, title_of


@dataclass(frozen=True)
class Collection:
    """The image files of one source, whose headers have been read."""

    title: str
    #: A row for each file, as a `Found` in ``_file``, with what is known of it. The index is the
    #: row of the manifest, or 0. Columns that begin with ``_`` are the loaders' own.
    files: pd.DataFrame
    finder: Finder
    request: Request
    #: How the manifest was read. None for a tree or a single file.
    schema: Schema | None

    def check(self, has_rows: bool) -> None:
        """Stop for unreadable files, unless the user allowed them."""
        advice = f"To go on without them: {option('skip_bad', True)}"
        self.finder.check(self.title, has_rows, advice="" if self.request.skip_bad else advice)

    def dataset(
        self, rows: pd.DataFrame, images: Images, settings: dict[str, Any], **of_lesions: Any
    ) -> Dataset:
        """Settle the groups of the rows that were read, and join any tables to them.

        ``of_lesions`` are further fields of the `Schema`.
        """
        files = rows["_file"].tolist()
        _note_other_modalities(files)
        given = self._given_groups(rows, files)
        given_by = "folders" if self.schema is None else "manifest"
        n_classes = len(set(rows.get("label", [])))
        groups, group_source = find_groups(files, given, images, given_by, n_classes)
        if self.request.group == INDEPENDENT:
            group_source = "independent"

        incomplete = [name for name in rows.filter(["label", "split"]) if not all(rows[name])]
        loaders_own = list(rows.filter(["_file", "_structure", "_location", "mask"]))
        is_group_named = bool(self.request.group)
        data = Dataset(
            images,
            rows=rows.drop(columns=incomplete + loaders_own),
            groups=groups,
            links=find_links(files, given),
            group_source=group_source,
            schema=replace(self.schema or Schema(), is_group_named=is_group_named, **of_lesions),
            skipped=self.finder.bad,
            settings=settings,
        )
        if self.request.join:
            data = self._with_joined_tables(data)
        self.request.check_keys_were_used(data.schema.keys)
        return data

    def _given_groups(self, rows: pd.DataFrame, files: list[Found]) -> np.ndarray:
        """Each row's group from its folder or its manifest, or an empty text."""
        given = np.array(rows.get("group", [""] * len(rows)), str)
        columns = self.schema.columns.get("group", []) if self.schema else []
        if not columns or any(map(names_patients, columns)):
            return given
        if name_key(columns[0]) in ("group", name_key(self.request.group or "")):
            return given
        return with_patients_whole(given, files)  # The column is one of scans or series.

    def _with_joined_tables(self, data: Dataset) -> Dataset:
        request = self.request
        for source in request.join:
            data = join_one(
                data, source, request, request.class_map, labelled=request.labelled, ask=request.ask
            )
        title = listing([self.title, *map(title_of, request.join)])
        check_named(request.named, data.rows, title)
        if request.labelled and data.labels is None:
            raise ValueError(
                f"found no labels in {title}: name their column with {option('label')}"
            )
        return data


def _note_other_modalities(files: list[Found]) -> None:
    others = {file.header.modality for file in files} - set(CT)
    if others:
        note("not_ct", f"Some DICOM files are not CT, but {listing(sorted(others))}.")
    if any(file.header.is_projection for file in files):
        note("projections", "Some DICOM files are projections, such as MIPs, and not slices.")


def collect(source: Given, request: Request) -> Collection:
    """Find the files and read their headers."""
    request.check_header_rows()
    path = as_source(source)
    if isinstance(path, Path) and not path.exists():
        if os.fspath(source) != IQ_OTH_NCCD:
            raise FileNotFoundError(f"there is no file or folder {os.fspath(source)!r}")
        folder = download_iq_oth_nccd()
        collection = collect(manifest_for(folder, request.skip_bad), request)
        return replace(collection, title=str(folder))

    finder, schema = Finder(), None
    needs_labels = request.labelled and not request.join
    if is_table(path):
        roles = read_manifest(path, finder, replace(request, labelled=needs_labels))
        files = roles.rows
        header_row = request.header_row_of(path)
        schema = Schema(roles.sources, header_row=header_row, decimal=request.decimal)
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
    finder.note_passed()

    scans = {file.header.series if file.header.is_dicom else file.path for file in files["_file"]}
    if needs_labels and len(scans) > 1 and not all(files["label"]):
        raise ValueError(f"{path} has no class folders. {LAYOUTS}")
    files["_file"] = with_scales(files["_file"].tolist())
    return Collection(title_of(path), files, finder, request, schema)
