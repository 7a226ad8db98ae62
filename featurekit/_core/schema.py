"""What the columns of a user's table were taken for. Loading settles it, once."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

# In the name of a column, the words for a patient and for what one may have several of.
_PERSONS = ("patient", "subject", "participant", "person")
_NOUNS = re.compile("|".join(_PERSONS) + "|scan|series|study|lesion|nodule|roi|accession")


@dataclass(frozen=True)
class Schema:
    """How the user's tables were read.

    Attributes
    ----------
    columns : dict
        For each role, such as ``label`` or ``group``, the user's columns that gave it.
    numbered_lesions : bool
        Whether featurekit numbered the lesions, in the order of their rows.
    located : bool
        False for lesions that were taken from the centres of their files.
    is_group_named : bool
        Whether the user chose the column of groups.
    keys : tuple of str
        The columns by which further tables were joined.
    header_row, decimal
        The header's row and the decimal mark, where the user stated them.
    """

    columns: Mapping[str, list[str]] = field(default_factory=dict)
    numbered_lesions: bool = False
    located: bool = True
    is_group_named: bool = False
    keys: tuple[str, ...] = ()
    header_row: int | None = None
    decimal: str | None = None

    def name(self, role: str) -> str:
        """The first of the user's columns for a role. It is empty where they gave none."""
        return self.columns.get(role, [""])[0]

    def with_columns(self, columns: Mapping[str, list[str]]) -> Self:
        return replace(self, columns={**self.columns, **columns})

    @property
    def holds_names(self) -> bool:
        """Whether the groups go by people's names, which must reach no output."""
        return "name" in self.name("group").lower()

    @property
    def groups_scans(self) -> bool:
        """Whether, by its name, the column of groups tells scans or lesions apart."""
        nouns = _NOUNS.findall(self.name("group").lower())  # The last counts: Study Subject ID.
        return bool(nouns) and nouns[-1] not in _PERSONS

    def with_keys(self, keys: Iterable[str]) -> Self:
        return replace(self, keys=tuple(dict.fromkeys([*self.keys, *keys])))

    def to_settings(self) -> dict[str, Any]:
        """What a feature file or a result records of this."""
        recorded = {
            "columns": dict(self.columns),
            "numbered_lesions": self.numbered_lesions,
            "keys": list(self.keys),
            "header_row": self.header_row,
            "decimal": self.decimal,
        }
        return {name: value for name, value in recorded.items() if value}

    def __str__(self) -> str:
        """Sentences that name the user's columns, and how they were read. There may be none."""
        uses = [
            f"{' and '.join(map(repr, self.columns[role]))} as the {role}"
            for role in ("label", "group", "fold", "split")
            if role in self.columns
        ]
        sentences = []
        if uses:
            sentences.append(f"The columns used were {', '.join(uses)}.")
        if self.keys:
            sentences.append(f"Tables were joined by {' and '.join(self.keys)}.")
        if self.header_row:
            sentences.append(f"The header was row {self.header_row}.")
        if self.decimal:
            sentences.append(f"The decimal mark was {self.decimal!r}.")
        return " ".join(sentences)
