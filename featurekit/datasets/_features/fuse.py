"""Lining up the rows of several feature files."""

import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, replace
from os.path import commonprefix
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from featurekit._core.grouping import holds_names, joined, same_partition
from featurekit._core.text import listing
from featurekit.datasets._columns.names import tidy
from featurekit.datasets._features.table import FeatureBlock, FeatureTable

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
    """One table, in the first file's order. All must have the same rows, and agree on them."""
    first = files[0]
    files = [first, *(_aligned(file, first, "id" in named) for file in files[1:])]
    blocks: dict[str, FeatureBlock] = {}
    for block in (block for file in files for block in file.blocks if len(block.columns)):
        name = block.name
        while name in blocks:
            name += "+"
        blocks[name] = replace(block, name=name)
    if not blocks:
        raise ValueError(f"there is no column of numbers in {listing(f.path for f in files)}")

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
        rows=rows.assign(path=paths, slice=_slice_numbers(rows)),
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


def _slice_numbers(rows: pd.DataFrame) -> Any:
    return rows["slice"].replace("", "0").astype(int) if "slice" in rows else 0


def _check_agreement(files: list[FeatureFile], role: str, paths: np.ndarray) -> None:
    for other in files[1:]:
        ours, theirs = (file.rows[role].map(tidy).to_numpy() for file in (files[0], other))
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
    """``file`` with its rows in the order of ``first``."""
    for each in (first, file):
        if each.rows.filter(_KEYS).empty:
            raise ValueError(
                f"{each.path} has no path or id column, and files are never matched by row order: "
                "add one, or name it with --id"
            )
    # Like with like first; then, say, one file's paths with the other's ids.
    pairs = [(a, b) for a in first.rows.filter(_KEYS) for b in file.rows.filter(_KEYS)]
    pairs.sort(key=lambda pair: (by_id and "id" not in pair, "group" in pair, pair[0] != pair[1]))
    problems = []
    for our_key, their_key in pairs:
        ours, theirs = _comparable(first.rows[our_key], file.rows[their_key])
        if "slice" in first.rows and "slice" in file.rows:
            ours = ours + ", slice " + _slice_numbers(first.rows).astype(str)
            theirs = theirs + ", slice " + _slice_numbers(file.rows).astype(str)
        if not (problem := _mismatch(ours, theirs, first.path, file.path)):
            order = pd.Index(theirs).get_indexer(ours)
            blocks = [replace(b, values=b.values.take(order, axis=-2)) for b in file.blocks]
            return replace(file, rows=file.rows.iloc[order].set_axis(ours.index), blocks=blocks)
        problems.append(problem)
        if our_key == their_key:
            break  # A weaker key, such as a running number, would match by accident.
    raise ValueError(f"cannot match the rows of {first.path} and {file.path}: {problems[0]}")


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


def _comparable(*keys: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Paths in one spelling. One side may name more of the folders above the data."""
    ours, theirs = (k.map(tidy).str.replace("\\", "/").map(posixpath.normpath) for k in keys)
    our_root, their_root = _root(ours), _root(theirs)
    if f"/{our_root}".endswith(f"/{their_root}") or f"/{their_root}".endswith(f"/{our_root}"):
        return ours.str.removeprefix(our_root), theirs.str.removeprefix(their_root)
    return ours, theirs


def _root(paths: pd.Series) -> str:
    """The folders that all paths start with, and the slash after them."""
    shared = commonprefix([path.split("/")[:-1] for path in paths])  # noqa: RUF071
    return "".join(f"{folder}/" for folder in shared)
