"""Matching the rows of two tables by their keys, and never by their order.

The keys follow from the columns' names, or from the user's ``on``. What the cells hold can stop a
match, as when two keys contradict each other, but it never replaces a key.
"""

import logging
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from os.path import commonprefix

import numpy as np
import pandas as pd

from featurekit._core.schema import Schema
from featurekit._core.text import option
from featurekit.datasets._columns.faults import row_numbers
from featurekit.datasets._columns.names import (
    name_key,
    names_patients,
    role_of,
    without_decimal_zero,
)
from featurekit.datasets._columns.options import TableOptions

# Groups from these sources have featurekit's own names, which a user's table need not know.
_OUR_OWN_GROUPS = {"dicom", "volume", "inferred", "independent", "rows"}
_WITHIN_A_FILE = ("digest", "slice")  # These only tell apart the rows that another key has found.


@dataclass(frozen=True)
class Table:
    """One side of a match. ``rows`` has a column for each role, beside the user's others."""

    rows: pd.DataFrame
    schema: Schema
    group_source: str | None


@dataclass(frozen=True)
class Match:
    """How the rows of two tables belong together."""

    #: The names of the keys.
    keys: list[str]
    #: For each of our rows, its place among theirs, or -1.
    partners: np.ndarray
    #: For each of their rows, whether it is nobody's partner.
    is_spare: np.ndarray


@dataclass(frozen=True)
class _Key:
    """A column of each table, as text in one spelling."""

    name: str
    ours: pd.Series
    theirs: pd.Series

    @property
    def overlaps(self) -> bool:
        return bool(self.ours[self.ours != ""].isin(self.theirs).any())


def match_rows(ours: Table, theirs: Table, options: TableOptions) -> Match:
    """Find each of our rows among theirs. Many of ours may have one partner."""
    keys = _stated_keys(ours, theirs, options) or _usual_keys(ours, theirs, options)
    names = [key.name for key in keys]
    _check_lesions_are_told_apart(keys, ours, theirs)
    is_repeated = _repeated(keys)
    if is_repeated.any():
        raise ValueError(
            f"one {' and '.join(names)} has several rows: see {row_numbers(is_repeated, 10)}. Add "
            f"a column that tells them apart, and name the keys with {option('on')}"
        )

    complete = np.flatnonzero(_is_complete(keys))
    their_index = pd.MultiIndex.from_arrays([key.theirs for key in keys])[complete]
    places = their_index.get_indexer(pd.MultiIndex.from_arrays([key.ours for key in keys]))
    partners = np.append(complete, -1)[places]  # A miss is -1, and so picks the appended -1.
    match = Match(names, partners, is_spare=~np.isin(np.arange(len(theirs.rows)), partners))

    _check_unmatched(keys, match, ours.schema.holds_names or theirs.schema.holds_names)
    if (partners < 0).all():
        advice = f". To match by fewer keys, name them with {option('on')}" if keys[1:] else ""
        raise ValueError(f"no {' and '.join(names)} in it is spelled as one in the data is{advice}")
    return match


def _stated_keys(ours: Table, theirs: Table, options: TableOptions) -> list[_Key]:
    """Those of the user's keys that both tables have."""
    keys = []
    for name in options.on:
        our_cells, their_cells = _column_called(ours, name), _column_called(theirs, name)
        if our_cells is not None and their_cells is not None:
            keys.append(_key(name, our_cells, their_cells))
    return keys


def _column_called(table: Table, name: str) -> pd.Series | None:
    """The column of that name. ``patient``, ``lesion``, ``path`` and ``id`` name those roles."""
    columns = {name_key(column): cells for column, cells in table.rows.items()}
    for role in ("lesion", "path", "id"):
        columns.pop(role, None)  # It may be one that featurekit made up.
    columns |= _row_columns(table)
    patients = _patient_columns(table)
    if patients:
        columns.setdefault("patient", next(iter(patients.values())))
    return columns.get(name_key(name))


def _usual_keys(ours: Table, theirs: Table, options: TableOptions) -> list[_Key]:
    """The patient, the lesion, the path and any id of one name, as far as both tables have them."""
    our_columns, their_columns = _row_columns(ours), _row_columns(theirs)
    shared = {
        name: _key(name, cells, their_columns[name])
        for name, cells in our_columns.items()
        if name in their_columns
    }
    if name_key(ours.schema.name("id") or "id") != name_key(theirs.schema.name("id") or "id"):
        shared.pop("id", None)  # Ids under two names may be of different things.

    keys = list(_scan_keys(ours, theirs))
    keys += [shared[name] for name in ("lesion", "id", "path") if name in shared]
    patient = _patient_key(ours, theirs, [key.name for key in keys])
    if patient is not None:
        keys.insert(0, patient)
    _check_keys_are_clear(keys, ours, theirs, options)

    if "lesion" not in ours.rows and "lesion" not in theirs.rows:
        return [*keys, shared["slice"]] if "slice" in shared else keys
    # The slice through a lesion's centre depends on how it was located, as does its digest. So
    # they serve only to tell apart the lesions that nothing else does.
    tie_break = shared.get("digest") or shared.get("slice")
    return [*keys, tie_break] if tie_break and _repeated(keys).any() else keys


def _check_keys_are_clear(
    keys: list[_Key], ours: Table, theirs: Table, options: TableOptions
) -> None:
    names = [key.name for key in keys]
    if not names:
        raise ValueError(
            "they share no column of patients, lesions, paths or ids, and rows are never matched "
            f"by row order. Name the column that they share with {option('on')}, or the patients' "
            f"with {option('group')}"
        )
    one_has_patients = _has_patient_column(ours) != _has_patient_column(theirs)
    if names == ["id"] and one_has_patients and not options.id:
        raise ValueError(
            "the ids of one table could be the other's ids or its patients. If they are patients, "
            f"call their column patient. If not, give {option('on', 'id')}"
        )


def _row_columns(table: Table) -> dict[str, pd.Series]:
    """The columns that say which row is which, less those that featurekit made up."""
    columns = dict(table.rows.filter(["lesion", "id", "path", "digest", "slice"]).items())
    if table.schema.numbered_lesions:
        columns.pop("lesion", None)
    if "slice" in columns:
        numbers = without_decimal_zero(columns["slice"]).replace("", "0")
        columns["slice"] = numbers.astype(int).astype(str)
    if "path" in columns and not table.schema.name("path"):
        if table.schema.name("id"):  # A feature file of ours keeps its ids there.
            columns.setdefault("id", columns.pop("path"))
        elif _paths_are_made_up(table.rows):
            del columns["path"]
    if "path" not in columns and not table.schema.name("slice"):
        columns.pop("slice", None)
    return columns


def _paths_are_made_up(rows: pd.DataFrame) -> bool:
    """Rows that name no file get their id, their group or their number as a path."""
    paths = without_decimal_zero(rows["path"])
    if paths.str.fullmatch(r"(?:row )?\d+").all():
        return True
    copied = rows.filter(["id", "group"]).items()
    return any((paths == without_decimal_zero(cells)).all() for _, cells in copied)


def _has_patient_column(table: Table) -> bool:
    return any(map(names_patients, [*table.rows, table.schema.name("group")]))


def _patient_columns(table: Table) -> dict[str, pd.Series]:
    """The columns that name the patient, best first, by their names' keys.

    The user's own come before ``group``, in which several patients may have been merged.
    """
    chosen = [name for name in table.schema.columns.get("group", ()) if name != "group"]
    names = [*chosen, *filter(names_patients, table.rows), "group"]
    names.sort(key=lambda name: not names_patients(name))
    return {name_key(name): table.rows[name] for name in names if name in table.rows}


def _patient_key(ours: Table, theirs: Table, other_keys: list[str]) -> _Key | None:
    """The patient as a key. Where a table has only groups, they stand in for its patients."""
    our_columns, their_columns = _patient_columns(ours), _patient_columns(theirs)
    for name in our_columns:
        if name in their_columns and name != "group":
            return _key("patient", our_columns[name], their_columns[name])
    if not our_columns or not their_columns:
        return None

    our_name, their_name = next(iter(our_columns)), next(iter(their_columns))
    for name, table in ((our_name, ours), (their_name, theirs)):
        if not names_patients(name) and "path" in other_keys:
            return None  # Groups may have been merged or renamed, and the paths say more.
        if name == "group" and table.group_source in _OUR_OWN_GROUPS and other_keys:
            return None
    return _key("patient", our_columns[our_name], their_columns[their_name])


def _scan_keys(ours: Table, theirs: Table) -> Iterator[_Key]:
    """The ids of a scan, a study or a case that both tables have under one name."""
    their_columns = {name_key(name): cells for name, cells in theirs.rows.items()}
    for name, cells in ours.rows.items():
        is_scan = role_of(name) == "group" and name != "group" and not names_patients(name)
        if is_scan and name_key(name) in their_columns:
            yield _key(name, cells, their_columns[name_key(name)])


def _key(name: str, ours: pd.Series, theirs: pd.Series) -> _Key:
    key = _Key(name, without_decimal_zero(ours), without_decimal_zero(theirs))
    return _with_comparable_paths(key) if name_key(name) == "path" else key


def _with_comparable_paths(key: _Key) -> _Key:
    """Paths as they are if any match. Failing that, one table may name more folders above them."""
    ours, theirs = _normalised(key.ours), _normalised(key.theirs)
    exact = _Key(key.name, ours, theirs)
    if exact.overlaps:
        return exact
    shortened = [
        *((root, _Key(key.name, ours.str.removeprefix(root), theirs)) for root in _roots(ours)),
        *((root, _Key(key.name, ours, theirs.str.removeprefix(root))) for root in _roots(theirs)),
    ]
    for root, shorter in shortened:
        if shorter.overlaps:
            logging.getLogger("featurekit").info("Paths are compared without their %r.", root)
            return shorter
    return exact


def _normalised(paths: pd.Series) -> pd.Series:
    return paths.str.replace("\\", "/").map(posixpath.normpath).where(paths != "", "")


def _roots(paths: pd.Series) -> list[str]:
    """The folders that all paths start with: the first, the first two, and so on."""
    shared = commonprefix([path.split("/")[:-1] for path in paths if path])  # noqa: RUF071
    return ["/".join(shared[:depth]) + "/" for depth in range(1, len(shared) + 1)]


def _is_complete(keys: list[_Key]) -> np.ndarray:
    """Which of their rows have every key."""
    return np.all([key.theirs != "" for key in keys], axis=0)


def _repeated(keys: list[_Key]) -> pd.Series:
    """Which of their rows the keys do not tell apart."""
    cells = pd.concat([key.theirs for key in keys], axis=1, ignore_index=True)
    return cells.duplicated(keep=False) & _is_complete(keys)


def _check_lesions_are_told_apart(keys: list[_Key], ours: Table, theirs: Table) -> None:
    names = {name_key(key.name) for key in keys}
    if names == {"lesion"}:
        owners = ours.rows.filter(["lesion", "group"]).drop_duplicates()
        if owners["lesion"].duplicated().any():
            raise ValueError("several patients have a lesion of one name: add their column to it")

    are_lesions = "lesion" in ours.rows and "lesion" in theirs.rows
    if not are_lesions or not (ours.schema.numbered_lesions or theirs.schema.numbered_lesions):
        return
    our_cells = pd.concat([key.ours for key in keys], axis=1)
    is_unknown = any(key.name == "digest" and not key.overlaps for key in keys)
    if is_unknown or our_cells.duplicated().any() or _repeated(keys).any():
        raise ValueError(
            "lesions that featurekit numbered in row order match no others: name them in a lesion "
            "column of the manifest"
        )


def _check_unmatched(keys: list[_Key], match: Match, holds_names: bool) -> None:
    """Refuse rows without a partner that seem meant for each other."""
    is_spare = match.is_spare & _is_complete(keys)
    for key in keys:
        our_unmatched, their_spare = key.ours[match.partners < 0], key.theirs[is_spare]
        only_ours = our_unmatched[~our_unmatched.isin(key.theirs)]
        only_theirs = their_spare[~their_spare.isin(key.ours)]
        alike = only_theirs[_unpadded(only_theirs).isin(_unpadded(only_ours))]
        if len(alike):
            example = "" if holds_names else f", {alike.iloc[0]!r},"
            raise ValueError(
                f"the {key.name} in its row {alike.index[0]}{example} differs from one in the data "
                "only in leading zeros, which a spreadsheet drops: save both columns as text"
            )

        names_rows = key.name not in _WITHIN_A_FILE and key.ours.is_unique and key.theirs.is_unique
        is_contradicted = key.theirs.isin(our_unmatched) & is_spare
        if names_rows and is_contradicted.any():
            others = " or ".join(other.name for other in keys if other is not key)
            raise ValueError(
                f"the keys disagree: in {row_numbers(is_contradicted, 5)} it has the {key.name} of "
                f"a row of the data, but not that row's {others}. If a column only numbers each "
                f"table's own rows, remove it, or name the right keys with {option('on')}"
            )


def _unpadded(ids: pd.Series) -> pd.Series:
    return ids.str.replace(r"(^|\D)0+(\d)", r"\1\2", regex=True)
