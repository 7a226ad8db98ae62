"""Adding the columns of a table, such as a spreadsheet of patients, to the rows of the data."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import count
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from featurekit._core.grouping import joined
from featurekit._core.messages import keeps_messages, note
from featurekit._core.schema import Schema
from featurekit._core.text import counted, indented_list, listing
from featurekit.datasets._columns.faults import faults, row_numbers
from featurekit.datasets._columns.locations import known_columns, unclear_columns
from featurekit.datasets._columns.names import (
    name_key,
    names_lesions,
    role_of,
    without_decimal_zero,
)
from featurekit.datasets._columns.options import HeaderRow, TableOptions
from featurekit.datasets._columns.patients import INDEPENDENT, check_for_patient_ids
from featurekit.datasets._columns.roles import Roles, check_names_differ, find_roles
from featurekit.datasets._dataset import Dataset
from featurekit.datasets._features.table import FeatureTable
from featurekit.datasets._matching import Match, Table, match_rows
from featurekit.datasets._sources.finder import map_classes
from featurekit.tables import Given, Source, as_source, title_of

Data = TypeVar("Data", bound=Dataset | FeatureTable)

_KEYS = ["lesion", "group", "path", "slice", "id"]
_TARGETS = ["label", "fold", "split"]  # The roles that a table can give to the data.


def join_table(
    data: Data,
    path: Given,
    *,
    label: str | None = None,
    group: str | None = None,
    id: str | None = None,
    on: str | Iterable[str] = (),
    header_row: HeaderRow = None,
    decimal: str | None = None,
    class_map: Mapping[str, str] | None = None,
    labelled: bool = True,
    ask: bool = True,
) -> Data:
    """Add the columns of a table to ``data.rows``. None of them becomes a feature.

    Many rows may match one of the table's. The table gives the labels, folds and split where the
    data have none, and its patients join the groups. A row without a partner gets empty cells, or
    is left out if its label was to come from the table.

    Parameters
    ----------
    data : Dataset or FeatureTable
        The rows to add the columns to.
    path : path or DataFrame
        A CSV file, a workbook or a DataFrame.
    label, group, id, on, header_row, decimal
        As for `read_features`. A ``label`` that is named replaces one from another column.
    class_map : dict, optional
        New names for the classes that the table gives.
    labelled : bool
        If False, no row is left out. Labels, folds and splits are taken only if every row gets one.
    ask : bool
        Stop where a column of another name could be the patient.

    Returns
    -------
    Dataset or FeatureTable
        A copy of ``data``. Its ``messages`` count the rows of either side that have no partner.

    Examples
    --------
    >>> data = Dataset(np.zeros((3, 8, 8), np.uint8), groups=["p1", "p2", "p1"])
    >>> table = pd.DataFrame({"patient": ["p2", "p1"], "label": ["ill", "well"], "age": [70, 61]})
    >>> data = join_table(data, table)
    >>> data.labels.tolist(), data.rows["age"].tolist()
    (['well', 'ill', 'well'], [61, 70, 61])
    """
    layout: Any = {"on": on, "header_row": header_row, "decimal": decimal}
    options = TableOptions(label=label, group=group, id=id, **layout)
    options.check_header_rows()
    data = join_one(data, as_source(path), options, class_map or {}, labelled=labelled, ask=ask)
    options.check_keys_were_used(data.schema.keys)
    return data


@keeps_messages
def join_one(
    data: Data,
    source: Source,
    options: TableOptions,
    class_map: Mapping[str, str],
    *,
    labelled: bool,
    ask: bool,
) -> Data:
    """`join_table`, for a reader that may have more tables to join."""
    title = title_of(source)
    table = _with_one_row_a_record(options.read_text(source), options).drop_duplicates()
    _check_features_are_no_patients(data, table, title)
    header = set(map(name_key, table))
    named = {role: name for role, name in options.named.items() if name_key(name) in header}
    try:
        _check_locations(table, data)
        theirs = _find_their_roles(table, data, named, options)
        if "label" in theirs.rows:
            theirs.rows["label"] = map_classes(theirs.rows["label"].to_numpy(str), class_map)
        match = match_rows(
            Table(data.rows, data.schema, data.group_source),
            Table(theirs.rows, Schema(theirs.sources), "table"),
            options,
        )
        partners = _partners(theirs.rows, match, data.rows.index, labelled)
        taken = _targets_to_take(data, partners, theirs, "label" in named)
    except ValueError as error:
        raise ValueError(f"{title}: {error}") from None

    rows = _with_other_columns(data.rows.assign(**partners[taken]), partners, theirs)
    lacks_target = rows[taken].fillna("").eq("").any(axis=1).to_numpy()
    group_source = data.group_source
    if "group" in partners and options.group != INDEPENDENT:
        has_real_groups = "group" in rows and group_source not in ("inferred", "volume")
        patients = partners["group"].fillna("")
        rows["group"] = _merged_groups(rows.get("group"), patients, rename=not has_real_groups)
        if not has_real_groups:
            group_source = "table"
            taken.append("group")
    _note_unmatched(title, data, table, match, lacks_target)

    schema = data.schema.with_columns({role: theirs.sources[role] for role in taken})
    schema = schema.with_keys(match.keys)
    wider: Any = replace(data, rows=rows, schema=schema, group_source=group_source)
    if lacks_target.any():
        wider = wider.subset(~lacks_target)
    if ask and not options.group and "patient" not in match.keys:
        others = wider.rows.drop(columns=["lesion", "mask", "id"], errors="ignore")
        check_for_patient_ids(
            wider.rows, schema.columns, others.filter(regex="^(?!dicom_)").items()
        )
    return wider


def _with_one_row_a_record(table: pd.DataFrame, options: TableOptions) -> pd.DataFrame:
    """REDCap spreads a record over a row for each visit or form. Other tables stay as they are."""
    markers = [name for name in table if name_key(name).startswith(("redcaprepeat", "redcapevent"))]
    if not markers or table.columns.duplicated().any():
        return table
    table = table.drop(columns=markers)
    record_keys = ("recordid", name_key(options.group or options.id or ""))
    id_columns = [name for name in table if name_key(name) in record_keys]
    id_columns += [name for name in table if role_of(name) in ("group", "id")]
    id_column = next((name for name in id_columns if all(table[name])), None)
    if id_column is None:
        return table

    cells, owners = table.mask(table == ""), table[id_column].to_numpy()
    lesion_column = next(filter(names_lesions, table), None)
    if lesion_column is not None:  # The repeats are lesions, which share only the other rows.
        is_lesion = table[lesion_column] != ""
        records = cells.mask(is_lesion, axis=0).groupby(owners)
        shared = records.transform("first").loc[:, records.nunique().max() <= 1]
        return cells.fillna(shared).fillna("")[is_lesion]

    records = cells.groupby(owners)
    varies = records.nunique().max() > 1
    if varies.any():
        names = listing(map(repr, varies.index[varies]))
        text = f"These columns differ between a REDCap record's rows, and were left out: {names}."
        note("redcap_columns_vary", text)
    return records.transform("first").fillna("").loc[:, ~varies]


def _check_features_are_no_patients(
    data: Dataset | FeatureTable, table: pd.DataFrame, title: str
) -> None:
    """Stop where the names of the features are the table's patients, as in ComBat's matrices."""
    if not isinstance(data, FeatureTable):
        return
    ids = table.loc[:, [role_of(name) in ("group", "id", "path") for name in table]]
    for block in data.blocks:
        is_id = pd.Index(block.columns).isin(ids.to_numpy().ravel())
        if len(is_id) > 2 and is_id.mean() > 0.5:
            raise ValueError(
                f"the table {block.name!r} seems transposed: it has one column for each patient of "
                f"{title}. Save it with one row for each, and one column for each feature"
            )


def _check_locations(table: pd.DataFrame, data: Dataset | FeatureTable) -> None:
    """Lesions have been cut out by the time that a table is joined."""
    if not isinstance(data, Dataset) or data.unit != "lesion":
        return
    masks = [name for name in table if role_of(name) == "mask"]
    names = known_columns(table) + unclear_columns(table) + masks
    if not names:
        return
    fact = f"the columns {listing(map(repr, names))} locate lesions only in the manifest"
    if not data.schema.located:
        raise ValueError(f"{fact}: move them there")
    note("unused_locations", f"In the joined table, {fact}, and go unused.")


def _find_their_roles(
    table: pd.DataFrame,
    data: Dataset | FeatureTable,
    named: Mapping[str, str],
    options: TableOptions,
) -> Roles:
    """The table's keys, its label, fold and split, and its other columns under their own names."""
    check_names_differ(table.columns)
    table = table.loc[:, table.columns != ""]
    candidates, label = list(table), options.label
    if label or data.labels is not None:
        # Once the label is settled, a column such as `outcome` is one more fact about the patient.
        settled = set(map(name_key, [*data.schema.columns.get("label", ["label"]), label or ""]))
        candidates = [n for n in table if role_of(n) != "label" or name_key(n) in settled]

    roles = find_roles(table[candidates], named)
    roles.take_lesions(table)
    roles.rows = roles.rows.filter(_KEYS + _TARGETS)
    roles.strip_decimal_zeros()
    lines = []
    for _, cells in roles.rows.items():
        lines += faults(cells[cells != ""].to_frame())  # An empty cell costs only its own rows.
    if lines:
        raise ValueError(indented_list("it needs mending", lines))
    roles.add_other_columns(table, options.on)
    return roles


def _partners(theirs: pd.DataFrame, match: Match, index: pd.Index, labelled: bool) -> pd.DataFrame:
    """For each row of the data, its partner's cells. They are NaN where it has none."""
    partners = theirs.reset_index(drop=True).reindex(match.partners).set_axis(index)
    if labelled:
        return partners
    has_gaps = partners.filter(_TARGETS).fillna("").eq("").any()
    return partners.drop(columns=has_gaps.index[has_gaps])


def _targets_to_take(
    data: Dataset | FeatureTable, partners: pd.DataFrame, theirs: Roles, is_label_named: bool
) -> list[str]:
    """Which of the label, fold and split the table gives. On the others the two must agree."""
    taken = []
    for role in partners.filter(_TARGETS):
        column = theirs.sources[role][0]
        is_other_column = name_key(column) != name_key(data.schema.name(role) or role)
        if role not in data.rows or (role == "label" and is_label_named and is_other_column):
            taken.append(role)
            continue
        stated = partners[role].fillna("")
        differs = (stated != "") & (stated != without_decimal_zero(data.rows[role]))
        if differs.any():
            raise ValueError(
                f"it disagrees with the data on the {role} of "
                f"{listing(data.rows['path'][differs].unique(), 3)}. Mend it, or rename its column "
                f"{column!r}"
            )
    return taken


def _with_other_columns(rows: pd.DataFrame, partners: pd.DataFrame, theirs: Roles) -> pd.DataFrame:
    """Add the table's columns that have no role. One that differs never replaces ours."""
    added = {}
    for name, cells in partners.drop(columns=_KEYS + _TARGETS, errors="ignore").items():
        if name not in rows:
            added[name] = cells
        elif name not in theirs.sources.get("group", ()) and not _agree(rows[name], cells):
            new_name = next(f"{name}.{n}" for n in count(1) if f"{name}.{n}" not in rows)
            text = f"The data have a column {name!r} already. The table's is {new_name!r}."
            note("column_renamed", text)
            added[new_name] = cells
    return pd.DataFrame(dict(rows.items()) | added)


def _agree(ours: pd.Series, theirs: pd.Series) -> bool:
    """Whether the table says nothing new. Rows without a partner say nothing."""
    is_same = without_decimal_zero(ours) == without_decimal_zero(theirs)
    return bool((is_same | theirs.isna()).all())


def _merged_groups(groups: pd.Series | None, patients: pd.Series, rename: bool) -> np.ndarray:
    """The data's groups, merged wherever the table gives them one patient.

    With ``rename``, a group takes its patient's name.
    """
    if groups is not None:
        names = patients.where(patients != "", groups) if rename else groups
        return joined(names, groups, patients)
    n_unknown = (patients == "").sum()
    if n_unknown:
        raise ValueError(
            f"the joined table names no patient for {counted(n_unknown, 'row')} of the data, and "
            "nothing else does: add them to it"
        )
    return patients.to_numpy(str)


def _note_unmatched(
    title: str,
    data: Dataset | FeatureTable,
    table: pd.DataFrame,
    match: Match,
    lacks_target: np.ndarray,
) -> None:
    """Count the rows of either side that have no partner. The log lists them, by nobody's name."""
    by_patient = match.keys == ["patient"] and not data.schema.holds_names
    names = data.rows["group" if by_patient else "path"]

    def where(rows: np.ndarray) -> str:
        return f"{title} ({listing(names[rows].unique(), 20)})"

    if lacks_target.all():
        raise ValueError(f"{title} gives no row of the data a label")
    if lacks_target.any():
        n_left_out = int(lacks_target.sum())
        rows = counted(n_left_out, data.unit)
        text = f"Left out, since the joined table gives them no label, fold or split: {rows}."
        note("join_left_out", text, where(lacks_target), n_left_out)

    is_unmatched = (match.partners < 0) & ~lacks_target
    if is_unmatched.any():
        rows = counted(int(is_unmatched.sum()), data.unit)
        note("join_unmatched", f"The joined table has no partner for {rows}.", where(is_unmatched))

    is_spare = pd.Series(match.is_spare, table.index)
    if is_spare.any():
        text = f"In the joined table, the data have no partner for {row_numbers(is_spare, 10)}."
        note("join_spare_rows", text, title)
