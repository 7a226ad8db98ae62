"""What can be wrong in the cells that say whose a row is."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

import pandas as pd

from featurekit._core.cells import NO_VALUE
from featurekit._core.text import listing
from featurekit.datasets._columns.names import SPLITS


def faults(rows: pd.DataFrame, *, spelling: bool = True) -> list[str]:
    """One line for each thing wrong in the cells, with the rows where it is."""
    lines = []
    for role, cells in rows.filter(["path", "label", "group", "fold", "split", "mask"]).items():
        if (cells == "").any():
            lines.append(f"the {role} is empty in {row_numbers(cells == '')}")
        if spelling and role in ("label", "group", "fold"):
            if (errors := cells.isin(NO_VALUE)).any():
                lines.append(f"the {role} is {cells[errors].iloc[0]} in {row_numbers(errors)}")
            for names in lookalikes(cells):
                spellings = [f"{name!r} ({row_numbers(cells == name, 5)})" for name in names]
                lines.append(f"one {role} is spelled in several ways: {', '.join(spellings)}")
        if role == "split":
            lines += [
                f"the split {name!r} is not train, valid or test in {row_numbers(cells == name)}"
                for name in sorted(set(cells) - {"", *SPLITS})
            ]
    for role, cells in rows.filter(["group", "id"] if spelling else []).items():
        if (rounded := _rounded(cells)).any():
            lines.append(
                f"a spreadsheet rounded the {role}, as in {cells[rounded].iloc[0]}, in "
                f"{row_numbers(rounded)}: export the ids again, from a column formatted as text"
            )
    if "slice" in rows and (wrong := ~rows["slice"].str.fullmatch(r"\d*")).any():
        lines.append(f"the slice is not a whole number in {row_numbers(wrong)}")
    return lines


def _rounded(ids: pd.Series) -> pd.Series:
    """Ids shown with an exponent, or long ones that all end as rounding leaves them."""
    long = ids[ids.str.fullmatch(r"[1-9]\d{11,99}")]
    in_excel = long.map(lambda text: len(text) > 15 and float(f"{int(text):.15g}") == float(text))
    lost_digits = len(long) >= 3 and (long.str.endswith("00000").all() or in_excel.all())
    return ids.str.fullmatch(r"\d(?:[.,]\d+)?[eE]\+\d+") | (ids.isin(long) & lost_digits)


def lookalikes(names: Iterable[str]) -> list[list[str]]:
    """Sets of names that differ only by case, spaces, or a final ``.`` or ``.0``."""
    spellings = defaultdict(list)
    for name in sorted(set(map(str, names))):
        key = re.sub(r"[\s\u200b\ufeff]", "", unicodedata.normalize("NFKC", name)).casefold()
        spellings[re.sub(r"(?<=.)\.0?$", "", key)].append(name)
    return [names for names in spellings.values() if len(names) > 1]


def row_numbers(where: pd.Series, limit: int = 20) -> str:
    """``rows 4, 9``, for the rows of a table at which ``where`` is true."""
    return f"{'rows' if where.sum() > 1 else 'row'} {listing(where.index[where], limit)}"
