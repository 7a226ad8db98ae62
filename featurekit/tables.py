"""Reading tables as people save them, and writing CSV that a spreadsheet will not run."""

import csv
import os
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from featurekit._core.expansion import MARKUP, check_expansion, limit, unpacked_size
from featurekit._core.files import atomic_path, decoding
from featurekit._core.text import listing

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xls", ".ods")
NameTest = Callable[[str], bool]

_HEAD = 50  # The header is among this many rows.
_CELL = 16  # The bytes that a cell takes in memory, filled or not.
# Text that a spreadsheet would evaluate gets an apostrophe. So does text that looks as if it had
# been given one, which makes the escape reversible.
_FORMULA = re.compile(r"'*[\s=+\-@]")
_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|inf|infinity)"
_MAYBE_THOUSANDS = r"[-+]?[1-9]\d{0,2},\d{3}"
# For each thousands separator, the numbers in which it can be nothing else: 1,234.5 and 1.234,5.
_THOUSANDS = {
    ",": r"[-+]?[1-9]\d{0,2}(?:(?:,\d{3})+\.\d+|(?:,\d{3}){2,})",
    ".": r"[-+]?[1-9]\d{0,2}(?:\.\d{3})+,\d+",
}
# pyradiomics writes some real numbers as complex ones: (0.78+0j).
_REAL_PART = rf"^\(({_NUMBER})[-+](?:0|[\d.]+e-[1-9]\d+)j\)$"
_EMPTY = {"", "na", "n/a", "#n/a", "nan", "null"}
_FEW_CODES = 20


def write_csv(frame: pd.DataFrame | Iterable[pd.DataFrame], path: str | os.PathLike[str]) -> None:
    """Write a table, or its consecutive pieces, atomically as UTF-8 CSV, without the index.

    Text that a spreadsheet would take for a formula, such as ``=1+1``, gets a leading apostrophe,
    in the header too. All of featurekit's readers take it off again.
    """
    pieces = [frame] if isinstance(frame, pd.DataFrame) else frame
    with atomic_path(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        for number, piece in enumerate(pieces):
            piece = piece.rename(columns=_escape)
            for column, dtype in enumerate(piece.dtypes):
                if not is_numeric_dtype(dtype):
                    piece.isetitem(column, piece.iloc[:, column].astype(object).map(_escape))
            piece.to_csv(file, index=False, header=number == 0, lineterminator="\r\n")


def read_csv(path: str | os.PathLike[str], *, numeric: Iterable[str] = ()) -> pd.DataFrame:
    """Read back what `write_csv` wrote. All but the ``numeric`` columns are text, like ``007``."""
    with decoding(path, "CSV in UTF-8"):
        frame = pd.read_csv(path, dtype=str, na_filter=False, encoding="utf-8-sig")
    frame = frame.rename(columns=_unescape).map(_unescape)
    return frame.assign(**{name: pd.to_numeric(frame[name]) for name in numeric})


def read_table(path: Path, is_name: NameTest, is_text: NameTest = lambda _: True) -> pd.DataFrame:
    """Read a CSV or xlsx file, indexed by row as a spreadsheet counts, less titles and blank rows.

    The header is the first row, under any separator or on any sheet, with the most cells for which
    ``is_name`` holds. Columns whose name ``is_text`` stay text; pass the others to `as_numbers`.
    """
    if path.suffix.lower() in (".xls", ".ods"):
        raise ValueError(f"{path} is in a format that cannot be read: save it as .xlsx or CSV")
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        header, body = _read_workbook(path, is_name)
    else:
        header, body = _read_text(path, is_name, is_text)
    for at in np.flatnonzero(~body.dtypes.map(is_numeric_dtype).astype(bool)):
        body[at] = body[at].map(as_text).map(_unescape)
    filled = body.apply(lambda c: c.notna() if is_numeric_dtype(c) else c.str.strip() != "")
    if (beyond := filled.iloc[:, len(header) :].any(axis=1)).any():
        row = beyond.idxmax()
        raise ValueError(
            f"{path}, row {row}: {filled.loc[row][::-1].idxmax() + 1} cells, but the header has "
            f"{len(header)}. Name every column, and quote a cell that holds the separator"
        )
    body = body.loc[filled.any(axis=1)].iloc[:, : len(header)].set_axis(header, axis=1)
    # Files joined end to end repeat the header.
    alike = body[body.iloc[:, 0].astype(object).map(as_text) == header[0]].astype(object)
    body = body.drop(alike.index[(alike.map(as_text) == header).all(axis=1)])
    if body.empty:
        is_values = len(header) > 2 * len(set(header))  # As a last row of labels would be.
        hint = ". The table seems transposed: give each patient a row" if is_values else ""
        raise ValueError(f"{path} has no rows below its header{hint}")
    return body


def as_text(cell: Any) -> str:
    """A label or id that was saved as a number or as bytes. 1.0 is ``1``, and NaN is empty."""
    if isinstance(cell, bytes):
        return cell.decode()
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return "" if pd.isna(cell) else str(cell)


def as_numbers(table: pd.DataFrame) -> pd.DataFrame:
    """The table as floats, with a decimal point or comma. A cell that is no number is NaN."""
    names, numbers = table.columns, table.set_axis(range(table.shape[1]), axis=1)
    text = numbers.select_dtypes(exclude=["number", "bool"])
    if not text.empty:
        cells = pd.concat(dict(text.items())).astype(str).fillna("").str.strip().str.lower()
        cells = cells.replace({"true": "1", "false": "0"}).str.replace("−", "-")
        cells = _without_thousands(cells.str.replace(_REAL_PART, r"\1", regex=True))
        cells = cells.where(cells.str.replace(",", ".").str.fullmatch(_NUMBER), "nan")
        commas = cells[cells.str.contains(",")]
        points = cells.str.contains(r"\.").any()
        if len(commas) and (points or commas.str.fullmatch(_MAYBE_THOUSANDS).all()):
            column, row = commas.index[0]
            raise ValueError(
                f"column {names[column]!r}, row {row}: the comma in {commas.iloc[0]!r} could mark "
                "decimals or thousands. Save the table with one decimal mark throughout, and no "
                "thousands separator"
            )
        numbers[text.columns] = cells.str.replace(",", ".").astype(float).unstack(0)
    is_exact = numbers.dtypes.astype(str).isin(["float32", "float64"]).all()
    return (numbers if is_exact else numbers.astype(float)).set_axis(names, axis=1)


def _without_thousands(cells: pd.Series) -> pd.Series:
    """Take the thousands separator out of each column in which some cell shows which it is."""
    for mark, pattern in _THOUSANDS.items():
        if (is_plain := cells.str.fullmatch(pattern)).any():
            in_column = is_plain.groupby(level=0).transform("any")
            is_whole = cells.str.fullmatch(rf"[-+]?[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+")
            cells = cells.mask(is_plain | (in_column & is_whole), cells.str.replace(mark, ""))
    return cells


def is_empty(cells: pd.Series) -> pd.Series:
    """Whether each cell is blank, or says so, as ``NA`` does. ``none`` and ``-`` are values."""
    return cells.astype(object).map(as_text).astype(str).str.strip().str.lower().isin(_EMPTY)


def as_categories(cells: pd.Series) -> pd.Series:
    """A column as text without case or stray spaces, in which an empty cell is NaN."""
    text = cells.astype(object).map(as_text).astype(str).str.strip().str.casefold()
    return text.str.replace(r"^(-?\d+)\.0+$", r"\1", regex=True).mask(is_empty(cells))


def as_measurements(cells: pd.Series) -> pd.Series:
    """A column as floats, in which an empty cell is NaN. Any other cell is refused."""
    numbers = as_numbers(cells.reset_index(drop=True).to_frame()).iloc[:, 0].set_axis(cells.index)
    if (wrong := ~np.isfinite(numbers) & ~is_empty(cells)).any():
        examples = listing((repr(as_text(cell)) for cell in cells[wrong].unique()), 3)
        raise ValueError(
            f"the column {cells.name!r} holds numbers, but also {examples}: make each such cell "
            "a number, or leave it empty"
        )
    return numbers.astype(float)


def as_variable(cells: pd.Series) -> pd.Series:
    """A clinical column as floats, or else with the dtype ``category``.

    Text among a few small whole numbers, as in the stages 1, 2 and 3a, makes them all categories.
    Among measurements it is refused, as are measurements with a unit.
    """
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return cells
    numbers = as_numbers(cells.reset_index(drop=True).to_frame()).iloc[:, 0]
    is_text = numbers.isna().to_numpy() & ~is_empty(cells)
    if is_text.any() and numbers.dropna().isin(range(_FEW_CODES)).all():
        text = as_categories(cells)
        if text[text.str.match(r"[-+<>~]?\d", na=False)].nunique() <= _FEW_CODES:
            return text.astype("category")
    return as_measurements(cells)


def _escape(cell: Any) -> Any:
    if isinstance(cell, os.PathLike):
        cell = os.fspath(cell)
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _unescape(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and _FORMULA.match(cell) else cell


def _find_header(
    readings: dict[Any, dict[int, list[str]]], is_name: NameTest, path: Path
) -> tuple[Any, int, list[str]]:
    """Of several readings of a file's rows, the one with the header; its row; and its names."""
    scores = {}
    for reading, rows in readings.items():
        head = dict(islice(rows.items(), _HEAD))
        widths = {row: sum(bool(cell.strip()) for cell in cells) for row, cells in head.items()}
        for row in filter(widths.get, head):
            is_full = widths[row] >= max(2, max(widths.values()) - 1)  # An index has no name.
            scores[reading, row] = sum(map(is_name, set(head[row]))), is_full
    if not scores:
        raise ValueError(f"{path} is empty")
    reading, row = max(scores, key=scores.__getitem__)
    return reading, row, [_unescape(name) for name in readings[reading][row]]


def _read_text(path: Path, is_name: NameTest, is_text: NameTest) -> tuple[list[str], pd.DataFrame]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        with decoding(path, "UTF-8 text: save it as 'CSV UTF-8' or .xlsx"):
            lines = list(islice(file, _HEAD))
            readings = {
                separator: dict(
                    enumerate(csv.reader(lines, delimiter=separator, skipinitialspace=True), 1)
                )
                for separator in ";\t|,"  # Commas may be decimal marks, so they lose a tie.
            }
        if all(len(cells) < 2 for rows in readings.values() for cells in rows.values()):
            _refuse_spaces(lines, is_name, path)
        separator, row, header = _find_header(readings, is_name, path)
        with (
            decoding(path, "a table in 'CSV UTF-8'"),
            warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning),
        ):
            widths = [line.count(separator) + 1 for line in (*lines, *file)]
            width = max(len(header), *widths)
            check_expansion(_CELL * width * len(widths), limit(path))

            def parse(dtype: Any) -> pd.DataFrame:
                file.seek(0)
                return pd.read_csv(
                    file,
                    sep=separator,
                    skiprows=row,
                    names=range(width),
                    dtype=dtype,
                    keep_default_na=False,
                    na_values=[""],
                    skip_blank_lines=False,
                    skipinitialspace=True,
                )

            text = [at for at, name in enumerate(header) if is_text(name)]
            body = parse(dict.fromkeys(text, str))
            # With decimal commas, `as_numbers` must see how every number was written.
            unread = body.drop(columns=text).select_dtypes(exclude=["number", "bool"])
            if any(c.astype(str).str.match(r"[-+−]?\d*,\d").any() for _, c in unread.items()):
                body = parse(str)
    return header, body.set_axis(range(row + 1, row + 1 + len(body)))


def _refuse_spaces(lines: list[str], is_name: NameTest, path: Path) -> None:
    """A space may as well lie inside a cell, so it is never taken for the separator."""
    header = next((line.strip() for line in lines if line.strip()), "")
    if not is_name(header) and any(map(is_name, header.split())):
        raise ValueError(
            f"{path}: its columns seem to be separated by spaces. Separate them by commas, "
            "semicolons or tabs"
        )


def _read_workbook(path: Path, is_name: NameTest) -> tuple[list[str], pd.DataFrame]:
    with decoding(path, "an .xlsx workbook"):
        sheets = _read_sheets(path)
    name, row, header = _find_header(sheets, is_name, path)
    return header, pd.DataFrame.from_dict(sheets[name], orient="index").loc[row + 1 :]


def _read_sheets(path: Path) -> dict[str, dict[int, list[str]]]:
    """Each sheet's rows by their numbers, as text, without blank rows and columns."""
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        check_expansion(unpacked_size(archive), limit(path, MARKUP))
    sheets, size, most = {}, 0, limit(path)
    options = {"read_only": True, "data_only": True, "keep_links": False}
    with closing(openpyxl.load_workbook(path, **options)) as book:
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # Or every row is as wide as the sheet claims to be.
            rows = {}
            for number, cells in enumerate(sheet.rows, 1):
                if filled := {
                    at: text
                    for at, cell in enumerate(cells)
                    if cell.value is not None
                    and cell.data_type != "e"  # An error, such as #DIV/0!
                    and (text := as_text(cell.value)).strip()
                }:
                    rows[number] = filled
                # The file holds no gap between cells, and a repeated text only once.
                size += _CELL * max(len(cells), 4) + sum(map(len, filled.values()))
                check_expansion(size, most)
            columns = sorted(set().union(*rows.values()))
            size += _CELL * len(rows) * len(columns)
            check_expansion(size, most)
            sheets[sheet.title] = {
                number: [filled.get(at, "") for at in columns] for number, filled in rows.items()
            }
    return sheets
