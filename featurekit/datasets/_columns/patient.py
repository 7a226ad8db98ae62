"""Which column is the patient. A wrong guess leaks, so where in doubt the user is asked."""

import re
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from featurekit._core.grouping import same_partition
from featurekit._core.rows import COLUMNS
from featurekit._core.text import listing, option
from featurekit.datasets._columns.names import PATIENT, is_setting, name_key, rank_of, role_of

#: As the group column's name, the user's word that every row is another patient's.
INDEPENDENT = "none"
_FEWEST_PATIENTS = 5
# An id with a number in it, and then a part: one that plainly is a lesion or a scan, or any.
_WITH_LESION = r"^(.*\d)[\W_]*(?:n|nod|nodule|l|les|lesion|roi|tumou?r|scan|r)[\W_]*\d{1,2}$"
_WITH_PART = r"^(.*\d)(?:[\W_]*[a-z]+[\W_]*\d{0,2}|[\W_]+\d{1,2})$"


def names_patients(columns: Iterable[str]) -> bool:
    """Whether one of these columns is, by its name, the patient."""
    return any(PATIENT.fullmatch(name_key(name)) for name in columns)


def group_columns(candidates: list[pd.Series], roles: dict[str, pd.Series]) -> list[pd.Series]:
    """The columns that say which rows belong together. The first gives the groups their names."""

    def named(pattern: str | re.Pattern) -> list[pd.Series]:
        return [cells for cells in candidates if re.fullmatch(pattern, name_key(cells.name))]

    # An id that does not repeat names a row. One value on every row is an anonymiser's.
    candidates = [c for c in candidates if role_of(c.name) == "group" or _repeats(c)]
    candidates = [c for c in candidates if c.nunique() > 1] or candidates
    own, patients = named("group(id)?s?"), named(PATIENT) or named("case(id)?s?")
    patients.sort(key=lambda cells: "name" in name_key(cells.name))
    if own and patients and own[0].nunique() < min(_FEWEST_PATIENTS, patients[0].nunique()):
        if "label" in roles and same_partition(own[0], roles["label"]):
            return patients  # It is the arm of the study.
        raise ValueError(
            f"the column {own[0].name!r} has fewer values than {patients[0].name!r}, and may be "
            f"the arm of the study. Name the one that no split may divide with {option('group')}"
        )
    if own or named(PATIENT):
        return own + patients

    # Lesions are often numbered afresh for each patient, so a file that repeats goes before them.
    files = [roles["path"]] if "path" in roles and _repeats(roles["path"]) else []
    scans = [c for c in candidates if role_of(c.name) == "group"]
    ranked = [*patients, *named("ids?"), *sorted(scans, key=lambda cells: rank_of(cells.name))]
    best = sorted(ranked if files else ranked + candidates, key=lambda cells: not _repeats(cells))
    return best[:1] + (files if best else [])


def check_for_patient_ids(
    rows: pd.DataFrame, columns: Mapping[str, list[str]], others: Iterable[tuple[str, pd.Series]]
) -> None:
    """Stop if one of ``others`` ties rows of different groups as a patient's id would.

    ``columns`` are the user's for each role. There is no doubt where one is plainly the patient.
    """
    if "label" not in rows:
        return
    is_plain = names_patients(columns.get("group", ()))
    for role in [role for role in ("group", "id") if role in rows and role in columns][:1]:
        _check_stems(rows[role].astype(str), columns[role][0], is_plain)
    if is_plain:
        return
    explained = {name for role in columns if role not in ("id", "lesion") for name in columns[role]}
    explained.update(*COLUMNS.values())
    known = rows.filter(["label"]).assign(group=rows.get("group", rows.index))
    suspects = []
    for name, cells in others:
        if name in explained or is_setting(name):
            continue
        units = known.assign(value=cells.to_numpy()).dropna().drop_duplicates(["group", "value"])
        units = units[units["value"] != ""]
        if _repeats_like_ids(units["value"], units["label"]):
            suspects.append(f"{name!r} ({cells.nunique():,} values)")
    if suspects:
        raise ValueError(
            f"no column is plainly the patient, but in these {len(rows):,} rows "
            f"{listing(suspects, 5)} could be. Name the patient's column with "
            f"{option('group', 'NAME')}, or state that every row is another patient's with "
            f"{option('group', INDEPENDENT)}"
        )


def _check_stems(ids: pd.Series, name: str, is_plain: bool) -> None:
    """Stop for ids such as ``LUNG-007_n2``, which are a patient's and then a lesion's."""
    ids = ids.drop_duplicates()
    stems = ids.str.extract(_WITH_LESION if is_plain else _WITH_PART, re.I)[0].dropna()
    repeats = stems.duplicated()
    # A site's number before a patient's would give few stems, with many ids each.
    if len(stems) < len(ids) / 4 or not repeats.any() or stems.nunique() < max(2, len(stems) / 8):
        return
    first, second = ids[stems.index[stems == stems[repeats].iloc[0]][:2]]
    raise ValueError(
        f"the column {name!r} may name lesions or scans, not patients: {first!r} and {second!r} "
        f"differ only at the end. Add a column patient or, if these are {len(ids):,} different "
        f"patients, say so with {option('group', name)}"
    )


def _repeats(cells: pd.Series) -> bool:
    return bool(cells[cells != ""].duplicated().any())


def _repeats_like_ids(values: pd.Series, labels: pd.Series) -> bool:
    """Tell ids from categories, which have few values, and from measurements such as an age."""
    count, distinct = len(values), values.nunique()
    repeats, has_many = count - distinct, distinct**2 >= count
    if distinct < _FEWEST_PATIENTS or not repeats:
        return False
    numbers = pd.to_numeric(values, errors="coerce")
    if numbers.notna().all():
        if (numbers % 1).any():
            return False
        values = numbers
    elif not values.str.match(r"\d{1,4}[-./]\d{1,2}[-./]\d{2,4}\b(?![.\d])").all():  # Dates.
        are_codes = distinct >= 8 and values.str.replace(r"\d+", "0", regex=True).nunique() == 1
        # One kernel or scanner is far commoner than the rest, as no patient is.
        is_even = values.value_counts().iloc[0] <= max(count / 10, 3 * count / distinct)
        if (are_codes or (has_many and is_even)) and repeats >= max(2, count / 50):
            return True
    is_listed_together = (values != values.shift()).sum() == distinct
    if is_listed_together and has_many and repeats >= max(3, count / 10):
        return True

    # In order of value, does a row share its label with the next: of an equal value, or another?
    shuffled = np.random.default_rng(0).permutation(count)
    order = shuffled[np.argsort(values.to_numpy()[shuffled], kind="stable")]
    equal, agree = (x[1:] == x[:-1] for x in (values.to_numpy()[order], labels.to_numpy()[order]))
    chance = (labels.value_counts(normalize=True) ** 2).sum()
    if agree[equal].all() and distinct >= 8 and chance**repeats < 1e-4:
        return True
    # Close measurements have like labels. Close ids do not.
    error = np.sqrt(agree.var() * (1 / repeats + 1 / (distinct - 1)))
    return bool(agree[equal].mean() - agree[~equal].mean() > max(0.1, 4.5 * error))
