"""What the columns of a manifest or feature table mean, and the checks on their cells."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping

import pandas as pd

from featurekit._core.grouping import joined, same_partition
from featurekit._core.rows import COLUMNS
from featurekit._core.text import listing

_PATIENT = "patientid patient subjectid subject pid patid patientno patientnumber participantid mrn"
# For each role, the names of its column, best first, without case, spaces or punctuation.
_SYNONYMS = {
    "path": "path filepath imagepath imgpath filename fname file imagefile imagename image img",
    "slice": "slice slicenumber sliceno sliceindex sliceidx",
    "id": "id sampleid imageid lesionid noduleid roiid uid sample name",
    "label": "label class classname classlabel diagnosis target y outcome category",
    "group": f"group groupid {_PATIENT} caseid studyid studyinstanceuid studyuid scanid seriesid "
    "seriesinstanceuid seriesuid case scan study series",
    "fold": "fold foldid cvfold kfold",
    "split": "split set subset partition",
    "mask": "mask maskpath maskfile maskfilename segmentation",
    "digest": "digest",
}
_ROLES = {
    name + plural: (role, rank)
    for role, names in _SYNONYMS.items()
    for rank, name in enumerate(names.split())
    for plural in ("", "es" if name.endswith("s") else "s")
}
_SPREADSHEET_ERRORS = ("#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!")
SPLITS = {
    name: names[0]
    for names in (
        ("train", "training"),
        ("valid", "val", "validation", "dev"),
        ("test", "testing", "holdout"),
    )
    for name in names
}
# The names that `rows` keeps for itself. A column of the user's with such a name gets a suffix.
_RESERVED = {"id", "mask", "_file", *(name for names in COLUMNS.values() for name in names)}


def name_key(name: str) -> str:
    """A column's name without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", name).casefold()


def role_of(name: str) -> str | None:
    """Which of path, label, group and so on a column of this name holds."""
    return _ROLES.get(name_key(name), (None,))[0]


def tidy(text: str) -> str:
    """Without stray spaces, and with accents in one form."""
    return unicodedata.normalize("NFC", text.strip())


def by_role(table: pd.DataFrame, named: Mapping[str, str]) -> pd.DataFrame:
    """One column of a table of text for each role. ``named`` gives the user's choice for some."""
    rows = pd.DataFrame(index=table.index)
    chosen = {name_key(name): role for role, name in named.items()}
    found = defaultdict(list)
    for name, cells in table.items():
        if name_key(name) in chosen:
            rows[chosen[name_key(name)]] = cells
        elif role_of(name) and (cells != "").any():
            found[role_of(name)].append(cells)
    for role in [role for role in found if role not in rows]:
        first, *rest = sorted(found[role], key=lambda cells: _ROLES[name_key(cells.name)])
        rows[role], key = first, name_key(first.name)
        for other in (other for other in rest if not same_partition(first, other)):
            if name_key(other.name) == key or (role == "label" and key != "label"):
                raise ValueError(
                    f"the columns {first.name!r} and {other.name!r} could both be the {role}: "
                    "rename one"
                )
            is_sound = (first != "").all() and not lookalikes(first)  # Else `faults` reports it.
            if role == "group" and name_key(other.name) in _PATIENT.split() and is_sound:
                rows[role] = joined(rows[role], other)
    if "group" not in rows and "id" in rows and rows["id"][rows["id"] != ""].duplicated().any():
        rows["group"] = rows["id"]  # An id that repeats names a patient, not a row.
    if "split" in rows:
        rows["split"] = rows["split"].map(lambda name: SPLITS.get(name_key(name), name))
    return rows


def with_other_columns(rows: pd.DataFrame, table: pd.DataFrame) -> pd.DataFrame:
    """Add the columns of ``table`` under their own names, as numbers where that loses nothing."""
    columns = dict(rows.items())
    for name, cells in table.items():
        if not name or (name in rows and role_of(name) == name):
            continue
        while name in columns or name in _RESERVED:
            name += ".1"
        is_number = cells.str.fullmatch(r"(?:-?(?:0|[1-9]\d{0,14})(?:\.\d+)?)?").all()
        columns[name] = pd.to_numeric(cells) if is_number and not role_of(name) else cells
    return pd.DataFrame(columns)


def faults(rows: pd.DataFrame, *, spelling: bool = True) -> list[str]:
    """One line for each thing wrong in the cells, with the rows where it is."""
    lines = []
    for role, cells in rows.filter(["path", "label", "group", "fold", "split", "mask"]).items():
        if (cells == "").any():
            lines.append(f"the {role} is empty in {row_numbers(cells == '')}")
        if spelling and role in ("label", "group", "fold"):
            if (errors := cells.isin(_SPREADSHEET_ERRORS)).any():
                lines.append(f"the {role} is {cells[errors].iloc[0]} in {row_numbers(errors)}")
            for names in lookalikes(cells):
                spellings = [f"{name!r} ({row_numbers(cells == name, 5)})" for name in names]
                lines.append(f"one {role} is spelled in several ways: {', '.join(spellings)}")
        if role == "split":
            lines += [
                f"the split {name!r} is not train, valid or test in {row_numbers(cells == name)}"
                for name in sorted(set(cells) - {"", *SPLITS})
            ]
    if "slice" in rows and (wrong := ~rows["slice"].str.fullmatch(r"\d*")).any():
        lines.append(f"the slice is not a whole number in {row_numbers(wrong)}")
    return lines


def lookalikes(names: Iterable[str]) -> list[list[str]]:
    """Sets of names that differ only by case, spaces, or a final ``.`` or ``.0``."""
    spellings = defaultdict(list)
    for name in sorted(set(map(str, names))):
        key = re.sub(r"[\s\u200b\ufeff]", "", unicodedata.normalize("NFKC", name)).casefold()
        spellings[re.sub(r"(?<=.)\.0?$", "", key)].append(name)
    return [names for names in spellings.values() if len(names) > 1]


def row_numbers(where: pd.Series, limit: int = 20) -> str:
    """``rows 4, 9``, for the rows of a table at which ``where`` is true."""
    return f"row{'s' * int(where.sum() > 1)} {listing(where.index[where], limit)}"
