"""Reading tables as people save them, and writing CSV that a spreadsheet will not run."""

import csv
import os
import re
import warnings
import zipfile
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
from pandas.api.types import is_numeric_dtype

from featurekit._core.cells import EMPTY, NUMBER, as_text, as_texts, with_decimal_commas
from featurekit._core.expansion import MARKUP, check_archive, check_expansion, limit
from featurekit._core.files import atomic_path, decoding
from featurekit._core.notes import note
from featurekit._core.text import listing

_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xls", ".ods")
NameTest = Callable[[str], bool]
Source: TypeAlias = Path | pd.DataFrame
Given: TypeAlias = str | os.PathLike[str] | pd.DataFrame
Tables: TypeAlias = Given | Iterable[Given]

_NA = [spelled for word in EMPTY for spelled in (word, word.upper())] + ["NaN"]
_HEAD = 50  # The header is among this many rows.
_CELL = 16  # The bytes that a cell takes in memory, filled or not.
# Text that a spreadsheet would evaluate gets an apostrophe. So does text that looks as if it had
# been given one, which makes the escape reversible.
_FORMULA = re.compile(r"'*[\s=+\-@]")
_MERGED = re.compile(rb"mergeCell\s+ref=[\"']([A-Z]+\d+:[A-Z]+\d+)")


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


def as_source(source: Given) -> Source:
    return source if isinstance(source, pd.DataFrame) else Path(source).expanduser()


def as_sources(sources: Tables) -> list[Source]:
    """One source or several, as a list."""
    if isinstance(sources, str | os.PathLike | pd.DataFrame):
        return [as_source(sources)]
    return [as_source(source) for source in sources]


def is_table(source: Source) -> bool:
    """Whether this is something for `read_table`."""
    if isinstance(source, pd.DataFrame):
        return True
    return source.suffix.lower() in _SUFFIXES and not source.is_dir()


def title_of(source: Source) -> str:
    """What a message calls a file or a DataFrame."""
    return "the DataFrame" if isinstance(source, pd.DataFrame) else str(source)


def read_table(path: Source, is_name: NameTest, is_text: NameTest = lambda _: True) -> pd.DataFrame:
    """Read a CSV or xlsx file, indexed by row as a spreadsheet counts, less titles and blank rows.

    The header is the first row, under any separator or on any visible sheet, with the most cells
    for which ``is_name`` holds. Columns whose name ``is_text`` stay text; pass the others to
    `as_numbers`. A DataFrame is read as if it had been saved, with any index that has a name or
    holds text.
    """
    if isinstance(path, pd.DataFrame):
        return _read_frame(path, is_text)
    if path.suffix.lower() in (".xls", ".ods"):
        raise ValueError(f"{path} is in a format that cannot be read: save it as .xlsx or CSV")
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        header, body = _read_workbook(path, is_name)
    else:
        header, body = _read_text(path, is_name, is_text)
    for at, dtype in enumerate(body.dtypes):
        if not is_numeric_dtype(dtype) or (at < len(header) and is_text(header[at])):
            body[at] = as_texts(body[at]).map(_unescape)
    filled = body.apply(lambda c: c.notna() if is_numeric_dtype(c) else c.str.strip() != "")
    if (beyond := filled.iloc[:, len(header) :].any(axis=1)).any():
        row = beyond.idxmax()
        raise ValueError(
            f"{path}, row {row}: {filled.loc[row][::-1].idxmax() + 1} cells, but the header has "
            f"{len(header)}. Name every column, and quote a cell that holds the separator"
        )
    body = body.loc[filled.any(axis=1)].iloc[:, : len(header)].set_axis(header, axis=1)
    # Files joined end to end repeat the header.
    alike = body[as_texts(body.iloc[:, 0]) == header[0]].astype(object)
    body = body.drop(alike.index[(alike.map(as_text) == header).all(axis=1)])
    if body.empty:
        is_values = len(header) > 2 * len(set(header))  # As a last row of labels would be.
        hint = ". The table seems transposed: give each patient a row" if is_values else ""
        raise ValueError(f"{path} has no rows below its header{hint}")
    return body


def _escape(cell: Any) -> Any:
    if isinstance(cell, os.PathLike):
        cell = os.fspath(cell)
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _unescape(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and _FORMULA.match(cell) else cell


def _read_frame(frame: pd.DataFrame, is_text: NameTest) -> pd.DataFrame:
    names = ["_".join(map(str, n)) if isinstance(n, tuple) else str(n) for n in frame.columns]
    frame, index = frame.set_axis(names, axis=1).copy(), frame.index
    if (any(index.names) or not is_numeric_dtype(index)) and not set(index.names) <= set(names):
        frame = frame.reset_index(allow_duplicates=True).rename(columns=str)
    frame = frame.set_axis(range(1, len(frame) + 1)).dropna(how="all")
    if frame.empty:
        raise ValueError("the DataFrame has no rows")
    for at, (name, cells) in enumerate(frame.items()):
        if is_text(name) or not is_numeric_dtype(cells):
            frame.isetitem(at, as_texts(cells))
    return frame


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

            def parse(text: Iterable[int], decimal: str = ".") -> pd.DataFrame:
                file.seek(0)
                dtypes = dict.fromkeys(text, str)
                body = pd.read_csv(
                    file,
                    sep=separator,
                    decimal=decimal,
                    skiprows=row,
                    names=range(width),
                    dtype=dtypes,
                    keep_default_na=False,
                    na_values={at: [""] if at in dtypes else _NA for at in range(width)},
                    skip_blank_lines=False,
                    skipinitialspace=True,
                )
                return body.set_axis(range(row + 1, row + 1 + len(body)))

            body = parse(at for at, name in enumerate(header) if is_text(name))
        unnamed = [at for at, name in enumerate(header) if not is_name(name)]
        unread = body[unnamed].select_dtypes(exclude=["number", "bool"])
        if any(as_texts(cells).str.contains(r"^\W*[\d.]*,\d").any() for _, cells in unread.items()):
            written = parse(unnamed)[unnamed].set_axis([header[at] for at in unnamed], axis=1)
            try:
                commas = [unnamed[at] for at in with_decimal_commas(written, separator)]
            except ValueError as error:
                raise ValueError(f"{path}: {error}") from None
            numbers = parse((), decimal=",")[commas]
            body = pd.concat([body.drop(columns=commas), numbers], axis=1).sort_index(axis=1)
    return header, body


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
    if others := [repr(other) for other, rows in sheets.items() if rows and other != name]:
        note(f"Of a workbook, the sheet {name!r} was read, and not {listing(others)}.", path)
    return header, pd.DataFrame.from_dict(sheets[name], orient="index").loc[row + 1 :]


def _read_sheets(path: Path) -> dict[str, dict[int, list[str]]]:
    """Each visible sheet's rows by their numbers, as text, without blank rows and columns."""
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        check_archive(archive, limit(path, MARKUP))
    sheets, size, most = {}, 0, limit(path)
    options = {"read_only": True, "data_only": True, "keep_links": False}
    with closing(openpyxl.load_workbook(path, **options)) as book:
        for sheet in (each for each in book.worksheets if each.sheet_state == "visible"):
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
            _fill_merged(rows, columns, sheet)
            sheets[sheet.title] = {
                number: [filled.get(at, "") for at in columns] for number, filled in rows.items()
            }
    return sheets


def _fill_merged(rows: dict[int, dict[int, str]], columns: list[int], sheet: Any) -> None:
    """Give a cell that is merged over several rows to each of them.

    A number also goes to each of its columns. Text does not: that is how titles are written.
    openpyxl lists such cells only where it loads a sheet whole, however large it claims to be.
    """
    from openpyxl.utils import range_boundaries

    with sheet._get_source() as source:
        merged = set(_MERGED.findall(source.read()))
    numbers = list(rows)
    for column, first, end, last in (range_boundaries(cells.decode()) for cells in merged):
        if text := rows.get(first, {}).get(column - 1):
            stop = end if re.fullmatch(NUMBER, text) else column
            across = columns[bisect_left(columns, column - 1) : bisect_left(columns, stop)]
            for number in numbers[bisect_left(numbers, first) : bisect_right(numbers, last)]:
                rows[number] |= dict.fromkeys(across, text)
