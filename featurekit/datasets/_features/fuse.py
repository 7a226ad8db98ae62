"""Lining up the rows of several feature files."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from featurekit._core.grouping import joined, same_partition
from featurekit._core.notes import note
from featurekit._core.schema import Schema
from featurekit._core.text import listing
from featurekit.datasets._columns.cells import row_numbers
from featurekit.datasets._columns.names import without_decimal_zero
from featurekit.datasets._features.table import FeatureBlock, FeatureTable
from featurekit.datasets._matching import Table, match_rows


@dataclass(frozen=True)
class FeatureFile(Table):
    """One file as it was read. ``rows`` is indexed by row as the user would count.

    ``settings`` is None for a file that is not ours.
    """

    name: str
    header: list[str]
    blocks: list[FeatureBlock]
    settings: dict[str, Any] | None

    @property
    def is_by_patient(self) -> bool:
        """Whether it has one row for each patient, and names nothing smaller."""
        rows = self.rows
        return "group" in rows and rows["group"].is_unique and rows.filter(["path", "lesion"]).empty


def fuse(files: list[FeatureFile], by_id: bool) -> FeatureTable:
    """One table, in the first file's order. All must have the same rows, and agree on them.

    A file with one row for each patient gives that row to each of the patient's in the others.
    """
    first = files[0]
    if first.is_by_patient:
        finer = (f for f in files if "group" in f.rows and not f.rows["group"].is_unique)
        first = next(finer, first)
    files = [file if file is first else _aligned(file, first, by_id) for file in files]
    blocks: dict[str, FeatureBlock] = {}
    for block in (block for file in files for block in file.blocks if len(block.columns)):
        name = block.name
        while name in blocks:
            name += "+"
        blocks[name] = replace(block, name=name)
    if not blocks:  # The clinical columns may be all that a study has.
        blocks["features"] = FeatureBlock("features", [], np.empty((len(first.rows), 0)))

    rows = pd.concat([file.rows for file in files], axis=1)
    rows, schema = rows.loc[:, ~rows.columns.duplicated()], _schema(files)
    if named := [f for f in files if "lesion" in f.rows and not f.schema.numbered_lesions]:
        rows["lesion"] = named[0].rows["lesion"]
    paths = _row_names(rows, schema)
    for role in ("label", "fold", "split"):
        _check_agreement([file for file in files if role in file.rows], role, paths.to_numpy())

    grouped = [file for file in files if "group" in file.rows]
    grouped.sort(key=lambda file: file.group_source == "inferred")
    settings = {file.name: file.settings or {} for file in files}
    assumed = dict.fromkeys(text for own in settings.values() for text in own.get("assumed", ()))
    slices = rows["slice"].replace("", "0").astype(int) if "slice" in rows else 0
    table = FeatureTable(
        list(blocks.values()),
        rows=rows.assign(path=paths, slice=slices),
        # Rows that any file puts together stay together.
        groups=joined(*(file.rows["group"] for file in grouped)) if grouped else None,
        group_source=grouped[0].group_source if grouped else None,
        schema=schema,
        settings={"files": settings, "assumed": list(assumed)}
        if files[1:]
        else settings[first.name],
    )
    for file in files:
        _check_folds(file, table.groups)
    return table


def _schema(files: list[FeatureFile]) -> Schema:
    columns: dict[str, list[str]] = {}
    for file in files:
        for role, names in file.schema.columns.items():
            columns[role] = list(dict.fromkeys([*columns.get(role, []), *names]))
    numbered = [file.schema.numbered_lesions for file in files if "lesion" in file.rows]
    return Schema(columns, numbered_lesions=set(numbered) == {True})


def _row_names(rows: pd.DataFrame, schema: Schema) -> pd.Series:
    """What to call each row: by its path, id, group or number, and never by a person's name."""
    for key in rows.filter(["path", "id", "group"]):
        if not (schema.holds_names and schema.name(key) == schema.name("group")):
            return rows[key]
    return "row " + rows.index.to_series().astype(str)


def _check_agreement(files: list[FeatureFile], role: str, paths: np.ndarray) -> None:
    for other in files[1:]:
        ours, theirs = (without_decimal_zero(f.rows[role]).to_numpy() for f in (files[0], other))
        if (differ := np.flatnonzero(ours != theirs)).size:
            examples = (f"{paths[at]} ({ours[at]} and {theirs[at]})" for at in differ)
            raise ValueError(
                f"{files[0].name} and {other.name} disagree on the {role} of "
                f"{listing(examples, 3)}. Make them from the same data, with the same {role}s"
            )


def _check_folds(file: FeatureFile, groups: np.ndarray | None) -> None:
    """Groups from elsewhere must not straddle the folds that a network was trained under."""
    if groups is None or not any(block.label_trained for block in file.blocks):
        return
    folds, own_groups = file.rows["fold"], file.rows.get("group", file.rows.index)
    is_unchanged = file.group_source != "table" and same_partition(groups, own_groups)
    if not is_unchanged and not same_partition(joined(folds, groups), folds):
        raise ValueError(
            f"{file.name} was trained under folds that cut through the given groups, so its "
            "features would leak: extract it again with those groups"
        )


def _aligned(file: FeatureFile, first: FeatureFile, by_id: bool) -> FeatureFile:
    """``file`` with a row for each of ``first``, in that order."""

    def listed(side: FeatureFile, rows: np.ndarray) -> str:
        return listing(map(repr, _row_names(side.rows, side.schema)[rows].unique()), 3)

    try:
        _, order = match_rows(first, file, by_id)
        spare = ~np.isin(np.arange(len(file.rows)), order)
        if (order < 0).any():
            raise ValueError(f"only {first.name} has {listed(first, order < 0)}")
        if spare.any() and not file.is_by_patient:
            raise ValueError(f"only {file.name} has {listed(file, spare)}")
        if (shared := pd.Index(order).duplicated()).any() and not file.is_by_patient:
            raise ValueError(f"only {first.name} has several rows for {listed(first, shared)}")
    except ValueError as error:
        raise ValueError(f"cannot match {file.name} to the data in {first.name}: {error}") from None
    if spare.any():
        rows = row_numbers(pd.Series(spare, file.rows.index), 10)
        note(f"Of one feature file, no other file has {rows}.", file.name)
    blocks = [replace(b, values=b.values.take(order, axis=-2)) for b in file.blocks]
    return replace(file, rows=file.rows.iloc[order].set_axis(first.rows.index), blocks=blocks)
