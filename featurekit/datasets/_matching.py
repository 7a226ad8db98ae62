"""Matching the rows of two tables, by every key that both have and never by their order."""

import logging
import posixpath
from dataclasses import dataclass
from os.path import commonprefix
from typing import NamedTuple

import numpy as np
import pandas as pd

from featurekit._core.schema import Schema
from featurekit._core.text import option
from featurekit.datasets._columns.cells import row_numbers
from featurekit.datasets._columns.names import PATIENT, name_key, role_of, without_decimal_zero

# Groups from these sources have featurekit's own names, which a user's table need not know.
_OUR_OWN_GROUPS = {"dicom", "volume", "inferred", "independent", "rows"}
_WITHIN_A_FILE = ("digest", "slice")  # These tell apart the rows that another key has found.


@dataclass(frozen=True)
class Table:
    """One side of a match. ``rows`` has a column for each role, beside the user's others."""

    rows: pd.DataFrame
    schema: Schema
    group_source: str | None


class Key(NamedTuple):
    """A column of each side, in one spelling."""

    name: str
    ours: pd.Series
    theirs: pd.Series

    @property
    def overlaps(self) -> bool:
        return bool(self.ours[self.ours != ""].isin(self.theirs).any())


def match_rows(ours: Table, theirs: Table, by_id: bool = False) -> tuple[list[str], np.ndarray]:
    """The keys that were used, and for each of our rows its place among theirs, or -1.

    Many of our rows may have one partner. ``by_id`` says that the user named the column of ids.
    """
    keys, spares = _keys(ours, theirs, by_id)
    for key in spares:
        is_needed = _repeated(keys).any() if keys else key.name not in _WITHIN_A_FILE
        if is_needed and key.overlaps:
            keys.append(key)
    # With nothing in common, the best of them is tried, so that the message can say why it fails.
    keys = keys or [key for key in spares if key.name not in _WITHIN_A_FILE][:1]
    if not keys:
        raise ValueError(
            "they share no lesions, patients, paths or ids, and rows are never matched by row "
            f"order. Name such a column with {option('group')} or {option('id')}"
        )
    names, repeated = [key.name for key in keys], _repeated(keys)
    by_lesion_alone = {"lesion", "patient", "path"}.intersection(names) == {"lesion"}
    owners = ours.rows.filter(["lesion", "group"]).drop_duplicates()
    if by_lesion_alone and owners["lesion"].duplicated().any():
        raise ValueError("several patients have a lesion of one name: add their column to it")
    are_lesions = "lesion" in ours.rows and "lesion" in theirs.rows and "lesion" not in names
    alike = pd.concat([key.ours for key in keys], axis=1).duplicated()
    if are_lesions and (repeated.any() or alike.any()):
        raise ValueError(
            "lesions that featurekit numbered in row order match no others: name them in a lesion "
            "column of the manifest"
        )
    if repeated.any():
        raise ValueError(
            f"one {' and '.join(names)} has several rows: see {row_numbers(repeated, 10)}. Add a "
            f"column that tells them apart, or name it with {option('id')}"
        )
    filled = np.flatnonzero(np.all([key.theirs != "" for key in keys], axis=0))
    index = pd.MultiIndex.from_arrays([key.theirs for key in keys])[filled]
    found = index.get_indexer(pd.MultiIndex.from_arrays([key.ours for key in keys]))
    order = np.append(filled, -1)[found]
    _check_unmatched(keys, order, ours.schema.holds_names or theirs.schema.holds_names)
    if (order < 0).all():
        raise ValueError(f"no {' and '.join(names)} in it is spelled as one in the data is")
    return names, order


def _keys(ours: Table, theirs: Table, by_id: bool) -> tuple[list[Key], list[Key]]:
    """The keys that must agree, and spare ones, which serve only to tell rows apart."""
    a, b = _key_columns(ours), _key_columns(theirs)
    shared = {name: Key(name, a[name], b[name]) for name in a if name in b and name != "patient"}
    if "path" in shared:
        shared["path"] = _path_key("path", a["path"], b["path"])
    by_path = "path" in shared and shared["path"].overlaps
    keys, spares = _patient_keys(ours, theirs, by_path)

    # Ids of a scan, a study or a case, under one name on both sides.
    for name in ours.rows:
        if role_of(name) == "group" and name != "group" and not PATIENT.fullmatch(name_key(name)):
            for other in (other for other in theirs.rows if name_key(other) == name_key(name)):
                keys.append(
                    Key(name, *map(without_decimal_zero, (ours.rows[name], theirs.rows[other])))
                )
    if "lesion" in shared:
        keys.append(shared["lesion"])
    if "id" in shared:
        if not (by_id or by_path or keys):
            _check_ids_are_no_patients(a, b)
            _check_ids_are_no_patients(b, a)
        # Ids under two names may be of different things.
        are_alike = name_key(ours.schema.name("id") or "id") == name_key(theirs.schema.name("id"))
        is_key = by_id or (are_alike and not _numbers_patients(shared["id"], keys))
        (keys if is_key else spares).append(shared["id"])
    # Paths with nothing in common are of other files, such as PET beside CT.
    is_sure = by_id or any(key.name != "id" or not _counts_rows(key.theirs) for key in keys)
    if "path" in shared and (by_path or not is_sure):
        keys.append(shared["path"])

    for x, y in (("path", "id"), ("id", "path"), ("patient", "id"), ("id", "patient")):
        if x in a and y in b and (by_id or not _counts_rows(a[x] if x == "id" else b[y])):
            spares.append(
                _path_key("id", a[x], b[y]) if "path" in (x, y) else Key("id", a[x], b[y])
            )
    # The slice through a lesion's centre depends on how it was located, which its digest shows.
    are_lesions = "lesion" in {*ours.rows, *theirs.rows}
    if are_lesions and "digest" in shared:
        spares.append(shared["digest"])
    elif "slice" in shared:
        (keys if by_path and not are_lesions else spares).append(shared["slice"])
    return keys, spares


def _check_ids_are_no_patients(one: dict[str, pd.Series], other: dict[str, pd.Series]) -> None:
    """Ask where one side's only ids fit the other's patients as well as they fit its ids."""
    if "patient" not in one or "patient" in other or one["id"].equals(one["patient"]):
        return
    as_patients, as_ids = (other["id"].isin(one[name]).sum() for name in ("patient", "id"))
    if as_patients >= as_ids > 0:
        raise ValueError(
            "the ids of one table could be the other's ids or its patients. If they are patients, "
            f"call their column patient; if not, name it with {option('id')}"
        )


def _counts_rows(ids: pd.Series) -> bool:
    """Whether these are a running number, which matches any other by accident."""
    return set(ids) <= set(map(str, range(len(ids) + 1)))


def _numbers_patients(ids: Key, keys: list[Key]) -> bool:
    """Whether their ids are those of a sheet of patients, and ours those of something smaller."""
    patients = next((key for key in keys if key.name == "patient"), None)
    if patients is None or patients.ours.is_unique or not patients.theirs.is_unique:
        return False
    ours = pd.MultiIndex.from_arrays([patients.ours, ids.ours])
    agree = pd.MultiIndex.from_arrays([patients.theirs, ids.theirs]).isin(ours)
    return not (ids.overlaps and agree[ids.theirs.isin(ids.ours)].all())


def _key_columns(table: Table) -> dict[str, pd.Series]:
    """The columns that say which row is which, less those that featurekit made up."""
    rows = table.rows.filter(["lesion", "id", "path", "digest", "slice"])
    columns = {name: without_decimal_zero(cells) for name, cells in rows.items()}
    if table.schema.numbered_lesions:
        columns.pop("lesion", None)
    if patients := list(_patient_columns(table).values()):
        columns["patient"] = patients[0]
    if "slice" in columns:
        columns["slice"] = columns["slice"].replace("", "0").astype(int).astype(str)
    if "path" in columns and not table.schema.name("path"):
        # Rows that name no file go by their id, their group or their number.
        paths = columns.pop("path")
        copied = (
            paths == without_decimal_zero(table.rows[c]) for c in table.rows.filter(["id", "group"])
        )
        if table.schema.name("id") and "id" not in columns:  # As in a feature file of ours.
            columns["id"] = paths
        elif not any(map(all, copied)) and not paths.str.fullmatch(r"(?:row )?\d+").all():
            columns["path"] = paths
    return columns


def _patient_columns(table: Table) -> dict[str, pd.Series]:
    """The columns that may name the patient, best first, under their names' keys.

    The user's own come before ``group``, in which several patients may have been merged.
    """
    names = [name for name in table.rows if PATIENT.fullmatch(name_key(name))]
    own = [name for name in table.schema.columns.get("group", ()) if name != "group"]
    names = [name for name in [*own, *names, "group"] if name in table.rows]
    names.sort(key=lambda name: not PATIENT.fullmatch(name_key(name)))
    return {name_key(name): without_decimal_zero(table.rows[name]) for name in names}


def _patient_keys(ours: Table, theirs: Table, by_path: bool) -> tuple[list[Key], list[Key]]:
    """The patient as a key that must agree or, where the two may name them apart, as a spare."""
    a, b = _patient_columns(ours), _patient_columns(theirs)
    if shared := [name for name in a if name in b and name != "group"]:
        return [Key("patient", a[shared[0]], b[shared[0]])], []
    if not a or not b:
        return [], []
    names = next(iter(a)), next(iter(b))
    key = Key("patient", a[names[0]], b[names[1]])
    sides = zip(names, (ours, theirs), strict=True)
    is_our_own = any(n == "group" and side.group_source in _OUR_OWN_GROUPS for n, side in sides)
    if is_our_own or (by_path and ("group" in names or not key.overlaps)):
        return [], [key]
    return [key], []


def _path_key(name: str, *paths: pd.Series) -> Key:
    """Paths as they are if any match. Failing that, one side may name more folders above them."""
    ours, theirs = (
        cells.str.replace("\\", "/").map(posixpath.normpath).where(cells != "", "")
        for cells in paths
    )
    if (exact := Key(name, ours, theirs)).overlaps:
        return exact
    shortened = [(root, Key(name, ours.str.removeprefix(root), theirs)) for root in _roots(ours)]
    shortened += [(root, Key(name, ours, theirs.str.removeprefix(root))) for root in _roots(theirs)]
    for root, key in shortened:
        if key.overlaps:
            logging.getLogger("featurekit").info("Paths are compared without their %r.", root)
            return key
    return exact


def _roots(paths: pd.Series) -> list[str]:
    """The folders that all paths start with: the first, the first two, and so on."""
    shared = commonprefix([path.split("/")[:-1] for path in paths if path])  # noqa: RUF071
    return ["/".join(shared[:depth]) + "/" for depth in range(1, len(shared) + 1)]


def _repeated(keys: list[Key]) -> pd.Series:
    """Which of their rows the keys do not tell apart."""
    cells = pd.concat([key.theirs for key in keys], axis=1, ignore_index=True)
    return cells.duplicated(keep=False) & (cells != "").all(axis=1)


def _check_unmatched(keys: list[Key], order: np.ndarray, holds_names: bool) -> None:
    """Refuse rows without a partner that seem meant for each other."""
    is_spare = ~np.isin(np.arange(len(keys[0].theirs)), order)
    is_spare &= np.all([key.theirs != "" for key in keys], axis=0)
    for key in keys:
        ours, theirs = key.ours[order < 0], key.theirs[is_spare]
        lost, unused = ours[~ours.isin(key.theirs)], theirs[~theirs.isin(key.ours)]
        if len(alike := unused[_unpadded(unused).isin(_unpadded(lost))]):
            example = "" if holds_names else f", {alike.iloc[0]!r},"
            raise ValueError(
                f"the {key.name} in its row {alike.index[0]}{example} differs from one in the data "
                "only in leading zeros, which a spreadsheet drops: save both columns as text"
            )
        tells_rows = key.name not in _WITHIN_A_FILE and key.ours.is_unique and key.theirs.is_unique
        if tells_rows and (torn := key.theirs.isin(ours) & is_spare).any():
            others = " or ".join(other.name for other in keys if other is not key)
            raise ValueError(
                f"the keys disagree: in {row_numbers(torn, 5)} it has the {key.name} of a row of "
                f"the data, but not that row's {others}. If a column only numbers each table's "
                "own rows, remove it"
            )


def _unpadded(ids: pd.Series) -> pd.Series:
    return ids.str.replace(r"(^|\D)0+(\d)", r"\1\2", regex=True)
