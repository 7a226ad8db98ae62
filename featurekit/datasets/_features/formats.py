"""Each kind of feature file, ours or anyone's, as one DataFrame and perhaps a description."""

import json
import math
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from featurekit._core.cells import as_text
from featurekit._core.expansion import check_archive, check_expansion, limit
from featurekit._core.files import decoding
from featurekit._core.messages import Message
from featurekit._core.text import listing
from featurekit.datasets._columns.names import name_key
from featurekit.datasets._columns.options import TableOptions
from featurekit.datasets._features.write import DESCRIPTION, FORMAT, column_prefix
from featurekit.tables import NameTest, Source, is_table, read_table, title_of

Description = dict[str, Any]  # Empty for a file that is not ours.
_ROW, _COLUMN = 100, 1000  # The bytes that each takes in a table, beside its values.


def read_file(
    path: Source, options: TableOptions, is_text: NameTest
) -> tuple[pd.DataFrame, Description]:
    """Read a feature file by its suffix, indexed by row as the user would count."""
    if is_table(path):
        header_row = options.header_row_of(path)
        table = read_table(
            path, options.is_name, is_text, header_row=header_row, decimal=options.decimal
        )
        if DESCRIPTION not in table:
            return table, {}
        return table, _description(table.pop(DESCRIPTION).max(), title_of(path))
    suffix = path.suffix.lower()
    if suffix not in (".npz", ".parquet", ".pq"):
        raise ValueError(f"{path} is no feature file: expected .npz, .parquet, .csv or .xlsx")
    table, description = _read_npz(path, is_text) if suffix == ".npz" else _read_parquet(path)
    if not len(table):
        raise ValueError(f"{path} has no rows")
    return table.set_axis(table.index + 1), description


def stored_messages(description: Description, settings: dict[str, Any]) -> list[Message]:
    """The messages in a file of ours. Those of an older file are taken out of its ``settings``."""
    messages = [Message(**fields) for fields in description.get("messages", [])]
    messages += [Message("stored_note", "note", text) for text in settings.pop("assumed", [])]
    if "misses" in settings:
        messages.append(Message("points_miss", "warning", settings.pop("misses")))
    if "label_columns" in settings:
        names = listing(map(repr, settings.pop("label_columns")))
        text = f"These columns are the label under another name, and were left out: {names}."
        messages.append(Message("label_columns", "warning", text))
    n_left_out = sum(join["left_out"] for join in settings.pop("joins", []))
    if n_left_out:
        text = f"Left out, since a joined table gave them no label, fold or split: {n_left_out}."
        messages.append(Message("join_left_out", "note", text, count=n_left_out))
    return messages


def _description(text: str | bytes, path: object) -> Description:
    try:
        description = json.loads(text)
        version = description["format"]
    except (ValueError, TypeError, KeyError):
        raise ValueError(f"{path} is cut off: the description of its features is missing") from None
    if version != FORMAT:
        raise ValueError(
            f"{path} is in feature format {version}, and this featurekit reads format {FORMAT}: "
            "upgrade featurekit"
        )
    return description


def _read_parquet(path: Path) -> tuple[pd.DataFrame, Description]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with path.open("rb") as file, decoding(path, "a Parquet file"):
        parquet = pq.ParquetFile(file, page_checksum_verification=True)
        _check_parquet(parquet, limit(path))
        table = parquet.read()
    nested = [field.name for field in table.schema if pa.types.is_nested(field.type)]
    if nested:
        raise ValueError(f"{path}: the column {nested[0]!r} holds lists: give each value a column")
    text = (table.schema.metadata or {}).get(DESCRIPTION.encode())
    frame = table.to_pandas(ignore_metadata=True, integer_object_nulls=True)
    return frame, {} if text is None else _description(text, path)


def _check_parquet(parquet: Any, most: int) -> None:
    """Parquet stores a repeated value once, so count the values as well as the bytes."""
    groups = [parquet.metadata.row_group(at) for at in range(parquet.num_row_groups)]
    chunks = [group.column(at) for group in groups for at in range(group.num_columns)]
    check_expansion(sum(chunk.total_uncompressed_size for chunk in chunks), most)
    size = _ROW * sum(group.num_rows for group in groups)
    size += sum(c.num_values * (4 if c.physical_type == "FLOAT" else 8) for c in chunks)
    check_expansion(size, most)
    # The length of text is not declared.
    text = [column.path for column in parquet.schema if column.physical_type.endswith("BYTE_ARRAY")]
    if not text:
        return
    for batch in parquet.iter_batches(1024, columns=text, use_threads=False):
        for cells in batch.columns:
            decoded = cells.dictionary_decode() if hasattr(cells, "indices") else cells
            size += decoded.nbytes
            check_expansion(size, most)


def _check_npz(archive: zipfile.ZipFile, most: int) -> None:
    """Count each array as its header declares it, and as at least float32, which it becomes."""
    check_archive(archive, most)
    npy, size = np.lib.format, 0
    for member in archive.infolist():
        with archive.open(member) as file:
            magic = file.read(npy.MAGIC_LEN)
            if magic.startswith(npy.MAGIC_PREFIX):
                is_first = magic == npy.magic(1, 0)
                read = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
                shape, _, dtype = read(file)
                size += math.prod(shape) * max(dtype.itemsize, 4)
                size += _ROW * sum(shape[:1]) + _COLUMN * sum(shape[1:])
                check_expansion(size, most)


def _read_npz(path: Path, is_text: NameTest) -> tuple[pd.DataFrame, Description]:
    kind = "an .npz file without pickled objects, which are unsafe: save text with .astype(str)"
    with path.open("rb") as file, decoding(path, kind):
        _check_npz(zipfile.ZipFile(file), limit(path))
        arrays = {name: np.asarray(a) for name, a in np.lib.npyio.NpzFile(file).items()}
    description = _description(str(arrays.pop(DESCRIPTION)), path) if DESCRIPTION in arrays else {}
    if description:
        with decoding(path, "as featurekit wrote it"):
            parts = _own_matrices(arrays, description)
    else:
        parts = [_foreign_matrix(arrays, path)]
    count = len(parts[0])
    for name in filter(is_text, arrays):
        shape = arrays[name].shape
        if shape not in ((count,), (count, 1)):
            raise ValueError(
                f"{path}: {name} has shape {shape}, not one entry for each of {count} rows"
            )
        parts.append(pd.DataFrame({name: arrays[name].ravel().tolist()}))
    return pd.concat(parts, axis=1), description


def _own_matrices(arrays: dict[str, np.ndarray], description: Description) -> list[pd.DataFrame]:
    """Each block, fold by fold, under the column names that it has in a table."""
    parts, starts = [], {"": 0, "_by_fold": 0}
    for block in description["blocks"]:
        suffix = "_by_fold" if block["label_trained"] else ""
        own = slice(starts[suffix], starts[suffix] + block["width"])
        starts[suffix] = own.stop
        values = arrays[f"X{suffix}"][..., own]
        if suffix and description["folds"] == sorted(description["folds"]):
            block["stacked"] = values  # To stack the folds again would double the memory.
        by_fold = zip(description["folds"], values, strict=True) if suffix else [(None, values)]
        for fold, matrix in by_fold:
            part = pd.DataFrame(matrix, columns=arrays[f"columns{suffix}"][own], copy=False)
            parts.append(part.add_prefix(column_prefix(block["name"], fold)))
    return parts


def _foreign_matrix(arrays: dict[str, np.ndarray], path: Path) -> pd.DataFrame:
    if "X_by_fold" in arrays:
        raise ValueError(f"{path} holds label-trained features, but has lost their description")
    by_key = {name_key(name): array for name, array in arrays.items()}
    values = by_key.get("x", by_key.get("features"))
    if values is None or values.ndim != 2 or values.dtype.kind not in "biuf":
        found = listing(f"{name} {array.shape}" for name, array in arrays.items())
        raise ValueError(f"{path} has no numeric matrix X of shape (n, p). It holds: {found}")
    numbered = [f"x{at}" for at in range(values.shape[1])]
    names = [as_text(name) for name in by_key.get("columns", by_key.get("featurenames", numbered))]
    if len(names) != values.shape[1]:
        raise ValueError(f"{path} names {len(names)} columns, but X has {values.shape[1]}")
    values = values.astype(np.result_type(values, np.float32), copy=False)
    return pd.DataFrame(values, columns=names, copy=False)
