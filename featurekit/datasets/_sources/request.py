"""What the user asked of a loader."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Request:
    """The arguments of `load_images` and `load_lesions` that bear on finding the files."""

    label: str | None
    group: str | None
    class_map: Mapping[str, str]
    labelled: bool
    skip_bad: bool
    ask: bool
    for_lesions: bool = False

    @property
    def named(self) -> dict[str, str]:
        """The user's own choice of column for each role."""
        return {role: name for role in ("label", "group") if (name := getattr(self, role))}
