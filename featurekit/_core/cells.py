"""What a column holds: text, numbers with a decimal point or comma, and empty cells."""

from string import ascii_letters
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype, is_scalar

from featurekit._core.text import listing

_THOUSANDS = {".": ",", ",": "."}  # The separator that goes with each decimal mark.
_NUMBERS = {
    mark: rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{thousands}]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)"
    r"(?:[eE][-+]?\d+)?|[-+]?inf(?:inity)?"
    for mark, thousands in _THOUSANDS.items()
}
#: A number, under either decimal mark.
NUMBER = f"(?:{'|'.join(_NUMBERS.values())})"
# pyradiomics writes some real numbers as complex ones: (0.78+0j).
_REAL_PART = rf"^\(({NUMBER})[-+](?:0|[\d.]+e-[1-9]\d+)j\)$"
#: What a spreadsheet, SPSS, SAS or Stata leaves in place of a value.
NO_VALUE = (
    *("#N/A", "#NULL!", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#SPILL!", "#CALC!"),
    *("#NV", "#WERT!", "#ZAHL!", "#BEZUG!", "#N/D", "#VALEUR!", "#NOMBRE!"),  # In other languages.
    *(f".{letter}" for letter in ("", *ascii_letters)),
)
#: What an empty cell holds, in any case.
EMPTY = {"", "na", "n/a", "<na>", "nan", "null", *map(str.casefold, NO_VALUE)}
_FEW_CODES = 20


def as_text(cell: Any) -> str:
    """A label or id that was saved as a number or as bytes. 1.0 is ``1``, and NaN is empty."""
    if isinstance(cell, bytes):
        return cell.decode()
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return "" if is_scalar(cell) and pd.isna(cell) else str(cell)


def as_texts(cells: pd.Series) -> pd.Series:
    """`as_text` of each cell."""
    return (cells.fillna("") if cells.dtype == "str" else cells.astype(object).map(as_text)).astype(
        str
    )


def is_empty(cells: pd.Series) -> pd.Series:
    """Whether each cell is blank, or says so, as ``NA`` does."""
    return _folded(cells).isin(EMPTY)


def stray_text(cells: pd.Series) -> pd.Series:
    """The cells that keep a column from being numbers.

    A dash or ``none`` does not. Among categories it is one of them, but it is no number's value.
    """
    if is_numeric_dtype(cells):
        return cells.iloc[:0]
    others = cells[as_numbers(cells).isna() & cells.notna()]
    return others[~is_empty(others) & ~_folded(others).str.fullmatch(r"[-–—.?/*_]+|none")].map(
        as_text
    )


def as_numbers(cells: pd.Series) -> pd.Series:
    """A column as floats, by the decimal mark that it shows. A cell that is no number is NaN.

    >>> as_numbers(pd.Series(["1.234,5", "2.000", "NA"])).tolist()
    [1234.5, 2000.0, nan]
    """
    if is_numeric_dtype(cells):
        return cells if cells.dtype == np.float32 else cells.astype(float)
    text = _folded(cells).replace({"true": "1", "false": "0"}).str.replace("−", "-")
    text = text.str.replace(_REAL_PART, r"\1", regex=True)
    text = text.where(text.str.fullmatch(NUMBER))
    numbers = text.dropna()
    if not len(commas := numbers[numbers.str.contains(",")]):
        return text.where(text.str.count(r"\.") < 2).astype(float)
    fitting = [mark for mark in _NUMBERS if numbers.str.fullmatch(_NUMBERS[mark]).all()]
    # Thousands are separated only if a cell shows it, by two marks.
    is_mixed = numbers.str.contains(r"\.").any() and not numbers.str.contains(r"[.,]\d+[.,]").any()
    if len(fitting) != 1 or is_mixed:
        raise _unclear_mark(cells.name, commas)
    return text.str.replace(_THOUSANDS[fitting[0]], "").str.replace(",", ".").astype(float)


def as_measurements(cells: pd.Series) -> pd.Series:
    """A column as floats, in which an empty cell is NaN. Any other cell is refused."""
    numbers, text = as_numbers(cells).astype(float), stray_text(cells)
    if wrong := [*text.unique(), *numbers[np.isinf(numbers)].astype(str).unique()]:
        raise ValueError(
            f"the column {cells.name!r} holds numbers, but also {listing(map(repr, wrong), 3)}: "
            "make each such cell a number, or leave it empty"
        )
    return numbers


def as_categories(cells: pd.Series) -> pd.Series:
    """A column as text without case or stray spaces, in which an empty cell is NaN."""
    return _folded(cells).str.replace(r"^(-?\d+)\.0+$", r"\1", regex=True).mask(is_empty(cells))


def as_variable(cells: pd.Series) -> pd.Series:
    """A clinical column as floats, or else with the dtype ``category``.

    Text among a few small whole numbers, as in the stages 1, 2 and 3a, makes them all categories.
    Among measurements it is refused, as are measurements with a unit.
    """
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return cells
    numbers = as_numbers(cells)
    is_text = numbers.isna() & ~is_empty(cells)
    if is_text.any() and numbers.dropna().isin(range(_FEW_CODES)).all():
        text = as_categories(cells)
        if text[text.str.match(r"[-+<>~]?\d", na=False)].nunique() <= _FEW_CODES:
            return text.astype("category")
    return as_measurements(cells)


def as_typed(cells: pd.Series) -> pd.Series:
    """A column of text as numbers, unless that would lose or misread a cell, such as ``007``."""
    filled = cells[~is_empty(cells)]
    are_codes = filled.str.match(r"[-+]?(?:0\d|\d{16})").any()
    if are_codes or not filled.str.fullmatch(NUMBER).all():
        return cells
    try:
        numbers = as_numbers(cells)
    except ValueError:  # Whatever uses the column will say so.
        return cells
    return numbers.astype(int) if cells.str.fullmatch(r"-?\d+").all() else numbers


def with_decimal_commas(table: pd.DataFrame, separator: str) -> list[int]:
    """The places of the columns of text that hold numbers with a decimal comma and no other mark.

    Where a column cannot tell by itself, as in ``2,345``, the separator and the other columns must.
    Beside decimal commas ``2.345`` is refused, unless commas separate the file.
    """
    cells = _folded(pd.concat([column for _, column in table.items()], keys=range(table.shape[1])))
    cells = cells[~cells.isin(EMPTY)]

    def all_are(pattern: str) -> pd.Series:
        return cells.str.fullmatch(pattern).groupby(level=0).all()

    fits = {mark: all_are(pattern) for mark, pattern in _NUMBERS.items()}
    shows_commas, shows_points = fits[","] & ~fits["."], fits["."] & ~fits[","]
    could_be_either = fits["."] & fits[","] & ~all_are("[^.,]*")
    if separator != "," and shows_commas.any():
        for at in could_be_either.index[could_be_either & all_are("[^,]*")]:
            raise _unclear_mark(table.columns[at], cells[at][cells[at].str.contains(r"\.")])
    # Semicolons mostly go with decimal commas. In any other file, both signs are needed.
    always, elsewhere = all_are(".*,.*"), bool(shows_commas.any())
    is_likely = always | elsewhere if separator == ";" else always & elsewhere
    chosen = shows_commas | (could_be_either & is_likely & (not shows_points.any()))
    return chosen.index[chosen & all_are("[^.]*")].tolist()


def _folded(cells: pd.Series) -> pd.Series:
    return as_texts(cells).str.strip().str.casefold()


def _unclear_mark(column: Any, cells: pd.Series) -> ValueError:
    return ValueError(
        f"column {column!r}, row {cells.index[0]}: the "
        f"{'comma' if ',' in cells.iloc[0] else 'point'} in {cells.iloc[0]!r} could mark decimals "
        "or thousands. Save the table with one decimal mark throughout, and no thousands separator"
    )
