"""Finding the image files that a tree or a manifest names."""

import logging
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np

from featurekit._core.progress import progress
from featurekit._core.text import listing
from featurekit.datasets._formats.header import Header, NotASlice
from featurekit.datasets._formats.read import Unreadable, open_image, reading, reason_for

logger = logging.getLogger("featurekit")

_LITTER = {"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "dicomdir", "@eadir"}
_MASK_FOLDERS = {"mask", "masks", "segmentations"}


@dataclass(frozen=True)
class Found:
    """An image file. Until it is decoded, it stands in the column ``_file`` of the rows."""

    path: Path
    header: Header
    in_folder: bool = False  # Found by a scan, so that its place in a series is ours to set.


@dataclass
class Finder:
    """Reads headers, and gathers the files that are unreadable, each with the reason."""

    bad: dict[str, str] = field(default_factory=dict)
    _passed: Counter[str] = field(default_factory=Counter)
    _headers: dict[Path, Header] = field(default_factory=dict)

    def file(self, path: Path, *, in_folder: bool = False) -> list[Found]:
        """The file, or nothing if it is no image."""
        try:
            with reading(path):
                # A manifest may name a volume once for each of its slices.
                header = self._headers.get(path) or open_image(path).header
                if _printable(path) != str(path):
                    raise ValueError("its path is not valid UTF-8: rename it")
        except (Unreadable, OSError) as error:
            if in_folder and isinstance(error.__cause__, NotASlice):
                self._passed[path.suffix.lower() or "no extension"] += 1
            else:
                self.reject(path, error)
            return []
        self._headers[path] = header
        if in_folder and header.is_scout:
            self._passed["scout views"] += 1
            return []
        return [Found(path, header, in_folder=in_folder)]

    def folder(self, root: Path) -> list[Found]:
        """Every image below ``root``, in an order that does not depend on the file system."""
        paths = progress(list(self._walk(root, ())), "Finding images", unit="file")
        return [entry for path in paths for entry in self.file(path, in_folder=True)]

    def reject(self, path: Path, error: Unreadable | OSError) -> None:
        """Note a file as unreadable."""
        self.bad[_printable(path)] = reason_for(error)

    def log(self) -> None:
        """Count in one line what was passed over."""
        if self._passed:
            kinds = listing(f"{kind}: {count}" for kind, count in self._passed.most_common())
            logger.warning(
                "Files passed over, since they are not slices: %d (%s)", self._passed.total(), kinds
            )

    def _walk(self, folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
        above = (*above, folder.resolve())
        for name in sorted(os.listdir(folder), key=_natural):  # noqa: PTH208
            path = folder / name
            if name.startswith(".") or name.lower() in _LITTER:
                continue
            if not path.is_dir():
                if path.is_file() or not path.exists():  # A broken link is reported; a pipe is not.
                    yield path
            elif name.lower() in _MASK_FOLDERS:
                self._passed["in folders of masks"] += len(list(self._walk(path, above)))
            elif path.resolve() not in above:
                yield from self._walk(path, above)


def _printable(path: Path) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")


def _natural(name: str) -> tuple[list[str | int], str]:
    """Sorts ``2.png`` before ``10.png``."""
    parts = re.split(r"(\d+)", unicodedata.normalize("NFC", name).casefold())
    return [int(part) if at % 2 else part for at, part in enumerate(parts)], name


def map_classes(labels: np.ndarray, class_map: Mapping[str, str]) -> np.ndarray:
    """Rename each class by its own entry in the map, or else by the first glob that it matches."""
    names = np.unique(labels[labels != ""]).tolist()
    new: dict[str, str] = {}
    for old, name in class_map.items():
        if not str(name).strip():
            raise ValueError(f"the class {old!r} is mapped to an empty name: give it a new one")
        matches = [each for each in names if each == str(old) or fnmatchcase(each, str(old))]
        if not matches:
            logger.warning("No class matches %r. The classes are: %s", old, listing(names))
        new |= {each: str(name) for each in matches if each not in new or each == old}
    return np.array([new.get(label, label) for label in labels.tolist()], str)
