"""The files of a model: its settings as JSON, and its weights as safetensors. No other is read."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from featurekit._core.files import decoding
from featurekit.extractors._runtime.weights import download, file_digest

CONFIG, PROCESSOR = "config.json", "preprocessor_config.json"
_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
_SHARD = re.compile(r"[\w.-]+\.safetensors")
_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*")


@dataclass(frozen=True, eq=False)
class ModelFiles:
    """Each file by its name: where it is or, for a model that was saved with them, its bytes.

    ``commit`` is that of their repository, if they come from one.
    """

    title: str
    files: Mapping[str, Path | np.ndarray]
    commit: str | None = None

    @classmethod
    def find(cls, model: str | os.PathLike[str], revision: str | None) -> Self:
        """Those of a folder, or else of a repository. With a ``revision`` it is a repository."""
        folder, title = Path(model).expanduser(), os.fspath(model)
        if revision is None and folder.is_dir():
            return cls(title, _needed(lambda name: _in_folder(folder, name)))
        if folder.is_dir() and not _REPOSITORY.fullmatch(title):
            raise ValueError(f"{title} is a folder, which has no revision")
        if not _REPOSITORY.fullmatch(title):
            raise ValueError(
                f"{title!r} is neither a folder nor a repository such as 'timm/resnet18.a1_in1k'"
            )
        advice = (
            "Check the name, and that the model has its weights as safetensors. To work offline, "
            "save the model in a folder, and give that."
        )
        commit = download(title, CONFIG, revision, advice).parent.name
        return cls(title, _needed(lambda name: download(title, name, commit, advice)), commit)

    @property
    def digest(self) -> str:
        """The SHA-256 of the files' names and their own SHA-256."""
        digests = {name: _digest(file) for name, file in sorted(self.files.items())}
        return hashlib.sha256(json.dumps(digests).encode()).hexdigest()

    @property
    def library(self) -> str:
        return _library(self.settings(CONFIG))

    @property
    def weight_files(self) -> list[str]:
        return [name for name in self.files if _SHARD.fullmatch(name)]

    def content(self, name: str) -> bytes:
        file = self.files[name]
        return file.read_bytes() if isinstance(file, Path) else file.tobytes()

    def settings(self, name: str) -> dict[str, Any]:
        return dict(json.loads(self.content(name)))


def _digest(file: Path | np.ndarray) -> str:
    return file_digest(file) if isinstance(file, Path) else hashlib.sha256(file.data).hexdigest()


def _needed(locate: Callable[[str], Path]) -> dict[str, Path]:
    files = {CONFIG: locate(CONFIG)}
    if _library(_read_json(files[CONFIG])) == "transformers":
        files[PROCESSOR] = locate(PROCESSOR)
    try:
        return files | {_WEIGHTS: locate(_WEIGHTS)}
    except OSError as no_single_file:
        try:
            index = locate(_INDEX)
        except OSError:
            raise no_single_file from None
    with decoding(index, "an index of safetensors files"):
        shards = sorted(set(_read_json(index)["weight_map"].values()))
        if not all(map(_SHARD.fullmatch, shards)):
            raise ValueError("it names other files")
    return files | {name: locate(name) for name in shards}


def _in_folder(folder: Path, name: str) -> Path:
    if not (folder / name).is_file():
        raise FileNotFoundError(
            f"{folder} has no {name}. A model's folder holds {CONFIG}, {_WEIGHTS} and, for "
            f"transformers, {PROCESSOR}. Weights in a .bin or .pth file are never read, since "
            "such a file can hold code."
        )
    return folder / name


def _read_json(path: Path) -> dict[str, Any]:
    with decoding(path, "JSON"):
        return dict(json.loads(path.read_bytes()))


def _library(config: Mapping[str, Any]) -> str:
    return "timm" if "architecture" in config else "transformers"
