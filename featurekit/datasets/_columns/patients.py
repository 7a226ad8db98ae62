"""Which column is the patient. A wrong answer leaks, so where in doubt the user is asked."""

import re
from collections.abc import Iterable, Mapping

import pandas as pd
from pandas.api.types import is_numeric_dtype

from featurekit._core.grouping import same_partition
from featurekit._core.lesions import DIAMETER
from featurekit._core.rows import COLUMNS
from featurekit._core.text import listing, option
from featurekit.datasets._columns.names import (
    is_setting,
    name_key,
    names_patients,
    rank_of,
    role_of,
)

#: As the group column's name, the user's word that every row is another patient's.
INDEPENDENT = "none"
_FEWEST_PATIENTS = 5  # Fewer cannot fill the usual five folds.
_MOST_LISTED = 5
_OUR_COLUMNS = {DIAMETER}.union(*COLUMNS.values())
# An id with a number in it, and then a part: one that plainly is a lesion or a scan, or any.
_WITH_LESION = r"^(.*\d)[\W_]*(?:n|nod|nodule|l|les|lesion|roi|tumou?r|scan|r)[\W_]*\d{1,2}$"
_WITH_PART = r"^(.*\d)(?:[\W_]*[a-z]+[\W_]*\d{0,2}|[\W_]+\d{1,2})$"


def group_columns(candidates: list[pd.Series], roles: dict[str, pd.Series]) -> list[pd.Series]:
    """The columns that say which rows belong together. The first gives the groups their names.

    ``candidates`` are the columns whose names are those of groups or ids, and ``roles`` holds the
    column of each other role. docs/inputs.md has the order of preference.
    """
    # An id that does not repeat names a row.
    candidates = [c for c in candidates if role_of(c.name) == "group" or _repeats(c)]
    # One value on every row is an anonymiser's.
    candidates = [column for column in candidates if column.nunique() > 1] or candidates

    groups = _called(candidates, "group(id)?s?")
    patients = [column for column in candidates if names_patients(column.name)]
    cases = _called(candidates, "case(id)?s?")
    owners = sorted(patients or cases, key=lambda column: "name" in name_key(column.name))
    if groups and owners and _is_arm_of_study(groups[0], owners[0], roles.get("label")):
        return owners
    if groups or patients:
        return groups + owners

    scans = [column for column in candidates if role_of(column.name) == "group"]
    scans.sort(key=lambda column: rank_of(column.name))
    preferred = [*cases, *_called(candidates, "ids?"), *scans]
    # Lesions are often numbered afresh for each patient, so a file that repeats goes before them.
    if "path" in roles and _repeats(roles["path"]):
        return [_first_that_repeats(preferred), roles["path"]] if preferred else []
    return [_first_that_repeats(preferred + candidates)] if candidates else []


def _called(columns: list[pd.Series], pattern: str) -> list[pd.Series]:
    return [column for column in columns if re.fullmatch(pattern, name_key(column.name))]


def _repeats(column: pd.Series) -> bool:
    return bool(column[column != ""].duplicated().any())


def _first_that_repeats(columns: list[pd.Series]) -> pd.Series:
    """If none does, the first."""
    return next(filter(_repeats, columns), columns[0])


def _is_arm_of_study(groups: pd.Series, patients: pd.Series, labels: pd.Series | None) -> bool:
    """Whether a column called ``group`` only repeats the label. With few other values, ask."""
    if groups.nunique() >= min(_FEWEST_PATIENTS, patients.nunique()):
        return False
    if labels is not None and same_partition(groups, labels):
        return True
    raise ValueError(
        f"the column {groups.name!r} has fewer values than {patients.name!r}, and may be "
        f"the arm of the study. Name the one that no split may divide with {option('group')}"
    )


def check_for_patient_ids(
    rows: pd.DataFrame, columns: Mapping[str, list[str]], others: Iterable[tuple[str, pd.Series]]
) -> None:
    """Stop if no column is called the patient, and one of ``others`` could be.

    Parameters
    ----------
    rows : DataFrame
        With the ``label``, and any ``group``. Without labels nothing is split, so nothing is asked.
    columns : dict
        The user's columns for each role.
    others : iterable of (name, cells)
        The table's columns, with numbers as numbers.
    """
    if "label" not in rows:
        return
    has_patients = any(map(names_patients, columns.get("group", ())))
    for role in ("group", "id"):
        if role in rows and role in columns:
            _check_ids_are_whole(
                rows[role].astype(str), columns[role][0], only_lesions=has_patients
            )
            break
    if has_patients:
        return
    if "group" not in rows and "path" in columns:
        _check_ids_are_whole(rows["path"].astype(str), columns["path"][0], only_lesions=True)

    explained = set(_OUR_COLUMNS)
    for role, names in columns.items():
        if role not in ("id", "lesion"):
            explained.update(names)
    groups = rows.get("group", rows.index)
    suspects: list[str] = []
    for name, cells in others:
        is_of_a_tool = is_setting(name) and "patient" not in name_key(name)
        if is_of_a_tool or len(suspects) == _MOST_LISTED:
            continue
        if "group" not in rows and name not in _OUR_COLUMNS and not is_numeric_dtype(cells):
            _check_ids_are_whole(cells.astype(str), name, only_lesions=True)
        if name not in explained and _could_be_patients(cells, groups):
            suspects.append(f"{name!r} ({cells.nunique():,} values)")
    if suspects:
        raise ValueError(
            f"no column is called the patient, but in these {len(rows):,} rows "
            f"{listing(suspects)} could be. Name the patient's column with "
            f"{option('group', 'NAME')}, or state that every row is another patient's with "
            f"{option('group', INDEPENDENT)}"
        )


def _could_be_patients(cells: pd.Series, groups: pd.Series | pd.Index) -> bool:
    """Whether a column holds five or more texts or whole numbers, of which two groups share one.

    An empty cell stands for the one above it, as where an id is written only once.
    """
    filled = cells.mask(cells == "").ffill()
    pairs = pd.DataFrame({"value": filled.to_numpy(), "group": groups.to_numpy()}).dropna()
    values = pairs.drop_duplicates()["value"]
    if pd.api.types.is_float_dtype(values) and (values % 1).any():
        return False
    return values.nunique() >= _FEWEST_PATIENTS and bool(values.duplicated().any())


def _check_ids_are_whole(ids: pd.Series, name: str, only_lesions: bool) -> None:
    """Stop for ids such as ``LUNG-007_n2``, which are a patient's and then a lesion's.

    With ``only_lesions``, the last part must plainly be that of a lesion or a scan.
    """
    ids = ids.drop_duplicates()
    pattern = _WITH_LESION if only_lesions else _WITH_PART
    stems = ids.str.extract(pattern, re.IGNORECASE)[0].dropna()
    repeats = stems.duplicated()
    if not repeats.any() or len(stems) < len(ids) / 4:
        return
    if stems.nunique() < max(2, len(stems) / 8):
        return  # A site's number before a patient's gives few stems, with many ids each.
    first, second = ids[stems.index[stems == stems[repeats].iloc[0]][:2]]
    raise ValueError(
        f"the column {name!r} may name lesions or scans, not patients: {first!r} and {second!r} "
        f"differ only at the end. Add a column patient or, if these are {len(ids):,} different "
        f"patients, say so with {option('group', name)}"
    )
