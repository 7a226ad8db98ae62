"""Lesions that live in files. A scan is decoded only if its files are new, or for its pixels."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from featurekit import __version__
from featurekit._core.cache import Cache, Memory
from featurekit._core.lesions import BaseLesion
from featurekit._core.messages import Message, collecting
from featurekit._core.parallel import in_a_process
from featurekit._core.patches import Patch
from featurekit._core.presence import presence_at
from featurekit._core.spool import add_part, spooled
from featurekit._core.text import SPELLING, option
from featurekit.datasets._formats.grey import Window
from featurekit.datasets._formats.read import content_digest, open_image, reading
from featurekit.datasets._formats.scale import Scale
from featurekit.datasets._lesions.cutting import OpenScan, Target, cut_from, open_scan
from featurekit.datasets._scans.scan import Found, Scan


@dataclass(frozen=True)
class Cut:
    """All that loading needs to know of a lesion, as JSON values. It has no pixels and no ids."""

    patch_digest: str
    has_mask: bool
    is_flat: bool
    shows_nothing: bool
    #: The spacing and the shape of its scan.
    scan_grid: tuple[Sequence[float], Sequence[int]]
    slice_number: int
    #: In the patient's axes.
    centre: list[float]
    #: The places, among its scan's targets, of the earlier ones whose centres lie in its mask.
    covers: list[int]
    #: What its scan did not state, each as the end of the sentence "It was assumed that".
    assumed: list[str]
    messages: list[Message]
    #: For one that shows nothing, the other readings of its location that would hit a lesion.
    better_readings: list[str]
    #: Whether its row gave a point that lies outside its mask.
    is_point_overruled: bool


def _to_json(cuts: list[Cut]) -> np.ndarray:
    text = json.dumps([asdict(cut) for cut in cuts])
    return np.frombuffer(text.encode(), np.uint8)


def _from_json(text: np.ndarray) -> list[Cut]:
    return [
        Cut(**fields | {"messages": [Message(**message) for message in fields["messages"]]})
        for fields in json.loads(text.tobytes())
    ]


def open_cuts(memory: Memory) -> Cache:
    """Raise the version with any change to what is read from a file, or to how it is cut."""
    spelling = option("window")  # A note names an option as its reader would give it.
    return Cache.open(memory, "cuts", version=2, release=__version__, spelling=spelling)


@dataclass(frozen=True)
class Source:
    """All that a worker needs to cut one scan's lesions again. It holds nothing from a header."""

    paths: tuple[Path, ...]
    window: Window
    pixel_mm: tuple[float, ...]
    targets: tuple[Target, ...]
    scale: Scale | None
    cache: Cache

    def cuts(self) -> list[Cut | str]:
        """Each target's cut, or why it has none."""
        key = self._key()
        entry = self.cache.load(key) if key else None
        if entry:
            return list(_from_json(entry["cuts"]))
        outcomes, patches = in_a_process(Source._cut, self, SPELLING.get())
        for digest, patch in patches.items():
            add_part(self.paths[0], digest, patch)
        cuts = [cut for cut in outcomes if isinstance(cut, Cut)]
        # A reason for a refusal may quote a header, and a file can change while it is read.
        if key and len(cuts) == len(outcomes) and key == self._key():
            self.cache.save(key, {"cuts": _to_json(cuts)})
        return outcomes

    def forget(self) -> None:
        """Have the next run decode the files, whether or not they have changed."""
        key = self._key()
        if key:
            self.cache.discard(key)

    def patches(self) -> dict[str, Patch]:
        """Each target's patch, by its digest."""
        with collecting(quiet=True):  # All was said when the lesions were loaded.
            parts = self._open()
        patches = {}
        for target in self.targets:
            with suppress(ValueError):  # A row that was left out when it was loaded.
                _, patch, _ = cut_from(parts, target)
                patches[patch.digest()] = patch
        return patches

    def _key(self) -> str:
        """A hash of these fields, with a file's name and bytes for its path. It may be empty."""
        if self.cache.folder is None:
            return ""
        masks = [target.mask for target in self.targets]
        files = {path: content_digest(path) for path in {*self.paths, *masks} if path}
        parts = (
            [path and (path.name, files[path]) for path in (*self.paths, *masks)],
            [replace(target, mask=None) for target in self.targets],
            (self.window, self.pixel_mm, self.scale),
        )
        return hashlib.sha256(repr(parts).encode()).hexdigest() if all(files.values()) else ""

    def _open(self) -> list[OpenScan]:
        files = []
        for path in self.paths:
            with reading(path):
                file = open_image(path)
            files.append(Found(path, file.header, opened=file, scale=self.scale))
        return open_scan(Scan(files), self.window, self.pixel_mm)

    def _cut(self, spelling: Any) -> tuple[list[Cut | str], dict[str, Patch]]:
        """The `cuts`, and each patch by its digest. ``spelling`` is that of options in messages."""
        SPELLING.set(spelling)  # A helper process does not know it.
        with collecting(quiet=True) as of_scan:
            parts = self._open()
        cuts: list[Cut | str] = []
        patches = {}
        for target in self.targets:
            try:
                opened, patch, messages = cut_from(parts, target)
            except ValueError as error:
                cuts.append(str(error))
                continue
            digest, shows_nothing = patch.digest(), presence_at(patch) == "nothing"
            patches[digest] = patch
            cut = Cut(
                patch_digest=digest,
                has_mask=patch.mask is not None,
                is_flat=patch.is_flat,
                shows_nothing=shows_nothing,
                scan_grid=(patch.volume.spacing, patch.scan_shape),
                slice_number=int(opened.slice_number(patch)),
                centre=patch.volume.to_patient(patch.centre).tolist(),
                covers=[place for place, other in enumerate(cuts) if _covers(patch, other)],
                assumed=sorted(opened.assumed),
                messages=of_scan + messages,
                better_readings=opened.better_readings(target) if shows_nothing else [],
                is_point_overruled=opened.is_point_overruled(target, patch),
            )
            cuts.append(cut)
        return cuts, patches


def _covers(patch: Patch, other: Cut | str) -> bool:
    if patch.mask is None or isinstance(other, str):
        return False
    index = patch.volume.to_index(other.centre).round().astype(int)
    return bool(index.min() >= 0 and (index < patch.mask.shape).all() and patch.mask[tuple(index)])


class FileLesion(BaseLesion):
    """Its patch waits on disk, under its digest, from the first time that it is cut."""

    def __init__(self, cut: Cut, source: Source, has_text: bool) -> None:
        super().__init__(cut.patch_digest, cut.has_mask, cut.is_flat)
        self.path, self._source, self._has_text = source.paths[0], source, has_text
        self.is_point_overruled = cut.is_point_overruled
        vars(self).update(shows_nothing=cut.shows_nothing, scan_grid=cut.scan_grid)

    def patch(self) -> Patch:
        try:
            return spooled(self.path, self.patch_digest, self._cut_again)
        except KeyError:
            self._source.forget()  # Another version of a decoder may give other pixels.
            raise ValueError(
                f"{self} changed while it was in use: run again once it is at rest"
            ) from None

    def _cut_again(self) -> Iterable[tuple[str, Patch]]:
        return in_a_process(Source.patches, self._source).items()

    @property
    def has_text(self) -> bool:
        return self._has_text

    def __str__(self) -> str:
        return str(self.path)
