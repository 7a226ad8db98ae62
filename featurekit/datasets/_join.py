"""Adding the columns of a table, such as a spreadsheet of patients, to the rows of the data."""

import logging
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from featurekit._core.grouping import holds_names, joined
from featurekit._core.lesions import unit_of
from featurekit._core.rows import COLUMNS
from featurekit._core.text import counted, indented_list, listing
from featurekit.datasets._columns.cells import faults, row_numbers
from featurekit.datasets._columns.lesions import names_lesions, with_lesions
from featurekit.datasets._columns.locations import known_columns, unclear_columns
from featurekit.datasets._columns.names import name_key, role_of, tidy
from featurekit.datasets._columns.patient import INDEPENDENT, check_for_patient_ids, names_patients
from featurekit.datasets._columns.roles import Sources, by_role, with_other_columns
from featurekit.datasets._dataset import Dataset
from featurekit.datasets._features import keys
from featurekit.datasets._features.table import FeatureTable
from featurekit.datasets._sources.finder import map_classes
from featurekit.tables import read_table

logger = logging.getLogger("featurekit")

Data = TypeVar("Data", bound=Dataset | FeatureTable)
_KEYS = ["lesion", "group", "path", "slice", "id"]
_BROUGHT = ["label", "fold", "split"]


def join_table(
    data: Data,
    path: str | os.PathLike[str],
    *,
    label: str | None = None,
    group: str | None = None,
    id: str | None = None,
    class_map: Mapping[str, str] | None = None,
    labelled: bool = True,
    ask: bool = True,
) -> Data:
    """Add the columns of a CSV or xlsx table to ``data.rows``. None of them becomes a feature.

    Rows are matched by lesion where both sides have that column, else by patient, else by path or
    id. Many rows may match one of the table's. The table brings the labels, folds and split where
    the data have none, and its patients join the groups. A row without a partner is listed. It
    gets empty cells, or is left out if its label was to come from the table.

    ``label``, ``group`` and ``id`` name those columns, where the table has them and the usual names
    do not find them. A ``label`` that is named replaces one from another column. ``class_map``
    renames the classes that the table brings, and ``ask`` stops where an unnamed column could be
    the patient, as in `load_images`. With ``labelled=False`` no row is left out: labels, folds
    and splits are brought only if every row gets one.

    >>> import tempfile
    >>> data = Dataset(np.zeros((3, 8, 8), np.uint8), groups=["p1", "p2", "p1"])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = Path(folder, "t.csv").write_text("patient,diagnosis,age\\np2,ill,70\\np1,well,61")
    ...     data = join_table(data, Path(folder, "t.csv"))
    >>> data.labels.tolist(), data.rows["age"].tolist()
    (['well', 'ill', 'well'], [61, 70, 61])
    """
    path = Path(path).expanduser()
    named = {role: name for role, name in (("label", label), ("group", group), ("id", id)) if name}
    wanted = set(map(name_key, named.values()))
    table = read_table(
        path, lambda n: bool(role_of(n)) or names_lesions(n) or name_key(n) in wanted
    )
    table = table.rename(columns=tidy).map(tidy).drop_duplicates()
    named = {role: n for role, n in named.items() if name_key(n) in map(name_key, table)}
    used = dict(data.settings.get("columns", {}))
    try:
        _check_locations(table, data)
        theirs, sources = _roles(table, data.rows, used, named, label)
        if "label" in theirs:
            theirs["label"] = map_classes(theirs["label"].to_numpy(str), class_map or {})
        # Our own numbers for lesions say nothing about the table's.
        ours = data.rows.drop(columns=["lesion"] * data.settings.get("numbered_lesions", False))
        key, order = _partners(ours, used, theirs, sources)
        matched = theirs.reset_index(drop=True).reindex(order).set_axis(data.rows.index)
        if not labelled:
            is_partial = matched.filter(_BROUGHT).fillna("").eq("").any()
            matched = matched.drop(columns=is_partial.index[is_partial])
        rows, brought = _merged(data.rows, used, matched, sources, "label" in named)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None

    changes: dict[str, Any] = {}
    if "group" in matched and group != INDEPENDENT:
        if "group" not in rows or data.group_source in ("inferred", "volume"):
            changes["group_source"], brought = "table", [*brought, "group"]
        patients = matched["group"].fillna("")
        rows["group"] = _groups(rows.get("group"), patients, rename="group" in brought)
    used |= {role: sources[role] for role in brought}

    alone = order < 0
    unusable = rows.filter(_BROUGHT).filter(brought).fillna("").eq("").any(axis=1).to_numpy()
    _report(path, data, used, key, alone, unusable, ~np.isin(np.arange(len(theirs)), order), table)
    counts = {"by": key, "unmatched": int(alone.sum()), "left_out": int(unusable.sum())}
    settings = data.settings | {"columns": used, "joins": [*data.settings.get("joins", []), counts]}
    found: Any = replace(data, rows=rows, settings=settings, **changes)
    data = found.subset(~unusable) if unusable.any() else found
    if ask and not group and key != "patient" and not names_patients(used.get("group", ())):
        taken = {name for names in (*used.values(), *COLUMNS.values()) for name in names}
        others = data.rows.drop(columns=[*taken, "lesion", "mask"], errors="ignore")
        check_for_patient_ids(data.rows, others.items())
    return data


def _check_locations(table: pd.DataFrame, data: Dataset | FeatureTable) -> None:
    """Lesions have been cut out by the time that a table is joined."""
    names = known_columns(table) + unclear_columns(table)
    names += [name for name in table if role_of(name) == "mask"]
    if names and isinstance(data, Dataset) and unit_of(data.images) == "lesion":
        message = f"the columns {listing(map(repr, names))} locate lesions only in the manifest"
        if not data.settings.get("located", True):
            raise ValueError(f"{message}: move them there")
        logger.warning("In the joined table, %s, and go unused.", message)


def _roles(
    table: pd.DataFrame,
    ours: pd.DataFrame,
    used: Sources,
    named: Mapping[str, str],
    label: str | None,
) -> tuple[pd.DataFrame, Sources]:
    """The table's keys, what it may bring, and its other columns under their own names."""
    if repeated := listing(repr(n) for n in table.columns[table.columns.duplicated()] if n):
        raise ValueError(f"several columns are named {repeated}: rename them")
    table = table.loc[:, table.columns != ""]
    # Once the label is settled, a column such as `outcome` is one more fact about the patient.
    settled = [*used.get("label", ["label"]), *filter(None, [label])]
    is_open = "label" not in ours and not label
    candidates = [
        name
        for name in table
        if role_of(name) != "label" or is_open or name_key(name) in map(name_key, settled)
    ]
    rows, sources = by_role(table[candidates], named)
    rows = with_lesions(rows, table, sources).filter(_KEYS + _BROUGHT)
    for role in rows.filter(["label", "fold", "slice"]):
        rows[role] = keys.without_decimal_zero(rows[role])
    # An empty cell costs only the rows that it belongs to.
    lines = [line for role in rows for line in faults(rows.loc[rows[role] != "", [role]])]
    if lines:
        raise ValueError(indented_list("it needs mending", lines))
    return with_other_columns(rows, table, sources), sources


def _partners(
    ours: pd.DataFrame, used: Sources, theirs: pd.DataFrame, sources: Sources
) -> tuple[str, np.ndarray]:
    """What the rows were matched by, and each one's place in ``theirs``, or -1."""
    problems = []
    for key, pairs in _possible_keys(ours, used, theirs, sources):
        left, right = zip(*(keys.comparable(*pair) for pair in pairs), strict=True)
        filled = np.flatnonzero(pairs[-1][1] != "")
        index = pd.MultiIndex.from_arrays(right)[filled]
        if index.has_duplicates:
            repeated = pd.Series(index.duplicated(keep=False), theirs.index[filled])
            problems.append(f"one {key} has several rows: see {row_numbers(repeated, 10)}")
        elif ((found := index.get_indexer(pd.MultiIndex.from_arrays(left))) >= 0).any():
            return key, np.where(found < 0, -1, filled[found])
        else:
            problems.append(f"no {key} in it is spelled as one in the data is")
    raise ValueError(
        problems[0]
        if problems
        else "it shares no column of lesions, patients, paths or ids with the data. Name the "
        "patient's column with --group"
    )


def _possible_keys(
    ours: pd.DataFrame, used: Sources, theirs: pd.DataFrame, sources: Sources
) -> Iterator[tuple[str, list[tuple[pd.Series, pd.Series]]]]:
    """Each way to match the rows, best first: a name, and pairs of columns that must agree."""
    our_ids, their_ids = keys.patient_ids(ours, used), keys.patient_ids(theirs, sources)
    shared = [name for name in our_ids if name in their_ids and name != "group"]
    patients = [(our_ids[name], their_ids[name]) for name in shared[:1]]
    if our_ids and their_ids and not shared:
        patients = [(next(iter(our_ids.values())), next(iter(their_ids.values())))]
    if "lesion" in ours and "lesion" in theirs:
        # Lesions are often numbered afresh for each patient.
        is_shared = "group" in ours and ours.groupby("lesion")["group"].nunique().max() > 1
        if is_shared and not patients:
            raise ValueError("several patients have a lesion of one name: add their column to it")
        if "group" not in used and not is_shared:
            patients = []  # The groups are files or neutral ids, which the table cannot know.
        yield "lesion", [*patients, (ours["lesion"], theirs["lesion"])]
        return
    if patients:
        yield "patient", patients
    if "path" in theirs:
        slices = [(ours["slice"], keys.slice_numbers(theirs))] if "slice" in theirs else []
        yield "path", [*slices, (ours["path"], theirs["path"])]
    for name in ours.filter(["id"] if "id" in theirs else []):
        yield "id", [(ours[name], theirs["id"])]


def _merged(
    ours: pd.DataFrame, used: Sources, matched: pd.DataFrame, sources: Sources, is_named: bool
) -> tuple[pd.DataFrame, list[str]]:
    """The rows with the table's columns, and the roles that the table has filled."""
    rows, brought = ours.copy(), []
    for role in matched.filter(_BROUGHT):
        is_same = name_key(used.get(role, [role])[0]) == name_key(sources[role][0])
        if role not in ours or (role == "label" and is_named and not is_same):
            rows[role] = matched[role]
            brought.append(role)
            continue
        stated = matched[role].fillna("")
        if (differ := (stated != "") & (stated != keys.without_decimal_zero(ours[role]))).any():
            raise ValueError(
                f"it disagrees with the data on the {role} of "
                f"{listing(ours['path'][differ].unique(), 3)}. Mend it, or rename its column "
                f"{sources[role][0]!r}"
            )
    for name, cells in matched.drop(columns=_KEYS + _BROUGHT, errors="ignore").items():
        if name not in rows:
            rows[name] = cells
        elif name not in sources.get("group", ()) and not _agree(rows[name], cells):
            logger.warning(
                "The data have a column %r already. The table's is %r.", name, f"{name}.1"
            )
            rows[f"{name}.1"] = cells
    return rows, brought


def _agree(ours: pd.Series, theirs: pd.Series) -> bool:
    """Whether the table says nothing new. Rows without a partner say nothing."""
    same = keys.without_decimal_zero(ours) == keys.without_decimal_zero(theirs)
    return bool((same | theirs.isna()).all())


def _groups(groups: pd.Series | None, patients: pd.Series, rename: bool) -> np.ndarray:
    """The data's groups, merged wherever the table gives them one patient."""
    if groups is None and (patients == "").any():
        raise ValueError(
            f"the joined table names no patient for {counted((patients == '').sum(), 'row')} of "
            "the data, and nothing else does: add them to it"
        )
    if groups is None:
        return patients.to_numpy(str)
    return joined(patients.where(patients != "", groups) if rename else groups, groups, patients)


def _report(
    path: Path,
    data: Dataset | FeatureTable,
    used: Sources,
    key: str,
    alone: np.ndarray,
    unusable: np.ndarray,
    spare: np.ndarray,
    table: pd.DataFrame,
) -> None:
    """List the rows of either side that have no partner, by nobody's name."""
    by = "group" if key == "patient" and not holds_names(used) else "path"

    def named(rows: np.ndarray) -> str:
        return f"{counted(int(rows.sum()), 'row')} ({listing(data.rows[by][rows].unique(), 20)})"

    if unusable.all():
        raise ValueError(f"{path} gives no row of the data a label")
    if unusable.any():
        logger.warning(
            "Left out, since %s gives no label, fold or split: %s", path, named(unusable)
        )
    if (alone & ~unusable).any():
        logger.warning("%s has no partner for %s", path, named(alone & ~unusable))
    if spare.any():
        rows = row_numbers(pd.Series(spare, table.index), 10)
        logger.warning("%s: the data have no partner for %s", path, rows)
