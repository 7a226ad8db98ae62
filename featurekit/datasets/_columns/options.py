"""What the user has stated about their tables."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from featurekit._core.checks import check_choice, check_count
from featurekit._core.text import as_list, listing, option
from featurekit.datasets._columns.names import name_key, names_lesions, role_of, tidy
from featurekit.tables import Source, read_table

HeaderRow = int | Mapping[Any, int] | None  # One for every file, or one for some paths.


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """The arguments that every reader of tables takes. `read_features` describes them."""

    label: str | None = None
    group: str | None = None
    id: str | None = None
    on: Sequence[str] = ()
    header_row: HeaderRow = None
    decimal: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "on", as_list(self.on))
        check_choice(option("decimal"), self.decimal, (None, ".", ","))
        if isinstance(self.header_row, Mapping):
            for row in self.header_row.values():
                check_count(option("header_row"), row)
        elif self.header_row is not None:
            check_count(option("header_row"), self.header_row)

    @property
    def named(self) -> dict[str, str]:
        """The user's own choice of column for each role."""
        names = {"label": self.label, "group": self.group, "id": self.id}
        return {role: name for role, name in names.items() if name}

    def is_name(self, column: str) -> bool:
        """Whether a column has a role, by its usual name or by the user's word."""
        if role_of(column) or names_lesions(column):
            return True
        return name_key(column) in map(name_key, [*self.named.values(), *self.on])

    def header_row_of(self, source: Source) -> int | None:
        """The row that the user gave for this table's header."""
        if isinstance(source, pd.DataFrame):
            return None
        if not isinstance(self.header_row, Mapping):
            return self.header_row
        return {_resolved(path): row for path, row in self.header_row.items()}.get(
            _resolved(source)
        )

    def check_header_rows(self) -> None:
        """Refuse a header row for a file that does not exist, which would go unused."""
        paths = self.header_row if isinstance(self.header_row, Mapping) else ()
        missing = [os.fspath(path) for path in paths if not _resolved(path).is_file()]
        if missing:
            raise ValueError(f"there is no file {listing(missing)}, for {option('header_row')}")

    def check_keys_were_used(self, used: Iterable[str]) -> None:
        """Refuse a column of ``on`` by which no two tables were matched."""
        used = set(map(name_key, used))
        unused = [repr(name) for name in self.on if name_key(name) not in used]
        if unused:
            raise ValueError(f"no two tables share the column {listing(unused)} ({option('on')})")

    def read_text(self, source: Source) -> pd.DataFrame:
        """A table whose cells are all text, without stray spaces, indexed by its rows' numbers."""
        table = read_table(
            source, self.is_name, header_row=self.header_row_of(source), decimal=self.decimal
        )
        return table.rename(columns=tidy).map(tidy)


def _resolved(path: Any) -> Path:
    return Path(path).expanduser().resolve()
