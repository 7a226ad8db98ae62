"""What the user asked of a loader."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from featurekit.tables import Source, as_sources


@dataclass(frozen=True, kw_only=True)
class Request:
    """The arguments that `load_images` and `load_lesions` share. The first describes them."""

    label: str | None = None
    group: str | None = None
    join: Sequence[Source] = ()
    class_map: Mapping[str, str] = field(default_factory=dict)
    labelled: bool = True
    skip_bad: bool = False
    ask: bool = True
    for_lesions: bool = False

    def __post_init__(self) -> None:
        vars(self).update(join=as_sources(self.join), class_map=self.class_map or {})

    @property
    def named(self) -> dict[str, str]:
        """The user's own choice of column for each role."""
        return {role: name for role in ("label", "group") if (name := getattr(self, role))}
