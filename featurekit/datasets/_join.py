"""Adding the columns of a table, such as a spreadsheet of patients, to the rows of the data."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from featurekit._core.grouping import joined
from featurekit._core.notes import keeps_notes, note
from featurekit._core.schema import Schema
from featurekit._core.text import counted, indented_list, listing
from featurekit.datasets._columns.cells import faults, row_numbers
from featurekit.datasets._columns.locations import known_columns, unclear_columns
from featurekit.datasets._columns.names import (
    name_key,
    names_lesions,
    role_of,
    tidy,
    without_decimal_zero,
)
from featurekit.datasets._columns.patient import INDEPENDENT, check_for_patient_ids
from featurekit.datasets._columns.roles import Sources, by_role, with_lesions, with_other_columns
from featurekit.datasets._dataset import Dataset
from featurekit.datasets._features.table import FeatureTable
from featurekit.datasets._matching import Table, match_rows
from featurekit.datasets._sources.finder import map_classes
from featurekit.tables import Given, as_source, read_table, title_of

logger = logging.getLogger("featurekit")

Data = TypeVar("Data", bound=Dataset | FeatureTable)
_KEYS = ["lesion", "group", "path", "slice", "id"]
_BROUGHT = ["label", "fold", "split"]


@keeps_notes
def join_table(
    data: Data,
    path: Given,
    *,
    label: str | None = None,
    group: str | None = None,
    id: str | None = None,
    class_map: Mapping[str, str] | None = None,
    labelled: bool = True,
    ask: bool = True,
) -> Data:
    """Add the columns of a CSV file, a workbook or a DataFrame to ``data.rows``. None is a feature.

    Rows match if they agree on the patient, lesion, path and id, as far as both sides have them.
    Many rows may match one of the table's. The table brings the labels, folds and split where the
    data have none, and its patients join the groups. A row without a partner is listed. It gets
    empty cells, or is left out if its label was to come from the table.

    ``label``, ``group`` and ``id`` name those columns, where the table has them and the usual names
    do not find them. A ``label`` that is named replaces one from another column. ``class_map``
    renames the classes that the table brings, and ``ask`` stops where an unnamed column could be
    the patient, as in `load_images`. With ``labelled=False`` no row is left out: labels, folds
    and splits are brought only if every row gets one.

    >>> data = Dataset(np.zeros((3, 8, 8), np.uint8), groups=["p1", "p2", "p1"])
    >>> table = pd.DataFrame({"patient": ["p2", "p1"], "label": ["ill", "well"], "age": [70, 61]})
    >>> data = join_table(data, table)
    >>> data.labels.tolist(), data.rows["age"].tolist()
    (['well', 'ill', 'well'], [61, 70, 61])
    """
    named = {role: name for role, name in (("label", label), ("group", group), ("id", id)) if name}
    wanted, title = set(map(name_key, named.values())), title_of(path := as_source(path))
    table = read_table(
        path, lambda n: bool(role_of(n)) or names_lesions(n) or name_key(n) in wanted
    )
    table = table.rename(columns=tidy).map(tidy)
    table = _without_repeats(table, group or id or "").drop_duplicates()
    _check_not_transposed(data, table, title)
    named = {role: n for role, n in named.items() if name_key(n) in map(name_key, table)}
    try:
        _check_locations(table, data)
        theirs, sources = _roles(table, data, named, label)
        if "label" in theirs:
            theirs["label"] = map_classes(theirs["label"].to_numpy(str), class_map or {})
        ours = Table(data.rows, data.schema, data.group_source)
        keys, order = match_rows(ours, Table(theirs, Schema(sources), "table"), "id" in named)
        matched = theirs.reset_index(drop=True).reindex(order).set_axis(data.rows.index)
        if not labelled:
            is_partial = matched.filter(_BROUGHT).fillna("").eq("").any()
            matched = matched.drop(columns=is_partial.index[is_partial])
        rows, brought = _merged(data, matched, sources, "label" in named)
    except ValueError as error:
        raise ValueError(f"{title}: {error}") from None

    changes: dict[str, Any] = {}
    if "group" in matched and group != INDEPENDENT:
        if "group" not in rows or data.group_source in ("inferred", "volume"):
            changes["group_source"], brought = "table", [*brought, "group"]
        patients = matched["group"].fillna("")
        rows["group"] = _groups(rows.get("group"), patients, rename="group" in brought)
    alone, by = order < 0, " and ".join(keys)
    unusable = rows.filter(_BROUGHT).filter(brought).fillna("").eq("").any(axis=1).to_numpy()
    spare = pd.Series(~np.isin(np.arange(len(theirs)), order), table.index)
    _report(title, data, by, alone, unusable, spare)
    counts = {"by": by, "unmatched": int(alone.sum()), "left_out": int(unusable.sum())}
    changes["settings"] = data.settings | {"joins": [*data.settings.get("joins", []), counts]}
    schema = data.schema.with_columns({role: sources[role] for role in brought})
    found: Any = replace(data, rows=rows, schema=schema, **changes)
    data = found.subset(~unusable) if unusable.any() else found
    if ask and not group and "patient" not in keys:
        others = data.rows.drop(columns=["lesion", "mask", "id"], errors="ignore")
        check_for_patient_ids(data.rows, schema.columns, others.items())
    return data


def _without_repeats(table: pd.DataFrame, key: str) -> pd.DataFrame:
    """REDCap spreads a record over a row for each visit or form. ``key`` may name its id."""
    marks = [name for name in table if name_key(name).startswith(("redcaprepeat", "redcapevent"))]
    if not marks or table.columns.duplicated().any():
        return table
    table = table.drop(columns=marks)
    ids = [name for name in table if name_key(name) in ("recordid", name_key(key))]
    ids += [name for name in table if role_of(name) in ("group", "id")]
    if not (ids := [name for name in ids if all(table[name])]):
        return table
    records = table.mask(table == "").groupby(table[ids[0]].to_numpy())
    varies = records.nunique().max() > 1
    filled = records.transform("first").fillna("")
    if lesions := [name for name in table if names_lesions(name)]:  # Its repeats are lesions.
        own = table.loc[:, varies]
        return filled.assign(**own)[table[lesions[0]] != ""]
    if varies.any():
        names = listing(map(repr, varies.index[varies]))
        note(f"These columns differ between a REDCap record's rows, and were left out: {names}.")
    return filled.loc[:, ~varies]


def _check_not_transposed(data: Dataset | FeatureTable, table: pd.DataFrame, title: str) -> None:
    """Stop where the names of the features are the table's patients, as in ComBat's matrices."""
    ids = table.loc[:, [role_of(name) in ("group", "id", "path") for name in table]]
    for block in data.blocks if isinstance(data, FeatureTable) else ():
        if len(block.columns) > 2 and pd.Index(block.columns).isin(ids.values.ravel()).mean() > 0.5:
            raise ValueError(
                f"the table {block.name!r} seems transposed: it has one column for each patient of "
                f"{title}. Save it with one row for each, and one column for each feature"
            )


def _check_locations(table: pd.DataFrame, data: Dataset | FeatureTable) -> None:
    """Lesions have been cut out by the time that a table is joined."""
    names = known_columns(table) + unclear_columns(table)
    names += [name for name in table if role_of(name) == "mask"]
    if names and isinstance(data, Dataset) and data.unit == "lesion":
        message = f"the columns {listing(map(repr, names))} locate lesions only in the manifest"
        if not data.schema.located:
            raise ValueError(f"{message}: move them there")
        note(f"In the joined table, {message}, and go unused.")


def _roles(
    table: pd.DataFrame, data: Dataset | FeatureTable, named: Mapping[str, str], label: str | None
) -> tuple[pd.DataFrame, Sources]:
    """The table's keys, what it may bring, and its other columns under their own names."""
    if repeated := listing(repr(n) for n in table.columns[table.columns.duplicated()] if n):
        raise ValueError(f"several columns are named {repeated}: rename them")
    table = table.loc[:, table.columns != ""]
    # Once the label is settled, a column such as `outcome` is one more fact about the patient.
    settled = [*data.schema.columns.get("label", ["label"]), *filter(None, [label])]
    is_open = data.labels is None and not label
    candidates = [
        name
        for name in table
        if role_of(name) != "label" or is_open or name_key(name) in map(name_key, settled)
    ]
    rows, sources = by_role(table[candidates], named)
    rows = with_lesions(rows, table, sources).filter(_KEYS + _BROUGHT)
    for role in rows.filter(["label", "fold", "slice"]):
        rows[role] = without_decimal_zero(rows[role])
    # An empty cell costs only the rows that it belongs to.
    lines = [line for role in rows for line in faults(rows.loc[rows[role] != "", [role]])]
    if lines:
        raise ValueError(indented_list("it needs mending", lines))
    return with_other_columns(rows, table, sources), sources


def _merged(
    data: Dataset | FeatureTable, matched: pd.DataFrame, sources: Sources, is_named: bool
) -> tuple[pd.DataFrame, list[str]]:
    """The rows with the table's columns, and the roles that the table has filled."""
    ours, rows, brought = data.rows, data.rows.copy(), []
    for role in matched.filter(_BROUGHT):
        is_same = name_key(data.schema.name(role) or role) == name_key(sources[role][0])
        if role not in ours or (role == "label" and is_named and not is_same):
            rows[role] = matched[role]
            brought.append(role)
            continue
        stated = matched[role].fillna("")
        if (differ := (stated != "") & (stated != without_decimal_zero(ours[role]))).any():
            raise ValueError(
                f"it disagrees with the data on the {role} of "
                f"{listing(ours['path'][differ].unique(), 3)}. Mend it, or rename its column "
                f"{sources[role][0]!r}"
            )
    for name, cells in matched.drop(columns=_KEYS + _BROUGHT, errors="ignore").items():
        if name not in rows:
            rows[name] = cells
        elif name not in sources.get("group", ()) and not _agree(rows[name], cells):
            note(f"The data have a column {name!r} already. The table's is {name + '.1'!r}.")
            rows[f"{name}.1"] = cells
    return rows, brought


def _agree(ours: pd.Series, theirs: pd.Series) -> bool:
    """Whether the table says nothing new. Rows without a partner say nothing."""
    same = without_decimal_zero(ours) == without_decimal_zero(theirs)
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
    title: str,
    data: Dataset | FeatureTable,
    key: str,
    alone: np.ndarray,
    unusable: np.ndarray,
    spare: pd.Series,
) -> None:
    """List the rows of either side that have no partner, by nobody's name."""
    by = "group" if key == "patient" and not data.schema.holds_names else "path"

    def named(rows: np.ndarray) -> str:
        return f"{counted(int(rows.sum()), 'row')} ({listing(data.rows[by][rows].unique(), 20)})"

    if unusable.all():
        raise ValueError(f"{title} gives no row of the data a label")
    if unusable.any():
        logger.warning(
            "Left out, since %s gives no label, fold or split: %s", title, named(unusable)
        )
    if (alone & ~unusable).any():
        logger.warning("%s has no partner for %s", title, named(alone & ~unusable))
    if spare.any():
        note(f"In the joined table, the data have no partner for {row_numbers(spare, 10)}.", title)
