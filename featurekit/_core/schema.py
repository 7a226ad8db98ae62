"""What the columns of a user's table were taken for. Loading settles it, once."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

# In the name of a column, the words for a patient and for what one may have several of.
_PERSONS = ("patient", "subject", "participant", "person")
_NOUNS = re.compile("|".join(_PERSONS) + "|scan|series|study|lesion|nodule|roi|accession")


@dataclass(frozen=True)
class Schema:
    """For each role, such as ``label`` or ``group``, the user's ``columns`` that gave it.

    ``numbered_lesions`` marks lesions that featurekit numbered in the order of their rows, and
    ``located`` is False for those that were taken from the centres of their files.
    ``is_group_named`` says that the user chose the column of groups.
    """

    columns: Mapping[str, list[str]] = field(default_factory=dict)
    numbered_lesions: bool = False
    located: bool = True
    is_group_named: bool = False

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

    def to_settings(self) -> dict[str, Any]:
        """What a feature file or a result records of this."""
        recorded = {"columns": dict(self.columns), "numbered_lesions": self.numbered_lesions}
        return {name: value for name, value in recorded.items() if value}

    def __str__(self) -> str:
        """A sentence that names the user's columns. It may be empty."""
        roles = [role for role in ("label", "group", "fold", "split") if role in self.columns]
        parts = [f"{' and '.join(map(repr, self.columns[role]))} as the {role}" for role in roles]
        return f"The columns used were {', '.join(parts)}." if parts else ""
