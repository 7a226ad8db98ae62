"""Writing feature files. docs/inputs.md describes the format."""

import json
import os
import zipfile
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from featurekit._core.files import atomic_path
from featurekit._core.rows import COLUMNS
from featurekit._core.text import json_value
from featurekit.datasets._features.table import FeatureBlock, FeatureTable
from featurekit.tables import write_csv

FORMAT = 1
DESCRIPTION = "featurekit"  # The array, metadata key or column that holds the description.
TRAINED = "label-trained"
# The facts that are written: their names in an .npz file, and in a table.
_WRITTEN = {
    name: COLUMNS[name][0]
    for name in ("paths", "slice_numbers", "labels", "groups", "digests", "folds", "splits")
} | {"lesion": "lesion"}
_PIECE = 2**24  # Values held in memory at once.


def write_features(table: FeatureTable, path: str | os.PathLike[str]) -> None:
    """Write a table of features to a file. The file appears whole or not at all.

    Parameters
    ----------
    table : FeatureTable
        The features, as from `extract` or `read_features`.
    path : path
        The file to write. Its suffix chooses the format: .npz, .parquet or .csv.

    Examples
    --------
    >>> import tempfile
    >>> from featurekit.datasets import read_features
    >>> block = FeatureBlock("shape", ["area"], np.array([[0.5], [2.0]]))
    >>> table = FeatureTable([block], np.array(["a.png", "b.png"]), np.zeros(2, int))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_features(table, f"{folder}/features.csv")
    ...     read_features(f"{folder}/features.csv").blocks[0].values.tolist()
    [[0.5], [2.0]]
    """
    path = Path(path).expanduser()
    writers = {".npz": _write_npz, ".parquet": _write_parquet, ".csv": _write_csv}
    if path.suffix.lower() not in writers:
        raise ValueError(f"cannot write features to {path}: name a .npz, .parquet or .csv file")
    _check(table)
    description = {
        "format": FORMAT,
        "blocks": [
            {
                "name": block.name,
                "width": len(block.columns),
                "dtype": _dtype([block]).name,
                "label_trained": block.label_trained,
            }
            for block in table.blocks
        ],
        "folds": _folds(table),
        "group_source": table.group_source,
        "settings": table.settings | table.schema.to_settings(),
        "messages": [asdict(message) for message in table.messages],
    }
    writers[path.suffix.lower()](table, json.dumps(description, default=_json_setting), path)


def column_prefix(block: str, fold: str | None) -> str:
    """What a block's columns start with in a table. It survives the loss of the description."""
    return f"{block}:" if fold is None else f"{TRAINED}[{fold}] {block}:"


def _check(table: FeatureTable) -> None:
    names = [block.name for block in table.blocks]
    if len(set(names)) < len(names) or any(":" in name for name in names):
        raise ValueError(f"expected blocks with distinct names that hold no colon, got {names}")
    if not len(table):
        raise ValueError("expected at least one row")
    if table.label_trained and (table.folds is None or table.labels is None):
        raise ValueError("label-trained features need the folds and labels that made them")
    for block in table.blocks:
        shape: tuple[int, ...] = len(table), len(block.columns)
        if block.label_trained:
            shape = len(_folds(table)), *shape
        if block.values.shape != shape:
            raise ValueError(f"block {block.name!r} has shape {block.values.shape}, not {shape}")


def _folds(table: FeatureTable) -> list[str]:
    return [] if table.folds is None else np.unique(table.folds).astype(str).tolist()


def _json_setting(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else json_value(value)


def _dtype(blocks: list[FeatureBlock]) -> np.dtype:
    return np.result_type(np.float32, *(block.values.dtype for block in blocks))


def _row_arrays(table: FeatureTable) -> dict[str, np.ndarray]:
    return {
        name: table.rows[column].to_numpy(int if column == "slice" else str)
        for name, column in _WRITTEN.items()
        if column in table.rows
    }


def _pieces(count: int, width: int) -> Iterator[slice]:
    step = max(1, _PIECE // width)
    return (slice(start, start + step) for start in range(0, count, step))


def _write_npz(table: FeatureTable, description: str, path: Path) -> None:
    with atomic_path(path) as partial, zipfile.ZipFile(partial, "w") as archive:

        def save(name: str, array: Any) -> None:
            with archive.open(f"{name}.npy", "w") as file:
                np.lib.format.write_array(file, np.asarray(array), allow_pickle=False)

        for name, array in {DESCRIPTION: description, **_row_arrays(table)}.items():
            save(name, array)
        for suffix, trained in (("", False), ("_by_fold", True)):
            blocks = [block for block in table.blocks if block.label_trained == trained]
            if not blocks:
                continue
            columns = [str(column) for block in blocks for column in block.columns]
            save(f"columns{suffix}", columns)
            dtype, shape = _dtype(blocks), (*blocks[0].values.shape[:-1], len(columns))
            with archive.open(f"X{suffix}.npy", "w", force_zip64=True) as file:
                header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(file, header)
                for fold in np.ndindex(shape[:-2]):
                    for rows in _pieces(len(table), len(columns)):
                        piece = np.hstack([b.values[fold][rows] for b in blocks], dtype=dtype)
                        file.write(np.ascontiguousarray(piece).data)


def _frames(table: FeatureTable) -> Iterator[pd.DataFrame]:
    """The table a few rows at a time, with a column for each feature of each fold."""
    about = pd.DataFrame({_WRITTEN[name]: array for name, array in _row_arrays(table).items()})
    blocks = [flat for block in table.blocks for flat in _flattened(block, _folds(table))]
    for rows in _pieces(len(table), sum(len(block.columns) for block in blocks)):
        parts = [about.iloc[rows]]
        for block in blocks:
            values = np.asarray(block.values[rows], _dtype([block]))
            parts.append(pd.DataFrame(values, about.index[rows], block.columns, copy=False))
        yield pd.concat(parts, axis=1)


def _flattened(block: FeatureBlock, folds: list[str]) -> Iterator[FeatureBlock]:
    """Each of the block's matrices, under the names that its columns have in a table."""
    matrices: dict[Any, np.ndarray] = {None: block.values}
    if block.label_trained:
        matrices = dict(zip(folds, block.values, strict=True))
    for fold, matrix in matrices.items():
        columns = [f"{column_prefix(block.name, fold)}{column}" for column in block.columns]
        yield FeatureBlock(block.name, columns, matrix)


def _write_parquet(table: FeatureTable, description: str, path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    pieces = (pa.Table.from_pandas(frame, preserve_index=False) for frame in _frames(table))
    first = next(pieces)
    schema = first.schema.with_metadata({DESCRIPTION: description})
    with (
        atomic_path(path) as partial,
        pq.ParquetWriter(
            partial, schema, use_dictionary=False, write_statistics=False, write_page_checksum=True
        ) as writer,
    ):
        writer.write_table(first)
        for piece in pieces:
            writer.write_table(piece)


def _write_csv(table: FeatureTable, description: str, path: Path) -> None:
    """The description is the very last cell, so a file that was cut off lacks it."""

    def described(frame: pd.DataFrame) -> pd.DataFrame:
        cells = [description if row == len(table) - 1 else "" for row in frame.index]
        return pd.concat([frame, pd.Series(cells, frame.index, name=DESCRIPTION)], axis=1)

    write_csv(map(described, _frames(table)), path)
