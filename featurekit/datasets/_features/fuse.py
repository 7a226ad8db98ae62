"""Lining up the rows of several feature files."""

from __future__ import annotations

import posixpath
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from featurekit._core.grouping import joined
from featurekit.datasets._columns import listing, same_partition, tidy
from featurekit.datasets._features.table import FeatureBlock, FeatureTable

_KEYS = ("path", "id", "group")


@dataclass(frozen=True)
class FeatureFile:
    """One file's features, and its other columns by role."""

    path: Path
    header: list[str]
    rows: np.ndarray
    columns: dict[str, np.ndarray]
    blocks: list[FeatureBlock]
    is_ours: bool
    group_source: str | None
    settings: dict[str, Any]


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

    def column(*roles: str) -> np.ndarray | None:
        return next((f.columns[role] for role in roles for f in files if role in f.columns), None)

    paths = column(*_KEYS)
    paths = np.char.add("row ", first.rows.astype(str)) if paths is None else paths
    for role in ("label", "fold", "split"):
        _check_agreement([file for file in files if role in file.columns], role, paths)
    grouped = sorted(
        (file for file in files if "group" in file.columns),
        key=lambda file: file.group_source == "inferred",
    )
    slices = column("slice")
    table = FeatureTable(
        blocks=list(blocks.values()),
        paths=paths,
        slice_numbers=np.array(
            [0] * len(paths) if slices is None else [int(n or 0) for n in slices]
        ),
        labels=column("label"),
        # Rows that any file puts together stay together.
        groups=joined(*(file.columns["group"] for file in grouped)) if grouped else None,
        group_source=grouped[0].group_source if grouped else None,
        digests=column("digest"),
        folds=column("fold"),
        splits=column("split"),
        settings={"files": {str(f.path): f.settings for f in files}}
        if files[1:]
        else first.settings,
    )
    _check_folds(table, files)
    return table


def _check_agreement(files: list[FeatureFile], role: str, paths: np.ndarray) -> None:
    for other in files[1:]:
        ours, theirs = tidy(files[0].columns[role]), tidy(other.columns[role])
        if (differ := np.flatnonzero(ours != theirs)).size:
            examples = (f"{paths[at]} ({ours[at]} and {theirs[at]})" for at in differ)
            raise ValueError(
                f"{files[0].path} and {other.path} disagree on the {role} of "
                f"{listing(examples, 3)}. Make them from the same data, with the same {role}s"
            )


def _check_folds(table: FeatureTable, files: list[FeatureFile]) -> None:
    """Groups from elsewhere must not straddle the folds that a network was trained under."""
    for file in files:
        if table.groups is None or not any(block.label_trained for block in file.blocks):
            continue
        folds = file.columns["fold"]
        own = file.group_source != "table" and same_partition(
            table.groups, file.columns.get("group", np.arange(len(folds)))
        )
        if not own and not same_partition(joined(folds, table.groups), folds):
            raise ValueError(
                f"{file.path} was trained under folds that cut through the given groups, so its "
                "features would leak: extract it again with those groups"
            )


def _aligned(file: FeatureFile, first: FeatureFile, by_id: bool) -> FeatureFile:
    """``file`` with its rows in the order of ``first``."""
    both = (first, file)
    for each in both:
        if not set(_KEYS) & set(each.columns):
            raise ValueError(
                f"{each.path} has no path or id column, and files are never matched by row order: "
                "add one, or name it with --id"
            )
    by_slice = all("slice" in each.columns for each in both)
    # Like with like first; then, say, one file's paths with the other's ids.
    pairs = [(a, b) for a in _KEYS for b in _KEYS if a in first.columns and b in file.columns]
    pairs.sort(key=lambda pair: (by_id and "id" not in pair, "group" in pair, pair[0] != pair[1]))
    problems = []
    for roles in pairs:
        ours, theirs = _comparable(first.columns[roles[0]], file.columns[roles[1]])
        if by_slice:
            ours, theirs = (
                [
                    f"{key}, slice {int(n or 0)}"
                    for key, n in zip(keys, f.columns["slice"], strict=True)
                ]
                for keys, f in ((ours, first), (theirs, file))
            )
        if problem := _mismatch(ours, theirs, first.path, file.path):
            problems.append(problem)
            if roles[0] == roles[1]:
                break  # A weaker key, such as a running number, would match by accident.
            continue
        where = {key: at for at, key in enumerate(theirs)}
        order = np.array([where[key] for key in ours])
        return replace(
            file,
            columns={role: cells[order] for role, cells in file.columns.items()},
            blocks=[replace(b, values=b.values.take(order, axis=-2)) for b in file.blocks],
        )
    raise ValueError(f"cannot match the rows of {first.path} and {file.path}: {problems[0]}")


def _mismatch(ours: list[str], theirs: list[str], first: Path, other: Path) -> str:
    for keys, path in ((ours, first), (theirs, other)):
        if repeated := [key for key, count in Counter(keys).items() if count > 1]:
            return (
                f"{path} has several rows for {listing(map(repr, repeated), 3)}. "
                "Name a column that tells its rows apart with --id"
            )
    sides = ((first, set(ours) - set(theirs)), (other, set(theirs) - set(ours)))
    return "; ".join(
        f"only {path} has {listing(map(repr, sorted(keys)), 3)}" for path, keys in sides if keys
    )


def _comparable(first: np.ndarray, second: np.ndarray) -> tuple[list[str], list[str]]:
    """Paths in one spelling. One side may name more of the folders above the data."""
    ours, theirs = (
        [posixpath.normpath(key.replace("\\", "/")) for key in tidy(keys).tolist()]
        for keys in (first, second)
    )
    our_root, their_root = _root(ours), _root(theirs)
    if f"/{our_root}".endswith(f"/{their_root}") or f"/{their_root}".endswith(f"/{our_root}"):
        return [k[len(our_root) :] for k in ours], [k[len(their_root) :] for k in theirs]
    return ours, theirs


def _root(paths: list[str]) -> str:
    """The folders that all paths start with, and the slash after them."""
    root = paths[0][: paths[0].rfind("/") + 1]
    while not all(path.startswith(root) for path in paths):
        root = root[: root.rfind("/", 0, -1) + 1]
    return root
