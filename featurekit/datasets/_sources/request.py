"""What the user asked of a loader of images."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from featurekit.datasets._columns.options import TableOptions
from featurekit.tables import Source, as_sources


@dataclass(frozen=True, kw_only=True)
class Request(TableOptions):
    """The arguments that `load_images` and `load_lesions` share. The first describes them."""

    join: Sequence[Source] = ()
    class_map: Mapping[str, str] = field(default_factory=dict)
    labelled: bool = True
    skip_bad: bool = False
    ask: bool = True
    for_lesions: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self).update(join=as_sources(self.join), class_map=self.class_map or {})
