"""What a model file holds of a backbone: its weights, a reference to them, or only its name."""

import copy
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from featurekit._core.estimators import walk
from featurekit._core.shipped import WEIGHTS
from featurekit._core.text import listing


def copy_sharing_functions(model: Any) -> Any:
    """A deep copy, but for the users' functions, which may be large networks."""
    shared = {id(part.function): part.function for part in _with_functions(model)}
    return copy.deepcopy(model, shared)


def settle(model: Any, embed: bool) -> list[list[str]]:
    """Make each backbone fit to be saved. Return the name and digest of the weights left out."""
    for part in walk(model):
        # Later steps were fitted on features of one precision, and must get the same anywhere.
        if hasattr(part, "settle_precision"):
            part.settle_precision()
    for part in _with_functions(model):
        part.detach_function()
    _pin_hub_models(model, embed)
    return _settle_weights(model, embed)


def check_holds_no_code(model: Any) -> None:
    """Refuse a Keras model or file, which can hold code."""
    for part in _with_weights(model):
        source = getattr(part, "model", "")
        if not isinstance(source, str) or source.endswith(".keras"):
            raise ValueError(
                "A model file cannot hold a Keras model of your own: wrap it in a "
                "FunctionExtractor, give KerasExtractor a name in keras.applications, or save "
                "only the steps that follow it."
            )


def lacking_weights(model: Any, left_out: list[list[str]]) -> list[str]:
    """The backbones of a loaded model whose weights are neither in its file nor to be had."""
    lacking = [
        part.name
        for part in _with_weights(model)
        if part.weights is None and [part.name, part.weights_digest()] not in left_out
    ]
    return lacking + [part.name for part in _of_hub(model) if not _is_pinned(part)]


def lacking_shipped(model: Any) -> list[str]:
    """The names of shipped weights that a model records, and that this release does not have."""
    named = [(kind, getattr(part, kind, None)) for part in walk(model) for kind in WEIGHTS]
    return sorted({str(name) for kind, name in named if name not in (None, *WEIGHTS[kind])})


def attach_functions(model: Any, functions: Mapping[str, Any], path: object) -> None:
    """Give each `FunctionExtractor` of a loaded model the caller's function of its name."""
    if not isinstance(functions, Mapping):
        raise ValueError("functions must be a dict, from each extractor's name to its function")
    parts = _with_functions(model)
    missing = {part.name: part.version for part in parts if part.name not in functions}
    if missing:
        needed = listing(f"{name!r} (version {version})" for name, version in missing.items())
        example = ", ".join(f"{name!r}: ..." for name in missing)
        raise ValueError(
            f"{path} needs a function of your own, which a model file never holds: {needed}. "
            f"Use the model in Python, from load_model(path, functions={{{example}}})."
        )
    for part in parts:
        part.attach_function(functions[part.name])


def _with_functions(model: Any) -> list[Any]:
    return [part for part in walk(model) if hasattr(part, "attach_function")]


def _of_hub(model: Any) -> list[Any]:
    return [part for part in walk(model) if hasattr(part, "for_the_record")]


def _with_weights(model: Any) -> list[Any]:
    parts = walk(model)
    return [part for part in parts if hasattr(part, "weights_digest") and "weights" in vars(part)]


def _is_pinned(part: Any) -> bool:
    """Anything else would let a file choose a folder of this machine, or a branch that moves."""
    if part.files is not None:
        return all(isinstance(content, np.ndarray) for content in part.files.values())
    return bool(part.digest and re.fullmatch("[0-9a-f]{40}", str(part.revision)))


def _pin_hub_models(model: Any, embed: bool) -> None:
    files_of: dict[str, Any] = {}
    for part in _of_hub(model):
        part.pin(embed)
        if part.files is not None:  # skops writes a shared array once.
            part.files = files_of.setdefault(part.digest, part.files)


def _published_digest(part: Any) -> str:
    published = copy.copy(part)
    published.weights = None
    return published.weights_digest()


def _storable(array: np.ndarray) -> np.ndarray:
    """NumPy's files have no bfloat16, and float32 holds each of its values exactly."""
    return array.astype(np.float32) if array.dtype.kind == "V" else array


def _settle_weights(model: Any, embed: bool) -> list[list[str]]:
    """Turn each ``weights`` into arrays or None. Return the name and digest of those left out."""
    left_out = []
    shared: dict[tuple[str, str], np.ndarray] = {}
    for part in _with_weights(model):
        digest = part.weights_digest()
        if not embed and digest == _published_digest(part):
            part.weights = None
            left_out.append([part.name, digest])
        elif hasattr(part, "get_weights"):
            # A model can hold many copies of one extractor. skops writes a shared array once.
            arrays = ((name, _storable(a)) for name, a in part.get_weights().items())
            part.weights = {name: shared.setdefault((digest, name), a) for name, a in arrays}
        else:
            raise ValueError(
                f"A model file cannot hold the weights of {type(part).__name__}: use its published "
                "weights, without embed_weights."
            )
    return left_out
