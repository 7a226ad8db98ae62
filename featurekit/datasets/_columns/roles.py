"""Choosing the column of a table for each role: path, label, group and so on."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import chain

import pandas as pd

from featurekit._core.cells import as_typed
from featurekit._core.grouping import joined, same_partition
from featurekit._core.rows import COLUMNS
from featurekit._core.text import listing, option
from featurekit.datasets._columns.faults import lookalikes, spelling_key
from featurekit.datasets._columns.names import (
    SPLITS,
    name_key,
    names_lesions,
    rank_of,
    role_of,
    without_decimal_zero,
)
from featurekit.datasets._columns.patients import INDEPENDENT, group_columns

# The names that `rows` keeps for itself. A column of the user's with such a name gets a suffix.
_RESERVED = {"id", "mask", "_file", "_structure", "_location"}.union(*COLUMNS.values())


@dataclass
class Roles:
    """A table's columns under the names of their roles. A reader fills it in step by step."""

    #: One column for each role, indexed as the table is.
    rows: pd.DataFrame
    #: For each role, the user's columns that it was read from.
    sources: dict[str, list[str]]

    def take(self, role: str, cells: pd.Series) -> None:
        """Give a role to one of the user's columns."""
        self.rows[role] = cells
        self.sources[role] = [cells.name]

    def drop(self, role: str) -> None:
        self.rows = self.rows.drop(columns=role, errors="ignore")
        self.sources.pop(role, None)

    def take_lesions(self, table: pd.DataFrame) -> None:
        """Take the table's column of lesions, if it has one that is not empty."""
        names = [name for name in table if names_lesions(name) and any(table[name])]
        if names and names[0] not in self.sources.get("label", ()):
            self.take("lesion", table[names[0]])

    def strip_decimal_zeros(self) -> None:
        """A spreadsheet may have saved the label, fold or slice 1 as ``1.0``."""
        for role in self.rows.filter(["label", "fold", "slice"]):
            self.rows[role] = without_decimal_zero(self.rows[role])

    def add_other_columns(self, table: pd.DataFrame, keys: Iterable[str]) -> None:
        """Add the table's columns under their own names, as numbers where that loses nothing.

        Ids stay text: the ``keys`` that the user named, and any column that has a role.
        """
        ids = set(map(name_key, chain(keys, *self.sources.values())))
        columns = dict(self.rows.items())
        for name, cells in table.items():
            is_there = name in self.rows and name in self.sources.get(name, ())
            if not name or is_there:
                continue
            while name in columns or name in _RESERVED:
                name += ".1"
            is_id = role_of(name) or name_key(name) in ids
            columns[name] = cells if is_id else as_typed(cells)
        self.rows = pd.DataFrame(columns, index=self.rows.index)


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


def check_names_differ(header: pd.Index) -> None:
    """Refuse two columns of one name."""
    repeated = [repr(name) for name in header[header.duplicated()].unique() if name]
    if repeated:
        raise ValueError(f"several columns are named {listing(repeated)}: rename them")


def find_roles(table: pd.DataFrame, named: Mapping[str, str]) -> Roles:
    """One column of a table of text for each role. ``named`` gives the user's choice for some."""
    candidates, named_roles = _candidates(table, named)
    groups = candidates.pop("group", [])
    columns = {role: _best(role, candidates, role in named_roles) for role in candidates}
    sources = {role: [cells.name] for role, cells in columns.items()}
    roles = Roles(pd.DataFrame(columns, index=table.index), sources)

    if "group" not in named_roles:
        is_independent = named.get("group") == INDEPENDENT
        groups = [] if is_independent else group_columns(groups + candidates.get("id", []), columns)
    if groups:
        first, *others = groups
        is_sound = all(first) and not lookalikes(first)
        others = [cells.map(spelling_key) for cells in others]
        # `faults` must see a column that is not sound as it is.
        roles.rows["group"] = joined(first, *others) if is_sound else first
        roles.sources["group"] = [cells.name for cells in groups]
    if "split" in roles.rows:
        roles.rows["split"] = roles.rows["split"].map(lambda name: SPLITS.get(name_key(name), name))
    return roles


def _candidates(
    table: pd.DataFrame, named: Mapping[str, str]
) -> tuple[dict[str, list[pd.Series]], set[str]]:
    """The columns that could have each role, and the roles whose column the user has named."""
    role_by_key = {name_key(name): role for role, name in named.items()}
    by_usual_name, by_user = defaultdict(list), defaultdict(list)
    for name, cells in table.items():
        usual_role = role_of(name)
        if name_key(name) in role_by_key:
            by_user[role_by_key[name_key(name)]].append(cells)
        elif usual_role and any(cells):
            by_usual_name[usual_role].append(cells)
    return {**by_usual_name, **by_user}, set(by_user)


def _best(role: str, candidates: Mapping[str, list[pd.Series]], is_named: bool) -> pd.Series:
    """The column with the best name, unless another could as well have the role."""
    best, *others = sorted(candidates[role], key=lambda cells: rank_of(cells.name))
    key = name_key(best.name)

    # To pyradiomics, `Label` is the value that marks the region in the mask.
    may_mark_masks = key == "label" and "mask" in candidates and holds_mask_values(best)
    if may_mark_masks and not is_named and (others or best.name == "Label"):
        raise ValueError(
            f"beside a mask, the column {best.name!r} may be the mask's value, not the class. "
            f"Name the class's column with {option('label')}: "
            + listing(repr(cells.name) for cells in candidates[role])
        )

    for other in others:
        has_same_name = name_key(other.name) == key
        is_as_likely = has_same_name or (role == "label" and key != "label")
        if is_as_likely and not same_partition(best, other):
            remedy = "rename one" if has_same_name else f"choose one with {option('label')}"
            raise ValueError(
                f"the columns {best.name!r} and {other.name!r} could both be the {role}: {remedy}"
            )
    return best


def holds_mask_values(cells: pd.Series) -> bool:
    """Whether every cell is a whole number from 1 up."""
    return bool(cells.str.fullmatch(r"[1-9]\d*").all())
