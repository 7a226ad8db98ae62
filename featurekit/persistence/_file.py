"""Writing and reading a model file.

A file is a skops archive with one more member, a JSON header. Loading builds only the types listed
in ``_trusted``, and so runs no code from the file. skops is imported on use, since it imports all
of scikit-learn.
"""

import functools
import io
import json
import os
import sys
import warnings
import zipfile
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.exceptions import InconsistentVersionWarning
from sklearn.utils.validation import check_is_fitted

from featurekit import __version__
from featurekit._core.estimators import mark_finished, walk
from featurekit._core.expansion import (
    MARKUP,
    TooLarge,
    check_archive,
    check_expansion,
    limit,
    unpacked_size,
)
from featurekit._core.files import atomic_path, decoding
from featurekit._core.shipped import SHIPPED
from featurekit._core.text import json_value, listing
from featurekit.models import CalibratedModel
from featurekit.persistence import _backbones, _libraries
from featurekit.persistence._migrations import name_shipped_weights, to_format_3, to_format_4
from featurekit.persistence._trees import check_trees
from featurekit.persistence._trusted import TRUSTED
from featurekit.survival import SurvivalModel

FORMAT = 4
_HEADER = "featurekit.json"


def save_model(
    model: BaseEstimator,
    path: str | os.PathLike[str],
    *,
    metadata: Mapping[str, Any] | None = None,
    embed_weights: bool = False,
) -> None:
    """Save a fitted estimator or pipeline in one file.

    The saved copy has no ``memory`` and no paths of weights. Of a `FunctionExtractor`'s function,
    only its name and version are saved. A network's ``precision="auto"`` is saved as what it means
    on this machine.

    Parameters
    ----------
    model : fitted estimator
        It must be made of featurekit's and scikit-learn's estimators.
    path : path
        The file to write. Any file of that name is replaced.
    metadata : dict, optional
        JSON values to keep for `load_metadata`, beside those of `train`.
    embed_weights : bool
        Copy published weights into the file, for use offline. By default the file refers to them by
        name and digest. Other weights are always copied in.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> from featurekit.classifiers import KernelSVM
    >>> with TemporaryDirectory() as folder:
    ...     save_model(KernelSVM().fit([[0], [9]], ["low", "high"]), f"{folder}/model.fk")
    ...     load_model(f"{folder}/model.fk").predict([[8]]).tolist()
    ['high']
    """
    if not isinstance(model, BaseEstimator):
        raise ValueError(f"model is a {type(model).__name__}: call save_model(estimator, path).")
    check_is_fitted(model)
    try:
        portable = _backbones.copy_sharing_functions(model)
        _make_portable(portable)
        _libraries.flatten_splines(portable)
        header = {
            "format": FORMAT,
            "version": __version__,
            "libraries": _libraries.installed_versions(),
            "weights": _backbones.settle(portable, embed_weights),
            "metadata": vars(portable).pop("metadata_", {}) | dict(metadata or {}),
        }
        text = json.dumps(header, indent=1, default=json_value)
        data = _skops().dumps(portable)
        # A large model that compressed well would be refused for how far it expands.
        compression = zipfile.ZIP_DEFLATED if len(data) < MARKUP else zipfile.ZIP_STORED
        data = _with_public_modules(data, compression)
    except (TypeError, RecursionError) as error:
        raise ValueError(f"Cannot save this model: {error}") from error
    if unknown := _untrusted(data):
        raise ValueError(
            f"Cannot save a model that holds {unknown}, which load_model would refuse. Use "
            "only featurekit's and scikit-learn's estimators, and wrap a function of your "
            "own in FunctionExtractor."
        )
    with atomic_path(path) as partial:
        partial.write_bytes(data)
        with zipfile.ZipFile(partial, "a", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(_HEADER, text)


def load_model(path: str | os.PathLike[str], *, functions: Mapping[str, Any] | None = None) -> Any:
    """Return the estimator that :func:`save_model` saved. No code from the file is run.

    Parameters
    ----------
    path : path
        ``"lidc"`` names the model of nodules that ships with featurekit.
    functions : dict, optional
        The function of each `FunctionExtractor` in the model, by its name.

    Returns
    -------
    estimator
        The fitted model, as it was saved.
    """
    header = _read_header(path := _located(path))
    advice = _libraries.version_advice(header["libraries"])
    try:
        data = Path(path).read_bytes()
        if header["format"] == 1:  # It names the private modules.
            data = _with_public_modules(data)
        unknown = _untrusted(data)
        with warnings.catch_warnings(action="ignore", category=InconsistentVersionWarning):
            model = None if unknown else _skops().loads(data, trusted=list(TRUSTED))
        _libraries.renew(model)
    except Exception as error:  # Damage surfaces as a dozen errors from zlib, JSON and NumPy.
        raise ValueError(
            f"Cannot read the model in {path} ({type(error).__name__}: {error}). The file may be "
            f"damaged.{advice}"
        ) from error
    if unknown:
        raise ValueError(
            f"{path} holds {unknown}, which featurekit {__version__} does not trust, so it was not "
            f"loaded. It claims to come from featurekit {header['version']}.{advice}"
        )
    with decoding(path, "as featurekit wrote it"):
        check_trees(model)
    _make_portable(model)  # a file must not choose where this machine reads and writes
    lacking = _backbones.lacking_weights(model, header["weights"])
    if lacking:
        raise ValueError(
            f"{path} needs other {lacking[0]} weights than those of featurekit {__version__}: "
            f"load it in featurekit {header['version']} and save it with embed_weights=True."
        )
    _backbones.attach_functions(model, functions or {}, path)
    if doubtful := _libraries.not_renewed(model):
        saved = {name: v for name, v in header["libraries"].items() if name == "scikit-learn"}
        if advice := _libraries.version_advice(saved):
            message = f"The {listing(doubtful)} in {path} may fail or give other answers.{advice}"
            warnings.warn(message, stacklevel=2)
    if isinstance(model, CalibratedModel | SurvivalModel):
        model.metadata_ = header["metadata"]
    if header["format"] < 3:
        to_format_3(model)
    if header["format"] < 4:
        to_format_4(model)
    name_shipped_weights(model)
    lacking = _backbones.lacking_shipped(model)
    if lacking:
        raise ValueError(
            f"{path} needs the weights {listing(map(repr, lacking))}, which featurekit "
            f"{__version__} does not have: upgrade to featurekit {header['version']}."
        )
    mark_finished(model)
    return model


def load_metadata(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Read what a model file says about its model, without loading the model.

    Parameters
    ----------
    path : path
        A file from `save_model`, or ``"lidc"`` for the shipped model.

    Returns
    -------
    dict
        The ``metadata`` that was saved. For a model from `train`, it also has the settings and the
        cross-validated figures.
    """
    return _read_header(_located(path))["metadata"]


@functools.cache
def _skops() -> Any:
    """On import, skops looks through all of scikit-learn, and so through its adapters for others.

    Those would import PyTorch and the rest, which takes seconds. They hold no estimator.
    """
    adapters = (f"sklearn.externals.array_api_compat.{name}" for name in ("torch", "cupy", "dask"))
    hidden = [name for name in adapters if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        return import_module("skops.io")
    finally:
        for name in hidden:
            del sys.modules[name]


def _located(path: str | os.PathLike[str]) -> str | os.PathLike[str]:
    return SHIPPED / "lidc.fk" if os.fspath(path) == "lidc" and not Path(path).is_file() else path


def _read_header(path: str | os.PathLike[str]) -> dict[str, Any]:
    with Path(path).open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                check_archive(archive, limit(path, MARKUP), ".json")
                header = json.loads(archive.read(_HEADER))
                if header["format"] <= FORMAT:
                    _check_arrays(archive, limit(path))
                    return {
                        "format": header["format"],
                        "version": header["version"],
                        "libraries": _libraries.saved_versions(header, archive),
                        "weights": list(header["weights"]),
                        "metadata": dict(header["metadata"]),
                    }
        except TooLarge as error:
            raise ValueError(f"cannot read {path}: {error}") from None
        except Exception as error:
            raise ValueError(
                f"{path} is not a featurekit model, or is cut off or damaged: give a whole file "
                "from save_model or featurekit train."
            ) from error
    raise ValueError(
        f"{path} has format {header['format']}, newer than the format {FORMAT} that featurekit "
        f"{__version__} reads: upgrade featurekit."
    )


def _check_arrays(archive: zipfile.ZipFile, most: int) -> None:
    """Count a member once for each object that is built from it, and an archive by its contents."""
    check_archive(archive, most)
    members = {}

    def note(node: dict[str, Any]) -> None:
        if isinstance(name := node.get("file"), str) and "__loader__" in node:
            members[node.get("__id__") or object(), name] = node["__loader__"]

    json.loads(archive.read("schema.json"), object_hook=note)
    size = 0
    for (_, name), loader in members.items():
        size += archive.getinfo(name).file_size
        check_expansion(size, most)
        if loader == "SparseMatrixNode":
            size += unpacked_size(inner := zipfile.ZipFile(archive.open(name)))
            check_archive(inner, most)
    check_expansion(size, most)


def _untrusted(data: bytes) -> list[str]:
    return sorted(set(_skops().get_untrusted_types(data=data)) - TRUSTED)


def _public_module(name: str) -> str:
    """The package that exports what one of featurekit's modules defines."""
    if name.startswith(("featurekit._core.", "featurekit.models.")):
        return "featurekit.evaluation"
    return name.partition("._")[0] if name.startswith("featurekit.") else name


def _with_public_modules(data: bytes, compression: int = zipfile.ZIP_STORED) -> bytes:
    """A skops archive whose schema gives each of our types its public module."""

    def renamed(node: dict[str, Any]) -> dict[str, Any]:
        module = node.get("__module__")
        return node | {"__module__": _public_module(module)} if isinstance(module, str) else node

    buffer = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(data)) as old,
        zipfile.ZipFile(buffer, "w", compression, compresslevel=1) as new,
    ):
        for name in old.namelist():
            content = old.read(name)
            if name == "schema.json":
                content = json.dumps(json.loads(content, object_hook=renamed)).encode()
            new.writestr(name, content)
    return buffer.getvalue()


def _make_portable(model: Any) -> None:
    """Take out all that points to this machine's files, but for weights."""
    for part in walk(model):
        if "memory" in vars(part):
            part.memory = None
        # Requests made with set_fit_request refer back to their owner, which skops cannot follow.
        vars(part).pop("_metadata_request", None)
    _backbones.check_holds_no_code(model)
