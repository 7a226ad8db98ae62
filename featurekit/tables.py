"""Reading tables as people save them, and writing CSV that a spreadsheet will not run."""

import csv
import os
import re
import warnings
import zipfile
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from math import inf
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
from pandas.api.types import is_numeric_dtype

from featurekit._core.cells import EMPTY, NUMBER, as_text, as_texts, read_decimals
from featurekit._core.expansion import MARKUP, check_archive, check_expansion, limit
from featurekit._core.files import atomic_path, decoding
from featurekit._core.messages import note
from featurekit._core.text import counted, listing, option

NameTest = Callable[[str], bool]
Source: TypeAlias = Path | pd.DataFrame
Given: TypeAlias = str | os.PathLike[str] | pd.DataFrame
Tables: TypeAlias = Given | Iterable[Given]
Rows: TypeAlias = dict[int, list[str]]  # Each row's cells, by its number in a spreadsheet.

_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xls", ".ods")
_SEPARATORS = ";\t|,"  # Commas may be decimal marks, so they come last, and lose a tie.
_NA = [spelled for word in EMPTY for spelled in (word, word.upper())] + ["NaN"]
_HEAD = 50  # The header is looked for among this many rows.
_CELL = 16  # The bytes that a cell takes in memory, filled or not.
# Text that a spreadsheet would evaluate gets an apostrophe. So does text that looks as if it had
# been given one, which makes the escape reversible.
_FORMULA = re.compile(r"'*[\s=+\-@]")
_MERGED = re.compile(rb"mergeCell\s+ref=[\"']([A-Z]+\d+:[A-Z]+\d+)")


@dataclass(frozen=True)
class _Cells:
    """A table as it was parsed, before its numbers are settled."""

    header: list[str]
    #: The rows below the header. Columns go by their place, and may outnumber the header's.
    body: pd.DataFrame
    #: Workbooks and DataFrames write numbers as a file with commas between its cells does.
    separator: str = ","
    #: The same as text, where a parsed number such as 2.345 may have meant thousands.
    as_written: pd.DataFrame | None = None


def write_csv(frame: pd.DataFrame | Iterable[pd.DataFrame], path: str | os.PathLike[str]) -> None:
    """Write a table as CSV in UTF-8, without its index. The file appears whole or not at all.

    Text that a spreadsheet would take for a formula, such as ``=1+1``, gets a leading apostrophe,
    in the header too. All of featurekit's readers take it off again.

    Parameters
    ----------
    frame : DataFrame, or iterable of DataFrames
        The table, or its consecutive pieces.
    path : path
        The file to write.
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
    """Read a file that `write_csv` wrote.

    Parameters
    ----------
    path : path
        The file.
    numeric : iterable of str
        The columns to read as numbers. All others stay text, so that ``007`` keeps its zeros.

    Returns
    -------
    DataFrame
        The table, without the apostrophes that protected its text.
    """
    with decoding(path, "CSV in UTF-8"):
        frame = pd.read_csv(path, dtype=str, na_filter=False, encoding="utf-8-sig")
    frame = frame.rename(columns=_unescape).map(_unescape)
    return frame.assign(**{name: pd.to_numeric(frame[name]) for name in numeric})


def as_source(source: Given) -> Source:
    """A DataFrame as it is, or a file's name as a Path with ``~`` expanded."""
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


def read_table(
    source: Source,
    is_sought: NameTest,
    is_text: NameTest = lambda _: True,
    *,
    header_row: int | None = None,
    decimal: str | None = None,
) -> pd.DataFrame:
    """Read a CSV file, a workbook or a DataFrame, without its title and blank rows.

    The header and the separator follow from which cells are filled, and never from what they say.

    Parameters
    ----------
    source : Path or DataFrame
        A DataFrame is read as if it had been saved, with any index that has a name, holds text or
        repeats.
    is_sought : callable
        Whether a column's name is one that the caller looks for. Such a column is never rewritten
        as numbers. Of a workbook, the sheet whose header has the most such names is read.
    is_text : callable
        Whether the column of that name must stay text. Pass the others to ``as_numbers``.
    header_row : int, optional
        A file's header, counted from 1. By default it is the first row that spans the table: one
        that fills more than half as many cells as the fullest row.
    decimal : {".", ","}, optional
        The decimal mark of numbers such as ``2,345``, which can be read in two ways.

    Returns
    -------
    DataFrame
        Indexed by row, as a spreadsheet counts.
    """
    if isinstance(source, pd.DataFrame):
        cells = _parse_frame(source)
    elif source.suffix.lower() in (".xls", ".ods"):
        raise ValueError(f"{source} is in a format that cannot be read: save it as .xlsx or CSV")
    elif source.suffix.lower() in (".xlsx", ".xlsm"):
        cells = _parse_workbook(source, is_sought, header_row)
    else:
        cells = _parse_text(source, is_sought, is_text, header_row, decimal)

    title, header = title_of(source), cells.header
    body = _with_numbers(cells, is_sought, decimal, title)
    for place, dtype in enumerate(body.dtypes):
        must_be_text = place < len(header) and is_text(header[place])
        if is_numeric_dtype(dtype) and not must_be_text:
            continue
        column = as_texts(body[place])
        if not isinstance(source, pd.DataFrame):
            column = column.map(_unescape)
        body[place] = column if must_be_text else column.mask(column.isin(_NA), "")

    body = _without_repeated_headers(_under_header(body, header, title), title)
    if body.empty:
        raise ValueError(f"{title} has no rows below its header")
    if not header[0].strip() and body.iloc[:, 0][_is_filled(body.iloc[:, 0])].duplicated().any():
        body.columns = ["Unnamed: 0", *header[1:]]  # It may be the patient, whom a user must name.
    return body


def _escape(cell: Any) -> Any:
    if isinstance(cell, os.PathLike):
        cell = os.fspath(cell)
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _unescape(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and _FORMULA.match(cell) else cell


def _with_numbers(
    cells: _Cells, is_sought: NameTest, decimal: str | None, title: str
) -> pd.DataFrame:
    """The body, with numbers in place of the columns whose decimal mark had to be settled."""
    written = cells.body if cells.as_written is None else cells.as_written
    text = _text_not_sought(written, cells.header, is_sought)
    if text.empty:
        return cells.body
    places = text.columns
    try:
        numbers = read_decimals(
            text.set_axis([cells.header[place] for place in places], axis=1),
            cells.separator,
            decimal,
        )
    except ValueError as error:
        raise ValueError(f"{title}: {error}") from None
    if numbers.empty:
        return cells.body
    numbers.columns = places[numbers.columns]
    return pd.concat([cells.body.drop(columns=numbers.columns), numbers], axis=1).sort_index(axis=1)


def _text_not_sought(body: pd.DataFrame, header: list[str], is_sought: NameTest) -> pd.DataFrame:
    """The columns that were not parsed as numbers, less those that the caller looks for."""
    dtypes = enumerate(body.dtypes.iloc[: len(header)])
    places = [place for place, dtype in dtypes if not is_numeric_dtype(dtype)]
    return body[[place for place in places if not is_sought(header[place])]]


def _under_header(body: pd.DataFrame, header: list[str], title: str) -> pd.DataFrame:
    """The rows that are not blank, under the header's names. A cell beyond them is refused."""
    is_filled = body.apply(_is_filled)
    is_too_long = is_filled.iloc[:, len(header) :].any(axis=1)
    if is_too_long.any():
        row = is_too_long.idxmax()
        length = is_filled.loc[row][::-1].idxmax() + 1
        raise ValueError(
            f"{title}, row {row}: {length} cells, but the header has {len(header)}. Name every "
            "column, and quote a cell that holds the separator. If the header is another row, give "
            + option("header_row")
        )
    return body.loc[is_filled.any(axis=1)].iloc[:, : len(header)].set_axis(header, axis=1)


def _is_filled(column: pd.Series) -> pd.Series:
    return column.notna() if is_numeric_dtype(column) else column.str.strip() != ""


def _without_repeated_headers(body: pd.DataFrame, title: str) -> pd.DataFrame:
    """Files that were joined end to end repeat their header."""
    header = list(body)
    starts_alike = as_texts(body.iloc[:, 0]) == header[0]
    if not starts_alike.any():
        return body
    suspects = body[starts_alike].astype(object)
    repeats = suspects.index[(suspects.map(as_text) == header).all(axis=1)]
    if len(repeats):
        text = f"Passed over, since they repeat the header: {counted(len(repeats), 'row')}."
        note("repeated_header", text, title)
    return body.drop(repeats)


def _count_filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _first_spanning_row(rows: Rows) -> int | None:
    """The first row that fills more than half as many cells as the fullest. None if none is."""
    counts = {row: _count_filled(cells) for row, cells in islice(rows.items(), _HEAD)}
    fullest = max(counts.values(), default=0)
    return next((row for row, count in counts.items() if count > fullest / 2), None)


def _find_header(rows: Rows, stated: int | None) -> int | None:
    """The header's row. None if that is blank."""
    if stated is None:
        return _first_spanning_row(rows)
    return stated if _count_filled(rows.get(stated, [])) else None


def _take_header(rows: Rows, stated: int | None, path: Path) -> tuple[int, list[str]]:
    """The header's row and its names. Rows that were passed over to find it are noted."""
    row = _find_header(rows, stated)
    if row is None and stated is None:
        raise ValueError(f"{path} is empty")
    if row is None:
        raise ValueError(f"{path} has nothing in row {stated}, which {option('header_row')} names")
    has_title = any(_count_filled(cells) for number, cells in rows.items() if number < row)
    if has_title and stated is None:
        text = f"A table's header is in row {row}. What stands above it was taken for a title."
        note("title_rows", text, path)
    return row, [_unescape(name) for name in rows[row]]


def _fit_of_separator(rows: Rows, header_row: int | None) -> float:
    """How well rows that were cut at one separator make a table.

    From the header down, each row counts for it if it has several cells and none beyond the header.
    Any other row counts against it.
    """
    header_row = _find_header(rows, header_row)
    if header_row is None or len(rows[header_row]) < 2:
        return -inf
    width, fit = len(rows[header_row]), 0
    for row, cells in rows.items():
        if row >= header_row and _count_filled(cells):
            fit += 1 if len(cells) > 1 and not _count_filled(cells[width:]) else -1
    return fit


def _split_lines(lines: list[str], header_row: int | None) -> tuple[str, Rows]:
    """The separator that makes the best table of a file's first lines, and their cells."""
    readings = {
        separator: dict(enumerate(csv.reader(lines, delimiter=separator, skipinitialspace=True), 1))
        for separator in _SEPARATORS
    }
    fits = {separator: _fit_of_separator(rows, header_row) for separator, rows in readings.items()}
    best = max(fits, key=fits.__getitem__)
    separator = best if fits[best] > -inf else ","  # A single column has none.
    return separator, readings[separator]


def _parse_frame(frame: pd.DataFrame) -> _Cells:
    names = ["_".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in frame]
    frame, index = frame.set_axis(names, axis=1).copy(), frame.index
    index_is_data = any(index.names) or not is_numeric_dtype(index) or index.has_duplicates
    if index_is_data and not set(index.names) <= set(names):
        frame = frame.reset_index(allow_duplicates=True)
    if frame.empty:
        raise ValueError("the DataFrame has no rows")
    body = frame.set_axis(range(1, len(frame) + 1)).set_axis(range(frame.shape[1]), axis=1)
    return _Cells([str(name) for name in frame], body)


def _parse_text(
    path: Path, is_sought: NameTest, is_text: NameTest, header_row: int | None, decimal: str | None
) -> _Cells:
    with path.open(encoding="utf-8-sig", newline="") as file:
        with decoding(path, "UTF-8 text: save it as 'CSV UTF-8' or .xlsx"):
            lines = list(islice(file, _HEAD + (header_row or 0)))
            separator, rows = _split_lines(lines, header_row)
        row, header = _take_header(rows, header_row, path)
        _check_not_spaced(header, is_sought, path)
        with (
            decoding(path, "a table in 'CSV UTF-8'"),
            warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning),
        ):
            widths = [line.count(separator) + 1 for line in (*lines, *file)]
            width = max(len(header), *widths)
            check_expansion(_CELL * width * len(widths), limit(path))

            def parse(text_places: Iterable[int]) -> pd.DataFrame:
                file.seek(0)
                dtypes = dict.fromkeys(text_places, str)
                body = pd.read_csv(
                    file,
                    sep=separator,
                    skiprows=row,
                    names=range(width),
                    dtype=dtypes,
                    keep_default_na=False,
                    na_values={place: [""] if place in dtypes else _NA for place in range(width)},
                    skip_blank_lines=False,
                    skipinitialspace=True,
                )
                return body.set_axis(range(row + 1, row + 1 + len(body)))

            body = parse(place for place, name in enumerate(header) if is_text(name))
            may_have_thousands = separator != "," and (
                decimal == "," or _has_commas_in_numbers(_text_not_sought(body, header, is_sought))
            )
            as_written = parse(range(width)) if may_have_thousands else None
    return _Cells(header, body, separator, as_written)


def _has_commas_in_numbers(text: pd.DataFrame) -> bool:
    return any(as_texts(cells).str.contains(r"^\W*[\d.]*,\d").any() for _, cells in text.items())


def _check_not_spaced(header: list[str], is_sought: NameTest, path: Path) -> None:
    """A space may as well lie inside a cell, so it is never taken for the separator."""
    if len(header) == 1 and not is_sought(header[0]) and any(map(is_sought, header[0].split())):
        raise ValueError(
            f"{path}: its columns seem to be separated by spaces. Separate them by commas, "
            "semicolons or tabs"
        )


def _parse_workbook(path: Path, is_sought: NameTest, header_row: int | None) -> _Cells:
    with decoding(path, "an .xlsx workbook"):
        sheets = {name: rows for name, rows in _read_sheets(path).items() if rows}
    if not sheets:
        raise ValueError(f"{path} is empty")

    def count_names(sheet: str) -> int:
        row = _find_header(sheets[sheet], header_row)
        return -1 if row is None else sum(map(is_sought, set(sheets[sheet][row])))

    chosen = max(sheets, key=count_names)
    others = [repr(sheet) for sheet in sheets if sheet != chosen]
    if others:
        text = f"Of a workbook, the sheet {chosen!r} was read, and not {listing(others)}."
        note("other_sheets", text, path)
    row, header = _take_header(sheets[chosen], header_row, path)
    return _Cells(header, pd.DataFrame.from_dict(sheets[chosen], orient="index").loc[row + 1 :])


def _read_sheets(path: Path) -> dict[str, Rows]:
    """Each visible sheet's rows as text, without blank rows and columns."""
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        check_archive(archive, limit(path, MARKUP))
    sheets, size, most = {}, 0, limit(path)
    options = {"read_only": True, "data_only": True, "keep_links": False}
    with closing(openpyxl.load_workbook(path, **options)) as book:
        for sheet in book.worksheets:
            if sheet.sheet_state != "visible":
                continue
            sheet.reset_dimensions()  # Or every row is as wide as the sheet claims to be.
            rows = {}
            for number, cells in enumerate(sheet.rows, 1):
                filled = _filled_cells(cells)
                if filled:
                    rows[number] = filled
                # The file holds no gap between cells, and a repeated text only once.
                size += _CELL * max(len(cells), 4) + sum(map(len, filled.values()))
                check_expansion(size, most)
            columns = sorted(set().union(*rows.values()))
            size += _CELL * len(rows) * len(columns)
            check_expansion(size, most)
            _fill_merged(rows, columns, sheet)
            sheets[sheet.title] = {
                number: [filled.get(place, "") for place in columns]
                for number, filled in rows.items()
            }
    return sheets


def _filled_cells(cells: Iterable[Any]) -> dict[int, str]:
    """The text of a row's cells by their place. An error, such as #DIV/0!, is no text."""
    texts = {
        place: as_text(cell.value)
        for place, cell in enumerate(cells)
        if cell.value is not None and cell.data_type != "e"
    }
    return {place: text for place, text in texts.items() if text.strip()}


def _fill_merged(rows: dict[int, dict[int, str]], columns: list[int], sheet: Any) -> None:
    """Give a cell that is merged over several rows to each of them.

    A number beside other cells also goes to each of its columns. All else may be a title.
    openpyxl lists such cells only where it loads a sheet whole, however large it claims to be.
    """
    from openpyxl.utils import range_boundaries

    with sheet._get_source() as source:
        merged = set(_MERGED.findall(source.read()))
    numbers = list(rows)
    for column, first, end, last in (range_boundaries(cells.decode()) for cells in merged):
        text = rows.get(first, {}).get(column - 1)
        if text:
            is_value = re.fullmatch(NUMBER, text) and len(rows[first]) > 1
            stop = end if is_value else column
            across = columns[bisect_left(columns, column - 1) : bisect_left(columns, stop)]
            for number in numbers[bisect_left(numbers, first) : bisect_right(numbers, last)]:
                rows[number] |= dict.fromkeys(across, text)
