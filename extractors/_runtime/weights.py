"""Where pretrained weights come from."""

from __future__ import annotations

import functools
import hashlib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from safetensors import SafetensorError, safe_open

from featurekit._core.cache import Cache, Memory


@dataclass(frozen=True)
class WeightsRecord:
    """A checkpoint: one published ``model.safetensors``, and the input that it expects.

    Attributes
    ----------
    repository, revision : str
        Where it is on Hugging Face.
    sha256, licence : str
    input_size : int
        The side of the pictures that it was trained on.
    mean, deviation : three floats
        What each channel is normalised by, on a scale of 0 to 1. By default, ImageNet's.
    """

    repository: str
    revision: str
    sha256: str
    licence: str
    input_size: int
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    deviation: tuple[float, float, float] = (0.229, 0.224, 0.225)

    @property
    def file_name(self) -> str:
        """What the file is called in the folder that ``FEATUREKIT_WEIGHTS`` names."""
        return self.repository.split("/")[1] + ".safetensors"


WEIGHTS = {
    "vgg16": WeightsRecord(
        repository="timm/vgg16.tv_in1k",
        revision="b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
        sha256="57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8",
        licence="BSD-3-Clause",
        input_size=224,
    ),
    "resnet50": WeightsRecord(
        repository="timm/resnet50.a1_in1k",
        revision="767268603ca0cb0bfe326fa87277f19c419566ef",
        sha256="773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb",
        licence="Apache-2.0",
        input_size=224,
    ),
    "inception_v3": WeightsRecord(
        repository="timm/inception_v3.tv_in1k",
        revision="393d84cc85c467d8fbc0dc81a65c04e87a32572c",
        sha256="9c452c63a67fd03a38a78c401ba12d4be0e926df63c93403de3a29f6df20fefb",
        licence="Apache-2.0",
        input_size=299,
        mean=(0.5, 0.5, 0.5),
        deviation=(0.5, 0.5, 0.5),
    ),
    "dinov2": WeightsRecord(
        repository="facebook/dinov2-small",
        revision="ed25f3a31f01632728cabb09d1542f84ab7b0056",
        sha256="ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
        licence="Apache-2.0",
        input_size=224,
    ),
}


def fetch(record: WeightsRecord, memory: Memory) -> Path:
    """The published file, from ``$FEATUREKIT_WEIGHTS`` or Hugging Face, checked by its digest.

    The cache remembers a file that passed, until it is written to or replaced.
    """
    folder = os.environ.get("FEATUREKIT_WEIGHTS")
    if folder:
        path = Path(folder).expanduser() / record.file_name
    else:
        path = download(record.repository, "model.safetensors", record.revision, _how(record))
    if not path.is_file():
        raise FileNotFoundError(f"FEATUREKIT_WEIGHTS is set, but {path} is missing. {_how(record)}")

    def check() -> np.ndarray:
        if file_digest(path) != record.sha256:
            raise OSError(
                f"{path.resolve()} is damaged or is not {record.repository}: its SHA-256 is "
                f"{file_digest(path)}, not {record.sha256}. Delete it and fetch it again."
            )
        return np.array([True])

    Cache.open(memory, "weights", version=1).get(joblib.hash((record.sha256, _stamp(path))), check)
    return path


def download(repository: str, name: str, revision: str | None, advice: str) -> Path:
    """A file from Hugging Face. An OSError that ends with ``advice`` if it cannot be had."""
    import huggingface_hub

    # The hub's download goes online even for a file that it has.
    kept = huggingface_hub.try_to_load_from_cache(repository, name, revision=revision)
    if isinstance(kept, str):
        return Path(kept)
    try:
        return Path(huggingface_hub.hf_hub_download(repository, name, revision=revision))
    except Exception as error:  # The hub's HTTP client has its own family of errors.
        message = f"Could not download {repository}/{name} ({_first_cause(error)}). {advice}"
        raise OSError(message) from error


def _first_cause(error: BaseException) -> str:
    """What went wrong first. The hub reports every failure to connect as a file it cannot find."""
    while error.__cause__ is not None:
        error = error.__cause__
    first_line = str(error).strip().partition("\n")[0]
    # An address may hold a proxy's password, or a signed token.
    return f"{type(error).__name__}: {re.sub(r'[a-z0-9]+://[^ ]+', '…', first_line)}"


def _how(record: WeightsRecord) -> str:
    return (
        f"Save https://huggingface.co/{record.repository}/resolve/{record.revision}/"
        f"model.safetensors as {record.file_name} in a folder and set FEATUREKIT_WEIGHTS to that "
        "folder, or pass the file as weights=."
    )


def file_digest(path: str | os.PathLike[str]) -> str:
    """A file's SHA-256, computed once a process unless the file changes."""
    return _file_digest(*_stamp(path))


def _stamp(path: str | os.PathLike[str]) -> tuple[Any, ...]:
    """The file, and what changes whenever it is written to."""
    path = Path(path).expanduser().resolve()
    status = path.stat()
    return path, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@functools.cache
def _file_digest(path: Path, *stamp: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def arrays_digest(arrays: Mapping[str, np.ndarray]) -> str:
    """The SHA-256 of named arrays."""
    digest = hashlib.sha256()
    for name in sorted(arrays):
        array = np.ascontiguousarray(arrays[name])
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(array.view(np.uint8).data)  # bfloat16 has no buffer of its own.
    return digest.hexdigest()


def read_arrays(
    source: str | os.PathLike[str] | Mapping[str, np.ndarray], unused: tuple[str, ...]
) -> dict[str, np.ndarray]:
    """The arrays of a file or dict. Those whose names start with one of ``unused`` are not read."""
    import jax  # noqa: F401 (NumPy knows bfloat16 only through it)

    def needed(name: str) -> bool:
        return not name.startswith(unused) and not name.endswith("num_batches_tracked")

    if isinstance(source, Mapping):
        return {name: np.asarray(source[name]) for name in filter(needed, source)}
    try:
        with safe_open(Path(source).expanduser(), "np") as file:
            return {name: file.get_tensor(name) for name in filter(needed, file.keys())}
    except SafetensorError as error:
        raise ValueError(
            f"{source} is not a safetensors file ({error}). Pass the network's model.safetensors."
        ) from error
