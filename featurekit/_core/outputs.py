"""Replacing only those files that the same command wrote, and that nobody has changed since.

A folder that a command writes to gets a hidden list of its outputs, with their checksums.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from featurekit._core.files import atomic_path, decoding
from featurekit._core.text import listing

_LIST = ".written.json"


@dataclass(frozen=True)
class Outputs:
    """The files that one command writes in and below one folder."""

    folder: Path
    command: str

    def written_earlier(self) -> list[Path]:
        """Those that it wrote and that are still there, changed or not."""
        names = [Path(n) for n, stamp in self._stamps().items() if stamp.startswith(self.command)]
        inside = [name for name in names if not name.is_absolute() and ".." not in name.parts]
        return [self.folder / name for name in inside if (self.folder / name).is_file()]

    def foreign(self, paths: Iterable[Path]) -> list[Path]:
        """Those of the paths that hold anything but what this command wrote."""
        stamps = self._stamps()
        existing = (path for path in dict.fromkeys(paths) if path.is_file())
        return [path for path in existing if stamps.get(self._name(path)) != self._stamp(path)]

    def is_ours(self, path: Path) -> bool:
        """Whether a file is there, just as this command wrote it."""
        return path.is_file() and not self.foreign([path])

    def check_replaceable(self, paths: Iterable[Path]) -> None:
        """Refuse to replace a file that is not just as this command wrote it."""
        foreign = self.foreign(paths)
        if foreign:
            them = "them" if len(foreign) > 1 else "it"
            raise ValueError(
                f"{listing(foreign, 3)} may hold your own work: featurekit {self.command} has no "
                f"record of writing {them} like this. Write elsewhere, or remove {them}"
            )

    @contextmanager
    def replacing(self, paths: Iterable[Path]) -> Iterator[None]:
        """Let the block write or remove these files, if they are replaceable, and list them."""
        paths = list(paths)
        self.check_replaceable(paths)
        try:
            yield
        finally:  # Those that a stopped run has written are ours too.
            self._add_to_list([path for path in paths if path.is_file()])

    def _add_to_list(self, paths: list[Path]) -> None:
        new = {self._name(path): self._stamp(path) for path in paths}
        if new.items() <= self._stamps().items():
            return
        lock = self.folder / f"{_LIST}.lock"  # Runs may share a folder.
        with FileLock(lock), atomic_path(self.folder / _LIST) as partial:
            partial.write_text(json.dumps(self._stamps() | new, indent=1), encoding="utf-8")
        lock.unlink(missing_ok=True)

    def _stamps(self) -> dict[str, str]:
        path = self.folder / _LIST
        if not path.is_file():
            return {}
        with decoding(path, "as featurekit wrote it: remove it"):
            return {name: str(stamp) for name, stamp in json.loads(path.read_bytes()).items()}

    def _name(self, path: Path) -> str:
        return path.relative_to(self.folder).as_posix()

    def _stamp(self, path: Path) -> str:
        with path.open("rb") as file:
            return f"{self.command} {hashlib.file_digest(file, 'sha256').hexdigest()}"
