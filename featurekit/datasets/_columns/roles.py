"""Choosing the column of a table for each role: path, label, group and so on."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import pandas as pd

from featurekit._core.cells import as_typed
from featurekit._core.grouping import joined, same_partition
from featurekit._core.rows import COLUMNS
from featurekit._core.text import listing, option
from featurekit.datasets._columns.cells import lookalikes
from featurekit.datasets._columns.names import SPLITS, name_key, names_lesions, rank_of, role_of
from featurekit.datasets._columns.patient import INDEPENDENT, group_columns

Sources = dict[str, list[str]]  # For each role, the user's columns that it was read from.

# The names that `rows` keeps for itself. A column of the user's with such a name gets a suffix.
_RESERVED = {"id", "mask", "_file", "_structure", "_location"}.union(*COLUMNS.values())


def has_column(header: Iterable[str], name: str, role: str) -> bool:
    """Whether the user can give ``name`` for this role. Any table will do for ``none`` as group."""
    return name_key(name) in map(name_key, header) or (role, name) == ("group", INDEPENDENT)


def check_named(named: Mapping[str, str], header: Iterable[str], source: object) -> None:
    """Refuse a column that the user named and the table lacks."""
    names = [name for name in header if name.strip() and not name.endswith("_token")]
    for role, name in named.items():
        if not has_column(names, name, role):
            raise ValueError(
                f"there is no column {name!r} ({option(role)}) in {source}. "
                f"The columns are: {listing(names, 20)}"
            )


def by_role(table: pd.DataFrame, named: Mapping[str, str]) -> tuple[pd.DataFrame, Sources]:
    """One column of a table of text for each role. ``named`` gives the user's choice for some."""
    keys = {name_key(name): role for role, name in named.items()}
    found, chosen = defaultdict(list), defaultdict(list)
    for name, cells in table.items():
        if name_key(name) in keys:
            chosen[keys[name_key(name)]].append(cells)
        elif (role := role_of(name)) and any(cells):
            found[role].append(cells)
    found |= chosen
    candidates = found.pop("group", [])
    columns = {role: _best(role, found, role in chosen) for role in found}
    rows = pd.DataFrame(columns, index=table.index)
    sources = {role: [cells.name] for role, cells in columns.items()}

    if "group" not in chosen:
        candidates += found.get("id", [])
        is_independent = named.get("group") == INDEPENDENT
        candidates = [] if is_independent else group_columns(candidates, columns)
    if candidates:
        first = candidates[0]
        is_sound = all(first) and not lookalikes(first)  # Else `faults` must see it as it is.
        rows["group"] = joined(*candidates) if is_sound else first
        sources["group"] = [cells.name for cells in candidates]
    if "split" in rows:
        rows["split"] = rows["split"].map(lambda name: SPLITS.get(name_key(name), name))
    return rows, sources


def _best(role: str, found: Mapping[str, list[pd.Series]], is_named: bool) -> pd.Series:
    """The column with the best name, unless another could as well have the role."""
    first, *rest = sorted(found[role], key=lambda cells: rank_of(cells.name))
    key = name_key(first.name)
    # To pyradiomics, `Label` is the value that marks the region in the mask.
    has_values = key == "label" and "mask" in found and first.str.fullmatch(r"[1-9]\d*").all()
    if has_values and not is_named and (rest or first.name == "Label"):
        raise ValueError(
            f"beside a mask, the column {first.name!r} may be the mask's value, not the class. "
            f"Name the class's column with {option('label')}: "
            + listing(repr(cells.name) for cells in found[role])
        )
    for other in rest:
        is_tied = name_key(other.name) == key or (role == "label" and key != "label")
        if is_tied and not same_partition(first, other):
            is_alike = name_key(other.name) == key
            raise ValueError(
                f"the columns {first.name!r} and {other.name!r} could both be the {role}: "
                + ("rename one" if is_alike else f"choose one with {option('label')}")
            )
    return first


def with_lesions(rows: pd.DataFrame, text: pd.DataFrame, sources: Sources) -> pd.DataFrame:
    """Add the table's column of lesions, if it has one, and note it in ``sources``."""
    names = [name for name in text if names_lesions(name) and all(text[name])]
    if not names or names[0] in sources.get("label", ()):
        return rows
    sources["lesion"] = names[:1]
    return rows.assign(lesion=text[names[0]])


def with_other_columns(rows: pd.DataFrame, table: pd.DataFrame, sources: Sources) -> pd.DataFrame:
    """Add the columns of ``table`` under their own names, as numbers where that loses nothing."""
    columns = dict(rows.items())
    for name, cells in table.items():
        if not name or (name in rows and name in sources.get(name, ())):
            continue
        while name in columns or name in _RESERVED:
            name += ".1"
        columns[name] = cells if role_of(name) else as_typed(cells)
    return pd.DataFrame(columns, index=rows.index)
