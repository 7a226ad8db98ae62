"""What a column holds: text, numbers with a decimal point or comma, and empty cells."""

from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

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
_EMPTY = {"", "na", "n/a", "#n/a", "nan", "null"}
_FEW_CODES = 20


def as_text(cell: Any) -> str:
    """A label or id that was saved as a number or as bytes. 1.0 is ``1``, and NaN is empty."""
    if isinstance(cell, bytes):
        return cell.decode()
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return "" if pd.isna(cell) else str(cell)


def is_empty(cells: pd.Series) -> pd.Series:
    """Whether each cell is blank, or says so, as ``NA`` does."""
    return _folded(cells).isin(_EMPTY)


def stray_text(cells: pd.Series) -> pd.Series:
    """The cells that keep a column from being numbers.

    A dash or ``none`` does not. Among categories it is one of them, but it is no number's value.
    """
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
    numbers = _numbers_among(cells)
    mark, is_plain = _decimal_mark(numbers)
    if mark != "." and not is_plain:
        raise _unclear_mark(numbers, ",")
    plain = numbers.str.replace(_THOUSANDS[mark], "").str.replace(mark, ".")
    return plain.astype(float)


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


def with_marks_settled(table: pd.DataFrame, separator: str) -> pd.DataFrame:
    """Settle the columns that cannot tell by themselves, in a file that commas do not separate.

    There ``2,345`` is a decimal if other columns have decimal commas, or if semicolons separate a
    column of nothing else. Beside decimal commas, ``2.345`` could be either, and is refused.
    """
    columns = [_numbers_among(cells) for _, cells in table.items()]
    marks = [_decimal_mark(numbers) for numbers in columns]
    shown = {mark for mark, is_plain in marks if is_plain}
    table = table.copy()
    for at, (numbers, (mark, is_plain)) in enumerate(zip(columns, marks, strict=True)):
        if is_plain or not numbers.str.contains(mark, regex=False).any():
            continue
        if mark == "." and "," in shown:
            raise _unclear_mark(numbers, ".")
        by_separator = separator == ";" and numbers.dropna().str.contains(",").all()
        if (shown == {","} or (by_separator and not shown)) and _fit(numbers, ","):
            table.isetitem(at, table.iloc[:, at].str.replace(",", "."))
    return table


def _folded(cells: pd.Series) -> pd.Series:
    return cells.astype(object).map(as_text).astype(str).str.strip().str.casefold()


def _numbers_among(cells: pd.Series) -> pd.Series:
    """The cells as text, with NaN for those that are no numbers."""
    text = _folded(cells).replace({"true": "1", "false": "0"}).str.replace("−", "-")
    text = text.str.replace(_REAL_PART, r"\1", regex=True)
    return text.where(text.str.fullmatch(NUMBER))


def _fit(numbers: pd.Series, mark: str) -> bool:
    """Whether all have this decimal mark. Thousands are separated only if a cell shows it."""
    numbers = numbers.dropna()
    are_grouped = numbers.str.contains(r"[.,]\d+[.,]").any()
    if not are_grouped and numbers.str.contains(_THOUSANDS[mark], regex=False).any():
        return False
    return bool(numbers.str.fullmatch(_NUMBERS[mark]).all())


def _decimal_mark(numbers: pd.Series) -> tuple[str, bool]:
    """A column's mark, and whether it is plain: in ``1,234`` it could separate thousands."""
    mark = "." if _fit(numbers, ".") else ","
    could_be_other = numbers.dropna().str.fullmatch(_NUMBERS[_THOUSANDS[mark]]).all()
    return mark, _fit(numbers, mark) and not could_be_other


def _unclear_mark(numbers: pd.Series, mark: str) -> ValueError:
    marked = numbers[numbers.str.contains(mark, regex=False, na=False)]
    marked = marked if len(marked) else numbers.dropna()
    return ValueError(
        f"column {numbers.name!r}, row {marked.index[0]}: the "
        f"{'comma' if ',' in marked.iloc[0] else 'point'} in {marked.iloc[0]!r} could mark "
        "decimals or thousands. Save the table with one decimal mark throughout, and no thousands "
        "separator"
    )
