"""The on-disk cache behind every ``memory=`` parameter.

An entry is one file: a checksum, and then arrays of numbers as safetensors, which open far sooner
than an ``.npz``. A vector is written in place, with no lock or rename. One that is half written, by
a killed run or by one that is still at it, fails its checksum and counts as missing. So runs can
share a cache, on any file system. What cannot be written is not kept, and the run goes on.
"""

from __future__ import annotations

import functools
import hashlib
import json
import os
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import joblib
import numpy as np
import platformdirs
import safetensors.numpy

from featurekit._core.files import atomic_path, remove_abandoned
from featurekit._core.images import Images
from featurekit._core.messages import Message, log
from featurekit._core.text import json_value

Memory: TypeAlias = "str | os.PathLike[str] | joblib.Memory | None"

_SUFFIX = ".entry"
_WARNING = threading.Lock()  # Threads that fail together would each make the first call.


def default_location() -> Path:
    """Where the command line caches: ``$FEATUREKIT_CACHE``, else the user's cache folder."""
    return Path(os.environ.get("FEATUREKIT_CACHE") or platformdirs.user_cache_dir("featurekit"))


def cache_root(memory: Memory) -> Path | None:
    """The folder that holds featurekit's entries. ``joblib.Memory.clear`` empties it too."""
    if memory is None:
        return None
    if isinstance(memory, str | os.PathLike):
        return Path(memory).expanduser() / "joblib" / "featurekit"
    if not isinstance(memory, joblib.Memory):
        raise ValueError(f"memory must be a path, a joblib.Memory or None, not {memory!r}")
    return None if memory.location is None else Path(memory.store_backend.location) / "featurekit"


@dataclass(frozen=True)
class Cache:
    """The entries of one computation. With ``memory=None`` it holds nothing and keeps nothing."""

    folder: Path | None

    @classmethod
    def open(cls, memory: Memory, name: str, **settings: Any) -> Cache:
        """Open the entries of ``name`` under ``settings``.

        ``settings`` are JSON values: all that can change the result, a code ``version`` included,
        and nothing that cannot.
        """
        root = cache_root(memory)
        if root is None:
            return cls(None)
        text = json.dumps(settings, sort_keys=True, default=json_value)
        folder = root / f"{name}-{hashlib.sha256(text.encode()).hexdigest()[:24]}"
        with _if_writable(root):
            root.mkdir(mode=0o700, parents=True, exist_ok=True)
            return cls(folder)
        return cls(None)

    def load(self, key: str) -> dict[str, np.ndarray] | None:
        """Return the arrays saved under ``key``, or None if they are missing or damaged."""
        if self.folder is None:
            return None
        try:
            entry = self._path(key).read_bytes()
        except OSError:
            return None
        checksum, content = entry[:4], entry[4:]
        if not content or checksum != _crc(content):
            return None
        numbered = sorted(safetensors.numpy.load(content).items())
        return {name.partition(" ")[2]: array for name, array in numbered}

    def save(self, key: str, arrays: Mapping[str, Any]) -> None:
        """Store ``arrays``, which hold numbers, under ``key``."""
        if self.folder is None:
            return
        path, entry = self._path(key), _encoded(arrays)
        with _if_writable(self.folder.parent):
            try:
                path.write_bytes(entry)
            except FileNotFoundError:
                self.folder.mkdir(parents=True, exist_ok=True)
                path.write_bytes(entry)

    def replace(self, key: str, arrays: Mapping[str, Any]) -> None:
        """As `save`, but a kill leaves the earlier entry whole, as a checkpoint needs."""
        if self.folder is not None:
            remove_abandoned(self.folder)
            with _if_writable(self.folder.parent), atomic_path(self._path(key)) as partial:
                partial.write_bytes(_encoded(arrays))

    def discard(self, key: str) -> None:
        """Remove the entry, if there is one."""
        if self.folder is not None:
            with _if_writable(self.folder.parent):
                self._path(key).unlink(missing_ok=True)

    def get(self, key: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
        """Return the array under ``key``, computing and storing it if need be.

        A key that is made of digests, and ``compute``, must both use `Images.pinned`.
        """
        entry = self.load(key)
        if entry is None or "value" not in entry:
            entry = {"value": compute()}
            self.save(key, entry)
        return entry["value"]

    def per_image(
        self, images: Images, compute: Callable[[Images], Iterable[np.ndarray]]
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Yield ``(row, value)`` for every image, cached ones first.

        ``compute`` gets the distinct images that have no entry, if there are any, and yields one
        array for each, in order. Each is stored as it arrives.
        """
        if self.folder is None:
            yield from enumerate(compute(images))
            return
        images = images.pinned()
        missing: dict[str, list[int]] = {}
        for row, digest in enumerate(images.digests):
            entry = self.load(digest)
            if entry is None or "value" not in entry:
                missing.setdefault(digest, []).append(row)
            else:
                yield row, entry["value"]
        if missing:
            values = compute(images[[rows[0] for rows in missing.values()]])
            for (digest, rows), value in zip(missing.items(), values, strict=True):
                self.save(digest, {"value": value})
                yield from ((row, value) for row in rows)

    def _path(self, key: str) -> Path:
        assert self.folder is not None
        return self.folder / f"{key}{_SUFFIX}"


def _encoded(arrays: Mapping[str, Any]) -> bytes:
    # The format keeps no order, so the names are numbered.
    content = safetensors.numpy.save(
        {f"{i:06} {name}": np.asarray(arrays[name], order="C") for i, name in enumerate(arrays)}
    )
    return _crc(content) + content


def _crc(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4)


@contextmanager
def _if_writable(root: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        with _WARNING:
            _warn_once(root, error.strerror)


@functools.cache
def _warn_once(root: Path, reason: str) -> None:
    text = f"Cannot write to the cache {root}: {reason}. The run goes on, but may repeat work."
    log(Message("cache_not_writable", "warning", text))
