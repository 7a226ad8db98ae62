"""Each kind of feature file, ours or anyone's, taken apart into the same pieces."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import nan
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from featurekit.datasets._columns import listing, plain
from featurekit.datasets._features.write import DESCRIPTION, FORMAT
from featurekit.tables import TABLE_SUFFIXES, Table, open_table

IsAbout = Callable[[str], bool]  # Whether a column of this name is about the row, not a feature.

_MISSING = {"", "na", "nan", "null", "none", "inf", "infinity"}
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


@dataclass
class Contents:
    """A file's columns, before they are given a meaning."""

    rows: np.ndarray  # As the user would count them.
    about: list[tuple[str, np.ndarray]]  # Columns of text that are no features.
    names: list[str]
    values: np.ndarray  # (n, len(names)), NaN where a cell is no number.
    description: dict[str, Any] | None = None  # None in a file that is not ours.
    # For each column with cells that are not numbers: the first one's row index and text.
    texts: dict[int, tuple[int, str]] = field(default_factory=dict)
    # In an .npz file of ours: the columns and values of the blocks, by whether label-trained.
    stacks: dict[bool, tuple[list[str], np.ndarray]] = field(default_factory=dict)


def read_contents(path: Path, is_about: IsAbout, is_name: Callable[[str], bool]) -> Contents:
    """Read a feature file by its suffix. ``is_name`` finds a table's header."""
    suffix = path.suffix.lower()
    if suffix == ".npz":
        return _npz(path, is_about)
    if suffix in (".parquet", ".pq"):
        return _parquet(path, is_about)
    if suffix in TABLE_SUFFIXES:
        return _table(open_table(path, is_name), path, is_about)
    raise ValueError(f"{path} is no feature file: expected .npz, .parquet, .csv or .xlsx")


@contextmanager
def _decoding(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # From zipfile, zlib, NumPy or Arrow.
        raise ValueError(f"{path} is cut off, damaged or not {kind} ({error})") from None


def _description(text: str | bytes, path: Path) -> dict[str, Any]:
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


def _text(values: Iterable[object]) -> np.ndarray:
    """Labels and ids that were saved as numbers or bytes. 1.0 is ``1``."""

    def spelled(value: object) -> str:
        if pd.isna(value):
            return ""
        if isinstance(value, bytes):
            return value.decode()
        return str(int(value) if isinstance(value, float) and value.is_integer() else value)

    return np.array([spelled(value) for value in values], str)


def _npz(path: Path, is_about: IsAbout) -> Contents:
    with (
        path.open("rb") as file,
        _decoding(path, "an .npz file"),
        np.lib.npyio.NpzFile(file, allow_pickle=False) as archive,
    ):
        arrays, pickled = {}, []
        for name in archive:
            try:
                arrays[name] = np.asarray(archive[name])
            except ValueError as error:
                if "allow_pickle" not in str(error):
                    raise
                pickled.append(name)
    if pickled:
        raise ValueError(
            f"{path} holds {listing(pickled)} as pickled objects, which are not safe to load: "
            "save text with .astype(str)"
        )
    description = (
        _description(str(arrays.pop(DESCRIPTION)), path) if DESCRIPTION in arrays else None
    )
    stacks = {}
    if "X_by_fold" in arrays:
        if description is None:
            raise ValueError(f"{path} holds label-trained features, but has lost their description")
        stacks[True] = arrays.pop("columns_by_fold").tolist(), arrays.pop("X_by_fold")
        arrays.setdefault("X", np.empty((stacks[True][1].shape[1], 0), np.float32))
    values = next((arrays[n] for n in arrays if plain(n) in ("x", "features")), None)
    if values is None or values.ndim != 2 or values.dtype.kind not in "biuf" or not len(values):
        found = listing(f"{name} {array.shape}" for name, array in arrays.items())
        raise ValueError(f"{path} has no numeric matrix X of shape (n, p). It holds: {found}")
    columns = next((arrays[n] for n in arrays if plain(n) in ("columns", "featurenames")), None)
    names = [f"x{at}" for at in range(values.shape[1])] if columns is None else columns.tolist()
    if len(names) != values.shape[1]:
        raise ValueError(f"{path} names {len(names)} columns, but X has {values.shape[1]}")
    about = []
    for name, array in arrays.items():
        if is_about(name):
            if array.shape not in ((len(values),), (len(values), 1)):
                raise ValueError(
                    f"{path}: {name} has shape {array.shape}, not one entry for each of "
                    f"{len(values)} rows"
                )
            about.append((name, _text(array.ravel().tolist())))
    names = _text(names).tolist()
    if description is None and any(inside := [is_about(name) for name in names]):
        about += [(names[at], _text(values[:, at].tolist())) for at in np.flatnonzero(inside)]
        values = values[:, ~np.array(inside)]
        names = [name for name in names if not is_about(name)]
    values = values.astype(np.result_type(values, np.float32), copy=False)
    stacks[False] = names, values
    return Contents(np.arange(len(values)) + 1, about, names, values, description, stacks=stacks)


def _parquet(path: Path, is_about: IsAbout) -> Contents:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with path.open("rb") as file, _decoding(path, "a Parquet file"):
        table = pq.ParquetFile(file, page_checksum_verification=True).read()
    if not len(table):
        raise ValueError(f"{path} has no rows")
    text = (table.schema.metadata or {}).get(DESCRIPTION.encode())
    description = None if text is None else _description(text, path)
    rows, numbers = np.arange(len(table)) + 1, _Numbers(path)
    about, columns = [], []
    names: list[str] = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        if is_about(name):
            about.append((name, _text(column.to_pylist())))
            continue
        if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
            columns.append(column.to_numpy())
        elif pa.types.is_nested(column.type):
            raise ValueError(f"{path}: the column {name!r} holds lists: give each value a column")
        else:
            cells = _text(column.to_pylist()).tolist()
            columns.append([numbers.parse(cell, at, len(names)) for at, cell in enumerate(cells)])
        names.append(name)
    numbers.check(rows, names)
    values = np.column_stack([np.empty((len(table), 0), np.float32), *columns])
    return Contents(rows, about, names, values, description, numbers.texts)


def _table(table: Table, path: Path, is_about: IsAbout) -> Contents:
    header, numbers = table.header, _Numbers(path)
    ours = DESCRIPTION in header
    texts = [at for at, name in enumerate(header) if is_about(name)]
    features = [at for at, name in enumerate(header) if not is_about(name)]
    rows, about, values = [], [], []
    for index, (number, cells) in enumerate(table.rows):
        rows.append(number)
        about.append([cells[at] for at in texts])
        values.append(numbers.parse_row([cells[at] for at in features], index))
    names = [header[at] if ours else header[at].strip() for at in features]
    numbers.check(np.array(rows), names)
    columns = [(header[at], [row[n] for row in about]) for n, at in enumerate(texts)]
    description = _description(max(dict(columns)[DESCRIPTION]), path) if ours else None
    arrays = [(name, np.array(cells, str)) for name, cells in columns if name != DESCRIPTION]
    return Contents(np.array(rows), arrays, names, np.array(values), description, numbers.texts)


class _Numbers:
    """Reads cells of text as numbers, with a decimal point or a decimal comma."""

    def __init__(self, path: Path) -> None:
        self.texts: dict[int, tuple[int, str]] = {}
        self._path = path
        self._has_point = False
        self._comma: tuple[int, int, str] | None = None
        self._comma_is_decimal = False

    def parse_row(self, cells: list[str], row: int) -> np.ndarray:
        line = "".join(cells)
        if "_" not in line:
            try:
                values = np.array(cells, float)
            except ValueError:
                pass
            else:
                self._has_point |= "." in line
                return values
        return np.array([self.parse(cell, row, column) for column, cell in enumerate(cells)])

    def parse(self, cell: str, row: int, column: int) -> float:
        cell = cell.strip()
        try:
            # Python would read 1_2 as 12.
            value = float(cell.replace(",", ".").replace("−", "-").replace("_", "?"))
        except ValueError:
            if cell.lower() in ("true", "false"):
                return float(cell.lower() == "true")
            if plain(cell) not in _MISSING:
                self.texts.setdefault(column, (row, cell))
            return nan
        self._has_point |= "." in cell
        if "," in cell:
            self._comma = self._comma or (row, column, cell)
            self._comma_is_decimal |= not _MAYBE_THOUSANDS.fullmatch(cell)
        return value

    def check(self, rows: np.ndarray, names: list[str]) -> None:
        if self._comma and (self._has_point or not self._comma_is_decimal):
            row, column, cell = self._comma
            raise ValueError(
                f"{self._path}, column {names[column]!r}, row {rows[row]}: the comma in {cell!r} "
                "could mark decimals or thousands. Save the table with one decimal mark "
                "throughout, and no thousands separator"
            )
