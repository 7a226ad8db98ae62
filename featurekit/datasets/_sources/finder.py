"""Finding the image files that a tree or a manifest names."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from itertools import compress
from pathlib import Path

import numpy as np

from featurekit._core.messages import Message, log, note
from featurekit._core.parallel import attempts, in_a_process
from featurekit._core.progress import progress
from featurekit._core.text import counted, indented_list, listing
from featurekit.datasets._formats.header import NotASlice
from featurekit.datasets._formats.read import (
    ARCHIVES,
    BARE_VOXELS,
    FORMATS,
    Unreadable,
    open_image,
    read_header,
    reading,
    reason_for,
)
from featurekit.datasets._scans.scan import Found
from featurekit.datasets._scans.study import extras, second_copies

_LITTER = {"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "dicomdir", "@eadir"}
_MASK_FOLDERS = {"mask", "masks", "segmentations"}


@dataclass
class Finder:
    """Reads headers. It gathers the unreadable files, and counts those passed over, by reason."""

    bad: dict[str, str] = field(default_factory=dict)
    passed: Counter[str] = field(default_factory=Counter)
    keeps_files: bool = False  # Saves reading each header again, but only one scan's fit in memory.
    _found: dict[Path, list[Found]] = field(default_factory=dict)

    def files(self, path: Path) -> list[Found]:
        """The file that the user named, or the images in their folder."""
        if path not in self._found:  # A manifest may name it in many rows.
            opening = partial(self._open, path, in_folder=False)
            files = self.folder(path) if path.is_dir() else self._file(path, opening)
            self._found[path] = list(compress(files, self.originals(files, [None] * len(files))))
        return self._found[path]

    def folder(self, root: Path) -> list[Found]:
        """Every image below ``root``, in an order that does not depend on the file system."""
        paths, files = list(self._walk(root, ())), []
        outcomes = attempts(partial(self._open, in_folder=True), paths)
        for path, outcome in zip(
            progress(paths, "Finding images", unit="file"), outcomes, strict=True
        ):
            files += self._file(path, outcome.result, in_folder=True)
        reasons = extras(files)
        self.passed.update(reasons.values())
        return [file for file in files if file.path not in reasons]

    def originals(self, files: Sequence[Found], apart: Iterable[Hashable]) -> list[bool]:
        """Which files are not `second_copies`. The others are counted."""
        is_copy = second_copies(files, apart)
        self.passed.update("second copies" for each in is_copy if each)
        return [not each for each in is_copy]

    def reject(self, path: Path, error: Unreadable | OSError) -> None:
        """Note a file as unreadable."""
        self.bad[_printable(path)] = reason_for(error)

    def note_passed(self) -> None:
        """Count in one line what was passed over."""
        if self.passed:
            count = self.passed.total()
            text = f"Files passed over, since they are not slices: {count} ({self._reasons()})."
            note("files_passed_over", text, count=count)

    def check(self, source: object, has_images: bool, advice: str) -> None:
        """Stop for unreadable files, with ``advice`` on how to go on. With none, only warn."""
        if self.bad:
            lines = [f"{name}: {reason}" for name, reason in self.bad.items()]
            message = indented_list(f"{counted(len(lines), 'file')} cannot be used", lines)
            if not has_images:
                raise ValueError(message)
            if advice:
                raise ValueError(f"{message}\n{advice}")
            log(Message("skipped_files", "warning", f"Going on, though {message}"))
        if not has_images:
            others = f", only other files ({self._reasons()})" if self.passed else ""
            raise ValueError(f"{source} holds no {FORMATS} file{others}")

    def _reasons(self) -> str:
        return listing(f"{reason}: {count}" for reason, count in self.passed.most_common())

    def _open(self, path: Path, in_folder: bool) -> Found:
        with reading(path):
            opened = open_image(path) if self.keeps_files else None
            header = opened.header if opened else in_a_process(read_header, path)
            if _printable(path) != str(path):
                raise ValueError("its path is not valid UTF-8: rename it")
        return Found(path, header, in_folder, opened)

    def _file(self, path: Path, found: Callable[[], Found], in_folder: bool = False) -> list[Found]:
        """The file that is ``found``, or nothing if it is no image."""
        try:
            return [found()]
        except (Unreadable, OSError) as error:
            if not (in_folder and isinstance(error.__cause__, NotASlice)):
                self.reject(path, error)
            elif path.name.lower().endswith(ARCHIVES):
                self.passed["an archive, so unzip it first"] += 1
            elif not path.name.lower().endswith(BARE_VOXELS):
                self.passed[path.suffix.lower() or "no extension"] += 1
            return []

    def _walk(self, folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
        above = (*above, folder.resolve())
        for name in sorted(os.listdir(folder), key=_natural):  # noqa: PTH208
            path = folder / name
            if is_litter(name):
                continue
            if not path.is_dir():
                if path.is_file() or not path.exists():  # A broken link is reported; a pipe is not.
                    yield path
            elif name.lower() in _MASK_FOLDERS:
                self.passed["in folders of masks"] += len(list(self._walk(path, above)))
            elif path.resolve() not in above:
                yield from self._walk(path, above)


def is_litter(name: str) -> bool:
    """Whether a file or folder of this name is hidden, or an operating system's own."""
    return name.startswith(".") or name.lower() in _LITTER


def _printable(path: Path) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")


def _natural(name: str) -> tuple[list[str | int], str]:
    """Sorts ``2.png`` before ``10.png``."""
    parts = re.split(r"(\d+)", unicodedata.normalize("NFC", name).casefold())
    return [int(part) if at % 2 else part for at, part in enumerate(parts)], name


def map_classes(labels: np.ndarray, class_map: Mapping[str, str]) -> np.ndarray:
    """Rename or merge classes.

    Parameters
    ----------
    labels : ndarray of str
        The class of each row.
    class_map : dict
        The new name for each old one. An old name may be a glob. A class takes its own entry if it
        has one, or else the first glob that it matches.

    Returns
    -------
    ndarray of str
        The new labels. A class that matches nothing keeps its name.

    Examples
    --------
    >>> map_classes(np.array(["adeno-1", "normal"]), {"adeno*": "cancer"}).tolist()
    ['cancer', 'normal']
    """
    names = np.unique(labels[labels != ""]).tolist()
    new: dict[str, str] = {}
    for old, name in class_map.items():
        if not str(name).strip():
            raise ValueError(f"the class {old!r} is mapped to an empty name: give it a new one")
        matches = [each for each in names if each == str(old) or fnmatchcase(each, str(old))]
        if not matches:
            note(
                "class_map_unused", f"No class matches {old!r}. The classes are: {listing(names)}."
            )
        new |= {each: str(name) for each in matches if each not in new or each == old}
    return np.array([new.get(label, label) for label in labels.tolist()], str)
