"""Reading tables as people save them, and writing CSV that a spreadsheet will not run."""

from __future__ import annotations

import csv
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pandas as pd

from featurekit._core.files import atomic_path

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xls", ".ods")
Row = tuple[int, list[str]]

_HEAD = 50  # The header is among this many rows.
# Text that a spreadsheet would evaluate gets an apostrophe. So does text that looks as if it had
# been given one, which makes the escape reversible.
_FORMULA = re.compile(r"'*[\s=+\-@]")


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
                if not pd.api.types.is_numeric_dtype(dtype):
                    piece.isetitem(column, piece.iloc[:, column].astype(object).map(_escape))
            piece.to_csv(file, index=False, header=number == 0, lineterminator="\r\n")


def read_csv(path: str | os.PathLike[str], *, numeric: Iterable[str] = ()) -> pd.DataFrame:
    """Read back what `write_csv` wrote. All but the ``numeric`` columns are text, like ``007``."""
    (_, header), *rows = _csv_rows(Path(path), lambda lines: ",")
    frame = pd.DataFrame([cells for _, cells in rows], columns=header, dtype=str)
    return frame.assign(**{name: pd.to_numeric(frame[name]) for name in numeric})


@dataclass(frozen=True)
class Table:
    """A header, and one pass over the rows below it.

    A row is its number as a spreadsheet shows it, and one text cell for each name in the header.
    """

    header: list[str]
    rows: Iterator[Row]


def open_table(path: str | os.PathLike[str], is_name: Callable[[str], bool]) -> Table:
    """Open a CSV or xlsx file, whatever its separator, passing over titles and blank rows.

    The header is the first row, on any sheet, with the most cells for which ``is_name`` holds.
    """
    path = Path(path)
    if path.suffix.lower() in (".xls", ".ods"):
        raise ValueError(f"{path} is in a format that cannot be read: save it as .xlsx or CSV")
    is_workbook = path.suffix.lower() in (".xlsx", ".xlsm")
    candidates = []
    for sheet in (
        _sheets(path)
        if is_workbook
        else [_csv_rows(path, lambda lines: _separator(lines, is_name))]
    ):
        rows = (row for row in sheet if any(map(str.strip, row[1])))
        head = list(islice(rows, _HEAD))
        widths = [sum(bool(cell.strip()) for cell in cells) for _, cells in head]
        for at, (_, cells) in enumerate(head):
            # A header may lack one name, that of a row index.
            score = sum(map(is_name, set(cells))), widths[at] >= max(2, max(widths) - 1)
            candidates.append((score, cells, head[at + 1 :], rows))
    if not candidates:
        raise ValueError(f"{path} is empty")
    _, header, below, rest = max(candidates, key=lambda candidate: candidate[0])
    if not below:
        raise ValueError(f"{path} has no rows below its header")
    return Table(header, _fitted(chain(below, rest), header, path))


def _escape(cell: Any) -> Any:
    if isinstance(cell, os.PathLike):
        cell = os.fspath(cell)
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _unescaped(cells: list[str]) -> list[str]:
    return [cell[1:] if cell[:1] == "'" and _FORMULA.match(cell) else cell for cell in cells]


def _fitted(rows: Iterable[Row], header: list[str], path: Path) -> Iterator[Row]:
    width = len(header)
    for number, cells in rows:
        if any(map(str.strip, cells[width:])):
            raise ValueError(
                f"{path}, row {number}: {len(cells)} cells, but the header has {width}. "
                "Name every column, and put quotes around a cell that holds the separator"
            )
        if cells != header:  # Files joined end to end repeat it.
            yield number, cells[:width] + [""] * (width - len(cells))


def _csv_rows(path: Path, separator: Callable[[list[str]], str]) -> Iterator[Row]:
    number = 0
    with path.open(encoding="utf-8-sig", newline="") as file:
        try:
            head = list(islice(file, _HEAD))
            reader = csv.reader(
                chain(head, file, ['""']), delimiter=separator(head), skipinitialspace=True
            )
            # The line added at the end is a row of its own unless an open quote swallows it.
            cells = next(reader)
            for number, following in enumerate(reader, 1):
                if cells:
                    yield number, _unescaped(cells)
                cells = following
            if cells != [""]:
                raise csv.Error("a quote is never closed")
        except UnicodeDecodeError:
            raise ValueError(f"{path} is not UTF-8 text: save it as 'CSV UTF-8' or .xlsx") from None
        except csv.Error as error:
            raise ValueError(f"{path} is cut off or damaged at row {number + 1}: {error}") from None


def _separator(lines: list[str], is_name: Callable[[str], bool]) -> str:
    """The one that reveals the most column names, and then the most lines of equal width."""

    def merit(separator: str) -> tuple[int, int, bool]:
        rows = [line.split(separator) for line in lines]
        widths = Counter(len(cells) for cells in rows if len(cells) > 1)
        names = max((sum(map(is_name, set(cells))) for cells in rows), default=0)
        # Commas may be decimal marks, so they win a tie only where nothing else is there.
        return names, max(widths.values(), default=0), bool(widths) != (separator == ",")

    return max(",;\t|", key=merit)


def _sheets(path: Path) -> list[Iterator[Row]]:
    with path.open("rb") as file:
        try:
            book = pd.read_excel(
                file, None, header=None, dtype=object, na_filter=False, engine="openpyxl"
            )
        except Exception as error:  # From zipfile, the XML parser or openpyxl.
            raise ValueError(f"{path} is cut off, or not an .xlsx workbook ({error})") from None
    return [
        enumerate((_unescaped(["" if pd.isna(c) else str(c) for c in row]) for row in cells), 1)
        for cells in (sheet.to_numpy() for sheet in book.values())
    ]
