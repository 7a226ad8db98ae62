"""Reading feature files: which columns are features, and what the others say."""

from __future__ import annotations

import logging
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from featurekit.datasets._columns import (
    by_role,
    faults,
    listing,
    plain,
    report,
    role_of,
    same_partition,
    tidy,
)
from featurekit.datasets._features.formats import Contents, read_contents
from featurekit.datasets._features.fuse import FeatureFile, fuse
from featurekit.datasets._features.table import FeatureBlock, FeatureTable
from featurekit.datasets._features.write import DESCRIPTION, TRAINED, column_prefix

logger = logging.getLogger("featurekit")

# Names of bookkeeping columns that have no role here, without case, spaces or punctuation.
_INDEX = re.compile(r"|unnamed\d+|index|idx|level0|indexlevel\d|row(no|number|names?|index)?")
_BOOKKEEPING = re.compile(
    _INDEX.pattern + r"|no|nr|repeat|diagnostics.+|accession(no|number)?"
    r"|(label|class|target|diagnosis|outcome|group|fold|patient|subject|case|scan)"
    r"(id|idx|index|code|encoded|enc|no|nr|num|number|name|binary|int)|(encoded|true)label"
)
# As in site_id and SiteID, but not centroid, nor pyradiomics' inverse difference, glcm_Id.
_ID = re.compile(r"(?i:^(?!.*glcm).*[\W_]u?id)$|[a-z]U?I[Dd]$")


def read_features(
    paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    *,
    label: str | None = None,
    group: str | None = None,
    id: str | None = None,
) -> FeatureTable:
    """Read one feature file, or fuse several by path or id. Rows keep the first file's order.

    A file is one that `write_features` wrote, anyone's table (.csv, .xlsx, .parquet), or an .npz
    file with ``X`` and ``y``. ``label``, ``group`` and ``id`` name those columns, where the usual
    names do not find them.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = Path(folder, "t.csv").write_text("ID;Grade;volume\\n007;low;1,5\\n008;high;9,25\\n")
    ...     table = read_features(Path(folder, "t.csv"), label="grade")
    >>> table.paths.tolist(), table.blocks[0].values.tolist()
    (['007', '008'], [[1.5], [9.25]])
    """
    paths = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not paths:
        raise ValueError("expected at least one feature file, got none")
    named = {role: name for role, name in (("label", label), ("group", group), ("id", id)) if name}
    files = [_read(Path(path).expanduser(), named) for path in paths]
    headers = [name for file in files for name in file.header if name.strip()]
    for role, name in named.items():
        if plain(name) not in map(plain, headers):
            raise ValueError(
                f"there is no column {name!r} (--{role}) in {listing(f.path for f in files)}. "
                f"The columns are: {listing(headers, 20)}"
            )
    table = fuse(files, named)
    # A label under a name that we do not know would pass for a feature.
    if table.labels is None and not all(file.is_ours for file in files):
        raise ValueError(
            f"found no column of labels in {listing(f.path for f in files)}: name it with --label "
            f"(label= in Python). The columns are: {listing(headers, 20)}"
        )
    return table


def _read(path: Path, named: dict[str, str]) -> FeatureFile:
    wanted = {plain(name) for name in named.values()} | {DESCRIPTION}

    def has_role(name: str) -> bool:
        return plain(name) in wanted or role_of(name) is not None

    def is_about(name: str) -> bool:
        if ":" in name.removeprefix("Unnamed:").rstrip(": "):  # As in every feature of ours.
            return plain(name) in wanted
        return bool(
            has_role(name) or _BOOKKEEPING.fullmatch(plain(name)) or _ID.search(name.strip())
        )

    contents = read_contents(path, is_about, has_role)
    description = contents.description or {}
    try:
        if description:
            columns, blocks = _own(contents, description, named)
        else:
            columns, blocks = _foreign(contents, path, named)
        if lines := faults(columns, contents.rows, spelling=not description) + list(
            _bad_cells(blocks, contents)
        ):
            raise ValueError(report("it needs mending", lines))
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    own_groups = description and any(
        cells is columns.get("group")
        for name, cells in contents.about
        if name in ("group", "groups")
    )
    return FeatureFile(
        path=path,
        header=[name for name, _ in contents.about] + contents.names,
        rows=contents.rows,
        columns=columns,
        blocks=blocks,
        is_ours=bool(description),
        group_source=description["group_source"] if own_groups else "table",
        settings=description.get("settings", {}),
    )


def _own(
    contents: Contents, description: dict[str, Any], named: dict[str, str]
) -> tuple[dict[str, np.ndarray], list[FeatureBlock]]:
    own, columns = by_role(contents.about, {}), by_role(contents.about, named)
    blocks = _own_blocks(description, contents, own.get("fold"))
    if any(block.label_trained for block in blocks) and columns.get("label") is not own.get(
        "label"
    ):
        raise ValueError("its features were trained on its own labels, so it takes no --label")
    return columns, blocks


def _foreign(
    contents: Contents, path: Path, named: dict[str, str]
) -> tuple[dict[str, np.ndarray], list[FeatureBlock]]:
    about = [(name.strip(), tidy(cells)) for name, cells in contents.about]
    # An index without a name is an id, unless it merely counts.
    indexes = [
        ("name", cells)
        for name, cells in about
        if _INDEX.fullmatch(plain(name)) and not np.char.isdecimal(cells).all()
    ]
    columns = by_role(about, named)
    columns = by_role(indexes[:1], {}) | columns if "id" not in columns else columns
    if "path" in columns and len(set(columns["path"])) < len(contents.rows):
        columns.setdefault("group", columns["path"])
    unused = [
        name
        for name, cells in about
        if any(cells)
        and not any(same_partition(cells, used) for used in columns.values())
        and not plain(name).startswith("diagnostics")
    ]
    block, left_out = _foreign_block(path.stem.replace(":", "_"), contents)
    if unused or left_out:
        hint = "" if "group" in columns else ". If one names the patient, pass it as --group"
        names = listing(map(repr, unused + left_out))
        logger.warning("%s: these columns are not taken as features: %s%s", path, names, hint)
    columns.pop("mask", None)
    return columns, [block]


def _own_blocks(
    description: dict[str, Any], contents: Contents, folds: np.ndarray | None
) -> list[FeatureBlock]:
    # Folds come back as text, in which 10 sorts before 2.
    order = np.argsort(description["folds"])
    starts: Counter[bool] = Counter()
    blocks = []
    for block in description["blocks"]:
        name, width, trained = block["name"], block["width"], block["label_trained"]
        if trained and (folds is None or set(folds) != set(description["folds"])):
            raise ValueError("its folds are no longer those that its features were trained under")
        if contents.stacks:
            columns, values = contents.stacks[trained]
            part = slice(starts[trained], starts[trained] + width)
            starts[trained] += width
            columns, values = columns[part], values[..., part]
        else:
            parts = [_part(contents, name, f) for f in description["folds"] if trained]
            parts = parts or [_part(contents, name, None)]
            columns = min((names for names, _ in parts), key=len)
            values = np.stack([matrix[:, : len(columns)] for _, matrix in parts])
            values = values if trained else values[0]
        if len(columns) != width:
            raise ValueError(f"the block {name!r} has {len(columns)} of its {width} columns")
        if trained and (order != np.arange(len(order))).any():
            values = values[order]
        blocks.append(FeatureBlock(name, columns, values.astype(block["dtype"], copy=False)))
    return blocks


def _part(contents: Contents, block: str, fold: str | None) -> tuple[list[str], np.ndarray]:
    prefix = column_prefix(block, fold)
    at = [at for at, name in enumerate(contents.names) if name.startswith(prefix)]
    return [contents.names[n].removeprefix(prefix) for n in at], contents.values.take(at, axis=1)


def _foreign_block(name: str, contents: Contents) -> tuple[FeatureBlock, list[str]]:
    """The block, and the names of the columns whose cells show that they are no features."""
    names, values = contents.names, contents.values
    if any(column.startswith(f"{TRAINED}[") for column in names):
        raise ValueError("it holds label-trained features, but has lost their description")
    if repeated := [column for column, count in Counter(names).items() if count > 1]:
        raise ValueError(f"several columns are named {listing(map(repr, repeated))}: rename them")
    # Notes and the like. Text that starts as a number is a feature gone wrong, and is reported.
    left_out = {
        at
        for at, (_, text) in contents.texts.items()
        if np.isnan(values[:, at]).all() and not re.fullmatch(r"[-+(<>~]?\d[\d.,\s]*\D*", text)
    }
    if len(values) >= 10:  # Row numbers, under whatever name.
        counts = np.flatnonzero(np.isin(values[0], (0, 1)) & (values[1] == values[0] + 1))
        left_out |= {at for at in counts.tolist() if (np.diff(values[:, at]) == 1).all()}
    kept = [at for at in range(len(names)) if at not in left_out]
    block = FeatureBlock(name, [names[at] for at in kept], values[:, kept] if left_out else values)
    return block, [names[at] for at in sorted(left_out)]


def _bad_cells(blocks: list[FeatureBlock], contents: Contents) -> Iterator[str]:
    texts = {contents.names[at]: text for at, text in contents.texts.items()}
    for block in blocks:
        bad = ~np.isfinite(block.values)
        bad = bad.any(axis=0) if block.label_trained else bad
        for at in np.flatnonzero(bad.any(axis=0)).tolist():
            column, rows = block.columns[at], contents.rows[bad[:, at]]
            what = "infinite" if np.isinf(block.values[..., at]).any() else "empty or NaN"
            what = f"text, such as {texts[column][1]!r}" if column in texts else what
            yield f"column {column!r}, row{'s' * (len(rows) > 1)} {listing(rows)}: {what}"
