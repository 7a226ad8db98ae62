"""What the columns of a manifest or feature table mean, and the checks on their cells."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from featurekit._core.grouping import joined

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


def plain(name: str) -> str:
    """A column's name without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", name).casefold()


def role_of(name: str) -> str | None:
    """Which of path, label, group and so on a column of this name holds."""
    return _ROLES.get(plain(name), (None,))[0]


def tidy(cells: Iterable[str]) -> np.ndarray:
    """Without stray spaces, and with accents in one form."""
    return np.array([unicodedata.normalize("NFC", cell.strip()) for cell in cells], str)


def by_role(
    columns: Sequence[tuple[str, np.ndarray]], named: Mapping[str, str]
) -> dict[str, np.ndarray]:
    """Pick one column for each role. ``named`` gives the user's own choice for some."""
    chosen = {
        role: cells
        for role, wanted in named.items()
        for name, cells in columns
        if plain(name) == plain(wanted)
    }
    taken = {plain(name) for name in named.values()}
    found = defaultdict(list)
    for name, cells in columns:
        role = role_of(name)
        if role and role not in chosen and plain(name) not in taken and (cells != "").any():
            found[role].append((name, cells))
    for role, rivals in found.items():
        (name, cells), *rest = sorted(rivals, key=lambda rival: _ROLES[plain(rival[0])])
        for other, other_cells in rest:
            tied = plain(other) == plain(name) or (role == "label" and plain(name) != "label")
            if tied and not same_partition(cells, other_cells):
                raise ValueError(
                    f"the columns {name!r} and {other!r} could both be the {role}: rename one"
                )
            if role == "group" and plain(other) in _PATIENT.split():
                cells = (
                    cells if same_partition(cells, other_cells) else _widened(cells, other_cells)
                )
        chosen[role] = cells
    ids = chosen.get("id")
    if "group" not in chosen and ids is not None and len(set(ids) - {""}) < (ids != "").sum():
        chosen["group"] = ids  # An id that repeats names a patient, not a row.
    if "split" in chosen:
        chosen["split"] = np.array([SPLITS.get(plain(s), s) for s in chosen["split"]])
    return chosen


def _widened(groups: np.ndarray, patients: np.ndarray) -> np.ndarray:
    """Groups that keep each patient whole. Faulty ones stay as they are, to be reported."""
    return groups if "" in groups or lookalikes(groups) else joined(groups, patients)


def faults(
    columns: Mapping[str, np.ndarray], rows: np.ndarray, *, spelling: bool = True
) -> list[str]:
    """One line for each thing wrong in the cells, with the rows where it is."""
    lines = []
    for role in ("path", "label", "group", "fold", "split", "mask"):
        if role not in columns:
            continue
        cells = columns[role]
        if (cells == "").any():
            lines.append(f"the {role} is empty in {_rows(rows[cells == ''])}")
        if spelling and role in ("label", "group", "fold"):
            if (errors := np.isin(cells, _SPREADSHEET_ERRORS)).any():
                lines.append(f"the {role} is {cells[errors][0]} in {_rows(rows[errors])}")
            for names in lookalikes(cells):
                spellings = [f"{name!r} ({_rows(rows[cells == name], 5)})" for name in names]
                lines.append(f"one {role} is spelled in several ways: {', '.join(spellings)}")
        if role == "split":
            lines += [
                f"the split {name!r} is not train, valid or test in {_rows(rows[cells == name])}"
                for name in sorted(set(cells.tolist()) - {"", *SPLITS})
            ]
    if "slice" in columns:
        wrong = ~(np.char.isdecimal(columns["slice"]) | (columns["slice"] == ""))
        if wrong.any():
            lines.append(f"the slice is not a whole number in {_rows(rows[wrong])}")
    return lines


def lookalikes(names: np.ndarray) -> list[list[str]]:
    """Sets of names that differ only by case, spaces, or a final ``.`` or ``.0``."""
    spellings = defaultdict(list)
    for name in np.unique(names).tolist():
        key = re.sub(r"[\s\u200b\ufeff]", "", unicodedata.normalize("NFKC", name)).casefold()
        spellings[re.sub(r"(?<=.)\.0?$", "", key)].append(name)
    return [names for names in spellings.values() if len(names) > 1]


def same_partition(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether the two put the same rows together, under whatever names."""
    return np.array_equal(pd.factorize(first)[0], pd.factorize(second)[0])


def listing(items: Iterable[object], limit: int = 10, separator: str = ", ") -> str:
    """The first items, and a count of the rest."""
    texts = [str(item) for item in items]
    rest = [f"and {len(texts) - limit} more"] if len(texts) > limit else []
    return separator.join(texts[:limit] + rest)


def report(heading: str, lines: Iterable[str]) -> str:
    """One message for many faults."""
    return f"{heading}:\n  " + listing(lines, 50, "\n  ")


def _rows(numbers: np.ndarray, limit: int = 20) -> str:
    return f"row{'s' * (len(numbers) > 1)} {listing(numbers, limit)}"
