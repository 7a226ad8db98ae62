"""Reading feature files: which columns are features, and what the others say."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from featurekit._core.cells import as_numbers, as_text, stray_text
from featurekit._core.grouping import same_partition
from featurekit._core.messages import keeps_messages, note, warn
from featurekit._core.schema import Schema
from featurekit._core.text import as_list, counted, indented_list, listing, option
from featurekit.datasets._columns.faults import faults, row_numbers
from featurekit.datasets._columns.names import (
    is_setting,
    name_key,
    names_lesions,
    names_patients,
    role_of,
    tidy,
)
from featurekit.datasets._columns.options import HeaderRow, TableOptions
from featurekit.datasets._columns.patients import INDEPENDENT, check_for_patient_ids
from featurekit.datasets._columns.roles import (
    Roles,
    check_named,
    check_names_differ,
    find_roles,
    has_column,
)
from featurekit.datasets._features.formats import Description, read_file, stored_messages
from featurekit.datasets._features.fuse import FeatureFile, fuse
from featurekit.datasets._features.table import FeatureBlock, FeatureTable
from featurekit.datasets._features.write import DESCRIPTION, TRAINED, column_prefix
from featurekit.datasets._join import join_one
from featurekit.tables import Source, Tables, as_sources, title_of

# Names of bookkeeping columns that have no role here, without case, spaces or punctuation.
_INDEX = re.compile(r"|unnamed\d+|index|idx|level0|indexlevel\d|row(no|number|names?|index)?")
_BOOKKEEPING = re.compile(
    _INDEX.pattern + r"|no|nr|repeat|accession(no|number)?"
    r"|(label|class|target|diagnosis|outcome|group|fold|patient|subject|case|scan)"
    r"(id|idx|index|code|encoded|enc|no|nr|num|number|name|binary|int)|(encoded|true)label"
)
# As in site_id and SiteID, but not centroid, nor pyradiomics' inverse difference, glcm_Id.
_ID = re.compile(r"(?i:^(?!.*glcm).*[\W_]u?id)$|[a-z]U?I[Dd]$")
_PYRADIOMICS = r"original_(?:shape|firstorder|gl\w+)_"
# In fewer rows, a real feature can count up, or be constant within each class, by chance.
_ROWS_TO_TELL = 10


@dataclass(frozen=True, kw_only=True)
class _Request(TableOptions):
    """The arguments of `read_features`. ``excluded`` and ``kept_aside`` hold names' keys."""

    excluded: set[str]
    kept_aside: set[str]
    labelled: bool
    needed: set[str] | None

    def is_name(self, column: str) -> bool:
        return super().is_name(column) or name_key(column) in {DESCRIPTION, *self.excluded}

    def is_unread(self, column: str) -> bool:
        """Whether it is excluded outright. One that could be the patient is kept until the end."""
        if name_key(column) not in self.excluded or names_patients(column):
            return False
        return bool(role_of(column)) or names_lesions(column) or ":" in column

    def is_no_feature(self, column: str) -> bool:
        """Whether a column tells of its rows, and so is read as text."""
        key = name_key(column)
        stated = {DESCRIPTION, *self.kept_aside, *map(name_key, [*self.named.values(), *self.on])}
        if key in stated:
            return True
        if ":" in column.removeprefix("Unnamed:").rstrip(": "):  # As in every feature of ours.
            return False
        if key in self.excluded:
            return True
        is_bookkeeping = _BOOKKEEPING.fullmatch(key) or _ID.search(column.strip())
        return super().is_name(column) or is_setting(column) or bool(is_bookkeeping)


@dataclass(frozen=True)
class _Contents:
    """One file's columns by role, its features, and a line for each fault in those."""

    roles: Roles
    blocks: list[FeatureBlock]
    faults: list[str]


@keeps_messages
def read_features(
    paths: Tables,
    *,
    label: str | None = None,
    group: str | None = None,
    id: str | None = None,
    join: Tables = (),
    on: str | Iterable[str] = (),
    header_row: HeaderRow = None,
    decimal: str | None = None,
    exclude: Iterable[str] = (),
    not_features: Iterable[str] = (),
    labelled: bool = True,
    needed: Iterable[str] | None = None,
) -> FeatureTable:
    """Read one feature file, or fuse several that hold the same rows.

    An empty cell among the features is NaN, and a row with no feature is left out.

    Parameters
    ----------
    paths : path, DataFrame, or a list of them
        Files that `write_features` wrote, anyone's tables (.csv, .xlsx, .parquet), or .npz files
        with ``X`` and ``y``.
    label, group, id : str, optional
        The columns of the class, the patient and the row's name, where the usual names do not find
        them. ``group="none"`` states that every row is another patient's.
    join : table, or list of tables
        To add as `join_table` does. They may give the label and the patient.
    on : names of columns, optional
        The keys by which rows of two tables match, as far as both have them. By default they are
        the patient, the lesion, the path, and any id that has the same name in both.
    header_row : int, or dict of int by path, optional
        The header's row, counted from 1. By default it is the first row that spans the table.
    decimal : {".", ","}, optional
        The decimal mark of numbers such as ``2,345``, which can be read in two ways.
    exclude : names of columns
        To leave out, such as the time of follow-up. The patients' column still groups the rows.
    not_features : names of columns
        To keep in ``rows`` alone, such as a site's number or the clinical columns.
    labelled : bool
        If False, the rows are read to be predicted, and anyone's labels are passed over.
    needed : names of columns, optional
        The features that a model takes. Text in any other column then stops nothing.

    Returns
    -------
    FeatureTable
        With one block for each of anyone's tables.

    Examples
    --------
    >>> frame = pd.DataFrame({"ID": ["007", "008"], "Grade": ["low", "high"], "mm": [1.5, 9.25]})
    >>> table = read_features(frame, label="grade")
    >>> table.paths.tolist(), table.blocks[0].values.tolist()
    (['007', '008'], [[1.5], [9.25]])
    """
    paths, join, exclude = as_sources(paths), as_sources(join), as_list(exclude)
    if not paths:
        raise ValueError("expected at least one feature file, got none")
    request = _Request(
        label=label,
        group=group,
        id=id,
        on=as_list(on),
        header_row=header_row,
        decimal=decimal,
        excluded=set(map(name_key, exclude)),
        kept_aside=set(map(name_key, as_list(not_features))),
        labelled=labelled,
        needed=None if needed is None else _without_file_names(needed),
    )
    request.check_header_rows()

    files = [_read_one(path, request) for path in paths]
    header = [name for file in files for name in file.header]
    title = listing(map(title_of, [*paths, *join]))
    if not join:
        check_named(request.named, header, title)
    table = fuse(files, request, must_agree=request.kept_aside)
    if not request.kept_aside and not len(table.blocks[0].columns):
        raise ValueError(f"there is no column of numbers in {listing(map(title_of, paths))}")
    table = _without_empty_rows(table)
    for source in join:
        table = join_one(table, source, request, class_map={}, labelled=labelled, ask=False)

    all_columns = dict.fromkeys([*header, *(name.removesuffix(".1") for name in table.rows)])
    check_named(request.named, all_columns, title)
    for name in exclude:
        check_named({"exclude": name}, all_columns, title)
    request.check_keys_were_used(table.schema.keys)

    are_all_ours = all(file.settings is not None for file in files)
    if not labelled or are_all_ours:
        return _as_requested(table, request, exclude, paths[0])
    if table.labels is None:  # A label under a name that we do not know would pass for a feature.
        raise ValueError(
            f"found no column of labels in {title}: name it with {option('label')}. "
            f"The columns are: {listing(filter(None, header), 20)}. If that is not the header, "
            f"give {option('header_row')}"
        )
    if not group:
        _check_for_patient_ids(table, request, title)
    return _without_label_columns(_as_requested(table, request, exclude, paths[0]))


def _without_file_names(features: Iterable[str]) -> set[str]:
    """A feature that several files have goes by ``file:name``. Both forms are returned."""
    names = set(map(str, features))
    return names | {name.partition(":")[2] for name in names}


def _as_requested(
    table: FeatureTable, request: _Request, exclude: list[str], first: Source
) -> FeatureTable:
    """The table less what was excluded, with a record of the user's options."""
    excluded = [n for n in table.rows if name_key(n) in request.excluded and not role_of(n)]
    rows, group_source = table.rows.drop(columns=excluded), table.group_source
    if request.group == INDEPENDENT:
        rows, group_source = rows.drop(columns="group", errors="ignore"), "independent"
    schema = replace(
        table.schema,
        is_group_named=bool(request.group),
        header_row=request.header_row_of(first),
        decimal=request.decimal,
    )
    settings = table.settings | {"excluded": exclude} if exclude else table.settings
    return replace(table, rows=rows, group_source=group_source, schema=schema, settings=settings)


def _without_empty_rows(table: FeatureTable) -> FeatureTable:
    """A row without any feature is an extraction that failed. Of one or two, it may be chance."""
    width = sum(len(block.columns) for block in table.blocks)
    if table.label_trained or width < 3:
        return table
    n_empty = sum(np.isnan(block.values).sum(axis=1) for block in table.blocks)
    is_empty = np.asarray(n_empty == width)
    if is_empty.all():
        raise ValueError("no row has any feature: all their cells are empty")

    # Beside an extraction that failed, the age and the like are still there.
    is_sparse = ~is_empty & (n_empty >= 0.75 * width)
    if is_sparse.any():
        text = (
            "Kept, though three quarters or more of their features are empty, as when an "
            f"extraction failed: {counted(int(is_sparse.sum()), 'row')}."
        )
        note("sparse_rows", text, listing(table.paths[is_sparse]))
    if not is_empty.any():
        return table
    count = int(is_empty.sum())
    text = f"Left out, since they have no feature at all: {counted(count, 'row')}."
    note("rows_without_features", text, listing(table.paths[is_empty]), count)
    return table.subset(~is_empty)


def _check_for_patient_ids(table: FeatureTable, request: _Request, title: str) -> None:
    def columns() -> Iterator[tuple[str, pd.Series]]:
        """The columns beside the features, and the features that are whole numbers."""
        yield from table.rows.items()
        for block in table.blocks:
            if block.label_trained:
                continue
            is_whole = (block.values == block.values.round()) | np.isnan(block.values)
            for place in np.flatnonzero(is_whole.all(axis=0)).tolist():
                yield block.columns[place], pd.Series(block.values[:, place])

    others = (column for column in columns() if name_key(column[0]) not in request.kept_aside)
    empty = [name for name in table.rows if names_patients(name) and not any(table.rows[name])]
    if empty and table.groups is None:
        raise ValueError(
            f"{title}: the column {empty[0]!r} is empty. Fill it in, or state that every row is "
            f"another patient's with {option('group', INDEPENDENT)}"
        )
    try:
        check_for_patient_ids(table.rows, table.schema.columns, others)
    except ValueError as error:
        raise ValueError(f"{title}: {error}") from None


def _without_label_columns(table: FeatureTable) -> FeatureTable:
    """Drop the features that are the label under another name."""
    blocks, dropped = [], []
    for block in table.blocks:
        names = [] if block.label_trained else _constant_within_classes(block, table.labels)
        dropped += names
        if len(names) < len(block.columns):
            blocks.append(block.without(names))
    if not dropped:
        return table
    if not blocks:
        raise ValueError(
            f"every column of numbers is the label under another name: {listing(dropped)}"
        )
    warn(
        "label_columns",
        "These columns are the label under another name, and were not used as features: "
        f"{listing(map(repr, dropped))}.",
    )
    return replace(table, blocks=blocks)


def _constant_within_classes(block: FeatureBlock, labels: np.ndarray) -> list[str]:
    """The block's columns that differ between classes, and never within one."""
    classes, codes = np.unique(labels, return_inverse=True)
    by_class = pd.DataFrame(block.values, columns=block.columns, copy=False).groupby(codes)
    lowest, highest = by_class.min(), by_class.max()
    is_label = (lowest == highest).all() & (highest.max() > lowest.min())
    has_enough_rows = by_class.count().sum() >= max(_ROWS_TO_TELL, 2 * len(classes))
    return lowest.columns[is_label & has_enough_rows].tolist()


def _read_one(source: Source, request: _Request) -> FeatureFile:
    table, description = read_file(source, request, request.is_no_feature)
    header, title = list(table), title_of(source)
    if not description:
        table = table.drop(columns=[name for name in header if request.is_unread(name)])
    is_text = table.columns.map(request.is_no_feature).to_numpy(bool)
    text, cells = table.loc[:, is_text].astype(object).map(as_text), table.loc[:, ~is_text]
    try:
        if description:
            contents = _read_own(text, cells, description, request)
        else:
            _check_not_transposed(table, request.label)
            contents = _read_foreign(text, cells, source, request)
        lines = faults(contents.roles.rows, spelling=not description) + contents.faults
        if lines:
            raise ValueError(indented_list("it needs mending", lines))
    except ValueError as error:
        advice = f"\nIf its header is in another row, give {option('header_row')}"
        is_known = isinstance(source, pd.DataFrame) or any(map(request.is_name, header))
        raise ValueError(f"{title}: {error}{'' if is_known else advice}") from None

    roles = contents.roles
    file = FeatureFile(roles.rows, Schema(roles.sources), "table", title, header, contents.blocks)
    return _as_described(file, description, request) if description else file


def _as_described(file: FeatureFile, description: Description, request: _Request) -> FeatureFile:
    """A file of ours, with what its description says of the data that it was made from."""
    settings = dict(description["settings"])
    messages = stored_messages(description, settings)
    # The user's own columns are those that the data were read by, unless they now name others.
    named_now = {
        role: names
        for role, names in file.schema.columns.items()
        if not names[0].startswith(role)  # `write_features` calls each column after its role.
    }
    schema = Schema(
        settings.pop("columns", {}) | named_now,
        numbered_lesions=settings.pop("numbered_lesions", False),
    )
    return replace(
        file,
        schema=schema,
        group_source="table" if "group" in named_now else description["group_source"],
        header=[*file.header, *(name for block in file.blocks for name in block.columns)],
        blocks=[_without_excluded(block, request.excluded) for block in file.blocks],
        settings=settings,
        messages=messages,
    )


def _without_excluded(block: FeatureBlock, excluded: set[str]) -> FeatureBlock:
    """A feature of ours is excluded by its name, with its block's or without."""
    names = {
        name
        for name in block.columns
        if name_key(name) in excluded or name_key(block.name + name) in excluded
    }
    return block.without(names)


def _read_own(
    text: pd.DataFrame, cells: pd.DataFrame, description: Description, request: _Request
) -> _Contents:
    """A file that `write_features` wrote."""
    roles = find_roles(text, request.named)
    roles.take_lesions(text)
    if any(block["label_trained"] for block in description["blocks"]):
        as_written = find_roles(text, {}).rows
        if set(as_written.get("fold", ())) != set(description["folds"]):
            raise ValueError("its folds are no longer those that its features were trained under")
        if not roles.rows.filter(["label"]).equals(as_written.filter(["label"])):
            raise ValueError(
                f"its features were trained on its own labels, so it takes no {option('label')}"
            )
    blocks, lines = [], list[str]()
    for described in description["blocks"]:
        block, its_faults = _read_own_block(cells, described, description["folds"])
        blocks.append(block)
        lines += its_faults
    return _Contents(roles, blocks, lines)


def _read_own_block(
    cells: pd.DataFrame, described: dict[str, Any], folds: list[str]
) -> tuple[FeatureBlock, list[str]]:
    """One block, and a line for each fault in its cells."""
    name, width, dtype = described["name"], described["width"], described["dtype"]
    matrices, lines = [], []
    # Folds come back as text, in which 10 sorts before 2.
    for fold in sorted(folds) if described["label_trained"] else [None]:
        prefix = column_prefix(name, fold)
        part = cells.loc[:, cells.columns.str.startswith(prefix)]
        if part.shape[1] != width:
            raise ValueError(f"the block {name!r} has {part.shape[1]} of its {width} columns")
        numbers = _as_floats(part)
        lines += _bad_cells(part, numbers)
        matrices.append(numbers.to_numpy(dtype))

    if "stacked" in described:
        values = described["stacked"].astype(dtype, copy=False)
    elif described["label_trained"]:
        values = np.stack(matrices)
    else:
        values = _writable(matrices[0])
    columns = [column.removeprefix(prefix) for column in part]
    return FeatureBlock(name, columns, values), lines


def _check_not_transposed(table: pd.DataFrame, label: str | None) -> None:
    """Stop where the first column, not the header, names the label or the features."""
    remedy = "Save it with one row for each patient or lesion, and one column for each feature"
    for name in table:
        if name_key(name) == "featurename":
            raise ValueError(f"its features are in rows, under {name!r}. {remedy}")
    if is_numeric_dtype(table.iloc[:, 0]):
        return
    names = table.iloc[:, 0].map(as_text)
    is_column_name = names.str.match(_PYRADIOMICS)
    has_label = "label" in map(role_of, table) or (label and has_column(table, label, "label"))
    if not has_label:
        is_column_name |= names.map(role_of).eq("label")
    if names.is_unique and is_column_name.any():
        raise ValueError(
            f"the table seems transposed: {names[is_column_name].iloc[0]!r} names a row. {remedy}"
        )


def _read_foreign(
    text: pd.DataFrame, cells: pd.DataFrame, source: Source, request: _Request
) -> _Contents:
    """Anyone's table. Of the columns in ``cells``, those that hold numbers are its features."""
    text, cells = text.rename(columns=str.strip).map(tidy), cells.rename(columns=str.strip)
    if any(name.startswith(f"{TRAINED}[") for name in cells):
        raise ValueError("it holds label-trained features, but has lost their description")
    check_names_differ(cells.columns)

    roles = _foreign_roles(text, request)
    numbers = _as_floats(cells)
    not_features = _not_features(cells, numbers, request)
    if request.labelled and request.needed is None:
        _note_unused(text, not_features, roles, request, title_of(source))
    other_text = cells[not_features].map(as_text).map(tidy)
    roles.add_other_columns(pd.concat([text, other_text], axis=1), request.on)

    cells, numbers = cells.drop(columns=not_features), numbers.drop(columns=not_features)
    name = "features" if isinstance(source, pd.DataFrame) else source.stem.replace(":", "_")
    block = FeatureBlock(name, list(numbers), _writable(numbers.to_numpy()))
    return _Contents(roles, [block], _bad_cells(cells, numbers))


def _foreign_roles(text: pd.DataFrame, request: _Request) -> Roles:
    named = set(map(name_key, request.named.values()))
    seeks_label = request.labelled and not request.label

    def may_have_role(name: str) -> bool:
        """A column is the label by its name alone only if the user has given no other word."""
        if role_of(name) != "label" or name_key(name) in named:
            return True
        return seeks_label and name_key(name) not in request.kept_aside

    roles = find_roles(text.loc[:, text.columns.map(may_have_role).to_numpy(bool)], request.named)
    roles.take_lesions(text)
    unwanted = ["mask"] if request.labelled else ["mask", "label"]
    roles.rows = roles.rows.drop(columns=unwanted, errors="ignore")
    roles.strip_decimal_zeros()

    for name, cells in text.items():  # An index without a name is an id, unless it merely counts.
        is_index = _INDEX.fullmatch(name_key(name))
        if is_index and "id" not in roles.rows and not cells.str.fullmatch(r"\d*").all():
            roles.take("id", cells)
    for role, cells in roles.rows.filter(["path", "id"]).items():
        if "group" not in roles.rows and cells[cells != ""].duplicated().any():
            roles.rows["group"], roles.sources["group"] = cells, roles.sources[role]
    return roles


def _not_features(cells: pd.DataFrame, numbers: pd.DataFrame, request: _Request) -> list[str]:
    """The columns of remarks, row numbers, and faulty ones that the model does not need."""
    without_numbers = numbers.columns[numbers.isna().all()]
    names = [name for name in without_numbers if _holds_remarks(cells[name], request.labelled)]
    if request.labelled and len(numbers) >= _ROWS_TO_TELL:
        starts_count = numbers.iloc[0].isin([0, 1]) & (numbers.iloc[1] == numbers.iloc[0] + 1)
        counts_rows = numbers.loc[:, starts_count].diff().iloc[1:].eq(1).all()
        names += counts_rows.index[counts_rows].tolist()
    if request.needed is not None:
        for name in numbers.columns[numbers.isna().any()]:
            if name not in request.needed and name not in names and len(stray_text(cells[name])):
                names.append(name)
    return names


def _holds_remarks(cells: pd.Series, labelled: bool) -> bool:
    """Whether a column without a number is no feature. One with units is a feature gone wrong."""
    text = stray_text(cells)
    if text.empty:
        return labelled  # To a model, an empty column is not missing.
    return not re.fullmatch(r"[-+(<>~]?\d[\d.,\s]*\D*|\(.*j\)", text.iloc[0].strip())


def _note_unused(
    text: pd.DataFrame, not_features: list[str], roles: Roles, request: _Request, title: str
) -> None:
    def is_unused(name: str, cells: pd.Series) -> bool:
        is_stated = name_key(name) in request.kept_aside | request.excluded
        if not any(cells) or is_setting(name) or is_stated:
            return False
        return not any(same_partition(cells, used) for _, used in roles.rows.items())

    unused = [name for name, cells in text.items() if is_unused(name, cells)] + not_features
    if not unused:
        return
    advice = f"To use one, name it in {option('clinical')}."
    if "group" not in roles.rows:
        advice += f" If one names the patient, pass it as {option('group')}."
    names = listing(map(repr, unused))
    note("unused_columns", f"These columns are not taken as features: {names}. {advice}", title)


def _writable(values: np.ndarray) -> np.ndarray:
    """Without a copy of what may be gigabytes: pandas hands its arrays out as read-only views."""
    values = np.ascontiguousarray(values)
    values.flags.writeable = True
    return values


def _as_floats(cells: pd.DataFrame) -> pd.DataFrame:
    """Columns of floats are left as they are, since a copy may take gigabytes."""
    numbers = cells.copy(deep=False)
    for place in np.flatnonzero(~cells.dtypes.astype(str).isin(["float32", "float64"])):
        numbers.isetitem(place, as_numbers(cells.iloc[:, place]))
    return numbers


def _bad_cells(cells: pd.DataFrame, numbers: pd.DataFrame) -> list[str]:
    """One line for each column with cells that are neither finite numbers nor empty."""
    lines = []
    for place in np.flatnonzero((~np.isfinite(numbers)).any()):
        column, text = numbers.iloc[:, place], stray_text(cells.iloc[:, place])
        is_bad = np.isinf(column) | column.index.isin(text.index)
        if is_bad.any():
            what = f"text, such as {text.iloc[0].strip()!r}" if len(text) else "infinite"
            lines.append(f"column {column.name!r}, {row_numbers(is_bad, 10)}: {what}")
    return lines
