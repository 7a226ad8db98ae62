"""Lining up the rows of several feature files."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from featurekit._core.grouping import joined, same_partition
from featurekit._core.messages import Message, distinct, note
from featurekit._core.schema import Schema
from featurekit._core.text import listing
from featurekit.datasets._columns.faults import row_numbers
from featurekit.datasets._columns.names import name_key, without_decimal_zero
from featurekit.datasets._columns.options import TableOptions
from featurekit.datasets._features.table import FeatureBlock, FeatureTable
from featurekit.datasets._matching import Table, match_rows


@dataclass(frozen=True)
class FeatureFile(Table):
    """One file as it was read. ``rows`` is indexed by row as the user would count.

    ``settings`` and ``messages`` are those that a file of ours has stored. Others have none.
    """

    name: str
    header: list[str]
    blocks: list[FeatureBlock]
    settings: dict[str, Any] | None = None
    messages: Sequence[Message] = ()

    @property
    def is_by_patient(self) -> bool:
        """Whether it has one row for each patient, and names nothing smaller."""
        rows = self.rows
        return "group" in rows and rows["group"].is_unique and rows.filter(["path", "lesion"]).empty


def fuse(files: list[FeatureFile], options: TableOptions, must_agree: set[str]) -> FeatureTable:
    """One table, in the first file's order. All must have the same rows, and agree on them.

    A file with one row for each patient gives that row to each of the patient's in the others.
    ``must_agree`` has the keys of the names of further columns that will be used, as the site is.
    """
    leader = _leader(files)
    files = [file if file is leader else _aligned(file, leader, options) for file in files]

    rows = pd.concat([file.rows for file in files], axis=1)
    rows = rows.loc[:, ~rows.columns.duplicated()]
    for file in files:
        if "lesion" in file.rows and not file.schema.numbered_lesions:
            rows["lesion"] = file.rows["lesion"]
            break
    schema = _merged_schema(files)
    rows["path"] = _row_names(rows, schema)
    rows["slice"] = rows["slice"].replace("", "0").astype(int) if "slice" in rows else 0
    for name in ["label", "fold", "split", *(n for n in rows if name_key(n) in must_agree)]:
        _check_agreement(files, name, rows["path"].to_numpy())

    grouped = [file for file in files if "group" in file.rows]
    grouped.sort(key=lambda file: file.group_source == "inferred")
    # Rows that any file puts together stay together.
    groups = joined(*(file.rows["group"] for file in grouped)) if grouped else None
    for file in files:
        _check_folds(file, groups)

    settings = {file.name: file.settings or {} for file in files}
    return FeatureTable(
        _all_blocks(files),
        rows=rows,
        groups=groups,
        group_source=grouped[0].group_source if grouped else None,
        schema=schema,
        settings={"files": settings} if len(files) > 1 else settings[leader.name],
        messages=distinct(message for file in files for message in file.messages),
    )


def _leader(files: list[FeatureFile]) -> FeatureFile:
    """The file whose rows the table gets: the first, unless another has several for a patient."""
    if files[0].is_by_patient:
        for file in files:
            if "group" in file.rows and not file.rows["group"].is_unique:
                return file
    return files[0]


def _aligned(file: FeatureFile, leader: FeatureFile, options: TableOptions) -> FeatureFile:
    """``file`` with a row for each of ``leader``, in that order."""
    try:
        match = match_rows(leader, file, options)
        _check_same_rows(file, leader, match.partners, match.is_spare)
    except ValueError as error:
        raise ValueError(
            f"cannot match {file.name} to the data in {leader.name}: {error}"
        ) from None
    if match.is_spare.any():
        rows = row_numbers(pd.Series(match.is_spare, file.rows.index), 10)
        note("join_spare_rows", f"Of one feature file, no other file has {rows}.", file.name)
    return replace(
        file,
        rows=file.rows.iloc[match.partners].set_axis(leader.rows.index),
        blocks=[block.take(match.partners) for block in file.blocks],
        schema=file.schema.with_keys(match.keys),
    )


def _check_same_rows(
    file: FeatureFile, leader: FeatureFile, partners: np.ndarray, is_spare: np.ndarray
) -> None:
    def examples(table: FeatureFile, rows: np.ndarray) -> str:
        return listing(map(repr, _row_names(table.rows, table.schema)[rows].unique()), 3)

    if (partners < 0).any():
        raise ValueError(f"only {leader.name} has {examples(leader, partners < 0)}")
    if file.is_by_patient:
        return
    if is_spare.any():
        raise ValueError(f"only {file.name} has {examples(file, is_spare)}")
    is_shared = pd.Index(partners).duplicated()
    if is_shared.any():
        raise ValueError(f"only {leader.name} has several rows for {examples(leader, is_shared)}")


def _all_blocks(files: list[FeatureFile]) -> list[FeatureBlock]:
    """The blocks that have columns. One whose name is taken gets a ``+``."""
    blocks: dict[str, FeatureBlock] = {}
    for file in files:
        for block in file.blocks:
            name = block.name
            while name in blocks:
                name += "+"
            if len(block.columns):
                blocks[name] = replace(block, name=name)
    if not blocks:  # The clinical columns may be all that a study has.
        return [FeatureBlock("features", [], np.empty((len(files[0].rows), 0)))]
    return list(blocks.values())


def _merged_schema(files: list[FeatureFile]) -> Schema:
    columns: dict[str, list[str]] = {}
    for file in files:
        for role, names in file.schema.columns.items():
            columns[role] = list(dict.fromkeys([*columns.get(role, []), *names]))
    are_numbered = {file.schema.numbered_lesions for file in files if "lesion" in file.rows}
    schema = Schema(columns, numbered_lesions=are_numbered == {True})
    return schema.with_keys(key for file in files for key in file.schema.keys)


def _row_names(rows: pd.DataFrame, schema: Schema) -> pd.Series:
    """What to call each row: by its path, id, group or number, and never by a person's name."""
    for role in rows.filter(["path", "id", "group"]):
        holds_names = schema.holds_names and schema.name(role) == schema.name("group")
        if not holds_names:
            return rows[role]
    return "row " + rows.index.to_series().astype(str)


def _check_agreement(files: list[FeatureFile], role: str, row_names: np.ndarray) -> None:
    """The files that have this column must give each row the same value."""
    files = [file for file in files if role in file.rows]
    for other in files[1:]:
        ours = without_decimal_zero(files[0].rows[role]).to_numpy()
        theirs = without_decimal_zero(other.rows[role]).to_numpy()
        examples = [
            f"{row_names[row]} ({ours[row]} and {theirs[row]})"
            for row in np.flatnonzero(ours != theirs)
        ]
        if examples:
            raise ValueError(
                f"{files[0].name} and {other.name} disagree on the {role} of "
                f"{listing(examples, 3)}. Make them from the same data, with the same {role}s"
            )


def _check_folds(file: FeatureFile, groups: np.ndarray | None) -> None:
    """Groups from elsewhere must not straddle the folds that a network was trained under."""
    if groups is None or not any(block.label_trained for block in file.blocks):
        return
    folds, own_groups = file.rows["fold"], file.rows.get("group", file.rows.index)
    are_its_own = file.group_source != "table" and same_partition(groups, own_groups)
    if not are_its_own and not same_partition(joined(folds, groups), folds):
        raise ValueError(
            f"{file.name} was trained under folds that cut through the given groups, so its "
            "features would leak: extract it again with those groups"
        )
