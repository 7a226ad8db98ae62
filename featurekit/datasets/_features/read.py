"""Reading feature files: which columns are features, and what the others say."""

import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from featurekit._core.cells import as_numbers, as_text, stray_text
from featurekit._core.grouping import same_partition
from featurekit._core.notes import keeps_notes, note
from featurekit._core.schema import Schema
from featurekit._core.text import counted, indented_list, listing, option
from featurekit.datasets._columns.cells import faults, row_numbers
from featurekit.datasets._columns.names import (
    is_setting,
    name_key,
    names_lesions,
    role_of,
    tidy,
    without_decimal_zero,
)
from featurekit.datasets._columns.patient import INDEPENDENT, check_for_patient_ids
from featurekit.datasets._columns.roles import (
    Sources,
    by_role,
    check_named,
    with_lesions,
    with_other_columns,
)
from featurekit.datasets._features.formats import Description, read_file
from featurekit.datasets._features.fuse import FeatureFile, fuse
from featurekit.datasets._features.leaks import possible_ids, without_label_columns
from featurekit.datasets._features.table import FeatureBlock, FeatureTable
from featurekit.datasets._features.write import DESCRIPTION, TRAINED, column_prefix
from featurekit.datasets._join import join_table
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


@keeps_notes
def read_features(
    paths: Tables,
    *,
    label: str | None = None,
    group: str | None = None,
    id: str | None = None,
    join: Tables = (),
    exclude: Iterable[str] = (),
    not_features: Iterable[str] = (),
    labelled: bool = True,
    needed: Iterable[str] | None = None,
) -> FeatureTable:
    """Read one feature file, or fuse several by lesion, path, id or patient.

    A file is one that `write_features` wrote, anyone's table (.csv, .xlsx, .parquet, or a
    DataFrame), or an .npz file with ``X`` and ``y``. ``label``, ``group`` and ``id`` name those
    columns, where the usual names do not find them. ``group="none"`` states that every row is
    another patient's. An empty cell among the features is NaN, and a row with no feature is left
    out.

    ``join`` names tables to add as `join_table` does, which may bring the label. ``exclude`` names
    columns to leave unread, such as the time of follow-up. ``not_features`` are columns to keep in
    ``rows`` alone, such as a site's number or the clinical columns. With ``labelled=False``, rows
    are read to be predicted: anyone's labels are passed over. Given the features that a model has
    ``needed``, text in any other column stops nothing.

    >>> frame = pd.DataFrame({"ID": ["007", "008"], "Grade": ["low", "high"], "mm": [1.5, 9.25]})
    >>> table = read_features(frame, label="grade")
    >>> table.paths.tolist(), table.blocks[0].values.tolist()
    (['007', '008'], [[1.5], [9.25]])
    """
    paths, join = as_sources(paths), as_sources(join)
    if not paths:
        raise ValueError("expected at least one feature file, got none")
    named = {role: name for role, name in (("label", label), ("group", group), ("id", id)) if name}
    exclude, not_features = (
        [n] if isinstance(n, str) else list(n) for n in (exclude, not_features)
    )
    kept = set(map(name_key, not_features))
    # A feature that several files have goes by ``file:name``.
    own = (
        None
        if needed is None
        else {part for n in map(str, needed) for part in (n, n.partition(":")[2])}
    )
    files = [_read(path, named, kept, set(map(name_key, exclude)), labelled, own) for path in paths]
    header = [name for file in files for name in file.header]
    source = listing(map(title_of, [*paths, *join]))
    if not join:
        check_named(named, header, source)
    table = fuse(files, by_id=bool(id))
    if not kept and not len(table.blocks[0].columns):
        raise ValueError(f"there is no column of numbers in {listing(map(title_of, paths))}")
    table = _without_empty_rows(table)
    for path in join:
        table = join_table(
            table, path, label=label, group=group, id=id, labelled=labelled, ask=False
        )
    known = dict.fromkeys([*header, *table.rows])
    check_named(named, known, source)
    for name in exclude:
        check_named({"exclude": name}, known, source)
    if exclude:
        joined = [n for n in table.rows if name_key(n) in map(name_key, exclude) and not role_of(n)]
        settings = table.settings | {"excluded": exclude}
        table = replace(table, rows=table.rows.drop(columns=joined), settings=settings)
    table = replace(table, schema=replace(table.schema, is_group_named=bool(group)))
    if group == INDEPENDENT:
        rows = table.rows.drop(columns="group", errors="ignore")
        table = replace(table, rows=rows, group_source="independent")
    if not labelled or all(file.settings is not None for file in files):
        return table
    # A label under a name that we do not know would pass for a feature.
    if table.labels is None:
        raise ValueError(
            f"found no column of labels in {source}: name it with {option('label')}. "
            f"The columns are: {listing(filter(None, header), 20)}"
        )
    try:
        if not group:
            others = (column for column in possible_ids(table) if name_key(column[0]) not in kept)
            check_for_patient_ids(table.rows, table.schema.columns, others)
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from None
    return without_label_columns(table)


def _without_empty_rows(table: FeatureTable) -> FeatureTable:
    """A row without any feature is an extraction that failed. Of one or two, it may be chance."""
    width = sum(len(block.columns) for block in table.blocks)
    if table.label_trained or width < 3:
        return table
    gaps = np.sum([np.isnan(block.values).sum(axis=1) for block in table.blocks], axis=0)
    empty = gaps == width
    # Beside an extraction that failed, the age and the like are still there.
    if (sparse := ~empty & (gaps >= 0.75 * width)).any():
        note(
            "Kept, though three quarters or more of their features are empty, as when an "
            f"extraction failed: {counted(int(sparse.sum()), 'row')}.",
            listing(table.paths[sparse]),
        )
    if not empty.any():
        return table
    if empty.all():
        raise ValueError("no row has any feature: all their cells are empty")
    rows = counted(int(empty.sum()), "row")
    note(f"Left out, since they have no feature at all: {rows}.", listing(table.paths[empty]))
    return table.subset(~empty)


def _read(
    path: Source,
    named: dict[str, str],
    kept: set[str],
    excluded: set[str],
    labelled: bool,
    needed: set[str] | None,
) -> FeatureFile:
    wanted = {name_key(name) for name in named.values()} | {DESCRIPTION}

    def has_role(name: str) -> bool:
        return name_key(name) in wanted or role_of(name) is not None or names_lesions(name)

    def is_about(name: str) -> bool:
        if ":" in name.removeprefix("Unnamed:").rstrip(": "):  # As in every feature of ours.
            return name_key(name) in wanted | kept
        return name_key(name) in kept or bool(
            has_role(name)
            or is_setting(name)
            or _BOOKKEEPING.fullmatch(name_key(name))
            or _ID.search(name.strip())
        )

    table, description = read_file(path, lambda n: has_role(n) or name_key(n) in excluded, is_about)
    header, title = list(table), title_of(path)
    if not description:
        table = table.drop(columns=[name for name in header if name_key(name) in excluded])
    about = table.columns.map(is_about).to_numpy(bool)
    text, cells = table.loc[:, about].astype(object).map(as_text), table.loc[:, ~about]
    try:
        if description:
            rows, sources, blocks, lines = _read_own(text, cells, description, named)
        else:
            text = text.rename(columns=str.strip).map(tidy)
            _check_not_transposed(table)
            rows, sources, blocks, lines = _read_foreign(
                text, cells.rename(columns=str.strip), path, named, kept, labelled, needed
            )
        if lines := faults(rows, spelling=not description) + lines:
            raise ValueError(indented_list("it needs mending", lines))
    except ValueError as error:
        raise ValueError(f"{title}: {error}") from None
    if not description:
        return FeatureFile(rows, Schema(sources), "table", title, header, blocks, None)

    # The user's own columns are those that the data were read by, unless they now name others.
    settings = dict(description["settings"])
    chosen = {role: names for role, names in sources.items() if not names[0].startswith(role)}
    schema = Schema(settings.pop("columns", {}) | chosen, settings.pop("numbered_lesions", False))
    group_source = "table" if "group" in chosen else description["group_source"]
    header += [name for block in blocks for name in block.columns]
    blocks = [_without(block, excluded) for block in blocks]
    return FeatureFile(rows, schema, group_source, title, header, blocks, settings)


def _without(block: FeatureBlock, excluded: set[str]) -> FeatureBlock:
    """A feature of ours is excluded by its name, with its block's or without."""
    keys = {name: {name_key(name), name_key(block.name + name)} for name in block.columns}
    return block.without({name for name in keys if keys[name] & excluded})


def _read_own(
    text: pd.DataFrame, cells: pd.DataFrame, description: Description, named: dict[str, str]
) -> tuple[pd.DataFrame, Sources, list[FeatureBlock], list[str]]:
    (own, _), (rows, sources) = by_role(text, {}), by_role(text, named)
    rows = with_lesions(rows, text, sources)
    if any(block["label_trained"] for block in description["blocks"]):
        if set(own.get("fold", ())) != set(description["folds"]):
            raise ValueError("its folds are no longer those that its features were trained under")
        if not rows.filter(["label"]).equals(own.filter(["label"])):
            raise ValueError(
                f"its features were trained on its own labels, so it takes no {option('label')}"
            )
    blocks, lines = [], []
    for block in description["blocks"]:
        name, width, matrices = block["name"], block["width"], []
        # Folds come back as text, in which 10 sorts before 2.
        for fold in sorted(description["folds"]) if block["label_trained"] else [None]:
            prefix = column_prefix(name, fold)
            part = cells.loc[:, cells.columns.str.startswith(prefix)]
            if part.shape[1] != width:
                raise ValueError(f"the block {name!r} has {part.shape[1]} of its {width} columns")
            numbers = _as_floats(part)
            lines += _bad_cells(part, numbers)
            matrices.append(numbers.to_numpy(block["dtype"]))
        if "stacked" in block:
            values = block["stacked"].astype(block["dtype"], copy=False)
        else:
            values = np.stack(matrices) if block["label_trained"] else _writable(matrices[0])
        blocks.append(FeatureBlock(name, [column.removeprefix(prefix) for column in part], values))
    return rows, sources, blocks, lines


def _check_not_transposed(table: pd.DataFrame) -> None:
    """Stop where the first column, not the header, names the label or the features."""
    if listed := [name for name in table if name_key(name) == "featurename"]:
        raise ValueError(
            f"its features are in rows, under {listed[0]!r}. Save it with one row for each patient "
            "or lesion, and one column for each feature"
        )
    if is_numeric_dtype(table.iloc[:, 0]) or not (names := table.iloc[:, 0].map(as_text)).is_unique:
        return
    is_header = names.str.match(_PYRADIOMICS)
    if "label" not in map(role_of, table):
        is_header |= names.map(role_of).eq("label")
    elif role_of(table.columns[0]) == "label" and table.columns.duplicated().mean() >= 0.5:
        is_header[:] = True  # The row of labels was taken for the header.
    if is_header.any():
        raise ValueError(
            f"the table seems transposed: {names[is_header].iloc[0]!r} names a row. Save it with "
            "one row for each patient or lesion, and one column for each feature"
        )


def _read_foreign(
    text: pd.DataFrame,
    cells: pd.DataFrame,
    path: Source,
    named: dict[str, str],
    kept: set[str],
    labelled: bool,
    needed: set[str] | None,
) -> tuple[pd.DataFrame, Sources, list[FeatureBlock], list[str]]:
    if any(name.startswith(f"{TRAINED}[") for name in cells):
        raise ValueError("it holds label-trained features, but has lost their description")
    if repeated := listing(map(repr, cells.columns[cells.columns.duplicated()].unique())):
        raise ValueError(f"several columns are named {repeated}: rename them")
    # A column is the label by its name alone only if the user has given no other word.
    chosen, is_open = set(map(name_key, named.values())), labelled and "label" not in named
    may_have_role = [
        role_of(name) != "label"
        or name_key(name) in chosen
        or (is_open and name_key(name) not in kept)
        for name in text
    ]
    rows, sources = by_role(text.loc[:, np.array(may_have_role, bool)], named)
    rows = with_lesions(rows, text, sources)
    rows = rows.drop(columns=["mask"] if labelled else ["mask", "label"], errors="ignore")
    for role in rows.filter(["label", "fold", "slice"]):
        rows[role] = without_decimal_zero(rows[role])
    for name, index in text.items():  # An index without a name is an id, unless it merely counts.
        if (
            "id" not in rows
            and _INDEX.fullmatch(name_key(name))
            and not index.str.fullmatch(r"\d*").all()
        ):
            rows["id"], sources["id"] = index, [name]
    for key in rows.filter(["path", "id"]):
        if "group" not in rows and rows[key][rows[key] != ""].duplicated().any():
            rows["group"], sources["group"] = rows[key], sources[key]

    numbers = _as_floats(cells)
    left_out = [n for n in numbers.columns[numbers.isna().all()] if _is_note(cells[n], labelled)]
    if labelled and len(numbers) >= 10:  # Row numbers, under whatever name.
        starts = numbers.iloc[0].isin([0, 1]) & (numbers.iloc[1] == numbers.iloc[0] + 1)
        counters = numbers.loc[:, starts].diff().iloc[1:].eq(1).all()
        left_out += counters.index[counters].tolist()
    if needed is not None:
        spare = [n for n in numbers.columns[numbers.isna().any()] if n not in needed]
        left_out += [n for n in spare if n not in left_out and len(stray_text(cells[n]))]
    unused = [
        name
        for name, column in text.items()
        if any(column)
        and not any(same_partition(column, used) for _, used in rows.items())
        and not is_setting(name)
        and name_key(name) not in kept
    ]
    if labelled and needed is None and (names := listing(map(repr, unused + left_out))):
        hint = f"To use one, name it in {option('clinical')}"
        if "group" not in rows:
            hint += f". If one names the patient, pass it as {option('group')}"
        note(f"These columns are not taken as features: {names}. {hint}.", title_of(path))
    rows = with_other_columns(
        rows, pd.concat([text, cells[left_out].map(as_text)], axis=1), sources
    )
    cells, numbers = cells.drop(columns=left_out), numbers.drop(columns=left_out)
    name = "features" if isinstance(path, pd.DataFrame) else path.stem.replace(":", "_")
    block = FeatureBlock(name, list(numbers), _writable(numbers.to_numpy()))
    return rows, sources, [block], _bad_cells(cells, numbers)


def _writable(values: np.ndarray) -> np.ndarray:
    """Without a copy of what may be gigabytes: pandas hands its arrays out as read-only views."""
    values = np.ascontiguousarray(values)
    values.flags.writeable = True
    return values


def _as_floats(cells: pd.DataFrame) -> pd.DataFrame:
    """Columns of floats are left as they are, since a copy may take gigabytes."""
    numbers = cells.copy(deep=False)
    for at in np.flatnonzero(~cells.dtypes.astype(str).isin(["float32", "float64"])):
        numbers.isetitem(at, as_numbers(cells.iloc[:, at]))
    return numbers


def _is_note(cells: pd.Series, labelled: bool) -> bool:
    """Whether a column without a number is no feature. One with units is a feature gone wrong."""
    if (text := stray_text(cells)).empty:
        return labelled  # To a model, an empty column is not missing.
    return not re.fullmatch(r"[-+(<>~]?\d[\d.,\s]*\D*|\(.*j\)", text.iloc[0].strip())


def _bad_cells(cells: pd.DataFrame, numbers: pd.DataFrame) -> list[str]:
    """One line for each column with cells that are neither finite numbers nor empty."""
    lines = []
    for at in np.flatnonzero((~np.isfinite(numbers)).any()):
        column, text = numbers.iloc[:, at], stray_text(cells.iloc[:, at])
        if (bad := np.isinf(column) | column.index.isin(text.index)).any():
            what = f"text, such as {text.iloc[0].strip()!r}" if len(text) else "infinite"
            lines.append(f"column {column.name!r}, {row_numbers(bad, 10)}: {what}")
    return lines
