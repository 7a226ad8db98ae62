"""What can be wrong in the cells that say whose a row is."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator

import pandas as pd

from featurekit._core.cells import NO_VALUE
from featurekit._core.text import listing
from featurekit.datasets._columns.names import SPLITS


def faults(rows: pd.DataFrame, *, spelling: bool = True) -> list[str]:
    """One line for each thing wrong in the cells, with the rows where it is.

    ``spelling`` also looks for what typing and spreadsheets do to names.
    """
    lines = []
    for role, cells in rows.filter(["path", "label", "group", "fold", "split", "mask"]).items():
        if (cells == "").any():
            lines.append(f"the {role} is empty in {row_numbers(cells == '')}")
        if spelling and role in ("label", "group", "fold"):
            lines += _misspellings(role, cells)
        if role == "split":
            lines += _unknown_splits(cells)
    if spelling:
        for role, cells in rows.filter(["group", "id"]).items():
            lines += _rounded_ids(role, cells)
    if "slice" in rows:
        is_wrong = ~rows["slice"].str.fullmatch(r"\d*")
        if is_wrong.any():
            lines.append(f"the slice is not a whole number in {row_numbers(is_wrong)}")
    return lines


def _misspellings(role: str, cells: pd.Series) -> Iterator[str]:
    is_error = cells.isin(NO_VALUE)
    if is_error.any():
        yield f"the {role} is {cells[is_error].iloc[0]} in {row_numbers(is_error)}"
    for names in lookalikes(cells):
        spellings = [f"{name!r} ({row_numbers(cells == name, 5)})" for name in names]
        yield f"one {role} is spelled in several ways: {', '.join(spellings)}"


def _unknown_splits(cells: pd.Series) -> Iterator[str]:
    for name in sorted(set(cells) - {"", *SPLITS}):
        yield f"the split {name!r} is not train, valid or test in {row_numbers(cells == name)}"


def _rounded_ids(role: str, ids: pd.Series) -> Iterator[str]:
    """Ids shown with an exponent, or long ones that all end as rounding leaves them."""
    is_rounded = ids.str.fullmatch(r"\d(?:[.,]\d+)?[eE]\+\d+")
    long = ids[ids.str.fullmatch(r"[1-9]\d{11,99}")]
    if len(long) >= 3 and (long.str.endswith("00000").all() or long.map(_has_15_digits).all()):
        is_rounded |= ids.isin(long)
    if is_rounded.any():
        yield (
            f"a spreadsheet rounded the {role}, as in {ids[is_rounded].iloc[0]}, in "
            f"{row_numbers(is_rounded)}: export the ids again, from a column formatted as text"
        )


def _has_15_digits(number: str) -> bool:
    """Whether a longer number has only the 15 significant digits that Excel keeps."""
    return len(number) > 15 and float(f"{int(number):.15g}") == float(number)


def spelling_key(name: str) -> str:
    """The same for names that differ only by case, spaces, or a final ``.`` or ``.0``."""
    key = re.sub(r"[\s\u200b\ufeff]", "", unicodedata.normalize("NFKC", name)).casefold()
    return re.sub(r"(?<=.)\.0?$", "", key)


def lookalikes(names: Iterable[str]) -> list[list[str]]:
    """Sets of names that have one `spelling_key`."""
    spellings = defaultdict(list)
    for name in sorted(set(map(str, names))):
        spellings[spelling_key(name)].append(name)
    return [names for names in spellings.values() if len(names) > 1]


def row_numbers(where: pd.Series, limit: int = 20) -> str:
    """``rows 4, 9``, for the rows of a table at which ``where`` is true."""
    noun = "rows" if where.sum() > 1 else "row"
    return f"{noun} {listing(where.index[where], limit)}"
