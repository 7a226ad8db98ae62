"""The columns by which the rows of two tables are matched, in one spelling."""

import posixpath
from collections.abc import Mapping
from os.path import commonprefix

import pandas as pd

from featurekit.datasets._columns.names import PATIENT, name_key, tidy
from featurekit.tables import as_text


def without_decimal_zero(cells: pd.Series) -> pd.Series:
    """Labels or ids as text, in which ``1.0`` is ``1``."""
    text = cells.astype(object).map(as_text).map(tidy).astype(str)
    return text.str.replace(r"^(-?\d+)[.,]0+$", r"\1", regex=True)


def patient_ids(rows: pd.DataFrame, sources: Mapping[str, list[str]]) -> dict[str, pd.Series]:
    """The columns that may name the patient, best first, under their names' keys.

    The user's own come before ``group``, in which several patients may have been merged.
    """
    names = [name for name in sources.get("group", ()) if name in rows and name != "group"]
    names += [name for name in rows if PATIENT.fullmatch(name_key(name)) and name not in names]
    names.sort(key=lambda name: not PATIENT.fullmatch(name_key(name)))
    return {name_key(name): rows[name] for name in [*names, *rows.filter(["group"])]}


def slice_numbers(rows: pd.DataFrame) -> pd.Series:
    """Each row's slice, which is 0 where the table does not say."""
    return (
        rows["slice"].replace("", "0").astype(int) if "slice" in rows else pd.Series(0, rows.index)
    )


def comparable(*keys: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Ids or paths in one spelling. One side may name more of the folders above the data."""
    ours, theirs = (
        without_decimal_zero(k).str.replace("\\", "/").map(posixpath.normpath) for k in keys
    )
    our_root, their_root = _root(ours), _root(theirs)
    if f"/{our_root}".endswith(f"/{their_root}") or f"/{their_root}".endswith(f"/{our_root}"):
        return ours.str.removeprefix(our_root), theirs.str.removeprefix(their_root)
    return ours, theirs


def _root(paths: pd.Series) -> str:
    """The folders that all paths start with, and the slash after them."""
    shared = commonprefix([path.split("/")[:-1] for path in paths])  # noqa: RUF071
    return "".join(f"{folder}/" for folder in shared)
