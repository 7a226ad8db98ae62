"""Any image model of timm or transformers as a frozen, cached extractor."""

from __future__ import annotations

import copy
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from featurekit._core.cache import Memory
from featurekit._core.checks import check_choice, check_count
from featurekit._core.images import Images
from featurekit._core.lesions import Crop, unit_of
from featurekit._core.parallel import prefetch
from featurekit._core.text import as_list
from featurekit.extractors._base import Extractor
from featurekit.extractors._hub.files import ModelFiles
from featurekit.extractors._runtime.extraction import (
    Inputs,
    batches,
    load_once,
    mean_over_planes,
    resized,
)

if TYPE_CHECKING:
    from featurekit.extractors._hub.network import HubNetwork


@dataclass(eq=False, repr=False)
class HubExtractor(Extractor):
    """Features of any image model of timm or transformers. It needs the extra ``[torch]``.

    The model runs in PyTorch, on the GPU where there is one. Each picture is resized whole, and
    normalised as in the model's training. Only JSON and safetensors files are read, and no code
    from the model's repository is run.

    Parameters
    ----------
    model : str or path
        A repository on Hugging Face, such as ``"timm/resnet18.a1_in1k"``, or a folder that holds
        the same files.
    layers : str, list of str or None
        The modules to read, by PyTorch's names for them, such as ``["layer2", "layer3"]``.
        ``"lesion"`` is the stages a quarter and half of the way through. None is the model's own
        pooled output.
    revision : str or None
        A branch, tag or commit of the repository. None is the main branch, as it was last
        downloaded to this machine.
    pooling : {"auto", "mean", "centre"}
        How the ``layers`` become vectors. ``"centre"`` is a Gaussian at the centre, averaged over
        mirror images and a lesion's planes. ``"auto"`` is that for lesions and for the layers
        ``"lesion"``, and otherwise the mean over all positions.
    size : int or None
        The side of the input. None is the model's own or, for pooling at the centre, 112 if the
        model takes that.
    precision : {"float32", "bfloat16"}
    digest : str or None
        What `weights_digest` must be. `save_model` sets it, and the ``revision``.
    files : dict or None
        The files' bytes, in place of ``model``. `save_model` sets it where it copies them in.
    batch_size, memory, n_jobs
        As for ``VGG16Extractor``.

    Examples
    --------
    >>> HubExtractor("timm/resnet18.a1_in1k", layers=["layer2", "layer3"]).name
    'timm_resnet18_a1_in1k'
    """

    _version = 1

    model: str | os.PathLike[str]
    layers: str | Sequence[str] | None = None
    revision: str | None = None
    _: KW_ONLY
    pooling: str = "auto"
    size: int | None = None
    precision: str = "float32"
    digest: str | None = None
    files: Mapping[str, np.ndarray] | None = None
    batch_size: int | None = None
    memory: Memory = None
    n_jobs: int | None = None

    @property
    def name(self) -> str:  # type: ignore[override]
        """The repository's name, or ``local_`` and the folder's, with ``_`` between the words."""
        return re.sub(r"[\W_]+", "_", self._public_name()).strip("_")

    def weights_digest(self) -> str:
        """Identify the model's weights and settings.

        Returns
        -------
        str
            Their SHA-256.

        Raises
        ------
        OSError
            If the files cannot be found or downloaded.
        ValueError
            If they do not match ``digest``.
        """
        files = self._files()
        digest = files.digest
        if self.digest not in (None, digest):
            raise ValueError(
                f"The files of {files.title} have the digest {digest}, and not {self.digest}: "
                "they are damaged, or are another model's."
            )
        return digest

    def _public_source(self) -> dict[str, Any]:
        """The ``model``, ``revision`` and ``digest`` that say what this is on any machine."""
        revision = self._files().commit or self.revision
        return {"model": self._public_name(), "revision": revision, "digest": self.weights_digest()}

    def for_the_record(self) -> dict[str, Any]:
        """Describe the model for a result's record, in place of its parameters.

        Returns
        -------
        dict
            The model's source. Unless the data decide them, it also has the ``modules`` that are
            read and the size of the ``input``.
        """
        if self.pooling == "auto" and self.layers not in (None, "lesion"):  # The data decide.
            return self._public_source()
        facts = self._facts()
        return self._public_source() | {"modules": facts["layers"], "input": facts["size"]}

    def pin(self, embed: bool = False) -> None:
        """Fix the exact model by setting ``revision`` and ``digest``, as `save_model` does.

        Parameters
        ----------
        embed : bool
            Copy a repository's files into ``files``. Those of a local folder are always copied.
        """
        files = self._files()
        self.set_params(**self._public_source())
        if self.files is None and (embed or files.commit is None):
            self.files = {name: np.frombuffer(files.content(name), "u1") for name in files.files}

    def _public_name(self) -> str:
        """It tells nothing of this machine's folders."""
        path = Path(self.model).expanduser()
        is_folder = self.revision is None and self.files is None and path.is_dir()
        return f"local/{path.resolve().name}" if is_folder else os.fspath(self.model)

    def _files(self) -> ModelFiles:
        if not isinstance(self.model, str | os.PathLike):
            raise ValueError(
                f"model must be a repository's name or a folder, not a {type(self.model).__name__}"
                ". To use a network that you have built, wrap it in FunctionExtractor."
            )
        if self.files is not None:
            return ModelFiles(os.fspath(self.model), self.files)
        return ModelFiles.find(self.model, self.revision)

    def _settings(self) -> dict[str, Any]:
        check_choice("pooling", self.pooling, ("auto", "mean", "centre"))
        check_choice("precision", self.precision, ("float32", "bfloat16"))
        for name, count in {"size": self.size, "batch_size": self.batch_size}.items():
            if count is not None:
                check_count(name, count)
        if self.layers is None and self.pooling != "auto":
            raise ValueError("pooling applies to named layers: give layers too")
        if self.layers is not None and not _are_names(self.layers):
            raise ValueError(f"layers must be names, 'lesion' or None, not {self.layers!r}")
        libraries = _installed_versions()  # Before anything is downloaded.
        is_centred = self.pooling == "centre" or (self.pooling, self.layers) == ("auto", "lesion")
        return dict.fromkeys(("model", "revision", "files")) | {
            "digest": self.weights_digest(),
            "pooling": "centre" if is_centred else "mean",
            "libraries": libraries,
        }

    def _n_features(self) -> int:
        return self._facts()["n_features"]

    def _facts(self) -> dict[str, Any]:
        """They are cached too, so that a run that finds its features need not import PyTorch."""

        def find() -> np.ndarray:
            network = self._network()
            facts = {name: getattr(network, name) for name in ("n_features", "layers", "size")}
            return np.frombuffer(json.dumps(facts).encode(), np.uint8)

        return json.loads(self._cache().get("facts", find).tobytes())

    def _columns(self) -> slice:
        return slice(None)

    def _vectors(self, images: Images) -> Iterator[tuple[int, np.ndarray]]:
        if self.pooling == "auto" and self.layers is not None and unit_of(images) == "lesion":
            return copy.copy(self).set_params(pooling="centre")._vectors(images)
        return super()._vectors(images)

    def _compute(self, images: Images) -> Iterator[np.ndarray]:
        network = self._network()

        def run(inputs: Iterable[Inputs]) -> Iterator[np.ndarray]:
            for (pixels,) in prefetch(batches(inputs, self.batch_size or network.batch_size)):
                yield from network(pixels)

        if network.is_centred:
            return mean_over_planes(run, images, network.size)
        return run(resized(images, network.size))

    def _network(self) -> HubNetwork:
        settings = self._settings()
        is_centred = settings["pooling"] == "centre"
        return load_once(repr(self._key(settings)), lambda: self._load(is_centred))

    def _load(self, is_centred: bool) -> HubNetwork:
        from featurekit.extractors._hub.building import build
        from featurekit.extractors._hub.network import BadLayer, HubNetwork

        files = self._files()
        layers = self.layers if self.layers in (None, "lesion") else as_list(self.layers)
        sides = [Crop.pixels, None] if is_centred and self.size is None else [self.size]
        for side in sides:
            try:
                return HubNetwork(build(files, side), layers, is_centred, self.precision)
            except BadLayer as error:
                raise ValueError(f"{files.title}: {error}") from None
            except Exception as error:  # The libraries refuse a model or a size in many ways.
                cause = error
        reason = str(cause).strip().partition("\n")[0]
        raise ValueError(f"Cannot run {files.title} on pictures: {reason}") from cause


def _are_names(layers: Any) -> bool:
    names = [layers] if isinstance(layers, str) else layers
    return isinstance(names, list | tuple) and set(map(type, names)) == {str}


def _installed_versions() -> dict[str, str]:
    try:
        return {name: version(name) for name in ("torch", "timm", "transformers")}
    except PackageNotFoundError as error:
        raise ImportError(
            f"Models of timm and transformers need the extra [torch], and {error.name} is not "
            'installed. In the folder of featurekit, run: pip install ".[torch]"'
        ) from None
