"""What a column holds: text, numbers with a decimal point or comma, and empty cells."""

import re
from string import ascii_letters
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype, is_scalar

from featurekit._core.text import listing, option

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
_PLACEHOLDER = r"[-–—.?/*_]+|none"  # Among numbers, these are empty too.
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
    texts = cells.fillna("") if cells.dtype == "str" else cells.astype(object).map(as_text)
    return texts.astype(str)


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
    is_placeholder = is_empty(others) | _folded(others).str.fullmatch(_PLACEHOLDER)
    return others[~is_placeholder].map(as_text)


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
    commas = numbers[numbers.str.contains(",")]
    if commas.empty:
        return text.where(text.str.count(r"\.") < 2).astype(float)
    fitting = [mark for mark in _NUMBERS if numbers.str.fullmatch(_NUMBERS[mark]).all()]
    # Thousands are separated only if a cell shows it, by two marks.
    is_mixed = numbers.str.contains(r"\.").any() and not numbers.str.contains(r"[.,]\d+[.,]").any()
    if not fitting:
        raise _unclear_mark(cells.name, commas, can_be_stated=False)
    if len(fitting) > 1 or is_mixed:
        raise _unclear_mark(cells.name, commas)
    return _parsed(text, fitting[0])


def as_measurements(cells: pd.Series) -> pd.Series:
    """A column as floats, in which an empty cell is NaN. Any other cell is refused."""
    numbers, text = as_numbers(cells).astype(float), stray_text(cells)
    wrong = [*text.unique(), *numbers[np.isinf(numbers)].astype(str).unique()]
    if wrong:
        raise ValueError(
            f"the column {cells.name!r} holds numbers, but also {listing(map(repr, wrong), 3)}: "
            "make each such cell a number, or leave it empty"
        )
    return numbers


def as_categories(cells: pd.Series) -> pd.Series:
    """A column as text without case or stray spaces, in which an empty cell is NaN."""
    return _folded(cells).str.replace(r"^(-?\d+)\.0+$", r"\1", regex=True).mask(is_empty(cells))


def site_key(name: str) -> str:
    """What two spellings of one site share: no case, spaces, punctuation or final ``.0``.

    A ``+`` counts, as does a break between two digits.

    >>> [site_key(name) for name in ("St. Mary's", "Definition AS+", "1-11", "7.0")]
    ['stmarys', 'definitionas+', '1.11', '7']
    """
    key = re.sub(r"[^\w+]|_", " ", re.sub(r"\.0+$", "", name.casefold()))
    return re.sub(r"(?<=\d) +(?=\d)", ".", key).replace(" ", "")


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
    if numbers.nunique() < filled.nunique():  # The sites 1.1 and 1.10 would become one.
        return cells
    return numbers.astype(int) if cells.str.fullmatch(r"-?\d+").all() else numbers


def read_decimals(table: pd.DataFrame, separator: str, decimal: str | None) -> pd.DataFrame:
    """As numbers, by their places: the columns of text whose decimal mark is a comma, or stated.

    A column such as ``2,345`` or ``2.345`` can be read in two ways. Its mark is taken for the
    decimal one only if the file's separator allows that, and no other column shows the other mark.
    Thousands are never assumed. `as_numbers` reads, or refuses, the columns that are left.

    >>> table = pd.DataFrame({"kg": ["70,5", "80"], "litres": ["2,345", "-"], "sex": ["f", "m"]})
    >>> read_decimals(table, ";", None).to_dict("list")
    {0: [70.5, 80.0], 1: [2.345, nan]}
    """
    columns = [as_texts(column) for _, column in table.items()]
    cells = _folded(pd.concat(columns, keys=range(len(columns)))).str.replace("−", "-")
    cells = cells[~cells.isin(EMPTY) & ~cells.str.fullmatch(_PLACEHOLDER)]

    def all_match(pattern: str) -> pd.Series:
        return cells.str.fullmatch(pattern).groupby(level=0).all()

    fits = {mark: all_match(pattern) for mark, pattern in _NUMBERS.items()}
    has_commas, has_points = ~all_match("[^,]*"), ~all_match("[^.]*")
    # A column shows a mark if its numbers can be read under that one alone.
    shows_commas, shows_points = fits[","] & ~fits["."], fits["."] & ~fits[","]
    fits_both = fits["."] & fits[","]
    points_may_mark_thousands = separator != ","

    if decimal is not None:
        is_chosen = fits[decimal] & (has_commas | has_points)
        if decimal == "," and not points_may_mark_thousands:
            is_chosen &= ~has_points
    else:
        has_unclear_points = fits_both & has_points
        if points_may_mark_thousands and shows_commas.any() and has_unclear_points.any():
            place = has_unclear_points.idxmax()
            raise _unclear_mark(table.columns[place], cells[place].loc[_has_point])
        commas_are_decimal = separator == ";" and not shows_points.any()
        is_unmixed = shows_commas.any() | all_match(".*,.*")  # Unlike 1,200 beside 3.
        is_chosen = shows_commas | (fits_both & commas_are_decimal & is_unmixed)
        is_chosen &= has_commas & ~has_points

    chosen = cells[cells.index.get_level_values(0).isin(is_chosen.index[is_chosen])]
    if chosen.empty:
        return pd.DataFrame(index=table.index)
    return _parsed(chosen, decimal or ",").unstack(level=0).reindex(table.index)


def _has_point(cells: pd.Series) -> pd.Series:
    return cells.str.contains(".", regex=False)


def _parsed(numbers: pd.Series, decimal: str) -> pd.Series:
    return numbers.str.replace(_THOUSANDS[decimal], "").str.replace(",", ".").astype(float)


def _folded(cells: pd.Series) -> pd.Series:
    return as_texts(cells).str.strip().str.casefold()


def _unclear_mark(column: Any, cells: pd.Series, can_be_stated: bool = True) -> ValueError:
    row, cell = cells.index[0], cells.iloc[0]
    mark = "comma" if "," in cell else "point"
    advice = f"State the decimal mark with {option('decimal')}, or save"
    if not can_be_stated:
        advice = "Its column fits neither. Save"
    return ValueError(
        f"column {column!r}, row {row}: the {mark} in {cell!r} could mark decimals or thousands. "
        f"{advice} the table with one mark throughout and no thousands separator"
    )
