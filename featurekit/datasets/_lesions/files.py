"""Lesions that live in files."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from featurekit._core.lesions import BaseLesion
from featurekit._core.notes import gathering
from featurekit._core.patches import Patch
from featurekit._core.presence import presence_at
from featurekit.datasets._formats.grey import Window
from featurekit.datasets._formats.read import open_image, reading
from featurekit.datasets._formats.scale import Scale
from featurekit.datasets._formats.spool import spooled
from featurekit.datasets._lesions.cutting import Target, cut_from, open_scan
from featurekit.datasets._scans.scan import Found, Scan


@dataclass(frozen=True)
class Source:
    """All that a worker needs to cut one scan's lesions again. It holds nothing from a header."""

    paths: tuple[Path, ...]
    window: Window
    pixel_mm: tuple[float, ...]
    targets: tuple[Target, ...]
    scale: Scale | None

    def patches(self) -> Iterator[tuple[str, Patch]]:
        files = []
        for path in self.paths:
            with reading(path):
                files.append(Found(path, open_image(path).header, scale=self.scale))
        with gathering(quiet=True):  # All was said when the lesions were loaded.
            parts = open_scan(Scan(files), self.window, self.pixel_mm)
        for target in self.targets:
            with suppress(ValueError):  # A row that was left out when it was loaded.
                _, patch, _ = cut_from(parts, target)
                yield patch.digest(), patch


class FileLesion(BaseLesion):
    """Its patch waits on disk, under its digest."""

    def __init__(self, patch: Patch, source: Source, has_text: bool) -> None:
        super().__init__(patch.digest(), patch.mask is not None, patch.is_flat)
        self.path, self._source, self._has_text = source.paths[0], source, has_text
        vars(self)["shows_nothing"] = presence_at(patch) == "nothing"  # While it is at hand.
        spooled(Patch, self.patch_digest, lambda: [(self.patch_digest, patch)])

    def patch(self) -> Patch:
        try:
            return spooled(Patch, self.patch_digest, self._source.patches)
        except KeyError:
            raise ValueError(
                f"{self} changed while it was in use: run again once it is at rest"
            ) from None

    @property
    def has_text(self) -> bool:
        return self._has_text

    def __str__(self) -> str:
        return str(self.path)
