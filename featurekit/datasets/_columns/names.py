"""The usual names of columns and splits."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from typing import NamedTuple

import pandas as pd

from featurekit._core.cells import as_texts
from featurekit._core.text import listing, option

_PATIENT = re.compile(
    r"(patient|subject|participant)s?(u?id|no|nr|num|number|name|code)?s?|(pid|patid|mrn)s?"
)
# For each role, the names of its column, best first, without case, spaces or punctuation.
_SYNONYMS = {
    "path": "path filepath imagepath imgpath filename fname file imagefile imagename image img",
    "slice": "slice slicenumber sliceno sliceindex sliceidx",
    "id": "id sampleid imageid lesionid noduleid roiid uid sample name",
    "label": "label class classname classlabel diagnosis target y outcome category",
    "group": "group groupid caseid case studyid studyinstanceuid studyuid study scanid scan "
    "seriesid seriesinstanceuid seriesuid series",
    "fold": "fold foldid cvfold kfold",
    "split": "split set subset partition",
    "mask": "mask maskpath maskfile maskfilename segmentation",
    "digest": "digest",
}


class _UsualName(NamedTuple):
    role: str
    rank: int  # Its place among that role's names.


_USUAL_NAMES = {
    name + plural: _UsualName(role, rank)
    for role, names in _SYNONYMS.items()
    for rank, name in enumerate(names.split())
    for plural in ("", "es" if name.endswith("s") else "s")
}
# What pyradiomics, old and new, and MIRP write beside the features.
_SETTING = re.compile(
    r"(diagnostics|generalinfo|imgdata).+|image(filename|directory|study.+|series.+|modality"
    r"|measurementunit|petsuvtype|mask.+|settingsid|voxelsize[xyz]?|noise(level|iterationid)"
    r"|rotationangle|translation[xyz])"
)
SPLITS = {
    name: names[0]
    for names in (
        ("train", "training"),
        ("valid", "val", "validation", "dev"),
        ("test", "testing", "holdout"),
    )
    for name in names
}


def name_key(name: str) -> str:
    """A column's name without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", name).casefold()


def names_patients(name: str) -> bool:
    """Whether a column of this name says which patient a row is of."""
    return bool(_PATIENT.fullmatch(name_key(name)))


def role_of(name: str) -> str | None:
    """Which of path, label, group and so on a column of this name holds."""
    if names_patients(name):
        return "group"
    usual = _USUAL_NAMES.get(name_key(name))
    return usual.role if usual else None


def names_lesions(name: str) -> bool:
    """Whether a column of this name says which lesion a row is. ``nodule`` may be yes or no."""
    return bool(re.fullmatch(r"lesion|(lesion|nodule)(id|no|nr|number)", name_key(name)))


def is_setting(name: str) -> bool:
    """Whether a column of this name says how a tool extracted the features."""
    is_lookalike = re.match(r"(?i:diagnostic[\W_])|[Dd]iagnosticS[a-z]", name)  # diagnostic_score
    return bool(_SETTING.fullmatch(name_key(name))) and not is_lookalike


def rank_of(name: str) -> int:
    """Of two columns that could have one role, the one with the lower rank has the better name."""
    usual = _USUAL_NAMES.get(name_key(name))
    return usual.rank if usual else 0


def tidy(text: str) -> str:
    """Without stray spaces, and with accents in one form."""
    return unicodedata.normalize("NFC", text.strip())


def without_decimal_zero(cells: pd.Series) -> pd.Series:
    """Labels or ids as text, in which ``1.0`` is ``1``."""
    text = as_texts(cells).str.strip().str.normalize("NFC")
    return text.str.replace(r"^(-?\d+)[.,]0+$", r"\1", regex=True)


def first_column(table: pd.DataFrame, is_wanted: Callable[[str], bool]) -> pd.Series | None:
    """The first column whose name ``is_wanted``."""
    return next((cells for name, cells in table.items() if is_wanted(name)), None)


def filled_column(table: pd.DataFrame, names: str) -> pd.Series | None:
    """The column, not all empty, with the first of these names that the table has."""
    filled = {name_key(name): cells for name, cells in table.items() if any(cells)}
    return next((filled[name] for name in names.split() if name in filled), None)


def find_column(columns: Iterable[str], name: str) -> str:
    """Find the column that a user means, whatever its case, spaces or punctuation.

    Parameters
    ----------
    columns : iterable of str
        The table's columns.
    name : str
        The name as the user gave it. An exact match always wins.

    Returns
    -------
    str
        The column's name as the table spells it.

    Raises
    ------
    ValueError
        If no column matches, or several do.

    Examples
    --------
    >>> find_column(["Patient ID", "Age"], "patient_id")
    'Patient ID'
    """
    columns = list(columns)
    if name in columns:
        return name
    found = [column for column in columns if name_key(column) == name_key(name)]
    if not found:
        shown = [column for column in columns if not column.endswith("_token")]
        raise ValueError(
            f"there is no column {name!r}. If it is in another table, add that with "
            f"{option('join')}. The columns are: {listing(shown, 30)}"
        )
    if len(found) > 1:
        raise ValueError(
            f"{name!r} could be any of the columns {listing(map(repr, found))}: spell it exactly"
        )
    return found[0]
