"""Lining up the rows of several feature files."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from featurekit._core.grouping import holds_names, joined, same_partition
from featurekit._core.text import listing
from featurekit.datasets._columns.cells import row_numbers
from featurekit.datasets._features.keys import (
    comparable,
    patient_ids,
    slice_numbers,
    without_decimal_zero,
)
from featurekit.datasets._features.table import FeatureBlock, FeatureTable

logger = logging.getLogger("featurekit")

_KEYS = ["path", "id", "group"]


@dataclass(frozen=True)
class FeatureFile:
    """One file as it was read. ``rows`` is indexed by row as the user would count."""

    path: Path
    header: list[str]
    rows: pd.DataFrame
    sources: dict[str, list[str]]
    blocks: list[FeatureBlock]
    group_source: str | None
    description: dict[str, Any]


def fuse(files: list[FeatureFile], named: Mapping[str, str]) -> FeatureTable:
    """One table, in the first file's order. All must have the same rows, and agree on them.

    A file with one row for each patient gives that row to each of the patient's in the others.
    """
    first = files[0]
    if _is_by_patient(first):
        finer = (f for f in files if "group" in f.rows and not f.rows["group"].is_unique)
        first = next(finer, first)
    files = [f if f is first else _aligned(f, first, "id" in named) for f in files]
    blocks: dict[str, FeatureBlock] = {}
    for block in (block for file in files for block in file.blocks if len(block.columns)):
        name = block.name
        while name in blocks:
            name += "+"
        blocks[name] = replace(block, name=name)
    if not blocks:  # The clinical columns may be all that a study has.
        blocks["features"] = FeatureBlock("features", [], np.empty((len(first.rows), 0)))

    rows = pd.concat([file.rows for file in files], axis=1)
    rows = rows.loc[:, ~rows.columns.duplicated()]
    columns = _columns_used(files)
    hidden = columns["group"][:1] if holds_names(columns) else []
    keys = [key for key in _KEYS if columns.get(key, [key])[0] not in hidden]
    paths = next((rows[key] for key in keys if key in rows), "row " + rows.index.astype(str))
    for role in ("label", "fold", "split"):
        _check_agreement([file for file in files if role in file.rows], role, np.array(paths))
    grouped = [file for file in files if "group" in file.rows]
    grouped.sort(key=lambda file: file.group_source == "inferred")
    settings = {str(file.path): file.description.get("settings", {}) for file in files}
    settings = {"files": settings} if files[1:] else settings[str(first.path)]
    if columns:
        settings = settings | {"columns": columns}
    table = FeatureTable(
        list(blocks.values()),
        rows=rows.assign(path=paths, slice=slice_numbers(rows)),
        # Rows that any file puts together stay together.
        groups=joined(*(file.rows["group"] for file in grouped)) if grouped else None,
        group_source=grouped[0].group_source if grouped else None,
        settings=settings,
    )
    for file in files:
        _check_folds(file, table.groups)
    return table


def _columns_used(files: list[FeatureFile]) -> dict[str, list[str]]:
    """The user's columns for each role: in a file of ours, those that its data were read by."""
    used: dict[str, list[str]] = {}
    for file in files:
        own = file.description.get("settings", {}).get("columns", {})
        for role, names in file.sources.items():
            names = own.get(role, []) if file.description and names[0].startswith(role) else names
            if names:
                used[role] = list(dict.fromkeys([*used.get(role, []), *names]))
    return used


def _check_agreement(files: list[FeatureFile], role: str, paths: np.ndarray) -> None:
    for other in files[1:]:
        ours, theirs = (without_decimal_zero(f.rows[role]).to_numpy() for f in (files[0], other))
        if (differ := np.flatnonzero(ours != theirs)).size:
            examples = (f"{paths[at]} ({ours[at]} and {theirs[at]})" for at in differ)
            raise ValueError(
                f"{files[0].path} and {other.path} disagree on the {role} of "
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
            f"{file.path} was trained under folds that cut through the given groups, so its "
            "features would leak: extract it again with those groups"
        )


def _aligned(file: FeatureFile, first: FeatureFile, by_id: bool) -> FeatureFile:
    """``file`` with a row for each of ``first``, in that order."""
    for each in (first, file):
        if each.rows.filter([*_KEYS, "lesion"]).empty:
            raise ValueError(
                f"{each.path} has no path or id column, and files are never matched by row order: "
                "add one, or name it with --id"
            )
    problems = []
    for ours, theirs, is_last in _possible_keys(first, file, by_id):
        if not (problem := _mismatch(ours, theirs, first.path, file.path)):
            return _reordered(file, first, ours, theirs)
        problems.append(problem)
        if is_last:
            break  # A weaker key, such as a running number, would match by accident.
    if _is_by_patient(file) and "group" in first.rows:
        ours, theirs = comparable(*(_patients(each) for each in (first, file)))
        if missing := _listed(ours[~ours.isin(theirs)], first):
            problems = [f"only {first.path} has {missing}"]
        else:
            if (spare := ~theirs.isin(ours)).any():
                logger.warning("%s: no other file has %s", file.path, row_numbers(spare, 10))
            return _reordered(file, first, ours, theirs)
    problem = problems[0] if problems else "they share no column of paths, ids or patients"
    raise ValueError(f"cannot match the rows of {first.path} and {file.path}: {problem}")


def _possible_keys(
    first: FeatureFile, file: FeatureFile, by_id: bool
) -> Iterator[tuple[pd.Series, pd.Series, bool]]:
    """Pairs of columns that may match row for row, best first, and whether to try no other."""
    # Like with like first; then, say, one file's paths with the other's ids.
    pairs = [(a, b) for a in first.rows.filter(_KEYS) for b in file.rows.filter(_KEYS)]
    pairs.sort(key=lambda pair: (by_id and "id" not in pair, "group" in pair, pair[0] != pair[1]))
    if "lesion" in first.rows and "lesion" in file.rows and not by_id:
        ours, theirs = comparable(first.rows["lesion"], file.rows["lesion"])
        if ours.duplicated().any() and "group" in first.rows and "group" in file.rows:
            patients = comparable(_patients(first), _patients(file))
            ours, theirs = patients[0] + ", lesion " + ours, patients[1] + ", lesion " + theirs
        if not ours.duplicated().any():
            yield ours, theirs, ("path", "path") not in pairs
    for our_key, their_key in pairs:
        ours, theirs = comparable(first.rows[our_key], file.rows[their_key])
        if "slice" in first.rows and "slice" in file.rows:
            ours = ours + ", slice " + slice_numbers(first.rows).astype(str)
            theirs = theirs + ", slice " + slice_numbers(file.rows).astype(str)
        yield ours, theirs, our_key == their_key


def _reordered(
    file: FeatureFile, first: FeatureFile, ours: pd.Series, theirs: pd.Series
) -> FeatureFile:
    order = pd.Index(theirs).get_indexer(ours)
    blocks = [replace(b, values=b.values.take(order, axis=-2)) for b in file.blocks]
    return replace(file, rows=file.rows.iloc[order].set_axis(first.rows.index), blocks=blocks)


def _is_by_patient(file: FeatureFile) -> bool:
    """Whether the file has one row for each patient, and names nothing smaller."""
    rows = file.rows
    return "group" in rows and rows["group"].is_unique and rows.filter(["path", "lesion"]).empty


def _patients(file: FeatureFile) -> pd.Series:
    return next(iter(patient_ids(file.rows, file.sources).values()))


def _listed(patients: pd.Series, file: FeatureFile) -> str:
    """Some patients by their ids, or by their rows where the ids are people's names."""
    if len(patients) and holds_names(file.sources):
        return row_numbers(pd.Series(True, patients.index), 10)
    return listing(map(repr, patients.unique()))


def _mismatch(ours: pd.Series, theirs: pd.Series, first: Path, other: Path) -> str:
    for keys, path in ((ours, first), (theirs, other)):
        if repeated := listing(map(repr, keys[keys.duplicated()].unique()), 3):
            return (
                f"{path} has several rows for {repeated}. "
                "Name a column that tells its rows apart with --id"
            )
    sides = ((first, ours[~ours.isin(theirs)]), (other, theirs[~theirs.isin(ours)]))
    return "; ".join(
        f"only {p} has {listing(map(repr, keys), 3)}" for p, keys in sides if len(keys)
    )
